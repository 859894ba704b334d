"""Rows of the ops that exporters wrote before ONNX had its own."""

from refimpl.graph import Value, indexing
from refimpl.graph.dtypes import as_dtype
from refimpl.graph.movement import expand_dims
from refimpl.onnx.extensions import standard
from refimpl.onnx.rows.elementwise import cast
from refimpl.onnx.rows.microsoft.operands import microsoft, need_dtype


@microsoft("GridSample")
def _grid_sample(
    x: Value, grid: Value, *, mode: str = "bilinear", padding_mode: str = "zeros", align_corners: int = 0
) -> Value:
    settings = {"mode": mode.removeprefix("bi"), "padding_mode": padding_mode, "align_corners": align_corners}
    y: Value = standard("GridSample", x, grid, **settings)
    return y


@microsoft("GatherND")
def _gather_nd(x: Value, indices: Value) -> Value:
    return indexing.gather_nd(x, indices)


@microsoft("ExpandDims")
def _expand_dims(x: Value, axis: int) -> Value:
    return expand_dims(x, axis)


@microsoft("Trilu")
def _trilu(x: Value, k: Value | None = None, *, upper: int = 1) -> Value:
    y: Value = standard("Trilu", x, k, upper=upper)
    return y


@microsoft("MatMulInteger16")
def _integer_matmul(a: Value, b: Value) -> Value:
    for x in (a, b):
        need_dtype(x, "operands", (as_dtype("int16"), as_dtype("uint16")))
    wide = "uint32" if a.dtype == b.dtype == "uint16" else "int32"
    return cast(a, wide) @ cast(b, wide)
