"""`exactop explain`"""

from __future__ import annotations

import sys
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import click

import codegen
from codegen.cli import options
from codegen.cli.outputs import writing
from refimpl.errors import Error

if TYPE_CHECKING:
    from codegen.explain.builds import Build
    from refimpl.graph import Program
    from refimpl.oracle.backends import Backend

_EMULATED = "cuda-emulated"


@click.command("explain")
@options.model
@click.option("-o", "--output", type=options.PATH, help="Write a page to this file, and print no steps.")
@click.option("--target", default="c", metavar="T", help="Whose steps to show: c (the default) or cuda.")
@options.tuning_to_run
@options.shaping
@options.ranges
@options.seed
@click.option(
    "--backend", default="c", metavar="NAME", help="What to run and judge: c (the default), or as for check."
)
@click.option("--no-run", is_flag=True, help="Show the steps alone. Nothing is compiled, run or judged.")
@click.option(
    "--counters/--no-counters",
    default=None,
    help="Count each CUDA line's accesses on the emulator. A small model gets this by default.",
)
@options.timeout(600, "running and judging")
@options.allow
def command(
    model: options.GivenModel,
    output: Path | None,
    target: str,
    tuning: options.Tuning,
    backend: str,
    no_run: bool,
    counters: bool | None,
    timeout: float,
    allow: tuple[str, ...],
) -> None:
    """Show each step from MODEL to its kernels, and then their time and their error against the bound."""
    from codegen.explain import measuring, page, terminal
    from codegen.harness.backends import Compiled
    from codegen.targets import FOR_CPU, FOR_GPU, TARGETS, target_named
    from refimpl.oracle.backends import resolve

    legal = [x.name for x in TARGETS.values() if x.takes_schedules and x.is_source and not x.emulates]
    if target not in legal:
        raise click.BadParameter(
            f"it must be one of {', '.join(legal)}, not {target!r}.", param_hint="--target"
        )
    if counters and no_run:
        raise click.UsageError("--counters runs the CUDA on the emulator. Leave out --no-run.")
    outputs = click.get_current_context().with_resource(writing(output))
    program, given = model.load()
    outputs.check()
    runner = None if no_run else resolve(backend)
    own = target_named(runner.target).emulates or runner.target if isinstance(runner, Compiled) else ""
    builds, notes = {target: _build(program, target, tuning)}, []
    other = (FOR_CPU if builds[target].plan.machine.is_gpu else FOR_GPU).name  # a page shows both
    if output or other == own or (counters and other == FOR_GPU.name):
        try:
            builds[other] = _build(program, other, tuning)
        except Error as error:
            builds[other] = _build(program, other, replace(tuning, schedule="tuned"))
            notes.append(f"The target {other!r} has the tuned schedule, as yours does not fit it: {error}")

    def measure(name: str, backend: Backend, build: Build, once: bool = False) -> measuring.Measurement:
        if isinstance(backend, Compiled):
            steps = build.steps_on(target_named(backend.target))
            backend = replace(backend, schedule=steps, cpu=tuning.cpu, threads=tuning.threads)
        return measuring.measure(name, backend, build, given, model.seed, timeout, model.ranges, once=once)

    measurements = [measure(backend, runner, builds.get(own, builds[target]))] if runner else []
    on_gpu, uncounted = builds.get(FOR_GPU.name), "Add --counters for the emulator's counters."
    if no_run or counters is False:
        uncounted = f"Leave out --no-{'run' if no_run else 'counters'} for the emulator's counters."
    elif isinstance(runner, Compiled) and runner.target == _EMULATED:
        uncounted = "There are no counters, as the emulator did not finish a run."
    elif on_gpu and (counters or (own and measuring.is_quick_to_emulate(on_gpu))):
        emulated = measure(_EMULATED, Compiled(_EMULATED), on_gpu, once=True)
        uncounted = f"There are no counters, as the emulator's verdict is {emulated.report.verdict}."
        if counters or emulated.report.verdict not in ("unsupported", "timeout"):
            measurements.append(emulated)
    if output:
        outputs.write(
            page.render([*builds.values()], measurements, notes, uncounted).encode(errors="replace")
        )
        lines = [*(line for each in measurements for line in terminal.summary(each)), f"wrote {output}"]
    else:
        lines = [*terminal.lines(builds[target], measurements), *notes]
    click.echo("\n".join(lines))
    verdicts = [each.report.verdict for each in measurements]
    verdicts[1:] = [each for each in verdicts[1:] if each != "inconclusive"]  # it had one set of inputs
    sys.exit(options.exit_status(verdicts, allow))


def _build(program: Program, target: str, tuning: options.Tuning) -> Build:
    from codegen.explain.builds import Build
    from codegen.schedules import plan_of

    steps = tuning.steps(program, target)
    start = steps if isinstance(steps, str) else steps.directives
    plan = plan_of(codegen.schedule(program, target, start, cpu=tuning.cpu))
    return Build.of(target, plan, tuning.schedule)
