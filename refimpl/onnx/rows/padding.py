"""Rows of the ops that surround or mask a tensor with filling."""

import numpy as np

from refimpl.errors import Error
from refimpl.graph import Shape, Value, movement
from refimpl.graph.elementwise import where
from refimpl.graph.padding import diagonals, pad
from refimpl.graph.shapes import as_axes, as_ints
from refimpl.graph.values import described
from refimpl.onnx.tables import Onnx, exports, imports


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
    places = as_axes(range(x.ndim) if axes is None else axes, x.ndim)
    counts, rank = as_ints(pads, "pads", count=2 * len(places)), len(places)
    if fill is not None and (fill.size != 1 or fill.dtype != x.dtype):
        raise Error(f"its constant_value must be one {x.dtype.name}, but {described(fill)}.")
    added = [max(count, 0) for count in counts]

    def cut(y: Value) -> Value:
        starts = [-min(count, 0) for count in counts[:rank]]
        stops = [y.shape[axis] + min(count, 0) for axis, count in zip(places, counts[rank:], strict=True)]
        if any(stop < start for start, stop in zip(starts, stops, strict=True)):
            raise Error(f"pads {pads} remove too much: {described(x)}.")
        return movement.slice(y, starts, stops, axes=places) if min(counts, default=0) < 0 else y

    if mode != "constant":
        return pad(cut(x), added, mode, axes=places)
    if fill is not None and fill.data is None:
        inside = pad(movement.full(x.shape, True, "bool"), added, axes=places)
        return cut(where(inside, pad(x, added, axes=places), movement.reshape(fill, ())))
    return cut(pad(x, added, value=value if fill is None else np.asarray(fill.data).item(), axes=places))


@exports("pad")
def _write_pad(x: Value, *, pads: Shape, mode: str, value: float) -> Onnx:
    fill = np.array(value, x.dtype)
    written = value != 0 or any(fill.tobytes())
    return Onnx("Pad", pads=pads, mode=mode, constant_value=fill if mode == "constant" and written else None)


@imports("Trilu")
def _trilu(x: Value, k: Value | None = None, *, upper: int) -> Value:
    offset = 0 if k is None else movement.reshape(k, ())
    return where(diagonals(x) >= offset if upper else diagonals(x) <= offset, x, np.zeros((), x.dtype))
