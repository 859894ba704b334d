"""The nodes of the ONNX model that a program was loaded from, so that they can be found by their names."""

from collections.abc import Sequence
from typing import NamedTuple

from refimpl.graph import Node, Program
from refimpl.onnx.files import ModelSource
from refimpl.onnx.structure import with_graphs


class OnnxNode(NamedTuple):
    name: str  # which a model may leave empty
    op: str
    results: tuple[str, ...]


def onnx_nodes(program: Program) -> list[OnnxNode]:
    """Those in its loops and branches too, and no `Constant`."""
    if not isinstance(program.source, ModelSource):
        return []
    nodes = with_graphs(program.source.as_written().graph.node)
    return [OnnxNode(x.name, x.op_type, tuple(x.output)) for x in nodes if x.op_type != "Constant"]


def by_result(model: Sequence[OnnxNode], nodes: Sequence[Node]) -> dict[str, OnnxNode]:
    """The model's node for each result. One that it does not name goes with its first reader."""
    named = {name: node for node in model for name in node.results}
    found = dict(named)
    for node in reversed(nodes):
        results = [y.name for y in node.outputs]
        if owner := next(
            (known[name] for known in (named, found) for name in results if name in known), None
        ):
            found |= dict.fromkeys(results, owner)
            found |= {x.name: owner for x in node.inputs if x.node and x.name not in named}
    return found
