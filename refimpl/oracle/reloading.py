"""Checks of a program whose sizes depend on data: as it was loaded, and loaded again for other inputs."""

import contextlib
import itertools
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, TypeAlias

import numpy as np

from refimpl.errors import Error, Unsupported, counted
from refimpl.graph import Array, Program
from refimpl.graph.arguments import checked_input
from refimpl.graph.size_checks import LOAD_AGAIN, sizes_of
from refimpl.onnx.loading import is_reloadable, reloaded, reloaded_partly
from refimpl.ops.records import Range
from refimpl.oracle.bounds.propagation import require_memory
from refimpl.oracle.bounds.sizes import SizeGate, open_size
from refimpl.oracle.bounds.unrounded import PATIENCE, cost
from refimpl.oracle.inputs import Trial
from refimpl.oracle.inputs.drawing import Drawing, keeps_to
from refimpl.oracle.inputs.search import FULL, seconds_allowed
from refimpl.oracle.profiles import Profile
from refimpl.oracle.reports import FAULTS, with_notes
from refimpl.oracle.running import Outcome

# It checks one load of the model: on these trials, or with None by a whole search.
CheckLoad: TypeAlias = Callable[[Program, list[Trial] | None], Outcome]

_PREPARING = 0.25  # what a backend's getting ready for other sizes counts for, in the seconds of `cost`
_GROWTH = (
    4  # the first other set of inputs may cost this many times as much as the examples, whatever is left
)
_RETRIES = 2  # the other loads that get a whole search, if that on the examples is inconclusive


def for_inputs(program: Program, inputs: Mapping[str, Any]) -> Program:
    """The program at the sizes that these inputs give, with its examples for any that are left out."""
    if not is_reloadable(program) or not isinstance(inputs, Mapping):
        return program
    given = {
        x.name: np.asarray(inputs[x.name]) if x.distribution else checked_input(program, x, inputs[x.name])
        for x in program.inputs
        if x.name in inputs
    }
    if all(np.array_equal(given.get(name, example), example) for name, example in program.examples.items()):
        return program
    other = reloaded(program, given)
    return program if sizes_of(other) == sizes_of(program) else other


def within_ranges(program: Program, drawing: Drawing, ranges: Mapping[str, Range]) -> Program:
    """The program, loaded again if any of its examples lies outside a range. `drawing` holds none of them."""
    names = [x.value.name for x in drawing.slots]
    outside = [x for x in names if x in program.examples and not keeps_to(ranges, x, program.examples[x])]
    if not outside:
        return program
    drawn = next(drawing.families()).inputs
    return reloaded(program, {name: x for name, x in drawn.items() if name in outside or name not in names})


def fitting(program: Program, inputs: Mapping[str, Any]) -> dict[str, Any]:
    """The inputs without any noise that was made for other sizes."""
    shapes = {x.name: x.shape for x in program.inputs if x.distribution}
    return {name: x for name, x in inputs.items() if shapes.get(name, np.shape(x)) == np.shape(x)}


@dataclass
class _AtSizes:
    program: Program
    trials: list[Trial] = field(default_factory=list)


@dataclass
class OtherInputs:
    """The second half of a check, in which the inputs that decide sizes are drawn too."""

    program: Program
    drawing: Drawing
    profile: Profile
    keeps_sizes: bool  # the backend is built for the program's sizes, or the program was saved with them
    is_function: bool  # so it may or may not take other sizes
    seed: int
    _left_out: int = 0
    _partial: Program | None = None  # for inputs that take a branch with an op that we lack

    def after(self, first: Outcome, check: CheckLoad) -> Outcome:
        """`first` is the outcome on the examples."""
        best, tried, loads, retries = first, list(first.report.tried), 0, _RETRIES
        notes: list[str] = []
        for load in self._loads():
            outcome = check(load.program, load.trials)
            other = load.program is not self.program
            if other and LOAD_AGAIN in outcome.report.summary and self.is_function:
                self._left_out += len(load.trials)
                continue
            if outcome.report.ok and best.report.verdict == "inconclusive" and (retries := retries - 1) >= 0:
                whole = check(load.program, None)
                best = whole if whole.report.ok else best
                outcome = whole if whole.report.verdict in FAULTS else outcome
            tried += outcome.report.tried
            if outcome.report.verdict in FAULTS:
                report = replace(outcome.report, tried=tuple(tried))
                again = ["the model was loaded again, for the sizes that these inputs give"] * other
                return replace(outcome, report=with_notes(report, *again))
            loads += other
            if outcome.report.verdict == "unsupported" and not notes:
                notes.append(f"on other inputs ({load.trials[0].label}), {outcome.report.summary}")
        if self._partial:
            outcome = check(self._partial, None)
            return replace(outcome, report=replace(outcome.report, tried=(*tried, *outcome.report.tried)))
        if loads:
            notes.append(f"sizes depend on data, and the model was loaded {counted(loads, 'more time')}")
        if self._left_out:
            why = "are not those of this program" if self.keeps_sizes or self.is_function else "are too large"
            sets = "1 drawn set" if self._left_out == 1 else f"{self._left_out} drawn sets"
            notes.append(f"not run: {sets} of inputs whose sizes are invalid or open, or {why}")
        report = replace(best.report, tried=tuple(tried), seed=self.seed)
        if report.ok and len(tried) > 1:
            summary = f"{report.program!r} is within its bounds on {len(tried)} sets of inputs"
            report = replace(report, summary=summary)
        return replace(best, report=with_notes(report, *notes))

    def _trials(self) -> Iterator[Trial]:
        families = self.drawing.families()
        first = list(itertools.islice(families, 2))
        yield from first[:1]
        yield from self.drawing.thinned(self.program.examples)
        yield from first[1:]
        yield from self.drawing.shuffled(self.program.examples)
        yield from families

    def _loads(self) -> Iterator[_AtSizes]:
        """The trials that the budget allows, by their sizes. A backend gets ready once for each."""
        run = sum(map(cost, self.program.nodes))
        left, loads = seconds_allowed(run), {repr(sizes_of(self.program)): _AtSizes(self.program)}
        most = max(left, _GROWTH * FULL * run + _PREPARING)
        for trial in self._trials():
            if left <= 0:
                break
            left -= 2 * run
            if (other := self._loaded(trial)) is None:
                self._left_out += 1
                continue
            key = repr(sizes_of(other))
            price = FULL * sum(map(cost, other.nodes)) + _PREPARING * (key not in loads)
            refused = price > max(left, _GROWTH * FULL * run + _PREPARING) or (
                self.keeps_sizes and key not in loads
            )
            if refused or price > max(left, most):
                self._left_out += refused
                continue
            left, most = left - price, 0
            inputs = other.examples | fitting(other, trial.inputs)
            inputs = next(Drawing(other, inputs, seed=self.seed).families()).inputs
            loads.setdefault(key, _AtSizes(other)).trials.append(replace(trial, inputs=inputs))
        return (load for load in loads.values() if load.trials)

    def _loaded(self, trial: Trial) -> Program | None:
        """None for sizes that are invalid, or where edge values leave them open, and so perhaps huge."""
        try:
            with np.errstate(all="ignore"):
                other = self.program
                if is_reloadable(other):
                    other = reloaded(other, trial.inputs, patience=PATIENCE)
                else:
                    SizeGate(other)(trial.inputs)
            require_memory(other)
        except Error as error:
            if isinstance(error, Unsupported) and not (self._partial or self.keeps_sizes):
                with contextlib.suppress(Error), np.errstate(all="ignore"):  # it may only be too large
                    self._partial = reloaded_partly(self.program, trial.inputs, error, PATIENCE)
            return None
        inputs: dict[str, Array] = other.pinned | other.examples | fitting(other, trial.inputs)
        return None if trial.kind == "edge" and open_size(other, inputs, self.profile) else other
