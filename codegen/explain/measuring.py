"""Runs the program: its verdict, its error against the bound, and its time."""

import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import TypeVar

import numpy as np

import refimpl
from codegen import pipeline
from codegen.api import Kernel
from codegen.emulator import Counts, counting
from codegen.explain.accuracy import Accuracy
from codegen.explain.builds import Build
from codegen.harness.backends import Compiled
from codegen.harness.blame import Blame, blame_for
from codegen.harness.profiling import seconds_by_call
from codegen.harness.watching import Watch
from codegen.ir.interpreter.execution import work
from codegen.runtime.kernel import watched_time
from codegen.runtime.launches import SOURCE_NAME
from codegen.runtime.timing import Timing
from codegen.scheduling.plan import Plan
from codegen.targets import target_named
from refimpl.errors import Crashed
from refimpl.graph import Array, Program
from refimpl.ops.records import Range
from refimpl.oracle.backends import Backend
from refimpl.oracle.backends.protocol import results_of
from refimpl.oracle.backends.session import Session
from refimpl.oracle.bounds.allowances import may_trap
from refimpl.oracle.bounds.propagation import Expectation, is_deep
from refimpl.oracle.inputs import Trial, trials
from refimpl.oracle.judge import Judge
from refimpl.oracle.profiles import profile_of
from refimpl.oracle.reports import FAULTS, Report, Verdict, with_notes, wrong_run
from refimpl.processes import isolated

T = TypeVar("T")
SECONDS = 0.2  # of each timing
MAX_EMULATED = 50_000_000  # elements held and stored, which take the emulator a few seconds


@dataclass(frozen=True)
class Measurement:
    """`outputs` are on the inputs that `family` names: from the first run that was wrong, if any was."""

    backend: str
    report: Report
    family: str = ""
    outputs: list[Accuracy] = field(default_factory=list)
    timing: Timing | None = None
    seconds: list[float] = field(default_factory=list)  # of each call in the C text, if that was run
    counts: dict[int, Counts] = field(default_factory=dict)  # by line of the CUDA text, if that was emulated
    blame: Blame = field(default_factory=Blame)
    build: Build | None = None  # whose plan was run, if the backend is ours
    is_thorough: bool = False  # whether a whole check ran, which looks for its own blind spots


def is_quick_to_emulate(build: Build) -> bool:
    return work(pipeline.scheduled(Plan(build.plan.program, build.plan.machine))) <= MAX_EMULATED


def measure(
    name: str,
    backend: Backend,
    build: Build,
    given: Mapping[str, Array],
    seed: int,
    timeout: float,
    ranges: Mapping[str, Range] | None = None,
    *,
    once: bool = False,
) -> Measurement:
    """`build` is the one that our own backend runs. A backend that crashes or hangs gets that verdict.

    With `once`, it is judged on one set of inputs.
    """
    program, profile = build.plan.program, profile_of(backend, build.plan.program)
    check = partial(refimpl.check, backend, program, inputs=given, ranges=ranges, seed=seed)
    first = next(trials(program, given, ranges, seed, gentle=not profile.every_edge))
    judge = Judge(program, profile, None if first.kind == "given" else seed)
    found, deadline = None, time.monotonic() + timeout
    once = once or is_deep(program)  # whose bounds take seconds for each set of inputs
    is_ours = isinstance(backend, Compiled) and target_named(backend.target).takes_schedules

    def apart(step: Callable[[], T]) -> T:
        """Each step has a process of its own, so that a crash does not undo what an earlier one found."""
        try:
            return isolated(step, max(deadline - time.monotonic(), 0))
        except TimeoutError:
            raise TimeoutError(f"it took over {timeout:g} s") from None

    try:
        if not once:
            found = apart(lambda: _shown(name, program, check()))
        if found is None or found.report.verdict not in ("crashed", "timeout"):
            found = _merged(found, apart(partial(_watched, name, backend, build, judge, first)))
        if once and found.report.findings:
            again = apart(partial(check, inputs=first.inputs, ranges=None))  # it looks for the node at fault
            if (again.verdict, again.summary) == ("wrong", found.report.summary):
                causes = replace(
                    found.report,
                    culprit=again.culprit,
                    consistent_with=again.consistent_with,
                    arithmetic=again.arithmetic,
                )
                notes = (note for note in again.notes if note not in causes.notes)
                found = replace(found, report=with_notes(causes, *notes))
    except (Crashed, TimeoutError) as error:
        if found is None or found.report.verdict != "wrong":
            verdict: Verdict = "crashed" if isinstance(error, Crashed) else "timeout"
            found = Measurement(name, Report(verdict, str(error), program.name, profile.name))
            if verdict == "timeout":
                return found
    blame = blame_for(found.report, backend, program, timeout)
    report = with_notes(replace(found.report, reproduce=None), *blame.notes)
    return replace(found, report=report, blame=blame, build=build if is_ours else None, is_thorough=not once)


def _shown(name: str, program: Program, report: Report) -> Measurement:
    """With the errors of the very run that the report finds wrong, if there is one."""
    if (run := wrong_run(report)) is None or report.inputs is None:
        return Measurement(name, report)
    return Measurement(name, report, report.tried[-1], _accuracies(program, report.inputs, *run))


def _merged(checked: Measurement | None, watched: Measurement) -> Measurement:
    """The first failure decides, and the times and the counts are those of the watched runs."""
    if checked is not None and checked.report.verdict in FAULTS:
        return replace(checked, timing=watched.timing, seconds=watched.seconds, counts=watched.counts)
    if checked is None or watched.report.verdict in FAULTS:
        return watched
    return replace(watched, report=checked.report)


def _accuracies(
    program: Program,
    inputs: Mapping[str, Array],
    outputs: Mapping[str, Array],
    expected: Mapping[str, Expectation],
) -> list[Accuracy]:
    exact = refimpl.evaluate(program, inputs)
    return [Accuracy.of(y, np.asarray(outputs[y], exact[y].dtype), exact[y], expected[y]) for y in expected]


def _watched(name: str, backend: Backend, build: Build, judge: Judge, trial: Trial) -> Measurement:
    """One run, whose errors are shown, and then those that time our own kernel."""
    session = Session(backend, judge.program)
    try:
        run = session.prepare()
    except Exception as error:
        return Measurement(name, judge.failure(error, None))
    judge = replace(judge, program=session.program)
    watch, timing, seconds, counts = Watch(judge, trial), None, [], {}

    def arrays() -> list[Array]:
        return [array.copy() for array in trial.inputs.values()]

    try:
        with counting() as counters:
            watch(results_of(run(*arrays())))
        if isinstance(backend, Compiled):
            counts = {line.number: each for line, each in counters if line.file == SOURCE_NAME}
        if isinstance(backend, Compiled) and target_named(backend.target).is_timed:
            kernel = run if isinstance(run, Kernel) else backend.prepare(build.plan.program)
            timing = watched_time(kernel, arrays(), SECONDS, partial(watch, during="while it was timed"))
            if not build.plan.machine.is_gpu and len(build.calls) > 1:
                clocked = partial(watch, during="in the build that times each kernel")
                seconds = seconds_by_call(build.plan, arrays(), backend.threads, SECONDS, clocked)
            elif not build.plan.machine.is_gpu:
                seconds = [timing.minimum] * len(build.calls)
    except Exception as error:
        if watch.report is None or watch.report.verdict not in FAULTS:
            excused = not judge.profile.every_edge and may_trap(session.program, trial.inputs)
            stopped = judge.report("inconclusive", f"it stops at a division, which is unspecified: {error}")
            return Measurement(name, stopped if excused else judge.failure(error, trial))
    assert watch.report is not None
    if watch.report.verdict in FAULTS:
        return replace(
            _shown(name, session.program, watch.report), timing=timing, seconds=seconds, counts=counts
        )
    outputs = _accuracies(session.program, trial.inputs, watch.first, watch.expected)
    return Measurement(name, watch.report, trial.label, outputs, timing, seconds, counts)
