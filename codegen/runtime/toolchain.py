"""Finding a compiler, and running it through the build cache."""

import json
import os
import shlex
import shutil
import subprocess
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from datetime import date
from pathlib import Path

from codegen.runtime import cache, dependencies, host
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
        """All that decides what a build gives, but for the other files that the compiler reads."""
        setting = self.command, self.stamp, host.identity(), dependencies.environment()
        return setting, sorted(files.items()), list(arguments)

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

    def build(
        self,
        files: Mapping[str, str],
        arguments: Sequence[str],
        pack: Callable[[bytes, str], bytes] = lambda output, messages: output,
    ) -> Path:
        """The cached output file. `arguments` are the flags, and the name of the one file to compile.

        A build has two entries: its output, and a record of that output's key and of what the compiler read.
        """
        key = "record", self.key(files, arguments)
        if record := cache.find(key):
            output_key, stamps = json.loads(cache.content(record))
            if dependencies.unchanged(stamps) and (found := cache.find(output_key)):
                return found
        outputs = []

        def make(folder: Path) -> bytes:
            started = time.time_ns()
            output = pack(*self.run(folder, files, [*dependencies.FLAGS, *arguments]))
            outputs.append(cache.keep(output))
            options = [*self.command[1:], *(each for each in arguments if each.startswith("-"))]
            return json.dumps([cache.key_of(output), dependencies.stamps(folder, options, started)]).encode()

        cache.store(key, make)
        return outputs[0]

    def accepts(self, files: Mapping[str, str], arguments: Sequence[str]) -> bool:
        """Whether this builds. A no is cached only for the day, as the user may install what is missing."""
        refusal = "refused", self.key(files, arguments), date.today()
        if cache.find(refusal):
            return False
        try:
            self.build(files, arguments)
        except BuildError:
            cache.store(refusal, lambda folder: b"")
            return False
        return True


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
