"""Rows of the quantised ops, composed of integer and float arithmetic."""

from collections.abc import Sequence
from typing import Unpack

import numpy as np

from refimpl.errors import Error, Unsupported
from refimpl.exact.rounding import FORMATS
from refimpl.graph import DType, Shape, Value, constant
from refimpl.graph import movement as mv
from refimpl.graph.allowances import SCALED_INTEGERS, Doubt, EitherZero, Limit
from refimpl.graph.dtypes import FLOATS, NARROW, NARROW_FLOATS, as_dtype
from refimpl.graph.quantization import encoded, repeated
from refimpl.graph.shapes import MAX_TABLE, as_axis, resized
from refimpl.graph.values import allow, described, nodes_between
from refimpl.onnx.folding import Folder, is_fixed
from refimpl.onnx.rows.contractions import conv
from refimpl.onnx.rows.elementwise import cast
from refimpl.onnx.rows.windows import WindowAttributes
from refimpl.onnx.tables import imports
from refimpl.onnx.tensors import dtype_of


def _ahead(weights: Value) -> Value:
    """Quantised weights are decoded at load, so that they are constants like any other model's.

    Those of a narrow type stay as they are, and a kernel decodes them as it uses them.
    """
    if weights.node is None or weights.size > MAX_TABLE or not is_fixed(weights):
        return weights
    if any(x.dtype in NARROW for node in nodes_between([], [weights]) for x in node.inputs):
        return weights
    return constant(Folder({})(weights))


class Dequantized:
    """What a model's DequantizeLinear nodes have given, and what the products that read it may do."""

    def __init__(self) -> None:
        self._before: dict[Value, Value] = {}  # by each constant that was decoded at load
        self._of_bytes: set[Value] = set()

    def add(self, codes: Value, value: Value) -> Value:
        """Gives the value as the model's other nodes are to see it."""
        if codes.dtype.name in ("int8", "uint8") and value.dtype == "float32":
            self._of_bytes.add(value)
        if (decoded := _ahead(value)) is not value:
            self._before[decoded] = value
        return decoded

    def operands(self, op_type: str, given: list[Value | None]) -> list[Value | None]:
        """If both factors of a product are bytes, the weights stay so, and a kernel can sum integers."""
        if op_type not in ("Conv", "MatMul", "Gemm") or given[0] not in self._of_bytes or given[1] is None:
            return given
        weights = self._before.get(given[1])
        return [given[0], weights, *given[2:]] if weights in self._of_bytes else given

    def allow_late_scales(self, given: Sequence[Value], built: Sequence[Value]) -> None:
        """A kernel may multiply by the integers of quantised operands, and scale the sum."""
        for node in nodes_between(given, built) if self._before or self._of_bytes else ():
            if node.op in ("matmul", "gemm", "conv") and self._of_bytes.issuperset(node.inputs[:2]):
                allow(node.outputs[0], *SCALED_INTEGERS)
            for at in (0, 1) if node.op in ("matmul", "gemm", "conv", "conv_transpose") else ():
                weights = node.inputs[at]
                while weights.node and weights.node.op in ("permute_dims", "reshape", "identity"):
                    weights = weights.node.inputs[0]
                if (
                    weights in self._before
                ):  # it skips their rounding, and its sum of 16-bit integers may overflow
                    room = FORMATS[np.dtype("float32")].greatest / (2**16 * max(weights.size, 1))
                    allow(node.outputs[0], Doubt(1, "element", at), Limit(room, operand=1 - at))


def _spread(parameter: Value, shape: Shape, axis: int, block_size: int = 0) -> Value:
    """A scale or a zero point, for a whole tensor, for each index along an axis or for each block there."""
    if parameter.size == 1 and not block_size:
        return mv.reshape(parameter, ()) if parameter.ndim else parameter
    axis = as_axis(axis, len(shape))
    wanted = resized(shape, axis, -(-shape[axis] // block_size)) if block_size > 0 else (shape[axis],)
    if parameter.shape != wanted:
        raise Error(f"for axis {axis} of {list(shape)} it needs {list(wanted)}, but {described(parameter)}.")
    if block_size > 0:
        return repeated(parameter, axis, block_size, shape[axis])
    return mv.reshape(parameter, wanted + (1,) * (len(shape) - 1 - axis))


def _moves_nothing(zero_point: Value) -> bool:
    """A narrow type's zero point is mostly there to name the type."""
    return zero_point.dtype in NARROW and zero_point.data is not None and not zero_point.data.any()


def _saturated(scaled: Value, zero_point: Value | None, dtype: DType, saturate: bool = True) -> Value:
    if dtype in FLOATS or dtype.kind == "b" or (dtype in FORMATS and not FORMATS[dtype].signed):
        raise Unsupported(f"quantising to {dtype.name} is not supported")
    scaled = cast(scaled, "float32") if scaled.dtype.itemsize < 4 else scaled
    zero_point = None if zero_point is None else _ahead(cast(zero_point, scaled.dtype))
    y = encoded(scaled, zero_point, dtype, saturate)
    return allow(y, EitherZero()) if dtype in FORMATS else y  # as the zero point may be added or not


@imports("QuantizeLinear")
def _quantize(
    x: Value,
    scale: Value,
    zero_point: Value | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
    precision: int = 0,
    saturate: int = 1,
) -> Value:
    dtype = dtype_of(output_dtype) if output_dtype else as_dtype("uint8")
    if zero_point is not None:
        if output_dtype and dtype != zero_point.dtype:
            raise Error(f"output_dtype is {dtype.name}, but {described(zero_point)}.")
        dtype, spread = zero_point.dtype, _spread(zero_point, x.shape, axis, block_size)
        zero_point = None if _moves_nothing(zero_point) else spread
    working = dtype_of(precision) if precision else scale.dtype
    if working not in FLOATS:
        working = as_dtype("float32" if working in NARROW_FLOATS and x.dtype in FLOATS else "float64")
    divisor = cast(_spread(scale, x.shape, axis, block_size), working)
    return _saturated(cast(x, working) / divisor, zero_point, dtype, bool(saturate))


def _centred(x: Value, zero_point: Value | None) -> Value:
    wide = cast(x, "float32" if x.dtype in NARROW_FLOATS else "int32")
    return wide if zero_point is None else wide - _ahead(cast(zero_point, wide.dtype))


@imports("DequantizeLinear")
def _dequantize(
    x: Value,
    scale: Value,
    zero_point: Value | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
) -> Value:
    """The product is worked in float32, as a 16-bit float cannot hold every integer."""
    if not output_dtype and scale.dtype not in FLOATS:
        raise Error(f"{described(scale)}, so output_dtype must say which float type the result has.")
    if zero_point is not None:
        spread = _spread(zero_point, x.shape, axis, block_size)
        zero_point = None if _moves_nothing(zero_point) else spread
    factor = cast(_spread(scale, x.shape, axis, block_size), "float32")
    y = cast(_centred(x, zero_point), "float32") * factor
    return cast(y, dtype_of(output_dtype) if output_dtype else scale.dtype)


def _by_row(parameter: Value) -> Value:
    return mv.expand_dims(parameter, 1) if parameter.ndim == 1 and parameter.size != 1 else parameter


@imports("MatMulInteger")
def _integer_matmul(a: Value, b: Value, a_zero: Value | None = None, b_zero: Value | None = None) -> Value:
    return _centred(a, None if a_zero is None else _by_row(a_zero)) @ _centred(b, b_zero)


def _requantized(total: Value, scales: tuple[Value, Value], y_scale: Value, y_zero: Value) -> Value:
    """In float64, which holds the sum and the product of two scales exactly."""
    first, second, last, zero = (
        cast(mv.reshape(each, ()) if each.size == 1 else each, "float64")
        for each in (*scales, y_scale, y_zero)
    )
    return _saturated(cast(total, "float64") * (first * second) / last, zero, y_zero.dtype)


@imports("QLinearMatMul")
def _quantized_matmul(
    a: Value, a_scale: Value, a_zero: Value, b: Value, b_scale: Value, b_zero: Value, *y: Value
) -> Value:
    return _requantized(_integer_matmul(a, b, a_zero, b_zero), (_by_row(a_scale), b_scale), *y)


@imports("ConvInteger")
def _integer_conv(
    x: Value,
    w: Value,
    x_zero: Value | None = None,
    w_zero: Value | None = None,
    *,
    group: int,
    **given: Unpack[WindowAttributes],
) -> Value:
    """In float64, where every order of the sum is exact, as `conv` takes no integers."""
    pixels = _centred(x, None if x_zero is None else _spread(x_zero, x.shape, 1))
    weights = _centred(w, None if w_zero is None else _spread(w_zero, w.shape, 0))
    total = conv(cast(pixels, "float64"), cast(weights, "float64"), group=group, **given)
    return cast(cast(total, "int64"), "int32")


@imports("QLinearConv")
def _quantized_conv(*operands: Value, group: int, **given: Unpack[WindowAttributes]) -> Value:
    x, x_scale, x_zero, w, w_scale, w_zero, y_scale, y_zero, *bias = operands
    total = _integer_conv(x, w, x_zero, w_zero, group=group, **given)
    total = total + _spread(bias[0], total.shape, 1) if bias else total
    return _requantized(total, (x_scale, _spread(w_scale, total.shape, 1)), y_scale, y_zero)
