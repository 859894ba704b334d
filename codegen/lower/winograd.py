"""Winograd's convolution for kernels of 3 along each axis, which takes fewer products and rounds more.

Along an axis, F(m, 3) gives a tile of m results from m + 2 products, in place of 3 m. Tiles of the input and
the kernels are transformed to values at m + 2 points. Each point is a matrix product over the channels, and a
third transform gives the results. Every transform is a stage for each axis.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from codegen.ir import build, index
from codegen.ir.combiners import Fold
from codegen.ir.expr import Buffer, Expr
from codegen.lower.contractions import paths_of
from codegen.lower.lowering import At, Lowering, counters, lowers, spliced, type_of, working_type
from codegen.lower.windows import space_names
from refimpl.graph import Node

# Costs, in products of one channel and one filter. They are estimates, which choose the tile.
STREAMING = 8  # a weight, which comes from memory
TRANSFORMING, FEW = 10, 16  # one channel or filter at a point. Fewer than a vector's cost as much
Transform = Callable[..., Sequence[Any]]  # linear, of expressions or of arrays


class _Transforms(NamedTuple):
    input: Transform
    kernel: Transform
    output: Transform


_BY_TILE = {
    2: _Transforms(  # at 0, 1, -1 and infinity
        lambda a, b, c, d: (a - c, b + c, c - b, b - d),
        lambda a, b, c: (a, (a + c + b) / 2, (a + c - b) / 2, c),
        lambda a, b, c, d: (a + b + c, b - c - d),
    ),
    4: _Transforms(  # at 0, 1, -1, 2, -2 and infinity
        lambda a, b, c, d, e, f: (
            4 * (a - c) + (e - c),
            (e - 4 * c) + (d - 4 * b),
            (e - 4 * c) - (d - 4 * b),
            (e - c) + 2 * (d - b),
            (e - c) - 2 * (d - b),
            (f - d) - 4 * (d - b),
        ),
        lambda a, b, c: (
            a / 4,
            (a + c + b) / -6,
            (a + c - b) / -6,
            (a + 4 * c + 2 * b) / 24,
            (a + 4 * c - 2 * b) / 24,
            c,
        ),
        lambda a, b, c, d, e, f: (
            a + (b + c) + (d + e),
            (b - c) + 2 * (d - e),
            (b + c) + 4 * (d + e),
            (b - c) + 8 * (d - e) + f,
        ),
    ),
}


def _applies(node: Node) -> bool:
    x, weight = node.inputs[:2]
    is_dense = {*node.attrs["stride"], *node.attrs["dilation"], node.attrs["groups"]} == {1}
    has_work = x.size > 0 and node.outputs[0].size > 0
    return type_of(x).is_float and is_dense and has_work and set(weight.shape[2:]) == {3} and x.ndim <= 5


def _cost(node: Node, size: int) -> int:
    (batch, filters, *space), channels = node.outputs[0].shape, node.inputs[0].shape[1]
    tiles = batch * math.prod(-(-each // size) for each in space)
    transforms = TRANSFORMING * tiles * (max(channels, FEW) + max(filters, FEW))
    return int((size + 2) ** len(space)) * (channels * filters * (tiles + STREAMING) + transforms)


def tile_size(node: Node) -> int:
    return min(_BY_TILE, key=lambda size: _cost(node, size))


def _pays(node: Node) -> bool:
    weight, result = node.inputs[1], node.outputs[0]
    direct = weight.size * (result.size // result.shape[1] + STREAMING)
    return weight.data is not None and _cost(node, tile_size(node)) < direct


def _picked(values: Sequence[Expr], at: Expr) -> Expr:
    """values[at]. Once that loop is unrolled nothing is chosen, and its trips share their work."""
    picked = values[-1]
    for number in reversed(range(len(values) - 1)):
        picked = build.select(at <= number, values[number], picked)
    return picked


def _along(read: Callable[[At], Expr], axis: int, transform: Transform, count: int) -> Callable[[At], Expr]:
    """The formula of a transform along one axis, on which there are `count` elements to read."""

    def element(at: At) -> Expr:
        return _picked(transform(*(read(spliced(at, axis, index.number(k))) for k in range(count))), at[axis])

    return element


def _stored(
    to: Lowering, role: str, loops: dict[str, int], formula: Callable[[At], Expr], order: Sequence[int] = ()
) -> Buffer:
    """A map into a temporary. That has an order, which keeps it from being inlined."""
    buffer = replace(to.temporary(role, [*loops.values()]), order=tuple(order or range(len(loops))))
    to.map(buffer, formula, [*loops])
    return buffer


def _kernels(to: Lowering, size: int) -> Buffer:
    """The transformed weights, by point, channel and filter. Constant ones are made now, in float64."""
    weight, transform, rank = to.inputs[1], _BY_TILE[size].kernel, to.result.ndim - 2
    if weight.data is not None:
        data = np.ascontiguousarray(weight.data.transpose(*range(2, 2 + rank), 1, 0), np.float64)
        with np.errstate(all="ignore"):
            for axis in range(rank):
                data = np.stack(transform(*np.moveaxis(data, axis, 0)), axis)
            return to.constant("kernels", data.astype(working_type(weight).dtype))
    names = space_names("p", rank)
    loops = dict.fromkeys(names, 3) | {"c": weight.shape[1], "f": weight.shape[0]}

    def taps(at: At) -> Expr:
        return to.read(weight, [at[-1], at[-2], *at[:-2]])

    buffer = _stored(to, "taps", loops, taps)
    for axis, name in enumerate(names):
        loops[name] = size + 2
        buffer = _stored(to, f"kernels_{name[1:]}", loops, _along(buffer.__getitem__, axis, transform, 3))
    return buffer


@lowers(
    "conv", strategy="winograd", applies=_applies, pays=_pays, relaxation="fast-conv", on_cpu=-1, on_gpu=-1
)
def _winograd(to: Lowering) -> None:
    """Winograd's F(4, 3) or F(2, 3) along each axis, for kernels of 3 with no stride, dilation or groups.

    It rounds more than a sum does, so it is never the default, and the kernel's profile gains `fast-conv`.
    """
    (x, _, *bias), paths, size = to.inputs, paths_of(to.node), tile_size(to.node)
    (batch, filters, *space), rank, transforms = to.result.shape, len(paths), _BY_TILE[size]
    names, first = space_names("p", rank), 1 + rank  # the points' axes, and where they start
    tiles = {"n": batch} | {
        name: -(-n // size) for name, n in zip(space_names("t", rank), space, strict=True)
    }
    tiles |= dict.fromkeys(names, size + 2)
    by_point = (*range(first, first + rank), *range(first), first + rank)

    def pixel(at: At) -> Expr:
        place = [size * at[1 + axis] + at[first + axis] - path.before for axis, path in enumerate(paths)]
        value = to.raw(x, [at[0], at[-1], *place])
        return build.widened(
            build.guarded(value, index.within(place, x.shape[2:]), build.const(0, value.type))
        )

    kernels = _kernels(to, size)
    read: Callable[[At], Expr] = pixel
    for axis, name in enumerate(names):
        formula, order = _along(read, first + axis, transforms.input, size + 2), by_point * (axis == rank - 1)
        read = _stored(to, f"input_{name[1:]}", tiles | {"c": x.shape[1]}, formula, order).__getitem__

    loops = tiles | {"f": filters}
    products = replace(to.temporary("products", [*loops.values()]), order=by_point)
    spatial = to.loops(products, products.shape, [*loops])
    depth = to.loops(products, x.shape[1:2], "c", "reduce")
    *place, f, c = counters(spatial + depth)
    term = read((*place, c)) * kernels[(*place[first:], c, f)]
    to.reduce(products, spatial + depth, [*place, f], Fold("add"), [term])

    read = products.__getitem__
    for axis, name in enumerate(names[:-1]):
        loops[name], formula = size, _along(read, first + axis, transforms.output, size + 2)
        read = _stored(to, f"output_{name[1:]}", loops, formula).__getitem__

    def result(at: At) -> Expr:
        n, f, *place = at
        last = _along(read, first + rank - 1, transforms.output, size + 2)
        total = last((n, *(each // size for each in place), *(each % size for each in place), f))
        return total + to.read(bias[0], [f]) if bias else total

    to.map(to.result, result, ["n", "f", *space_names("o", rank)])
