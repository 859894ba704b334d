"""Cases in ONNX's backend-test layout: `model.onnx`, and `test_data_set_N/` with `input_N.pb` and `output_N.pb`."""

import hashlib
import re
import tempfile
from collections.abc import Mapping
from pathlib import Path

from onnx import numpy_helper

from refimpl.errors import Error
from refimpl.graph import Array, Program
from refimpl.ops.evaluation import evaluate
from refimpl.oracle.backends import Model

MODEL = "model.onnx"


def data_sets(folder: Path) -> list[Path]:
    found = (path for path in folder.glob("test_data_set_*") if path.is_dir())
    return sorted(found, key=lambda path: (len(path.name), path.name))


def case_files(program: Program, inputs: Mapping[str, Array]) -> dict[str, bytes]:
    """The content of each file of a case, by its path in the folder. The outputs are the reference's."""
    files = {MODEL: Model.of(program).proto().SerializeToString()}
    for kind, arrays in [("input", program.accept(inputs)), ("output", evaluate(program, inputs))]:
        for at, (name, array) in enumerate(arrays.items()):
            files[f"test_data_set_0/{kind}_{at}.pb"] = numpy_helper.from_array(
                array, name
            ).SerializeToString()
    return files


def save_case(parent: Path, stem: str, files: Mapping[str, bytes]) -> Path:
    """Writes a whole folder or none. Its name ends in a digest of the files, so no other case is overwritten."""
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
