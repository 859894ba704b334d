"""Softmax and the normalisations: reductions along a row, and a map that uses them."""

import math

from codegen.ir.build import prim
from codegen.ir.combiners import Fold
from codegen.ir.expr import Expr
from codegen.lower.lowering import At, Lowering, lowers
from codegen.lower.reductions import along
from refimpl.graph.shapes import reduced


@lowers("softmax")
def _softmax(to: Lowering) -> None:
    (x,), axes = to.inputs, (to.attrs["axis"],)
    # "larger" may pass over a NaN, which reaches every element through the sum anyway.
    peak = to.temporary("max", reduced(x.shape, axes, keepdims=True))
    along(to, peak, axes, Fold("larger"), lambda at: [to.read(x, at)])
    power = to.temporary("exp", x.shape)
    to.map(power, lambda at: prim("exp", to.read(x, at) - to.read(peak, at)))
    scale = to.temporary("scale", peak.shape)
    along(to, scale, axes, Fold("add"), lambda at: [power[at]], lambda total: 1 / total)
    to.map(to.result, lambda at: power[at] * to.read(scale, at))


@lowers("batch_norm")
def _batch_norm(to: Lowering) -> None:
    x, scale, bias, mean, variance = to.inputs
    factor = to.temporary("factor", scale.shape)
    to.map(factor, lambda c: to.read(scale, c) / prim("sqrt", to.read(variance, c) + to.attrs["epsilon"]))

    def element(at: At) -> Expr:
        c = at[1:2]
        return (to.read(x, at) - to.read(mean, c)) * to.read(factor, c) + to.read(bias, c)

    to.map(to.result, element)


@lowers("layer_norm")
def _layer_norm(to: Lowering) -> None:
    x, scale, *bias = to.inputs
    axes = tuple(range(to.attrs["axis"], x.ndim))
    count = math.prod(x.shape[axes[0] :])
    mean = to.temporary("mean", reduced(x.shape, axes, keepdims=True))
    along(to, mean, axes, Fold("add"), lambda at: [to.read(x, at)], lambda total: total / count)

    def centred(at: At) -> Expr:
        return to.read(x, at) - to.read(mean, at)

    def inverse_deviation(total: Expr) -> Expr:
        return 1 / prim("sqrt", total / count + to.attrs["epsilon"])

    factor = to.temporary("factor", mean.shape)
    along(to, factor, axes, Fold("add"), lambda at: [centred(at) * centred(at)], inverse_deviation)

    def element(at: At) -> Expr:
        scaled = centred(at) * to.read(factor, at) * to.read(scale, at)
        return scaled + to.read(bias[0], at) if bias else scaled

    to.map(to.result, element)
