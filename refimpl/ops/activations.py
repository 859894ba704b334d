"""The activations. Each has one formula, free of cancellation, which is worked in float64 and in MPFR."""

import functools
import math
from collections.abc import Callable, Sequence
from types import SimpleNamespace
from typing import Any

import gmpy2
import numpy as np
import scipy  # which loads scipy.special on first use

from refimpl.exact.chunks import in_chunks
from refimpl.exact.functions import GUARD_BITS, TRUST, round_mpfr
from refimpl.exact.rounding import FORMATS, decide, redo, wide
from refimpl.graph import Array
from refimpl.ops.elementwise import basic
from refimpl.ops.faults.elements import of_function, of_gated
from refimpl.ops.models import Pointwise
from refimpl.ops.records import Case, define, fixed

_SHARED = ("exp", "expm1", "log1p", "tanh", "sqrt")
_ARRAYS = SimpleNamespace(
    **{name: getattr(np, name) for name in _SHARED},
    erfc=lambda x: scipy.special.erfc(x),
    where=np.where,
    number=float,
    pi=lambda: math.pi,
)
_MPFR = SimpleNamespace(
    **{name: getattr(gmpy2, name) for name in _SHARED},
    erfc=gmpy2.erfc,
    where=lambda test, a, b: a if test else b,
    number=gmpy2.mpfr,
    pi=gmpy2.const_pi,
)

CASES = [Case("67", (67,)), Case("3x17", (3, 17)), Case("scalar", ()), Case("empty", (0, 3))]


def _activation(name: str, formula: Callable[..., Any], variants: Sequence[Case] = (), **model: Any) -> None:
    """`formula(m, x, **attrs)` takes its functions from m."""

    def estimate(x: Array, **attrs: Any) -> Array:
        return wide(formula(_ARRAYS, x, **attrs))

    def piece(given: Array, **attrs: Any) -> Array:
        def scalar(x: float) -> float:
            # Near 0 the linear term may be a tie, which only the next term breaks.
            with gmpy2.context(precision=GUARD_BITS + max(0, -math.frexp(x)[1])):
                return round_mpfr(formula(_MPFR, gmpy2.mpfr(x), **attrs), FORMATS[given.dtype])

        y = estimate(wide(given), **attrs)
        out, doubt = decide(y, 16 * TRUST * np.abs(y), given.dtype)  # exp magnifies its argument's error
        return redo(out, doubt, scalar, given)

    define(
        name,
        lambda x, **attrs: in_chunks(functools.partial(piece, **attrs), [x]),
        Pointwise(estimate, "library", **{"float64_ulps": 4, **model}),
        [*CASES, *variants],
        unspecified=lambda x, **_: ~np.isfinite(x),
        faults=of_gated if "turn" in model else of_function,
    )


def _gated(m: Any, x: Any, share: Any) -> Any:
    """x times a share, which wins if it is 0 and x is infinite."""
    return m.where(share == 0, m.where(x < 0, -0.0, 0.0), x * share)


def _sigmoid(m: Any, z: Any) -> Any:
    small = m.exp(-abs(z))
    return m.where(z < 0, small, 1) / (1 + small)


def _gelu(m: Any, x: Any, approximate: str) -> Any:
    if approximate == "tanh":
        return _gated(m, x, _sigmoid(m, m.sqrt(8 / m.pi()) * x * (1 + m.number("0.044715") * x * x)))
    return _gated(m, x, m.erfc(-x / m.sqrt(2)) / 2)


def _softplus(m: Any, x: Any) -> Any:
    return m.where(x < 0, 0, x) + m.log1p(m.exp(-abs(x)))


def _elu(m: Any, x: Any, alpha: float, gamma: float = 1.0, width: float = 1.0) -> Any:
    """From -150 down only the side of -1 matters, and the guard bits would soon lose that."""
    power = m.where((x < -150 * width) & (x > -math.inf), -150, x / width)
    return gamma * m.where(x < 0, alpha * m.expm1(power), x)


def _ramp(m: Any, y: Any) -> Any:
    return m.where(y <= 0, m.number(0), m.where(y > 1, m.number(1), y))


def _variant(**attrs: Any) -> list[Case]:
    return [Case("other", (67,), only=dtype, **attrs) for dtype in ("float32", "float64")]


def _of_size(times: float) -> Callable[..., Array]:
    return lambda x, **_: times * np.abs(x)


# Other backends form 1 + erf, exp(x) - 1 and the like, which cancel: `floor` allows for that.
_activation(
    "gelu",
    _gelu,
    _variant(approximate="tanh"),
    turn=lambda approximate: -0.7524614220710163 if approximate == "tanh" else -0.7517915246935645,
    floor=_of_size(8),
)
_activation(
    "swish",
    lambda m, x, alpha: _gated(m, x, _sigmoid(m, alpha * x)),
    _variant(alpha=1.702),
    turn=lambda alpha: -1.2784645427610738 / alpha if alpha else 0.0,
    floor=_of_size(4),
)
_activation(
    "mish",
    lambda m, x: _gated(m, x, m.tanh(_softplus(m, x))),
    turn=lambda: -1.1924312145154952,
    floor=_of_size(4),
)
_activation("softplus", _softplus, floor=lambda x: 4.0)
_activation("softsign", lambda m, x: m.where(abs(x) == math.inf, m.tanh(x), x / (1 + abs(x))), float64_ulps=0)
_activation("elu", _elu, _variant(alpha=1.5), floor=lambda x, alpha: 4 * abs(alpha))
_activation("selu", _elu, floor=lambda x, alpha, gamma: 4 * abs(alpha * gamma))
_activation(
    "celu",
    lambda m, x, alpha: _elu(m, x, alpha, width=alpha),
    _variant(alpha=30.0),
    floor=lambda x, alpha: 4 * alpha,
)
_activation(
    "hard_sigmoid",
    lambda m, x, alpha, beta: _ramp(m, alpha * x + beta),
    _variant(alpha=1 / 6, beta=0.25),
    floor=lambda x, alpha, beta: 2 * abs(beta),
    either_zero=True,
    float64_ulps=0,
)
_activation(
    "hard_swish",
    lambda m, x: _gated(m, x, _ramp(m, (x + 3) / 6)),
    turn=lambda: -1.5,
    floor=_of_size(2),
    float64_ulps=0,
)
basic(
    "prelu",
    lambda x, slope: np.where(x < 0, slope * x, x),
    [
        Case("67", (67,), (67,)),
        Case("channels", (2, 3, 17), fixed(3, 1)),
        Case("one_slope", (3, 17), fixed()),
        Case("empty", (0, 3), (3,)),
    ],
    accuracy="product",
    unspecified=lambda x, slope: (x == 0) & (np.signbit(slope) | ~np.isfinite(slope)),  # PyTorch scales 0 too
)
