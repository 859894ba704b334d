"""Cases in ONNX's backend-test layout: `model.onnx`, and `test_data_set_N/` with input and output files."""

import hashlib
import os
import re
import stat
import tempfile
from collections.abc import Iterable, Mapping
from pathlib import Path

from onnx import numpy_helper

from refimpl.errors import Error
from refimpl.files import listing
from refimpl.graph import Array, Program
from refimpl.graph.arguments import checked_input
from refimpl.graph.dtypes import as_saved
from refimpl.onnx.binding import read_outputs
from refimpl.onnx.partial import PartialProgram
from refimpl.ops.evaluation import evaluate
from refimpl.ops.records import Range
from refimpl.oracle.backends import Model
from refimpl.oracle.bounds.propagation import expect, is_deep
from refimpl.oracle.inputs import Trial, trials
from refimpl.oracle.profiles import as_profile

MODEL = "model.onnx"


def data_sets(folder: Path) -> list[Path]:
    """With any broken link, so that reading it fails."""
    return [path for path in listing(folder) if path.name.startswith("test_data_set_") and not path.is_file()]


def stored_outputs(data_set: Path, program: Program) -> dict[str, Array]:
    """The outputs that a data set expects. It may lack some."""
    found = read_outputs(data_set, [info.name for info in Model.of(program).proto().graph.output])
    return found | {y.name: as_saved(found[y.name], y.dtype) for y in program.outputs if y.name in found}


def telling_inputs(
    program: Program, given: Mapping[str, Array], seed: int, ranges: Mapping[str, Range] | None = None
) -> list[dict[str, Array]]:
    """The ordinary inputs, and each other drawn set on which all correct backends must nearly agree."""
    drawn = trials(program, given, ranges, seed, gentle=True)
    ordinary, others = next(drawn), () if is_deep(program) else drawn

    def telling(trial: Trial) -> bool:
        try:
            expected = expect(program, trial.inputs, as_profile("default"), typical=False)
        except Error:  # an index, computed from drawn values, that is out of range
            return False
        return all(each.decided == each.interval.low.size for each in expected.values())

    return [trial.inputs for trial in (ordinary, *filter(telling, others))]


def case_files(program: Program, *sets: Mapping[str, Array]) -> dict[str, bytes]:
    """The content of each file of a case, by its path in the folder. The outputs are the reference's."""
    model = Model.of(program).proto()
    files = {MODEL: model.SerializeToString()}
    for number, inputs in enumerate(sets):
        results = {} if isinstance(program, PartialProgram) else evaluate(program, inputs)
        for kind, arrays in [
            ("input", [(x.name, checked_input(program, x, inputs[x.name])) for x in program.inputs]),
            ("output", [(info.name, results[info.name]) for info in model.graph.output if results]),
        ]:
            for at, (name, array) in enumerate(arrays):
                tensor = numpy_helper.from_array(array, name)
                files[f"test_data_set_{number}/{kind}_{at}.pb"] = tensor.SerializeToString()
    return files


def save_case(parent: Path, stem: str, files: Mapping[str, bytes], sources: Iterable[Path] = ()) -> Path:
    """Writes a whole folder or none, and replaces nothing. Its name ends in a digest of the files.

    `sources` are the files that it was made from. Those who may not read one of them may not enter it.
    """
    digest = hashlib.sha256(b"".join(hashlib.sha256(data).digest() for data in files.values())).hexdigest()
    name = f"{re.sub(r'[^A-Za-z0-9_]+', '_', stem)[:60]}-{digest[:8]}"
    folder, copies = parent / name, 1
    try:
        while os.path.lexists(folder) and not _holds(folder, files):  # the user has edited that one
            copies += 1
            folder = parent / f"{name}-{copies}"
        parent.mkdir(parents=True, exist_ok=True)
        if not folder.exists():
            with tempfile.TemporaryDirectory(dir=parent, prefix=".") as scratch:
                draft = Path(scratch, "case")
                for file, data in files.items():
                    (draft / file).parent.mkdir(parents=True, exist_ok=True)
                    (draft / file).write_bytes(data)
                for source in sources:
                    _restrict(draft, source)
                draft.rename(folder)
    except OSError as error:
        raise Error(f"cannot write {folder}: {error.strerror}.") from None
    return folder


def _holds(folder: Path, files: Mapping[str, bytes]) -> bool:
    return all((folder / name).is_file() and (folder / name).read_bytes() == files[name] for name in files)


def _restrict(folder: Path, source: Path) -> None:
    ours, theirs = folder.stat(), source.stat()
    if not theirs.st_mode & stat.S_IROTH:
        shared = theirs.st_mode & stat.S_IRGRP and theirs.st_gid == ours.st_gid
        folder.chmod(stat.S_IMODE(ours.st_mode) & ~(0o007 if shared else 0o077))
