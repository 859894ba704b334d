"""Profiles: what a backend is allowed to do. Each looser one adds relaxations to "strict" or "default"."""

import functools
import re
from dataclasses import dataclass, replace

import numpy as np

from refimpl.errors import Error
from refimpl.exact.rounding import FORMATS
from refimpl.graph import Program
from refimpl.graph.dtypes import HALVES, DType
from refimpl.ops.models import Arithmetic


@dataclass(frozen=True)
class Profile:
    name: str
    ulps: float  # of pow and the transcendental functions
    quotient_ulps: float  # of division and sqrt
    every_edge: bool  # it is held to the reference even where ONNX is silent
    rounds_each_op: bool  # else it may fuse a product into a sum, or keep a 16-bit result wider
    gradual: bool  # sums and functions keep their accuracy among the subnormals
    textbook: bool  # means and norms follow their definition
    relaxations: frozenset[str] = frozenset()

    def arithmetic(self, dtype: DType) -> Arithmetic:
        """How it works on a node with results of a float dtype."""
        widens = dtype in HALVES and "float16-accumulation" not in self.relaxations
        working = FORMATS[np.dtype("float32") if widens else dtype]
        stored = FORMATS[dtype] if dtype in HALVES and not self.textbook else None
        underflow = working.least if self.gradual else working.tiny
        return Arithmetic(working, self.ulps, underflow, self.textbook, stored)

    @property
    def truncates(self) -> bool:
        """Whether products of 16 bits or fewer may be summed as tensor cores sum them."""
        return not self.textbook or "tensor-cores" in self.relaxations

    def allowing(self, relaxation: str) -> "Profile":
        if relaxation in self.relaxations or (relaxation == "tensor-cores" and self.truncates):
            return self
        name = relaxation if self.name == "default" else f"{self.name}+{relaxation}"
        gradual = self.gradual and relaxation != "flush-subnormals"
        return replace(self, name=name, gradual=gradual, relaxations=self.relaxations | {relaxation})


_BASES = {
    "strict": Profile("strict", 4, 0, every_edge=True, rounds_each_op=True, gradual=True, textbook=True),
    "default": Profile(
        "default", 8, 2, every_edge=False, rounds_each_op=False, gradual=False, textbook=False
    ),
}
# Each relaxation, and what a result that needs it is consistent with.
RELAXATIONS = {
    "unstable-ties": "ties broken in any order",
    "flush-subnormals": "subnormals flushed to zero",
    "fast-conv": "Winograd or FFT convolution",
    "tensor-cores": "sums of narrow products that are truncated, as on tensor cores",
    "tf32": "TF32 inputs",
    "float16-accumulation": "16-bit accumulation and arithmetic",
}


def as_profile(given: str | Profile | None) -> Profile:
    """The profile of a name, or of several joined by +."""
    if isinstance(given, Profile):
        return given
    first, *others = names = re.split("[+,]", "default" if given is None else str(given))
    relaxations = others if first in _BASES else names
    if not set(relaxations) <= set(RELAXATIONS):
        legal = ", ".join(map(repr, [*_BASES, *RELAXATIONS]))
        raise Error(f"there is no profile {given!r}. Use one of {legal}, or several as in 'tf32+fast-conv'.")
    return functools.reduce(Profile.allowing, relaxations, _BASES.get(first, _BASES["default"]))


def profile_of(backend: object, program: Program) -> Profile:
    """A backend's own. Its `profile` is a name, or a function that gives one for a program."""
    declared = getattr(backend, "profile", None)
    return as_profile(declared(program) if callable(declared) else declared)
