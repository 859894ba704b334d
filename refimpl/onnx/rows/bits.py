"""Rows of the ops that work on bits. Opset 23 has none of them, so their saved bodies use arithmetic."""

import math

import ml_dtypes

from refimpl.graph import DType, Value
from refimpl.graph import elementwise as ew
from refimpl.graph.dtypes import FLOATS, as_dtype
from refimpl.onnx.rows.elementwise import cast
from refimpl.onnx.tables import exports, imports
from refimpl.onnx.tensors import dtype_of


@exports("popcount")
def _write_popcount(x: Value) -> Value:
    """Adds neighbouring fields, of 1 bit, then of 2, and so on."""
    width = 8 * x.dtype.itemsize
    counts = cast(cast(x, f"uint{width}"), "uint64")
    for size in (2**at for at in range(width.bit_length() - 1)):
        mask = (2**64 - 1) // (2**size + 1)
        counts = (counts & mask) + (counts >> size & mask)
    return cast(counts, x.dtype)


@exports("clz")
def _write_clz(x: Value) -> Value:
    """Sets every bit below the highest, and counts the rest."""
    width = 8 * x.dtype.itemsize
    filled = cast(cast(x, f"uint{width}"), "uint64")
    for at in range(width.bit_length() - 1):
        filled = filled | filled >> 2**at
    return cast(width - ew.popcount(filled), x.dtype)


def _layout(dtype: DType) -> tuple[int, int, int, int]:
    """A float format's sign bit, the weight of its exponent field, and its least and greatest exponents."""
    info = ml_dtypes.finfo(dtype)  # type: ignore[no-untyped-call]
    return 2 ** (info.bits - 1), 2 ** int(info.nmant), int(info.minexp), int(info.maxexp) - 1


def _encoded(given: Value) -> Value:
    """The bit pattern as a signed number, in int64. Every NaN gets the same one."""
    sign, weight, least, most = _layout(given.dtype)
    x, infinity = cast(given, "float64"), (most - least + 2) * weight
    size = ew.where(ew.isfinite(x), abs(x), 0)
    guess = ew.clip(ew.round(ew.log2(size)), least, most)
    exponent = ew.maximum(ew.where(size < 2**guess, guess - 1, guess), least)
    finite = cast(exponent - least, "int64") * weight + cast(size / 2**exponent * weight, "int64")
    pattern = finite + cast(~ew.isfinite(x), "int64") * infinity + cast(ew.isnan(x), "int64") * (weight // 2)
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
    if x.dtype not in FLOATS and to not in FLOATS:
        return ew.astype(x, to)
    pattern = _encoded(x) if x.dtype in FLOATS else cast(cast(x, f"int{8 * to.itemsize}"), "int64")
    return _decoded(pattern, to) if to in FLOATS else cast(pattern, to)
