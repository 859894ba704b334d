"""Padding."""

from typing import Any

import numpy as np

from refimpl.graph import Array, Shape
from refimpl.ops.models import Selection
from refimpl.ops.records import Case, define


def _pad(x: Array, pads: Shape, mode: Any, value: float) -> Array:
    widths = [pads[axis :: x.ndim] for axis in range(x.ndim)]
    if mode != "constant":
        return np.asarray(np.pad(x, widths, mode)) if x.ndim else x
    # The oracle pads masks of the elements in doubt too, and a number never is.
    fill = value is True if x.dtype.kind == "b" else value
    y = np.full([size + sum(pair) for size, pair in zip(x.shape, widths, strict=True)], fill, x.dtype)
    y[tuple(slice(before, before + size) for before, size in zip(pads, x.shape, strict=False))] = x
    return y


define(
    "pad",
    _pad,
    Selection(),
    [
        Case("ones", (3, 17), pads=(1, 2, 0, 19), value=1),
        Case("reflect", (2, 5, 19), pads=(2, 3, 4, 1), axes=(1, 2), mode="reflect"),
        Case("edge", (3, 17), pads=2, mode="edge"),
        Case("wrap_twice", (2, 3), pads=(0, 2, 5, 7), mode="wrap"),
        Case("zeros", (1, 2, 7, 17), pads=1, axes=(2, 3)),
        Case("of_nothing", (0, 3), pads=1, value=-0.0, only="float32"),
    ],
)
