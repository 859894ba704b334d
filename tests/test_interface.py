"""The public interface, pinned. A release may add to its golden, and must keep all that is there working."""

import dataclasses
import inspect
from importlib.metadata import distribution

import click
import numpy as np

import codegen
import refimpl
from codegen import emulator
from codegen.cli import main


def call(name, function):
    parameters = inspect.signature(function).parameters.values()
    return f"{name}{inspect.Signature([each.replace(annotation=each.empty) for each in parameters])}"


def members(name, cls, *instances):
    fields = [each.name for each in dataclasses.fields(cls)] if dataclasses.is_dataclass(cls) else []
    ours = [each for each in cls.__mro__ if each.__module__.startswith(("refimpl", "codegen"))]
    found = {key for each in ours for key in (*vars(each), *inspect.get_annotations(each))}
    found |= {key for each in instances if type(each) is cls for key in vars(each)}
    yield f"class {name}({', '.join(base.__name__ for base in cls.__bases__ if base is not object)})"
    for key in sorted(each for each in {*fields, *found} if not each.startswith("_")):
        member = getattr(cls, key, None)
        yield f"  {call(key, member) if inspect.isroutine(member) else key}"


def exports(module, *instances):
    for key in module.__all__:
        name, thing = f"{module.__name__}.{key}", getattr(module, key)
        if inspect.ismodule(thing):
            yield from exports(thing)
        else:
            yield from members(name, thing, *instances) if inspect.isclass(thing) else [call(name, thing)]


def usage(name, command):
    yield " ".join([name, *("|".join(each.opts + each.secondary_opts) for each in command.params)])
    if isinstance(command, click.Group):
        context = click.Context(command)
        for key in command.list_commands(context):
            yield from usage(f"{name} {key}", command.get_command(context, key))


def test_the_public_interface(golden):
    points = sorted(f"{each.group}: {each.name}" for each in distribution("exactop").entry_points)
    x = refimpl.placeholder("x", ())
    program = refimpl.Program("negated", [x], {"y": -x})
    kernel, interpreted = codegen.compile(program), codegen.compile(program, "loops")
    timing = kernel.time(np.float32(1), seconds=0)
    lines = [
        *exports(refimpl, program),
        call("refimpl.Program", refimpl.Program),
        *exports(codegen, kernel),
        *(f"codegen.emulator.{name}" for name in emulator.__all__),
        call("codegen.Kernel.__call__", codegen.Kernel.__call__),
        call("codegen.compile(target='loops').trace", interpreted.trace),
        *members("of codegen.Kernel.time", type(timing), timing),
        call("the fixture golden", golden),
        call("the fixture golden.parse", golden.parse),
        *usage("exactop", main),
        *points,
    ]
    golden("\n".join(lines) + "\n", suffix=".txt")
