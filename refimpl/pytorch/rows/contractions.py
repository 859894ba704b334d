"""Rows of the products, the convolutions and attention."""

import math
from collections.abc import Sequence

import numpy as np

from refimpl.errors import Unsupported
from refimpl.graph import DType, Shape, Value, norms, reductions
from refimpl.graph import contractions as ct
from refimpl.graph import elementwise as ew
from refimpl.graph import movement as mv
from refimpl.graph.allowances import Doubt, LosesNan
from refimpl.graph.dtypes import BOOL, FLOATS, HALVES
from refimpl.graph.einsum import einsum
from refimpl.graph.padding import diagonals
from refimpl.graph.values import allow
from refimpl.pytorch.promotion import cast, promoted, shaped, widened
from refimpl.pytorch.rows.movement import permuted, sliced
from refimpl.pytorch.rows.refused import DROPOUT
from refimpl.pytorch.table import row

row("matmul")(lambda x, other, dtype: cast(x, dtype) @ cast(other, dtype))
row("mm bmm _int_mm", "out_dtype")(lambda x, mat2, dtype: cast(x, dtype) @ cast(mat2, dtype))
row("mv")(lambda x, vec: x @ vec)
row("dot")(lambda x, tensor: x @ tensor)


def _transposed(x: Value) -> Value:
    return permuted(x, [*range(x.ndim - 2), x.ndim - 1, x.ndim - 2])


@row("addmm", "out_dtype")
def _addmm(x: Value, mat1: Value, mat2: Value, beta: float, alpha: float, dtype: DType) -> Value:
    x, mat1, mat2 = (cast(each, dtype) for each in (x, mat1, mat2))
    held = dtype.itemsize < 8 or all(float(np.float32(each)) == each for each in (alpha, beta))
    if dtype in FLOATS and held and mat1.ndim == 2:
        return ct.gemm(mat1, mat2, x, alpha=alpha, beta=beta)
    product = mat1 @ mat2 if alpha == 1 else (mat1 @ mat2) * cast(alpha, dtype)
    return product + (x if beta == 1 else x * cast(beta, dtype)) if beta else product


row("baddbmm.default")(lambda x, batch1, batch2, beta, alpha: _addmm(x, batch1, batch2, beta, alpha, x.dtype))


@row("addbmm")
def _addbmm(x: Value, batch1: Value, batch2: Value, beta: float, alpha: float, shape: Shape) -> Value:
    depth = math.prod(batch2.shape[:2])
    rows = mv.reshape(permuted(batch1, [1, 0, 2]), (shape[0], depth))
    return _addmm(x, rows, mv.reshape(batch2, (depth, shape[1])), beta, alpha, x.dtype)


@row("bilinear")
def _bilinear(input1: Value, input2: Value, weight: Value, bias: Value | None) -> Value:
    y = einsum("...i,oij,...j->...o", input1, weight, input2)
    return y if bias is None else y + bias


@row("linear")
def linear(x: Value, weight: Value, bias: Value | None) -> Value:
    if bias is None or weight.ndim != 2 or bias.ndim > 1 or x.dtype not in FLOATS:
        product = x @ (_transposed(weight) if weight.ndim == 2 else weight)
        return product if bias is None else product + bias
    rows = shaped(x, (math.prod(x.shape[:-1]), x.shape[-1]))
    return shaped(ct.gemm(rows, weight, bias, transpose_b=True), (*x.shape[:-1], weight.shape[0]))


def per_axis(given: Sequence[int], rank: int) -> list[int]:
    return list(given) * (rank // len(given))


@row("convolution")
def _convolution(
    x: Value,
    weight: Value,
    bias: Value | None,
    stride: Shape,
    padding: Shape,
    dilation: Shape,
    transposed: bool,
    output_padding: Sequence[int],
    groups: int,
) -> Value:
    steps, pads, gaps, more = (
        per_axis(each, x.ndim - 2) for each in (stride, padding, dilation, output_padding)
    )
    if not transposed:
        return ct.conv(x, weight, bias, stride=steps, padding=pads, dilation=gaps, groups=groups)
    return ct.conv_transpose(
        x, weight, bias, stride=steps, padding=pads, output_padding=more, dilation=gaps, groups=groups
    )


@row("convolution_backward", "bias_sizes output_mask")
def _convolution_backward(
    grad_output: Value,
    x: Value,
    weight: Value,
    stride: Shape,
    padding: Shape,
    dilation: Shape,
    transposed: bool,
    output_padding: Shape,
    groups: int,
) -> tuple[Value, Value, Value]:
    def fitted(y: Value, like: Value) -> Value:
        for axis in range(2, y.ndim):
            y = sliced(y, axis, 0, like.shape[axis])
        return y

    rank, swap = x.ndim - 2, [1, 0, *range(2, x.ndim)]
    unreached = [step - 1 for step in per_axis(stride, rank)]
    of_x = _convolution(
        grad_output, weight, None, stride, padding, dilation, not transposed, unreached, groups
    )
    # For the weights, the samples take the channels' place, and one side is the other's dilated kernel.
    image, kernel = (grad_output, x) if transposed else (x, grad_output)
    batch, channels, *space = image.shape
    grouped = mv.reshape(image, (batch, groups, channels // groups, *space))
    image = mv.reshape(permuted(grouped, [2, 1, 0, *range(3, rank + 3)]), (-1, groups * batch, *space))
    of_weight = _convolution(
        image, permuted(kernel, swap), None, dilation, padding, stride, False, [0], groups
    )
    of_bias = reductions.sum(grad_output, swap[1:])
    return fitted(of_x, x), fitted(permuted(of_weight, swap), weight), of_bias


@row("scaled_dot_product_attention")
def _attention(
    query: Value,
    key: Value,
    value: Value,
    attn_mask: Value | None,
    dropout_p: float,
    is_causal: bool,
    scale: float | None,
    enable_gqa: bool,
) -> Value:
    """A product, a scale, the mask, `softmax` and a product. 16-bit scores are held in float32."""
    if dropout_p:
        raise Unsupported(f"{DROPOUT}, or dropout_p=0")
    if enable_gqa and key.shape[-3] != query.shape[-3]:
        key, value = (mv.repeat(each, query.shape[-3] // each.shape[-3], -3) for each in (key, value))
    factor = 1 / math.sqrt(query.shape[-1] or 1) if scale is None else scale
    scores = (widened(query) @ _transposed(widened(key))) * factor
    bias, nothing = None, cast(-math.inf, scores.dtype)
    if attn_mask is not None:
        bias = ew.where(attn_mask, 0, nothing) if attn_mask.dtype == BOOL else cast(attn_mask, scores.dtype)
    if is_causal:
        bias = ew.where(diagonals(scores) <= 0, 0 if bias is None else bias, nothing)
    weights = norms.softmax(scores if bias is None else scores + bias)
    y = allow(promoted(weights, value.dtype) @ value, LosesNan())  # a kernel may skip what is masked
    if value.dtype in HALVES:  # it may round the exponentials, before it divides by their sum
        allow(y, Doubt(1, "element", operand=0))
    if attn_mask is None or bias is None:
        return y
    return ew.where(ew.equal(reductions.max(bias, -1, keepdims=True), nothing), 0, y)  # a row with no key
