"""Rows of the ops that move elements without changing them."""

import itertools
import math
from collections.abc import Sequence

from refimpl.errors import Error
from refimpl.graph import Shape, Value, constant
from refimpl.graph import movement as mv
from refimpl.graph.allowances import UnitAxes
from refimpl.graph.shapes import as_axes, as_axis, as_int, as_ints, as_shape, broadcast
from refimpl.graph.signatures import as_choice
from refimpl.graph.values import allow, described
from refimpl.onnx.tables import Onnx, exports, imports, same

same("Identity", "identity")
imports("OptionalGetElement")(lambda x: mv.identity(x))  # of a plain tensor, as no other value is optional
imports("OptionalHasElement")(lambda x=None: constant(x is not None))
same("Gather", "take", axis="axis")


@imports("Reshape")
def _reshape(x: Value, *, shape: list[int], allowzero: int = 0) -> Value:
    if not allowzero:
        if 0 in shape[x.ndim :]:
            raise Error(f"a 0 in {shape} copies a dimension that is not there: {described(x)}.")
        shape = [size or x.shape[axis] for axis, size in enumerate(shape)]
    return mv.reshape(x, shape)


exports("reshape")(lambda x, *, shape: Onnx("Reshape", shape=shape, allowzero=0 in shape))


@imports("Flatten")
def flatten(x: Value, *, axis: int) -> Value:
    axis = axis if axis == x.ndim else as_axis(axis, x.ndim)
    return mv.reshape(x, (math.prod(x.shape[:axis]), math.prod(x.shape[axis:])))


@imports("Squeeze")
def _squeeze(x: Value, *, axes: list[int] | None = None) -> Value:
    """An empty list names no axis, to ONNX's reference. To ONNX Runtime it is no list, and so means all."""
    y = mv.squeeze(x, [at for at, size in enumerate(x.shape) if size == 1] if axes is None else axes)
    return allow(y, UnitAxes()) if axes == [] and 1 in x.shape else y


@imports("Unsqueeze")
def _unsqueeze(x: Value, *, axes: list[int]) -> Value:
    return mv.expand_dims(x, axes)


imports("Transpose")(lambda x, *, perm=None: mv.permute_dims(x, perm))
exports("permute_dims")(lambda x, *, axes: Onnx("Transpose", perm=axes or None))

imports("Concat")(lambda *parts, axis: mv.concat(parts, axis))
exports("concat")(lambda *parts, axis: Onnx("Concat", axis=axis))


@imports("Expand")
def _expand(x: Value, *, shape: list[int]) -> Value:
    """Unlike `broadcast_to`, it lets the shape broadcast too."""
    return mv.broadcast_to(x, broadcast(x.shape, as_shape(shape)) or shape)


exports("broadcast_to")(lambda x, *, shape: Onnx("Expand", shape=shape))


@imports("Slice")
def _slice(
    x: Value,
    *,
    starts: list[int],
    ends: list[int],
    axes: list[int] | None = None,
    steps: list[int] | None = None,
) -> Value:
    """As in Python, except that a start before the first element is the first, going backwards too."""
    places = as_axes(as_ints(range(len(starts)) if axes is None else axes, "axes", count=len(starts)), x.ndim)
    starts = [max(start, -x.shape[axis]) for start, axis in zip(starts, places, strict=True)]
    return mv.slice(x, starts, ends, 1 if steps is None else steps, places)


@exports("slice")
def _write_slice(x: Value, *, starts: Shape, stops: Sequence[int | None], steps: Shape) -> Onnx | Value:
    ends = [-size - 1 if stop is None else stop for stop, size in zip(stops, x.shape, strict=True)]
    axes = [at for at, size in enumerate(x.shape) if (starts[at], ends[at], steps[at]) != (0, size, 1)]
    if not axes:
        return mv.identity(x)
    strides = [steps[at] for at in axes] if set(steps) != {1} else None
    firsts, lasts = [starts[at] for at in axes], [ends[at] for at in axes]
    return Onnx("Slice", starts=firsts, ends=lasts, axes=axes, steps=strides)


@imports("Split")
def _split(
    x: Value, *, axis: int, outputs: int, split: list[int] | None = None, num_outputs: int | None = None
) -> list[Value]:
    size = x.shape[as_axis(axis, x.ndim)]
    if split is None and num_outputs is not None:
        part = -(-size // outputs)
        split = [part] * (outputs - 1) + [size - part * (outputs - 1)]
    split = split or [size // outputs] * outputs
    if sum(split) != size or min(split) < 0 or len(split) != outputs or num_outputs not in (None, outputs):
        raise Error(f"{outputs} outputs of sizes {split} do not divide axis {axis}: {described(x)}.")
    edges = itertools.pairwise([0, *itertools.accumulate(split)])
    return [mv.slice(x, [start], [stop], axes=axis) for start, stop in edges]


@imports("Tile")
def _tile(x: Value, *, repeats: list[int]) -> Value:
    return mv.tile(x, as_ints(repeats, "repeats", count=x.ndim))


def _image(x: Value, blocksize: int) -> Shape:
    as_int(blocksize, "blocksize", least=1)
    return as_ints(x.shape, "the operand's shape", count=4)


@imports("DepthToSpace")
def _depth_to_space(x: Value, *, blocksize: int, mode: str = "DCR") -> Value:
    (n, c, h, w), b = _image(x, blocksize), blocksize
    if as_choice(mode, "mode", ["DCR", "CRD"]) == "DCR":
        moved = mv.permute_dims(mv.reshape(x, (n, b, b, c // b**2, h, w)), (0, 3, 4, 1, 5, 2))
    else:
        moved = mv.permute_dims(mv.reshape(x, (n, c // b**2, b, b, h, w)), (0, 1, 4, 2, 5, 3))
    return mv.reshape(moved, (n, c // b**2, h * b, w * b))


@imports("SpaceToDepth")
def _space_to_depth(x: Value, *, blocksize: int, mode: str = "DCR") -> Value:
    (n, c, h, w), b = _image(x, blocksize), blocksize
    order = (0, 3, 5, 1, 2, 4) if as_choice(mode, "mode", ["DCR", "CRD"]) == "DCR" else (0, 1, 3, 5, 2, 4)
    moved = mv.permute_dims(mv.reshape(x, (n, c, h // b, b, w // b, b)), order)
    return mv.reshape(moved, (n, c * b**2, h // b, w // b))
