"""The compiler's public functions."""

from __future__ import annotations

import difflib
from collections.abc import Callable, Sequence
from typing import Any

from codegen import cinn, interpreted, pipeline
from codegen.lower import STRATEGIES
from codegen.runtime import host, native
from codegen.runtime.kernel import Kernel as Kernel
from codegen.scheduling import recipes
from codegen.scheduling.machines import CINN, CPUS, GPU, Machine
from codegen.scheduling.plan import Plan, listed
from codegen.scheduling.recipes.fusion import choose_strategies
from codegen.scheduling.schedule import Schedule as Schedule
from codegen.scheduling.schedule import plan_of, replayed
from refimpl.errors import Error
from refimpl.graph import SIGNATURES, Program
from refimpl.graph.float_mode import standard_mode

TEXT_TARGETS = ("loops", "c", "cuda", "cinn")
RUN_TARGETS = ("loops", "c", "cuda", "cuda-emulated", "cinn")
_UNSCHEDULED = (
    "the target 'cinn' takes no schedule of your own: its text has one plain loop nest for each stage. "
    "Leave the schedule out, or use the target 'c' or 'cuda'."
)


def _machine(target: str, legal: tuple[str, ...], cpu: str | None, steps: object = "plain") -> Machine:
    if target not in legal:
        misplaced = isinstance(target, Schedule) or target in ("plain", "tuned")
        hint = " A schedule comes after the target." * misplaced
        raise Error(f"target must be one of {listed(legal)}, not {target!r}.{hint}")
    if cpu is not None and cpu not in list(CPUS):
        raise Error(f"cpu must be one of {listed(CPUS)}, not {cpu!r}.")
    if target.startswith("cuda"):
        return GPU
    if target == "cinn":
        return CINN
    own = plan_of(steps).machine if cpu is None and isinstance(steps, Schedule) else None
    if own and (target == "loops" or own is not GPU):
        return own
    return CPUS[cpu or host.host_cpu()]


def _plan(program: Program, machine: Machine, steps: str | Schedule) -> Plan:
    if not isinstance(program, Program):
        raise Error(
            f"expected a refimpl.Program, not a {type(program).__name__}. "
            "refimpl.Program(name, inputs, outputs) makes one of values, and refimpl.load of a model."
        )
    if isinstance(steps, Schedule):
        if machine is CINN:
            raise Error(_UNSCHEDULED)
        return replayed(Plan(program, machine), steps.directives)
    if not isinstance(steps, str) or steps not in ("plain", "tuned"):
        raise Error(f"a schedule is 'plain', 'tuned' or one made by codegen.schedule, not {steps!r}.")
    plan = Plan(program, machine)
    if machine is CINN:
        choose_strategies(plan)
    elif steps == "tuned":
        recipes.tune(plan)
    return plan


def _after(target: str, after: str | None) -> str:
    if after is not None and target != "loops":
        raise Error(f"after= picks a step of the target 'loops', and the target is {target!r}.")
    return "schedule" if after is None else after


@standard_mode()
def schedule(
    program: Program,
    target: str = "c",
    start: str | Schedule | Sequence[Any] = "plain",
    *,
    cpu: str | None = None,
) -> Schedule:
    """A schedule to go on from: "plain", which has no directives, "tuned", or another's `directives`."""
    machine = _machine(target, RUN_TARGETS, cpu, start)
    if machine is CINN:
        raise Error(_UNSCHEDULED)
    if isinstance(start, str) and start.lstrip().startswith("["):
        raise Error("start looks like JSON text. Give the list that json.loads makes of it.")
    if isinstance(start, str | Schedule):
        return Schedule(_plan(program, machine, start))
    return Schedule(replayed(_plan(program, machine, "plain"), start))


@standard_mode()
def strategies(op: str | Callable[..., Any], target: str = "c") -> dict[str, str]:
    """What each algorithm for an op does, by name. The tuned schedule takes the first that applies.

    One that follows the op's definition has the op's own description. `Schedule.use_strategy` forces one.
    """
    machine = _machine(target, RUN_TARGETS, None)
    op = str(getattr(op, "__name__", op))
    if op not in SIGNATURES:
        near = "".join(f" Is it {each!r}?" for each in difflib.get_close_matches(op.lower(), SIGNATURES, 1))
        raise Error(f"there is no op named {op!r}.{near} `refimpl.ops.__all__` lists them.")
    if op not in STRATEGIES:
        raise Error(f"{op} has no strategies of its own: it builds other ops. Print a program to see which.")
    ranked = sorted(STRATEGIES[op].values(), key=lambda each: -each.priority.get(machine.target, 0))
    meaning = " ".join(SIGNATURES[op].description.partition("\n\n")[0].split())
    return {
        each.name: each.description if each.write.__doc__ else f"As it is defined: {meaning}"
        for each in ranked
    }


@standard_mode()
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
    plan = _plan(program, _machine(target, TEXT_TARGETS, cpu, schedule), schedule)
    step = _after(target, after)
    if target == "cinn":
        return cinn.text(plan, standalone)
    return interpreted.text(plan, step) if target == "loops" else pipeline.Lowered.of(plan).text(standalone)


@standard_mode()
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
    machine = _machine(target, RUN_TARGETS, cpu, schedule)
    if source is not None and not isinstance(source, str):
        raise Error(f"source must be the text itself, not a {type(source).__name__}.")
    if source is not None and source.endswith((".c", ".cu", ".cc")) and "{" not in source:
        raise Error(f"source must be the text itself, not the path {source!r}. Read that file first.")
    plan, step = _plan(program, machine, schedule), _after(target, after)
    if target == "loops":
        if source is not None:
            raise Error("the text of the target 'loops' cannot be read back. Edit that of 'c' or 'cuda'.")
        return interpreted.LoopsKernel(plan, step, interpreted.text(plan, step))
    if target == "cinn":
        return cinn.build(plan, source, threads)
    unit = pipeline.Lowered.of(plan).unit(source)
    if target == "c":
        return native.build(unit, cpu=machine.name, threads=threads)
    from codegen.runtime import emulation, gpu

    return gpu.build(unit) if target == "cuda" else emulation.build(unit)
