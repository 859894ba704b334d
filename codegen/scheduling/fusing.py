"""Directives on which stages there are, and on where each is computed."""

import itertools
import math
from dataclasses import replace

from codegen.ir import build, index
from codegen.ir.expr import Expr, Load, Var
from codegen.ir.stages import Loop, Place, Stage, trips
from codegen.ir.stmt import Store
from codegen.lower import STRATEGIES
from codegen.scheduling.plan import Plan, directive, listed, position_of
from refimpl.errors import Error


@directive
def use_strategy(plan: Plan, result: str, strategy: str, /) -> None:
    """Lowers the op that gives `result` by another of its algorithms. It comes before other directives.

    `codegen.strategies` lists them. `tuned()` then does the rest of the tuned schedule.

    Before:

        ...
        for k in 0..8:
          if ranks_above(x[k], best):
            best = x[k]
            best_at = k
        y = int64(best_at)

    After `use_strategy("y", "rank_counting")`:

        temporary y_index_temp: int32[8]
        for i in 0..8:
          ...
          y_index_temp[i] = sum
        ...
        for k in 0..8:
          y_index[y_index_temp[k]] = k
        y = int64(y_index[0])
    """
    if result not in plan.lowered:
        raise Error(f"no op gives {result!r} as its first result. Those that do: {listed(plan.lowered)}.")
    position, stages = plan.lowered[result]
    node = plan.nodes[position]
    legal = [name for name, each in STRATEGIES[node.op].items() if each.applies(node)]
    if strategy not in legal:
        raise Error(f"{node.op} {result!r} has no strategy {strategy!r} that applies. Use {listed(legal)}.")
    if any(stage.name not in plan or plan[stage.name] is not stage or plan.guests(stage) for stage in stages):
        raise Error(
            f"cannot change the strategy of {result!r}: it is already scheduled. Choose it first, from "
            "the plain schedule, and then call tuned()."
        )
    for stage in stages:
        plan.remove(stage.name)
    plan.lower(position, node, strategy)
    new = {x.buffer for stage in plan.lowered[result][1] for x in stage.reads if not plan.writers([x.buffer])}
    for buffer in (x for x in new if x.scope == "temporary"):
        if any(buffer in stage.outputs for _, own in plan.lowered.values() for stage in own):
            raise Error(
                f"cannot change the strategy of {result!r}: {strategy!r} reads {buffer.name!r}, which is "
                "already scheduled. Choose it first."
            )


def _notes(*stages: Stage) -> tuple[str, ...]:
    return tuple(dict.fromkeys(note for stage in stages for note in stage.notes))


def inlined(producer: Stage, reader: Stage) -> Stage:
    """The reader, with a plain map's formula in place of each load of its result."""
    (result,) = producer.stores

    def substitute(node: Expr) -> Expr:
        if not isinstance(node, Load) or node.buffer != result.buffer:
            return node
        values = dict(zip((loop.var for loop in producer.loops), node.indices, strict=True))
        value = build.named(producer.name, build.substituter(values)(result.value))
        return build.guarded(value, node.guard, node.fill)

    return replace(reader.rewritten(build.rewriter(substitute)), notes=_notes(producer, reader))


def _joined_axes(read: Load, result: Store, reader: Stage) -> dict[Var, Expr] | None:
    """A map's counters at the trip that takes an element, if each runs through some whole axes as one."""
    values: dict[Var, Expr] = {}
    for loop in (each for each in reader.loops if each.extent > 1):
        axes = [axis for axis, at in enumerate(read.indices) if loop.var in at.vars]
        for order in itertools.permutations(axes):
            sizes = [read.buffer.shape[axis] for axis in order]
            parts = index.reshaped([loop.var], [loop.extent], sizes)
            if math.prod(sizes) == loop.extent and parts == tuple(read.indices[axis] for axis in order):
                (values[loop.var],) = index.reshaped([result.indices[x] for x in order], sizes, [loop.extent])
    is_whole = (
        len(values) == sum(x.extent > 1 for x in reader.loops) and trips(reader.loops) == read.buffer.size
    )
    return values if is_whole else None


def with_epilogue(producer: Stage, reader: Stage, *, joins_axes: bool = False) -> Stage | None:
    """A reduction that stores what a map makes of its result, if that map takes each element just once."""
    if len(producer.stores) != 1:
        return None
    (result,) = producer.stores
    reads = [each for each in reader.reads if each.buffer == result.buffer]
    if not reader.is_plain_map or len(reads) != 1 or reads[0].guard:
        return None
    pairs = zip(reads[0].indices, result.indices, result.buffer.shape, strict=True)
    values = {at: own for at, own, size in pairs if isinstance(at, Var) and at.span == (0, size - 1)}
    if (
        not len(values)
        == sum(size > 1 for size in result.buffer.shape)
        == sum(x.extent > 1 for x in reader.loops)
    ):
        if not joins_axes or not (joined := _joined_axes(reads[0], result, reader)):
            return None
        values = joined
    substitute = build.substituter(values)
    place, value = substitute(reads[0]), build.named(producer.name, result.value)
    (final,) = (
        reader.rewritten(substitute).rewritten(build.rewriter(lambda x: value if x is place else x)).stores
    )
    return replace(producer, name=reader.name, stores=(final,), notes=_notes(producer, reader))


@directive
def inline(plan: Plan, stage: str, /) -> None:
    """Removes a stage and its buffer. Every op keeps its own rounding.

    A map's formula is put wherever it is read. A reduction takes on the one map that reads it, as an
    epilogue, and takes that map's name.

    Before:

        temporary t: float32[8]
        for i in 0..8:
          t[i] = -x[i]
        for i in 0..8:
          y[i] = abs(t[i])

    After `inline("t")`:

        for i in 0..8:
          let t = -x[i]
          y[i] = abs(t)
    """
    found = plan[stage]
    readers = plan.readers(found)

    def refusal(reason: str) -> Error:
        return Error(f"cannot inline {stage!r}: {reason}")

    if found.routine or found.outputs[0].scope == "output":
        reason = "it has loops of its own" if found.routine else "it is an output of the program"
        maps = [x for x in plan.names if plan[x].is_plain_map and plan[x].outputs[0].scope == "temporary"]
        raise refusal(f"{reason}. {f'Inline one of {listed(maps)}, or use' if maps else 'Use'} compute_at.")
    if found.computed_at or any(plan.guests(each) for each in [found, *readers * (not found.is_map)]):
        raise refusal("it shares loops with another stage. Inline before compute_at and cache_read.")
    if found.is_map and not found.is_plain_map:
        raise refusal("its loops have been changed. Inline it first.")
    if found.is_map:
        fused = [inlined(found, reader) for reader in readers]
    elif len(readers) == 1 and (joined := with_epilogue(found, readers[0], joins_axes=True)):
        fused = [joined]
    else:
        raise refusal(
            "a reduction needs one reader, an unscheduled map that takes each element once, and it is read "
            f"by {listed(each.name for each in readers)}. Use compute_at."
        )
    plan.remove(stage)
    for each in fused:
        plan.put(each)


def separated(at: Expr, shared: frozenset[Var]) -> tuple[Expr, Expr]:
    """An index as the terms that only shared loops move, and the rest."""
    outer = index.combine(term for term in index.parts(at)[0] if term[0].vars and term[0].vars <= shared)
    return outer, at - outer


def _covers(written: Load, read: Load, shared: frozenset[Var]) -> bool:
    """Whether a load takes only what a store has written in the same trip of the shared loops."""
    inner: list[Var] = []
    for own, other, size in zip(written.indices, read.indices, written.buffer.shape, strict=True):
        (outer, rest), (other_outer, other_rest) = separated(own, shared), separated(other, shared)
        if own.vars.isdisjoint(shared) and own.span[0] <= 0 and own.span[1] >= size - 1:
            other_outer, other_rest = outer, rest  # the whole axis is written
        inner += rest.vars
        dense = math.prod(var.span[1] + 1 for var in rest.vars) == rest.span[1] - rest.span[0] + 1
        within = rest.span[0] <= other_rest.span[0] and other_rest.span[1] <= rest.span[1]
        if outer is not other_outer or not (dense and within and rest.vars.isdisjoint(shared)):
            return False
    return len(inner) == len(set(inner))


def is_inside(plan: Plan, stage: Stage, place: Place) -> bool:
    return stage.name == place.stage or any(each == place for each, _ in plan.path(stage.computed_at))


def _paired(plan: Plan, stage: Stage, place: Place) -> list[tuple[Loop, Place, Loop]]:
    """Each outer loop of a stage, with the loop around a place that would stand for it."""
    path = plan.path(place)
    if path[-1][1].kind == "vector":
        raise Error("that loop is a vector's lanes.")
    if path[-1][1].kind == "tensorized":
        raise Error("an instruction stands for that loop.")
    if not all(loop.extent for _, loop in path):
        raise Error("the loops down to there have no trips.")
    around = [(where, loop) for where, loop in path if loop.extent > 1]
    own = [loop for loop in stage.loops if loop.extent > 1][: len(around)]
    mine, theirs = [loop.extent for loop in own], [loop.extent for _, loop in around]
    if mine != theirs:
        raise Error(f"its outer loops must have the extents {theirs}, and they have {mine}.")
    pairs = [(loop, *other) for loop, other in zip(own, around, strict=True)]
    if lanes := [loop.name for loop in own if loop.kind == "vector"]:
        raise Error(f"its loop {lanes[0]!r} is a vector's lanes.")
    if any(loop.role != "spatial" for loop in own):
        if any(x.kind == "tensorized" for each in (stage, plan[place.stage]) for x in each.loops):
            raise Error("a tensorized stage shares no reduction loop.")
        for loop, where, other in pairs:
            is_alike = loop.role == other.role == "reduce" and where.stage == place.stage
            if not (is_alike or loop.role == other.role == "spatial") or plan.guests(stage):
                raise Error(
                    "only two reductions share reduction loops, place for place, before split_reduction and "
                    "with nothing placed in the first."
                )
    return pairs


def _moved(plan: Plan, stage: Stage, place: Place) -> list[Stage]:
    """What is computed in a stage, and last the stage itself, once it is inside a loop of another."""
    pairs = _paired(plan, stage, place)
    places = {Place(stage.name, own.name): where for own, where, _ in pairs}
    depth = position_of(stage, pairs[-1][0].name) if pairs else -1
    substitute = build.substituter({own.var: other.at for own, _, other in pairs})

    def new(old: Place | None) -> Place | None:
        if old and old.stage == stage.name and old not in places and position_of(stage, old.loop) < depth:
            raise Error(f"a stage is placed in its loop {old.loop!r}, which has one trip.")
        return places.get(old, old) if old else None

    *guests, moved = (each.rewritten(substitute) for each in plan.family(stage))
    if any(each.prefetches or each.outputs[0].scope == "shared" for each in (*guests, moved)):
        raise Error("it has a prefetch or a shared cache. Apply those afterwards.")
    reduction, shared = moved.reduction, [own for own, _, _ in pairs]
    if reduction and any(loop.role == "reduce" for loop in shared):
        if reduction.tile_at:
            raise Error("it has a tile of accumulators. Apply accumulate_at afterwards.")
        reduction = replace(reduction, joined=True)
    loops = tuple(loop for loop in stage.loops if loop not in shared)
    return [
        *(replace(each, computed_at=new(each.computed_at), stored_at=new(each.stored_at)) for each in guests),
        replace(moved, loops=loops, reduction=reduction, computed_at=place),
    ]


def _check_order(plan: Plan, family: list[Stage], place: Place) -> None:
    """Refuses a move after which something would be read before it is computed, or not be computed."""
    stage, host, path = family[-1], plan[place.stage], plan.path(place)
    shared = frozenset(loop.var for _, loop in path if loop.extent > 1)
    tests = [test for name in {each.stage for each, _ in path} for test in plan[name].tests]
    if any(test.vars <= shared and test not in stage.tests for test in tests):
        raise Error(f"{host.name!r} skips some trips of the shared loops.")
    if plan.rank(host.name) < plan.rank(stage.name):
        if len(family) > 1:
            raise Error(f"{host.name!r} comes before it. Make this step before placing anything in it.")
        needed = {read.buffer for read in stage.reads}
        for other in map(plan.__getitem__, plan.names):
            if needed.intersection(other.outputs) and plan.rank(plan.root(other).name) >= plan.rank(
                host.name
            ):
                raise Error(f"it reads {other.name!r}, which is not complete by then.")
    names = {each.name for each in family}
    is_late = bool(stage.reduction and stage.reduction.joined)
    for member, reader in ((x, y) for x in family for y in plan.readers(x) if y.name not in names):
        if not is_inside(plan, reader, place):
            if plan.rank(plan.root(reader).name) <= plan.rank(plan.root(host).name):
                raise Error(f"{reader.name!r} needs all of {member.name!r} sooner.")
        elif is_late or plan.rank(reader.name) < plan.rank(stage.name):
            raise Error(f"{reader.name!r} needs {member.name!r} sooner.")
        elif not all(
            _covers(put, read, shared)
            for put in member.writes
            for read in reader.reads
            if put.buffer == read.buffer
        ):
            raise Error(f"in one trip of that loop, {reader.name!r} reads what other trips compute.")


def _placed(plan: Plan, stage: Stage, place: Place) -> list[Stage] | str:
    """The stages that a move changes, or else the reason why it cannot be made."""
    if stage.computed_at:
        return f"it is already computed in {stage.computed_at.stage!r}."
    if plan.root(plan[place.stage]).name == stage.name:
        return "that loop is inside the stage itself."
    if not plan.is_adjacent(stage.name, place.stage):
        return "a loop or a branch of the program starts or ends between them."
    try:
        family = _moved(plan, stage, place)
        _check_order(plan, family, place)
    except Error as error:
        return str(error)
    return family


@directive
def compute_at(plan: Plan, stage: str, host: str, loop: str, /) -> None:
    """Computes a stage inside a loop of another. Their loops down to there must have equal extents.

    The host may read the stage, or be its sibling. Two reductions can share their reduction loops too.

    Before:

        temporary t: float32[4, 8]
        for i in 0..4:
          for j in 0..8:
            t[i, j] = -x[i, j]
        for i in 0..4:
          for j in 0..8:
            y[i, j] = abs(t[i, j])

    After `compute_at("t", "y", "i")`:

        temporary t: float32[4, 8]
        for i in 0..4:
          for j in 0..8:
            t[i, j] = -x[i, j]
          for j in 0..8:
            y[i, j] = abs(t[i, j])
    """
    position_of(plan[host], loop)
    family = _placed(plan, plan[stage], Place(host, loop))
    if isinstance(family, str):
        hosts = dict.fromkeys([host, *(each.name for each in plan.readers(plan[stage]))])
        places = [Place(name, each.name) for name in hosts for each in plan[name].loops]
        legal = [
            f"{x.loop!r} of {x.stage!r}" for x in places if not isinstance(_placed(plan, plan[stage], x), str)
        ]
        advice = f" It can be computed at {' or '.join(legal)}." if legal else ""
        raise Error(f"cannot compute {stage!r} at loop {loop!r} of {host!r}: {family}{advice}")
    for guest in family[:-1]:
        plan.put(guest)
    plan.put(family[-1], plan.rank_before(host) if plan.rank(host) < plan.rank(stage) else None)
