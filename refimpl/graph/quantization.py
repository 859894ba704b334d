"""Signatures of quantisation: scales and zero points, the MX and NVFP4 scalings, and packing into words.

All are shorthands. A kernel sees their casts, products and shifts, and so decodes a value where it uses it.
"""

import functools

from numpy.typing import DTypeLike

from refimpl.errors import Error
from refimpl.graph import elementwise as ew
from refimpl.graph import movement as mv
from refimpl.graph import reductions
from refimpl.graph.allowances import EitherZero, Limit
from refimpl.graph.derivatives import cast
from refimpl.graph.dtypes import (
    ALL,
    FLOATS,
    INTEGERS,
    NARROW,
    NARROW_FLOATS,
    NARROW_INTEGERS,
    DType,
    DTypes,
    Shape,
    as_dtype,
    listed,
)
from refimpl.graph.formats import FORMATS, integer_range, width
from refimpl.graph.padding import pad
from refimpl.graph.shapes import Ints, as_axes, as_axis, as_int, as_ints, broadcast, resized
from refimpl.graph.signatures import Operand, as_choice, op, operand, operands
from refimpl.graph.values import Value, allow, described

_FLOAT32, _INT32 = as_dtype("float32"), as_dtype("int32")
_POWER, _FLOAT8, _FLOAT4 = map(as_dtype, ("float8_e8m0fnu", "float8_e4m3fn", "float4_e2m1fn"))
_ELEMENTS = tuple(dtype for dtype in NARROW_FLOATS if FORMATS[dtype].signed)
_CODES = _ELEMENTS + NARROW_INTEGERS + tuple(dtype for dtype in INTEGERS if dtype.itemsize <= 2)
_PACKED = tuple(dtype for dtype in NARROW if width(dtype) in (2, 4))
_SCALES = FLOATS + NARROW_FLOATS
NVFP4_BLOCK = 16


def _one_of(dtype: DTypeLike, allowed: DTypes) -> DType:
    if (found := as_dtype(dtype)) not in allowed:
        raise Error(f"the dtype must be one of {listed(allowed)}, not {found.name}.")
    return found


def _named(y: Value, name: str | None) -> Value:
    return y if name is None else mv.identity(y, name=name)


def repeated(x: Value, axis: int, block_size: int, length: int) -> Value:
    """Each element of x along an axis as a block of copies, with the last block cut at `length`."""
    count, block_size = x.shape[axis], min(block_size, length)
    if block_size == 1 or not length:
        return x
    copies = mv.expand_dims(x, axis + 1)
    copies = mv.broadcast_to(copies, resized(copies.shape, axis + 1, block_size))
    whole = mv.reshape(copies, resized(x.shape, axis, count * block_size))
    return whole if whole.shape[axis] == length else mv.slice(whole, [0], [length], axes=axis)


def _spread(given: Value, shape: Shape, block_size: Ints | None, axis: Ints | None) -> Value:
    """A scale or a zero point, in a shape that broadcasts to a tensor's."""
    if not given.ndim or (block_size is None and axis is None):
        if broadcast(given.shape, shape) != shape:
            raise Error(
                f"{described(given)}, which does not broadcast to {list(shape)}. Give axis or block_size."
            )
        return given
    sizes = () if block_size is None else as_ints(block_size, "block_size", least=1)
    axes = as_axes(range(-len(sizes), 0) if axis is None else axis, len(shape))
    wanted = [shape[at] for at in axes]
    if block_size is not None:
        blocks = dict(zip(axes, as_ints(block_size, "block_size", count=len(axes)), strict=True))
        wanted = [-(-size // blocks.get(at, 1)) for at, size in enumerate(shape)]
    if list(given.shape) != wanted or (block_size is None and list(axes) != sorted(axes)):
        how = "each index" if block_size is None else f"each block of {block_size}"
        raise Error(
            f"for {how} along axes {sorted(axes)} of {list(shape)} it needs {wanted}, but {described(given)}."
        )
    if block_size is None:
        return mv.reshape(given, [size if at in axes else 1 for at, size in enumerate(shape)])
    for at, size in blocks.items():
        given = repeated(given, at, size, shape[at])
    return given


def _scale(given: Operand, working: DType) -> Value:
    plain = isinstance(given, int | float)
    return operands(FLOATS, Value("", (), working), given)[1] if plain else operand(_SCALES, given)


def _working(dtype: DType) -> DType:
    return dtype if dtype == "float64" else _FLOAT32


def encoded(scaled: Value, zero_point: Value | None, dtype: DType, saturate: bool = True) -> Value:
    """Floats, moved by a zero point of their own type, as the nearest values of an integer or narrow type."""
    if dtype in FORMATS:
        return ew.astype(scaled if zero_point is None else scaled + zero_point, dtype, saturate=saturate)
    whole = ew.round(scaled)
    return ew.astype(
        ew.clip(whole if zero_point is None else whole + zero_point, *integer_range(dtype)), dtype
    )


@op(FLOATS, shorthand=True)
def quantize(
    x: Operand,
    scale: Operand,
    zero_point: Operand | None = None,
    *,
    dtype: DTypeLike,
    block_size: Ints | None = None,
    axis: Ints | None = None,
    saturate: bool = True,
    name: str | None = None,
) -> Value:
    """x / scale + zero_point, worked in float32, as the nearest values of a narrow or an integer dtype.

    Integers are rounded before the zero point is added, and always saturate. The scale and the zero point
    broadcast, or have one value for each index along `axis`, or for each block of `block_size` there. Blocks
    lie along the last axes by default, so (128, 128) means tiles of a matrix. The last may be short.
    """
    x, to = operand(FLOATS, x), _one_of(dtype, _CODES)
    working = _working(x.dtype)
    divisor = _spread(cast(_scale(scale, working), working), x.shape, block_size, axis)
    if zero_point is not None:
        zero_point = _spread(cast(_zero(zero_point, to), working), x.shape, block_size, axis)
    y = encoded(cast(x, working) / divisor, zero_point, to, saturate)
    return _named(allow(y, EitherZero()) if to in FORMATS else y, name)


def _zero(given: Operand, dtype: DType) -> Value:
    return operands(ALL, Value("", (), dtype), given)[1]


@op((*_CODES, _INT32), shorthand=True)
def dequantize(
    x: Operand,
    scale: Operand,
    zero_point: Operand | None = None,
    *,
    dtype: DTypeLike = "float32",
    block_size: Ints | None = None,
    axis: Ints | None = None,
    name: str | None = None,
) -> Value:
    """(x - zero_point) × scale, worked in float32, in a float dtype. The rest is as for `quantize`.

    It undoes `quantize_mx` too, with that op's `block_size` and `axis`.
    """
    x, to = operand((*_CODES, _INT32), x), _one_of(dtype, FLOATS)
    working = _working(to)
    exact = working if x.dtype in FORMATS else _INT32
    centred = cast(x, exact)
    if zero_point is not None:
        centred -= _spread(cast(_zero(zero_point, x.dtype), exact), x.shape, block_size, axis)
    factor = _spread(cast(_scale(scale, working), working), x.shape, block_size, axis)
    return _named(cast(cast(centred, working) * factor, to), name)


def _in_runs(x: Value, axis: int, length: int) -> Value:
    """x with an axis split into runs of a length, which get the next axis. Zeros fill the last run."""
    count = -(-x.shape[axis] // length)
    if missing := count * length - x.shape[axis]:
        x = pad(x, (0, missing), axes=axis)
    return mv.reshape(x, (*x.shape[:axis], count, length, *x.shape[axis + 1 :]))


def _greatest_sizes(x: Value, axis: int, block_size: int) -> Value:
    """Those of each block. Quantisers differ on a block that holds an infinity or NaN."""
    sizes = _in_runs(abs(x), axis, max(min(block_size, x.shape[axis]), 1))
    return allow(reductions.max(sizes, axis + 1), Limit(FORMATS[x.dtype].greatest))


@op(FLOATS, shorthand=True)
def quantize_mx(
    x: Operand, dtype: DTypeLike, *, block_size: int = 32, axis: int = -1, rounding: str = "down"
) -> tuple[Value, Value]:
    """The elements of x in a narrow float dtype, and a float8_e8m0fnu scale for each block along an axis.

    With `rounding` "down", as in OCP's Microscaling formats, the scale takes a block's greatest size to the
    dtype's greatest exponent, and elements saturate. With "up" it is the least under which none does.
    """
    x, to = operand(FLOATS, x), _one_of(dtype, _ELEMENTS)
    x, axis, block_size = (
        cast(x, _working(x.dtype)),
        as_axis(axis, x.ndim),
        as_int(block_size, "block_size", 1),
    )
    power = functools.partial(ew.astype, dtype=_POWER, saturate=True, rounding=rounding)
    sizes = _greatest_sizes(x, axis, block_size)
    if as_choice(rounding, "rounding", ["down", "up"]) == "up":
        scales = power(sizes / FORMATS[to].greatest)
    else:  # a power of two first, so that a subnormal product is exact
        scales = power(cast(power(sizes), x.dtype) * 2.0 ** -FORMATS[to].emax)
    return quantize(x, scales, dtype=to, block_size=block_size, axis=axis), scales


@op(FLOATS, shorthand=True)
def quantize_nvfp4(x: Operand, tensor_scale: Operand = 1.0, *, axis: int = -1) -> tuple[Value, Value]:
    """The elements of x in float4_e2m1fn, and a float8_e4m3fn scale for each block of 16 along an axis.

    A block's scale is the nearest to its greatest size / 6 / tensor_scale, and where that is 0 so are its
    elements. The usual tensor scale is the greatest size in all of x / (6 × 448).
    """
    x = operand(FLOATS, x)
    x, axis = cast(x, _working(x.dtype)), as_axis(axis, x.ndim)
    overall = _tensor_scale(tensor_scale, x.dtype)
    sizes = _greatest_sizes(x, axis, NVFP4_BLOCK)
    scales = quantize(sizes / FORMATS[_FLOAT4].greatest, overall, dtype=_FLOAT8)
    steps = cast(scales, x.dtype)
    divisors = ew.where(ew.equal(steps, 0), float("inf"), steps * overall)
    return quantize(x, divisors, dtype=_FLOAT4, block_size=NVFP4_BLOCK, axis=axis), scales


def _tensor_scale(given: Operand, working: DType) -> Value:
    scale = _scale(given, working)
    if scale.size != 1:
        raise Error(f"the tensor scale must be one number, but {described(scale)}.")
    return cast(mv.reshape(scale, ()) if scale.ndim else scale, working)


@op((_FLOAT4,), shorthand=True)
def dequantize_nvfp4(
    x: Operand,
    scales: Operand,
    tensor_scale: Operand = 1.0,
    *,
    dtype: DTypeLike = "float32",
    axis: int = -1,
    name: str | None = None,
) -> Value:
    """x times the scale of its block of 16 along an axis, times the tensor scale."""
    x, to = operand((_FLOAT4,), x), _one_of(dtype, FLOATS)
    y = dequantize(x, operand((_FLOAT8,), scales), dtype=_working(to), block_size=NVFP4_BLOCK, axis=axis)
    return _named(cast(y * _tensor_scale(tensor_scale, y.dtype), to), name)


def _as_bits(x: Value, dtype: DType) -> Value:
    return x if x.dtype == dtype else ew.bitcast(x, dtype)


def _unsigned(dtype: DType) -> DType:
    return as_dtype(f"uint{width(dtype)}")


@op(_PACKED, shorthand=True)
def pack(x: Operand, dtype: DTypeLike = "uint8", *, axis: int = -1, name: str | None = None) -> Value:
    """Elements of 4 or 2 bits in integer words along an axis, the first lowest. Zeros fill the last word."""
    x, word = operand(_PACKED, x), _one_of(dtype, INTEGERS)
    axis, bits = as_axis(axis, x.ndim), width(x.dtype)
    runs = _in_runs(cast(_as_bits(x, _unsigned(x.dtype)), _unsigned(word)), axis, width(word) // bits)
    fields = [mv.slice(runs, [at], [at + 1], axes=axis + 1) for at in range(runs.shape[axis + 1])]
    shifted = (field << bits * at if at else field for at, field in enumerate(fields))
    return _named(cast(mv.squeeze(functools.reduce(ew.bitwise_or, shifted), axis + 1), word), name)


@op(INTEGERS, shorthand=True)
def unpack(
    x: Operand, dtype: DTypeLike, *, axis: int = -1, count: int | None = None, name: str | None = None
) -> Value:
    """The elements of 4 or 2 bits that `pack` put in these words: all, or the first `count` on the axis."""
    x, to = operand(INTEGERS, x), _one_of(dtype, _PACKED)
    axis, each = as_axis(axis, x.ndim), width(x.dtype) // width(to)
    length = x.shape[axis] * each
    count = length if count is None else as_int(count, "count", least=0)
    if -(-count // each) != x.shape[axis]:
        raise Error(f"{count} elements take {-(-count // each)} words along axis {axis}, but {described(x)}.")
    shifts = mv.arange(0, width(x.dtype), width(to), dtype=x.dtype)
    words = mv.expand_dims(x, axis + 1) >> mv.reshape(shifts, (each,) + (1,) * (x.ndim - 1 - axis))
    y = mv.reshape(ew.astype(words, _unsigned(to)), resized(x.shape, axis, length))
    return _named(_as_bits(y if count == length else mv.slice(y, [0], [count], axes=axis), to), name)
