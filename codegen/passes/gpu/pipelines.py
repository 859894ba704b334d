"""Fills the shared tiles of a tensor-core loop by `cp.async`, several trips ahead of their use.

for k:                   for k in 0..2:  start copying a[k] to tile[k]
  barrier                for k:
  tile = a[k]              wait until at most 1 trip's copies are under way
  barrier                  barrier
  ... tile ...             start copying a[k + 2] to tile[(k + 2) % 3]
                           ... tile[k % 3] ...

The one barrier shows each thread the others' copies, and says that all have done with the trip before, whose
tile is filled next. Such a copy passes through no register, which leaves those to the accumulators.
"""

from dataclasses import replace
from functools import partial

from codegen.ir import build, index, stmt
from codegen.ir.expr import Address, Buffer, Expr, Load, Var
from codegen.ir.instructions import instructions_in
from codegen.ir.lanes import at_lane, is_uniform, is_wide
from codegen.ir.stmt import Allocate, Axis, Block, Call, Comment, Declare, For, If, Stmt, Store
from codegen.ir.types import Type
from codegen.passes.gpu.barriers import BARRIER
from codegen.passes.gpu.buffers import SHARED_BYTES, copies, moved, shared_bytes
from codegen.passes.gpu.lookahead import unrepeated
from codegen.scheduling.machines import GPU

MAX_STAGES = 4
COMMIT = Call("commit_copies", ())


def _vector_copy(loop: For, body: Block, changing: set[Buffer]) -> Block | None:
    lane = loop.var
    match body:
        case (If(condition, inner, ()),) if tests := index.tests_of(condition):
            copy = _vector_copy(loop, inner, changing) if all(is_uniform(x, lane) for x in tests) else None
            return copy and stmt.when(at_lane(condition, lane, 0), copy)
        case (Store(value=Load(buffer, indices, guard, fill) as read) as store,) if (
            (lane.span[1] + 1) * read.type.bits == 8 * GPU.vector_bytes
            and is_wide(read, lane)
            and is_wide(store.place, lane)
            and changing.isdisjoint(each.buffer for each in build.loads([read]))
            and fill in (None, build.const(0, read.type))
        ):
            suffix, flat = (
                Type(buffer.dtype, lane.span[1] + 1).suffix,
                replace(buffer, shape=(buffer.size,), order=()),
            )
            to = Address(store.buffer, tuple(at_lane(at, lane, 0) for at in store.indices))
            at = at_lane(index.flat(buffer, indices), lane, 0)
            call = Call(f"copy_async_{suffix}", (to, Address(flat, (at,))))
            if guard:
                inside = at_lane(index.inside(guard), lane, 0)
                call = Call(f"copy_async_if_{suffix}", (to, inside, Address(flat, (index.number(0),)), at))
            return stmt.in_place_of(loop, (call,))
    return None


def _asynchronous(filling: Block, changing: set[Buffer]) -> Block | None:
    """The same copies, if every one of them can be started and left to itself."""

    def rule(each: Stmt) -> Block:
        is_vector = isinstance(each, For) and each.kind == "vector"
        return (isinstance(each, For) and is_vector and _vector_copy(each, each.body, changing)) or (each,)

    block = stmt.transform(filling, rule)
    return None if any(isinstance(each, Store) for each in stmt.walk(block)) else block


def _in_slot(block: Block, tiles: list[Buffer], slot: Expr, stages: int, name: str) -> Block:
    moves = {tile: copies(tile, "shared", [slot], stages) for tile in tiles}
    axis = Axis(name, tiles[0].tensor, slot)
    return stmt.with_axes(moved(block, moves), lambda axes: (*axes, axis))


def _pipelined(loop: For, changing: set[Buffer], used: int) -> Block | None:
    """`used` are the bytes of shared memory that the kernel takes so far."""
    marks = [at for at, each in enumerate(loop.body) if each == BARRIER]
    if len(marks) != 2 or not instructions_in(loop.body) or build.loads([loop.start, loop.stop]):
        return None
    before, work = loop.body[: marks[0]], loop.body[marks[1] + 1 :]
    filling = _asynchronous(loop.body[marks[0] + 1 : marks[1]], changing)
    tiles = [each.buffer for each in before if isinstance(each, Allocate)]
    if not filling or len(tiles) < len(before) or stmt.written(filling) != set(tiles):
        return None
    count, done = loop.stop - loop.start, loop.var - loop.start
    stages = min(1 + (SHARED_BYTES - used) // sum(map(shared_bytes, tiles)), MAX_STAGES, count.span[1])
    if stages < 2 or not stmt.written(work).isdisjoint(tiles):
        return None

    def fetch(trip: Expr, slot: Expr) -> Block:
        assert filling
        own = stmt.rewrite(filling, build.substituter({loop.var: trip}))
        return _in_slot(own, tiles, slot, stages, "next_slot")

    first, ahead = index.counter("stage", loop.var.owner, stages - 1), stages - 1
    trip = Var("next", loop.var.owner, loop.var.type, (loop.var.span[0] + ahead, loop.var.span[1]))
    then = fetch(trip, (trip - loop.start) % stages)
    if trip.span[0] < trip.span[1]:  # or else it has become a number wherever it was used
        then = (Declare(trip, loop.var + ahead), *then)
    body = (
        Comment("Wait for this trip's tiles, and until every warp has done with the last trip's"),
        Call("wait_for_copies", (index.number(stages - 2),)),
        BARRIER,
        *stmt.when(loop.var + ahead < loop.stop, then),
        COMMIT,
        *_in_slot(work, tiles, done % stages, stages, "slot"),
    )
    return (
        Comment(f"The tiles have {stages} slots, which are filled in turn while the warps work on another"),
        *_in_slot(before, tiles, first, stages, "slot"),
        *stmt.loop(first, (*stmt.when(first < count, fetch(loop.start + first, first)), COMMIT), "unrolled"),
        replace(loop, body=body),
    )


def _swapped(old: Stmt, new: Block, each: Stmt) -> Block:
    return new if each == old else (each,)


def copy_ahead(block: Block) -> Block:
    for loop in (each for each in unrepeated(block) if each.kind == "serial" and instructions_in(each.body)):
        allocated = {each.buffer for each in stmt.walk(block) if isinstance(each, Allocate)}
        used = sum(shared_bytes(buffer) for buffer in allocated if buffer.scope == "shared")
        if new := _pipelined(loop, stmt.written(block), used):
            return copy_ahead(stmt.transform(block, partial(_swapped, loop, new)))
    return block
