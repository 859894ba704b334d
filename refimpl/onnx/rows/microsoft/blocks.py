"""Rows of the ops on weights that are quantised by blocks. They stay packed, and are decoded where read."""

import math
from statistics import NormalDist

import numpy as np

from refimpl.errors import Error, Unsupported
from refimpl.exact.rounding import FORMATS
from refimpl.graph import Value, constant
from refimpl.graph import elementwise as ew
from refimpl.graph import movement as mv
from refimpl.graph.allowances import Doubt, Limit
from refimpl.graph.dtypes import FLOATS, INDICES, NARROW_FLOATS, as_dtype
from refimpl.graph.quantization import repeated
from refimpl.graph.shapes import as_axis, as_int, resized
from refimpl.graph.values import allow, described
from refimpl.onnx.rows.elementwise import cast
from refimpl.onnx.rows.microsoft.operands import microsoft, need_dtype, need_shape, parts, rows_at

_UINT8 = as_dtype("uint8")
_FLOAT32 = FORMATS[as_dtype("float32")]


def _cut(x: Value, size: int, axis: int = -1) -> Value:
    return x if x.shape[axis] == size else parts(x, [size], axis)[0]


def _shaped(x: Value, role: str, *shape: int) -> Value:
    """Older models hold these operands flat."""
    if x.size != math.prod(shape):
        need_shape(x, role, shape)
    return x if x.shape == shape else mv.reshape(x, shape)


def _codes(packed: Value, bits: int, shape: tuple[int, ...], role: str, high_first: bool = False) -> Value:
    """The integers in bytes of some shape, along the last axis and low bits first. A constant stays one."""
    need_dtype(packed, role, (_UINT8,))
    if bits not in (2, 4, 8):
        raise Unsupported(f"its attribute 'bits' is supported as 2, 4 or 8, not {bits}")
    lanes = _shaped(packed, role, *shape)
    if bits == 8:
        return lanes
    shifts, mask = np.arange(0, 8, bits, dtype=_UINT8)[:: -1 if high_first else 1], 2**bits - 1
    unpacked = resized(shape, len(shape) - 1, shape[-1] * len(shifts))
    if packed.data is not None:
        codes = (packed.data.reshape(-1, 1) >> shifts) & mask
        return constant(codes.reshape(unpacked).view(as_dtype(f"uint{bits}")))
    return mv.reshape((mv.expand_dims(lanes, -1) >> shifts) & mask, unpacked)


def _decoded(codes: Value, zero_points: Value | int, scales: Value) -> Value:
    """In float32, as a 16-bit float cannot hold every difference."""
    if isinstance(zero_points, Value) and zero_points.dtype in FLOATS:
        centred = cast(codes, "float32") - cast(zero_points, "float32")
    elif isinstance(zero_points, Value):
        centred = cast(cast(codes, "int32") - cast(zero_points, "int32"), "float32")
    else:
        centred = cast(cast(codes, "int32") - zero_points if zero_points else codes, "float32")
    return centred * cast(scales, "float32")


def _as_accurate(a: Value, level: int, block_size: int) -> Value:
    """The float32 input, with what a kernel may lose of it at an `accuracy_level`."""
    if level not in range(5):
        raise Error(f"accuracy_level must be from 0 to 4, not {level}.")
    if level in (2, 3):  # it may be rounded to 16 bits, and so may the weights and their products
        half = FORMATS[as_dtype("float16" if level == 2 else "bfloat16")]
        lost = Doubt(3 * half.unit / _FLOAT32.unit, "element"), Doubt(half.least / _FLOAT32.unit)
        return allow(mv.identity(a), *lost, Limit(half.greatest))
    if level == 4 and a.size:  # each block may be rounded to whole 127ths of its greatest element
        width = a.shape[-1] if a.shape[-1] % block_size else block_size
        blocks = mv.identity(mv.reshape(a, (-1, width)))
        allow(blocks, Doubt(1 / 254 / _FLOAT32.unit + 8, "greatest", axis=1), Limit(2.0**100, 2.0**-100))
        return mv.reshape(blocks, a.shape)
    return a


def _product(a: Value, weights: Value, like: Value) -> Value:
    """Of float32 operands. A kernel may scale each block's sum, or round the weights to the model's dtype."""
    units = max(FORMATS[like.dtype].unit / _FLOAT32.unit, 2)
    return allow(
        a @ weights,
        Doubt(units, "element", 1),
        Limit(_FLOAT32.greatest / 256 / max(a.shape[-1], 1), operand=0),
    )


def _check_input(a: Value, width: int) -> None:
    need_dtype(a, "input", FLOATS[:3])
    need_shape(a, "input", (*a.shape[:-1], width))


@microsoft("MatMulNBits", assuming={"weight_prepacked": 0})
def _matmul_n_bits(
    a: Value,
    b: Value,
    scales: Value,
    zero_points: Value | None = None,
    g_idx: Value | None = None,
    bias: Value | None = None,
    *,
    K: int,
    N: int,
    block_size: int,
    bits: int = 4,
    accuracy_level: int = 0,
) -> Value:
    _check_input(a, as_int(K, "K", least=0))
    need_shape(bias, "bias", (as_int(N, "N", least=0),))
    need_dtype(scales, "scales", (a.dtype,))
    if block_size < 16 or block_size.bit_count() != 1:
        raise Error(f"block_size must be a power of 2 from 16 on, not {block_size}.")
    if not b.size:  # the projection is left out
        return mv.broadcast_to(mv.full((), 0, a.dtype) if bias is None else bias, (*a.shape[:-1], N))
    count = -(-K // block_size)

    def spread(x: Value) -> Value:
        if g_idx is None:
            return repeated(x, 1, block_size, K)
        need_shape(g_idx, "g_idx", (K,), (count * block_size,))
        return mv.permute_dims(rows_at(mv.permute_dims(x), _cut(g_idx, K), "g_idx"))

    codes = _cut(_codes(b, bits, (N, count * block_size * bits // 8), "weights"), K)
    zeros: Value | int = 2 ** (bits - 1)
    if zero_points is not None and zero_points.dtype in FLOATS:
        zeros = spread(_shaped(zero_points, "zero points", N, count))
    elif zero_points is not None:
        zeros = spread(_cut(_codes(zero_points, bits, (N, -(-count * bits // 8)), "zero points"), count))
    weights = _decoded(codes, zeros, spread(_shaped(scales, "scales", N, count)))
    y = _product(_as_accurate(cast(a, "float32"), accuracy_level, block_size), mv.permute_dims(weights), a)
    return cast(y if bias is None else y + cast(bias, "float32"), a.dtype)


@microsoft("GatherBlockQuantized")
def _gather_block_quantized(
    data: Value,
    indices: Value,
    scales: Value,
    zero_points: Value | None = None,
    *,
    gather_axis: int = 0,
    quantize_axis: int = 1,
    block_size: int = 128,
    bits: int = 4,
) -> Value:
    """The rows are gathered first, so that only they are decoded. An index out of range gives zeros."""
    need_dtype(data, "data", (_UINT8, as_dtype("int4"), as_dtype("uint4"), *NARROW_FLOATS))
    need_dtype(indices, "indices", INDICES)
    need_dtype(scales, "scales", FLOATS)
    need_dtype(zero_points, "zero points", (data.dtype,))
    along, axis, packed = (
        as_axis(gather_axis, data.ndim),
        as_axis(quantize_axis, data.ndim),
        data.dtype == _UINT8,
    )
    codes = _codes(data, bits, data.shape, "data") if packed else data
    length, size = codes.shape[axis], codes.shape[along]
    block_size = as_int(block_size, "block_size", least=0) or max(length, 1)
    blocks = resized(codes.shape, axis, -(-length // block_size))
    if data.dtype in NARROW_FLOATS and scales.ndim == data.ndim:
        scales = mv.broadcast_to(scales, blocks)
    need_shape(scales, "scales", blocks)
    if zero_points is not None and packed:
        lanes = (*blocks[:-1], -(-blocks[-1] * bits // 8))
        zero_points = _cut(_codes(zero_points, bits, lanes, "zero points"), blocks[-1])
    need_shape(zero_points, "zero points", blocks)
    if not size:
        raise Error(f"there is nothing to gather along axis {along}: {described(data)}.")
    places = ew.clip(indices, -size, size - 1)

    def gathered(x: Value) -> Value:
        if axis == along:
            return mv.take(x, places % size / block_size, along)
        moved = axis + (indices.ndim - 1) * (axis > along)
        return repeated(mv.take(x, places, along), moved, block_size, length)

    zeros = 2 ** (bits - 1) * packed if zero_points is None else gathered(zero_points)
    y = cast(_decoded(mv.take(codes, places, along), zeros, gathered(scales)), scales.dtype)
    inside = mv.reshape(ew.equal(places, indices), indices.shape + (1,) * (data.ndim - 1 - along))
    return ew.where(inside, y, 0)


def _normal_floats() -> list[float]:
    """NF4: the quantiles of a normal distribution, 7 below 0 and 8 above it, scaled to end at 1."""
    top, quantile = 0.9677083, NormalDist().inv_cdf
    above, below = ([quantile(p) / quantile(top) for p in np.linspace(0.5, top, n + 1)[1:]] for n in (8, 7))
    return [-x for x in below[::-1]] + [0.0] + above


_BNB4_LEVELS = [
    [sign * x / 12 for sign in (1, -1) for x in (0, 1 / 16, 8, 12, 4, 6, 2, 3)],
    _normal_floats(),
]


@microsoft("MatMulBnb4", ignoring=["training_mode"])
def _matmul_bnb4(
    a: Value, b: Value, absmax: Value, *, K: int, N: int, block_size: int, quant_type: int, transB: int = 1
) -> Value:
    """The blocks run on from one row of the weights to the next."""
    count = as_int(K, "K", least=1) * as_int(N, "N", least=1)
    _check_input(a, K if transB else N)
    if quant_type not in (0, 1):
        raise Error(f"quant_type must be 0 for FP4 or 1 for NF4, not {quant_type}.")
    codes = _cut(_codes(b, 4, (-(-count // 2),), "weights", high_first=True), count)
    scales = _shaped(absmax, "absmax", -(-count // as_int(block_size, "block_size", least=1)))
    levels = mv.take(np.array(_BNB4_LEVELS[quant_type], "float32"), cast(codes, "int32"))
    weights = mv.reshape(levels * repeated(cast(scales, "float32"), 0, block_size, count), (N, K))
    y = _product(cast(a, "float32"), mv.permute_dims(weights) if transB else weights, a)
    return cast(allow(y, Doubt(8, "element", 1)), a.dtype)  # others' tables of NF4 were worked in float32
