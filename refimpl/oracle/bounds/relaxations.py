"""What the looser profiles do to a node's operands and errors, and which of them bear on a program."""

from dataclasses import replace
from typing import Any

import numpy as np

from refimpl.exact.rounding import FORMATS, Format, wide
from refimpl.exact.sums import Dot
from refimpl.graph import Array, Node, Program
from refimpl.graph.bodies import every_node
from refimpl.graph.dtypes import FLOATS, HALVES
from refimpl.ops.evaluation import record_of
from refimpl.ops.models import Ranking, Summation
from refimpl.oracle.bounds.intervals import Interval

TF32_STEP = 2.0**-10  # the relative spacing of TF32's numbers, which is the error of truncating to them
# How much Winograd's F(4, 3) magnifies independent rounding errors along one axis, against the direct sum:
# the greatest of sqrt(Σ_j A[j, i]² |G[j]|² |B[:, j]|² / 3) over its outputs i. An FFT magnifies them less.
_WINOGRAD_GROWTH = 5.7
# How far its values can outgrow the input, and the direct sum's terms, along one axis. With ‖‖ as the sum of
# magnitudes, they are the greatest ‖B[:, j]‖, and the greatest of Σ_j |A[j, i]| ‖G[j]‖ ‖B[:, j]‖ / 3.
_WINOGRAD_INPUTS, _WINOGRAD_SUMS = 10, 16


def sum_size(node: Node) -> tuple[int, int]:
    """How many terms each of a node's sums has, and how many factors each term."""
    model, sizes = record_of(node.op).model, []
    assert isinstance(model, Summation)

    def measure(dot: Dot) -> Array:
        sizes.append((max(dot.length, 1), 1 if dot.b is None else 2))
        return np.zeros(dot.shape, bool)

    model.layout(measure, *(np.zeros(value.shape, bool) for value in node.inputs), **node.attrs)
    return sizes[0]


def bears_on(relaxation: str, node: Node) -> bool:
    model, dtype = record_of(node.op).model, node.outputs[0].dtype
    match relaxation:
        case "unstable-ties":
            return isinstance(model, Ranking) or node.op == "sort"
        case "fast-conv":
            return node.op.startswith("conv") and dtype in FORMATS and isinstance(model, Summation)
        case "tensor-cores":
            return dtype in (*HALVES, np.float32) and isinstance(model, Summation) and sum_size(node)[1] == 2
        case "tf32":
            return dtype == np.float32 and isinstance(model, Summation) and sum_size(node)[1] == 2
        case "float16-accumulation":
            return dtype in HALVES
    return any(value.dtype in FORMATS for value in (*node.inputs, *node.outputs))


def matters(relaxation: str, program: Program) -> bool:
    return any(bears_on(relaxation, node) for node in every_node(program))


def flushed(interval: Interval) -> Interval:
    """An interval with the zero that each of its subnormals may become. So may what rounds up to normal."""
    if interval.low.dtype not in FLOATS:
        return interval
    tiny, zero = FORMATS[interval.low.dtype].tiny, interval.low.dtype.type(0)
    above, below = (interval.low > 0) & (interval.low <= tiny), (interval.high < 0) & (interval.high >= -tiny)
    if not (above.any() or below.any()):
        return interval
    return replace(
        interval, low=np.where(above, zero, interval.low), high=np.where(below, -zero, interval.high)
    )


def passed_on(x: Interval, result: Interval) -> Interval:
    """A negative subnormal that is compared as a zero may be passed on as it is, like a positive number."""
    subnormal = (x.low < 0) & (x.low > -FORMATS[x.low.dtype].tiny)
    return result.joined(Interval.of(np.where(subnormal, x.low, result.low))) if subnormal.any() else result


def in_tf32(interval: Interval) -> Interval:
    """A float32 interval out to the TF32 numbers around it, as hardware may round or truncate."""

    def end(x: Array, rounding: Any) -> Array:
        step = FORMATS[x.dtype].ulp(wide(x)) * 2.0**13
        return np.asarray(rounding(wide(x) / step) * step, x.dtype)

    low, high = end(interval.low, np.floor), end(interval.high, np.ceil)
    return interval if np.array_equal(low, high) else replace(interval, low=low, high=high)


def fast_conv_deviation(node: Node, model: Summation, arrays: list[Array], format: Format) -> Array:
    """The typical error of a convolution by transforms, which mix each element with its neighbours.

    It is the transforms' growth times that of a direct sum, away from the padding, in which all elements are
    as large as the largest, and so are the taps of each kernel. It is infinite if a transform may overflow.
    """
    (x, weight, *bias), space = arrays, tuple(range(2, arrays[0].ndim))
    level = np.full(x.shape, np.max(np.abs(x), initial=0.0))
    others = [np.broadcast_to(np.abs(weight).max(space, keepdims=True, initial=0.0), weight.shape), *bias]
    if not all(np.isfinite(each).all() for each in (level, *others)):
        return np.array(np.inf)
    squares = model.layout(lambda dot: dot.length * dot.total(np.square), level, *others, **node.attrs)
    squares = np.broadcast_to(squares.max(space, keepdims=True, initial=0.0), squares.shape)
    sizes = np.sqrt(squares)  # at least the sum of the terms' magnitudes
    peaks = _WINOGRAD_INPUTS ** len(space) * level.max(initial=0.0), _WINOGRAD_SUMS ** len(space) * sizes
    may_overflow = np.maximum(*peaks) > format.greatest
    return np.where(may_overflow, np.inf, format.unit * _WINOGRAD_GROWTH ** len(space) * sizes)
