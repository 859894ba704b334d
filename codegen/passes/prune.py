"""Drops the local values that nothing uses, as where a border's result turned out to be a constant."""

from itertools import takewhile
from typing import TypeAlias

from codegen.ir import build, stmt
from codegen.ir.expr import Address, Buffer, Load, Var
from codegen.ir.stmt import Allocate, Block, Declare, For, If, Stmt, Store, While

Key: TypeAlias = tuple[str, ...]


def _introduced(each: Stmt) -> Key | None:
    return (
        each.buffer.key if isinstance(each, Allocate) else each.var.key if isinstance(each, Declare) else None
    )


def _scope(key: Key, block: Block) -> Block:
    """The start of a block, up to where a copy of the code brings in its own local of that name."""
    return tuple(takewhile(lambda each: _introduced(each) != key, block))


def _sets(each: Stmt, key: Key) -> bool:
    return isinstance(each, Store) and each.buffer.key == key


def _uses(each: Stmt, key: Key) -> bool:
    nodes = [] if _sets(each, key) else build.nodes(stmt.expressions(each))
    named = (node.buffer if isinstance(node, Load | Address) else node for node in nodes)
    if any(isinstance(one, Var | Buffer) and one.key == key for one in named):
        return True
    blocks = [each.body] if isinstance(each, For | While) else []
    blocks += [each.body, each.otherwise] if isinstance(each, If) else []
    return any(_uses(inner, key) for block in blocks for inner in _scope(key, block))


def _without(key: Key, block: Block) -> Block:
    scope = _scope(key, block)
    kept = (each for each in scope if not _sets(each, key))
    inner = (new for each in kept for new in stmt.with_blocks(each, lambda body: _without(key, body)))
    return (*inner, *block[len(scope) :])


def prune(block: Block) -> Block:
    rest: Block = ()
    for each in reversed(block):
        key = _introduced(each)
        if key is None or any(_uses(later, key) for later in _scope(key, rest)):
            rest = stmt.with_blocks(each, prune) + rest
        else:
            rest = prune(_without(key, rest))
    return rest
