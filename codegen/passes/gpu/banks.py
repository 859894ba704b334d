"""Pads the rows of shared arrays, where that keeps the threads of a warp out of each other's banks."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from codegen.ir import build, index, stmt
from codegen.ir.expr import Address, Buffer, Expr
from codegen.ir.lanes import is_wide
from codegen.ir.stmt import THREAD_AXES, WARP, Allocate, Block
from codegen.ir.types import Type
from codegen.passes.gpu import axes
from codegen.passes.gpu.buffers import SHARED_BYTES, At, Move, moved, shared_bytes

BANKS, BANK_BYTES = 32, 4


@dataclass(frozen=True)
class Request:
    """An access as the first warp makes it, in the first trip of every loop."""

    buffer: Buffer
    offsets: tuple[int, ...]  # of each thread's first element
    lanes: int

    def ways(self, row: int = 1, pad: int = 0) -> int:
        """The most words that one bank must serve at once, with `pad` elements after every `row`."""
        size = Type(self.buffer.dtype).bits // 8
        starts = [(at + at // row * pad) * size // BANK_BYTES for at in self.offsets]
        words = max(self.lanes * size // BANK_BYTES, 1)
        together = max(BANKS // words, 1)  # wide accesses are served a part of the warp at a time
        turns = [set(starts[at : at + together]) for at in range(0, len(starts), together)]
        return max(max(Counter(start % BANKS for start in turn).values()) for turn in turns)


def requests(block: Block) -> Iterator[Request]:
    """The accesses to shared memory whose indices depend on no data."""
    counters = axes.counters(block)
    sizes = [counters[axis].span[1] + 1 if axis in counters else 1 for axis in THREAD_AXES]
    threads = [
        {axis: thread // math.prod(sizes[:at]) % sizes[at] for at, axis in enumerate(THREAD_AXES)}
        for thread in range(min(WARP, math.prod(sizes)))
    ]

    def offset(position: Expr, thread: dict[str, int]) -> int:
        values = {var: index.number(thread.get(var.owner, var.span[0])) for var in position.vars}
        return build.substituter(values)(position).span[0]

    for each, around in axes.within(block):
        for access in build.loads(stmt.expressions(each)):
            if access.buffer.scope == "shared" and not build.loads(access.indices):
                position, lane = index.flat(access.buffer, access.indices), around.get("vector")
                lanes = lane.span[1] + 1 if lane and is_wide(access, lane) else 1
                yield Request(access.buffer, tuple(offset(position, thread) for thread in threads), lanes)


def _padded(buffer: Buffer, own: Sequence[Request]) -> Move | None:
    """With the least padding that leaves the fewest conflicts. Vectors stay aligned."""
    word = BANK_BYTES * 8 // Type(buffer.dtype).bits
    unit = max([word, *(each.lanes for each in own)])
    rows = [row for row in buffer.strides if row % unit == 0 and row < buffer.size]
    choices = [
        (row, unit << more) for more in range(BANKS.bit_length()) for row in rows if unit << more < row
    ]
    row, pad = min(
        [(1, 0), *choices], key=lambda way: (sum(each.ways(*way) for each in own), way[1], -way[0])
    )
    if not pad:
        return None

    def place(at: At) -> At:
        pairs = list(zip(at, buffer.strides, strict=True))
        outer = index.combine((each, stride // row) for each, stride in pairs if stride >= row)
        return outer, index.combine((each, stride) for each, stride in pairs if stride < row)

    return replace(buffer, shape=(buffer.size // row, row + pad), order=()), place


def pad_rows(block: Block) -> Block:
    shared = [x.buffer for x in stmt.walk(block) if isinstance(x, Allocate) and x.buffer.scope == "shared"]
    if all(len(buffer.shape) < 2 for buffer in shared):
        return block
    found = list(requests(block))
    swizzled = {node.buffer for node in stmt.nodes(block) if isinstance(node, Address)}
    moves = {
        buffer: move
        for buffer in shared
        if buffer not in swizzled and (move := _padded(buffer, [x for x in found if x.buffer == buffer]))
    }
    total = sum(shared_bytes(moves[buffer][0] if buffer in moves else buffer) for buffer in shared)
    return moved(block, moves) if total <= SHARED_BYTES else block
