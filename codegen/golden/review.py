"""Examining the goldens of one case, or one that a test left pending, and updating a case."""

import contextlib
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

from codegen.golden import texts
from codegen.golden.behaviour import Behaviour, BuiltText, compare
from codegen.golden.builds import BuildRecord
from codegen.golden.cases import GoldenCase, record_of
from codegen.golden.costs import measure
from codegen.golden.generators import OurCompiler, TextGenerator
from codegen.golden.judgements import SECONDS
from codegen.golden.orphans import orphans_in
from codegen.golden.outcomes import FileOutcome, Proposal, unexamined
from codegen.golden.pending import PendingText
from codegen.golden.records import discard, module_record
from codegen.golden.variants import looks_emitted
from refimpl.errors import Error
from refimpl.oracle.reports import FAULTS
from refimpl.processes import isolated


@dataclass(frozen=True)
class Job:
    writes: bool = False  # whether a new text may come to be written
    update: bool = False  # whether that is done at once
    run: bool = False  # judge the texts that did not change too
    compare: bool = False  # run each changed text against its golden
    time: bool = False
    targets: Collection[str] = ()  # all, if there are none
    allowed: Collection[str] = ()  # the verdicts besides "pass" with which an update writes a text
    seconds: float = SECONDS
    twins: Mapping[Path, Sequence[Path]] = field(default_factory=dict)  # as in a `Tree`


def examined(job: Job, generator: TextGenerator, outcome: FileOutcome) -> FileOutcome:
    """With the verdict on its new text and, as the job asks, that text's record, behaviour and counts."""
    assert outcome.proposal
    text, difference, record = outcome.proposal.text, outcome.difference, None
    judgement = generator.judge(text, job.seconds)
    compares = job.compare and difference is not None and difference.change is not None
    if judgement.verdict in FAULTS:
        return replace(outcome, judgement=judgement, behaviour=Behaviour("wrong") if compares else None)
    if generator.is_source and (job.writes or compares):
        with contextlib.suppress(*[Error] * (judgement.verdict == "unsupported")):  # it may need the compiler
            record = isolated(partial(generator.record, text), job.seconds)
    outcome = replace(outcome, judgement=judgement, proposal=replace(outcome.proposal, record=record))
    if not (compares and difference and difference.may_matter):
        return outcome
    if not generator.is_source:
        return replace(
            outcome, behaviour=Behaviour("not compared", "only C and CUDA are run from their text")
        )
    if record is None or judgement.verdict == "unsupported":
        return replace(outcome, behaviour=Behaviour("not compared", "the new text cannot be run here"))
    return _compared(job, generator, outcome, BuiltText(text, record))


def _compared(job: Job, generator: TextGenerator, outcome: FileOutcome, new: BuiltText) -> FileOutcome:
    assert outcome.proposal and outcome.difference and outcome.judgement
    recorded = BuildRecord.read(outcome.proposal.manifest.build_of(outcome.path))
    old = "\n".join([*outcome.difference.old, ""])
    behaviour, rivals = compare(generator, old, recorded, new, job.seconds)
    if outcome.judgement.verdict != "pass" and behaviour.kind in ("other bits", "mended"):
        behaviour = Behaviour("not compared", "the bits differ, and the new text could not be judged")
    outcome = replace(outcome, behaviour=behaviour, rivals=rivals if job.time else None)
    return measured(outcome, job.seconds) if generator.is_emulated else outcome  # counts need no quiet


def measured(outcome: FileOutcome, seconds: float) -> FileOutcome:
    return replace(outcome, cost=measure(outcome.rivals, seconds), rivals=None) if outcome.rivals else outcome


def review(job: Job, path: Path) -> list[FileOutcome]:
    """Of a case's folder, or of a test's golden that has a pending text."""
    try:
        return _review(job, GoldenCase.read(path)) if path.is_dir() else _review_pending(job, path)
    except Error as error:
        return [FileOutcome(path, "error", message=str(error))]


def _review(job: Job, case: GoldenCase) -> list[FileOutcome]:
    outcomes, manifest = [], record_of(case.folder)
    for name, variant in case.variants.items():
        if job.targets and variant.target not in job.targets:
            continue
        path, text = case.folder / name, variant.emit(case.program)
        outcome = unexamined(path, text, texts.compare(path, text, parsed=variant.parsed), manifest)
        if job.writes and outcome.difference:
            _check_links(path, text, job.twins.get(path, ()))
        if job.run or (outcome.difference and (job.writes or job.compare)):
            outcome = examined(job, OurCompiler(case.program, case.drawing, variant), outcome)
        outcomes.append(outcome)
    if job.writes:
        outcomes = _held_back(outcomes)
    if job.update:
        outcomes = [_updated(job, each) for each in outcomes]
        if any(each.state == "written" for each in outcomes):
            manifest.update(each.path for each in outcomes if each.state in ("same", "written"))
    return outcomes + [FileOutcome(path, "orphaned") for path in orphans_in(case.folder, case.variants)]


def _check_links(path: Path, text: str, twins: Sequence[Path]) -> None:
    """Refuses a golden whose writing would replace something else under another name."""
    way_out = "Delete the link, so that the golden gets a file of its own."
    for twin in twins:
        other = GoldenCase.read(twin.parent)
        if other.variants[twin.name].emit(other.program) != text:
            raise Error(f"{path} and {twin} are one file, but their texts differ. {way_out}")
    is_aliased = path.is_file() and (path.resolve().name != path.name or path.stat().st_nlink > 1)
    if is_aliased and path.stat().st_size and not looks_emitted(path):
        raise Error(f"{path} is a link to a file that holds no text of exactop's. {way_out}")


def _held_back(outcomes: list[FileOutcome]) -> list[FileOutcome]:
    """A case's texts come from the same loops, so a fault in one keeps all of them as they were."""
    faulty = [each.path.name for each in outcomes if each.judgement and each.judgement.verdict in FAULTS]
    message = f"held back with {', '.join(faulty)}"
    return [
        replace(each, message=message) if faulty and each.is_open and each.path.name not in faulty else each
        for each in outcomes
    ]


def _updated(job: Job, outcome: FileOutcome) -> FileOutcome:
    if outcome.judgement is None or outcome.proposal is None:
        return outcome
    if outcome.difference is None:
        if outcome.proposal.record:
            outcome.proposal.keep_record(outcome.path)
        return outcome
    if outcome.message or outcome.judgement.verdict not in ("pass", *job.allowed):
        return replace(outcome, state="refused")
    outcome.proposal.write(outcome.path)
    return replace(outcome, state="written")


def _review_pending(job: Job, path: Path) -> list[FileOutcome]:
    manifest = module_record(path.parent)
    pending = PendingText.read(manifest.pending_of(path))
    if not (difference := texts.compare(path, pending.text, parsed=path.suffix in texts.PARSED_SUFFIXES)):
        discard(manifest.pending_of(path))
        return [FileOutcome(path, "same")]
    outcome = replace(
        unexamined(path, pending.text, difference, manifest),
        judgement=pending.judgement,
        proposal=Proposal(pending.text, pending.record, manifest, is_pending=True),
    )
    if pending.judgement and pending.judgement.verdict != "pass":
        is_wrong = pending.judgement.verdict in FAULTS and difference.change
        return [replace(outcome, behaviour=Behaviour("wrong") if is_wrong else None)]
    if (generator := pending.loaded_generator()) is None:
        lacks = "only its test can run it" if pending.record else "golden() was given no program="
        return [
            replace(outcome, behaviour=Behaviour("not compared", lacks) if difference.may_matter else None)
        ]
    if not generator.still_gives(pending.text):
        return [replace(outcome, message="the compiler no longer gives this text. Run pytest again")]
    return [examined(job, generator, outcome)]
