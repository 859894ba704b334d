"""A node under a profile: the arithmetic that it may run in, and what a backend may fuse it with."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from refimpl.exact.rounding import FLOAT64, FORMATS
from refimpl.graph import Array, DType, Node
from refimpl.graph.allowances import (
    Allowance,
    InFloat32,
    Unrounded,
)
from refimpl.graph.dtypes import HALVES
from refimpl.ops.evaluation import evaluate_node, record_of
from refimpl.ops.models import Arithmetic, Pointwise
from refimpl.oracle.bounds import (
    relaxations,
    truncation,
)
from refimpl.oracle.bounds.truncation import Truncation
from refimpl.oracle.profiles import Profile

MARGIN = 10  # where errors are judged statistically, how many times their deviation a backend may be off by


@dataclass(frozen=True)
class Step:
    """A node as some backend runs it."""

    node: Node
    profile: Profile
    feeds_others: bool  # so a backend that fuses ops may never round its result
    scaled: bool = False  # next, by a scale that such a backend may fold into a sum's factors
    shifted: bool = False  # later, by an addend that such a backend may start this sum of products from

    @property
    def dtype(self) -> DType:
        return self.node.outputs[0].dtype

    @property
    def narrowed(self) -> bool:
        """Whether it may be worked in float32, though it is written in float64."""
        return self.node.allows(InFloat32) and not self.profile.textbook

    @property
    def arithmetic(self) -> Arithmetic:
        return self.profile.arithmetic(np.dtype("float32") if self.narrowed else self.dtype)

    @functools.cached_property
    def cut(self) -> Truncation | None:
        """How its sums may be truncated, if they may run on tensor cores."""
        return truncation.of(self.node, self.profile)

    @property
    def fusable(self) -> bool:
        return self.feeds_others and not self.profile.rounds_each_op

    @property
    def kept_wide(self) -> bool:
        return self.fusable and self.dtype in HALVES

    @property
    def skips_cast(self) -> bool:
        """Whether it is a cast to 16 bits that a fused kernel may leave until after the next op."""
        narrows = self.node.op == "astype" and self.node.inputs[0].dtype in FORMATS.keys() - HALVES
        return self.kept_wide and (narrows or self.node.allows(Unrounded))

    @property
    def unrounded(self) -> bool:
        """Whether its consumers may get its result before it is rounded."""
        model = record_of(self.node.op).model
        accuracy = model.accuracy if isinstance(model, Pointwise) and self.dtype in FORMATS else None
        in_float64 = accuracy not in (None, "exact") and self.dtype != FLOAT64
        return self.kept_wide or (self.fusable and (accuracy == "product" or in_float64))

    @property
    def folded(self) -> bool:
        return self.scaled and self.fusable

    def leaves_open(self, kind: type[Allowance]) -> bool:
        """Whether the node has an allowance for what is unspecified, and the profile grants those."""
        return self.node.allows(kind) and not self.profile.every_edge

    def may(self, relaxation: str) -> bool:
        return relaxation in self.profile.relaxations and relaxations.bears_on(relaxation, self.node)

    def exact(self, arrays: Sequence[Array]) -> Array:
        return evaluate_node(self.node, arrays)[0]
