"""Loads a loop's next shared tiles into registers while it works on the present ones.

                         look_ahead:               alternate:
                         next = a[0]               next = a[0]
for k:                   for k:                    for k:
  barrier                  barrier
  tile = a[k]              tile = next               tile[k % 2] = next
                           next = a[k + 1]           next = a[k + 1]
  barrier                  barrier                   barrier
  ... tile ...             ... tile ...              ... tile[k % 2] ...

The loads stand before the barrier, which does not wait for them. After it, nvcc may sink them below the work.
"""

from dataclasses import replace

from codegen.ir import build, stmt
from codegen.ir.expr import Buffer, Expr, Var
from codegen.ir.stmt import GPU_AXES, Allocate, Axes, Axis, Block, Comment, Declare, For, If, Stmt, Store
from codegen.passes.gpu.barriers import BARRIER, reads
from codegen.passes.gpu.buffers import SHARED_BYTES, copies, moved, shared_bytes

MAX_BYTES = 128  # that a thread holds of one tile


def _copy(each: Stmt) -> tuple[Store, list[For]] | None:
    """The one store in a nest of unrolled loops, if it is to shared memory, and those loops."""
    match each:
        case Store(buffer) if buffer.scope == "shared":
            return each, []
        case If(_, (inner,), ()):
            return _copy(inner)
        case For(body=(inner,), kind="unrolled" | "vector") if found := _copy(inner):
            return found[0], [each, *found[1]]
    return None


def _storing(nest: Stmt, place: Expr, value: Expr) -> Block:
    return stmt.transform(
        (nest,), lambda each: (stmt.store(place, value, each.axes) if isinstance(each, Store) else each,)
    )


def _first_trip(loop: For, fetch: list[Stmt]) -> Block:
    def renamed(axes: Axes) -> Axes:
        moving = [axis for axis in axes if loop.var in axis.value.vars]
        return *(x for x in axes if x not in moving), *(x._replace(name=f"first_{x.name}") for x in moving)

    return stmt.rewrite(stmt.with_axes(tuple(fetch), renamed), build.substituter({loop.var: loop.start}))


def _ahead(loop: For, changing: set[Buffer]) -> Block:
    held: list[Stmt] = []
    fetch: list[Stmt] = []
    body: list[Stmt] = []
    for at, each in enumerate(loop.body):
        if each == BARRIER and fetch:
            trip = Var("next", loop.var.owner, loop.var.type, loop.var.span)
            then = (
                Declare(trip, loop.var + 1),
                *stmt.rewrite(tuple(fetch), build.substituter({loop.var: trip})),
            )
            ahead = Comment("Start loading the next trip's tiles"), *stmt.when(loop.var + 1 < loop.stop, then)
            start = stmt.when(loop.start < loop.stop, _first_trip(loop, fetch))
            first = Comment("Load the first trip's tiles into registers"), *held, *start
            return *first, replace(loop, body=(*body, *ahead, *loop.body[at:]))
        found = _copy(each)
        if found and changing.isdisjoint(read.buffer for read in build.loads([found[0].value])):
            store, loops = found
            shape = tuple(inner.stop.span[1] for inner in loops)
            tile = store.buffer
            buffer = Buffer(f"{tile.tensor}_next", tile.dtype, shape, "register", owner=tile.name)
            if buffer.bytes <= MAX_BYTES and loop.var in store.value.vars:
                place = buffer[tuple(inner.var for inner in loops)]
                held.append(Allocate(buffer))
                fetch += _storing(each, place, store.value)
                body += _storing(each, store.place, place)
                continue
        body.append(each)
    return (loop,)


def look_ahead(block: Block) -> Block:
    changing = stmt.written(block)

    def rule(each: Stmt) -> Block:
        if isinstance(each, For) and each.kind == "serial" and not build.loads([each.start, each.stop]):
            return _ahead(each, changing)
        return (each,)

    return stmt.transform(block, rule)


def unrepeated(block: Block) -> list[For]:
    """The loops that a thread enters at most once."""
    found = []
    for each in block:
        if isinstance(each, If):
            found += unrepeated(each.body + each.otherwise)
        elif isinstance(each, For):
            found += unrepeated(each.body) if each.kind in GPU_AXES else [each]
    return found


def alternate(block: Block) -> Block:
    """With two copies of each tile, a thread may fill the next while others still read the present one.

    That saves one of a trip's two barriers, in a kernel whose threads have nothing else in common.
    """
    loop = next((each for each in unrepeated(block) if each.body.count(BARRIER) == 2), None)
    if not loop or loop.kind != "serial" or list(stmt.walk(block)).count(BARRIER) != 2:
        return block
    first, second = (at for at, each in enumerate(loop.body) if each == BARRIER)
    before, filling, work = loop.body[:first], loop.body[first + 1 : second], loop.body[second:]
    tiles = [x.buffer for x in loop.body if isinstance(x, Allocate) and x.buffer.scope == "shared"]
    common = {buffer for buffer in stmt.written(block) if buffer.scope != "register"}
    if (
        any(common.difference(tiles).intersection(reads(each)) for each in stmt.walk(block))
        or any(common.intersection(reads(each)) for each in stmt.walk(before + filling))
        or not stmt.written(before + work).isdisjoint(tiles)
        or any(tile.bytes != shared_bytes(tile) for tile in tiles)
        or 2 * sum(shared_bytes(buffer) for buffer in common if buffer.scope == "shared") > SHARED_BYTES
    ):
        return block
    slot = Axis("slot", tiles[0].tensor if tiles else "", loop.var % 2)
    shorter = replace(loop, body=stmt.with_axes(before + filling + work, lambda axes: (*axes, slot)))
    block = stmt.transform(block, lambda each: (shorter if each == loop else each,))
    return moved(block, {tile: copies(tile, "shared", [loop.var % 2]) for tile in tiles})
