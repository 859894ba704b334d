"""Signatures of softmax and the normalisations. Each is rounded once, as a whole."""

import math

from refimpl.errors import Error
from refimpl.graph.dtypes import FLOATS
from refimpl.graph.movement import reshape
from refimpl.graph.shapes import as_axis, as_int, broadcast
from refimpl.graph.signatures import Operand, as_float, op, operand, operands, result
from refimpl.graph.values import Value, described


@op(FLOATS)
def softmax(x: Operand, axis: int = -1, *, name: str | None = None) -> Value:
    """exp(x) / sum(exp(x)) along an axis. A lane with NaN, with +inf or with only -inf is all NaN."""
    x = operand(FLOATS, x)
    return result("softmax", [x], x.shape, x.dtype, name, axis=as_axis(axis, x.ndim))


@op(FLOATS)
def log_softmax(x: Operand, axis: int = -1, *, name: str | None = None) -> Value:
    """log(softmax(x)) along an axis. A lane with NaN, with +inf or with only -inf is all NaN."""
    x = operand(FLOATS, x)
    return result("log_softmax", [x], x.shape, x.dtype, name, axis=as_axis(axis, x.ndim))


def _check_channels(x: Value, **parameters: Value) -> None:
    if x.ndim < 2:
        raise Error(f"it takes [batch, channels, ...] with rank 2 or more, but {described(x)}.")
    for role, value in parameters.items():
        if value.shape != x.shape[1:2]:
            raise Error(f"the {role} needs shape [{x.shape[1]}], but {described(value)}.")


def _over_last_axes(op_name: str, given: list[Operand], axis: int, epsilon: float, name: str | None) -> Value:
    x, *parameters = inputs = operands(FLOATS, *given)
    for value in parameters:
        if broadcast(value.shape, x.shape) != x.shape:
            raise Error(f"{described(value)}, which does not broadcast to {list(x.shape)}.")
    axis, epsilon = as_axis(axis, x.ndim), as_float(epsilon, "epsilon")
    return result(op_name, inputs, x.shape, x.dtype, name, axis=axis, epsilon=epsilon)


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
    x, scale, bias, mean, variance = inputs = operands(FLOATS, x, scale, bias, mean, variance)
    _check_channels(x, scale=scale, bias=bias, mean=mean, variance=variance)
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
    return _over_last_axes("layer_norm", [x, scale, *([] if bias is None else [bias])], axis, epsilon, name)


@op(FLOATS)
def rms_norm(
    x: Operand, scale: Operand, *, axis: int = -1, epsilon: float = 1e-5, name: str | None = None
) -> Value:
    """x / sqrt(mean(x²) + epsilon) × scale, over `axis` and all the axes after it."""
    return _over_last_axes("rms_norm", [x, scale], axis, epsilon, name)


@op(FLOATS, shorthand=True)
def group_norm(
    x: Operand, scale: Operand, bias: Operand, *, groups: int, epsilon: float = 1e-5, name: str | None = None
) -> Value:
    """`layer_norm` of each group of a sample's channels (axis 1), with a scale and a bias per channel."""
    x, scale, bias = operands(FLOATS, x, scale, bias)
    _check_channels(x, scale=scale, bias=bias)
    size, rest = divmod(x.shape[1], as_int(groups, "groups", least=1))
    if rest:
        raise Error(f"{x.shape[1]} channels do not divide into {groups} groups: {described(x)}.")
    grouped = reshape(x, (x.shape[0], groups, size, math.prod(x.shape[2:])))
    scale, bias = (reshape(each, (groups, size, 1)) for each in (scale, bias))
    return reshape(layer_norm(grouped, scale, bias, axis=2, epsilon=epsilon), x.shape, name=name)


@op(FLOATS, shorthand=True)
def instance_norm(
    x: Operand, scale: Operand, bias: Operand, *, epsilon: float = 1e-5, name: str | None = None
) -> Value:
    """`group_norm` with a group for each channel."""
    x = operand(FLOATS, x)
    _check_channels(x)
    return group_norm(x, scale, bias, groups=max(x.shape[1], 1), epsilon=epsilon, name=name)
