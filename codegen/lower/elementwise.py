"""Ops that work element by element: each is one map."""

import math
from collections.abc import Callable
from functools import partial

from codegen.ir.build import cast, const, narrowable, prim, select
from codegen.ir.expr import Const, Expr, Prim
from codegen.ir.types import BOOL, FLOAT32, INT32, Type
from codegen.lower.lowering import At, Lowering, lowers, type_of
from refimpl.graph import Node
from refimpl.graph.formats import Format


def elementwise(op: str, formula: Callable[..., Expr]) -> None:
    """Registers an op as a formula of its operands' elements. Its attributes come as keywords."""

    @lowers(op)
    def write(to: Lowering) -> None:
        to.map(to.result, lambda at: formula(*(to.read(each, at) for each in to.inputs), **to.attrs))


def scaled(factor: float, x: Expr) -> Expr:
    return x if factor == 1 else factor * x


def _pow(base: Expr, exponent: Expr) -> Expr:
    if isinstance(exponent, Const) and exponent.value in (2, 3):  # at most two roundings
        return base * base if exponent.value == 2 else base * base * base
    return prim("pow", base, exponent)


def _sign(x: Expr) -> Expr:
    below = x + 0 if x.type.is_float else x  # which makes -0 into +0
    below = select(x < 0, const(-1, x.type), below) if x.type.least < 0 else below
    return select(x > 0, const(1, x.type), below)


_SAME_NAME = """
    exp log log2 log10 sqrt erf sigmoid sin cos tan asin acos atan sinh cosh tanh asinh acosh atanh
    floor ceil trunc negative add subtract multiply divide remainder fmod maximum minimum
    expm1 log1p cbrt atan2 clz popcount equal not_equal less less_equal greater greater_equal
"""
for _op in _SAME_NAME.split():
    elementwise(_op, partial(prim, _op))
for _op in ("and", "or", "xor"):
    elementwise(f"bitwise_{_op}", partial(prim, _op))
    elementwise(f"logical_{_op}", partial(prim, _op))

elementwise("bitwise_invert", partial(prim, "not"))
elementwise("logical_not", partial(prim, "not"))
elementwise("bitwise_left_shift", partial(prim, "shift_left"))
elementwise("bitwise_right_shift", partial(prim, "shift_right"))
elementwise("abs", lambda x: prim("abs", x) if x.type.least < 0 else x)
elementwise("sign", _sign)
elementwise("relu", partial(prim, "relu"))
elementwise("pow", _pow)
elementwise("rsqrt", lambda x: 1 / prim("sqrt", x))
elementwise("round", lambda x, halves: prim("rint" if halves == "even" else "round", x))
elementwise("isnan", lambda x: prim("not_equal", x, x))
elementwise("isinf", lambda x: prim("equal", prim("abs", x), math.inf))
elementwise("isfinite", lambda x: prim("abs", x) < math.inf)


@lowers("where")
def _where(to: Lowering) -> None:
    to.map(to.result, lambda at: select(*(to.raw(each, at) for each in to.inputs)))


@lowers("identity", "broadcast_to")
def _copy(to: Lowering) -> None:
    to.map(to.result, lambda at: to.raw(to.inputs[0], at))


def _to_power(x: Expr, format: Format, up: bool) -> Expr:
    """The power of two above or below a float32. What is out of the format's range stays so."""
    unsigned = Type("uint32")
    step = select(x < 2.0**-126, const(2**22, unsigned), 2**23)  # the last place of the exponent, in the bits
    bits = prim("bits", x) + (step - 1) if up else prim("bits", x)
    power = Prim("as_float", (bits & prim("negative", step),), FLOAT32)
    return select((x >= format.least) & (x <= format.greatest), power, x)


@lowers("astype")
def _astype(to: Lowering) -> None:
    type, rounding = type_of(to.result), to.attrs.get("rounding", "nearest")

    def element(at: At) -> Expr:
        x = to.raw(to.inputs[0], at)
        if not (type.is_narrow and type.is_float):
            return x
        x, format = narrowable(x, type), type.format
        if to.attrs["saturate"] and format.has_nan:  # the other formats always saturate
            lowest = -format.greatest if format.signed else format.least
            x = prim("smaller", format.greatest, prim("larger", lowest, x))
        return x if rounding == "nearest" else _to_power(x, format, rounding == "up")

    to.map(to.result, element)


def _narrows_floats(node: Node) -> bool:
    source, target = type_of(node.inputs[0]), type_of(node.outputs[0])
    return source.is_float and not target.is_float and target != BOOL and 8 <= target.width < 32


@lowers("astype", strategy="stepwise", applies=_narrows_floats)
def _stepwise(to: Lowering) -> None:
    """A float becomes a short integer by way of int32, and is clamped there."""
    type = type_of(to.result)

    def element(at: At) -> Expr:
        wide = cast(to.raw(to.inputs[0], at), INT32)
        return prim("minimum", prim("maximum", wide, type.least), type.greatest)

    to.map(to.result, element)


@lowers("bitcast")
def _bitcast(to: Lowering) -> None:
    type = type_of(to.result)
    unsigned = Type(f"uint{type.bits}")

    def element(at: At) -> Expr:
        x = to.raw(to.inputs[0], at)
        bits = prim("bits", x) if x.type.is_float else x
        if type.packs and type.is_float:  # a negative integer has more bits set than are its own
            bits = cast(bits, Type(f"uint{type.width}"))
        return Prim("as_float", (cast(bits, unsigned),), type) if type.is_float else bits

    to.map(to.result, element)
