"""Rows of the ops that work element by element."""

import functools
import math

import numpy as np
from numpy.typing import DTypeLike

from refimpl.exact.rounding import FORMATS
from refimpl.graph import Value, reductions
from refimpl.graph import elementwise as ew
from refimpl.graph.allowances import Doubt, EitherBranch, EitherZero, Limit, Saturates
from refimpl.graph.dtypes import BOOL, FLOATS, HALVES, NARROW_FLOATS, NARROW_INTEGERS, SIGNED, as_dtype
from refimpl.graph.formats import integer_range
from refimpl.graph.movement import broadcast_to, concat, full, identity
from refimpl.graph.signatures import as_choice
from refimpl.graph.values import allow
from refimpl.onnx.tables import Onnx, exports, imports, same
from refimpl.onnx.tensors import dtype_of, type_code

for _op_type in (
    *("Abs", "Ceil", "Exp", "Floor", "Log", "Relu", "Sigmoid", "Sign", "Sqrt"),
    *("Sin", "Cos", "Tan", "Asin", "Acos", "Atan", "Sinh", "Cosh", "Tanh", "Asinh", "Acosh", "Atanh"),
    *("Add", "Equal", "Greater", "IsNaN", "Less", "Where"),
):
    same(_op_type, _op_type.lower())
same("Neg", "negative")
same("Sub", "subtract")
same("Mul", "multiply")
same("Div", "divide")
same("LessOrEqual", "less_equal")
same("GreaterOrEqual", "greater_equal")
same("Not", "logical_not")
same("And", "logical_and")
same("Or", "logical_or")
same("Xor", "logical_xor")

imports("Erf")(lambda x: cast(ew.erf(as_floats(x)), x.dtype))  # of integers too, before opset 13
exports("erf")(lambda x: Onnx("Erf"))
imports("Reciprocal")(lambda x: 1 / x)
exports("not_equal")(lambda a, b: ew.logical_not(ew.equal(a, b)))
exports("isfinite")(lambda x: abs(x) < math.inf)
exports("log2")(lambda x: _logarithm(2, x))
exports("log10")(lambda x: _logarithm(10, x))
exports("rsqrt")(lambda x: 1 / ew.sqrt(x))
imports("Expm1")(lambda x: ew.expm1(x))
imports("Log1p")(lambda x: ew.log1p(x))


@exports("expm1")
def _write_expm1(x: Value) -> Value:
    """Expm1 and Log1p came in opset 29. Their bodies avoid the cancellation near 0."""
    return ew.where(abs(x) < 1, 2 * ew.sinh(x / 2) * ew.exp(x / 2), ew.exp(x) - 1)


exports("log1p")(lambda x: ew.where(abs(x) < 0.5, ew.atanh(x / (2 + x)) * 2, ew.log(1 + x)))


@exports("cbrt")
def _write_cbrt(x: Value) -> Value:
    wide = cast(x, "float64")  # as 1/3 is rounded
    return cast(ew.sign(wide) * abs(wide) ** (1 / 3), x.dtype)


@exports("atan2")
def _write_atan2(a: Value, b: Value) -> Value:
    def negative(x: Value) -> Value:
        return (x < 0) | (1 / x < 0)

    level = ew.sign(abs(a))  # for 0 / 0 and for two infinities
    angle = ew.atan(ew.where(ew.equal(abs(a), abs(b)), level, abs(a / b)))
    angle = ew.where(negative(b), math.pi - angle, angle)
    return ew.where(negative(a), -angle, angle)


@imports("Mean")
def _mean(*terms: Value) -> Value:
    shape = functools.reduce(ew.add, terms).shape
    return reductions.mean(concat([broadcast_to(each, (1, *shape)) for each in terms], 0), 0)


@imports("Sum")
def _sum(total: Value, *terms: Value) -> Value:
    count = 1 + len(terms)
    for term in terms:
        total = allow(total + term, EitherZero())  # the first term may be added to 0
        for at in (0, 1) if count > 2 and total.dtype in FLOATS else ():
            # In any order no term is rounded more often than this, and no sum of such terms overflows.
            allow(
                total,
                Doubt(count + 1, "element", at),
                Limit(FORMATS[total.dtype].greatest / count, operand=at),
            )
    return total


imports("Max")(lambda *terms: functools.reduce(ew.maximum, terms))
imports("Min")(lambda *terms: functools.reduce(ew.minimum, terms))
exports("maximum")(lambda a, b: Onnx("Max"))
exports("minimum")(lambda a, b: Onnx("Min"))

imports("BitwiseNot")(lambda x: ~x)
imports("BitwiseAnd")(lambda a, b: a & b)
imports("BitwiseOr")(lambda a, b: a | b)
imports("BitwiseXor")(lambda a, b: a ^ b)
exports("bitwise_invert")(lambda x: ew.logical_not(x) if x.dtype == BOOL else Onnx("BitwiseNot"))
exports("bitwise_and")(lambda a, b: ew.logical_and(a, b) if a.dtype == BOOL else Onnx("BitwiseAnd"))
exports("bitwise_or")(lambda a, b: ew.logical_or(a, b) if a.dtype == BOOL else Onnx("BitwiseOr"))
exports("bitwise_xor")(lambda a, b: ew.logical_xor(a, b) if a.dtype == BOOL else Onnx("BitwiseXor"))

imports("Round")(lambda x: ew.round(x))
exports("trunc")(lambda x: _with_sign_of(x, ew.floor(abs(x))))


def _with_sign_of(x: Value, size: Value) -> Value:
    """By a product, as ONNX Runtime's Where turns -0 into +0. 1 / x has the sign of a zero."""
    return size * (1 - 2 * ew.astype(x + 1 / x < 0, x.dtype))


@exports("round")
def _write_round(x: Value, *, halves: str) -> Onnx | Value:
    if halves == "even":
        return Onnx("Round")
    whole = ew.floor(size := abs(x))
    return _with_sign_of(x, whole + ew.astype(size - whole >= 0.5, x.dtype))


def _logarithm(base: int, x: Value) -> Value:
    """16-bit types work in float32, so that the result is rounded once."""
    return cast(ew.log(cast(x, "float32") if x.dtype in HALVES else x) / math.log(base), x.dtype)


@imports("IsInf")
def _is_inf(x: Value, *, detect_negative: int, detect_positive: int) -> Value:
    if detect_negative and detect_positive:
        return ew.isinf(x)
    if detect_negative or detect_positive:
        return ew.equal(x, math.inf if detect_positive else -math.inf)
    return full(x.shape, False, "bool")


exports("isinf")(lambda x: Onnx("IsInf"))


@imports("Mod")
def _mod(a: Value, b: Value, *, fmod: int) -> Value:
    return ew.fmod(a, b) if fmod else a % b


exports("fmod")(lambda a, b: Onnx("Mod", fmod=1))


@exports("remainder")
def _write_remainder(a: Value, b: Value) -> Onnx | Value:
    if a.dtype not in FLOATS:  # Mod takes floats only with fmod, until opset 28
        return Onnx("Mod")
    rest = ew.fmod(a, b)
    opposed = ((rest < 0) ^ (b < 0)) & (abs(rest) > 0)
    return _with_sign_of(b, abs(ew.where(opposed, rest + b, rest)))


@imports("BitShift")
def _bit_shift(x: Value, count: Value, *, direction: str) -> Value:
    return x << count if as_choice(direction, "direction", ["LEFT", "RIGHT"]) == "LEFT" else x >> count


def _shift_bits(x: Value, count: Value, direction: str) -> Value:
    """A logical shift of signed integers, which BitShift takes only from opset 28."""
    unsigned = f"u{x.dtype.name}"
    bits, count = ew.astype(x, unsigned), ew.astype(count, unsigned)
    kept = ew.astype(count < 8 * x.dtype.itemsize, unsigned)
    return ew.astype(_bit_shift(bits, count * kept, direction=direction) * kept, x.dtype)


@exports("bitwise_left_shift")
def _write_left_shift(x: Value, count: Value) -> Onnx | Value:
    return _shift_bits(x, count, "LEFT") if x.dtype in SIGNED else Onnx("BitShift", direction="LEFT")


@exports("bitwise_right_shift")
def _write_right_shift(x: Value, count: Value) -> Onnx | Value:
    if x.dtype not in SIGNED:
        return Onnx("BitShift", direction="RIGHT")
    signs = -ew.astype(x < 0, x.dtype)
    return _shift_bits(x ^ signs, count, "RIGHT") ^ signs


@imports("Pow")
def _pow(base: Value, exponent: Value) -> Value:
    if exponent.dtype == base.dtype:
        return base**exponent
    if _fits(exponent, base):
        return base ** ew.astype(exponent, base.dtype)
    wide = "float64" if base.dtype in FLOATS or exponent.dtype in FLOATS else "int64"
    power = cast(base, wide) ** cast(exponent, wide)
    if base.dtype in FLOATS and exponent.dtype not in FLOATS and exponent.dtype.itemsize == 8:
        # Beyond 2^53 the conversion loses whether the exponent is odd.
        power = ew.where(exponent % 2 > 0, _with_sign_of(cast(base, wide), abs(power)), power)
    return cast(power, base.dtype)


def _fits(value: Value, like: Value) -> bool:
    """Whether the conversion of a value to another's dtype surely loses nothing."""
    if value.data is None:
        return value.dtype.itemsize < like.dtype.itemsize and bool(np.can_cast(value.dtype, like.dtype))
    with np.errstate(all="ignore"):
        return bool(value.data.astype(like.dtype).tolist() == value.data.tolist())


@exports("pow")
def _write_pow(base: Value, exponent: Value) -> Onnx | Value:
    if base.dtype != np.uint64:
        return Onnx("Pow")
    # Pow has no unsigned base. From 64 on, powers modulo 2^64 repeat with a period of 2^62.
    small = ew.minimum(exponent, exponent % 2**62 + 2**62)
    return ew.astype(ew.astype(base, "int64") ** ew.astype(small, "int64"), base.dtype)


def cast(x: Value, dtype: DTypeLike) -> Value:
    """x in a dtype, with no node if it has that already."""
    return x if x.dtype == as_dtype(dtype) else ew.astype(x, dtype)


def either(ours: Value, other: Value) -> Value:
    """Our reading of an op, where ONNX's text is silent or at odds with itself and so admits another."""
    return allow(ew.where(np.True_, ours, other), EitherBranch())


def as_floats(x: Value) -> Value:
    """For the functions that ONNX allows on integers."""
    return x if x.dtype in FLOATS else ew.astype(x, "float64")


@imports("Cast")
def _cast(x: Value, *, to: int, saturate: int = 1, round_mode: str = "up") -> Value:
    dtype = dtype_of(to)
    if dtype in NARROW_INTEGERS and x.dtype in FORMATS:
        # What is out of range is undefined. It is 0 in ONNX's own test data.
        (least, greatest), wide = integer_range(dtype), ew.widen(x)
        inside = (wide > least - 1) & (wide < greatest + 1)
        return either(ew.astype(ew.where(inside, wide, 0), dtype), ew.astype(wide, dtype))
    if dtype not in NARROW_FLOATS:
        return ew.astype(x, dtype)
    rounding = "nearest" if FORMATS[dtype].fraction_bits else round_mode
    return ew.astype(x, dtype, saturate=bool(saturate), rounding=rounding)


@imports("CastLike")
def _cast_like(x: Value, like: Value, *, saturate: int = 1, round_mode: str = "up") -> Value:
    to = type_code(like.dtype)
    return x if x.dtype == like.dtype else _cast(x, to=to, saturate=saturate, round_mode=round_mode)


@exports("astype")
def _write_astype(
    x: Value, *, dtype: str, saturate: bool | None = None, rounding: str | None = None
) -> Onnx | Value:
    to = as_dtype(dtype)
    if to in NARROW_INTEGERS and x.dtype in FORMATS:
        return ew.astype(ew.astype(ew.clip(ew.widen(x), *integer_range(to)), "int8"), to)
    return Onnx("Cast", to=type_code(to), saturate=saturate, round_mode=rounding)


@imports("Clip")
def _clip_to_attributes(x: Value, *, min: float, max: float) -> Value:
    return _clip(x, min, max)


@imports("Clip", since=11)
def _clip(x: Value, low: Value | float | None = None, high: Value | float | None = None) -> Value:
    y = identity(x) if low is None and high is None else ew.clip(x, low, high)
    return allow(y, Saturates()) if x.dtype in FLOATS else y  # its text makes the limits finite by default


@imports("Dropout", ignoring=["ratio", "seed"])
def _dropout_with_float_mask(x: Value) -> tuple[Value, Value]:
    """Before opset 12 the mask has no meaning outside training, and ONNX Runtime leaves it zero."""
    return identity(x), either(full(x.shape, 1, x.dtype), full(x.shape, 0, x.dtype))


@imports("Dropout", since=10, ignoring=["ratio", "seed"])
def _dropout_with_open_mask(x: Value) -> tuple[Value, Value]:
    return identity(x), either(full(x.shape, True, "bool"), full(x.shape, False, "bool"))


@imports("Dropout", since=12, ignoring=["seed"])
def _dropout(x: Value, ratio: Value | None = None, *, training_mode: bool = False) -> tuple[Value, Value]:
    """In training it is a random op, and does not come here."""
    return identity(x), full(x.shape, True, "bool")
