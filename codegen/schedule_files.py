"""Schedules as the command line and golden cases name them: "plain", "tuned" or "file.py:function".

A file alone stands for its function `schedule`.
"""

import inspect
import runpy
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from codegen.schedules import Schedule, is_built_in
from codegen.targets import target_named
from refimpl.errors import Error
from refimpl.graph import Program
from refimpl.graph.program import under_test


@contextmanager
def _importing_from(folder: Path) -> Iterator[None]:
    """Lets a file import its neighbours. They are then forgotten, as another folder may use their names."""
    known = set(sys.modules)
    sys.path.insert(0, str(folder))
    try:
        yield
    finally:
        sys.path.remove(str(folder))
        for name in sys.modules.keys() - known:
            home = folder / name.partition(".")[0]
            file = Path(getattr(sys.modules[name], "__file__", None) or "")
            if file == home.with_suffix(".py") or file.is_relative_to(home):
                del sys.modules[name]


def named_schedule(
    name: str, program: Program, target: str, cpu: str | None, folder: Path = Path()
) -> str | Schedule:
    """What `emit` and `compile` take. A function gets the program, and `target` and `cpu` if it asks."""
    if is_built_in(name):
        return name
    file, _, function_name = (
        f"{name}:schedule".rpartition(":") if name.endswith(".py") else name.rpartition(":")
    )
    if not file:
        raise Error(f"a schedule is 'plain', 'tuned', 'tuned+STRATEGY' or 'file.py:function', not {name!r}.")
    if not (folder / file).is_file():
        raise Error(f"schedule {name!r}: there is no file {folder / file}.")
    program = under_test(program)
    try:
        with _importing_from((folder / file).resolve().parent):
            function = runpy.run_path(str(folder / file)).get(function_name)
            if not callable(function):
                raise Error(f"{file} defines no function {function_name!r}.")
            wanted = inspect.signature(function).parameters
            settings = {"target": target_named(target).emulates or target, "cpu": cpu}
            steps = function(program, **{key: value for key, value in settings.items() if key in wanted})
    except Exception as error:
        kind = "" if isinstance(error, Error) else f"{type(error).__name__}: "
        on_program = isinstance(error, AttributeError) and error.obj is program
        hint = ". It is given the program: start from codegen.schedule(program)." * on_program
        raise Error(f"schedule {name!r}: {kind}{error}{hint}") from error
    if not isinstance(steps, Schedule):
        raise Error(
            f"schedule {name!r} must return what codegen.schedule(program) gives, with any directives "
            f"applied, not a {type(steps).__name__}."
        )
    return steps
