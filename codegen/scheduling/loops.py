"""Directives that reshape one stage's loops, or say how a loop runs."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace

from codegen.ir import build, index
from codegen.ir.expr import Expr, Var
from codegen.ir.stages import Loop, Stage, trips
from codegen.ir.types import INDEX
from codegen.scheduling.plan import Plan, directive, listed, position_of
from refimpl.errors import Error
from refimpl.graph.shapes import as_int

MAX_UNROLLED = 1024  # copies of one stage's body
FEW_VECTORS = 8  # a CPU's loop of no more is unrolled, so that what it accumulates can stay in registers
MAX_LANES = 64


def refusal(verb: str, stage: Stage, loop: str, reason: str) -> Error:
    return Error(f"cannot {verb} loop {loop!r} of {stage.name!r}: {reason}")


def pinned(plan: Plan, stage: Stage) -> int:
    """How many of the outer loops have something placed inside them, and so must stay as they are."""
    names = [guest.computed_at.loop for guest in plan.guests(stage) if guest.computed_at]
    names += [each.loop for each in stage.prefetches]
    if stage.reduction and stage.reduction.tile_at:
        names.append(stage.reduction.tile_at)
    return max((position_of(stage, name) + 1 for name in names), default=0)


def serial(verb: str, stage: Stage, loop: str) -> int:
    at = position_of(stage, loop)
    if stage.loops[at].kind != "serial":
        others = [each.name for each in stage.loops if each.kind == "serial"]
        raise refusal(
            verb, stage, loop, f"it is already {stage.loops[at].kind}. The serial loops are {listed(others)}."
        )
    return at


def outside_instruction(verb: str, stage: Stage, loop: str) -> int:
    at = position_of(stage, loop)
    if stage.loops[at].kind == "tensorized":
        others = listed(each.name for each in stage.loops if each.kind != "tensorized")
        raise refusal(verb, stage, loop, f"an instruction stands for it. The other loops are {others}.")
    return at


def _free(plan: Plan, verb: str, stage: Stage, loop: str) -> int:
    at = serial(verb, stage, loop)
    if at < pinned(plan, stage):
        free = listed(each.name for each in stage.loops[pinned(plan, stage) :])
        reason = f"something is placed inside it. Shape it before that. The loops that are free are {free}."
        raise refusal(verb, stage, loop, reason)
    return at


def _replaced(stage: Stage, at: int, values: Mapping[Var, Expr], new: Sequence[Loop]) -> Stage:
    """The stage with new loops in place of those that start at `at`, whose counters get the given values."""
    loops = (*stage.loops[:at], *new, *stage.loops[at + len(values) :])
    if len({loop.name for loop in loops}) < len(loops):
        raise Error(
            f"stage {stage.name!r} would have two loops of one name among {listed(x.name for x in new)}."
        )
    return stage.with_loops(loops, values)


def divided(plan: Plan, stage: Stage, loop: str, factor: int, names: tuple[str, str] | None = None) -> Stage:
    at = _free(plan, "split", stage, loop)
    old, factor = stage.loops[at], as_int(factor, f"the factor for loop {loop!r}", least=1)
    if factor > max(2 * old.extent, 1024):
        raise refusal(
            "split",
            stage,
            loop,
            f"the factor {factor} is far above its {old.extent} trips. Use 1 to {old.extent}.",
        )
    outer_name, inner_name = names or (f"{loop}_outer", f"{loop}_inner")
    outer = Loop.over(outer_name, f"{old.var.owner} {loop}", -(-old.extent // factor), old.role)
    inner = Loop.over(inner_name, outer.var.owner, factor, old.role)
    value = factor * outer.at + inner.at
    stage = _replaced(stage, at, {old.var: value}, [outer, inner])
    tail = (old.extent - 1 - value,) if old.extent % factor else ()
    if stage.reduction and old.role != "spatial":
        return replace(stage, reduction=replace(stage.reduction, guard=stage.reduction.guard + tail))
    return replace(stage, guard=stage.guard + tail)


def changed(stage: Stage, at: int, *, kind: str = "", role: str = "") -> Stage:
    old = stage.loops[at]
    new = replace(old, kind=kind or old.kind, role=role or old.role)
    return replace(stage, loops=(*stage.loops[:at], new, *stage.loops[at + 1 :]))


def independent(verb: str, stage: Stage, loop: str) -> int:
    at = serial(verb, stage, loop)
    if stage.loops[at].role == "reduce":
        others = " or ".join(repr(each.name) for each in stage.loops if each.role != "reduce")
        advice = f"Apply split_reduction first{f', or {verb} {others}' if others else ''}."
        raise refusal(verb, stage, loop, f"it is a reduction. {advice}")
    return at


@directive
def split(plan: Plan, stage: str, /, **factors: int) -> None:
    """Splits each named loop into `<name>_outer` and `<name>_inner`, whose extent is the factor.

    A factor need not divide the extent: the last trip is then cut short.

    Before:

        for i in 0..10:
          y[i] = -x[i]

    After `split("y", i=4)`:

        for i_outer in 0..3:
          for i_inner in 0..4:
            if 4 * i_outer + i_inner < 10:
              y[4 * i_outer + i_inner] = -x[4 * i_outer + i_inner]
    """
    for loop, factor in factors.items():
        plan.put(divided(plan, plan[stage], loop, factor))


def fused_name(loops: Sequence[str]) -> str:
    """A loop of vectors and its lanes give back the loop's own name."""
    return "_".join(name for at, name in enumerate(loops) if not at or name != f"{loops[at - 1]}_lane")


@directive
def fuse(plan: Plan, stage: str, /, *loops: str) -> None:
    """Joins neighbouring loops into one, named by their names joined with `_`.

    Before:

        for i in 0..3:
          for j in 0..5:
            y[i, j] = -x[i, j]

    After `fuse("y", "i", "j")`:

        for i_j in 0..15:
          let quotient = i_j / 5
          let rest = i_j % 5
          y[quotient, rest] = -x[quotient, rest]
    """
    found = plan[stage]
    places = [_free(plan, "fuse", found, loop) for loop in loops]
    if len(loops) < 2 or places != list(range(places[0], places[0] + len(places))):
        order = listed((loop.name for loop in found.loops), 32)
        raise Error(f"cannot fuse {listed(loops)} of {stage!r}: name two neighbours or more, of {order}.")
    old = found.loops[places[0] : places[-1] + 1]
    if len({loop.role for loop in old}) > 1:
        roles = dict.fromkeys(loop.role for loop in old)
        groups = " or among ".join(listed(x.name for x in found.loops if x.role == role) for role in roles)
        raise Error(
            f"cannot fuse {listed(loops)} of {stage!r}: only some of them belong to the reduction. "
            f"Fuse among {groups}."
        )
    new = Loop.over(fused_name(loops), f"{old[0].var.owner} fused", trips(old), old[0].role)
    values = index.reshaped([new.at], [new.extent], [loop.extent for loop in old])
    plan.put(_replaced(found, places[0], dict(zip((loop.var for loop in old), values, strict=True)), [new]))


@directive
def reorder(plan: Plan, stage: str, /, *loops: str) -> None:
    """Puts the named loops in the given order, outermost first. The others keep their places.

    Before:

        for i in 0..3:
          for j in 0..5:
            y[i, j] = -x[i, j]

    After `reorder("y", "j", "i")`:

        for j in 0..5:
          for i in 0..3:
            y[i, j] = -x[i, j]
    """
    found = plan[stage]
    places = [position_of(found, loop) for loop in loops]
    if len(set(places)) < len(places):
        raise Error(f"cannot reorder {stage!r}: {listed(loops)} names a loop twice.")
    order = list(found.loops)
    for place, source in zip(sorted(places), places, strict=True):
        order[place] = found.loops[source]
    for at, (old, new) in enumerate(zip(found.loops, order, strict=True)):
        if old != new and at < pinned(plan, found):
            raise refusal("move", found, old.name, "something is placed inside it. Reorder first.")
        if old != new and old.kind == "tensorized":
            raise refusal("move", found, old.name, "an instruction stands for it. Reorder before tensorize.")
        if old != new and old.kind == "vector":
            raise refusal(
                "move", found, old.name, "a vector's lanes stay innermost. Reorder before vectorize."
            )
    _check_term_order(found, order)
    plan.put(replace(found, loops=tuple(order)))


def _check_term_order(stage: Stage, order: Sequence[Loop]) -> None:
    old, new = (
        [x.name for x in loops if x.role == "reduce" and x.extent > 1] for loops in (stage.loops, order)
    )
    if old == new or not (reduction := stage.reduction) or reduction.any_order:
        return
    if not reduction.combiner.commutes([term.type for term in reduction.terms]):
        raise Error(
            f"cannot reorder {stage.name!r}: its terms in another order would give another result. "
            f"Keep {listed(old)} in that order or, for a sum, apply use_fma or split_reduction first."
        )


@directive
def unroll(plan: Plan, stage: str, /, *loops: str) -> None:
    """Has the C compiler unroll loops in full. The text keeps them as loops, under a pragma.

    Before:

        for i in 0..4:
          y[i] = -x[i]

    After `unroll("y", "i")`:

        unrolled for i in 0..4:
          y[i] = -x[i]
    """
    found = plan[stage]
    for loop in loops:
        found = changed(found, serial("unroll", found, loop), kind="unrolled")
        copies = trips(each for each in found.loops if each.kind == "unrolled")
        if copies > MAX_UNROLLED:
            reason = (
                f"that makes {copies} copies of the body, and the limit is {MAX_UNROLLED}. Split it first."
            )
            raise refusal("unroll", found, loop, reason)
    plan.put(found)


def native_lanes(plan: Plan, stage: Stage) -> int:
    """How many of the widest elements in a stage's inner loop fill one of the machine's vectors."""
    nodes = build.nodes(stage.terms or [each.value for each in stage.stores])
    data = [node for node in nodes if node.type != INDEX and node.vars and not index.tests_of(node)]
    return plan.machine.vector_bytes * 8 // max((node.type.bits for node in data), default=32)


@directive
def vectorize(plan: Plan, stage: str, loop: str, /, lanes: int | None = None) -> None:
    """Runs the innermost loop a vector at a time. By default `lanes` fill the machine's vector.

    The loop then counts vectors, and on the CPU is unrolled if they are few. Its lanes become `<name>_lane`.

    Before:

        for i in 0..256:
          y[i] = -x[i]

    After `vectorize("y", "i", lanes=4)`:

        for i in 0..64:
          vector for i_lane in 0..4:
            y[4 * i + i_lane] = -x[4 * i + i_lane]
    """
    found = plan[stage]
    at = independent("vectorize", found, loop)
    if found.routine:
        raise refusal("vectorize", found, loop, "the stage has loops of its own inside it. Use parallel.")
    if at != len(found.loops) - 1:
        inner = found.loops[-1]
        other = f", or vectorize {inner.name!r}" if inner.kind == "serial" and inner.role != "reduce" else ""
        raise refusal("vectorize", found, loop, f"{inner.name!r} is inside it. Reorder it innermost{other}.")
    extent = found.loops[at].extent
    if lanes is None:
        widest = native_lanes(plan, found)
        lanes = min(widest, max(widest // 4, 2, 2 ** math.ceil(math.log2(max(extent, 1)))))
    if as_int(lanes, "lanes", least=2) > MAX_LANES or lanes & (lanes - 1):
        raise refusal(
            "vectorize", found, loop, f"lanes must be a power of two up to {MAX_LANES}, not {lanes}."
        )
    found = changed(divided(plan, found, loop, lanes, (loop, f"{loop}_lane")), at + 1, kind="vector")
    plan.put(
        changed(found, at, kind="unrolled")
        if extent <= FEW_VECTORS * lanes and not plan.machine.is_gpu
        else found
    )


@directive
def parallel(plan: Plan, stage: str, /, *loops: str) -> None:
    """Shares the trips of loops among the CPU's threads. Neighbouring loops are shared as one.

    Before:

        for i in 0..64:
          y[i] = -x[i]

    After `parallel("y", "i")`:

        parallel for i in 0..64:
          y[i] = -x[i]
    """
    found = plan[stage]
    for loop in loops:
        if plan.machine.is_gpu:
            raise refusal("parallelize", found, loop, "parallel is for the CPU. On the GPU, use bind.")
        found = changed(found, independent("parallelize", found, loop), kind="parallel")
    plan.put(found)
