"""Signatures of the ops that work element by element. Operands broadcast, and their dtypes must match."""

import math
import sys

from numpy.typing import DTypeLike

from refimpl.errors import Error, Unsupported
from refimpl.graph import dtypes
from refimpl.graph.allowances import Limit
from refimpl.graph.derivatives import (
    Backward,
    Gradients,
    between,
    derivative,
    gated,
    gradient,
    hypot,
    ops,
    part,
    spread,
    to_extreme,
)
from refimpl.graph.dtypes import (
    ALL,
    BOOL,
    BOOLS,
    FLOATS,
    INTEGERS,
    NARROW,
    NARROW_FLOATS,
    NUMBERS,
    ORDINARY,
    SIGNED,
    DTypes,
    Shape,
)
from refimpl.graph.formats import FORMATS, width
from refimpl.graph.movement import reshape
from refimpl.graph.shapes import as_int, broadcast
from refimpl.graph.signatures import (
    Instance,
    Operand,
    Template,
    as_choice,
    as_float,
    op,
    operand,
    operands,
    result,
)
from refimpl.graph.values import Value, allow, described


def _common_shape(*values: Value) -> Shape:
    shape = broadcast(*(value.shape for value in values))
    if shape is None:
        raise Error(f"shapes do not broadcast: {' and '.join(map(described, values))}.")
    return shape


def _placed(low: Value, high: Value, axis: int) -> Value:
    """`low` with unit dimensions after it, so that numpy's rule puts its first dimension at `axis`."""
    spare = high.ndim - low.ndim
    if not 0 <= axis <= spare:
        raise Error(
            f"axis must be -1 or from 0 to {spare}, not {axis}: {described(high)} and {described(low)}."
        )
    shape = low.shape + (1,) * (spare - axis)
    if broadcast(shape, high.shape) is None:
        raise Error(f"shapes do not broadcast at axis {axis}: {described(high)} and {described(low)}.")
    return low if shape == low.shape else reshape(low, shape)


def _aligned(allowed: DTypes, a: Operand, b: Operand, axis: int | None) -> tuple[Value, Value]:
    a, b = operands(allowed, a, b)
    if axis is None or as_int(axis, "axis") == -1:
        return a, b
    return (_placed(a, b, axis), b) if a.ndim < b.ndim else (a, _placed(b, a, axis))


def _comparable(of: Instance, x: Operand) -> Operand:
    """A test or a comparison takes a narrow operand too, by widening it."""
    narrow = of.gives is BOOL and of.dtypes != BOOLS and getattr(x, "dtype", BOOL) in NARROW
    return widen(operand(ALL, x)) if narrow else x


def widen(x: Value) -> Value:
    """x in a type that has arithmetic: itself, unless it is narrow."""
    return astype(x, dtypes.widened(x.dtype)) if x.dtype in NARROW else x


@Template
def unary(of: Instance, x: Operand, *, name: str | None = None) -> Value:
    x = operand(of.dtypes, _comparable(of, x))
    return result(of.name, [x], x.shape, x.dtype if of.gives is None else of.gives, name)


@Template
def _binary(
    of: Instance, a: Operand, b: Operand, axis: int | None = None, *, name: str | None = None
) -> Value:
    """`axis` is where the first dimension of the operand of lower rank lands.
    None and -1 give numpy's rule.
    """
    a, b = _aligned(of.dtypes, _comparable(of, a), _comparable(of, b), axis)
    return result(of.name, [a, b], _common_shape(a, b), a.dtype if of.gives is None else of.gives, name)


exp = unary("exp", FLOATS, "e to the power x.")
log = unary("log", FLOATS, "The natural logarithm.")
expm1 = unary("expm1", FLOATS, "exp(x) - 1, rounded once.")
log1p = unary("log1p", FLOATS, "log(1 + x), rounded once.")
log2 = unary("log2", FLOATS, "The logarithm to base 2.")
log10 = unary("log10", FLOATS, "The logarithm to base 10.")
sqrt = unary("sqrt", FLOATS, "The square root.")
rsqrt = unary("rsqrt", FLOATS, "1 / sqrt(x), rounded once.")
cbrt = unary("cbrt", FLOATS, "The cube root.")
erf = unary("erf", FLOATS, "The error function.")
sigmoid = unary("sigmoid", FLOATS, "1 / (1 + exp(-x)), rounded once.")
sin = unary("sin", FLOATS, "The sine.")
cos = unary("cos", FLOATS, "The cosine.")
tan = unary("tan", FLOATS, "The tangent.")
asin = unary("asin", FLOATS, "The inverse sine.")
acos = unary("acos", FLOATS, "The inverse cosine.")
atan = unary("atan", FLOATS, "The inverse tangent.")
sinh = unary("sinh", FLOATS, "The hyperbolic sine.")
cosh = unary("cosh", FLOATS, "The hyperbolic cosine.")
tanh = unary("tanh", FLOATS, "The hyperbolic tangent.")
asinh = unary("asinh", FLOATS, "The inverse hyperbolic sine.")
acosh = unary("acosh", FLOATS, "The inverse hyperbolic cosine.")
atanh = unary("atanh", FLOATS, "The inverse hyperbolic tangent.")
floor = unary("floor", FLOATS, "The greatest integer that is not above x.")
ceil = unary("ceil", FLOATS, "The least integer that is not below x.")
trunc = unary("trunc", FLOATS, "x without its fraction.")
negative = unary("negative", SIGNED + FLOATS, "-x. Integers wrap.")
abs = unary("abs", NUMBERS, "The magnitude. The least signed integer wraps to itself.")
sign = unary("sign", NUMBERS, "-1, 0 or 1, and NaN for NaN.")
relu = unary("relu", SIGNED + FLOATS, "The greater of x and 0, and NaN for NaN.")
isnan = unary("isnan", FLOATS, "Whether x is NaN.", gives=BOOL)
isinf = unary("isinf", FLOATS, "Whether x is an infinity of either sign.", gives=BOOL)
isfinite = unary("isfinite", FLOATS, "Whether x is neither infinite nor NaN.", gives=BOOL)
bitwise_invert = unary("bitwise_invert", BOOLS + INTEGERS, "Every bit flipped.")
clz = unary("clz", INTEGERS, "The number of leading zero bits: for 0, the width.")
popcount = unary("popcount", INTEGERS, "The number of bits that are set, in two's complement.")
logical_not = unary("logical_not", BOOLS, "Whether x is false.")

add = _binary("add", NUMBERS, "a + b. Integers wrap.")
subtract = _binary("subtract", NUMBERS, "a - b. Integers wrap.")
multiply = _binary("multiply", NUMBERS, "a × b. Integers wrap.")
divide = _binary("divide", NUMBERS, "a / b. Integers truncate toward zero and wrap, and x / 0 is 0.")
remainder = _binary("remainder", NUMBERS, "a mod b, with the sign of b. For integers, x mod 0 is 0.")
fmod = _binary("fmod", NUMBERS, "a mod b, with the sign of a. For integers, x mod 0 is 0.")
pow = _binary(
    "pow",
    NUMBERS,
    "a to the power b. Integers wrap, and to a negative power give 0 unless a is 1 or -1.",
)
atan2 = _binary("atan2", FLOATS, "The angle of the point (b, a), from -π to π.")
maximum = _binary("maximum", NUMBERS, "The greater of a and b, and NaN if either is NaN.")
minimum = _binary("minimum", NUMBERS, "The lesser of a and b, and NaN if either is NaN.")
bitwise_and = _binary("bitwise_and", BOOLS + INTEGERS, "The bits set in both.")
bitwise_or = _binary("bitwise_or", BOOLS + INTEGERS, "The bits set in either.")
bitwise_xor = _binary("bitwise_xor", BOOLS + INTEGERS, "The bits set in just one.")
bitwise_left_shift = _binary(
    "bitwise_left_shift", INTEGERS, "a << b. A count below 0, or of the width or more, gives 0."
)
bitwise_right_shift = _binary(
    "bitwise_right_shift",
    INTEGERS,
    "a >> b, keeping the sign. A count below 0, or of the width or more, gives 0, or -1 for a negative a.",
)
logical_and = _binary("logical_and", BOOLS, "Whether both are true.")
logical_or = _binary("logical_or", BOOLS, "Whether either is true.")
logical_xor = _binary("logical_xor", BOOLS, "Whether just one is true.")
equal = _binary("equal", ORDINARY, "a == b. NaN equals nothing, and -0 equals +0.", gives=BOOL)
not_equal = _binary("not_equal", ORDINARY, "a != b. NaN differs from everything.", gives=BOOL)
less = _binary("less", NUMBERS, "a < b.", gives=BOOL)
less_equal = _binary("less_equal", NUMBERS, "a <= b.", gives=BOOL)
greater = _binary("greater", NUMBERS, "a > b.", gives=BOOL)
greater_equal = _binary("greater_equal", NUMBERS, "a >= b.", gives=BOOL)


@op(FLOATS)
def round(x: Operand, *, halves: str = "even", name: str | None = None) -> Value:
    """The nearest integer. Halves go to the "even" one, as in ONNX, or "away" from zero, as in C."""
    x = operand(FLOATS, x)
    return result("round", [x], x.shape, x.dtype, name, halves=as_choice(halves, "halves", ["even", "away"]))


@op(ALL)
def where(condition: Operand, a: Operand, b: Operand, *, name: str | None = None) -> Value:
    """a where the condition holds, and b elsewhere."""
    if isinstance(condition, bool) and (isinstance(a, Value) or isinstance(b, Value)):
        raise Error(f"the condition is a plain {condition}. `==` on two tensors gives one: use ops.equal.")
    inputs = [operand(BOOLS, condition), *operands(ALL, a, b)]
    return result("where", inputs, _common_shape(*inputs), inputs[1].dtype, name)


@op(ALL)
def astype(
    x: Operand,
    dtype: DTypeLike,
    *,
    saturate: bool = False,
    rounding: str = "nearest",
    name: str | None = None,
) -> Value:
    """x in another dtype.

    Float to integer truncates and saturates, and NaN gives 0. Integer to integer wraps. To bool, all but
    zero is true, NaN included.

    What is too large for a float type gives infinity, or NaN if it has none. With `saturate`, which is for
    the narrow floats, it gives the nearest finite value. Those that have no NaN always saturate, and make NaN
    -0. To float8_e8m0fnu, `rounding` is "nearest" (ties go up), "up" or "down", and 0 is out of range.
    """
    x, target = operand(ALL, x), dtypes.as_dtype(dtype)
    attrs: dict[str, object] = {"dtype": target.name}
    if target in NARROW_FLOATS:
        attrs["saturate"] = bool(saturate) or not FORMATS[target].has_nan
    elif saturate:
        raise Error(f"saturate is for casts to the narrow floats, not to {target.name}. Use ops.clip first.")
    if target in FORMATS and not FORMATS[target].fraction_bits:
        attrs["rounding"] = as_choice(rounding, "rounding", ["nearest", "up", "down"])
    elif rounding != "nearest":
        raise Error(f"rounding={rounding!r} is for casts to float8_e8m0fnu, not to {target.name}.")
    return result("astype", [x], x.shape, target, name, **attrs)


@op(ALL)
def bitcast(x: Operand, dtype: DTypeLike, *, name: str | None = None) -> Value:
    """x's bits, read as another dtype of the same width. As a bool, every byte but 0 is true."""
    x, target = operand(ALL, x), dtypes.as_dtype(dtype)
    if width(target) != width(x.dtype):
        alike = tuple(each for each in ALL if width(each) == width(x.dtype))
        raise Error(
            f"{described(x)}, and {target.name} has another width. Use one of {dtypes.listed(alike)}."
        )
    return result("bitcast", [x], x.shape, target, name, dtype=target.name)


@op(NUMBERS, shorthand=True)
def floor_divide(a: Operand, b: Operand, axis: int | None = None, *, name: str | None = None) -> Value:
    """a / b, rounded toward minus infinity. For floats, floor(a / b). For integers, x / 0 is 0."""
    a, b = _aligned(NUMBERS, a, b, axis)
    if a.dtype in FLOATS:
        # Python's method goes by the remainder, so its inf // 2 is NaN, and its -1 // inf is -1.
        finite = [Limit(sys.float_info.max, operand=at) for at in (0, 1)]
        return floor(allow(a / b, *finite), name=name)
    if a.dtype not in SIGNED:
        return divide(a, b, name=name)
    return subtract(a / b, astype(not_equal(fmod(a, b), 0) & ((a < 0) ^ (b < 0)), a.dtype), name=name)


@op(INTEGERS, shorthand=True)
def logical_right_shift(a: Operand, b: Operand, axis: int | None = None, *, name: str | None = None) -> Value:
    """a >> b, filling with zeros. A count below 0, or of the width or more, gives 0."""
    a, b = _aligned(INTEGERS, a, b, axis)
    if a.dtype not in SIGNED:
        return bitwise_right_shift(a, b, name=name)
    unsigned = f"u{a.dtype.name}"
    return astype(astype(a, unsigned) >> astype(b, unsigned), a.dtype, name=name)


@op(FLOATS, shorthand=True)
def isclose(
    a: Operand,
    b: Operand,
    axis: int | None = None,
    *,
    rtol: float = 1e-5,
    atol: float = 1e-8,
    equal_nan: bool = False,
    name: str | None = None,
) -> Value:
    """Whether |a - b| <= atol + rtol × |b|, in the operands' dtype. An infinity is close only to itself."""
    a, b = _aligned(FLOATS, a, b, axis)
    near = abs(a - b) <= as_float(atol, "atol") + as_float(rtol, "rtol") * abs(b)
    same = equal(a, b) | isnan(a) & isnan(b) if equal_nan else equal(a, b)
    return logical_or(near & isfinite(a) & isfinite(b), same, name=name)


@op(NUMBERS, shorthand=True)
def clip(
    x: Operand, min: Operand | None = None, max: Operand | None = None, *, name: str | None = None
) -> Value:
    """x held between two limits, either of which may be left out. Where they cross, `max` wins."""
    x = operand(NUMBERS, x)
    if max is None:
        return maximum(x, x if min is None else min, name=name)
    return minimum(x if min is None else maximum(x, min), max, name=name)


# Gradients. The steps of `floor` and its like have a slope of 0, at their edges too.

gradient("floor", "ceil", "trunc", "round", "sign")(lambda back, x, **_: [None])
gradient("astype")(lambda back, x, **_: back.g)
gradient("negative")(lambda back, x: -back.g)
gradient("add")(lambda back, a, b: (back.g, back.g))
gradient("subtract")(lambda back, a, b: (back.g, -back.g))
gradient("multiply")(lambda back, a, b: (back.g * b, back.g * a))
gradient("relu")(lambda back, x: gated(back.g, x, 0, above=True))
gradient("abs")(lambda back, x: gated(back.g, x, 0, above=True) - gated(back.g, x, 0, above=False))


def _one_less_square(back: Backward, x: Value) -> Value:
    """1 - x². The usual formula rounds the square first."""
    x = back.doubted(back.limited(x, 2), 1)
    return (1 - x) * (1 + x)


def _arcsine_divisor(back: Backward, x: Value) -> Value:
    """A backend may also take the root from the result. That keeps drawn inputs in the op's domain too."""
    by_result = (cos if back.node.op == "asin" else sin)(back.y)
    return between(sqrt(_one_less_square(back, x)), by_result)


def _acosh_divisor(back: Backward, x: Value) -> Value:
    x = back.doubted(back.limited(x, 2), 1)
    return between(sqrt(x - 1) * sqrt(x + 1), sinh(back.y))


def _erf_slope(back: Backward, x: Value) -> Value:
    return 2 / math.sqrt(math.pi) * exp(-back.doubted(x * x, 1))


def _atan_slope(back: Backward, x: Value) -> Value:
    length = hypot(back.limited(x, 2), 1)
    return 1 / length / length


def sech_squared(x: Value) -> Value:
    """1 - tanh(x)², without the cancellation."""
    small = exp(-2 * abs(x))
    return 4 * small / ((1 + small) * (1 + small))


derivative("exp", lambda back, x: back.y)
derivative("expm1", lambda back, x: exp(x), cancels=2)
derivative("log", lambda back, x: x, inverse=True)
derivative("log1p", lambda back, x: 1 + x, inverse=True)
derivative("log2", lambda back, x: x * math.log(2), inverse=True)
derivative("log10", lambda back, x: x * math.log(10), inverse=True)
derivative("sqrt", lambda back, x: 2 * sqrt(x), inverse=True)
derivative("rsqrt", lambda back, x: -0.5 * rsqrt(x) / x)
derivative("cbrt", lambda back, x: 3 * back.y * back.y, inverse=True)
derivative("erf", _erf_slope)
derivative("sigmoid", lambda back, x: sech_squared(x / 2) / 4, cancels=4)
derivative("tanh", lambda back, x: sech_squared(x), cancels=8)
derivative("sin", lambda back, x: cos(x))
derivative("cos", lambda back, x: -sin(x))
derivative("tan", lambda back, x: 1 + back.y * back.y)
derivative("asin", _arcsine_divisor, inverse=True)
derivative("acos", lambda back, x: -_arcsine_divisor(back, x), inverse=True)
derivative("atan", _atan_slope)
derivative("sinh", lambda back, x: cosh(x))
derivative("cosh", lambda back, x: sinh(x))
derivative("asinh", lambda back, x: hypot(back.limited(x, 2), 1), inverse=True)
derivative("acosh", _acosh_divisor, inverse=True)
derivative("atanh", _one_less_square, inverse=True)


@gradient("divide", widened=True)
def _divide_gradient(back: Backward, a: Value, b: Value) -> Gradients:
    return back.times(b, inverse=True), back.times(-back.doubted(back.y) / back.limited(b, 2, small=True))


@gradient("remainder", "fmod", widened=True)
def _remainder_gradient(back: Backward, a: Value, b: Value) -> Gradients:
    """The usual formula counts the turns by a / b, which may round up to the next integer."""
    usual = (floor if back.node.op == "remainder" else trunc)(back.doubted(a / b, 2))
    return back.g, back.times(-between(round(a / b - back.y / b), usual))


@gradient("pow", widened=True)
def _pow_gradient(back: Backward, a: Value, b: Value) -> Gradients:
    """a⁰ does not vary with a, nor a power of 0 with the exponent."""
    a, b = back.limited(a), back.limited(b)
    lowered = where(abs(b) > 0, b - 1, 0)
    lower = a**lowered if b.data is not None else between(a**lowered, abs(a) ** back.doubted(lowered, 1))
    by_exponent = back.doubted(back.y) * log(where(abs(a) > 0, a, 1))
    return back.times(b * back.doubted(lower)), back.times(by_exponent)


@gradient("atan2", widened=True)
def _atan2_gradient(back: Backward, a: Value, b: Value) -> Gradients:
    length = back.limited(hypot(a, b), 2, small=True)
    return [
        between(back.times(side / length / length), back.doubted(back.times(side) / (length * length)))
        for side in (b, -a)
    ]


@gradient("maximum", "minimum")
def _extremum_gradient(back: Backward, a: Value, b: Value) -> Gradients:
    """Where both operands vary, their shares of a tie must add up."""
    g, greatest = back.g, back.node.op == "maximum"
    if not all(back.wanted):
        return gated(g, a, b, above=greatest), gated(g, b, a, above=greatest)
    pairs = ops.concat([reshape(spread(each, g.shape), (*g.shape, 1)) for each in (a, b)], -1)
    shares = to_extreme(g, pairs, greatest=greatest)
    return [reshape(part(shares, -1, at, at + 1), g.shape) for at in range(2)]


@gradient("where")
def _where_gradient(back: Backward, condition: Value, a: Value, b: Value) -> Gradients:
    return None, where(condition, back.g, 0), where(condition, 0, back.g)


@gradient("bitcast")
def _bitcast_gradient(back: Backward, x: Value, dtype: str) -> Gradients:
    if x.dtype != dtype:
        raise Unsupported(f"the bits of {x.dtype.name} as {dtype} have no derivative. Use astype to convert.")
    return back.g
