"""Strategies for convolutions of bytes, whose sums are exact."""

import math
from collections.abc import Sequence

import numpy as np

from codegen.ir import build, index
from codegen.ir.combiners import Fold
from codegen.ir.expr import Buffer, Expr
from codegen.ir.types import FLOAT32, INT32, Type
from codegen.lower.contractions import conv_loops, paths_of
from codegen.lower.dot_products import MIN_COLUMNS, whole_steps
from codegen.lower.factors import SPREAD
from codegen.lower.lowering import At, Lowering, Tensor, counters, lowers, type_of
from codegen.lower.narrow_products import centring, held, window_sums
from codegen.lower.recoding import (
    ByteFactors,
    Recoded,
    byte_factors,
    laid_out,
    recoded,
    rescaled,
    with_weights,
    zeros_after,
)
from codegen.lower.windows import space_names, tapped
from refimpl.graph import Array, Node

_EXACT_IN_FLOAT32 = 2**24


def conv_factors(node: Node) -> ByteFactors | None:
    rank = node.inputs[0].ndim
    return byte_factors(node, tuple(range(-rank, 0)), tuple(range(1 - rank, 0)))


def _has_many_filters(node: Node) -> bool:
    return node.inputs[1].shape[0] >= MIN_COLUMNS * node.attrs["groups"] and bool(conv_factors(node))


def _totals(to: Lowering, type: Type = INT32) -> Buffer:
    return to.temporary("totals", to.result.shape, type)


def give(to: Lowering, totals: Buffer, found: ByteFactors) -> None:
    """A convolution's result is a float. A reader that wants the integer back then converts nothing."""
    scale = None if found.scales is None else (found.scales[0] * found.scales[1])[:, 0]

    def element(at: At) -> Expr:
        value = rescaled(to, totals[at], scale, at)
        return value + to.read(to.inputs[2], [at[1]]) if to.inputs[2:] else value

    to.map(to.result, element, ["n", "f", *space_names("o", to.result.ndim - 2)])


def padded_pixels(to: Lowering, x: Recoded, slack: Sequence[int]) -> Buffer:
    """By batch, group, channel and place, with the channels side by side. The padding stands for 0."""
    paths, channels = paths_of(to.node), to.inputs[1].shape[1]
    sizes = [path.before + path.size + path.after + more for path, more in zip(paths, slack, strict=True)]
    shape = [to.result.shape[0], to.attrs["groups"], channels, *sizes]
    pixels = laid_out(to, "pixels", shape, x.type, [0, 1, *range(3, len(shape)), 2])

    def element(at: At) -> Expr:
        n, g, c, *places = at
        inner = [place - path.before for place, path in zip(places, paths, strict=True)]
        source, inside = (n, channels * g + c, *inner), index.within(inner, [path.size for path in paths])
        padding = build.cast(x.zero(source), x.type) if x.zero else build.const(0, x.type)
        return build.select(index.inside(inside), build.speculated(x.element(source), inside), padding)

    to.map(pixels, element, ["n", "g", "c", *space_names("i", len(paths))])
    return pixels


def _filters(to: Lowering, weights: Recoded, lines: Sequence[int], run: int, whole: int) -> Tensor:
    """By filter, by line of a window, and by the `run` terms that lie side by side there."""
    filters, channels, *kernel = to.inputs[1].shape
    if weights.data is not None:
        data = np.moveaxis(weights.data, 1, -1).reshape(filters, *lines, run)
        return to.constant("weights", zeros_after(data, -1, whole))
    copy = laid_out(to, "weights", [filters, *lines, whole], weights.type)

    def element(at: At) -> Expr:
        f, *taps, term = at
        source = f, term % channels, *(*taps, term // channels)[: len(kernel)]
        return build.guarded(weights.element(source), (run - 1 - term,), build.const(0, weights.type))

    to.map(copy, element)
    return copy


def _filter_sums(to: Lowering, filters: Tensor, data: Array | None) -> Buffer:
    if data is not None:
        return to.constant("filter_sums", data.reshape(len(data), -1).sum(1, "int32"))
    sums = to.temporary("filter_sums", filters.shape[:1], INT32)
    loops = to.loops(sums, sums.shape) + to.loops(sums, filters.shape[1:], role="reduce")
    to.reduce(sums, loops, [loops[0].at], Fold("add"), [build.cast(to.raw(filters, counters(loops)), INT32)])
    return sums


@lowers("conv", strategy="dot_products", applies=_has_many_filters, on_cpu=4)
def _conv(to: Lowering) -> None:
    """Copies an input of bytes with its padding and with its channels last, for a CPU's instruction to read.

    One line of a window is then one run of terms, however few the channels are.
    """
    found, paths, (_, channels, *kernel) = conv_factors(to.node), paths_of(to.node), to.inputs[1].shape
    assert found
    instruction, weights = with_weights(to, found.pair[1])
    x, names = recoded(to, "input", found.pair[0], instruction.a.type), [*space_names("k", len(paths)), "c"]
    lines = kernel[: len(kernel) - (paths[-1].dilation == 1)]
    run = channels * math.prod(kernel[len(lines) :])
    whole = whole_steps(run, instruction)
    pixels = padded_pixels(to, x, [*[0] * (len(paths) - 1), -(-(whole - run) // channels)])
    filters = _filters(to, weights, lines, run, whole)

    spatial, (n, g, f, *places) = conv_loops(to)
    reduced = to.loops(
        to.result, [*lines, whole], [*names[: len(lines)], "_".join(names[len(lines) :])], "reduce"
    )
    *taps, term = counters(reduced)
    window = zip(paths, places, [*taps, index.number(0)], strict=False)
    *outer, column = (path.at(place, tap) + path.before for path, place, tap in window)
    pixel = pixels[n, g, term % channels, *outer, column + term // channels]
    at = (f, *[index.number(0)] * (len(paths) + 1))
    centred = centring(
        [each.zero and each.zero(at) for each in (x, weights)],
        lambda: window_sums(to, pixels)[n, g, *places],
        lambda: _filter_sums(to, filters, weights.data)[f],
        channels * math.prod(kernel),
    )
    terms = [build.cast(pixel, INT32) * build.cast(to.raw(filters, [f, *taps, term]), INT32)]
    to.reduce(totals := _totals(to), spatial + reduced, [n, f, *places], Fold("add"), terms, centred)
    give(to, totals, found)


def _is_unscaled(node: Node) -> bool:
    return (found := conv_factors(node)) is not None and found.scales is None


def _is_scaled(node: Node) -> bool:
    return (found := conv_factors(node)) is not None and found.scales is not None


@lowers("conv", strategy="whole_numbers", applies=_is_unscaled, on_cpu=3, on_gpu=1)
def _whole_numbers(to: Lowering) -> None:
    """Sums products of bytes one by one: in float32 if that is exact, and else in int32."""
    found, paths, shape = conv_factors(to.node), paths_of(to.node), to.inputs[1].shape
    assert found
    is_short = math.prod(shape[1:]) * SPREAD**2 <= _EXACT_IN_FLOAT32
    type = FLOAT32 if is_short else INT32
    x, weights = found.pair[0], recoded(to, "weights", found.pair[1], INT32)
    pixels: Tensor = held(to, "input", x.codes)
    if x.zero is not None:
        pixels = to.temporary("pixels", x.codes.shape, Type("int16"))
        to.map(pixels, recoded(to, "input", x, type_of(pixels)).element)
    spatial, (n, g, f, *places) = conv_loops(to)
    reduced = to.loops(to.result, shape[1:], ["c", *space_names("k", len(paths))], "reduce")
    c, *taps = counters(reduced)
    at, inside = tapped(paths, places, taps)
    pixel = build.guarded(to.raw(pixels, [n, shape[1] * g + c, *at]), inside, build.const(0, type_of(pixels)))
    if weights.data is None:
        weight = build.cast(weights.element((f, c, *taps)), type)
    else:
        weight = to.constant("weights", weights.data.astype(type.dtype))[f, c, *taps]
    totals, term = _totals(to, INT32 if found.scales is None else type), build.cast(pixel, type) * weight
    to.reduce(totals, spatial + reduced, [n, f, *places], Fold("add"), [term])
    give(to, totals, found)


@lowers("conv", strategy="scaled_whole_numbers", applies=_is_scaled, on_cpu=3)
def _scaled_whole_numbers(to: Lowering) -> None:
    """As `whole_numbers`, for dequantised bytes. It applies their scales to the sum."""
    _whole_numbers(to)
