"""Directives on how a reduction accumulates. Only `split_reduction` and `use_fma` change any rounding."""

from dataclasses import replace

from codegen.ir.combiners import Fold
from codegen.ir.expr import Prim
from codegen.ir.stages import Reduction, Stage
from codegen.scheduling.loops import changed, divided, refusal
from codegen.scheduling.plan import Plan, directive, listed, position_of
from refimpl.errors import Error


def _reduction(verb: str, stage: Stage) -> Reduction:
    if stage.reduction is None:
        raise Error(f"cannot apply {verb} to {stage.name!r}: it is not a reduction.")
    return stage.reduction


@directive
def split_reduction(plan: Plan, stage: str, /, *loops: str, **factors: int) -> None:
    """Gives each trip of some reduction loops its own accumulator, and merges those at the end.

    Such a loop can be vectorized or run in parallel. `k=16` splits k first, and takes `k_inner`.

        for k in 0..64:      split_reduction("y", k=16)    for k_outer in 0..4:
          sum += x[k]                                        for k_inner in 0..16:
                                                               sum[k_inner] += x[16*k_outer + k_inner]
    """
    found = plan[stage]
    _reduction("split_reduction", found)
    for loop in (*loops, *factors):
        if found.loops[position_of(found, loop)].role != "reduce":
            legal = listed(each.name for each in found.loops if each.role == "reduce")
            raise refusal("split the reduction at", found, loop, f"its reduction loops are {legal}.")
        if loop in factors:
            found, loop = divided(plan, found, loop, factors[loop]), f"{loop}_inner"
        found = changed(found, position_of(found, loop), role="partial")
    reduction = _reduction("split_reduction", found)
    plan.put(replace(found, reduction=replace(reduction, any_order=isinstance(reduction.combiner, Fold))))


def is_sum_of_products(stage: Stage) -> bool:
    if not (reduction := stage.reduction) or reduction.combiner not in (Fold("add"), Fold("add", fused=True)):
        return False
    return isinstance(reduction.terms[0], Prim) and reduction.terms[0].op == "multiply"


@directive
def use_fma(plan: Plan, stage: str, /) -> None:
    """Adds each product of a float sum with one rounding in place of two.

    sum += a[k] * b[k]           use_fma("y")               sum = fma(a[k], b[k], sum)
    """
    reduction = _reduction("use_fma", plan[stage])
    if not is_sum_of_products(plan[stage]) or not reduction.terms[0].type.is_float:
        raise Error(f"cannot apply use_fma to {stage!r}: it is not a sum of float products.")
    plan.put(replace(plan[stage], reduction=replace(reduction, combiner=Fold("add", True), any_order=True)))


@directive
def accumulate_at(plan: Plan, stage: str, loop: str, /) -> None:
    """Inside a loop, holds in registers just the accumulators that one trip of it touches.

    This is for a reduction that is split into blocks, whose outer loop has many accumulators inside it.

        for k_outer:            accumulate_at("y", "i")     for k_outer:
          for i:                                              for i:
            for k_inner:                                        tile = sum[i]
              sum[i] += ...                                     for k_inner: tile += ...
                                                                sum[i] = tile
    """
    found = plan[stage]
    reduction, at = _reduction("accumulate_at", found), position_of(found, loop)
    if all(each.role == "spatial" for each in found.loops[: at + 1]):
        raise refusal("accumulate at", found, loop, "it is outside the reduction, which has its own tile.")
    if at == len(found.loops) - 1:
        raise refusal("accumulate at", found, loop, "there is no loop inside it.")
    plan.put(replace(found, reduction=replace(reduction, tile_at=loop)))
