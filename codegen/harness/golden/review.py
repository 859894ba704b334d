"""Checking or updating one golden case."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from codegen.harness.golden import texts
from codegen.harness.golden.cases import Case
from codegen.harness.golden.texts import Difference
from codegen.harness.golden.variants import SECONDS, Judgement
from refimpl.errors import Error
from refimpl.oracle.reports import FAULTS

State = Literal["same", "missing", "changed", "orphaned", "written", "refused", "pruned", "error"]


@dataclass(frozen=True)
class Job:
    update: bool = False
    run: bool = False  # judge the texts that did not change too
    targets: Collection[str] = ()  # all, if there are none
    allowed: Collection[str] = ()  # the verdicts besides "pass" with which a text is written
    seconds: float = SECONDS


@dataclass(frozen=True)
class Outcome:
    path: Path
    state: State
    difference: Difference | None = None
    judgement: Judgement | None = None
    message: str = ""


def review(job: Job, folder: Path) -> list[Outcome]:
    try:
        return _review(job, Case.read(folder))
    except Error as error:
        return [Outcome(folder, "error", message=str(error))]


def _review(job: Job, case: Case) -> list[Outcome]:
    outcomes, emitted = [], {}
    for name, variant in case.variants.items():
        if job.targets and variant.target not in job.targets:
            continue
        path = case.folder / name
        text = emitted[path] = variant.emit(case.program)
        difference = texts.compare(path, text, parsed=variant.parsed)
        runs = job.run or (job.update and difference is not None)
        judgement = variant.judge(case.program, text, case.drawing, job.seconds) if runs else None
        state: State = "same" if difference is None else "changed" if difference.change else "missing"
        outcomes.append(Outcome(path, state, difference, judgement))
    if job.update:
        faulty = [each.path.name for each in outcomes if each.judgement and each.judgement.verdict in FAULTS]
        outcomes = [_updated(job, each, emitted[each.path], faulty) for each in outcomes]
    return outcomes + [Outcome(path, "orphaned") for path in case.orphans]


def _updated(job: Job, outcome: Outcome, text: str, faulty: list[str]) -> Outcome:
    """A case's texts come from the same loops, so a fault in one keeps all of them as they were."""
    if outcome.difference is None or outcome.judgement is None:
        return outcome
    if outcome.judgement.verdict not in ("pass", *job.allowed):
        return replace(outcome, state="refused")
    if faulty:
        return replace(outcome, state="refused", message=f"held back with {', '.join(faulty)}")
    texts.write(outcome.path, text)
    return replace(outcome, state="written")
