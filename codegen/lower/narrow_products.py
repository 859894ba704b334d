"""Strategies for products of bytes and of 16-bit floats, which put them in the form that instructions take.

Zero points are taken out of the sum, so that its terms are products of plain bytes:

    Σ (a - za)(b - zb)  =  Σ a b  -  zb Σ a  -  za (Σ b - terms × zb)

That holds in integers that wrap, too.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace

from codegen.ir import build, index
from codegen.ir.combiners import Fold
from codegen.ir.expr import Buffer, Expr
from codegen.ir.types import FLOAT32, INT32, Type
from codegen.lower.contractions import conv_loops, paths_of, product
from codegen.lower.factors import SPREAD, Factor, in_bytes, in_halves
from codegen.lower.lowering import At, Lowering, Tensor, counters, lowers, type_of, working_type
from codegen.lower.windows import Slide, space_names
from refimpl.graph import Node, Value

CHUNK_BYTES = 16  # that a GPU's thread copies at once
MIN_FILTERS, MIN_PIXELS, MIN_TERMS = 8, 16, 16  # of one group, to be worth a copy of the input


def held(to: Lowering, role: str, value: Value) -> Tensor:
    """A value of the program, or a constant that `factors` has made."""
    return value if value.data is None or to.tensors.has(value) else to.constant(role, value.data)


def _integer(to: Lowering, tensor: Tensor, at: Sequence[Expr]) -> Expr:
    return build.cast(to.raw(tensor, at), INT32)


def _zero(to: Lowering, role: str, factor: Factor, at: Sequence[Expr]) -> Expr | None:
    return None if factor.zero is None else _integer(to, held(to, role, factor.zero), at)


def _sums(to: Lowering, role: str, factor: Factor, axes: tuple[int, ...]) -> Buffer:
    """Of a factor's codes over some axes, which are kept."""
    codes = factor.codes
    if codes.data is not None:
        return to.constant(role, codes.data.sum(axes, "int32", keepdims=True))
    summed = [axis - codes.ndim in axes for axis in range(codes.ndim)]
    sums = to.temporary(
        role, [1 if is_summed else n for is_summed, n in zip(summed, codes.shape, strict=True)], INT32
    )
    spatial, reduced = (
        to.loops(sums, sums.shape),
        to.loops(sums, [codes.shape[x] for x in axes], role="reduce"),
    )
    along = iter(counters(reduced))
    at = [next(along) if is_summed else loop.at for is_summed, loop in zip(summed, spatial, strict=True)]
    to.reduce(sums, spatial + reduced, counters(spatial), Fold("add"), [_integer(to, codes, at)])
    return sums


def centring(
    zeros: Sequence[Expr | None], sum_a: Callable[[], Expr], sum_b: Callable[[], Expr], terms: int
) -> Callable[[Expr], Expr]:
    """From the sum of the codes' products to that of the factors'."""
    (za, zb), parts = zeros, []
    if zb is not None:
        parts.append(zb * sum_a())
    if za is not None:
        parts.append(za * (sum_b() if zb is None else sum_b() - zb * terms))

    def centred(total: Expr) -> Expr:
        for part in parts:
            total -= part
        return total

    return centred


def _bytes_of(node: Node, left: tuple[int, ...], right: tuple[int, ...]) -> tuple[Factor, Factor] | None:
    """Both factors, if a sum in int32 gives the node's result."""
    x, weight = node.inputs[:2]
    if min(x.ndim, weight.ndim) < 2 or (x.data is not None and weight.data is not None):
        return None
    terms, type = math.prod(weight.shape[axis] for axis in right), type_of(x)
    wraps = not type.is_float and type.bits <= INT32.bits
    if terms * (1 if wraps else SPREAD**2) > INT32.greatest:
        return None
    if x.data is not None and not in_bytes(weight, right):  # the cheaper test first
        return None
    a = in_bytes(x, left)
    b = a and in_bytes(weight, right)
    return (a, b) if a and b else None


def _is_widened(node: Node) -> bool:
    return type_of(node.inputs[0]).bits > 8 and _bytes_of(node, (-1,), (-2,)) is not None


@lowers("matmul", strategy="in_bytes", applies=_is_widened, on_gpu=1)
def _in_bytes(to: Lowering) -> None:
    """Multiplies the bytes that the operands were widened from, and then corrects for their zero points."""
    found = _bytes_of(to.node, (-1,), (-2,))
    assert found
    a, b = found

    def finish(left: At, right: At) -> Callable[[Expr], Expr]:
        return centring(
            [_zero(to, "left_zero", a, left), _zero(to, "right_zero", b, right)],
            lambda: to.raw(_sums(to, "row_sums", a, (-1,)), left),
            lambda: to.raw(_sums(to, "column_sums", b, (-2,)), right),
            a.codes.shape[-1],
        )

    product(to, held(to, "left", a.codes), held(to, "right", b.codes), INT32, finish)


def _conv_factors(node: Node) -> tuple[Factor, Factor] | None:
    x, weight = map(in_halves, node.inputs[:2])
    if x and weight:
        return (x, weight) if x.dtype == weight.dtype else None
    rank = node.inputs[0].ndim
    found = _bytes_of(node, tuple(range(-rank, 0)), tuple(range(1 - rank, 0)))
    return found if found and (found[0].zero is None or node.inputs[0].data is None) else None


def _gains_from_channels_last(node: Node) -> bool:
    """Not if it is a plain product of 16-bit floats already, whose rows of pixels move in whole chunks."""
    (x, weight, *_), (batch, filters, *space) = node.inputs, node.outputs[0].shape
    sizes = filters // node.attrs["groups"], batch * math.prod(space), math.prod(weight.shape[1:])
    if not x.size or any(a < b for a, b in zip(sizes, (MIN_FILTERS, MIN_PIXELS, MIN_TERMS), strict=True)):
        return False
    is_pointwise = all(x.kernel == x.stride == 1 and x.before == x.after == 0 for x in paths_of(node))
    is_plain = is_pointwise and in_halves(x) and 2 * math.prod(space) % CHUNK_BYTES == 0
    return not is_plain and _conv_factors(node) is not None


def _channels_last(to: Lowering, role: str, shape: Sequence[int], channel: int, type: Type) -> Buffer:
    others = [axis for axis in range(len(shape)) if axis != channel]
    return replace(to.temporary(role, shape, type), order=(*others, channel))


def _pixels(to: Lowering, x: Factor, channels: int) -> Buffer:
    """By batch, group, channel and place. The padding holds the zero point, and further channels hold 0."""
    paths, own, type = paths_of(to.node), to.inputs[1].shape[1], type_of(x.codes)
    sizes = [path.before + path.size + path.after for path in paths]
    pixels = _channels_last(to, "pixels", [x.codes.shape[0], to.attrs["groups"], channels, *sizes], 2, type)
    source, nothing = held(to, "input", x.codes), build.const(0, type)

    def element(at: At) -> Expr:
        n, g, c, *places = at
        inner = [place - path.before for place, path in zip(places, paths, strict=True)]
        inside, is_channel = index.within(inner, [path.size for path in paths]), (own - 1 - c,)
        value = build.guarded(to.raw(source, [n, own * g + c, *inner]), inside + is_channel, nothing)
        if x.zero is None:
            return value
        zero = build.cast(to.raw(x.zero, [index.number(0)] * x.zero.ndim), type)
        return build.select(
            index.inside(inside), value, build.select(index.inside(is_channel), zero, nothing)
        )

    to.map(pixels, element, ["n", "g", "c", *space_names("i", len(paths))])
    return pixels


def _filters(to: Lowering, weight: Factor, channels: int) -> Callable[[At], Expr]:
    """Weights that no input affects are left for `cache_read` to arrange at build time."""
    codes, type = weight.codes, type_of(weight.codes)
    source = held(to, "weights", codes)

    def element(at: At) -> Expr:
        return build.guarded(to.raw(source, at), (codes.shape[1] - 1 - at[1],), build.const(0, type))

    if source.name in to.tensors.fixed:
        return element
    filters = _channels_last(to, "filters", [codes.shape[0], channels, *codes.shape[2:]], 1, type)
    to.map(filters, element, ["f", "c", *space_names("k", codes.ndim - 2)])
    return filters.__getitem__


def _padded_at(paths: Sequence[Slide], places: Sequence[Expr], taps: Sequence[Expr]) -> list[Expr]:
    return [path.at(place, tap) + path.before for path, place, tap in zip(paths, places, taps, strict=True)]


def window_sums(to: Lowering, pixels: Buffer) -> Buffer:
    """Over each pixel's channels, and then over each window."""
    paths, (batch, groups, channels, *sizes) = paths_of(to.node), pixels.shape
    each = to.temporary("pixel_sums", [batch, groups, *sizes], INT32)
    outer = to.loops(each, each.shape, ["n", "g", *space_names("i", len(paths))])
    (c,), (n, g, *places) = to.loops(each, [channels], ["c"], "reduce"), counters(outer)
    to.reduce(each, [*outer, c], counters(outer), Fold("add"), [_integer(to, pixels, [n, g, c.at, *places])])

    sums = to.temporary("window_sums", [batch, groups, *to.result.shape[2:]], INT32)
    outer = to.loops(sums, sums.shape, ["n", "g", *space_names("o", len(paths))])
    taps = to.loops(sums, [path.kernel for path in paths], space_names("k", len(paths)), "reduce")
    n, g, *places = counters(outer)
    term = each[n, g, *_padded_at(paths, places, counters(taps))]
    to.reduce(sums, outer + taps, counters(outer), Fold("add"), [term])
    return sums


@lowers("conv", strategy="channels_last", applies=_gains_from_channels_last, on_gpu=2)
def _with_channels_last(to: Lowering) -> None:
    """Copies an input of 16-bit floats or bytes with its padding, and a pixel's channels side by side.

    The terms of a sum then lie in aligned runs of 16 bytes, as tensor cores want them.
    """
    found, paths, bias = _conv_factors(to.node), paths_of(to.node), to.inputs[2:]
    assert found
    (x, weight), (_, own, *kernel) = found, to.inputs[1].shape
    run, total = 8 * CHUNK_BYTES // type_of(x.codes).bits, FLOAT32 if type_of(x.codes).is_half else INT32
    channels = -(-own // run) * run
    pixels, filters = _pixels(to, x, channels), _filters(to, weight, channels)

    spatial, (n, g, f, *places) = conv_loops(to)
    reduced = to.loops(to.result, [*kernel, channels], [*space_names("k", len(paths)), "c"], "reduce")
    *taps, c = counters(reduced)
    at = (f, c, *taps)
    centred = centring(
        [_zero(to, "input_zero", x, at), _zero(to, "weights_zero", weight, at)],
        lambda: window_sums(to, pixels)[n, g, *places],
        lambda: to.raw(_sums(to, "filter_sums", weight, tuple(range(1 - len(at), 0))), at),
        own * math.prod(kernel),
    )

    def finish(value: Expr) -> Expr:
        value = build.cast(centred(value), working_type(to.result))
        return value + to.read(bias[0], [f]) if bias else value

    term = build.cast(pixels[n, g, c, *_padded_at(paths, places, taps)], total) * build.cast(
        filters(at), total
    )
    to.reduce(to.result, spatial + reduced, [n, f, *places], Fold("add"), [term], finish)
