"""Rows of the gathers and scatters."""

from refimpl.errors import Error
from refimpl.graph import Value, indexing
from refimpl.graph import movement as mv
from refimpl.graph.dtypes import FLOATS, INT64, INTEGERS
from refimpl.graph.elementwise import astype, where
from refimpl.graph.indexing import scatter, scatter_add, take_along_axis
from refimpl.graph.shapes import as_axes, as_axis, resized
from refimpl.graph.signatures import as_choice
from refimpl.graph.values import described
from refimpl.onnx.tables import Onnx, exports, imports


@imports("GatherElements")
def _gather_elements(x: Value, indices: Value, *, axis: int) -> Value:
    """Unlike `take_along_axis`, it never broadcasts, and may leave the last lanes out."""
    axis = as_axis(axis, x.ndim)
    lanes = resized(indices.shape, axis, x.shape[axis])
    if indices.ndim != x.ndim or any(count > size for count, size in zip(lanes, x.shape, strict=True)):
        raise Error(f"{described(indices)}, which may exceed x only along axis {axis}: {described(x)}.")
    return take_along_axis(x if lanes == x.shape else mv.slice(x, [0] * x.ndim, lanes), indices, axis)


exports("take_along_axis")(lambda x, indices, *, axis: Onnx("GatherElements", axis=axis))
imports("GatherND")(lambda x, indices, *, batch_dims=0: indexing.gather_nd(x, indices, batch_dims))


def _scatter_mean(x: Value, indices: Value, updates: Value, axis: int) -> Value:
    """No sum on the way overflows, but in float64. Integers are rounded down."""
    counts = scatter_add(mv.full(x.shape, 1, INT64), indices, 1, axis)
    if x.dtype in FLOATS:
        total = scatter_add(astype(x, "float64"), indices, astype(updates, "float64"), axis)
        return astype(total / astype(counts, "float64"), x.dtype)
    if x.dtype not in INTEGERS:
        raise Error(f"a mean takes numbers, but {described(x)}.")
    wide = x.dtype if x.dtype.itemsize == 8 else INT64
    first, others, counts = (astype(each, wide) for each in (x, updates, counts))
    own = _gather_elements(counts, indices, axis=axis)
    # Each term is count × quotient + remainder.
    quotients = scatter_add(first / counts, indices, others / own, axis)
    rest = scatter_add(first - first / counts * counts, indices, others - others / own * own, axis)
    return astype(quotients + (rest - rest % counts) / counts, x.dtype)


@imports("ScatterElements")
def _scatter_elements(
    x: Value, indices: Value, updates: Value, *, axis: int, reduction: str = "none"
) -> Value:
    if indices.shape != updates.shape:
        raise Error(f"shapes differ: {described(indices)} and {described(updates)}.")
    if reduction == "mean":
        return _scatter_mean(x, indices, updates, axis)
    return scatter(x, indices, updates, axis, reduction)


imports("Scatter")(lambda *operands, axis: _scatter_elements(*operands, axis=axis))


@imports("ScatterND")
def _scatter_nd(x: Value, indices: Value, updates: Value, *, reduction: str = "none") -> Value:
    if indices.ndim and updates.shape != (shape := indices.shape[:-1] + x.shape[indices.shape[-1] :]):
        raise Error(f"the updates need shape {list(shape)}, but {described(updates)}.")
    y = _scatter_elements(*indexing.as_scatter(x, indices, updates), axis=0, reduction=reduction)
    return mv.reshape(y, x.shape)


exports("scatter")(lambda *_, axis, reduction: Onnx("ScatterElements", axis=axis, reduction=reduction))
exports("scatter_add")(lambda *_, axis: Onnx("ScatterElements", axis=axis, reduction="add"))


def _along(vector: Value, axis: int, rank: int) -> Value:
    return mv.reshape(vector, resized((1,) * rank, axis, vector.size))


def _per_batch(vector: Value, x: Value, axis: int) -> Value:
    if vector.shape != x.shape[axis : axis + 1]:
        raise Error(
            f"{described(vector)}, but needs one number for each place on axis {axis}: {described(x)}."
        )
    return _along(vector, axis, x.ndim)


@imports("TensorScatter")
def _tensor_scatter(
    cache: Value, update: Value, starts: Value | None = None, *, axis: int, mode: str
) -> Value:
    axis = as_axis(axis, cache.ndim)
    length = cache.shape[axis]
    if axis == 0 or resized(update.shape, axis, length) != cache.shape or update.shape[axis] > length:
        raise Error(
            f"along axis {axis}, {described(update)} does not fit a sequence where {described(cache)}."
        )
    places = _along(mv.arange(update.shape[axis]), axis, cache.ndim)
    places = places if starts is None else places + _per_batch(starts, cache, 0)
    wraps = as_choice(mode, "mode", ["linear", "circular"]) == "circular"
    return scatter(cache, places % length if wraps else places, update, axis)


@imports("ReverseSequence")
def _reverse_sequence(x: Value, lengths: Value, *, batch_axis: int, time_axis: int) -> Value:
    batch, time = as_axes((batch_axis, time_axis), x.ndim)
    steps, ends = _along(mv.arange(x.shape[time]), time, x.ndim), _per_batch(lengths, x, batch)
    return take_along_axis(x, where(steps < ends, ends - 1 - steps, steps), time)


@imports("OneHot", since=11)
def _one_hot(indices: Value, values: Value, *, depth: int, axis: int) -> Value:
    if values.shape != (2,):
        raise Error(f"its values must be [off, on], but {described(values)}.")
    whole = indices if indices.dtype in INTEGERS else astype(indices, INT64)
    return where(
        indexing.one_hot(whole, int(depth), axis, dtype="bool"), mv.take(values, 1), mv.take(values, 0)
    )


@imports("OneHot")
def _one_hot_from_zero(indices: Value, values: Value, *, depth: int, axis: int) -> Value:
    """Before opset 11, a negative index is out of range."""
    whole = astype(indices, INT64)
    return _one_hot(where(whole < 0, int(depth), whole), values, depth=depth, axis=axis)
