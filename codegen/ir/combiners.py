"""How a reduction combines its terms, one at a time, in partial results, and across a vector's lanes."""

from collections.abc import Sequence
from dataclasses import dataclass

from codegen.ir import build
from codegen.ir.expr import Expr, Prim, Var
from codegen.ir.stmt import Block, store, when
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


Combiner = Fold | Best
