"""The row of DequantizePacked, which decodes GGUF's block formats with integer arithmetic on their bytes."""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from refimpl.errors import Error, Unsupported
from refimpl.graph import Array, Value
from refimpl.graph import elementwise as ew
from refimpl.graph import movement as mv
from refimpl.graph.dtypes import FLOATS
from refimpl.graph.shapes import as_shape
from refimpl.graph.values import described
from refimpl.onnx.rows.elementwise import cast
from refimpl.onnx.tables import imports
from refimpl.onnx.tensors import dtype_of
from refimpl.registry import Registry

_NONLINEAR = np.array([-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113], "f4")
_TWICE_FP4 = np.array([sign * x for sign in (1, -1) for x in (0, 1, 2, 3, 4, 6, 8, 12)], "f4")


def _flat(x: Value) -> Value:
    return mv.reshape(x, (x.shape[0], math.prod(x.shape[1:])))


def _columns(x: Value, start: int, count: int, step: int = 1) -> Value:
    return mv.slice(x, [start], [start + count * step], step, axes=1)


def _split(x: Value, width: int, count: int, group: int = 1) -> Value:
    """`count` fields of each number, the lowest first. A group of numbers gives one field of each in turn."""
    grouped = mv.reshape(x, (x.shape[0], x.shape[1] // group, 1, group))
    return _flat((grouped >> np.arange(0, width * count, width, dtype=x.dtype)[:, None]) & (2**width - 1))


def _by_runs(combine: Callable[[Value, Value], Value], x: Value, each: Value) -> Value:
    """In float32, with each number of `each` for a run of x's."""
    runs = mv.reshape(cast(x, "float32"), (*each.shape, x.shape[1] // each.shape[1]))
    return _flat(combine(runs, mv.expand_dims(cast(each, "float32"), 2)))


_times, _plus, _minus = (functools.partial(_by_runs, each) for each in (ew.multiply, ew.add, ew.subtract))


def _as_half(bits: Value) -> Value:
    return cast(ew.bitcast(cast(bits, "uint16"), "float16"), "float32")


def _looked_up(table: Array, indices: Value) -> Value:
    return _flat(mv.take(table, indices))


@dataclass(frozen=True)
class _PackedBlocks:
    """[blocks, bytes]. Each method reads a field of every block, from the byte `at` on."""

    data: Value

    def bytes(self, at: int, count: int) -> Value:
        return cast(_columns(self.data, at, count), "int32")

    def signed(self, at: int, count: int) -> Value:
        return ew.bitcast(_columns(self.data, at, count), "int8")

    def fields(self, at: int, count: int, width: int, group: int = 1) -> Value:
        """Of `count` bytes."""
        return _split(self.bytes(at, count), width, 8 // width, group)

    def words(self, at: int, count: int, size: int) -> Value:
        digits = [cast(_columns(self.data, at + n, count, size), "int64") for n in range(size)]
        return functools.reduce(lambda high, low: high << 8 | low, digits[::-1])

    def half(self, at: int) -> Value:
        return _as_half(self.words(at, 1, 2))


Decoder = Callable[[_PackedBlocks], Value]
GGUF_FORMATS = Registry[str, tuple[int, int, Decoder]]("decoder")  # with a block's elements and bytes


def _format(name: str, elements: int, size: int) -> Callable[[Decoder], None]:
    return lambda decode: GGUF_FORMATS.add(f"gguf:{name}", (elements, size, decode))


def _five_bits(b: _PackedBlocks, at: int) -> Value:
    return b.fields(at + 4, 16, 4, 16) | b.fields(at, 4, 1) << 4


_format("q1_0", 128, 18)(lambda b: _times(2 * b.fields(2, 16, 1) - 1, b.half(0)))
_format("q2_0", 64, 18)(lambda b: _times(b.fields(2, 16, 2) - 1, b.half(0)))
_format("q4_0", 32, 18)(lambda b: _times(b.fields(2, 16, 4, 16) - 8, b.half(0)))
_format("q4_1", 32, 20)(lambda b: _times(b.fields(4, 16, 4, 16), b.half(0)) + b.half(2))
_format("q5_0", 32, 22)(lambda b: _times(_five_bits(b, 2) - 16, b.half(0)))
_format("q5_1", 32, 24)(lambda b: _times(_five_bits(b, 4), b.half(0)) + b.half(2))
_format("q8_0", 32, 34)(lambda b: _times(b.signed(2, 32), b.half(0)))
_format("q8_1", 32, 36)(lambda b: _times(b.signed(4, 32), b.half(0)))
_format("q8_k", 256, 292)(
    lambda b: _times(b.signed(4, 256), ew.bitcast(cast(b.words(0, 1, 4), "uint32"), "float32"))
)
_format("tq2_0", 256, 66)(lambda b: _times(b.fields(0, 64, 2, 32) - 1, b.half(64)))
_format("iq4_nl", 32, 18)(lambda b: _times(_looked_up(_NONLINEAR, b.fields(2, 16, 4, 16)), b.half(0)))


@_format("q2_k", 256, 84)
def _q2_k(b: _PackedBlocks) -> Value:
    scales, minima = _times(b.bytes(0, 16) & 15, b.half(80)), _times(b.bytes(0, 16) >> 4, b.half(82))
    return _minus(_times(b.fields(16, 64, 2, 32), scales), minima)


@_format("q3_k", 256, 110)
def _q3_k(b: _PackedBlocks) -> Value:
    codes = (b.fields(32, 64, 2, 32) | b.fields(0, 32, 1, 32) << 2) - 4
    return _times(codes, _times((b.fields(96, 8, 4, 8) | b.fields(104, 4, 2, 4) << 4) - 32, b.half(108)))


def _with_six_bit_scales(b: _PackedBlocks, codes: Value) -> Value:
    """Four scales have a byte each, whose top bits complete the other four. So do the minima."""
    scales, minima = (
        mv.concat([b.bytes(at, 4) & 63, low | b.bytes(at, 4) >> 6 << 4], 1)
        for at, low in ((4, b.bytes(12, 4) & 15), (8, b.bytes(12, 4) >> 4))
    )
    return _minus(_times(codes, _times(scales, b.half(0))), _times(minima, b.half(2)))


_format("q4_k", 256, 144)(lambda b: _with_six_bit_scales(b, b.fields(16, 128, 4, 32)))
_format("q5_k", 256, 176)(
    lambda b: _with_six_bit_scales(b, b.fields(48, 128, 4, 32) | b.fields(16, 32, 1, 32) << 4)
)


@_format("q6_k", 256, 210)
def _q6_k(b: _PackedBlocks) -> Value:
    codes = (b.fields(0, 128, 4, 64) | b.fields(128, 64, 2, 32) << 4) - 32
    return _times(codes, _times(b.signed(192, 16), b.half(208)))


@_format("iq4_xs", 256, 136)
def _iq4_xs(b: _PackedBlocks) -> Value:
    scales = _times((b.fields(4, 4, 4) | b.fields(2, 2, 2) << 4) - 32, b.half(0))
    return _times(_looked_up(_NONLINEAR, b.fields(8, 128, 4, 16)), scales)


@_format("tq1_0", 256, 54)
def _tq1_0(b: _PackedBlocks) -> Value:
    """A byte is a fraction of 256, whose digits in base 3 are the codes."""
    digits = [
        _flat(
            (mv.expand_dims(b.bytes(at, count), 1) * 3 ** np.arange(n, dtype="int32")[:, None] & 255) * 3 >> 8
        )
        for at, count, n in ((0, 32, 5), (32, 16, 5), (48, 4, 4))
    ]
    return _times(mv.concat(digits, 1) - 1, b.half(52))


@_format("mxfp4", 32, 17)
def _mxfp4(b: _PackedBlocks) -> Value:
    half_scales = np.ldexp(1.0, np.arange(-128, 128)).astype("float32")
    return _times(_looked_up(_TWICE_FP4, b.fields(1, 16, 4, 16)), _looked_up(half_scales, b.bytes(0, 1)))


@_format("nvfp4", 64, 36)
def _nvfp4(b: _PackedBlocks) -> Value:
    """A scale is an E4M3 whose sign is ignored, and whose positive NaN stands for 0."""
    exponents, fractions = np.divmod(np.arange(256) % 128, 8)
    half_scales = np.ldexp(fractions + 8.0 * (exponents > 0), np.maximum(exponents, 1) - 11).astype("float32")
    half_scales[127] = 0
    return _times(_looked_up(_TWICE_FP4, b.fields(4, 32, 4, 8)), _looked_up(half_scales, b.bytes(0, 4)))


# In the remaining formats, an index picks 4 or 8 elements from a codebook.


@functools.cache
def _codebook(name: str) -> Array:
    """They are a part of the op's definition, which onnx holds as packed indices into a few levels."""
    from onnx.reference.ops._gguf_codebooks import CODEBOOKS  # an onnx that lacks the op lacks these too

    width, levels, bits, text = CODEBOOKS[f"{name}_grid"]
    digits = np.unpackbits(np.frombuffer(bytes.fromhex(text), "uint8"), bitorder="little").reshape(-1, bits)
    return np.asarray(np.array(levels, "float32")[digits @ 2 ** np.arange(bits)].reshape(-1, width))


def _with_parity(sevens: Value) -> Value:
    """Eight sign bits from seven: their sum is even."""
    return _split(sevens | (ew.popcount(sevens) & 1) << 7, 1, 8)


def _signed(name: str, indices: Value, negative: Value, scales: Value, unit: Value) -> Value:
    """The scales are odd multiples of a unit."""
    magnitudes = _times(_looked_up(_codebook(name), indices), _times(2 * scales + 1, unit))
    return _times(magnitudes, 1 - 2 * negative)


@_format("iq2_xxs", 256, 66)
def _iq2_xxs(b: _PackedBlocks) -> Value:
    indices, rest = (_columns(b.words(2, 16, 4), at, 8, 2) for at in (0, 1))
    return _signed(
        "iq2xxs", _split(indices, 8, 4), _with_parity(_split(rest, 7, 4)), rest >> 28, b.half(0) / 8
    )


@_format("iq2_xs", 256, 74)
def _iq2_xs(b: _PackedBlocks) -> Value:
    words = b.words(2, 32, 2)
    return _signed("iq2xs", words & 511, _with_parity(words >> 9), b.fields(66, 8, 4), b.half(0) / 8)


@_format("iq2_s", 256, 82)
def _iq2_s(b: _PackedBlocks) -> Value:
    indices = b.bytes(2, 32) | b.fields(66, 8, 2) << 8
    return _signed("iq2s", indices, b.fields(34, 32, 1), b.fields(74, 8, 4), b.half(0) / 8)


@_format("iq3_xxs", 256, 98)
def _iq3_xxs(b: _PackedBlocks) -> Value:
    rest = b.words(66, 8, 4)
    return _signed("iq3xxs", b.bytes(2, 64), _with_parity(_split(rest, 7, 4)), rest >> 28, b.half(0) / 4)


@_format("iq3_s", 256, 110)
def _iq3_s(b: _PackedBlocks) -> Value:
    indices = b.bytes(2, 64) | b.fields(66, 8, 1) << 8
    return _signed("iq3s", indices, b.fields(74, 32, 1), b.fields(106, 4, 4), b.half(0))


def _ternary(indices: Value, lowered: Value, scales: Value, unit: Value) -> Value:
    """The levels -1, 0 and 1, moved up or down by an eighth."""
    levels = _plus(_looked_up(_codebook("iq1s"), indices), cast(1 - 2 * lowered, "float32") / 8)
    return _times(levels, _times(2 * scales + 1, unit))


@_format("iq1_s", 256, 50)
def _iq1_s(b: _PackedBlocks) -> Value:
    words = b.words(34, 8, 2)
    indices = b.words(2, 32, 1) | _split(words, 3, 4) << 8
    return _ternary(indices, words >> 15, words >> 12 & 7, b.half(0))


@_format("iq1_m", 256, 56)
def _iq1_m(b: _PackedBlocks) -> Value:
    """The top four bits of each word of scales are a quarter of the block's own."""
    words, high = b.words(48, 4, 2), b.fields(32, 16, 4)
    unit = functools.reduce(ew.bitwise_or, (_columns(words, at, 1) >> 12 << 4 * at for at in range(4)))
    return _ternary(b.bytes(0, 32) | (high & 7) << 8, high >> 3, _split(words, 3, 4), _as_half(unit))


@imports("DequantizePacked")
def _dequantize_packed(x: Value, *, format: str, shape: list[int], output_dtype: int) -> Value:
    if format not in GGUF_FORMATS:
        raise Unsupported(f"its format {format!r} is not one of {', '.join(sorted(GGUF_FORMATS))}")
    (elements, size, decode), sizes, dtype = GGUF_FORMATS[format], as_shape(shape), dtype_of(output_dtype)
    if not sizes or sizes[-1] % elements:
        raise Error(f"the last size must be a multiple of {format}'s {elements}, but the shape is {shape}.")
    count = math.prod(sizes) // elements
    if x.dtype != "uint8" or x.shape != (count * size,):
        raise Error(f"{format} of shape {shape} is uint8[{count * size}], but {described(x)}.")
    if dtype not in FLOATS:
        raise Error(f"output_dtype must be a float type of 16 bits or more, not {dtype.name}.")
    return cast(mv.reshape(decode(_PackedBlocks(mv.reshape(x, (count, size)))), sizes), dtype)
