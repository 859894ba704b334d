"""Rows for nodes whose shape operands are computed from inputs. They fix the result's sizes, and no more."""

import math

import numpy as np

from refimpl.errors import Error
from refimpl.graph import Value, constant
from refimpl.graph import elementwise as ew
from refimpl.graph import movement as mv
from refimpl.graph.allowances import Doubt, InFloat32
from refimpl.graph.dtypes import FLOATS, HALVES, INDICES, INT64
from refimpl.graph.scans import prod
from refimpl.graph.shapes import as_axes, as_ints, as_shape, broadcast
from refimpl.graph.values import allow, described
from refimpl.onnx.folding import Folder
from refimpl.onnx.rows.constants import counting
from refimpl.onnx.rows.elementwise import cast
from refimpl.onnx.tables import imports
from refimpl.onnx.tensors import dtype_of


def _vector(given: Value) -> Value:
    if given.dtype not in INDICES:
        raise Error(f"{described(given)}, but it must hold int32 or int64.")
    return mv.reshape(cast(given, INT64), given.size)


@imports("Reshape", computed=True)
def _reshape(x: Value, shape: Value, *, allowzero: int = 0, fold: Folder) -> Value:
    sizes = _vector(shape)
    if not allowzero:
        sizes = ew.where(
            ew.equal(sizes, 0), np.array([*x.shape, *[0] * sizes.size][: sizes.size], INT64), sizes
        )
    open_size = ew.equal(sizes, -1)
    sizes = ew.where(open_size, x.size / ew.maximum(prod(ew.where(open_size, 1, sizes)), 1), sizes)
    return mv.reshape(x, as_shape(fold.checked(sizes, "its shape").tolist()))


@imports("Expand", computed=True)
def _expand(x: Value, shape: Value, *, fold: Folder) -> Value:
    sizes = _vector(shape)
    own = np.array([*[1] * sizes.size, *x.shape][x.ndim :], INT64)
    found = as_shape(fold.checked(ew.where(ew.equal(sizes, 1), own, sizes), "its shape").tolist())
    return mv.broadcast_to(x, broadcast(x.shape, found) or found)


@imports("Range", computed=True)
def _range(start: Value, limit: Value, delta: Value, *, stash_type: int = 1, fold: Folder) -> Value:
    if any(each.size != 1 or each.dtype != start.dtype for each in (start, limit, delta)):
        raise Error("its start, limit and delta must be one number each, of one dtype.")
    dtype, given = start.dtype, [mv.reshape(each, ()) for each in (start, limit, delta)]
    numbers = [fold.example(each).item() for each in given]
    if numbers[2] == 0 or not all(map(math.isfinite, numbers)):
        raise Error("it cannot count from {} to {} by {}.".format(*numbers))
    if dtype not in FLOATS:
        first, end, step = (cast(each, INT64) for each in given)
        length = ew.where(ew.equal(step, 0), -1, ew.maximum(-((first - end) // step), 0))
        return cast(first + counting(fold.size(length, "its length")) * step, dtype)
    first, end, step = (cast(each, "float64") for each in given)
    steps = (span := end - first) / step
    for each in (span, steps) if dtype != "float64" else ():
        allow(each, InFloat32())
    length = ew.where(ew.isfinite(steps), ew.astype(ew.maximum(ew.ceil(steps), 0), INT64), -1)
    wide = dtype_of(stash_type) if dtype in HALVES else dtype
    if wide not in FLOATS:
        raise Error(f"stash_type must be a float type, not {wide.name}.")
    offsets = ew.astype(counting(fold.size(length, "its length")), wide) * cast(given[2], wide)
    y = cast(given[0], wide) + offsets
    return cast(allow(y, Doubt(y.size, "greatest")), dtype)  # a runtime may count up a step at a time


@imports("Slice", computed=True)
def _slice(
    x: Value,
    starts: Value,
    ends: Value,
    *,
    axes: list[int] | None = None,
    steps: list[int] | None = None,
    fold: Folder,
) -> Value:
    """Where it starts is left to the run, so a window of a fixed length can move."""
    starts, ends, count = _vector(starts), _vector(ends), starts.size
    places = as_axes(as_ints(range(count) if axes is None else axes, "axes", count=count), x.ndim)
    strides = as_ints(1 if steps is None else steps, "steps", count=count)
    if ends.size != count or 0 in strides:
        raise Error(f"it has {count} starts, {ends.size} ends and the steps {list(strides)}.")
    y = x
    for at, (axis, stride) in enumerate(zip(places, strides, strict=True)):
        size, back = x.shape[axis], stride < 0
        stride = max(min(stride, size + 1), -size - 1)
        first, last = (mv.take(each, constant(at, INT64)) for each in (starts, ends))
        first = ew.clip(ew.where(first < 0, first + size, first), 0, size - back)
        last = ew.clip(ew.where(last < 0, last + size, last), -int(back), size - back)
        span = ew.maximum(first - last if back else last - first, 0)
        length = fold.size((span + (abs(stride) - 1)) / abs(stride), f"its length along axis {axis}")
        if not length or not fold.sources(starts):
            start = int(fold.example(first)) if length else 0
            stop = start + stride * length
            y = mv.slice(y, [start], [stop if stop >= 0 else None], stride, axis)
        else:
            y = mv.take(y, ew.clip(first + mv.arange(0, stride * length, stride), 0, size - 1), axis)
    return mv.identity(x) if y is x else y
