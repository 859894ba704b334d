"""The options that several commands share, and what they stand for. Nothing heavy is imported until used."""

from __future__ import annotations

import ast
import functools
import re
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

import click

from codegen.runtime.host import CPUS, MAX_THREADS
from refimpl.errors import Error

if TYPE_CHECKING:
    from codegen.schedules import Schedule
    from refimpl.graph import Array, Program
    from refimpl.oracle.backends import Backend

Ranges = Mapping[str, tuple[float, float]]
Decorator: TypeAlias = Callable[[Callable[..., None]], Callable[..., None]]
PATH = click.Path(path_type=Path)
UNJUDGED = ("unsupported", "inconclusive")


def together(*options: Decorator) -> Decorator:
    return lambda command: functools.reduce(lambda inner, option: option(inner), reversed(options), command)


def _gathered(name: str, kind: type, *options: Decorator) -> Decorator:
    """Options that reach a command as one argument: a dataclass, whose fields have their names."""

    def gather(command: Callable[..., None]) -> Callable[..., None]:
        @functools.wraps(command)
        def call(**given: Any) -> None:
            own = {each.name: given.pop(each.name) for each in fields(kind) if each.name in given}
            command(**given, **{name: kind(**own)})

        return call

    return together(*options, gather)


def _assignments(*names: str, pattern: str, read: Callable[[str], Any], form: str, **more: Any) -> Decorator:
    """An option that gives names their values. `pattern` has a group for each, and `form` describes it."""

    def collect(context: click.Context, parameter: click.Parameter, given: Sequence[str]) -> dict[str, Any]:
        values: dict[str, Any] = {}
        texts: dict[str, str] = {}
        for each in given:
            try:
                if not (found := re.fullmatch(pattern, each, re.DOTALL)):
                    raise ValueError
                name, value = found[1], read(found[2])
            except (ValueError, SyntaxError, TypeError, RecursionError):
                raise click.BadParameter(f"write {form}, not {each!r}.") from None
            texts.setdefault(name, found[2])
            if values.setdefault(name, value) != value:
                raise click.BadParameter(f"{name!r} is given twice, as both {texts[name]} and {found[2]}.")
        return values

    return click.option(*names, multiple=True, callback=collect, **more)


def _size_or_limits(text: str) -> int | range:
    if ":" not in text:
        return int(text)
    low, high, *step = map(int, text.split(":"))
    if low > high:
        raise ValueError
    return range(low, high + 1, *step)


def size_text(size: int | range) -> str:
    """As `--dim` reads it."""
    return str(size) if isinstance(size, int) else f"{size[0]}:{size[-1]}" + f":{size.step}" * (size.step > 1)


def _range(text: str) -> tuple[float, float]:
    """An integer stays one, as a float cannot hold every int64."""
    low, high = (int(x) if x.lstrip("+-").isdecimal() and len(x) < 25 else float(x) for x in text.split(":"))
    if not low <= high:
        raise ValueError
    return low, high


@dataclass(frozen=True)
class Overrides:
    """What the command line changes in a task file."""

    sizes: Mapping[str, Any] = field(default_factory=dict)
    dtype: str | None = None

    @property
    def words(self) -> list[str]:
        sizes = [f"--set={name}={size!r}" for name, size in self.sizes.items()]
        return sizes + [f"--dtype={self.dtype}"] * bool(self.dtype)


@dataclass(frozen=True)
class Draws:
    """How a load makes up the examples that its sizes need. `partly` lets it pass over ops that we lack."""

    ranges: Ranges
    seed: int
    partly: bool = False


@dataclass(frozen=True)
class GivenModel:
    """A model's file, and all that the command line says of its sizes and inputs."""

    model: Path
    dims: Mapping[str, int]
    overrides: Overrides
    inputs: Sequence[Path]
    ranges: Ranges = field(default_factory=dict)
    seed: int = 0

    def load(self, drawing: bool = False) -> tuple[Program, dict[str, Array]]:
        """With `drawing`, an input that a size is computed from need not be given."""
        draw = Draws(self.ranges, self.seed) if drawing else None
        program, given = load_model(self.model, self.dims, self.inputs, self.overrides, draw)
        check_ranges(self.ranges, program, given)
        return program, given


@dataclass(frozen=True)
class Tuning:
    """What the command line gives the compiler. The schedule goes by its name."""

    schedule: str = "tuned"
    cpu: str | None = None
    threads: int | None = None

    @property
    def words(self) -> list[str]:
        return [f"--{name}={given}" for name, given in vars(self).items() if given not in (None, "tuned")]

    def steps(self, program: Program, target: str) -> str | Schedule:
        from codegen.schedule_files import named_schedule

        return named_schedule(self.schedule, program, target, self.cpu)

    def backend(self, name: str, program: Program) -> Backend:
        """A registered backend, which is tuned so if it is one of the compiler's own."""
        from codegen.harness.backends import Compiled
        from refimpl.oracle.backends import resolve

        if not isinstance(found := resolve(name), Compiled):
            return found
        return replace(found, schedule=self.steps(program, found.target), cpu=self.cpu, threads=self.threads)


task_changes = together(
    _assignments(
        "--set",
        "sizes",
        pattern=r"([^\W\d]\w*)=(.*)",
        read=ast.literal_eval,
        form="a name and a Python literal, as in batch_size=2",
        metavar="NAME=N",
        help="Replace a size that a task file assigns at its top level.",
    ),
    click.option(
        "--dtype",
        type=click.Choice(["float16", "bfloat16", "float32", "float64"]),
        help="Convert a task file's floats to this.",
    ),
)
dims = _assignments(
    "--dim",
    "dims",
    pattern=r"(.+)=(\d{1,20})",
    read=int,
    form="a name and a size, as in batch=1",
    metavar="NAME=N",
    help="The size of an open dimension.",
)
dims_or_limits = _assignments(
    "--dim",
    "dims",
    pattern=r"(.+)=(\d{1,20}|\d{1,12}(?::\d{1,12}){1,2})",
    read=_size_or_limits,
    form="a name and a size, as in batch=1, or a least and a greatest size, as in seq=1:512 or seq=8:512:8",
    metavar="NAME=N|LOW:HIGH",
    help="The size of an open dimension, or the limits of the sizes to try.",
)
inputs = click.option(
    "--inputs",
    multiple=True,
    type=PATH,
    help="A .npz, .npy or .pb file, or a folder of input_N files. They also size open dimensions.",
)
ranges = _assignments(
    "--range",
    "ranges",
    pattern="(.+)=(.*)",
    read=_range,
    form="a name, a least and a greatest value, as in x=0:1",
    metavar="NAME=LOW:HIGH",
    help="The least and the greatest value to draw for an input.",
)
seed = click.option(
    "--seed", type=click.IntRange(0), default=0, metavar="N", help="The seed of the inputs that are drawn."
)
schedule = click.option(
    "--schedule",
    default="tuned",
    metavar="S",
    help="tuned (the default), plain, tuned+STRATEGY or file.py:function.",
)
cpu = click.option("--cpu", type=click.Choice(CPUS), help="The CPU to tune for. By default it is this one.")
threads = click.option(
    "--threads",
    type=click.IntRange(1, MAX_THREADS),
    metavar="N",
    help="By default OMP_NUM_THREADS, or else every core.",
)
profile = click.option("--profile", metavar="P", help="What the backend may do. By default, its own profile.")
out = click.option("--out", type=PATH, default="failures", help="Where failures go. By default, failures/.")
as_json = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
counters = click.option(
    "--counters",
    is_flag=True,
    help="Count each line's global sectors, bank conflicts and divergent branches on the emulator.",
)
allow = click.option(
    "--allow", multiple=True, type=click.Choice(UNJUDGED), help="Exit with 0, not 3, on this verdict."
)
shaping = together(dims, task_changes, inputs)
overrides = _gathered("overrides", Overrides, task_changes)
# It gathers those of the options above that a command lists: `shaping`, and `ranges` and `seed` if it runs.
model = together(
    _gathered("overrides", Overrides), _gathered("model", GivenModel, click.argument("model", type=PATH))
)
tuning = _gathered("tuning", Tuning, schedule, cpu)
tuning_to_run = _gathered("tuning", Tuning, schedule, cpu, threads)


def timeout(default: float, of: str) -> Decorator:
    def check(context: click.Context, parameter: click.Parameter, given: float) -> float:
        if not 0 < given <= 1e6:
            raise click.BadParameter(f"it must be above 0 and at most a million seconds, not {given:g}.")
        return given

    text = f"The time limit of {of}. By default, {default:g}."
    return click.option(
        "--timeout", type=float, default=default, metavar="SECONDS", callback=check, help=text
    )


def load_model(
    model: Path,
    dims: Mapping[str, int],
    files: Sequence[Path],
    changes: Overrides,
    draws: Draws | None = None,
) -> tuple[Program, dict[str, Array]]:
    """The program, and the checked arrays of those of its inputs that the files hold."""
    from refimpl.graph.arguments import checked_input
    from refimpl.onnx import inputs_for, load
    from refimpl.onnx.binding import read_inputs
    from refimpl.onnx.loading import load_drawing

    if model.suffix == ".py":
        from refimpl.pytorch.tasks import Task

        if both := [name for name in dims if name in changes.sizes]:
            raise Error(f"{both[0]!r} is given by both --dim and --set. Keep one.")
        program = Task(model, {**dims, **changes.sizes}, changes.dtype).program()
        given = read_inputs(files, [value.name for value in program.inputs], []) if files else {}
    elif changes.words:
        raise Error(
            f"--set and --dtype change a task file, and {model} is no .py file. Use --dim for a size."
        )
    else:
        given = inputs_for(model, files)
        if draws:
            from refimpl.oracle.inputs.drawing import drawer

            program = load_drawing(model, dims, given, drawer(draws.ranges, draws.seed), draws.partly)
        else:
            program = load(model, dims=dims, inputs=given)
    known = [value for value in program.inputs if value.name in given]
    return program, {value.name: checked_input(program, value, given[value.name]) for value in known}


def check_ranges(limits: Ranges, program: Program, given: Collection[str]) -> None:
    """Refuses a range that would have no effect."""
    drawn = [value.name for value in program.inputs if value.name not in {*given, *program.pinned}]
    if idle := [name for name in limits if name not in drawn]:
        legal = ", ".join(map(repr, drawn)) or "none"
        raise Error(
            f"--range names {idle[0]!r}, but the inputs of {program.name!r} that are drawn are: {legal}."
        )


def exit_status(verdicts: Iterable[str], allowed: Collection[str] = ()) -> int:
    left = set(verdicts) - {"pass", *allowed}
    return 1 if left.difference(UNJUDGED) else 3 if left else 0
