"""Worst-case bounds of sums and sums of products, taken in any order."""

import functools
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from refimpl.exact import sums
from refimpl.exact.rounding import FLOAT64, FORMATS, ROUNDING, skeleton, wide
from refimpl.exact.sums import Dot
from refimpl.graph import Array
from refimpl.graph.formats import integer_range
from refimpl.ops.models import Arithmetic, Summation
from refimpl.oracle.bounds import (
    regrouping,
    relaxations,
)
from refimpl.oracle.bounds.intervals import Interval, around
from refimpl.oracle.bounds.steps import MARGIN, Step

# In units of rounding, with the room that ROUNDING has for the terms of second order.
_BY_RECIPROCAL = 2 + ROUNDING  # a mean may round its count, the reciprocal of that, and the product with it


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


def with_own_error(on: Arithmetic, error: Array) -> Array:
    """The float64 estimate that a bound is centred on keeps to the same bound at its own precision."""
    return error * (1 + FORMATS[FLOAT64].unit / on.format.unit)


def enclose_sum(step: Step, model: Summation, operands: Sequence[Interval]) -> Interval:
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
        mixed = MARGIN * relaxations.fast_conv_deviation(step.node, model, list(middles), on.format)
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
        error = with_own_error(on, layout(kernel, *middles))
        interval = around(y, y, error + mixed, step.dtype, outward=step.kept_wide)
        excused = postponed and np.isinf(y) | (np.isnan(y) & regrouping.may_lose_nan(operands, layout))
        return interval.freed(excused).with_either_zero()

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
    error = np.abs(carried) + with_own_error(on, adding) + mixed
    interval = around(y, y, error, step.dtype, outward=step.kept_wide)
    return interval.freed(spoiled(unknown) | ~np.isfinite(y)).with_either_zero()
