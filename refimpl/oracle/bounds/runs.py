"""A tensor as several noisy runs have it, and the interval that their spread gives."""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import numpy as np

from refimpl.exact.rounding import FORMATS, round_to, wide
from refimpl.graph import Array, DType
from refimpl.graph.dtypes import NARROW
from refimpl.graph.formats import integer_range
from refimpl.oracle.bounds.intervals import Interval, around, hull
from refimpl.oracle.bounds.steps import MARGIN
from refimpl.oracle.profiles import Profile

RUNS = 8
LANE = 8  # the fewest elements whose deviations are pooled, where a tensor has that many
POOLING = 4  # an element's deviation is raised to its lane's, but by no more than this factor
REACH = 6  # how many deviations away an operand is looked at, for a jump or a bend that no run has met
ROUGH_MARGIN = 6  # in place of MARGIN, where there is only one run


@dataclass(frozen=True)
class Runs:
    """A tensor without any rounding, and as each noisy run has it.

    Where nothing is known of a float, the runs have NaN and `tainted` is set. Other dtypes have `unknown`.
    """

    dtype: DType
    centre: Array
    noisy: Sequence[Array]
    tainted: bool = False
    unknown: Array | None = None
    ranks: Interval | None = None  # for the indices of a ranking, which may be any that can rank there
    factor: float = 0.0  # the greatest of a sum that is yet to be scaled, as `folded_factor` gives it
    unscaled: Array | None = None  # of narrow floats that have been scaled, the centre before that

    def deviation(self, pooled: bool = False) -> Array:
        """The runs' root-mean-square distance from the centre. It is not finite if a run alone is not."""
        centre = wide(self.centre)
        own, plain = np.zeros(centre.shape), np.isfinite(centre).all()
        for run in self.noisy:
            off = run - centre
            off = off if plain else np.where((run == centre) | (run != run) & (centre != centre), 0, off)
            # Only the squares of float64's own errors can leave its range.
            own = np.hypot(own, off) if self.dtype == np.float64 else own + np.square(off)
        own = (own if self.dtype == np.float64 else np.sqrt(own)) / math.sqrt(len(self.noisy))
        if not pooled:
            return np.asarray(own)
        scale = np.max(own, where=np.isfinite(own), initial=1e-300)
        lane = scale * np.sqrt(lane_mean(np.square(own / scale)))
        return np.asarray(np.maximum(own, np.minimum(lane, POOLING * own) if len(self.noisy) > 1 else lane))

    def interval(self, profile: Profile, masks: bool = False) -> Interval:
        """What a correct backend may have here. With `masks`, an infinity in every run is certain."""
        if self.dtype not in FORMATS:
            return self.ranks or self._whole()
        if self.dtype in NARROW:  # no arithmetic rounds to it, so it is exact where the runs agree
            return self.likely(MARGIN).with_either_zero()
        centre, deviation, to = wide(self.centre), self.deviation(pooled=True), FORMATS[self.dtype]
        margin = MARGIN if len(self.noisy) > 1 else ROUGH_MARGIN
        size = np.where(np.isfinite(centre), np.abs(centre), 0.0)
        error = (
            margin * np.maximum(deviation, to.unit / 3 * size) + 2 * profile.arithmetic(self.dtype).underflow
        )
        found = around(centre, centre, error + to.least, self.dtype).with_either_zero()
        specials_hold = (profile.every_edge and not self.tainted) | (masks & np.isinf(centre))
        return found.freed(~(np.isfinite(deviation) & (specials_hold | np.isfinite(centre))))

    def ends(self, deviations: float = REACH, pooled: bool = False) -> tuple[Array, Array]:
        """The least and the greatest that a float is likely to be, in float64. NaN if nothing is known."""
        centre, reach = wide(self.centre), deviations * self.deviation(pooled) if deviations else np.inf
        if np.isfinite(reach).all():
            return centre - reach, centre + reach
        reach = np.where(np.isfinite(reach), reach, 0.0)  # as where a mask overflows in some runs
        return (
            functools.reduce(np.minimum, self.noisy, centre - reach),
            functools.reduce(np.maximum, self.noisy, centre + reach),
        )

    def likely(self, deviations: float) -> Interval:
        """A float's pooled `ends`. Of another dtype only the centre, as its runs take their own branches."""
        if self.dtype not in FORMATS:
            return Interval.of(self.centre).freed(self.unknown is not None and self.unknown)
        low, high = self.ends(deviations, pooled=True)
        below, above = (round_to(wide(end), self.dtype, self.dtype in NARROW) for end in (low, high))
        found = Interval(below, above)
        return found.freed((low != low) & (self.tainted | (self.centre == self.centre)))

    def may_overflow(self) -> bool:
        """Whether a float is near the end of its range in any run, or beyond it."""
        return self.dtype in FORMATS and any(
            (np.abs(run) > FORMATS[self.dtype].greatest / 2).any() for run in self.noisy
        )

    def varies(self) -> Array:
        return hull([self.centre, *self.noisy]).freed(self.unknown is not None and self.unknown).doubtful

    def _whole(self) -> Interval:
        found = hull([self.centre, *self.noisy])
        if self.dtype.kind != "b" and (varies := found.low != found.high).any():
            centre, reach, limits = wide(self.centre), MARGIN * self.deviation(), integer_range(self.dtype)
            safe = varies & (np.abs(centre) + reach < 2.0**53)
            low, high = (np.clip(end, *limits) for end in (centre - reach, centre + reach))
            found = Interval(
                np.where(safe, np.ceil(low).astype(self.dtype), found.low),
                np.where(safe, np.floor(high).astype(self.dtype), found.high),
            ).freed(varies & ~safe)
        return found.freed(self.unknown is not None and self.unknown)


State: TypeAlias = Array | Runs  # an array is the same in every correct backend


def lane_mean(x: Array) -> Array:
    """Of the finite elements along the last axis, and as many axes before it as a lane needs."""
    first = max((at for at in range(x.ndim) if math.prod(x.shape[at:]) >= LANE), default=0)
    axes, known = tuple(range(first, x.ndim)), np.isfinite(x)
    return np.asarray(x.sum(axes, keepdims=True, where=known) / np.maximum(known.sum(axes, keepdims=True), 1))


def as_interval(state: State, profile: Profile, masks: bool = False) -> Interval:
    return state.interval(profile, masks) if isinstance(state, Runs) else Interval.of(state)


def likely(operands: Sequence[State], deviations: float) -> list[Interval]:
    return [x.likely(deviations) if isinstance(x, Runs) else Interval.of(x) for x in operands]


def centres_of(operands: Sequence[State]) -> list[Array]:
    return [each.centre if isinstance(each, Runs) else each for each in operands]


def without(runs: Runs, mask: Any) -> Runs:
    """The same runs, with nothing known where a mask is set."""
    if not np.any(mask):
        return runs
    if runs.dtype not in FORMATS:
        return replace(
            runs,
            tainted=True,
            unknown=np.broadcast_to(mask | (runs.unknown is not None and runs.unknown), runs.centre.shape),
        )
    centre = np.where(mask & ~np.isfinite(runs.centre), 1.0, runs.centre)
    return replace(
        runs, centre=centre, noisy=[np.where(mask, np.nan, wide(y)) for y in runs.noisy], tainted=True
    )
