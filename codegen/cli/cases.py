"""What `exactop check` is given to check: models, case folders, and the ops' own cases."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from codegen.cli import options
from codegen.golden.walking import refuse_broken, walk
from refimpl.errors import Error

if TYPE_CHECKING:
    from refimpl.graph import Array, Program

_PROGRAM_NAMES = ("model.onnx", "program.onnxtxt", "program.onnx")


@dataclass(frozen=True)
class ModelCase:
    """A model and its input files. `argument` names it on the command line, and `stem` in a new folder."""

    label: str
    argument: str
    stem: str
    model: Path | Program
    files: Sequence[Path] = ()
    data_set: Path | None = None  # of a case folder, if the files are that
    overrides: options.Overrides = field(default_factory=options.Overrides)
    draws: options.Draws | None = None

    def load(self, dims: Mapping[str, int]) -> tuple[Program, dict[str, Array]]:
        if isinstance(self.model, Path):
            return options.load_model(self.model, dims, self.files, self.overrides, self.draws)
        return self.model, {}

    def save(self, parent: Path, program: Program, *sets: Mapping[str, Array]) -> Path:
        """Writes it as a case folder with these sets of inputs, which is as private as its own files."""
        from refimpl.onnx.binding import files_in
        from refimpl.onnx.files import ModelSource
        from refimpl.oracle.folders import case_files, save_case

        sources = [
            *self.files,
            *(path for each in self.files if each.is_dir() for path in files_in(each, "input")),
        ]
        sources += program.source.files if isinstance(program.source, ModelSource) else []
        sources += [program.task.path] if program.task else []
        return save_case(parent, self.stem, case_files(program, *sets), sources)


def in_path(path: Path, inputs: Sequence[Path]) -> list[ModelCase]:
    """A model, a case folder's data sets, or those of every case folder below."""
    if not path.is_dir():
        return [ModelCase(str(path), str(path), Path(os.path.realpath(path)).stem, path, inputs)]
    cases: list[ModelCase] = []
    for folder, entries in walk(path):
        if model := next((folder / name for name in _PROGRAM_NAMES if folder / name in entries), None):
            cases += _in_case_folder(model, inputs)
            entries.clear()
        for entry in entries:
            refuse_broken(entry)
    if not cases:
        raise Error(f"{path} is a folder with no {' or '.join(_PROGRAM_NAMES)}, and no folder with one.")
    return cases


def _in_case_folder(model: Path, inputs: Sequence[Path]) -> Iterator[ModelCase]:
    from refimpl.onnx.binding import files_in
    from refimpl.oracle.folders import data_sets

    folder = model.parent
    names, stored = (str(folder), folder.resolve().stem), [] if inputs else data_sets(folder)
    for data_set in stored:
        files = [data_set] if files_in(data_set, "input") else []
        yield ModelCase(str(data_set if len(stored) > 1 else folder), *names, model, files, data_set)
    if not stored:
        own = [folder / "inputs.npz"] * os.path.lexists(folder / "inputs.npz")
        yield ModelCase(str(folder), *names, model, inputs or own)


def of_ops(lists: Sequence[str]) -> Iterator[ModelCase]:
    """The sample programs of the ops in some lists with commas. `all` stands for every op."""
    from refimpl.ops.samples import sample_programs

    for op in dict.fromkeys(op.strip() for each in lists for op in each.split(",")):
        for program in sample_programs(None if op == "all" else op):
            yield ModelCase(program.name, f"--ops={op}", program.name, program)
