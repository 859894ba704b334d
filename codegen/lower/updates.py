"""Finds the outputs that are inputs with some elements scattered into them, as a key-value cache is."""

from collections import Counter
from typing import NamedTuple

from codegen.ir.types import Type
from refimpl.graph import Node, Program, Value
from refimpl.graph.allowances import EitherBranch

VIEWS = ("reshape", "identity")


class Update(NamedTuple):
    """`choice` is a `where` after the scatter, if it is the op's other reading that starts from the input."""

    input: Value
    output: Value
    choice: Node | None


def _unviewed(value: Value) -> Value:
    while value.node and value.node.op in VIEWS:
        value = value.node.inputs[0]
    return value


def _scatter_of(value: Value) -> Node | None:
    """Sums of 16-bit floats are made in a wider tensor, and elements that share bytes in an unpacked one."""
    node, type = value.node, Type(value.dtype.name)
    ops = ("scatter",) if type.is_half else ("scatter", "scatter_add")
    return node if node and node.op in ops and value.size and not type.packs else None


def is_first_reading(node: Node) -> bool:
    """Whether it is a `where` between two readings of an op, which always gives the first."""
    condition = node.inputs[0].data if node.op == "where" and node.allows(EitherBranch) else None
    return condition is not None and condition.size == 1 and bool(condition.item())


def _are_alike(one: Node, other: Node) -> bool:
    """Whether two scatters differ only in what they start from."""
    return (one.op, one.attrs, one.inputs[1:]) == (other.op, other.attrs, other.inputs[1:])


def updates(program: Program) -> dict[Node, Update]:
    """By the scatter that makes each."""
    uses = Counter(x for node in program.nodes for x in node.inputs) + Counter(program.outputs)
    found: dict[Node, Update] = {}
    for y in sorted(program.outputs, key=lambda y: y is not _unviewed(y)):  # a view of an output is a copy
        ours = other = _unviewed(y)
        choice = ours.node if ours.node and is_first_reading(ours.node) else None
        if choice:
            ours, other = choice.inputs[1:]
        scatter, rival = _scatter_of(ours), _scatter_of(other)
        if not (scatter and rival and _are_alike(scatter, rival) and ours.size == other.size == y.size):
            continue
        if (x := _unviewed(rival.inputs[0])) in program.inputs and (not choice or uses[ours] == 1):
            found.setdefault(scatter, Update(x, y, choice))
    return found
