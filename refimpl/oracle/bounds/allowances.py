"""What other backends may do where our reading of an op is only one of the right ones.

Most of it is data on the node, which `refimpl.graph.allowances` defines. The rest holds of an op anywhere.
"""

import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from refimpl.exact.rounding import FORMATS, Format, wide
from refimpl.graph import Array, Node, Program, Shape, Value
from refimpl.graph.allowances import (
    Doubt,
    EitherZero,
    InFloat32,
    Limit,
    LosesNan,
    Saturates,
    UnitAxes,
)
from refimpl.graph.bodies import every_node
from refimpl.graph.custom import expanded
from refimpl.graph.values import nodes_between, rounded_attributes
from refimpl.ops.control import through_bodies
from refimpl.ops.evaluation import evaluate_node, interpret, record_of
from refimpl.ops.models import Selection, Summation
from refimpl.ops.ordering import order
from refimpl.oracle.bounds.intervals import Interval, around, ordinal
from refimpl.oracle.bounds.unrounded import PATIENCE

MASK = -1000  # a constant of this or less stands for minus infinity
_COARSE = 2**14  # rounding units of float32, which leave 10 bits


def declared_error(node: Node, at: int | None, size: Array) -> Any:
    """The error that a node's allowances permit in an operand, or for None in the result, from its sizes.

    It is infinite where nothing is required.
    """
    dtype = np.dtype("float32") if node.allows(InFloat32) else node.outputs[0].dtype
    unit = FORMATS[dtype].unit if dtype in FORMATS else 0.0
    error: Any = 0.0
    for each in node.allowances:
        match each:
            case Doubt(units, "one", operand) if operand == at:
                error = error + units * unit
            case Doubt(units, "element", operand) if operand == at:
                error = error + units * unit * size
            case Doubt(units, "greatest", operand, axis) if operand == at:
                greatest = np.where(np.isnan(size), np.inf, size).max(axis, keepdims=True, initial=0)
                error = error + units * unit * greatest
            case Limit(most, least, operand) if operand == at:
                error = np.where((size <= most) & ((size >= least) | (size == 0)), error, np.inf)
            case LosesNan() if at is None:
                error = np.where(np.isnan(size), np.inf, error)
    return error


def quantises(node: Node) -> bool:
    """Whether it may round a float32 result to a coarse grid, whose step the greatest element sets."""
    doubts = (each for each in node.allowances if isinstance(each, Doubt) and each.of == "greatest")
    return node.op == "identity" and any(each.units >= _COARSE for each in doubts)


def _as_declared(node: Node, at: int | None, interval: Interval) -> Interval:
    if not node.allowances:
        return interval
    error = declared_error(node, at, np.where(interval.unknown, np.inf, interval.size))
    if interval.low.dtype in FORMATS and np.any((error > 0) & (error < np.inf)):
        wider = around(wide(interval.low), wide(interval.high), error, interval.low.dtype, outward=True)
        interval = wider.freed(interval.unknown)
    return interval.freed(np.isinf(error))


def operands(node: Node, given: Sequence[Interval], working: Format | None) -> list[Interval]:
    """With the doubt that a node's allowances put in them. An integer node has no `working` format."""
    intervals = [_as_declared(node, at, interval) for at, interval in enumerate(given)]
    if working and node.op in ("gelu", "hard_swish"):  # the usual formulas divide by 2 or by 6 last
        return [intervals[0].freed(wide(intervals[0].high) > working.greatest / 6)]
    if working and node.op in ("sinh", "cosh"):  # exp(x) may overflow before it is halved
        excess = intervals[0].size - math.log(working.greatest)
        return [intervals[0].freed((excess > -working.unit * intervals[0].size) & (excess < math.log(2)))]
    if keeps_digits(node):
        return list(map(_as_written, node.inputs, intervals))
    return intervals


def keeps_digits(node: Node) -> bool:
    """Whether a kernel may hold a Python number in a wider type. PyTorch's exponent is always float64."""
    arithmetic = node.op in ("add", "subtract", "multiply", "divide", "prelu")
    return node.op == "pow" or (arithmetic and node.outputs[0].dtype != "float32")


def _as_written(value: Value, interval: Interval) -> Interval:
    """A kernel may keep more digits of a Python number than the other operand's dtype holds."""
    if value._written is None or not np.isfinite(interval.low):
        return interval
    number = np.array(value._written)
    return (
        interval
        if wide(interval.low) == number
        else interval.joined(around(number, number, 0.0, value.dtype, outward=True))
    )


def readings(node: Node) -> list[Node]:
    """A float64 node with its real attributes at the ends of what the caller can have written.

    We keep them in float32, as ONNX does, while the caller's kernel has all the digits of 1e-5.
    """
    ends = {
        name: [x + side * float(np.spacing(np.float32(x))) / 2 for side in (-1, 1)]
        for name, x in rounded_attributes(node).items()
    }
    corners = (dict(zip(ends, corner, strict=True)) for corner in itertools.product(*ends.values()))
    return [node.copy(node.inputs, None, **each) for each in corners if each]


def compensated(node: Node, interval: Interval) -> Interval:
    """Kahan's sum takes an infinite term from itself, and so gives NaN where others give that infinity."""
    adds = isinstance(record_of(node.op).model, Summation) or node.op == "cumulative_sum"
    if not adds or interval.low.dtype not in FORMATS or not (infinite := np.isinf(interval.low)).any():
        return interval
    infinite = infinite & (interval.low == interval.high)
    return replace(
        interval.freed(infinite), admits=lambda got: ~interval.rejects(got) | (infinite & (got != got))
    )


def result(node: Node, interval: Interval) -> Interval:
    """With the doubt that a node's allowances put in it."""
    dtype = interval.low.dtype
    if dtype not in FORMATS:
        return _as_declared(node, None, interval)
    if node.allows(InFloat32):
        narrow = around(interval.low, interval.high, 0.0, np.dtype("float32"), outward=True)
        if np.any(narrow.low < narrow.high):
            interval = replace(interval, low=wide(narrow.low), high=wide(narrow.high))
    interval = _as_declared(node, None, interval)
    if node.allows(Saturates) and np.isinf(interval.low).any():
        interval = saturated(interval)
    return interval.with_either_zero() if node.allows(EitherZero) else interval


def saturated(interval: Interval, where: Any = True) -> Interval:
    """With the greatest finite number beside each infinity."""
    low, high = interval.low, interval.high
    most = low.dtype.type(FORMATS[low.dtype].greatest)
    return replace(
        interval,
        low=np.where(where & (low > most), most, low),
        high=np.where(where & (high < -most), -most, high),
    )


def either(ours: Interval, other: Interval) -> Interval:
    """What lies in one of two intervals. To the nodes after it, nothing is known where those differ."""
    differ = (ordinal(ours.low) != ordinal(other.low)) | (ordinal(ours.high) != ordinal(other.high))
    return replace(
        ours.freed(differ), admits=lambda got: ~(ours.rejects(got) & other.rejects(got)), usual=ours
    )


def in_any_order(ranked: Interval, axis: int, descending: bool) -> Interval:
    """What lies in an interval once it is sorted."""

    def admits(got: Array) -> Array:
        places = order(got, axis, descending)
        fits = ~ranked.rejects(np.take_along_axis(got, places, axis))
        return np.take_along_axis(fits, np.argsort(places, axis), axis)

    return replace(ranked.freed(True), admits=admits, usual=ranked)


def is_computed(value: Value) -> bool:
    """Whether arithmetic may have made it. The sign and the payload of such a NaN are any backend's own."""
    nodes = nodes_between([], [value])
    return any(not isinstance(record_of(node.op).model, Selection) and node.op != "bitcast" for node in nodes)


def has_open_shape(value: Value, shape: Shape) -> bool:
    """Whether a result may have another shape than its own, by lacking axes of length 1."""
    alike = [size for size in shape if size != 1] == [size for size in value.shape if size != 1]
    return alike and len(shape) < value.ndim and any(n.allows(UnitAxes) for n in nodes_between([], [value]))


def is_mask_fill(node: Node) -> bool:
    """Whether it puts minus infinity, or a number that stands for that, where a mask says."""
    fills = (x.data for x in node.inputs[1:] if x.data is not None and x.dtype in FORMATS and x.size)
    return node.op == "where" and any(x.max() <= MASK for x in fills)


def may_trap(program: Program, inputs: Mapping[str, Array]) -> bool:
    """Whether an integer division meets a case that ONNX leaves open, at which a backend may stop."""
    program, met = expanded(program), []
    divisions = {
        n for n in every_node(program) if record_of(n.op).traps and n.outputs[0].dtype not in FORMATS
    }

    def apply(node: Node, arrays: list[Array]) -> Sequence[Array]:
        if node in divisions and (unspecified := record_of(node.op).unspecified):
            with np.errstate(all="ignore"):
                met.append(np.any(unspecified(*arrays, **node.attrs)))
        return evaluate_node(node, arrays)

    if divisions:
        interpret(program, inputs, np.asarray, through_bodies(apply, PATIENCE))
    return any(met)
