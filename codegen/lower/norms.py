"""Softmax and the normalisations: reductions along a row, and a map that uses them."""

import math

from codegen.ir.build import const, prim, select
from codegen.ir.combiners import Fold
from codegen.ir.expr import Expr
from codegen.lower.lowering import At, Lowering, lowers, working_type
from codegen.lower.reductions import along
from refimpl.graph.shapes import reduced


@lowers("softmax")
def _softmax(to: Lowering) -> None:
    (x,), axes = to.inputs, (to.attrs["axis"],)
    # "larger" may pass over a NaN, which reaches every element through the sum anyway.
    peak = to.temporary("max", reduced(x.shape, axes, keepdims=True))
    along(to, peak, axes, Fold("larger"), lambda at: [to.read(x, at)])
    power = to.temporary("exp", x.shape)
    to.map(power, lambda at: prim("exp_nonpositive", to.read(x, at) - to.read(peak, at)))
    scale = to.temporary("scale", peak.shape)
    along(to, scale, axes, Fold("add"), lambda at: [power[at]], lambda total: 1 / total)
    to.map(to.result, lambda at: power[at] * to.read(scale, at))


@lowers("log_softmax")
def _log_softmax(to: Lowering) -> None:
    (x,), axes = to.inputs, (to.attrs["axis"],)
    peak = to.temporary("max", reduced(x.shape, axes, keepdims=True))
    along(to, peak, axes, Fold("larger"), lambda at: [to.read(x, at)])

    def shifted(at: At) -> Expr:
        return to.read(x, at) - to.read(peak, at)

    def at_peak(at: At, then: float, otherwise: Expr) -> list[Expr]:
        return [select(prim("equal", shifted(at), 0), then, otherwise)]

    # The terms that are 1 are summed apart from the rest, which could vanish beside them.
    ties, rest = to.temporary("ties", peak.shape), to.temporary("rest", peak.shape)
    zero = const(0, working_type(x))
    along(to, ties, axes, Fold("add"), lambda at: at_peak(at, 1, zero))
    along(to, rest, axes, Fold("add"), lambda at: at_peak(at, 0, prim("exp", shifted(at))))
    excess = to.temporary("log", peak.shape)
    to.map(excess, lambda at: prim("log1p", ties[at] - 1 + rest[at]))
    to.map(to.result, lambda at: shifted(at) - to.read(excess, at))


@lowers("batch_norm")
def _batch_norm(to: Lowering) -> None:
    x, scale, bias, mean, variance = to.inputs
    factor = to.temporary("factor", scale.shape)
    to.map(factor, lambda c: to.read(scale, c) / prim("sqrt", to.read(variance, c) + to.attrs["epsilon"]))

    def element(at: At) -> Expr:
        c = at[1:2]
        return (to.read(x, at) - to.read(mean, c)) * to.read(factor, c) + to.read(bias, c)

    to.map(to.result, element)


@lowers("layer_norm", "rms_norm")
def _layer_norm(to: Lowering) -> None:
    x, scale, *bias = to.inputs
    axes = tuple(range(to.attrs["axis"], x.ndim))
    count = math.prod(x.shape[axes[0] :])
    mean = to.temporary("mean", reduced(x.shape, axes, keepdims=True))
    if has_mean := to.node.op == "layer_norm":
        along(to, mean, axes, Fold("add"), lambda at: [to.read(x, at)], lambda total: total / count)

    def centred(at: At) -> Expr:
        return to.read(x, at) - to.read(mean, at) if has_mean else to.read(x, at)

    def inverse_deviation(total: Expr) -> Expr:
        return 1 / prim("sqrt", total / count + to.attrs["epsilon"])

    factor = to.temporary("factor", mean.shape)
    along(to, factor, axes, Fold("add"), lambda at: [centred(at) * centred(at)], inverse_deviation)

    def element(at: At) -> Expr:
        scaled = centred(at) * to.read(factor, at) * to.read(scale, at)
        return scaled + to.read(bias[0], at) if bias else scaled

    to.map(to.result, element)
