"""Attention's tiles on the CPU. Each lane of a vector has a query, so a row's peak and total cross no lanes.

Both products are then the same loop: the keys' or the values' elements are broadcast one at a time, against a
strip of a few vectors. Only the queries and the results are transposed, once each.
"""

import math
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import partial

from codegen.ir import build, index
from codegen.ir.expr import Buffer, Expr, Load, Var
from codegen.ir.lanes import MAX_TILE_LANES
from codegen.ir.stages import Loop, Stage
from codegen.ir.stmt import Comment, Declare
from codegen.ir.types import INDEX, Type
from codegen.ir.writer import Writer
from codegen.scheduling.attention import cpu_rows, masks
from codegen.scheduling.attention.form import Attention
from codegen.scheduling.attention.lengths import with_lengths
from codegen.scheduling.machines import Machine

MAX_ROWS, MAX_VECTORS = 8, 4  # of a register tile
LONE_VECTOR = 1.25  # what a strip of one vector costs for each query, as it has a load for each multiply-add
Tile = Callable[[Expr, Expr], Expr]  # the element at two places
Row = Callable[[Expr], Expr]  # that of a query in a strip


def lanes_of(machine: Machine, type: Type) -> int:
    return min(machine.vector_bytes * 8 // type.bits, MAX_TILE_LANES)


def rows_of(machine: Machine, vectors: int) -> int:
    """Of a register tile. Beside it stand a row of the strip, a broadcast, and perhaps a product."""
    return min((machine.registers - vectors - (1 if machine.has_fma else 2)) // vectors, MAX_ROWS)


def strip_of(machine: Machine, type: Type, queries: int) -> int:
    """How many of that many queries go together in registers, so that few lanes are idle."""
    lanes = lanes_of(machine, type)

    def cost(vectors: int) -> tuple[float, int]:
        work = -(-queries // (vectors * lanes)) * vectors * (LONE_VECTOR if vectors == 1 else 1)
        return work, -vectors * rows_of(machine, vectors)

    widths = [each for each in range(1, MAX_VECTORS + 1) if rows_of(machine, each) > each]
    return lanes * min(widths, key=cost)


def moves_by_one(formula: Expr, loop: Loop) -> bool:
    """Whether a loop runs through neighbouring elements of the largest tensor that a formula reads."""
    read = max(build.loads([formula]), key=lambda each: each.buffer.size, default=None)
    return bool(read and index.stride(index.flat(read.buffer, read.indices), loop.var) == 1)


class _Strips:
    def __init__(self, form: Attention, machine: Machine, queries: int, keys: int) -> None:
        self.form, self.machine, self.code, self.keys = form, machine, Writer(form.name), keys
        self.lanes, self.width = lanes_of(machine, form.type), strip_of(machine, form.type, queries)
        self.strips, self.vectors = -(-queries // self.width), self.width // self.lanes
        self.rows = self.strips * self.width

    @contextmanager
    def across(self) -> Iterator[tuple[Expr, Expr]]:
        """A strip's vectors, and their lanes."""
        with self.code.loop("vector", self.vectors, "unrolled") as vector, self.each_lane() as lane:
            yield vector, lane

    def each_lane(self) -> AbstractContextManager[Expr]:
        return self.code.loop("lane", self.lanes, "vector")

    def registers(self, name: str, *shape: int) -> Buffer:
        return self.code.array(name, self.form.type, [*shape, self.vectors, self.lanes], self.lanes)

    def groups(self, name: str, extent: int, size: int, least: int = 1) -> Iterator[tuple[Expr, int]]:
        """The start and the size of each whole group, in a loop, and then those of the rest.

        A rest of under `least` would wait for its own results, so several groups are made smaller.
        """
        ways = ((x, small) for x in range(size) for small in range(size - 1, least - 1, -1))
        even = (way for way in ways if extent >= math.prod(way) and (extent - math.prod(way)) % size == 0)
        count, small = next(even, (1, extent % size))
        start = extent - count * small
        for first, groups, each in (0, start // size, size), (start, count, small):
            if groups and each:
                with self.code.loop(f"{name}_group", groups) as group:
                    yield first + each * group, each

    def transposing(self, name: str, extent: int) -> Iterator[tuple[Expr, Expr]]:
        """Each place along an axis and in the strip, in squares that a pass can transpose in registers."""
        code = self.code
        for start, size in self.groups(name, extent, self.lanes):
            with (
                code.loop("vector", self.vectors) as vector,
                code.loop(name, size, "unrolled") as step,
                self.each_lane() as lane,
            ):
                yield start + step, self.lanes * vector + lane

    @contextmanager
    def each_strip(self, first_query: Expr) -> Iterator[tuple[Expr, Expr]]:
        code, last = self.code, (self.form.query.extent - 1) // self.width * self.width
        with code.loop("strip", self.strips) as strip:
            first = first_query + self.width * strip
            with code.when(first < self.form.query.extent):
                if strip.vars:
                    known = code.var("first_row", INDEX, (0, last))
                    code.add(Declare(known, first))
                    first = known
                yield strip, first

    def is_in_rows(self, formula: Expr, along: Loop) -> bool:
        """Whether an operand lies in memory just as its tile would."""
        if not isinstance(formula, Load) or formula.guard:
            return False
        position = index.flat(formula.buffer, formula.indices)
        return [index.stride(position, x.var) for x in (self.form.key, along)] == [along.extent, 1]

    def copied(self, name: str, formula: Expr, role: str, first_key: Expr) -> Tile:
        """A tile of keys or values, by key and by role. If need be it is a copy, with zeros past the last."""
        form, code, other = self.form, self.code, getattr(self.form, role)
        if self.is_in_rows(formula, other) and not form.within(key=first_key + self.keys - 1):
            return lambda key, place: form.at(formula, key=first_key + key, **{role: place})
        code.add(Comment(f"Copy a tile of {name}"))
        turned = moves_by_one(formula, form.key) and not moves_by_one(formula, other)
        order = slice(None, None, -1 if turned else 1)
        names, extents = ["key", role][order], [self.keys, other.extent][order]
        tile = code.array(name, form.type, extents)
        with (
            code.loop(names[0], extents[0]) as outer,
            code.vector_loop(names[1], extents[1], self.lanes) as at,
        ):
            key, place = [outer, at][order]
            value = form.at(formula, key=first_key + key, **{role: place})
            zero = build.const(0, form.type)
            code.set(tile[outer, at], build.guarded(value, form.within(key=first_key + key), zero))
        return lambda key, place: tile[tuple([key, place][order])]

    def multiply(
        self,
        names: tuple[str, str],
        extents: tuple[int, int],
        result: Tile,
        scalar: Tile,
        strip: Tile,
        rescale: Buffer | None = None,
        finish: Callable[[Expr, Expr, Expr, Expr], Expr] = lambda total, *_: total,
    ) -> None:
        """result(row, query) = the sum of scalar(row, term) × strip(term, query), plus itself rescaled.

        `finish` is given each sum, with its row, vector and lane.
        """
        code, most = self.code, rows_of(self.machine, self.vectors)
        for start, size in self.groups(
            names[0], extents[0], most, -(-self.machine.in_flight // self.vectors)
        ):
            sums = self.registers(f"{names[0]}_sums" if size == most else f"last_{names[0]}_sums", size)
            with code.loop(names[0], size, "unrolled") as row, self.across() as (vector, lane):
                before = result(start + row, self.lanes * vector + lane)
                code.set(sums[row, vector, lane], before * rescale[vector, lane] if rescale else 0)
            with (
                code.loop(names[1], extents[1]) as term,
                code.loop(names[0], size, "unrolled") as row,
                self.across() as (vector, lane),
            ):
                a, b = scalar(start + row, term), strip(term, self.lanes * vector + lane)
                own = sums[row, vector, lane]
                code.set(own, build.prim("fma", a, b, own) if self.machine.has_fma else own + a * b)
            with code.loop(names[0], size, "unrolled") as row, self.across() as (vector, lane):
                found = finish(sums[row, vector, lane], start + row, vector, lane)
                code.set(result(start + row, self.lanes * vector + lane), found)

    def score(self, formula: Expr, scores: Buffer, peak: Buffer, first_row: Expr, first_key: Expr) -> None:
        """Makes scores of the products, and raises the peaks to them."""
        form, code = self.form, self.code
        if form.tables:
            for key, at in self.transposing("key", self.keys):
                code.set(
                    scores[key, at], form.scored(formula, scores[key, at], first_row + at, first_key + key)
                )
            formula = form.product
        with code.loop("key", self.keys) as key, self.across() as (vector, lane):
            at = self.lanes * vector + lane
            score = scores[key, at]
            if formula is not form.product or form.within(key=first_key + key):
                score = code.let("score", form.scored(formula, score, first_row + at, first_key + key))
                code.set(scores[key, at], score)
            code.set(peak[vector, lane], build.prim("larger", score, peak[vector, lane]))

    def scores(self, queries: Tile, keys: Tile, peak: Row, row: Expr, key: Expr) -> tuple[Buffer, Buffer]:
        """A tile's scores, and each query's new peak."""
        form, code = self.form, self.code
        code.add(Comment("Multiply the keys by the queries, and raise each query's peak to its scores"))
        scores, new_peak = (
            code.array("scores", form.type, [self.keys, self.width]),
            self.registers("new_peak"),
        )
        with self.across() as (vector, lane):
            code.set(new_peak[vector, lane], peak(self.lanes * vector + lane))

        def at_once(product: Expr, step: Expr, vector: Expr, lane: Expr) -> Expr:
            query = row + self.lanes * vector + lane
            score = code.let("score", form.scored(form.unmasked, product, query, key + step))
            code.set(new_peak[vector, lane], build.prim("larger", score, new_peak[vector, lane]))
            return score

        multiply = partial(self.multiply, ("key", "depth"), (self.keys, form.depth.extent))
        is_whole = index.inside(form.over_tile(row, self.width, key, self.keys, surely=True))
        if is_whole is index.inside(()) and not form.tables:
            multiply(lambda *at: scores[at], keys, queries, finish=at_once)
            return scores, new_peak
        multiply(lambda *at: scores[at], keys, queries)
        whole = form.key.extent // self.keys * self.keys - self.keys  # the last tile that has no tail
        inner = Var(*key.key, INDEX, (key.span[0], max(whole, key.span[0]))) if isinstance(key, Var) else key
        code.add(Comment("Make scores of the products"))
        code.either(
            is_whole,
            lambda: self.score(form.unmasked, scores, new_peak, row, index.settled(inner)),
            lambda: self.score(form.score, scores, new_peak, row, key),
        )
        return scores, new_peak

    def weigh(self, scores: Buffer, new_peak: Buffer, state: list[Row], row: Expr, key: Expr) -> Buffer:
        """Makes weights of a tile's scores, and adds them up. Gives what rescales the earlier sums."""
        form, code, (peak, total), weight = self.form, self.code, state, self.form.combiner.weight
        code.add(
            Comment("Weigh each key against the new peak, and rescale what was summed under the old one")
        )
        rescale, sums = self.registers("rescale"), self.registers("tile_total")
        with self.across() as (vector, lane):
            at = self.lanes * vector + lane
            code.set(rescale[vector, lane], weight(peak(at), new_peak[vector, lane]))
            code.set(sums[vector, lane], 0)
        with code.loop("key", self.keys) as step, self.across() as (vector, lane):
            place = scores[step, self.lanes * vector + lane]
            found = code.let("weight", weight(place, new_peak[vector, lane]))
            code.set(place, found)
            code.set(sums[vector, lane], sums[vector, lane] + found)
        with self.across() as (vector, lane):
            at = self.lanes * vector + lane
            code.set(peak(at), new_peak[vector, lane])
            code.set(total(at), total(at) * rescale[vector, lane] + sums[vector, lane])
        for step, at in self.transposing("key", self.keys) if form.factor else ():
            assert form.factor
            code.set(
                scores[step, at], scores[step, at] * form.at(form.factor, query=row + at, key=key + step)
            )
        return rescale

    def may_count(self, peak: Row, first_row: Expr, first_key: Expr) -> Expr:
        """Whether a tile may have a weight that is not 0, by the mask's values."""
        form, code = self.form, self.code
        assert form.ceiling
        code.add(Comment("Skip a tile whose mask leaves every weight 0"))
        counts = code.variable("counts", ~form.corner(first_row, self.width, first_key))
        with code.when(~counts):
            highest = code.lanes("highest", build.const(-math.inf, form.type), self.lanes)
            rows, steps = (
                self.width if form.query.var in form.ceiling.vars else 1,
                -(-self.keys // self.lanes),
            )
            with code.loop("row", rows) as row, code.loop("key", steps) as step, self.each_lane() as lane:
                places = {"query": first_row + row, "key": first_key + self.lanes * step + lane}
                bound = form.at(form.ceiling, **places)
                bound = build.select(index.inside(form.within(**places)), bound, -math.inf)
                code.set(highest[lane], build.prim("maximum", highest[lane], bound))
            lowest = code.lanes("lowest_peak", build.const(math.inf, form.type), self.lanes)
            with self.across() as (vector, lane):
                code.set(lowest[lane], build.prim("minimum", lowest[lane], peak(self.lanes * vector + lane)))
            floor = masks.floor_under(code.let("least", code.fold("minimum", lowest)))
            code.set(counts, ~(code.fold("maximum", highest) <= floor))
        return counts

    def attend(
        self, queries: Tile, weighted: Tile, keys: Tile, values: Tile, state: list[Row], row: Expr, key: Expr
    ) -> None:
        """Takes a tile of keys into the sums of a strip. They start at `key` and at `row`."""
        form, code = self.form, self.code
        with code.when(self.may_count(state[0], row, key) if form.ceiling and key.vars else index.inside(())):
            scores, new_peak = self.scores(queries, keys, state[0], row, key)
            rescale = self.weigh(scores, new_peak, state, row, key)
            code.add(Comment("Add the values, by their weights"))
            extents, turned = (form.column.extent, self.keys), lambda column, key: values(key, column)
            self.multiply(("column", "key"), extents, weighted, turned, lambda *at: scores[at], rescale)

    def write(self, tile: Expr) -> None:
        form, code, width = self.form, self.code, self.width
        first_query = code.let("first_query", self.rows * tile)
        queries = code.array("queries", form.type, [self.strips, form.depth.extent, width])
        peak, total = (code.array(name, form.type, [self.strips, width]) for name in form.combiner.names[:2])
        weighted = code.array(form.combiner.names[2], form.type, [self.strips, form.column.extent, width])
        code.add(Comment("Transpose the queries, a strip at a time, and start their sums"))
        with self.each_strip(first_query) as (strip, first_row):
            for depth, at in self.transposing("depth", form.depth.extent):
                code.set(queries[strip, depth, at], form.at(form.left, query=first_row + at, depth=depth))
            with self.across() as (vector, lane):
                code.set(peak[strip, self.lanes * vector + lane], form.combiner.start[0])
                code.set(total[strip, self.lanes * vector + lane], form.combiner.start[1])
            with code.loop("column", form.column.extent) as column, self.across() as (vector, lane):
                code.set(weighted[strip, column, self.lanes * vector + lane], form.combiner.start[2])

        start, stop = form.key_tiles(self.rows * tile, self.rows, self.keys)
        code.add(*[Comment("Only these tiles of keys are not wholly masked")] * bool(start.vars | stop.vars))
        with code.loop("key_tile", code.let("stop", stop), start=code.let("start", start)) as key_tile:
            first_key = code.let("first_key", self.keys * key_tile)
            keys = self.copied("keys", form.right, "depth", first_key)
            values = self.copied("values", form.value, "column", first_key)
            with self.each_strip(first_query) as (strip, first_row):
                live = index.inside(form.over_tile(first_row, width, first_key, self.keys, surely=False))
                with code.when(live):
                    state = [lambda at: peak[strip, at], lambda at: total[strip, at]]
                    own = (lambda *at: queries[strip, *at]), (lambda *at: weighted[strip, *at])
                    self.attend(*own, keys, values, state, first_row, first_key)

        code.add(Comment(f"Divide by the totals, and store {form.stores[0].buffer.tensor}"))
        with self.each_strip(first_query) as (strip, first_row):
            found = {var: code.array(var.name, form.type, [width]) for var, _ in form.mask_peaks}
            for var, mask in form.mask_peaks:
                with code.loop("row", width) as row:
                    form.find_mask_peak(code, found[var][row], mask, first_row + row, total[strip, row])
            for column, at in self.transposing("column", form.column.extent):
                state_at = peak[strip, at], total[strip, at], weighted[strip, column, at]
                known = dict(zip(form.results, state_at, strict=True)) | {x: found[x][at] for x in found}
                code.add(*form.finish(first_row + at, column, known))


def on_cpu(form: Attention, machine: Machine, queries: int, keys: int) -> Stage:
    form, lengths = with_lengths(form)
    keys, lanes = min(keys, form.key.extent), lanes_of(machine, form.type)
    if cpu_rows.suits(form, lanes):
        (code := Writer(form.name)).add(*lengths)
        cpu_rows.FewQueries(form, machine, code, lanes, keys).write()
        return Stage(form.name, (*form.batch, Loop.over("query_tile", form.name, 1)), routine=code.block)
    strips = _Strips(form, machine, min(queries, form.query.extent), keys)
    strips.code.add(*lengths)
    tiles = Loop.over("query_tile", form.name, -(-form.query.extent // strips.rows))
    tile = tiles.at
    if (form.tests or form.ceiling) and tiles.extent > 2:
        strips.code.add(
            Comment("Early and late queries take turns, so that a mask leaves threads equal work")
        )
        turned = build.select(tile % 2 < 1, tile // 2, tiles.extent - 1 - tile // 2)
        tile = strips.code.let("tile", turned)
    strips.write(tile)
    return Stage(form.name, (*form.batch, tiles), routine=strips.code.block)
