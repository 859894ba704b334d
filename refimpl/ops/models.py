"""The error models: what a correct kernel's result may differ by, and how doubt in an operand carries on.

A model only describes. The oracle turns it into bounds and into noise.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal, TypeAlias

import numpy as np
from numpy.random import Generator

from refimpl.exact.rounding import Format
from refimpl.graph.dtypes import Array, Shape

FUNCTION_NOISE = 16  # the deviation, in rounding units, of a library function: the same for all elements


def sum_noise(
    unit: float, terms: Array | int, total: Array, squares: Array, size: Array | None = None
) -> Array:
    """The typical error of a sum taken in order, from its non-zero terms' count, sum and sum of squares.

    Terms of one sign may all round the same way. Given `size`, the sum of their magnitudes, it is for them
    at least a tenth of that worst case.
    """
    deviation = np.sqrt(terms * (total * total / 3 + squares / 2) + squares)
    if size is not None:
        deviation = np.maximum(
            deviation, terms / 20 * np.abs(total) * (np.abs(total) / np.maximum(size, 1e-300))
        )
    return np.asarray(unit * deviation)


def jitter(random: Generator, shape: Shape) -> Array:
    """Independent errors of deviation 1. They are uniform, as rounding errors are."""
    return np.asarray((random.random(shape, np.float32) - np.float32(0.5)) * np.float32(12**0.5))


@dataclass(frozen=True)
class Selection:
    """Each result is an element of an operand, and never falls when the operands rise.

    Movement, `max` and `sort` are of this kind. `selectors` are the operands that only say which element to
    take. An op that picks by value has `reach(mask, **attrs)`: the results that the marked elements bear on.
    """

    selectors: tuple[int, ...] = ()
    reach: Callable[..., Array] | None = None
    either_zero: bool = False


@dataclass(frozen=True)
class Pointwise:
    """An elementwise op that is monotonic in each operand on either side of zero, within each `piece`.

    `accuracy` is "exact" if all backends must give the same bits, "rounded" for IEEE 754's + and -, "product"
    for its ×, which some backends fuse into a sum, "quotient" for its ÷ and sqrt, which some approximate,
    and "library" for all others.
    `floor(x, **attrs)` is an absolute error, in rounding units, that ordinary libraries need besides their
    ULPs. `turn(**attrs)` is one more operand at which it turns. `float64_ulps` are added to the profile's
    in float64, where the op is built on library functions that may use up the profile's by themselves.
    """

    estimate: Callable[..., Array]
    accuracy: Literal["exact", "rounded", "product", "quotient", "library"] = "exact"
    continuous: bool = True
    either_zero: bool = False
    piece: Callable[..., Array] | None = None
    floor: Callable[..., Array | float] | None = None
    turn: Callable[..., float] | None = None
    float64_ulps: float = 0


@dataclass(frozen=True)
class Summation:
    """A sum, of products or not. `layout(kernel, *arrays, **attrs)` applies a kernel to it as `Dot`s."""

    layout: Callable[..., Array]
    selectors: tuple[int, ...] = ()  # the operands that only say which terms go together


@dataclass(frozen=True)
class Ranking:
    """The last result indexes the first elements in order along `axis`. Any other holds their values."""

    descending: Callable[..., bool]


@dataclass(frozen=True)
class Arithmetic:
    """How a backend works on one node."""

    format: Format  # that it computes in
    ulps: float  # the error of a library function
    underflow: float  # the absolute error of a result too small to be normal
    textbook: bool  # norms follow their definition, with no running mean and no folded constants
    stored: Format | None = None  # the 16-bit type in which the steps of a formula may be stored


@dataclass(frozen=True)
class Composite:
    """A formula that the reference rounds once and kernels work in steps. All its functions take attrs.

    `estimate(*arrays)` gives it in float64. `bound(arithmetic, arrays, radii)` gives its greatest error when
    each operand is known to within a radius. `noise(arithmetic, *arrays)` gives a function that draws one
    typical error from a random generator. An op that is far from linear has `extremes(x, radius)`: its
    least and greatest results, or None if the radius is too small for that to matter.
    """

    estimate: Callable[..., Array]
    bound: Callable[..., Array]
    noise: Callable[..., Callable[..., Array]]
    probes: Callable[..., dict[str, Array]] | None = None  # first operands that show its usual faults
    sure_infinities: bool = False  # an infinite estimate is required wherever the bound is finite
    extremes: Callable[..., tuple[Array, Array] | None] | None = None
    saturated: Callable[..., bool] | None = None  # `saturated(x, mask)`: whether right kernels differ on x


@dataclass(frozen=True)
class Nested:
    """A loop or a branch. Its errors are those of the nodes in its bodies."""


Model: TypeAlias = Selection | Pointwise | Summation | Ranking | Composite | Nested
