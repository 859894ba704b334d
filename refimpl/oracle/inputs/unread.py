"""The elements of its inputs that a program never reads: what a mask hides, and rows that no index picks."""

from collections.abc import Mapping

import numpy as np

from refimpl.exact.rounding import FORMATS
from refimpl.graph import Array, Node, Program, Value
from refimpl.ops.evaluation import evaluate_node, record_of
from refimpl.ops.models import Selection
from refimpl.oracle.bounds.allowances import is_mask_fill


def _picks(node: Node) -> bool:
    """Whether each result is one element, whatever the others hold. A mask's fill may be added instead."""
    model = record_of(node.op).model
    plain = node.op != "scatter" and not node.allowances and not is_mask_fill(node)
    return isinstance(model, Selection) and model.reach is None and plain


def selected_inputs(program: Program) -> list[Value]:
    """The float inputs that only reach arithmetic through a choice, an index or a slice."""
    carried = {x: {x} for x in program.inputs if x.dtype in FORMATS and x.size}
    read: set[Value] = set()
    for node in program.nodes:
        sources = set[Value]().union(*(carried.get(x, ()) for x in node.inputs))
        if not _picks(node):
            read |= sources
        elif node.op not in ("where", "take", "take_along_axis", "slice"):
            carried[node.outputs[0]] = sources
    read = read.union(*(carried.get(y, ()) for y in program.outputs))
    used = {x for node in program.nodes for x in node.inputs}
    return [x for x in program.inputs if x in carried and x in used and x not in read]


def unread(program: Program, values: Mapping[Value, Array], inputs: list[Value]) -> dict[Value, Array]:
    """A mask for each of these inputs that has such elements. It numbers them, and follows the numbers."""
    starts = np.cumsum([1, *(x.size for x in inputs)])
    numbers = {
        x: np.arange(at, at + x.size, dtype=float).reshape(x.shape)
        for x, at in zip(inputs, starts, strict=False)
    }
    read = np.zeros(starts[-1], bool)

    def mark(value: Value) -> None:
        found = numbers[value]
        read[found[(found >= 1) & (found < len(read))].astype(np.intp)] = True  # padding is no number

    for node in program.nodes:
        if followed := [x for x in node.inputs if x in numbers]:
            if not _picks(node):
                for value in followed:
                    mark(value)
                continue
            arrays = [
                numbers.get(x, np.zeros(x.shape))
                if x.dtype in FORMATS
                else values[x]
                if x.data is None
                else x.data
                for x in node.inputs
            ]
            (numbers[node.outputs[0]],) = evaluate_node(node, arrays)
    for value in numbers.keys() & set(program.outputs):
        mark(value)
    masks = {x: ~read[at : at + x.size].reshape(x.shape) for x, at in zip(inputs, starts, strict=False)}
    return {x: mask for x, mask in masks.items() if mask.any()}
