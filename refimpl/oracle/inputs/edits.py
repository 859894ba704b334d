"""The edits that variations are made of. Each takes an input's ordinary values last, and gives new ones."""

import math
from collections.abc import Callable
from typing import TypeAlias

import numpy as np
from numpy.random import Generator

from refimpl.graph import Array, Shape

Edit: TypeAlias = Callable[[Array], Array]

MASKS = ("padding on the left", "long padding on the right", "holes", "no padding")


def _size(x: Array) -> float:
    return math.sqrt(np.mean(np.square(x.flat[:4096]))) or 1.0


def _power_of_two(x: Array) -> float:
    """One that is near the values' size. Products with it are exact."""
    return 2.0 ** round(math.log2(_size(x)))


def _on_axis(axis: int, numbers: Array, x: Array) -> Array:
    """A vector, shaped to broadcast along an axis of x."""
    return numbers.reshape(-1, *[1] * (x.ndim - 1 - axis))


def times(factor: float) -> Edit:
    return lambda x: x * factor


def plus(sizes: float) -> Edit:
    """Moves the values by a multiple of their own size."""
    return lambda x: x + sizes * _size(x)


def _by_row(x: Array, first: float, last: float) -> Array:
    """A power of two for each row, with exponents that go evenly from the first to the last."""
    return np.exp2(np.linspace(first, last, x.size // x.shape[-1])).reshape(*x.shape[:-1], 1)


def rows_of_many_sizes(x: Array) -> Array:
    """The first few are zeros."""
    scales = _by_row(x, -12, 4)
    scales.flat[: scales.size // 8 + (scales.size > 3)] = 0
    return x * scales


def rows_with_offsets(x: Array) -> Array:
    offsets = _by_row(x, 0, 6)
    offsets.flat[1::2] *= -1
    return x + offsets


def near_one_vector(sizes: float, random: Generator, x: Array) -> Array:
    """Through constant weights too, this gives all of a row's attention scores one sign."""
    return x + sizes * _size(x) * random.standard_normal(x.shape[-1])


def with_an_end_scaled(length: int, end: int, factor: float, x: Array) -> Array:
    x = x.copy()
    for axis in np.flatnonzero(np.equal(x.shape, length)):
        np.moveaxis(x, axis, 0)[end, ...] *= factor
    return x


def with_equal_ends(length: int, x: Array) -> Array:
    x = x.copy()
    for axis in np.flatnonzero(np.equal(x.shape, length)):
        np.moveaxis(x, axis, 0)[-1] = np.moveaxis(x, axis, 0)[0]
    return x


def only_ends(axis: int, x: Array) -> Array:
    x = x.copy()
    np.moveaxis(x, axis, 0)[1:-1] = 0
    return x


def cancelling(axis: int, x: Array) -> Array:
    lanes = np.moveaxis(x.copy(), axis, 0)
    lanes[0] *= 32 * math.sqrt(len(lanes))
    lanes[-1] = -lanes[0]
    return np.moveaxis(lanes, 0, axis)


def thinned(axis: int, random: Generator, x: Array) -> Array:
    """One power of two in each lane, so that a sum of products shows a single term."""
    live = random.integers(0, x.shape[axis], (*x.shape[:axis], 1, *x.shape[axis + 1 :]))
    return np.asarray((_on_axis(axis, np.arange(x.shape[axis]), x) == live) * _power_of_two(x))


def evened(x: Array) -> Array:
    return np.full(x.shape, _power_of_two(x))


def swamped(axis: int, unit: float, x: Array) -> Array:
    """A large first term, and small ones whose size differs from lane to lane, to suit any size of tile."""
    lanes = np.moveaxis(np.empty(x.shape), axis, 0)
    lanes[...] = 60 * unit * np.exp2(-(np.arange(lanes[0].size).reshape(lanes.shape[1:]) % 29) / 4)
    lanes[0] = 64
    return np.moveaxis(lanes, 0, axis)


def with_nan(random: Generator, x: Array) -> Array:
    x = x.copy()
    x.flat[random.integers(x.size)] = np.nan
    return x


def counted(start: int, x: Array) -> Array:
    return np.asarray(start + np.arange(x.size).reshape(x.shape) % (x.shape or (1,))[-1])


def at_the_edges(low: int, high: int, random: Generator, x: Array) -> Array:
    """Half are at a limit. The others are where a length or an index crosses from one tile to the next."""
    crossings = [n for power in range(2, 63) for n in range(2**power - 1, 2**power + 2) if low < n < high][
        -12:
    ]
    choices = np.array([low, high] * max(len(crossings) // 2, 1) + crossings, x.dtype)
    picked = np.array(random.choice(choices, x.shape))
    picked.flat[:2] = [high, low][: x.size]
    return picked


def with_some(numbers: list[int], random: Generator, x: Array) -> Array:
    """In a third of the elements, and in the first."""
    chosen = random.random(x.shape) < 1 / 3
    return np.where(
        chosen | (np.arange(x.size).reshape(x.shape) == 0),
        random.choice(np.array(numbers, x.dtype), x.shape),
        x,
    )


def as_mask(kind: str, inverted: bool, additive: bool, random: Generator, x: Array) -> Array:
    """One of `MASKS`. The rows have different amounts of padding."""
    *outer, length = x.shape or (1,)
    padding = np.resize([length - 1 - length // 8, length - 1, length // 2, length // 4], (*outer, 1))
    at = np.broadcast_to(np.arange(length), (*outer, length))
    kinds = [at >= padding, at < length - padding, random.random(at.shape) < 0.6, at >= 0]
    kept = (kinds[MASKS.index(kind)] != inverted).reshape(x.shape)
    return np.where(kept, 0.0, -np.inf) if additive else np.asarray(kept)


def tile_edges_first(length: int) -> Array:
    """The places along an axis, by how likely a kernel is to skip them: its ends, and where tiles meet."""
    at = np.arange(length)
    alignment = np.maximum(at & -at, (at + 1) & -(at + 1))  # the largest tile that starts or ends here
    outermost = (at <= alignment) | (at + alignment >= length) | (np.abs(2 * at - length) <= 2)
    return np.lexsort((-alignment, ~outermost, np.minimum(at, length - 1 - at) > 3))


def with_large_slices(axis: int, places: Array, x: Array) -> Array:
    x = x.copy()
    np.moveaxis(x, axis, 0)[places] *= 16
    return x


def with_peaks(axes: Shape, places: Array, peak: int, x: Array) -> Array:
    """One peak in each lane, at the places in turn."""
    last = range(-len(axes), 0)
    moved = np.moveaxis(x, axes, last)
    rows = moved.reshape(-1, math.prod(x.shape[at] for at in axes)).copy()
    rows[np.arange(len(rows)), np.resize(places, len(rows))] = peak
    return np.moveaxis(rows.reshape(moved.shape), last, axes)
