"""Rows of the float ops that ONNX Runtime's optimisers fuse: GELUs, and products with what follows them."""

from typing import Unpack

from refimpl.errors import Error, Unsupported
from refimpl.graph import Value
from refimpl.graph import activations as act
from refimpl.graph import elementwise as ew
from refimpl.graph import movement as mv
from refimpl.graph.allowances import Doubt, LosesNan
from refimpl.graph.values import allow, described
from refimpl.onnx.extensions import extends, standard
from refimpl.onnx.rows.microsoft.operands import (
    channels_back,
    channels_first,
    microsoft,
    need_shape,
    parts,
)
from refimpl.onnx.rows.windows import WindowAttributes

# The ops that may follow a product, with the attributes that their parameters stand for.
_ACTIVATIONS = {
    "Relu": (),
    "Tanh": (),
    "Sigmoid": (),
    "Softplus": (),
    "Softsign": (),
    "HardSwish": (),
    "LeakyRelu": ("alpha",),
    "Elu": ("alpha",),
    "ThresholdedRelu": ("alpha",),
    "HardSigmoid": ("alpha", "beta"),
    "Selu": ("alpha", "gamma"),
}


def _biased(x: Value, bias: Value | None) -> Value:
    need_shape(bias, "bias", x.shape[-1:])
    return x if bias is None else x + bias


@microsoft("Gelu")
def _gelu(x: Value) -> Value:
    return act.gelu(x)


@microsoft("BiasGelu")
def _bias_gelu(x: Value, bias: Value) -> Value:
    return act.gelu(_biased(x, bias))


@microsoft("FastGelu")
def _fast_gelu(x: Value, bias: Value | None = None) -> Value:
    return act.gelu(_biased(x, bias), approximate="tanh")


@microsoft("GemmFastGelu")
def _gemm_fast_gelu(x: Value, weights: Value, bias: Value | None = None) -> Value:
    return _fast_gelu(x @ weights, bias)


@microsoft("QuickGelu")
def _quick_gelu(x: Value, *, alpha: float = 1.702) -> Value:
    return act.swish(x, alpha=alpha)


@microsoft("BiasSplitGelu")
def _bias_split_gelu(x: Value, bias: Value) -> Value:
    if not x.ndim or x.shape[-1] % 2:
        raise Error(f"it splits the last axis in halves, but {described(x)}.")
    left, right = parts(_biased(x, bias), [x.shape[-1] // 2] * 2)
    return left * act.gelu(right)


@microsoft("BiasAdd")
def _bias_add(x: Value, bias: Value, skip: Value) -> Value:
    need_shape(bias, "bias", x.shape[-1:])
    need_shape(skip, "skip", x.shape)
    y: Value = standard("Sum", x, bias, skip)
    return y


@extends("", "ScaledTanh")
def _scaled_tanh(x: Value, *, alpha: float, beta: float) -> Value:
    return alpha * ew.tanh(beta * x)


@extends("", "ParametricSoftplus")
def _parametric_softplus(x: Value, *, alpha: float, beta: float) -> Value:
    return alpha * act.softplus(beta * x)


def _activated(x: Value, activation: str, **parameters: float | None) -> Value:
    if not activation:
        return x
    alpha, beta = parameters.get("alpha"), parameters.get("beta")
    if activation in ("ScaledTanh", "ParametricSoftplus") and alpha is not None and beta is not None:
        return (_scaled_tanh if activation == "ScaledTanh" else _parametric_softplus)(
            x, alpha=alpha, beta=beta
        )
    if activation not in _ACTIVATIONS:
        raise Unsupported(f"its activation {activation!r} is not supported")
    y: Value = standard(activation, x, **{name: parameters.get(name) for name in _ACTIVATIONS[activation]})
    return allow(y, LosesNan())  # a fused one clamps with instructions that drop NaN


def _transposed(x: Value, matrix: int, batch: int) -> Value:
    """`batch` moves the first axis to just before the last, and `matrix` then swaps those two."""
    if batch and x.ndim < 3:
        raise Error(f"transBatchA and transBatchB need rank 3 or more, but {described(x)}.")
    order = [*range(1, x.ndim - 1), 0, x.ndim - 1] if batch else list(range(x.ndim))
    order[-2:] = order[-2:][:: -1 if matrix else 1]
    return x if order == sorted(order) else mv.permute_dims(x, order)


@microsoft("TransposeMatMul")
@microsoft("FusedMatMul")
def _fused_matmul(
    a: Value,
    b: Value,
    *,
    alpha: float = 1.0,
    transA: int = 0,
    transB: int = 0,
    transBatchA: int = 0,
    transBatchB: int = 0,
) -> Value:
    y = _transposed(a, transA, transBatchA) @ _transposed(b, transB, transBatchB)
    return y if alpha == 1 else allow(y, Doubt(1, "element", 0)) * alpha  # it may scale each partial sum


@microsoft("FusedGemm")
def _fused_gemm(
    a: Value,
    b: Value,
    c: Value | None = None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
    activation: str = "",
    activation_alpha: float | None = None,
    activation_beta: float | None = None,
    activation_gamma: float | None = None,
) -> Value:
    y = standard("Gemm", a, b, c, alpha=alpha, beta=beta, transA=transA, transB=transB)
    return _activated(y, activation, alpha=activation_alpha, beta=activation_beta, gamma=activation_gamma)


@microsoft("FusedConv")
def _fused_conv(
    x: Value,
    weight: Value,
    bias: Value | None = None,
    z: Value | None = None,
    *,
    group: int = 1,
    activation: str = "",
    activation_params: list[float] | None = None,
    **window: Unpack[WindowAttributes],
) -> Value:
    y = standard("Conv", x, weight, bias, group=group, **window)
    need_shape(z, "Z", y.shape)
    y, given = y if z is None else y + z, activation_params or []
    names = ("min", "max") if activation == "Clip" else _ACTIVATIONS.get(activation, ())
    if activation in ("Clip", *_ACTIVATIONS) and len(given) != len(names):
        raise Error(f"the activation {activation} takes {len(names)} activation_params, not {len(given)}.")
    if activation == "Clip":
        return allow(ew.clip(y, *given), LosesNan())
    return _activated(y, activation, **dict(zip(names, given, strict=False)))


@microsoft("NhwcConv")
def _channels_last_conv(
    x: Value, weight: Value, bias: Value | None = None, *, group: int = 1, **window: Unpack[WindowAttributes]
) -> Value:
    y = standard("Conv", channels_first(x, True), channels_first(weight, True), bias, group=group, **window)
    return channels_back(y, True)
