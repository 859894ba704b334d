"""From whatever stands for a backend, and its options, to the backend."""

import dataclasses
import functools
import inspect
import os
import pkgutil
import runpy
import sys
from collections import ChainMap
from collections.abc import Callable, Mapping
from importlib.metadata import entry_points
from typing import Any

from refimpl.errors import Error, brief
from refimpl.graph import Program
from refimpl.oracle.backends.protocol import Backend, Run
from refimpl.oracle.backends.solutions import Solution
from refimpl.oracle.backends.tensors import WithTensors

GROUP = "exactop.backends"
# The script of a saved failure names its backend by where the class was when it was saved.
_MOVED = {"codegen.harness.cli.workers:Own": "codegen.cli.workers:Own"}


@dataclasses.dataclass(frozen=True)
class _FixedBackend:
    function: Run
    profile: Any
    keeps_sizes: bool  # it is a kernel that was built for one program's sizes
    fixed = True  # it computes one program, whichever it is prepared for

    def prepare(self, program: Program) -> Run:
        return self.function


def resolve(backend: Any, options: Mapping[str, Any] | None = None) -> Backend:
    """The backend for a function on arrays, a class, a backend, an `onnx.backend`, or the name of one.

    A name is an entry point's, `module:object`, a dotted module or `file.py:object`. The options are keyword
    arguments of the function or the class, or fields of a dataclass. One more, `arrays`, names the library
    whose tensors the backend takes. A subclass of `nn.Module` is a solution to a task file.
    """
    found = _named(_MOVED.get(backend, backend)) if isinstance(backend, str) else backend
    settings = dict(options or {})
    module = sys.modules["torch"].nn.Module if "torch" in sys.modules else ()
    is_class = isinstance(found, type) and issubclass(found, module)
    usual = "torch" if is_class or isinstance(found, module) else "numpy"
    arrays = settings.pop("arrays", None) or getattr(found, "arrays", usual)
    if is_class:
        _check(lambda: None, settings)
        return WithTensors(Solution(found, str(arrays).partition(":")[2] or "cpu"), arrays)
    built = _built(found, settings)
    return built if arrays == "numpy" else WithTensors(built, arrays)


def _named(name: str) -> Any:
    """A module that one of our own entry points names may offer `more_backends`, as the compiler's does."""
    registered = entry_points(group=GROUP)
    if name not in registered.names and "." not in name and ":" not in name:
        ours = {each.module for each in registered if each.dist and each.dist.name == "exactop"}
        modules = map(pkgutil.resolve_name, ours)
        tables = [each.more_backends() for each in modules if hasattr(each, "more_backends")]
        if name in (more := ChainMap(*tables)):
            return more[name]
        legal = ", ".join(map(repr, sorted({*registered.names, *more})))
        raise Error(f"there is no backend named {name!r}. Use one of {legal}, or module:object.")
    try:
        if name in registered.names:
            return registered[name].load()
        file, _, attribute = name.rpartition(":")
        folder = os.path.dirname(os.path.abspath(file)) if file.endswith(".py") else os.getcwd()
        if folder not in sys.path:
            sys.path.append(folder)
        return runpy.run_path(file)[attribute] if file.endswith(".py") else pkgutil.resolve_name(name)
    except Exception as error:
        raise Error(f"cannot load the backend {name!r}: {brief(error)}") from error


def _built(found: Any, options: dict[str, Any]) -> Backend:
    if hasattr(found, "prepare") and hasattr(found, "supports_device"):
        from refimpl.oracle.backends import runtimes  # onnx.reference is slow to import

        if str(getattr(found.prepare, "__module__", "")).startswith("onnxruntime."):
            return runtimes.OnnxRuntimeByDevice(**options)
        return runtimes.Standard(found, **options)
    if isinstance(found, Backend):
        if isinstance(found, type):
            _check(found, options)
            made: Backend = found(**options)
            return made
        _check(type(found) if dataclasses.is_dataclass(found) else lambda: None, options)
        return dataclasses.replace(found, **options) if options else found  # type: ignore[type-var]
    if not callable(found):
        raise Error(
            f"a backend is a function on arrays, an object with prepare(program), or a name, "
            f"not a {type(found).__name__}."
        )
    _check(found, options)
    return _FixedBackend(
        functools.partial(found, **options),
        getattr(found, "profile", None),
        isinstance(getattr(found, "program", None), Program),
    )


def _check(function: Callable[..., Any], options: Mapping[str, Any]) -> None:
    parameters = inspect.signature(function).parameters if options else {}
    if any(each.kind is each.VAR_KEYWORD for each in parameters.values()):
        return
    if unknown := [key for key in options if key not in parameters]:
        raise Error(
            f"the backend has no option {unknown[0]!r}. It takes: {', '.join([*parameters, 'arrays'])}."
        )
