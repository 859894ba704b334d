"""Where a set of inputs takes a program: to new values, or to some on which right kernels differ."""

import math
from collections.abc import Mapping

import numpy as np

from refimpl.exact.rounding import FORMATS, wide
from refimpl.graph import Array, Node, Program, Value
from refimpl.graph.bodies import every_node
from refimpl.ops.evaluation import record_of
from refimpl.ops.models import Composite, Ranking, Summation
from refimpl.oracle.bounds.allowances import MASK

_ROOM = 16  # the greatest scale that a kernel is expected to move from a factor to the product


def regimes(program: Program, values: Mapping[Value, Array]) -> set[tuple[Node, str, int]]:
    """The orders of magnitude of each non-linear node's operand. Faults of no standard kind hide there."""
    nodes = [node for node in every_node(program) if node.outputs[0] in values and is_nonlinear(node)]
    return {(node, *regime) for node in nodes for regime in _magnitudes(values[node.inputs[0]])}


def is_nonlinear(node: Node) -> bool:
    model, x = record_of(node.op).model, node.inputs[0]
    kinked = (
        node.op in ("relu", "maximum", "minimum")
        or isinstance(model, Ranking)
        or getattr(model, "reach", None) is not None
    )
    bends = (
        kinked or isinstance(model, Composite) or getattr(model, "accuracy", "") in ("library", "quotient")
    )
    return bends and x.dtype in FORMATS and x.data is None and x.size > 0


def _magnitudes(x: Array) -> list[tuple[str, int]]:
    rows = x.reshape(-1, (x.shape or (1,))[-1])
    rows = wide(rows[:: -(-len(rows) // 32)])
    unmasked = np.abs(rows) < 2.0**24
    top, bottom = rows.max(-1, where=unmasked, initial=-np.inf), rows.min(-1, where=unmasked, initial=np.inf)
    top, bottom = top[top >= bottom], bottom[top >= bottom]
    if not top.size:
        return []
    offsets = np.maximum(bottom, -top) / np.where(top > bottom, top - bottom, np.inf)
    measures = {
        "greatest": max(top.max(), 1),
        "least": max(-bottom.min(), 1),
        "a row below zero": max(-top.min(), 1),
        "spread": min(np.sort(top - bottom)[len(top) // 2], 1),
        "offset": max(np.sort(offsets)[len(top) // 2], 1),
    }
    exponents = {name: math.log2(max(size, 2.0**-48)) for name, size in measures.items()}
    return [(name, math.ceil(n / 3) if n > -18 else math.floor(n / 12) - 6) for name, n in exponents.items()]


def weakest_mask(program: Program) -> float:
    """The number nearest to 0 that a program's constants may use for minus infinity."""
    floats = (
        x.data
        for node in every_node(program)
        for x in node.inputs
        if x.data is not None and x.dtype in FORMATS and x.size
    )
    return max((least for x in floats if (least := float(x.min())) <= MASK), default=-math.inf)


def is_fair(program: Program, values: Mapping[Value, Array], mask: float) -> bool:
    """Whether every right method works on these values: masks still mask, and no product overflows."""
    for node in (each for each in every_node(program) if each.outputs[0] in values):
        model, y = record_of(node.op).model, node.outputs[0]
        if isinstance(model, Composite) and model.saturated and node.inputs[0].node:
            if model.saturated(wide(values[node.inputs[0]]), mask, **node.attrs):
                return False
        elif isinstance(model, Summation) and y.dtype in FORMATS and y.size:
            room = _ROOM if any(x.node and x.node.op in ("multiply", "divide") for x in node.inputs) else 1
            if np.fmax.reduce(np.abs(values[y]), None) > FORMATS[y.dtype].greatest / room:
                return False
    return True
