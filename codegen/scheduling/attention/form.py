"""An online softmax whose scores come from a product, taken apart into what its tiles need."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from functools import cached_property, partial, reduce

from codegen.ir import build, index, stmt
from codegen.ir.combiners import OnlineSoftmax
from codegen.ir.expr import Const, Expr, Guard, Load, Prim, Var
from codegen.ir.stages import Loop, Stage
from codegen.ir.stmt import Block, Comment, Store
from codegen.ir.types import INDEX, Type
from codegen.ir.writer import Writer
from codegen.scheduling.attention import masks
from codegen.scheduling.attention.formulas import Expansion, folded, holds, kept_wide, placed, uncast
from codegen.scheduling.attention.online import row_fold, summed_loop
from codegen.scheduling.reductions import is_sum_of_products

MAX_NODES = 120  # of a map that is computed again for each tile
_LIGHT = """
    add subtract multiply divide negative abs relu maximum minimum and or xor not select cast inside as_index
    wrap_index equal not_equal less less_equal greater greater_equal
"""


@dataclass(frozen=True)
class Attention:
    """For each batch, query and column: the `stores`, of the `results` of `combiner` over the keys.

    A key's `score` is a formula of `product`, the sum over the depth of `left` times `right`. Its value is
    `value`, times `factor` if there is one.
    """

    name: str
    batch: tuple[Loop, ...]
    query: Loop
    key: Loop
    depth: Loop
    column: Loop
    left: Expr
    right: Expr
    product: Var
    score: Expr
    value: Expr
    factor: Expr | None
    combiner: OnlineSoftmax
    results: tuple[Var, ...]
    stores: tuple[Store, ...]
    # The stores may ask whether the greatest of a row's mask is -inf: the variable for it, and that mask.
    mask_peaks: tuple[tuple[Var, Expr], ...] = ()

    @property
    def type(self) -> Type:
        return self.product.type

    @cached_property
    def tests(self) -> Guard:
        """Where one of these fails, the key is masked."""
        return masks.needed_tests(self.score, self.product, self.query.var, self.key.var)

    @cached_property
    def unmasked(self) -> Expr:
        """The score where the tests hold."""
        return masks.assuming(self.score, self.tests)

    @cached_property
    def ceiling(self) -> Expr | None:
        """If the score may be masked by more than the tests: a bound on it that needs no product."""
        found = masks.ceiling(self.unmasked, self.product)
        return found if self.key.var in found.vars else None

    @cached_property
    def tables(self) -> list[Load]:
        """The score's loads that differ for each query and key, as a bias's do."""
        return [read for read in build.loads([self.score]) if {self.query.var, self.key.var} <= read.vars]

    def at(self, formula: Expr, **places: Expr) -> Expr:
        """A formula at some places, each given by its role. It loads nothing from beyond their ends."""
        values = {getattr(self, role).var: at for role, at in places.items()}
        return build.speculated(build.substituter(values)(formula), self.within(**places))

    def within(self, **places: Expr) -> Guard:
        tests = (getattr(self, role).extent - 1 - at for role, at in places.items() if role != "product")
        return tuple(test for test in tests if test.span[0] < 0)

    def scored(self, score: Expr, product: Expr, query: Expr, key: Expr) -> Expr:
        """It is -inf past the last key."""
        found = build.substituter({self.product: product})(self.at(score, query=query, key=key))
        return build.select(index.inside(self.within(key=key)), found, -math.inf)

    def over_tile(self, query: Expr, rows: int, key: Expr, keys: int, *, surely: bool) -> Guard:
        """Where the tests hold for some score of a tile, or else for all. The tile starts at these places."""
        found = []
        for test in self.tests:
            steps = (index.stride(test, x.var) or 0 for x in (self.query, self.key))
            ends = (step * (count - 1) for step, count in zip(steps, (rows, keys), strict=True))
            corner = build.substituter({self.query.var: query, self.key.var: key})(test)
            found.append(corner + sum((min if surely else max)(end, 0) for end in ends))
        return (*found, *self.within(key=key + keys - 1)) if surely else tuple(found)

    def key_tiles(self, query: Expr, rows: int, keys: int) -> tuple[Expr, Expr]:
        """The first tile of keys that some queries may attend to, and the one past the last."""
        count = -(-self.key.extent // keys)
        tile = index.counter("tile", "any", max(count, 2))
        starts, stops = [index.number(0)], [index.number(count)]
        for test in self.over_tile(query, rows, keys * tile, keys, surely=False):
            step = index.stride(test, tile) or 0
            rest = test - step * tile
            starts += [-(rest // step)] if step > 0 else []
            stops += [rest // -step + 1] if step < 0 else []
        start = reduce(partial(index.extreme, "maximum"), starts)
        return start, reduce(partial(index.extreme, "minimum"), stops)

    def corner(self, query: Expr, rows: int, key: Expr) -> Expr:
        """Whether a tile looks masked at its last query and first key, which a causal mask hides last."""
        assert self.ceiling
        last = index.extreme("minimum", query + rows - 1, index.number(self.query.extent - 1))
        return self.at(self.ceiling, query=last, key=key) <= -masks.VANISHES

    def find_mask_peak(self, code: Writer, place: Expr, mask: Expr, query: Expr, total: Expr) -> None:
        """Sets a place to -inf if a row's mask is nothing else. Only a row with no weights needs a look."""
        code.add(Comment("A row that has no weights may have every key masked"))
        code.set(place, 0)
        with code.when(~(total > 0)):
            code.set(place, -math.inf)
            with code.loop("key", self.key.extent) as key:
                code.set(place, build.prim("maximum", place, self.at(mask, query=query, key=key)))

    def finish(self, query: Expr, column: Expr, values: dict[Var, Expr]) -> Block:
        put = build.substituter({self.query.var: query, self.column.var: column} | values)
        return stmt.when(
            index.inside(self.within(query=query, column=column)), stmt.rewrite(self.stores, put)
        )


def _is_light(formula: Expr, across: frozenset[Var]) -> bool:
    """Whether it takes few and cheap steps, and gathers by nothing that varies across a whole tile."""
    nodes = build.nodes([formula])
    steps = {x.op for x in nodes if isinstance(x, Prim) and x.type != INDEX and x.vars}
    places = [at for read in build.loads([formula]) for at in build.loads(read.indices)]
    return (
        len(nodes) <= MAX_NODES and steps <= {*_LIGHT.split()} and not any(across <= x.vars for x in places)
    )


class _ScoreReader:
    def __init__(self, through: Expansion, stage: Stage, key: Loop) -> None:
        self.through, self.stage, self.key = through, stage, key
        self.spatial = [loop for loop in stage.loops if loop.role == "spatial" and loop.extent > 1]

    def products(self, formula: Expr) -> list[Load]:
        """The largest first."""
        reads = [x for x in build.loads([formula]) if self.key.var in x.vars and not x.guard]
        found = [x for x in reads if (maker := self.through.maker(x)) and is_sum_of_products(maker)]
        return sorted(found, key=lambda read: -read.buffer.size)

    def mask(self, formula: Expr) -> Expr:
        def admits(read: Load, found: Expr) -> bool:
            return bool(self.products(found)) or _is_light(found, read.vars)

        return self.through.expanded(formula, admits)

    def operand(self, formula: Expr, row: Loop) -> Expr:
        """Moves, casts and scales are done as a tile is copied. So heads that share keys need no copy."""

        def admits(read: Load, found: Expr) -> bool:
            return _is_light(found, read.vars) and sum(row.var in x.vars for x in build.loads([found])) <= 1

        return self.through.expanded(formula, admits)

    def lone(self, role: str, loops: list[Loop]) -> Loop:
        return max(reversed(loops), key=lambda x: x.extent, default=Loop.over(role, self.stage.name, 1))

    def attention(self, combiner: OnlineSoftmax, score: Expr, read: Load) -> Attention | None:
        stage, key, maker = self.stage, self.key, self.through.maker(read)
        assert maker and maker.reduction and stage.reduction
        along, put = summed_loop(maker), placed(maker, read)
        if not along or not put or maker.terms[0].type != score.type:
            return None
        depth = Loop.over("depth", stage.name, along.extent)
        term = put(build.substituter({along.var: depth.at})(maker.terms[0]))
        left, right = sorted(term.children, key=lambda each: key.var in each.vars)
        product = Var("product", stage.name, score.type, (0, 0))
        made = build.substituter({maker.reduction.results[0]: product})(put(maker.stores[0].value))
        score = self.mask(build.rewriter(lambda node: made if node is read else node)(score))
        column = self.lone("column", [x for x in self.spatial if x.var not in score.vars | term.vars])
        value, factor = folded(stage.terms[2]), None
        if isinstance(value, Prim) and value.op == "multiply" and column.var not in value.args[0].vars:
            factor, value = self.mask(value.args[0]), value.args[1]
        right, value = self.operand(right, key), self.operand(value, key)
        query = self.lone("query", [x for x in self.spatial if x.var in left.vars - right.vars - value.vars])
        if key.var in left.vars or key.var not in right.vars:
            return None
        batch = tuple(x for x in self.spatial if x not in (query, column))
        parts = self.operand(left, query), right, product, kept_wide(score, product), value, factor
        found = Attention(
            stage.name,
            batch,
            query,
            key,
            depth,
            column,
            *parts,
            combiner,
            stage.reduction.results,
            stage.stores,
        )
        return self.with_mask_peaks(found)

    def with_mask_peaks(self, found: Attention) -> Attention:
        """Takes in each test of whether a row's mask is all -inf, which would be a kernel of its own."""
        peaks: dict[Var, Expr] = {}

        def taken_in(node: Expr) -> Expr:
            fold = row_fold(self.through, node, self.key)
            if not fold or fold.op != "maximum" or fold.term.type != found.type:
                return node
            mask = self.mask(fold.term)
            if found.column.var in mask.vars or not masks.is_addend(uncast(mask), found.score, found.type):
                return node
            corners = [found.query.at] * (found.query.extent <= self.key.extent)
            corners += index.number(0), index.number(self.key.extent - 1)
            for corner in corners:
                known = folded(build.substituter({self.key.var: corner})(mask))
                if isinstance(known, Const) and known.value > -math.inf:
                    return build.substituter({fold.result: known})(fold.finish)
            var = Var("mask_peak", f"{found.name} {len(peaks)}", found.type, (0, 0))
            peaks[var] = mask
            return build.substituter({fold.result: var})(fold.finish)

        def rule(node: Expr) -> Expr:
            """Whatever else were asked of that peak would need its value in every row."""
            if (
                node.type.dtype != "bool"
                or found.column.var in node.vars
                or not isinstance(node, Load | Prim)
            ):
                return node
            whole = self.through.expanded(node, lambda _, formula: _is_light(formula, frozenset()))
            for read in build.loads([whole]):
                fold = row_fold(self.through, read, self.key)
                match fold and folded(_replaced(whole, read, fold.finish)):
                    case Prim("equal", (peak, nothing)) if masks.is_nothing(nothing) and fold:
                        if uncast(peak) is fold.result and (new := taken_in(read)) is not read:
                            return folded(_replaced(whole, read, new))
            return node

        stores = stmt.rewrite(found.stores, build.rewriter(rule))
        kept = tuple(each for each in stores if isinstance(each, Store))
        used = tuple(item for item in peaks.items() if holds((each.value for each in kept), item[0]))
        return replace(found, stores=kept, mask_peaks=used)


def _replaced(formula: Expr, old: Expr, new: Expr) -> Expr:
    return build.rewriter(lambda node: new if node is old else node)(formula)


def attention_of(through: Expansion, stage: Stage) -> Attention | str:
    """A stage as attention, or else the reason why it is none."""
    if not stage.reduction or not isinstance(combiner := stage.reduction.combiner, OnlineSoftmax):
        return "it is no online softmax. Apply online_softmax first."
    if not (key := summed_loop(stage)) or through.plan.guests(stage):
        return "its loops have been changed. Apply this right after online_softmax."
    reader = _ScoreReader(through, stage, key)
    score = reader.mask(stage.terms[0])
    for read in reader.products(score):
        if found := reader.attention(combiner, score, read):
            return found
    return "its scores do not come from a product of queries and keys, in a temporary and of their type."
