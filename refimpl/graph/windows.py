"""Signatures of the pools, and the geometry of a sliding window."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from refimpl.errors import Error, Unsupported
from refimpl.graph.derivatives import (
    Backward,
    Gradients,
    between,
    gradient,
    kinked,
    ops,
    part,
    to_extreme,
    untaken,
)
from refimpl.graph.dtypes import FLOATS, NUMBERS, Array, Shape
from refimpl.graph.shapes import Ints, as_int, as_ints, check_table
from refimpl.graph.signatures import Operand, op, operand, result
from refimpl.graph.values import Value, constant, described

MAX_POWER = 64  # of an Lp pool, whose exact sums grow with it


def spatial_rank(x: Value) -> int:
    if x.ndim < 3:
        raise Error(f"it takes [batch, channels, *space] with rank 3 or more, but {described(x)}.")
    return x.ndim - 2


def geometry(rank: int, stride: Ints, padding: Ints, dilation: Ints) -> dict[str, Any]:
    """A window's attributes in their normal form."""
    strides = as_ints(stride, "stride", least=1, count=rank)
    dilations = as_ints(dilation, "dilation", least=1, count=rank)
    pads = as_ints(padding, "padding", least=0)
    if len(pads) not in (1, rank, 2 * rank):
        raise Error(f"padding needs 1, {rank} or {2 * rank} entries, but {list(pads)} has {len(pads)}.")
    return {"stride": strides, "padding": pads * (2 * rank // len(pads)), "dilation": dilations}


def slide(
    x: Value, kernel: Shape, stride: Ints, padding: Ints, dilation: Ints, ceil_mode: bool = False
) -> tuple[Shape, dict[str, Any]]:
    """How many windows fit along each spatial axis, and the attributes in their normal form."""
    rank = len(kernel)
    attrs = geometry(rank, stride, padding, dilation)
    strides, pads, dilations = attrs.values()
    counts = []
    for axis, size in enumerate(x.shape[2:]):
        span, step = (kernel[axis] - 1) * dilations[axis] + 1, strides[axis]
        padded = pads[axis] + size + pads[rank + axis]
        count = (padded - span + (step - 1 if ceil_mode else 0)) // step + 1
        if count < 1:
            raise Error(
                f"a window of {span} does not fit axis {axis + 2}, of {padded} with padding: {described(x)}."
            )
        # A last window that would start in the end padding is dropped.
        counts.append(count - 1 if ceil_mode and (count - 1) * step >= pads[axis] + size else count)
    return tuple(counts), attrs


def _pool(
    x: Value, kernel: Ints, stride: Ints, padding: Ints, dilation: Ints, ceil_mode: bool
) -> tuple[Shape, dict[str, Any]]:
    sizes = as_ints(kernel, "kernel", least=1, count=spatial_rank(x))
    space, attrs = slide(x, sizes, stride, padding, dilation, ceil_mode)
    return (*x.shape[:2], *space), {"kernel": sizes, **attrs, "ceil_mode": bool(ceil_mode)}


@op(NUMBERS)
def max_pool(
    x: Operand,
    kernel: Ints,
    *,
    stride: Ints = 1,
    padding: Ints = 0,
    dilation: Ints = 1,
    ceil_mode: bool = False,
    name: str | None = None,
) -> Value:
    """The greatest element of each window over x [batch, channels, *space], or NaN if it holds one.

    `padding` is as for `conv`, and never wins: a window of padding alone gives the dtype's least value.
    `ceil_mode` keeps a last window that overhangs the end.
    """
    x = operand(NUMBERS, x)
    shape, attrs = _pool(x, kernel, stride, padding, dilation, ceil_mode)
    return result("max_pool", [x], shape, x.dtype, name, **attrs)


@op(FLOATS)
def avg_pool(
    x: Operand,
    kernel: Ints,
    *,
    stride: Ints = 1,
    padding: Ints = 0,
    dilation: Ints = 1,
    ceil_mode: bool = False,
    count_include_pad: bool = False,
    name: str | None = None,
) -> Value:
    """The mean of each window over x [batch, channels, *space], rounded once.

    `padding` is as for `conv`, and counts as zeros only with `count_include_pad`. What `ceil_mode` lets
    overhang the padding never counts. A window in which nothing counts gives NaN.
    """
    x = operand(FLOATS, x)
    shape, attrs = _pool(x, kernel, stride, padding, dilation, ceil_mode)
    return result("avg_pool", [x], shape, x.dtype, name, **attrs, count_include_pad=bool(count_include_pad))


@op(FLOATS)
def lp_pool(
    x: Operand,
    kernel: Ints,
    *,
    p: int = 2,
    stride: Ints = 1,
    padding: Ints = 0,
    dilation: Ints = 1,
    ceil_mode: bool = False,
    name: str | None = None,
) -> Value:
    """The p-norm of each window over x [batch, channels, *space], rounded once. Padding counts as zeros."""
    x, p = operand(FLOATS, x), as_int(p, "p", least=1)
    if p > MAX_POWER:
        raise Unsupported(f"p is {p}, past the limit of {MAX_POWER}. Use max_pool of abs for the limit.")
    shape, attrs = _pool(x, kernel, stride, padding, dilation, ceil_mode)
    return result("lp_pool", [x], shape, x.dtype, name, p=p, **attrs)


# Gradients.


def transposed_windows(
    g: Value, weight: Value, shape: Shape, stride: Shape, padding: Shape, dilation: Shape, groups: int
) -> Value:
    """Each window's cotangent, weighted and added to its elements in a tensor of some shape."""
    before = padding[: g.ndim - 2]
    axes = zip(g.shape[2:], weight.shape[2:], stride, dilation, before, shape[2:], strict=True)
    overhangs = [(n - 1) * step + (k - 1) * gap + 1 - start - size for n, k, step, gap, start, size in axes]
    return ops.conv_transpose(
        g,
        weight,
        stride=stride,
        padding=(*before, *(max(each, 0) for each in overhangs)),
        output_padding=[max(-each, 0) for each in overhangs],
        dilation=dilation,
        groups=groups,
    )


def _taps(
    y: Value, axis: int, kernel: Shape, stride: Shape, padding: Shape, dilation: Shape, **_: Any
) -> Array:
    """Along a spatial axis, the place of each tap of each window: [windows, taps]."""
    check_table(y.shape[2 + axis] * kernel[axis])
    starts = np.arange(y.shape[2 + axis]) * stride[axis] - padding[axis]
    return np.add.outer(starts, np.arange(kernel[axis]) * dilation[axis])


def _by_window(back: Backward, x: Value, fill: float, rule: Callable[[Value], Value]) -> Value:
    """Applies a rule for the last axis to the windows: [batch, channels, *positions, taps]."""
    attrs, rank, size = back.node.attrs, x.ndim - 2, math.prod(x.shape[2:])
    check_table(math.prod(back.g.shape[2:] + attrs["kernel"]))
    places, inside = np.zeros((), np.int64), np.ones((), bool)
    for axis, length in enumerate(x.shape[2:]):
        others = [at for at in range(2 * rank) if at % rank != axis]
        taps = np.expand_dims(_taps(back.g, axis, **attrs), others)
        places, inside = places * length + taps, inside & (taps >= 0) & (taps < length)
    # The padding is one more element, which comes last in each window and so loses every tie.
    table = constant(np.sort(np.where(inside, places, size).reshape(*back.g.shape[2:], -1)))
    padded = ops.pad(ops.reshape(x, (*x.shape[:2], size)), (0, 1), value=fill, axes=2)
    shares = untaken(rule(ops.take(padded, table, 2)), table, 2, size + 1)
    return ops.reshape(part(shares, 2, 0, size), x.shape)


@gradient("max_pool")
def _max_pool_gradient(back: Backward, x: Value, **_: Any) -> Gradients:
    return _by_window(back, x, -math.inf, lambda windows: to_extreme(back.g, windows, greatest=True))


@gradient("avg_pool", widened=True)
def _avg_pool_gradient(back: Backward, x: Value, count_include_pad: bool, **attrs: Any) -> Gradients:
    check_table(math.prod(back.g.shape[2:]))
    counts, channels = np.ones((), np.int64), x.shape[1]
    for axis, size in enumerate(x.shape[2:]):
        taps, after = _taps(back.g, axis, **attrs), attrs["padding"][x.ndim - 2 + axis]
        counted = taps < size + after if count_include_pad else (taps >= 0) & (taps < size)
        counts = np.multiply.outer(counts, counted.sum(1))
    shares = back.doubted(back.g / constant(np.maximum(counts, 1), x.dtype), 2)
    ones = ops.full((channels, 1, *attrs["kernel"]), 1, x.dtype)
    return transposed_windows(
        shares, ones, x.shape, attrs["stride"], attrs["padding"], attrs["dilation"], channels
    )


@gradient("lp_pool", widened=True)
def _lp_pool_gradient(back: Backward, x: Value, p: int, **attrs: Any) -> Gradients:
    """The norm has a kink at a window of zeros, and for p = 1 at each zero."""
    one, norm = constant(1, x.dtype), back.limited(ops.expand_dims(back.y, -1), p, small=True)
    g, divisor = ops.expand_dims(back.g, -1), ops.where(norm > 0, norm, 1)
    power = divisor ** (p - 1)  # the usual formula divides g by this first
    each = replace(back, g=between(g, back.doubted(g / power) * power))

    def rule(windows: Value) -> Value:
        sizes = one if p == 1 else (abs(windows) / divisor) ** (p - 1)
        sides = ops.where(norm > 0, back.doubted(sizes, 4 * p), 1)
        slopes = kinked(windows, 0, -sides, sides)
        return each.times(between(ops.where(abs(windows) > 0, slopes, 0), slopes))

    return _by_window(back, x, 0, rule)
