"""A runtime in any language, as a command that reads and writes files."""

import re
import shlex
import shutil
import signal
import subprocess
import tempfile
from pathlib import Path

import numpy as np

from refimpl.errors import Error, Unsupported
from refimpl.graph import Array
from refimpl.onnx import read_tensor
from refimpl.oracle.backends.protocol import Crashed, Model, ModelRunner, Run

UNSUPPORTED = 77  # the exit status by which a command refuses a model
_FIELD = re.compile(r"\{(model|inputs|outputs)\}")
_KEPT = 2000  # how many bytes from the end of a process's messages a report shows


def ending(status: int) -> str:
    """How a process ended."""
    if status >= 0:
        return f"exited with status {status}"
    return f"was killed by signal {-status} ({signal.strsignal(-status)})"


def last_words(messages: bytes) -> str:
    """The end of what a process wrote, to follow a sentence."""
    lines = messages[-_KEPT:].decode(errors="replace").strip().splitlines()
    return "".join(f"\n  | {line}" for line in lines)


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
        def run(*arrays: Array) -> list[Array]:
            with tempfile.TemporaryDirectory(prefix="exactop-") as folder:
                return self._run(model, arrays, Path(folder))

        return run

    def _run(self, model: Model, arrays: tuple[Array, ...], folder: Path) -> list[Array]:
        paths = {"model": folder / "model.onnx", "inputs": folder / "inputs", "outputs": folder / "outputs"}
        if isinstance(model.content, Path):
            paths["model"] = model.content.absolute()
        else:
            paths["model"].write_bytes(model.content.SerializeToString())
        paths["inputs"].mkdir()
        paths["outputs"].mkdir()
        for at, array in enumerate(arrays):
            np.save(paths["inputs"] / f"input_{at}.npy", array)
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
            return [read_tensor(paths["outputs"] / f"output_{at}.npy") for at in range(len(model.outputs))]
        except Error as error:
            raise Crashed(f"{words[0]} exited with status 0, but {error}{said}") from None
