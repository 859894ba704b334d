"""Finding a compiler, and running it through the build cache."""

import os
import shlex
import shutil
import subprocess
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import date
from pathlib import Path

from codegen.runtime import cache, host
from refimpl.errors import Error

_MESSAGE_LINES = 40


class BuildError(Error):
    """The compiler ran, and refused the text."""


@dataclass(frozen=True)
class Compiler:
    command: tuple[str, ...]
    stamp: tuple[object, ...]  # changes when the compiler does, and is known without running it

    def __str__(self) -> str:
        return shlex.join(self.command)

    def key(self, files: Mapping[str, str], arguments: Sequence[str]) -> object:
        """All that decides what a build gives."""
        return self.command, self.stamp, host.identity(), sorted(files.items()), list(arguments)

    def run(self, folder: Path, files: Mapping[str, str], arguments: Sequence[str]) -> tuple[bytes, str]:
        """Writes the files to the folder and compiles there. Gives the output file and the messages."""
        for name, text in files.items():
            (folder / name).write_text(text, encoding="utf-8", errors="replace")
        try:
            done = subprocess.run(
                [*self.command, *arguments, "-o", "output"],
                cwd=folder,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                encoding="utf-8",
                errors="replace",
            )
        except OSError as error:
            raise Error(f"cannot run the compiler {self}: {error}.") from None
        if done.returncode < 0:
            raise Error(f"the compiler {self} was ended by signal {-done.returncode}.")
        if done.returncode or not (folder / "output").exists():
            message = "\n".join(done.stdout.splitlines()[:_MESSAGE_LINES])
            raise BuildError(f"{self} cannot compile the text (exit status {done.returncode}):\n{message}")
        return (folder / "output").read_bytes(), done.stdout

    def build(self, files: Mapping[str, str], arguments: Sequence[str]) -> Path:
        """The cached output file. `arguments` are the flags, and the names of the files to compile."""
        return cache.fetch(self.key(files, arguments), lambda folder: self.run(folder, files, arguments)[0])

    def accepts(self, files: Mapping[str, str], arguments: Sequence[str]) -> bool:
        """Whether this builds. A no is cached only for the day, as the user may install what is missing."""

        def attempt(folder: Path) -> bytes:
            try:
                self.run(folder, files, arguments)
            except BuildError:
                return b"no"
            return b"yes"

        key = self.key(files, arguments)
        answers = (cache.fetch(("accepts", key, day), attempt) for day in (None, date.today()))
        return any(cache.content(answer) == b"yes" for answer in answers)


def find(what: str, variable: str, usual: Sequence[str], advice: str) -> Compiler:
    """The compiler that the environment variable names, or else the first of the usual ones."""
    setting = os.environ.get(variable, "").strip()
    try:
        commands = [shlex.split(setting)] if setting else [[name] for name in usual]
    except ValueError as error:
        raise Error(f"{variable} is {setting!r}, which is not a command: {error}.") from None
    for name, *rest in commands:
        if program := shutil.which(name):
            programs = [program, *filter(None, map(shutil.which, rest))]  # as in "ccache gcc"
            stamp = tuple((status.st_size, status.st_mtime_ns) for status in map(os.stat, programs))
            return Compiler((os.path.abspath(program), *rest), stamp)
    where = f"{variable} is {setting!r}, which is not a program" if setting else f"no {usual[0]} is on PATH"
    raise Error(f"{what} is missing: {where}. {advice}, or set {variable} to the one you have.")


def c_compiler() -> Compiler:
    advice = "Install gcc or clang (`apt install gcc`, `dnf install gcc`)"
    return find("the C compiler", "CC", ("cc", "gcc", "clang"), advice)


def cxx_compiler() -> Compiler:
    advice = "Install g++ or clang++ (`apt install g++`, `dnf install gcc-c++`)"
    return find("the C++ compiler", "CXX", ("g++", "c++", "clang++"), advice)  # g++ lets us check more
