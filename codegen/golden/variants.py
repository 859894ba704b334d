"""The texts that a program has goldens of, and how each is named, emitted and run."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import codegen
import refimpl
from codegen.api import Schedule
from codegen.golden import texts
from codegen.golden.judgements import SECONDS, Judgement, judged_apart
from codegen.harness.backends import Compiled
from codegen.runtime.toolchain import BuildError
from codegen.schedule_files import named_schedule
from codegen.schedules import plan_of
from codegen.scheduling.plan import Plan
from codegen.targets import TARGETS, Target, target_named
from refimpl.graph import Program

PINNED_CPU = "avx512"  # unless a golden names another


def looks_emitted(path: Path) -> bool:
    """Whether a file opens as one of the targets' texts does. That does not show who wrote it."""
    text = "\n".join(texts.lines_of(path))
    return any(re.match(target.opening, text) for target in TARGETS.values())


@dataclass(frozen=True)
class Variant:
    target: str
    schedule: str | Schedule = "tuned"
    cpu: str | None = PINNED_CPU
    standalone: bool = False
    folder: Path = Path()  # where a schedule's file is looked for

    @property
    def _target(self) -> Target:
        return target_named(self.target, printing=True)

    @property
    def file_name(self) -> str:
        """`plain.c`, `tuned.avx2.c`, `tuned.cu`. A schedule in a file goes by its function's name."""
        schedule = re.sub(r"\W", "_", str(self.schedule).rpartition(":")[2])
        return (
            schedule
            + f".{self.cpu}" * (not self._target.machine and schedule != "plain")
            + self._target.suffix
        )

    @property
    def parsed(self) -> bool:
        return self._target.is_parsed and not self.standalone

    def _steps(self, program: Program) -> str | Schedule:
        if isinstance(self.schedule, str):
            return named_schedule(self.schedule, program, self.target, self.cpu, self.folder)
        return self.schedule

    def emit(self, program: Program) -> str:
        return codegen.emit(
            program, self.target, self._steps(program), cpu=self.cpu, standalone=self.standalone
        )

    def plan(self, program: Program) -> Plan:
        if self._target.takes_schedules:
            return plan_of(codegen.schedule(program, self.target, self._steps(program), cpu=self.cpu))
        self._target.tune(plan := Plan(program, self._target.machine_for(self.cpu, None)))
        return plan

    def backend(self, program: Program, text: str) -> Compiled:
        source = text if self._target.is_source else None
        return Compiled(self._target.judged_on or self.target, self._steps(program), self.cpu, source=source)

    def judge(
        self, program: Program, text: str, drawing: Mapping[str, Any], seconds: float = SECONDS
    ) -> Judgement:
        """Builds and cross-checks the text in a process of its own. `drawing` is passed to `check`."""
        backend = self.backend(program, text)

        def attempt() -> Judgement:
            report = refimpl.check(backend, program, **drawing)
            if not report.ok:
                return Judgement(report.verdict, str(replace(report, inputs=None)))
            try:
                return Judgement("pass", self._target.vet(program, text))
            except BuildError as error:
                return Judgement("crashed", f"crashed: {error}")

        return judged_apart(attempt, seconds)
