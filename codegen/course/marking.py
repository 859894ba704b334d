"""Marks an answer: the oracle judges it on the emulator at each size, and then its goals are counted."""

import os
import re
from pathlib import Path
from typing import Any

import numpy as np

from codegen import emulator
from codegen.course import hints
from codegen.course.answers import CudaAnswer, ScheduleAnswer, Setback
from codegen.course.exercises import Exercise
from codegen.course.marks import Mark
from codegen.emulator.runner import try_tools
from codegen.runtime.kernel import Kernel
from refimpl.errors import Error, Unsupported
from refimpl.graph import Array
from refimpl.oracle.checking import check
from refimpl.oracle.inputs import draw
from refimpl.oracle.reports import Report


class _WatchedKernel:
    """What the oracle calls. It keeps the counters and the output of the first call, and any error."""

    def __init__(self, kernel: Kernel, answer: CudaAnswer | ScheduleAnswer) -> None:
        self.kernel, self._answer = kernel, answer
        self.counters: emulator.Counters | None = None
        self.printed = ""
        self.error: Error | None = None

    def __call__(self, *arrays: Array) -> Any:
        self._answer.before_call()
        try:
            if self.counters is not None:
                return self.kernel(*arrays)
            with emulator.counting() as self.counters:
                result = self.kernel(*arrays)
        except Error as error:
            self.error = error
            raise
        self.printed = self._answer.printed
        return result

    def ignores_inputs(self) -> bool:
        try:
            one, other = (self.kernel(*draw(self.kernel.program, seed=seed).values()) for seed in (1, 2))
        except Error:
            return False
        return np.array_equal(one, other, equal_nan=True)


def mark(exercise: Exercise, path: Path, seconds: float = 20) -> Mark:
    """`seconds` limits the Python of a schedule. A kernel has a limit of steps, which no clock affects."""
    found = Mark(exercise, path)
    try:
        try_tools()
    except Error as error:
        return Mark(exercise, path, "unsupported", "a tool is missing", str(error), "Run `exactop doctor`.")
    try:
        answer = CudaAnswer(exercise, path) if exercise.launch else ScheduleAnswer(exercise, path, seconds)
        first, *_ = [_judged(answer, dict(sizes), found) for sizes in exercise.sizes]
    except Setback as setback:
        found.verdict, (found.reason, found.details, found.hint) = "fail", setback.args
        return found
    except Unsupported as error:
        found.verdict, found.reason, found.details = "unsupported", "cannot be judged", str(error)
        found.hint = "It may be right, but the marker cannot tell. The exercise can be done without that."
        return found
    assert first.counters is not None
    found.counters, found.printed = first.counters, first.printed
    if missed := next((goal for goal in exercise.goals if not goal.is_met(first.counters)), None):
        found.verdict, found.reason = "fail", f"goal missed: {missed.measure.name}"
        found.hint = missed.measure.advice(first.counters)
    return found


def _judged(answer: CudaAnswer | ScheduleAnswer, sizes: dict[str, int], found: Mark) -> _WatchedKernel:
    """The kernel, if it is right at these sizes. `found` learns how far it has come."""
    program, found.printed = found.exercise.program(**sizes), answer.printed
    found.failed_at = sizes if found.right_at else None  # a file that does not build fails at no size
    try:
        watched = _WatchedKernel(answer.kernel(program, sizes), answer)
    except emulator.DeviceFault as fault:
        raise _stopped(fault, found) from None
    found.failed_at = sizes
    report = check(watched, program, profile=watched.kernel.profile, explain=False, by_node=False)
    found.printed = answer.printed
    if report.verdict in ("unsupported", "inconclusive"):
        raise Unsupported(report.summary)
    if not report.ok:
        raise _wrong(report, watched, found) if report.findings else _stopped(watched.error or report, found)
    found.right_at.append(sizes)
    found.failed_at = None
    return watched


def _wrong(report: Report, watched: _WatchedKernel, found: Mark) -> Setback:
    lines = [f"{report.summary} (inputs: {report.tried[-1]})", *report.findings[0].lines()]
    hint = hints.on_wrong(report, watched.kernel.program, found.right_at, watched.ignores_inputs)
    return Setback("wrong result", "\n  ".join(lines), hint)


def _stopped(cause: Error | Report, found: Mark) -> Setback:
    text = cause.summary if isinstance(cause, Report) else str(cause)
    text = text.replace(f" of {os.path.abspath(found.path)}", "")
    if isinstance(cause, emulator.DeviceFault):
        return Setback(cause.kind, text, hints.on_fault(cause.kind, text, found.right_at))
    if left := re.search(r"it left ([\d,]+) element.* unwritten", text):
        assert found.failed_at
        (output,) = found.exercise.program(**found.failed_at).outputs
        is_all = int(left[1].replace(",", "")) == output.size
        return Setback("unwritten output", text, hints.on_unwritten(is_all, found.right_at))
    return Setback("wrong result", text, "Each call must compute the whole output from its inputs alone.")
