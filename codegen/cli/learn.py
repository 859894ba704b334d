"""`exactop learn`"""

from __future__ import annotations

import json
import shlex
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from codegen.cli import options
from refimpl.errors import Error, counted

if TYPE_CHECKING:
    from codegen.course.exercises import Exercise

_WELCOME = """\
A course of {count} exercises in writing GPU kernels, from a first map to tensor cores. It needs no GPU.

  exactop learn my-course              copies the exercises into a new folder, and later lists them
  exactop learn my-course/{first}    marks your answer, and gives a hint
  exactop learn 1 --answer             shows the model answer

Next: exactop learn my-course"""


@click.command("learn")
@click.argument("paths", nargs=-1, type=options.PATH, metavar="[FOLDER|FILE]...")
@click.option("--answer", is_flag=True, help="Print the model answer of an exercise, by its file or number.")
@click.option("--mark", "marks_all", is_flag=True, help="Mark every exercise in each FOLDER.")
@options.counters
@options.timeout(20, "a schedule's Python")
@options.as_json
def command(
    paths: tuple[Path, ...], answer: bool, marks_all: bool, counters: bool, timeout: float, as_json: bool
) -> None:
    """Copy a course of exercises into a new FOLDER, list those in one, or mark the answer in a FILE.

    With no argument it says what to do next. In the course's folder, a number stands for its exercise.
    An answer passes if it is right, free of races and bad accesses, and within its goals. None needs a GPU.

    Exit status: 0 all passed, 1 an answer failed, 2 bad usage, 3 an answer could not be judged.
    """
    from codegen.course import folders
    from codegen.course.exercises import EXERCISES

    if answer:
        if len(paths) != 1 or marks_all or as_json or counters:
            raise click.UsageError("--answer takes one exercise and nothing else: exactop learn 3 --answer")
        click.echo((folders.named(paths[0].name) or _exercise(paths[0])).text("answer"), nl=False)
        return
    if not paths and not marks_all and not folders.is_course(Path()):
        click.echo("[]" if as_json else _WELCOME.format(count=len(EXERCISES), first=EXERCISES[0].file))
        return
    given = [_file_for(path) for path in paths] or [Path()]
    if marks_all or any(path.is_file() or path.suffix in (".cu", ".py") for path in given):
        sys.exit(_mark(list(_answers(given, marks_all)), counters, timeout, as_json))
    if len(given) > 1 and (strays := [path for path in given if not folders.is_course(path)]):
        raise Error(f"{strays[0]} holds no exercise. To copy them out, name one folder alone.")
    records = []
    for folder in given:
        copied = folders.copy_out(folder) if len(paths) == 1 else []
        records += _listing(folder, copied, as_json)
    if as_json:
        click.echo(json.dumps(records, indent=2))


def _file_for(path: Path) -> Path:
    """An exercise's number or bare name stands for its file. In a course, another new name is a slip."""
    from codegen.course import folders

    exercise = None if path.exists() else folders.named(path.name)
    if exercise is None and not path.suffix and not path.exists() and folders.is_course(path.parent):
        raise Error(f"there is no exercise {path.name}. `exactop learn` lists them.")
    return path.with_name(exercise.file) if exercise else path


def _exercise(path: Path) -> Exercise:
    from codegen.course import folders

    if not path.is_file():
        raise Error(f"there is no file {path}. `exactop learn` says where to start, or lists the exercises.")
    return folders.exercise_of(path)


def _answers(paths: Sequence[Path], marks_all: bool) -> Iterator[tuple[Exercise, Path]]:
    from codegen.course.exercises import EXERCISES

    for path in paths:
        if not path.is_dir():
            yield _exercise(path), path
        elif marks_all:
            yield from ((each, path / each.file) for each in EXERCISES)
        else:
            raise Error(f"{path} is a folder. To mark all that it holds, add --mark.")


def _mark(answers: Sequence[tuple[Exercise, Path]], counters: bool, seconds: float, as_json: bool) -> int:
    from codegen.course import folders
    from codegen.course.marking import mark
    from codegen.course.marks import harmless

    marks = []
    for exercise, path in answers:
        digest = folders.digest(path)
        marks.append(found := mark(exercise, path, seconds))
        folders.remember(found, digest)
        if not as_json:
            click.echo(found.text(counters) if len(answers) == 1 or counters else harmless(found.headline))
    if as_json:
        click.echo(json.dumps([each.record() for each in marks], indent=2))
    elif len(marks) > 1:
        click.echo(f"{sum(each.verdict == 'pass' for each in marks)} of {len(marks)} pass.")
    elif marks[0].verdict == "pass" and (marks[0].path.parent / folders.RECORD).is_file():
        click.echo(_next(marks[0].path.parent, after=marks[0].exercise.number))
    return options.exit_status(each.verdict for each in marks)


def _listing(folder: Path, copied: Sequence[Exercise], as_json: bool) -> list[dict[str, Any]]:
    from codegen.course import folders

    states = folders.states(folder)
    if not as_json:
        if copied:
            what = copied[0].file if len(copied) == 1 else counted(len(copied), "exercise")
            click.echo(f"Copied {what} into {folder.absolute()}\n")
        for exercise, state in states:
            click.echo(f"  {state:11}  {exercise.file:21}  {exercise.title}")
        passed = sum(state == "passed" for _, state in states)
        click.echo(f"\n{passed} of {len(states)} passed in {folder.absolute()}\n{_next(folder)}")
    return [
        {"exercise": each.number, "file": str(folder / each.file), "title": each.title, "state": state}
        for each, state in states
    ]


def _next(folder: Path, after: int = 0) -> str:
    from codegen.course import folders

    left = [(each, state) for each, state in folders.states(folder) if state != "passed"]
    if not left:
        return "You have finished the course. codegen.load_kernel checks any kernel of yours in the same way."
    exercise, state = min(left, key=lambda each: each[0].number <= after)
    path = folder / exercise.file
    if state == "missing":
        return f"Next: {path} is missing. For a fresh copy, run: exactop learn {shlex.quote(str(folder))}"
    marking = f"exactop learn {shlex.quote(str(path))}"
    return f"Next: {marking}" if state == "not marked" else f"Next: edit {path}, and then run: {marking}"
