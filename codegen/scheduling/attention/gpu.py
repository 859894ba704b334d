"""Attention's tiles on the GPU, as in FlashAttention. A block takes a tile of queries through all their keys.

Neighbouring threads make a team, which shares some rows. Each member has a few of their keys and of their
columns, in registers. Which ones, and how the two products are taken, is the part of a `Multiplier`.
"""

import math
from dataclasses import replace

from codegen.ir import build, index, stmt
from codegen.ir.expr import Expr, Prim, Var
from codegen.ir.stages import Loop, Stage, trips
from codegen.ir.stmt import Axis, Comment
from codegen.ir.types import BOOL
from codegen.scheduling.attention import masks
from codegen.scheduling.attention.form import Attention
from codegen.scheduling.attention.gpu_products import Multiplier
from codegen.scheduling.binding import LIMITS

WARP_BITS = 5


class _Teams:
    def __init__(self, form: Attention, products: Multiplier) -> None:
        self.form, self.products, self.code = form, products, products.code

    def merge(self, place: Expr, op: str, bits: int) -> None:
        """Across neighbouring threads, each of which then has the result."""
        with self.code.loop("bit", bits, "unrolled") as bit:
            other = self.code.let("other", Prim("exchange", (place, bit), place.type))
            self.code.set(place, build.prim(op, other, place))

    def may_count(self, peak: Expr, first_query: Expr, first_key: Expr) -> Expr:
        """Whether a warp may have a weight that is not 0, by the mask's values."""
        form, code, own = self.form, self.code, self.products
        assert form.ceiling
        code.add(Comment("A warp skips a tile whose mask leaves all its weights 0"))
        counts = code.variable("counts", ~form.corner(first_query, own.queries, first_key))
        with code.over(own.thread), code.when(~counts):
            with code.over(*own.row_loops, *own.key_loops):
                places = {"query": first_query + own.query, "key": first_key + own.key}
                vanishes = form.at(form.ceiling, **places) <= masks.floor_under(peak)
                code.set(counts, counts | (index.inside(form.within(**places)) & ~vanishes))
            self.merge(counts, "or", WARP_BITS)
        return counts

    def weigh(self, scores: Expr, state: list[Expr], first_query: Expr, first_key: Expr) -> None:
        """Makes weights of a tile's products, and rescales the sums."""
        form, code, own, (peak, total, weighted) = self.form, self.code, self.products, state
        query, key = first_query + own.query, first_key + own.key

        def score(formula: Expr, key: Expr) -> None:
            if (found := form.scored(formula, scores, query, key)) is not scores:
                with code.over(*own.row_loops, *own.key_loops):
                    code.set(scores, found)

        whole = form.key.extent // own.keys - 1  # the last tile that has no tail
        inner = {x: Var(*x.key, x.type, (x.span[0], max(whole, x.span[0]))) for x in first_key.vars}
        code.add(Comment("Make scores of the products"))
        code.either(
            index.inside(form.over_tile(first_query, own.queries, first_key, own.keys, surely=True)),
            lambda: score(form.unmasked, build.substituter(inner)(key)),
            lambda: score(form.score, key),
        )
        code.add(
            Comment("Weigh each key against its row's new peak, and rescale what was summed under the old")
        )
        with code.over(*own.row_loops):
            new_peak = code.variable("new_peak", peak)
            with code.over(*own.key_loops):
                code.set(new_peak, build.prim("larger", scores, new_peak))
            self.merge(new_peak, "larger", own.team_bits)
            rescale = code.let("rescale", own.weight(peak, new_peak))
            code.set(peak, new_peak)
            code.set(total, total * rescale)
            with code.over(*own.column_loops):
                code.set(weighted, weighted * rescale)
            with code.over(*own.key_loops):
                weight = code.let("weight", own.weight(scores, new_peak))
                code.set(total, total + weight)
                own.keep(weight * form.at(form.factor, query=query, key=key) if form.factor else weight)

    def write(self, first_query: Expr) -> None:
        form, code, own = self.form, self.code, self.products
        code.add(
            Comment(
                f"A team of {2**own.team_bits} threads shares some queries, and holds their sums in registers"
            )
        )
        row = tuple(loop.at for loop in own.row_loops)
        state = [own.registers(name, *own.row_loops)[row] for name in form.combiner.names[:2]]
        state.append(own.weighted(form.combiner.names[2]))
        with code.over(*own.row_loops):
            code.set(state[0], form.combiner.start[0])
            code.set(state[1], form.combiner.start[1])
            with code.over(*own.column_loops):
                code.set(state[2], form.combiner.start[2])
        own.take_queries(first_query)

        start, stop = form.key_tiles(first_query, own.queries, own.keys)
        code.add(*[Comment("Only these tiles of keys are not wholly masked")] * bool(start.vars | stop.vars))
        with code.loop("key_tile", code.let("stop", stop), start=code.let("start", start)) as key_tile:
            first_key = own.keys * key_tile
            own.take_keys(first_key)
            is_worth_a_look = form.ceiling and key_tile.vars
            counts = (
                self.may_count(state[0], first_query, first_key) if is_worth_a_look else build.const(1, BOOL)
            )
            code.add(Comment("Multiply the queries by the keys"))
            with code.over(own.thread), code.when(counts):
                self.weigh(own.scores(), state, first_query, first_key)
            code.add(Comment("Add the values, by their weights"))
            with code.over(own.thread), code.when(counts):
                own.add_values()
        self.first_key = first_key

        code.add(
            Comment(f"Add up each team's totals, divide by them, and store {form.stores[0].buffer.tensor}")
        )
        with code.over(own.thread, *own.row_loops):
            self.merge(state[1], "add", own.team_bits)
            known = dict(zip(form.results, state, strict=True))
            for var, mask in form.mask_peaks:
                known[var] = code.array(var.name, form.type, ())[()]
                form.find_mask_peak(code, known[var], mask, first_query + own.query, state[1])
            (*outer, run), self.column, known[form.results[2]] = own.hand_over(state[2])
            with code.over(*outer, replace(run, kind="vector")):
                code.add(*form.finish(first_query + own.query, self.column, known))


def on_gpu(form: Attention, own: Multiplier) -> Stage:
    """The tiles of one head are neighbouring blocks, which find its keys in the cache."""
    teams, heads = _Teams(form, own), trips(form.batch)
    axes = ("blockIdx.y", "blockIdx.x")[:: 1 if heads <= LIMITS["blockIdx.y"] else -1]
    head = Loop.over("head", form.name, heads, kind=axes[0])
    tiles = Loop.over("query_tile", form.name, math.ceil(form.query.extent / own.queries), kind=axes[1])
    is_masked = bool(form.tests or form.ceiling)  # the last queries then tend to take longest, and go first
    first_query = own.queries * (tiles.extent - 1 - tiles.at if is_masked else tiles.at)
    teams.write(first_query)
    places = index.reshaped([head.at], [heads], [loop.extent for loop in form.batch])
    routine = stmt.rewrite(
        own.code.block, build.substituter({x.var: at for x, at in zip(form.batch, places, strict=True)})
    )
    named = {
        **own.named,
        "first_query": first_query,
        "first_key": teams.first_key,
        "query": first_query + own.query,
        "key": teams.first_key + own.key,
        "column": teams.column,
    }
    return Stage(
        form.name,
        (head, tiles),
        routine=routine,
        axes=tuple(Axis(x, form.name, at) for x, at in named.items()),
    )
