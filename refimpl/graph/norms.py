"""Signatures of softmax and the normalisations. Each is rounded once, as a whole."""

from refimpl.errors import Error
from refimpl.graph.dtypes import FLOATS
from refimpl.graph.shapes import as_axis, broadcast
from refimpl.graph.signatures import Operand, as_float, op, operand, operands, result
from refimpl.graph.values import Value, described


@op(FLOATS)
def softmax(x: Operand, axis: int = -1, *, name: str | None = None) -> Value:
    """exp(x) / sum(exp(x)) along an axis. A lane with NaN, with +inf or with only -inf is all NaN."""
    x = operand(FLOATS, x)
    return result("softmax", [x], x.shape, x.dtype, name, axis=as_axis(axis, x.ndim))


@op(FLOATS)
def batch_norm(
    x: Operand,
    scale: Operand,
    bias: Operand,
    mean: Operand,
    variance: Operand,
    *,
    epsilon: float = 1e-5,
    name: str | None = None,
) -> Value:
    """(x - mean) / sqrt(variance + epsilon) × scale + bias, with one of each per channel (axis 1)."""
    x, *parameters = inputs = operands(FLOATS, x, scale, bias, mean, variance)
    if x.ndim < 2:
        raise Error(f"it takes [batch, channels, ...] with rank 2 or more, but {described(x)}.")
    for role, value in zip(("scale", "bias", "mean", "variance"), parameters, strict=True):
        if value.shape != x.shape[1:2]:
            raise Error(f"the {role} needs shape [{x.shape[1]}], but {described(value)}.")
    return result("batch_norm", inputs, x.shape, x.dtype, name, epsilon=as_float(epsilon, "epsilon"))


@op(FLOATS)
def layer_norm(
    x: Operand,
    scale: Operand,
    bias: Operand | None = None,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    name: str | None = None,
) -> Value:
    """(x - mean) / sqrt(variance + epsilon) × scale + bias, over `axis` and all the axes after it."""
    x, *parameters = inputs = operands(FLOATS, x, scale, *([] if bias is None else [bias]))
    for value in parameters:
        if broadcast(value.shape, x.shape) != x.shape:
            raise Error(f"{described(value)}, which does not broadcast to {list(x.shape)}.")
    axis, epsilon = as_axis(axis, x.ndim), as_float(epsilon, "epsilon")
    return result("layer_norm", inputs, x.shape, x.dtype, name, axis=axis, epsilon=epsilon)
