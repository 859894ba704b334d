"""Statistical bounds: a program is run several times with a correct backend's typical errors."""

import functools
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.random import Generator

from refimpl.exact.rounding import FORMATS, wide
from refimpl.graph import Array, DType, Node, Value
from refimpl.graph.allowances import Between, EitherBranch, SharedTies
from refimpl.graph.dtypes import FLOATS, HALVES, NARROW_FLOATS
from refimpl.ops.evaluation import evaluate_node, record_of
from refimpl.ops.models import Ranking, Selection, Summation, jitter
from refimpl.oracle.bounds import codes, subgradients
from refimpl.oracle.bounds.allowances import is_mask_fill
from refimpl.oracle.bounds.intervals import Interval
from refimpl.oracle.bounds.noise import noise_of, stored
from refimpl.oracle.bounds.nonlinear import with_a_bend, with_a_jump
from refimpl.oracle.bounds.regrouping import PRODUCTS, folded_factor, passed_on
from refimpl.oracle.bounds.runs import (
    REACH,
    RUNS,
    Runs,
    State,
    as_interval,
    centres_of,
    likely,
    without,
)
from refimpl.oracle.bounds.steps import Step
from refimpl.oracle.bounds.unrounded import is_inexact, is_smooth, only_moves, unrounded, widened
from refimpl.oracle.bounds.worst_case import enclose


@dataclass(frozen=True)
class Simulation:
    """With one run, the bounds are a rough guide and on the narrow side. Only `RUNS` make a verdict."""

    random: Generator
    averaged: Collection[Value]  # as `averaged_results` gives them
    runs: int = RUNS

    def __call__(self, step: Step, operands: Sequence[State]) -> Sequence[State]:
        """A node's results in every run."""
        node = step.node
        if not any(isinstance(each, Runs) for each in operands) and not _differs(step):
            arrays = centres_of(operands)
            results = evaluate_node(node, arrays)
            if not np.any(silent := _unspecified(step, arrays)):
                return results
            pairs = zip(node.outputs, results, strict=True)
            return [without(Runs(value.dtype, y, [y] * self.runs), silent) for value, y in pairs]
        if is_smooth(node) and (step.leaves_open(Between) or step.leaves_open(SharedTies)):
            return [self._chosen(step, operands)]
        operands = [_as_selector(node, at, each) for at, each in enumerate(operands)]
        tainted = any(isinstance(each, Runs) and each.tainted for each in operands)
        found = self._smooth(step, operands) if is_smooth(node) else self._discrete(step, operands)
        return [replace(each, tainted=each.tainted or tainted) for each in found]

    def _chosen(self, step: Step, operands: Sequence[State]) -> Runs:
        """Where a backend has a choice, each run takes a random one, and has the errors of every option."""
        node, fixed = step.node, widened(centres_of(operands))
        (centre,) = unrounded(node, fixed)
        ranks = [x.ranks if isinstance(x, Runs) else None for x in operands]
        noisy = []
        for run in range(self.runs):
            arrays = widened(self._operands(operands, fixed, run))
            found = subgradients.choices(
                node, [a or Interval.of(b) for a, b in zip(ranks, arrays, strict=True)]
            )
            found = found or Interval.of(unrounded(node, arrays)[0])
            share = self.random.random(centre.shape)
            y = np.where(found.low < found.high, found.low * (1 - share) + found.high * share, found.low)
            noisy.append(np.where(found.unknown, np.nan, y))
        return Runs(step.dtype, centre, noisy, tainted=any(np.isnan(y).any() for y in noisy))

    def _operands(self, operands: Sequence[State], fixed: Sequence[Array], run: int) -> list[Array]:
        return [
            x.noisy[run] if isinstance(x, Runs) else same for x, same in zip(operands, fixed, strict=True)
        ]

    def _smooth(self, step: Step, operands: Sequence[State]) -> list[Runs]:
        node, model, thorough = step.node, record_of(step.node.op).model, self.runs > 1
        moves = isinstance(model, Selection)
        fixed = centres_of(operands) if moves else widened(centres_of(operands))
        (centre,) = unrounded(node, fixed)
        noise = noise_of(step, fixed, centre, thorough) if not moves or node.allowances else None
        noise = None if _counts_exactly(step, operands) else noise
        if noise and isinstance(model, Summation) and step.cut and step.cut.unscaled_tiny:
            stored_as = [
                x.unscaled if isinstance(x, Runs) and x.unscaled is not None else same
                for x, same in zip(operands, fixed, strict=True)
            ]
            layout = functools.partial(model.layout, **node.attrs)
            noise.lean(centre, np.asarray(step.cut.subnormal_error(layout, fixed, stored_as)))
        varies, flushes = any(isinstance(x, Runs) for x in operands), step.may("flush-subnormals")
        basic = getattr(model, "accuracy", None) in ("rounded", "product")
        blurred = not step.profile.textbook and is_inexact(node) and (varies or not basic)
        noisy, finite = [], np.isfinite(centre).all()
        for run in range(self.runs):
            arrays, flushed = self._operands(operands, fixed, run), flushes and run % 2 == 1
            if flushed:
                arrays = [_flushed(x, value.dtype) for x, value in zip(arrays, node.inputs, strict=True)]
            for at, deviation in enumerate(noise.in_operands if noise else ()):
                if np.any(deviation) and arrays[at].dtype in FORMATS:
                    moved = arrays[at] + deviation * jitter(self.random, arrays[at].shape)
                    arrays[at] = np.where(np.isinf(deviation), np.nan, moved)
            same = not (varies or flushed or (noise and noise.in_operands))
            y = centre if same else unrounded(node, arrays)[0]
            if noise:
                moved = noise(y, self.random)  # which is NaN where the centre is, though this run may not be
                y = self._rounded(
                    step, moved if finite else np.where(np.isfinite(centre), moved, y), run, blurred
                )
            noisy.append(_flushed(y, step.dtype) if flushed else y)
        lost = noise is not None and (
            np.any(noise.unbounded) or any(np.isinf(each).any() for each in noise.in_operands)
        )
        result = Runs(step.dtype, centre, noisy, bool(lost))
        if thorough and varies:
            result = with_a_bend(result, step, operands, node.outputs[0] in self.averaged)
        result = replace(result, unscaled=_unscaled(node, operands))
        before = [x.factor if isinstance(x, Runs) else 0.0 for x in operands]
        factor = folded_factor(node, before, fixed, step.folded)
        result = replace(result, factor=float(np.max(factor, initial=0.0)) if step.folded else 0.0)
        return [without(result, _unknown(step, operands) | (factor > FORMATS[step.dtype].greatest))]

    def _rounded(self, step: Step, y: Array, run: int, blurred: bool) -> Array:
        """Where rounding would hide the noise and make the runs alike, all but the first round at random."""
        if step.narrowed:
            return wide(np.asarray(y, np.float32))
        given = [x.dtype.itemsize for x in step.node.inputs if x.dtype in FORMATS]
        coarse = step.dtype in HALVES or step.dtype.itemsize < max(given, default=0)
        return stored(y, step.dtype, self.random if coarse and (run or self.runs == 1) else None, blurred)

    def _discrete(self, step: Step, operands: Sequence[State]) -> list[Runs]:
        """Each run takes its own branch, so the jumps that a backend can make become noise like any other."""
        node, fixed = step.node, centres_of(operands)
        centres = unrounded(node, fixed)
        runs = [unrounded(node, self._operands(operands, fixed, run)) for run in range(self.runs)]
        found = [
            Runs(value.dtype, centres[at], [run[at] for run in runs]) for at, value in enumerate(node.outputs)
        ]
        if isinstance(record_of(node.op).model, Ranking):
            *values, ranks = enclose(step, [as_interval(each, step.profile, masks=True) for each in operands])
            indices = Runs(found[-1].dtype, ranks.low, [ranks.low] * self.runs, False, ranks.free, ranks)
            return [*(without(x, known.unknown) for x, known in zip(found, values, strict=False)), indices]
        if self.runs > 1 and any(isinstance(x, Runs) and x.dtype in FORMATS for x in operands):
            definite = replace(step, profile=replace(step.profile, every_edge=True))
            (possible,) = enclose(definite, likely(operands, REACH))
            # A few runs cannot stand for all that integer ops may make of a noisy float's bits.
            lost = possible.doubtful if codes.reads_bits(node) else possible.unknown
            found = [without(with_a_jump(found[0], possible, node.outputs[0] in self.averaged), lost)]
        return [without(found[0], _unknown(step, operands))]


def _unscaled(node: Node, operands: Sequence[State]) -> Array | None:
    """The narrow floats that a node scales, or that it moves once they are scaled."""
    if (at := passed_on(node)) is None:
        return None
    own = x.unscaled if isinstance(x := operands[at], Runs) else None
    if node.op not in PRODUCTS:
        return None if own is None else unrounded(node, [own, *centres_of(operands[1:])])[0]
    source = node.inputs[at]
    while source.node and only_moves(source.node) and source.dtype not in NARROW_FLOATS:
        source = source.node.inputs[0]
    if own is None and source.dtype in NARROW_FLOATS:
        own = wide(centres_of(operands)[at])
    return None if own is None else np.broadcast_to(own, node.outputs[0].shape)


def _differs(step: Step) -> bool:
    """Whether correct backends differ on the same operands by enough to matter."""
    if step.node.allowances and not step.profile.textbook:
        return True
    accuracy = getattr(record_of(step.node.op).model, "accuracy", "library")
    return step.skips_cast or (
        is_inexact(step.node) and (accuracy in ("library", "quotient") or step.fusable)
    )


def _is_whole(value: Value) -> bool:
    """Whether it holds whole numbers in every backend, as it was rounded to them and then only moved."""
    while (node := value.node) and value.dtype in FORMATS:
        if node.op in ("ceil", "floor", "trunc", "round"):
            return True
        bounds = [x.data for x in node.inputs[1:]] if node.op in ("maximum", "minimum") else [None]
        if not only_moves(node) and not all(x is not None and np.all(wide(x) % 1 == 0) for x in bounds):
            return False
        value = node.inputs[0]
    return value.dtype not in FORMATS


def _counts_exactly(step: Step, operands: Sequence[State]) -> bool:
    """Whether it adds up whole numbers that are small enough for every order to be exact."""
    node = step.node
    if (
        node.op not in ("sum", "cumulative_sum")
        or step.folded
        or node.allowances
        or not _is_whole(node.inputs[0])
    ):
        return False
    (x,), limit = operands, 1 / FORMATS[step.dtype].unit
    runs = [x.centre, *x.noisy] if isinstance(x, Runs) else [x]
    return all(np.all(np.abs(wide(run)).sum(node.attrs["axis"]) <= limit) for run in runs)


def _flushed(x: Array, dtype: DType) -> Array:
    return np.where(np.abs(x) < FORMATS[dtype].tiny, x.dtype.type(0), x) if dtype in FLOATS else x


def _as_selector(node: Node, at: int, state: State) -> State:
    """An index that differs between the runs could be any, and one that is unknown may be out of range."""
    indexes = record_of(node.op).indexes
    if not isinstance(state, Runs) or not indexes or at not in indexes(node):
        return state
    doubtful = state.varies()
    safe = np.where(doubtful, 0, state.centre)
    return Runs(state.dtype, safe, [safe] * len(state.noisy), True, doubtful) if doubtful.any() else safe


def _unspecified(step: Step, arrays: Sequence[Array]) -> Any:
    unspecified = record_of(step.node.op).unspecified
    return unspecified is not None and not step.profile.every_edge and unspecified(*arrays, **step.node.attrs)


def _unknown(step: Step, operands: Sequence[State]) -> Any:
    """Where nothing is known of a result, for a reason that NaN in the runs does not carry there."""
    node, record = step.node, record_of(step.node.op)
    inexact = [each for each in operands if isinstance(each, Runs)]
    hidden = record.unspecified or not is_smooth(node) or isinstance(record.model, Selection)
    found: Any = False
    if (
        step.leaves_open(EitherBranch)
        or any(each.unknown is not None for each in inexact)
        or (hidden and any(np.isnan(run).any() for x in inexact if x.dtype in FORMATS for run in x.noisy))
    ):
        found = enclose(step, likely(operands, 0))[0].unknown
    elif record.unspecified:
        pairs = zip(centres_of(operands), node.inputs, strict=True)
        found = _unspecified(step, [x if x.dtype == value.dtype else wide(x) for x, value in pairs])
    if record.unspecified and any(each.may_overflow() for each in inexact):  # which the centre does not show
        ends = likely(operands, REACH)
        for arrays in [each.low for each in ends], [each.high for each in ends]:
            found = found | _unspecified(step, arrays)
    if is_mask_fill(node) and not step.profile.textbook:  # a kernel may add it, which lets NaN through
        found = found | functools.reduce(
            np.logical_or, (~(x < np.inf) for x in widened(centres_of(operands[1:])))
        )
    return found
