"""Writes each fold over a vector's lanes as a chain of scalar steps, for a dialect that has no vectors."""

import functools

from codegen.ir import build, index, stmt
from codegen.ir.expr import Expr, Prim, Var
from codegen.ir.stmt import Block


def expand_folds(block: Block) -> Block:
    def rule(node: Expr) -> Expr:
        match node:
            case Prim(op, (value, Var() as lane)) if op.startswith("fold_"):
                numbers = map(index.number, range(lane.span[1] + 1))
                lanes = [build.substituter({lane: number})(value) for number in numbers]
                return functools.reduce(functools.partial(build.prim, op.removeprefix("fold_")), lanes)
        return node

    return stmt.rewrite(block, build.rewriter(rule))
