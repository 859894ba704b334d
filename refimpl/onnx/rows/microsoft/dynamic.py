"""Rows of the products that take bytes and give floats, and of those that first quantise their input."""

from typing import TypedDict, Unpack

from refimpl.errors import Error
from refimpl.graph import Value, reductions
from refimpl.graph import elementwise as ew
from refimpl.graph import movement as mv
from refimpl.graph.allowances import Doubt, Limit
from refimpl.graph.values import allow, described
from refimpl.onnx.extensions import standard
from refimpl.onnx.rows.elementwise import cast
from refimpl.onnx.rows.microsoft.operands import microsoft, need_dtype, need_rank, need_shape
from refimpl.onnx.rows.microsoft.qlinear import BYTES, as_scale
from refimpl.onnx.rows.recurrent import Product

_A_STEP = Doubt(2 / 255 * 2**24, "greatest")  # of bytes that span a float32 tensor


class _Recurrence(TypedDict, total=False):
    direction: str
    hidden_size: int
    clip: float
    activations: list[str]
    activation_alpha: list[float]
    activation_beta: list[float]
    input_forget: int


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


@microsoft("DynamicQuantizeLSTM")
def _dynamic_lstm(
    x: Value,
    w: Value,
    r: Value,
    bias: Value | None,
    sequence_lens: Value | None,
    initial_h: Value | None,
    initial_c: Value | None,
    peepholes: Value | None,
    w_scale: Value,
    w_zero_point: Value,
    r_scale: Value,
    r_zero_point: Value,
    **settings: Unpack[_Recurrence],
) -> list[Value]:
    """The input is quantised as a whole, and the hidden state at each step."""
    matrices = {"W": (w, w_scale, w_zero_point), "R": (r, r_scale, r_zero_point)}
    for role, (codes, scale, zero_point) in matrices.items():
        need_rank(codes, role, 3)
        need_shape(scale, f"scale of {role}", codes.shape[:1], codes.shape[::2])
        need_shape(zero_point, f"zero point of {role}", scale.shape)

    def products(matrix: str, way: int) -> Product:
        codes, scale, zero_point = (
            mv.squeeze(mv.slice(each, [way], [way + 1]), 0) for each in matrices[matrix]
        )

        def product(rows: Value, _: Value, bias: Value) -> Value:
            # Which rows share a scale is a kernel's choice: it may leave out padding, or split the batch.
            if sequence_lens is not None or (matrix == "R" and rows.shape[0] > 1):
                rows = allow(mv.identity(rows), _A_STEP)
            return dynamic_product(rows, codes, scale, zero_point, bias)

        return product

    transposed = (mv.permute_dims(each, (0, 2, 1)) for each in (w, r))
    rest = bias, sequence_lens, initial_h, initial_c, peepholes
    results: list[Value] = standard("LSTM", x, *transposed, *rest, products, **settings)
    return results
