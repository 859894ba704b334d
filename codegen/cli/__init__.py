"""The `exactop` command. Each subcommand is the `command` of the module of its name, imported when used."""

import sys
from importlib import import_module
from typing import Any

import click

from refimpl.errors import Error

COMMANDS = {
    "run": "Run a model, on the exact reference or on a backend.",
    "emit": "Print a model's loops, C or CUDA.",
    "check": "Judge backends against the exact reference.",
    "fuzz": "Judge a backend on random cases, and shrink its failures.",
    "golden": "Check golden files, or update them with text that has been run.",
    "explain": "Show each step from a model to its kernels, as a page or in the terminal.",
    "emulate": "Run a whole CUDA program with no GPU, and report its races and bad accesses.",
    "learn": "Take a course of exercises in CUDA and schedules, which marks your answers.",
    "bench": "Time a model's compiled kernel.",
    "tune": "Search for a model's fastest schedule on this machine.",
    "doctor": "Show what each target can do on this machine.",
}


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        return import_module(f"{__name__}.{cmd_name}").command if cmd_name in COMMANDS else None

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl(list(COMMANDS.items()))

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except Error as error:
            click.echo(f"error: {error}", err=True)
        except MemoryError as error:
            click.echo(f"error: this machine has too little memory for the job. {error}", err=True)
        except BrokenPipeError:
            raise  # for click, which ends quietly
        except OSError as error:
            click.echo(f"error: {error}", err=True)
        except KeyboardInterrupt:
            sys.exit(130)  # click would give 1, which here means a difference
        sys.exit(2)


@click.group("exactop", cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="exactop")
def main() -> None:
    """An exact reference for tensor programs, a compiler to readable C and CUDA, and goldens that are run.

    Exit status: 0 all held, 1 a difference was found, 2 bad input or usage, 3 something could not be judged.
    """
