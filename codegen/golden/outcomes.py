"""What was found of one golden file, and the one way to give it a new text."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from codegen.golden import texts
from codegen.golden.builds import BuildRecord
from codegen.golden.edits import Replacements, edit_of
from codegen.golden.judgements import Judgement
from codegen.golden.records import Manifest, discard
from codegen.golden.texts import Difference
from refimpl.errors import Error

if TYPE_CHECKING:  # a test of plain text needs neither the compiler nor the oracle
    from codegen.golden.behaviour import Behaviour, Rivals
    from codegen.golden.costs import CostChange

State = Literal["same", "missing", "changed", "orphaned", "written", "refused", "rejected", "pruned", "error"]


@dataclass(frozen=True)
class Proposal:
    text: str
    record: BuildRecord | None
    manifest: Manifest
    is_pending: bool = False  # whether a test left it

    def keep_record(self, path: Path) -> None:
        if self.record:
            self.record.write(self.manifest.build_of(path))
        else:
            discard(self.manifest.build_of(path))

    def write(self, path: Path) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        texts.write(path, self.text)
        self.keep_record(path)


@dataclass(frozen=True)
class FileOutcome:
    path: Path
    state: State
    difference: Difference | None = None
    judgement: Judgement | None = None
    message: str = ""  # of a new text, why it may not be written whatever its verdict
    proposal: Proposal | None = None
    behaviour: Behaviour | None = None
    cost: CostChange | None = None
    rivals: Rivals | None = None  # until they have been timed

    @property
    def is_open(self) -> bool:
        """Whether it has a new text that awaits a decision."""
        return self.state in ("changed", "missing")

    @property
    def objection(self) -> str:
        """The report of a verdict that is no pass, or else the message."""
        judgement = self.judgement
        return judgement.report if judgement and judgement.verdict != "pass" else self.message

    @property
    def findings(self) -> list[str]:
        """What is said of it before its diff."""
        is_repeated = self.behaviour and self.objection.startswith(self.behaviour.kind)
        return [
            str(each) for each in (None if is_repeated else self.behaviour, self.objection, self.cost) if each
        ]

    @cached_property
    def edit(self) -> Replacements | None:
        return edit_of(self.difference.diff) if self.difference and self.difference.change else None

    def accepted(self) -> FileOutcome:
        """Writes the new text, unless something speaks against it."""
        assert self.proposal and self.difference
        if self.objection:
            return replace(self, state="refused")
        try:
            if not texts.holds(self.path, self.proposal.text):  # which a link to another golden may
                if texts.lines_of(self.path) != self.difference.old:
                    raise Error(f"{self.path} has changed since this review began. Review it again.")
                self.proposal.write(self.path)
            self.proposal.keep_record(self.path)
            self.proposal.manifest.update([self.path])
        except (Error, OSError) as error:
            return replace(self, state="error", message=str(error))
        return self._settled("written")

    def rejected(self) -> FileOutcome:
        return self._settled("rejected")

    def _settled(self, state: State) -> FileOutcome:
        if self.proposal and self.proposal.is_pending:
            discard(self.proposal.manifest.pending_of(self.path))
        return replace(self, state=state)


def unexamined(path: Path, text: str, difference: Difference | None, manifest: Manifest) -> FileOutcome:
    proposal = Proposal(text, None, manifest)
    if difference is None:
        return FileOutcome(path, "same", proposal=proposal)
    return FileOutcome(path, "changed" if difference.change else "missing", difference, proposal=proposal)
