"""What `exactop check` is given to check: models, case folders, and the ops' own cases."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from codegen.harness.cli import options
from refimpl.errors import Error

if TYPE_CHECKING:
    from refimpl.graph import Array, Program

_PROGRAM_NAMES = ("model.onnx", "program.onnxtxt", "program.onnx")


@dataclass(frozen=True)
class Case:
    """A model and its input files. `argument` names it on the command line, and `stem` in a new folder."""

    label: str
    argument: str
    stem: str
    model: Path | Program
    files: Sequence[Path] = ()
    data_set: Path | None = None  # of a case folder, if the files are that

    def load(self, dims: Mapping[str, int]) -> tuple[Program, dict[str, Array]]:
        if isinstance(self.model, Path):
            return options.load_model(self.model, dims, self.files)
        return self.model, {}


def in_path(path: Path, inputs: Sequence[Path]) -> Iterator[Case]:
    from refimpl.oracle.folders import data_sets

    names = str(path), path.resolve().stem
    if not path.is_dir():
        yield Case(str(path), *names, path, inputs)
    elif model := _model_in(path):
        stored = [] if inputs else data_sets(path)
        for folder in stored:
            files = [folder] if any(folder.glob("input_*.pb")) else []
            yield Case(str(folder if len(stored) > 1 else path), *names, model, files, folder)
        if not stored:
            yield Case(str(path), *names, model, inputs or list(path.glob("inputs.npz")))
    elif inside := sorted(each for each in path.iterdir() if _model_in(each)):
        yield from (case for each in inside for case in in_path(each, inputs))
    else:
        raise Error(f"{path} is a folder with no {' or '.join(_PROGRAM_NAMES)}, and no folder with one.")


def _model_in(folder: Path) -> Path | None:
    return next((folder / name for name in _PROGRAM_NAMES if (folder / name).exists()), None)


def of_ops(lists: Sequence[str]) -> Iterator[Case]:
    """The sample programs of the ops in some lists with commas. `all` stands for every op."""
    from refimpl.ops.samples import sample_programs

    for op in dict.fromkeys(op.strip() for each in lists for op in each.split(",")):
        for program in sample_programs(None if op == "all" else op):
            yield Case(program.name, f"--ops={op}", program.name, program)
