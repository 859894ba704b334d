"""What the pytest plugin's `golden` fixture is."""

from __future__ import annotations

import contextlib
import hashlib
import inspect
import os
import shlex
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn
from urllib.parse import quote

import pytest

from codegen.c_reader.structure import Source, structure
from codegen.golden import texts
from codegen.golden.judgements import SECONDS, Judgement, judged_apart
from codegen.golden.outcomes import FileOutcome, unexamined
from codegen.golden.pending import PendingText
from codegen.golden.records import discard, module_record
from refimpl.errors import Error, brief

if TYPE_CHECKING:
    from codegen.api import Schedule
    from codegen.foreign.signatures import Given
    from codegen.golden.generators import TextGenerator
    from refimpl.graph import Program

Verify = Callable[[str], object]

_LONGEST_STEM = 160
_KEPT = _LONGEST_STEM - 17  # of a longer one, before its digest


def _escaped(name: str) -> str:
    """A part of a file's name that is safe everywhere, and that no other name gives."""
    stem = quote(name, safe="[],=+", errors="backslashreplace")
    if len(stem) <= _LONGEST_STEM:
        return stem
    return f"{stem[:_KEPT]}-{hashlib.sha256(stem.encode()).hexdigest()[:16]}"


def module_of(item: Any) -> Path:
    return Path(getattr(item, "path", None) or item.fspath)  # as pytest 6 has it


def names_of(item: pytest.Item) -> list[str]:
    return [*(node.name for node in item.listchain() if isinstance(node, pytest.Class)), item.name]


def prefix_of(item: pytest.Item) -> str:
    """What the name of each of a test's goldens starts with."""
    return f"{_escaped('.'.join(names_of(item)))}."[:_KEPT]


class Golden:
    """Compares text with the golden files of one test, or replaces them."""

    def __init__(self, item: pytest.Item, folder: Path, *, update: bool) -> None:
        self._item, self._folder, self._update = item, folder, update
        self._names = names_of(item)
        self.used: list[Path] = []
        self.confirmed: list[Path] = []  # those that hold a text that verifies
        self.written: list[str] = []  # each path, and what the change does

    def __call__(
        self,
        subject: str | Program,
        target: str = "c",
        schedule: str | Schedule = "tuned",
        *,
        cpu: str | None = None,
        standalone: bool = False,
        suffix: str | None = None,
        name: object = None,
        verify: Verify | None = None,
        program: Program | None = None,
        entry: str | None = None,
        args: Sequence[Given] | None = None,
        grid: int | Sequence[int] | None = None,
        block: int | Sequence[int] | None = None,
        shared: int | None = None,
        cflags: str | Sequence[str] | None = None,
        timeout: float | None = None,
        **drawing: Any,
    ) -> str:
        """Fails the test unless the text, or the program's text, is that of its golden file. Gives the text.

        A program's text is compiled and cross-checked, with `drawing` passed to `check`. So is your own C or
        CUDA, if `program` says what it computes. The options after that one are those of `load_kernel`.
        `verify(text)` refuses a text by raising, or by returning False, a failed report or a process that
        failed. A text that differs is left for `exactop golden review`.
        """
        __tracebackhide__ = True
        if verify is not None and not callable(verify):
            _fail(f"verify must be a function of the text, not {verify!r}.")
        given = {"entry": entry, "args": args, "grid": grid, "block": block, "shared": shared}
        call: dict[str, Any] = {**given, "cflags": cflags, "timeout": timeout}
        call = {key: each for key, each in call.items() if each is not None}
        generator: TextGenerator | None = None
        if not isinstance(subject, str):
            if call or program is not None:
                _fail(f"{next(iter(call), 'program')}= is for text of your own, and not for a program.")
            text, own_suffix, generator = _emitted(subject, target, schedule, cpu, standalone, drawing)
            suffix = own_suffix if suffix is None else suffix
        elif (schedule, cpu, standalone) != ("tuned", None, False):
            _fail("golden(text) takes no schedule=, cpu= or standalone=. Those are a program's.")
        elif program is not None:
            text, generator = subject, _yours(program, suffix, call | {"target": target}, drawing)
        elif drawing or call or target != "c":
            _fail(
                "golden(text) takes only suffix=, name= and verify=, unless program= says what it computes."
            )
        else:
            text = subject
        _check_arguments(text, drawing)
        path = self._path("" if name is None else str(name), ".txt" if suffix is None else suffix)
        discard(module_record(self._folder).pending_of(path))
        difference = texts.compare(path, text, parsed=path.suffix in texts.PARSED_SUFFIXES)
        if difference and not self._update:
            self._leave_pending(path, text, difference, generator, verify)
        self._confirm(path, text, difference, generator, verify)
        return text

    def _examined(
        self, path: Path, text: str, difference: texts.Difference | None, generator: TextGenerator | None
    ) -> FileOutcome:
        outcome = unexamined(path, text, difference, module_record(self._folder))
        if generator is None:
            return outcome
        from codegen.golden.review import Job, examined

        try:
            return examined(Job(writes=self._update or bool(difference), compare=True), generator, outcome)
        except Error as error:
            _fail(f"{path}: the text does not verify:\n{error}")

    def _confirm(
        self,
        path: Path,
        text: str,
        difference: texts.Difference | None,
        generator: TextGenerator | None,
        verify: Verify | None,
    ) -> None:
        """Verifies a text that is the golden's or is to be, and then writes it."""
        __tracebackhide__ = True
        head = f"refused to update {path}" if difference else f"{path} is the same as before"
        outcome = self._examined(path, text, difference, generator)
        if outcome.judgement and outcome.judgement.verdict == "unsupported":
            pytest.skip(f"the golden cannot be run here, and its file stays as it is: {outcome.objection}")
        if outcome.objection:
            _fail(f"{head}: the text does not verify:\n{outcome.objection}")
        if verify and (reason := _refusal(verify, text)):
            _fail(f"{head}: {reason}")
        assert outcome.proposal
        if difference:
            outcome.proposal.write(path)
            self.written.append(f"{path}\n  {outcome.behaviour}" if outcome.behaviour else str(path))
        elif self._update:
            outcome.proposal.keep_record(path)
        self.confirmed.append(path)

    def _leave_pending(
        self,
        path: Path,
        text: str,
        difference: texts.Difference,
        generator: TextGenerator | None,
        verify: Verify | None,
    ) -> NoReturn:

        __tracebackhide__ = True
        outcome = self._examined(path, text, difference, generator)
        if verify and not outcome.objection:
            own = _verified_apart(verify, text)
            if own.verdict != "pass" or not outcome.judgement:
                outcome = replace(outcome, judgement=own, behaviour=None)
        assert outcome.proposal
        colours = self._item.config.get_terminal_writer().hasmarkup
        lines = list(map(texts.harmless, [f"{path}: {difference}", *outcome.findings, difference.diff]))
        if colours:
            lines[-1] = texts.coloured(lines[-1])
        with contextlib.suppress(Error, OSError):  # a checkout may be read-only
            pending = PendingText.of(text, outcome.judgement, outcome.proposal.record, generator)
            pending.write(outcome.proposal.manifest.pending_of(path))
            lines.append(
                f"to review: exactop golden review {shlex.quote(os.path.relpath(self._folder.parent))}"
            )
        test = "::".join([os.path.relpath(module_of(self._item)), *self._names])
        _fail("\n".join([*lines, f"to mend: pytest {shlex.quote(test)} --update-goldens"]))

    @staticmethod
    def parse(text: str) -> Source:
        """The functions, loop nests, calls and temporaries of C or CUDA text."""
        return structure(text)

    def _path(self, name: str, suffix: str) -> Path:
        if suffix != _escaped(suffix) or not suffix.startswith("."):
            raise Error(f"a golden's suffix is written like '.c', not {suffix!r}.")
        stem = _escaped(".".join([*self._names, *([name] if name else [])]))
        path, count = self._folder / f"{stem}{suffix}", 1
        while path in self.used:
            count += 1
            path = self._folder / f"{stem}.{count}{suffix}"
        self.used.append(path)
        return path


def _check_arguments(text: str, drawing: Mapping[str, Any]) -> None:
    __tracebackhide__ = True
    try:
        text.encode()
    except UnicodeEncodeError as error:
        line = text.count("\n", 0, error.start) + 1
        _fail(f"a golden is UTF-8, which cannot hold the {text[error.start]!a} in line {line} of the text.")
    if drawing:
        from refimpl import check

        own, passed = (inspect.signature(each).parameters.values() for each in (Golden.__call__, check))
        legal = [each.name for each in (*own, *passed) if each.default is not each.empty]
        if unknown := [key for key in drawing if key not in legal]:
            _fail(f"golden takes no {unknown[0]}=. Its options, and check's, are {', '.join(legal)}.")


def _emitted(
    program: object,
    target: str,
    schedule: str | Schedule,
    cpu: str | None,
    standalone: bool,
    drawing: Mapping[str, Any],
) -> tuple[str, str, TextGenerator]:
    """A program's text, its suffix and how it is run."""
    from codegen.golden.generators import OurCompiler
    from codegen.golden.variants import PINNED_CPU, Variant
    from codegen.targets import target_named
    from refimpl.graph import Program

    if not isinstance(program, Program):
        _fail(f"golden takes the text as a str, or a refimpl.Program, not a {type(program).__name__}.")
    suffix = target_named(target, printing=True).suffix
    cpu = cpu or (PINNED_CPU if isinstance(schedule, str) else None)
    variant = Variant(target, schedule, cpu, standalone, Path.cwd())
    return variant.emit(program), suffix, OurCompiler(program, drawing, variant)


def _yours(
    program: object, suffix: str | None, options: dict[str, Any], drawing: Mapping[str, Any]
) -> TextGenerator:
    from codegen.golden.generators import UsersGenerator
    from refimpl.graph import Program

    if not isinstance(program, Program):
        _fail(f"program= must be a refimpl.Program, not a {type(program).__name__}.")
    if suffix is None or Path(f"text{suffix}").suffix not in UsersGenerator.SUFFIXES:
        _fail(
            f"with program=, suffix= says the language: {', '.join(UsersGenerator.SUFFIXES)}, not {suffix!r}."
        )
    if options["target"] == "c":
        del options["target"]
    return UsersGenerator(program, drawing, Path(f"text{suffix}").suffix, options, Path.cwd())


def _refusal(verify: Verify, text: str) -> str:
    """Nothing, if the text verifies."""
    __tracebackhide__ = True
    try:
        answer = verify(text)
    except (AssertionError, Error) as error:
        return f"the text does not verify:\n{str(error) or 'an assertion failed'}"
    if type(answer) is int:
        return f"verify gave {answer}, which may be a status or a truth. Return True or False."
    if answer is None or (answer and not getattr(answer, "returncode", 0)):
        return ""
    return f"the text does not verify:\n{answer}"


def _verified_apart(verify: Verify, text: str) -> Judgement:
    """The test fails anyway, and its diff must not be lost to a text that crashes or hangs."""

    def attempt() -> Judgement:
        try:
            reason = _refusal(verify, text)
        except pytest.skip.Exception as error:
            return Judgement("unsupported", f"unsupported: verify skipped: {error}")
        except BaseException as error:  # as `pytest.fail` raises
            reason = f"verify raised {brief(error)}"
        return Judgement("wrong", f"wrong: {reason}") if reason else Judgement("pass", "")

    return judged_apart(attempt, SECONDS)


def _fail(message: str) -> NoReturn:
    pytest.fail(message, pytrace=False)
