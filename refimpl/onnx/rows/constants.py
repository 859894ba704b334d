"""Rows of the ops whose result is known at load, or needs only a shape."""

import math

import numpy as np

from refimpl.errors import Error
from refimpl.exact.rounding import FORMATS
from refimpl.graph import Array, Value, constant, reductions
from refimpl.graph.allowances import Doubt
from refimpl.graph.dtypes import FLOATS, HALVES, INT64
from refimpl.graph.elementwise import astype, equal
from refimpl.graph.movement import broadcast_to, take
from refimpl.graph.padding import diagonals
from refimpl.graph.shapes import check_table
from refimpl.graph.size_checks import SIZE_CHECK
from refimpl.graph.values import allow
from refimpl.onnx.rows.elementwise import cast
from refimpl.onnx.tables import exports, imports
from refimpl.onnx.tensors import dtype_of


@imports("Constant")
def _constant(
    *,
    value: Array | None = None,
    value_int: int | None = None,
    value_ints: list[int] | None = None,
    value_float: float | None = None,
    value_floats: list[float] | None = None,
) -> Value:
    forms = [
        (value, None),
        (value_int, INT64),
        (value_ints, INT64),
        (value_float, "f4"),
        (value_floats, "f4"),
    ]
    given = [constant(data, dtype) for data, dtype in forms if data is not None]
    if len(given) != 1:
        raise Error(f"it needs exactly one value, but has {len(given)}.")
    return given[0]


@imports("ConstantOfShape")
def _constant_of_shape(*, input: list[int], value: Array | None = None) -> Value:
    if value is not None and value.size != 1:
        raise Error(f"its value must hold one number, not {value.size}.")
    return broadcast_to(np.float32(0) if value is None else value.reshape(()), input)


@exports(SIZE_CHECK)
def _write_size_check(before: Value, size: Value, expected: Value, *, what: str) -> Value:
    """Other runtimes meet an index that is out of range."""
    differences = reductions.sum(astype(~equal(size, expected), "int32"))
    return before & take(np.array([True]), differences)


@imports("Shape")
def _shape(x: Value, *, start: int = 0, end: int | None = None) -> Value:
    return constant(x.shape[start:end], INT64)


imports("Size")(lambda x: constant(x.size, INT64))


def counting(count: float) -> Value:
    """0, 1, 2 and so on, while below `count`."""
    check_table(count)
    return constant(np.arange(math.ceil(count), dtype=INT64))


@imports("EyeLike")
def _eye_like(x: Value, *, k: int, dtype: int | None = None) -> Value:
    return astype(equal(diagonals(x), k), x.dtype if dtype is None else dtype_of(dtype))


@imports("Range")
def _range(*, start: Array, limit: Array, delta: Array, stash_type: int = 1) -> Value:
    if any(each.size != 1 or each.dtype != start.dtype for each in (start, limit, delta)):
        raise Error("its start, limit and delta must be one number each, of one dtype.")
    first, end, step = start.item(), limit.item(), delta.item()
    if step == 0 or not all(map(math.isfinite, (first, end, step))):
        raise Error(f"it cannot count from {first} to {end} by {step}.")
    if start.dtype not in FLOATS:
        check_table(count := -((first - end) // step))
        return constant(first + step * np.arange(max(count, 0), dtype=INT64), start.dtype)
    wide = dtype_of(stash_type) if start.dtype in HALVES else start.dtype
    if wide not in FLOATS:
        raise Error(f"stash_type must be a float type, not {wide.name}.")
    y = first + astype(counting(max((end - first) / step, 0)), wide) * step
    spacing = FORMATS[wide].ulp(np.array(2 * max(abs(first), abs(end))))
    if first % spacing or step % spacing:  # ONNX's body counts up a step at a time, and so each sum rounds
        allow(y, Doubt(y.size, "greatest"))
    return cast(y, start.dtype)
