"""Rows of the ops that work on bits. Opset 23 has none of them, so their saved bodies use arithmetic."""

import math

import numpy as np

from refimpl.graph import DType, Value
from refimpl.graph import elementwise as ew
from refimpl.graph.dtypes import FLOATS, as_dtype
from refimpl.graph.formats import FORMATS, Format, width
from refimpl.graph.movement import take
from refimpl.onnx.rows.elementwise import cast
from refimpl.onnx.tables import exports, imports
from refimpl.onnx.tensors import dtype_of


@exports("popcount")
def _write_popcount(x: Value) -> Value:
    """Adds neighbouring fields, of 1 bit, then of 2, and so on."""
    bits = width(x.dtype)
    counts = cast(cast(x, f"uint{bits}"), "uint64")
    for size in (2**at for at in range(bits.bit_length() - 1)):
        mask = (2**64 - 1) // (2**size + 1)
        counts = (counts & mask) + (counts >> size & mask)
    return cast(counts, x.dtype)


@exports("clz")
def _write_clz(x: Value) -> Value:
    """Sets every bit below the highest, and counts the rest."""
    bits = width(x.dtype)
    filled = cast(cast(x, f"uint{bits}"), "uint64")
    for at in range(bits.bit_length() - 1):
        filled = filled | filled >> 2**at
    return cast(bits - ew.popcount(filled), x.dtype)


def _layout(dtype: DType) -> tuple[int, int, int, int]:
    """A float format's sign bit, the weight of its exponent field, and its least and greatest exponents."""
    to = FORMATS[dtype]
    return 2 ** (to.bits - 1), 2**to.fraction_bits, to.emin, to.emax


def _nan_pattern(to: Format) -> int:
    """Of a format with no infinity: that of -0 if it lacks one, and else all ones but for the sign."""
    return (1 << (to.bits - to.signed)) - (to.has_negative_zero or not to.signed)


def _encoded(given: Value) -> Value:
    """The bit pattern as a signed number, in int64. Every NaN gets the same one."""
    sign, weight, least, most = _layout(given.dtype)
    x, infinity, to = cast(given, "float64"), (most - least + 2) * weight, FORMATS[given.dtype]
    size = ew.where(ew.isfinite(x), abs(x), 0)
    guess = ew.clip(ew.round(ew.log2(size)), least, most)
    exponent = ew.maximum(ew.where(size < 2**guess, guess - 1, guess), least)
    finite = cast(exponent - least, "int64") * weight + cast(size / 2**exponent * weight, "int64")
    if to.has_infinity:
        pattern = (
            finite + cast(~ew.isfinite(x), "int64") * infinity + cast(ew.isnan(x), "int64") * (weight // 2)
        )
    else:
        pattern = ew.where(ew.isnan(x), _nan_pattern(to), finite - int(not to.has_zero))
    return pattern + cast((x < 0) | (1 / x < 0), "int64") * -sign


def _decoded(pattern: Value, dtype: DType) -> Value:
    sign, weight, least, most = _layout(dtype)
    rest = pattern & (sign - 1)
    field, fraction = cast(rest / weight, "float64"), cast(rest & (weight - 1), "float64") / weight
    size = (fraction + ew.minimum(field, 1)) * 2 ** (ew.maximum(field, 1) + (least - 1))
    size = ew.where(field > most - least + 1, ew.where(fraction > 0, fraction * math.nan, math.inf), size)
    return cast(size * (1 - 2 * cast(pattern < 0, "float64")), dtype)


imports("BitCast")(lambda x, *, to: ew.bitcast(x, dtype_of(to)))


@exports("bitcast")
def _write_bitcast(x: Value, *, dtype: str) -> Value:
    to = as_dtype(dtype)
    if x.dtype not in FORMATS and to not in FORMATS:
        return ew.astype(x, to)
    if x.dtype in FORMATS:
        pattern = _encoded(x)
    else:
        pattern = cast(cast(x, f"int{width(to)}") if to in FLOATS else x, "int64")
    if to in FLOATS:
        return _decoded(pattern, to)
    if to not in FORMATS:
        return cast(pattern, to)
    values = np.arange(2 ** width(to), dtype=np.uint8).view(to).astype(np.float32)
    return cast(take(np.where(np.isnan(values), np.float32("nan"), values), pattern & (len(values) - 1)), to)
