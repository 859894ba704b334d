"""What a drawer of one step works with: sizes that find faults, and operands old and new."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from random import Random
from typing import Any, TypeAlias, TypeVar

from refimpl.errors import Error
from refimpl.graph import DType, Shape, Value
from refimpl.graph.dtypes import NARROW, DTypes

T = TypeVar("T")

_WEIGHTS = {"float32": 8, "int64": 3, "int32": 2, "float16": 2} | {dtype.name: 0.25 for dtype in NARROW}
FLOAT_SETTINGS = (0.0, 1.0, -1.0, 0.5, 2.0, 0.1, -0.3, 1.5, 1e-3)


@dataclass(frozen=True)
class Scale:
    """How large a case is. The sizes lie on both sides of vector widths and tiles."""

    sizes: Sequence[int]
    elements: range  # of a first operand
    most: int  # elements of any tensor
    work: int  # terms of all the sums of one node


_TINY = (1, 1, 1, 2, 2, 2, 3, 3, 3, 4, 4, 5, 6, 7)
_LONG = (96, 100, 128, 129, 197, 256, 257, 300, 384, 515, 768, 1031)
SMALL = Scale((*_TINY, *_TINY, 0, 8, 8, 9, 15, 16, 17, 31, 32, 33, 65, 67), range(400), 3000, 50_000)
LARGE = Scale(
    (1, 1, 2, 3, 4, 7, 8, 12, 14, 16, 16, 17, 24, 28, 32, 32, 33, 48, 63, 64, 64, 65, *_LONG),
    range(4000, 70_000),
    140_000,
    12_000_000,
)


@dataclass(frozen=True)
class DrawnOp:
    """What a drawer gives: an op, its operands with None for a gap, and a `SketchNode`'s settings."""

    op: str
    operands: Sequence[Value | None]
    settings: dict[str, Any] = field(default_factory=dict)
    results: int = 1


@dataclass
class Draw:
    """One try at one step. A drawer raises `Error` where its op cannot follow the chain."""

    random: Random
    scale: Scale
    opset: int
    dtypes: DTypes
    last: Value | None = None  # what the step must take as its main operand
    earlier: Sequence[Value] = ()  # what it may take besides

    def chance(self, share: float) -> bool:
        return self.random.random() < share

    def pick(self, *choices: T) -> T:
        return self.random.choice(choices)

    def maybe(self, setting: T, share: float = 0.5) -> T | None:
        return setting if self.chance(share) else None

    def size(self) -> int:
        return self.pick(*self.scale.sizes)

    def shape(self, rank: int) -> Shape:
        if rank == 1 and self.scale.elements.start:
            return (self.random.choice(self.scale.elements),)
        for _ in range(100):
            shape = tuple(self.size() for _ in range(rank))
            if math.prod(size or 1 for size in shape) in self.scale.elements:
                return shape
        return tuple(self.pick(*_TINY[:9]) for _ in range(rank))

    def dtype(self, allowed: Sequence[DType]) -> DType:
        """One that the run is aimed at. Those that backends have most code for come most often."""
        choices = [dtype for dtype in self.dtypes if dtype in allowed]
        if not choices:
            raise Error("the op takes none of the dtypes.")
        weights = [_WEIGHTS.get(each.name, 1) for each in choices]
        return self.random.choices(choices, weights)[0]

    def main(self, allowed: Sequence[DType], ranks: Sequence[int] = (0, 1, 1, 2, 2, 2, 3, 3, 4, 5)) -> Value:
        """The main operand: the chain's last value, or a new one."""
        if self.last is None:
            return Value("", self.shape(self.pick(*ranks)), self.dtype(allowed))
        if self.last.dtype not in allowed or self.last.ndim not in ranks:
            raise Error("the op cannot take the chain's last value.")
        return self.last

    def other(self, shape: Sequence[int], dtype: DType) -> Value:
        """A further operand. At times it is an earlier value, which makes a residual or a diamond."""
        alike = [each for each in self.earlier if each.shape == tuple(shape) and each.dtype == dtype]
        return self.pick(*alike) if alike and self.chance(0.5) else Value("", tuple(shape), dtype)

    def narrower(self, shape: Shape) -> Shape:
        """A shape that broadcasts to this one."""
        if self.chance(0.4):
            return shape
        kept = shape[self.random.randint(0, len(shape)) :]
        return tuple(1 if self.chance(0.35) else size for size in kept)

    def spelled(self, axis: int, rank: int) -> int:
        """An axis, counted from either end. Negative axes came in opset 11."""
        return axis - rank if self.opset >= 11 and self.chance(0.3) else axis

    def axis(self, rank: int) -> int:
        if not rank:
            raise Error("a scalar has no axis.")
        return self.spelled(self.random.randrange(rank), rank)

    def axes(self, rank: int) -> list[int]:
        """One axis or more, in any order."""
        chosen = self.random.sample(range(rank), min(rank, self.pick(1, 1, 1, 2, 2, 3, 5)))
        return [self.spelled(axis, rank) for axis in (sorted(chosen) if self.chance(0.7) else chosen)]


Drawer: TypeAlias = Callable[[Draw], DrawnOp]
