"""Rows of the gathers and scatters."""

from collections.abc import Sequence

import numpy as np

from refimpl.errors import Unsupported
from refimpl.graph import Shape, Value, indexing, reductions, scans
from refimpl.graph import elementwise as ew
from refimpl.graph import movement as mv
from refimpl.graph.allowances import AnyUpdate, NoNegativeIndex, UnknownGradient
from refimpl.graph.dtypes import BOOL, FLOATS, INT64
from refimpl.graph.shapes import broadcast, resized
from refimpl.graph.values import allow
from refimpl.pytorch.autograd import detached
from refimpl.pytorch.promotion import Operand, cast, filled, result_type, shaped, spread
from refimpl.pytorch.rows.movement import permuted, sliced
from refimpl.pytorch.rows.refused import BY_DATA
from refimpl.pytorch.table import row

_REDUCTIONS = {"sum": "add", "mean": "add", "prod": "mul", "multiply": "mul", "amax": "max", "amin": "min"}


def _from_zero(y: Value) -> Value:
    return allow(y, NoNegativeIndex())


def _vector(x: Value) -> Value:
    return shaped(x, x.shape or (1,))


def _cut(x: Value, shape: Shape, but: int | None = None) -> Value:
    """PyTorch lets an index be smaller than the tensor that it goes with."""
    for axis, size in enumerate(shape):
        x = x if but is not None and axis == but % x.ndim else sliced(x, axis, 0, size)
    return x


def _looked_up(weight: Value, indices: Value, scale_grad_by_freq: bool) -> Value:
    why = UnknownGradient("it uses scale_grad_by_freq. Divide the gradient by the counts yourself")
    return allow(
        mv.take(weight, indices), NoNegativeIndex(), *[why] * (scale_grad_by_freq and weight.data is None)
    )


@row("embedding")
def _embedding(weight: Value, indices: Value, padding_idx: int, scale_grad_by_freq: bool) -> Value:
    """The padding's row is read like any other, but gets no gradient."""
    y = _looked_up(weight, indices, scale_grad_by_freq)
    if padding_idx < 0 or weight.data is not None:
        return y
    return ew.where(mv.expand_dims(ew.equal(indices, padding_idx), -1), detached(y), y)


row("index_select")(lambda x, dim, index: _from_zero(mv.take(x, index, dim)))
row("take")(lambda x, index: mv.take(shaped(x, (x.size,)), index))


@row("searchsorted.Tensor", "out_int32")
def _search(sorted_sequence: Value, x: Value, right: bool, side: str | None) -> Value:
    rows = mv.expand_dims(sorted_sequence, -2) if sorted_sequence.ndim > 1 else sorted_sequence
    return _bucketize(x, rows, right or side == "right")


@row("bucketize.Tensor", "out_int32")
def _bucketize(x: Value, boundaries: Value, right: bool) -> Value:
    """How many boundaries each element is past. NaN is past all of them."""
    x, ends = (cast(each, result_type(x, boundaries)) for each in (mv.expand_dims(x, -1), boundaries))
    return reductions.sum(cast(~(x < ends if right else x <= ends), INT64), -1)


@row("gather")
def _gather(x: Value, dim: int, index: Value) -> Value:
    index = _vector(index)
    return _from_zero(indexing.take_along_axis(_cut(x, index.shape, dim), index, dim))


@row("scatter")
def _scatter(
    x: Value, dim: int, index: Value, src: Value | None = None, value: Operand = 0, reduce: str = "none"
) -> Value:
    if not index.size:
        return x
    index = _vector(index)
    updates = cast(value, x.dtype) if src is None else _cut(_vector(src), index.shape)
    y = indexing.scatter(x, index, updates, dim, _REDUCTIONS.get(reduce, reduce))
    return allow(y, NoNegativeIndex(), *[AnyUpdate()] * (reduce == "none"))


row("scatter_add")(lambda x, dim, index, src: _scatter(x, dim, index, src, reduce="add"))


@row("scatter_reduce")
def _scatter_reduce(x: Value, dim: int, index: Value, src: Value, reduce: str, include_self: bool) -> Value:
    if not include_self:
        if x.dtype in FLOATS or x.dtype == BOOL:
            least, most = (0, 1) if x.dtype == BOOL else (-np.inf, np.inf)
        else:
            least, most = np.iinfo(x.dtype).min, np.iinfo(x.dtype).max
        x = _scatter(x, dim, index, value={"prod": 1, "amax": least, "amin": most}.get(reduce, 0))
    y = _scatter(x, dim, index, src, reduce=reduce)
    if reduce != "mean":
        return y
    counts = _scatter(filled(x.shape, include_self, INT64), dim, index, value=1, reduce="add")
    divisor = cast(ew.maximum(counts, 1), x.dtype)
    return y / divisor if x.dtype in FLOATS else ew.floor_divide(y, divisor)


@row("index_reduce")
def _index_reduce(x: Value, dim: int, index: Value, source: Value, reduce: str, include_self: bool) -> Value:
    source = _vector(source)
    places = spread(shaped(index, resized((1,) * x.ndim, dim % x.ndim, index.size)), source.shape)
    return _scatter_reduce(x, dim, places, source, reduce, include_self)


def _advanced(x: Value, indices: Sequence[Value | None]) -> tuple[list[int], Value, list[int]]:
    """The order of x's axes with the indexed ones first, the tuples of indices, and the order of the result's
    axes among those of a gather from that."""
    given = {axis: each for axis, each in enumerate(indices) if each is not None}
    if any(each.dtype.itemsize == 1 for each in given.values()):
        raise Unsupported(f"a mask as an index is supported only to assign one number: {BY_DATA}")
    shape = broadcast(*(each.shape for each in given.values())) or ()
    columns = [mv.expand_dims(spread(cast(each, INT64), shape), -1) for each in given.values()]
    axes, rank = list(given), len(shape)
    others = list(range(rank, rank + x.ndim - len(axes)))
    before = axes[0] if axes[-1] - axes[0] < len(axes) else 0  # adjacent indices keep their place
    return (
        axes + [axis for axis in range(x.ndim) if axis not in axes],
        mv.concat(columns, -1) if len(columns) > 1 else columns[0],
        [*others[:before], *range(rank), *others[before:]],
    )


@row("index.Tensor _unsafe_index")
def _index(x: Value, indices: Sequence[Value | None]) -> Value:
    first, tuples, final = _advanced(x, indices)
    if tuples.shape[-1] == 1:
        return mv.take(x, next(each for each in indices if each is not None), first[0])
    return permuted(indexing.gather_nd(permuted(x, first), tuples), final)


@row("index_put _unsafe_index_put")
def _index_put(x: Value, indices: Sequence[Value | None], values: Value, accumulate: bool) -> Value:
    values = cast(values, x.dtype)
    (axis, mask), *more = [(axis, each) for axis, each in enumerate(indices) if each is not None]
    if mask.dtype == BOOL and not more and values.size == 1:
        chosen, number = shaped(mask, mask.shape + (1,) * (x.ndim - axis - mask.ndim)), shaped(values, ())
        return ew.where(chosen, x + number if accumulate else number, x)
    first, tuples, final = _advanced(x, indices)
    moved = permuted(x, first)
    gathered = tuples.shape[:-1] + moved.shape[tuples.shape[-1] :]
    values = shaped(values, values.shape[max(values.ndim - len(final), 0) :])
    updates = permuted(spread(values, tuple(gathered[at] for at in final)), np.argsort(final).tolist())
    reduction = "add" if accumulate else "none"
    if axis and not more:  # x stays as it lies, so that a compiled kernel can update it in place
        rows = shaped(permuted(updates, final), resized(x.shape, axis, mask.size))
        y = indexing.scatter(
            x, shaped(tuples, resized((1,) * x.ndim, axis, mask.size)), rows, axis, reduction
        )
        return y if accumulate else allow(y, AnyUpdate())
    y = indexing.scatter(*indexing.as_scatter(moved, tuples, updates), 0, reduction)
    return permuted(
        shaped(y if accumulate else allow(y, AnyUpdate()), moved.shape), np.argsort(first).tolist()
    )


@row("masked_scatter")
def _masked_scatter(x: Value, mask: Value, source: Value, shape: Shape) -> Value:
    if not source.size:
        return spread(x, shape)
    flat = mv.reshape(spread(mask, shape), -1)
    places = ew.minimum(scans.cumulative_sum(cast(flat, INT64), 0, exclusive=True), source.size - 1)
    return ew.where(mask, shaped(mv.take(shaped(source, (source.size,)), places), shape), x)


@row("_embedding_bag _embedding_bag_forward_only", "include_last_offset")
def _embedding_bag(
    weight: Value,
    indices: Value,
    offsets: Value,
    mode: int,
    per_sample_weights: Value | None,
    padding_idx: int,
    scale_grad_by_freq: bool,
    shape: Shape,
) -> tuple[Value]:
    """One more bag takes the padding, and what lies past the last offset. The other results are internal."""
    found, spare = _looked_up(weight, indices, scale_grad_by_freq), shape[0]
    if per_sample_weights is not None:
        found = found * mv.expand_dims(per_sample_weights, 1)
    started = mv.expand_dims(mv.arange(indices.size), 1) >= cast(sliced(offsets, 0, 1, None), INT64)
    bags = ew.where(ew.equal(indices, padding_idx), spare, reductions.sum(cast(started, INT64), 1))
    places, zeros = (
        spread(mv.expand_dims(bags, 1), found.shape),
        filled((spare + 1, shape[1]), 0, found.dtype),
    )
    y = _scatter_reduce(zeros, 0, places, found, ("sum", "mean", "amax")[mode], include_self=False)
    return (sliced(y, 0, 0, spare),)
