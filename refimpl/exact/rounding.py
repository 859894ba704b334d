"""Rounding to the float formats in one step, to nearest with ties to even, and the casts that rest on it."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from refimpl.graph.dtypes import NARROW_FLOATS, NARROW_INTEGERS, Array, DType
from refimpl.graph.formats import FORMATS as FORMATS
from refimpl.graph.formats import Format as Format
from refimpl.graph.formats import integer_range

FLOAT64 = np.dtype("float64")
ROUNDING = 1.01  # units that one rounding adds, with room for the terms of second order


def round_ratio(to: Format, numerator: int, denominator: int = 1, exponent: int = 0) -> float:
    """numerator / denominator × 2^exponent, for a positive denominator. Past the format it is infinite."""
    sign, size = (-1.0, -numerator) if numerator < 0 else (1.0, numerator)
    shift = to.precision + 2 + denominator.bit_length() - size.bit_length()
    digits, rest = divmod(size << max(shift, 0), denominator << max(-shift, 0))
    exponent -= shift
    drop = max(digits.bit_length() - to.precision, to.emin - to.precision + 1 - exponent)
    if not digits or drop > digits.bit_length():
        return sign * 0.0
    kept, low = divmod(digits, 1 << drop)
    kept += 2 * low + bool(rest or kept & 1) > 1 << drop
    if kept.bit_length() + exponent + drop > to.emax + 1 or math.ldexp(kept, exponent + drop) > to.greatest:
        return sign * math.inf
    return sign * math.ldexp(kept, exponent + drop)


def wide(x: Any) -> Array:
    """x in float64, which holds every value of every format."""
    return np.asarray(x, FLOAT64)


def round_to(y: Array, dtype: DType, saturate: bool = False, rounding: str = "nearest") -> Array:
    """Float64 values in a float dtype. A plain cast to a short type may round twice, through float32."""
    if dtype in NARROW_FLOATS:
        return np.asarray(_narrowed(y, FORMATS[dtype], saturate, rounding), dtype)
    if dtype.itemsize < 4:
        spacing = FORMATS[dtype].ulp(y)
        y = np.where(np.abs(y) < 2.0**200, np.rint(y / spacing) * spacing, y)
    return np.asarray(y, dtype)


_WHOLE: dict[str, Callable[[Array], Array]] = {"nearest": np.rint, "up": np.ceil, "down": np.floor}


def _narrowed(y: Array, to: Format, saturate: bool, rounding: str) -> Array:
    """Float64 values that the format has, so that storing them rounds nothing."""
    lowest = -to.greatest if to.signed else to.least
    if saturate or not to.has_nan:
        y = np.clip(y, lowest, to.greatest)
    spacing = to.ulp(y)
    rounded = _WHOLE[rounding](np.clip(y, -2 * to.greatest, 2 * to.greatest) / spacing) * spacing
    tested = rounded if to.signed else y  # ONNX's rule for powers of two looks at the value before rounding
    outside = (tested < lowest) | (tested > to.greatest)
    y = np.where(outside, np.copysign(np.inf if to.has_infinity else np.nan, y), rounded)
    return y if to.has_nan else np.where(np.isnan(y), -0.0, y)


def bits(x: Array) -> Array:
    """The bit patterns of floats, as signed integers."""
    return x.view(f"i{x.itemsize}")


def bracket(estimate: Array, error: Array | float, dtype: DType) -> tuple[Array, Array]:
    """The two ends of estimate ± error, rounded. An estimate that is not finite stands as it is."""
    error = np.where(np.isfinite(estimate), error, 0.0)
    return round_to(estimate - error, dtype), round_to(-(-estimate - error), dtype)  # -0 stays -0


def decide(estimate: Array, error: Array | float, dtype: DType) -> tuple[Array, Array]:
    """The rounded estimate, and where the error leaves that in doubt. In float64 it always does."""
    if dtype == FLOAT64:
        return np.array(estimate), np.ones(estimate.shape, bool)
    low, high = bracket(estimate, error, dtype)
    return low, (bits(low) != bits(high)) & (estimate == estimate)


def redo(out: Array, doubt: Array, scalar: Callable[..., float], *operands: Array) -> Array:
    """`out`, with each element in doubt recomputed from its operands by a correctly rounded function."""
    if doubt.any():
        columns = [wide(np.broadcast_to(operand, out.shape)[doubt]).tolist() for operand in operands]
        out[doubt] = list(map(scalar, *columns))
    return out


def skeleton(x: Any) -> Array:
    """x with each finite non-zero number cut to ±1: all that matters to an infinite or NaN result."""
    return np.asarray(np.where(np.isfinite(x), np.copysign(np.sign(x), x), x))


def convert(x: Array, dtype: DType, saturate: bool = False, rounding: str = "nearest") -> Array:
    """x in another dtype, as `astype` defines it."""
    if x.dtype in FORMATS:
        x = wide(x)
        if dtype in FORMATS:
            return round_to(x, dtype, saturate, rounding)
        return np.asarray(x != 0) if dtype.kind == "b" else _saturated(x, dtype)
    x = as_bytes(x)
    if dtype in FORMATS and dtype != FLOAT64:
        return round_to(_rounded_to_odd(x) if x.itemsize == 8 else wide(x), dtype, saturate, rounding)
    return (x.astype(np.int8) if dtype in NARROW_INTEGERS else x).astype(dtype)


def as_bytes(x: Array) -> Array:
    """Narrow integers as int8, which numpy can compute with. Any other array as it is."""
    return x.astype(np.int8) if x.dtype in NARROW_INTEGERS else x


def _saturated(x: Array, dtype: DType) -> Array:
    least, greatest = integer_range(dtype)
    whole = np.dtype(np.int8) if dtype in NARROW_INTEGERS else dtype
    above = x >= float(greatest + 1)
    inside = np.where(above | np.isnan(x), 0.0, np.maximum(x, float(least)))
    return np.where(above, whole.type(greatest), inside.astype(whole)).astype(dtype, copy=False)


def _rounded_to_odd(x: Array) -> Array:
    """64-bit integers in float64, with any lost bits kept as one, so that rounding again is safe."""
    size, low = np.abs(x).astype(np.uint64), np.uint64(2**11 - 1)
    sticky = (size | ((size & low) + low)) & ~low
    return np.asarray(np.copysign(wide(np.where(size < 2**53, size, sticky)), x))
