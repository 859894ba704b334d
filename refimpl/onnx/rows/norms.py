"""Rows of softmax and the normalisations."""

from collections.abc import Callable

from refimpl.errors import Unsupported
from refimpl.graph import Value, norms, reductions
from refimpl.graph.elementwise import exp, log, sqrt
from refimpl.graph.movement import reshape
from refimpl.graph.shapes import as_axis
from refimpl.onnx.rows.elementwise import cast
from refimpl.onnx.rows.movement import flatten
from refimpl.onnx.rows.refused import TRAINING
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


def _log_softmax(x: Value, axis: int) -> Value:
    """Step by step, as in ONNX's own function body."""
    shifted = x - reductions.max(x, axis, keepdims=True)
    return shifted - log(reductions.sum(exp(shifted), axis, keepdims=True))


along_an_axis("Softmax", norms.softmax)
along_an_axis("LogSoftmax", _log_softmax)
exports("softmax")(lambda x, *, axis: Onnx("Softmax", axis=axis))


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
