"""What other backends may do where our reading of an op is only one of the right ones."""

import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from refimpl.exact.rounding import FORMATS, Format, wide
from refimpl.graph import Array, Node, Program, Value
from refimpl.graph.custom import expanded
from refimpl.ops.evaluation import evaluate_node, interpret, record_of
from refimpl.ops.models import Summation
from refimpl.oracle.bounds.intervals import Interval, around

# For each level of a fast transform: Bluestein's method takes three, and a butterfly errs by under 7 units.
_BUTTERFLIES = 21
# For each sample: a factor's angle, or its three chirps', may reach 2π × length unreduced, with 4 roundings.
_ANGLES = 8 * math.pi
# A gate's tanh may be 2 sigmoid(2x) - 1: twice a sigmoid's 8 ULP and 4 units, and one more rounding.
_BY_SIGMOID = 25
# A cubic weight by Horner's rule: six roundings, of terms whose sizes add up to at most 36.
_CUBIC = 216


def operands(node: Node, given: Sequence[Interval], working: Format | None) -> list[Interval]:
    """With doubt in what we work out exactly, and others in their `working` format or in integers."""
    intervals, unit = list(given), working.unit if working else 0.0
    slip: Any
    match node.origin and node.origin.op, node.op:
        case "DFT" | "STFT", "matmul" if working:  # an FFT's error is relative to the whole signal
            length = max(*node.inputs[1].shape, 1)
            at, slip = 1, (_BUTTERFLIES * math.log2(4 * length) + _ANGLES * length) * unit
            intervals[0] = _up_to(
                intervals[0], working.greatest / (4 * length) ** 3
            )  # three transforms' growth
        case "LayerNormalization", "mean":  # a running mean rounds three times at each step
            terms = node.inputs[0].size // max(node.outputs[0].size, 1)
            at, slip = 0, (3 * terms + 4) * unit * _size(intervals[0])
        case ("ReduceMean" | "ReduceL2") as op, "astype" | "fmod" if intervals[0].low.dtype.kind in "iu":
            room = np.iinfo(intervals[0].low.dtype).max / max(
                intervals[0].low.size, 1
            )  # or else the sum may wrap
            return [_up_to(intervals[0], math.sqrt(room) if op == "ReduceL2" else room), *intervals[1:]]
        case "Sum" | "Mean", "add" if working and node.origin and (terms := node.origin.operands) > 2:
            # In any order, and scaled first or last, each term is rounded no more often than this.
            safe = [_up_to(x, working.greatest / terms) for x in intervals]
            return [_doubted(x, (terms + 1) * unit * _size(x)) for x in safe]
        case "GridSample", "sum" if working:  # one axis at a time, it may overflow before a small weight
            return [_up_to(intervals[0], math.sqrt(working.greatest))]
        case "GridSample", "remainder":  # a place may be reflected by subtracting its whole turns
            at, slip = 0, 4 * unit * (_size(intervals[0]) + _size(intervals[1]))
        case "ReduceL2" | "LpNormalization", "abs" if working and intervals[0].low.dtype == "float64":
            size = _size(intervals[0])  # others do not rescale, so their squares may overflow or vanish
            x = _up_to(intervals[0], math.sqrt(working.greatest / max(size.size, 1)))
            return [x.freed((size > 0) & (size < math.sqrt(working.tiny)))]
        case "AffineGrid", "matmul":  # the points may be counted up, a step at a time
            at, slip = 0, (node.inputs[0].shape[0] + 2) * unit
        case _, "add" | "subtract" | "multiply" | "divide" | "pow" | "prelu":
            exempt = node.op != "pow" and node.outputs[0].dtype == "float32"  # PyTorch's exponent is float64
            return intervals if exempt else list(map(_as_written, node.inputs, intervals))
        case _, "gelu" | "hard_swish" if working:  # the usual formulas divide by 2 or by 6 last
            return [intervals[0].freed(wide(intervals[0].high) > working.greatest / 6)]
        case "GridSample", "maximum":  # ONNX does not say where a place is that no index can reach
            return [_up_to(intervals[0], 2.0**31), intervals[1]]
        case _:
            return intervals
    intervals[at] = _doubted(intervals[at], slip)
    return intervals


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


def _doubted(x: Interval, slip: Any) -> Interval:
    return around(wide(x.low), wide(x.high), slip, x.low.dtype, outward=True).freed(x.unknown)


def _size(interval: Interval) -> Array:
    return np.asarray(np.maximum(np.abs(wide(interval.low)), np.abs(wide(interval.high))))


def _up_to(interval: Interval, most: float) -> Interval:
    return interval.freed(~(_size(interval) <= most))


def is_own_cast(node: Node) -> bool:
    """Whether it only rounds a result that the importer worked in a wider type, and is no Cast."""
    return node.op == "astype" and node.origin is not None and not node.origin.op.startswith("Cast")


def readings(node: Node) -> list[Node]:
    """A float64 node with its real attributes at the ends of what the caller can have written.

    We keep them in float32, as ONNX does, while the caller's kernel has all the digits of 1e-5.
    """
    if node.origin or node.outputs[0].dtype != "float64":
        return []
    ends = {
        name: [x + side * float(np.spacing(np.float32(x))) / 2 for side in (-1, 1)]
        for name, x in node.attrs.items()
        if isinstance(x, float) and math.isfinite(x) and float(str(np.float32(x))) != x
    }
    types = [(value.name, value.shape, value.dtype) for value in node.outputs]
    corners = (dict(zip(ends, corner, strict=True)) for corner in itertools.product(*ends.values()))
    return [Node.make(node.op, node.inputs, {**node.attrs, **each}, types) for each in corners if each]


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
    if node.origin is None or interval.low.dtype not in FORMATS:
        return interval
    if node.origin.widened:
        narrow = around(interval.low, interval.high, 0.0, np.dtype("float32"), outward=True)
        if np.any(narrow.low < narrow.high):
            interval = replace(interval, low=wide(narrow.low), high=wide(narrow.high))
    to = FORMATS[interval.low.dtype]
    match node.origin.op, node.op:
        case "LRN", "add":  # the window may slide, by adding and subtracting
            peak = np.where(interval.unknown, np.inf, _size(interval)).max(1, keepdims=True, initial=0)
            interval = _doubted(interval, 2 * interval.low.shape[1] * to.unit * peak).freed(
                ~np.isfinite(peak)
            )
        case "RNN" | "GRU" | "LSTM", "tanh" | "sigmoid":  # a gate's operand is clipped, which may lose a NaN
            interval = _doubted(interval, _BY_SIGMOID * to.unit * (node.op == "tanh")).freed(
                interval.low != interval.low
            )
        case "GridSample", "multiply" if (last := node.inputs[1].node) and last.op == "where":
            interval = _doubted(interval, _CUBIC * to.unit)
        case "Range", "add":  # ONNX's body counts up a step at a time
            peak = _size(interval).max(initial=0)
            rounds = np.any(wide(interval.low) % to.ulp(2 * peak))
            interval = _doubted(interval, interval.low.size * to.unit * peak) if rounds else interval
    if (
        node.origin.op == "Clip" and np.isinf(interval.low).any()
    ):  # its text makes the limits finite by default
        most = interval.low.dtype.type(to.greatest)
        interval = replace(
            interval, low=np.minimum(interval.low, most), high=np.maximum(interval.high, -most)
        )
    adds = node.origin.op in ("Einsum", "Sum", "Mean")  # the first term may be added to 0
    return interval.with_either_zero() if adds else interval


def may_trap(program: Program, inputs: Mapping[str, Array]) -> bool:
    """Whether an integer division meets a case that ONNX leaves open, at which a backend may stop."""
    program, met = expanded(program), []
    divisions = {n for n in program.nodes if record_of(n.op).traps and n.outputs[0].dtype not in FORMATS}

    def apply(node: Node, arrays: list[Array]) -> Sequence[Array]:
        if node in divisions and (unspecified := record_of(node.op).unspecified):
            with np.errstate(all="ignore"):
                met.append(np.any(unspecified(*arrays, **node.attrs)))
        return evaluate_node(node, arrays)

    if divisions:
        interpret(program, inputs, np.asarray, apply)
    return any(met)
