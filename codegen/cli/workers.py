"""The options that choose other backends, and the worker process in which each one runs."""

from __future__ import annotations

import json
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

import codegen
from codegen.cli import options
from refimpl.errors import Error, Unsupported

if TYPE_CHECKING:
    from refimpl.graph import Program
    from refimpl.oracle.backends import Worker


def _settings(context: click.Context, parameter: click.Parameter, given: Sequence[str]) -> dict[str, Any]:
    settings = {}
    for each in given:
        key, equals, text = each.partition("=")
        if not key or not equals:
            raise click.BadParameter(f"write a key and a value, as in threads=2, not {each!r}.")
        try:
            settings[key] = json.loads(text)
        except ValueError:
            settings[key] = text
    return settings


backend_options = click.option(
    "--backend-option",
    "settings",
    multiple=True,
    metavar="KEY=VALUE",
    callback=_settings,
    help="An option for each backend. The value is JSON, or else text.",
)
commands = click.option(
    "--command",
    "commands",
    multiple=True,
    metavar="'PROGRAM {model} {inputs} {outputs}'",
    help="A runtime that reads input_N.npy and writes output_N.npy. Exit status 77 means unsupported.",
)


@dataclass(frozen=True)
class Own(options.Tuning):
    """One of the compiler's targets, in a form that can be sent to a worker."""

    name: str = field(kw_only=True)

    def profile(self, program: Program) -> str:
        """That of its kernel, which depends on the schedule."""
        from codegen.harness.backends import Compiled

        backend = Compiled(self.name)
        with suppress(Error):  # `prepare` reports it
            backend = replace(backend, schedule=self.steps(program, self.name), cpu=self.cpu)
        return backend.profile(program)

    @property
    def keeps_sizes(self) -> bool:
        """A user's schedule is written for the loops of one program."""
        from codegen.schedules import is_built_in

        return not is_built_in(self.schedule)

    def prepare(self, program: Program) -> Any:
        return self.backend(self.name, program).prepare(program)


class UnderEmulation:
    """A backend for a worker, in which it is loaded and run inside `codegen.emulate()`."""

    def __init__(self, name: str, settings: Mapping[str, Any]) -> None:
        self._name, self._settings = name, settings

    @cached_property
    def _backend(self) -> Any:
        from refimpl.oracle.backends import resolve

        self._block = codegen.emulate()  # it lasts as long as the process
        self._driver = self._block.__enter__()
        return resolve(self._name, self._settings)

    def __getattr__(self, trait: str) -> Any:
        if trait not in ("profile", "fixed", "keeps_sizes", "versions"):
            raise AttributeError(trait)
        return getattr(self._backend, trait)

    def prepare(self, program: Program) -> Any:
        function = self._backend.prepare(program)

        def run(*arrays: Any) -> Any:
            results = function(*arrays)
            if not self._driver.launches:
                raise Unsupported(
                    "it launched no Triton kernel, so nothing was emulated. If it tests a tensor's "
                    "`device` to choose its path, let it test `is_cuda`."
                )
            return results

        return run


@dataclass(frozen=True)
class Choice:
    """A backend as the command line chose it. `words` choose it again."""

    label: str
    backend: Any
    words: Sequence[str]
    settings: Mapping[str, Any] = field(default_factory=dict)

    def start(self, seconds: float) -> Worker:
        from refimpl.oracle.backends import Worker

        return Worker(self.backend, self.settings, timeout=seconds, echo=True)

    def emulated(self) -> Choice:
        if not isinstance(self.backend, str):
            raise Error("--emulate is for Triton kernels. Name yours, as in --backend solution.py:ModelNew.")
        backend = UnderEmulation(self.backend, self.settings)
        return Choice(f"{self.label} (emulated)", backend, [*self.words, "--emulate"])

    @property
    def lacks_a_gpu(self) -> bool:
        """Whether it is a file that imports Triton, and is to get the CPU's tensors."""
        file = Path(self.backend.rpartition(":")[0] if isinstance(self.backend, str) else "")
        if file.suffix != ".py" or not file.is_file() or ":" in str(self.settings.get("arrays")):
            return False
        text = file.read_bytes()
        return bool(re.search(rb"(?m)^\s*(import|from)\b.*\btriton\b", text)) and b"emulate(" not in text


def choices(
    names: Sequence[str], templates: Sequence[str], settings: Mapping[str, Any], tuning: options.Tuning
) -> list[Choice]:
    from codegen.targets import TARGETS
    from refimpl.oracle.backends import Command

    if settings and not names:
        raise Error("--backend-option needs a --backend. Put a command's options in the command.")
    shared = [f"--backend-option={key}={_text(setting)}" for key, setting in settings.items()]
    return [
        Choice(name, Own(name=name, **vars(tuning)), ["--backend", name, *tuning.words, *shared], settings)
        if name in TARGETS
        else Choice(name, name, ["--backend", name, *shared], settings)
        for name in names
    ] + [Choice(template, Command(template), ["--command", template]) for template in templates]


def _text(setting: Any) -> str:
    """What `_settings` reads as this setting."""
    plain = isinstance(setting, str) and setting.isidentifier()
    return (
        setting
        if plain and setting not in ("true", "false", "null", "NaN", "Infinity")
        else json.dumps(setting)
    )
