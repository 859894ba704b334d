"""Sums of products: each is one reduction."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from codegen.ir import build
from codegen.ir.combiners import Fold
from codegen.ir.expr import Expr
from codegen.ir.stages import Loop
from codegen.ir.types import Type
from codegen.lower.elementwise import scaled
from codegen.lower.lowering import At, Lowering, Tensor, counters, lowers, type_of, working_type
from codegen.lower.windows import Slide, slides, space_names, tapped
from refimpl.graph import Node

Finish = Callable[[At, At], Callable[[Expr], Expr]]  # of a sum, given where its two factors are read


def product(to: Lowering, a: Tensor, b: Tensor, type: Type, finish: Finish = lambda *_: lambda x: x) -> None:
    """A matmul's result from two tensors of its operands' shapes, summed in a type."""
    has_rows, has_columns = len(a.shape) > 1, len(b.shape) > 1
    sides = ["i"] * has_rows + ["j"] * has_columns
    batches = to.result.ndim - len(sides)
    names = ["b"] if batches == 1 else [f"b{at}" for at in range(batches)]
    spatial = to.loops(to.result, to.result.shape, names + sides)
    inner = to.loops(to.result, a.shape[-1:], role="reduce")
    at, k = counters(spatial), inner[0].at
    left, right = (*at[: batches + has_rows], k), (*at[:batches], k, at[-1]) if has_columns else (k,)
    term = build.cast(to.raw(a, left), type) * build.cast(to.raw(b, right), type)
    to.reduce(to.result, spatial + inner, at, Fold("add"), [term], finish(left, right))


@lowers("matmul")
def _matmul(to: Lowering) -> None:
    product(to, to.inputs[0], to.inputs[1], working_type(to.inputs[0]))


@lowers("gemm")
def _gemm(to: Lowering) -> None:
    a, b, *c = to.inputs
    alpha, beta = to.attrs["alpha"], to.attrs["beta"]
    loops = to.loops(to.result, to.result.shape)
    loops += to.loops(to.result, [a.shape[not to.attrs["transpose_a"]]], role="reduce")
    i, j, k = counters(loops)
    left = to.read(a, (k, i) if to.attrs["transpose_a"] else (i, k))
    right = to.read(b, (j, k) if to.attrs["transpose_b"] else (k, j))

    def finish(total: Expr) -> Expr:
        product = scaled(alpha, total)
        return product + scaled(beta, to.read(c[0], (i, j))) if c and beta else product

    to.reduce(to.result, loops, (i, j), Fold("add"), [left * right], finish)


def conv_loops(to: Lowering) -> tuple[tuple[Loop, ...], At]:
    """The loops over a convolution's results, and in them the batch, the group, the filter and the place."""
    groups, (batch, filters, *space) = to.attrs["groups"], to.result.shape
    names = [*"ngf", *space_names("o", len(space))]
    loops = to.loops(to.result, [batch, groups, filters // groups, *space], names)
    n, g, f, *windows = counters(loops)
    return tuple(x for x in loops if groups > 1 or x.name != "g"), (n, g, f + filters // groups * g, *windows)


def _conv(to: Lowering, source: Tensor, paths: Sequence[Slide], skip_padding: bool = False) -> None:
    _, weight, *bias = to.inputs
    spatial, (n, g, f, *windows) = conv_loops(to)
    reduced = to.loops(to.result, weight.shape[1:], ["c", *space_names("k", len(paths))], "reduce")
    c, *taps = counters(reduced)
    at, guard = tapped(paths, windows, taps)
    pixel = to.raw(source, [n, weight.shape[1] * g + c, *at])
    if not skip_padding:
        pixel, guard = build.guarded(pixel, guard, build.const(0, pixel.type)), ()
    term = build.widened(pixel) * to.read(weight, [f, c, *taps])

    def finish(total: Expr) -> Expr:
        return total + to.read(bias[0], [f]) if bias else total

    to.reduce(to.result, spatial + reduced, [n, f, *windows], Fold("add"), [term], finish, guard)


def paths_of(node: Node) -> list[Slide]:
    return slides(node, node.inputs[1].shape[2:])


def _reuses_padding(node: Node) -> bool:
    return any(node.attrs["padding"]) and node.inputs[1].shape[0] > node.attrs["groups"]


def _may_skip_padding(node: Node) -> bool:
    weights = node.inputs[1].data
    return any(node.attrs["padding"]) and weights is not None and bool(np.isfinite(weights).all())


@lowers("conv")
def _direct(to: Lowering) -> None:
    """Tests for padding at every load."""
    _conv(to, to.inputs[0], paths_of(to.node))


@lowers("conv", strategy="padded", applies=_reuses_padding, on_cpu=1)
def _padded(to: Lowering) -> None:
    """Copies the input with its padding first, so that the sums need no tests."""
    x, paths = to.inputs[0], paths_of(to.node)
    sizes = [path.before + path.size + path.after for path in paths]
    padded = to.temporary("padded", [*x.shape[:2], *sizes], type_of(x))

    def element(at: At) -> Expr:
        shifts = [Slide(path.size, before=path.before) for path in paths]
        inner, guard = tapped(shifts, at[2:], build.typed(*[0] * len(paths)))
        return build.guarded(to.raw(x, [*at[:2], *inner]), guard, build.const(0, type_of(x)))

    to.map(padded, element, ["n", "c", *space_names("i", len(paths))])
    inside = zip(paths, sizes, strict=True)
    _conv(to, padded, [replace(path, size=size, before=0, after=0) for path, size in inside])


@lowers("conv", strategy="clipped", applies=_may_skip_padding, on_cpu=2)
def _clipped(to: Lowering) -> None:
    """Leaves out the products with padding. They are zeros only if the weights are known to be finite."""
    _conv(to, to.inputs[0], paths_of(to.node), skip_padding=True)
