"""`exactop bench`"""

import json
import time
from dataclasses import asdict

import click

import codegen
from codegen.cli import options


@click.command("bench")
@options.model
@click.option("--target", default="c", metavar="T", help="c (the default), or cuda on a GPU.")
@options.tuning_to_run
@options.shaping
@options.ranges
@options.seed
@click.option("--seconds", type=float, default=1.0, metavar="S", help="How long to measure. By default, 1.")
@options.as_json
def command(
    model: options.GivenModel, target: str, tuning: options.Tuning, seconds: float, as_json: bool
) -> None:
    """Compile MODEL and time one bound call of it, after a warm-up. Inputs that are not given are drawn."""
    from refimpl.graph.values import printable
    from refimpl.oracle.inputs import draw

    if not 0 < seconds <= 3600:
        raise click.BadParameter(
            f"it must be above 0 and at most 3600, not {seconds}.", param_hint="--seconds"
        )
    program, given = model.load(drawing=True)
    start = time.perf_counter()
    steps = tuning.steps(program, target)
    kernel = codegen.compile(program, target, steps, cpu=tuning.cpu, threads=tuning.threads)
    compiling = time.perf_counter() - start
    timing = kernel.time(*draw(program, given, model.ranges, model.seed).values(), seconds=seconds)
    if as_json:
        head = {"program": program.name, "target": target, "schedule": tuning.schedule, "compile": compiling}
        click.echo(json.dumps(head | asdict(timing), indent=2))
    else:
        what = f"{printable(program.name)} ({target}, {tuning.schedule})"
        click.echo(f"{what}: {timing}; compiled in {compiling:.2f} s")
