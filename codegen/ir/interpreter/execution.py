"""Runs loop IR. Each expression and statement becomes a closure once, and loops then only call those."""

import itertools
import math
from collections import ChainMap, Counter
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Protocol

import numpy as np

from codegen.ir import build, index, stmt
from codegen.ir.control import Apart, Arm, Region, Repeat
from codegen.ir.expr import Address, Affine, Buffer, Const, Expr, Load, Named, Prim, Var
from codegen.ir.instructions import INSTRUCTIONS
from codegen.ir.interpreter import instructions, scalars, vectors
from codegen.ir.interpreter.memory import Memory, Part, Trip, Trips, Unset, Violation
from codegen.ir.module import FAULT, Function, Launch, Module
from codegen.ir.stmt import Allocate, Block, Call, Declare, For, If, Stmt, Store, While
from codegen.ir.types import INDEX
from refimpl.graph import Array

Code = Callable[[], Any]


class Cell(Protocol):
    """Holds one item, at 0: a variable's value, or a buffer's Memory."""

    def __getitem__(self, at: int, /) -> Any: ...

    def __setitem__(self, at: int, item: Any, /) -> None: ...


Scope = ChainMap[tuple[str, ...], Cell]

MAX_WORK = 20_000_000
_USUAL_TRIPS = 16  # of a program's loop that a condition ends


def work(module: Module) -> int:
    """The elements that a run holds, and about how many it stores."""

    def stores(block: Block) -> int:
        total = 0
        for each in block:
            match each:
                case For(_, start, stop, body):
                    total += max((stop - start).span[1], 0) * stores(body)
                case If(_, body, otherwise):
                    total += max(stores(body), stores(otherwise))
                case While(_, body):
                    total += 16 * stores(body)  # such loops halve a range
                case Call(name) if own := INSTRUCTIONS.get(name):
                    total += own.c.elements * own.loops["k"]
                case Store() | Call():
                    total += max((node.type.lanes for node in stmt.expressions(each)), default=1)
        return total

    def calls(launch: Launch) -> int:
        loops = (each for each in launch.within if isinstance(each, Repeat))
        return math.prod(min(each.trips, _USUAL_TRIPS) if each.condition else each.trips for each in loops)

    return sum(x.size for x in module.used) + sum(calls(x) * stores(x.function.body) for x in module.launches)


def known(value: Any, use: str) -> Any:
    if type(value) is Unset:
        raise Violation(f"{value.reason}, and {use} depends on that")
    return value


class Execution:
    """One run of a module, on the arrays of its inputs and its constants."""

    is_traced = False

    def __init__(self, module: Module, given: Mapping[Buffer, Array]) -> None:
        self.module = module
        self.memory = {each: Memory(each, given.get(each)) for each in (*module.used, *module.outputs)}
        self.memory[FAULT] = Memory(FAULT, np.zeros(FAULT.shape, FAULT.dtype))
        self.scope: Scope = ChainMap()
        self.trips: Trips = ()
        self.counters: list[tuple[Var, Cell]] = []  # of the loops that are running
        self._runs = itertools.count()
        self._clock = 0  # moves on whenever a value may have changed
        self._codes: dict[Expr, Code] = {}
        self._uses: Counter[Expr] = Counter()

    def run(self) -> None:
        self._parts(self.module.parts, {})

    def _parts(self, parts: Sequence[Region | int], steps: dict[Var, int]) -> None:
        for part in parts:
            if isinstance(part, int):
                self._launch(self.module.launches[part], steps)
            elif isinstance(control := part.control, Arm):
                if self._is_set(control.condition) == control.holds:
                    self._parts(part.parts, steps)
            elif isinstance(control, Apart):
                self._parts(part.parts, steps)
            else:
                steps[control.step] = 0
                while steps[control.step] < control.trips and self._is_set(control.condition):
                    steps |= {var: int(index.evaluated(value, steps)) for var, value in control.indices}
                    self._parts(part.parts, steps)
                    steps[control.step] += 1

    def _is_set(self, flag: Buffer | None) -> bool:
        return flag is None or bool(known(self.memory[flag].read(0, ()), "a condition of the program"))

    def _launch(self, launch: Launch, steps: Mapping[Var, int]) -> None:
        self._reuse_workspace(launch)
        self.scope = ChainMap()
        for param, (arg, offset) in zip(launch.function.params, launch.pointers, strict=True):
            start, whole = int(index.evaluated(offset, steps)), self.memory[arg]
            self.scope[param.key] = [Part(param, whole, start) if start or param.size != arg.size else whole]
        try:
            with np.errstate(all="ignore"):
                self.kernel(launch.function)
        except Violation as error:
            where = f" at {self.where()}" if self.counters else ""
            raise Violation(f"{error} (in kernel {launch.function.name!r}{where}).") from None

    def kernel(self, function: Function) -> None:
        self.block(function.body)()

    def cell(self) -> Cell:
        """For what a statement declares."""
        return [None]

    def where(self) -> str:
        return ", ".join(f"{var.name}={cell[0]}" for var, cell in self.counters)

    def _reuse_workspace(self, launch: Launch) -> None:
        """A temporary is lost when a kernel writes another that overlaps it."""
        offsets, written = self.module.workspace.offsets, stmt.written(launch.function.body)
        keys = {buffer.key for buffer in written}
        for param, new in zip(launch.function.params, launch.args, strict=True):
            for old in (
                self.memory.keys() & offsets.keys() - {new} if param.key in keys and new in offsets else ()
            ):
                if offsets[old] < offsets[new] + new.bytes and offsets[new] < offsets[old] + old.bytes:
                    self.memory[old] = Memory(old)

    def expressions(self, *roots: Expr) -> list[Code]:
        """The code for one statement's expressions. A value that they use twice is computed once."""
        self._codes = {}
        self._uses = Counter(child for node in build.nodes(roots) for child in node.children)
        return [self.expression(root) for root in roots]

    def expression(self, node: Expr) -> Code:
        if node not in self._codes:
            code = self._expression(node)
            shared = self._uses[node] > 1 and isinstance(node, Prim | Named)
            self._codes[node] = self._remembered(code) if shared else code
        return self._codes[node]

    def _remembered(self, code: Code) -> Code:
        when, value = -1, None

        def remembered() -> Any:
            nonlocal when, value
            if when != self._clock:
                value = code()
                when = self._clock
            return value

        return remembered

    def _expression(self, node: Expr) -> Code:
        match node:
            case Const(value, type):
                number = scalars.constant(value, type)
                return lambda: number
            case Var():
                cell = self.scope[node.key]
                return lambda: cell[0]
            case Named(_, value):
                return self.expression(value)
            case Affine(terms, offset):
                return self._affine([(self.expression(atom), times) for atom, times in terms], offset)
            case Load():
                return self.load(node)
            case Address(buffer, indices):
                held = self.scope[buffer.key]
                start = self._affine(
                    list(zip(map(self.expression, indices), buffer.strides, strict=False)), 0
                )
                return lambda: (held[0], buffer.per_byte * start())
        assert isinstance(node, Prim)
        return self._fold(node) if node.primitive.combines else self._primitive(node)

    def _affine(self, terms: list[tuple[Code, int]], offset: int) -> Code:
        def affine() -> int:
            total = offset
            for atom, times in terms:
                total += times * atom()
            return total

        return affine

    def _primitive(self, node: Prim) -> Code:
        args = [self.expression(each) for each in node.args]
        match node.op:
            case "inside":
                return lambda: all(test() >= 0 for test in args)
            case "as_index":
                return lambda: known(args[0](), "an index")
            case "when":
                return lambda: args[1 if known(args[0](), "a branch") else 2]()
            case _ if node.type.lanes > 1:
                function = vectors.primitive(node, lambda: self.trips)
            case "select" if node.type == INDEX:
                return lambda: known(vectors.choose(*[each() for each in args]), "an index")
            case "select":
                function = vectors.choose
            case op:
                function = vectors.strict(scalars.primitive(op, node.args[0].type, node.type))
        if len(args) == 2:
            first, second = args
            return lambda: function(first(), second())
        return lambda: function(*[each() for each in args])

    def _fold(self, node: Prim) -> Code:
        fold = vectors.folder(node.primitive.combines, node.type)
        if len(node.args) == 1:
            vector = self.expression(node.args[0])
            return lambda: fold(vector())
        value, lane = node.args
        assert isinstance(lane, Var)
        cell: Cell = [0]
        outer = self.scope, self._codes
        self.scope, self._codes = self.scope.new_child({lane.key: cell}), {}
        term = self.expression(value)
        self.scope, self._codes = outer

        def at(number: int) -> Any:
            cell[0] = number
            self._clock += 1
            return term()

        return lambda: fold(tuple(map(at, range(lane.span[1] + 1))))

    def position(self, access: Load, verb: str) -> Code:
        """Where an access starts in its buffer. Each index must lie within its own axis."""
        buffer, indices = access.buffer, [self.expression(each) for each in access.indices]
        axes = list(zip(indices, buffer.shape, buffer.strides, strict=False))

        def position() -> int:
            total = 0
            for code, size, stride in axes:
                at = code()
                if not 0 <= at < size:
                    element = f"{buffer.name}{[each() for each in indices]}"
                    raise Violation(
                        f"out of bounds: {element} is {verb}, and its shape is {list(buffer.shape)}"
                    )
                total += at * stride
            return total

        return position

    def load(self, node: Load) -> Code:
        held, position, lanes = self.scope[node.buffer.key], self.position(node, "read"), node.type.lanes

        def element() -> Any:
            return self.read(held[0], position())

        def vector() -> Any:
            start = position()
            return tuple(self.read(held[0], start + lane) for lane in range(lanes))

        if node.fill is None:
            return element if lanes == 1 else vector
        tests, fill = [self.expression(each) for each in node.guard], self.expression(node.fill)
        return lambda: element() if all(test() >= 0 for test in tests) else fill()

    def read(self, memory: Memory, position: int) -> Any:
        return memory.read(position, self.trips)

    def write(self, each: Store, memory: Memory, position: int, value: Any) -> None:
        memory.write(position, value, self.trips)

    def block(self, block: Block, declared: Mapping[tuple[str, ...], Cell] | None = None) -> Code:
        self.scope = self.scope.new_child(dict(declared or {}))
        codes = [self.statement(each) for each in block]
        self.scope = self.scope.parents

        def run() -> None:
            for code in codes:
                self._clock += 1
                code()

        return run

    def statement(self, each: Stmt) -> Code:
        cell = self.cell()
        match each:
            case For():
                return self._loop(each)
            case While():
                return self._repeat(each)
            case If():
                return self._branch(each)
            case Store():
                return self._store(each, self.expressions(each.value, *each.indices)[0])
            case Declare(var, value):
                (code,) = self.expressions(value)
                self.scope[var.key] = cell
                return lambda: cell.__setitem__(0, code())
            case Allocate(buffer):
                self.scope[buffer.key] = cell
                return lambda: cell.__setitem__(0, Memory(buffer))
            case Call(name, args) if name in INSTRUCTIONS:
                codes = self.expressions(*args)
                return lambda: self.issue(name, [[code() for code in codes]])
            case Call(_, args):
                helper, codes = self.helper(each), self.expressions(*args)
                return lambda: helper(*[code() for code in codes])
        return lambda: None

    def issue(self, name: str, operands: Sequence[Sequence[vectors.Pointer]]) -> None:
        """Runs an instruction on each of its threads' operands."""
        meaning = INSTRUCTIONS[name].meaning
        for memory, position, value in instructions.sums(name, operands, self.read, self.is_traced):
            self.write(meaning, memory, position, value)
            self.begin()

    def swap(self, one: vectors.Pointer, other: vectors.Pointer) -> None:
        """Of two registers."""
        (a, at), (b, to) = one, other
        a.values[at], b.values[to] = b.values[to], a.values[at]

    def begin(self) -> None:
        """What is read from here on is for another store."""

    def helper(self, call: Call) -> scalars.Scalar:
        return vectors.helper(call, lambda: self.trips)

    def _store(self, each: Store, value: Code) -> Code:
        held, position = self.scope[each.buffer.key], self.position(each.place, "written")

        def vector() -> None:
            for at, lane in enumerate(value(), position()):
                self.write(each, held[0], at, lane)

        return vector if each.value.type.lanes > 1 else lambda: self.write(each, held[0], position(), value())

    def _branch(self, each: If) -> Code:
        (condition,) = self.expressions(each.condition)
        doubt: Cell = [None]
        stores = [x for x in each.body if isinstance(x, Store) and x.value.type.lanes == 1]
        is_select = len(stores) == len(each.body + each.otherwise)  # so it can only spoil those places
        spoilers = [self._store(x, lambda: doubt[0]) for x in stores if is_select]
        body, otherwise = self.block(each.body), self.block(each.otherwise)

        def branch() -> None:
            doubt[0] = holds = condition()
            if type(holds) is Unset and spoilers:
                for spoil in spoilers:
                    spoil()
            elif known(holds, "a branch"):
                body()
            else:
                otherwise()

        return branch

    def _repeat(self, each: While) -> Code:
        (condition,), body = self.expressions(each.condition), self.block(each.body)

        def repeat() -> None:
            for _ in range(MAX_WORK):
                self._clock += 1
                if not known(condition(), "a loop"):
                    return
                body()
            raise Violation(f"a while loop has not ended after {MAX_WORK:,} trips")

        return repeat

    def _loop(self, each: For) -> Code:
        cell = self.cell()
        start, stop = self.expressions(each.start, each.stop)
        body = self.block(each.body, {each.var.key: cell})
        label = "" if each.kind in ("serial", "unrolled") else f"{each.kind} loop {each.var.name!r}"

        def loop() -> None:
            outer, run = self.trips, next(self._runs)
            self.counters.append((each.var, cell))
            for cell[0] in range(start(), stop()):
                if label:
                    self.trips = (*outer, Trip(run, label, cell[0]))
                body()
            self.counters.pop()
            self.trips = outer

        return loop
