"""Rows of the ops that combine the elements along some axes."""

from collections.abc import Callable

import numpy as np

from refimpl.graph import Shape, Value, reductions
from refimpl.graph import elementwise as ew
from refimpl.graph.dtypes import FLOATS, INTEGERS, UNSIGNED
from refimpl.graph.movement import full
from refimpl.graph.shapes import reduced
from refimpl.onnx.rows.elementwise import cast
from refimpl.onnx.tables import Onnx, exports, imports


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


def _mean(x: Value, axes: list[int] | None, *, keepdims: bool) -> Value:
    if x.dtype in FLOATS:
        return reductions.mean(x, axes, keepdims=keepdims)
    total = reductions.sum(cast(x, "uint64" if x.dtype in UNSIGNED else "int64"), axes, keepdims=keepdims)
    return cast(total / (x.size // max(total.size, 1)), x.dtype)


def _l2(x: Value, axes: list[int] | None, *, keepdims: bool) -> Value:
    wide = cast(x, "float64")  # so that the squares do not overflow
    return cast(ew.sqrt(reductions.sum(wide * wide, axes, keepdims=keepdims)), x.dtype)


reduction("ReduceSum", reductions.sum, "sum")
reduction("ReduceMean", _mean, "mean")
reduction("ReduceMax", reductions.max, "max")
reduction("ReduceMin", reductions.min, "min")
reduction("ReduceL1", lambda x, axes, keepdims: reductions.sum(abs(x), axes, keepdims=keepdims))
reduction("ReduceL2", _l2)
reduction("ReduceSumSquare", lambda x, axes, keepdims: reductions.sum(x * x, axes, keepdims=keepdims))
reduction("ReduceLogSum", lambda x, axes, keepdims: ew.log(reductions.sum(x, axes, keepdims=keepdims)))
