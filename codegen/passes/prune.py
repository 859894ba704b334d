"""Drops the local values that nothing uses, as where a border's result turned out to be a constant."""

from codegen.ir import build, stmt
from codegen.ir.expr import Address, Buffer, Load, Var
from codegen.ir.stmt import Allocate, Block, Declare, Stmt, Store


def _sets(statement: Stmt, local: Buffer | Var) -> bool:
    return isinstance(statement, Store) and statement.buffer == local


def _is_used(local: Buffer | Var, block: Block) -> bool:
    return any(
        (node.buffer if isinstance(node, Load | Address) else node) == local
        for each in stmt.walk(block)
        if not _sets(each, local)
        for node in build.nodes(stmt.expressions(each))
    )


def _without(local: Buffer | Var, block: Block) -> Block:
    return prune(stmt.transform(block, lambda each: () if _sets(each, local) else (each,)))


def prune(block: Block) -> Block:
    rest: Block = ()
    for each in reversed(block):
        local = each.buffer if isinstance(each, Allocate) else each.var if isinstance(each, Declare) else None
        if local is None or _is_used(local, rest):
            rest = stmt.with_blocks(each, prune) + rest
        else:
            rest = _without(local, rest)
    return rest
