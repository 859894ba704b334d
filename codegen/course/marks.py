"""The mark of one answer, as text for a student and as data for a teacher."""

import io
import textwrap
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from codegen.course.exercises import Exercise
from codegen.emulator import Counters
from refimpl.oracle.reports import sizes_text

_WIDTH = 100
_KEPT = 8000  # characters of what an answer prints


class Transcript(io.StringIO):
    """Keeps the start of what an answer prints, which may have no end."""

    def write(self, text: str) -> int:
        if (room := _KEPT - self.tell()) >= 0:
            super().write(text if len(text) <= room else f"{text[:room]}\n(and more)\n")
        return len(text)


@dataclass
class Mark:
    """`reason` names the kind of failure in a few fixed words, and `details` has the report of it."""

    exercise: Exercise
    path: Path
    verdict: Literal["pass", "fail", "unsupported"] = "pass"
    reason: str = ""
    details: str = ""
    hint: str = ""
    right_at: list[dict[str, int]] = field(default_factory=list)
    failed_at: dict[str, int] | None = None
    counters: Counters | None = None  # if it is right at every size
    printed: str = ""

    @property
    def headline(self) -> str:
        return f"{self.verdict}: {self.path}" + f": {self.reason}" * bool(self.reason)

    def text(self, with_counters: bool = False) -> str:
        lines = []
        if self.right_at:
            lines.append(f"right, with no race or bad access, at {'; '.join(map(sizes_text, self.right_at))}")
        if self.details:
            at = f"at {sizes_text(self.failed_at)}: " if self.failed_at else ""
            lines += f"{at}{self.details}".splitlines()
        if self.counters is not None:
            lines += self._goal_lines(self.counters)
            lines += str(self.counters).splitlines() * with_counters
        if self.printed.strip():
            lines += ["it printed:", *(f"| {line}" for line in self.printed.rstrip().splitlines())]
        hint = textwrap.wrap(self.hint, _WIDTH, initial_indent="hint: ", subsequent_indent=" " * 6)
        return "\n".join(map(harmless, [self.headline, *(f"  {line}" for line in lines), *hint]))

    def _goal_lines(self, counters: Counters) -> list[str]:
        of = "" if self.exercise.launch else ", in the CUDA that the schedule gives"
        lines = [f"goals, counted at {sizes_text(self.exercise.sizes[0])}{of}:"]
        for goal in self.exercise.goals:
            state = "met" if goal.is_met(counters) else "MISSED"
            lines.append(f"  {state:6}  {goal}. Yours: {goal.measure.total(counters):,}")
            if not goal.is_met(counters):
                lines += [f"            {line}" for line in goal.costliest_lines(counters)]
        return lines

    def record(self) -> dict[str, Any]:
        counters = self.counters
        goals = [
            {
                "name": goal.measure.name,
                "at_least" if goal.at_least else "at_most": goal.limit,
                "count": None if counters is None else goal.measure.total(counters),
                "met": counters is not None and goal.is_met(counters),
            }
            for goal in self.exercise.goals
        ]
        own = ("verdict", "reason", "details", "hint", "right_at", "failed_at", "printed")
        return {
            "exercise": self.exercise.number,
            "file": str(self.path),
            **{name: getattr(self, name) for name in own},
            "goals": goals,
            "counters": [] if counters is None else counters.records(),
        }


def harmless(line: str) -> str:
    """A line with escapes for whatever a terminal would act on, as it may quote somebody else's file."""
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in line.expandtabs(4))
