"""Worst-case bounds: from the intervals of a node's operands to those of its results, by its error model."""

import functools
import itertools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from refimpl.exact import sums
from refimpl.exact.rounding import FLOAT64, FORMATS, ROUNDING, skeleton, wide
from refimpl.exact.sums import Dot
from refimpl.graph import Array, DType, Node
from refimpl.graph.allowances import (
    Allowance,
    AnyOrder,
    AnyTies,
    AnyUpdate,
    EitherBranch,
    InFloat32,
    Unrounded,
)
from refimpl.graph.dtypes import HALVES
from refimpl.graph.formats import integer_range
from refimpl.ops.evaluation import evaluate_node, record_of
from refimpl.ops.models import Arithmetic, Composite, Pointwise, Ranking, Selection, Summation
from refimpl.ops.ordering import order
from refimpl.oracle.bounds import (
    accumulators,
    allowances,
    codes,
    formulas,
    regrouping,
    relaxations,
    subgradients,
    truncation,
    updates,
)
from refimpl.oracle.bounds.intervals import Interval, around, hull
from refimpl.oracle.bounds.truncation import Truncation
from refimpl.oracle.bounds.unrounded import only_moves
from refimpl.oracle.profiles import Profile

MARGIN = 10  # where errors are judged statistically, how many times their deviation a backend may be off by
# In fused and 16-bit kernels PyTorch takes erf as 1 - t P(t) exp(-x²), by Abramowitz and Stegun's 7.1.26. Its
# error is absolute: 2.6 units for the formula, 7 for t's two roundings, 3.2 for Horner's rule and 3 for exp.
_ERF_BY_POLYNOMIAL = 16

# Units of several roundings in a row, each with the room that ROUNDING has for the terms of second order.
_BY_RECIPROCAL = 2 + ROUNDING  # a mean may round its count, the reciprocal of that, and the product with it
_STORED_TWICE = 1 + ROUNDING  # a composite op may store two of its steps in 16 bits


@dataclass(frozen=True)
class Step:
    """A node as some backend runs it."""

    node: Node
    profile: Profile
    feeds_others: bool  # so a backend that fuses ops may never round its result
    scaled: bool = False  # next, by a scale that such a backend may fold into a sum's factors
    shifted: bool = False  # later, by an addend that such a backend may start this sum of products from

    @property
    def dtype(self) -> DType:
        return self.node.outputs[0].dtype

    @property
    def narrowed(self) -> bool:
        """Whether it may be worked in float32, though it is written in float64."""
        return self.node.allows(InFloat32) and not self.profile.textbook

    @property
    def arithmetic(self) -> Arithmetic:
        return self.profile.arithmetic(np.dtype("float32") if self.narrowed else self.dtype)

    @functools.cached_property
    def cut(self) -> Truncation | None:
        """How its sums may be truncated, if they may run on tensor cores."""
        return truncation.of(self.node, self.profile)

    @property
    def fusable(self) -> bool:
        return self.feeds_others and not self.profile.rounds_each_op

    @property
    def kept_wide(self) -> bool:
        return self.fusable and self.dtype in HALVES

    @property
    def skips_cast(self) -> bool:
        """Whether it is a cast to 16 bits that a fused kernel may leave until after the next op."""
        narrows = self.node.op == "astype" and self.node.inputs[0].dtype in FORMATS.keys() - HALVES
        return self.kept_wide and (narrows or self.node.allows(Unrounded))

    @property
    def unrounded(self) -> bool:
        """Whether its consumers may get its result before it is rounded."""
        model = record_of(self.node.op).model
        accuracy = model.accuracy if isinstance(model, Pointwise) and self.dtype in FORMATS else None
        in_float64 = accuracy not in (None, "exact") and self.dtype != FLOAT64
        return self.kept_wide or (self.fusable and (accuracy == "product" or in_float64))

    @property
    def folded(self) -> bool:
        return self.scaled and self.fusable

    def leaves_open(self, kind: type[Allowance]) -> bool:
        """Whether the node has an allowance for what is unspecified, and the profile grants those."""
        return self.node.allows(kind) and not self.profile.every_edge

    def may(self, relaxation: str) -> bool:
        return relaxation in self.profile.relaxations and relaxations.bears_on(relaxation, self.node)

    def exact(self, arrays: Sequence[Array]) -> Array:
        return evaluate_node(self.node, arrays)[0]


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
            results = [_summation(step, model, operands)]
        case Composite() as model:
            results = [_composite(step, model, operands)]
        case Ranking() as model:
            results = _ranking(step, model, operands[0])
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


def _sum_error(step: Step, rescaled: bool, exact_operands: bool, given: Dot) -> Array:
    """The kernel that bounds the error of sums taken in any order, with or without fused multiply-adds.

    It is `rescaled` if a backend may add up other multiples of its terms, and make up for that afterwards.
    """
    on, cut = step.arithmetic, step.cut
    dot, u = given.finite_part(), on.format.unit
    y, size, terms = np.abs(dot.total()), dot.total(np.abs), dot.total(lambda x: wide(x != 0))
    peak = (size + y) / 2  # no partial sum exceeds this
    reach = peak + np.expm1((terms + 2) * u) * size
    uneven = dot.count is not None and dot.count & (dot.count - 1) != 0  # dividing by the count rounds
    prescaled = uneven & (not on.textbook)  # each term may be divided before it is added
    relative, additions = prescaled | (dot.alpha != 1) | rescaled, np.maximum(terms - 1, 0)
    if cut:  # an addend that comes later may move the partial sums to where the steps are longer
        top = cut.top(dot, reach)
        each = np.where(relative | step.fusable, cut.unit * top, cut.step(top))
        additions = additions + (dot.c is not None and cut.unit > 2 * u)  # a short accumulator cuts c too
    else:
        each = np.where(relative, u * reach, on.format.ulp(reach) / 2)
    scalings = (dot.b is not None) + (dot.alpha != 1) + rescaled + 2 * prescaled
    error = additions * each + scalings * ROUNDING * u * size
    count = 1 if dot.count is None else dot.count
    floor = on.underflow * count * max(1.0, abs(dot.alpha))
    error = error + 2 * terms * floor
    if exact_operands:
        quantum = dot.quantum()
        lossless = (peak <= quantum / u) & (quantum >= floor) & ~np.asarray(prescaled)
        if cut:
            lossless &= cut.is_lossless(cut.top(dot, peak), quantum)
        error = np.where(lossless, 0.0, error)
    error = error + uneven * _BY_RECIPROCAL * u * (y + error)
    if on.stored and (dot.c is not None or dot.count is not None or dot.alpha != 1):
        # The sum may be stored. So may alpha and beta, and their products if those are then added.
        addend = 0 if dot.c is None else np.abs(dot.beta * wide(dot.c))
        steps = 1 + (dot.alpha != 1) * (1 + (dot.c is not None))
        error = error + on.stored.unit * (steps * (y + error + addend) + (1 + (dot.beta != 1)) * addend)
    if not dot.alpha:  # the sum may overflow before it is multiplied by 0
        size = replace(dot, alpha=1.0).total(np.abs)
    safe = np.maximum(reach, size) < on.format.greatest * min(1.0, abs(dot.alpha) or 1.0)
    return np.where(safe, dot.divided(error), np.inf)


def _with_own_error(on: Arithmetic, error: Array) -> Array:
    """The float64 estimate that a bound is centred on keeps to the same bound at its own precision."""
    return error * (1 + FORMATS[FLOAT64].unit / on.format.unit)


def _summation(step: Step, model: Summation, operands: Sequence[Interval]) -> Interval:
    def layout(kernel: sums.Kernel, *arrays: Array) -> Array:
        given = [operands[at].low if at in model.selectors else each for at, each in enumerate(arrays)]
        return model.layout(kernel, *given, **step.node.attrs)

    def spoiled(masks: Sequence[Array]) -> Any:
        marked = [np.where(mask, np.nan, 0.0) for mask in masks]
        return any(mask.any() for mask in masks) and np.isnan(layout(sums.estimate, *marked))

    if step.dtype not in FORMATS:
        y = step.exact([operand.low for operand in operands])
        if not any((each.low < each.high).any() for each in operands):
            return Interval.of(y).freed(spoiled([operand.doubtful for operand in operands]))
        sizes = [np.abs(wide(each.low)) for each in operands]
        spans = [wide(each.high) - wide(each.low) for each in operands]
        top = layout(sums.magnitude, *map(np.add, sizes, spans))
        reach, (least, most) = top - layout(sums.magnitude, *sizes), integer_range(step.dtype)
        safe = (top < min(most, 2**50)) & (wide(y) - reach >= least)  # nothing wraps
        reach = np.where(safe, np.ceil(reach), 0).astype(step.dtype)
        lost = ~safe & spoiled([operand.doubtful for operand in operands])
        return Interval(np.asarray(y - reach), np.asarray(y + reach)).freed(
            lost | spoiled([x.unknown for x in operands])
        )

    on = step.arithmetic
    middles, radii = zip(*(operand.centred() for operand in operands), strict=True)
    y = layout(sums.estimate, *middles)
    mixed: Any = 0.0
    if step.may("fast-conv"):
        mixed = MARGIN * relaxations.fast_conv_deviation(step.node, model, list(middles), on.format.unit)
        y = np.where(np.isfinite(mixed), y, 0.0)  # not even a NaN is required
    rounding, finite = ROUNDING * FORMATS[step.dtype].unit, np.nan_to_num(np.abs(y), posinf=0.0)
    if step.folded:  # each of a term's two factors may take a rounded root of the scale, and be rounded again
        mixed = mixed + 2 * rounding * (finite + np.nan_to_num(layout(sums.magnitude, *middles)))
    if postponed := not on.textbook and any(map(regrouping.is_scaled, operands)):
        scales = sum(
            map(regrouping.is_scaled, operands)
        )  # the sum may be stored, and so may two scales' product
        mixed = mixed + scales * rounding * finite * (on.stored is not None)
        mixed = mixed + regrouping.postponed_error(on, FORMATS[step.dtype], operands, layout)
        if step.cut and step.cut.unscaled_tiny:
            unscaled = list(map(regrouping.unscaled, operands))
            mixed = mixed + step.cut.subnormal_error(layout, middles, unscaled)
    rescaled = step.folded or postponed
    if rescaled and step.may("tf32"):  # so the factors that are cut to TF32 are other numbers than ours
        mixed = mixed + 2 * ROUNDING * relaxations.TF32_STEP * layout(sums.magnitude, *middles)
    if step.dtype == FLOAT64 and np.isnan(y).any():  # a NaN from two overflows is not required
        y = np.where(np.isnan(y), layout(sums.estimate, *map(skeleton, middles)), y)
    if not any(radius.any() for radius in radii):
        kernel = functools.partial(_sum_error, step, rescaled, not step.folded)
        error = _with_own_error(on, layout(kernel, *middles))
        interval = around(y, y, error + mixed, step.dtype, outward=step.kept_wide)
        return interval.freed(postponed and np.isinf(y)).with_either_zero()

    unknown = [np.isinf(radius) for radius in radii]

    def grown(times: float) -> list[Array]:
        return [
            np.abs(m) + times * np.where(mask, 0, r)
            for m, r, mask in zip(middles, radii, unknown, strict=True)
        ]

    # The sum of magnitudes is convex in the radii, so a longer step overstates its growth. Float64 needs one.
    lever = 2.0**16 if step.dtype == FLOAT64 else 1.0
    carried = (layout(sums.magnitude, *grown(lever)) - layout(sums.magnitude, *grown(0))) / lever
    adding = layout(functools.partial(_sum_error, step, rescaled, False), *grown(1))
    error = np.abs(carried) + _with_own_error(on, adding) + mixed
    interval = around(y, y, error, step.dtype, outward=step.kept_wide)
    return interval.freed(spoiled(unknown) | ~np.isfinite(y)).with_either_zero()


def _composite(step: Step, model: Composite, operands: Sequence[Interval]) -> Interval:
    if step.dtype not in FORMATS:
        interval = Interval.of(step.exact([operand.low for operand in operands]))
        return interval.freed(any(operand.doubtful.any() for operand in operands))
    on, attrs = step.arithmetic, step.node.attrs
    middles, radii = zip(*(operand.centred() for operand in operands), strict=True)
    y = model.estimate(*middles, **attrs)
    try:
        error = _with_own_error(on, model.bound(on, middles, radii, **attrs))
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


def _ranking(step: Step, model: Ranking, x: Interval) -> list[Interval]:
    """An index may stand at any place that its element can take in a sort: a stable one, unless relaxed."""
    results = evaluate_node(step.node, [x.low])
    unstable = step.may("unstable-ties") or step.leaves_open(AnyTies)
    unordered = step.leaves_open(AnyOrder)
    if (x.is_point and not unstable and not unordered) or not results[-1].size:
        return [Interval.of(result) for result in results]
    axis, descending = step.node.attrs["axis"], model.descending(**step.node.attrs)

    def lanes(array: Array) -> Array:
        return np.moveaxis(array if array.ndim == x.low.ndim else np.expand_dims(array, axis), axis, -1)

    def result(array: Array) -> Array:
        return np.moveaxis(array, -1, axis).reshape(results[-1].shape)

    # Sort both ends of every element together. Ties keep the order in which the ends are laid out: element
    # by element for a stable sort, and else all the early ends first, so that equal elements overlap.
    early, late = (x.high, x.low) if descending else (x.low, x.high)
    length = x.low.shape[axis]
    slots = (
        np.arange(2 * length).reshape(2, length) if unstable else np.arange(2 * length).reshape(length, 2).T
    )
    ends = np.stack([lanes(early), lanes(late)], -2 if unstable else -1)
    merged = order(ends.reshape(*ends.shape[:-2], -1), -1, descending)
    position, ended = np.argsort(merged), np.cumsum(merged >= length if unstable else merged & 1, -1)
    first = np.take_along_axis(ended, position[..., slots[0]], -1)
    last = position[..., slots[1]] - np.take_along_axis(ended, position[..., slots[1]], -1)
    indices = lanes(results[-1])
    places = np.arange(indices.shape[-1])
    lost = np.broadcast_to(lanes(x.unknown | (x.low != x.low)).any(-1, keepdims=True), indices.shape)

    def admits(got: Array) -> Array:
        at = np.clip(lanes(got), 0, length - 1)
        fits = (np.take_along_axis(first, at, -1) <= places) & (places <= np.take_along_axis(last, at, -1))
        fits = np.take_along_axis(first, at, -1) < places.size if unordered else fits
        by_index, repeated = np.argsort(at, stable=True), np.zeros(at.shape, bool)
        np.put_along_axis(repeated, by_index[..., 1:], np.diff(np.sort(at)) == 0, -1)
        return result((at == lanes(got)) & ~repeated & (fits | lost))

    movable = np.take_along_axis(first != last, indices, -1)
    values = [
        Interval(low, high).freed(result(lost)).with_either_zero()
        for low, high in zip(results[:-1], evaluate_node(step.node, [x.high]), strict=False)
    ]
    ranks = Interval(results[-1], results[-1], admits=admits).freed(result(lost | movable))
    if step.leaves_open(AnyTies):
        ranks = replace(ranks, history=(subgradients.Places(first, last, lost[..., :1]),))
    if unordered:
        shuffled = [allowances.in_any_order(each, axis, descending) for each in values]
        return [*shuffled, replace(ranks.freed(True), usual=ranks)]
    return [*values, ranks]
