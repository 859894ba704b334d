"""Outcomes in the terminal, and the steps of `exactop golden review`."""

import contextlib
import os
import re
import sys
import termios
import textwrap
import tty
from collections.abc import Iterable, Iterator, Sequence

import click

from codegen.golden.outcomes import FileOutcome
from codegen.golden.summaries import LABELS, class_of, effect_of, effects
from codegen.golden.texts import coloured, harmless
from refimpl.errors import Error, counted
from refimpl.graph.values import printable

_MISSING_LINES = 12  # of a missing file's diff, which is its whole text
_STEP_LINES = 60  # of a diff, until the rest is asked for
_COLOURS = {"same": "green", "written": "green", "pruned": "green", "orphaned": "yellow"}
_WORDS = {"accept": "a", "reject": "r", "skip": "s", "all": "A", "diff": "d", "quit": "q"}
_ESCAPE = re.compile(r"\x1b[\[O]?[\d;]*.?")  # the up arrow ends in an A
_END_OF_INPUT = "\x04"


def show(outcome: FileOutcome, *, lines: int | None = None, prefix: str = "") -> None:
    if outcome.state == "error":
        message = outcome.message
        named = message if str(outcome.path) in message else f"{outcome.path}: {message}"
        click.echo(f"error: {named}", err=True)
    elif (name := class_of(outcome)) != "same":
        word = name if outcome.state == "same" else outcome.state
        state = click.style(word, fg=_COLOURS.get(name, "red"), bold=True)
        change = outcome.difference and outcome.difference.change
        click.echo(f"{prefix}{state} {printable(str(outcome.path))}" + (f" ({change})" if change else ""))
        for each in outcome.findings:
            click.echo(textwrap.indent(harmless(each), "  "))
        if outcome.difference and outcome.is_open:
            _show_diff(outcome.difference.diff, lines if change else _MISSING_LINES)


def _show_diff(diff: str, most: int | None) -> None:
    lines = harmless(diff).split("\n")
    more = [f"... and {counted(len(lines) - most, 'line')} more"] if most and len(lines) > most else []
    click.echo(coloured("\n".join(lines[:most] + more)) + "\n")


def overview(outcomes: Sequence[FileOutcome]) -> None:
    """A line for each."""
    rows = [
        (printable(str(each.path)), _result(each), each.cost.text if each.cost else "") for each in outcomes
    ]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        click.echo("  ".join(map(str.ljust, row, widths)).rstrip())


def _result(outcome: FileOutcome) -> str:
    return (
        effect_of(outcome)
        if outcome.behaviour
        else f"{LABELS.get(class_of(outcome), 'new')}, {effect_of(outcome)}"
    )


@contextlib.contextmanager
def keyboard() -> Iterator[Iterator[str]]:
    """The answers: single keys from a terminal, and keys or their words from a pipe."""
    if sys.stdin is None or not sys.stdin.isatty():
        yield _piped(sys.stdin or ())
        return
    descriptor = sys.stdin.fileno()
    before = termios.tcgetattr(descriptor)
    tty.setcbreak(descriptor, termios.TCSANOW)
    try:
        yield _typed(descriptor)
    finally:
        termios.tcsetattr(descriptor, termios.TCSANOW, before)


def _typed(descriptor: int) -> Iterator[str]:
    while chunk := os.read(descriptor, 1024):
        typed, ends, _ = _ESCAPE.sub("", chunk.decode(errors="replace")).partition(_END_OF_INPUT)
        yield from (key for word in typed.split() for key in _keys(word))
        if ends:
            return


def _piped(lines: Iterable[str]) -> Iterator[str]:
    """After a word that is no answer, each later one would meet the wrong change."""
    for word in (word for line in lines for word in line.split()):
        if not _keys(word):
            raise Error(
                f"{word!r} is no answer. Give the keys {' '.join(_WORDS.values())}, or {', '.join(_WORDS)}."
            )
        yield from _keys(word)


def _keys(word: str) -> str:
    return _WORDS.get(word.lower(), word if set(word) <= set(_WORDS.values()) else "")


def step_through(outcomes: list[FileOutcome], keys: Iterator[str]) -> None:
    """Asks about each open one, and puts each decision in the list as soon as it is carried out."""
    places = [at for at, each in enumerate(outcomes) if each.is_open]
    for number, at in enumerate(places):
        if not (outcome := outcomes[at]).is_open:
            continue
        click.echo()
        show(outcome, lines=_STEP_LINES, prefix=f"[{number + 1}/{len(places)}] ")
        alike = [at, *(x for x in places[number + 1 :] if _is_alike(outcomes[x], outcome))]
        key = _asked(outcome, [outcomes[x] for x in alike], keys)
        if key == "q":
            return
        for place in alike if key == "A" else [at] * (key != "s"):
            outcomes[place] = outcomes[place].rejected() if key == "r" else outcomes[place].accepted()
            _show_decision(outcomes[place])


def _is_alike(other: FileOutcome, outcome: FileOutcome) -> bool:
    """One that cannot be accepted gets a step of its own, which says why."""
    if outcome.objection or other.objection or not other.is_open:
        return False
    return outcome.edit is not None and other.edit == outcome.edit


def _asked(outcome: FileOutcome, alike: Sequence[FileOutcome], keys: Iterator[str]) -> str:
    assert outcome.difference
    choices = ["[r]eject", "[s]kip", "[d]iff in full", "[q]uit"]
    if len(alike) > 1:
        said = effects(alike)
        choices.insert(0, f"[A]ccept all {len(alike)} with the same edit" + f" ({said})" * bool(said))
    prompt = "It cannot be accepted. " if outcome.objection else "[a]ccept, "
    while True:
        click.echo(f"{prompt}{', '.join(choices)}? ", nl=False)
        click.echo(key := next(keys, ""))
        if key != "d":
            return key or "q"
        _show_diff(outcome.difference.diff, None)


def _show_decision(outcome: FileOutcome) -> None:
    if outcome.state == "error":
        show(outcome)
        return
    word = "accepted" if outcome.state == "written" else outcome.state
    reason = harmless(outcome.objection.partition("\n")[0]) or effect_of(outcome)
    state = click.style(word, fg=_COLOURS.get(outcome.state, "red"), bold=True)
    click.echo(f"{state} {printable(str(outcome.path))} ({reason})")
