"""Runs the program: its verdict, its error against the bound, and its time."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

import refimpl
from codegen.api import Kernel
from codegen.harness.backends import Compiled
from codegen.harness.blame import blamed
from codegen.harness.explain.accuracy import Accuracy
from codegen.harness.explain.builds import Build
from codegen.harness.explain.profiling import seconds_by_call
from codegen.harness.isolation import Died, isolated
from codegen.runtime.kernel import Timing
from refimpl.graph import Array, Program
from refimpl.ops.records import Range
from refimpl.oracle.backends import Backend
from refimpl.oracle.backends.protocol import Run, results_of
from refimpl.oracle.bounds.propagation import is_deep
from refimpl.oracle.inputs import Trial, trials
from refimpl.oracle.judge import Judge
from refimpl.oracle.profiles import as_profile
from refimpl.oracle.reports import Report, Verdict

SECONDS = 0.2  # of each timing


@dataclass(frozen=True)
class Measurement:
    """`outputs` are on the inputs that `family` names: those that failed, if any did."""

    backend: str
    report: Report
    family: str = ""
    outputs: list[Accuracy] = field(default_factory=list)
    timing: Timing | None = None
    seconds: list[float] = field(default_factory=list)  # of each call in the C text, if that was run


def measure(
    name: str,
    backend: Backend,
    build: Build,
    given: Mapping[str, Array],
    seed: int,
    timeout: float,
    ranges: Mapping[str, Range] | None = None,
) -> Measurement:
    """`build` is the one that our own backend runs. A backend that crashes or hangs gets that verdict."""
    program = build.plan.program
    try:
        found = isolated(partial(_measure, name, backend, build, given, seed, ranges), timeout)
    except (Died, TimeoutError) as error:
        verdict: Verdict = "crashed" if isinstance(error, Died) else "timeout"
        profile = as_profile(getattr(backend, "profile", None))
        return Measurement(name, Report(verdict, str(error), program.name, profile.name))
    return replace(found, report=blamed(found.report, backend, program, timeout))


def _measure(
    name: str,
    backend: Backend,
    build: Build,
    given: Mapping[str, Array],
    seed: int,
    ranges: Mapping[str, Range] | None,
) -> Measurement:
    program, profile = build.plan.program, as_profile(getattr(backend, "profile", None))
    first = next(trials(program, given, ranges, seed, gentle=not profile.every_edge))
    judge = Judge(program, profile, None if first.kind == "given" else seed)
    try:
        run = backend.prepare(program)
    except Exception as error:
        return Measurement(name, judge.failure(error, None))
    # The bounds of a deep program take seconds for each set of inputs, so it gets one.
    report, trial = None, first
    if not is_deep(program):
        report = refimpl.check(backend, program, inputs=given, ranges=ranges, seed=seed)
        if report.inputs is not None and len(report.tried) > 1:
            trial = Trial(report.tried[-1], dict(report.inputs), "probe")
    own, outputs = _judged(program, judge, run, trial)
    if report is None and own.verdict == "wrong":
        report = refimpl.check(backend, program, inputs=first.inputs)  # which looks for the node at fault
    found = Measurement(
        name, replace(own if report is None else report, reproduce=None), trial.label, outputs
    )
    if not outputs or not isinstance(backend, Compiled) or backend.target not in ("c", "cuda"):
        return found
    assert isinstance(run, Kernel)
    arrays = list(first.inputs.values())
    timing, seconds = run.time(*arrays, seconds=SECONDS), []
    if backend.target == "c" and len(build.calls) > 1:
        seconds = seconds_by_call(build.plan, arrays, backend.threads, SECONDS)
    elif backend.target == "c":
        seconds = [timing.minimum] * len(build.calls)
    return replace(found, timing=timing, seconds=seconds)


def _judged(program: Program, judge: Judge, run: Run, trial: Trial) -> tuple[Report, list[Accuracy]]:
    expected = judge.expect(trial)
    judge.tried.append(trial.label)
    try:
        results = results_of(run(*(array.copy() for array in trial.inputs.values())))
    except Exception as error:
        return judge.failure(error, trial), []
    if len(results) != len(expected):
        return judge.report("wrong", f"{len(results)} results came back, not {len(expected)}", trial), []
    outputs = dict(zip(expected, results, strict=True))
    failure = judge.outputs(trial, expected, outputs)
    if failure is not None and not failure.findings:  # a wrong shape or dtype
        return failure, []
    exact = refimpl.evaluate(program, trial.inputs)
    found = [Accuracy.of(x, np.asarray(outputs[x], exact[x].dtype), exact[x], expected[x]) for x in expected]
    return judge.conclude() if failure is None else failure, found
