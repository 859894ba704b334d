"""Statistical bounds: a program is run several times with a correct backend's typical errors."""

import functools
import itertools
import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import numpy as np
from numpy.random import Generator

from refimpl.exact.rounding import FORMATS, round_to, wide
from refimpl.graph import Array, DType, Node, Program, Value
from refimpl.graph.allowances import Between, EitherBranch, SharedTies
from refimpl.graph.dtypes import HALVES
from refimpl.ops.evaluation import evaluate_node, record_of
from refimpl.ops.models import Composite, Pointwise, Ranking, Selection, Summation, jitter
from refimpl.oracle.bounds import subgradients
from refimpl.oracle.bounds.allowances import is_mask_fill
from refimpl.oracle.bounds.intervals import Interval, around, hull
from refimpl.oracle.bounds.noise import noise_of, stored
from refimpl.oracle.bounds.relaxations import sum_size
from refimpl.oracle.bounds.unrounded import is_inexact, is_smooth, unrounded, widened
from refimpl.oracle.bounds.worst_case import MARGIN, Step, enclose
from refimpl.oracle.profiles import Profile

RUNS = 8
LANE = 8  # the fewest elements whose deviations are pooled, where a tensor has that many
POOLING = 4  # an element's deviation is raised to its lane's, but by no more than this factor
REACH = 6  # how many deviations away an operand is looked at, for a jump or a bend that no run has met
_MANY_STEPS = 0.1  # the share of a lane in which some run takes another step, that makes the lane noisy
ROUGH_MARGIN = 6  # in place of MARGIN, where there is only one run


@dataclass(frozen=True)
class Runs:
    """A tensor without any rounding, and as each noisy run has it.

    Where nothing is known of a float, the runs have NaN and `tainted` is set. Other dtypes have `unknown`.
    """

    dtype: DType
    centre: Array
    noisy: Sequence[Array]
    tainted: bool = False
    unknown: Array | None = None
    ranks: Interval | None = None  # for the indices of a ranking, which may be any that can rank there

    def deviation(self, pooled: bool = False) -> Array:
        """The runs' root-mean-square distance from the centre. It is not finite if a run alone is not."""
        centre = wide(self.centre)
        finite = np.isfinite(centre)
        scale = np.max(np.abs(centre), where=finite, initial=1e-300) if self.dtype == np.float64 else 1.0
        squares, plain = np.zeros(centre.shape), finite.all()
        for run in self.noisy:
            square = np.square((run - centre) / scale if scale != 1 else run - centre)
            squares += (
                square if plain else np.where((run == centre) | (run != run) & (centre != centre), 0, square)
            )
        if pooled:
            lane = _lane_mean(squares)
            squares = np.maximum(
                squares, np.minimum(lane, POOLING**2 * squares) if len(self.noisy) > 1 else lane
            )
        return np.asarray(scale * np.sqrt(squares / len(self.noisy)))

    def interval(self, profile: Profile, masks: bool = False) -> Interval:
        """What a correct backend may have here. With `masks`, an infinity in every run is certain."""
        if self.dtype not in FORMATS:
            return self.ranks or self._whole()
        centre, deviation, to = wide(self.centre), self.deviation(pooled=True), FORMATS[self.dtype]
        margin = MARGIN if len(self.noisy) > 1 else ROUGH_MARGIN
        size = np.where(np.isfinite(centre), np.abs(centre), 0.0)
        error = (
            margin * np.maximum(deviation, to.unit / 3 * size) + 2 * profile.arithmetic(self.dtype).underflow
        )
        found = around(centre, centre, error + to.least, self.dtype).with_either_zero()
        specials_hold = (profile.every_edge and not self.tainted) | (masks & np.isinf(centre))
        return found.freed(~(np.isfinite(deviation) & (specials_hold | np.isfinite(centre))))

    def ends(self, deviations: float = REACH) -> tuple[Array, Array]:
        """The least and the greatest that a float is likely to be, in float64. NaN if nothing is known."""
        centre, reach = wide(self.centre), deviations * self.deviation() if deviations else np.inf
        if np.isfinite(reach).all():
            return centre - reach, centre + reach
        reach = np.where(np.isfinite(reach), reach, 0.0)  # as where a mask overflows in some runs
        return (
            functools.reduce(np.minimum, self.noisy, centre - reach),
            functools.reduce(np.maximum, self.noisy, centre + reach),
        )

    def likely(self, deviations: float) -> Interval:
        """A float's `ends`. Of another dtype only the centre, since its runs take their own branches."""
        if self.dtype not in FORMATS:
            return Interval.of(self.centre).freed(self.unknown is not None and self.unknown)
        low, high = self.ends(deviations)
        found = Interval(round_to(wide(low), self.dtype), round_to(wide(high), self.dtype))
        return found.freed((low != low) & (self.tainted | (self.centre == self.centre)))

    def varies(self) -> Array:
        return hull([self.centre, *self.noisy]).freed(self.unknown is not None and self.unknown).doubtful

    def _whole(self) -> Interval:
        found = hull([self.centre, *self.noisy])
        if self.dtype.kind != "b" and (varies := found.low != found.high).any():
            centre, reach, limits = wide(self.centre), MARGIN * self.deviation(), np.iinfo(self.dtype)
            safe = varies & (np.abs(centre) + reach < 2.0**53)
            low, high = (np.clip(end, limits.min, limits.max) for end in (centre - reach, centre + reach))
            found = Interval(
                np.where(safe, np.ceil(low).astype(self.dtype), found.low),
                np.where(safe, np.floor(high).astype(self.dtype), found.high),
            ).freed(varies & ~safe)
        return found.freed(self.unknown is not None and self.unknown)


State: TypeAlias = Array | Runs  # an array is the same in every correct backend


def _lane_mean(x: Array) -> Array:
    """Of the finite elements along the last axis, and as many axes before it as a lane needs."""
    first = max((at for at in range(x.ndim) if math.prod(x.shape[at:]) >= LANE), default=0)
    axes, known = tuple(range(first, x.ndim)), np.isfinite(x)
    return np.asarray(x.sum(axes, keepdims=True, where=known) / np.maximum(known.sum(axes, keepdims=True), 1))


def as_interval(state: State, profile: Profile, masks: bool = False) -> Interval:
    return state.interval(profile, masks) if isinstance(state, Runs) else Interval.of(state)


def _likely(operands: Sequence[State], deviations: float) -> list[Interval]:
    return [x.likely(deviations) if isinstance(x, Runs) else Interval.of(x) for x in operands]


def _centres(operands: Sequence[State]) -> list[Array]:
    return [each.centre if isinstance(each, Runs) else each for each in operands]


def _averages(node: Node, sparse: set[Value]) -> bool:
    if not isinstance(model := record_of(node.op).model, Summation) or not sparse.isdisjoint(node.inputs[:2]):
        return False
    terms, factors = sum_size(node, model)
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
            arrays = _centres(operands)
            results = evaluate_node(node, arrays)
            if not np.any(silent := _unspecified(step, arrays)):
                return results
            pairs = zip(node.outputs, results, strict=True)
            return [_without(Runs(value.dtype, y, [y] * self.runs), silent) for value, y in pairs]
        if is_smooth(node) and (step.leaves_open(Between) or step.leaves_open(SharedTies)):
            return [self._chosen(step, operands)]
        operands = [_as_selector(node, at, each) for at, each in enumerate(operands)]
        tainted = any(isinstance(each, Runs) and each.tainted for each in operands)
        found = self._smooth(step, operands) if is_smooth(node) else self._discrete(step, operands)
        return [replace(each, tainted=each.tainted or tainted) for each in found]

    def _chosen(self, step: Step, operands: Sequence[State]) -> Runs:
        """Where a backend has a choice, each run takes a random one, and has the errors of every option."""
        node, fixed = step.node, widened(_centres(operands))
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
        fixed = _centres(operands) if moves else widened(_centres(operands))
        (centre,) = unrounded(node, fixed)
        noise = noise_of(step, fixed, centre, thorough) if not moves or node.allowances else None
        varies, flushes = any(isinstance(x, Runs) for x in operands), step.may("flush-subnormals")
        noisy = []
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
                y = self._rounded(step, noise(y, self.random), run)
            noisy.append(_flushed(y, step.dtype) if flushed else y)
        lost = noise is not None and (
            np.any(noise.unbounded) or np.isinf(list(map(np.max, noise.in_operands)) or 0).any()
        )
        result = Runs(step.dtype, centre, noisy, bool(lost))
        if thorough and varies and (ends := _bends(step, operands)):
            result = _with_a_bend(result, *ends, node.outputs[0] in self.averaged)
        return [_without(result, _unknown(step, operands))]

    def _rounded(self, step: Step, y: Array, run: int) -> Array:
        """Where rounding would hide the noise and make the runs alike, all but the first round at random."""
        if step.narrowed:
            return wide(np.asarray(y, np.float32))
        given = [x.dtype.itemsize for x in step.node.inputs if x.dtype in FORMATS]
        coarse = step.dtype in HALVES or step.dtype.itemsize < max(given, default=0)
        return stored(y, step.dtype, self.random if coarse and (run or self.runs == 1) else None)

    def _discrete(self, step: Step, operands: Sequence[State]) -> list[Runs]:
        """Each run takes its own branch, so the jumps that a backend can make become noise like any other."""
        node, fixed = step.node, _centres(operands)
        centres = unrounded(node, fixed)
        runs = [unrounded(node, self._operands(operands, fixed, run)) for run in range(self.runs)]
        found = [
            Runs(value.dtype, centres[at], [run[at] for run in runs]) for at, value in enumerate(node.outputs)
        ]
        if isinstance(record_of(node.op).model, Ranking):
            *values, ranks = enclose(step, [as_interval(each, step.profile, masks=True) for each in operands])
            indices = Runs(found[-1].dtype, ranks.low, [ranks.low] * self.runs, False, ranks.free, ranks)
            return [*(_without(x, known.unknown) for x, known in zip(found, values, strict=False)), indices]
        if self.runs > 1 and any(isinstance(x, Runs) and x.dtype in FORMATS for x in operands):
            definite = replace(step, profile=replace(step.profile, every_edge=True))
            (possible,) = enclose(definite, _likely(operands, REACH))
            found = [
                _without(_with_a_jump(found[0], possible, node.outputs[0] in self.averaged), possible.unknown)
            ]
        return [_without(found[0], _unknown(step, operands))]


def _differs(step: Step) -> bool:
    """Whether correct backends differ on the same operands by enough to matter."""
    if step.node.allowances and not step.profile.textbook:
        return True
    accuracy = getattr(record_of(step.node.op).model, "accuracy", "library")
    return step.skips_cast or (
        is_inexact(step.node) and (accuracy in ("library", "quotient") or step.fusable)
    )


def _flushed(x: Array, dtype: DType) -> Array:
    return np.where(np.abs(x) < FORMATS[dtype].tiny, x.dtype.type(0), x) if dtype in FORMATS else x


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
        found = enclose(step, _likely(operands, 0))[0].unknown
    elif record.unspecified:
        pairs = zip(_centres(operands), node.inputs, strict=True)
        found = _unspecified(step, [x if x.dtype == value.dtype else wide(x) for x, value in pairs])
    if is_mask_fill(node) and not step.profile.textbook:  # a kernel may add it, which lets NaN through
        found = found | functools.reduce(
            np.logical_or, (~(x < np.inf) for x in widened(_centres(operands[1:])))
        )
    return found


def _without(runs: Runs, mask: Any) -> Runs:
    """The same runs, with nothing known where a mask is set."""
    if not np.any(mask):
        return runs
    if runs.dtype not in FORMATS:
        return replace(
            runs,
            tainted=True,
            unknown=np.broadcast_to(mask | (runs.unknown is not None and runs.unknown), runs.centre.shape),
        )
    centre = np.where(mask & ~np.isfinite(runs.centre), 1.0, runs.centre)
    return replace(
        runs, centre=centre, noisy=[np.where(mask, np.nan, wide(y)) for y in runs.noisy], tainted=True
    )


def _bends(step: Step, operands: Sequence[State]) -> tuple[Array, Array] | None:
    """The least and the greatest result within reach of a non-linear node's operands."""
    node, model = step.node, record_of(step.node.op).model
    if isinstance(model, Composite) and model.extremes and isinstance(x := operands[0], Runs):
        radius = REACH / 2 * x.deviation()  # for each of two logits, which move apart
        return model.extremes(wide(x.centre), np.where(np.isfinite(radius), radius, 0.0), **node.attrs)
    linear = node.op in ("add", "subtract", "multiply", "negative", "astype")
    if not isinstance(model, Pointwise) or linear:
        return None
    record = record_of(node.op)
    choices = [
        _ends_to_try(x, record.domain.get(at, (-1,))[0] == 0, node.op == "divide" and at == 1)
        for at, x in enumerate(operands)
    ]
    if node.op == "divide":  # which is linear in the dividend
        choices[0] = widened(_centres(operands[:1]))
    corners = [wide(model.estimate(*corner, **node.attrs)) for corner in itertools.product(*choices)]
    return functools.reduce(np.minimum, corners), functools.reduce(np.maximum, corners)


def _ends_to_try(x: State, positive: bool, divisor: bool) -> list[Array]:
    """A variance, or a divisor well clear of 0, is uncertain by a factor. Another may reach its pole."""
    if not isinstance(x, Runs):
        return [wide(x)]
    (low, high), centre = x.ends(), wide(x.centre)
    if not (positive or divisor) or not (across := (low < 0) & (high > 0)).any():
        return [low, high]
    reach = (high - low) / 2
    clear = positive | (reach < 2 * np.abs(centre))
    nearest = np.where(clear & (centre != 0), centre * np.exp(-reach / np.abs(centre)), 0.0)
    return [np.where(across & (centre >= 0), nearest, low), np.where(across & (centre < 0), nearest, high)]


def _with_a_bend(runs: Runs, low: Array, high: Array, averaged: bool) -> Runs:
    """Where a backend could get a result that the runs give no hint of, one of them moves towards it.

    It moves just far enough for the bound to hold that result. Any more would grow from layer to layer.
    """
    centre = wide(runs.centre)
    below, above = centre - low, high - centre
    reach, shown = np.maximum(below, above), runs.deviation(pooled=True)
    hidden = ~(reach <= 1.5 * MARGIN * shown) & np.isfinite(shown) & np.isfinite(centre)
    if not hidden.any():
        return runs
    helped = reach <= MARGIN * np.sqrt(_lane_mean(np.square(shown)))  # pooling will do most of it
    if averaged and centre.ndim:  # it is hidden only if it stands out from the noise of its whole lane
        sums = MARGIN * np.sqrt(np.square(shown).sum(-1, keepdims=True, where=np.isfinite(shown)))
        hidden = hidden & ~(reach <= sums / 2)
    step = np.where(below > above, -reach, reach) * (1.2 * math.sqrt(RUNS) / MARGIN)
    far = centre + np.where(helped, step / POOLING, step)
    return _in_turn(runs, hidden, np.where(np.isfinite(far), far, np.nan))


def _with_a_jump(runs: Runs, possible: Interval, averaged: bool) -> Runs:
    """Where a backend could take a step that no run has, one of them takes it."""
    centre = runs.centre
    agree = functools.reduce(np.logical_and, (y == centre for y in runs.noisy))
    if averaged:  # among many steps, one more is lost in the sum
        agree = agree & (_lane_mean(wide(~agree)) < _MANY_STEPS)
    down, up = possible.low < centre, possible.high > centre
    if runs.dtype.kind == "b":
        return _in_turn(runs, agree & (down | up), ~centre)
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
