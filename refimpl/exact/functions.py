"""Correctly rounded elementwise functions."""

from collections.abc import Callable
from typing import Any

import gmpy2
import numpy as np

from refimpl.exact.rounding import FORMATS, Format, decide, redo, round_ratio, wide
from refimpl.graph.dtypes import Array

TRUST = 2.0**-44  # the relative error granted to float64 library functions: 256 ULP or more
GUARD_BITS = 320  # the working precision of formulas that MPFR does not have as one function

Scalar = Callable[[Format], Callable[..., float]]


def native(name: str) -> Scalar:
    """One of MPFR's own functions, which rounds straight to the format."""

    def rounding_to(to: Format) -> Callable[..., float]:
        least = to.emin - to.precision + 2
        context = gmpy2.context(precision=to.precision, emin=least, emax=to.emax + 1, subnormalize=True)
        function = getattr(context, name)
        return lambda *numbers: float(function(*numbers))

    return rounding_to


def formula(function: Callable[..., Any]) -> Scalar:
    """A formula on MPFR numbers, worked with guard bits. It must be free of cancellation."""

    def rounding_to(to: Format) -> Callable[..., float]:
        def rounded(*numbers: float) -> float:
            with gmpy2.context(precision=GUARD_BITS):
                return round_mpfr(function(*map(gmpy2.mpfr, numbers)), to)

        return rounded

    return rounding_to


def round_mpfr(number: Any, to: Format) -> float:
    if not gmpy2.is_regular(number):
        return float(number)
    mantissa, exponent = number.as_mantissa_exp()
    return round_ratio(to, int(mantissa), 1, int(exponent))


def correctly_rounded(estimate: Callable[..., Array], scalar: Scalar, *operands: Array) -> Array:
    """A function from its float64 `estimate` where that decides the rounding, and from `scalar` elsewhere."""
    dtype = operands[0].dtype
    y = wide(estimate(*map(wide, operands)))
    out, doubt = decide(y, TRUST * np.abs(y), dtype)
    return redo(out, doubt, scalar(FORMATS[dtype]), *operands)
