"""The ops that work element by element."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import gmpy2
import numpy as np
import scipy  # which loads scipy.special on first use

from refimpl.exact.chunks import in_chunks
from refimpl.exact.functions import Scalar, correctly_rounded, formula, native
from refimpl.exact.rounding import FORMATS, convert, round_to, wide
from refimpl.graph.dtypes import HALVES, NARROW, ORDINARY, Array
from refimpl.graph.formats import integer_range, width
from refimpl.ops.faults.elements import of_arithmetic, of_cast, of_function
from refimpl.ops.models import Pointwise, Selection
from refimpl.ops.records import Case, Given, Range, beyond, define, fixed, is_nan

Function = Callable[..., Any]

UNARY = [
    Case("67", (67,)),
    Case("3x17", (3, 17)),
    Case("2x3x7", (2, 3, 7)),
    Case("scalar", ()),
    Case("1", (1,)),
    Case("empty", (0, 3)),
]
BINARY = [
    Case("67", (67,), (67,)),
    Case("row", (5, 17), (17,)),
    Case("outer", (7, 1), (1, 17)),
    Case("constant", (3, 17), fixed(3, 17)),
    Case("scalar_constant", (67,), fixed()),
    Case("scalar_first", (), (2, 17)),
    Case("middle", (2, 3, 7), (3, 1)),
    Case("scalars", (), ()),
    Case("empty", (0, 3), (3,)),
]


def basic(
    name: str,
    function: Function,
    cases: Sequence[Case],
    *,
    integers: Function | None = None,
    unspecified: Function | None = None,
    domain: dict[int, Range] | None = None,
    traps: bool = False,
    faults: Function | None = None,
    **model: Any,
) -> None:
    """An op that numpy rounds correctly. The 16-bit types go through float64, which is wide enough."""

    def piece(*operands: Array, **attrs: Any) -> Array:
        dtype = operands[0].dtype
        if dtype in HALVES:
            y = np.asarray(function(*map(wide, operands), **attrs))
            return y if y.dtype == bool else round_to(y, dtype)
        return np.asarray((function if dtype in FORMATS else integers or function)(*operands, **attrs))

    def evaluate(*operands: Array, **attrs: Any) -> Array:
        return in_chunks(functools.partial(piece, **attrs), operands)

    more = {"unspecified": unspecified, "domain": domain or {}, "traps": traps, "faults": faults}
    define(name, evaluate, Pointwise(function, **model), cases, **more)


def _library(
    name: str, estimate: Function, domain: Range | None = None, scalar: Scalar | None = None, **model: Any
) -> None:
    """A function of one float. By default MPFR's function of the same name settles the hard cases."""
    piece = functools.partial(correctly_rounded, estimate, scalar or native(name))
    domains = {0: domain} if domain else {}
    define(
        name,
        lambda x: in_chunks(piece, [x]),
        Pointwise(estimate, "library", **model),
        UNARY,
        domain=domains,
        faults=of_function,
    )


def _quadrant(x: Array) -> Array:
    """x / (π / 2) is too coarse for large x. So the signs tell the quadrant, and x / 4 tells the turn."""
    return np.asarray(np.floor(x / 4 + 0.3) + 1j * (2 * (np.sin(x) < 0) + (np.cos(x) < 0)))


def _sigmoid(x: Array) -> Array:
    return np.asarray(np.exp(np.minimum(x, 0)) / (1 + np.exp(-np.abs(x))))


def _halved_in_the_exponent(x: Array) -> Array:
    """exp(x - log 2), which does not overflow early, rounds its argument."""
    return np.asarray(np.nan_to_num(np.abs(x) * np.cosh(x), posinf=0.0))


POSITIVE, UNIT = (0, math.inf), (-1, 1)

_library("exp", np.exp)
_library("log", np.log, POSITIVE)
_library("expm1", np.expm1)
_library("log1p", np.log1p, (-1, math.inf))
_library("rsqrt", lambda x: 1 / np.sqrt(x), POSITIVE, formula(lambda x: 1 / gmpy2.sqrt(x)))
_library("cbrt", np.cbrt)
_library("log2", np.log2, POSITIVE)
_library("log10", np.log10, POSITIVE)
_library("erf", lambda x: scipy.special.erf(x))
_library("sigmoid", _sigmoid, scalar=formula(lambda x: 1 / (1 + gmpy2.exp(-x))), floor=lambda x: 4.0)
_library("sin", np.sin, piece=_quadrant)
_library("cos", np.cos, piece=_quadrant)
_library("tan", np.tan, piece=_quadrant)
_library("asin", np.arcsin, UNIT)
_library("acos", np.arccos, UNIT)
_library("atan", np.arctan)
_library("sinh", np.sinh, floor=_halved_in_the_exponent)
_library("cosh", np.cosh, floor=_halved_in_the_exponent)
_library("tanh", np.tanh)
_library("asinh", np.arcsinh)
_library("acosh", np.arccosh, (1, math.inf))
_library("atanh", np.arctanh, UNIT)


def _round(x: Array, halves: str) -> Array:
    whole = np.trunc(x)
    away = np.where(np.abs(x - whole) >= 0.5, whole + np.sign(x), whole)
    return np.asarray(np.rint(x) if halves == "even" else away)


def _any_nan(*operands: Array) -> Any:
    return functools.reduce(np.logical_or, map(is_nan, operands))


def _wraps(function: Function) -> Function:
    """Where an integer result is out of range."""

    def overflows(*operands: Array) -> Any:
        if operands[0].dtype in FORMATS:
            return False
        return beyond(function(*map(wide, operands)), operands[0].dtype)

    return overflows


def _by_zero(a: Array, b: Array) -> Any:
    return a.dtype not in FORMATS and b == 0


basic("sqrt", np.sqrt, UNARY, accuracy="quotient", domain={0: POSITIVE})
basic("floor", np.floor, UNARY, continuous=False)
basic("ceil", np.ceil, UNARY, continuous=False)
basic("trunc", np.trunc, UNARY, continuous=False)
AWAY = [Case("away", (67,), only=dtype, halves="away") for dtype in ("float32", "float64")]
basic("round", _round, UNARY + AWAY, continuous=False)
basic("negative", np.negative, UNARY, unspecified=_wraps(np.negative))
basic("abs", np.abs, UNARY, unspecified=_wraps(np.abs))
basic("sign", np.sign, UNARY, continuous=False, unspecified=lambda x: is_nan(x) | (x == 0) & np.signbit(x))
basic("relu", lambda x: np.where(x <= 0, x.dtype.type(0), x), UNARY, either_zero=True, unspecified=_any_nan)
basic("isnan", np.isnan, UNARY, continuous=False)
basic("isinf", np.isinf, UNARY, continuous=False)
basic("isfinite", np.isfinite, UNARY, continuous=False)
basic("bitwise_invert", np.invert, UNARY)
basic("logical_not", np.logical_not, UNARY)


def _popcount(x: Array) -> Array:
    return np.asarray(np.bitwise_count(x.view(f"u{x.itemsize}")), x.dtype)


def _clz(x: Array) -> Array:
    for at in range((8 * x.itemsize).bit_length() - 1):
        x = np.asarray(x | x >> 2**at)
    return _popcount(np.asarray(~x))


basic("popcount", _popcount, UNARY)
basic("clz", _clz, UNARY)


def _truncating(a: Array, b: Array) -> Array:
    """numpy's integer division floors, gives 0 for x / 0, and wraps."""
    return np.asarray((a - np.fmod(a, b)) // b)


def _turns(a: Array, b: Array) -> Array:
    """How many times b goes into a, or NaN if too many to count. a / b itself may round up to an integer."""
    turns = np.rint((a - np.fmod(a, b)) / b) + np.copysign(0.5, a / b)
    return np.where(np.abs(turns) < 2.0**48, turns, np.nan)


def _signless_zero(a: Array, b: Array) -> Any:
    return (np.fmod(a, b) == 0) & (np.signbit(a) | np.signbit(b)) if a.dtype in FORMATS else b == 0


def _integer_power(a: Array, b: Array) -> Array:
    power = np.power(a, np.where(b < 0, b & 1, b))
    return np.where((b >= 0) | (a == 1) | (a == -1), power, a.dtype.type(0))


def _float_power(a: Array, b: Array) -> Array:
    """numpy takes a square root for a lone exponent of 0.5, which is another function at -0 and -inf."""
    half = np.equal(b, 0.5)
    return np.asarray(
        np.power(np.where(half & ((a == 0) | np.isinf(a)), np.abs(a), a) if half.any() else a, b)
    )


def _power(a: Array, b: Array) -> Array:
    return (
        correctly_rounded(_float_power, native("pow"), a, b) if a.dtype in FORMATS else _integer_power(a, b)
    )


def _root_or_wrap(a: Array, b: Array) -> Any:
    """Libraries take a square root for an exponent of ±0.5, which is another function at -0 and -inf."""
    if a.dtype not in FORMATS:
        return _wraps(np.power)(a, b)
    return (np.abs(b) == 0.5) & np.signbit(a) & ((a == 0) | np.isinf(a))


def _extremum(pick: Function, tie: Function) -> Function:
    """numpy's pick between -0 and +0 depends on the machine. Here -0 is the lesser."""

    def function(a: Array, b: Array) -> Array:
        negative = tie(np.signbit(a), np.signbit(b))
        return np.where(a == b, np.where(negative, -np.abs(a), np.abs(a)), pick(a, b))

    return function


def _side(a: Array, b: Array) -> Array:
    return np.asarray((a > b).astype(np.int8) - (a < b))


def _arithmetic(name: str, function: Function, identity: int, **more: Any) -> None:
    faults = functools.partial(of_arithmetic, identity)
    basic(name, function, BINARY, unspecified=_wraps(function), faults=faults, **more)


_arithmetic("add", np.add, 0, accuracy="rounded")
_arithmetic("subtract", np.subtract, 0, accuracy="rounded")
_arithmetic("multiply", np.multiply, 1, accuracy="product")
_arithmetic("divide", np.divide, 1, accuracy="quotient", integers=_truncating, traps=True)
basic(
    "remainder", np.remainder, BINARY, continuous=False, piece=_turns, unspecified=_signless_zero, traps=True
)
basic("fmod", np.fmod, BINARY, continuous=False, piece=_turns, unspecified=_by_zero, traps=True)
define(
    "pow",
    lambda a, b: in_chunks(_power, [a, b]),
    Pointwise(_float_power, "library", piece=lambda a, b: np.where(a < 0, b, 0.0)),
    BINARY,
    domain={0: POSITIVE},
    unspecified=_root_or_wrap,
)
define(
    "atan2",
    lambda a, b: in_chunks(functools.partial(correctly_rounded, np.arctan2, native("atan2")), [a, b]),
    Pointwise(np.arctan2, "library"),
    BINARY,
)
for _name, _pick, _tie in [("maximum", np.maximum, np.logical_and), ("minimum", np.minimum, np.logical_or)]:
    basic(_name, _extremum(_pick, _tie), BINARY, integers=_pick, either_zero=True, unspecified=_any_nan)
basic("bitwise_and", np.bitwise_and, BINARY)
basic("bitwise_or", np.bitwise_or, BINARY)
basic("bitwise_xor", np.bitwise_xor, BINARY)
basic("bitwise_left_shift", np.left_shift, BINARY, domain={1: (0, 7)})  # numpy defines every count as we do
basic("bitwise_right_shift", np.right_shift, BINARY, domain={1: (0, 7)})
basic("logical_and", np.logical_and, BINARY)
basic("logical_or", np.logical_or, BINARY)
basic("logical_xor", np.logical_xor, BINARY)
basic("equal", np.equal, BINARY, continuous=False, piece=_side)
basic("not_equal", np.not_equal, BINARY, continuous=False, piece=_side)
basic("less", np.less, BINARY, continuous=False)
basic("less_equal", np.less_equal, BINARY, continuous=False)
basic("greater", np.greater, BINARY, continuous=False)
basic("greater_equal", np.greater_equal, BINARY, continuous=False)

define(
    "where",
    np.where,
    Selection(selectors=(0,)),
    [
        Case("67", Given((67,), "bool"), (67,), (67,)),
        Case("broadcast", Given((5, 1), "bool"), (17,), (5, 17)),
        Case("constant", fixed(3, 7, dtype="bool"), (3, 7), fixed()),
        Case("scalars", Given((), "bool"), (), ()),
        Case("empty", Given((0,), "bool"), (0,), ()),
    ],
)


def _astype(x: Array, dtype: str, **how: Any) -> Array:
    return in_chunks(functools.partial(convert, dtype=np.dtype(dtype), **how), [x])


def _out_of_range(x: Array, dtype: str, saturate: bool = False, **_: Any) -> Any:
    to = np.dtype(dtype)
    if to in FORMATS and not FORMATS[to].signed:
        outside = (wide(x) < FORMATS[to].least) | (wide(x) > FORMATS[to].greatest)
        return wide(x) < 0 if saturate else outside
    if to in FORMATS:
        return not FORMATS[to].has_nan and is_nan(x)
    if x.dtype not in FORMATS or to.kind == "b":
        return False
    whole, (least, greatest) = np.trunc(wide(x)), integer_range(to)
    return ~((whole >= float(least)) & (whole < float(greatest + 1)))


def _bitcast(x: Array, dtype: str) -> Array:
    if width(x.dtype) < 8:  # the rest of an element's byte is no part of it
        x = np.asarray(x.view(np.uint8) & np.uint8(2 ** width(x.dtype) - 1))
    return np.asarray(x.view(np.uint8) != 0) if dtype == "bool" else x.view(dtype)


CASTS = [("float32", to.name) for to in ORDINARY] + [(source.name, "float32") for source in ORDINARY]
CASTS += [("float64", to) for to in ("float16", "bfloat16", "int64", "uint64", "int32")]
CASTS += [("int64", to) for to in ("bfloat16", "float64", "int8", "uint32", "bool")]
CASTS += [("float16", "bfloat16"), ("bfloat16", "int16"), ("int8", "uint64"), ("uint64", "float16")]
CASTS += [("float32", to.name) for to in NARROW] + [(source.name, "float32") for source in NARROW]
CASTS += [("float64", "float8_e5m2"), ("int64", "float8_e4m3fn"), ("float8_e5m2", "float4_e2m1fn")]
CASTS += [("int32", "int4"), ("int4", "uint8"), ("float8_e4m3fn", "bfloat16")]
SATURATING = [
    Case("saturating", (67,), only="float32", dtype="float8_e4m3fn", saturate=True),
    Case("saturating", (67,), only="float16", dtype="float8_e5m2", saturate=True),
    Case("up", (67,), only="float32", dtype="float8_e8m0fnu", saturate=True, rounding="up"),
    Case("down", (67,), only="bfloat16", dtype="float8_e8m0fnu", rounding="down"),
]
define(
    "astype",
    _astype,
    Pointwise(lambda x, **_: x),
    [Case(f"to_{to}", (67,), only=source, dtype=to) for source, to in dict.fromkeys(CASTS)] + SATURATING,
    unspecified=_out_of_range,
    faults=of_cast,
)

BITCASTS = [("float32", "int32"), ("int32", "float32"), ("float64", "uint64"), ("int64", "float64")]
BITCASTS += [("float16", "bfloat16"), ("bfloat16", "int16"), ("int8", "uint8"), ("uint8", "bool")]
BITCASTS += [("uint8", "float8_e4m3fn"), ("float8_e8m0fnu", "uint8"), ("uint4", "float4_e2m1fn")]
define(
    "bitcast",
    _bitcast,
    Pointwise(lambda x, dtype: x, continuous=False, piece=lambda x: x),
    [Case(f"to_{to}", (67,), only=source, dtype=to) for source, to in BITCASTS],
    unspecified=lambda x, dtype: is_nan(x),
)
