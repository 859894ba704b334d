"""Sums and sums of products, rounded once. Every op that adds terms up is laid out as a `Dot`."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np

from refimpl.exact.chunks import CHUNK, Index, assemble, part, tiles
from refimpl.exact.rounding import FLOAT64, FORMATS, ROUNDING, decide, round_ratio, skeleton, wide
from refimpl.graph.dtypes import Array, Shape

_UNIT = FORMATS[FLOAT64].unit
_STRIP = 256  # terms added by one BLAS call, unless the result is small: the error grows with it
_SIDE = 512  # the rows and the columns of one block of a large product
# Factors between these have sums of products that are normal numbers, or zero.
_TAME = np.exp2([-450.0, 450.0])

Map: TypeAlias = Callable[[Array], Array]


def _product_without_blas(a: Array, b: Array) -> Array:
    return np.asarray(np.einsum("...ik,...kj->...ij", a, b))


def _product_of_any_size(a: Array, b: Array) -> Array:
    """BLAS's threads may be in any floating-point mode, so they get nothing that underflows or overflows."""
    # Twice the bits of a float are those of its magnitude, in order. Less 1, a zero is the greatest.
    sizes, (least, most) = (x.view(np.uint64) << np.uint64(1) for x in (a, b)), _TAME.view(np.uint64) * 2
    tame = all(x.max(initial=0) < most and np.subtract(x, 1, out=x).min(initial=most) > least for x in sizes)
    return a @ b if tame else _product_without_blas(a, b)


@dataclass(frozen=True)
class Dot:
    """(alpha × a @ b + beta × c) / count, on stacks of matrices. With no b, the sums of a's rows."""

    a: Array
    b: Array | None = None
    c: Array | None = None
    alpha: float = 1.0
    beta: float = 1.0
    count: Array | None = None

    @cached_property
    def shape(self) -> Shape:
        if self.b is None:
            return (*self.a.shape[:-1], 1)
        batch = np.broadcast_shapes(self.a.shape[:-2], self.b.shape[:-2])
        return (*batch, self.a.shape[-2], self.b.shape[-1])

    @property
    def length(self) -> int:
        return int(self.a.shape[-1])

    @cached_property
    def step(self) -> int:
        """How many terms to take at a time."""
        lanes = max(math.prod(self.a.shape[:-1]), math.prod(self.shape[:-2]) * self.shape[-1], 1)
        return max(_STRIP, CHUNK // lanes)

    def strips(self) -> Iterator[tuple[Array, Array | None]]:
        """The factors in float64, a strip of terms at a time."""
        for start in range(0, self.length or 1, self.step):
            cut = slice(start, start + self.step)
            yield wide(self.a[..., cut]), None if self.b is None else wide(self.b[..., cut, :])

    def total(self, f: Map = wide, multiply: Callable[[Array, Array], Array] | None = None) -> Array:
        """The float64 sum, before the division, with f applied to every factor. f(xy) must be f(x) f(y)."""
        multiply = multiply or (_product_of_any_size if self.a.dtype == FLOAT64 else np.matmul)
        y = np.zeros(self.shape)
        for a, b in self.strips():
            y += f(a).sum(-1, keepdims=True) if b is None else multiply(f(a), f(b))
        if self.alpha != 1:
            y *= f(wide(self.alpha))
        if self.c is not None:
            y += f(wide(self.beta)) * f(wide(self.c))
        return y

    def terms(self, cut: slice) -> "Dot":
        """The sums of some of the terms, with no addend and no division."""
        return Dot(self.a[..., cut], None if self.b is None else self.b[..., cut, :], None, self.alpha)

    def divided(self, total: Array) -> Array:
        return total if self.count is None else total / self.count

    @cached_property
    def finite(self) -> bool:
        return all(np.isfinite(x).all() for x in (self.a, self.b, self.c) if x is not None)

    def finite_part(self) -> "Dot":
        """The same sums with 0 for each infinity and NaN."""
        if self.finite:
            return self
        a, b, c = (x if x is None else np.where(np.isfinite(x), x, x.dtype.type(0)) for x in self.operands)
        assert a is not None
        return replace(self, a=a, b=b, c=c)

    @property
    def operands(self) -> tuple[Array, Array | None, Array | None]:
        return self.a, self.b, self.c

    def with_specials(self, y: Array) -> Array:
        """The sums y of the finite part, with the infinities and NaN that the rest brings."""
        if self.finite:
            return y
        if not any(np.isinf(x).any() for x in self.operands if x is not None):  # only NaN, which is quick
            lost = np.isnan(self.a).any(-1, keepdims=True)
            lost = lost if self.b is None else lost | np.isnan(self.b).any(-2, keepdims=True)
            return np.where(lost if self.c is None else lost | np.isnan(self.c), y.dtype.type(np.nan), y)
        # Not through BLAS, which may skip a zero factor and so miss 0 × inf.
        special = self.total(skeleton, _product_without_blas)
        return np.where(np.isfinite(special), y, special.astype(y.dtype))

    def quantum(self) -> Array:
        """For each sum of finite terms, a power of two that divides them all."""
        q = np.full(self.shape, np.inf)
        for a, b in self.strips():
            q = np.fmin(q, _quantum(a, -1) * (1.0 if b is None else _quantum(b, -2)))
        if self.alpha not in (0, 1):
            q = q * _quantum(wide(self.alpha), ())
        if self.c is not None:
            q = np.fmin(q, _quantum(wide(self.c), ()) * _quantum(wide(self.beta), ()))
        return q


Kernel: TypeAlias = Callable[[Dot], Array]


def _quantum(x: Array, axis: int | tuple[()]) -> Array:
    fraction, exponent = np.frexp(x)
    digits = (fraction * 2.0**53).astype(np.int64)
    lowest = np.ldexp(wide(digits & -digits), exponent - 53)
    return np.asarray(np.min(lowest, axis, keepdims=True, initial=np.inf, where=x != 0))


def in_blocks(kernel: Kernel, dot: Dot) -> Array:
    """A kernel's result for a Dot of any size, a block of sums at a time."""
    *batch, rows, columns = dot.shape
    depth = min(dot.length, _STRIP)
    if math.prod(batch) * max(rows * columns, depth * max(rows, columns)) <= 8 * CHUNK:
        return kernel(dot)
    width = max(1, min(columns, _SIDE if rows > 1 else 8 * CHUNK // max(depth, 1)))
    height = 8 * CHUNK // max(width, depth)
    stack = (
        height // max(rows, 1) if dot.b is None else 8 * CHUNK // (max(rows, depth, 1) * max(width, depth))
    )
    boxes = (
        (*outer, *down, *across)
        for outer in tiles(tuple(batch), stack)
        for down in tiles((rows,), height)
        for across in tiles((columns,), width)
    )

    def block(index: Index) -> Array:
        a = part(dot.a, (*index[:-1], slice(None)))
        b = None if dot.b is None else part(dot.b, (*index[:-2], slice(None), index[-1]))
        c, count = (None if x is None else part(x, index) for x in (dot.c, dot.count))
        return kernel(replace(dot, a=a, b=b, c=c, count=count))

    return assemble(dot.shape, boxes, block)


def estimate(dot: Dot) -> Array:
    """The kernel that gives plain float64 results."""
    return dot.divided(dot.with_specials(dot.finite_part().total()))


def plain_estimate(dot: Dot, f: Map = np.asarray) -> Array:
    """The same in one call of BLAS and in the factors' own type, for those that came from a narrower one.

    f is applied to every factor, as in `Dot.total`. An infinity may or may not meet a zero factor.
    """
    y = f(dot.a).sum(-1, keepdims=True) if dot.b is None else f(dot.a) @ f(dot.b)
    y = y if dot.alpha == 1 else y * f(wide(dot.alpha))
    return dot.divided(np.asarray(y if dot.c is None else y + f(wide(dot.beta)) * f(dot.c)))


def magnitude(dot: Dot) -> Array:
    """The kernel that adds up the magnitudes of the finite terms."""
    return dot.divided(dot.finite_part().total(np.abs))


def exact(dot: Dot) -> Array:
    """The kernel that gives exact results: integers wrap, and floats are rounded once."""
    dtype = dot.a.dtype
    if dtype not in FORMATS:
        return np.asarray(dot.a.sum(-1, dtype, keepdims=True) if dot.b is None else dot.a @ dot.b)
    finite = dot.finite_part()
    out, doubt = (np.zeros(dot.shape), np.ones(dot.shape, bool)) if dtype == FLOAT64 else _filtered(finite)
    if dot.count is not None:
        nothing = np.broadcast_to(dot.count == 0, out.shape)
        out[nothing], doubt[nothing] = np.nan, False
    if doubt.any():
        out[doubt] = _rounded(finite, doubt)
    zero = out == 0
    terms = dot.length + (dot.c is not None)
    if terms and zero.any():  # as in IEEE 754, terms that are all negative never add up to +0
        out[zero & (finite.total(lambda x: np.copysign(1.0, x)) == -terms)] = -0.0
    return dot.with_specials(out)


def _filtered(dot: Dot) -> tuple[Array, Array]:
    """Sums of a narrow format, whose products float64 holds exactly, and which of them are in doubt."""
    y, size = np.zeros(dot.shape), np.zeros(dot.shape)
    across: Any = 0.0
    down: Any = 0.0
    for a, b in dot.strips():
        if b is None:
            y += a.sum(-1, keepdims=True)
            size += np.abs(a).sum(-1, keepdims=True)
        else:
            y += a @ b
            across += np.einsum("...ik,...ik->...i", a, a)[..., None]
            down += np.einsum("...kj,...kj->...j", b, b)[..., None, :]
    if dot.b is not None:
        size = np.sqrt(across) * np.sqrt(down)  # at least the sum of magnitudes, by Cauchy-Schwarz
    if dot.alpha != 1:
        y, size = y * dot.alpha + 0.0, size * abs(dot.alpha)
    if dot.c is not None:
        addend = dot.beta * wide(dot.c)
        y += addend
        size += np.abs(addend)
    roundings = min(dot.length, dot.step) + dot.length // dot.step + 8
    y = dot.divided(y)
    # BLAS's threads may round in any direction, which doubles each error.
    out, doubt = decide(y, dot.divided(size * (2 * ROUNDING * roundings * _UNIT)), dot.a.dtype)
    if np.count_nonzero(doubt) > 8 + doubt.size // 64:  # many ties or zeros: float64 may have been exact
        lossless = size <= 2.0**52 * dot.quantum()
        if dot.count is not None:
            lossless &= dot.count & (dot.count - 1) == 0
        out = np.where(lossless, decide(y, 0.0, out.dtype)[0], out)
        doubt &= ~lossless
    return out, doubt


def _rounded(dot: Dot, chosen: Array) -> list[float]:
    """The chosen sums, worked in integers."""
    at = np.nonzero(chosen)
    *batch, rows, columns = dot.shape
    few = dot.b is None or len(at[0]) <= math.prod(batch) * (rows + columns)
    sums: Any = 0
    exponents: Any = None
    for a, b in dot.strips() if not few else _gathered(dot, at):
        digits, scale = _integer_dot(a, b, (slice(None), 0, 0) if few else at)
        low = scale if exponents is None else np.minimum(scale, exponents)
        sums = digits if exponents is None else (sums << exponents - low) + (digits << scale - low)
        exponents = low

    def each(x: Array | None, default: int) -> list[Any]:
        return [default] * len(sums) if x is None else list(np.broadcast_to(x, dot.shape)[at].tolist())

    to, results = FORMATS[dot.a.dtype], []
    (alpha, alpha_exponent), (beta, beta_exponent) = _dyadic(dot.alpha), _dyadic(dot.beta)
    addends = each(None if dot.c is None else wide(dot.c), 0)
    for total, exponent, c, count in zip(sums, exponents, addends, each(dot.count, 1), strict=True):
        total, exponent = total * alpha, exponent + alpha_exponent
        if c:
            addend, place = _dyadic(c)
            low = min(exponent, place + beta_exponent)
            total, exponent = (total << exponent - low) + (addend * beta << place + beta_exponent - low), low
        results.append(round_ratio(to, total, count, exponent))
    return results


def _dyadic(number: float) -> tuple[int, int]:
    """The integers n and e for which the number is n × 2^e."""
    numerator, denominator = number.as_integer_ratio()
    return numerator, 1 - denominator.bit_length()


def _gathered(dot: Dot, at: tuple[Any, ...]) -> Iterator[tuple[Array, Array | None]]:
    """Strips like `Dot.strips`, of a stack that has one row and one column for each chosen sum."""
    batch, step = dot.shape[:-2], max(_STRIP, CHUNK // len(at[0]))
    a = np.broadcast_to(dot.a, batch + dot.a.shape[-2:])
    b = None if dot.b is None else np.broadcast_to(dot.b, batch + dot.b.shape[-2:]).swapaxes(-1, -2)
    for start in range(0, dot.length or 1, step):
        cut: Any = slice(start, start + step)
        row = wide(a[(*at[:-1], cut)])[:, None, :]
        yield row, None if b is None else wide(b[(*at[:-2], at[-1], cut)])[:, :, None]


def _integer_dot(a: Array, b: Array | None, at: tuple[Any, ...]) -> tuple[Array, Array]:
    """(a @ b)[at] as Python integers and their exponents of two.

    Each row and column is cut into digits so short that float64 multiplies and adds them without error
    (Ozaki's scheme).
    """
    room = 53 - a.shape[-1].bit_length()
    width = room if b is None else room // 2
    left, top = _digits(a, -1, width)
    right, top_b = ({0: np.ones((a.shape[-1], 1))}, width) if b is None else _digits(b, -2, width)
    places: dict[int, Array] = {}
    for i, row in left.items():
        for j, column in right.items():
            places[i + j] = places.get(i + j, 0) + (row @ column)[at].astype(np.int64)
    last = max(places)
    total: Any = sum(digit.astype(object) << width * (last - place) for place, digit in places.items())
    return total, ((top + top_b)[at] - width * (last + 2)).astype(object)


def _digits(x: Array, axis: int, width: int) -> tuple[dict[int, Array], Array]:
    """Integers d[i] below 2^width, and an exponent e for each lane: x = Σ d[i] × 2^(e - (i + 1) width)."""
    top = np.frexp(np.abs(x).max(axis, keepdims=True, initial=0.0))[1]
    digits, place = {}, 0
    while True:
        scale = top - (place + 1) * width
        digits[place] = np.trunc(np.ldexp(x, -scale))
        x = x - np.ldexp(digits[place], scale)
        rest = np.abs(x).max(axis, keepdims=True, initial=0.0)
        if not rest.any():
            return digits, top
        place = int((top - np.frexp(rest)[1])[rest != 0].min()) // width
