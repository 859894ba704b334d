"""What other backends may do where our reading of an ONNX op is only one of the right ones."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from refimpl.exact.rounding import FORMATS, wide
from refimpl.graph import Array, Node, Program
from refimpl.graph.custom import expanded
from refimpl.ops.evaluation import evaluate_node, interpret, record_of
from refimpl.oracle.spans import Span, around

# For each level of a fast transform: Bluestein's method takes three, and a butterfly errs by under 7 units.
_BUTTERFLIES = 21


def operands(node: Node, given: Sequence[Span], unit: float) -> list[Span]:
    """With doubt in the constants that we work out exactly, and others in their own arithmetic."""
    spans = list(given)
    match node.origin and node.origin.op, node.op:
        case "DFT" | "STFT", "matmul":  # an FFT's error is relative to the whole signal
            at, slip = 1, _BUTTERFLIES * math.log2(4 * max(*node.inputs[1].shape, 1)) * unit
        case "AffineGrid", "matmul":  # the points may be counted up, a step at a time
            at, slip = 0, (node.inputs[0].shape[0] + 2) * unit
        case "LeakyRelu", "prelu" if spans[1].low.itemsize == 2:  # the slope may stay in float32
            at, slip = 1, FORMATS[spans[1].low.dtype].ulp(wide(spans[1].low)).item() / 2
        case _:
            return spans
    x = spans[at]
    spans[at] = around(wide(x.low), wide(x.high), slip, x.low.dtype, outward=True)
    return spans


def result(node: Node, span: Span) -> Span:
    if node.origin is None or span.low.dtype not in FORMATS:
        return span
    if node.origin.widened:
        narrow = around(span.low, span.high, 0.0, np.dtype("float32"), outward=True)
        if np.any(narrow.low < narrow.high):
            span = replace(span, low=wide(narrow.low), high=wide(narrow.high))
    if node.origin.op == "Clip" and np.isinf(span.low).any():  # its text makes the limits finite by default
        most = span.low.dtype.type(FORMATS[span.low.dtype].greatest)
        span = replace(span, low=np.minimum(span.low, most), high=np.maximum(span.high, -most))
    adds = node.origin.op == "Einsum"  # a product that has nothing to be added to may be added to 0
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
