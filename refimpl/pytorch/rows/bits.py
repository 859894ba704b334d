"""Rows of the ops that read a tensor's bits, or a float's exponent, as packing and quantising do."""

import functools

import numpy as np

from refimpl.graph import DType, Value
from refimpl.graph import elementwise as ew
from refimpl.graph import movement as mv
from refimpl.graph.dtypes import FLOATS
from refimpl.graph.formats import width
from refimpl.pytorch.promotion import cast, promoted
from refimpl.pytorch.table import row

_STEP = 1000  # an exponent that float64 holds with either sign, and that spans every narrower float
_FRACTION_BITS, _EXPONENTS, _BIAS = 52, 2047, 1023  # of float64


@row("view.dtype")
def _view(x: Value, dtype: DType) -> Value:
    """To another width, it splits or joins neighbours on the last axis. The first has the lowest bits."""
    before, after = width(x.dtype), width(dtype)
    if before == after or min(before, after) < 8:
        return ew.bitcast(x, dtype)
    words, to = ew.bitcast(x, f"uint{before}"), f"uint{after}"
    if before > after:
        shifts = mv.arange(0, before, after, dtype=words.dtype)
        return ew.bitcast(cast(mv.expand_dims(words, -1) >> shifts, to), dtype)
    count = after // before
    runs = mv.reshape(cast(words, to), (x.size // count, count))
    fields = (mv.slice(runs, [at], [at + 1], axes=1) << before * at for at in range(count))
    return ew.bitcast(functools.reduce(ew.bitwise_or, fields), dtype)


def _shifted(x: Value, exponent: Value) -> Value:
    """x × 2^exponent in float64. That power may be out of range where the result is not."""
    rest, steps = cast(exponent, "float64"), list[Value]()
    for _ in range(3 if x.dtype == np.float64 else 1):
        rest = rest - steps[-1] if steps else rest
        steps.append(ew.clip(rest, -_STEP, _STEP))
    return functools.reduce(lambda y, step: y * 2**step, reversed(steps), cast(x, "float64"))


@row("ldexp")
def _ldexp(x: Value, other: Value, dtype: DType) -> Value:
    if other.dtype in FLOATS or x.dtype not in FLOATS:
        return promoted(x, dtype) * 2 ** promoted(other, dtype)
    return _shifted(x, other)


@row("frexp")
def _frexp(x: Value) -> tuple[Value, Value]:
    size, lifted = abs(cast(x, "float64")), _FRACTION_BITS * (x.dtype == np.float64)
    bias: Value | int = _BIAS - 1
    if lifted:  # so that no subnormal is left
        size, bias = ew.where(size < 1, size * 2.0**lifted, size), bias + lifted * cast(size < 1, "int64")
    field = ew.bitcast(size, "int64") >> _FRACTION_BITS & _EXPONENTS
    exponent = ew.where((size > 0) & (size < np.inf), field - bias, 0)
    return _shifted(x, -exponent), exponent
