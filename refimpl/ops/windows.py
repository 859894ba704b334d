"""The pools, and the view of a tensor as sliding windows."""

import math
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from refimpl.exact.chunks import CHUNK, Index, assemble, tiles
from refimpl.exact.rounding import FORMATS
from refimpl.exact.sums import Dot, Kernel
from refimpl.graph import Array, Shape, Value
from refimpl.graph.windows import slide
from refimpl.ops.models import Selection
from refimpl.ops.records import Case, define, define_sum, extreme, is_nan


def windows(
    x: Array,
    fill: Any,
    kernel: Shape,
    stride: Shape,
    padding: Shape,
    dilation: Shape,
    ceil_mode: bool = False,
) -> Array:
    """A view [batch, channels, *positions, *kernel] of x, with `fill` outside it."""
    counts = slide(Value("", x.shape, x.dtype), kernel, stride, padding, dilation, ceil_mode)[0]
    spans = [(size - 1) * gap + 1 for size, gap in zip(kernel, dilation, strict=True)]
    inside = [slice(start, start + size) for start, size in zip(padding, x.shape[2:], strict=False)]
    space = tuple(
        max(cut.stop, span, (count - 1) * step + span)
        for cut, count, step, span in zip(inside, counts, stride, spans, strict=True)
    )
    if space != x.shape[2:]:
        padded = np.full(x.shape[:2] + space, fill, x.dtype)
        padded[(slice(None), slice(None), *inside)] = x
        x = padded
    view: Any = sliding_window_view(x, spans, tuple(range(2, x.ndim)))
    positions = [slice(0, count * step, step) for count, step in zip(counts, stride, strict=True)]
    return np.asarray(view[(..., *positions, *(slice(None, None, gap) for gap in dilation))])


def _max_pool(x: Array, kernel: Shape, **geometry: Any) -> Array:
    def greatest(x: Array) -> Array:
        view = windows(x, extreme(x.dtype, greatest=False), kernel, **geometry)
        taps = (view[(..., *tap)] for tap in np.ndindex(kernel))
        y = np.array(next(taps))
        for tap in taps:
            np.maximum(y, tap, out=y)
        return y

    y = greatest(x)
    if x.dtype in FORMATS and np.any((x == 0) & np.signbit(x)):  # +0 beats -0 on every machine
        y = np.where((y == 0) & greatest(~np.signbit(x)), np.abs(y), y)
    return y


def _avg_pool(add: Kernel, x: Array, kernel: Shape, count_include_pad: bool, **geometry: Any) -> Array:
    view, rank = windows(x, 0.0 if count_include_pad else -0.0, kernel, **geometry), len(kernel)
    shape, count = view.shape[:-rank], np.ones((), np.int64)
    for axis, size in enumerate(x.shape[2:]):
        before, after = geometry["padding"][axis::rank]
        starts = np.arange(shape[2 + axis])[:, None] * geometry["stride"][axis]
        taps = starts + np.arange(kernel[axis]) * geometry["dilation"][axis] - before
        counted = taps < size + after if count_include_pad else (taps >= 0) & (taps < size)
        count = count[..., None] * counted.sum(1)

    def block(index: Index) -> Array:
        rows = view[index].reshape(*view[index].shape[:-rank], math.prod(kernel))
        return add(Dot(rows, count=count[index[2:]][..., None]))[..., 0]

    return assemble(shape, tiles(shape, 8 * CHUNK // math.prod(kernel)), block)


CASES = [
    Case("2x2", (2, 3, 8, 34), kernel=2, stride=2),
    Case("3x3_padded", (1, 3, 9, 17), kernel=3, stride=2, padding=1),
    Case("uneven_padding", (1, 2, 7, 7), kernel=(3, 2), padding=(2, 0, 1, 1)),
    Case("dilated", (1, 2, 9, 11), kernel=(2, 3), dilation=(3, 2), stride=(1, 2)),
    Case("ceil", (1, 2, 7, 8), kernel=3, stride=2, padding=(0, 1), ceil_mode=True),
    Case("global", (2, 17, 7, 7), kernel=7),
    Case("1d", (2, 3, 67), kernel=4, stride=3, padding=2),
    Case("3d", (1, 2, 4, 5, 7), kernel=2, stride=(1, 2, 3)),
    Case("padding_alone", (1, 1, 3), kernel=2, padding=2),
    Case("empty", (0, 2, 4, 4), kernel=2),
]
COUNTING_PADDING = [
    Case("counting_padding", (1, 3, 7, 17), kernel=3, padding=1, count_include_pad=True),
    Case(
        "ceil_counting_padding",
        (1, 2, 6, 8),
        kernel=3,
        stride=2,
        padding=1,
        ceil_mode=True,
        count_include_pad=True,
    ),
]


def _padding_alone(x: Array, count_include_pad: bool = False, **attrs: Any) -> Any:
    return not count_include_pad and ~_max_pool(np.ones(x.shape, bool), **attrs)


define(
    "max_pool",
    _max_pool,
    Selection(reach=_max_pool, either_zero=True),
    CASES,
    unspecified=lambda x, **attrs: _max_pool(is_nan(x), **attrs) | _padding_alone(x, **attrs),
)
define_sum("avg_pool", _avg_pool, CASES + COUNTING_PADDING, unspecified=_padding_alone)
