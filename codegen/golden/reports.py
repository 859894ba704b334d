"""The summary of a run for a pull request, as Markdown or as a page."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from importlib.resources import files

import jinja2

from codegen.golden.behaviour import EFFECTS
from codegen.golden.outcomes import FileOutcome
from codegen.golden.summaries import LABELS, class_of, effect_of, in_order, totals
from codegen.golden.texts import harmless
from refimpl.errors import counted
from refimpl.graph.values import printable

SUFFIXES = (".md", ".html")
_MARKDOWN_LINES, _FEWEST_LINES = 600, 8  # of all the diffs, and of one: a comment's size is limited


@dataclass(frozen=True)
class _Item:
    """`path`, `notes`, `diff` and `like` may hold the user's text."""

    path: str
    state: str
    change: str
    effect: str
    is_bad: bool
    speed: str
    is_slower: bool
    notes: str
    diff: list[str]
    like: str  # the first file with the same edit


def _slowdown(outcome: FileOutcome) -> float:
    """1, unless the new text is slower beyond the noise."""
    return 1 / outcome.cost.figures["speedup"] if outcome.cost and outcome.cost.kind == "slower" else 1


def _concern(outcome: FileOutcome) -> tuple[int, float]:
    """By what it does to the results, and then the slowest first."""
    effect = list(EFFECTS).index(outcome.behaviour.kind) if outcome.behaviour else len(EFFECTS)
    return -1 if outcome.objection else effect, -_slowdown(outcome)


def _items(outcomes: Sequence[FileOutcome]) -> list[_Item]:
    items, firsts = [], dict[object, str]()
    for each in sorted((x for x in in_order(outcomes) if class_of(x) != "same"), key=_concern):
        path, change = printable(str(each.path)), each.difference and each.difference.change
        first = path if each.edit is None else firsts.setdefault(each.edit, path)
        items.append(
            _Item(
                path,
                each.state,
                LABELS[change.kind] if change else "",
                effect_of(each) if each.difference or each.judgement else "",
                bool(each.objection),
                each.cost.text if each.cost else "",
                _slowdown(each) > 1,
                harmless("\n".join([str(change)] * bool(change) + each.findings)),
                harmless(each.difference.diff).split("\n")[2:] if each.difference else [],
                first if first != path else "",
            )
        )
    return items


def _fence(text: str, least: int) -> str:
    return "`" * max([least, *(len(run) + 1 for run in re.findall("`+", text))])


def _span(text: str) -> str:
    padding = " " * bool(re.search("^[` ]|[` ]$", text))
    return f"{_fence(text, 1)}{padding}{text}{padding}{_fence(text, 1)}"


def _block(text: str, language: str) -> str:
    return f"{_fence(text, 3)}{language}\n{text}\n{_fence(text, 3)}"


def report(outcomes: Sequence[FileOutcome], cases: int, suffix: str) -> str:
    items = _items(outcomes)
    most = max(_MARKDOWN_LINES // max(sum(not each.like for each in items), 1), _FEWEST_LINES)

    def shortened(lines: list[str]) -> str:
        more = [f"... and {counted(len(lines) - most, 'line')} more"] * (len(lines) > most)
        return "\n".join(lines[:most] + more)

    environment = jinja2.Environment(
        autoescape=suffix == ".html", undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters |= {"span": _span, "block": _block, "shortened": shortened}
    template = files("codegen.golden").joinpath("templates", f"report{suffix}.jinja").read_text("utf-8")
    *others, last = totals(outcomes, cases)
    has_speed = any(each.speed for each in items)
    return environment.from_string(template).render(totals=[last, *others], items=items, has_speed=has_speed)
