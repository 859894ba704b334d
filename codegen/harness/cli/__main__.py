"""`python -m codegen.harness.cli` is `exactop`."""

from codegen.harness.cli import main

main(prog_name="exactop")
