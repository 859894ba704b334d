"""Rows of the QLinear ops: a float op between a DequantizeLinear and a QuantizeLinear."""

from collections.abc import Callable
from typing import Unpack

from refimpl.errors import Error
from refimpl.graph import DType, Value, norms, reductions
from refimpl.graph import activations as act
from refimpl.graph import elementwise as ew
from refimpl.graph import movement as mv
from refimpl.graph.allowances import Doubt, Limit
from refimpl.graph.dtypes import FLOATS, as_dtype
from refimpl.graph.shapes import as_axis
from refimpl.graph.values import allow
from refimpl.onnx.extensions import standard
from refimpl.onnx.rows.elementwise import cast, either
from refimpl.onnx.rows.microsoft.operands import (
    channels_back,
    channels_first,
    microsoft,
    need_dtype,
    need_rank,
    need_shape,
    valid,
)
from refimpl.onnx.rows.movement import flatten
from refimpl.onnx.rows.windows import WindowAttributes

BYTES = as_dtype("uint8"), as_dtype("int8")

# A kernel may scale a byte and its zero point apart, so its roundings are relative to the greatest byte.
_APART = Doubt(4 * 256)
_CONVERTIBLE = Limit(2.0**30)  # it may convert to int32 before it clips


def as_scale(scale: Value) -> Value:
    """In float32. Of one that is an input, `check` draws values such as a quantiser gives."""
    need_dtype(scale, "scale", FLOATS)
    return cast(valid(scale, 2.0**-12, 2.0**-3), "float32")


def _one(parameter: Value, role: str) -> Value:
    need_shape(parameter, role, (), (1,))
    return mv.reshape(parameter, ()) if parameter.ndim else parameter


def _decoded(x: Value, scale: Value, zero_point: Value | None) -> Value:
    need_dtype(x, "input", BYTES)
    need_dtype(zero_point, "zero point", (x.dtype,))
    centred = cast(x, "float32")
    centred = centred if zero_point is None else centred - cast(_one(zero_point, "zero point"), "float32")
    return allow(centred, _APART) * as_scale(_one(scale, "scale"))


def _whole(steps: Value, zero_point: Value | None, dtype: DType) -> Value:
    """Rounds, moves and saturates a result that has been divided by its scale."""
    need_dtype(zero_point, "zero point", (dtype,))
    zero_point = mv.full((), 0, dtype) if zero_point is None else _one(zero_point, "zero point")
    need_dtype(zero_point, "zero point", BYTES)
    whole = ew.round(allow(steps, _APART, Doubt(4, "element"), _CONVERTIBLE)) + cast(zero_point, "float32")
    low, high = (0, 255) if dtype == "uint8" else (-128, 127)
    return ew.astype(ew.clip(whole, low, high), dtype)


def _encoded(y: Value, scale: Value, zero_point: Value | None, dtype: DType) -> Value:
    return _whole(y / as_scale(_one(scale, "scale")), zero_point, dtype)


def _binary(op_type: str, combine: Callable[[Value, Value], Value]) -> None:
    @microsoft(op_type)
    def read(
        a: Value,
        a_scale: Value,
        a_zero_point: Value | None,
        b: Value,
        b_scale: Value,
        b_zero_point: Value | None,
        c_scale: Value,
        c_zero_point: Value | None = None,
    ) -> Value:
        need_dtype(b, "second input", (a.dtype,))
        c = combine(_decoded(a, a_scale, a_zero_point), _decoded(b, b_scale, b_zero_point))
        return _encoded(c, c_scale, c_zero_point, a.dtype)


_binary("QLinearAdd", ew.add)
_binary("QLinearMul", ew.multiply)


@microsoft("QLinearSigmoid")
def _sigmoid(
    x: Value, x_scale: Value, x_zero_point: Value | None, y_scale: Value, y_zero_point: Value | None = None
) -> Value:
    return _encoded(ew.sigmoid(_decoded(x, x_scale, x_zero_point)), y_scale, y_zero_point, x.dtype)


@microsoft("QLinearLeakyRelu")
def _leaky_relu(
    x: Value,
    x_scale: Value,
    x_zero_point: Value | None,
    y_scale: Value,
    y_zero_point: Value | None = None,
    *,
    alpha: float = 0.01,
) -> Value:
    y = act.leaky_relu(_decoded(x, x_scale, x_zero_point), alpha=alpha)
    return _encoded(y, y_scale, y_zero_point, x.dtype)


@microsoft("QLinearAveragePool")
def _average_pool(
    x: Value,
    x_scale: Value,
    x_zero_point: Value | None,
    y_scale: Value,
    y_zero_point: Value | None = None,
    *,
    channels_last: int = 0,
    ceil_mode: int = 0,
    count_include_pad: int = 0,
    **window: Unpack[WindowAttributes],
) -> Value:
    if "kernel_shape" not in window:
        raise Error("its attribute 'kernel_shape' is required, but left out.")
    pixels = channels_first(_decoded(x, x_scale, x_zero_point), channels_last)
    y = standard("AveragePool", pixels, ceil_mode=ceil_mode, count_include_pad=count_include_pad, **window)
    return _encoded(channels_back(y, channels_last), y_scale, y_zero_point, x.dtype)


@microsoft("QLinearGlobalAveragePool")
def _global_average_pool(
    x: Value,
    x_scale: Value,
    x_zero_point: Value,
    y_scale: Value,
    y_zero_point: Value,
    *,
    channels_last: int = 0,
) -> Value:
    y = standard("GlobalAveragePool", channels_first(_decoded(x, x_scale, x_zero_point), channels_last))
    return _encoded(channels_back(y, channels_last), y_scale, y_zero_point, x.dtype)


@microsoft("QLinearReduceMean")
def _reduce_mean(
    x: Value,
    x_scale: Value,
    x_zero_point: Value | None,
    y_scale: Value,
    y_zero_point: Value | None = None,
    *,
    axes: list[int],
    keepdims: int,
) -> Value:
    y = reductions.mean(_decoded(x, x_scale, x_zero_point), axes or None, keepdims=bool(keepdims))
    return _encoded(y, y_scale, y_zero_point, x.dtype)


@microsoft("QLinearConcat")
def _concat(y_scale: Value, y_zero_point: Value, *inputs: Value, axis: int) -> Value:
    if len(inputs) % 3:
        raise Error(f"each tensor comes with a scale and a zero point, but these are {len(inputs)} in all.")
    y = mv.concat([_decoded(*inputs[at : at + 3]) for at in range(0, len(inputs), 3)], axis)
    return _encoded(y, y_scale, y_zero_point, y_zero_point.dtype)


@microsoft("QLinearWhere")
def _where(
    condition: Value,
    x: Value,
    x_scale: Value,
    x_zero_point: Value,
    y: Value,
    y_scale: Value,
    y_zero_point: Value,
    z_scale: Value,
    z_zero_point: Value,
) -> Value:
    z = ew.where(condition, _decoded(x, x_scale, x_zero_point), _decoded(y, y_scale, y_zero_point))
    return _encoded(z, z_scale, z_zero_point, x.dtype)


@microsoft("QLinearSoftmax")
def _softmax(
    x: Value,
    x_scale: Value,
    x_zero_point: Value | None,
    y_scale: Value,
    y_zero_point: Value,
    *,
    opset: int,
    axis: int = -1,
) -> Value:
    """ONNX Runtime multiplies by the whole part of 1 / y_scale, where its documentation divides."""
    scores, axis = _decoded(x, x_scale, x_zero_point), as_axis(axis, x.ndim)
    y = norms.softmax(scores, axis) if opset >= 13 else norms.softmax(flatten(scores, axis=axis))
    y, steps = mv.reshape(y, x.shape), 1 / as_scale(_one(y_scale, "scale"))
    return either(*(_whole(y * each, y_zero_point, x.dtype) for each in (ew.floor(steps), steps)))


@microsoft("QGemm")
def _gemm(
    a: Value,
    a_scale: Value,
    a_zero_point: Value,
    b: Value,
    b_scale: Value,
    b_zero_point: Value,
    c: Value | None = None,
    y_scale: Value | None = None,
    y_zero_point: Value | None = None,
    *,
    alpha: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Value:
    for role, x in (("A", a), ("B", b)):
        need_rank(x, role, 2)
        need_dtype(x, role, BYTES)
    a, b = (mv.permute_dims(x) if transposed else x for x, transposed in ((a, transA), (b, transB)))
    need_shape(b_scale, "b_scale", (), (1,), b.shape[1:])
    total = standard("MatMulInteger", a, b, _one(a_zero_point, "a_zero_point"), b_zero_point)
    total = total if c is None else total + mv.broadcast_to(c, total.shape)
    factor = as_scale(_one(a_scale, "a_scale")) * as_scale(b_scale)
    y = cast(total, "float32") * (factor if alpha == 1 else allow(factor * alpha, Doubt(2, "element")))
    if y_scale is None:
        return y
    return _encoded(y, y_scale, y_zero_point, BYTES[0] if y_zero_point is None else y_zero_point.dtype)


@microsoft("QLinearConv")
def _conv(
    x: Value,
    x_scale: Value,
    x_zero_point: Value,
    w: Value,
    w_scale: Value,
    w_zero_point: Value,
    y_scale: Value,
    y_zero_point: Value,
    bias: Value | None = None,
    *,
    channels_last: int = 0,
    group: int = 1,
    **window: Unpack[WindowAttributes],
) -> Value:
    rest = [x_scale, x_zero_point, w, w_scale, w_zero_point, y_scale, y_zero_point]
    rest += [] if bias is None else [bias]
    y = standard("QLinearConv", channels_first(x, channels_last), *rest, group=group, **window)
    return channels_back(y, channels_last)


@microsoft("NhwcMaxPool")
def _max_pool(x: Value, *, ceil_mode: int = 0, **window: Unpack[WindowAttributes]) -> Value:
    if "kernel_shape" not in window:
        raise Error("its attribute 'kernel_shape' is required, but left out.")
    (y,) = standard("MaxPool", channels_first(x, True), outputs=1, ceil_mode=ceil_mode, **window)
    return channels_back(y, True)


@microsoft("QuantizeLinear")
def _quantize(x: Value, scale: Value, zero_point: Value | None = None, *, axis: int = 1) -> Value:
    y: Value = standard("QuantizeLinear", x, scale, zero_point, axis=axis)
    return y


@microsoft("DequantizeLinear")
def _dequantize(x: Value, scale: Value, zero_point: Value | None = None, *, axis: int = 1) -> Value:
    y: Value = standard("DequantizeLinear", x, scale, zero_point, axis=axis)
    return y
