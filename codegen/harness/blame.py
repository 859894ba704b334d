"""Names the first step of the compiler after which a program is wrong.

The steps are the lowering, each directive, each pass, and last the printer with the C compiler. The loops
after a step are interpreted on the inputs that failed, and held to the bounds that the binary missed.
"""

import bisect
import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

import numpy as np

from codegen import api, pipeline
from codegen.harness.backends import Compiled
from codegen.ir.interpreter.execution import work
from codegen.schedules import plan_of
from codegen.scheduling.plan import Directive, Plan
from codegen.scheduling.replay import replayed
from codegen.targets import Target, loops, target_named
from refimpl.errors import Error, Unsupported, brief
from refimpl.graph import Array, Program
from refimpl.oracle.backends.protocol import results_of
from refimpl.oracle.inputs import Trial, draw
from refimpl.oracle.judge import Judge
from refimpl.oracle.profiles import as_profile
from refimpl.oracle.reports import Report, with_notes
from refimpl.processes import isolated

MAX_INTERPRETED = 1_000_000  # elements held and stored. Beyond that, a search would take many minutes


class CompilerStep(NamedTuple):
    """`which` is a directive's number, from 1, or a pass's name."""

    kind: Literal["lowering", "directive", "pass", "text"]
    which: int | str = ""


@dataclass(frozen=True)
class Blame:
    """The first wrong step, if one was found, and the lines that say so in a report."""

    notes: Sequence[str] = ()
    step: CompilerStep | None = None


@dataclass(frozen=True)
class _Suspect:
    """`build` gives the program as the step leaves it, as a function on arrays."""

    name: str
    step: CompilerStep
    build: Callable[[], Callable[..., object]]


def _named(number: int, directive: Directive) -> str:
    name = f"directive {number}, {directive}"
    return f"the lowering that {name} chooses" if directive.name == "use_strategy" else name


def _beginnings(whole: Plan, build: Callable[[Plan], Callable[..., object]]) -> list[_Suspect]:
    """The plain schedule, and then the whole as far as each of its directives."""

    def first(count: int) -> Callable[..., object]:
        return build(replayed(Plan(whole.program, whole.machine), whole.directives[:count]))

    return [_Suspect("the lowering", CompilerStep("lowering"), functools.partial(first, 0))] + [
        _Suspect(_named(number, each), CompilerStep("directive", number), functools.partial(first, number))
        for number, each in enumerate(whole.directives, 1)
    ]


def _interpreted_steps(whole: Plan, target: Target) -> list[_Suspect]:
    passes = loops.step_names(whole)[1:] if target.toolchain else []
    return _beginnings(whole, lambda plan: loops.LoopsKernel(plan, "schedule")) + [
        _Suspect(f"the pass {x!r}", CompilerStep("pass", x), functools.partial(loops.LoopsKernel, whole, x))
        for x in passes
    ]


def _compiled_steps(whole: Plan, backend: Compiled) -> list[_Suspect]:
    return _beginnings(
        whole, lambda plan: replace(backend, schedule=api.Schedule(plan)).prepare(whole.program)
    )


class _StepJudge:
    """Says what is wrong with the results of a step, on the inputs of a failure."""

    def __init__(self, program: Program, report: Report, seconds: float) -> None:
        inputs = draw(program) if report.inputs is None else dict(report.inputs)
        self.trial = Trial("as given", inputs, "given" if len(report.tried) <= 1 else "probe")
        self.judge, self.seconds = Judge(program, as_profile(report.profile)), max(seconds, 60)
        self.expected = self.judge.expect(self.trial)
        self.fault = functools.cache(self._fault)

    def _outputs(self, step: _Suspect) -> Mapping[str, Array]:
        results = results_of(step.build()(*self.trial.inputs.values()))
        return {y.name: np.array(each) for y, each in zip(self.judge.program.outputs, results, strict=True)}

    def _fault(self, step: _Suspect) -> str:
        try:
            outputs = isolated(lambda: self._outputs(step), self.seconds)
        except (Unsupported, TimeoutError):
            raise
        except Exception as error:
            return str(error) if isinstance(error, Error) else brief(error)
        failure = self.judge.outputs(self.trial, self.expected, outputs)
        return "" if failure is None else failure.summary

    def first_wrong(self, steps: Sequence[_Suspect]) -> int | None:
        """By halving, as what is wrong after one step stays so. None if the last is right."""
        if not self.fault(steps[-1]):
            return None
        return bisect.bisect(steps, False, hi=len(steps) - 1, key=lambda step: bool(self.fault(step)))


def _search(backend: Compiled, program: Program, judge: _StepJudge) -> Blame:
    target = target_named(backend.target)
    whole = plan_of(api.schedule(program, backend.target, backend.schedule, cpu=backend.cpu))
    is_small = work(pipeline.scheduled(Plan(program, whole.machine))) <= MAX_INTERPRETED
    steps = _interpreted_steps(whole, target) if is_small else _compiled_steps(whole, backend)
    at = judge.first_wrong(steps)
    if at is None and is_small and target.toolchain:
        advice = (
            "  the loops are right after the last pass. Look at the text, and at the helpers that it calls"
        )
        return Blame([f"first wrong step: {target.toolchain}", advice], CompilerStep("text"))
    if at is None:
        return Blame(["not traced to a step: it was right when it was run again"])
    notes = [f"first wrong step: {steps[at].name}", f"  after it: {judge.fault(steps[at])}"]
    if at:
        notes.append(f"  it is right after the step before: {steps[at - 1].name}")
    if not is_small:
        notes[0] += ", or what the passes and the printer make of it"
        notes.append("  each step was compiled. A smaller program is interpreted, which tells those apart")
    return Blame(notes, steps[at].step)


def blame_for(report: Report, backend: object, program: Program, seconds: float = 600) -> Blame:
    """It is empty unless one of our own kernels has failed the check.

    Each step gets `seconds`, or a minute if that is more, in a process of its own.
    """
    if not isinstance(backend, Compiled) or backend.source is not None:
        return Blame()
    has_failed = report.findings or report.verdict in ("crashed", "timeout")
    if not has_failed or not target_named(backend.target).takes_schedules:
        return Blame()
    try:
        return _search(backend, program, _StepJudge(program, report, seconds))
    except Exception as error:  # the verdict stands, whatever else is broken
        return Blame([f"not traced to a step: {brief(error)}"])


def blamed(report: Report, backend: object, program: Program, seconds: float = 600) -> Report:
    """The report of a check, with notes on the first wrong step."""
    return with_notes(report, *blame_for(report, backend, program, seconds).notes)
