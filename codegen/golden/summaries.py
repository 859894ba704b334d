"""The words for a run's outcomes, which the terminal, JSON and the reports share."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import get_args

from codegen.c_reader.changes import KINDS
from codegen.golden.behaviour import EFFECTS
from codegen.golden.costs import Trend
from codegen.golden.outcomes import FileOutcome
from refimpl.errors import counted

LABELS = {str(kind): label for kind, label in KINDS.items()}
_ORDER = {name: at for at, name in enumerate(LABELS, -len(LABELS))}


def class_of(outcome: FileOutcome) -> str:
    """What the summary counts it as."""
    if outcome.judgement and outcome.judgement.verdict != "pass" and outcome.state == "same":
        return outcome.judgement.verdict
    change = outcome.difference and outcome.difference.change
    return change.kind if change and outcome.state == "changed" else outcome.state


def in_order(outcomes: Iterable[FileOutcome]) -> list[FileOutcome]:
    """Real changes come first."""
    return sorted(outcomes, key=lambda each: _ORDER.get(class_of(each), 0))


def effect_of(outcome: FileOutcome) -> str:
    """Its behaviour in a few words, or what is known in place of that."""
    if outcome.judgement and outcome.judgement.verdict != "pass":
        return outcome.judgement.verdict
    if outcome.behaviour:
        return outcome.behaviour.headline
    return "right" if outcome.judgement else "not run"


def effects(outcomes: Sequence[FileOutcome]) -> str:
    behaviours = [each.behaviour for each in outcomes if each.behaviour]
    counts, most = Counter(each.kind for each in behaviours), max([0, *(x.ulps or 0 for x in behaviours)])
    return ", ".join(
        f"{counts[kind]} {label}" + f" (up to {most:,} ULP)" * (kind == "other bits" and most > 0)
        for kind, label in EFFECTS.items()
        if counts[kind]
    )


def totals(outcomes: Sequence[FileOutcome], cases: int) -> list[str]:
    """They hold no text of the user's. The last counts each class."""
    judged = [each.judgement for each in outcomes if each.judgement]
    notes = Counter(each.report for each in judged if each.verdict == "pass" and each.report)
    lines = [f"{counted(count, 'text')}: {note}" for note, count in notes.items()]
    if said := effects(outcomes):
        lines.append(f"behaviour: {said}")
    if trends := Counter(each.cost.kind for each in outcomes if each.cost):
        lines.append(f"speed: {', '.join(f'{trends[x]} {x}' for x in get_args(Trend) if trends[x])}")
    classes = Counter(map(class_of, in_order(outcomes)))
    counts = ", ".join(f"{count} {LABELS.get(name, name)}" for name, count in classes.items())
    ran = f"{sum(x.verdict == 'pass' for x in judged)} run and found right" if judged else "none was run"
    where = f" in {counted(cases, 'case')}" * bool(cases)
    return [*lines, f"{counted(len(outcomes), 'file')}{where}: {counts or 'nothing to review'}; {ran}"]


def as_data(outcome: FileOutcome) -> dict[str, object]:
    difference, judgement, cost = outcome.difference, outcome.judgement, outcome.cost
    change = difference.change if difference else None
    return {
        "path": str(outcome.path),
        "state": outcome.state,
        "change": change and change.kind,
        "details": change.details if change else [],
        "diff": difference and difference.diff,
        "verdict": judgement and judgement.verdict,
        "message": outcome.objection or (judgement.report if judgement else ""),
        "behaviour": outcome.behaviour and vars(outcome.behaviour),
        "speed": cost and {"kind": cost.kind, "detail": str(cost), **cost.figures},
    }
