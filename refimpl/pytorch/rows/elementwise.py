"""Rows of the ops that work element by element, and of the activations."""

import inspect
import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from refimpl.errors import Unsupported
from refimpl.graph import SIGNATURES, DType, Value
from refimpl.graph import activations as act
from refimpl.graph import elementwise as ew
from refimpl.graph.allowances import Doubt, EitherZero, Limit
from refimpl.graph.dtypes import BOOL, FLOATS, UNSIGNED
from refimpl.graph.values import allow
from refimpl.pytorch.autograd import detached
from refimpl.pytorch.names import ATEN
from refimpl.pytorch.promotion import Operand, cast, counting, filled, opmath, promoted, result_type, widened
from refimpl.pytorch.rows.refused import DROPOUT
from refimpl.pytorch.table import row


def alike(dtype: DType, *given: Operand) -> list[Value]:
    """The operands of arithmetic. PyTorch holds a number in float32 where float16 would lose its size."""
    sizes = [abs(each) for each in given if not isinstance(each, Value)]
    if dtype == np.float16 and any(0 < size < 2**-14 or 65504 < size < math.inf for size in sizes):
        dtype = opmath(dtype)
    return [promoted(each, counting(dtype)) for each in given]


def _unary(op: str) -> Callable[..., Value]:
    build: Callable[..., Value] = SIGNATURES[op].build
    if op in ("isnan", "isinf", "isfinite"):
        return lambda x: build(x) if x.dtype in FLOATS else filled(x.shape, op == "isfinite", BOOL)
    if op in ("floor", "ceil", "trunc", "relu", "abs"):  # which change nothing in the dtypes that they lack
        return lambda x: build(x) if x.dtype in SIGNATURES[op].dtypes else x
    if op == "negative":
        return lambda x: 0 - x if x.dtype in UNSIGNED else -x
    return lambda x, dtype: build(promoted(x, dtype if dtype in SIGNATURES[op].dtypes else counting(dtype)))


def _binary(op: str) -> Callable[..., Value]:
    build: Callable[..., Value] = SIGNATURES[op].build
    if op.startswith(("equal", "not_equal", "less", "greater")):
        return lambda x, other: build(*(cast(each, counting(result_type(x, other))) for each in (x, other)))
    if op.startswith(("logical", "bitwise")) or op in ("remainder", "fmod"):
        return lambda x, other, dtype: build(cast(x, dtype), cast(other, dtype))
    return lambda x, other, dtype: build(*alike(dtype, x, other))


for _op in ATEN.keys() - {"add", "subtract", "pow", "where", "matmul"}:  # which have rows of their own
    row(ATEN[_op])((_unary if "x" in inspect.signature(SIGNATURES[_op].build).parameters else _binary)(_op))


def _scaled_sum(op: Callable[..., Value], x: Operand, other: Operand, alpha: float, dtype: DType) -> Value:
    if alpha == 1:
        return op(*alike(dtype, x, other))
    a, b, factor = alike(dtype, x, other, alpha)
    return op(a, b * factor)


row("add")(lambda x, other, alpha, dtype: _scaled_sum(ew.add, x, other, alpha, dtype))
row("sub")(lambda x, other, alpha, dtype: _scaled_sum(ew.subtract, x, other, alpha, dtype))
row("rsub")(lambda x, other, alpha, dtype: _scaled_sum(ew.subtract, other, x, alpha, dtype))
row("__lshift__")(_binary("bitwise_left_shift"))
row("__rshift__")(_binary("bitwise_right_shift"))
row("reciprocal")(lambda x, dtype: 1 / promoted(x, dtype))
row("exp2")(lambda x, dtype: 2 ** promoted(x, dtype))
row("where.self")(lambda condition, x, other, dtype: ew.where(condition, cast(x, dtype), cast(other, dtype)))
row("_to_copy prims.convert_element_type")(lambda x=None, a=None: a if x is None else x)
row("_local_scalar_dense item")(lambda x: detached(x))


@row("pow")
def _pow(x: Operand, exponent: Operand, dtype: DType) -> Value:
    a, b = alike(dtype, x, exponent)
    match None if isinstance(exponent, Value) else exponent:
        case 2:
            return a * a
        case 0.5:
            return ew.sqrt(a)
        case -0.5:
            return ew.rsqrt(a)
    return ew.pow(a, b)


@row("div")
def _div(x: Operand, other: Operand, dtype: DType, rounding_mode: str | None = None) -> Value:
    a, b = alike(dtype, x, other)
    if dtype not in FLOATS:
        return ew.floor_divide(a, b) if rounding_mode == "floor" else a / b
    if rounding_mode != "floor":
        return ew.trunc(a / b) if rounding_mode else a / b
    rest = ew.fmod(a, b)  # as in Python, where 1 // 0.1 is 9
    quotient = (a - rest) / b - cast(ew.not_equal(rest, 0) & ((b < 0) ^ (rest < 0)), a.dtype)
    return allow(ew.where(ew.equal(b, 0), a / b, ew.round(quotient)), EitherZero())


@row("round")
def _round(x: Value, decimals: int = 0) -> Value:
    if x.dtype not in FLOATS or not decimals:
        return ew.round(x) if x.dtype in FLOATS else x
    x, ten = widened(x), 10.0 ** abs(decimals)
    return ew.round(x * ten) / ten if decimals > 0 else ew.round(x / ten) * ten


@row("clamp")
def _clamp(x: Value, min: Operand | None, max: Operand | None, dtype: DType) -> Value:
    low, high = (None if each is None else cast(each, counting(dtype)) for each in (min, max))
    return ew.clip(cast(x, counting(dtype)), low, high)


row("hardtanh")(lambda x, min_val, max_val: _clamp(x, min_val, max_val, x.dtype))


def _skipping_nan(op: Callable[..., Value], x: Value, other: Value, dtype: DType) -> Value:
    a, b = alike(dtype, x, other)
    return op(ew.where(ew.isnan(a), b, a), ew.where(ew.isnan(b), a, b)) if dtype in FLOATS else op(a, b)


row("fmax")(partial(_skipping_nan, ew.maximum))
row("fmin")(partial(_skipping_nan, ew.minimum))


@row("signbit")
def _signbit(x: Value) -> Value:
    return (ew.bitcast(x, f"int{8 * x.dtype.itemsize}") if x.dtype in FLOATS else widened(x)) < 0


@row("copysign")
def _copysign(x: Value, other: Operand, dtype: DType) -> Value:
    size = abs(cast(x, dtype))
    return ew.where(_signbit(cast(other, dtype)), -size, size)


@row("hypot")
def _hypot(x: Value, other: Value) -> Value:
    a, b = (allow(abs(cast(each, "float64")), Limit(2.0**511, 2.0**-511)) for each in (x, other))
    return allow(ew.sqrt(a * a + b * b), Doubt(2, "element"))


row("gelu")(lambda x, approximate: act.gelu(x, approximate=approximate))
row("silu")(lambda x: act.swish(x))
row("leaky_relu")(lambda x, negative_slope: act.leaky_relu(x, alpha=negative_slope))
row("_prelu_kernel")(lambda x, weight: act.prelu(x, weight))
row("log_sigmoid")(lambda x: -act.softplus(-x))


@row("elu")
def _elu(x: Value, alpha: float, scale: float, input_scale: float) -> Value:
    if input_scale == 1:
        return act.elu(x, alpha=alpha) if scale == 1 else act.selu(x, alpha=alpha, gamma=scale)
    x = widened(x)
    return ew.where(x > 0, x * scale, ew.expm1(x * input_scale) * (alpha * scale))


row("celu")(lambda x, alpha: act.celu(x, alpha=alpha) if alpha > 0 else _elu(x, alpha, 1, 1 / alpha))


@row("hardsigmoid")
def _hard_sigmoid(x: Value) -> Value:
    """An attribute holds a sixth only to float32's precision."""
    return ew.clip(x + 3, 0, 6) / 6 if x.dtype == np.float64 else act.hard_sigmoid(x, alpha=1 / 6)


@row("softplus")
def _softplus(x: Value, beta: float, threshold: float) -> Value:
    """Above the threshold PyTorch gives x. Where softplus rounds to x there anyway, it stays one op."""
    if beta == 1 and threshold >= (37 if x.dtype == np.float64 else 17):
        return act.softplus(x)
    x = widened(x)
    scaled = x if beta == 1 else x * beta
    return ew.where(scaled > threshold, x, act.softplus(scaled) / beta)


@row("native_dropout")
def _dropout(x: Value, p: float, train: bool | None) -> tuple[Any, ...]:
    if p and train is not False:
        raise Unsupported(DROPOUT)
    return x, filled(x.shape, True, BOOL)
