"""`exactop emit`"""

import sys
from pathlib import Path

import click

import codegen
from codegen.harness.cli import options

_SUFFIXES = {"c": ".c", "cuda": ".cu"}  # of the targets whose text includes exactop.h


@click.command("emit")
@options.model
@click.option("--target", default="c", metavar="T", help="c (the default), cuda, cinn or loops.")
@options.schedule
@options.cpu
@click.option("--standalone", is_flag=True, help="Put the helpers in the text, so that it needs no header.")
@options.dims
@options.inputs
@click.option("-o", "--output", type=options.PATH, help="Write to this file, and its header beside it.")
def command(
    model: Path,
    target: str,
    schedule: str,
    cpu: str | None,
    standalone: bool,
    dims: dict[str, int],
    inputs: tuple[Path, ...],
    output: Path | None,
) -> None:
    """Print the text that MODEL compiles to."""
    from codegen.harness.schedules import named_schedule
    from codegen.runtime import cinn, unit
    from refimpl.onnx.files import write_file

    if output:
        options.check_output(output, model, *inputs)
    program, _ = options.load_model(model, dims, inputs)
    steps = named_schedule(schedule, program, target, cpu)
    text = codegen.emit(program, target, steps, cpu=cpu, standalone=standalone)
    if not output:
        _show(text, {"loops": "python", "cuda": "cuda", "cinn": "cpp"}.get(target, "c"))
        return
    if target != "loops" and not standalone:
        header = output.with_name((cinn if target == "cinn" else unit).HEADER_NAME)
        if header == output:
            raise click.BadParameter(f"{header.name} is the name of the text's header.", param_hint="-o")
        write_file(header, _shared_header(output, target, text).encode())
    write_file(output, text.encode())


def _show(text: str, language: str) -> None:
    if sys.stdout.isatty():
        from rich.console import Console
        from rich.syntax import Syntax

        Console(soft_wrap=True).print(Syntax(text, language, theme="ansi_dark").highlight(text), end="")
    else:
        click.echo(text, nl=False)


def _shared_header(output: Path, target: str, text: str) -> str:
    """The header for this text and for those that were emitted into its folder before."""
    from codegen.printers.entry import INCLUDE
    from codegen.runtime import cinn, library

    def beside(suffix: str, include: str) -> list[str]:
        paths = [
            path for path in sorted(output.parent.glob(f"*{suffix}")) if path != output and path.is_file()
        ]
        others = (path.read_text("utf-8", errors="replace") for path in paths)
        return [other for other in others if include in other]

    if target == "cinn":
        return cinn.header("\n".join([text, *beside(".cc", cinn.INCLUDE), *beside(".cpp", cinn.INCLUDE)]))
    headers = {}
    for each, suffix in _SUFFIXES.items():
        if texts := [text] * (each == target) + beside(suffix, INCLUDE):
            headers[each] = library.header(each, "\n".join(texts))
    if len(headers) == 1:
        return headers[target]
    return f"#ifdef __CUDACC__\n{headers['cuda']}#else\n{headers['c']}#endif\n"
