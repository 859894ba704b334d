"""The statistical judgement of deep programs: runs in float64, each with a backend's typical errors."""

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.random import Generator

from refimpl.exact import sums
from refimpl.exact.rounding import FORMATS, Format, round_to, skeleton, wide
from refimpl.exact.sums import Dot
from refimpl.graph import Array
from refimpl.graph.custom import COMPUTE
from refimpl.graph.dtypes import HALVES, DType
from refimpl.ops.evaluation import evaluate_node, record_of
from refimpl.ops.models import FUNCTION_NOISE, Composite, Model, Pointwise, Selection, Summation, sum_noise
from refimpl.oracle.bounds import allowances, relaxations
from refimpl.oracle.bounds.intervals import Interval, around, ordinal
from refimpl.oracle.bounds.worst_case import MARGIN, Step, enclose
from refimpl.oracle.profiles import Profile

RUNS = 8
LANE = 8  # the fewest elements whose deviations are pooled, where a tensor has that many


@dataclass(frozen=True)
class Runs:
    """A float tensor: without any rounding, and as each noisy run has it, in its own dtype."""

    centre: Array
    noisy: Sequence[Array]

    def interval(self, profile: Profile) -> Interval:
        dtype, finite = self.noisy[0].dtype, np.isfinite(self.centre)
        scale = np.max(np.abs(self.centre), where=finite, initial=FORMATS[dtype].tiny)  # so that squares fit
        squares = np.zeros(self.centre.shape)
        for run in map(wide, self.noisy):
            same = (run == self.centre) | (np.isnan(run) & np.isnan(self.centre))
            squares += np.where(same, 0.0, np.square((run - self.centre) / scale)) / len(self.noisy)
        known = np.isfinite(squares)
        if squares.ndim:
            axes = _lane_axes(squares.shape)
            count = np.maximum(known.sum(axes, keepdims=True), 1)
            squares = np.maximum(squares, squares.sum(axes, keepdims=True, where=known) / count)
        error = MARGIN * scale * np.sqrt(squares) + profile.arithmetic(dtype).underflow
        interval = around(self.centre, self.centre, error, dtype).with_either_zero()
        return interval.freed(~(known if profile.every_edge else known & finite))


def _lane_axes(shape: tuple[int, ...]) -> tuple[int, ...]:
    """The last axis, and as many before it as a lane needs."""
    first = max((at for at in range(len(shape)) if math.prod(shape[at:]) >= LANE), default=0)
    return tuple(range(first, len(shape)))


State: TypeAlias = Interval | Runs


class _Method(NamedTuple):
    """A node's function in float64, one that draws a run's error, and where that error has no bound."""

    compute: Callable[..., Array]
    draw: Callable[[Array, Generator], Array] | None = None
    unbounded: Any = False


def as_interval(state: State, profile: Profile) -> Interval:
    return state if isinstance(state, Interval) else state.interval(profile)


def simulate(step: Step, operands: Sequence[State], random: Generator) -> Sequence[State]:
    """A node's results in every run. At a discontinuous op the runs become intervals."""
    model = record_of(step.node.op).model
    points = [each.low for each in operands if isinstance(each, Interval) and each.is_point]
    if len(points) == len(operands) and not _inexact(step, model):
        return [Interval.of(result) for result in evaluate_node(step.node, points)]
    intervals = sum(isinstance(each, Interval) for each in operands)
    if intervals > len(points) or not _continuous(step, model):
        return [
            _settled(interval)
            for interval in enclose(step, [as_interval(each, step.profile) for each in operands])
        ]

    fixed = [
        each.centre if isinstance(each, Runs) else wide(each.low) if each.low.dtype in FORMATS else each.low
        for each in operands
    ]
    compute, draw, unbounded = _method(step, model, fixed)
    centre = wide(compute(*fixed))
    readings = [] if step.profile.textbook else allowances.readings(step.node)
    others = [_method(replace(step, node=node), model, fixed).compute(*fixed) - centre for node in readings]

    def run(number: int) -> Array:
        if intervals == len(operands):
            y = centre
        else:
            pairs = zip(operands, fixed, strict=True)
            y = compute(
                *(wide(each.noisy[number]) if isinstance(each, Runs) else same for each, same in pairs)
            )
        y = np.where(np.isfinite(centre), y + others[number % len(others)], y) if others else y
        y = y if draw is None else np.where(np.isfinite(y), y + draw(y, random), y)
        y = np.where(unbounded, np.nan, y) if np.any(unbounded) else y
        if step.narrowed:
            return wide(round_to(y, np.dtype("float32")))
        return round_to(_dithered(y, step.dtype, random) if number and _coarse(step) else y, step.dtype)

    noisy = [run(number) for number in range(RUNS)]
    # A number where the runs have NaN leaves all that follows from it unjudged.
    return [Runs(np.where(unbounded, 1.0, centre) if np.any(unbounded) else centre, noisy)]


def _coarse(step: Step) -> bool:
    """Whether rounding its result hides the runs' noise, so that they would all round alike."""
    given = [x.dtype.itemsize for x in step.node.inputs if x.dtype in FORMATS]
    return step.dtype in HALVES or step.dtype.itemsize < max(given, default=0)


def _dithered(y: Array, dtype: DType, random: Generator) -> Array:
    """y moved to one of its two neighbours in the dtype, and more often to the nearer."""
    spacing = FORMATS[dtype].ulp(y)
    return np.asarray(np.copysign(np.floor(y / spacing + random.random(y.shape, np.float32)) * spacing, y))


def _inexact(step: Step, model: Model) -> bool:
    """Whether correct backends differ on the same operands by enough to matter."""
    if step.dtype not in FORMATS:
        return False
    if isinstance(model, Pointwise):
        return model.accuracy in ("library", "quotient") or (model.accuracy != "exact" and step.fusable)
    return isinstance(model, Summation | Composite)


def _continuous(step: Step, model: Model) -> bool:
    smooth = (
        model.continuous
        if isinstance(model, Pointwise)
        else isinstance(model, Selection | Summation | Composite)
    )
    return smooth and step.dtype in FORMATS


def _settled(interval: Interval) -> Interval:
    decided = interval.free is None and np.array_equal(ordinal(interval.low), ordinal(interval.high))
    return Interval.of(interval.low) if decided else interval


def _sum_deviation(working: Format, coarse: float, given: Dot) -> Array:
    """`coarse` is the relative error of each factor. Truncation makes it one-sided, and so scale the sum.

    It is NaN where a partial sum could overflow.
    """
    dot = given.finite_part()
    terms = dot.total(lambda x: wide(x != 0))
    total, squares = dot.total(), dot.total(np.square)
    safe = np.sqrt(terms * squares) < working.greatest * min(1.0, abs(dot.alpha) or 1.0)
    deviation = np.where(safe, sum_noise(working.unit, terms, total, squares), np.nan)
    return dot.divided(deviation + coarse / 2 * np.sqrt(squares + total * total) if coarse else deviation)


def _overflows(step: Step, model: Composite, centres: Sequence[Array]) -> Any:
    """Where a step of the formula could leave the format's range, though the operands are finite."""
    if step.node.op == COMPUTE:  # a user's function has no bound anywhere
        return False
    finite = [np.where(np.isfinite(each), each, 1.0) for each in centres]
    try:
        error = model.bound(step.arithmetic, finite, [np.zeros(x.shape) for x in finite], **step.node.attrs)
    except OverflowError:  # a very long sum in 16 bits, whose typical error is still of use
        return False
    if np.isfinite(error).all():
        return False
    return ~np.isfinite(error) & ~np.isnan(model.estimate(*map(skeleton, centres), **step.node.attrs))


def _method(step: Step, model: Model, centres: Sequence[Array]) -> _Method:
    on, attrs = step.arithmetic, step.node.attrs
    unit = on.format.unit
    match model:
        case Summation(layout):
            coarse = relaxations.TF32_STEP if step.may("tf32") else 0.0
            deviation = layout(functools.partial(_sum_deviation, on.format, coarse), *centres, **attrs)
            unbounded = np.isnan(deviation)
            if step.may("fast-conv"):
                deviation = deviation + relaxations.fast_conv_deviation(step.node, model, list(centres), unit)
            compute = functools.partial(layout, sums.estimate, **attrs)
            return _Method(
                compute, lambda y, random: deviation * random.standard_normal(y.shape, np.float32), unbounded
            )
        case Composite(estimate, noise=noise):
            draw, compute = noise(on, *centres, **attrs), functools.partial(estimate, **attrs)
            return _Method(compute, lambda y, random: draw(random), _overflows(step, model, centres))
        case Pointwise(estimate, "library" | "quotient", floor=floor) if (
            model.accuracy == "library" or len(centres) == 1
        ):  # sqrt, not ÷
            extra = floor(*centres, **attrs) if floor and not step.profile.gradual else 0.0
            compute = functools.partial(estimate, **attrs)
            return _Method(
                compute, lambda y, random: (FUNCTION_NOISE * y + extra) * (unit * random.standard_normal())
            )
        case Pointwise(estimate):
            return _Method(functools.partial(estimate, **attrs))
        case _:
            return _Method(lambda *arrays: step.exact(arrays))
