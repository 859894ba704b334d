"""Rows of the products that take bytes and give floats, and of those that first quantise their input."""

from refimpl.errors import Error
from refimpl.graph import Value, reductions
from refimpl.graph import elementwise as ew
from refimpl.graph import movement as mv
from refimpl.graph.allowances import Doubt, Limit
from refimpl.graph.values import allow, described
from refimpl.onnx.extensions import standard
from refimpl.onnx.rows.elementwise import cast
from refimpl.onnx.rows.microsoft.operands import microsoft, need_dtype, need_shape
from refimpl.onnx.rows.microsoft.qlinear import BYTES, as_scale


def quantized(x: Value) -> tuple[Value, Value, Value]:
    """Bytes that span x's range and 0, with their scale and their zero point."""
    x = allow(mv.identity(x), Limit(2.0**126, 2.0**-100))  # the range and the scale must be normal numbers
    low, high = ew.minimum(reductions.min(x), 0), ew.maximum(reductions.max(x), 0)
    scale = ew.where(ew.equal(low, high), 1, (high - low) / 255)
    zero_point = ew.round(ew.clip(-low / scale, 0, 255))
    codes = ew.clip(ew.round(x / scale) + zero_point, 0, 255)
    return ew.astype(codes, "uint8"), scale, ew.astype(zero_point, "uint8")


def _rescaled(
    a: Value, b: Value, a_scale: Value, b_scale: Value, zero_points: list[Value | None], bias: Value | None
) -> Value:
    for role, x, zero_point in zip("AB", (a, b), zero_points, strict=True):
        need_dtype(x, role, BYTES)
        need_dtype(zero_point, f"zero point of {role}", (x.dtype,))
    total = standard("MatMulInteger", a, b, *zero_points)
    need_shape(bias, "bias", total.shape[-1:])
    a_scale, b_scale = (mv.reshape(x, ()) if x.shape == (1,) else x for x in (a_scale, b_scale))
    y = allow(cast(total, "float32") * (a_scale * b_scale), Doubt(1, "element"))  # in either order
    if y.shape != total.shape:
        raise Error(f"{described(a_scale)} and {described(b_scale)}, which do not fit {list(total.shape)}.")
    return y if bias is None else y + cast(bias, "float32")


@microsoft("MatMulIntegerToFloat")
def integer_product(
    a: Value,
    b: Value,
    a_scale: Value,
    b_scale: Value,
    a_zero_point: Value | None = None,
    b_zero_point: Value | None = None,
    bias: Value | None = None,
) -> Value:
    y = _rescaled(a, b, as_scale(a_scale), as_scale(b_scale), [a_zero_point, b_zero_point], bias)
    return cast(y, a_scale.dtype)


@microsoft("DynamicQuantizeMatMul")
def dynamic_product(
    a: Value, b: Value, b_scale: Value, b_zero_point: Value | None = None, bias: Value | None = None
) -> Value:
    codes, scale, zero_point = quantized(a)
    return _rescaled(codes, b, scale, as_scale(b_scale), [zero_point, b_zero_point], bias)
