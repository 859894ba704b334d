"""What a score's formula says of the keys that are masked, whatever the product in it comes to."""

import math

import numpy as np

from codegen.ir import build, index
from codegen.ir.expr import Const, Expr, Guard, Prim, Var
from codegen.ir.types import Type
from codegen.scheduling.attention.formulas import folded, is_rounding

# A score so far below its row's peak has the weight 0, in float64 too.
VANISHES = 1024
# What an unmasked score is taken to stay below, as a share of the greatest number. Adding that much to the
# least number, which many models mask with, leaves it as it is.
_UNMASKED = 2.0**-28


def is_nothing(node: Expr) -> bool:
    return isinstance(node, Const) and node.value == -math.inf


def ceiling(score: Expr, product: Var) -> Expr:
    """A formula without the product, which the score exceeds by no more than its roundings."""
    type = product.type
    unmasked = build.const(float(np.finfo(type.dtype).max) * _UNMASKED, type)
    found: dict[Expr, Expr] = {}
    for node in build.nodes([score]):
        if node.type.is_float:
            found[node] = unmasked if product in node.vars else build.cast(node, type)
        match node:
            case Prim("cast", (a,)) if is_rounding(node):
                found[node] = found[a]
            case Prim("add", (a, b)) if node in found:
                found[node] = next(filter(is_nothing, (found[a], found[b])), found[a] + found[b])
            case Prim("subtract", (a, b)) if node in found and product not in b.vars:
                found[node] = found[a] if is_nothing(found[a]) else found[a] - build.cast(b, type)
            case Prim("multiply" | "divide" as op, (a, Const(by))) if node in found and 0 < by < math.inf:
                found[node] = unmasked if found[a] is unmasked else build.prim(op, found[a], by)
            case Prim("select", (condition, a, b)) if node in found and product not in condition.vars:
                found[node] = build.select(condition, found[a], found[b])
    return folded(found[score])


def assuming(formula: Expr, tests: Guard) -> Expr:
    """A formula for where some tests hold."""
    known = {test: index.number(0) for test in tests} | {-1 - test: index.number(-1) for test in tests}

    def rule(node: Expr) -> Expr:
        own = index.tests_of(node)
        return index.inside(known.get(test, test) for test in own) if own else node

    return folded(build.rewriter(rule)(formula))


def needed_tests(score: Expr, product: Var, query: Var, key: Var) -> Guard:
    """Tests on positions, each of which makes the score -inf where it fails."""
    found = [x for node in build.nodes([score]) for test in index.tests_of(node) for x in (test, -1 - test)]
    return tuple(
        test
        for test in dict.fromkeys(found)
        if index.stride(test, key) and index.stride(test, query) is not None and not build.loads([test])
        if is_nothing(ceiling(assuming(score, (-1 - test,)), product))
    )


def floor_under(peak: Expr) -> Expr:
    """A score whose ceiling is no higher has the weight 0. Before a row's first score, this is -inf."""
    return peak - build.prim("abs", peak) - VANISHES


def is_addend(mask: Expr, score: Expr, type: Type) -> bool:
    """Whether the score is -inf or NaN wherever the mask is -inf."""
    marked = Var("mask", "addend", mask.type, (0, 0))
    score = build.rewriter(lambda node: marked if node is mask else node)(score)
    without = build.substituter({marked: build.const(-math.inf, mask.type)})(score)
    return is_nothing(ceiling(without, Var("none", "addend", type, (0, 0))))
