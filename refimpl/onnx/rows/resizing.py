"""Rows of Resize and Upsample."""

from typing import Any

import numpy as np

from refimpl.graph import Value
from refimpl.graph.dtypes import INTEGERS
from refimpl.graph.elementwise import astype, round
from refimpl.graph.resizing import resize
from refimpl.onnx.tables import Onnx, exports, imports


def _resized(x: Value, *, mode: str, **settings: Any) -> Value:
    """Integers are interpolated in float64, then rounded and saturated."""
    if x.dtype in INTEGERS and mode != "nearest":
        return astype(round(resize(astype(x, "float64"), mode=mode, **settings)), x.dtype)
    return resize(x, mode=mode, **settings)


@imports("Upsample")
@imports("Resize")
def _upsample(x: Value, *, scales: list[float], mode: str) -> Value:
    """Before opset 11 places are asymmetric. "nearest" rounds them up where it shrinks, and else down."""
    if mode == "nearest" and min(scales, default=1) < 1:
        x = resize(x, scales=[min(each, 1) for each in scales], coordinates="asymmetric", rounding="ceil")
        scales = [max(each, 1) for each in scales]
    mode = "linear" if mode == "bilinear" else mode
    return _resized(x, scales=scales, mode=mode, coordinates="asymmetric", rounding="floor")


@imports("Resize", since=11)
def _resize(
    x: Value,
    *,
    mode: str,
    coordinate_transformation_mode: str,
    nearest_mode: str,
    cubic_coeff_a: float,
    exclude_outside: int,
    extrapolation_value: float,
    roi: list[float] | None = None,
    scales: list[float] | None = None,
    sizes: list[int] | None = None,
    axes: list[int] | None = None,
    antialias: int = 0,
    keep_aspect_ratio_policy: str = "stretch",
) -> Value:
    return _resized(
        x,
        sizes=sizes or None,
        scales=scales or None,
        axes=axes,
        mode=mode,
        coordinates=coordinate_transformation_mode,
        rounding=nearest_mode,
        keep_aspect=keep_aspect_ratio_policy,
        antialias=antialias,
        exclude_outside=exclude_outside,
        cubic_a=cubic_coeff_a,
        roi=roi or None,
        fill=extrapolation_value,
    )


@exports("resize")
def _write_resize(x: Value, **attrs: Any) -> Onnx:
    return Onnx(
        "Resize",
        **{key: np.float32(attrs[key]) for key in ("roi", "scales") if attrs[key]},
        **{key: attrs[key] for key in ("sizes", "mode", "antialias", "exclude_outside")},
        axes=None if attrs["axes"] == tuple(range(x.ndim)) else attrs["axes"],
        coordinate_transformation_mode=attrs["coordinates"],
        keep_aspect_ratio_policy=attrs["keep_aspect"],
        cubic_coeff_a=attrs["cubic_a"],
        extrapolation_value=attrs["fill"],
    )
