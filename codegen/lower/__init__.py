"""From ops to stages. Each family module registers its ops' strategies."""

from codegen.lower import (
    activations,
    contractions,
    elementwise,
    movement,
    norms,
    ordering,
    reductions,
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
    "movement",
    "norms",
    "ordering",
    "reductions",
    "windows",
]
