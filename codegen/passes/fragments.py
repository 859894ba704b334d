"""The loops that stand for a tensorized nest: each thread gathers its fragments, and issues the instruction.

The unrolled loops just outside the instruction are its *tile*. A fragment is loaded once for all of their
trips that use it.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import takewhile
from typing import NamedTuple

from codegen.ir import build, index, stmt
from codegen.ir.expr import Address, Buffer, Const, Expr, Guard, Load, Prim, Var
from codegen.ir.instructions import INSTRUCTIONS, Fragment
from codegen.ir.lanes import is_wide
from codegen.ir.stages import Loop, Stage
from codegen.ir.stmt import Allocate, Block, Call, Comment
from codegen.scheduling.loops import pinned
from codegen.scheduling.machines import GPU
from codegen.scheduling.plan import Plan
from codegen.scheduling.tensorizing import narrowed

QUAD, ROW_BITS = 4, 3  # a warp holds 8 rows of results at once, each in 4 neighbouring lanes


class Handover(NamedTuple):
    """How the sums get from the accumulators to the stage's stores."""

    before: Block
    loops: list[Loop]  # in place of the tile's, and of the one over a fragment's elements
    held: dict[Var, Expr]  # where a sum is among the accumulators, in those loops
    stage: Stage  # whose stores and tests are in those loops


def _around(loops: Sequence[Loop], body: Block) -> Block:
    for loop in reversed(loops):
        body = stmt.loop(loop.var, body, loop.kind)
    return body


def _is_padded(plan: Plan, buffer: Buffer) -> bool:
    """Whether a cache holds zeros where its tile overhangs."""
    copy = plan.packed.get(buffer.name) or next(iter(plan.writers([buffer])), None)
    match copy.stores[0].value if copy and buffer.copy_of else None:
        case Load(fill=Const(padding)) | Prim("select", (Prim("inside"), _, Const(padding))):
            return not padding
        case Load(source):
            return _is_padded(plan, source)
    return False


class Tensorized:
    def __init__(self, plan: Plan, stage: Stage, loops: Sequence[Loop]) -> None:
        """`loops` are the stage's, from its first over terms."""
        assert stage.reduction
        self.plan, self.stage, self.instruction = plan, stage, INSTRUCTIONS[stage.reduction.instruction]
        count = len(self.instruction.loops)
        self.own = dict(zip(self.instruction.order, loops[-count:], strict=True))
        free = stage.loops[pinned(plan, stage) :]
        unrolled = takewhile(
            lambda x: x.kind == "unrolled" and x.role == "spatial" and x in free, reversed(loops[:-count])
        )
        self.tile = [*unrolled][::-1]
        self.outer = list(loops[: len(loops) - count - len(self.tile)])
        self.lane = stage.lanes[0].at if stage.lanes else index.number(0)
        self.element = self._elements(self.instruction.c, "c")
        self.inside = {loop.var for loop in (*self.tile, *self.own.values())}

    @property
    def held(self) -> list[Loop]:
        """The loops that tell accumulators apart, within one trip of the outer loops."""
        return [*self.tile, *self.stage.lanes, self.element]

    @property
    def _cached(self) -> bool:
        reads = build.loads(self.stage.terms)
        return all(read.buffer.copy_of and build.in_bounds(read) for read in reads)

    def outer_tests(self, tails: Guard) -> Guard:
        """Those that hold for a whole tile, or for none of it."""
        assert self.stage.reduction
        tests = (() if self._cached else tails) + self.stage.reduction.guard
        return tuple(test for test in tests if self.inside.isdisjoint(test.vars))

    def _elements(self, fragment: Fragment, operand: str) -> Loop:
        kind = "unrolled" if self.plan.machine.is_gpu else "vector"
        return Loop.over("element", f"{self.stage.name} {operand}", fragment.elements, kind=kind)

    def _counters(self, fragment: Fragment, lane: Expr, element: Expr) -> dict[Var, Expr]:
        loops = (self.own[name].var for name in fragment.loops)
        return dict(zip(loops, fragment.at(lane, element), strict=True))

    def _factor(self, factor: Expr, fragment: Fragment) -> Expr:
        """Zero past the end of the sum. Past the end of the results it is only safe, as they are dropped."""
        assert self.stage.reduction
        value = narrowed(factor, fragment.type) or build.cast(factor, fragment.type)
        used = value.vars | {self.own[name].var for name in fragment.loops}
        tails = [
            index.at_best(x, self.inside - used) for x in self.stage.guard if x.vars & used & self.inside
        ]
        ends = [test for test in self.stage.reduction.guard if test.vars & self.inside]
        if isinstance(value, Load) and build.in_bounds(value) and _is_padded(self.plan, value.buffer):
            ends = [test for test in ends if not test.vars & self.inside <= value.vars]
        return build.guarded(build.speculated(value, tuple(tails)), tuple(ends), build.const(0, value.type))

    def _gather(self, factor: Expr, fragment: Fragment, operand: str) -> tuple[int, Block, Expr]:
        """How deep in the tile some fragments are loaded, the statements that do it, and one's start."""
        value, element = self._factor(factor, fragment), self._elements(fragment, operand)
        depth = len([*takewhile(lambda loop: loop.var in value.vars, self.tile)])
        loops = [*(loop for loop in self.tile[depth:] if loop.var in value.vars), element]
        tensor = next((read.buffer.tensor for read in reversed(build.loads([value]))), operand)
        shape, lanes = tuple(x.extent for x in loops), fragment.elements if element.kind == "vector" else 1
        owner = element.var.owner
        buffer = Buffer(f"{tensor}_fragment", value.type.dtype, shape, "register", lanes=lanes, owner=owner)
        own = build.substituter(self._counters(fragment, self.lane, element.at))
        axes = tuple(x._replace(tensor=tensor) for x in stmt.rewritten_axes(self.stage.axes, own))
        fill = stmt.store(buffer[tuple(x.at for x in loops)], own(value), axes)
        return depth, (Allocate(buffer), *_around(loops, (fill,))), buffer[*(x.at for x in loops[:-1]), 0]

    def _tails_at(self, depth: int) -> Guard:
        """The tests by which a CPU leaves out the trips of a tile's loop that lie wholly past the results."""
        if self.stage.lanes or not depth:
            return ()
        inner = self.inside - {loop.var for loop in self.tile[:depth]}
        return tuple(index.at_best(x, inner) for x in self.stage.guard if self.tile[depth - 1].var in x.vars)

    def step(self, total: Expr) -> Block:
        """One trip of the outer loops. `total` is the place of an accumulator."""
        a, b = self.stage.terms[0].children
        gathers = self._gather(a, self.instruction.a, "a"), self._gather(b, self.instruction.b, "b")
        first = build.substituter({self.element.var: index.number(0)})(total)
        body: Block = (self.instruction.call(first, gathers[0][2], gathers[1][2]),)
        for depth in reversed(range(len(self.tile) + 1)):
            loads = (each for at, block, _ in gathers if at == depth for each in block)
            body = *loads, *_around(self.tile[depth : depth + 1], body)
            body = stmt.when(index.inside(self._tails_at(depth)), body)
        if self.stage.lanes:
            (m, n, k), own = self.instruction.loops.values(), self.instruction
            held = f"a lane holds {own.a.elements} and {own.b.elements} elements"
            body = (
                Comment(f"The warp multiplies fragments of {m} x {k} and {k} x {n}, of which {held}"),
                *body,
            )
        return _around(self.stage.lanes, body)

    def caption(self) -> Block:
        """Of the accumulators."""
        if not self.stage.lanes:
            return ()
        (m, n, _), count = (
            self.instruction.loops.values(),
            " x ".join(str(x.extent) for x in self.tile if x.extent > 1),
        )
        tiles = f"{count} tiles" if count else "a tile"
        return (
            Comment(f"A warp sums {tiles} of {m} x {n} results. A lane holds a pair in each half of a tile"),
        )

    def _placed(self, values: Mapping[Var, Expr]) -> Stage:
        return self.stage.rewritten(build.substituter(values))

    def handover(self, total: Expr, may_trade: bool) -> Handover:
        """A lane has pairs of neighbouring results, each of which it can store at once."""
        c, owner = self.instruction.c, self.stage.name
        if not self.stage.lanes:
            stage = self._placed(self._counters(c, self.lane, self.element.at))
            return Handover((), [*self.tile, self.element], {}, stage)
        half, pair = Loop.over("half", owner, 2, kind="unrolled"), Loop.over("pair", owner, 2, kind="vector")
        element = 2 * half.at + pair.at
        plain = self._placed(self._counters(c, self.lane, element))
        trades = self._trades(plain.writes[0], pair) if may_trade else []
        if not trades:
            return Handover((), [*self.tile, half, pair], {self.element.var: element}, plain)
        return self._traded(total, trades, half, pair)

    def _trades(self, place: Load, pair: Loop) -> list[str]:
        """Which bits of a result's column should move from registers to lanes, so that stores fill sectors.

        They are those of the place in a pair, if pairs cannot be stored at once, and of the tile's last loop.
        """
        position, a = index.flat(place.buffer, place.indices), self.stage.terms[0].children[0]
        if not self.tile or self.tile[-1].var in a.vars or index.stride(position, pair.var) not in (1, None):
            return []
        wide, tiles = is_wide(place, pair.var), self.tile[-1].extent
        wanted = (GPU.sector_bytes * 8 // (2 * QUAD * place.type.bits)).bit_length() - 1 if wide else ROW_BITS
        return (["pair"] * (not wide) + ["tile"] * ((tiles & -tiles).bit_length() - 1))[: max(wanted, 0)]

    def _traded(self, total: Expr, trades: Sequence[str], half: Loop, pair: Loop) -> Handover:
        """Lanes that hold different rows swap sums, until the warp holds longer pieces of fewer rows."""
        *others, last = self.tile
        count, owner = 1 << trades.count("tile"), f"{self.stage.name} trade"
        group = Loop.over(last.name, owner, last.extent // count, kind="unrolled")
        part = Loop.over("part", owner, count, kind="unrolled")
        held = {last.var: count * group.at + part.at, self.element.var: 2 * half.at + pair.at}
        before = tuple(x for bit in range(len(trades)) for x in self._trade(total, trades, bit))

        row, own, side = self.lane // QUAD, part.at, pair.at
        if "pair" in trades:
            own, side, pair = 2 * own + pair.at, row % 2, replace(pair, kind="unrolled")
        rows = 1 << len(trades)
        source = QUAD * (rows * (row // rows) + own) + self.lane % QUAD  # the lane that computed a sum
        values = self._counters(self.instruction.c, source, 2 * half.at + side)
        values[last.var] = count * group.at + row // (rows // count) % count
        about = Comment(
            f"Lanes trade sums, so that a warp stores {2 * QUAD * count} neighbouring results at once"
        )
        before = about, *before
        return Handover(before, [*others, half, group, part, pair], held, self._placed(values))

    def _trade(self, total: Expr, trades: Sequence[str], bit: int) -> Block:
        """Swaps one bit of the row that a lane holds with one bit of a sum's place among its registers."""
        *others, last = self.tile
        traded, kept = (self.element, last) if trades[bit] == "pair" else (last, self.element)
        step = 1 << trades[:bit].count(trades[bit])
        pairs = Loop.over(traded.name, f"{self.stage.name} trade", traded.extent // 2, kind="unrolled")
        first = 2 * step * (pairs.at // step) + pairs.at % step
        low, high = (build.substituter({traded.var: first + more})(total) for more in (0, step))
        assert isinstance(low, Load) and isinstance(high, Load)
        places = (Address(each.buffer, each.indices) for each in (low, high))
        body = (Call(f"trade_{total.type.suffix}", (*places, index.number(QUAD << bit))),)
        return _around([*others, *((kept, pairs) if kept is last else (pairs, kept))], body)
