"""Signatures of the activations. Each is rounded once, and at an infinity it gives its limit."""

from dataclasses import replace

from refimpl.errors import Error
from refimpl.graph.dtypes import FLOATS, NUMBERS, SIGNED
from refimpl.graph.elementwise import clip, unary, where
from refimpl.graph.shapes import broadcast
from refimpl.graph.signatures import Operand, as_choice, as_float, op, operand, operands, result
from refimpl.graph.values import Value, described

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
