"""The sums of products: matrix products and convolution."""

import itertools
import math
from typing import Any

import numpy as np

from refimpl.exact.chunks import CHUNK, Index, assemble, tiles
from refimpl.exact.sums import Dot, Kernel, in_blocks
from refimpl.graph import Array, Shape
from refimpl.ops.records import Case, define_sum, fixed
from refimpl.ops.windows import windows


def _matmul(kernel: Kernel, a: Array, b: Array) -> Array:
    y = in_blocks(kernel, Dot(a[None] if a.ndim == 1 else a, b[:, None] if b.ndim == 1 else b))
    return y.squeeze((-2,) * (a.ndim == 1) + (-1,) * (b.ndim == 1))


def _gemm(
    kernel: Kernel,
    a: Array,
    b: Array,
    c: Array | None = None,
    *,
    alpha: float,
    beta: float,
    transpose_a: bool,
    transpose_b: bool,
) -> Array:
    a, b = a.T if transpose_a else a, b.T if transpose_b else b
    return in_blocks(kernel, Dot(a, b, c if beta else None, alpha, beta))


def _conv(
    kernel: Kernel, x: Array, weight: Array, bias: Array | None = None, *, groups: int, **geometry: Any
) -> Array:
    """Each group's filters times its windows as columns, which are copied out a block at a time."""
    rank, filters, length = x.ndim - 2, len(weight) // groups, math.prod(weight.shape[1:])
    view = windows(x, 0, weight.shape[2:], **geometry)
    space = view.shape[2:-rank]
    view = view.reshape(len(x), groups, weight.shape[1], *view.shape[2:])
    rows = weight.reshape(groups, filters, length)

    def block(index: Index) -> Array:
        batch, group, _, *positions = index
        taps = np.moveaxis(view[(batch, group, slice(None), *positions)], range(-rank, 0), range(3, 3 + rank))
        box = taps.shape[-rank:]
        columns = taps.reshape(*taps.shape[:2], length, math.prod(box))
        addend = None if bias is None else bias.reshape(groups, filters, 1)[group]
        y = in_blocks(kernel, Dot(rows[group], columns, addend))
        return y.reshape(*y.shape[:3], *box)

    outer = tiles((len(x), groups, *space), 32 * CHUNK // max(length, filters, 1))
    boxes = ((*box[:2], slice(None), *box[2:]) for box in outer)
    return assemble((len(x), groups, filters, *space), boxes, block).reshape(len(x), len(weight), *space)


def _meetings(
    size: int, kernel: int, count: int, stride: int, dilation: int, before: int
) -> list[tuple[Array, ...]]:
    """Along one axis, each set of results that the same taps reach: its places, taps and sources."""
    sources, rest = np.divmod(np.arange(count)[:, None] + before - dilation * np.arange(kernel), stride)
    patterns, which = np.unique((rest == 0) & (sources >= 0) & (sources < size), axis=0, return_inverse=True)
    sets = [(np.flatnonzero(which == at), np.flatnonzero(pattern)) for at, pattern in enumerate(patterns)]
    return [(places, taps, sources[np.ix_(places, taps)].T) for places, taps in sets]


def _conv_transpose(
    kernel: Kernel,
    x: Array,
    weight: Array,
    bias: Array | None = None,
    *,
    stride: Shape,
    padding: Shape,
    output_padding: Shape,
    dilation: Shape,
    groups: int,
) -> Array:
    """One product for each box of results that the same taps reach."""
    rank, channels, filters = x.ndim - 2, len(weight) // groups, weight.shape[1]
    axes, space = [], []
    for at, (size, length) in enumerate(zip(x.shape[2:], weight.shape[2:], strict=True)):
        reach = (size - 1) * stride[at] + (length - 1) * dilation[at] + 1
        space.append(reach + output_padding[at] - sum(padding[at::rank]))
        axes.append(_meetings(size, length, space[-1], stride[at], dilation[at], padding[at]))
    addend, out = None if bias is None else bias.reshape(groups, filters, 1), None
    for box in itertools.product(*axes):
        places, taps, sources = zip(*box, strict=True)
        length = channels * math.prod(map(len, taps))
        rows = weight[(..., *np.ix_(*taps))].swapaxes(0, 1).reshape(filters, groups, length).swapaxes(0, 1)
        for cuts in tiles(tuple(map(len, places)), 32 * CHUNK // max(len(x) * groups * length, 1)):
            chosen, picks = [each[cut] for each, cut in zip(places, cuts, strict=True)], list[Any]()
            for at, cut in enumerate(cuts):  # to the shape [*taps, *places]
                picks.append(
                    np.expand_dims(sources[at][:, cut], [d for d in range(2 * rank) if d % rank != at])
                )
            counts = tuple(map(len, chosen))
            columns = x[(..., *picks)].reshape(len(x), groups, length, math.prod(counts))
            y = in_blocks(kernel, Dot(rows, columns, addend))
            out = np.empty((len(x), groups * filters, *space), y.dtype) if out is None else out
            out[(..., *np.ix_(*chosen))] = y.reshape(*out.shape[:2], *counts)
    assert out is not None
    return out


def _spoils_zeros(x: Array, weight: Array, *_: Array, groups: int, **attrs: Any) -> Any:
    """The filters with an infinity or NaN, which some libraries multiply by inserted zeros."""
    grouped = weight.reshape(groups, len(weight) // groups, *weight.shape[1:])
    return ~np.isfinite(grouped).all((1, *range(3, grouped.ndim))).reshape(-1, *[1] * (x.ndim - 2))


def _spoils_padding(x: Array, weight: Array, *_: Array, padding: tuple[int, ...], **attrs: Any) -> Any:
    """The filters whose infinity or NaN meets the padding, which some libraries skip."""
    finite = np.isfinite(weight).all(tuple(range(1, x.ndim)), keepdims=True)
    return any(padding) and ~np.swapaxes(finite, 0, 1)


define_sum(
    "matmul",
    _matmul,
    [
        Case("tails", (7, 17), (17, 67)),
        Case("constant_right", (17, 32), fixed(32, 48)),
        Case("constant_left", fixed(7, 17), (17, 17)),
        Case("batched", (2, 3, 7, 5), (2, 3, 5, 17)),
        Case("batch_broadcast", (2, 1, 3, 7), (3, 7, 5)),
        Case("batch_by_matrix", (3, 7, 17), (17, 7)),
        Case("matrix_vector", (17, 67), (67,)),
        Case("vector_matrix", (17,), (2, 17, 7)),
        Case("dot", (67,), (67,)),
        Case("outer", (7, 1), (1, 17)),
        Case("deep", (3, 521), (521, 5)),
        Case("of_nothing", (3, 0), (0, 7)),
        Case("empty", (0, 7), (7, 3)),
    ],
)
define_sum(
    "gemm",
    _gemm,
    [
        Case("linear", (7, 17), fixed(67, 17), fixed(67), transpose_b=True),
        Case("scaled", (7, 17), (17, 19), (7, 19), alpha=0.3, beta=-1.5),
        Case("transposed", (17, 7), (5, 17), (7, 1), transpose_a=True, transpose_b=True),
        Case("no_addend", (1, 67), (67, 17), alpha=0.5),
        Case("beta_zero", (3, 7), (7, 5), (), beta=0),
        Case("of_nothing", (3, 0), (0, 7), (7,)),
        Case("empty", (0, 7), (7, 3), (3,)),
    ],
)
define_sum(
    "conv",
    _conv,
    [
        Case("3x3_padded", (1, 3, 7, 17), (5, 3, 3, 3), padding=1),
        Case("constant_bias", (2, 4, 9, 9), fixed(17, 4, 3, 3), fixed(17), stride=2, padding=1),
        Case("1x1", (2, 17, 5, 7), (7, 17, 1, 1), (7,)),
        Case("1x1_strided", (1, 8, 7, 7), fixed(16, 8, 1, 1), stride=2),
        Case("groups", (2, 6, 7, 8), (4, 3, 2, 3), (4,), groups=2),
        Case("depthwise", (1, 7, 9, 17), fixed(7, 1, 3, 3), groups=7, padding=1),
        Case("depthwise_multiplier", (1, 3, 7, 7), (6, 1, 3, 3), (6,), groups=3, stride=2),
        Case(
            "dilated_uneven",
            (1, 2, 9, 11),
            (3, 2, 3, 2),
            dilation=(2, 3),
            stride=(1, 2),
            padding=(2, 0, 1, 3),
        ),
        Case("1d", (2, 3, 67), (4, 3, 5), (4,), padding=2),
        Case("3d", (1, 2, 4, 5, 7), (3, 2, 2, 3, 2), padding=(0, 1, 1)),
        Case("no_channels", (1, 0, 3, 3), (2, 0, 2, 2), (2,)),
        Case("empty", (0, 2, 4, 4), (3, 2, 3, 3)),
    ],
    unspecified=_spoils_padding,
)
define_sum(
    "conv_transpose",
    _conv_transpose,
    [
        Case("2x2", (1, 5, 3, 7), fixed(5, 17, 2, 2), fixed(17), stride=2),
        Case("3x3_padded", (2, 3, 4, 5), (3, 4, 3, 3), (4,), stride=2, padding=1, output_padding=1),
        Case("groups_1d", (1, 4, 17), (4, 3, 4), stride=3, padding=(4, 0), groups=2),
        Case("dilated", (1, 2, 4, 5), (2, 3, 2, 3), stride=(3, 2), dilation=2, padding=(0, 1)),
        Case(
            "depthwise_3d",
            (1, 3, 2, 3, 4),
            fixed(3, 1, 1, 2, 3),
            stride=(2, 1, 2),
            dilation=(1, 2, 1),
            groups=3,
        ),
        Case("empty", (0, 2, 3), (2, 3, 2)),
    ],
    unspecified=_spoils_zeros,
)
