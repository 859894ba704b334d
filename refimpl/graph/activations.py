"""Signatures of the activations. Each is rounded once, and at an infinity it gives its limit."""

import math
from dataclasses import replace

from refimpl.errors import Error
from refimpl.graph.derivatives import Backward, Gradients, derivative, gradient, kinked, ops
from refimpl.graph.dtypes import FLOATS, NUMBERS, SIGNED
from refimpl.graph.elementwise import clip, sech_squared, unary, where
from refimpl.graph.shapes import broadcast
from refimpl.graph.signatures import Operand, as_choice, as_float, op, operand, operands, result
from refimpl.graph.values import Value, constant, described

softplus = unary("softplus", FLOATS, "log(1 + exp(x)).", __name__)
softsign = unary("softsign", FLOATS, "x / (1 + |x|).", __name__)
mish = unary("mish", FLOATS, "x × tanh(softplus(x)).", __name__)
hard_swish = unary("hard_swish", FLOATS, "x × clip(x / 6 + 1 / 2, 0, 1).", __name__)


def _with_factors(op_name: str, x: Operand, name: str | None, **factors: float) -> Value:
    x = operand(FLOATS, x)
    attrs = {key: as_float(factor, key) for key, factor in factors.items()}
    return result(op_name, [x], x.shape, x.dtype, name, **attrs)


@op(FLOATS)
def gelu(x: Operand, *, approximate: str = "none", name: str | None = None) -> Value:
    """x × (1 + erf(x / √2)) / 2. With `approximate="tanh"`, tanh(√(2/π) (x + 0.044715 x³)) replaces erf."""
    x, form = operand(FLOATS, x), as_choice(approximate, "approximate", ["none", "tanh"])
    return result("gelu", [x], x.shape, x.dtype, name, approximate=form)


@op(FLOATS)
def swish(x: Operand, *, alpha: float = 1.0, name: str | None = None) -> Value:
    """x × sigmoid(alpha × x), also known as SiLU."""
    return _with_factors("swish", x, name, alpha=alpha)


@op(FLOATS)
def elu(x: Operand, *, alpha: float = 1.0, name: str | None = None) -> Value:
    """alpha × (exp(x) - 1) for a negative x, and x elsewhere."""
    return _with_factors("elu", x, name, alpha=alpha)


@op(FLOATS)
def selu(
    x: Operand,
    *,
    alpha: float = 1.6732631921768188,
    gamma: float = 1.0507010221481323,
    name: str | None = None,
) -> Value:
    """gamma × elu(x, alpha)."""
    return _with_factors("selu", x, name, alpha=alpha, gamma=gamma)


@op(FLOATS)
def celu(x: Operand, *, alpha: float = 1.0, name: str | None = None) -> Value:
    """alpha × (exp(x / alpha) - 1) for a negative x, and x elsewhere. alpha is positive."""
    if as_float(alpha, "alpha") <= 0:
        raise Error(f"alpha must be above 0, not {alpha!r}.")
    return _with_factors("celu", x, name, alpha=alpha)


@op(FLOATS)
def hard_sigmoid(x: Operand, *, alpha: float = 0.2, beta: float = 0.5, name: str | None = None) -> Value:
    """clip(alpha × x + beta, 0, 1). The defaults are ONNX's: PyTorch's alpha is 1/6."""
    return _with_factors("hard_sigmoid", x, name, alpha=alpha, beta=beta)


@op(FLOATS)
def prelu(x: Operand, slope: Operand, *, name: str | None = None) -> Value:
    """slope × x for a negative x, and x elsewhere. The slope broadcasts to x by numpy's rule."""
    x, slope = operands(FLOATS, x, slope)
    if broadcast(slope.shape, x.shape) != x.shape:
        raise Error(f"{described(slope)}, which does not broadcast to {list(x.shape)}.")
    return result("prelu", [x, slope], x.shape, x.dtype, name)


@op(FLOATS, shorthand=True)
def leaky_relu(x: Operand, *, alpha: float = 0.01, name: str | None = None) -> Value:
    """`prelu` with one slope, which is rounded to x's dtype, as in ONNX."""
    x, slope = operands(FLOATS, x, as_float(alpha, "alpha"))
    return prelu(x, replace(slope, _written=float(alpha)), name=name)


@op(SIGNED + FLOATS, shorthand=True)
def relu6(x: Operand, *, name: str | None = None) -> Value:
    """clip(x, 0, 6)."""
    return clip(operand(SIGNED + FLOATS, x), 0, 6, name=name)


@op(FLOATS, shorthand=True)
def thresholded_relu(x: Operand, *, alpha: float = 1.0, name: str | None = None) -> Value:
    """x where it is above alpha, and 0 elsewhere, for NaN too. alpha is rounded to x's dtype, as in ONNX."""
    x = operand(FLOATS, x)
    return where(x > as_float(alpha, "alpha"), x, 0, name=name)


@op(NUMBERS, shorthand=True)
def shrink(x: Operand, *, lambd: float = 0.5, bias: float = 0.0, name: str | None = None) -> Value:
    """x + bias below -lambd, x - bias above lambd, and 0 elsewhere. Both take x's dtype, as in ONNX."""
    x, lambd, bias = operand(NUMBERS, x), as_float(lambd, "lambd"), as_float(bias, "bias")
    if x.dtype not in FLOATS:
        lambd, bias = int(lambd), int(bias)
    above = x > lambd
    if x.dtype.kind == "u":
        return where(above, x - bias, 0, name=name)
    return where(x < -lambd, x + bias, where(above, x - bias, 0), name=name)


# Gradients. An operand is clipped where the slope has long been 0 or 1, so that no step gives 0 × inf.

_FLAT = 800


def _gelu_slope(back: Backward, x: Value, approximate: str) -> Value:
    if approximate == "tanh":
        x, factor = clip(back.limited(x, 3), -40, 40), math.sqrt(8 / math.pi)
        z = factor * x * (1 + 0.044715 * x * x)
        return ops.sigmoid(z) + x * factor * (1 + 3 * 0.044715 * x * x) * sech_squared(z / 2) / 4
    x = clip(x, -40, 40)
    tail = ops.minimum(x, -1)  # where 1 + erf cancels
    share = where(x < -1, gelu(tail) / tail, (1 + ops.erf(x * math.sqrt(0.5))) / 2)
    return share + x * ops.exp(-0.5 * x * x) / math.sqrt(2 * math.pi)


def _swish_slope(back: Backward, x: Value, alpha: float) -> Value:
    z = clip(back.attribute("alpha") * x, -_FLAT, _FLAT)
    return ops.sigmoid(z) + z * sech_squared(z / 2) / 4


def _mish_slope(back: Backward, x: Value) -> Value:
    x = clip(x, -_FLAT, _FLAT)
    soft = softplus(x)
    return ops.tanh(soft) + x * ops.sigmoid(x) * sech_squared(soft)


def _elu_slope(back: Backward, x: Value, alpha: float, gamma: float | None = None) -> Value:
    """The usual formula adds alpha to the result, which cancels."""
    left = back.attribute("alpha") * back.doubted(ops.exp(ops.minimum(x, 0)), absolute=4)
    slope = kinked(x, 0, left, constant(1, x.dtype))
    return slope if gamma is None else back.attribute("gamma") * slope


def _hard_sigmoid_slope(back: Backward, x: Value, alpha: float, beta: float) -> Value:
    slope, zero = back.attribute("alpha"), constant(0, x.dtype)
    ramp = back.doubted(slope * x, 2) + back.attribute("beta")
    return kinked(ramp, 0, zero, kinked(ramp, 1, slope, zero))


def _hard_swish_slope(back: Backward, x: Value) -> Value:
    zero, one = constant(0, x.dtype), constant(1, x.dtype)
    return kinked(x, -3, zero, kinked(x, 3, back.doubted((clip(x, -3, 3) + 1.5) / 3, absolute=2), one))


derivative("softplus", lambda back, x: ops.sigmoid(x), cancels=2)
derivative("softsign", lambda back, x: back.doubted(1 / (1 + abs(x)), absolute=6) / (1 + abs(x)))
derivative("gelu", _gelu_slope, cancels=64)  # x (1 - tanh²) times a polynomial
derivative("swish", _swish_slope, cancels=64)  # x (1 - sigmoid(x)), until that sigmoid rounds to 1
derivative("mish", _mish_slope, cancels=64)
derivative("elu", _elu_slope)
derivative("selu", _elu_slope)
derivative("celu", lambda back, x, alpha: ops.exp(ops.minimum(x, 0) / back.attribute("alpha")), cancels=4)
derivative("hard_sigmoid", _hard_sigmoid_slope)
derivative("hard_swish", _hard_swish_slope)


@gradient("prelu", widened=True)
def _prelu_gradient(back: Backward, x: Value, slope: Value) -> Gradients:
    by_x = kinked(x, 0, slope, constant(1, x.dtype))
    return back.times(by_x), back.times(ops.minimum(back.limited(x), 0))
