"""Signatures of the ops that surround a tensor with filling, or put filling in a part of it."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from refimpl.errors import Error
from refimpl.graph import movement as mv
from refimpl.graph.derivatives import Backward, Gradients, gradient, untaken
from refimpl.graph.dtypes import ALL, BOOL, Shape
from refimpl.graph.elementwise import where
from refimpl.graph.formats import FORMATS
from refimpl.graph.shapes import Ends, Ints, as_axes, as_int, as_ints, check_table, resized
from refimpl.graph.signatures import Operand, as_choice, op, operand, operands, result
from refimpl.graph.values import Value, constant, described


@op(ALL)
def pad(
    x: Operand,
    pads: Ints | Sequence[tuple[int, int]],
    mode: str = "constant",
    *,
    value: float = 0,
    axes: Ints | None = None,
    name: str | None = None,
) -> Value:
    """x with elements added at both ends of `axes`: by default all.

    `pads` is one number, a pair (before, after) for each axis, or all the starts and then all the ends. The
    new elements are `value` in the mode "constant", and copies in "edge", "reflect" and "wrap", as in numpy.
    """
    x, mode = operand(ALL, x), as_choice(mode, "mode", ["constant", "edge", "reflect", "wrap"])
    places = as_axes(range(x.ndim) if axes is None else axes, x.ndim)
    given: Any = pads
    if isinstance(given, Sequence | np.ndarray) and np.ndim(np.array(given, object)) == 2:
        pairs = [as_ints(pair, "each pair of pads", count=2) for pair in given]
        given = [pair[end] for end in (0, 1) for pair in pairs]
    counts, full = as_ints(given, "pads", least=0, count=2 * len(places)), [0] * (2 * x.ndim)
    for at, axis in enumerate(places):
        full[axis :: x.ndim] = counts[at :: len(places)]
        if mode != "constant" and x.shape[axis] == 0 and any(full[axis :: x.ndim]):
            raise Error(f"axis {axis} has no elements for the mode {mode!r} to copy: {described(x)}.")
    plain = value.item() if isinstance(value, np.generic) else value
    floating = x.dtype in FORMATS
    plain = plain if mode == "constant" else int(floating and not FORMATS[x.dtype].has_zero)
    if not floating and isinstance(plain, int | float) and plain % 1 == 0:
        plain = bool(plain) if x.dtype == BOOL and plain in (0, 1) else int(plain)
    fill = operands(ALL, x, plain)[1].data
    if fill is None or fill.ndim:
        raise Error(f"value must be one number, not {value!r}.")
    shape = tuple(size + sum(full[axis :: x.ndim]) for axis, size in enumerate(x.shape))
    return result("pad", [x], shape, x.dtype, name, pads=tuple(full), mode=mode, value=fill.item())


def diagonals(x: Value) -> Value:
    """Column minus row, for the matrices in the last two axes of x."""
    if x.ndim < 2:
        raise Error(f"it takes matrices, but {described(x)}.")
    return mv.arange(x.shape[-1]) - mv.expand_dims(mv.arange(x.shape[-2]), 1)


@op(ALL, shorthand=True)
def tril(x: Operand, k: int = 0, *, name: str | None = None) -> Value:
    """The matrices in the last two axes, with zeros above the k-th diagonal."""
    x = operand(ALL, x)
    return where(diagonals(x) <= as_int(k, "k"), x, np.zeros((), x.dtype), name=name)


@op(ALL, shorthand=True)
def triu(x: Operand, k: int = 0, *, name: str | None = None) -> Value:
    """The matrices in the last two axes, with zeros below the k-th diagonal."""
    x = operand(ALL, x)
    return where(diagonals(x) >= as_int(k, "k"), x, np.zeros((), x.dtype), name=name)


@op(ALL, shorthand=True)
def slice_assign(
    x: Operand,
    updates: Operand,
    starts: Ends,
    stops: Ends,
    steps: Ints = 1,
    axes: Ints | None = None,
    *,
    name: str | None = None,
) -> Value:
    """A copy of x in which the part that `slice` takes is replaced by `updates`, which broadcast to it."""
    x, updates = operands(ALL, x, updates)
    part = mv.slice(x, starts, stops, steps, axes)
    assert part.node
    spread, chosen = mv.broadcast_to(updates, part.shape), mv.full(part.shape, True, "bool")
    if not part.size:
        return mv.identity(x, name=name)

    def placed(y: Value, axis: int, start: int, step: int) -> Value:
        """The elements of an axis at their places in x, with zeros around them and between."""
        count, gap = y.shape[axis], abs(step)
        y, span = mv.flip(y, axis) if step < 0 else y, (count - 1) * gap + 1
        if gap > 1:
            spaced = pad(mv.expand_dims(y, axis + 1), (0, gap - 1), axes=axis + 1)
            y = mv.slice(mv.reshape(spaced, resized(y.shape, axis, count * gap)), [0], [span], axes=axis)
        first = min(start, start + (count - 1) * step)
        return y if span == x.shape[axis] else pad(y, (first, x.shape[axis] - first - span), axes=axis)

    for axis, path in enumerate(zip(part.node.attrs["starts"], part.node.attrs["steps"], strict=True)):
        spread, chosen = placed(spread, axis, *path), placed(chosen, axis, *path)
    return where(chosen, spread, x, name=name)


# Gradients.


@gradient("pad")
def _pad_gradient(back: Backward, x: Value, pads: Shape, mode: Any, value: float) -> Gradients:
    padded = [axis for axis in range(x.ndim) if any(pads[axis :: x.ndim])]
    if mode == "constant" or not padded:
        return mv.slice(back.g, pads[: x.ndim], np.add(pads[: x.ndim], x.shape))
    first, end = padded[0], padded[-1] + 1  # these axes are one table, so that a corner's sum is rounded once
    check_table(math.prod(back.g.shape[first:end]))
    places = np.arange(math.prod(x.shape[first:end])).reshape(x.shape[first:end])
    table = np.pad(places, [pads[axis :: x.ndim] for axis in range(first, end)], mode)
    return mv.reshape(untaken(back.g, constant(table), first, places.size), x.shape)
