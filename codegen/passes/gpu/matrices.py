"""Loads fragments from shared memory by `ldmatrix`, and swizzles the tiles that it reads.

`ldmatrix` reads up to four matrices of 8 rows and 16 bytes. Each lane names one row, and receives 4 bytes of
each matrix. It replaces a loop over a fragment's elements that provably gathers the same.

The 8 rows of a matrix would meet in the same banks. So a tile's 16-byte chunks are permuted within each row,
by an exclusive or with the row's number. Unlike padding, that takes no room.
"""

from dataclasses import replace
from typing import NamedTuple

from codegen.ir import build, index, stmt
from codegen.ir.expr import Address, Buffer, Expr, Load, Prim, Var
from codegen.ir.instructions import instruction_of, instructions_in
from codegen.ir.stmt import WARP, Axis, Block, Call, Comment, For, If, Stmt, Store
from codegen.ir.types import Type
from codegen.passes import captions
from codegen.passes.gpu import axes
from codegen.passes.gpu.buffers import At, Move, moved

ROWS, ROW_BYTES, REGISTER_BYTES = 8, 16, 4
MOST = 4  # matrices of one instruction


class _LaneParts(NamedTuple):
    """The counter of threadIdx.x, taken apart."""

    var: Var
    warp: Expr
    row: Var
    quarter: Var

    @staticmethod
    def of(at: Expr) -> "_LaneParts | None":
        var = next((each for each in at.vars if each.owner == "threadIdx.x"), None)
        if var is None or (var.span[1] + 1) % WARP:
            return None
        warp = index.settled(index.counter("warp", "ldmatrix", (var.span[1] + 1) // WARP))
        return _LaneParts(
            var, warp, index.counter("row", "ldmatrix", ROWS), index.counter("quarter", "ldmatrix", 4)
        )

    @property
    def parts(self) -> dict[Var, Expr]:
        return {self.var: WARP * self.warp + 4 * self.row + self.quarter}


def _is_uniform(condition: Expr) -> bool:
    """Whether all the lanes of a warp go the same way."""
    if build.loads([condition]) or not index.tests_of(condition):
        return False
    tests = [(test, thread) for test in index.tests_of(condition) if (thread := _LaneParts.of(test))]
    return all((build.substituter(x.parts)(test) // WARP).vars.isdisjoint(x[2:]) for test, x in tests)


class _Loader:
    def __init__(self, fragments: set[Buffer]) -> None:
        self.fragments = fragments
        self.pitches: dict[Buffer, int] = {}  # the elements from one row of a matrix to the next

    def block(self, block: Block) -> Block:
        result: list[Stmt] = []
        for each in block:
            if isinstance(each, For) and (loads := self._loads(each)):
                result += loads
            elif isinstance(each, For) or (
                isinstance(each, If) and (_is_uniform(each.condition) or instructions_in(each.body))
            ):
                result += stmt.with_blocks(each, self.block)
            else:
                result.append(each)
        return tuple(result)

    def _loads(self, loop: For) -> Block | None:
        """Two fragments of two registers, side by side, are loaded as one."""
        match loop.body:
            case (Store() as store,) if loop.kind == "unrolled":
                return self._load(store, loop.var)
            case (For(element, body=(Store() as store,), kind="unrolled"),) if (
                loop.kind == "unrolled"
                and store.indices[-2:] == (loop.var, element)
                and (count := loop.var.span[1] + 1) % 2 == 0
                and 2 * (size := element.span[1] + 1) * store.value.type.bits <= 8 * MOST * REGISTER_BYTES
            ):
                pair = index.counter(f"{loop.var.name.partition('_')[0]}_pair", loop.var.owner, count // 2)
                both = index.counter("element", "ldmatrix", 2 * size)
                values = {loop.var: 2 * index.settled(pair) + both // size, element: both % size}
                (wider,) = stmt.rewrite((store,), build.substituter(values))
                assert isinstance(wider, Store)
                return stmt.loop(pair, call, "unrolled") if (call := self._load(wider, both)) else None
        return None

    def _load(self, store: Store, element: Var) -> Block | None:
        read = store.value
        if store.buffer not in self.fragments or not isinstance(read, Load) or read.guard:
            return None
        position, run = index.flat(read.buffer, read.indices), 8 * REGISTER_BYTES // read.type.bits
        thread, count = _LaneParts.of(position), (element.span[1] + 1) // run
        if read.buffer.scope != "shared" or not thread or count not in (2, MOST) or build.loads(read.indices):
            return None
        if index.stride(index.flat(store.buffer, store.indices), element) != 1:
            return None
        matrix, part = index.counter("matrix", "ldmatrix", count), index.counter("part", "ldmatrix", run)
        position = build.substituter(thread.parts | {element: run * matrix + index.settled(part)})(position)
        along, line = run * thread.quarter + index.settled(part), thread.var % ROWS
        first = run * (thread.var // ROWS % count)  # of the matrix whose row this lane names
        lanes = [thread.row, thread.quarter, part]

        def starts_rows(rest: Expr, moving: list[Var]) -> bool:
            return rest.vars.isdisjoint(set(lanes) - set(moving)) and rest % (4 * run) is index.number(0)

        if starts_rows(position - along, [thread.row]):
            helper, lane, pitch = "load_matrices", 4 * line, index.stride(position, thread.row)
        elif run == 2 and starts_rows(position - thread.row, [thread.quarter, part]):
            helper, lane, pitch = "load_matrices_transposed", line // 2, index.stride(position, part)
            first += line % 2
        else:
            return None
        self.pitches[read.buffer] = pitch or 0
        source = build.substituter({thread.var: WARP * (thread.var // WARP) + lane, element: first})
        start = build.substituter({element: index.number(0)})
        to = Address(store.buffer, tuple(map(start, store.indices)))
        row = Address(read.buffer, tuple(map(source, read.indices)))
        name = f"{helper}_{Type(read.buffer.dtype, run * count).suffix}"
        return (Call(name, (to, row), stmt.rewritten_axes(store.axes, source)),)


def _swizzled(buffer: Buffer, pitch: int) -> Move | None:
    chunk = 8 * ROW_BYTES // Type(buffer.dtype).bits
    chunks = pitch // chunk
    cycle = min(chunks & -chunks, ROWS)
    if pitch not in buffer.strides or cycle < 2:
        return None

    def place(at: At) -> At:
        pairs = list(zip(at, buffer.strides, strict=True))
        row = index.combine((each, stride // pitch) for each, stride in pairs if stride >= pitch)
        column = index.combine((each, stride) for each, stride in pairs if stride < pitch)
        own = column // chunk % (chunks & -chunks)
        key = index.rejoined(row) // (ROWS // cycle) % cycle
        others = column // (chunk * (chunks & -chunks)) * (chunks & -chunks)
        return row, chunk * (others + build.prim("xor", own, key)) + column % chunk

    return replace(buffer, shape=(buffer.size // pitch, pitch), order=()), place


def _explained(block: Block, tiles: list[Buffer]) -> Block:
    """With a name for each swizzled chunk, and a word on it where a tile is filled."""

    def rule(each: Stmt) -> Block:
        if isinstance(each, Comment) and each.text.endswith(tuple(map(captions.of_tile, tiles))):
            return (Comment(f"{each.text}. Its 16-byte chunks are swizzled against bank conflicts"),)
        if not isinstance(each, Store | Call):
            return (each,)
        accesses = [x for x in stmt.nodes((each,)) if isinstance(x, Load | Address) and x.buffer in tiles]
        is_read = isinstance(each, Call)
        chunks = [
            Axis(f"{access.buffer.tensor}_chunk" if is_read else "written_chunk", access.buffer.tensor, atom)
            for access in accesses
            for atom, _ in index.parts(access.indices[-1])[0]
            if isinstance(atom, Prim) and atom.op == "xor"
        ]
        return (replace(each, axes=(*each.axes, *chunks)),)

    return stmt.transform(block, rule)


def load_matrices(block: Block) -> Block:
    calls = [each for each in stmt.walk(block) if isinstance(each, Call) and instruction_of(each)]
    if not calls or "threadIdx.x" not in axes.counters(block):
        return block
    loader = _Loader({x.buffer for call in calls for x in call.args[1:] if isinstance(x, Address)})
    block = loader.block(block)
    moves = {tile: move for tile, pitch in loader.pitches.items() if (move := _swizzled(tile, pitch))}
    return _explained(moved(block, moves), [tile for tile, _ in moves.values()])
