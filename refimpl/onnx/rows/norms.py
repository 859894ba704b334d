"""Rows of softmax and the normalisations."""

from refimpl.errors import Unsupported
from refimpl.graph import Value, norms, reductions
from refimpl.graph.elementwise import sqrt
from refimpl.graph.movement import reshape
from refimpl.graph.shapes import as_axis
from refimpl.onnx.rows.elementwise import cast
from refimpl.onnx.rows.movement import flatten
from refimpl.onnx.rows.refused import TRAINING
from refimpl.onnx.tables import Onnx, exports, imports, same
from refimpl.onnx.tensors import dtype_of

same("Softmax", "softmax", since=13, axis="axis")


@imports("Softmax")
def _flattened_softmax(x: Value, *, axis: int) -> Value:
    """Before opset 13 it works on `axis` and all the axes after it, as one."""
    if as_axis(axis, x.ndim) == x.ndim - 1:
        return norms.softmax(x)
    return reshape(norms.softmax(flatten(x, axis=axis)), x.shape)


@imports("BatchNormalization", ignoring=["momentum"])
def _batch_norm(
    x: Value, *parameters: Value, epsilon: float, outputs: int, spatial: int = 1, training_mode: int = 0
) -> Value:
    if training_mode or outputs > 1:
        raise Unsupported(TRAINING)
    if x.ndim == 1 or not spatial:  # each element of a sample is a channel
        flat = [reshape(each, each.size) for each in parameters]
        return reshape(_batch_norm(flatten(x, axis=1), *flat, epsilon=epsilon, outputs=1), x.shape)
    dtypes = {each.dtype for each in (x, *parameters)}  # they may differ from opset 15 on
    wide = x.dtype if len(dtypes) == 1 else f"float{8 * max(4, *(each.itemsize for each in dtypes))}"
    return cast(norms.batch_norm(*(cast(each, wide) for each in (x, *parameters)), epsilon=epsilon), x.dtype)


exports("batch_norm")(lambda *_, epsilon: Onnx("BatchNormalization", epsilon=epsilon))


@imports("LayerNormalization")
def _layer_norm(
    x: Value, scale: Value, bias: Value | None = None, *, axis: int, epsilon: float, stash_type: int
) -> tuple[Value, Value, Value]:
    """The result is rounded once, so `stash_type` only sets the dtype of the two statistics."""
    y = norms.layer_norm(x, scale, bias, axis=axis, epsilon=epsilon)
    wide, axes, stash = cast(x, "float64"), range(x.ndim)[axis:], dtype_of(stash_type)
    mean = reductions.mean(wide, axes, keepdims=True)
    deviation = wide - mean
    variance = reductions.mean(deviation * deviation, axes, keepdims=True)
    return y, cast(mean, stash), cast(1 / sqrt(variance + epsilon), stash)


exports("layer_norm")(lambda *_, axis, epsilon: Onnx("LayerNormalization", axis=axis, epsilon=epsilon))
