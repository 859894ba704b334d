"""Attention's tiles on the CPU for a few queries, as in a decoder's step for one token.

Such queries would leave most lanes idle, so vectors run along the rows of the keys and the values. Each row
is read where it lies, once for all the queries, and only if some query may attend to it.
"""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from codegen.ir import build, index
from codegen.ir.expr import Address, Buffer, Expr
from codegen.ir.stages import Loop
from codegen.ir.stmt import Call, Comment
from codegen.ir.writer import Writer
from codegen.scheduling.attention import masks
from codegen.scheduling.attention.form import Attention
from codegen.scheduling.machines import Machine

MAX_QUERIES = 4  # with more, lanes are better spent on the queries
MAX_UNROLLED = 16  # vectors of a key's row
AHEAD = 16  # keys, whose arithmetic takes about as long as memory does to answer
LINE_BITS = 8 * 64


def _lies_along(formula: Expr, form: Attention, loop: Loop, lanes: int) -> bool:
    reads = [read for read in build.loads([formula]) if {form.key.var, loop.var} <= read.vars]
    steps = {index.stride(index.flat(read.buffer, read.indices), loop.var) for read in reads}
    return steps == {1} and loop.extent % lanes == 0


def suits(form: Attention, lanes: int) -> bool:
    """Whether there are few queries, and each key and value is a row of whole vectors."""
    operands = (form.right, form.depth), (form.value, form.column)
    return form.query.extent <= MAX_QUERIES and all(_lies_along(x, form, y, lanes) for x, y in operands)


class FewQueries:
    def __init__(self, form: Attention, machine: Machine, code: Writer, lanes: int, keys: int) -> None:
        self.form, self.machine, self.code, self.lanes = form, machine, code, lanes
        self.count, self.keys = form.query.extent, -(-keys // lanes) * lanes
        # The loop over the keys ends where these fail.
        self.bounds = tuple(test for test in form.tests if form.query.var not in test.vars)

    @contextmanager
    def each_query(self) -> Iterator[tuple[Expr, Expr]]:
        with self.code.loop("query", self.count, "unrolled") as query:  # noqa: SIM117
            with self.code.loop("lane", self.lanes, "vector") as lane:
                yield query, lane

    def registers(self, name: str, *shape: int) -> Buffer:
        return self.code.array(name, self.form.type, [*shape, self.lanes], self.lanes)

    def add_product(self, total: Expr, a: Expr, b: Expr) -> None:
        self.code.set(total, build.prim("fma", a, b, total) if self.machine.has_fma else total + a * b)

    def element(self, formula: Expr, key: Expr, loop: Loop, at: Expr) -> Expr:
        return build.substituter({self.form.key.var: key, loop.var: at})(masks.assuming(formula, self.bounds))

    def prefetch(self, formula: Expr, key: Expr, loop: Loop) -> None:
        """Asks for a row of the caller's cache, which the weights have pushed out since the last step."""
        for read in build.loads([self.element(formula, key, loop, index.number(0))]):
            is_row = not key.vars.isdisjoint(read.vars) and not build.loads(read.indices)
            if (
                is_row
                and not read.buffer.is_packed
                and read.buffer.scope in ("input", "output")
                and read.buffer.bytes > self.machine.l1_bytes
            ):
                flat, line = replace(read.buffer, shape=(read.buffer.size,)), LINE_BITS // read.type.bits
                with self.code.loop("line", -(-loop.extent // line), "unrolled") as step:
                    place = index.flat(read.buffer, read.indices) + line * step
                    self.code.add(Call("prefetch", (Address(flat, (place,)),)))

    def multiply(self, queries: Buffer, scores: Buffer, first: Expr, end: Expr) -> None:
        form, code, steps = self.form, self.code, self.form.depth.extent // self.lanes
        code.add(Comment("Multiply each key by the queries"))
        with code.loop("key", end, start=first) as key:
            self.prefetch(form.right, key + AHEAD, form.depth)
            self.prefetch(form.value, key, form.column)
            sums = self.registers("key_sums", self.count)
            with self.each_query() as at:
                code.set(sums[at], 0)
            kind = "unrolled" if steps <= MAX_UNROLLED else "serial"
            with code.loop("depth", steps, kind) as step, self.each_query() as (query, lane):
                depth = self.lanes * step + lane
                own = self.element(form.right, key, form.depth, depth)
                self.add_product(sums[query, lane], own, queries[query, depth])
            with code.loop("query", self.count, "unrolled") as query:
                counter = code.var("lane", query.type, (0, self.lanes - 1))
                code.set(scores[query, key - first], build.fold("add", sums[query, counter], counter))

    def weigh(self, scores: Buffer, state: list[Buffer], first: Expr, end: Expr) -> None:
        form, code, (peak, total, weighted) = self.form, self.code, state
        code.add(
            Comment("Weigh each key against the new peak, and rescale what was summed under the old one")
        )
        with code.loop("query", self.count) as query:
            peaks = code.lanes("peaks", peak[query], self.lanes)
            with code.vector_loop("key", self.keys, self.lanes) as at:
                lane = at % self.lanes
                score = form.scored(
                    masks.assuming(form.score, self.bounds), scores[query, at], query, first + at
                )
                score = code.let("score", build.select(first + at < end, score, -math.inf))
                code.set(scores[query, at], score)
                code.set(peaks[lane], build.prim("larger", score, peaks[lane]))
            new_peak = code.let("new_peak", code.fold("larger", peaks))
            rescale = code.let("rescale", form.combiner.weight(peak[query], new_peak))
            totals = code.lanes("totals", build.const(0, form.type), self.lanes)
            with code.vector_loop("key", self.keys, self.lanes) as at:
                weight = code.let("weight", form.combiner.weight(scores[query, at], new_peak))
                factor = form.factor and form.at(form.factor, query=query, key=first + at)
                code.set(scores[query, at], weight * factor if factor else weight)
                code.set(totals[at % self.lanes], totals[at % self.lanes] + weight)
            code.set(peak[query], new_peak)
            code.set(total[query], total[query] * rescale + code.fold("add", totals))
            with code.vector_loop("column", form.column.extent, self.lanes) as column:
                code.set(weighted[query, column], weighted[query, column] * rescale)

    def add_values(self, weights: Buffer, weighted: Buffer, first: Expr, end: Expr) -> None:
        form, code, vectors = self.form, self.code, self.form.column.extent // self.lanes
        room = (self.machine.registers - 1) // self.count - 1  # beside each query's weight, and a value
        width = max(size for size in range(1, min(room, MAX_UNROLLED) + 1) if vectors % size == 0)
        code.add(Comment("Add the values, by their weights"))
        with code.loop("column_group", vectors // width) as group:
            sums = self.registers("column_sums", width, self.count)

            @contextmanager
            def each_sum() -> Iterator[tuple[Expr, Expr, Expr]]:
                with code.loop("vector", width, "unrolled") as vector, self.each_query() as (query, lane):
                    yield sums[vector, query, lane], query, self.lanes * (width * group + vector) + lane

            with each_sum() as (own, query, column):
                code.set(own, weighted[query, column])
            with code.loop("key", end, start=first) as key, each_sum() as (own, query, column):
                value = self.element(form.value, key, form.column, column)
                self.add_product(own, weights[query, key - first], value)
            with each_sum() as (own, query, column):
                code.set(weighted[query, column], own)

    def write(self) -> None:
        form, code, count = self.form, self.code, self.count
        queries = code.array("queries", form.type, [count, form.depth.extent])
        scores = code.array("scores", form.type, [count, self.keys])
        shapes = [count], [count], [count, form.column.extent]
        state = [code.array(x, form.type, y) for x, y in zip(form.combiner.names, shapes, strict=True)]
        peak, total, weighted = state
        code.add(Comment("Copy the queries, and start their sums"))
        with code.loop("query", count) as query:
            with code.vector_loop("depth", form.depth.extent, self.lanes) as depth:
                code.set(queries[query, depth], form.at(form.left, query=query, depth=depth))
            with code.vector_loop("key", self.keys, self.lanes) as key:
                code.set(scores[query, key], 0)
            code.set(peak[query], form.combiner.start[0])
            code.set(total[query], form.combiner.start[1])
            with code.vector_loop("column", form.column.extent, self.lanes) as column:
                code.set(weighted[query, column], form.combiner.start[2])

        start, stop = form.key_tiles(index.number(0), count, 1)
        code.add(*[Comment("Only these keys are not masked")] * bool(start.vars | stop.vars))
        start, stop = code.let("start", start), code.let("stop", stop)
        with code.loop("key_tile", (stop - start + self.keys - 1) // self.keys) as tile:
            first = code.let("first_key", start + self.keys * tile)
            end = code.let("end", index.extreme("minimum", first + self.keys, stop))
            self.multiply(queries, scores, first, end)
            self.weigh(scores, state, first, end)
            self.add_values(scores, weighted, first, end)

        code.add(Comment(f"Divide by the totals, and store {form.stores[0].buffer.tensor}"))
        with code.loop("query", count) as query:
            found = {var: code.array(var.name, form.type, ())[()] for var, _ in form.mask_peaks}
            for var, mask in form.mask_peaks:
                form.find_mask_peak(code, found[var], mask, query, total[query])
            with code.vector_loop("column", form.column.extent, self.lanes) as column:
                own = peak[query], total[query], weighted[query, column]
                code.add(*form.finish(query, column, dict(zip(form.results, own, strict=True)) | found))
