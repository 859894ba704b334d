"""Loops that are bound to the axes of a launch, and the one counter that each axis has."""

from collections.abc import Iterator, Mapping

from codegen.ir import build, index, stmt
from codegen.ir.expr import Var
from codegen.ir.stmt import GPU_AXES, THREAD_AXES, Block, For, If, Stmt, While

Bound = Mapping[str, Var]  # by axis


def counters(block: Block) -> dict[str, Var]:
    """For each axis in use, a counter that spans the longest loop on it."""
    loops = [each for each in stmt.walk(block) if isinstance(each, For) and each.kind in GPU_AXES]
    found = {}
    for axis in GPU_AXES:
        if own := [each for each in loops if each.kind == axis]:
            name = f"thread_{axis[-1]}" if axis in THREAD_AXES else own[0].var.name
            found[axis] = index.counter(name, axis, max(each.stop.span[1] for each in own))
    return found


def unify(block: Block) -> Block:
    """Makes all the loops on one axis count with the same variable."""
    whole = counters(block)

    def rule(each: Stmt) -> Block:
        if not isinstance(each, For) or each.kind not in whole:
            return (each,)
        var = index.counter(*whole[each.kind].key, each.stop.span[1])
        return stmt.loop(var, stmt.rewrite(each.body, build.substituter({each.var: var})), each.kind)

    return stmt.transform(block, rule)


def within(block: Block, around: Bound | None = None) -> Iterator[tuple[Stmt, Bound]]:
    """Every statement, with the innermost loop of each kind around it."""
    around = around or {}
    for each in block:
        yield each, around
        if isinstance(each, For):
            yield from within(each.body, {**around, each.kind: each.var})
        elif isinstance(each, While | If):
            yield from within(each.body + each.otherwise if isinstance(each, If) else each.body, around)


def hoist(block: Block) -> Block:
    """Leaves one loop on each axis, around everything. A shorter one becomes a test of the counter."""
    whole = counters(block)

    def rule(each: Stmt) -> Block:
        if not isinstance(each, For) or each.kind not in whole:
            return (each,)
        return stmt.when(whole[each.kind] < each.stop, each.body)

    block = stmt.transform(block, rule)
    for axis, var in reversed(whole.items()):
        block = stmt.loop(var, block, axis)
    return block
