"""Intervals: for each element of a tensor, the values that a correct backend may have there."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from refimpl.exact.rounding import FORMATS, as_bytes, bits, round_to, wide
from refimpl.graph import Array, DType
from refimpl.graph.dtypes import NARROW, NARROW_FLOATS
from refimpl.graph.formats import width


@dataclass(frozen=True)
class Interval:
    """From `low` to `high`, in the tensor's dtype, with -0 below +0. Where they are NaN, any NaN.

    Where `free` is set nothing is known, or nothing is required. `admits`, if present, is a finer test of a
    whole tensor, for indices. `history` holds facts of how it was computed, for `regrouping`.
    Where `admits` takes a few definite results, `usual` is the reference's, and shows how narrow they are.
    """

    low: Array
    high: Array
    free: Array | None = None
    admits: Callable[[Array], Array] | None = None
    history: tuple[object, ...] = ()
    usual: "Interval | None" = None

    @staticmethod
    def of(array: Array) -> "Interval":
        return Interval(array, array)

    @property
    def is_point(self) -> bool:
        return self.low is self.high and self.free is None

    @property
    def size(self) -> Array:
        """The greatest absolute value, in float64."""
        size = np.abs(wide(self.low))
        return np.asarray(size if self.low is self.high else np.maximum(size, np.abs(wide(self.high))))

    @property
    def unknown(self) -> Array:
        return np.zeros(self.low.shape, bool) if self.free is None else self.free

    @property
    def doubtful(self) -> Array:
        """Where more than one number is possible."""
        return np.asarray(self.unknown | (self.low < self.high))

    def freed(self, mask: Any) -> "Interval":
        """The same, with nothing known where a mask that broadcasts is set."""
        return replace(self, free=np.asarray(self.unknown | mask)) if np.any(mask) else self

    def joined(self, other: "Interval") -> "Interval":
        return hull([self.low, self.high, other.low, other.high]).freed(self.unknown | other.unknown)

    def within(self, other: "Interval") -> "Interval":
        """What both allow, where both are finite. Elsewhere it is what this one allows."""
        if self.admits and self.low.dtype not in FORMATS:
            return self
        usable = ~self.unknown & ~other.unknown & np.isfinite(other.low) & np.isfinite(other.high)
        usable &= (other.low <= self.high) & (self.low <= other.high)
        low = np.where(usable & (other.low > self.low), other.low, self.low)
        return replace(self, low=low, high=np.where(usable & (other.high < self.high), other.high, self.high))

    def with_either_zero(self) -> "Interval":
        if self.low.dtype not in FORMATS or (self.low.all() and self.high.all()):
            return self
        low = np.where(self.low == 0, -np.abs(self.low), self.low)
        return replace(self, low=low, high=np.where(self.high == 0, np.abs(self.high), self.high))

    def centred(self) -> tuple[Array, Array]:
        """The middle and the radius in float64. Where nothing finite is known, they are 0 and infinity."""
        low, high = wide(self.low), wide(self.high)
        if self.is_point:
            return low, np.zeros(low.shape)
        middle = np.where(low < high, low / 2 + high / 2, high)
        radius = np.where(low < high, np.maximum(high - middle, middle - low), 0.0)
        unknown = self.unknown | ~np.isfinite(radius)
        return np.where(unknown, 0.0, middle), np.where(unknown, np.inf, radius)

    def holds(self, got: Array) -> Array:
        """Where a tensor lies between the two ends, whether or not it must."""
        at = ordinal(got)
        inside = (ordinal(self.low) <= at) & (at <= ordinal(self.high))
        return np.where(self.low != self.low, got != got, inside)

    def rejects(self, got: Array) -> Array:
        return np.asarray(~self.admits(got) if self.admits else ~(self.holds(got) | self.unknown))


def ordinal(x: Array) -> Array:
    """Integers in the order of x's values. Neighbouring floats get neighbouring integers."""
    if x.dtype in NARROW_FLOATS:
        ranks = _ranks(x.dtype)[0]
        return np.asarray(ranks[x.view(np.uint8) % np.int16(len(ranks))])
    if x.dtype in FORMATS:
        return _mirrored(bits(x))
    return x.view(np.uint8) if x.dtype.kind == "b" else as_bytes(x)


def from_ordinal(at: Array, dtype: DType) -> Array:
    if dtype in NARROW_FLOATS:
        return np.asarray(_ranks(dtype)[1][at])
    return at.astype(dtype) if dtype in NARROW else (_mirrored(at) if dtype in FORMATS else at).view(dtype)


@functools.cache
def _ranks(dtype: DType) -> tuple[Array, Array]:
    """The rank of each pattern of a narrow float, and the value of each rank. NaN comes last."""
    values = np.arange(2 ** width(dtype), dtype=np.uint8).view(dtype)
    order = np.argsort(_mirrored(bits(np.where(values != values, np.nan, wide(values)))), stable=True)
    return np.argsort(order).astype(np.int16), values[order]


def _mirrored(patterns: Array) -> Array:
    width = 8 * patterns.itemsize
    return np.asarray(patterns ^ ((patterns >> (width - 1)) & (2 ** (width - 1) - 1)))


def hull(candidates: Sequence[Array]) -> Interval:
    """The least interval that holds them all. It is free where only some are NaN."""
    first = candidates[0]
    if len(candidates) == 1:
        return Interval.of(first)
    keys = [ordinal(each) for each in candidates]
    ends = [np.asarray(functools.reduce(pick, keys)) for pick in (np.minimum, np.maximum)]
    low, high = (from_ordinal(end, first.dtype) for end in ends)
    nans = sum(each != each for each in candidates)
    return Interval(low, high).freed((nans > 0) & (nans < len(candidates)))


def around(low: Array, high: Array, error: Any, dtype: DType, *, outward: bool = False) -> Interval:
    """What real results from low - error to high + error round to, or with `outward` what lies around them.

    It is free where the error is not finite, unless the result is NaN.
    """
    unbounded = ~np.isfinite(error) & (low == low)
    error = np.where(np.isfinite(error), error, 0.0)
    least, most = np.asarray(low - error), np.asarray(-(-high - error))  # -0 stays -0
    below, above = round_to(least, dtype), round_to(most, dtype)
    if outward:
        below = np.where(wide(below) > least, np.nextafter(below, dtype.type(-np.inf)), below)
        above = np.where(wide(above) < most, np.nextafter(above, dtype.type(np.inf)), above)
    return Interval(below, above).freed(unbounded)
