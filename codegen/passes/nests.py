"""Builds the loop nest of a stage, with the stages that are computed inside it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from codegen.ir import build, index, stmt
from codegen.ir.combiners import Combine
from codegen.ir.expr import Buffer, Expr, Guard, Load, Var
from codegen.ir.stages import Loop, Place, Reduction, Stage, trips
from codegen.ir.stmt import GPU_AXES, Allocate, Axes, Axis, Block, Call, Comment
from codegen.passes import captions
from codegen.passes.fragments import Tensorized
from codegen.passes.gpu.merges import across_threads
from codegen.scheduling.binding import block_shape, reads_only_caches
from codegen.scheduling.plan import Plan, position_of

REGISTER_BYTES = 4096  # accumulators beyond this are an ordinary array
Inside = Callable[[Loop, Block], Block]


def nest(loops: Sequence[Loop], guard: Guard, body: Block, inside: Inside = lambda _, body: body) -> Block:
    """Loops around a body. Each test goes as far out as it can, though not between parallel loops."""
    if trips(loops) == 0:
        return ()
    waiting = list(guard)
    for at in reversed(range(len(loops))):
        loop = loops[at]
        body = inside(loop, body)
        band = at
        while band and loop.kind == "parallel" == loops[band - 1].kind:
            band -= 1
        due = [test for test in waiting if any(each.var in test.vars for each in loops[band : at + 1])]
        waiting = [test for test in waiting if test not in due]
        body = stmt.loop(loop.var, stmt.when(index.inside(due), body), loop.kind)
    return stmt.when(index.inside(waiting), body)


@dataclass
class _Accumulators:
    """One buffer for each part of a reduction's state, with an element for each trip of `loops`."""

    loops: list[Loop]
    buffers: list[Buffer]
    at: Sequence[Expr] = ()  # the indices, if they are not just the counters

    @property
    def places(self) -> list[Expr]:
        return [buffer[tuple(self.at or (loop.at for loop in self.loops))] for buffer in self.buffers]

    def starting_at(self, values: Sequence[Expr]) -> Block:
        return *map(Allocate, self.buffers), *self.copy(self.places, values)

    def copy(self, places: Sequence[Expr], values: Sequence[Expr]) -> Block:
        return nest(self.loops, (), tuple(map(stmt.store, places, values)))


def _around_the_sum(stage: Stage) -> tuple[tuple[Loop, ...], tuple[Loop, ...]]:
    """The loops outside a reduction's first loop over terms, and the others."""
    sums = (at for at, loop in enumerate(stage.loops) if loop.role != "spatial" and loop.extent != 1)
    first = next(sums, len(stage.loops))
    return stage.loops[:first], stage.loops[first:]


class _Builder:
    def __init__(self, plan: Plan, stage: Stage) -> None:
        self.plan, self.stage = plan, stage

    def accumulators(self, loops: Sequence[Loop], suffix: str = "") -> _Accumulators:
        """They take the stage's name too, if another stage of the kernel has some of the same names."""
        stage, reduction = self.stage, self.stage.reduction
        assert reduction
        family = self.plan.family(self.plan.root(stage))
        names = [each.reduction.combiner.names for each in family if each.reduction]
        prefix = f"{stage.name}_" * (names.count(reduction.combiner.names) > 1)
        kept = [loop for loop in loops if loop.role != "reduce" and loop.extent > 1]
        # A GPU thread holds just its own, if they fit its registers.
        own = [loop for loop in kept if loop.kind not in GPU_AXES]
        if trips(own) * max(x.type.bits for x in reduction.results) <= 8 * REGISTER_BYTES:
            kept = own
        shape = tuple(loop.extent for loop in kept)
        lanes = shape[-1] if kept and kept[-1].kind == "vector" else 1
        buffers = [
            Buffer(prefix + x.name + suffix, x.type.dtype, shape, "register", lanes=lanes, owner=stage.name)
            for x in reduction.results
        ]
        if max(each.bytes for each in buffers) > REGISTER_BYTES or any(x.kind == "parallel" for x in kept):
            buffers = [replace(each, scope="local", lanes=1) for each in buffers]
        return _Accumulators(kept, buffers)

    def placed(self, loop: Loop, body: Block) -> Block:
        """What runs at the top of a loop: allocations, guests and prefetches."""
        here = Place(self.stage.name, loop.name)
        before: list[stmt.Stmt] = []
        for guest in self.plan.guests(self.stage):
            before += [
                Allocate(each.outputs[0]) for each in self.plan.family(guest) if each.stored_at == here
            ]
        guests = [each for each in self.plan.guests(self.stage) if each.computed_at == here]
        for guest in guests:
            before += (*captions.of_guest(guest), *stage_nest(self.plan, guest))
        if any(map(captions.of_guest, guests)):
            is_summing = self.stage.reduction and loop in _around_the_sum(self.stage)[1]
            before.append(captions.of_terms(self.stage) if is_summing else captions.of_stage(self.stage))
        return (*before, *self.prefetches(loop), *body)

    def prefetches(self, loop: Loop) -> Block:
        """An address may depend on inner loops. It is then fetched for each of their trips, or vectors."""
        addresses = [each.address for each in self.stage.prefetches if each.loop == loop.name]
        if not addresses:
            return ()
        inside = self.stage.loops[position_of(self.stage, loop.name) + 1 :]
        used = [each for each in inside if any(each.var in address.vars for address in addresses)]
        lanes = [each for each in used if each.kind in ("vector", "tensorized")]
        first = build.substituter({each.var: index.number(0) for each in lanes})
        calls = tuple(Call("prefetch", (first(address),)) for address in addresses)
        return nest([each for each in used if each not in lanes], (), calls)

    def build(self) -> Block:
        stage = self.stage
        if stage.reduction is None:
            return nest(stage.loops, stage.guard, stage.stores + stage.routine, self.placed)
        if stage.reduction.joined:
            return self.phases()[1]
        outer, inner = _around_the_sum(stage)
        joined = [each for each in self.plan.guests(stage) if each.reduction and each.reduction.joined]
        start, update, finish = self.phases()
        for guest_start, _, guest_finish in (_Builder(self.plan, each).phases() for each in joined):
            start, finish = start + guest_start, finish + guest_finish
        if any(isinstance(each, Comment) for each in stmt.walk(update)):
            finish = Comment(f"Store {stage.outputs[0].tensor}"), *finish
        guard = tuple(test for test in stage.guard if test.vars.isdisjoint(loop.var for loop in inner))
        return nest(outer, guard, start + update + finish, self.placed)

    def phases(self) -> tuple[Block, Block, Block]:
        """A reduction's start, loops and finish. A joined one starts and finishes where its host does."""
        stage, reduction = self.stage, self.stage.reduction
        assert reduction
        if reduction.instruction:
            return self.tensorized(reduction)
        if reduction.joined and (place := stage.computed_at):
            host, own, tails = self.plan[place.stage], stage.loops, stage.guard
            inner = host.loops[len(_around_the_sum(host)[0]) : position_of(host, place.loop) + 1] + own
        else:
            own = inner = _around_the_sum(stage)[1]
            tails = tuple(test for test in stage.guard if not test.vars.isdisjoint(loop.var for loop in own))
        state = self.accumulators(inner)
        identity = reduction.combiner.identity([term.type for term in reduction.terms])
        return (
            state.starting_at(identity),
            self.update(reduction, own, tails, state),
            self.finish(reduction, inner, tails, state, identity),
        )

    def tensorized(self, reduction: Reduction) -> tuple[Block, Block, Block]:
        """The phases of a sum whose innermost loops are an instruction."""
        own = _around_the_sum(self.stage)[1]
        work, counters = Tensorized(self.plan, self.stage, own), {loop.var for loop in own}
        state, names = self.accumulators(work.outer + work.held), [loop.name for loop in work.outer]
        tile, zero = state, [build.const(0, reduction.terms[0].type)]
        if reduction.tile_at in names:
            tile = self.accumulators(work.outer[names.index(reduction.tile_at) + 1 :] + work.held, "_tile")

        def inside(loop: Loop, body: Block) -> Block:
            if loop.name == reduction.tile_at:
                body = (*tile.starting_at(state.places), *body, *tile.copy(state.places, tile.places))
            return self.placed(loop, body)

        tests = work.outer_tests(tuple(test for test in self.stage.guard if test.vars & counters))
        update = nest(work.outer, tests, work.step(tile.places[0]), inside)
        (total,), outer = state.places, [loop for loop in state.loops if loop in work.outer]
        is_own = not outer and all(x.role != "partial" for x in work.outer)
        end = work.handover(total, may_trade=is_own and state.buffers[0].scope == "register")
        at = build.substituter(end.held)(total).children
        held = _Accumulators(outer + [loop for loop in end.loops if loop.extent > 1], state.buffers, at)
        outside = {loop.var for _, loop in self.plan.path(self.stage.computed_at)}
        outside |= {loop.var for loop in self.stage.loops if loop not in own}
        tails = tuple(test for test in end.stage.guard if not test.vars <= outside)
        loops = [*work.outer, *self.stage.lanes]
        stores = _Builder(self.plan, end.stage).finish(reduction, loops, tails, held, zero)
        trades = nest([loop for loop in loops if loop.kind in GPU_AXES], (), end.before)
        trades += (Comment(f"Store {self.stage.outputs[0].tensor}"),) * bool(trades)
        return (
            work.caption() + state.starting_at(zero),
            update,
            trades + stmt.with_axes(stores, lambda _: end.stage.axes),
        )

    def update(
        self, reduction: Reduction, loops: Sequence[Loop], tails: Guard, state: _Accumulators
    ) -> Block:
        terms = reduction.terms
        if reads_only_caches(self.plan, self.stage):
            tails = ()  # the caches hold zeros past a tail, and what is summed there is never stored
        if loops and loops[-1].kind == "vector" and loops[-1].role == "spatial":
            # Lanes past a tail may accumulate anything, as they are never stored. Only loads need the test.
            lane = loops[-1].var
            terms = tuple(
                _speculated(term, lane, tuple(x for x in tails if lane in x.vars)) for term in terms
            )
            tails = tuple(index.at_best(test, [lane]) for test in tails)
        names = [loop.name for loop in loops]
        tile = None
        if reduction.tile_at in names:
            tile = self.accumulators(loops[names.index(reduction.tile_at) + 1 :], "_tile")

        def inside(loop: Loop, body: Block) -> Block:
            if tile and loop.name == reduction.tile_at:
                body = (*tile.starting_at(state.places), *body, *tile.copy(state.places, tile.places))
            return self.placed(loop, body)

        return nest(
            loops, tails + reduction.guard, reduction.combiner.step((tile or state).places, terms), inside
        )

    def finish(
        self,
        reduction: Reduction,
        loops: Sequence[Loop],
        tails: Guard,
        state: _Accumulators,
        identity: Sequence[Expr],
    ) -> Block:
        """Merges the partial results, if there are any, and stores."""
        lanes = [loop for loop in state.loops if loop.kind == "vector"]
        bound = [x for x in loops if x.kind in GPU_AXES and x.extent > 1 and x not in state.loops]
        spatial = [loop for loop in bound + state.loops if loop.role == "spatial" and loop not in lanes]
        partial = [loop for loop in state.loops if loop.role == "partial" and loop not in lanes]
        merge: Block = ()
        values: Sequence[Expr] = state.places
        if partial:
            total = self.accumulators(lanes, "_merged")
            serial = [replace(loop, kind="serial") if loop.kind != "unrolled" else loop for loop in partial]
            merge = total.starting_at(identity) + nest(
                serial + lanes, (), reduction.combiner.merge(total.places, values)
            )
            values = total.places
        if lanes and lanes[0].role == "partial":
            if isinstance(reduction.combiner, Combine):  # no instruction folds a vector by its formulas
                total, in_turn = self.accumulators([], "_folded"), [replace(lanes[0], kind="unrolled")]
                merge += total.starting_at(identity)
                merge += nest(in_turn, (), reduction.combiner.merge(total.places, values))
                values = total.places
            else:
                values = reduction.combiner.across(values, lanes[0].var)
            lanes = []
        if threads := [loop for loop in bound if loop.role == "partial"]:
            total, shape = self.accumulators(lanes, "_all"), block_shape(self.plan, self.stage)
            merge += total.starting_at(values)
            merge += across_threads(reduction.combiner, total.places, threads, lanes, shape)
            values = total.places
        stores = stmt.rewrite(
            self.stage.stores, build.substituter(dict(zip(reduction.results, values, strict=True)))
        )
        in_lanes = tuple(test for test in tails if lanes and lanes[0].var in test.vars)
        others = tuple(test for test in tails if test not in in_lanes)
        return nest(spatial, others, merge + nest(lanes, in_lanes, stores))


def _speculated(term: Expr, lane: Var, guard: Guard) -> Expr:
    def protect(node: Expr) -> Expr:
        return build.speculated(node, guard) if isinstance(node, Load) and lane in node.vars else node

    return build.rewriter(protect)(term) if guard else term


def notes(plan: Plan, stage: Stage) -> tuple[str, ...]:
    """The nodes that a kernel computes, or else what it copies."""
    found = tuple(dict.fromkeys(note for each in plan.family(stage) for note in each.notes))
    return found or tuple(captions.of_cache(stage) for each in stage.outputs if each.copy_of)


def _padded_axes(stage: Stage) -> Axes:
    """The indices that may fall outside a tensor that the stage reads, as a window's do."""
    found = {axis.value: axis for axis in stage.axes}
    for read in stage.reads if stage.reduction or any(each.copy_of for each in stage.outputs) else ():
        names = ["column", "row"] if len(read.indices) > 1 else ["at"]
        for at, name in zip(reversed(read.indices), names, strict=False):
            if at in read.guard and len(at.vars) > 1 and not build.loads([at]):
                found.setdefault(at, Axis(f"{read.buffer.tensor}_{name}", read.buffer.tensor, at))
    return tuple(axis for axis in found.values() if axis not in stage.axes)


def stage_nest(plan: Plan, stage: Stage) -> Block:
    body = _Builder(plan, stage).build()
    if not stage.axes:
        return body
    axes = stage.axes + _padded_axes(stage)
    return stmt.with_axes(body, lambda own: own + axes)
