"""`exactop check`"""

from __future__ import annotations

import json
import sys
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

import codegen
import refimpl
from codegen.harness.cli import options

if TYPE_CHECKING:
    from codegen.runtime.gpu import Resources
    from refimpl.oracle.backends import Backend

_PROGRAM_NAMES = ("program.onnxtxt", "program.onnx")


@click.command("check")
@click.argument("models", nargs=-1, required=True, type=options.PATH, metavar="MODEL|CASE_FOLDER...")
@click.option("--backend", "backends", multiple=True, default=["c"], metavar="NAME", help="By default, c.")
@options.inputs
@options.dims
@options.schedule
@options.cpu
@options.threads
@click.option("--profile", metavar="P", help="What the backend may do. By default, its own profile.")
@options.seed
@options.allow
@options.as_json
def command(
    models: tuple[Path, ...],
    backends: tuple[str, ...],
    inputs: tuple[Path, ...],
    dims: dict[str, int],
    schedule: str,
    cpu: str | None,
    threads: int | None,
    profile: str | None,
    seed: int,
    allow: tuple[str, ...],
    as_json: bool,
) -> None:
    """Run each model on each backend, and judge the results against the exact reference.

    A case folder holds a program.onnxtxt or program.onnx, and may hold an inputs.npz. Inputs that are not
    given are drawn, in several families.
    """
    entries: list[dict[str, Any]] = []
    for path in models:
        model, files = _case(path, inputs)
        program, given = options.load_model(model, dims, files)
        for name in backends:
            backend = options.backend(name, program, schedule, cpu, threads)
            report = refimpl.check(backend, program, inputs=given, profile=profile, seed=seed)
            resources = _resources(backend, program)
            entry = {"model": str(path), "backend": name, **json.loads(report.to_json())}
            entries.append(entry | {"resources": list(map(asdict, resources))})
            if not as_json:
                click.echo("\n  ".join([f"{path} on {name}: {report}", *map(str, resources)]))
    if as_json:
        click.echo(json.dumps(entries, indent=2))
    sys.exit(options.exit_status((entry["verdict"] for entry in entries), allow))


def _case(path: Path, inputs: Sequence[Path]) -> tuple[Path, Sequence[Path]]:
    """The model and the input files that an argument stands for."""
    if not path.is_dir():
        return path, inputs
    for name in _PROGRAM_NAMES:
        if (path / name).exists():
            return path / name, inputs or list(path.glob("inputs.npz"))
    raise refimpl.Error(f"{path} is a folder with no {' or '.join(_PROGRAM_NAMES)}.")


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
