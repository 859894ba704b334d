"""`exactop check`"""

from __future__ import annotations

import contextlib
import functools
import json
import shlex
import sys
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

import codegen
import refimpl
from codegen.cli import options, workers
from codegen.cli.cases import ModelCase, in_path, of_ops

if TYPE_CHECKING:
    from codegen.emulator import Counters
    from codegen.runtime.gpu import Resources
    from refimpl.graph import Array
    from refimpl.oracle.backends import Backend

_COUNTED = "cuda-emulated"
_LACKS_A_GPU = "uses Triton. Add --emulate, or for a GPU --backend-option arrays=torch:cuda."
_NEEDS_EARLIER_CALLS = (
    "it passes on these inputs alone, in a new process, so the command repeats the earlier calls"
)


@click.command("check")
@click.argument("models", nargs=-1, type=options.PATH, metavar="MODEL|CASE_FOLDER...")
@click.option("--ops", multiple=True, metavar="OP,...|all", help="Take these ops' own cases too.")
@click.option(
    "--export",
    type=options.PATH,
    metavar="FOLDER",
    help="Run no backend, but write the cases as case folders. By default, those of all ops.",
)
@click.option(
    "--backend",
    "backends",
    multiple=True,
    metavar="NAME",
    help="c (the default), another name that `exactop doctor` lists, module:object or file.py:object.",
)
@workers.backend_options
@workers.commands
@click.option(
    "--emulate", is_flag=True, help="Run the backend's Triton kernels on the emulator, with no GPU."
)
@click.option(
    "--candidate", type=options.PATH, help="A model for the backend to run, and to be judged as MODEL."
)
@options.inputs
@options.dims_or_limits
@options.overrides
@click.option("--layouts", is_flag=True, help="Also pass transposed, sliced, broadcast and misaligned views.")
@options.tuning_to_run
@options.profile
@options.ranges
@options.seed
@click.option(
    "--by-node/--no-by-node",
    default=None,
    help="Judge each node too, on the backend's own intermediates. "
    "By default this is done for deep models, unless the profile is strict.",
)
@options.timeout(600, "each preparation and each run")
@options.out
@options.allow
@options.counters
@options.as_json
def command(
    models: tuple[Path, ...],
    ops: tuple[str, ...],
    export: Path | None,
    backends: tuple[str, ...],
    settings: dict[str, Any],
    commands: tuple[str, ...],
    emulate: bool,
    candidate: Path | None,
    inputs: tuple[Path, ...],
    dims: dict[str, int | range],
    overrides: options.Overrides,
    layouts: bool,
    tuning: options.Tuning,
    profile: str | None,
    ranges: options.Ranges,
    seed: int,
    by_node: bool | None,
    timeout: float,
    out: Path,
    allow: tuple[str, ...],
    counters: bool,
    as_json: bool,
) -> None:
    """Run each model on each backend, and judge the results against the exact reference.

    A case folder holds a model.onnx and test_data_set_N folders, as ONNX's backend tests do, or a
    program.onnxtxt and perhaps an inputs.npz. A folder of case folders stands for them all. Inputs that are
    not given are drawn, in several families. A failure is saved as a case folder.
    """
    from codegen.targets import TARGETS
    from refimpl.onnx.partial import PartialProgram
    from refimpl.oracle.reloading import for_inputs
    from refimpl.oracle.reports import FAULTS

    if not (models or ops or export):
        raise click.UsageError("give a model, a case folder or --ops.")
    if export and (backends or commands or candidate):
        raise refimpl.Error("--export runs no backend. Export first, and then check that folder.")
    theirs = bool(commands) or any(
        name not in TARGETS for name in backends
    )  # which may have ops that we lack
    draws = options.Draws(ranges, seed, partly=theirs and not candidate)
    cases = [
        replace(case, overrides=overrides, draws=draws) for path in models for case in in_path(path, inputs)
    ]
    cases += of_ops(ops or ["all"] * (not models))
    fixed = {name: size for name, size in dims.items() if isinstance(size, int)}
    limits = {name: size for name, size in dims.items() if isinstance(size, range)}
    if limits and (export or ops):
        raise refimpl.Error(
            f"{'--export' if export else '--ops'} takes no range of sizes. Give --dim NAME=N."
        )
    if export:
        _export(cases, export, fixed, ranges, seed)
        return
    if candidate and len({case.model for case in cases}) > 1:
        raise refimpl.Error("--candidate stands in for one model, but several are given.")
    if counters and (candidate or _COUNTED not in backends):
        raise refimpl.Error(f"--counters needs --backend {_COUNTED}, and takes no --candidate.")
    chosen = workers.choices(backends or ["c"] * (not commands), commands, settings, tuning)
    chosen = [each.emulated() if emulate else each for each in chosen]
    for each in filter(lambda each: each.lacks_a_gpu, chosen):
        click.echo(f"{each.label} {_LACKS_A_GPU}", err=True)
    kept = {"profile": profile, "candidate": candidate, "timeout": None if timeout == 600 else f"{timeout:g}"}
    flags = [f"--{flag}={given}" for flag, given in kept.items() if given] + ["--by-node"] * bool(by_node)
    flags += ["--layouts"] * layouts
    drawing = [*(f"--inputs={file}" for file in inputs), *[f"--seed={seed}"] * bool(seed), *overrides.words]
    drawing += [f"--range={name}={low}:{high}" for name, (low, high) in ranges.items()]
    everything = [*map(str, models), *(f"--ops={each}" for each in ops)]
    shared: dict[str, Any] = {
        "profile": profile,
        "candidate": candidate,
        "by_node": by_node,
        "layouts": layouts,
    }
    entries: list[dict[str, Any]] = []

    def show(
        case: ModelCase,
        label: str,
        report: refimpl.Report,
        resources: Sequence[Resources] = (),
        counted: Counters | None = None,
    ) -> None:
        entry = {"model": case.label, "backend": label, **json.loads(report.to_json())}
        entry |= {"counters": counted.records()} if counted else {}
        entries.append(entry | {"resources": list(map(asdict, resources))})
        if not as_json:
            table = str(counted or "").splitlines()
            click.echo("\n  ".join([f"{case.label} on {label}: {report}", *map(str, resources), *table]))

    with contextlib.ExitStack() as stack:
        running: list[tuple[workers.Choice, Backend]] = []  # started once there is a program to run
        for case in cases:
            try:
                program, given = _loaded(case, fixed, limits)
            except refimpl.Unsupported as error:
                if len(cases) == 1 and case.model in models:
                    raise
                for choice in chosen:  # one case of a suite does not stop the others
                    show(
                        case,
                        choice.label,
                        refimpl.Report("unsupported", str(error), case.label, profile or "default"),
                    )
                continue
            options.check_ranges(ranges, program, given)
            doubts = _doubts(case, program, given)
            used = bool(running)
            running = running or [(each, stack.enter_context(each.start(timeout))) for each in chosen]
            make = functools.partial(_program, case, fixed)
            job = functools.partial(refimpl.check, program=make if limits else program, sizes=limits or None)
            job = functools.partial(job, inputs=given, ranges=ranges, seed=seed, **shared)
            for choice, worker in running:
                report = job(worker)
                report = replace(report, notes=(*report.notes, *doubts), reproduce=None)
                judged = make(**report.sizes) if report.sizes else program
                judged = for_inputs(judged, report.inputs or {})
                own = isinstance(choice.backend, workers.Own)
                local = tuning.backend(choice.label, judged) if own else None
                if report.verdict in FAULTS:
                    from codegen.harness.blame import blamed

                    report = report if candidate else blamed(report, local, judged, timeout)
                    again = [case.argument, *drawing, *_dim_flags(fixed | (report.sizes or {}))]
                    report, again = _saved(report, case, judged, out, again)
                    alone = functools.partial(refimpl.check, program=judged, inputs=report.inputs, **shared)
                    if (used or limits or len(report.tried) > 1) and _needs_more(
                        report, choice, timeout, alone
                    ):
                        first = not (used and _needs_more(report, choice, timeout, job))
                        again = [*([case.argument] if first else everything), *drawing, *_dim_flags(dims)]
                        report = replace(report, notes=(*report.notes, _NEEDS_EARLIER_CALLS))
                    words = ["exactop", "check", *again, *choice.words, *flags]
                    report = replace(report, reproduce=shlex.join(words))
                shown = local and (report.sizes or not limits) and not isinstance(judged, PartialProgram)
                resources = _resources(local, judged) if local and shown else ()
                counted = None
                if counters and local and choice.label == _COUNTED and report.ok:
                    counted = _count(local, judged, given, ranges, seed)
                show(case, choice.label, report, resources, counted)
    verdicts = Counter(entry["verdict"] for entry in entries)
    if as_json:
        click.echo(json.dumps(entries, indent=2))
    elif len(entries) > 1:
        click.echo(", ".join(f"{count} {verdict}" for verdict, count in verdicts.most_common()))
    sys.exit(options.exit_status(verdicts, allow))


def _program(case: ModelCase, fixed: Mapping[str, int], /, **sizes: int) -> refimpl.Program:
    return case.load({**fixed, **sizes})[0]


def _loaded(
    case: ModelCase, fixed: Mapping[str, int], limits: Mapping[str, range]
) -> tuple[refimpl.Program, dict[str, Array]]:
    """The program, at some size within any limits. Its arrays are copies, as a file has no layout."""
    import numpy as np

    from refimpl.oracle.sizes import Space

    errors = []
    for sizes in Space(limits).examples() if limits else [{}]:
        try:
            program, given = case.load({**fixed, **sizes})
        except refimpl.Error as error:
            errors.append(error)
        else:
            return program, {name: np.array(array, order="C") for name, array in given.items()}
    raise errors[0]


def _dim_flags(dims: Mapping[str, int | range]) -> list[str]:
    return [f"--dim={name}={options.size_text(size)}" for name, size in dims.items()]


def _export(
    cases: Sequence[ModelCase], parent: Path, dims: Mapping[str, int], ranges: options.Ranges, seed: int
) -> None:
    from refimpl.oracle.folders import telling_inputs

    for case in cases:
        program, given = case.load(dims)
        options.check_ranges(ranges, program, given)
        click.echo(case.save(parent, program, *telling_inputs(program, given, seed, ranges)))


def _doubts(case: ModelCase, program: refimpl.Program, inputs: Mapping[str, Array]) -> list[str]:
    """The reference is the judge. This says so where a folder's own outputs are at odds with it."""
    from refimpl.onnx.partial import PartialProgram
    from refimpl.oracle.folders import stored_outputs

    if case.data_set is None or isinstance(program, PartialProgram) or len(inputs) < len(program.inputs):
        return []
    try:
        stored = stored_outputs(case.data_set, program)
    except refimpl.Error as error:
        return [f"the stored outputs, which do not decide the verdict, cannot be used: {error}"]
    if not stored:
        return []
    exact = refimpl.evaluate(program, inputs) if len(stored) < len(program.outputs) else {}
    if (report := refimpl.compare(program, inputs, exact | stored)).verdict != "wrong":
        return []
    return [f"the stored outputs, which do not decide the verdict, are themselves wrong: {report.summary}"]


def _saved(
    report: refimpl.Report, case: ModelCase, program: refimpl.Program, out: Path, again: list[str]
) -> tuple[refimpl.Report, list[str]]:
    """The report, and the arguments that give its inputs: a saved case, or else `again`."""
    from refimpl.oracle.reports import with_notes

    if report.inputs is not None and not (case.data_set and report.seed is None):
        try:
            folder = case.save(out, program, report.inputs)
            if task := program.task:  # from which a solution is built
                words = options.Overrides(task.sizes, task.dtype).words
                return report, [case.argument, *words, f"--inputs={folder / 'test_data_set_0'}"]
            return report, [str(folder)]
        except refimpl.Error as error:
            report = with_notes(report, f"the case was not saved: {error}")
    return report, again


def _needs_more(
    report: refimpl.Report, choice: workers.Choice, timeout: float, job: Callable[..., refimpl.Report]
) -> bool:
    """Whether this job, in a new process, fails to show a fault. Only a process can keep state."""
    from refimpl.oracle.backends import Command
    from refimpl.oracle.reports import FAULTS

    if report.verdict == "timeout" or isinstance(choice.backend, workers.Own | Command):
        return False
    with choice.start(timeout) as fresh:
        return job(fresh, explain=False).verdict not in FAULTS


def _resources(backend: Backend, program: refimpl.Program) -> Sequence[Resources]:
    """What its compiler says of each kernel of our own text. Nothing, where that compiler is missing."""
    from codegen.harness.backends import Compiled
    from codegen.runtime.toolchain import BuildError
    from codegen.targets import target_named

    if not isinstance(backend, Compiled):
        return ()
    target = target_named(backend.target)
    text = functools.partial(codegen.emit, program, target.emulates or target.name, backend.schedule)
    try:
        return target.resources(program, text)
    except BuildError:
        raise
    except refimpl.Error as error:
        click.echo(f"no resources are shown: {error}", err=True)
        return ()


def _count(
    backend: Backend, program: refimpl.Program, given: Mapping[str, Array], ranges: options.Ranges, seed: int
) -> Counters:
    """One more call, on the inputs that `exactop run` would take."""
    from codegen.emulator import counting
    from refimpl.oracle.inputs import draw

    with counting() as counters:
        backend.prepare(program)(*draw(program, given, ranges, seed).values())
    return counters
