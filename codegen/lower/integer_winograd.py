"""Winograd's convolution of 3 × 3 in integers, where it is exact.

A tile of m × m results comes from (m + 2)² products for each channel, in place of 9 m². The transforms are
scaled to whole numbers, and what they make of bytes fits 16 bits. So it suits a machine that multiplies bytes
in 16 bits anyway. The sums wrap in 32 bits, and dividing out the scale leaves all the bits that a result has.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from codegen.ir import build, index
from codegen.ir.combiners import Fold
from codegen.ir.expr import Buffer, Expr
from codegen.ir.types import INT32, Type
from codegen.lower.byte_convolutions import conv_factors, give, padded_pixels
from codegen.lower.contractions import paths_of
from codegen.lower.factors import SPREAD
from codegen.lower.lowering import At, Lowering, counters, lowers, spliced
from codegen.lower.recoding import centred_data, laid_out, recoded
from refimpl.graph import Array, Node

_I16 = Type("int16")
# Costs, in products of one channel and one filter.
STREAMING = 7  # a transformed weight, which comes from memory
INPUT, OUTPUT = 6, 16  # transforming one element before the products, and one after them
Transform = Callable[[Sequence[Expr]], Sequence[Expr]]


class _Method(NamedTuple):
    """Along one axis, `outputs(inputs(x) × (weights @ w))` is `scale` times `size` results."""

    size: int
    inputs: Transform
    weights: tuple[tuple[int, int, int], ...]
    outputs: Transform
    scale: int

    @property
    def shift(self) -> int:
        """The bits that the scales of two axes push out of a sum."""
        return 2 * ((self.scale & -self.scale).bit_length() - 1)


def _inputs_of_four(d: Sequence[Expr]) -> Sequence[Expr]:
    even, odd, near, far = d[4] - 4 * d[2], d[3] - 4 * d[1], d[4] - d[2], 2 * (d[3] - d[1])
    return 4 * (d[0] - d[2]) + near, even + odd, even - odd, near + far, near - far, d[5] - d[3] - 2 * far


def _outputs_of_four(p: Sequence[Expr]) -> Sequence[Expr]:
    even, odd, far_even, far_odd = p[1] + p[2], p[1] - p[2], p[3] + p[4], p[3] - p[4]
    return p[0] + even + far_even, odd + 2 * far_odd, even + 4 * far_even, odd + 8 * far_odd + 4 * p[5]


_METHODS = (
    _Method(
        2,
        lambda d: (d[0] - d[2], d[1] + d[2], d[2] - d[1], d[1] - d[3]),
        ((2, 0, 0), (1, 1, 1), (1, -1, 1), (0, 0, 2)),
        lambda p: (p[0] + p[1] + p[2], p[1] - p[2] - p[3]),
        2,
    ),
    _Method(
        4,
        _inputs_of_four,
        ((6, 0, 0), (-4, -4, -4), (-4, 4, -4), (1, 2, 4), (1, -2, 4), (0, 0, 6)),
        _outputs_of_four,
        24,
    ),
)


def _is_exact(method: _Method, weights: Array) -> bool:
    sizes, gain = np.abs(weights, dtype="int16"), max(sum(map(abs, row)) for row in method.weights) ** 2
    greatest = SPREAD * int(sizes.reshape(len(sizes), -1).sum(1, "int64").max())
    return gain * int(sizes.max()) <= _I16.greatest and greatest << method.shift <= INT32.greatest


def _method(node: Node) -> _Method | None:
    """The cheapest that is exact, if it beats the direct sum."""
    (filters, channels, *kernel), (batch, _, *space) = node.inputs[1].shape, node.outputs[0].shape
    if kernel != [3, 3] or node.attrs["groups"] > 1 or any(x.stride * x.dilation > 1 for x in paths_of(node)):
        return None
    found = conv_factors(node)
    if not found or channels % 2 or (weights := centred_data(found.pair[1])) is None:
        return None

    def cost(method: _Method) -> float:
        tiles = batch * -(-space[0] // method.size) * -(-space[1] // method.size)
        return (method.size + 2) ** 2 * (tiles * (1 + INPUT / filters + OUTPUT / channels) + STREAMING)

    cheaper = (x for x in sorted(_METHODS, key=cost) if cost(x) < 9 * batch * space[0] * space[1])
    return next((method for method in cheaper if _is_exact(method, weights)), None)


def _transform(
    to: Lowering, result: Buffer, loops: dict[str, int], lines: Callable[[At], dict[At, Expr]]
) -> None:
    own = to.loops(result, [*loops.values()], [*loops])
    to.map_several(result, own, lines(counters(own)))


@lowers(
    "conv",
    strategy="integer_winograd",
    applies=lambda x: bool(_method(x)),
    on_cpu=5,
    machines=("avx2", "generic"),
)
def _winograd(to: Lowering) -> None:
    """Winograd's method on bytes, which is exact. The weights take 4 to 8 times the memory."""
    found, method = conv_factors(to.node), _method(to.node)
    assert found
    assert method
    (batch, filters, *space), channels, size = to.result.shape, to.inputs[1].shape[1], method.size
    (down, across), span = (-(-each // size) for each in space), size + 2
    points = [index.number(each) for each in range(span)]
    x = recoded(to, "input", found.pair[0], _I16)
    pixels = padded_pixels(to, x, [-each % size for each in space])
    half_in = laid_out(to, "columns", [batch, down, span, size * across + 2, channels], _I16)
    inputs = laid_out(to, "tiles", [span, span, batch, down, across, channels], _I16)
    sums = laid_out(to, "products", [span, span, batch, down, across, filters], INT32)
    half_out = laid_out(to, "rows", [batch, down, size, span, across, filters], INT32)
    totals = laid_out(to, "totals", [batch, filters, size * down, size * across], INT32, [0, 2, 3, 1])

    def input_columns(at: At) -> dict[At, Expr]:
        n, th, iw, c = at
        line = method.inputs([pixels[n, 0, c, size * th + each, iw] for each in points])
        return {spliced(at, 2, u, drop=0): value for u, value in zip(points, line, strict=True)}

    def input_rows(at: At) -> dict[At, Expr]:
        n, th, u, tw, c = at
        line = method.inputs([half_in[n, th, u, size * tw + each, c] for each in points])
        return {(u, v, n, th, tw, c): value for v, value in zip(points, line, strict=True)}

    def output_columns(at: At) -> dict[At, Expr]:
        n, th, v, tw, f = at
        line = method.outputs([sums[u, v, n, th, tw, f] for u in points])
        return {spliced(at, 2, row, drop=0): value for row, value in zip(points, line, strict=False)}

    def unscaled(value: Expr) -> Expr:
        """An odd number has an inverse among integers that wrap."""
        inverse = np.uint32(pow(method.scale**2 >> method.shift, -1, 2**INT32.bits)).astype("int32")
        return build.prim("shift_right", value * int(inverse) if inverse != 1 else value, method.shift)

    def output_rows(at: At) -> dict[At, Expr]:
        n, th, row, tw, f = at
        line = method.outputs([half_out[n, th, row, v, tw, f] for v in points])
        return {
            (n, f, size * th + row, size * tw + column): unscaled(y)
            for column, y in zip(points, line, strict=False)
        }

    band = {"n": batch, "th": down}
    _transform(to, half_in, band | {"iw": half_in.shape[3], "c": channels}, input_columns)
    _transform(to, inputs, band | {"u": span, "tw": across, "c": channels}, input_rows)
    matrix, data = (
        np.array(method.weights, "float32"),
        centred_data(found.pair[1]),
    )  # which holds them exactly
    assert data is not None
    transformed = np.kron(matrix, matrix) @ data.reshape(-1, 9).T.astype("float32")
    weights = to.constant("weights", transformed.astype("int16").reshape(span, span, filters, channels))
    loops = to.loops(sums, sums.shape, ["u", "v", "n", "th", "tw", "f"]) + to.loops(
        sums, [channels], ["c"], "reduce"
    )
    u, v, *tile, f, c = counters(loops)
    term = build.cast(inputs[u, v, *tile, c], INT32) * build.cast(weights[u, v, f, c], INT32)
    to.reduce(sums, loops, [u, v, *tile, f], Fold("add"), [term])
    _transform(to, half_out, band | {"v": span, "tw": across, "f": filters}, output_columns)
    _transform(to, totals, band | {"row": size, "tw": across, "f": filters}, output_rows)
    give(to, totals, found)
