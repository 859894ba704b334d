"""Loops and branches as ONNX's `Scan`, `Loop` and `If`. Their graphs read captured values by name."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
from onnx import GraphProto, NodeProto, TensorProto, helper

from refimpl.graph import Array, Node, Program, Value
from refimpl.graph.bodies import Body, bodies
from refimpl.graph.control import BRANCH, LoopForm
from refimpl.onnx.schemas import type_of

Names: TypeAlias = Mapping[Value, str]


def inner_prefix(result: str, graph: str) -> str:
    """What stands before the names in a node's graph, as a name must be unique in a whole model."""
    return f"{result}/{graph}/"


def named_nodes(program: Program, prefix: str = "") -> Iterator[tuple[str, Node]]:
    """Every node, those in bodies too, with a name of its first result that no other has."""
    for node in program.nodes:
        yield prefix + node.outputs[0].name, node
        for attribute, body in bodies(node).items():
            yield from named_nodes(body, inner_prefix(prefix + node.outputs[0].name, attribute))


def control_node(
    node: Node,
    names: Names,
    fresh: Callable[[str], str],
    hold: Callable[[str, Array], str],
    write: Callable[[Body, Names], list[NodeProto]],
) -> NodeProto:
    """`fresh` gives a name that is not taken, `hold` that of a new constant, and `write` a body's nodes."""
    operands, results = [names[x] for x in node.inputs], [names[y] for y in node.outputs]

    def graph(attribute: str, captured: Sequence[str]) -> GraphProto:
        body: Body = node.attrs[attribute]
        prefix, count = inner_prefix(results[0], attribute), len(body.inputs) - len(captured)
        values = [*body.inputs[:count], *body.constants, *(y for each in body.nodes for y in each.outputs)]
        own = {x: fresh(prefix + x.name) for x in values}
        own.update(zip(body.inputs[count:], captured, strict=True))
        inputs, outputs = (
            [helper.make_value_info(own[x], type_of(x)) for x in each]
            for each in (body.inputs[:count], body.outputs)
        )
        return helper.make_graph(write(body, own), attribute, inputs, outputs)

    if node.op == BRANCH:
        then, otherwise = (graph(attribute, operands[1:]) for attribute in bodies(node))
        return helper.make_node("If", operands[:1], results, then_branch=then, else_branch=otherwise)
    form = LoopForm(**node.attrs)
    state, arrays, captured = form.parts(operands[form.conditional :])
    body = graph("body", captured)
    if arrays:
        ways = {"scan_input_directions": len(arrays), "scan_output_directions": len(results) - len(state)}
        backwards: dict[str, Any] = {
            name: [1] * count for name, count in ways.items() if form.reverse and count
        }
        return helper.make_node(
            "Scan", state + arrays, results, body=body, num_scan_inputs=len(arrays), **backwards
        )
    step, going = (fresh(inner_prefix(results[0], body.name) + name) for name in ("step", "goes"))
    body.input.insert(0, helper.make_tensor_value_info(step, TensorProto.INT64, ()))
    body.input.insert(1, helper.make_tensor_value_info(going, TensorProto.BOOL, ()))
    if not form.conditional:
        body.output.insert(0, helper.make_tensor_value_info(fresh(f"{going}_on"), TensorProto.BOOL, ()))
        body.node.append(helper.make_node("Identity", [going], [body.output[0].name]))
    limit = hold(f"{results[0]}_trips", np.array(form.trips, np.int64))
    return helper.make_node(
        "Loop", [limit, operands[0] if form.conditional else "", *state], results, body=body
    )
