"""Rows of softmax and the normalisations."""

import functools
import math
from collections.abc import Callable, Sequence

from onnx import TensorProto

from refimpl.errors import Error
from refimpl.graph import Value, norms, reductions, windows
from refimpl.graph.allowances import Doubt, InFloat32
from refimpl.graph.dtypes import HALVES
from refimpl.graph.elementwise import equal, sqrt, where
from refimpl.graph.movement import broadcast_to, expand_dims, reshape
from refimpl.graph.shapes import as_axis, as_int
from refimpl.graph.values import allow, described, nodes_between
from refimpl.onnx.rows.elementwise import cast
from refimpl.onnx.rows.movement import flatten
from refimpl.onnx.rows.reductions import squarable
from refimpl.onnx.tables import Onnx, exports, imports
from refimpl.onnx.tensors import dtype_of


def along_an_axis(op_type: str, lanes: Callable[[Value, int], Value]) -> None:
    """The import of Softmax and its kin. Before opset 13 they take `axis` and all the later axes as one."""
    imports(op_type, since=13)(lambda x, *, axis: lanes(x, axis))

    @imports(op_type)
    def flattened(x: Value, *, axis: int) -> Value:
        if as_axis(axis, x.ndim) == x.ndim - 1:
            return lanes(x, -1)
        return reshape(lanes(flatten(x, axis=axis), -1), x.shape)


along_an_axis("Softmax", norms.softmax)
along_an_axis("LogSoftmax", norms.log_softmax)
exports("log_softmax")(lambda x, *, axis: Onnx("LogSoftmax", axis=axis))
exports("softmax")(lambda x, *, axis: Onnx("Softmax", axis=axis))


def alike(*values: Value) -> list[Value]:
    """Floats in one dtype that holds them all."""
    dtypes = {each.dtype for each in values}
    wide = f"float{8 * max(4, *(each.itemsize for each in dtypes))}"
    return [each if len(dtypes) == 1 else cast(each, wide) for each in values]


def moments(x: Value, axes: Sequence[int]) -> tuple[Value, Value]:
    """The mean and the variance, with the axes kept."""
    count = math.prod(x.shape[axis] for axis in axes)
    running = Doubt(3 * count + 4, "element", 0)  # a running mean rounds thrice a step
    mean = allow(reductions.mean(x, axes, keepdims=True), running)
    deviation = x - mean
    return mean, allow(reductions.mean(deviation * deviation, axes, keepdims=True), running)


@imports("BatchNormalization")
def _batch_norm(
    x: Value,
    *parameters: Value,
    epsilon: float,
    momentum: float,
    outputs: int,
    spatial: int = 1,
    training_mode: int | None = None,
) -> list[Value]:
    """Before opset 14, the outputs after the first are what asks for training mode."""
    if x.ndim == 1 or not spatial:  # each element of a sample is a channel
        flat = [flatten(x, axis=1), *(reshape(each, each.size) for each in parameters)]
        y, *running = _batch_norm(
            *flat, epsilon=epsilon, momentum=momentum, outputs=outputs, training_mode=training_mode
        )
        return [reshape(y, x.shape), *(reshape(each, parameters[2].shape) for each in running)]
    if training_mode == 0 and outputs > 1:
        raise Error(f"it has {outputs} outputs, but only one unless training_mode is set.")
    y = norms.batch_norm(*alike(x, *parameters), epsilon=epsilon)
    if not training_mode and outputs == 1:
        return [cast(y, x.dtype)]
    wide, scale, bias, *before = (
        cast(each, "float32") if each.dtype in HALVES else each for each in alike(x, *parameters)
    )
    mean, variance = (reshape(each, x.shape[1]) for each in moments(wide, (0, *range(2, x.ndim))))
    y = norms.batch_norm(wide, scale, bias, mean, variance, epsilon=epsilon)
    running = [
        cast(old * momentum + new * (1 - momentum), like.dtype)
        for old, new, like in zip(before, (mean, variance), parameters[2:], strict=True)
    ]
    return [cast(y, x.dtype), *running]


exports("batch_norm")(lambda *_, epsilon: Onnx("BatchNormalization", epsilon=epsilon))


def _stashed(operands: Sequence[Value | None], results: Sequence[Value], stash_type: int) -> None:
    """`stash_type` is the type in which a norm works. So others may work a float64 one in float32."""
    for node in nodes_between([x for x in operands if x is not None], results):
        if node.outputs[0].dtype == "float64" and dtype_of(stash_type) == "float32":
            allow(node.outputs[0], InFloat32())


def _exported_norm(op_type: str, x: Value, *_: Value, axis: int, epsilon: float) -> Onnx:
    """Without a `stash_type`, the model would ask for a float64 norm to be worked in float32."""
    stash = {"stash_type": TensorProto.DOUBLE} if x.dtype == "float64" else {}
    return Onnx(op_type, axis=axis, epsilon=epsilon, **stash)


@imports("LayerNormalization")
def _layer_norm(
    x: Value, scale: Value, bias: Value | None = None, *, axis: int, epsilon: float, stash_type: int
) -> tuple[Value, Value, Value]:
    """The result is rounded once, so in ours `stash_type` only sets the dtype of the two statistics."""
    y = norms.layer_norm(x, scale, bias, axis=axis, epsilon=epsilon)
    (mean, variance), stash = moments(cast(x, "float64"), range(x.ndim)[axis:]), dtype_of(stash_type)
    results = y, cast(mean, stash), cast(1 / sqrt(variance + epsilon), stash)
    _stashed([x, scale, bias], results, stash_type)
    return results


exports("layer_norm")(functools.partial(_exported_norm, "LayerNormalization"))


@imports("RMSNormalization")
def _rms_norm(x: Value, scale: Value, *, axis: int, epsilon: float, stash_type: int) -> Value:
    y = cast(norms.rms_norm(*alike(x, scale), axis=axis, epsilon=epsilon), scale.dtype)
    _stashed([x, scale], [y], stash_type)
    return y


exports("rms_norm")(functools.partial(_exported_norm, "RMSNormalization"))
imports("InstanceNormalization")(lambda *operands, epsilon: norms.instance_norm(*operands, epsilon=epsilon))


@imports("GroupNormalization", since=21)
def _group_norm(
    x: Value, scale: Value, bias: Value, *, num_groups: int, epsilon: float, stash_type: int
) -> Value:
    y = norms.group_norm(x, scale, bias, groups=num_groups, epsilon=epsilon)
    _stashed([x, scale, bias], [y], stash_type)
    return y


@imports("GroupNormalization")
def _group_norm_by_group(x: Value, scale: Value, bias: Value, *, num_groups: int, epsilon: float) -> Value:
    """Before opset 21, the scale and the bias are per group."""
    shape = num_groups, math.prod(x.shape[1:2]) // as_int(num_groups, "num_groups", least=1)
    scale, bias = (reshape(broadcast_to(expand_dims(each, -1), shape), -1) for each in (scale, bias))
    return norms.group_norm(x, scale, bias, groups=num_groups, epsilon=epsilon)


@imports("LpNormalization")
def _lp_norm(x: Value, *, axis: int, p: int) -> Value:
    if p not in (1, 2):
        raise Error(f"p must be 1 or 2, not {p}.")
    wide, _ = squarable(x, axis)
    total = reductions.sum(abs(wide) if p == 1 else wide * wide, axis, keepdims=True)
    return cast(wide / where(equal(total, 0), 1, total if p == 1 else sqrt(total)), x.dtype)


@imports("MeanVarianceNormalization")
def _mean_variance_norm(x: Value, *, axes: list[int], epsilon: float = 1e-9) -> Value:
    """In two passes. The body of the older opsets subtracts the squared mean, which cancels."""
    wide = cast(x, "float32") if x.dtype.itemsize == 2 else x
    deviation = wide - reductions.mean(wide, axes or None, keepdims=True)
    variance = reductions.mean(deviation * deviation, axes or None, keepdims=True)
    return cast(deviation / (sqrt(variance) + epsilon), x.dtype)


@imports("LRN")
def _local_response_norm(x: Value, *, size: int, alpha: float, beta: float, bias: float) -> Value:
    if x.ndim < 2:
        raise Error(f"it takes [batch, channels, ...] with rank 2 or more, but {described(x)}.")
    wide = cast(x, "float32") if x.dtype.itemsize == 2 else x
    squares = reshape(wide * wide, (x.shape[0], 1, x.shape[1], math.prod(x.shape[2:])))
    padding = (as_int(size, "size", least=1) - 1) // 2, 0, size // 2, 0
    mean = windows.avg_pool(squares, (size, 1), stride=1, padding=padding, count_include_pad=True)
    sliding = Doubt(2 * x.shape[1], "greatest", axis=1)  # the window may add one term and subtract another
    return cast(wide / allow(bias + alpha * reshape(mean, x.shape), sliding) ** beta, x.dtype)
