"""Softmax and the normalisations, each rounded once as a whole. Lanes lie along the last axis."""

import functools
import math
from typing import Any

import gmpy2
import numpy as np
from gmpy2 import mpq

from refimpl.exact.functions import GUARD_BITS, TRUST, round_mpfr
from refimpl.exact.rounding import FLOAT64, FORMATS, Format, decide, redo, round_ratio, skeleton, wide
from refimpl.exact.scans import SUM_BITS
from refimpl.graph.dtypes import Array

_UNIT = FORMATS[FLOAT64].unit


def _pairwise(x: Array) -> Array:
    """Each lane's sum, with at most `_depth` roundings on the way from any term."""
    while x.shape[-1] > 32:
        half, odd = divmod(x.shape[-1], 2)
        folded = x[..., :half] + x[..., half : 2 * half]
        x = np.concatenate([folded, x[..., -1:]], -1) if odd else folded
    return np.asarray(x.sum(-1, keepdims=True))


def _depth(x: Array) -> int:
    return 32 + int(x.shape[-1]).bit_length()


def _lanes(doubt: Array) -> list[tuple[int, ...]]:
    return [tuple(lane) for lane in np.argwhere(doubt.any(-1))]


def softmax_estimate(x: Array) -> Array:
    powers = np.exp(x - x.max(-1, keepdims=True, initial=-np.inf))
    return np.asarray(powers / _pairwise(powers))


def softmax(given: Array) -> Array:
    x, to = wide(given), FORMATS[given.dtype]
    y = softmax_estimate(x)
    out, doubt = decide(y, y * (4 * TRUST), given.dtype)  # exp above and below, the shift and the sum
    doubt &= y == y
    for lane in _lanes(doubt):
        with gmpy2.context(precision=GUARD_BITS):
            top = gmpy2.mpfr(float(x[lane].max()))
            powers = [gmpy2.exp(each - top) for each in x[lane].tolist()]
            total = gmpy2.fsum(powers)
            out[lane][doubt[lane]] = [
                round_mpfr(powers[at] / total, to) for at in np.flatnonzero(doubt[lane])
            ]
    return out


def log_softmax_parts(x: Array) -> tuple[Array, Array]:
    """x - max, and the sum of its exponentials less 1. That 1 is never added, so a small sum is kept."""
    shifted = x - x.max(-1, keepdims=True, initial=-np.inf)
    tops = shifted == 0
    return shifted, _pairwise(np.where(tops, 0, np.exp(shifted))) + (tops.sum(-1, keepdims=True) - 1)


def log_softmax_estimate(x: Array) -> Array:
    shifted, rest = log_softmax_parts(x)
    return np.asarray(shifted - np.log1p(rest))


def log_softmax(given: Array) -> Array:
    x, to = wide(given), FORMATS[given.dtype]
    y = log_softmax_estimate(x)
    out, doubt = decide(y, np.abs(y) * (4 * TRUST), given.dtype)
    out[(y == 0) & (np.isfinite(x).sum(-1, keepdims=True) > 1)] = -0.0  # the others' share underflowed
    doubt &= (y == y) & np.isfinite(x)
    for lane in _lanes(doubt):
        *others, top = map(gmpy2.mpfr, np.sort(x[lane][np.isfinite(x[lane])]).tolist())
        with gmpy2.context(precision=GUARD_BITS):
            excess = gmpy2.log1p(gmpy2.fsum([gmpy2.exp(each - top) for each in others]))
        with gmpy2.context(precision=SUM_BITS):  # x - top may be a tie, which the least excess breaks
            excess = max(excess, gmpy2.exp2(-1100)) if others else excess
            out[lane][doubt[lane]] = [
                round_mpfr(each - top - excess, to) for each in x[lane][doubt[lane]].tolist()
            ]
    return out


def moments(x: Array, centred: bool = True) -> tuple[Array, Array]:
    """Each lane's mean and variance in float64, by two passes. If not `centred`, the mean is taken as 0."""
    mean = _pairwise(x) / x.shape[-1] if centred else np.zeros((*x.shape[:-1], 1))
    return mean, _pairwise(np.square(x - mean)) / x.shape[-1]


def layer_norm(given: Array, scale: Array, bias: Array, epsilon: float, centred: bool) -> Array:
    x, scale, bias = wide(given), wide(scale), wide(bias)
    mean, variance = moments(x, centred)
    gain = scale / np.sqrt(variance + epsilon)
    scaled = (x - mean) * gain
    slack = (_depth(x) + 8) * _UNIT
    drift = slack * np.abs(x).sum(-1, keepdims=True) / x.shape[-1] if centred else 0.0  # of the mean
    spread = (slack * variance + drift * drift) / (variance + epsilon)  # relative, of the root's argument
    relative = np.where((spread >= 0) & (spread < 0.25), spread + slack, 2.0**100)
    error = np.abs(scaled) * relative + 2 * drift * np.abs(gain) + 4 * _UNIT * np.abs(bias)
    out, doubt = decide(scaled + bias, error, given.dtype)
    doubt |= ~(variance + epsilon > 2 * slack * variance) | ~np.isfinite(scale)
    doubt &= np.isfinite(x).all(-1, keepdims=True)
    for lane in _lanes(doubt):
        exact = [mpq(each) for each in x[lane].tolist()]
        centre = sum(exact) / len(exact) if centred else mpq(0)
        square = sum((each - centre) ** 2 for each in exact) / len(exact) + mpq(epsilon)
        scalar = functools.partial(_from_centre, FORMATS[given.dtype], centre, square)
        redo(
            out[lane],
            doubt[lane],
            scalar,
            *(np.broadcast_to(each, x.shape)[lane] for each in (x, scale, bias)),
        )
    return out


def batch_norm(
    given: Array, scale: Array, bias: Array, mean: Array, variance: Array, epsilon: float
) -> Array:
    """All five operands broadcast."""
    to = FORMATS[given.dtype]

    def scalar(x: float, scale: float, bias: float, mean: float, variance: float) -> float:
        if math.isfinite(x) and math.isfinite(mean) and math.isfinite(variance):
            return _from_centre(to, mpq(mean), mpq(variance) + mpq(epsilon), x, scale, bias)
        difference = skeleton(x - mean) if math.isinf(x) or math.isinf(mean) else np.sign(x - mean)
        return _degenerate(difference, variance + epsilon, scale, bias)

    x, scale, bias, mean, variance = operands = [wide(each) for each in (given, scale, bias, mean, variance)]
    scaled = (x - mean) * (scale / np.sqrt(variance + epsilon))
    out, doubt = decide(scaled + bias, 8 * _UNIT * (np.abs(scaled) + np.abs(bias)), given.dtype)
    return redo(out, doubt, scalar, *operands)


def _degenerate(difference: Any, square: Any, scale: float, bias: float) -> float:
    """The IEEE 754 result where the scaled difference is zero, infinite or NaN, or the bias is not finite."""
    return float(difference / np.sqrt(skeleton(square)) * skeleton(scale) + bias)


def _from_centre(to: Format, centre: Any, square: Any, x: float, scale: float, bias: float) -> float:
    """(x - centre) / sqrt(square) × scale + bias, for a rational centre and square."""
    difference = mpq(x) - centre
    if not (difference and scale and square > 0 and math.isfinite(scale) and math.isfinite(bias)):
        sign = float(gmpy2.sign(difference)) if centre else float(skeleton(x))
        return _degenerate(sign, float(gmpy2.sign(square)), scale, bias)
    # With square = p / q, the result is factor × sqrt(p q) + bias. Close in on that root until it rounds.
    factor, radicand = difference * mpq(scale) / square.numerator, square.numerator * square.denominator
    extra = 96
    while True:
        root, rest = gmpy2.isqrt_rem(radicand << 2 * extra)
        ends = (factor * mpq(end, 1 << extra) + mpq(bias) for end in (root, root + bool(rest)))
        low, high = (round_ratio(to, int(end.numerator), int(end.denominator)) for end in ends)
        if low == high and math.copysign(1, low) == math.copysign(1, high):
            return low
        extra *= 2
