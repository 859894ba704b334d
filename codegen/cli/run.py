"""`exactop run`"""

from __future__ import annotations

import contextlib
import io
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING

import click

from codegen.cli import options
from codegen.cli.outputs import writing
from refimpl.errors import Error

if TYPE_CHECKING:
    from refimpl.graph import Array


@click.command("run")
@options.model
@options.inputs
@options.dims
@options.task_changes
@click.option("--backend", default="reference", metavar="NAME", help="By default, the exact reference.")
@options.tuning_to_run
@options.ranges
@options.seed
@click.option("-o", "--output", type=options.PATH, help="A .npz file for the outputs, by name.")
@options.counters
def command(
    model: options.GivenModel, backend: str, tuning: options.Tuning, output: Path | None, counters: bool
) -> None:
    """Run MODEL, and print or save its outputs. Inputs that are not given are drawn."""
    from refimpl.graph.dtypes import type_text
    from refimpl.graph.values import printable
    from refimpl.oracle.backends.protocol import results_of
    from refimpl.oracle.inputs import draw

    outputs = click.get_current_context().with_resource(writing(output))
    program, given = model.load(drawing=True)
    outputs.check()
    run = tuning.backend(backend, program).prepare(program)
    arrays = draw(program, given, model.ranges, model.seed)
    if drawn := [name for name in arrays if name not in given and name not in program.pinned]:
        click.echo(f"drew {', '.join(map(repr, drawn))} with seed {model.seed}", err=True)
    with _counting() if counters else contextlib.nullcontext() as counted:
        returned = results_of(run(*arrays.values()))
    if counters and not counted:
        raise Error(
            f"--counters has nothing to count: the backend {backend!r} launched no kernel on the emulator. "
            "Use --backend cuda-emulated."
        )
    if len(returned) != len(program.outputs):
        raise Error(f"the backend {backend!r} gave {len(returned)} results, not {len(program.outputs)}.")
    results = {value.name: each for value, each in zip(program.outputs, returned, strict=True)}
    if output:
        outputs.write(_npz(results))
    for name, array in results.items():
        click.echo(
            f"{printable(name)}: {type_text(array.dtype, array.shape)}" + ("" if output else f"\n{array}")
        )
    if counters:
        click.echo(counted)


def _counting() -> contextlib.AbstractContextManager[object]:
    from codegen.emulator import counting

    return counting()


def _npz(arrays: Mapping[str, Array]) -> bytes:
    """As numpy.savez, which cannot take the names of its own parameters."""
    from refimpl.onnx.tensors import write_npy

    if lost := [name for name in arrays if "\0" in name]:
        raise Error(f"a .npz file cannot hold the NUL in the name {lost[0]!r}. Rename that output.")
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                write_npy(member, array)
    return content.getvalue()
