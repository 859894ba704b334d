"""Runs a GPU kernel's loops, at any step of the pipeline: a block at a time, with its threads in lockstep.

Every thread runs what stands outside the loops on its axis, and has its own variables and registers.
"""

from __future__ import annotations

import itertools
import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from codegen.ir import stmt
from codegen.ir.expr import Buffer, Expr, Prim
from codegen.ir.instructions import INSTRUCTIONS
from codegen.ir.interpreter import transfers
from codegen.ir.interpreter.execution import MAX_WORK, Cell, Code, Execution, known
from codegen.ir.interpreter.memory import Memory, Trip, Unset, Violation
from codegen.ir.interpreter.scalars import Scalar
from codegen.ir.interpreter.tracing import Tracing
from codegen.ir.interpreter.vectors import Pointer
from codegen.ir.module import Function, Module, bound_extents
from codegen.ir.stmt import BLOCK_AXES, GPU_AXES, THREAD_AXES, WARP, Allocate, Call, For, If, Stmt, While
from refimpl.graph import Array

Position = dict[str, int]  # by axis
_BY_WARPS = ("load_matrices", "trade")  # helpers, beside the instructions


@dataclass(frozen=True)
class Duties:
    """What the loops must see to by themselves. The interpreter does the rest for them, as passes will."""

    placed: bool = False  # a shared array is the whole block's, wherever it is allocated
    synchronised: bool = False  # common memory has one writer, and only barriers order the threads
    converged: bool = False  # every thread comes to each barrier


def _positions(extents: Mapping[str, int], axes: Sequence[str]) -> list[Position]:
    """The first axis moves fastest."""
    places = itertools.product(*(range(extents[axis]) for axis in reversed(axes)))
    return [dict(zip(reversed(axes), place, strict=True)) for place in places]


def _is_barrier(each: Stmt) -> bool:
    return isinstance(each, Call) and each.helper == "__syncthreads"


def _is_shuffle(node: Expr) -> bool:
    return isinstance(node, Prim) and node.op == "exchange"


def _takes_a_warp(each: Stmt) -> bool:
    return isinstance(each, Call) and (each.helper in INSTRUCTIONS or each.helper.startswith(_BY_WARPS))


class _PerThread:
    """A cell of which each thread has its own."""

    def __init__(self, execution: Lockstep) -> None:
        self.execution, self.items = execution, dict[int, Any]()

    def __getitem__(self, at: int, /) -> Any:
        return self.items.get(self.execution.thread)

    def __setitem__(self, at: int, item: Any, /) -> None:
        self.items[self.execution.thread] = item


class Lockstep(Execution):
    """A statement that needs no other thread is run by each in turn. The others are taken apart."""

    def __init__(self, module: Module, given: Mapping[Buffer, Array], duties: Duties) -> None:
        super().__init__(module, given)
        self.duties, self.thread = duties, 0
        self._threads: list[Position] = []
        self._active: list[int] = []
        self._block: Position = {}
        self._in_grid = Trip(0, "", 0)
        self._phase = 0  # threads race only within one
        self._lasting: dict[Buffer, Memory] = {}  # the block's shared arrays, and the launch's scratch
        self._unbound: list[str] = []  # the thread axes with no loop around the statement being prepared
        self._copies = transfers.PendingCopies()
        self._alone = False  # that statement is part of one that each thread runs by itself

    def cell(self) -> Cell:
        return _PerThread(self)

    def kernel(self, function: Function) -> None:
        extents = bound_extents(function)
        self._threads, self._lasting = _positions(extents, THREAD_AXES), {}
        self._unbound = [axis for axis in THREAD_AXES if extents[axis] > 1]
        run, body = next(self._runs), self.block(function.body)
        for number, self._block in enumerate(_positions(extents, BLOCK_AXES)):
            self._lasting = {key: each for key, each in self._lasting.items() if key.scope == "scratch"}
            self._copies.clear()
            self._in_grid, self._phase = Trip(run, "grid", number, "blocks"), next(self._runs)
            self._with(list(range(len(self._threads))), body)

    def _each(self) -> Iterator[Position]:
        """Becomes each active thread in turn."""
        for thread in self._active:
            self.thread = thread
            self._clock += 1
            self.trips = self._in_grid, Trip(self._phase, "same block", self.thread, "threads")
            yield self._threads[self.thread]

    def _with(self, threads: list[int], code: Code) -> None:
        outer, self._active = self._active, threads
        if threads:
            code()
        self._active = outer

    def _expression(self, node: Expr) -> Code:
        if not _is_shuffle(node):
            return super()._expression(node)
        value, bit = map(self.expression, node.children)

        def exchanged() -> Any:
            own, other = self.thread, self.thread ^ (1 << bit())
            if other not in self._active:
                return Unset(f"thread {own} shuffles with thread {other}, which takes no part")
            self.thread, trips, self.trips = other, self.trips, ()
            self._clock += 1
            found = value()
            self.thread, self.trips = own, trips
            self._clock += 1
            return found

        return exchanged

    def helper(self, call: Call) -> Scalar:
        if own := self._copies.helper(call.helper, lambda: (self.thread, self.trips)):
            return own
        wide = re.fullmatch(r"(load_if|load|store)_\w+x(\d+)", call.helper)
        if wide is None:
            return super().helper(call)
        lanes = int(wide[2])

        def move(to: Pointer, source: Pointer) -> None:
            memory, start = to if wide[1] == "store" else source
            if start % lanes:
                raise Violation(
                    f"misaligned: {lanes} elements are moved at once from {memory.element(start)}"
                )
            for lane in range(lanes):
                to[0].write(to[1] + lane, source[0].read(source[1] + lane, self.trips), self.trips)

        def load_if(to: Pointer, inside: bool, array: Pointer, at: int, fill: Any) -> None:
            for lane in range(lanes):
                to[0].write(to[1] + lane, fill, self.trips)
            if inside:
                move(to, (array[0], array[1] + at))

        return load_if if wide[1] == "load_if" else move

    def statement(self, each: Stmt) -> Code:
        if isinstance(each, Allocate) and each.buffer.scope != "register":
            if self.duties.placed:
                return self._placed(each.buffer)
            if not self._alone:
                return self._unplaced(each.buffer)
        if self._alone:
            return super().statement(each)
        if _is_barrier(each):
            return self._barrier
        if isinstance(each, Call) and _takes_a_warp(each):
            return self._by_warps(each)
        common = {buffer.scope != "register" for buffer in stmt.written((each,))}
        idle = list(self._unbound) if True in common and not self.duties.synchronised else []
        if isinstance(each, For | If | While) and (
            (idle and False in common)
            or any(map(_is_shuffle, stmt.nodes((each,))))
            or any(map(_takes_a_warp, stmt.walk((each,))))
            or any(_is_barrier(x) or (isinstance(x, For) and x.kind in GPU_AXES) for x in stmt.walk((each,)))
        ):
            return self._together(each)
        self._alone = True
        code = super().statement(each)
        self._alone = False

        def in_turn() -> None:
            for position in self._each():
                if not any(position[axis] for axis in idle):
                    code()
            if not self.duties.synchronised:
                self._phase = next(self._runs)

        return in_turn

    def _by_warps(self, call: Call) -> Code:
        codes = self.expressions(*call.args)

        def together() -> None:
            arguments = [([code() for code in codes], self.trips) for _ in self._each()]
            given = dict(zip(self._active, arguments, strict=True))
            self.trips = ()  # lanes hand each other their registers, which is no race
            for first in sorted({thread - thread % WARP for thread in given}):
                lanes = [given[thread] for thread in range(first, first + WARP) if thread in given]
                if len(lanes) < WARP:
                    raise Violation(f"only {len(lanes)} of a warp's {WARP} threads reach {call.helper}")
                self.begin()
                if call.helper in INSTRUCTIONS:
                    self.issue(call.helper, [operands for operands, _ in lanes])
                elif call.helper.startswith("trade"):
                    self._trade([operands for operands, _ in lanes])
                else:
                    transfers.load_matrices(call.helper, lanes)

        return together

    def _trade(self, lanes: Sequence[Sequence[Any]]) -> None:
        for lane, (_, second, apart) in enumerate(lanes):
            if not lane & apart:
                self.swap(second, lanes[lane + apart][0])

    def _placed(self, buffer: Buffer) -> Code:
        cell: Cell = [None]
        self.scope[buffer.key] = cell

        def allocate() -> None:
            cell[0] = self._lasting[buffer] = self._lasting.get(buffer) or Memory(buffer)

        return allocate

    def _unplaced(self, buffer: Buffer) -> Code:
        """Threads have an array in common if the same trips of bound loops make it."""
        cell = self.scope[buffer.key] = self.cell()
        bound = [axis for axis in THREAD_AXES if axis not in self._unbound]

        def allocate() -> None:
            arrays: dict[tuple[int, ...], Memory] = defaultdict(lambda: Memory(buffer))
            for position in self._each():
                cell[0] = arrays[tuple(position[axis] for axis in bound)]

        return allocate

    def _barrier(self) -> None:
        if self.duties.converged and len(self._active) < len(self._threads):
            raise Violation(
                f"only {len(self._active)} of a block's {len(self._threads)} threads reach a barrier"
            )
        self._phase = next(self._runs)

    def _passing(self, test: Callable[[], Any], use: str) -> list[int]:
        return [self.thread for _ in self._each() if known(test(), use)]

    def _together(self, each: For | If | While) -> Code:
        if isinstance(each, For):
            return self._loop_together(each)
        (condition,), body = self.expressions(each.condition), self.block(each.body)
        otherwise = self.block(each.otherwise if isinstance(each, If) else ())

        def branch() -> None:
            taking = self._passing(condition, "a branch")
            self._with(taking, body)
            self._with(sorted(set(self._active).difference(taking)), otherwise)

        def repeat() -> None:
            for _ in range(MAX_WORK):
                self._active = self._passing(condition, "a loop")
                if not self._active:
                    return
                body()
            raise Violation(f"a while loop has not ended after {MAX_WORK:,} trips")

        return branch if isinstance(each, If) else lambda: self._with(self._active, repeat)

    def _loop_together(self, each: For) -> Code:
        cell, axis, around = self.cell(), each.kind, self._unbound
        start, stop = self.expressions(each.start, each.stop)
        self._unbound = [other for other in around if other != axis]
        body = self.block(each.body, {each.var.key: cell})
        self._unbound = around

        def loop() -> None:
            trips: dict[int, Sequence[int]] = {}
            for position in self._each():
                whole, own = range(start(), stop()), (self._block | position).get(axis)
                trips[self.thread] = whole if own is None else [own] * (own in whole)
            self.counters.append((each.var, cell))
            for trip in range(max(map(len, trips.values()))):
                taking = [thread for thread, values in trips.items() if trip < len(values)]
                for self.thread in taking:
                    cell[0] = trips[self.thread][trip]
                self._with(taking, body)
            self.counters.pop()

        return loop


class TracedLockstep(Lockstep, Tracing):
    """Each thread's stores remember what was read for them."""
