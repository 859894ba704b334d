"""A program's nodes in one list, with the bodies of its loops and branches opened in place.

A body is lowered and scheduled like any other nodes. What enters or leaves it lies in a *window*: a part of
an array that the entry points to, and that a kernel sees as an input or an output. So nothing is copied for
a row that is scanned or stacked. A carried value has two rows, which take turns, or else it lives in the rows
of the result that stacks it. An output that updates an input is a window too: the input is copied there,
unless it lies there already, and the scatter then writes only its updates.
"""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace

import numpy as np

from codegen.ir import index
from codegen.ir.control import Apart, Arm, Control, Repeat, Within
from codegen.ir.expr import Buffer, Expr
from codegen.ir.types import Type
from codegen.lower.updates import VIEWS, Update, updates
from refimpl.graph import Node, Program, Shape, Value, constant
from refimpl.graph import movement as mv
from refimpl.graph.bodies import bodies, free_name
from refimpl.graph.control import BRANCH, LOOP, LoopForm
from refimpl.graph.values import nodes_between


@dataclass(frozen=True)
class Window:
    array: Buffer
    offset: Expr  # in elements

    @staticmethod
    def whole(array: Buffer) -> "Window":
        return Window(array, index.number(0))

    def moved(self, elements: Expr | int) -> "Window":
        return Window(self.array, self.offset + elements)


def buffer_of(value: Value, scope: str = "temporary") -> Buffer:
    return Buffer(value.name, value.dtype.name, value.shape, scope)


class Opened:
    """`outputs` are the program's that a node gives, or that are inputs. The others are written by windows.

    A window starts at a multiple of `alignment` bytes.
    """

    def __init__(self, program: Program, alignment: int = 1, in_place: bool = False) -> None:
        self.nodes: list[Node] = []
        self.in_place: set[str] = set()  # the results of the scatters that start from what is in their window
        self._updates = updates(program) if in_place else {}
        self.constants, self.outputs = list(program.constants), list[Value]()
        self._program, self._alignment = program, alignment
        self._windows: dict[Value, Window] = {}
        self._places: list[tuple[Within, int]] = []
        self._around: Within = ()
        self._stretch = 0
        self._made: dict[Value, Within] = {}  # the values that can still be given a place, with their bodies
        self._moved: dict[Buffer, Window] = {}  # the arrays that became part of another
        self.names = {x.name for x in (*program.inputs, *program.constants)}
        self.names.update(y.name for node in program.nodes for y in node.outputs)
        if self._updates or any(map(bodies, program.nodes)):
            self._open(program, program.inputs)
        else:
            self.nodes, self.outputs = list(program.nodes), list(program.outputs)

    @property
    def windows(self) -> dict[Value, Window]:
        """A value that has a node is written to its window, and any other is read from it."""
        return {value: self._resolved(window) for value, window in self._windows.items()}

    def within(self, position: int) -> Within:
        return self._places[position][0] if position < len(self._places) else ()

    def stretch(self, position: int) -> int:
        """Equal for two nodes if no loop or arm starts or ends between them."""
        return self._places[position][1] if position < len(self._places) else self._stretch

    def _resolved(self, window: Window) -> Window:
        outer = self._moved.get(window.array)
        return window if outer is None else self._resolved(outer.moved(window.offset))

    @contextmanager
    def _inside(self, control: Control) -> Iterator[None]:
        self._around, self._stretch = (*self._around, control), self._stretch + 1
        yield
        self._around, self._stretch = self._around[:-1], self._stretch + 1

    def _name(self, name: str) -> str:
        return free_name(name, self.names)

    def _add(self, node: Node) -> tuple[Value, ...]:
        self.nodes.append(node)
        self._places.append((self._around, self._stretch))
        self._made.update(dict.fromkeys(node.outputs, self._around))
        return node.outputs

    def _constant(self, value: Value, name: str) -> Value:
        self.constants.append(replace(value, name=self._name(name)))
        return self.constants[-1]

    def _built(self, source: Value, result: Value, name: str) -> Value:
        """Adds the unnamed nodes that lead from one value to another, which gets this name."""
        new = {source: source}
        for node in sorted(nodes_between([source], [result]), key=lambda node: node.serial):
            operands = [new[x] if x in new else self._constant(x, f"{name}_fill") for x in node.inputs]
            own = name if result in node.outputs else self._name(f"{name}_{node.op}")
            (new[node.outputs[0]],) = self._add(node.copy(operands, [own]))
        return new[result]

    def _open(self, program: Program, operands: Sequence[Value]) -> list[Value]:
        new, is_body = dict(zip(program.inputs, operands, strict=True)), program is not self._program
        new |= {x: self._constant(x, x.name) if is_body else x for x in program.constants}
        used = {x for node in program.nodes for x in node.inputs}.union(program.outputs)
        shown = set(() if is_body else program.outputs) - {each.output for each in self._updates.values()}
        choices = {each.choice for each in self._updates.values()}
        self.outputs += [y for y in program.inputs if y in shown]
        for node in program.nodes:
            given = [new[x] for x in node.inputs]
            copy = node.copy(given, [self._name(y.name) if is_body else y.name for y in node.outputs])
            if node.op == LOOP:
                results = self._loop(copy, [y in used for y in node.outputs])
            elif node in self._updates and not is_body:
                results = self._update(copy, self._updates[node])
            elif node in choices and not is_body:
                results = [self._built(given[1], mv.identity(given[1]), copy.outputs[0].name)]
            else:
                results = self._branch(copy) if node.op == BRANCH else self._add(copy)
            for old, y in zip(node.outputs, results, strict=True):
                new[old] = self._output(y) if old in shown else y
        return [new[y] for y in program.outputs]

    def _output(self, value: Value) -> Value:
        if value in self._windows:
            output = Window.whole(buffer_of(value, "output"))
            if not Type(value.dtype.name).packs and self._move(value, output):
                return value
            last = self._read(self._name(f"{value.name}_last"), value.shape, value, self._windows.pop(value))
            value = self._built(last, mv.identity(last), value.name)
        self._made.pop(value)
        self.outputs.append(value)
        return value

    def _source(self, value: Value) -> Value:
        """The value that holds this one's elements, so far."""
        while value.node and value.node.op in VIEWS and value in self._made and value not in self._windows:
            value = value.node.inputs[0]
        return value

    def _move(self, value: Value, window: Window) -> bool:
        """Has a value made in a window, if it is made in this body and has no such place yet."""
        if self._made.get(value) != self._around:
            return False
        del self._made[value]
        if value in self._windows:
            self._moved[self._windows[value].array] = window
        else:
            self._windows[value] = window
        return True

    def _copy(self, value: Value, window: Window, name: str) -> None:
        self._move(self._built(value, mv.identity(value), self._name(name)), window)

    def _put(self, value: Value, window: Window, name: str) -> None:
        if not self._move(self._source(value), window):
            self._copy(value, window, name)

    def _read(self, name: str, shape: Shape, like: Value, window: Window) -> Value:
        self._windows[value := Value(name, shape, like.dtype)] = window
        return value

    def _result(self, y: Value) -> Value:
        """A result that has an array of its own, until it is moved."""
        value = self._read(y.name, y.shape, y, Window.whole(buffer_of(y)))
        self._made[value] = self._around
        return value

    def _stride(self, like: Value, shape: Shape) -> int:
        """The elements from one row of this shape to the next."""
        unit = 8 * self._alignment // math.gcd(Type(like.dtype.name).bits, 8 * self._alignment)
        return -(-math.prod(shape) // unit) * unit

    def _rows(self, name: str, count: int, like: Value, shape: Shape) -> tuple[Window, int]:
        """A new array, and its stride."""
        stride = self._stride(like, shape)
        row = shape if stride == math.prod(shape) else (stride,)
        return Window.whole(Buffer(self._name(name), like.dtype.name, (count, *row))), stride

    def _scanned(self, x: Value) -> tuple[Window, int]:
        """Where its rows lie, and their stride. Rows that would not be aligned are padded."""
        size, stride = math.prod(x.shape[1:]), self._stride(x, x.shape[1:])
        if stride > size:
            fill = mv.broadcast_to(constant(np.zeros((), x.dtype)), (x.shape[0], stride - size))
            padded = mv.concat([mv.reshape(x, (x.shape[0], size)), fill], 1)
            x = self._built(x, padded, self._name(f"{x.name}_rows"))
        elif Type(x.dtype.name).packs:  # in a window, each element has a byte
            x = self._built(x, mv.identity(x), self._name(f"{x.name}_rows"))
            self._windows[x] = Window.whole(buffer_of(x))
        if (x := self._source(x)) in self._made:
            return self._windows.setdefault(x, Window.whole(buffer_of(x))), stride
        scope = "output" if x.node else "input" if x.data is None else "constant"
        return self._windows.get(x) or Window.whole(buffer_of(x, scope)), stride

    def _stacked(self, y: Value, rows: Window, stride: int) -> Value:
        if stride == (size := math.prod(y.shape[1:])):
            return self._read(y.name, y.shape, y, rows)
        padded = self._read(self._name(f"{y.name}_padded"), (y.shape[0], stride), y, rows)
        return self._built(padded, mv.reshape(mv.slice(padded, [0], [size], axes=1), y.shape), y.name)

    def _update(self, node: Node, update: Update) -> Sequence[Value]:
        window = Window.whole(buffer_of(update.output, "output"))
        with self._inside(Apart(buffer_of(update.input, "input"), window.array)):
            self._copy(node.inputs[0], window, f"{update.output.name}_copy")
        (result,) = self._add(node)
        self._move(result, window)
        self.in_place.add(result.name)
        return [result]

    def _flag(self, name: str) -> Buffer:
        return Buffer(self._name(name), "bool", ())

    def _branch(self, node: Node) -> Sequence[Value]:
        flag = self._flag(f"{node.outputs[0].name}_taken")
        self._put(node.inputs[0], Window.whole(flag), f"{node.outputs[0].name}_condition")
        results = [self._result(y) for y in node.outputs]
        for body, holds in zip(bodies(node).values(), (True, False), strict=True):
            with self._inside(Arm(repr(node), flag, holds)):
                for y, value in zip(results, self._open(body, node.inputs[1:]), strict=True):
                    self._put(value, self._windows[y], y.name)
        return results

    def _loop(self, node: Node, used: Sequence[bool]) -> Sequence[Value]:
        form, name = LoopForm(**node.attrs), node.outputs[0].name
        state, arrays, captured = form.parts(node.inputs[form.conditional :])
        inputs, count, trips = form.body.inputs, form.carried, form.trips
        step = index.counter("step", name, trips + form.conditional)
        flag = self._flag(f"{name}_going") if form.conditional else None
        if flag:
            self._copy(node.inputs[0], Window.whole(flag), f"{name}_starts")
        backwards, turn, other = (
            index.counter(*each) for each in (("row", name, trips), ("now", name, 2), ("next", name, 2))
        )
        indices = (backwards, index.number(trips - 1) - step), (turn, step % 2), (other, (step + 1) % 2)
        turns: tuple[Expr, Expr] = (turn, other) if step.span[1] else (index.number(0), index.number(1))
        row = index.settled(backwards if form.reverse else step)
        ends = [_copied(y) for y in form.body.outputs[form.conditional :]]
        stacks = {ends[at]: at for at in range(count, len(ends)) if used[at]}  # by what they stack
        results, writes, operands = list(node.outputs), dict[int, Window](), []
        histories: dict[int, tuple[Window, int]] = {}
        for at, (x, y) in enumerate(zip(state, node.outputs, strict=False)):
            stack = stacks.pop(ends[at], None)
            rows, stride = self._rows(
                f"{inputs[at].name}_states", 2 if stack is None else trips + 1, x, x.shape
            )
            if stack is None:
                first, now, after, last = 0, *turns, step % 2 if flag else trips % 2
            else:
                first, now, after, last = (
                    (trips, row + 1, row, 0) if form.reverse else (0, row, row + 1, trips)
                )
                histories[stack] = rows.moved(stride * (not form.reverse)), stride
            self._copy(x, rows.moved(stride * first), f"{inputs[at].name}_first")
            operands.append(self._read(self._name(inputs[at].name), x.shape, x, rows.moved(stride * now)))
            writes[at], results[at] = (
                rows.moved(stride * after),
                self._read(y.name, y.shape, y, rows.moved(stride * last)),
            )
        for x, own in zip(arrays, inputs[count:], strict=False):
            rows, stride = self._scanned(x)
            operands.append(self._read(self._name(own.name), own.shape, x, rows.moved(stride * row)))
        for at, y in enumerate(node.outputs):
            if at >= count and used[at] and at not in histories:
                if (stride := self._stride(y, y.shape[1:])) == math.prod(y.shape[1:]):
                    results[at] = self._result(y)
                    rows = self._windows[results[at]]
                else:
                    rows, stride = histories[at] = self._rows(f"{y.name}_rows", trips, y, y.shape[1:])
                writes[at] = rows.moved(stride * row)
        with self._inside(Repeat(repr(node), step, trips, flag, indices)):
            found = self._open(form.body, [*operands, *captured])
            if flag:
                self._put(found.pop(0), Window.whole(flag), f"{name}_goes_on")
            for at, window in writes.items():
                self._put(found[at], window, found[at].name)
        for at, place in histories.items():
            results[at] = self._stacked(node.outputs[at], *place)
        return results


def _copied(value: Value) -> Value:
    """The value of which this one is a copy, or else itself."""
    return _copied(value.node.inputs[0]) if value.node and value.node.op == "identity" else value
