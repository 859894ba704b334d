"""Decides where each array that a kernel allocates lives.

An array that each thread fills for itself is that thread's. One that threads fill together goes to their
registers if each reads back only its own part, and else to shared memory. What is too large for its place
goes to the workspace, in the scope "scratch".
"""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace

from codegen.ir import build, index, stmt
from codegen.ir.expr import Address, Buffer, Expr, Load
from codegen.ir.stmt import THREAD_AXES, Allocate, Block, Stmt, Store
from codegen.passes.gpu import axes
from codegen.passes.gpu.axes import Bound
from codegen.scheduling.machines import GPU
from refimpl.errors import Error

SHARED_BYTES = 48 * 1024  # of a block's static arrays
At = tuple[Expr, ...]
Move = tuple[Buffer, Callable[[At], At]]
Access = tuple[At, Bound]


def shared_bytes(buffer: Buffer) -> int:
    return -(-buffer.bytes // GPU.vector_bytes) * GPU.vector_bytes


def moved(block: Block, moves: dict[Buffer, Move]) -> Block:
    """Replaces buffers, and the indices of each access to them."""

    def access(node: Expr) -> Expr:
        if not isinstance(node, Load | Address) or node.buffer not in moves:
            return node
        new, place = moves[node.buffer]
        if isinstance(node, Address):
            return Address(new, place(node.indices))
        return build.load(new, place(node.indices), node.guard, node.fill)

    def allocation(each: Stmt) -> Block:
        is_moved = isinstance(each, Allocate) and each.buffer in moves
        return (Allocate(moves[each.buffer][0]) if isinstance(each, Allocate) and is_moved else each,)

    return stmt.transform(stmt.rewrite(block, build.rewriter(access)), allocation) if moves else block


def _dealt(accesses: Sequence[Access], axis: str) -> tuple[int, int, int] | None:
    """A dimension that is dealt out in turn to an axis's threads, the run of each, and their number."""
    at, around = accesses[0]
    thread = around.get(axis)
    if thread is None or any(other.get(axis) is not thread for _, other in accesses):
        return None
    count = thread.span[1] + 1
    for dimension, each in enumerate(at):
        run = index.stride(each, thread) or 0
        if run > 0 and all(other[dimension] // run % count is thread for other, _ in accesses):
            return dimension, run, count
    return None


def _private(buffer: Buffer, accesses: Sequence[Access], writers: Sequence[str]) -> Move | None:
    """Each thread's own part of a buffer, if it touches no other."""
    found = [_dealt(accesses, axis) for axis in writers]
    deals = {deal[0]: deal[1:] for deal in found if deal}
    if len(deals) < len(writers):
        return None
    sizes: list[int] = []
    for dimension, size in enumerate(buffer.shape):
        run, count = deals.get(dimension, (1, 1))
        sizes += -(-size // (run * count)), run

    def place(at: At) -> At:
        parts: list[Expr] = []
        for dimension, each in enumerate(at):
            run, count = deals.get(dimension, (1, 1))
            parts += each // (run * count), each % run
        return tuple(part for part, size in zip(parts, sizes, strict=True) if size > 1)

    return replace(buffer, shape=tuple(size for size in sizes if size > 1), scope="register", order=()), place


def copies(buffer: Buffer, scope: str, counters: Sequence[Expr], count: int = 0) -> Move:
    """A buffer with a copy for each value of some counters, or `count` for each."""
    order = buffer.order and (*range(len(counters)), *(len(counters) + axis for axis in buffer.order))
    shape = (*(count or each.span[1] + 1 for each in counters), *buffer.shape)
    return replace(buffer, shape=shape, scope=scope, order=order), lambda at: (*counters, *at)


def place_buffers(block: Block) -> Block:
    accesses: dict[Buffer, list[Access]] = defaultdict(list)
    writers: dict[Buffer, set[str]] = defaultdict(set)
    allocated: dict[Buffer, Bound] = {}
    for each, around in axes.within(block):
        for read in build.loads(stmt.expressions(each)):
            accesses[read.buffer].append((read.indices, around))
        if isinstance(each, Store):
            writers[each.buffer] |= around.keys()
        if isinstance(each, Allocate) and each.buffer.scope in ("local", "shared"):
            allocated[each.buffer] = around

    blocks = [var for axis, var in axes.counters(block).items() if axis not in THREAD_AXES]
    moves: dict[Buffer, Move] = {}
    room = SHARED_BYTES
    for buffer in sorted(allocated, key=lambda buffer: (buffer.scope != "shared", buffer.bytes)):
        outside = [allocated[buffer][axis] for axis in reversed(THREAD_AXES) if axis in allocated[buffer]]
        together = [axis for axis in THREAD_AXES if axis in writers[buffer] - allocated[buffer].keys()]
        own = _private(buffer, accesses[buffer], together) if buffer.scope == "local" else None
        shared = copies(buffer, "shared", outside)
        if own and own[0].bytes <= GPU.stack_bytes:
            moves[buffer] = own
        elif (together or buffer.scope == "shared") and shared_bytes(shared[0]) <= room:
            moves[buffer] = shared
            room -= shared_bytes(shared[0])
        elif buffer.scope == "local":
            moves[buffer] = copies(buffer, "scratch", blocks + outside)
        else:
            raise Error(
                f"{buffer.name!r} needs {shared[0].bytes} bytes of shared memory, and {room} of a block's "
                f"{SHARED_BYTES} are left. Use smaller tiles, or cache inside a deeper loop."
            )
    block = moved(block, moves)
    spilled = [allocated[old] for old, (new, _) in moves.items() if new.scope == "scratch"]
    for var in blocks:  # a block's own scratch needs the block's counter, also outside the loop that has it
        if any(var.owner not in around for around in spilled):
            block = stmt.loop(var, block, var.owner)
    return block
