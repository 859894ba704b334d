"""Rows of the ops that resample an image."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from refimpl.graph import Shape, Value
from refimpl.graph import movement as mv
from refimpl.graph.allowances import Doubt
from refimpl.graph.resizing import resize
from refimpl.graph.values import allow
from refimpl.onnx.rows.sampling import grid_sample
from refimpl.pytorch.promotion import widened
from refimpl.pytorch.table import row


def _nearest(centre: float) -> Callable[..., Value]:
    def build(x: Value, scale_factors: Sequence[float] | None, shape: Shape) -> Value:
        """PyTorch works out each place in float32, which decides the ties."""
        for axis in range(2, x.ndim):
            size, count = x.shape[axis], shape[axis]
            step = np.float32(1 / scale_factors[axis - 2] if scale_factors else size / count)
            picks = np.minimum(
                ((np.arange(count, dtype="float32") + centre) * step).astype("int64"), size - 1
            )
            if np.array_equal(picks, np.arange(size).repeat(count // size)):
                x = mv.repeat(x, count // size, axis) if count > size else x
            else:
                x = mv.take(x, picks, axis)
        return x

    return build


def _filtered(mode: str, antialias: bool = False) -> Callable[..., Value]:
    def build(x: Value, align_corners: bool, scale_factors: Sequence[float] | None, shape: Shape) -> Value:
        axes = [axis for axis in range(2, x.ndim) if x.shape[axis] != shape[axis]]
        if not axes:
            return x
        scales = [scale_factors[axis - 2] for axis in axes] if scale_factors and not align_corners else None
        steps = [(x.shape[axis] - align_corners) / max(shape[axis] - align_corners, 1) for axis in axes]
        exact = all(math.frexp(each)[0] == 0.5 for each in scales or steps) and mode == "linear"
        y = resize(
            x if exact else widened(x),
            None if scales else [shape[axis] for axis in axes],
            scales=scales,
            axes=axes,
            mode=mode,
            coordinates="align_corners" if align_corners else "half_pixel",
            antialias=antialias,
            exclude_outside=antialias,
            cubic_a=-0.5 if antialias else -0.75,
        )
        # A place is rounded three times, and moving it by 1 moves a result by up to 3 times the greatest
        # element. A cubic weight by Horner's rule has six roundings, of terms whose sizes add up to 36.
        units = sum(9 * x.shape[axis] + 6 * 36 * (mode == "cubic") for axis in axes)
        return y if exact else allow(y, Doubt(units, "greatest", operand=0))

    return build


for _rank, _linear in enumerate(["linear", "bilinear", "trilinear"], 1):
    row(f"upsample_nearest{_rank}d.vec", "output_size")(_nearest(0))
    row(f"_upsample_nearest_exact{_rank}d.vec", "output_size")(_nearest(0.5))
    row(f"upsample_{_linear}{_rank}d.vec", "output_size")(_filtered("linear"))
row("upsample_bicubic2d.vec", "output_size")(_filtered("cubic"))
row("_upsample_bilinear2d_aa.vec", "output_size")(_filtered("linear", antialias=True))
row("_upsample_bicubic2d_aa.vec", "output_size")(_filtered("cubic", antialias=True))


@row("grid_sampler grid_sampler_2d grid_sampler_3d")
def _grid_sample(
    x: Value, grid: Value, interpolation_mode: int, padding_mode: int, align_corners: bool
) -> Value:
    mode = ["linear", "nearest", "cubic"][interpolation_mode]
    outside = ["zeros", "border", "reflection"][padding_mode]
    return grid_sample(x, grid, mode=mode, padding_mode=outside, align_corners=align_corners)
