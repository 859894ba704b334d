"""Directives on how a reduction accumulates. `split_reduction` and `use_fma` change its rounding."""

import itertools
from dataclasses import replace

from codegen.ir import build
from codegen.ir.combiners import Best, Combine, Fold
from codegen.ir.expr import Prim, Var
from codegen.ir.stages import Reduction, Stage
from codegen.scheduling.loops import changed, divided, outside_instruction, pinned, refusal
from codegen.scheduling.plan import Plan, directive, listed, position_of
from codegen.scheduling.zero_points import with_fused_zero_point
from refimpl.errors import Error


def _reduction(plan: Plan, verb: str, stage: Stage) -> Reduction:
    if stage.reduction is None:
        legal = listed(name for name in plan.names if plan[name].reduction)
        raise Error(f"cannot apply {verb} to {stage.name!r}: it is not a reduction. Those that are: {legal}.")
    return stage.reduction


def _is_joined_at(host: Stage, guest: Stage, loop: str) -> bool:
    place = guest.computed_at if guest.reduction and guest.reduction.joined else None
    return place is not None and position_of(host, loop) <= position_of(host, place.loop)


@directive
def split_reduction(plan: Plan, stage: str, /, *loops: str, **factors: int) -> None:
    """Gives each trip of some reduction loops its own accumulator, and merges those at the end.

    Such a loop can be vectorized or run in parallel. `k=16` splits k first, and takes `k_inner`.
    From then on `reorder` may put the terms of a sum in any order. With no loop named, that is all it does.

    Before:

        register sum: float32
        sum = 0.0
        for k in 0..64:
          sum = sum + x[k]
        y = sum

    After `split_reduction("y", k=4)`:

        register sum: float32[4]
        for k_inner in 0..4:
          sum[k_inner] = 0.0
        for k_outer in 0..16:
          for k_inner in 0..4:
            sum[k_inner] = sum[k_inner] + x[4 * k_outer + k_inner]
        ...
        for k_inner in 0..4:
          sum_merged = sum_merged + sum[k_inner]
        y = sum_merged
    """
    found = plan[stage]
    _reduction(plan, "split_reduction", found)
    if found.keeps_order:
        raise Error(
            f"cannot apply split_reduction to {stage!r}: its terms must be taken in order. If its function "
            "is associative and commutative, give codegen.reduce any_order=True."
        )
    for loop in (*loops, *factors):
        if found.loops[outside_instruction("split the reduction at", found, loop)].role != "reduce":
            legal = listed(each.name for each in found.loops if each.role == "reduce")
            raise refusal("split the reduction at", found, loop, f"its reduction loops are {legal}.")
        if any(_is_joined_at(found, guest, loop) for guest in plan.guests(found)):
            raise refusal(
                "split the reduction at", found, loop, "another reduction shares it. Split a loop inside."
            )
        if loop in factors:
            found, loop = divided(plan, found, loop, factors[loop]), f"{loop}_inner"
        found = changed(found, position_of(found, loop), role="partial")
    reduction = _reduction(plan, "split_reduction", found)
    plan.put(replace(found, reduction=replace(reduction, any_order=not isinstance(reduction.combiner, Best))))


def is_sum_of_products(stage: Stage) -> bool:
    if not (reduction := stage.reduction) or reduction.combiner not in (Fold("add"), Fold("add", fused=True)):
        return False
    return isinstance(reduction.terms[0], Prim) and reduction.terms[0].op == "multiply"


@directive
def use_fma(plan: Plan, stage: str, /) -> None:
    """Adds each product of a float sum with one rounding in place of two.

    On a CPU, a weight's zero point and scale become one multiply-add too, where that is exact.

    Before:

        ...
        for k in 0..8:
          sum = sum + a[k] * b[k]
        y = sum

    After `use_fma("y")`:

        ...
        for k in 0..8:
          sum = fma(a[k], b[k], sum)
        y = sum
    """
    reduction = _reduction(plan, "use_fma", plan[stage])
    if not is_sum_of_products(plan[stage]) or not reduction.terms[0].type.is_float:
        raise Error(
            f"cannot apply use_fma to {stage!r}: it is not a sum of float products. "
            "If another stage makes the products, inline it first."
        )
    if plan.machine.has_fma and not plan.machine.is_gpu:
        (term,) = reduction.terms
        factors = [with_fused_zero_point(plan, each) for each in term.children]
        reduction = replace(reduction, terms=(build.rebuilt(term, factors),))
    plan.put(replace(plan[stage], reduction=replace(reduction, combiner=Fold("add", True), any_order=True)))


@directive
def accumulate_at(plan: Plan, stage: str, loop: str, /) -> None:
    """Inside a loop, holds in registers just the accumulators that one trip of it touches.

    This is for a reduction that is split into blocks, whose outer loop has many accumulators inside it.

    Before:

        ...
        for k_outer in 0..8:
          for i in 0..4:
            for k_inner in 0..8:
              sum[i] = sum[i] + x[i, 8 * k_outer + k_inner]
        ...

    After `accumulate_at("y", "i")`:

        ...
        for k_outer in 0..8:
          for i in 0..4:
            register sum_tile: float32
            sum_tile = sum[i]
            for k_inner in 0..8:
              sum_tile = sum_tile + x[i, 8 * k_outer + k_inner]
            sum[i] = sum_tile
        ...
    """
    found = plan[stage]
    reduction, at = (
        _reduction(plan, "accumulate_at", found),
        outside_instruction("accumulate at", found, loop),
    )
    legal = [each.name for each in itertools.dropwhile(lambda x: x.role == "spatial", found.loops[:-1])]
    if loop not in legal:
        reason = (
            "there is no loop inside it"
            if at == len(found.loops) - 1
            else "it is outside the reduction, which has its own tile"
        )
        advice = (
            f"Use one of {listed(legal)}"
            if legal
            else "Split the reduction's loop, and reorder its outer part outward"
        )
        raise refusal("accumulate at", found, loop, f"{reason}. {advice}.")
    plan.put(replace(found, reduction=replace(reduction, tile_at=loop)))


def _against_joining(plan: Plan, first: Stage, second: Stage) -> str:
    for each in first, second:
        combiner = each.reduction and each.reduction.combiner
        if not isinstance(combiner, Fold) or combiner.fused:
            return f"{each.name!r} is not a plain sum, maximum or minimum. Use compute_at."
        is_shaped = each.axes or any(x.kind != "serial" or x.role == "partial" for x in each.loops)
        if is_shaped or each.computed_at or each.prefetches or pinned(plan, each):
            return f"{each.name!r} is already scheduled. Join them first."
    shapes = [[(loop.extent, loop.role) for loop in each.loops] for each in (first, second)]
    if first is second or shapes[0] != shapes[1] or first.tests or second.tests:
        return "they must be two stages with the same loops, which skip no terms. Use compute_at."
    makers = [plan.root(each).name for each in plan.writers(read.buffer for read in second.reads)]
    if late := [name for name in makers if plan.rank(name) >= plan.rank(first.name)]:
        return f"{second.name!r} needs {listed(late)} first."
    return "" if plan.is_adjacent(first.name, second.name) else "a loop or a branch lies between them."


def can_join(plan: Plan, first: str, second: str) -> bool:
    return not _against_joining(plan, plan[first], plan[second])


@directive
def join_reductions(plan: Plan, stage: str, other: str, /) -> None:
    """Makes one stage of two reductions with the same loops, which then read their tensor in one pass.

    It has the name of the one that comes first.

    Before:

        ...
        for k in 0..8:
          minimum = minimum(minimum, x[k])
        ...
        for k in 0..8:
          maximum = maximum(maximum, x[k])
        ...

    After `join_reductions("low", "high")`:

        ...
        for k in 0..8:
          ...
          minimum = new_minimum
          maximum = new_maximum
        low = minimum
        high = maximum
        ...
    """
    first, second = sorted((plan[stage], plan[other]), key=lambda each: plan.rank(each.name))
    if reason := _against_joining(plan, first, second):
        raise Error(f"cannot join {stage!r} and {other!r}: {reason}")
    one, two = (_reduction(plan, "join_reductions", each) for each in (first, second))
    (old,), (kept,) = two.results, one.results
    new = Var(old.name + "_2" * (old.name == kept.name), kept.owner, old.type, old.span)
    values = {theirs.var: ours.at for theirs, ours in zip(second.loops, first.loops, strict=True)}
    moved = second.rewritten(build.substituter(values | {old: new}))
    folds = [each.combiner for each in (one, two) if isinstance(each.combiner, Fold)]
    plan.remove(second.name)
    joined = Reduction(Combine.of_folds(folds, (kept, new)), first.terms + moved.terms, (kept, new))
    notes = tuple(dict.fromkeys(first.notes + second.notes))
    plan.put(replace(first, stores=first.stores + moved.stores, reduction=joined, notes=notes))
