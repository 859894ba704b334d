"""The float formats, as data."""

import math
from dataclasses import dataclass

import numpy as np

from refimpl.graph.dtypes import Array, DType, as_dtype


@dataclass(frozen=True)
class Format:
    """A binary format: a sign bit if it is signed, then an exponent field, then a fraction field.

    An exponent field of 0 is for zero and the subnormals, if there is a fraction field. Past the pattern of
    `greatest` comes infinity, if there is one, and then NaN. A signed format with no -0 has NaN in its place.
    """

    bits: int
    fraction_bits: int
    bias: int
    greatest: float
    has_infinity: bool = True
    has_nan: bool = True
    has_negative_zero: bool = True
    signed: bool = True

    @property
    def has_zero(self) -> bool:
        return self.fraction_bits > 0

    @property
    def precision(self) -> int:
        """The significant bits of a normal number."""
        return self.fraction_bits + 1

    @property
    def emin(self) -> int:
        """The exponent of the least normal number."""
        return self.has_zero - self.bias

    @property
    def emax(self) -> int:
        """The exponent of the greatest number."""
        return math.frexp(self.greatest)[1] - 1

    @property
    def unit(self) -> float:
        """The greatest relative error of one rounding."""
        return 2.0**-self.precision

    @property
    def tiny(self) -> float:
        """The least normal number."""
        return 2.0**self.emin

    @property
    def least(self) -> float:
        """The least positive number."""
        return 2.0 ** (self.emin - self.fraction_bits)

    def ulp(self, y: Array) -> Array:
        """The spacing of this format at each float64 y."""
        exponent = np.frexp(np.fmin(np.fmax(np.abs(y), self.tiny), self.greatest))[1]
        return np.asarray(np.ldexp(1.0, exponent - self.precision))


def _ieee(bits: int, fraction_bits: int) -> Format:
    bias = 2 ** (bits - fraction_bits - 2) - 1
    return Format(bits, fraction_bits, bias, math.ldexp(2 - 2.0**-fraction_bits, bias))


FORMATS: dict[DType, Format] = {
    as_dtype(name): each
    for name, each in {
        "float16": _ieee(16, 10),
        "bfloat16": _ieee(16, 7),
        "float32": _ieee(32, 23),
        "float64": _ieee(64, 52),
        "float8_e4m3fn": Format(8, 3, 7, 448.0, has_infinity=False),
        "float8_e4m3fnuz": Format(8, 3, 8, 240.0, has_infinity=False, has_negative_zero=False),
        "float8_e5m2": _ieee(8, 2),
        "float8_e5m2fnuz": Format(8, 2, 16, 57344.0, has_infinity=False, has_negative_zero=False),
        "float8_e8m0fnu": Format(
            8, 0, 127, 2.0**127, has_infinity=False, has_negative_zero=False, signed=False
        ),
        "float6_e2m3fn": Format(6, 3, 1, 7.5, has_infinity=False, has_nan=False),
        "float6_e3m2fn": Format(6, 2, 3, 28.0, has_infinity=False, has_nan=False),
        "float4_e2m1fn": Format(4, 1, 1, 6.0, has_infinity=False, has_nan=False),
    }.items()
}


def width(dtype: DType) -> int:
    """The bits of one element. In an array, one of fewer than 8 has a byte to itself, and lies low in it."""
    if dtype in FORMATS:
        return FORMATS[dtype].bits
    return 8 if dtype.kind == "b" else int(dtype.name.rpartition("int")[2])


def integer_range(dtype: DType) -> tuple[int, int]:
    """The least and the greatest value of an integer type."""
    bits = width(dtype)
    return (0, 2**bits - 1) if dtype.name[0] == "u" else (-(2 ** (bits - 1)), 2 ** (bits - 1) - 1)


def holds(wider: DType, dtype: DType) -> bool:
    """Whether every value of a dtype is one of `wider` too."""
    if dtype == wider or dtype.kind == "b" or wider.kind == "b":
        return dtype == wider or (wider.kind != "b" and (wider not in FORMATS or FORMATS[wider].has_zero))
    if dtype not in FORMATS:
        low, high = integer_range(dtype)
        if wider in FORMATS:
            return FORMATS[wider].signed and max(-low, high) <= min(
                2 ** FORMATS[wider].precision, FORMATS[wider].greatest
            )
        return integer_range(wider)[0] <= low and high <= integer_range(wider)[1]
    if wider not in FORMATS:
        return False
    to, of = FORMATS[wider], FORMATS[dtype]
    facts = ("precision", "greatest", "has_infinity", "has_nan", "has_negative_zero", "signed")
    return to.least <= of.least and all(getattr(to, fact) >= getattr(of, fact) for fact in facts)
