"""Rows of the ops that combine the elements along some axes."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import TypeAlias

import numpy as np

from refimpl.exact.rounding import FORMATS
from refimpl.graph import Shape, Value, reductions
from refimpl.graph import elementwise as ew
from refimpl.graph.allowances import Limit
from refimpl.graph.dtypes import FLOATS, INTEGERS
from refimpl.graph.movement import full, reshape
from refimpl.graph.shapes import reduced
from refimpl.graph.values import allow
from refimpl.onnx.rows.elementwise import as_floats, cast
from refimpl.onnx.tables import Onnx, exports, imports

Axes: TypeAlias = Sequence[int] | int | None


def reduction(op_type: str, reduce: Callable[..., Value], op: str | None = None) -> None:
    """The import of a Reduce op as `reduce(x, axes, keepdims=)`, and the export of our `op`, if it is one."""

    @imports(op_type)
    def read(
        x: Value, *, keepdims: int, axes: list[int] | None = None, noop_with_empty_axes: int = 0
    ) -> Value:
        return reduce(x, axes or (() if noop_with_empty_axes else None), keepdims=bool(keepdims))

    def write(x: Value, *, axis: Shape, keepdims: bool) -> Onnx | Value:
        if op in ("max", "min") and x.size == 0 and x.dtype in INTEGERS:  # a wider dtype has other extremes
            extreme = np.iinfo(x.dtype).min if op == "max" else np.iinfo(x.dtype).max
            return full(reduced(x.shape, axis, keepdims), extreme, x.dtype)
        return Onnx(op_type, axes=axis or None, keepdims=keepdims, noop_with_empty_axes=not axis)

    if op is not None:
        exports(op)(write)


def _room(x: Value) -> float:
    """How large each of so many terms may be, if other backends' plain sum of them is to fit x's dtype."""
    return (FORMATS[x.dtype].greatest if x.dtype in FLOATS else np.iinfo(x.dtype).max) / max(x.size, 1)


def _mean(x: Value, axes: Axes, *, keepdims: bool) -> Value:
    """Integers are truncated. Their quotients and remainders are added apart, so that no sum wraps."""
    if x.dtype in FLOATS:
        return reductions.mean(x, axes, keepdims=keepdims)
    wide, total = cast(x, "int64"), functools.partial(reductions.sum, axis=axes, keepdims=keepdims)
    count = x.size // max(total(wide).size, 1)
    unwrapped = Limit(_room(x), operand=0)
    if x.dtype.itemsize < 8:
        return cast(total(allow(wide, unwrapped)) / count, x.dtype)
    rest = total(allow(ew.fmod(x, count), unwrapped))
    below = total(x / count) + (rest - rest % count) / count
    return below + ew.astype((below < 0) & (rest % count > 0), x.dtype)


def squarable(x: Value, axes: Axes) -> tuple[Value, Value | None]:
    """x in float64, where its squares neither overflow nor vanish, and the factor that this took, if any."""
    if x.dtype != "float64":
        return cast(x, "float64"), None
    unscaled = Limit(math.sqrt(_room(x)), math.sqrt(FORMATS[x.dtype].tiny))  # others square x as it is
    top, one = reductions.max(allow(abs(x), unscaled), axes, keepdims=True), full((), 1, x.dtype)
    factor = ew.where(top > 2.0**400, 2.0**-600, ew.where(top < 2.0**-400, 2.0**600, one))
    return x * factor, factor


def _l2(x: Value, axes: Axes, *, keepdims: bool) -> Value:
    wide, factor = squarable(x, axes)
    norm = ew.sqrt(reductions.sum(wide * wide, axes, keepdims=keepdims))
    if x.dtype in FLOATS:
        return cast(norm if factor is None else norm / reshape(factor, norm.shape), x.dtype)
    allow(wide, Limit(math.sqrt(_room(x)), operand=0))
    # The root in floats may be 1 off. Its square's error is small, so wrapping integers give that exactly.
    whole, root = cast(x, "int64"), ew.astype(norm, "int64")
    error = reductions.sum(whole * whole, axes, keepdims=keepdims) - root * root
    root += ew.astype(error > 2 * root, "int64") - ew.astype(error < 0, "int64")
    fits = norm < min(2.0**54, np.iinfo(x.dtype).max)
    return ew.where(fits, cast(root, x.dtype), ew.astype(norm, x.dtype))


def _log_sum(x: Value, axes: Axes, *, keepdims: bool) -> Value:
    return cast(ew.log(reductions.sum(as_floats(x), axes, keepdims=keepdims)), x.dtype)


reduction("ReduceSum", reductions.sum, "sum")
reduction("ReduceMean", _mean, "mean")
reduction("ReduceMax", reductions.max, "max")
reduction("ReduceMin", reductions.min, "min")
reduction("ReduceL1", lambda x, axes, keepdims: reductions.sum(abs(x), axes, keepdims=keepdims))
reduction("ReduceL2", _l2)
reduction("ReduceSumSquare", lambda x, axes, keepdims: reductions.sum(x * x, axes, keepdims=keepdims))
reduction("ReduceLogSum", _log_sum)
