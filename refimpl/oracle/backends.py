"""Backends: the things that are judged. Named ones register in the entry-point group `exactop.backends`."""

from collections.abc import Callable
from dataclasses import dataclass
from importlib.metadata import entry_points
from typing import Any, Protocol, runtime_checkable

from refimpl.errors import Error
from refimpl.graph import Array, Program
from refimpl.ops.evaluation import evaluate

GROUP = "exactop.backends"


@runtime_checkable
class Backend(Protocol):
    """It may also have a `profile`, which is "default" otherwise."""

    def prepare(self, program: Program) -> Callable[..., Any]:
        """A function from the inputs, in order, to one array or a tuple. It may raise `Unsupported`."""


class Reference:
    """The exact reference, as a backend."""

    profile = "strict"

    def prepare(self, program: Program) -> Callable[..., Any]:
        names = [value.name for value in program.inputs]

        def run(*arrays: Array) -> Array | tuple[Array, ...]:
            if len(arrays) != len(names):
                raise Error(f"program {program.name!r} takes {len(names)} input(s), not {len(arrays)}.")
            results = tuple(evaluate(program, dict(zip(names, arrays, strict=True))).values())
            return results[0] if len(results) == 1 else results

        return run


@dataclass(frozen=True)
class _Function:
    function: Callable[..., Any]
    profile: Any

    def prepare(self, program: Program) -> Callable[..., Any]:
        return self.function


def resolve(backend: Any) -> Backend:
    """The backend that a name, a function on arrays, a class or a backend stands for."""
    if isinstance(backend, str):
        registered = entry_points(group=GROUP)
        if backend not in registered.names:
            legal = ", ".join(map(repr, sorted(registered.names)))
            raise Error(f"there is no backend named {backend!r}. Use one of {legal}.")
        backend = registered[backend].load()
    if isinstance(backend, Backend):
        return backend() if isinstance(backend, type) else backend
    if not callable(backend):
        raise Error(
            f"a backend is a function on arrays, an object with prepare(program), or a name, "
            f"not a {type(backend).__name__}."
        )
    return _Function(backend, getattr(backend, "profile", None))
