"""Reads the examples of the README and the docs, and runs them. docs/contributing.md has the conventions."""

import contextlib
import doctest
import io
import os
import re
import shlex
import subprocess
import sys
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import onnx
import pytest
from click.testing import CliRunner

from codegen.cli import main
from refimpl import processes
from refimpl.oracle.backends import worker

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
NEEDS = ("gpu", "download", "minutes", "cluster", "terminal")

_FENCE = re.compile(r"^```(\w*) ?(.*)\n((?s:.*?))^```$(?:\n+```text\n((?s:.*?))^```$)?", re.M)
_OPERATORS = {"|", "&&", "||", ";", "&"}
_PROGRAMS = ("exactop", "pytest", "cd", "sed", "cat", "less", "cp", "mv", "mkdir", "echo", "printf")
_SHORT_RUNS = {
    "fuzz": ["--cases", "2", "--jobs", "1"],
    "tune": ["--seconds", "0.01"],
    "bench": ["--seconds", "0.01"],
}
_MODEL = """<ir_version: 10, opset_import: ["": 21]>
net (float[batch, 4] x) => (float[batch, 4] y) <float[4] bias = {1, 2, 3, 4}> { y = Add (x, bias) }
"""


@dataclass(frozen=True)
class Block:
    language: str
    mark: str
    code: str
    output: str

    @property
    def file(self):
        named = re.match(r"(?:#|//) ([\w/]+\.\w+)\n", self.code)
        return named and named[1]

    @property
    def runs(self):
        return not self.mark and bool(self.file or self.language in ("python", "sh"))

    @property
    def commands(self):
        lines = self.code.replace("\\\n", "").splitlines() if self.language == "sh" else []
        return [line for line in lines if shlex.split(line, comments=True)]


def blocks(page):
    return [Block(*found) for found in _FENCE.findall(page.read_text("utf-8"))]


# What a page takes its reader to have. Each is made when a command first names it.
_READERS_FILES = {
    "model.onnx": lambda path: onnx.save(onnx.parser.parse_model(_MODEL), path),
    "optimised.onnx": lambda path: onnx.save(onnx.parser.parse_model(_MODEL), path),
    "x.npz": lambda path: np.savez(path, x=np.ones((1, 4), "float32")),
    "x.bin": lambda path: np.ones((1, 4), "float32").tofile(path),
}


def is_local(line):
    """Whether a command stays in its folder. One that installs, downloads or benchmarks is never run."""
    words = shlex.split(line, comments=True)
    starts = [words[at:] for at in range(len(words)) if at == 0 or words[at - 1] in _OPERATORS]
    return all(
        first in _PROGRAMS or (first == "make" and "-C" in rest) or first.endswith("/run")
        for first, *rest in starts
    )


def _pytest(words):
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        os.environ["PYTEST_DISABLE_PLUGIN_AUTOLOAD"] = "1"
        status = pytest.main([*words, "-p", "pytest_exactop", "-p", "no:faulthandler", "--capture=sys"])
    return int(status), printed.getvalue()


def _command(line):
    """Gives what it prints. `exactop` and `pytest` use this interpreter, as a new one is slow to start."""
    words = [os.path.expanduser(word) for word in shlex.split(line, comments=True)]
    for name in _READERS_FILES.keys() & words:
        if not Path(name).exists():
            _READERS_FILES[name](Path(name))
    typed = ""
    if words[0] == "echo" and words[2:4] == ["|", "exactop"]:
        typed, words = words[1] + "\n", words[3:]
    first, *rest = words[:-2] if words[-2:] in (["|", "less"], ["<", "/dev/null"]) else words
    if {*_OPERATORS, "<", ">"}.intersection(rest) or first not in ("cd", "exactop", "pytest"):
        path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
        done = subprocess.run(
            ["bash", "-eo", "pipefail", "-c", line],
            env={**os.environ, "PATH": path, "PYTHONPATH": str(ROOT)},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=600,
        )
        status, printed = done.returncode, done.stdout + done.stderr
    elif first == "cd":
        os.chdir(*rest)
        status, printed = 0, ""
    elif first == "pytest":
        status, printed = processes.isolated(partial(_pytest, rest), 600)
    else:
        rest += _SHORT_RUNS.get(rest[0], [])
        result = CliRunner().invoke(main, rest, input=typed, catch_exceptions=False)
        status, printed = result.exit_code, result.output
    promised = re.search(r"#.*\bexits with (\d+)", line)
    assert status == int(promised[1] if promised else 0), f"{line}\n{printed}"
    return printed


def _forked(serve):
    return lambda descriptor, log: processes._Fork(partial(serve, descriptor), descriptor, log)


def run(examples, folder, monkeypatch, capsys):
    """Runs the blocks in order."""
    examples = [block for block in examples if block.runs]
    others = [line for block in examples for line in block.commands if not is_local(line)]
    assert not others, "mark these blocks with needs="
    monkeypatch.chdir(folder)
    monkeypatch.setenv("HOME", str(folder))
    monkeypatch.setattr(sys, "dont_write_bytecode", True)  # a module may be edited within its first second
    monkeypatch.setattr(worker, "interpreter", _forked)
    monkeypatch.setattr(worker, "end_with_parent", lambda: None)
    scope = {"__name__": "example"}
    for at, block in enumerate(examples):
        printed = ""
        if block.file:
            Path(block.file).parent.mkdir(parents=True, exist_ok=True)
            Path(block.file).write_text(block.code, "utf-8")
        elif block.language == "python":
            file = Path(f"example_{at}.py").resolve()
            file.write_text(block.code, "utf-8")  # Triton reads a kernel's source
            exec(compile(block.code, str(file), "exec"), scope)
            printed = capsys.readouterr().out
        else:
            printed = "".join(map(_command, block.commands))
        if block.output:
            shown, got = re.sub(r"\s*\.\.\.\s*", "...", block.output.strip()), printed.strip()
            assert doctest.OutputChecker().check_output(shown, got, doctest.ELLIPSIS), f"it prints:\n{got}"
