"""Jumps and bends. A few runs show an error's size only where the program is nearly linear.

Beside a step of `round` or the kink of `relu`, a backend may get a result of which the runs give no hint.
"""

import functools
import itertools
import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from refimpl.exact.rounding import wide
from refimpl.graph import Array, Node, Program, Value
from refimpl.graph.dtypes import NARROW
from refimpl.ops.evaluation import record_of
from refimpl.ops.models import Composite, Pointwise, Selection, Summation
from refimpl.oracle.bounds.intervals import Interval, from_ordinal, ordinal
from refimpl.oracle.bounds.relaxations import sum_size
from refimpl.oracle.bounds.runs import (
    LANE,
    POOLING,
    REACH,
    RUNS,
    Runs,
    State,
    centres_of,
    lane_mean,
)
from refimpl.oracle.bounds.steps import MARGIN, Step
from refimpl.oracle.bounds.unrounded import widened

_MANY_STEPS = 0.1  # the share of a lane in which some run takes another step, that makes the lane noisy


def _averages(node: Node, sparse: set[Value]) -> bool:
    if not isinstance(record_of(node.op).model, Summation) or not sparse.isdisjoint(node.inputs[:2]):
        return False
    terms, factors = sum_size(node)
    return factors == 2 and terms >= 2 * LANE


def averaged_results(program: Program) -> set[Value]:
    """The results that reach an output only through a long product, which adds up the errors of a whole lane.

    A product with an input does not count, as that may be nearly all zeros.
    """
    bare, sparse = set(program.outputs), set(program.inputs)
    for node in program.nodes:
        if isinstance(record_of(node.op).model, Selection) or node.op == "astype":
            sparse.update(node.outputs if node.inputs[0] in sparse else ())
    for node in reversed(program.nodes):
        if not bare.isdisjoint(node.outputs) and not _averages(node, sparse):
            bare.update(node.inputs)
    return {value for node in program.nodes for value in node.outputs} - bare


def _extremes(step: Step, operands: Sequence[State], pooled: bool) -> tuple[Array, Array] | None:
    """The least and the greatest result within reach of a non-linear node's operands."""
    node, model = step.node, record_of(step.node.op).model
    if isinstance(model, Composite) and model.extremes and isinstance(x := operands[0], Runs):
        radius = REACH / 2 * x.deviation(pooled)  # for each of two logits, which move apart
        return model.extremes(wide(x.centre), np.where(np.isfinite(radius), radius, 0.0), **node.attrs)
    linear = node.op in ("add", "subtract", "multiply", "negative", "astype")
    if not isinstance(model, Pointwise) or linear:
        return None
    record = record_of(node.op)
    choices = [
        _ends_to_try(x, pooled, record.domain.get(at, (-1,))[0] == 0, node.op == "divide" and at == 1)
        for at, x in enumerate(operands)
    ]
    if node.op == "divide":  # which is linear in the dividend
        choices[0] = widened(centres_of(operands[:1]))
    corners = [wide(model.estimate(*corner, **node.attrs)) for corner in itertools.product(*choices)]
    if node.op == "tan":  # which has no bound if a pole lies between the ends
        first, last = (np.floor(end / math.pi + 0.5) for end in (choices[0][0], choices[0][-1]))
        corners.append(np.where(first == last, corners[0], np.inf))
    return functools.reduce(np.minimum, corners), functools.reduce(np.maximum, corners)


def _ends_to_try(x: State, pooled: bool, positive: bool, divisor: bool) -> list[Array]:
    """A variance, or a divisor well clear of 0, is uncertain by a factor. Another may reach its pole."""
    if not isinstance(x, Runs):
        return [wide(x)]
    (low, high), centre = x.ends(pooled=pooled), wide(x.centre)
    if not (positive or divisor) or not (across := (low < 0) & (high > 0)).any():
        return [low, high]
    reach = (high - low) / 2
    clear = positive | (reach < 2 * np.abs(centre))
    nearest = np.where(clear & (centre != 0), centre * np.exp(-reach / np.abs(centre)), 0.0)
    return [np.where(across & (centre >= 0), nearest, low), np.where(across & (centre < 0), nearest, high)]


def with_a_bend(runs: Runs, step: Step, operands: Sequence[State], averaged: bool) -> Runs:
    """Where a backend could get a result that the runs give no hint of, one of them moves towards it.

    It moves just far enough for the bound to hold that result. Any more would grow from layer to layer.
    """
    if (ends := _extremes(step, operands, pooled=False)) is None:
        return runs
    # A later node may take a lane's noise away, as a clip or a small factor does. Then pooling cannot help.
    pooled = averaged or not step.feeds_others
    shown = runs.deviation(pooled)
    held = MARGIN * shown
    if averaged and runs.centre.ndim:  # it is hidden only if it stands out from the noise of its whole lane
        sums = MARGIN * np.sqrt(np.square(shown).sum(-1, keepdims=True, where=np.isfinite(shown)))
        return _reaching(runs, ends, np.maximum(1.5 * held, sums / 2), shown)
    runs = _reaching(runs, ends, held, shown if pooled else None)
    # By chance an operand's runs may all err little, so it is also moved by its pooled deviation. That is at
    # most POOLING times its own, and so is the change in a result that is linear in it.
    further = _extremes(step, operands, pooled=True) or ends
    return _reaching(runs, further, POOLING * MARGIN * runs.deviation(), shown if pooled else None)


def _reaching(runs: Runs, ends: tuple[Array, Array], held: Array, pool: Array | None) -> Runs:
    """One run moves where an end is further off than `held`. `pool` has the deviations to be pooled."""
    centre = wide(runs.centre)
    below, above = centre - ends[0], ends[1] - centre
    reach = np.maximum(below, above)
    hidden = ~(reach <= held) & np.isfinite(held) & np.isfinite(centre)
    if not hidden.any():
        return runs
    helped = pool is not None and reach <= MARGIN * np.sqrt(lane_mean(np.square(pool)))
    step = np.where(below > above, -reach, reach) * (1.2 * math.sqrt(RUNS) / MARGIN)
    far = centre + np.where(helped, step / POOLING, step)
    return _in_turn(runs, hidden, np.where(np.isfinite(far), far, np.nan))


def with_a_jump(runs: Runs, possible: Interval, averaged: bool) -> Runs:
    """Where a backend could take a step that no run has, one of them takes it."""
    centre = runs.centre
    agree = functools.reduce(np.logical_and, (y == centre for y in runs.noisy))
    if averaged:  # among many steps, one more is lost in the sum
        agree = agree & (lane_mean(wide(~agree)) < _MANY_STEPS)
    down, up = possible.low < centre, possible.high > centre
    if runs.dtype.kind == "b":
        return _in_turn(runs, agree & (down | up), ~centre)
    if runs.dtype in NARROW:
        neighbour = ordinal(centre) + np.where(up, 1, np.where(down, -1, 0))
        beside_zero = (down | up) & (from_ordinal(neighbour, runs.dtype) == centre)  # past the other zero
        neighbour = neighbour + np.where(beside_zero, np.where(up, 1, -1), 0)
        return _in_turn(runs, agree & (down | up), from_ordinal(neighbour, runs.dtype))
    one = centre.dtype.type(1)
    other = np.where(up, np.minimum(possible.high, centre + one), np.maximum(possible.low, centre - one))
    return _in_turn(runs, agree & (down | up), other)


def _in_turn(runs: Runs, where: Array, other: Array) -> Runs:
    """Each of these elements gets the other value in one run."""
    if not where.any():
        return runs
    turn = np.where(where, np.arange(where.size).reshape(where.shape) % len(runs.noisy), -1)
    noisy = [np.where(turn == at, other, y) for at, y in enumerate(runs.noisy)]
    return replace(runs, noisy=noisy, tainted=runs.tainted or bool((where & (other != other)).any()))
