"""Stages: pure index formulas under a nest of loops. Ops lower to them, and directives rewrite them."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property

from codegen.ir import build, index, stmt
from codegen.ir.combiners import Combine, Combiner
from codegen.ir.expr import Buffer, Expr, Guard, Load, Var
from codegen.ir.instructions import INSTRUCTIONS, Instruction, instructions_in
from codegen.ir.stmt import Axes, Axis, Block, Store


@dataclass(frozen=True)
class Loop:
    """`kind` is as for `For`, or "tensorized" if an instruction stands for the loop.

    `role` is "spatial" if each trip has its own output, "reduce" if all add to one accumulator, and
    "partial" if each has an accumulator of its own and these are merged at the end.
    """

    var: Var
    extent: int
    role: str = "spatial"
    kind: str = "serial"

    @staticmethod
    def over(name: str, owner: str, extent: int, role: str = "spatial", kind: str = "serial") -> Loop:
        return Loop(index.counter(name, owner, extent), extent, role, kind)

    @property
    def name(self) -> str:
        return self.var.name

    @property
    def at(self) -> Expr:
        """The counter, as formulas use it."""
        return index.settled(self.var)


def trips(loops: Iterable[Loop]) -> int:
    return math.prod(loop.extent for loop in loops)


@dataclass(frozen=True)
class Reduction:
    combiner: Combiner
    terms: tuple[Expr, ...]
    results: tuple[Var, ...]  # what the stage's stores call the accumulators' final values
    guard: Guard = ()  # where it fails there is no term
    any_order: bool = False  # the plain order's rounding has been given up
    tile_at: str | None = None  # the loop inside which the accumulators are held in registers
    joined: bool = False  # it shares reduction loops with the stage that it is computed in, and ends after it
    instruction: str = ""  # that stands for the innermost loops


@dataclass(frozen=True)
class Place:
    """Inside a loop of a stage."""

    stage: str
    loop: str


@dataclass(frozen=True)
class Prefetch:
    loop: str
    address: Expr


@dataclass(frozen=True)
class Stage:
    """A map, a reduction or a routine.

    A map has only `stores`. A reduction's stores use its results. A routine brings the loop IR for one
    trip of its loops, as a sort does for one lane, and its `stores` are empty.
    """

    name: str
    loops: tuple[Loop, ...]
    stores: tuple[Store, ...] = ()
    reduction: Reduction | None = None
    routine: Block = ()
    guard: Guard = ()  # where it fails there is no output: the tail of a split
    notes: tuple[str, ...] = ()  # the graph's nodes that it computes, for comments
    computed_at: Place | None = None  # if so, `loops` are those that it does not share
    stored_at: Place | None = None
    prefetches: tuple[Prefetch, ...] = ()
    axes: Axes = ()  # the loops that it no longer has

    @property
    def terms(self) -> tuple[Expr, ...]:
        return self.reduction.terms if self.reduction else ()

    @property
    def tests(self) -> Guard:
        return self.guard + (self.reduction.guard if self.reduction else ())

    @property
    def instructions(self) -> list[Instruction]:
        own = (
            [INSTRUCTIONS[self.reduction.instruction]]
            if self.reduction and self.reduction.instruction
            else []
        )
        return own + instructions_in(self.routine)

    @property
    def lanes(self) -> tuple[Loop, ...]:
        """The loop over the threads that issue its instruction together, if there are several."""
        name = self.reduction.instruction if self.reduction else ""
        threads = INSTRUCTIONS[name].threads if name else 1
        return (Loop.over("lane", f"{self.name} warp", threads, kind="threadIdx.x"),) if threads > 1 else ()

    @cached_property
    def formulas(self) -> tuple[Expr, ...]:
        """All that it evaluates, but for the places that it stores to."""
        own = [each for store in self.stores for each in (*store.indices, store.value)]
        for each in stmt.walk(self.routine):
            own += (*each.indices, each.value) if isinstance(each, Store) else stmt.expressions(each)
        return *self.terms, *own

    @cached_property
    def _private(self) -> frozenset[Buffer]:
        return frozenset(each.buffer for each in stmt.walk(self.routine) if isinstance(each, stmt.Allocate))

    @cached_property
    def writes(self) -> tuple[Load, ...]:
        """The places that it stores to, in buffers that outlive it."""
        stores = [each for each in stmt.walk(self.stores + self.routine) if isinstance(each, Store)]
        return tuple(dict.fromkeys(each.place for each in stores if each.buffer not in self._private))

    @cached_property
    def outputs(self) -> tuple[Buffer, ...]:
        return tuple(dict.fromkeys(place.buffer for place in self.writes))

    @cached_property
    def reads(self) -> tuple[Load, ...]:
        """Its loads of what others provide."""
        own = self._private | set(self.outputs)
        return tuple(each for each in build.loads(self.formulas) if each.buffer not in own)

    @property
    def keeps_order(self) -> bool:
        """Whether it is a reduction in which one accumulator must take all the terms, in their order."""
        combiner = self.reduction and self.reduction.combiner
        return isinstance(combiner, Combine) and not combiner.any_order

    @property
    def is_map(self) -> bool:
        return self.reduction is None and not self.routine

    @property
    def is_plain_map(self) -> bool:
        """Whether it is a map with one loop for each axis of its one output, as lowering made it."""
        if not self.is_map or len(self.stores) != 1 or self.computed_at or self.guard:
            return False
        untouched = all(loop.kind == "serial" for loop in self.loops)
        return untouched and self.stores[0].indices == tuple(loop.at for loop in self.loops)

    def rewritten(self, rule: build.Rule) -> Stage:
        """With a rule applied to every expression. It meets the places stored to as loads."""

        def tests(guard: Guard) -> Guard:
            return tuple(test for test in map(rule, guard) if test.span[0] < 0)

        reduction = self.reduction and replace(
            self.reduction, terms=tuple(map(rule, self.reduction.terms)), guard=tests(self.reduction.guard)
        )
        return replace(
            self,
            stores=tuple(stmt.store(rule(each.place), rule(each.value)) for each in self.stores),
            reduction=reduction,
            routine=stmt.rewrite(self.routine, rule),
            guard=tests(self.guard),
            prefetches=tuple(Prefetch(each.loop, rule(each.address)) for each in self.prefetches),
            axes=stmt.rewritten_axes(self.axes, rule),
        )

    def with_loops(self, loops: Iterable[Loop], values: Mapping[Var, Expr]) -> Stage:
        """With other loops. `values` has the counters of those that go, in terms of those that come."""
        known = {axis.name for axis in self.axes}
        tensor = self.stores[0].buffer.tensor if self.stores else self.name
        gone = [Axis(var.name, tensor, var) for var in values if var.name not in known]
        stage = replace(self, loops=tuple(loops), axes=(*self.axes, *gone))
        return stage.rewritten(build.substituter(values))
