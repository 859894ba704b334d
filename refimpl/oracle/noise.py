"""The statistical judgement of deep programs: runs in float64, each with a backend's typical errors."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import TypeAlias

import numpy as np
from numpy.random import Generator

from refimpl.exact import sums
from refimpl.exact.rounding import FORMATS, round_to, wide
from refimpl.exact.sums import Dot
from refimpl.graph import Array
from refimpl.ops.evaluation import evaluate_node, record_of
from refimpl.ops.models import FUNCTION_NOISE, Composite, Model, Pointwise, Selection, Summation, sum_noise
from refimpl.oracle import leeway, licences
from refimpl.oracle.bounds import MARGIN, Step, enclose
from refimpl.oracle.profiles import Profile
from refimpl.oracle.spans import Span, around, ordinal

RUNS = 8


@dataclass(frozen=True)
class Runs:
    """A float tensor: without any rounding, and as each noisy run has it, in its own dtype."""

    centre: Array
    noisy: Sequence[Array]

    def span(self, profile: Profile) -> Span:
        dtype, finite = self.noisy[0].dtype, np.isfinite(self.centre)
        scale = np.max(np.abs(self.centre), where=finite, initial=FORMATS[dtype].tiny)  # so that squares fit
        squares = np.zeros(self.centre.shape)
        for run in map(wide, self.noisy):
            same = (run == self.centre) | (np.isnan(run) & np.isnan(self.centre))
            squares += np.where(same, 0.0, np.square((run - self.centre) / scale)) / len(self.noisy)
        known = np.isfinite(squares)
        if squares.ndim:
            lane = squares.sum(-1, keepdims=True, where=known) / np.maximum(known.sum(-1, keepdims=True), 1)
            squares = np.maximum(squares, lane)
        error = MARGIN * scale * np.sqrt(squares) + profile.arithmetic(dtype).underflow
        span = around(self.centre, self.centre, error, dtype).with_either_zero()
        return span.freed(~(known if profile.every_edge else known & finite))


State: TypeAlias = Span | Runs


def as_span(state: State, profile: Profile) -> Span:
    return state if isinstance(state, Span) else state.span(profile)


def simulate(step: Step, operands: Sequence[State], random: Generator) -> Sequence[State]:
    """A node's results in every run. At a discontinuous op the runs become spans, until those are points."""
    model = record_of(step.node.op).model
    points = [each.low for each in operands if isinstance(each, Span) and each.is_point]
    if len(points) == len(operands) and not _inexact(step, model):
        return [Span.of(result) for result in evaluate_node(step.node, points)]
    spans = sum(isinstance(each, Span) for each in operands)
    if spans > len(points) or not _continuous(step, model):
        return [_settled(span) for span in enclose(step, [as_span(each, step.profile) for each in operands])]

    fixed = [
        each.centre if isinstance(each, Runs) else wide(each.low) if each.low.dtype in FORMATS else each.low
        for each in operands
    ]
    compute, draw = _method(step, model, fixed)
    centre = wide(compute(*fixed))
    readings = [] if step.profile.textbook else leeway.readings(step.node)
    others = [_method(replace(step, node=node), model, fixed)[0](*fixed) - centre for node in readings]

    def run(number: int) -> Array:
        if spans == len(operands):
            y = centre
        else:
            pairs = zip(operands, fixed, strict=True)
            y = compute(
                *(wide(each.noisy[number]) if isinstance(each, Runs) else same for each, same in pairs)
            )
        y = np.where(np.isfinite(centre), y + others[number % len(others)], y) if others else y
        y = y if draw is None else np.where(np.isfinite(y), y + draw(y, random), y)
        return wide(round_to(y, np.dtype("float32"))) if step.narrowed else round_to(y, step.dtype)

    return [Runs(centre, [run(number) for number in range(RUNS)])]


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


def _settled(span: Span) -> Span:
    decided = span.free is None and np.array_equal(ordinal(span.low), ordinal(span.high))
    return Span.of(span.low) if decided else span


def _sum_deviation(unit: float, coarse: float, given: Dot) -> Array:
    """`coarse` is the relative error of each factor. Truncation makes it one-sided, and so scale the sum."""
    dot = given.finite_part()
    terms = dot.total(lambda x: wide(x != 0))
    total, squares = dot.total(), dot.total(np.square)
    deviation = sum_noise(unit, terms, total, squares)
    return dot.divided(deviation + coarse / 2 * np.sqrt(squares + total * total) if coarse else deviation)


def _method(
    step: Step, model: Model, centres: Sequence[Array]
) -> tuple[Callable[..., Array], Callable[[Array, Generator], Array] | None]:
    """A node's function in float64, and one that draws a run's error in its result."""
    on, attrs = step.arithmetic, step.node.attrs
    unit = on.format.unit
    match model:
        case Summation(layout):
            coarse = licences.TF32_STEP if step.may("tf32") else 0.0
            deviation = layout(functools.partial(_sum_deviation, unit, coarse), *centres, **attrs)
            if step.may("fast-conv"):
                deviation = deviation + licences.fast_conv_deviation(step.node, model, list(centres), unit)
            compute = functools.partial(layout, sums.estimate, **attrs)
            return compute, lambda y, random: deviation * random.standard_normal(y.shape, np.float32)
        case Composite(estimate, noise=noise):
            draw = noise(on, *centres, **attrs)
            return functools.partial(estimate, **attrs), lambda y, random: draw(random)
        case Pointwise(estimate, "library" | "quotient", floor=floor) if (
            model.accuracy == "library" or len(centres) == 1
        ):  # sqrt, not ÷
            extra = floor(*centres, **attrs) if floor and not step.profile.gradual else 0.0
            compute = functools.partial(estimate, **attrs)
            return compute, lambda y, random: (FUNCTION_NOISE * y + extra) * (unit * random.standard_normal())
        case Pointwise(estimate):
            return functools.partial(estimate, **attrs), None
        case _:
            return lambda *arrays: step.exact(arrays), None
