"""The two forms that a program takes in the compiler: stages, and the loops that are built from them."""

from codegen.ir import expr  # noqa: F401  (first: its operators and the builders import each other)
