"""Signatures of the gathers and scatters. A negative index counts from the end; a wild one is an error."""

import functools
import math
from dataclasses import replace

from numpy.typing import DTypeLike

from refimpl.errors import Error
from refimpl.graph import movement as mv
from refimpl.graph.derivatives import Backward, Gradients, cast, gradient, ops, part, to_extreme, working
from refimpl.graph.dtypes import ALL, BOOL, INDICES, INT64, INTEGERS, NUMBERS, ORDINARY, Shape
from refimpl.graph.elementwise import add, astype, equal
from refimpl.graph.scans import of_product
from refimpl.graph.shapes import as_axis, as_int, broadcast, resized
from refimpl.graph.signatures import Operand, as_choice, op, operand, operands, result
from refimpl.graph.values import Value, described


def _spread(x: Value, shape: Shape) -> Value:
    return x if x.shape == shape else mv.broadcast_to(x, shape)


@op(ALL)
def take_along_axis(x: Operand, indices: Operand, axis: int = -1, *, name: str | None = None) -> Value:
    """From each lane of x along an axis, the elements at that lane's `indices`. The other axes broadcast.

    Negative indices count from the end, and one that is out of range is an error.
    """
    x, indices = operand(ALL, x), operand(INDICES, indices)
    axis = as_axis(axis, x.ndim)
    lanes = broadcast(resized(x.shape, axis, 1), resized(indices.shape, axis, 1))
    if indices.ndim != x.ndim or lanes is None:
        raise Error(
            f"ranks must match, and all axes but {axis} broadcast: {described(x)} and {described(indices)}."
        )
    inputs = [_spread(each, resized(lanes, axis, each.shape[axis])) for each in (x, indices)]
    return result("take_along_axis", inputs, inputs[1].shape, x.dtype, name, axis=axis)


def _scattered(x: Value, indices: Operand, updates: Value, axis: int) -> list[Value]:
    """The operands of a scatter, with the updates in the indices' shape."""
    indices = operand(INDICES, indices)
    shape = broadcast(indices.shape, updates.shape)
    if shape is None:
        raise Error(f"shapes do not broadcast: {described(indices)} and {described(updates)}.")
    if len(shape) != x.ndim or any(shape[at] > size for at, size in enumerate(x.shape) if at != axis):
        raise Error(f"updates of shape {list(shape)} may exceed x only along axis {axis}: {described(x)}.")
    return [x, _spread(indices, shape), _spread(updates, shape)]


@op(ALL)
def scatter(
    x: Operand,
    indices: Operand,
    updates: Operand,
    axis: int = 0,
    reduction: str = "none",
    *,
    name: str | None = None,
) -> Value:
    """A copy of x in which each update goes to its own lane, at the place along an axis that its index names.

    With the reduction "none" it replaces the element, and of several the last stays. With "mul", "max" and
    "min" it is combined with the element, in order, and each product is rounded. "add" gives `scatter_add`.
    Indices and updates broadcast together. Indices are as for `take`.
    """
    x, updates = operands(ALL, x, updates)
    as_choice(reduction, "reduction", ["none", "add", "mul", "max", "min"])
    if reduction != "none":
        operand(ORDINARY, x)
    if x.dtype == BOOL:
        reduction = {"add": "max", "mul": "min"}.get(reduction, reduction)
    if reduction == "add":
        return scatter_add(x, indices, updates, axis, name=name)
    axis = as_axis(axis, x.ndim)
    inputs = _scattered(x, indices, updates, axis)
    return result("scatter", inputs, x.shape, x.dtype, name, axis=axis, reduction=reduction)


@op(NUMBERS)
def scatter_add(
    x: Operand, indices: Operand, updates: Operand, axis: int = 0, *, name: str | None = None
) -> Value:
    """Each element of x plus all the updates that `scatter` sends to it, rounded once. Integers wrap."""
    x, updates = operands(NUMBERS, x, updates)
    axis = as_axis(axis, x.ndim)
    return result("scatter_add", _scattered(x, indices, updates, axis), x.shape, x.dtype, name, axis=axis)


def _rows(x: Value, indices: Value, batch_dims: int) -> tuple[Value, Shape]:
    """The row-major number of the slice of x that each tuple names, and the shape of such a slice."""
    if not 0 <= batch_dims < indices.ndim or indices.shape[:batch_dims] != x.shape[:batch_dims]:
        raise Error(
            f"{described(x)} and {described(indices)}, which do not share {batch_dims} batch axes "
            "before the axis of the index tuples."
        )
    end = batch_dims + indices.shape[-1]
    if end > x.ndim:
        raise Error(f"tuples of {indices.shape[-1]} indices are too long: {described(x)}.")
    sizes, outer = x.shape[:end], indices.shape[:-1]
    if sizes and end == 1 > batch_dims:
        return mv.reshape(indices, outer), x.shape[1:]
    terms = [mv.full(outer, 0, INT64)]
    for axis, size in enumerate(sizes):
        offsets = mv.arange(size) * math.prod(sizes[axis + 1 :])
        if axis < batch_dims:
            terms.append(mv.reshape(offsets, resized((1,) * len(outer), axis, size)))
        else:  # looking an index up checks its range, and counts it from the end
            column = mv.slice(indices, [axis - batch_dims], [axis - batch_dims + 1], axes=-1)
            terms.append(mv.take(offsets, mv.reshape(column, outer)))
    return functools.reduce(add, terms[end > batch_dims :]), x.shape[end:]


@op(ALL, shorthand=True)
def gather_nd(x: Operand, indices: Operand, batch_dims: int = 0, *, name: str | None = None) -> Value:
    """The slices of x that the tuples along the last axis of `indices` name, after any shared batch axes."""
    x, indices = operand(ALL, x), operand(INDICES, indices)
    rows, rest = _rows(x, indices, as_int(batch_dims, "batch_dims"))
    return mv.take(mv.reshape(x, (math.prod(x.shape[: x.ndim - len(rest)]), *rest)), rows, name=name)


def as_scatter(x: Value, indices: Value, updates: Value) -> tuple[Value, Value, Value]:
    """The operands of `scatter_nd` as matrices, for a scatter along axis 0."""
    rows, rest = _rows(x, indices, 0)
    width, height = math.prod(rest), math.prod(x.shape[: x.ndim - len(rest)])
    updates = mv.reshape(_spread(updates, rows.shape + rest), (rows.size, width))
    return mv.reshape(x, (height, width)), _spread(mv.reshape(rows, (rows.size, 1)), updates.shape), updates


@op(ALL, shorthand=True)
def scatter_nd(
    x: Operand, indices: Operand, updates: Operand, reduction: str = "none", *, name: str | None = None
) -> Value:
    """A copy of x with updates in the slices that `gather_nd` takes. `reduction` is as for `scatter`."""
    x, updates = operands(ALL, x, updates)
    matrices = as_scatter(x, operand(INDICES, indices), updates)
    return mv.reshape(scatter(*matrices, 0, reduction), x.shape, name=name)


@op(INTEGERS, shorthand=True)
def one_hot(
    x: Operand, num_classes: int, axis: int = -1, *, dtype: DTypeLike = "float32", name: str | None = None
) -> Value:
    """A new axis, with 1 at each index of x and 0 elsewhere. An index that is out of range gives only 0."""
    x, depth = operand(INTEGERS, x), as_int(num_classes, "num_classes", least=0)
    axis = as_axis(axis, x.ndim + 1)
    classes = mv.reshape(mv.arange(depth), resized((1,) * (x.ndim + 1), axis, depth))
    wide = mv.expand_dims(x if x.dtype == INT64 else astype(x, INT64), axis)
    hot = equal(wide, classes)
    return astype(hot if x.dtype.kind == "u" else hot | equal(wide, classes - depth), dtype, name=name)


# Gradients.


@gradient("take_along_axis")
def _take_along_axis_gradient(back: Backward, x: Value, indices: Value, axis: int) -> Gradients:
    return scatter_add(mv.full(x.shape, 0, x.dtype), indices, back.g, axis)


def _reached(x: Value, indices: Value, axis: int) -> Value:
    """The lanes of x that a scatter has updates for."""
    shape = resized(indices.shape, axis, x.shape[axis])
    return x if shape == x.shape else mv.slice(x, [0] * x.ndim, shape)


@gradient("scatter_add")
def _scatter_add_gradient(back: Backward, x: Value, indices: Value, updates: Value, axis: int) -> Gradients:
    return back.g, None, take_along_axis(_reached(back.g, indices, axis), indices, axis)


@gradient("scatter")
def _scatter_gradient(
    back: Backward, x: Value, indices: Value, updates: Value, axis: int, reduction: str
) -> Gradients:
    if not updates.size:
        return back.g
    if reduction != "none":
        return _of_combined(back, x, indices, updates, axis)
    g = _reached(back.g, indices, axis)
    turns = mv.reshape(mv.arange(indices.shape[axis]), resized((1,) * x.ndim, axis, -1))
    last = take_along_axis(scatter(mv.full(g.shape, 0, INT64), indices, turns, axis), indices, axis)
    return (
        scatter(back.g, indices, 0, axis),
        None,
        ops.where(equal(last, turns), take_along_axis(g, indices, axis), 0),
    )


def _of_combined(back: Backward, x: Value, indices: Value, updates: Value, axis: int) -> Gradients:
    """Each element is reduced with its updates along a new last axis, on which the others are idle."""
    g, reduction = back.g, back.node.attrs["reduction"]
    idle = {"mul": 1, "max": -math.inf, "min": math.inf}[reduction]
    swap = [*range(axis), x.ndim, *range(axis + 1, x.ndim), axis]

    def across(each: Value, fill: float) -> Value:
        spare = resized(tuple(a - b for a, b in zip(x.shape, each.shape, strict=True)), axis, 0)
        whole = ops.pad(each, [(0, count) for count in spare], value=fill) if any(spare) else each
        return mv.permute_dims(mv.expand_dims(whole, -1), swap)

    places = mv.arange(x.shape[axis])  # looking an index up checks its range, and counts it from the end
    hits = equal(
        across(mv.take(places, indices), -1), mv.reshape(places, resized((1,) * len(swap), axis, -1))
    )
    lanes = mv.concat([mv.expand_dims(x, -1), ops.where(hits, across(updates, idle), idle)], -1)
    if reduction == "mul":
        wide = working(x.dtype)
        shares = of_product(replace(back, g=mv.expand_dims(cast(g, wide), -1)), cast(lanes, wide), (x.ndim,))
    else:
        shares = to_extreme(g, lanes, greatest=reduction == "max")
    of_updates = ops.sum(ops.where(hits, part(shares, -1, 1, lanes.shape[-1]), 0), axis, keepdims=True)
    of_updates = mv.slice(mv.squeeze(mv.permute_dims(of_updates, swap), -1), [0] * x.ndim, updates.shape)
    return mv.squeeze(part(shares, -1, 0, 1), -1), None, of_updates
