"""The loops and branches of a program's entry, which call whole kernels."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeAlias

from codegen.ir.expr import Buffer, Expr, Var
from refimpl.errors import counted


@dataclass(frozen=True, eq=False)
class Repeat:
    """`step` counts its trips. With a `condition`, a bool that is read before each, it outlives them."""

    note: str
    step: Var
    trips: int
    condition: Buffer | None = None
    indices: tuple[tuple[Var, Expr], ...] = ()  # that each trip works out from its step

    def __str__(self) -> str:
        return "at each step of a loop" if self.condition else f"at each of {counted(self.trips, 'step')}"


@dataclass(frozen=True, eq=False)
class Arm:
    """One side of a branch. It runs if the one bool in `condition` is as it `holds`."""

    note: str
    condition: Buffer
    holds: bool

    def __str__(self) -> str:
        return f"{'if' if self.holds else 'unless'} {self.condition.name}"

    def follows(self, other: object) -> bool:
        """Whether it is the `else` of what comes before it."""
        before = other.control if isinstance(other, Region) else None
        return isinstance(before, Arm) and before.condition == self.condition and before.holds


@dataclass(frozen=True, eq=False)
class Apart:
    """What runs unless the caller has given an output the memory of the input that it updates."""

    input: Buffer
    output: Buffer
    condition: None = None

    @property
    def note(self) -> str:
        return f"{self.output.name} is an update of {self.input.name}. In the same memory it needs no copy"

    def __str__(self) -> str:
        return f"unless {self.output.name} is {self.input.name}"


Control: TypeAlias = Repeat | Arm | Apart
Within: TypeAlias = tuple[Control, ...]  # outermost first


@dataclass(frozen=True)
class Region:
    """A loop or an arm. `places` are those of all the launches in it, and `parts` has them nested."""

    control: Control
    places: range
    parts: tuple[Region | int, ...]


def regions(within: Sequence[Within], start: int = 0, depth: int = 0) -> tuple[Region | int, ...]:
    """The places of some launches, nested, from what is around each."""
    parts: list[Region | int] = []
    for controls, group in itertools.groupby(within, lambda each: each[depth : depth + 1]):
        own = list(group)
        places, start = range(start, start + len(own)), start + len(own)
        parts += [Region(controls[0], places, regions(own, places[0], depth + 1))] if controls else places
    return tuple(parts)
