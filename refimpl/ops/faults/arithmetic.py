"""Cheaper kinds of arithmetic that kernels and hardware use in place of the one that was asked for.

A standard fault only has to be about as large as the real one. These give its very digits, so that a wrong
result can be recognised.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from refimpl.exact import sums
from refimpl.exact.rounding import FORMATS, round_to, wide
from refimpl.exact.sums import Dot, Kernel, Map
from refimpl.exact.tensor_cores import FLOAT32, in_tf32
from refimpl.graph import Array, DType
from refimpl.graph.dtypes import HALVES, NARROW

Rounding = Callable[[Array, DType], Array]

TRUNCATION = "truncation in place of rounding"
_TILES = 1, 16, 8, 4, 32, 64, 128, 256  # the usual numbers of terms between two stores of a running sum
_SPLITS = 2, 3, 4, 5, 6, 8, 16, 32


@dataclass(frozen=True)
class Substitute:
    """`kernel` works the sums whose type is among `dtypes`, in `passes` steps. `rounding` stores each result.

    `relaxation` names the profile under which it is no fault. One that is `raw` gets the 8-bit integers of a
    quantised product, before their zero points are subtracted, and gives the change that it makes.
    """

    name: str
    kernel: Kernel = sums.estimate
    dtypes: tuple[DType, ...] = ()
    passes: int = 1
    rounding: Rounding = round_to
    relaxation: str | None = None
    products_only: bool = False
    raw: bool = False


def truncated(y: Array, dtype: DType) -> Array:
    """Float64 values in a float dtype, rounded toward zero."""
    spacing = FORMATS[dtype].ulp(y)
    return round_to(np.trunc(y / spacing) * spacing, dtype)


def _ties_away(y: Array, dtype: DType) -> Array:
    return (
        truncated(y + np.copysign(FORMATS[dtype].ulp(y) / 2, y), dtype)
        if dtype in NARROW
        else round_to(y, dtype)
    )


def with_factors(change: Map, dot: Dot) -> Array:
    return sums.estimate(replace(dot, a=change(dot.a), b=None if dot.b is None else change(dot.b)))


def through(dtype: DType, x: Array) -> Array:
    return wide(x.astype(np.float32).astype(dtype))


def _cut_to_tf32(x: Array) -> Array:
    return wide(in_tf32(x.astype(FLOAT32)))


def _rounded_to_tf32(x: Array) -> Array:
    """With ties away from zero, as NVIDIA's conversion has them."""
    return _cut_to_tf32(x + np.copysign(FORMATS[FLOAT32].ulp(x) * 2.0**12, x))


def accumulated(store: Map, tile: int, dot: Dot, partials: Map = wide) -> Array:
    """With the running sum stored after each tile of terms, and each tile's own sum as `partials` has it."""
    total, plain = np.zeros(dot.shape), Dot(dot.a, dot.b)
    for start in range(0, dot.length, tile):
        total = store(total + partials(sums.plain_estimate(plain.terms(slice(start, start + tile)))))
    return dot.divided(dot.alpha * total + (0 if dot.c is None else dot.beta * dot.c))


def _split(store: Map, partials: Map, count: int, dot: Dot) -> Array:
    """Split-K, whose parts are whole tiles."""
    return accumulated(store, 64 * -(-dot.length // (64 * count)) or 1, dot, partials)


def _saturated_pairs(dot: Dot) -> Array:
    """What is lost when x86's `pmaddubsw` adds each two neighbouring products in 16 bits."""
    lost, limits = np.zeros(dot.shape), np.iinfo(np.int16)
    for start in range(0, dot.length, 2):
        pair = sums.plain_estimate(dot.terms(slice(start, start + 2)))
        lost += np.clip(pair, limits.min, limits.max) - pair
    return lost


def substitutes(length: int, quantises: bool = False) -> Iterator[Substitute]:
    """For sums of up to `length` terms. The commonest of those that look alike come first."""
    tf32 = partial(Substitute, "TF32 inputs", dtypes=(FLOAT32,), relaxation="tf32", products_only=True)
    yield from (tf32(partial(with_factors, each)) for each in (_cut_to_tf32, _rounded_to_tf32))
    yield Substitute(TRUNCATION, rounding=truncated)
    if quantises:  # in a wider type, ties are too rare to tell
        yield Substitute("ties rounded away from zero", rounding=_ties_away)
    yield Substitute("16-bit saturation of pair sums", _saturated_pairs, passes=length // 2, raw=True)
    for half in HALVES:
        others = tuple(each for each in (*HALVES, FLOAT32) if each != half)
        kernel = partial(with_factors, partial(through, half))
        yield Substitute(f"operands that pass through {half.name}", kernel, others)
    tiles = [tile for tile in _TILES if tile < length]
    for half in HALVES:
        store = partial(through, half)
        narrow = partial(Substitute, dtypes=(half, FLOAT32), relaxation="float16-accumulation")
        name = f"a {half.name} accumulator"
        yield narrow(name, partial(accumulated, store, 1, partials=store), passes=2 * length)
        yield from (narrow(name, partial(accumulated, store, tile), passes=length // tile) for tile in tiles)
        for count in (each for each in _SPLITS if 64 * (each - 1) < length):
            name = f"split-K whose partial sums are stored in {half.name}"
            for total, parts in (wide, store), (store, wide), (store, store):
                yield narrow(name, partial(_split, total, parts, count), passes=count)
    for tile in tiles[:4]:
        kernel = partial(accumulated, lambda y: wide(truncated(y, FLOAT32)), tile)
        yield Substitute(TRUNCATION, kernel, (FLOAT32,), length // tile)
