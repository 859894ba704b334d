"""Moves square tiles through registers where a vector's lanes are far apart in memory.

That takes an unrolled loop around the vector loop, along which the same access is contiguous. The tile is
then loaded or stored by rows and transposed with shuffles, in place of one memory access for each lane.
"""

from codegen.ir import build, index, stmt
from codegen.ir.expr import Address, Buffer, Expr, Guard, Load, Var
from codegen.ir.lanes import MAX_TILE_LANES, MIN_TILE_COLUMNS
from codegen.ir.stmt import Allocate, Block, Call, Comment, For, If, Stmt, Store
from codegen.passes.vectorize import lane_range


def _perfect(loop: For) -> tuple[list[For], Guard, Store] | None:
    """The unrolled loops and the vector loop of a nest that holds one store, and the tests on the way."""
    loops: list[For] = []
    tests: Guard = ()
    body: Block = (loop,)
    while True:
        match body:
            case (For(kind="unrolled" | "vector") as inner,):
                loops.append(inner)
                body = inner.body
            case (If(condition, inside, ()),) if index.tests_of(condition):
                tests += index.tests_of(condition)
                body = inside
            case (Store() as store,) if loops and loops[-1].kind == "vector":
                return loops, tests, store
            case _:
                return None


class _Tiles:
    def __init__(self, column: Var, lane: Var, tests: Guard) -> None:
        self.column, self.lane, self.tests = column, lane, tests
        self.lanes, self.columns = lane.span[1] + 1, column.span[1] - column.span[0] + 1

    def arguments(self, access: Load) -> tuple[Expr, ...] | None:
        """The pointer, offset, stride, rows and columns of the tile that an access covers, if it does."""
        if (
            access.buffer.scope == "register"
            or access.buffer.is_packed
            or not MIN_TILE_COLUMNS <= self.columns <= self.lanes <= MAX_TILE_LANES
        ):
            return None
        (*row, position), tests = access.indices, self.tests + access.guard
        if any(at.vars & {self.lane, self.column} for at in row):
            return None
        step, rows = index.stride(position, self.lane), lane_range(tests, self.lane)
        if index.stride(position, self.column) != 1 or not step or abs(step) <= 2 or not rows:
            return None
        zero_filled = access.fill in (None, build.const(0, access.type))
        if rows[0] is not index.number(0) or not zero_filled or any(self.column in x.vars for x in tests):
            return None
        start = position - step * self.lane - self.column + self.column.span[0]
        array = Address(access.buffer, (*row, index.number(0)))
        return array, start, *build.typed(step, rows[1], self.columns)

    def tile(self, access: Load, role: str) -> tuple[Buffer, Expr]:
        name, shape = f"{access.buffer.tensor}_tile", (self.lanes, self.lanes)
        buffer = Buffer(name, access.buffer.dtype, shape, "register", lanes=self.lanes, owner=role)
        return buffer, buffer[self.column - self.column.span[0], self.lane]

    def rewritten(self, store: Store) -> Block | None:
        before: list[Stmt] = []
        after: list[Stmt] = []
        first = (index.number(0),)

        def from_tile(node: Expr) -> Expr:
            if not isinstance(node, Load) or not (found := self.arguments(node)):
                return node
            buffer, element = self.tile(node, str(len(before)))
            about = Comment(f"Load {self.lanes} rows of {node.buffer.label}, and transpose them")
            before.extend(
                [about, Allocate(buffer), Call("load_transposed", (Address(buffer, first), *found))]
            )
            return element

        value, place, tests = (
            build.rewriter(from_tile)(store.value),
            build.load(store.buffer, store.indices),
            self.tests,
        )
        if found := self.arguments(store.place):
            buffer, place = self.tile(store.place, "stored")
            before.append(Allocate(buffer))
            after.append(Comment(f"Transpose the tile, so that each lane is a row of {store.buffer.label}"))
            after.append(Call("store_transposed", (*found, Address(buffer, first))))
            value, tests = build.speculated(value, tests), ()
        body = stmt.loop(self.lane, stmt.when(index.inside(tests), (stmt.store(place, value),)), "vector")
        return (*before, *stmt.loop(self.column, body, "unrolled"), *after) if before else None


def _tiled(loop: For) -> Block | None:
    if not (found := _perfect(loop)):
        return None
    (*outer, lanes), tests, store = found
    own = tuple(test for test in tests if lanes.var in test.vars)
    for column in (each for each in outer if all(each.var not in test.vars for test in tests)):
        if body := _Tiles(column.var, lanes.var, own).rewritten(store):
            some_lane = index.inside(index.at_best(test, [lanes.var]) for test in tests)
            body = stmt.when(some_lane, stmt.in_place_of(lanes, body))
            for other in reversed(outer):
                body = body if other is column else stmt.loop(other.var, body, "unrolled")
            return body
    return None


def transpose_tiles(block: Block) -> Block:
    result: list[Stmt] = []
    for each in block:
        tiled = _tiled(each) if isinstance(each, For) and each.kind == "unrolled" else None
        result += tiled or stmt.with_blocks(each, transpose_tiles)
    return tuple(result)
