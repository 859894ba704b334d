"""The pools, and the view of a tensor as sliding windows."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import gmpy2
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from refimpl.exact.chunks import CHUNK, Index, assemble, tiles
from refimpl.exact.rounding import FLOAT64, FORMATS, decide, round_ratio, wide
from refimpl.exact.sums import Dot, Kernel
from refimpl.graph import Array, Shape, Value
from refimpl.graph.budget import require
from refimpl.graph.windows import slide
from refimpl.ops.models import FUNCTION_NOISE, Arithmetic, Composite, Selection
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
        require(math.prod(x.shape[:2] + space) * x.itemsize, "padding its operand")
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


def _norms(x: Array, kernel: Shape, p: int, **geometry: Any) -> Array:
    """In float64, with each window scaled so that no power overflows."""
    view, taps = windows(np.abs(wide(x)), 0.0, kernel, **geometry), tuple(range(-len(kernel), 0))

    def block(index: Index) -> Array:
        peak = view[index].max(taps, keepdims=True)
        scale = np.where((peak > 0) & (peak < np.inf), peak, 1.0)
        return np.asarray(scale.squeeze(taps) * ((view[index] / scale) ** p).sum(taps) ** (1 / p))

    shape = view.shape[: x.ndim]
    return assemble(shape, tiles(shape, 8 * CHUNK // math.prod(kernel)), block)


def _lp_pool(x: Array, kernel: Shape, p: int, **geometry: Any) -> Array:
    y, view = _norms(x, kernel, p, **geometry), windows(x, 0.0, kernel, **geometry)
    out, doubt = decide(y, y * (2.0**-43 + math.prod(kernel) * FORMATS[FLOAT64].unit), x.dtype)
    for at in map(tuple, np.argwhere(doubt & np.isfinite(_max_pool(np.abs(x), kernel, **geometry)))):
        total = sum(abs(gmpy2.mpq(each)) ** p for each in wide(view[at]).ravel().tolist())
        shift = total.denominator.bit_length() // p + 64  # which leaves the root 64 bits or more
        root, whole = gmpy2.iroot((total.numerator << p * shift) // total.denominator, p)
        out[at] = round_ratio(FORMATS[x.dtype], int(2 * root + (not whole)), 1, -shift - 1)
    return out


def _lp_bound(on: Arithmetic, arrays: Sequence[Array], radii: Sequence[Array], **attrs: Any) -> Array:
    """Other libraries do not scale, so their powers may leave the range, and 1 / p is rounded."""
    p, count = attrs["p"], math.prod(attrs["kernel"])
    y = _norms(np.abs(arrays[0]) + radii[0], **attrs)
    error = _norms(radii[0], **attrs) + y * on.format.unit * (count + 4 * on.ulps + 8) + on.underflow
    if on.textbook:
        return np.asarray(error)
    error += y * on.format.unit * np.abs(np.log(y + on.underflow)) + (count * on.underflow) ** (1 / p)
    return np.where(y < (on.format.greatest / 2) ** (1 / p), error, np.inf)


def _lp_noise(on: Arithmetic, x: Array, **attrs: Any) -> Callable[..., Array]:
    size, terms = on.format.unit * _norms(x, **attrs), math.prod(attrs["kernel"])
    return lambda random: (
        size
        * (FUNCTION_NOISE * random.standard_normal() + math.sqrt(terms) * random.standard_normal(size.shape))
    )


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
define(
    "lp_pool",
    _lp_pool,
    Composite(_norms, _lp_bound, _lp_noise),
    [
        Case("3x3_padded", (1, 2, 5, 17), kernel=3, stride=2, padding=1),
        Case("cubes_1d", (2, 3, 19), kernel=3, p=3, stride=2, dilation=2),
        Case("global_sizes", (2, 3, 4, 5), kernel=(4, 5), p=1),
        Case("empty", (0, 2, 4), kernel=2),
    ],
)
