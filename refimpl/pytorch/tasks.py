"""Task files, in KernelBench's layout: `Model`, `get_inputs` and `get_init_inputs`."""

import ast
import contextlib
import os
import random
import sys
import traceback
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np

from refimpl.errors import Error, brief
from refimpl.graph import Program
from refimpl.libraries import library
from refimpl.pytorch.importer import from_torch
from refimpl.pytorch.parameters import Drawn, draw_uniform_tensors, give_by_name, give_in_order

_PARTS = ("Model", "get_inputs", "get_init_inputs")
_MODULE = "exactop_task"  # the name under which a task file runs


@contextlib.contextmanager
def _seeded() -> Iterator[None]:
    """The same random numbers each time, and afterwards the caller's own."""
    torch, states = library("torch", "torch"), (random.getstate(), np.random.get_state())
    with torch.random.fork_rng(devices=[]):
        for seed in (torch.manual_seed, random.seed, np.random.seed):
            seed(0)
        try:
            yield
        finally:
            random.setstate(states[0])
            np.random.set_state(states[1])


def _assigned(statement: ast.stmt) -> set[str]:
    if not isinstance(statement, ast.Assign | ast.AnnAssign | ast.AugAssign):
        return set()
    targets = statement.targets if isinstance(statement, ast.Assign) else [statement.target]
    return {each.id for target in targets for each in ast.walk(target) if isinstance(each, ast.Name)}


@dataclass(frozen=True)
class Task:
    """A task file. `sizes` replace what its top level assigns, and `dtype` is that of its floats."""

    path: Path
    sizes: Mapping[str, Any] = field(default_factory=dict)
    dtype: str | None = None
    drawn: tuple[Drawn, ...] = ()  # in a program's task, what its model did not keep of its initial values

    def program(self) -> Program:
        """Its `Model`, in eval mode."""
        library("torch", "torch")
        try:
            with contextlib.redirect_stdout(sys.stderr):
                file = self.run()
                model = self.built(file.Model, file)
                drawn = draw_uniform_tensors(model)
                program = from_torch(self.converted(model), *self.examples(file))
        except Error as error:
            raise type(error)(f"{self.path}: {error}") from None
        except (Exception, SystemExit) as error:
            frames = [
                each for each in traceback.extract_tb(error.__traceback__) if each.filename == str(self.path)
            ]
            raise Error(f"{self.path}{f':{frames[-1].lineno}' if frames else ''}: {brief(error)}") from error
        program.name, program.task = self.path.stem, replace(self, drawn=drawn)
        return program

    def run(self) -> ModuleType:
        """The file as a module. A size is replaced right after it is assigned, so later lines follow it."""
        tree = ast.parse(self.path.read_bytes(), str(self.path))
        known = sorted(set().union(*map(_assigned, tree.body)))
        if unknown := [name for name in self.sizes if name not in known]:
            raise Error(
                f"its top level assigns no {unknown[0]!r}. It assigns: {', '.join(known) or 'nothing'}."
            )
        statements, tree.body = tree.body, []
        for statement in statements:
            replaced = sorted(_assigned(statement) & self.sizes.keys())
            tree.body += [
                statement,
                *(ast.parse(f"{name} = __sizes__[{name!r}]").body[0] for name in replaced),
            ]
        file = sys.modules[_MODULE] = ModuleType(_MODULE)
        vars(file).update(__file__=str(self.path), __sizes__=self.sizes)
        if (folder := os.path.dirname(os.path.abspath(self.path))) not in sys.path:
            sys.path.append(folder)
        with _seeded():
            exec(compile(tree, str(self.path), "exec"), vars(file))
        if missing := [name for name in _PARTS if not callable(getattr(file, name, None))]:
            raise Error(f"it has no {missing[0]}. A task file defines {', '.join(_PARTS)}.")
        return file

    def built(self, kind: Any, file: ModuleType) -> Any:
        """A module of a class, made from the same arguments and random numbers whatever the class."""
        torch = library("torch", "torch")
        with _seeded():
            module = kind(*file.get_init_inputs())
        if not isinstance(module, torch.nn.Module):
            raise Error(f"{type(module).__name__} must be a subclass of torch.nn.Module.")
        return module

    def converted(self, module: Any) -> Any:
        """The module in eval mode, and in the task's dtype."""
        module.eval()
        for part in module.modules() if self.dtype else ():
            vars(part).update({name: self._typed(each) for name, each in vars(part).items()})
        return module._apply(self._typed) if self.dtype else module  # as `to` does, but not to narrow types

    def solution(self, kind: Any, file: ModuleType, constants: Mapping[str, Any], device: str) -> Any:
        """A module of that class with the model's parameters, of which its program has `constants`."""
        torch, drawn = library("torch", "torch"), {each.name: each.values for each in self.drawn}

        def on_assignment(parent: Any, name: str, child: Any) -> None:
            """So that `__init__` can go on to fold a submodule's values."""
            if type(parent) is kind and child is not None:
                give_by_name(child, drawn, name)

        with torch.nn.modules.module.register_module_module_registration_hook(on_assignment):
            module = self.built(kind, file)
        give_in_order(module, self.drawn, give_by_name(module, drawn))
        give_by_name(module := self.converted(module), constants)
        for part in module.modules():  # `to` moves only parameters and buffers
            plain = {name: each for name, each in vars(part).items() if isinstance(each, torch.Tensor)}
            vars(part).update({name: each.to(device) for name, each in plain.items()})
        return module.to(device)

    def examples(self, file: ModuleType) -> list[Any]:
        with _seeded():
            return list(map(self._typed, file.get_inputs()))

    def _typed(self, given: Any) -> Any:
        torch = library("torch", "torch")
        is_float = isinstance(given, torch.Tensor) and given.is_floating_point() and given.itemsize > 1
        return given.to(getattr(torch, self.dtype)) if is_float and self.dtype else given
