"""From ops to stages. Each family module registers its ops' strategies."""

from codegen.lower import (
    activations,
    contractions,
    elementwise,
    formulas,
    indexing,
    movement,
    norms,
    ordering,
    padding,
    rank_counting,
    reductions,
    resizing,
    scans,
    transposed,
    windows,
)
from codegen.lower.lowering import STRATEGIES, Lowering, Strategy
from codegen.lower.tensors import Tensors

__all__ = [
    "STRATEGIES",
    "Lowering",
    "Strategy",
    "Tensors",
    "activations",
    "contractions",
    "elementwise",
    "formulas",
    "indexing",
    "movement",
    "norms",
    "ordering",
    "padding",
    "rank_counting",
    "reductions",
    "resizing",
    "scans",
    "transposed",
    "windows",
]
