"""The typical errors of one node: what a correct backend may add to its result, drawn at random."""

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.random import Generator

from refimpl.exact.rounding import FLOAT64, FORMATS, Format, round_to, skeleton, wide
from refimpl.exact.sums import Dot, Map, plain_estimate
from refimpl.graph import Array, DType
from refimpl.graph.custom import COMPUTE
from refimpl.graph.dtypes import HALVES
from refimpl.ops.evaluation import record_of
from refimpl.ops.models import FUNCTION_NOISE, Composite, Pointwise, Summation, jitter, sum_noise
from refimpl.oracle.bounds import allowances, regrouping, relaxations, truncation
from refimpl.oracle.bounds.intervals import Interval
from refimpl.oracle.bounds.steps import Step
from refimpl.oracle.bounds.truncation import Truncation
from refimpl.oracle.bounds.unrounded import unrounded
from refimpl.oracle.bounds.worst_case import allowed_errors, enclose

_PARTS = 4  # a sum's partial sums are looked at after each of this many parts
_BLUR = 0.15  # steps: half the deviation of one rounding
_BIAS = 8  # how many deviations the greatest likely bias of a truncated sum is taken to be
_PEAK = 4  # how many deviations a worst case of a few roundings is taken to be


@dataclass
class Noise:
    """A node's errors: of each element by itself, shared between elements, and where they have no bound."""

    deviation: Any = 0.0
    shared: list[Callable[[Generator], Array]] = field(default_factory=list)
    unbounded: Any = False
    in_operands: Sequence[Any] = ()  # the deviation that the node's allowances put in each

    def add(self, deviation: Any) -> None:
        self.unbounded = self.unbounded | np.isinf(deviation)
        self.deviation = self.deviation + np.where(np.isfinite(deviation), deviation, 0.0)

    def lean(self, y: Array, bias: Array) -> None:
        """Adds an error that is one-sided: in a run, all elements move toward zero, or all away from it."""
        error = np.copysign(np.where(np.isfinite(bias), bias / _BIAS, 0.0), y)
        self.shared.append(lambda random: error if random.random() < 0.5 else -error)

    def __call__(self, y: Array, random: Generator) -> Array:
        errors = [draw(random) for draw in self.shared]
        errors += [self.deviation * jitter(random, y.shape)] if np.any(self.deviation) else []
        if errors:
            moved = functools.reduce(np.add, errors, y)
            y = moved if np.isfinite(moved).all() else np.where(np.isfinite(y), moved, y)
        return np.where(self.unbounded, np.nan, y) if np.any(self.unbounded) else y


def noise_of(step: Step, centres: Sequence[Array], y: Array, thorough: bool) -> Noise:
    """The errors of a smooth node whose operands and result are these, in float64.

    Unless it is `thorough` it leaves out what is slow to work out, and so errs on the small side.
    """
    on, attrs, model, noise = step.arithmetic, step.node.attrs, record_of(step.node.op).model, Noise()
    unit, library = on.format.unit, getattr(model, "accuracy", None) == "library"
    match model:
        case Summation(layout):
            coarse = relaxations.TF32_STEP if step.may("tf32") else 0.0
            refolded = FORMATS[step.dtype].unit if step.folded else 0.0
            deviation = functools.partial(_sum_deviation, step, coarse, refolded)
            noise.add(layout(deviation, *centres, **attrs))
            if step.cut and (thorough or step.dtype not in HALVES):
                noise.lean(y, layout(functools.partial(_sum_bias, step.cut), *centres, **attrs))
            if step.may("fast-conv"):
                noise.add(relaxations.fast_conv_deviation(step.node, model, list(centres), on.format))
        case Composite():
            noise.shared.append(model.noise(on, *centres, **attrs))
            noise.unbounded = thorough and _overflows(step, model, centres)
        case Pointwise(accuracy="library" | "quotient") if library or len(centres) == 1:  # sqrt, not ÷
            floor = model.floor(*centres, **attrs) if model.floor and not step.profile.gradual else 0.0
            noise.shared.append(lambda random: y * (FUNCTION_NOISE * unit * random.standard_normal()))
            noise.add(unit * np.where(np.isfinite(floor), floor, 0.0))
        case Pointwise(accuracy="quotient"):
            noise.add(step.profile.quotient_ulps * unit * _finite_size(y))
    if step.profile.textbook:
        return noise
    if thorough and on.stored and isinstance(model, Composite) and not _opaque(step):
        noise.add(_own_worst_case(step, centres) / (2 * _PEAK))  # its steps may be stored in 16 bits
    terms = max((relaxations.sum_size(x)[0] for x in regrouping.products_before(step.node)), default=0)
    if unit * terms > FORMATS[step.dtype].unit:
        noise.add(unit * math.sqrt(terms / 3) * _finite_size(y))
    if terms and (thorough or step.dtype not in HALVES) and (biases := _addend_biases(step, centres, y)):
        noise.lean(y, functools.reduce(np.add, biases))
    if step.node.allowances or (library and thorough):
        before, after = allowed_errors(step, centres, y)
        noise.in_operands = [error / _PEAK for error in before] if any(map(np.any, before)) else ()
        noise.add(after / _PEAK)
    for node in allowances.readings(step.node):
        change = unrounded(node, centres)[0] - y
        noise.shared.append(functools.partial(_all_together, np.where(np.isfinite(change), change, 0.0)))
    return noise


def _opaque(step: Step) -> bool:
    """A user's function has no worst case."""
    return step.node.op == COMPUTE


def _finite_size(y: Array) -> Array:
    return np.where(np.isfinite(y), np.abs(y), 0.0)


def _all_together(error: Array, random: Generator) -> Array:
    return error * random.standard_normal()


def _own_worst_case(step: Step, centres: Sequence[Array]) -> Array:
    """How far a backend can be off on exact operands."""
    pairs = zip(centres, step.node.inputs, strict=True)
    points = [Interval.of(round_to(x, value.dtype) if value.dtype in FORMATS else x) for x, value in pairs]
    radius = enclose(replace(step, feeds_others=False), points)[0].centred()[1]
    return np.where(np.isfinite(radius), radius, 0.0)


def _sum_deviation(step: Step, coarse: float, refolded: float, given: Dot) -> Array:
    """The kernel that gives a sum's typical error. It is infinite where a partial sum could overflow.

    `coarse` is the relative error of each factor. Truncation makes it one-sided, and so scale the sum.
    `refolded` is the rounding unit of a factor that a scale may have been folded into.
    """
    dot, working, narrow = given.finite_part(), step.arithmetic.format, step.dtype in HALVES
    terms, added = _terms(dot), functools.partial(_total, working is FORMATS[FLOAT64])
    squares = added(dot, np.square)
    reach = np.sqrt(terms * squares)  # at least the sum of the terms' magnitudes
    if narrow and working.precision > 11 and dot.length < 2**14:  # its result's rounding hides the details
        total = added(dot, np.asarray) if coarse or refolded else np.sqrt(squares)
        deviation = sum_noise(working.unit, terms, total, squares)
    else:
        total, peak = _in_parts(added, dot)
        deviation = sum_noise(working.unit, terms, peak, squares, added(dot, np.abs))
    if _of_integers(dot):
        # Every order is exact. Only the digits of an addend that starts the sum are rounded, as it grows.
        start = working.unit * reach / _PEAK if step.shifted and step.fusable else 0.0
        deviation = np.where(reach * working.unit <= 1, start, deviation)
    elif not (dot.alpha == 1 and dot.c is None) and narrow and refolded:
        deviation = deviation + refolded * np.abs(total) / 2
    if coarse or refolded:
        deviation = (
            deviation + coarse / 2 * np.sqrt(squares + total * total) + refolded / 2 * np.sqrt(squares)
        )
    safe = reach < working.greatest * min(1.0, abs(dot.alpha) or 1.0)
    return dot.divided(np.where(safe, deviation, np.inf))


def _sum_bias(cut: Truncation, given: Dot) -> Array:
    """The kernel that gives the greatest likely bias of a truncated sum."""
    dot, added = given.finite_part(), functools.partial(_total, False)
    terms, squares = _terms(dot), added(dot, np.square)
    bias = cut.bias(dot, np.maximum(_in_parts(added, dot)[1], np.sqrt(squares)), terms)
    return np.where(cut.is_lossless(np.sqrt(terms * squares), wide(_of_integers(dot))), 0.0, bias)


def _addend_biases(step: Step, centres: Sequence[Array], y: Array) -> list[Array]:
    """For each truncated sum that may start from what a node adds, how much more it then loses."""
    found, is_sum = [], step.node.op in regrouping.SUMS
    for at, operand in enumerate(step.node.inputs[: 1 + is_sum]):
        start = np.fmin(_finite_size(y), np.abs(centres[1 - at]) if is_sum else np.inf)
        for product in regrouping.products_in(operand):
            if cut := truncation.of(product, step.profile):
                found.append(relaxations.sum_size(product)[0] * cut.unit * start)
    return found


def _terms(dot: Dot) -> Array:
    """At least as many as each sum has that are not zero."""
    terms = np.count_nonzero(dot.a, -1, keepdims=True)
    terms = terms if dot.b is None else np.minimum(terms, np.count_nonzero(dot.b, -2, keepdims=True))
    return np.asarray(terms + (dot.c is not None))


def _in_parts(added: Callable[[Dot, Map], Array], dot: Dot) -> tuple[Array, Array]:
    """The sums, and the greatest of a few partial sums. Sorted terms make those far larger."""
    step = max(-(-dot.length // _PARTS), 16)
    total = added(replace(dot.terms(slice(0)), c=dot.c, beta=dot.beta), np.asarray)
    peak = np.abs(total)
    for start in range(0, dot.length, step):
        total = total + added(dot.terms(slice(start, start + step)), np.asarray)
        peak = np.maximum(peak, np.abs(total))
    return total, peak


def _of_integers(dot: Dot) -> bool:
    return dot.alpha == 1 and dot.count is None and all(x is None or _whole(x) for x in dot.operands)


def _total(in_float64: bool, dot: Dot, f: Map) -> Array:
    return dot.total(f) if in_float64 else plain_estimate(replace(dot, count=None), f)


def _whole(x: Array) -> bool:
    return all(np.array_equal(part, np.rint(part)) for part in (x.flat[:16], x))


def _overflows(step: Step, model: Composite, centres: Sequence[Array]) -> Any:
    """Where a step of the formula could leave the format's range, though the operands are finite."""
    if _opaque(step):
        return False
    finite = [np.where(np.isfinite(each), each, 1.0) for each in centres]
    try:
        error = model.bound(step.arithmetic, finite, [np.zeros(x.shape) for x in finite], **step.node.attrs)
    except OverflowError:  # a very long sum in 16 bits, whose typical error is still of use
        return False
    if np.isfinite(error).all():
        return False
    return ~np.isfinite(error) & ~np.isnan(model.estimate(*map(skeleton, centres), **step.node.attrs))


def _spacing(y: Array, to: Format) -> Array:
    """That of a 16-bit format at each float32 y."""
    power = np.asarray(y.view(np.int32) & 0x7F800000).view(np.float32)
    return np.asarray(np.clip(power, np.float32(to.tiny), np.float32(2.0**to.emax)) * np.float32(2 * to.unit))


def stored(y: Array, dtype: DType, random: Generator | None, blurred: bool = False) -> Array:
    """y rounded to a dtype: to nearest or, given a generator, up or down and more often to the nearer.

    A 16-bit result is held in float32, in which numpy is much faster. It is `blurred` by a part of a step if
    a backend may round another number in its place, which errs even where ours happens to be exact.
    """
    to = FORMATS[dtype]
    if dtype in HALVES:
        spacing = _spacing(y := np.asarray(y, np.float32), to)
    elif random is None:
        return np.asarray(y, dtype)
    else:
        spacing = to.ulp(y)
    if random is None:
        steps = np.rint(y / spacing)
    else:  # short of 1, so that a number of the dtype stays as it is
        steps = np.floor(y / spacing + random.random(y.shape, np.float32) * np.float32(0.999))
    rounded = np.copysign(steps * spacing, y)
    if dtype not in HALVES:
        return np.asarray(rounded, dtype)
    overflows = np.abs(rounded) > to.greatest
    if blurred and random is not None:
        rounded = rounded + spacing * (y != 0) * np.float32(_BLUR) * jitter(random, y.shape)
    return np.asarray(np.where(overflows, y * np.float32(np.inf), rounded))
