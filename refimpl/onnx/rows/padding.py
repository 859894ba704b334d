"""Rows of the ops that surround or mask a tensor with filling."""

from typing import Any

import numpy as np

from refimpl.errors import Error
from refimpl.graph import Value, movement
from refimpl.graph.elementwise import where
from refimpl.graph.shapes import as_axes, as_ints, resized
from refimpl.graph.signatures import as_choice
from refimpl.graph.values import described
from refimpl.onnx.folding import check_foldable
from refimpl.onnx.rows.constants import diagonals
from refimpl.onnx.tables import imports


def pad_axis(x: Value, axis: int, before: int, after: int, fill: Value) -> Value:
    ends = [movement.broadcast_to(fill, resized(x.shape, axis, count)) for count in (before, after)]
    return movement.concat([ends[0]] * (before > 0) + [x] + [ends[1]] * (after > 0), axis)


@imports("Pad")
def _pad(
    x: Value,
    fill: Value | None = None,
    *,
    pads: list[int],
    mode: str,
    axes: list[int] | None = None,
    value: float = 0,
) -> Value:
    """Negative pads remove elements. The modes that copy do so from what is left."""
    kind: Any = as_choice(mode, "mode", ["constant", "edge", "reflect", "wrap"])
    places = as_axes(range(x.ndim) if axes is None else axes, x.ndim)
    counts = as_ints(pads, "pads", count=2 * len(places))
    fill = movement.reshape(np.array(value, x.dtype) if fill is None else fill, ())
    for axis, before, after in zip(places, counts, counts[len(places) :], strict=False):
        if mode == "constant" and max(before, after) > 0:
            x = pad_axis(x, axis, max(before, 0), max(after, 0), fill)
        start, stop = max(-before, 0), x.shape[axis] + min(after, 0)
        copies = mode != "constant" and max(before, after) > 0
        if stop - start < (1 if copies else 0):
            raise Error(f"pads {pads} remove too much of axis {axis}: {described(x)}.")
        if stop - start < x.shape[axis]:
            x = movement.slice(x, [start], [stop], axes=axis)
        if copies:
            widths = max(before, 0), max(after, 0)
            check_foldable(x.shape[axis] + sum(widths))
            x = movement.take(x, np.pad(np.arange(x.shape[axis]), widths, kind), axis)
    return x


@imports("Trilu")
def _trilu(x: Value, k: Value | None = None, *, upper: int) -> Value:
    offset = 0 if k is None else movement.reshape(k, ())
    return where(diagonals(x) >= offset if upper else diagonals(x) <= offset, x, np.zeros((), x.dtype))
