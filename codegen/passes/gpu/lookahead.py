"""Loads a loop's next shared tiles into registers while it works on the present ones.

                                    next = a[0]
for k:                              for k:
  tile = a[k]                         tile = next
  barrier                             barrier
  ... tile ...                        next = a[k + 1]
                                      ... tile ...
"""

from dataclasses import replace

from codegen.ir import build, stmt
from codegen.ir.expr import Buffer, Const, Expr
from codegen.ir.stmt import Allocate, Block, Comment, For, If, Stmt, Store
from codegen.passes.gpu.barriers import BARRIER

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
        (nest,), lambda each: (stmt.store(place, value) if isinstance(each, Store) else each,)
    )


def _ahead(loop: For, changing: set[Buffer]) -> Block:
    held: list[Stmt] = []
    fetch: list[Stmt] = []
    body: list[Stmt] = []
    for at, each in enumerate(loop.body):
        if each == BARRIER and fetch:
            now, then = (
                stmt.rewrite(tuple(fetch), build.substituter({loop.var: x}))
                for x in (loop.start, loop.var + 1)
            )
            ahead = Comment("the next trip's tiles"), *stmt.when(loop.var + 1 < loop.stop, then)
            return *held, *now, replace(loop, body=(*body, each, *ahead, *loop.body[at + 1 :]))
        found = _copy(each)
        if found and changing.isdisjoint(read.buffer for read in build.loads([found[0].value])):
            store, loops = found
            shape = tuple(inner.stop.span[1] for inner in loops)
            buffer = Buffer(f"{store.buffer.name}_next", store.buffer.dtype, shape, "register")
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
        if (
            isinstance(each, For)
            and each.kind == "serial"
            and isinstance(each.start, Const)
            and isinstance(each.stop, Const)
        ):
            return _ahead(each, changing)
        return (each,)

    return stmt.transform(block, rule)
