"""Where each value of a program lives, and how a formula reads it."""

from collections.abc import Sequence

from codegen.ir import build, index
from codegen.ir.expr import Buffer, Expr
from codegen.ir.types import Type
from refimpl.graph import Node, Program, Value
from refimpl.graph.allowances import Between


class Tensors:
    """A value is a buffer, but for two kinds: a lone constant is a literal, and a reshape is a view."""

    def __init__(self, program: Program) -> None:
        self.outputs = tuple(_buffer(value, "output") for value in program.outputs)
        self.inputs = tuple(_buffer(value, "input") for value in program.inputs)
        self._buffers = dict(zip(program.outputs + program.inputs, self.outputs + self.inputs, strict=True))
        self._buffers |= {value: _buffer(value, "constant") for value in program.constants}
        self._viewed: dict[Value, Value] = {}
        for node in program.nodes:
            if node.op in ("reshape", "identity") and node.outputs[0] not in self._buffers:
                self._viewed[node.outputs[0]] = self.source(node.inputs[0])
            self._buffers |= {each: _buffer(each) for each in node.outputs if each not in self._buffers}
        self._names = {buffer.name for buffer in self._buffers.values()}
        self.fixed = {value.name: value for value in program.constants}  # the values that no input affects
        for node in program.nodes:
            if all(each.name in self.fixed for each in node.inputs):
                self.fixed |= {each.name: each for each in node.outputs}
        self._needed = set(program.outputs)
        for node in reversed(program.nodes):
            if not self._needed.isdisjoint(node.outputs):
                self._needed.update(_read_by(node))

    def is_computed(self, node: Node) -> bool:
        return node.outputs[0] not in self._viewed and not self._needed.isdisjoint(node.outputs)

    def source(self, value: Value) -> Value:
        """The value that holds this one's elements."""
        return self._viewed.get(value, value)

    def buffer(self, value: Value) -> Buffer:
        return self._buffers[value]

    def is_taken(self, name: str) -> bool:
        return name in self._names

    def read(self, value: Value, indices: Sequence[Expr]) -> Expr:
        source = self.source(value)
        if source.data is not None and source.size == 1:
            return build.const(source.data.item(), Type(source.dtype.name))
        if source.shape != value.shape:
            indices = index.reshaped(indices, value.shape, source.shape)
        return build.load(self._buffers[source], indices)


def _read_by(node: Node) -> Sequence[Value]:
    """A gradient rule's second formula stands behind a literal condition, and is only for the oracle."""
    condition = node.inputs[0].data if node.op == "where" and node.allows(Between) else None
    return (
        node.inputs[:2] if condition is not None and condition.size == 1 and condition.item() else node.inputs
    )


def _buffer(value: Value, scope: str = "temporary") -> Buffer:
    return Buffer(value.name, value.dtype.name, value.shape, scope)
