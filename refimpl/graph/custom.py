"""A user's own op: a node that only the compiler can see into, and that may be told what it means."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from refimpl.errors import Unsupported
from refimpl.graph.bodies import every_node, with_bodies
from refimpl.graph.dtypes import DType, Shape
from refimpl.graph.program import Program
from refimpl.graph.values import Node, Value

COMPUTE = "compute"  # the op. Its one attribute, `formula`, is a Custom
NO_MEANING = "it was made without reference=, so nothing says what it means. Give it a Program or a function."


@dataclass(frozen=True, eq=False, repr=False)
class Custom:
    body: Any  # the compiler's
    meaning: Program | Callable[..., Any] | None
    shape: Shape
    dtype: DType
    steps: int  # about how many operations go into one element

    def __repr__(self) -> str:
        return repr(self.body)


def require_meanings(program: Program) -> None:
    for node in every_node(program):
        if node.op == COMPUTE and node.attrs["formula"].meaning is None:
            raise Unsupported(f"compute {node.outputs[0].name!r}: {NO_MEANING}")


def _meaning(node: Node) -> Program | None:
    meaning = node.attrs["formula"].meaning if node.op == COMPUTE else None
    return meaning if isinstance(meaning, Program) else None


def expanded(program: Program) -> Program:
    """The program with each op that means a Program replaced by that Program's nodes."""

    def copied(part: Program, inputs: list[Value], name: str = "") -> list[Value]:
        new = dict(zip(part.inputs, inputs, strict=True))
        for node in part.nodes:
            operands = [new.get(value, value) for value in node.inputs]
            names = [(name if y in part.outputs else "") if name else y.name for y in node.outputs]
            if meaning := _meaning(node):
                (new[node.outputs[0]],) = copied(meaning, operands, names[0] or COMPUTE)
            else:
                copy = node.copy(operands, names, **with_bodies(node, expanded))
                new.update(zip(node.outputs, copy.outputs, strict=True))
        return [new[value] for value in part.outputs]

    if not any(map(_meaning, every_node(program))):
        return program
    outputs = zip(program.outputs, copied(program, list(program.inputs)), strict=True)
    return Program(
        program.name,
        program.inputs,
        {old.name: new for old, new in outputs},
        in_place=program.in_place,
        pinned=program.pinned,
    )
