"""Allowances: what a front end knows of the other ways in which a node may rightly be computed.

They are plain data, and change no exact result. The oracle reads them under every profile but `strict`.
Where one has an `operand`, that is a position among the node's operands, or None for its result.
The last four are for `grad`, and say where a spec's gradient is not that of its values.
"""

from dataclasses import dataclass
from typing import Literal

from refimpl.errors import Error


@dataclass(frozen=True)
class Allowance:
    def check(self, operands: int, rank: int) -> None:
        """Raises `Error` unless it fits a node with so many operands, and a result of that rank."""

    def _require(self, fits: bool) -> None:
        if not fits:
            raise Error(f"{self} does not fit its node.")


@dataclass(frozen=True)
class Doubt(Allowance):
    """Each element may be off by so many rounding units of a size.

    The size is 1, the element's own, or the greatest along an `axis` of the result, by default all. The
    unit is that of the node's dtype, or float32's if it may work in that.
    """

    units: float
    of: Literal["one", "element", "greatest"] = "one"
    operand: int | None = None
    axis: int | None = None

    def check(self, operands: int, rank: int) -> None:
        self._require(self.units >= 0 and self.of in ("one", "element", "greatest"))
        self._require(self.operand in (None, *range(operands)))
        self._require(self.axis is None or (self.operand is None and self.axis in range(rank)))


# A product of two dequantised operands may sum their integers. It then skips the rounding of each operand,
# and rounds the sum, the product of the scales, and the product of those two.
SCALED_INTEGERS = Doubt(4, "element", 0), Doubt(1, "element", 1)


@dataclass(frozen=True)
class Limit(Allowance):
    """Nothing is required of NaN, of an element whose size is above `most`, or between 0 and `least`."""

    most: float
    least: float = 0.0
    operand: int | None = None

    def check(self, operands: int, rank: int) -> None:
        self._require(0 <= self.least <= self.most and self.operand in (None, *range(operands)))


@dataclass(frozen=True)
class InFloat32(Allowance):
    """A float64 node may work in float32, and round its result to that."""


@dataclass(frozen=True)
class NarrowFactors(Allowance):
    """The factors of a float32 sum of products were widened from a type that tensor cores take.

    The oracle sees such casts by itself. This is for a part of a program that has left them behind.
    """

    dtype: str

    def check(self, operands: int, rank: int) -> None:
        self._require(self.dtype in ("float16", "bfloat16", "float8_e4m3fn", "float8_e5m2"))


@dataclass(frozen=True)
class Unrounded(Allowance):
    """A cast that the user did not ask for: the next op may get the operand as it is."""


@dataclass(frozen=True)
class EitherZero(Allowance):
    """A zero in the result may have either sign."""


@dataclass(frozen=True)
class LosesNan(Allowance):
    """Nothing is required where the result is NaN."""


@dataclass(frozen=True)
class Saturates(Allowance):
    """An infinity in the result may be the greatest finite number of that sign."""


@dataclass(frozen=True)
class ExactAttributes(Allowance):
    """Its real attributes were float32 from the start. This withdraws the digits that they may have lost."""


@dataclass(frozen=True)
class AnyOrder(Allowance):
    """A ranking may give the elements that it picks in any order."""


@dataclass(frozen=True)
class AnyTies(Allowance):
    """A ranking may give equal elements in any order."""


@dataclass(frozen=True)
class AnyUpdate(Allowance):
    """Of a plain scatter's updates of one element, any one may stay. Without this, so may anything else."""

    def check(self, operands: int, rank: int) -> None:
        self._require(operands == 3)


@dataclass(frozen=True)
class NoNegativeIndex(Allowance):
    """A gather or a scatter need not take indices that count from the end, so none is drawn."""


@dataclass(frozen=True)
class ValidRange(Allowance):
    """The op that reads this result, such as a length, takes only these values. So no other is drawn."""

    least: float
    most: float

    def check(self, operands: int, rank: int) -> None:
        self._require(self.least <= self.most)


@dataclass(frozen=True)
class EitherBranch(Allowance):
    """A `where` between two readings of an op: each element may come from either, whatever the condition."""

    def check(self, operands: int, rank: int) -> None:
        self._require(operands == 3)


@dataclass(frozen=True)
class UnitAxes(Allowance):
    """The result, and so what is computed from it, may lack its axes of length 1."""


@dataclass(frozen=True)
class Between(Allowance):
    """A `where` of two slopes at a kink, or of two formulas: each element may be anything between them."""

    def check(self, operands: int, rank: int) -> None:
        self._require(operands == 3)


@dataclass(frozen=True)
class SharedTies(Allowance):
    """A `scatter_add` into zeros, at the indices of a ranking with `AnyTies`: ties may share the updates.

    That is any mean, with any weights, of the results that the orders of the ties give.
    """

    def check(self, operands: int, rank: int) -> None:
        self._require(operands == 3)


@dataclass(frozen=True)
class Detached(Allowance):
    """No gradient flows to an operand."""

    operand: int

    def check(self, operands: int, rank: int) -> None:
        self._require(self.operand in range(operands))


@dataclass(frozen=True)
class Cancels(Allowance):
    """An operand's gradient is 0 but for rounding, as that of a variance's mean is, and may be left out."""

    operand: int

    def check(self, operands: int, rank: int) -> None:
        self._require(self.operand in range(operands))


@dataclass(frozen=True)
class InNorm(Allowance):
    """The power or the root in a norm. Where its first operand is 0 it has a slope of 0, and no infinite one.

    Nothing is required of the gradient of an element that may underflow when it is divided by the norm.
    """


@dataclass(frozen=True)
class UnknownGradient(Allowance):
    """The spec gives this result a gradient that the program does not hold."""

    why: str
