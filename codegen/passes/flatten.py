"""Turns each access's indices into one offset. Arrays in registers keep their axes."""

from dataclasses import replace

from codegen.ir import build, index, stmt
from codegen.ir.expr import Buffer, Expr, Load
from codegen.ir.stmt import Block


def flattened(buffer: Buffer) -> Buffer:
    return replace(buffer, shape=(buffer.size,), order=())


def flatten(block: Block) -> Block:
    def rule(node: Expr) -> Expr:
        if isinstance(node, Load) and node.buffer.scope != "register":
            return build.load(
                flattened(node.buffer), [index.flat(node.buffer, node.indices)], node.guard, node.fill
            )
        return node

    return stmt.rewrite(block, build.rewriter(rule))
