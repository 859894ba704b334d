"""`exactop emit`"""

import sys
from pathlib import Path

import click

import codegen
from codegen.cli import options
from codegen.cli.outputs import writing


@click.command("emit")
@options.model
@click.option("--target", default="c", metavar="T", help="c (the default), cuda, cinn or loops.")
@options.tuning
@click.option("--standalone", is_flag=True, help="Put the helpers in the text, so that it needs no header.")
@options.shaping
@click.option("-o", "--output", type=options.PATH, help="Write to this file, and its header beside it.")
@click.option(
    "--bundle",
    type=click.Path(),
    metavar="DIR",
    help="Write a folder that builds without Python: the text, a header, the weights, main.c and a Makefile.",
)
@click.option("--name", help="What the names in a bundle's header begin with. By default, the model's name.")
def command(
    model: options.GivenModel,
    target: str,
    tuning: options.Tuning,
    standalone: bool,
    output: Path | None,
    bundle: str | None,
    name: str | None,
) -> None:
    """Print the text that MODEL compiles to, or write it with its weights as a bundle."""
    if bundle is None:
        if name is not None:
            raise click.UsageError("--name names a bundle. Add --bundle DIR.")
        return _emit(model, target, tuning, standalone, output)
    if output or standalone:
        raise click.UsageError("--bundle writes files of its own. Leave out -o and --standalone.")
    program, _ = model.load()
    codegen.bundle(program, bundle, target, tuning.steps(program, target), cpu=tuning.cpu, name=name)


def _emit(
    model: options.GivenModel, target: str, tuning: options.Tuning, standalone: bool, output: Path | None
) -> None:
    from codegen.cli import headers
    from codegen.targets import target_named

    chosen = target_named(target, printing=True)
    header = headers.beside(output, chosen) if output and chosen.header_name and not standalone else None
    with writing(header, output) as outputs:
        program, _ = model.load()
        outputs.check()
        steps = tuning.steps(program, target)
        text = codegen.emit(program, target, steps, cpu=tuning.cpu, standalone=standalone)
    if not output:
        _show(text, chosen.language.lower())
    elif header:
        outputs.write(headers.content(header, output, chosen, text).encode(), text.encode())
    else:
        outputs.write(text.encode())


def _show(text: str, language: str) -> None:
    if sys.stdout.isatty():
        from rich.console import Console
        from rich.syntax import Syntax

        Console(soft_wrap=True).print(Syntax(text, language, theme="ansi_dark").highlight(text), end="")
    else:
        click.echo(text, nl=False)
