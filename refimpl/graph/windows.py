"""Signatures of the pools, and the geometry of a sliding window."""

from typing import Any

from refimpl.errors import Error, Unsupported
from refimpl.graph.dtypes import FLOATS, NUMBERS, Shape
from refimpl.graph.shapes import Ints, as_int, as_ints
from refimpl.graph.signatures import Operand, op, operand, result
from refimpl.graph.values import Value, described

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
