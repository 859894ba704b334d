"""A user's formula in the IR, and the stages that it lowers to."""

from collections.abc import Sequence
from dataclasses import dataclass

from codegen.ir import build
from codegen.ir.combiners import Combiner
from codegen.ir.expr import Buffer, Expr, Load, Var
from codegen.ir.stages import Loop
from codegen.lower.lowering import At, Lowering, Tensor, counters, lowers
from refimpl.graph.custom import COMPUTE


@dataclass(frozen=True)
class Reduced:
    """A reduction in a formula. `results` stand for its parts, which depend on the `outer` loops."""

    results: tuple[Var, ...]
    combiner: Combiner
    outer: tuple[Loop, ...]
    loops: tuple[Loop, ...]
    terms: tuple[Expr, ...]


@dataclass(frozen=True, repr=False)
class Formula:
    """It reads `operands` in place of the node's inputs. Inner reductions come first."""

    operands: tuple[Buffer, ...]
    loops: tuple[Loop, ...]
    reductions: tuple[Reduced, ...]
    value: Expr

    def __repr__(self) -> str:
        return f"<over {', '.join(loop.name for loop in self.loops) or 'no axes'}>"


@lowers(COMPUTE)
def _compute(to: Lowering) -> None:
    """The formula as it was written. Each reduction is a stage, and one around all others is the last."""
    formula: Formula = to.attrs["formula"].body
    tensors = dict(zip(formula.operands, to.inputs, strict=True))
    stored: dict[Var, Expr] = {}

    def read(node: Expr) -> Expr:
        if isinstance(node, Load) and node.buffer in tensors:
            return build.guarded(to.raw(tensors[node.buffer], node.indices), node.guard, node.fill)
        return node

    def placed(value: Expr, old: Sequence[Loop], new: At, results: dict[Var, Expr]) -> Expr:
        moved = dict(zip((loop.var for loop in old), new, strict=True))
        return build.substituter(moved)(build.substituter(results)(build.rewriter(read)(value)))

    def own(tensor: Tensor, loops: Sequence[Loop], role: str) -> tuple[Loop, ...]:
        return tuple(Loop.over(loop.name, tensor.name, loop.extent, role) for loop in loops)

    def reduce(each: Reduced, outer: Sequence[Loop], finishes: dict[Tensor, Expr]) -> None:
        first = next(iter(finishes))
        spatial, inner = own(first, outer, "spatial"), own(first, each.loops, "reduce")
        at = counters(spatial)
        terms = [placed(x, (*outer, *each.loops), counters(spatial + inner), stored) for x in each.terms]

        def finished(*totals: Expr) -> list[Expr]:
            results = stored | dict(zip(each.results, totals, strict=True))
            return [placed(finish, outer, at, results) for finish in finishes.values()]

        to.reduce_several(list(finishes), spatial + inner, at, each.combiner, terms, finished)

    moving = {loop for loop in formula.loops if loop.extent > 1}
    used = formula.value.vars.union(*(term.vars for each in formula.reductions for term in each.terms))
    for each in formula.reductions:
        if each is formula.reductions[-1] and moving <= set(each.outer):
            return reduce(each, formula.loops, {to.result: formula.value})
        parts = [result for result in each.results if result in used] or each.results[:1]
        tables = {x: to.temporary(x.name, [loop.extent for loop in each.outer], x.type) for x in parts}
        reduce(each, each.outer, {table: result for result, table in tables.items()})
        stored |= {result: table[counters(each.outer)] for result, table in tables.items()}
    names = [loop.name for loop in formula.loops]
    to.map(to.result, lambda at: placed(formula.value, formula.loops, at, stored), names)
