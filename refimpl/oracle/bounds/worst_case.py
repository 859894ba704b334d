"""Worst-case bounds: from the intervals of a node's operands to those of its results, by its error model."""

import functools
import itertools
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from refimpl.exact.rounding import FLOAT64, FORMATS, ROUNDING, skeleton, wide
from refimpl.graph import Array, Node
from refimpl.graph.allowances import (
    AnyUpdate,
    EitherBranch,
)
from refimpl.ops.evaluation import record_of
from refimpl.ops.models import Composite, Pointwise, Ranking, Selection, Summation
from refimpl.oracle.bounds import (
    accumulators,
    allowances,
    codes,
    formulas,
    regrouping,
    relaxations,
    subgradients,
    updates,
)
from refimpl.oracle.bounds.intervals import Interval, around, hull
from refimpl.oracle.bounds.ranking import enclose_ranks
from refimpl.oracle.bounds.steps import Step
from refimpl.oracle.bounds.summation import enclose_sum, with_own_error
from refimpl.oracle.bounds.unrounded import only_moves

# In fused and 16-bit kernels PyTorch takes erf as 1 - t P(t) exp(-x²), by Abramowitz and Stegun's 7.1.26. Its
# error is absolute: 2.6 units for the formula, 7 for t's two roundings, 3.2 for Horner's rule and 3 for exp.
_ERF_BY_POLYNOMIAL = 16

# In units of rounding, with the room that ROUNDING has for the terms of second order.
_STORED_TWICE = 1 + ROUNDING  # a composite op may store two of its steps in 16 bits


def enclose(step: Step, operands: Sequence[Interval]) -> list[Interval]:
    """What a backend may give for a node, if its operands lie within these intervals."""
    results = _enclose(step, operands)
    for node in [] if step.profile.textbook else allowances.readings(step.node):
        results = list(map(Interval.joined, results, _enclose(replace(step, node=node), operands)))
    if not step.profile.every_edge:
        results = [allowances.compensated(step.node, interval) for interval in results]
    if step.fusable and step.dtype in FORMATS:
        history = regrouping.history(step.node, operands, results[0], step.scaled)
        history += accumulators.history(step.node, operands)
        if step.shifted:
            history += (
                accumulators.opened(step.node, step.arithmetic.format, step.cut, operands, step.scaled),
            )
        results[0] = replace(results[0], history=history)
    return results


def allowed_errors(step: Step, operands: Sequence[Array], result: Array) -> tuple[list[Any], Any]:
    """The absolute errors that a node's allowances permit in each operand and in its first result.

    The arrays hold the true values in float64. Each error is a worst case that broadcasts to its array, comes
    on top of the op's own error model, and is infinite where nothing is required. It is 0.0 if there is none.
    """
    node, model = step.node, record_of(step.node.op).model
    if step.profile.textbook:
        return [0.0] * len(operands), 0.0

    def declared(at: int | None, x: Array) -> Any:
        return allowances.declared_error(node, at, np.abs(wide(x))) if node.allowances else 0.0

    errors, error = [declared(at, x) for at, x in enumerate(operands)], declared(None, result)
    if isinstance(model, Pointwise) and model.accuracy == "library":
        error = error + _formula_error(step, operands[0], np.nan_to_num(np.abs(result), posinf=0.0))
    return errors, error


def _enclose(step: Step, given: Sequence[Interval]) -> list[Interval]:
    record, operands = record_of(step.node.op), list(given)
    if step.may("flush-subnormals"):
        operands = list(map(relaxations.flushed, operands))
    if step.may("tf32"):
        operands = list(map(relaxations.in_tf32, operands))
    if not step.profile.textbook:
        working = step.arithmetic.format if step.dtype in FORMATS else None
        operands = allowances.operands(step.node, operands, working)
    operands = [
        x if x is own else replace(x, history=own.history) for x, own in zip(operands, given, strict=True)
    ]
    chosen = None if step.profile.every_edge else subgradients.choices(step.node, operands)
    chosen = chosen or (updates.rearranged(step.node, operands[0]) if operands else None)
    chosen = chosen or codes.enumerated(step.node, operands)
    match record.model:
        case _ if chosen:
            results = [chosen]
        case Selection() as model:
            results = [_selection(step, model, operands)]
            if step.leaves_open(EitherBranch):
                other = _selection(step, model, [Interval.of(~operands[0].low), *operands[1:]])
                results = [allowances.either(results[0], other)]
        case Pointwise() as model:
            results = [_pointwise(step, model, operands)]
        case Summation() as model:
            results = [enclose_sum(step, model, operands)]
        case Composite() as model:
            results = [_composite(step, model, operands)]
        case Ranking() as model:
            results = enclose_ranks(step, model, operands[0])
    if record.strays and not chosen and not all(each.is_point for each in operands):
        doubtful, unknown = [each.doubtful for each in operands], [each.unknown for each in operands]
        indices = np.where(doubtful[1], 0, operands[1].low)
        strays = record.strays(indices, doubtful, unknown, **step.node.attrs)
        results = [results[0].with_either_zero().freed(strays)]  # a product can turn an open sign about
    if step.may("flush-subnormals"):
        results = list(map(relaxations.flushed, results))
        if step.node.op == "prelu":
            results = [relaxations.passed_on(given[0], results[0])]
    if not step.profile.textbook:
        results = [allowances.result(step.node, interval) for interval in results]
    if step.leaves_open(AnyUpdate) and all(each.free is None for each in operands) and operands[1].is_point:
        return [updates.any_update(step.node, operands[1].low, operands[2], results[0])]
    if record.unspecified is None or step.profile.every_edge:
        return results
    masks = (record.unspecified(*arrays, **step.node.attrs) for arrays in _ends(operands))
    unspecified = functools.reduce(np.logical_or, masks)
    return [_excused(interval, unspecified) for interval in results]


def _excused(interval: Interval, mask: Any) -> Interval:
    admits = interval.admits
    return replace(interval.freed(mask), admits=admits and (lambda got: admits(got) | mask))


def _ends(operands: Sequence[Interval]) -> list[list[Array]]:
    """All the low ends, and then all the high ends if they differ."""
    lows, highs = [interval.low for interval in operands], [interval.high for interval in operands]
    return [lows] if all(interval.low is interval.high for interval in operands) else [lows, highs]


def _selection(step: Step, model: Selection, operands: Sequence[Interval]) -> Interval:
    doubts = {at: operands[at].doubtful for at in model.selectors if not operands[at].is_point}

    def picked(data: Sequence[Array], guess: int = 0) -> Array:
        """The op on other data, with a guess for each selector that is in doubt."""
        arrays = [operands[at].low if at in model.selectors else each for at, each in enumerate(data)]
        for at, doubt in doubts.items():
            arrays[at] = np.where(doubt, np.array(guess).astype(arrays[at].dtype), arrays[at])
        return step.exact(arrays)

    results = [picked(arrays) for arrays in _ends(operands)]
    interval = Interval(results[0], results[-1])
    if any(operand.free is not None for operand in operands):
        masks = [operand.unknown for operand in operands]
        interval = interval.freed(model.reach(*masks, **step.node.attrs) if model.reach else picked(masks))
    if doubts:  # number the elements, and see which results change with the guess
        numbers = [
            np.arange(each.low.size).reshape(each.low.shape) * len(operands) + at
            for at, each in enumerate(operands)
        ]
        interval = interval.freed(picked(numbers) != picked(numbers, -1))
    tied = model.either_zero or (model.reach and len(results) > 1) or step.may("unstable-ties")
    return interval.with_either_zero() if tied else interval


def _corners(interval: Interval, turn: float | None, monotonic: bool) -> list[Array]:
    """The ends of an interval and, where it holds them, the two zeros and a turning point."""
    if interval.low is interval.high or interval.low.dtype not in FORMATS:
        return [interval.low, interval.high][: 1 + (monotonic and interval.low is not interval.high)]
    across = np.signbit(interval.low) & ~np.signbit(interval.high) & (interval.low <= interval.high)
    zeros = [
        np.where(across, interval.low.dtype.type(zero), interval.low) for zero in (-0.0, 0.0) if across.any()
    ]
    turns = (
        []
        if turn is None
        else [np.clip(turn, wide(interval.low), wide(interval.high)).astype(interval.low.dtype)]
    )
    return [interval.low, interval.high, *zeros, *turns]


def _pointwise(step: Step, model: Pointwise, operands: Sequence[Interval]) -> Interval:
    turn = model.turn(**step.node.attrs) if model.turn else None
    monotonic = codes.is_monotonic(step.node, operands)
    corners = list(itertools.product(*(_corners(operand, turn, monotonic) for operand in operands)))
    fused = step.unrounded
    ulps = {"library": step.profile.ulps, "quotient": step.profile.quotient_ulps}.get(model.accuracy, 0)
    ulps *= not _only_shifts(step.node)
    regrouped = _regrouped(step, operands)
    if step.dtype in FORMATS and model.accuracy != "exact" and (ulps or fused or np.any(regrouped)):
        interval = _approximate(step, model, corners, ulps, fused, regrouped).freed(np.isinf(regrouped))
    elif step.skips_cast:
        interval = around(wide(operands[0].low), wide(operands[0].high), 0.0, step.dtype, outward=True)
    else:
        interval = hull([step.exact(corner) for corner in corners])
    if len(corners) > 1:
        unsure = (
            interval.low != interval.low
        )  # NaN at every corner need not be NaN between them: pow(1, NaN) is 1
        if model.piece and not monotonic:
            first, *others = (model.piece(*map(wide, corner)) for corner in corners)
            unsure = functools.reduce(np.logical_or, (other != first for other in others), unsure)
        interval = interval.freed(
            unsure & functools.reduce(np.logical_or, (each.doubtful for each in operands))
        )
    for operand in operands:
        if not operand.is_point:
            carried = monotonic or operand.low.dtype in FORMATS
            interval = interval.freed(operand.unknown if carried else operand.doubtful)
    signless = model.either_zero or regrouping.distributes(step.node, operands)
    if step.node.op == "bitcast" and allowances.is_computed(step.node.inputs[0]):
        interval = interval.freed(operands[0].low != operands[0].low)
    return interval.with_either_zero() if signless else interval


def _only_shifts(node: Node) -> bool:
    """Whether it divides by a scale whose type holds only powers of two, which no method approximates."""
    divisor = node.inputs[-1]
    while node.op == "divide" and divisor.node and only_moves(divisor.node):
        divisor = divisor.node.inputs[0]
    return node.op == "divide" and divisor.dtype in FORMATS and not FORMATS[divisor.dtype].fraction_bits


def _regrouped(step: Step, operands: Sequence[Interval]) -> Any:
    """The further error of a node whose factors or constants a backend groups in another way."""
    if step.profile.textbook or step.dtype not in FORMATS:
        return 0.0
    match step.node.op:
        case "multiply" | "divide":
            return regrouping.product_error(step.node, step.arithmetic, operands)
        case "pow":
            return regrouping.power_error(step.node, operands)
        case "add" | "subtract":
            return regrouping.sum_error(step.node, operands) + accumulators.addend_error(operands)
        case "batch_norm":
            unit = max(step.arithmetic.format.unit, accumulators.unit_of(operands[0]))
            return regrouping.batch_norm_error(step.node, step.arithmetic, unit, operands)
    return 0.0


def _formula_error(step: Step, x: Array, size: Array) -> Any:
    """The further error of a library function by its usual formula, from the size of its result."""
    on = step.arithmetic
    error: Any = 0.0
    if on.stored:  # any function may store one step, as in 1 / sqrt(x)
        error = np.maximum(on.stored.unit * size, formulas.stored_steps_error(step.node, x))
    if step.node.op == "erf" and not on.textbook and (step.feeds_others or on.stored):
        error = error + _ERF_BY_POLYNOMIAL * min(on.format.unit, FORMATS[np.dtype("float32")].unit)
    return error


def _approximate(
    step: Step, model: Pointwise, corners: Sequence[Sequence[Array]], ulps: float, fused: bool, regrouped: Any
) -> Interval:
    on = step.arithmetic
    if step.dtype == FLOAT64:  # there is nothing wider to hold an unrounded result
        real = hull([step.exact(corner) for corner in corners])
        ulps = ulps + (fused or bool(np.any(regrouped))) + model.float64_ulps
    else:
        real = hull([wide(model.estimate(*map(wide, corner), **step.node.attrs)) for corner in corners])
    sizes = [np.where(np.isfinite(end), np.abs(end), 0.0) for end in (real.low, real.high)]
    error: Any = ulps * on.format.ulp(np.maximum(*sizes))
    if model.accuracy == "library" and not step.profile.gradual:
        floors = (
            [model.floor(*map(wide, corner), **step.node.attrs) for corner in corners]
            if model.floor
            else [0.0]
        )
        error = error + on.underflow + on.format.unit * functools.reduce(np.maximum, floors)
        by_formula = (_formula_error(step, corner[0], np.maximum(*sizes)) for corner in corners)
        error = error + functools.reduce(np.maximum, by_formula)
    elif len(corners) == 1:  # a function that takes zero to zero has the sign of that zero defined
        error = np.where((corners[0][0] == 0) & (real.low == 0), 0.0, error)
    interval = around(real.low, real.high, error + regrouped, step.dtype, outward=fused).freed(real.unknown)
    if step.fusable and (np.isinf(real.low) | np.isinf(real.high)).any():
        # What overflows is still a finite number to a compiler that simplifies log(exp(x)). A pole is not.
        for corner in corners:
            finite = np.isfinite(model.estimate(*(skeleton(wide(x)) for x in corner), **step.node.attrs))
            interval = allowances.saturated(interval, finite)
    return interval


def _composite(step: Step, model: Composite, operands: Sequence[Interval]) -> Interval:
    if step.dtype not in FORMATS:
        interval = Interval.of(step.exact([operand.low for operand in operands]))
        return interval.freed(any(operand.doubtful.any() for operand in operands))
    on, attrs = step.arithmetic, step.node.attrs
    middles, radii = zip(*(operand.centred() for operand in operands), strict=True)
    y = model.estimate(*middles, **attrs)
    try:
        error = with_own_error(on, model.bound(on, middles, radii, **attrs))
    except OverflowError:  # a very long sum in 16 bits
        error = np.full(y.shape, np.inf)
    if half := on.stored:
        # Two steps may be stored in the result's type, as in ONNX's own function bodies: the exponential or
        # the normalised value, and its product, which is the result less what a first operand of 0 gives.
        shift = model.estimate(np.zeros_like(middles[0]), *middles[1:], **attrs) if len(middles) > 1 else 0.0
        error = error + _STORED_TWICE * half.unit * (
            np.abs(y) + np.abs(np.nan_to_num(shift)) + error + half.tiny
        )
    interval = around(y, y, error + _regrouped(step, operands), step.dtype, outward=step.kept_wide).freed(
        np.isinf(y) & (not model.sure_infinities)
    )
    if np.isnan(y).any():  # it is required only if no overflow or rounding can have made it
        certain = not any(radius.any() for radius in radii)
        interval = interval.freed(
            np.isnan(y) & ~(certain & np.isnan(model.estimate(*map(skeleton, middles), **attrs)))
        )
    return interval.with_either_zero()
