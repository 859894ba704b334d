"""The tally of one check: each set of results against its expectations, and the report at the end."""

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from refimpl.errors import Error, Unsupported
from refimpl.graph import Array, Program
from refimpl.graph.dtypes import type_text
from refimpl.ops.evaluation import evaluate
from refimpl.oracle.bounds.allowances import has_open_shape
from refimpl.oracle.bounds.propagation import Expectation, expect, imbalance, rejected
from refimpl.oracle.bounds.runs import RUNS
from refimpl.oracle.bounds.steps import MARGIN
from refimpl.oracle.bounds.ties import Balance
from refimpl.oracle.idioms import recognised
from refimpl.oracle.inputs import Trial
from refimpl.oracle.profiles import Profile
from refimpl.oracle.reports import Finding, Report, Verdict


@dataclass
class Judge:
    program: Program
    profile: Profile
    seed: int | None = None
    tried: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    statistical: bool = False
    convincing: set[str] = field(default_factory=set)  # the outputs that met a meaningful bound
    unspecified: dict[str, Finding] = field(default_factory=dict)  # the first such difference in each output
    elements: int = 0
    undecided: int = 0
    gate: Callable[[Mapping[str, Array]], None] | None = None  # it refuses inputs that give other sizes

    def expect(
        self, trial: Trial, profile: Profile | None = None, rough: bool = False
    ) -> dict[str, Expectation]:
        profile = profile or self.profile
        if self.gate:
            self.gate(trial.inputs)
        expected = expect(self.program, trial.inputs, profile, trial.kind != "edge", rough)
        if profile.every_edge or self._balance is None:
            return expected
        return self._balance.added_to(expected, trial.inputs, profile)

    @functools.cached_property
    def _balance(self) -> Balance | None:
        return Balance.of(self.program)

    def confirmed(
        self, trial: Trial, expected: Mapping[str, Expectation], got: Mapping[str, Array]
    ) -> Mapping[str, Expectation]:
        """The bounds that may fail these results: no rough ones, and open to the methods of whole ops."""
        if any(each.rough for each in expected.values()) and rejected(expected, got):
            expected = self.expect(trial)
        if self.profile.textbook or not rejected(expected, got):
            return expected
        if (whole := recognised(self.program)) is self.program:
            return expected
        others = expect(whole, trial.inputs, self.profile, trial.kind != "edge")
        return {name: each.or_else(others[name]) for name, each in expected.items()}

    def named(self, results: Sequence[Array]) -> dict[str, Array]:
        """Results that have passed `types`."""
        return {
            y.name: np.asarray(each, y.dtype).reshape(y.shape)
            for y, each in zip(self.program.outputs, results, strict=True)
        }

    def types(self, trial: Trial, results: Sequence[Any]) -> Report | None:
        """The report of a failure, if the results are not of the right number, shapes and dtypes."""
        names = [value.name for value in self.program.outputs]
        if len(results) != len(names):
            counts = f"the backend gave {len(results)} result(s), but the program has {len(names)}"
            return self.report("wrong", f"{counts}: {', '.join(map(repr, names))}", trial)
        for value, array in zip(self.program.outputs, map(np.asarray, results), strict=True):
            if array.dtype == object and not array.ndim:
                kind = type(array.item()).__name__
                hint = "Return an array, or a tuple of them in the outputs' order"
                return self.report("wrong", f"the backend gave a {kind} for {value.name!r}. {hint}", trial)
            if not self.profile.every_edge and has_open_shape(value, array.shape):
                note = f"{value.name!r} has shape {list(array.shape)}: its axes of length 1 are unspecified"
                array, self.notes = array.reshape(value.shape), list(dict.fromkeys([*self.notes, note]))
            if array.shape != value.shape or array.dtype.newbyteorder("=") != value.dtype:
                wanted, got = type_text(value.dtype, value.shape), type_text(array.dtype, array.shape)
                return self.report("wrong", f"{value.name!r} must be {wanted}, but it is {got}", trial)
        return None

    def outputs(
        self,
        trial: Trial,
        expected: Mapping[str, Expectation],
        outputs: Mapping[str, Any],
        confirmed: bool = False,
    ) -> Report | None:
        """The report of a failure, if these outputs are one."""
        results = [outputs[y.name] for y in self.program.outputs]
        if (failure := self.types(trial, results)) is not None:
            return failure
        got = self.named(results)
        expected, excused = expected if confirmed else self.confirmed(trial, expected, got), {}
        with np.errstate(all="ignore"):
            for name, expectation in expected.items():
                interval = expectation.interval
                if (
                    not expectation.statistical
                    and interval.free is not None
                    and np.any(interval.free & ~interval.holds(got[name]))
                ):
                    excused[name] = got[name]
                self.statistical |= expectation.statistical
                if not expectation.rough:
                    self.elements += got[name].size
                    self.undecided += got[name].size - expectation.decided
                if (
                    name not in self.convincing
                    and trial.kind != "edge"
                    and not expectation.rough
                    and expectation.meaningful
                ):
                    self.convincing.add(name)
            if findings := self._findings(trial, expected, got):
                report = self.report("wrong", findings[0].headline, trial, findings)
                return replace(report, _wrong_run=({name: got[name].copy() for name in got}, expected))
            if summary := imbalance(expected, got):
                return self.report("wrong", summary, trial)
            if not self.profile.every_edge and excused.keys() - self.unspecified.keys():
                ours = self.expect(trial, replace(self.profile, every_edge=True))
                for finding in self._findings(trial, ours, excused):
                    self.unspecified.setdefault(finding.output, finding)
        return None

    def _findings(
        self, trial: Trial, expected: Mapping[str, Expectation], got: Mapping[str, Array]
    ) -> list[Finding]:
        wrong = {name: mask for name in got if (mask := expected[name].interval.rejects(got[name])).any()}
        exact = evaluate(self.program, trial.inputs) if wrong else {}
        return [
            Finding.of(name, exact[name], got[name], expected[name].interval, wrong[name]) for name in wrong
        ]

    def conclude(self, ignorable: Sequence[str] = ()) -> Report:
        """`ignorable` are the inputs that a backend could have ignored with no failure."""
        sets = "1 set of inputs" if len(self.tried) == 1 else f"{len(self.tried)} sets of inputs"
        if vague := [value.name for value in self.program.outputs if value.name not in self.convincing]:
            names = ", ".join(map(repr, vague))
            return self.report(
                "inconclusive", f"on {sets}, the bounds of {names} were too wide to mean anything"
            )
        if ignorable:
            names = " or ".join(map(repr, ignorable))
            return self.report(
                "inconclusive", f"on {sets}, a backend that ignored {names} would also have passed"
            )
        return self.report("pass", f"{self.program.name!r} is within its bounds on {sets}")

    def failure(self, error: Exception, trial: Trial | None) -> Report:
        if isinstance(error, Unsupported):
            return self.report("unsupported", str(error))
        verdict: Verdict = "timeout" if isinstance(error, TimeoutError) else "crashed"
        kind = "" if isinstance(error, Error) else f"{type(error).__name__}: "
        return self.report(verdict, f"{kind}{error}", trial)

    def report(
        self, verdict: Verdict, summary: str, failed: Trial | None = None, findings: Sequence[Finding] = ()
    ) -> Report:
        notes = list(self.notes)
        if self.statistical:
            notes.append(
                f"judged statistically, as worst-case bounds grow from sum to sum: within {MARGIN} times "
                f"the deviation of {RUNS} runs with simulated rounding errors"
            )
        if self.undecided and failed is None:
            notes.append(f"{self.undecided} of {self.elements} elements had no useful bound")
        return Report(
            verdict,
            summary,
            self.program.name,
            self.profile.name,
            self.seed,
            tuple(self.tried),
            self.statistical,
            tuple(findings),
            tuple(notes),
            None if failed is None else failed.inputs,
            tuple(self.unspecified.values()),
        )
