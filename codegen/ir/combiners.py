"""How a reduction combines its terms, one at a time, in partial results, and across a vector's lanes."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from codegen.ir import build
from codegen.ir.expr import Expr, Load, Named, Prim, Var
from codegen.ir.stmt import Block, Declare, store, when
from codegen.ir.types import BOOL, Type


@dataclass(frozen=True)
class Fold:
    """One accumulator under an associative primitive. With `fused`, a product is added unrounded."""

    op: str
    fused: bool = False

    @property
    def names(self) -> tuple[str, ...]:
        return ({"add": "sum", "multiply": "product", "larger": "maximum"}.get(self.op, self.op),)

    def identity(self, types: Sequence[Type]) -> tuple[Expr, ...]:
        (type,) = types
        values = {"maximum": type.least, "larger": type.least, "minimum": type.greatest, "multiply": 1}
        return (build.const(values.get(self.op, 0), type),)

    def _op(self, type: Type) -> str:
        return {"maximum": "or", "minimum": "and"}[self.op] if type == BOOL else self.op

    def step(self, state: Sequence[Expr], terms: Sequence[Expr]) -> Block:
        """Takes in the next term. `state` are the places of the accumulators."""
        (total,), (term,) = state, terms
        if self.fused and isinstance(term, Prim) and term.op == "multiply":
            return (store(total, build.prim("fma", *term.args, total)),)
        return self.merge(state, terms)

    def merge(self, state: Sequence[Expr], partial: Sequence[Expr]) -> Block:
        """Takes in the result of any other part of the terms."""
        (total,), (term,) = state, partial
        return (store(total, build.prim(self._op(term.type), total, term)),)

    def across(self, partial: Sequence[Expr], lane: Var) -> tuple[Expr, ...]:
        return (build.fold(self._op(partial[0].type), partial[0], lane),)

    def commutes(self, types: Sequence[Type]) -> bool:
        """Whether the terms give the same result in any order."""
        return not types[0].is_float or self.op not in ("add", "multiply")


@dataclass(frozen=True)
class Best:
    """The "maximum" or "minimum" term and its position. The first NaN wins, and else the first of a tie."""

    op: str
    ordered: bool = True  # whether the terms come in the order of their positions
    names = ("best", "best_at")

    def identity(self, types: Sequence[Type]) -> tuple[Expr, ...]:
        return *Fold(self.op).identity(types[:1]), build.const(0, types[1])

    def _beats(self, a: Expr, b: Expr) -> Expr:
        return build.prim("ranks_above" if self.op == "maximum" else "ranks_below", a, b)

    def step(self, state: Sequence[Expr], terms: Sequence[Expr]) -> Block:
        if not self.ordered:
            return self.merge(state, terms)
        return when(self._beats(terms[0], state[0]), tuple(map(store, state, terms)))

    def merge(self, state: Sequence[Expr], partial: Sequence[Expr]) -> Block:
        earlier = build.prim("ranks_with", partial[0], state[0]) & (partial[1] < state[1])
        return when(self._beats(partial[0], state[0]) | earlier, tuple(map(store, state, partial)))

    def across(self, partial: Sequence[Expr], lane: Var) -> tuple[Expr, ...]:
        value, position = partial
        best = build.fold(self.op, value, lane)
        candidate = build.select(build.prim("ranks_with", value, best), position, position.type.greatest)
        return best, build.fold("minimum", candidate, lane)

    def commutes(self, types: Sequence[Type]) -> bool:
        return False


@dataclass(frozen=True)
class Combine:
    """A tuple of accumulators under formulas of their own. A term is a tuple too.

    `merged` is what the state `ours` becomes when it takes in `theirs`. With `any_order` the formulas are
    associative and commutative but for rounding, so that parts of the terms can be combined separately.
    """

    names: tuple[str, ...]
    start: tuple[Expr, ...]
    ours: tuple[Var, ...]
    theirs: tuple[Var, ...]
    merged: tuple[Expr, ...]
    any_order: bool

    @staticmethod
    def of_folds(folds: Sequence[Fold], parts: Sequence[Var]) -> "Combine":
        """Each part under a fold of its own."""
        ours, theirs = (
            tuple(Var(x.name, side, x.type, (0, 0)) for x in parts) for side in ("ours", "theirs")
        )
        start = tuple(fold.identity([x.type])[0] for fold, x in zip(folds, parts, strict=True))
        merged = tuple(
            build.prim(fold._op(a.type), a, b) for fold, a, b in zip(folds, ours, theirs, strict=True)
        )
        return Combine(tuple(x.name for x in parts), start, ours, theirs, merged, any_order=True)

    def identity(self, types: Sequence[Type]) -> tuple[Expr, ...]:
        return self.start

    def step(self, state: Sequence[Expr], terms: Sequence[Expr]) -> Block:
        return self.merge(state, terms)

    def merge(self, state: Sequence[Expr], partial: Sequence[Expr]) -> Block:
        """Every part is computed before any is stored. What several of them use is computed once."""
        owner = next(f"{x.buffer.owner} {x.buffer.name}" for x in state if isinstance(x, Load))
        values = dict(zip(self.ours + self.theirs, (*state, *partial), strict=True))
        formulas = [*map(build.substituter(values), self.merged)]
        wanted = {x: f"new_{name}" for x, name in zip(formulas, self.names, strict=True)}
        uses = Counter(node for each in formulas for node in build.nodes([each]))
        wanted |= {x: x.name for x in uses if isinstance(x, Named) and uses[x] > 1 and x not in wanted}
        wanted |= {x: "term" for x in partial if x.children and uses[x] > 1 and x not in wanted}
        held: dict[Expr, Expr] = {}
        declared: list[Declare] = []
        for node in build.nodes(formulas):
            held[node] = build.rebuilt(node, [held[child] for child in node.children])
            if node in wanted:
                var = Var(wanted[node], f"{owner} {len(declared)}", node.type, (0, 0))
                declared.append(
                    Declare(var, held[node].children[0] if isinstance(node, Named) else held[node])
                )
                held[node] = var
        return *declared, *(store(place, held[each]) for place, each in zip(state, formulas, strict=True))

    def commutes(self, types: Sequence[Type]) -> bool:
        return False


@dataclass(frozen=True)
class OnlineSoftmax(Combine):
    """The greatest score, the sum of exp(score - that), and the sum of those weights times values.

    A term is (score, 1, value). The peak starts at the least finite number, so a score of -inf has the
    weight 0 even when it comes first. `weights` is the narrowest type that the program holds a weight in.
    """

    weights: Type

    @staticmethod
    def weight(score: Expr, peak: Expr) -> Expr:
        """Of a score under a peak. That of an earlier peak rescales what was summed under it."""
        return build.prim("exp_nonpositive", score - peak)

    @staticmethod
    def of(type: Type, weights: Type) -> "OnlineSoftmax":
        names = "peak", "total", "weighted"
        ours, theirs = (tuple(Var(name, side, type, (0, 0)) for name in names) for side in ("ours", "theirs"))
        peak = build.prim("larger", theirs[0], ours[0])  # a NaN reaches the sums through its weight
        rescale = build.named("rescale", OnlineSoftmax.weight(ours[0], peak))
        weight = build.named("weight", OnlineSoftmax.weight(theirs[0], peak))
        sums = (a * rescale + b * weight for a, b in zip(ours[1:], theirs[1:], strict=True))
        start = tuple(build.const(x, type) for x in (float(np.finfo(type.dtype).min), 0, 0))
        return OnlineSoftmax(names, start, ours, theirs, (peak, *sums), True, weights)


Combiner = Fold | Best | Combine
