"""Running totals, each a routine that walks one lane, and the reductions `prod` and `logsumexp`."""

import math
from collections.abc import Callable

from codegen.ir.build import const, prim, select
from codegen.ir.combiners import Fold
from codegen.ir.expr import Expr
from codegen.lower.lowering import Lowering, counters, lowers, spliced, working_type
from codegen.lower.reductions import along
from refimpl.graph.shapes import reduced


def _log_add_exp(a: Expr, b: Expr) -> Expr:
    gap = select(prim("equal", a, b), 0, prim("abs", a - b))  # two infinities have no difference
    return prim("larger", a, b) + prim("log1p", prim("exp", -gap))


_STEPS: dict[str, tuple[float, Callable[[Expr, Expr], Expr]]] = {
    "cumulative_sum": (0, lambda total, x: total + x),
    "cumulative_prod": (1, lambda total, x: total * x),
    "cumulative_logsumexp": (-math.inf, _log_add_exp),
}


@lowers(*_STEPS)
def _scan(to: Lowering) -> None:
    (x,), axis, (empty, step) = to.inputs, to.attrs["axis"], _STEPS[to.node.op]
    if x.size == 0:
        return
    lanes, length = to.loops(to.result, reduced(x.shape, (axis,), keepdims=False)), x.shape[axis]
    with to.routine(to.result.name, lanes) as code:
        total = code.variable("total", const(empty, working_type(x)))
        with code.loop("k", length) as k:
            at = spliced(counters(lanes), axis, length - 1 - k if to.attrs["reverse"] else k, drop=0)
            updates = [(total, step(total, to.read(x, at))), (to.place(to.result, at), total)]
            for place, value in updates[::-1] if to.attrs["exclusive"] else updates:
                code.set(place, value)


@lowers("prod")
def _prod(to: Lowering) -> None:
    along(to, to.result, to.attrs["axis"], Fold("multiply"), lambda at: [to.read(to.inputs[0], at)])


@lowers("logsumexp")
def _logsumexp(to: Lowering) -> None:
    (x,), axes = to.inputs, to.attrs["axis"]

    def finite(peak: Expr) -> Expr:
        return select(prim("abs", peak) < math.inf, peak, 0)

    # "larger" may pass over a NaN, which reaches the result through the sum anyway.
    shift = to.temporary("shift", reduced(x.shape, axes, keepdims=True))
    along(to, shift, axes, Fold("larger"), lambda at: [to.read(x, at)], finite)
    total = to.temporary("sum", shift.shape)
    along(to, total, axes, Fold("add"), lambda at: [prim("exp", to.read(x, at) - to.read(shift, at))])
    kept = [axis for axis in range(x.ndim) if to.attrs["keepdims"] or axis not in axes]

    def element(at: tuple[Expr, ...]) -> Expr:
        place = tuple(at[kept.index(axis)] if axis in kept else 0 for axis in range(x.ndim))
        return shift[place] + prim("log", total[place])

    to.map(to.result, element)
