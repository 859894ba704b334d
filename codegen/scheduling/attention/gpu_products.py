"""How the threads of a block copy attention's tiles into shared memory, and multiply them."""

import math
from abc import ABC, abstractmethod
from typing import ClassVar

from codegen.ir import build, index, stmt
from codegen.ir.expr import Buffer, Expr
from codegen.ir.lanes import is_wide
from codegen.ir.stages import Loop
from codegen.ir.stmt import WARP, Allocate, Axis, Comment
from codegen.ir.types import Type
from codegen.ir.writer import Writer
from codegen.scheduling.attention.cpu import moves_by_one
from codegen.scheduling.attention.form import Attention
from codegen.scheduling.machines import GPU

SHARED_BYTES = 48 * 1024  # of a block's static arrays
TOGETHER = 8  # threads whose vectors shared memory serves at once


def round_up(count: int, step: int) -> int:
    return -(-count // step) * step


def lanes_of(type: Type) -> int:
    return GPU.vector_bytes * 8 // type.bits


def padded(width: int, type: Type) -> int:
    """A row of an odd number of vectors, so that those of a column lie in different banks."""
    return (-(-width // lanes_of(type)) | 1) * lanes_of(type)


class Multiplier(ABC):
    """A thread has the scores of `row_loops` by `key_loops`, and the sums of those by `column_loops`.

    `query`, `key` and `column` are their places in the tiles. The last of the column loops is one vector.
    """

    STEPS: ClassVar[tuple[int, int]]  # of which a tile's queries and keys are multiples
    ample = 32  # queries in a tile, with fewer of which a block is slow
    waits = False  # whether shared memory lacks the room to fill the next tiles meanwhile
    shared_bytes: int
    held: int  # about how many registers a thread's arrays take
    thread: Loop
    team_bits: int  # the lowest of a thread's number, which tell the members of a team apart
    row_loops: list[Loop]
    key_loops: list[Loop]
    column_loops: list[Loop]
    query: Expr
    key: Expr
    column: Expr
    named: dict[str, Expr]  # indices that the text names

    def __init__(self, form: Attention, queries: int, keys: int) -> None:
        sizes = min(queries, form.query.extent), min(keys, form.key.extent)
        self.queries, self.keys = map(round_up, sizes, self.STEPS)
        self.form, self.code = form, Writer(form.name)

    def unrolled(self, name: str, extent: int) -> Loop:
        return Loop.over(name, f"{self.form.name} thread", extent, kind="unrolled")

    def registers(self, name: str, *loops: Loop, type: Type | None = None) -> Buffer:
        shape = tuple(loop.extent for loop in loops)
        buffer = Buffer(name, (type or self.form.type).dtype, shape, "register", owner=self.form.name)
        self.code.add(Allocate(buffer))
        return buffer

    def shared(self, name: str, type: Type, *shape: int) -> Buffer:
        buffer = Buffer(name, type.dtype, shape, "shared", owner=self.form.name)
        self.code.add(Allocate(buffer))
        return buffer

    def copy(self, tile: Buffer, width: int, formula: Expr, roles: tuple[str, str], first: Expr) -> None:
        """Fills that many columns of a tile, with zeros where it overhangs. `first` is its first row."""
        form, code, thread, rows = self.form, self.code, self.thread, tile.shape[0]
        lane = Loop.over("lane", tile.name, lanes_of(formula.type), kind="vector")

        def element(row: Expr, column: Expr) -> Expr:
            places = dict(zip(roles, (first + row, column), strict=True))
            return build.guarded(
                form.at(formula, **places), form.within(**places), build.const(0, formula.type)
            )

        def steps(count: int) -> tuple[Loop, Expr, Expr]:
            """A loop in which the threads take that many pieces, a piece, and whether there is one."""
            step = Loop.over("step", tile.name, -(-count // thread.extent), kind="unrolled")
            return step, thread.extent * step.at + thread.at, thread.extent * step.at + thread.at < count

        # The threads that are served together take `run` vectors from each of some rows, `run` rows apart.
        vectors = width // lane.extent
        is_turned = moves_by_one(formula, getattr(form, roles[0]))
        run = 1 if is_turned else math.gcd(vectors, TOGETHER)
        step, at, inside = steps(rows * vectors)
        if is_turned:
            row, column = at % rows, at // rows
        elif run == TOGETHER or tile.shape[1] == width:
            row, column = at // vectors, at % vectors
        else:
            shape = rows // TOGETHER, vectors // run, run, TOGETHER // run, run
            band, piece, near, far, along = index.reshaped([at], [math.prod(shape)], shape)
            row, column = TOGETHER * band + run * far + near, run * piece + along
        loops, column = [step, lane], lane.extent * column + lane.at
        reads = [each for each in build.loads([element(row, column)]) if lane.var in each.vars]
        if not is_turned and not all(is_wide(each, lane.var) for each in reads):
            step, at, inside = steps(rows * round_up(width, WARP))  # a warp keeps to one row, an element each
            loops, row, column = [step], at // round_up(width, WARP), at % round_up(width, WARP)
            inside &= column < width
        code.add(Comment(f"Copy a tile of {tile.name} into shared memory"))
        axes = Axis("tile_row", tile.name, row), Axis("tile_column", tile.name, column)
        with (
            code.over(thread, step),
            code.when(inside),
            code.over(*loops[1:]),
        ):
            code.add(stmt.store(tile[row, column], element(row, column), axes))

    def weight(self, score: Expr, peak: Expr) -> Expr:
        return self.form.combiner.weight(score, peak)

    def hand_over(self, sum: Expr) -> tuple[list[Loop], Expr, Expr]:
        """For storing a row: loops of which the last is one vector, their column, and its sum."""
        return self.column_loops, self.column, sum

    @abstractmethod
    def weighted(self, name: str) -> Expr:
        """Allocates the sums of values. Gives the one of a row and a column."""

    @abstractmethod
    def take_queries(self, first: Expr) -> None: ...

    @abstractmethod
    def take_keys(self, first: Expr) -> None:
        """And their values."""

    @abstractmethod
    def scores(self) -> Expr:
        """Multiplies the queries by the keys. Gives the product of a row and a key."""

    @abstractmethod
    def keep(self, weight: Expr) -> None:
        """That of a row and a key."""

    @abstractmethod
    def add_values(self) -> None: ...


class RegisterTiles(Multiplier):
    """Multiply-adds on vectors from shared memory. A team passes its weights round through there too."""

    TEAM, TEAMS = 8, 16
    STEPS = TEAMS, TEAM

    def __init__(self, form: Attention, queries: int, keys: int) -> None:
        super().__init__(form, queries, keys)
        self.thread = Loop.over("thread", form.name, self.TEAM * self.TEAMS, kind="threadIdx.x")
        team, member = self.thread.at // self.TEAM, self.thread.at % self.TEAM
        self.team_bits, self.named = self.TEAM.bit_length() - 1, {"team": team, "member": member}
        self.lanes = lanes_of(form.type)
        self.depth = round_up(form.depth.extent, self.lanes)
        self.width = round_up(form.column.extent, self.TEAM)
        run = math.gcd(self.width // self.TEAM, self.lanes, form.column.extent)
        self.row = self.unrolled("row", self.queries // self.TEAMS)
        self.row_loops, self.key_loops = [self.row], [self.unrolled("own_key", self.keys // self.TEAM)]
        self.column_loops = [
            self.unrolled("run", self.width // (self.TEAM * run)),
            self.unrolled("lane", run),
        ]
        self.query, self.key = self.TEAMS * self.row.at + team, self.TEAM * self.key_loops[0].at + member
        self.column = run * (self.TEAM * self.column_loops[0].at + member) + self.column_loops[1].at
        self.shared_bytes = sum(map(math.prod, self.shapes.values())) * form.type.bits // 8
        own = self.row.extent * (self.width + self.keys) // self.TEAM
        self.held = (own + self.keys * (self.depth + self.width) // self.thread.extent) * form.type.bits // 32

    @property
    def shapes(self) -> dict[str, tuple[int, int]]:
        """Of the shared tiles. A warp's teams store their weights to different banks."""
        depth, width = padded(self.depth, self.form.type), padded(self.width, self.form.type)
        return {
            "queries": (self.queries, depth),
            "keys": (self.keys, depth),
            "values": (self.keys, width),
            "weights": (self.queries, (self.keys // self.TEAM | 1) * self.TEAM),
        }

    def tile(self, name: str) -> Buffer:
        return self.shared(name, self.form.type, *self.shapes[name])

    def weighted(self, name: str) -> Expr:
        loops = self.row, *self.column_loops
        self.sum = self.registers(name, *loops)[tuple(loop.at for loop in loops)]
        return self.sum

    def take_queries(self, first: Expr) -> None:
        self.query_tile = self.tile("queries")
        self.copy(self.query_tile, self.depth, self.form.left, ("query", "depth"), first)

    def take_keys(self, first: Expr) -> None:
        self.key_tile, self.value_tile, self.weight_tile = map(self.tile, ("keys", "values", "weights"))
        # The values come first, so that one barrier stands before both copies, and both are loaded ahead.
        self.copy(self.value_tile, self.width, self.form.value, ("key", "column"), first)
        self.copy(self.key_tile, self.depth, self.form.right, ("key", "depth"), first)

    def fetch(self, name: str, loop: Loop, lane: Loop, element: Expr) -> Expr:
        """Loads a vector for each trip of a loop. Gives the register of a trip and a lane."""
        place = self.registers(name, loop, lane)[loop.at, lane.at]
        with self.code.over(loop, Loop(lane.var, lane.extent, kind="vector")):
            self.code.set(place, element)
        return place

    def scores(self) -> Expr:
        code, (key,), lane = self.code, self.key_loops, self.unrolled("term", self.lanes)
        score = self.registers("scores", self.row, key)[self.row.at, key.at]
        with code.over(self.row, key):
            code.set(score, 0)
        with code.loop("depth", self.depth // self.lanes) as step:
            depth = self.lanes * step + lane.at
            a = self.fetch("own_queries", self.row, lane, self.query_tile[self.query, depth])
            b = self.fetch("own_keys", key, lane, self.key_tile[self.key, depth])
            with code.over(lane, self.row, key):
                code.set(score, build.prim("fma", a, b, score))
        return score

    def keep(self, weight: Expr) -> None:
        self.code.set(self.weight_tile[self.query, self.key], weight)

    def add_values(self) -> None:
        code, (run, lane), term = self.code, self.column_loops, self.unrolled("term", self.lanes)
        with code.loop("key_step", self.keys // self.lanes) as step:
            key = self.lanes * step + term.at
            a = self.fetch("own_weights", self.row, term, self.weight_tile[self.query, key])
            with code.over(term):
                b = self.fetch("own_values", run, lane, self.value_tile[key, self.column])
                with code.over(self.row, run, lane):
                    code.set(self.sum, build.prim("fma", a, b, self.sum))
