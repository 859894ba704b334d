"""Orders the threads of a block.

All threads run what stands outside the loops on their axis, each with its own registers. Memory that they
have in common is written there by the first thread alone, and barriers part its writes from its reads.
"""

from dataclasses import replace
from functools import partial

from codegen.ir import build, index, stmt
from codegen.ir.expr import Address, Buffer, Expr, Load, Prim, Var
from codegen.ir.stmt import THREAD_AXES, Allocate, Block, Call, Comment, For, If, Stmt, Store
from codegen.passes.gpu import axes

BARRIER = Call("__syncthreads", ())
Touches = frozenset[tuple[Buffer, bool]]  # True for a write


def _is_common(buffer: Buffer) -> bool:
    return buffer.scope != "register"


def _threads(block: Block) -> dict[str, Var]:
    return {axis: var for axis, var in axes.counters(block).items() if axis in THREAD_AXES}


def _with_one_writer(block: Block, unbound: dict[str, Var]) -> Block:
    if not unbound:
        return block
    result: list[Stmt] = []
    stores: Block = ()  # those just before, which share one test
    for each in block:
        written, idle = stmt.written((each,)), []
        if written and all(map(_is_common, written)):
            idle = [axis for axis in unbound if axis not in _threads((each,))]
        taken = [*idle, each.kind] if isinstance(each, For) else idle
        left = {axis: var for axis, var in unbound.items() if axis not in taken}
        body = stmt.with_blocks(each, partial(_with_one_writer, unbound=left))
        if idle and isinstance(each, Store) and stores:
            result.pop()
            body = stores + body
        stores = body if idle and isinstance(each, Store) else ()
        for axis in idle:
            body = (For(index.counter(*unbound[axis].key, 1), index.number(0), index.number(1), body, axis),)
        result += body
    return tuple(result)


def reads(each: Stmt) -> list[Buffer]:
    roots = (*each.indices, each.value) if isinstance(each, Store) else stmt.expressions(each)
    sources = each.args[1:] if isinstance(each, Call) else ()
    return [read.buffer for read in (*build.loads(roots), *sources) if isinstance(read, Load | Address)]


def _own_touches(each: Stmt) -> Touches:
    found = [(buffer, False) for buffer in reads(each)]
    found += [(each.buffer, True)] if isinstance(each, Store) else []
    return frozenset(touch for touch in found if _is_common(touch[0]))


def _clash(first: Touches, second: Touches) -> bool:
    """Two writes never do: a stage writes each element once, or reads it in between."""
    return any((buffer, not writes) in first for buffer, writes in second)


def _with_barriers(block: Block, unbound: frozenset[str], since: Touches) -> tuple[Block, Touches]:
    """`since` is what has been touched since the last barrier. Gives the same for the block's end."""
    result: list[Stmt] = []
    for each in block:
        now = frozenset().union(*map(_own_touches, stmt.walk((each,))))
        inner = unbound - {each.kind} if isinstance(each, For) else unbound
        needs_own = bool(inner) and _clash(now, now)
        repeats = isinstance(each, For) and each.kind not in stmt.GPU_AXES
        if _clash(since, _own_touches(each) if needs_own and repeats else now):
            result.insert(len(result) - (bool(result) and isinstance(result[-1], Comment)), BARRIER)
            since = frozenset()
        if not (isinstance(each, For | If) and needs_own):
            result.append(each)
            since |= now
            continue
        since |= _own_touches(each)
        body, after = _with_barriers(each.body, inner, since)
        if isinstance(each, If):
            otherwise, other = _with_barriers(each.otherwise, inner, since)
            result.append(If(each.condition, body, otherwise))
            since = after | other
            continue
        if repeats:  # a trip follows the end of the one before
            body, after = _with_barriers(each.body, inner, since | after)
        result.append(replace(each, body=body))
        since = after if (each.stop - each.start).span[0] > 0 else since | after
    return tuple(result), since


def synchronise(block: Block) -> Block:
    threads = _threads(block)
    if not threads:
        return block
    return _with_barriers(_with_one_writer(block, threads), frozenset(threads), frozenset())[0]


def _has_barrier(each: Stmt) -> bool:
    return BARRIER in stmt.walk((each,))


def _has_shuffle(each: Stmt) -> bool:
    return any(isinstance(node, Prim) and node.op == "exchange" for node in stmt.nodes((each,)))


def _guarded(condition: Expr, block: Block, inner: set[Buffer], ready: set[Buffer]) -> Block:
    """A block under a condition that leaves out its barriers and shuffles.

    Of the registers allocated `inner` to the condition, those that are `ready` are set in every thread, so
    that no shuffle moves an unset value.
    """
    result: list[Stmt] = []
    for each in block:
        written = stmt.written((each,))
        sources = {buffer for part in stmt.walk((each,)) for buffer in reads(part)}
        if isinstance(each, Allocate) and not _is_common(each.buffer):
            inner.add(each.buffer)
        if isinstance(each, Allocate | Comment) or each == BARRIER:
            result.append(each)
        elif not _has_barrier(each) and written and written <= inner and sources <= ready:
            ready |= written
            result.append(each)
        elif _has_barrier(each) or _has_shuffle(each):
            result += stmt.with_blocks(each, partial(_guarded, condition, inner=inner, ready=ready))
        elif result and isinstance(last := result[-1], If) and last.condition is condition:
            result[-1] = replace(last, body=(*last.body, each))
        else:
            result.append(If(condition, (each,)))
    return tuple(result)


def converge(block: Block) -> Block:
    """Moves each test of a thread's counter inward, until it keeps no thread from a barrier or a shuffle."""

    def rule(each: Stmt) -> Block:
        if not isinstance(each, If) or not any(var.owner in THREAD_AXES for var in each.condition.vars):
            return (each,)
        if not (_has_barrier(each) or _has_shuffle(each)):
            return (each,)
        arms = (each.condition, each.body), (~each.condition, each.otherwise)
        return tuple(new for condition, body in arms for new in _guarded(condition, body, set(), set()))

    return stmt.transform(block, rule)
