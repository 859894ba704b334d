"""Attention's two products on tensor cores. A warp has some queries to itself, and a team is four lanes.

The scores come out of one `mma` in just the registers where the next wants its weights, so they never pass
through memory. Passes make `ldmatrix` of the loops that fill fragments, and `cp.async` of the tiles' copies.
"""

from collections.abc import Callable

from codegen.ir import build, index
from codegen.ir.expr import Address, Buffer, Expr, Load
from codegen.ir.instructions import INSTRUCTIONS, Fragment, Instruction
from codegen.ir.stages import Loop
from codegen.ir.stmt import WARP, Call, Comment
from codegen.scheduling.attention.form import Attention
from codegen.scheduling.attention.gpu_products import SHARED_BYTES, Multiplier, round_up
from codegen.scheduling.tensorizing import narrowed

M, N, K, QUAD = 16, 8, 16, 4  # of the instruction, and the lanes that share a row of it
MAX_WARPS = 4
MAX_HELD_DEPTH = 128  # deeper queries stay in shared memory, and leave the registers to the sums
Source = Callable[..., Expr]  # an element of a tile, by a fragment's axes


def instruction_for(form: Attention) -> Instruction | None:
    """The one that takes the operands as they are, if the program rounds its weights to their type too."""
    type = form.combiner.weights
    if (
        not type.is_half
        or form.factor
        or not all(narrowed(x, type) for x in (form.left, form.right, form.value))
    ):
        return None
    found = INSTRUCTIONS[f"mma_m{M}n{N}k{K}_{type.suffix}"]
    return found if found.c.type == form.type else None


class Fragments(Multiplier):
    STEPS = M, K
    ample = M * MAX_WARPS

    def __init__(self, form: Attention, queries: int, keys: int) -> None:
        super().__init__(form, queries, keys)
        instruction = instruction_for(form)
        assert instruction
        self.instruction, self.narrow = instruction, instruction.a.type
        warps = min(self.queries // M, MAX_WARPS)
        self.queries = round_up(self.queries, M * warps)
        self.depth, self.width = round_up(form.depth.extent, K), round_up(form.column.extent, 2 * N)
        self.thread = Loop.over("thread", form.name, WARP * warps, kind="threadIdx.x")
        warp, self.lane = self.thread.at // WARP, self.thread.at % WARP
        team, member = self.lane // QUAD, self.lane % QUAD
        self.team_bits, self.named = 2, {"warp": warp}
        self.band = self.unrolled("band", self.queries // (M * warps))  # of M queries
        self.first_row = M * self.band.extent * warp
        self.half, self.pair = self.unrolled("half", 2), self.unrolled("pair", 2)
        self.row_loops = [self.band, self.half]
        self.key_loops = [self.unrolled("key_group", self.keys // N), self.pair]
        self.column_loops = [self.unrolled("column_group", self.width // N), self.pair]
        self.query = self.first_row + M * self.band.at + M // 2 * self.half.at + team
        self.key, self.column = (
            N * x[0].at + 2 * member + self.pair.at for x in (self.key_loops, self.column_loops)
        )

        size, self.holds_queries = self.narrow.bits // 8, self.depth <= MAX_HELD_DEPTH
        trip = self.keys * (self.depth + self.width) * size
        self.shared_bytes = self.queries * self.depth * size + trip
        self.waits = self.shared_bytes + trip > SHARED_BYTES
        floats, halves = (
            self.width + self.keys * (1 + len(form.tables)),
            self.keys + self.depth * self.holds_queries,
        )
        self.held = self.band.extent * M * (floats + halves // 2) // WARP

    def accumulators(self, name: str, groups: Loop) -> tuple[Buffer, Expr]:
        """And the element of a row, a group and a place in a pair."""
        buffer = self.registers(
            name, self.band, groups, self.unrolled("element", self.instruction.c.elements)
        )
        return buffer, buffer[self.band.at, groups.at, 2 * self.half.at + self.pair.at]

    def gather(
        self, buffer: Buffer, loops: list[Loop], fragment: Fragment, source: Source, at: list[Expr]
    ) -> None:
        """Fills fragments from a tile. `at` is where each starts, by its own axes."""
        element = self.unrolled("element", fragment.elements)
        places = [a + b for a, b in zip(at, fragment.at(self.lane, element.at), strict=True)]
        with self.code.over(*loops, element):
            place = buffer[*(loop.at for loop in loops), element.at]
            self.code.set(place, source(*places))

    def fragments(self, name: str, fragment: Fragment, *loops: Loop) -> Buffer:
        return self.registers(name, *loops, self.unrolled("element", fragment.elements), type=self.narrow)

    def filled(self, tile: Buffer, formula: Expr, roles: tuple[str, str], first: Expr) -> None:
        self.copy(tile, tile.shape[1], narrowed(formula, self.narrow) or formula, roles, first)

    def weight(self, score: Expr, peak: Expr) -> Expr:
        return build.prim("exp_roughly", score - peak)

    def weighted(self, name: str) -> Expr:
        self.key_step = self.unrolled("key_step", self.keys // K)
        self.weights = self.fragments("weight_fragment", self.instruction.a, self.key_step, self.band)
        self.sums, place = self.accumulators(name, self.column_loops[0])
        return place

    def own_queries(self, steps: list[Loop], step: Expr) -> None:
        self.query_fragments = self.fragments("query_fragment", self.instruction.a, *steps, self.band)
        with self.code.over(*[self.thread] * len(steps)):
            start = [self.first_row + M * self.band.at, K * step]
            self.gather(
                self.query_fragments,
                [*steps, self.band],
                self.instruction.a,
                lambda *at: self.query_tile[at],
                start,
            )

    def take_queries(self, first: Expr) -> None:
        self.step = self.unrolled("depth_step", self.depth // K)
        self.query_tile = self.shared("queries", self.narrow, self.queries, self.depth)
        self.filled(self.query_tile, self.form.left, ("query", "depth"), first)
        if self.holds_queries:
            self.code.add(Comment("Each warp keeps its queries in registers"))
            self.own_queries([self.step], self.step.at)

    def take_keys(self, first: Expr) -> None:
        self.key_tile = self.shared("keys", self.narrow, self.keys, self.depth)
        self.value_tile = self.shared("values", self.narrow, self.keys, self.width)
        self.filled(self.key_tile, self.form.right, ("key", "depth"), first)
        self.filled(self.value_tile, self.form.value, ("key", "column"), first)

    def multiply(self, sums: Buffer, a: Expr, name: str, source: Source, step: Expr) -> None:
        """One step of a product. Two groups of results at a time share one load of their fragments."""
        two, which = self.unrolled("two_groups", sums.shape[1] // 2), self.unrolled("group", 2)
        with self.code.over(two):
            group, b = 2 * two.at + which.at, self.fragments(name, self.instruction.b, which)
            self.gather(b, [which], self.instruction.b, source, [N * group, K * step])
            with self.code.over(self.band, which):
                self.code.add(self.instruction.call(sums[self.band.at, group, 0], a, b[which.at, 0]))

    def scores(self) -> Expr:
        scores, place = self.accumulators("scores", self.key_loops[0])
        with self.code.over(*self.row_loops, *self.key_loops):
            self.code.set(place, 0)
        with self.code.over(self.step):
            if not self.holds_queries:
                self.own_queries([], self.step.at)
            a = self.query_fragments[*[self.step.at] * self.holds_queries, self.band.at, 0]
            self.multiply(scores, a, "key_fragment", lambda *at: self.key_tile[at], self.step.at)
        return place

    def keep(self, weight: Expr) -> None:
        group = self.key_loops[0].at
        element = 4 * (group % 2) + 2 * self.half.at + self.pair.at
        self.code.set(self.weights[group // 2, self.band.at, element], weight)

    def add_values(self) -> None:
        with self.code.over(self.key_step):
            a = self.weights[self.key_step.at, self.band.at, 0]
            self.multiply(
                self.sums,
                a,
                "value_fragment",
                lambda column, key: self.value_tile[key, column],
                self.key_step.at,
            )

    def hand_over(self, sum: Expr) -> tuple[list[Loop], Expr, Expr]:
        (groups, pair), member = self.column_loops, self.lane % QUAD
        two, four = self.unrolled("two_groups", groups.extent // 2), self.unrolled("lane", 4)
        self.code.add(Comment("Neighbouring lanes trade pairs, so that each stores four columns at once"))
        with self.code.over(two, pair):
            places = [build.substituter({groups.var: 2 * two.at + more})(sum) for more in (0, 1)]
            addresses = [Address(each.buffer, each.indices) for each in places if isinstance(each, Load)]
            self.code.add(Call(f"trade_{sum.type.suffix}", (*addresses, index.number(1))))
        held = build.substituter({groups.var: 2 * two.at + four.at // 2, pair.var: four.at % 2})(sum)
        return [two, four], 2 * N * two.at + N * (member % 2) + 4 * (member // 2) + four.at, held
