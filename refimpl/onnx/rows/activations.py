"""Rows of the activations."""

from refimpl.errors import Unsupported
from refimpl.graph import Value
from refimpl.graph import activations as act
from refimpl.graph.dtypes import FLOATS
from refimpl.graph.elementwise import sigmoid, where
from refimpl.graph.movement import broadcast_to
from refimpl.onnx.rows.elementwise import cast, either
from refimpl.onnx.tables import Onnx, exports, imports, same

same("Gelu", "gelu", approximate="approximate")
same("Elu", "elu", alpha="alpha")
same("Selu", "selu", alpha="alpha", gamma="gamma")
same("HardSigmoid", "hard_sigmoid", alpha="alpha", beta="beta")
same("HardSwish", "hard_swish")
same("Mish", "mish")
same("Softplus", "softplus")
same("Softsign", "softsign")

imports("LeakyRelu")(lambda x, *, alpha: act.leaky_relu(x, alpha=alpha))
imports("ThresholdedRelu")(lambda x, *, alpha: act.thresholded_relu(x, alpha=alpha))
imports("Swish")(lambda x, *, alpha: act.swish(x, alpha=alpha))
exports("swish")(lambda x, *, alpha: x * sigmoid(x if alpha == 1 else x * alpha))  # Swish came in opset 24


@imports("Shrink")
def _shrink(x: Value, *, lambd: float, bias: float) -> Value:
    """On integers, its function body casts the attributes to x's dtype. Its text takes them as they are."""
    y = act.shrink(x, lambd=lambd, bias=bias)
    if x.dtype in FLOATS or (lambd >= 0 and bias % 1 == 0):
        return y
    return either(y, cast(act.shrink(cast(x, "float64"), lambd=lambd, bias=bias), x.dtype))


@imports("PRelu")
def _prelu(x: Value, slope: Value) -> Value:
    return act.prelu(x, slope) if x.dtype in FLOATS else where(x < 0, x * broadcast_to(slope, x.shape), x)


exports("prelu")(lambda x, slope: Onnx("PRelu"))


@imports("Celu")
def _celu(x: Value, *, alpha: float) -> Value:
    if alpha < 0:
        raise Unsupported("a negative alpha is not supported")
    return act.celu(x, alpha=alpha)


@exports("celu")
def _write_celu(x: Value, *, alpha: float) -> Onnx | Value:
    """Until opset 28, Celu takes nothing wider than float32."""
    return alpha * act.elu(x / alpha) if x.dtype.itemsize == 8 else Onnx("Celu", alpha=alpha)
