"""`exactop check`"""

from __future__ import annotations

import contextlib
import json
import shlex
import sys
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

import codegen
import refimpl
from codegen.harness.cli import options, workers

if TYPE_CHECKING:
    from codegen.runtime.gpu import Resources
    from refimpl.oracle.backends import Backend

_PROGRAM_NAMES = ("model.onnx", "program.onnxtxt", "program.onnx")


@dataclass(frozen=True)
class _Case:
    """A model and its input files. `path` is the argument that names it."""

    path: Path
    model: Path
    files: Sequence[Path]
    label: str
    stored: bool = False  # the files are a data set of its folder


@click.command("check")
@click.argument("models", nargs=-1, required=True, type=options.PATH, metavar="MODEL|CASE_FOLDER...")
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
    "--candidate", type=options.PATH, help="A model for the backend to run, and to be judged as MODEL."
)
@options.inputs
@options.dims
@options.schedule
@options.cpu
@options.threads
@click.option("--profile", metavar="P", help="What the backend may do. By default, its own profile.")
@options.seed
@click.option("--by-node", is_flag=True, help="Judge each node too, on the backend's own intermediates.")
@workers.timeout(600)
@click.option(
    "--out", type=options.PATH, default="failures", help="Where failures go. By default, failures/."
)
@options.allow
@options.as_json
def command(
    models: tuple[Path, ...],
    backends: tuple[str, ...],
    settings: dict[str, Any],
    commands: tuple[str, ...],
    candidate: Path | None,
    inputs: tuple[Path, ...],
    dims: dict[str, int],
    schedule: str,
    cpu: str | None,
    threads: int | None,
    profile: str | None,
    seed: int,
    by_node: bool,
    timeout: float,
    out: Path,
    allow: tuple[str, ...],
    as_json: bool,
) -> None:
    """Run each model on each backend, and judge the results against the exact reference.

    A case folder holds a model.onnx and test_data_set_N folders, as ONNX's backend tests do, or a
    program.onnxtxt and perhaps an inputs.npz. A folder of case folders stands for them all. Inputs that are
    not given are drawn, in several families. A failure is saved as a case folder.
    """
    cases = [case for path in models for case in _cases(path, inputs)]
    if candidate and len({case.model for case in cases}) > 1:
        raise refimpl.Error("--candidate stands in for one model, but several are given.")
    chosen = workers.choices(backends or ["c"] * (not commands), commands, settings, schedule, cpu, threads)
    kept = {"profile": profile, "candidate": candidate, "timeout": None if timeout == 600 else f"{timeout:g}"}
    flags = [f"--{flag}={given}" for flag, given in kept.items() if given] + ["--by-node"] * by_node
    drawing = [*(f"--inputs={file}" for file in inputs), *(f"--dim={k}={n}" for k, n in dims.items())]
    entries: list[dict[str, Any]] = []

    def show(case: _Case, label: str, report: refimpl.Report, resources: Sequence[Resources] = ()) -> None:
        entry = {"model": case.label, "backend": label, **json.loads(report.to_json())}
        entries.append(entry | {"resources": list(map(asdict, resources))})
        if not as_json:
            click.echo("\n  ".join([f"{case.label} on {label}: {report}", *map(str, resources)]))

    with contextlib.ExitStack() as stack:
        running = [(choice, stack.enter_context(choice.start(timeout))) for choice in chosen]
        for case in cases:
            try:
                program, given = options.load_model(case.model, dims, case.files)
            except refimpl.Unsupported as error:
                if case.path == case.model:
                    raise
                for choice in chosen:  # one case of a suite does not stop the others
                    show(
                        case,
                        choice.label,
                        refimpl.Report("unsupported", str(error), case.label, profile or "default"),
                    )
                continue
            for choice, worker in running:
                own = isinstance(choice.backend, workers.Own)
                local = options.backend(choice.label, program, schedule, cpu, threads) if own else None
                report = refimpl.check(
                    worker,
                    program,
                    inputs=given,
                    profile=profile,
                    seed=seed,
                    candidate=candidate,
                    by_node=by_node,
                )
                if report.verdict in ("wrong", "crashed", "timeout"):
                    again = [str(case.path), *drawing, *[f"--seed={seed}"] * bool(seed)]
                    report = _reproducible(report, case, program, out, again, [*choice.words, *flags])
                show(case, choice.label, report, _resources(local, program) if local else ())
    verdicts = Counter(entry["verdict"] for entry in entries)
    if as_json:
        click.echo(json.dumps(entries, indent=2))
    elif len(entries) > 1:
        click.echo(", ".join(f"{count} {verdict}" for verdict, count in verdicts.most_common()))
    sys.exit(options.exit_status(verdicts, allow))


def _cases(path: Path, inputs: Sequence[Path]) -> Iterator[_Case]:
    from refimpl.oracle.folders import data_sets

    if not path.is_dir():
        yield _Case(path, path, inputs, str(path))
    elif model := _model_in(path):
        stored = [] if inputs else data_sets(path)
        for folder in stored:
            files = [folder] if any(folder.glob("input_*.pb")) else []
            yield _Case(path, model, files, str(folder if len(stored) > 1 else path), stored=True)
        if not stored:
            yield _Case(path, model, inputs or list(path.glob("inputs.npz")), str(path))
    elif inside := sorted(each for each in path.iterdir() if _model_in(each)):
        yield from (case for each in inside for case in _cases(each, inputs))
    else:
        raise refimpl.Error(
            f"{path} is a folder with no {' or '.join(_PROGRAM_NAMES)}, and no folder with one."
        )


def _model_in(folder: Path) -> Path | None:
    return next((folder / name for name in _PROGRAM_NAMES if (folder / name).exists()), None)


def _reproducible(
    report: refimpl.Report,
    case: _Case,
    program: refimpl.Program,
    out: Path,
    again: list[str],
    flags: list[str],
) -> refimpl.Report:
    """The report with a command that shows the failure: on a saved case, or else on the arguments `again`."""
    from refimpl.oracle.folders import case_files, save_case

    if report.inputs is not None and not (case.stored and report.seed is None):
        try:
            again = [str(save_case(out, case.path.resolve().stem, case_files(program, report.inputs)))]
        except refimpl.Error as error:
            report = report.noting(f"the case was not saved: {error}")
    return replace(report, reproduce=shlex.join(["exactop", "check", *again, *flags]))


def _resources(backend: Backend, program: refimpl.Program) -> Sequence[Resources]:
    """What ptxas says of each kernel of our own CUDA text, for sm_90. Nothing, where there is no nvcc."""
    from codegen.harness.backends import Compiled, cubin_of
    from codegen.runtime.toolchain import BuildError

    if not isinstance(backend, Compiled) or not backend.target.startswith("cuda"):
        return ()
    try:
        return cubin_of(program, codegen.emit(program, "cuda", backend.schedule)).resources
    except BuildError:
        raise
    except refimpl.Error as error:
        click.echo(f"no resources are shown: {error}", err=True)
        return ()
