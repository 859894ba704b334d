"""The directive that makes one reduction of a softmax and of the sum that it weights."""

from dataclasses import dataclass, replace

from codegen.ir import build
from codegen.ir.combiners import Fold, OnlineSoftmax
from codegen.ir.expr import Buffer, Const, Expr, Load, Prim, Var
from codegen.ir.stages import Loop, Reduction, Stage
from codegen.ir.stmt import Store
from codegen.ir.types import BOOL, Type
from codegen.scheduling.attention.formulas import Expansion, holds, is_rounding, placed, uncast
from codegen.scheduling.plan import Plan, directive
from codegen.scheduling.reductions import is_sum_of_products
from refimpl.errors import Error


def summed_loop(stage: Stage) -> Loop | None:
    """The one loop over a reduction's terms, in a stage whose loops are as they were lowered."""
    loops = [loop for loop in stage.loops if loop.role != "spatial"]
    loops = [loop for loop in loops if loop.extent != 1] or loops[:1]
    is_shaped = stage.axes or stage.computed_at or any(loop.kind != "serial" for loop in stage.loops)
    if is_shaped or stage.tests or len(loops) != 1 or not all(loop.extent for loop in stage.loops):
        return None
    return loops[0] if loops[0].role == "reduce" else None


@dataclass(frozen=True)
class RowFold:
    """What a load reads of a reduction along the keys: `finish`, of the `result` of folding `term`."""

    op: str
    term: Expr
    result: Var
    finish: Expr


def row_fold(through: Expansion, read: Expr, key: Loop) -> RowFold | None:
    if not isinstance(read, Load) or read.guard or key.var in read.vars or not (stage := through.maker(read)):
        return None
    along, put, reduction = summed_loop(stage), placed(stage, read), stage.reduction
    if (
        not (along and put and reduction and isinstance(reduction.combiner, Fold))
        or along.extent != key.extent
    ):
        return None
    term = put(build.substituter({along.var: key.at})(reduction.terms[0]))
    finish = through.expanded(put(stage.stores[0].value), lambda *_: False)
    return RowFold(reduction.combiner.op, term, reduction.results[0], finish)


class _SoftmaxFinder:
    """Finds a softmax along the keys in one factor of a sum's terms, and what is done to it on the way."""

    def __init__(self, through: Expansion, stage: Stage, key: Loop) -> None:
        self.through, self.stage, self.key = through, stage, key
        self.before: list[Stage] = []  # new stages that the result needs
        self.total: Var
        self.narrowest: Type

    def whole(self, formula: Expr) -> Expr:
        return self.through.expanded(formula, lambda read, _: self.key.var in read.vars)

    def score_of(self, node: Expr) -> Expr | None:
        """x, if the node is exp(x - the row's maximum) over the row's sum of those."""
        if not isinstance(node, Prim) or node.op not in ("multiply", "divide"):
            return None
        power, total = uncast(node.args[0]), row_fold(self.through, uncast(node.args[1]), self.key)
        if not total or total.op != "add" or uncast(self.whole(total.term)) is not power:
            return None
        if uncast(total.finish) is not (1 / total.result if node.op == "multiply" else total.result):
            return None
        if not isinstance(power, Prim) or power.op not in ("exp", "exp_nonpositive"):
            return None
        match uncast(power.args[0]):
            case Prim("subtract", (score, shift)) if peak := row_fold(self.through, uncast(shift), self.key):
                is_peak = peak.op in ("larger", "maximum") and uncast(peak.finish) is peak.result
                if is_peak and self.whole(peak.term) is score:
                    return peak.term
        return None

    def peeled(self, weight: Expr, share: Expr, mean: Expr) -> tuple[Expr | None, Expr] | None:
        """Of a weight that is made of a softmax's `share`: a factor for each value, and the result.

        `mean` is the result with the share itself as the weight.
        """
        if weight.type.bits < self.narrowest.bits:
            self.narrowest = weight.type
        if weight is share:
            return None, mean
        inner = [each for each in weight.children if holds([each], share)]
        if not isinstance(weight, Prim) or not weight.type.is_float:
            return None
        if not inner[-1].type.is_float or not (found := self.peeled(inner[-1], share, mean)):
            return None
        factor, result = found
        match weight.op, weight.args:
            case "cast", _ if is_rounding(weight):
                return found
            case "multiply", (a, b) if len(inner) == 1:
                other = build.cast(b if a is inner[0] else a, mean.type)
                return (other if factor is None else factor * other), result
            case "select", (Prim("not_equal", (a, b)), Const(0), _) if a is b and uncast(a) is share:
                return factor, build.select(self.total > 0, result, 0)  # a row is NaN as a whole
            case "select", (condition, Const(0), _) if len(inner) == 1:
                return self.zeroed(condition, factor, result)
            case "select", (condition, _, Const(0)) if len(inner) == 1:
                return self.zeroed(~condition, factor, result)
        return None

    def zeroed(self, condition: Expr, factor: Expr | None, result: Expr) -> tuple[Expr | None, Expr]:
        """With the weight 0 where a condition holds. If it does for a whole row, that may have been NaN."""
        if self.key.var in condition.vars:
            factor = build.select(condition, 0, factor or build.const(1, result.type))
            condition = self.everywhere(condition)
        return factor, build.select(condition, 0, result)

    def everywhere(self, condition: Expr) -> Expr:
        """Whether a condition holds at every key, by a stage of its own."""
        name = f"{self.stage.name}_is_zero"
        while self.through.plan.is_taken(name) or any(name == each.name for each in self.before):
            name += "_"
        outer = [loop for loop in self.stage.loops if loop.role == "spatial" and loop.var in condition.vars]
        loops = tuple(Loop.over(x.name, name, x.extent, x.role) for x in (*outer, self.key))
        own = build.substituter({old.var: new.at for old, new in zip((*outer, self.key), loops, strict=True)})
        buffer, result = Buffer(name, "bool", tuple(x.extent for x in outer)), Var("all", name, BOOL, (0, 0))
        stores = (Store(buffer, tuple(x.at for x in loops[:-1]), result),)
        self.before.append(
            Stage(name, loops, stores, Reduction(Fold("minimum"), (own(condition),), (result,)))
        )
        return buffer[tuple(loop.at for loop in outer)]

    def joined(self, weight: Expr, value: Expr) -> list[Stage] | None:
        stage, type, weight = self.stage, value.type, self.whole(weight)
        assert stage.reduction
        scores = ((node, self.score_of(node)) for node in reversed(build.nodes([weight])))
        share, score = next(((node, x) for node, x in scores if x), (None, None))
        if not share or not score or not type.is_float or score.type != type:
            return None
        results = tuple(
            Var(x, f"{stage.name} result", type, (0, 0)) for x in OnlineSoftmax.of(type, type).names
        )
        self.total, self.narrowest = results[1], type
        if not (found := self.peeled(weight, share, results[2] / self.total)):
            return None
        terms = score, build.const(1, type), value if found[0] is None else found[0] * value
        stage = stage.rewritten(build.substituter({stage.reduction.results[0]: found[1]}))
        reduction = Reduction(OnlineSoftmax.of(type, self.narrowest), terms, results)
        return [*self.before, replace(stage, reduction=reduction)]


def with_online_softmax(through: Expansion, stage: Stage) -> list[Stage] | str:
    """Any new stages and then this one as `online_softmax` leaves it, or else the reason why it cannot be."""
    if not is_sum_of_products(stage):
        return "it is not a sum of products. Name the product that reads the softmax."
    if not (key := summed_loop(stage)) or key.extent < 2 or through.plan.guests(stage):
        return "it needs one loop over two terms or more, and loops that no directive has changed."
    a, b = stage.terms[0].children
    for weight, value in (a, b), (b, a):
        if found := _SoftmaxFinder(through, stage, key).joined(weight, value):
            return found
    return (
        "neither factor is a softmax along the summed axis, in a temporary and of the sum's type. Between "
        "the two there may be casts, factors, and a `where` that puts 0 for NaN or by a mask."
    )


@directive
def online_softmax(plan: Plan, stage: str, /) -> None:
    """Joins a softmax to the sum that it weights, as one reduction that keeps a running maximum.

    The weights are then never stored. The rounding changes, so the kernel's profile becomes `default`.

    Before:

        ...
        temporary p: float32[8]
        ...
        for k in 0..8:
          sum = sum + p[k] * v[k]
        y = sum

    After `online_softmax("y")`:

        ...
        for k in 0..8:
          let term = x[k]
          let new_peak = larger(term, peak)
          let rescale = exp_nonpositive(peak - new_peak)
          let weight = exp_nonpositive(term - new_peak)
          let new_total = total * rescale + 1.0 * weight
          let new_weighted = weighted * rescale + v[k] * weight
          ...
        y = weighted / total
    """
    through = Expansion(plan)
    found = with_online_softmax(through, plan[stage])
    if isinstance(found, str):
        raise Error(f"cannot apply online_softmax to {stage!r}: {found}")
    for step, each in enumerate(found[:-1]):
        plan.put(each, (*plan.rank_before(stage)[:-1], step, 0))
    through.commit(found[-1])
    plan.is_strict = False
