"""Linear and cubic resampling: each result is a weighted sum, whose weights are exact fractions."""

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from gmpy2 import mpq

from refimpl.exact.rounding import FLOAT64, FORMATS, ROUNDING, decide, round_ratio, round_to, wide
from refimpl.graph import Array, Shape
from refimpl.graph.resizing import ResizedAxis, lines
from refimpl.ops.models import Arithmetic, Composite
from refimpl.ops.records import Case, define

_UNIT = FORMATS[FLOAT64].unit


@dataclass(frozen=True)
class Taps:
    """For each result along one axis, the elements that it reads and their weights."""

    line: ResizedAxis
    places: Array
    exact: Array  # of mpq
    weights: Array


@functools.lru_cache(maxsize=32)
def _taps(line: ResizedAxis, mode: str, cubic_a: float, exclude_outside: bool) -> Taps:
    a, reach = mpq(cubic_a), line.reach(mode)

    def filtered(d: Any) -> Any:
        if mode == "linear":
            return max(1 - d, mpq(0))
        return (a + 2) * d**3 - (a + 3) * d**2 + 1 if d <= 1 else a * (d**3 - 5 * d**2 + 8 * d - 4) * (d < 2)

    places, exact = np.zeros((line.count, 2 * reach), np.int64), np.full((line.count, 2 * reach), mpq(0))
    for i in line.inside:
        centre = mpq(line.start + i * line.step)
        taps = range(math.floor(centre) + 1 - reach, math.floor(centre) + 1 + reach)
        counted = [0 <= tap < line.size or not exclude_outside for tap in taps]
        row = np.array([filtered(abs(tap - centre) / mpq(line.stretch)) for tap in taps]) * counted
        places[i], exact[i] = np.clip(taps, 0, line.size - 1), row / (row.sum() or 1)
    return Taps(line, places, exact, wide(exact))


def _tables(shape: Shape, *, cubic_a: float, exclude_outside: bool, **attrs: Any) -> list[Taps]:
    changed = sorted(lines(shape, **attrs), key=lambda line: line.count / max(line.size, 1))
    return [_taps(line, attrs["mode"], cubic_a, exclude_outside) for line in changed]


def _mixed(x: Array, tables: Sequence[Taps], f: Callable[[Array], Array] = wide) -> Array:
    """The sums in float64, an axis at a time, with f applied to the weights."""
    for taps in tables:
        lanes = np.moveaxis(x, taps.line.axis, -1)
        y = np.zeros((*lanes.shape[:-1], taps.line.count))
        for places, weights in zip(taps.places.T, f(taps.weights).T, strict=True):
            np.add(y, lanes[..., places] * weights, out=y, where=weights != 0)
        x = np.moveaxis(y, -1, taps.line.axis)
    return x


def _estimate(x: Array, *, fill: float, **attrs: Any) -> Array:
    tables = _tables(x.shape, **attrs)
    y = np.array(_mixed(wide(x), tables))
    for line in (taps.line for taps in tables):
        lanes = np.moveaxis(y, line.axis, 0)
        lanes[: line.inside.start] = lanes[line.inside.stop :] = fill
    return y


def _roundings(tables: Sequence[Taps]) -> int:
    """Along each axis: the weight, the product and the additions."""
    return sum(taps.places.shape[1] + 2 for taps in tables)


def _resize(x: Array, **attrs: Any) -> Array:
    tables, y = _tables(x.shape, **attrs), _estimate(x, **attrs)
    size = _mixed(np.abs(wide(x)), tables, np.abs)
    out, doubt = decide(y, ROUNDING * _roundings(tables) * _UNIT * size, x.dtype)
    # Short binary weights leave float64 room to be exact, and their results are often ties.
    bits = [{int(w.denominator) for w in taps.exact.flat} for taps in tables]
    if all(each & (each - 1) == 0 and each < 2**20 for found in bits for each in found):
        spacing = FORMATS[x.dtype].ulp(wide(x)) / math.prod(max(found, default=1) for found in bits)
        finest = _mixed(np.where(x == 0, 0.0, 1 / spacing), tables, lambda w: wide(w != 0))
        lossless = size * finest < 2.0**52
        out, doubt = np.where(lossless, round_to(y, x.dtype), out), doubt & ~lossless
    finite = np.isfinite(_mixed(wide(x) * 0, tables))
    if not finite.all():  # an overflow on the way must not change which infinity it is
        out = np.where(
            finite, out, _estimate(np.where(np.isfinite(x), 0.0, wide(x)), **attrs).astype(x.dtype)
        )
    for at in np.argwhere(doubt & finite).tolist():
        if all(at[taps.line.axis] in taps.line.inside for taps in tables):
            total = _exact(x, at, tables)
            out[tuple(at)] = round_ratio(FORMATS[x.dtype], int(total.numerator), int(total.denominator))
    return out if tables else x


def _exact(x: Array, at: list[int], tables: Sequence[Taps]) -> Any:
    if not tables:
        return mpq(float(x[tuple(at)]))
    axis = tables[0].line.axis
    pairs = zip(tables[0].places[at[axis]], tables[0].exact[at[axis]], strict=True)
    return sum((w * _exact(x, [*at[:axis], i, *at[axis + 1 :]], tables[1:]) for i, w in pairs if w), mpq(0))


def _nearby(x: Array, tables: Sequence[Taps]) -> Array:
    """The sum of what lies in a result's window or just before it, where a rounded place may reach."""
    for axis in (taps.line.axis for taps in tables):
        x = x + np.take(x, np.maximum(np.arange(x.shape[axis]) - 1, 0), axis)
    return _mixed(x, tables, np.ones_like)


def _near_no_number(x: Array, **attrs: Any) -> Array:
    """Libraries differ on whether a weight of 0 reads its element, even on an axis that keeps its size.

    An element counts as an infinity if the sums along an earlier axis can make it one.
    """
    tables, working = (
        _tables(x.shape, **attrs),
        FORMATS[FLOAT64 if x.dtype == FLOAT64 else np.dtype("float32")],
    )
    marked = wide(~(np.abs(wide(x)) < working.greatest / 2 ** len(tables)))
    changed = {taps.line.axis for taps in tables}
    for axis, size in enumerate(x.shape if marked.any() else ()):
        for shift in [1] if axis in changed else [-1, 1, 1]:
            marked = marked + np.take(marked, np.clip(np.arange(size) + shift, 0, size - 1), axis)
    return np.asarray(_nearby(marked, tables) > 0)


def _slips(on: Arithmetic, x: Array, tables: Sequence[Taps]) -> Array | float:
    """The error of libraries that work out places and weights in float32, whatever the dtype."""
    slip = sum(4 * taps.line.size / float(taps.line.stretch) + 16 for taps in tables)
    return 0.0 if on.textbook else slip * 2.0**-24 * _nearby(x, tables)


def _bound(on: Arithmetic, arrays: Sequence[Array], radii: Sequence[Array], **attrs: Any) -> Array:
    tables, most = _tables(arrays[0].shape, **attrs), np.abs(arrays[0]) + radii[0]
    size, steps = _mixed(most, tables, np.abs), _roundings(tables)
    error = _mixed(radii[0], tables, np.abs) + steps * (ROUNDING * on.format.unit * size + 4 * on.underflow)
    error = error + 16 * steps * _UNIT * _mixed(most, tables, lambda w: wide(w != 0))  # of float64 weights
    peak = 2 ** len(tables) * _mixed(most, tables, lambda w: wide(w != 0))
    return np.where(peak < on.format.greatest, error + _slips(on, most, tables), np.inf)


def _noise(on: Arithmetic, x: Array, **attrs: Any) -> Callable[..., Array]:
    tables = _tables(x.shape, **attrs)
    deviation = on.format.unit * np.sqrt(_roundings(tables) * _mixed(x * x, tables, np.square))
    # Places that are short binary fractions are exact in any library.
    if any(unit & (unit - 1) for unit in (taps.line.whole[-1] for taps in tables)):
        deviation = deviation + _slips(on, np.abs(x), tables) / 64
    return lambda random: deviation * random.standard_normal(deviation.shape)


define(
    "resize",
    _resize,
    Composite(_estimate, _bound, _noise),
    [
        Case("doubled", (1, 3, 5, 17), scales=2, axes=(2, 3), mode="linear"),
        Case("cubic", (1, 2, 7, 9), sizes=(1, 2, 10, 5), mode="cubic", exclude_outside=True),
        Case("antialiased", (1, 2, 9, 37), scales=(1, 1, 0.6, 0.3), mode="linear", antialias=True),
        Case("corners_3d", (2, 3, 4), sizes=(3, 1, 19), mode="linear", coordinates="align_corners"),
        Case(
            "cropped",
            (5, 7),
            sizes=(4, 6),
            mode="linear",
            coordinates="tf_crop_and_resize",
            roi=(-0.25, 0.25, 0.75, 1.5),
            fill=2.5,
        ),
        Case("empty", (0, 3), scales=(1, 2), mode="cubic"),
    ],
    unspecified=_near_no_number,
)
