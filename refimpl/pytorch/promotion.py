"""PyTorch's rules for mixing dtypes and Python numbers."""

import functools
import math
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import DTypeLike

from refimpl.graph import DType, Shape, Value, constant
from refimpl.graph import elementwise as ew
from refimpl.graph import movement as mv
from refimpl.graph.allowances import Unrounded
from refimpl.graph.dtypes import BOOL, FLOAT8S, FLOATS, HALVES, as_dtype
from refimpl.graph.formats import FORMATS
from refimpl.graph.signatures import operands
from refimpl.graph.values import allow
from refimpl.libraries import is_pairs, library

Operand: TypeAlias = Value | float


def dtype_of(theirs: Any) -> DType:
    """A tensor of float4 pairs is bytes, until an op reads its elements."""
    return as_dtype("uint8" if is_pairs(theirs) else str(theirs).removeprefix("torch."))


def result_type(a: Operand, b: Operand) -> DType:
    torch = library("torch", "torch")

    def like(x: Operand) -> Any:
        return torch.empty([1] * x.ndim, dtype=getattr(torch, x.dtype.name)) if isinstance(x, Value) else x

    return dtype_of(torch.result_type(like(a), like(b)))


def cast(x: Operand, dtype: DTypeLike) -> Value:
    """A tensor or a number in a dtype, with no node if it has that already."""
    dtype = as_dtype(dtype)
    if isinstance(x, Value):
        return x if x.dtype == dtype else _narrowed(x, dtype) if dtype in FLOAT8S else ew.astype(x, dtype)
    if dtype in FLOATS:
        return operands(FLOATS, Value("", (), dtype), float(x))[1]
    return constant(np.array(x).astype(dtype))  # which wraps


@functools.cache
def saturates(dtype: DType) -> bool:
    """PyTorch's releases differ on float8_e4m3fn, and a spec means what the installed one does."""
    torch = library("torch", "torch")
    return bool(torch.tensor(math.inf).to(getattr(torch, dtype.name)).float().isfinite())


def _narrowed(x: Value, dtype: DType) -> Value:
    """PyTorch goes through float32. For a power of two it takes the size, rounded up below 2^-126."""
    to = FORMATS[dtype]
    x = x if x.dtype in HALVES and to.signed else cast(x, "float32")
    if not to.signed:
        size = abs(x)
        x = ew.where(size < 1.5 * to.greatest, ew.clip(size, 2 * to.least, to.greatest), size)
        x = ew.where(size <= to.least, to.least, x)
    return ew.astype(x, dtype, saturate=saturates(dtype))


def promoted(x: Operand, dtype: DType) -> Value:
    """An operand of an op that works in `dtype`. A 16-bit kernel may read it in float32 instead."""
    y = cast(x, dtype)
    return allow(y, Unrounded()) if y is not x and y.node and dtype in HALVES else y


def opmath(dtype: DType) -> DType:
    """The type in which PyTorch works the steps of one op."""
    return as_dtype("float32") if dtype in HALVES else counting(dtype)


def counting(dtype: DType) -> DType:
    """Bools have no arithmetic or order here, so they work as bytes."""
    return as_dtype("uint8") if dtype == BOOL else dtype


def widened(x: Value) -> Value:
    return cast(x, opmath(x.dtype))


def shaped(x: Value, shape: Shape) -> Value:
    return x if x.shape == tuple(shape) else mv.reshape(x, shape)


def spread(x: Value, shape: Shape) -> Value:
    return x if x.shape == tuple(shape) else mv.broadcast_to(x, shape)


def filled(shape: Shape, number: Operand, dtype: DType) -> Value:
    return spread(cast(number, dtype), shape)
