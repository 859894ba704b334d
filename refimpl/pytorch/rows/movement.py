"""Rows of the ops that make tensors, view them, or move their elements."""

import itertools
import math
from collections.abc import Sequence

import numpy as np

from refimpl.errors import Unsupported
from refimpl.graph import Array, DType, Shape, Value, constant
from refimpl.graph import elementwise as ew
from refimpl.graph import movement as mv
from refimpl.graph.allowances import Doubt
from refimpl.graph.dtypes import FLOATS
from refimpl.graph.indexing import scatter
from refimpl.graph.padding import pad, slice_assign
from refimpl.graph.shapes import check_table
from refimpl.graph.values import allow
from refimpl.pytorch.autograd import detached
from refimpl.pytorch.promotion import cast, filled, opmath, shaped, spread
from refimpl.pytorch.table import row

row("detach")(lambda x: detached(x))
row("clone alias lift_fresh_copy view.default _unsafe_view squeeze unsqueeze", "size dim")(lambda x: x)
row("expand", "size")(lambda x, shape: spread(x, shape))
row("copy", "x")(lambda src, shape: spread(shaped(src, src.shape[max(src.ndim - len(shape), 0) :]), shape))
row("flip")(lambda x, dims: mv.flip(x, dims) if x.ndim else x)
row("repeat")(lambda x, repeats: mv.tile(x, repeats))
row("select")(lambda x, dim, index: mv.slice(x, [index], [index + 1 or None], axes=dim))
row("full full_like", "x size")(lambda fill_value, shape, dtype: filled(shape, fill_value, dtype))
row("fill", "x")(lambda value, shape, dtype: filled(shape, value, dtype))
row("scalar_tensor")(lambda s, dtype: cast(s, dtype))
# Any content is right. A spec fills such a tensor before it reads it.
row("empty empty_strided empty_permuted", "size stride physical_layout")(
    lambda shape, dtype: filled(shape, 0, dtype)
)


@row("permute")
def permuted(x: Value, dims: Sequence[int]) -> Value:
    return x if list(dims) == list(range(x.ndim)) else mv.permute_dims(x, dims)


@row("slice.Tensor")
def sliced(x: Value, dim: int, start: int | None, end: int | None, step: int = 1) -> Value:
    part = mv.slice(x, [start], [end], step, dim)
    return x if part.shape == x.shape else part


@row("split_with_sizes")
def _split(x: Value, split_sizes: list[int], dim: int) -> list[Value]:
    return [sliced(x, dim, *ends) for ends in itertools.pairwise([0, *itertools.accumulate(split_sizes)])]


@row("cat")
def joined(tensors: Sequence[Value], dim: int, dtype: DType) -> Value:
    parts = [cast(each, dtype) for each in tensors if each.size]
    return mv.concat(parts, dim) if len(parts) > 1 else parts[0]


@row("slice_scatter")
def _slice_scatter(x: Value, src: Value, dim: int, start: int | None, end: int | None, step: int) -> Value:
    if step > 1:
        return slice_assign(x, cast(src, x.dtype), [start], [end], step, dim)
    first, stop, _ = slice(start, end).indices(x.shape[dim])
    return joined([sliced(x, dim, 0, first), src, sliced(x, dim, max(first, stop), None)], dim, x.dtype)


@row("select_scatter")
def _select_scatter(x: Value, src: Value, dim: int, index: int) -> Value:
    return _slice_scatter(x, mv.expand_dims(src, dim), dim, index, index + 1 or None, 1)


@row("arange", "end")
def _arange(shape: Shape, dtype: DType, start: float = 0, step: float = 1) -> Value:
    check_table(shape[0])
    numbers = start + step * np.arange(shape[0])
    if dtype not in FLOATS:
        return constant((int(start) + int(step) * np.arange(shape[0])).astype(dtype))
    if start % 1 == step % 1 == 0 and np.abs(numbers).max() <= 2**24:
        return cast(constant(numbers, opmath(dtype)), dtype)
    # A vector's first element is rounded, and so are the step's multiple and their sum.
    return allow(ew.astype(numbers.astype(float), dtype), Doubt(4, "greatest"))


row("prims.iota", "length requires_grad")(_arange)


def _padded(x: Value, ends: Sequence[int], mode: str, value: float = 0) -> Value:
    """PyTorch lists the last axis first. A negative count cuts."""
    axes = range(x.ndim - 1, x.ndim - 1 - len(ends) // 2, -1)
    pairs = list(zip(ends[::2], ends[1::2], strict=True))
    if max(ends, default=0) > 0:
        fill = cast(value, x.dtype).data
        assert fill is not None
        x = pad(x, [(max(a, 0), max(b, 0)) for a, b in pairs], mode, value=fill.item(), axes=axes)
    for axis, (before, after) in zip(axes, pairs, strict=True):
        x = sliced(x, axis, max(-before, 0), after if after < 0 else None)
    return x


row("constant_pad_nd")(lambda x, pad, value: _padded(x, pad, "constant", value))
row("reflection_pad1d reflection_pad2d reflection_pad3d")(lambda x, padding: _padded(x, padding, "reflect"))
row("replication_pad1d replication_pad2d replication_pad3d")(lambda x, padding: _padded(x, padding, "edge"))


@row("_pad_circular")
def _wrapped(x: Value, pad: Sequence[int]) -> Value:
    """Unlike the other modes, it cuts first."""
    return _padded(_padded(x, [min(end, 0) for end in pad], "wrap"), [max(end, 0) for end in pad], "wrap")


def _numbered(x: Value) -> Array:
    check_table(x.size)
    return np.arange(x.size).reshape(x.shape)


def _placed(x: Value, numbers: Array, src: Value) -> Value:
    return scatter(shaped(x, (x.size,)), numbers.ravel(), shaped(cast(src, x.dtype), (src.size,)))


@row("diagonal")
def _diagonal(x: Value, offset: int, dim1: int, dim2: int) -> Value:
    axes = [dim1 % x.ndim, dim2 % x.ndim]
    x = permuted(x, [axis for axis in range(x.ndim) if axis not in axes] + axes)
    rows, columns = x.shape[-2:]
    down, across = max(-offset, 0), max(offset, 0)
    first, count = down * columns + across, min(rows - down, columns - across)
    flat = mv.reshape(x, (*x.shape[:-2], rows * columns))
    return sliced(flat, -1, first, first + count * (columns + 1), columns + 1)


@row("diagonal_scatter")
def _diagonal_scatter(x: Value, src: Value, offset: int, dim1: int, dim2: int) -> Value:
    return _placed(x, _numbered(x).diagonal(offset, dim1, dim2), src)


@row("unfold")
def _unfold(x: Value, dimension: int, size: int, step: int) -> Value:
    x = shaped(x, x.shape or (1,))
    axis = dimension % x.ndim
    check_table(x.shape[axis] // step * size)
    windows = mv.take(x, np.arange(0, x.shape[axis] - size + 1, step)[:, None] + np.arange(size), axis)
    return permuted(windows, [at for at in range(windows.ndim) if at != axis + 1] + [axis + 1])


def _strided(x: Value, own: tuple[Shape, int], size: Shape, stride: Shape, offset: int | None) -> Array:
    """Which of x's elements a view of its memory holds. `own` has x's strides and offset."""

    def addresses(sizes: Shape, steps: Shape, start: int) -> Array:
        check_table(math.prod(sizes))
        grids = np.indices(sizes, sparse=True)
        return np.asarray(sum((each * step for each, step in zip(grids, steps, strict=True)), start))

    held, wanted = addresses(x.shape, *own), addresses(size, stride, own[1] if offset is None else offset)
    check_table(extent := max(held.max(initial=0), wanted.max(initial=0)) + 1)
    numbers = np.full(extent, -1)
    numbers[held] = _numbered(x)
    if np.any(numbers[wanted] < 0):
        raise Unsupported("it reads memory outside the tensor that it is given")
    return np.asarray(numbers[wanted])


@row("as_strided as_strided_copy")
def _as_strided(
    x: Value, size: Shape, stride: Shape, storage_offset: int | None, storage: tuple[Shape, int]
) -> Value:
    numbers = _strided(x, storage, size, stride, storage_offset)
    return x if np.array_equal(numbers.ravel(), np.arange(x.size)) else mv.take(shaped(x, (x.size,)), numbers)


@row("as_strided_scatter")
def _as_strided_scatter(
    x: Value, src: Value, size: Shape, stride: Shape, storage_offset: int | None, storage: tuple[Shape, int]
) -> Value:
    return _placed(x, _strided(x, storage, size, stride, storage_offset), src)


@row("resize", "size")
def _resize(x: Value, shape: Shape) -> Value:
    return _padded(shaped(x, (x.size,)), [0, math.prod(shape) - x.size], "constant")
