"""Judging a model node by node at the sizes, and with the results, that the backend itself has.

That is how a check goes on past an op that we lack, and past a size on which right backends may differ.
"""

import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from refimpl.errors import Error, Unsupported, brief, counted
from refimpl.graph import Array, Program
from refimpl.graph.dtypes import type_text
from refimpl.graph.size_checks import checks_of, unchecked
from refimpl.onnx.loading import reloaded
from refimpl.onnx.partial import PartialProgram
from refimpl.oracle import tracing
from refimpl.oracle.backends.session import Session
from refimpl.oracle.bounds.allowances import has_open_shape
from refimpl.oracle.bounds.propagation import require_memory
from refimpl.oracle.bounds.sizes import open_size
from refimpl.oracle.bounds.unrounded import cost
from refimpl.oracle.inputs import Trial
from refimpl.oracle.inputs.drawing import Drawing
from refimpl.oracle.inputs.search import FULL, seconds_allowed
from refimpl.oracle.judge import Judge
from refimpl.oracle.profiles import Profile
from refimpl.oracle.reports import Report, with_notes

_SHOWN = 5  # the nodes that a report's first line names


@dataclass(frozen=True)
class _ByNode:
    failure: Report | None
    complete: bool  # every node that we can read met a useful bound


def _judged(judge: Judge, theirs: PartialProgram, trial: Trial, seen: Mapping[str, Array]) -> _ByNode:
    """`theirs` is loaded with all that the backend has shown, and `seen` may be only some of that."""
    known = dict(trial.inputs) | {name: seen[name] for name in theirs.stand_ins.names}
    if any(np.shape(known.get(x.name, ())) != x.shape or x.name not in known for x in theirs.inputs):
        return _ByNode(None, False)  # noise that was made for other sizes
    odd = None
    for y in (y for y in theirs.outputs if y.name in seen):
        if (seen[y.name].shape, seen[y.name].dtype) != (y.shape, y.dtype):
            odd = y
            break
        known[y.name] = seen[y.name]
    culprit, useful = tracing.by_node(unchecked(theirs), known, judge.profile)
    if culprit:
        summary = f"{culprit.output!r} is outside its bounds, on the backend's own intermediates"
        return _ByNode(replace(judge.report("wrong", summary, trial), culprit=culprit), False)
    if odd is None:
        return _ByNode(None, useful)
    got = seen[odd.name]
    if has_open_shape(odd, got.shape) or open_size(theirs, known, judge.profile, odd.name):
        return _ByNode(None, False)
    wanted, found = type_text(odd.dtype, odd.shape), type_text(got.dtype, got.shape)
    summary = f"on the backend's own operands, {odd.name!r} must be {wanted}, but it is {found}"
    return _ByNode(judge.report("wrong", summary, trial), False)


def _as_seen(program: Program, inputs: Mapping[str, Array], seen: Mapping[str, Array]) -> PartialProgram:
    with np.errstate(all="ignore"):
        theirs = reloaded(program, inputs, seen)
    assert isinstance(theirs, PartialProgram)
    require_memory(theirs)
    return theirs


def doubted_size(
    report: Report, program: Program, profile: Profile, trials: Iterable[Trial]
) -> tuple[Trial, str] | None:
    """The trial and the size, if right backends differ on one, and that may be why this is no pass."""
    if report.verdict in ("pass", "timeout") or not report.tried or not checks_of(program):
        return None
    first = None if report.inputs is not None else next(iter(trials))
    trial = first or Trial(report.tried[-1], dict(report.inputs or {}), "probe")
    size = open_size(program, trial.inputs, profile)
    return None if size is None else (trial, size)


def left_open(size: str) -> str:
    return f"{size} is open on these inputs, as rounding may decide it or ONNX does not define it"


def at_its_own_sizes(session: Session, program: Program, judge: Judge, trial: Trial, size: str) -> Report:
    """The verdict on inputs that leave a size open. It needs a backend that shows its intermediates."""
    why = left_open(size)
    try:
        seen = session.showing(program)(trial.inputs)
        found = _judged(judge, _as_seen(program, trial.inputs, seen), trial, seen)
    except Exception:  # it cannot show them, or it stops at its own size
        found = _ByNode(None, False)
    if found.failure is not None:
        return found.failure
    if not found.complete:
        return judge.report("inconclusive", why)
    summary = f"every node of {program.name!r} is within its bounds"
    return with_notes(judge.report("pass", summary), f"judged at the backend's own sizes: {why}")


@dataclass
class PartialCheck:
    """A check of a model with nodes that we lack. `draw` makes the `Drawing` of a program."""

    session: Session
    judge: Judge
    draw: Callable[..., Drawing]

    def run(self, first: PartialProgram) -> Report:
        try:
            program = self._surveyed(first)
            show = self.session.showing(program)
        except _BackendFailed as failed:
            return self._refused(first, *failed.args)
        except Exception as error:
            return self._refused(first, error, None)
        unjudged, refused, useful = dict.fromkeys(program.stand_ins.unjudged), [], False
        for trial in self._trials(program):
            try:
                with np.errstate(all="ignore"):  # edge values are meant to overflow
                    seen = show(trial.inputs)
                theirs = _as_seen(program, trial.inputs, seen)
            except Exception as error:  # an op that we lack may not take these values
                refused.append((error, trial))
                continue
            self.judge.tried.append(trial.label)
            unjudged |= dict.fromkeys(theirs.stand_ins.unjudged)
            found = _judged(self.judge, theirs, trial, seen)
            useful |= found.complete
            failure = found.failure
            if failure is None and len(self.judge.tried) == 1:
                failure = self._fused(theirs, trial)
            if failure is not None:
                return with_notes(replace(failure, unjudged=tuple(unjudged)), _named(list(unjudged)))
        if not self.judge.tried:
            return self._refused(first, *refused[0])
        sets = "1 set of inputs" if len(self.judge.tried) == 1 else f"{len(self.judge.tried)} sets of inputs"
        rest = "all the others are within their bounds" if useful else "no other is outside its bounds"
        report = self.judge.report("inconclusive", f"{_named(list(unjudged))}. On {sets}, {rest}")
        notes = [f"not judged on {trial.label}: {brief(error)}" for error, trial in refused[:1]]
        return with_notes(replace(report, unjudged=tuple(unjudged)), first.refusal, *notes)

    def _surveyed(self, program: PartialProgram) -> PartialProgram:
        """The whole model, after a run that tells what the unknown nodes give.

        Only then are the inputs' limits known. So if drawn integers fail, ones and zeros take their place.
        """
        drawing, show = self.draw(program), self.session.showing(program)
        trial = next(drawing.families())
        integers = [x.value for x in drawing.slots if x.dtype.kind in "iu"]
        plain = [{x.name: np.full(x.shape, fill, x.dtype) for x in integers} for fill in (1, 0) if integers]
        errors = []
        for inputs in (trial.inputs | each for each in [{}, *plain]):
            try:
                seen = show(inputs)
            except Exception as error:
                errors.append(error)
            else:
                return _as_seen(program, inputs, seen)
        raise _BackendFailed(errors[0], trial)

    def _trials(self, program: PartialProgram) -> Iterator[Trial]:
        """Noise has the shapes that the examples gave it, so with noise those are kept."""
        drawing = self.draw(program, held=any(x.distribution for x in program.inputs))
        own = [x.name for x in program.inputs if x.name not in program.stand_ins.names]
        run = sum(map(cost, program.nodes)) + 1e-4
        count = max(int(seconds_allowed(run) / (2 * FULL * run)), 1)
        if not any(slot.value.name in own for slot in drawing.slots):
            trials = [replace(next(drawing.families()), label="as given")]
        else:
            safe = (x for x in drawing.families() if x.kind != "edge" or not checks_of(program))
            trials = list(itertools.islice(safe, count))
        return (replace(x, inputs={name: x.inputs[name] for name in own}) for x in trials)

    def _fused(self, theirs: PartialProgram, trial: Trial) -> Report | None:
        """A run that shows only what it must, so that the backend's fusions are judged too."""
        if checks_of(theirs):
            return None
        try:
            seen = self.session.showing(theirs, {*theirs.stand_ins.names, *theirs.stand_ins.operands})(
                trial.inputs
            )
        except Exception as error:
            return self.judge.failure(error, trial) if not isinstance(error, Unsupported) else None
        return _judged(self.judge, theirs, trial, seen).failure

    def _refused(self, program: PartialProgram, error: Any, trial: Trial | None) -> Report:
        if trial is not None:
            self.judge.tried.append(trial.label)
        if isinstance(error, Unsupported):
            report = self.judge.report("unsupported", f"the model has an op that exactop lacks, and {error}")
            return with_notes(report, program.refusal)
        return with_notes(self.judge.failure(error, trial), program.refusal)


class _BackendFailed(Error):
    """Its arguments are the backend's error and the trial."""


def _named(nodes: list[str]) -> str:
    more = f" and {len(nodes) - _SHOWN} more" * (len(nodes) > _SHOWN)
    verb = "was" if len(nodes) == 1 else "were"
    return f"{counted(len(nodes), 'node')} {verb} not judged: {', '.join(nodes[:_SHOWN])}{more}"
