"""A runtime in any language, as a command that reads and writes files."""

import re
import shlex
import shutil
import subprocess
import tempfile
from pathlib import Path

import numpy as np

from refimpl.errors import Crashed, Error, Unsupported
from refimpl.graph import Array
from refimpl.graph.dtypes import NARROW, RAW_BYTES, as_saved
from refimpl.onnx import read_tensor
from refimpl.onnx.binding import files_in
from refimpl.onnx.files import read_model
from refimpl.oracle.backends.protocol import Model, ModelRunner, Run
from refimpl.processes import ending, last_words

UNSUPPORTED = 77  # the exit status by which a command refuses a model
_FIELD = re.compile(r"\{(model|inputs|outputs)\}")
_OUTPUT = re.compile(r"output_[0-9]+\.npy")


def _numbering(model: Model) -> tuple[list[str], list[str]]:
    """The names of the inputs and outputs by their files' numbers, which follow the model that is run.

    A candidate may list them in another order than the program, and a model may list an output twice.
    """
    inputs, outputs = ([value.name for value in values] for values in (model.inputs, model.outputs))
    try:
        graph = (read_model(model.content)[0] if isinstance(model.content, Path) else model.content).graph
    except Error:  # a candidate in the runtime's own format
        return inputs, outputs
    takes, gives = [info.name for info in graph.input], [info.name for info in graph.output]
    return (
        sorted(inputs, key=takes.index) if set(inputs) <= set(takes) else inputs,
        gives if set(outputs) <= set(gives) else outputs,
    )


def _savable(array: Array) -> Array:
    """Any reader of .npy files takes raw bytes, and the model says which narrow type they have."""
    return np.asarray(array.view(RAW_BYTES) if array.dtype in NARROW else array, order="C")


class Command(ModelRunner):
    """Runs `myrt {model} {inputs} {outputs}`, split as a shell would split it but run by none.

    `{inputs}` is a folder of `input_0.npy` and so on, and `{outputs}` an empty one for `output_0.npy`.
    """

    def __init__(self, template: str) -> None:
        try:
            self.words = shlex.split(template)
        except ValueError as error:
            raise Error(f"cannot split the command {template!r} into words: {error}.") from None
        if "{outputs}" not in template:
            raise Error(
                f"the command {template!r} needs {{outputs}}, as in 'myrt {{model}} {{inputs}} {{outputs}}'."
            )
        if not shutil.which(self.words[0]):
            raise Error(f"the command starts with {self.words[0]!r}, but there is no such executable.")

    def load(self, model: Model) -> Run:
        inputs, outputs = _numbering(model)

        def run(*arrays: Array) -> list[Array]:
            feed = model.feed(arrays)
            with tempfile.TemporaryDirectory(prefix="exactop-") as folder:
                results = self._run(model, [feed[name] for name in inputs], len(outputs), Path(folder))
            return [as_saved(results[outputs.index(y.name)], y.dtype) for y in model.outputs] + results[
                len(outputs) :
            ]

        return run

    def _run(self, model: Model, arrays: list[Array], count: int, folder: Path) -> list[Array]:
        paths = {"model": folder / "model.onnx", "inputs": folder / "inputs", "outputs": folder / "outputs"}
        if isinstance(model.content, Path):
            paths["model"] = model.content.absolute()
        else:
            paths["model"].write_bytes(model.content.SerializeToString())
        paths["inputs"].mkdir()
        paths["outputs"].mkdir()
        for at, array in enumerate(arrays):
            np.save(paths["inputs"] / f"input_{at}.npy", _savable(array))
        words = [_FIELD.sub(lambda field: str(paths[field[1]]), word) for word in self.words]
        done = subprocess.run(
            words, stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE
        )
        said = last_words(done.stderr)
        if done.returncode == UNSUPPORTED:
            raise Unsupported(f"{words[0]} refuses it{said}")
        if done.returncode:
            raise Crashed(f"{words[0]} {ending(done.returncode)}{said}")
        try:
            files = [paths["outputs"] / f"output_{at}.npy" for at in range(count)]
            written = files_in(paths["outputs"], "output")
            files += [path for path in written if path not in files and _OUTPUT.fullmatch(path.name)]
            return list(map(read_tensor, files))  # too many is a wrong result, as from any backend
        except Error as error:
            raise Crashed(f"{words[0]} exited with status 0, but {error}{said}") from None
