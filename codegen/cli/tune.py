"""`exactop tune`"""

from __future__ import annotations

import time
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

import click

from codegen.cli import options
from codegen.cli.outputs import writing
from refimpl.errors import Error, counted

if TYPE_CHECKING:
    from codegen.tuning.search import Tuner


@click.command("tune")
@options.model
@click.option("--target", default="c", metavar="T", help="c (the default), or cuda on a GPU.")
@options.cpu
@options.threads
@options.shaping
@options.ranges
@options.seed
@click.option("--seconds", type=float, default=60.0, metavar="S", help="The time limit. By default, 60.")
@click.option("-o", "--output", type=options.PATH, required=True, help="The schedule's file, as schedule.py.")
def command(
    model: options.GivenModel, target: str, cpu: str | None, threads: int | None, seconds: float, output: Path
) -> None:
    """Search for the fastest schedule of MODEL on this machine, and write it as Python.

    Every candidate is checked as it is timed. The result is never slower than the default schedule.
    """
    from codegen.runtime import host
    from codegen.runtime.timing import duration
    from codegen.targets import TARGETS, target_named
    from codegen.tuning.candidates import Workload
    from codegen.tuning.search import Tuner
    from codegen.tuning.text import schedule_text
    from refimpl.float_mode import standard_mode
    from refimpl.oracle.inputs import trials
    from refimpl.oracle.profiles import profile_of

    deadline, chosen = time.monotonic() + seconds, target_named(target)
    if not 0 < seconds <= 1e6:
        raise click.BadParameter(
            f"it must be above 0 and at most a million, not {seconds:g}.", param_hint="--seconds"
        )
    if output.suffix != ".py":
        raise Error(
            f"cannot write {output}: a schedule is Python, and --schedule needs a name that ends in .py."
        )
    if not chosen.is_timed:
        legal = " or ".join(repr(each.name) for each in TARGETS.values() if each.is_timed)
        raise Error(
            f"the time of the target {target!r} says nothing of a real processor's. Tune for {legal}."
        )
    chosen.tool()
    machine = chosen.machine_for(cpu, None)
    if not machine.is_gpu and not host.runs(machine.name):
        raise Error(f"this machine cannot run {machine.name}, so it cannot time it. Leave --cpu out.")
    with writing(output) as outputs, standard_mode():
        program, given = model.load()
        outputs.check()
        profile = profile_of(options.Tuning(cpu=cpu).backend(target, program), program)
        trial = next(trials(program, given, model.ranges, model.seed, gentle=not profile.every_edge))
        workload = Workload(program, chosen, machine, threads, list(trial.inputs.values()))
        search = _searched(lambda: Tuner(workload, profile, trial), deadline)
        tuned = search.result()
    where = (
        "a GPU" if machine.is_gpu else f"{machine.name} with {counted(host.thread_count(threads), 'thread')}"
    )
    outputs.write(schedule_text(tuned, where).encode())
    for report in search.failures:
        click.echo(f"A candidate was dropped, which is a fault of exactop's compiler. {report}", err=True)
    before, after = duration(tuned.default_seconds), duration(tuned.seconds)
    outcome = f"nothing beat the default schedule's {before}"
    if tuned.gains:
        outcome = f"{before} became {after}, {tuned.default_seconds / tuned.seconds:.2f} times as fast"
    click.echo(f"{outcome} ({counted(search.tried, 'candidate')} tried)\ncheck: {tuned.report}")
    click.echo(f"wrote {output}. Give it to --schedule.")


def _searched(start: Callable[[], Tuner], deadline: float) -> Tuner:
    """Leaves time for the last comparison, which builds two schedules without their clocks."""
    from rich.console import Console
    from rich.progress import Progress

    from codegen.tuning.search import FINAL_SECONDS

    console, begun = Console(stderr=True), time.monotonic()
    with Progress(console=console, transient=True, disable=not console.is_terminal) as progress:
        task = progress.add_task("checking the default schedule", total=deadline - begun)
        search, taken = start(), 0.0
        while (now := time.monotonic()) + 2.5 * taken + FINAL_SECONDS < deadline and search.round():
            taken = time.monotonic() - now
            tried = f"{counted(search.tried, 'candidate')} tried"
            progress.update(task, description=tried, completed=time.monotonic() - begun)
    return search
