"""The ops that move elements without changing them."""

from collections.abc import Sequence

import numpy as np

from refimpl.errors import Error
from refimpl.graph import Array, Shape
from refimpl.ops.faults.elements import of_gather
from refimpl.ops.models import Selection
from refimpl.ops.records import Case, Given, define, fixed

MOVES = Selection()


def _slice(x: Array, starts: Shape, stops: Sequence[int | None], steps: Shape) -> Array:
    return np.asarray(x[tuple(map(slice, starts, stops, steps))])


def check_indices(indices: Array, axis: int, size: int) -> None:
    outside = (indices < -size) | (indices >= size)
    if outside.any():
        at = np.argwhere(outside)[0].tolist()
        legal = f"Use {-size} to {size - 1}." if size else "An empty axis has no elements."
        place = f" (at {at} of the indices)" if at else ""
        raise Error(
            f"index {indices[tuple(at)]}{place} is out of range for axis {axis} of size {size}. {legal}"
        )


def _take(x: Array, indices: Array, axis: int) -> Array:
    check_indices(indices, axis, x.shape[axis])
    return np.take(x, indices, axis)


define("identity", lambda x: x, MOVES, [Case("67", (67,)), Case("scalar", ()), Case("constant", fixed(3, 7))])
define(
    "reshape",
    lambda x, shape: x.reshape(shape),
    MOVES,
    [
        Case("regroup", (6, 7, 2), shape=(4, -1, 3)),
        Case("flatten", (3, 17), shape=(-1,)),
        Case("to_scalar", (1, 1), shape=()),
        Case("empty", (0, 4), shape=(2, 0, 2)),
    ],
)
define(
    "permute_dims",
    lambda x, axes: x.transpose(axes),
    MOVES,
    [
        Case("matrix", (17, 67)),
        Case("heads", (2, 7, 3, 5), axes=(0, 2, 1, 3)),
        Case("rotate", (3, 7, 17), axes=(2, 0, 1)),
        Case("scalar", ()),
        Case("empty", (0, 3)),
    ],
)
define(
    "broadcast_to",
    lambda x, shape: np.broadcast_to(x, shape),
    MOVES,
    [
        Case("rows", (17,), shape=(3, 17)),
        Case("middle", (2, 1, 7), shape=(3, 2, 5, 7)),
        Case("columns", (7, 1), shape=(7, 17)),
        Case("scalar_constant", fixed(), shape=(67,)),
        Case("empty", (1, 3), shape=(0, 3)),
    ],
)
define(
    "slice",
    _slice,
    MOVES,
    [
        Case("box", (7, 67), starts=(1, 3), stops=(6, -2)),
        Case("strided", (3, 67), starts=(2,), stops=(None,), steps=3, axes=1),
        Case("reversed", (7, 17), starts=(None, -2), stops=(None, 1), steps=(-1, -2)),
        Case("empty", (3, 7), starts=(2,), stops=(1,)),
    ],
)
define(
    "concat",
    lambda *parts, axis: np.concatenate(parts, axis),
    MOVES,
    [
        Case("last", (3, 7), (3, 17), (3, 1), axis=-1),
        Case("first_constant", (2, 17), fixed(3, 17)),
        Case("empty_part", (2, 0, 7), (2, 3, 7), axis=1),
        Case("single", (7,)),
        Case("empty", (0, 2), (0, 3), axis=1),
    ],
)
define(
    "take",
    _take,
    Selection(selectors=(1,)),
    [
        Case("rows", (11, 17), Given((2, 7), "int64")),
        Case("last_int32", (3, 67), Given((17,), "int32"), axis=-1),
        Case("constant_table", fixed(19, 7), Given((17,), "int64")),
        Case("constant_indices", (2, 7, 5), fixed(4, dtype="int64"), axis=1),
        Case("scalar_index", (7,), Given((), "int64")),
        Case("empty", (3, 7), Given((0,), "int64")),
    ],
    faults=of_gather,
    indexes=lambda node: {1: node.inputs[0].shape[node.attrs["axis"]]},
)
