"""The compiler's public functions."""

import contextlib
import difflib
import gc
import os
import re
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

from codegen.lower.lowering import STRATEGIES
from codegen.runtime.kernel import Kernel as Kernel
from codegen.runtime.kernel import aligned_empty
from codegen.schedules import Schedule as Schedule
from codegen.schedules import is_built_in, plan_of
from codegen.scheduling.machines import CPUS
from codegen.scheduling.plan import Plan, listed
from codegen.scheduling.recipes import fusion
from codegen.scheduling.replay import replayed, with_those_that_fit
from codegen.targets import TARGETS, Target, target_named
from refimpl.errors import Error
from refimpl.float_mode import standard_mode
from refimpl.graph import SIGNATURES, Array, Program
from refimpl.graph.program import under_test

_C_NAME = "[A-Za-z](_?[A-Za-z0-9])*"
_YOUNG_OBJECTS = 100_000


@contextlib.contextmanager
def _collecting_seldom() -> Iterator[None]:
    """A long program is millions of lasting objects, which the garbage collector would go over and over."""
    young, *older = gc.get_threshold()
    is_ours = 0 < young < _YOUNG_OBJECTS  # and not another thread's doing, or the user's
    if is_ours:
        gc.set_threshold(_YOUNG_OBJECTS, *older)
    try:
        yield
    finally:
        if is_ours:
            gc.set_threshold(young, *older)


def _unscheduled(target: Target) -> Error:
    return Error(
        f"the target {target.name!r} takes no schedule of your own: its text has one plain loop nest for "
        "each stage. Leave the schedule out, or use the target 'c' or 'cuda'."
    )


def _plan(program: Program, target: Target, steps: str | Schedule, cpu: str | None = None) -> Plan:
    if cpu is not None and cpu not in list(CPUS):
        raise Error(f"cpu must be one of {listed(CPUS)}, not {cpu!r}.")
    if not isinstance(program, Program):
        raise Error(
            f"expected a refimpl.Program, not a {type(program).__name__}. "
            "refimpl.Program(name, inputs, outputs) makes one of values, and refimpl.load of a model."
        )
    if isinstance(steps, Schedule):
        if not target.takes_schedules:
            raise _unscheduled(target)
        plan = Plan(program, target.machine_for(cpu, plan_of(steps).machine))
        return (replayed if under_test(program) is program else with_those_that_fit)(plan, steps.directives)
    if not isinstance(steps, str) or not is_built_in(steps):
        raise Error(
            "a schedule is 'plain', 'tuned', 'tuned+STRATEGY' or one made by codegen.schedule, "
            f"not {steps!r}."
        )
    plan = Plan(program, target.machine_for(cpu, None))
    for strategy in steps.split("+")[1:]:
        if not target.takes_schedules:
            raise _unscheduled(target)
        fusion.prefer(plan, strategy)
    if steps != "plain" or not target.takes_schedules:
        target.tune(plan)
    return plan


@standard_mode()
@_collecting_seldom()
def schedule(
    program: Program,
    target: str = "c",
    start: str | Schedule | Sequence[Any] = "plain",
    *,
    cpu: str | None = None,
) -> Schedule:
    """A schedule to go on from: "plain", which has no directives, "tuned", or another's `directives`.

    A name such as "tuned+winograd" is the tuned schedule with that strategy, wherever it applies and pays.
    """
    chosen = target_named(target)
    if not chosen.takes_schedules:
        raise _unscheduled(chosen)
    if isinstance(start, str) and start.lstrip().startswith("["):
        raise Error("start looks like JSON text. Give the list that json.loads makes of it.")
    if isinstance(program, Program):
        program = under_test(program)  # directives are written for that one
    if isinstance(start, str | Schedule):
        return Schedule(_plan(program, chosen, start, cpu))
    return Schedule(replayed(_plan(program, chosen, "plain", cpu), start))


@standard_mode()
def strategies(op: str | Callable[..., Any], target: str = "c") -> dict[str, str]:
    """What each algorithm for an op does, by name. The tuned schedule takes the first that applies.

    One that follows the op's definition has the op's own description. `Schedule.use_strategy` forces one.
    """
    machine = target_named(target).machine_for(None, None)
    op = str(getattr(op, "__name__", op))
    if op not in SIGNATURES:
        near = "".join(f" Is it {each!r}?" for each in difflib.get_close_matches(op.lower(), SIGNATURES, 1))
        raise Error(f"there is no op named {op!r}.{near} `refimpl.ops.__all__` lists them.")
    if op not in STRATEGIES:
        raise Error(f"{op} has no strategies of its own: it builds other ops. Print a program to see which.")
    meaning = " ".join(SIGNATURES[op].description.partition("\n\n")[0].split())
    return {
        each.name: each.description if each.write.__doc__ else f"As it is defined: {meaning}"
        for each in machine.ranked(op)
    }


@standard_mode()
@_collecting_seldom()
def emit(
    program: Program,
    target: str = "c",
    schedule: str | Schedule = "tuned",
    *,
    cpu: str | None = None,
    standalone: bool = False,
    after: str | None = None,
) -> str:
    """The program's text. The same program and options, `cpu` included, give the same bytes everywhere.

    With `standalone`, the text holds the helpers that it calls, and needs no header of ours.
    For the target "loops", `after` names a pass, and the loops are shown as it leaves them.
    """
    chosen = target_named(target, printing=True)
    chosen = chosen if after is None else chosen.after(after)
    return chosen.emit(_plan(program, chosen, schedule, cpu), standalone)


@standard_mode()
@_collecting_seldom()
def packed_constants(
    program: Program, target: str = "c", schedule: str | Schedule = "tuned", *, cpu: str | None = None
) -> list[Array]:
    """The arrays that `constants` points to, in order, in the text that `emit` gives for these arguments.

    A schedule may rearrange, pad or drop the program's own. Each is a new array, aligned to 64 bytes.
    """
    chosen = target_named(target, printing=True)
    arrays = chosen.unit(_plan(program, chosen, schedule, cpu)).constants
    copies = [aligned_empty(each.shape, each.dtype, each.nbytes) for each in arrays]
    for copy, each in zip(copies, arrays, strict=True):
        copy[...] = each
    return copies


@standard_mode()
@_collecting_seldom()
def bundle(
    program: Program,
    folder: str | os.PathLike[str],
    target: str = "c",
    schedule: str | Schedule = "tuned",
    *,
    cpu: str | None = None,
    name: str | None = None,
) -> None:
    """Writes a folder that builds and runs without Python: the text, a header, the weights and a Makefile.

    The names in the header begin with `name`, or else the program's. No file of your own is replaced.
    """
    from codegen.bundles.texts import write_bundle

    chosen = target_named(target)
    if not chosen.has_bundles or chosen.emulates:
        legal = [each.name for each in TARGETS.values() if each.has_bundles and not each.emulates]
        raise Error(f"the target of a bundle must be one of {listed(legal)}, not {target!r}.")
    if not isinstance(folder, str | os.PathLike) or not os.fspath(folder):
        raise Error(f"folder must be the path of the bundle's folder, not {folder!r}.")
    if name is not None and not (isinstance(name, str) and re.fullmatch(_C_NAME, name) and len(name) <= 100):
        raise Error(
            f"a bundle's name is a letter, and then letters, digits and single underscores between them, "
            f"up to 100 in all. {name!r} is not."
        )
    plan = _plan(program, chosen, schedule, cpu)
    write_bundle(Path(folder), plan, chosen, name or program.name)


@standard_mode()
@_collecting_seldom()
def compile(
    program: Program,
    target: str = "c",
    schedule: str | Schedule = "tuned",
    *,
    cpu: str | None = None,
    threads: int | None = None,
    source: str | None = None,
    after: str | None = None,
) -> Kernel:
    """Builds the text that `emit` gives, or your own edit of it as `source`, into a function on arrays.

    The target "loops" is interpreted and checked, as scheduled or `after` a pass. Its kernel has `trace`.
    """
    chosen = target_named(target) if after is None else target_named(target).after(after)
    if source is not None and not isinstance(source, str):
        raise Error(f"source must be the text itself, not a {type(source).__name__}.")
    if source is not None and source.endswith((".c", ".cu", ".cc")) and "{" not in source:
        raise Error(f"source must be the text itself, not the path {source!r}. Read that file first.")
    return chosen.compile(_plan(program, chosen, schedule, cpu), source, threads)
