"""A program in float64 with nothing rounded: the centre of a statistical bound, and what mutants vary."""

import math
from collections.abc import Sequence

import numpy as np

from refimpl.exact import sums
from refimpl.exact.rounding import FLOAT64, FORMATS, round_to, wide
from refimpl.exact.sums import Dot
from refimpl.graph import Array, Node
from refimpl.graph.bodies import bodies
from refimpl.graph.control import LOOP, LoopForm
from refimpl.graph.dtypes import FLOATS, NARROW_FLOATS
from refimpl.ops.control import through_bodies
from refimpl.ops.evaluation import evaluate_node, record_of
from refimpl.ops.models import Composite, Nested, Pointwise, Ranking, Selection, Summation

PATIENCE = 2**13  # steps of a loop that has no limit. Inputs on which it takes more are not judged
_USUAL_STEPS = 32  # of such a loop


def is_smooth(node: Node) -> bool:
    """Whether its result is a float that moves little when its float operands move little."""
    model = record_of(node.op).model
    smooth = model.continuous if isinstance(model, Pointwise) else not isinstance(model, Ranking | Nested)
    return smooth and node.outputs[0].dtype in FORMATS and not quantises(node)


def quantises(node: Node) -> bool:
    """Whether it is a cast to a narrow float. That is there for its rounding, which no kernel may skip."""
    return node.op == "astype" and node.outputs[0].dtype in NARROW_FLOATS


def is_inexact(node: Node) -> bool:
    """Whether its result is a float that may need rounding."""
    model = record_of(node.op).model
    rounds = isinstance(model, Summation | Composite) or getattr(model, "accuracy", "exact") != "exact"
    return rounds and node.outputs[0].dtype in FORMATS


def only_moves(node: Node) -> bool:
    """Whether it only rearranges or converts its first operand."""
    model = record_of(node.op).model
    if isinstance(model, Selection):
        return model.reach is None and set(model.selectors) == set(range(1, len(node.inputs)))
    return node.op == "astype" and node.outputs[0].dtype in FLOATS


def widened(arrays: Sequence[Array]) -> list[Array]:
    return [wide(x) if x.dtype in FORMATS else x for x in arrays]


def unrounded(node: Node, arrays: Sequence[Array]) -> tuple[Array, ...]:
    """A node's results. A float operand may be in any float dtype, and so may a float result."""
    model = record_of(node.op).model
    if isinstance(model, Nested):
        return tuple(through_bodies(unrounded, PATIENCE)(node, list(arrays)))
    if isinstance(model, Selection | Ranking):
        alike = len({x.dtype for x in arrays if x.dtype in FORMATS}) <= 1  # so a table need not be widened
        return evaluate_node(node, arrays if alike else widened(arrays))
    if not is_smooth(node):
        pairs = zip(arrays, node.inputs, strict=True)
        return evaluate_node(
            node, [x if x.dtype == v.dtype else round_to(wide(x), v.dtype) for x, v in pairs]
        )
    if isinstance(model, Summation):
        kernel = sums.estimate if node.outputs[0].dtype == FLOAT64 else _estimate
        return (wide(model.layout(kernel, *widened(arrays), **node.attrs)),)
    return (wide(model.estimate(*widened(arrays), **node.attrs)),)


def _estimate(dot: Dot) -> Array:
    y = sums.plain_estimate(dot)
    return y if np.isfinite(y).all() else sums.estimate(dot)


def cost(node: Node, most_steps: float = math.inf) -> float:
    """About how many seconds `unrounded` takes on a node. It is a count, so the same on every machine."""
    model, size = record_of(node.op).model, node.outputs[0].size
    if isinstance(model, Nested):
        form = LoopForm(**node.attrs) if node.op == LOOP else None
        steps = min(_USUAL_STEPS if form.is_open_ended else form.trips, most_steps) if form else 1
        return steps * max(sum(cost(each, most_steps) for each in x.nodes) for x in bodies(node).values())
    read = size if isinstance(model, Selection) and not model.reach else sum(x.size for x in node.inputs)
    slow = isinstance(model, Composite) or getattr(model, "accuracy", "") == "library"
    products = 0.0
    if isinstance(model, Summation) and len(node.inputs) > 1:  # exact for a product of two matrices
        products = math.sqrt(size * node.inputs[0].size * node.inputs[1].size)
        if node.op.startswith("conv"):
            products = 2.0 * size * math.prod(node.inputs[1].shape[1:])
    return 4e-5 + 1.5e-9 * read + (1.5e-8 if slow else 1.5e-9) * size + 6e-11 * products
