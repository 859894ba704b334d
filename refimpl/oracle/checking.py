"""`check`, `compare` and `assert_matches`: running a backend, judging its results, and the verdict."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from refimpl.errors import Error, Unsupported
from refimpl.graph import Program
from refimpl.graph.dtypes import type_text
from refimpl.ops.evaluation import evaluate
from refimpl.ops.records import Range
from refimpl.oracle.backends import Crashed, TimedOut, resolve
from refimpl.oracle.expectations import Expectation, expect
from refimpl.oracle.inputs import Trial, trials
from refimpl.oracle.noise import MARGIN, RUNS
from refimpl.oracle.profiles import Profile, as_profile
from refimpl.oracle.reports import Finding, Report, Verdict


class Mismatch(Error, AssertionError):
    """What `assert_matches` raises."""

    def __init__(self, report: Report) -> None:
        super().__init__(report)
        self.report = report


@dataclass
class _Hearing:
    """The tally of one check, trial by trial."""

    program: Program
    profile: Profile
    seed: int | None = None
    tried: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    statistical: bool = False
    convincing: set[str] = field(default_factory=set)  # the outputs that met a meaningful bound
    elements: int = 0
    undecided: int = 0
    excused: int = 0

    def report(
        self, verdict: Verdict, summary: str, failed: Trial | None = None, findings: Sequence[Finding] = ()
    ) -> Report:
        notes = list(self.notes)
        if self.statistical:
            notes.append(
                f"judged statistically, as derived bounds grow too wide here: within {MARGIN} times "
                f"the deviation of {RUNS} runs with simulated rounding errors"
            )
        if self.undecided and failed is None:
            notes.append(f"{self.undecided} of {self.elements} elements had no useful bound")
        if self.excused and failed is None:
            notes.append(
                f"{self.excused} of those differ from the reference, where that is unspecified or unbounded"
            )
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
        )

    def judge(
        self, trial: Trial, expected: Mapping[str, Expectation], outputs: Mapping[str, Any]
    ) -> Report | None:
        """The report of a failure, if these outputs are one."""
        wrong = {}
        for value in self.program.outputs:
            expectation, got = expected[value.name], np.asarray(outputs[value.name])
            if got.shape != value.shape or got.dtype.newbyteorder("=") != value.dtype:
                types = f"{type_text(value.dtype, value.shape)}, but it is {type_text(got.dtype, got.shape)}"
                return self.report("wrong", f"{value.name!r} must be {types}", trial)
            span, got = expectation.span, got.astype(value.dtype, copy=False)
            with np.errstate(all="ignore"):
                rejected = span.rejects(got)
                if span.free is not None and not span.admits:
                    self.excused += int(np.count_nonzero(span.free & ~span.holds(got)))
            if rejected.any():
                wrong[value.name] = got, span, rejected
            self.statistical |= expectation.statistical
            self.elements += got.size
            self.undecided += got.size - expectation.decided
            if expectation.meaningful and trial.kind != "edge":
                self.convincing.add(value.name)
        if not wrong:
            return None
        exact = evaluate(self.program, trial.inputs)
        with np.errstate(all="ignore"):
            findings = [Finding.of(name, exact[name], *failure) for name, failure in wrong.items()]
        return self.report("wrong", findings[0].headline, trial, findings)

    def conclude(self) -> Report:
        sets = "1 set of inputs" if len(self.tried) == 1 else f"{len(self.tried)} sets of inputs"
        if vague := [value.name for value in self.program.outputs if value.name not in self.convincing]:
            names = ", ".join(map(repr, vague))
            return self.report(
                "inconclusive", f"on {sets}, the bounds of {names} were too wide to mean anything"
            )
        return self.report("pass", f"{self.program.name!r} is within its bounds on {sets}")

    def failure(self, error: Exception, trial: Trial | None) -> Report:
        if isinstance(error, Unsupported):
            return self.report("unsupported", str(error))
        verdict: Verdict = "timeout" if isinstance(error, TimeoutError) else "crashed"
        kind = "" if isinstance(error, Crashed | TimedOut) else f"{type(error).__name__}: "
        return self.report(verdict, f"{kind}{error}", trial)


def _checked(program: object, call: str) -> Program:
    if not isinstance(program, Program):
        raise Error(f"{call} needs a Program, not a {type(program).__name__}. Use refimpl.load for a model.")
    return program


def check(
    backend: Any,
    program: Program,
    *,
    inputs: Mapping[str, Any] | None = None,
    ranges: Mapping[str, Range] | None = None,
    profile: str | None = None,
    seed: int = 0,
) -> Report:
    """Runs a backend on several sets of inputs, and judges its results. It stops at the first failure.

    The backend is a function on arrays, an object with `prepare(program)`, or a registered name. Inputs that
    are not in `inputs` are drawn, within `ranges` if those name them. `profile` is by default the backend's.
    """
    _checked(program, "check(backend, program)")
    resolved = resolve(backend)
    hearing = _Hearing(
        program, as_profile(getattr(resolved, "profile", None) if profile is None else profile)
    )
    names = [value.name for value in program.outputs]
    run = refusal = declined = None
    for trial in trials(program, inputs, ranges, seed, gentle=not hearing.profile.every_edge):
        hearing.seed = None if trial.kind == "given" else int(seed)
        try:
            run = resolved.prepare(program) if run is None else run
        except Exception as error:
            return hearing.failure(error, None)
        try:
            expected = expect(program, trial.inputs, hearing.profile, trial.kind in ("given", "ordinary"))
        except Unsupported:
            raise
        except Error as error:  # an index, computed from drawn values, that is out of range
            refusal = refusal or error
            continue
        hearing.tried.append(trial.label)
        try:
            returned = run(*(array.copy() for array in trial.inputs.values()))
            many = returned if isinstance(returned, tuple | list) else [returned]
            results = [np.asarray(each) for each in many]
        except Unsupported as error:  # other inputs may still show it wrong
            declined = error
            continue
        except Exception as error:
            return hearing.failure(error, trial)
        if len(results) != len(names):
            counts = f"the backend gave {len(results)} result(s), but the program has {len(names)}"
            return hearing.report("wrong", f"{counts}: {', '.join(map(repr, names))}", trial)
        if (failure := hearing.judge(trial, expected, dict(zip(names, results, strict=True)))) is not None:
            return failure
    if refusal and not hearing.tried:
        hint = "" if hearing.seed is None else " No drawn inputs were valid: give inputs= or ranges=."
        raise Error(f"{refusal}{hint}")
    return hearing.conclude() if declined is None else hearing.failure(declined, None)


def compare(
    program: Program, inputs: Mapping[str, Any], outputs: Mapping[str, Any], profile: str | None = None
) -> Report:
    """Judges results that you already have. `inputs` and `outputs` map names to arrays."""
    hearing = _Hearing(_checked(program, "compare(program, inputs, outputs)"), as_profile(profile))
    names = [value.name for value in program.outputs]
    if not isinstance(outputs, Mapping) or set(outputs) != set(names):
        given = list(outputs) if isinstance(outputs, Mapping) else f"a {type(outputs).__name__}"
        raise Error(f"outputs must map the names {names} to arrays, but it is {given}.")
    trial = Trial("as given", program.accept(inputs), "given")
    hearing.tried.append(trial.label)
    failure = hearing.judge(trial, expect(program, trial.inputs, hearing.profile), outputs)
    return hearing.conclude() if failure is None else failure


def assert_matches(*args: Any, **kwargs: Any) -> Report:
    """`check` or `compare`, by the arguments given, which raises an AssertionError unless it is a pass."""
    __tracebackhide__ = True
    compares = "outputs" in kwargs or (bool(args) and isinstance(args[0], Program))
    report = compare(*args, **kwargs) if compares else check(*args, **kwargs)
    if not report.ok:
        raise Mismatch(report)
    return report
