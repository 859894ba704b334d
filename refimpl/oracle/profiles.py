"""Profiles: what a backend is allowed to do."""

from dataclasses import dataclass

import numpy as np

from refimpl.errors import Error
from refimpl.exact.rounding import FORMATS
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

    def arithmetic(self, dtype: DType) -> Arithmetic:
        """How it works on a node with results of a float dtype."""
        working = FORMATS[np.dtype("float32") if dtype in HALVES else dtype]
        return Arithmetic(working, self.ulps, working.least if self.gradual else working.tiny, self.textbook)


PROFILES = {
    profile.name: profile
    for profile in [
        Profile("strict", 4, 0, every_edge=True, rounds_each_op=True, gradual=True, textbook=True),
        Profile("default", 8, 2, every_edge=False, rounds_each_op=False, gradual=False, textbook=False),
    ]
}


def as_profile(given: str | Profile | None) -> Profile:
    if isinstance(given, Profile):
        return given
    if given is not None and (not isinstance(given, str) or given not in PROFILES):
        raise Error(f"there is no profile {given!r}. Use one of {', '.join(map(repr, PROFILES))}.")
    return PROFILES[given or "default"]
