"""Other libraries' tensors, for the backends that take and give those."""

import contextlib
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from refimpl.errors import Error, Unsupported
from refimpl.graph import Array, Program
from refimpl.graph.dtypes import as_dtype
from refimpl.oracle.backends.protocol import Backend, Run, library, results_of

_BFLOAT16 = as_dtype("bfloat16")


@dataclass(frozen=True)
class Tensors:
    """How arrays get into a library, and the context in which it runs a program."""

    versions: dict[str, str]
    put: Callable[[Array], Any]
    context: Callable[[Program], contextlib.AbstractContextManager[Any]]

    def wrap(self, function: Run, program: Program) -> Run:
        def run(*arrays: Array) -> list[Any]:
            with self.context(program):
                return results_of(function(*map(self.put, arrays)))

        return run


def torch_tensors(device: str = "cpu") -> Tensors:
    torch = library("torch", "torch")
    try:
        place = torch.device(device)
    except RuntimeError as error:
        raise Error(f"{device!r} is not one of PyTorch's devices: {error}") from None

    def put(array: Array) -> Any:
        array = np.require(array, requirements=["C", "W"])
        if array.dtype == _BFLOAT16:
            return torch.from_numpy(array.view(np.int16)).view(torch.bfloat16).to(place)
        return torch.from_numpy(array).to(place)

    def context(program: Program) -> Any:
        try:
            torch.empty(0, device=place)
        except (AssertionError, ImportError, RuntimeError) as error:
            raise Unsupported(f"PyTorch cannot use the device {device!r} here: {error}") from None
        return torch.no_grad()

    return Tensors({"torch": str(torch.__version__)}, put, context)


def _jax_tensors() -> Tensors:
    jax = library("jax", "jax")

    def context(program: Program) -> Any:
        """Left to itself, JAX narrows 64-bit arrays."""
        wide = any(value.dtype.itemsize == 8 for value in (*program.inputs, *program.outputs))
        return jax.enable_x64(True) if wide else contextlib.nullcontext()

    return Tensors({"jax": jax.__version__}, jax.numpy.asarray, context)


class WithTensors:
    """A backend whose functions take and give the tensors that `arrays` names."""

    def __init__(self, backend: Backend, arrays: str) -> None:
        name, _, device = str(arrays).partition(":")
        if name != "torch" and arrays != "jax":
            raise Error(f"arrays must be 'numpy', 'torch', 'torch:DEVICE' or 'jax', not {arrays!r}.")
        self._backend = backend
        self._tensors = torch_tensors(device or "cpu") if name == "torch" else _jax_tensors()
        self.profile = getattr(backend, "profile", None)
        self.fixed = getattr(backend, "fixed", False)
        self.versions = {**getattr(backend, "versions", {}), **self._tensors.versions}

    def prepare(self, program: Program) -> Run:
        return self._tensors.wrap(self._backend.prepare(program), program)
