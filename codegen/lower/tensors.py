"""Where each value of a program lives, and how a formula reads it."""

from collections.abc import Sequence
from dataclasses import replace

from codegen.ir import build, codes, index
from codegen.ir.expr import WINDOW, Buffer, Expr
from codegen.ir.stages import Loop, Stage
from codegen.ir.stmt import Store
from codegen.ir.types import Type
from codegen.lower.flow import Opened, buffer_of
from codegen.lower.repeats import repeats
from codegen.lower.updates import VIEWS, is_first_reading
from refimpl.graph import Node, Program, Value
from refimpl.graph.allowances import Between


class Tensors:
    """A value is a buffer, but for two kinds: a lone constant is a literal, and a reshape is a view.
    So is arithmetic on positions that has been done already.

    An output whose elements share bytes is a temporary, and one more stage packs it. Each byte then has one
    writer, whatever the op and its schedule.
    """

    def __init__(self, program: Program, alignment: int = 1, in_place: bool = False) -> None:
        self.flow = flow = Opened(program, alignment, in_place)
        self._names, windows = set(flow.names), flow.windows
        self.outputs = tuple(map(self._output, program.outputs))
        self.inputs = tuple(buffer_of(value, "input") for value in program.inputs)
        unpacked = {buffer.name: buffer for buffer in self.outputs}
        self._buffers = {value: unpacked[value.name] for value in flow.outputs if value.name in unpacked}
        self._buffers |= dict(zip(program.inputs, self.inputs, strict=True))
        self._buffers |= {value: buffer_of(value, "constant") for value in flow.constants}
        self._buffers |= {
            x: replace(buffer_of(x, "output" if x.node else "input"), owner=WINDOW) for x in windows
        }
        self.windows = {self._buffers[value].key: window for value, window in windows.items()}
        self._viewed: dict[Value, Value] = {}
        repeated = repeats(node for at, node in enumerate(flow.nodes) if not flow.within(at))
        for node in flow.nodes:
            if node in repeated and self._buffers.keys().isdisjoint(node.outputs):
                self._viewed.update(zip(node.outputs, map(self.source, repeated[node].outputs), strict=True))
            elif node.op in VIEWS and node.outputs[0] not in self._buffers:
                self._viewed[node.outputs[0]] = self.source(node.inputs[0])
            self._buffers |= {each: buffer_of(each) for each in node.outputs if each not in self._buffers}
        self.fixed = {value.name: value for value in flow.constants}  # the values that no input affects
        for position, node in enumerate(flow.nodes):
            # A bad index is a fault only if its body runs, so it is not met at build time.
            may_fail = flow.within(position) and node.op.startswith(("take", "scatter"))
            if all(each.name in self.fixed for each in node.inputs) and not may_fail:
                self.fixed |= {each.name: each for each in node.outputs}
        self._needed = {*flow.outputs, *windows}
        for node in reversed(flow.nodes):
            if not self._needed.isdisjoint(node.outputs):
                self._needed.update(_read_by(node), repeated[node].outputs if node in repeated else ())

    def _output(self, value: Value) -> Buffer:
        type, name = Type(value.dtype.name), f"{value.name}_packed"
        if not type.packs:
            return buffer_of(value, "output")
        while name in self._names:
            name += "_"
        self._names.add(name)
        return Buffer(name, "uint8", (codes.stored_bytes(type, value.size),), "output")

    def is_computed(self, node: Node) -> bool:
        return node.outputs[0] not in self._viewed and not self._needed.isdisjoint(node.outputs)

    def source(self, value: Value) -> Value:
        """The value that holds this one's elements."""
        return self._viewed.get(value, value)

    def has(self, value: Value) -> bool:
        return value in self._buffers

    def buffer(self, value: Value) -> Buffer:
        return self._buffers[value]

    def is_taken(self, name: str) -> bool:
        return name in self._names

    def read(self, value: Value, indices: Sequence[Expr]) -> Expr:
        source = self.source(value)
        if source.data is not None and source.size == 1:
            return build.const(codes.number(source.data), Type(source.dtype.name))
        if source.shape != value.shape:
            indices = index.reshaped(indices, value.shape, source.shape)
        return build.load(self._buffers[source], indices)

    def final_copy(self, value: Value, output: Buffer) -> Stage | None:
        """The stage that fills an output, if no op does: it packs a value, or copies an input."""
        type = Type(value.dtype.name)
        if not value.size or (value.node and not type.packs):
            return None
        value = next(each for each in self.flow.outputs if each.name == value.name)
        names = ["i"] if type.packs else [f"i{axis}" for axis in range(value.ndim)]
        loops = tuple(Loop.over(x, output.name, size) for x, size in zip(names, output.shape, strict=True))
        at = tuple(loop.at for loop in loops)
        if not type.packs:
            return Stage(output.name, loops, (Store(output, at, self.read(value, at)),))

        def element(position: Expr) -> Expr:
            read = self.read(value, index.reshaped([position], [value.size], value.shape))
            inside = index.open_tests([value.size - 1 - position])
            return (
                build.const(0, type) if inside is None else build.guarded(read, inside, build.const(0, type))
            )

        byte = build.prim("pack", *(element(type.per_byte * at[0] + place) for place in range(type.per_byte)))
        note = f"Pack {value.name}, {type.per_byte} elements to a byte"
        return Stage(output.name, loops, (Store(output, at, byte),), notes=(note,))


def _read_by(node: Node) -> Sequence[Value]:
    """A second formula or reading stands behind a literal condition, and is only for the oracle."""
    if is_first_reading(node):
        return node.inputs[:2]
    condition = node.inputs[0].data if node.op == "where" and node.allows(Between) else None
    return (
        node.inputs[:2] if condition is not None and condition.size == 1 and condition.item() else node.inputs
    )
