"""What each primitive gives on single values.

Integers and truth values are Python's, and floats are numpy scalars of their own dtype. A function of the
mathematical library is computed in long double, and then rounded.
"""

import math
import operator
from collections.abc import Callable
from fractions import Fraction
from functools import cache, partial
from typing import Any

import numpy as np

from codegen.ir import codes
from codegen.ir.types import BOOL, INDEX, Type
from refimpl.errors import Unsupported

Scalar = Callable[..., Any]
_LONG = np.longdouble
_PI = 4 * np.arctan(_LONG(1))


def _to_odd(near: Any, rest: float) -> Any:
    """Of the floats on either side of near + rest, the odd one. Rounding it again is as good as once."""
    if not rest or not math.isfinite(near) or near.view(f"u{near.itemsize}") & 1:
        return near
    return np.nextafter(near, type(near)(math.copysign(math.inf, rest)))


def _fma(a: Any, b: Any, c: Any) -> Any:
    if not (math.isfinite(a) and math.isfinite(b) and math.isfinite(c) and a and b):
        return c if math.isfinite(a) and math.isfinite(b) and a and b else a * b + c
    if type(a) is np.float32:
        product, addend = float(a) * float(b), float(c)  # exact
        near = product + addend
        return np.float32(_to_odd(np.float64(near), math.fsum((product, addend, -near))))
    exact = Fraction(a) * Fraction(b) + Fraction(c)
    try:
        return np.float64(float(exact))
    except OverflowError:
        return np.float64(math.inf if exact > 0 else -math.inf)


def _sigmoid(x: Any) -> Any:
    small = np.exp(-abs(x))
    return (small if x < 0 else 1) / (1 + small)


def _gated(x: Any, gate: Any) -> Any:
    """x × gate, which vanishes with the gate even if x is infinite."""
    return np.copysign(0, x) if gate == 0 else x * gate


def _gelu(x: Any) -> Any:
    z = -x / np.sqrt(_LONG(2))
    near = _LONG(float(z))
    slope = (z - near) * np.exp(-z * z) / np.sqrt(_PI) if np.isfinite(z) else 0
    return _gated(x, _LONG(math.erfc(near)) / 2 - slope)


_IN_NUMPY = """
    exp expm1 log log1p log2 log10 cbrt pow sin cos tan asin acos atan atan2 sinh cosh tanh asinh acosh atanh
"""
_FUNCTIONS: dict[str, Scalar] = {
    **{name: getattr(np, name) for name in _IN_NUMPY.split()},
    "erf": math.erf,
    "exp_nonpositive": np.exp,
    "exp_roughly": np.exp,
    "sigmoid": _sigmoid,
    "gelu": _gelu,
    "gelu_tanh": lambda x: _gated(x, _sigmoid(np.sqrt(8 / _PI) * (x + _LONG("0.044715") * x**3))),
    "swish": lambda x, alpha: _gated(x, _sigmoid(alpha * x)),
    "silu": lambda x: _gated(x, _sigmoid(x)),
    "softplus": lambda x: np.logaddexp(0, x),
    "mish": lambda x: _gated(x, np.tanh(np.logaddexp(0, x))),
}

_ANY: dict[str, Scalar] = {
    "equal": operator.eq,
    "not_equal": operator.ne,
    "less": operator.lt,
    "less_equal": operator.le,
    "greater": operator.gt,
    "greater_equal": operator.ge,
    "ranks_above": lambda a, b: b == b and not a <= b,
    "ranks_below": lambda a, b: b == b and not a >= b,
    "ranks_with": lambda a, b: a == b or (a != a and b != b),
    "maximum": lambda a, b: a if a > b or a != a else b,
    "minimum": lambda a, b: a if a < b or a != a else b,
    "larger": lambda a, b: a if a > b else b,
    "smaller": lambda a, b: a if a < b else b,
    "relu": lambda x: type(x)(0) if x < 0 else x,
}
_RING: dict[str, Scalar] = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "negative": operator.neg,
    "abs": abs,
}
_LOGIC: dict[str, Scalar] = {"and": operator.and_, "or": operator.or_, "xor": operator.xor}


def _bits(x: Any) -> int:
    return int(np.array(x).view(f"u{x.itemsize}"))


def _sort_key(x: Any) -> int:
    zero: int = 1 << 8 * x.itemsize - 1
    return 2 * zero - 1 if x != x else zero - _bits(-x) if x < 0 else zero + _bits(abs(x))


_FLOATS: dict[str, Scalar] = {
    **_RING,
    **{name: getattr(np, name) for name in ("sqrt", "floor", "ceil", "trunc", "rint", "fmod", "remainder")},
    "divide": operator.truediv,
    "round": lambda x: np.trunc(x) + np.copysign(type(x)(abs(x - np.trunc(x)) >= 0.5), x),
    "fma": _fma,
    "bits": _bits,
    "sort_key": _sort_key,
}


def _quotient(a: int, b: int) -> int:
    return 0 if b == 0 else abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1)


def _integers(bits: int) -> dict[str, Scalar]:
    """Their results may need wrapping."""
    return {
        **_RING,
        **_LOGIC,
        "not": operator.invert,
        "divide": _quotient,
        "fmod": lambda a, b: a - _quotient(a, b) * b if b else 0,
        "remainder": lambda a, b: a % b if b else 0,
        "pow": lambda a, b: pow(a, abs(b), 2**bits) if b >= 0 or abs(a) == 1 else 0,
        "shift_left": lambda a, b: a << b if 0 <= b < bits else 0,
        "shift_right": lambda a, b: a >> (b if 0 <= b < bits else bits),
        "popcount": lambda x: (x % 2**bits).bit_count(),
        "clz": lambda x: bits - (x % 2**bits).bit_length(),
        "wrap_index": lambda at, length: at % length if -length <= at < length else 0,
    }


def _wrapped(function: Scalar, type: Type) -> Scalar:
    least, count = int(type.least), 2**type.width
    return lambda *args: (function(*args) - least) % count + least


def _odd_single(x: Any) -> Any:
    near = _to_odd(np.float64(x), x - int(np.float64(x))) if isinstance(x, int) else x
    single = np.float32(near)
    return _to_odd(single, near - np.float64(single))


def _pack(type: Type, *elements: Any) -> int:
    patterns = (_bits(x) if type.is_float else x for x in elements)
    return sum(code % 2**type.width << at * type.width for at, code in enumerate(patterns))


def _cast(source: Type, to: Type) -> Scalar:
    if source.is_narrow and source.is_float:
        return lambda x: np.float32(codes.value_of(_bits(x), source))
    if to.is_narrow and to.is_float:
        return lambda x: constant(float(x), to)
    if to == BOOL:
        return bool
    if not to.is_float and source.is_float:
        return lambda x: 0 if x != x else int(min(max(float(x), to.least), to.greatest))
    if not to.is_float:
        return _wrapped(int, to)
    result = np.dtype(to.dtype).type

    def rounded(x: Any) -> Any:
        if to.is_half:
            return result(_odd_single(x))
        near = np.float64(x)
        return result(_to_odd(near, x - int(near)) if to.bits < 64 and not source.is_float else near)

    return rounded


def constant(value: float, type: Type) -> Any:
    if type.is_narrow and type.is_float:
        return np.array(codes.code_of(value, type.format), np.uint8).view(type.dtype)[()]
    return np.dtype(type.dtype).type(value) if type.is_float else value


@cache
def primitive(op: str, operand: Type, result: Type) -> Scalar:
    """The function for an op whose first argument has the type `operand`."""
    found = _ANY.get(op)
    if op == "cast":
        found = _cast(operand, result)
    elif op == "to_odd":
        return _odd_single
    elif op == "pack":
        return partial(_pack, operand)
    elif op == "as_float":
        return lambda x: np.array(x, operand.dtype).view(result.dtype)[()]
    elif operand == INDEX:
        found = found or {**_RING, **_LOGIC, "floordiv": operator.floordiv, "mod": operator.mod}.get(op)
    elif operand == BOOL:
        found = found or {**_LOGIC, "not": operator.not_}.get(op)
    elif operand.is_float and op in _FUNCTIONS:
        function, rounded = _FUNCTIONS[op], np.dtype(result.dtype).type
        return lambda *args: rounded(function(*map(_LONG, args)))
    elif operand.is_float:
        found = found or _FLOATS.get(op)
    elif exact := _integers(operand.bits).get(op):
        found = _wrapped(exact, result)
    if found is None:
        raise Unsupported(f"the interpreter does not know the primitive {op!r} on {operand}.")
    return found
