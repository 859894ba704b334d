"""Programs as graphs of ops: static shapes and dtypes, and no arithmetic.

This is all that the reference and the compiler share. Each family module holds its ops' signatures.
"""

from refimpl.graph.float_mode import standard_mode

with standard_mode():  # modules compute constants, and numpy starts threads that inherit the mode
    from refimpl.graph import (
        activations,
        contractions,
        einsum,
        elementwise,
        indexing,
        movement,
        norms,
        ordering,
        padding,
        reductions,
        resizing,
        scans,
        windows,
    )
    from refimpl.graph.dtypes import Array, DType, Shape
    from refimpl.graph.program import Program
    from refimpl.graph.signatures import SIGNATURES, Signature, rebuild
    from refimpl.graph.values import Node, Value, constant, placeholder

__all__ = [
    "SIGNATURES",
    "Array",
    "DType",
    "Node",
    "Program",
    "Shape",
    "Signature",
    "Value",
    "activations",
    "constant",
    "contractions",
    "einsum",
    "elementwise",
    "indexing",
    "movement",
    "norms",
    "ordering",
    "padding",
    "placeholder",
    "rebuild",
    "reductions",
    "resizing",
    "scans",
    "windows",
]
