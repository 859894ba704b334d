"""Scaling drawn weights, so that a program's values stay near 1 from layer to layer, as a trained one's do.

Otherwise each product multiplies them by the root of its length, and beside that a residual, a bias or
the bend of an activation is lost in rounding.
"""

import math
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping

import numpy as np

from refimpl.exact.rounding import FORMATS, wide
from refimpl.graph import Array, Program, Value
from refimpl.graph.control import LOOP
from refimpl.graph.lifetimes import lifetimes
from refimpl.ops.evaluation import record_of
from refimpl.ops.models import Summation
from refimpl.oracle.bounds.relaxations import sum_size
from refimpl.oracle.bounds.unrounded import only_moves, unrounded


def _factors(value: Value) -> Iterator[Value]:
    """The inputs that a value is proportional to, with no sum in between."""
    stack, seen = [value], set()
    while stack:
        if (node := (value := stack.pop()).node) is None:
            yield value
        elif node not in seen and (node.op == "multiply" or only_moves(node)):
            seen.add(node)
            stack += node.inputs if node.op == "multiply" else node.inputs[:1]


def weights(program: Program, free: Collection[Value]) -> dict[Value, Value]:
    """For each sum of products, with the scales that follow it, the free input that best sets its size."""
    users = defaultdict(list)
    for node in program.nodes:
        for value in node.inputs:
            users[value].append(node)
    found: dict[Value, Value] = {}
    for node in program.nodes:
        if (
            not isinstance(record_of(node.op).model, Summation)
            or len(node.inputs) < 2
            or node.op == "scatter_add"
        ):
            continue
        end, choices = node.outputs[0], list(_factors(node.inputs[1]))
        while len(users[end]) == 1 and (after := users[end][0]).op in ("multiply", "divide", "astype"):
            others = [x for x in after.inputs if x is not end]
            if (after.op == "divide" and after.inputs[1] is end) or not all(map(_is_plain, others)):
                break
            choices += [factor for x in others if after.op == "multiply" for factor in _factors(x)]
            end = after.outputs[0]
        choices = [x for x in (*choices, *_factors(node.inputs[0])) if x in free and x not in found.values()]
        if choices and end.dtype in FORMATS and end.size:
            found[end] = min(choices, key=lambda x: len(users[x]))
    return found


def _is_plain(value: Value) -> bool:
    """Whether it is an input or a constant, moved or cast at most."""
    while value.node and only_moves(value.node):
        value = value.node.inputs[0]
    return value.node is None


def gains(
    program: Program, inputs: Mapping[str, Array], weight_of: Mapping[Value, Value]
) -> dict[Value, float]:
    """The power of two for each weight that brings its product near 1, layer after layer."""
    values = {value: inputs[value.name] for value in program.inputs}
    found: dict[Value, float] = {}
    for node, ended in lifetimes(program):
        if len(found) == len(weight_of):
            break
        operands = [values[x] if x.data is None else x.data for x in node.inputs]
        values.update(zip(node.outputs, unrounded(node, operands), strict=True))
        if (weight := weight_of.get(y := node.outputs[0])) is not None:
            size = math.sqrt(np.mean(np.square(wide(values[y]))))
            found[weight] = gain = 2.0 ** -round(math.log2(size)) if 1e-12 < size < 1e12 else 1.0
            values[y], values[weight] = wide(values[y]) * gain, wide(values[weight]) * gain
        for value in ended:
            del values[value]
    return found


def recurrent_gains(program: Program, free: Collection[Value]) -> dict[Value, float]:
    """The greatest gain for each weight that a loop applies at every step.

    It then enlarges no typical state, so errors fade as in a trained cell. A larger one makes it chaotic.
    """
    found: dict[Value, float] = {}
    for loop in (node for node in program.nodes if node.op == LOOP and node.attrs["carried"]):
        body, own = loop.attrs["body"], loop.attrs["carried"] + loop.attrs["scanned"]
        captured = dict(zip(body.inputs[own:][::-1], loop.inputs[::-1], strict=False))
        for node in (each for each in body.nodes if isinstance(record_of(each.op).model, Summation)):
            inner = (captured[x] for operand in node.inputs[:2] for x in _factors(operand) if x in captured)
            for weight in (x for each in inner for x in _factors(each) if x in free):
                found[weight] = 2.0 ** -math.ceil(math.log2(sum_size(node)[0]) / 2 + 0.5)
    return found
