"""Directives on which stages there are, and on where each is computed."""

import math
from dataclasses import replace

from codegen.ir import build, index
from codegen.ir.expr import Expr, Load, Var
from codegen.ir.stages import Place, Stage
from codegen.lower import STRATEGIES
from codegen.scheduling.plan import Plan, directive, listed, position_of
from refimpl.errors import Error


@directive
def use_strategy(plan: Plan, result: str, strategy: str, /) -> None:
    """Lowers the op that gives `result` by another of its algorithms. It comes before other directives.

    use_strategy("y", "radix")
    """
    if result not in plan.lowered:
        raise Error(f"no op gives {result!r} as its first result. Those that do: {listed(plan.lowered)}.")
    position, stages = plan.lowered[result]
    node = plan.program.nodes[position]
    legal = [name for name, each in STRATEGIES[node.op].items() if each.applies(node)]
    if strategy not in legal:
        raise Error(f"{node.op} {result!r} has no strategy {strategy!r} that applies. Use {listed(legal)}.")
    if any(stage.name not in plan or plan[stage.name] is not stage or plan.guests(stage) for stage in stages):
        raise Error(f"cannot change the strategy of {result!r}: it is already scheduled. Choose it first.")
    for stage in stages:
        plan.remove(stage.name)
    plan.lower(position, node, strategy)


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


def with_epilogue(producer: Stage, reader: Stage) -> Stage | None:
    """A reduction that stores what a map makes of its result, if that map takes each element just once."""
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
        return None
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

        for i: t[i] = a[i] + b[i]        inline("t")        for i: y[i] = relu(a[i] + b[i])
        for i: y[i] = relu(t[i])
    """
    found = plan[stage]
    readers = plan.readers(found)

    def refusal(reason: str) -> Error:
        return Error(f"cannot inline {stage!r}: {reason}")

    if found.routine or found.outputs[0].scope == "output":
        raise refusal("it has loops of its own." if found.routine else "it is an output of the program.")
    if found.computed_at or any(plan.guests(each) for each in [found, *readers * (not found.is_map)]):
        raise refusal("it shares loops with another stage. Inline before compute_at and cache_read.")
    if found.is_map and not found.is_plain_map:
        raise refusal("its loops have been changed. Inline it first.")
    if found.is_map:
        fused = [inlined(found, reader) for reader in readers]
    elif len(readers) == 1 and (joined := with_epilogue(found, readers[0])):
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


def attached(plan: Plan, stage: Stage, place: Place) -> Stage | str:
    """The stage inside a loop of another, or else the reason why it cannot go there."""
    host, around = plan[place.stage], [loop for _, loop in plan.path(place) if loop.extent > 1]
    if stage.computed_at or plan.guests(stage) or stage.prefetches:
        return "it already shares loops. Place the last stage's producers first, and then theirs."
    if plan.rank(host.name) <= plan.rank(stage.name):
        return f"{host.name!r} does not come after it."
    if host.loops[position_of(host, place.loop)].kind == "vector":
        return "that loop is a vector's lanes."
    own = [loop for loop in stage.loops if loop.extent > 1][: len(around)]
    extents = [[loop.extent for loop in loops] for loops in (own, around)]
    if extents[0] != extents[1] or any(loop.role != "spatial" or loop.kind == "vector" for loop in own):
        return f"its outer loops must be spatial, with extents {extents[1]}, and they have {extents[0]}."
    shared = frozenset(loop.var for loop in around)
    moved = stage.rewritten(build.substituter({a.var: b.at for a, b in zip(own, around, strict=True)}))
    hosts = [plan[name] for name in {each.stage for each, _ in plan.path(place)}]
    host_guards = [each.guard + (each.reduction.guard if each.reduction else ()) for each in hosts]
    if any(test.vars <= shared and test not in moved.guard for guard in host_guards for test in guard):
        return f"{host.name!r} skips some trips of the shared loops."
    for reader in plan.readers(stage):
        if not is_inside(plan, reader, place):
            if plan.rank(plan.root(reader).name) <= plan.rank(plan.root(host).name):
                return f"{reader.name!r} needs all of it sooner."
            continue
        pairs = [(put, read) for put in moved.writes for read in reader.reads if put.buffer == read.buffer]
        if not all(_covers(put, read, shared) for put, read in pairs):
            return f"in one trip of that loop, {reader.name!r} reads what other trips compute."
    return replace(moved, loops=tuple(loop for loop in stage.loops if loop not in own), computed_at=place)


@directive
def compute_at(plan: Plan, stage: str, host: str, loop: str, /) -> None:
    """Computes a stage inside a loop of a later one. Their loops down to there must have equal extents.

    for i: for k: m[i] = ...      compute_at("m", "y", "i")     for i:
    for i: for j: y[i, j] = ...                                   for k: m[i] = ...
                                                                  for j: y[i, j] = ...
    """
    moved = attached(plan, plan[stage], Place(host, loop))
    if isinstance(moved, str):
        raise Error(f"cannot compute {stage!r} at loop {loop!r} of {host!r}: {moved}")
    plan.put(moved)
