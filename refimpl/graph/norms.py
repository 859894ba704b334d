"""Signatures of softmax and the normalisations. Each is rounded once, as a whole."""

import math

from refimpl.errors import Error, Unsupported
from refimpl.graph.derivatives import Backward, Gradients, between, gradient, hypot, ops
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


# Gradients.


@gradient("softmax", widened=True)
def _softmax_gradient(back: Backward, x: Value, axis: int) -> Gradients:
    """y × (g - Σ g y). That cancels where one y is near 1, so its g is first taken from every g."""
    y, g = back.doubted(back.y, 1), back.limited(back.g)
    dominant = g * ops.clip(4 * back.y - 2, 0, 1)  # at most one of a lane is not 0
    pivot = ops.max(dominant, axis, keepdims=True) + ops.min(dominant, axis, keepdims=True)
    mean = ops.sum(back.doubted((g - pivot) * y, 1), axis, keepdims=True)
    return back.doubted(y * back.doubted(back.doubted(g, 8) - pivot - mean, 2), 1)


@gradient("log_softmax", widened=True)
def _log_softmax_gradient(back: Backward, x: Value, axis: int) -> Gradients:
    """g - p Σ g, with each element's own term apart: its 1 - p cancels in a confident prediction."""
    y, g = back.doubted(ops.maximum(back.y, -800), 1), back.limited(back.g)
    others = back.doubted(ops.sum(g, axis, keepdims=True), 2) - g
    return back.doubted(back.times(-ops.expm1(y), cancels=4) - back.doubted(ops.exp(y)) * others, 1)


@gradient("batch_norm", widened=True)
def _batch_norm_gradient(back: Backward, x: Value, *parameters: Value, epsilon: float) -> Gradients:
    lined_up = (x.shape[1], *(1,) * (x.ndim - 2))
    scale, _, mean, variance = (reshape(back.limited(each), lined_up) for each in parameters)
    square = back.doubted(variance + back.attribute("epsilon"), 1)
    inverse = back.doubted(ops.rsqrt(square))

    def total(terms: Value) -> Value:
        return reshape(ops.sum(terms, (0, *range(2, x.ndim)), keepdims=True), lined_up)

    of_scale = back.doubted(total(back.times(back.limited(x) - mean)) * inverse)
    of_x = between(back.times(scale * inverse), back.doubted(back.times(scale) * inverse))
    cubed = back.doubted(inverse * inverse * inverse)  # the usual formula's
    usual = back.doubted(total(back.doubted(back.times(scale) * (x - mean)))) * cubed
    of_variance = back.doubted(-0.5 * between(of_scale * scale * inverse * inverse, usual))
    by_channel = of_scale, total(back.g), -total(of_x), of_variance
    return of_x, *(reshape(each, x.shape[1]) for each in by_channel)


@gradient("layer_norm", "rms_norm", widened=True)
def _norm_gradient(
    back: Backward, x: Value, scale: Value, *bias: Value, axis: int, epsilon: float
) -> Gradients:
    """With n the normalised x, and h = g × scale: (h - mean(h) - n × mean(h × n)) / deviation."""
    if epsilon < 0:
        raise Unsupported(f"its epsilon is {epsilon}. Use one of 0 or more.")
    centres = back.node.op == "layer_norm"

    def mean(each: Value) -> Value:
        return ops.mean(each, range(axis, x.ndim), keepdims=True)

    x = back.limited(x, 2)
    normal = back.doubted((layer_norm if centres else rms_norm)(x, 1, axis=axis, epsilon=epsilon), 2)
    # mean(n × x) is deviation - ε / deviation, which gives the deviation with no square to overflow.
    half = mean(normal * (x - mean(x) if centres else x)) / 2
    deviation = back.limited(half + hypot(half, ops.sqrt(back.attribute("epsilon"))), 3, small=True)
    h = back.times(scale)
    rest = (h - back.doubted(mean(h)) if centres else h) - back.doubted(normal * mean(h * normal))
    return back.doubted(rest / deviation), back.times(normal), back.g
