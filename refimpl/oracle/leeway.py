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
from refimpl.oracle.spans import Span, around

# For each level of a fast transform: Bluestein's method takes three, and a butterfly errs by under 7 units.
_BUTTERFLIES = 21
# For each sample: a factor's angle, or its three chirps', may reach 2π × length unreduced, with 4 roundings.
_ANGLES = 8 * math.pi
# A gate's tanh may be 2 sigmoid(2x) - 1: twice a sigmoid's 8 ULP and 4 units, and one more rounding.
_BY_SIGMOID = 25
# A cubic weight by Horner's rule: six roundings, of terms whose sizes add up to at most 36.
_CUBIC = 216


def operands(node: Node, given: Sequence[Span], working: Format | None) -> list[Span]:
    """With doubt in what we work out exactly, and others in their `working` format or in integers."""
    spans, unit = list(given), working.unit if working else 0.0
    slip: Any
    match node.origin and node.origin.op, node.op:
        case "DFT" | "STFT", "matmul" if working:  # an FFT's error is relative to the whole signal
            length = max(*node.inputs[1].shape, 1)
            at, slip = 1, (_BUTTERFLIES * math.log2(4 * length) + _ANGLES * length) * unit
            spans[0] = _up_to(spans[0], working.greatest / (4 * length) ** 3)  # three transforms' growth
        case "LayerNormalization", "mean":  # a running mean rounds three times at each step
            terms = node.inputs[0].size // max(node.outputs[0].size, 1)
            at, slip = 0, (3 * terms + 4) * unit * _size(spans[0])
        case ("ReduceMean" | "ReduceL2") as op, "astype" | "fmod" if spans[0].low.dtype.kind in "iu":
            room = np.iinfo(spans[0].low.dtype).max / max(spans[0].low.size, 1)  # or else the sum may wrap
            return [_up_to(spans[0], math.sqrt(room) if op == "ReduceL2" else room), *spans[1:]]
        case "Sum" | "Mean", "add" if working and node.origin and (terms := node.origin.operands) > 2:
            # In any order, and scaled first or last, each term is rounded no more often than this.
            safe = [_up_to(x, working.greatest / terms) for x in spans]
            return [_doubted(x, (terms + 1) * unit * _size(x)) for x in safe]
        case "GridSample", "sum" if working:  # one axis at a time, it may overflow before a small weight
            return [_up_to(spans[0], math.sqrt(working.greatest))]
        case "GridSample", "remainder":  # a place may be reflected by subtracting its whole turns
            at, slip = 0, 4 * unit * (_size(spans[0]) + _size(spans[1]))
        case "ReduceL2" | "LpNormalization", "abs" if working and spans[0].low.dtype == "float64":
            size = _size(spans[0])  # others do not rescale, so their squares may overflow or vanish
            x = _up_to(spans[0], math.sqrt(working.greatest / max(size.size, 1)))
            return [x.freed((size > 0) & (size < math.sqrt(working.tiny)))]
        case "AffineGrid", "matmul":  # the points may be counted up, a step at a time
            at, slip = 0, (node.inputs[0].shape[0] + 2) * unit
        case _, "add" | "subtract" | "multiply" | "divide" | "pow" | "prelu":
            exempt = node.op != "pow" and node.outputs[0].dtype == "float32"  # PyTorch's exponent is float64
            return spans if exempt else list(map(_as_written, node.inputs, spans))
        case _, "gelu" | "hard_swish" if working:  # the usual formulas divide by 2 or by 6 last
            return [spans[0].freed(wide(spans[0].high) > working.greatest / 6)]
        case "GridSample", "maximum":  # ONNX does not say where a place is that no index can reach
            return [_up_to(spans[0], 2.0**31), spans[1]]
        case _:
            return spans
    spans[at] = _doubted(spans[at], slip)
    return spans


def _as_written(value: Value, span: Span) -> Span:
    """A kernel may keep more digits of a Python number than the other operand's dtype holds."""
    if value._written is None or not np.isfinite(span.low):
        return span
    number = np.array(value._written)
    return (
        span
        if wide(span.low) == number
        else span.joined(around(number, number, 0.0, value.dtype, outward=True))
    )


def _doubted(x: Span, slip: Any) -> Span:
    return around(wide(x.low), wide(x.high), slip, x.low.dtype, outward=True).freed(x.unknown)


def _size(span: Span) -> Array:
    return np.asarray(np.maximum(np.abs(wide(span.low)), np.abs(wide(span.high))))


def _up_to(span: Span, most: float) -> Span:
    return span.freed(~(_size(span) <= most))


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


def compensated(node: Node, span: Span) -> Span:
    """Kahan's sum takes an infinite term from itself, and so gives NaN where others give that infinity."""
    adds = isinstance(record_of(node.op).model, Summation) or node.op == "cumulative_sum"
    if not adds or span.low.dtype not in FORMATS or not (infinite := np.isinf(span.low)).any():
        return span
    infinite = infinite & (span.low == span.high)
    return replace(span.freed(infinite), admits=lambda got: ~span.rejects(got) | (infinite & (got != got)))


def result(node: Node, span: Span) -> Span:
    if node.origin is None or span.low.dtype not in FORMATS:
        return span
    if node.origin.widened:
        narrow = around(span.low, span.high, 0.0, np.dtype("float32"), outward=True)
        if np.any(narrow.low < narrow.high):
            span = replace(span, low=wide(narrow.low), high=wide(narrow.high))
    to = FORMATS[span.low.dtype]
    match node.origin.op, node.op:
        case "LRN", "add":  # the window may slide, by adding and subtracting
            peak = np.where(span.unknown, np.inf, _size(span)).max(1, keepdims=True, initial=0)
            span = _doubted(span, 2 * span.low.shape[1] * to.unit * peak).freed(~np.isfinite(peak))
        case "RNN" | "GRU" | "LSTM", "tanh" | "sigmoid":  # a gate's operand is clipped, which may lose a NaN
            span = _doubted(span, _BY_SIGMOID * to.unit * (node.op == "tanh")).freed(span.low != span.low)
        case "GridSample", "multiply" if (last := node.inputs[1].node) and last.op == "where":
            span = _doubted(span, _CUBIC * to.unit)
        case "Range", "add":  # ONNX's body counts up a step at a time
            peak = _size(span).max(initial=0)
            rounds = np.any(wide(span.low) % to.ulp(2 * peak))
            span = _doubted(span, span.low.size * to.unit * peak) if rounds else span
    if node.origin.op == "Clip" and np.isinf(span.low).any():  # its text makes the limits finite by default
        most = span.low.dtype.type(to.greatest)
        span = replace(span, low=np.minimum(span.low, most), high=np.maximum(span.high, -most))
    adds = node.origin.op in ("Einsum", "Sum", "Mean")  # the first term may be added to 0
    return span.with_either_zero() if adds else span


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
