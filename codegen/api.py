"""The compiler's public functions."""

from __future__ import annotations

from codegen import pipeline
from codegen.runtime import host, native
from codegen.runtime.kernel import Kernel as Kernel
from codegen.scheduling import recipes
from codegen.scheduling.machines import CPUS, GPU, Machine
from codegen.scheduling.plan import Plan, listed
from codegen.scheduling.schedule import Schedule as Schedule
from codegen.scheduling.schedule import machine_of, replayed
from refimpl.errors import Error
from refimpl.graph import Program

TEXT_TARGETS = ("loops", "c", "cuda")
RUN_TARGETS = ("c", "cuda", "cuda-emulated")


def _machine(
    target: str, legal: tuple[str, ...], cpu: str | None, steps: str | Schedule = "plain"
) -> Machine:
    if target not in legal:
        raise Error(f"target must be one of {listed(legal)}, not {target!r}.")
    if cpu is not None and cpu not in CPUS:
        raise Error(f"cpu must be one of {listed(CPUS)}, not {cpu!r}.")
    if target.startswith("cuda"):
        return GPU
    if cpu is None and isinstance(steps, Schedule) and (target == "loops" or machine_of(steps) is not GPU):
        return machine_of(steps)
    return CPUS[cpu or host.host_cpu()]


def _plan(program: Program, machine: Machine, steps: str | Schedule) -> Plan:
    if not isinstance(program, Program):
        raise Error(
            f"expected a refimpl.Program, not a {type(program).__name__}. refimpl.load reads a model."
        )
    if isinstance(steps, Schedule):
        return replayed(program, machine, steps.directives)
    if steps not in ("plain", "tuned"):
        raise Error(f"a schedule is 'plain', 'tuned' or one made by codegen.schedule, not {steps!r}.")
    plan = Plan(program, machine)
    if steps == "tuned":
        recipes.tune(plan)
    return plan


def schedule(
    program: Program, target: str = "c", start: str = "plain", *, cpu: str | None = None
) -> Schedule:
    """A schedule to go on from: "plain", which has no directives, or "tuned"."""
    return Schedule(_plan(program, _machine(target, TEXT_TARGETS + RUN_TARGETS[2:], cpu), start))


def emit(
    program: Program,
    target: str = "c",
    schedule: str | Schedule = "tuned",
    *,
    cpu: str | None = None,
    standalone: bool = False,
) -> str:
    """The program's text. The same program and options, `cpu` included, give the same bytes everywhere.

    With `standalone`, the text holds the helpers that it calls, and needs no header of ours.
    """
    plan = _plan(program, _machine(target, TEXT_TARGETS, cpu, schedule), schedule)
    return pipeline.loops_text(plan) if target == "loops" else pipeline.Lowered.of(plan).text(standalone)


def compile(
    program: Program,
    target: str = "c",
    schedule: str | Schedule = "tuned",
    *,
    cpu: str | None = None,
    threads: int | None = None,
    source: str | None = None,
) -> Kernel:
    """Builds the text that `emit` gives, or your own edit of it as `source`, into a function on arrays."""
    machine = _machine(target, RUN_TARGETS, cpu, schedule)
    if source is not None and not isinstance(source, str):
        raise Error(f"source must be the text itself, not a {type(source).__name__}.")
    unit = pipeline.Lowered.of(_plan(program, machine, schedule)).unit(source)
    if target == "c":
        return native.build(unit, cpu=machine.name, threads=threads)
    from codegen.runtime import emulation, gpu

    return gpu.build(unit) if target == "cuda" else emulation.build(unit)
