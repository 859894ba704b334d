"""The element types, as numpy dtypes in the machine's byte order, and the groups that ops accept."""

from typing import Any, TypeAlias

import ml_dtypes
import numpy as np
from numpy.typing import DTypeLike, NDArray

from refimpl.errors import Error, Unsupported

Array: TypeAlias = NDArray[Any]
DType: TypeAlias = np.dtype[Any]
Shape: TypeAlias = tuple[int, ...]
DTypes: TypeAlias = tuple[DType, ...]


def _group(names: str) -> DTypes:
    return tuple(np.dtype(name) for name in names.split())


BOOLS = _group("bool")
SIGNED = _group("int8 int16 int32 int64")
UNSIGNED = _group("uint8 uint16 uint32 uint64")
HALVES = (np.dtype("float16"), np.dtype(ml_dtypes.bfloat16))
FLOATS = HALVES + _group("float32 float64")
INTEGERS = SIGNED + UNSIGNED
INDICES = _group("int32 int64")
NUMBERS = INTEGERS + FLOATS
ORDINARY = BOOLS + NUMBERS
# The narrow types are for storage. Ops move, compare and convert them, and do arithmetic in ordinary types.
FLOAT8S = _group("float8_e4m3fn float8_e4m3fnuz float8_e5m2 float8_e5m2fnuz float8_e8m0fnu")
NARROW_FLOATS = FLOAT8S + _group("float6_e2m3fn float6_e3m2fn float4_e2m1fn")
NARROW_INTEGERS = _group("int4 uint4 int2 uint2")
NARROW = NARROW_FLOATS + NARROW_INTEGERS
ALL = ORDINARY + NARROW

BOOL, INT64 = np.dtype("bool"), np.dtype("int64")
RAW_BYTES = np.dtype("V1")  # how numpy saves a narrow type
_BY_NAME = {dtype.name: dtype for dtype in ALL}


def listed(dtypes: DTypes) -> str:
    return ", ".join(dtype.name for dtype in dtypes)


def as_dtype(given: DTypeLike) -> DType:
    """The supported dtype that a name, a type or a numpy dtype of either byte order stands for."""
    try:
        name = "None" if given is None else np.dtype(given).name
    except (TypeError, ValueError):
        raise Error(f"{given!r} is not a dtype. Use one of {listed(ALL)}.") from None
    if name not in _BY_NAME:
        raise Unsupported(f"dtype {name} is not supported. Use one of {listed(ALL)}.")
    return _BY_NAME[name]


def widened(dtype: DType) -> DType:
    """The type that a narrow one's arithmetic is done in, or an ordinary type itself."""
    return np.dtype("float32" if dtype in NARROW_FLOATS else "int32") if dtype in NARROW else dtype


def as_saved(array: Array, dtype: DType) -> Array:
    """An array from a numpy file, with the narrow type back that saving took from it."""
    return array.view(dtype) if array.dtype == RAW_BYTES and dtype in NARROW else array


def type_text(dtype: DType, shape: Shape) -> str:
    """A tensor type as messages show it: `float32[8, 64]`."""
    return f"{dtype.name}[{', '.join(map(str, shape))}]"
