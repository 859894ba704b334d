"""Cases in ONNX's backend-test layout: `model.onnx`, and `test_data_set_N/` with input and output files."""

import hashlib
import re
import tempfile
from collections.abc import Mapping
from pathlib import Path

from onnx import numpy_helper

from refimpl.errors import Error
from refimpl.graph import Array, Program
from refimpl.graph.arguments import checked_inputs
from refimpl.onnx import read_tensor
from refimpl.ops.evaluation import evaluate
from refimpl.oracle.backends import Model
from refimpl.oracle.bounds.propagation import expect
from refimpl.oracle.inputs import Trial, trials
from refimpl.oracle.profiles import as_profile

MODEL = "model.onnx"


def data_sets(folder: Path) -> list[Path]:
    found = (path for path in folder.glob("test_data_set_*") if path.is_dir())
    return sorted(found, key=lambda path: (len(path.name), path.name))


def stored_outputs(data_set: Path, program: Program) -> dict[str, Array] | None:
    """The outputs that a data set expects, if it has a file for each."""
    paths = {value.name: data_set / f"output_{at}.pb" for at, value in enumerate(program.outputs)}
    if not all(path.is_file() for path in paths.values()):
        return None
    return {name: read_tensor(path) for name, path in paths.items()}


def telling_inputs(program: Program, given: Mapping[str, Array], seed: int) -> list[dict[str, Array]]:
    """The ordinary inputs, and each other drawn set on which all correct backends must nearly agree."""
    ordinary, *others = trials(program, given, seed=seed, gentle=True)

    def telling(trial: Trial) -> bool:
        try:
            expected = expect(program, trial.inputs, as_profile("default"), typical=False)
        except Error:  # an index, computed from drawn values, that is out of range
            return False
        return all(each.decided == each.interval.low.size for each in expected.values())

    return [trial.inputs for trial in (ordinary, *filter(telling, others))]


def case_files(program: Program, *sets: Mapping[str, Array]) -> dict[str, bytes]:
    """The content of each file of a case, by its path in the folder. The outputs are the reference's."""
    files = {MODEL: Model.of(program).proto().SerializeToString()}
    for number, inputs in enumerate(sets):
        for kind, arrays in [
            ("input", checked_inputs(program, inputs)),
            ("output", evaluate(program, inputs)),
        ]:
            for at, (name, array) in enumerate(arrays.items()):
                tensor = numpy_helper.from_array(array, name)
                files[f"test_data_set_{number}/{kind}_{at}.pb"] = tensor.SerializeToString()
    return files


def save_case(parent: Path, stem: str, files: Mapping[str, bytes]) -> Path:
    """Writes a whole folder or none. Its name ends in a digest of the files, so it replaces no other case."""
    digest = hashlib.sha256(b"".join(hashlib.sha256(data).digest() for data in files.values())).hexdigest()
    folder = parent / f"{re.sub(r'[^A-Za-z0-9_]+', '_', stem)[:60]}-{digest[:8]}"
    try:
        parent.mkdir(parents=True, exist_ok=True)
        if not folder.exists():
            with tempfile.TemporaryDirectory(dir=parent, prefix=".") as scratch:
                for name, data in files.items():
                    (path := Path(scratch, "case", name)).parent.mkdir(parents=True, exist_ok=True)
                    path.write_bytes(data)
                Path(scratch, "case").rename(folder)
    except OSError as error:
        raise Error(f"cannot write {folder}: {error.strerror}.") from None
    return folder
