"""Rows of the pools, and ONNX's spelling of a sliding window."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from refimpl.errors import Error
from refimpl.graph import Shape, Value, constant, movement, reductions, windows
from refimpl.graph.dtypes import FLOATS
from refimpl.graph.elementwise import maximum
from refimpl.graph.shapes import as_ints
from refimpl.graph.signatures import as_choice
from refimpl.onnx.rows.padding import pad_axis
from refimpl.onnx.tables import Onnx, exports, imports

Sizes = list[int] | None


def read_window(
    x: Value, kernel: Sequence[int], auto_pad: str, pads: Sizes, strides: Sizes, dilations: Sizes
) -> dict[str, Any]:
    """Our `stride`, `padding` and `dilation`, with `auto_pad` worked out."""
    rank = windows.spatial_rank(x)
    kernel = as_ints(kernel, "the kernel's shape", least=1, count=rank)
    stride = as_ints(strides or 1, "strides", least=1, count=rank)
    dilation = as_ints(dilations or 1, "dilations", least=1, count=rank)
    padding = as_ints(pads or 0, "pads", least=0, count=2 * rank)
    mode = as_choice(auto_pad or "NOTSET", "auto_pad", ["NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"])
    if mode != "NOTSET" and any(padding):
        raise Error(f"it sets both auto_pad={mode} and pads={pads}. Keep one of them.")
    if mode.startswith("SAME"):
        totals = [
            max((size - 1) // step * step + (length - 1) * gap + 1 - size, 0)
            for size, length, step, gap in zip(x.shape[2:], kernel, stride, dilation, strict=True)
        ]
        less, more = [total // 2 for total in totals], [total - total // 2 for total in totals]
        padding = (*less, *more) if mode == "SAME_UPPER" else (*more, *less)
    return {"stride": stride, "padding": padding, "dilation": dilation}


def write_window(stride: Shape, padding: Shape, dilation: Shape) -> dict[str, Shape | None]:
    return {
        "strides": stride if max(stride) > 1 else None,
        "pads": padding if any(padding) else None,
        "dilations": dilation if max(dilation) > 1 else None,
    }


@imports("MaxPool", ignoring=["storage_order"])  # which is that of the indices
def _max_pool(
    x: Value,
    *,
    kernel_shape: list[int],
    auto_pad: str,
    pads: Sizes = None,
    strides: Sizes = None,
    dilations: Sizes = None,
    ceil_mode: int = 0,
) -> Value:
    window = read_window(x, kernel_shape, auto_pad, pads, strides, dilations)
    return windows.max_pool(x, kernel_shape, **window, ceil_mode=_ceils(ceil_mode, auto_pad))


@imports("AveragePool")
def _average_pool(
    x: Value,
    *,
    kernel_shape: list[int],
    auto_pad: str,
    count_include_pad: int,
    pads: Sizes = None,
    strides: Sizes = None,
    dilations: Sizes = None,
    ceil_mode: int = 0,
) -> Value:
    window = read_window(x, kernel_shape, auto_pad, pads, strides, dilations)
    window |= {"ceil_mode": _ceils(ceil_mode, auto_pad), "count_include_pad": count_include_pad}
    return windows.avg_pool(x, kernel_shape, **window)


def _ceils(ceil_mode: int, auto_pad: str) -> bool:
    """With `auto_pad`, the specification's formulas give the same size in both modes."""
    return bool(ceil_mode) and auto_pad in ("", "NOTSET")


def _space(x: Value) -> range:
    return range(2, 2 + windows.spatial_rank(x))


imports("GlobalAveragePool")(lambda x: reductions.mean(x, _space(x), keepdims=True))
imports("GlobalMaxPool")(lambda x: reductions.max(x, _space(x), keepdims=True))


@exports("avg_pool")
def _write_avg_pool(
    x: Value, *, kernel: Shape, ceil_mode: bool, count_include_pad: bool, **window: Shape
) -> Onnx:
    settings = {"ceil_mode": ceil_mode, "count_include_pad": count_include_pad}
    return Onnx("AveragePool", kernel_shape=kernel, **write_window(**window), **settings)


@exports("max_pool")
def _write_max_pool(x: Value, *, kernel: Shape, ceil_mode: bool, **window: Shape) -> Onnx | Value:
    if x.dtype in FLOATS or x.dtype.itemsize == 1:
        return Onnx("MaxPool", kernel_shape=kernel, **write_window(**window), ceil_mode=ceil_mode)
    # MaxPool lacks the wider integers. Along each axis in turn: pad, and take the maximum of shifted slices.
    counts, _ = windows.slide(x, kernel, **window, ceil_mode=ceil_mode)
    for at, count in enumerate(counts):
        axis, step, gap, before = at + 2, window["stride"][at], window["dilation"][at], window["padding"][at]
        reach = (count - 1) * step + 1
        after = max(reach + (kernel[at] - 1) * gap - before - x.shape[axis], 0)
        padded = pad_axis(x, axis, before, after, constant(np.iinfo(x.dtype).min, x.dtype))
        starts = range(0, kernel[at] * gap, gap)
        x = functools.reduce(maximum, (movement.slice(padded, [n], [n + reach], step, axis) for n in starts))
    return x
