"""Buffers that know which elements are set, and which trips of parallel loops have touched each."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from codegen.ir import codes
from codegen.ir.expr import Buffer
from codegen.ir.types import Type
from refimpl.errors import Error
from refimpl.graph import Array


class Violation(Error):
    """Something that the loops do, and that no correct kernel would."""


@dataclass(frozen=True)
class Unset:
    """Stands for a value that cannot be relied on, and for all that is computed from it.

    Lanes past a tail load such values and drop them. So one is reported only when it reaches an output,
    an index or a branch.
    """

    reason: str


class Trip(NamedTuple):
    run: int  # tells the executions of loops apart
    loop: str
    number: int
    noun: str = "trips"


Trips = tuple[Trip, ...]  # of the parallel loops around a statement, outermost first


def rivals(one: Trips, other: Trips) -> str:
    """Names two trips that may run at once, if these are such."""
    for a, b in zip(one, other, strict=False):
        if a != b:
            return f"{a.noun} {a.number} and {b.number} of the {a.loop}" if a.run == b.run else ""
    return ""


class Memory:
    """A buffer's elements, in the order in which they are stored. One that was never set is None."""

    def __init__(self, buffer: Buffer, data: Array | None = None) -> None:
        self.buffer, self.is_given = buffer, data is not None
        self.values: list[Any] = [None] * buffer.size
        if data is not None:
            data = codes.unpacked(data, Type(buffer.dtype), buffer.shape) if data.dtype == np.uint8 else data
            self.values = list(data.reshape(-1)) if Type(buffer.dtype).is_float else data.reshape(-1).tolist()
        self.writers: dict[int, Trips] = {}
        self.readers: dict[int, Trips] = {}

    def element(self, position: int) -> str:
        buffer = self.buffer
        at = [position // stride % size for stride, size in zip(buffer.strides, buffer.shape, strict=True)]
        return f"{buffer.name}{at or ''}"

    def home(self, position: int) -> tuple["Memory", int]:
        """The memory that holds an element, and its position there."""
        return self, position

    def _outside(self, verb: str, position: int) -> Violation:
        name, size = self.buffer.name, self.buffer.size
        return Violation(f"out of bounds: element {position} of {name!r} is {verb}, and it has {size}")

    def read(self, position: int, trips: Trips) -> Any:
        if not 0 <= position < len(self.values):
            raise self._outside("read", position)
        value = self.values[position]
        if value is None:
            return Unset(f"unset read: {self.element(position)} is read before anything is stored to it")
        if trips and not self.is_given:
            if pair := rivals(self.writers.get(position, ()), trips):
                return Unset(f"race: of {pair}, one writes {self.element(position)} and the other reads it")
            if not rivals(self.readers.get(position, ()), trips):
                self.readers[position] = trips
        return value

    def write(self, position: int, value: Any, trips: Trips) -> None:
        if not 0 <= position < len(self.values):
            raise self._outside("written", position)
        if type(value) is Unset and self.buffer.scope == "output":
            raise Violation(f"{value.reason}, and that reaches {self.element(position)}")
        if trips:
            if pair := rivals(self.writers.get(position, ()), trips):
                raise Violation(f"race: {pair} both write {self.element(position)}")
            if pair := rivals(self.readers.get(position, ()), trips):
                raise Violation(
                    f"race: of {pair}, one reads {self.element(position)} and the other writes it"
                )
            self.writers[position] = trips
        self.values[position] = value

    def array(self) -> Array:
        for position, value in enumerate(self.values):
            if value is None:
                raise Violation(f"unset output: nothing is stored to {self.element(position)}.")
        return np.array(self.values, self.buffer.dtype).reshape(self.buffer.shape)


class Part(Memory):
    """A buffer that lies in another, from one of its elements on."""

    def __init__(self, buffer: Buffer, whole: Memory, start: int) -> None:
        self.buffer, self._whole, self._start = buffer, whole, start

    def home(self, position: int) -> tuple[Memory, int]:
        return self._whole, self._start + position

    def read(self, position: int, trips: Trips) -> Any:
        if not 0 <= position < self.buffer.size:
            raise self._outside("read", position)
        return self._whole.read(self._start + position, trips)

    def write(self, position: int, value: Any, trips: Trips) -> None:
        if not 0 <= position < self.buffer.size:
            raise self._outside("written", position)
        self._whole.write(self._start + position, value, trips)
