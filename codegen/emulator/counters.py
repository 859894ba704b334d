"""What a profiler would count, for each line of the source. These are counts, not times."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import asdict, dataclass, fields
from typing import Any

import numpy as np

from codegen.emulator.places import Location, SourceLine, Sources
from refimpl.graph import Array
from refimpl.graph.values import printable


@dataclass(frozen=True)
class Counts:
    """Each is summed over warps. The fields are those of `Counts` in machine/program.h, in their order."""

    instructions: int
    sectors: int  # the 32-byte pieces of global memory that accesses touched
    fewest_sectors: int  # that could have held the same bytes
    shared_accesses: int
    bank_conflicts: int  # the extra passes that those accesses took
    branches: int
    divergent_branches: int


FIELDS = len(fields(Counts))
_TITLES = {
    "sectors": "sectors",
    "fewest_sectors": "fewest",
    "shared_accesses": "shared",
    "bank_conflicts": "conflicts",
    "branches": "branches",
    "divergent_branches": "divergent",
}


class Counters:
    """Adds up the launches that it is passed to. A helper in another file counts for its caller."""

    def __init__(self) -> None:
        self._totals: dict[SourceLine, Array] = defaultdict(lambda: np.zeros(FIELDS, np.uint64))
        self.executed: Counter[str] = Counter()  # by mnemonic, such as "ld.shared.f32"
        self.launches = self.threads = 0

    def add(self, counts: Array, places: list[Location], sources: Sources, threads: int) -> None:
        self.launches += 1
        self.threads += threads
        for at in np.flatnonzero(counts[:, 0]):
            self.executed[places[at].mnemonic] += int(counts[at, 0])
            lines = sources.lines(places[at])
            self._totals[next(line for line in lines if line.file == lines[-1].file)] += counts[at]

    def __iter__(self) -> Iterator[tuple[SourceLine, Counts]]:
        return ((line, Counts(*self._totals[line].tolist())) for line in sorted(self._totals))

    @property
    def total(self) -> Counts:
        return Counts(*sum(self._totals.values(), np.zeros(FIELDS, np.uint64)).tolist())

    def __bool__(self) -> bool:
        return bool(self._totals)

    def records(self) -> list[dict[str, Any]]:
        """For JSON: each line, with all its counts."""
        return [{"file": file, "line": at, "text": text, **asdict(each)} for (file, at, text), each in self]

    def __str__(self) -> str:
        """A table of the lines that touch memory or diverge, and the total."""
        rows = [
            (each, f"{line.file}:{line.number}: {printable(line.text.expandtabs(1))}")
            for line, each in self
            if each.sectors or each.shared_accesses or each.divergent_branches
        ]
        rows.append((self.total, "in all. These are counts, not times"))
        columns = [
            [title, *(f"{getattr(each, field):,}" for each, _ in rows)] for field, title in _TITLES.items()
        ]
        aligned = [[cell.rjust(max(map(len, column))) for cell in column] for column in columns]
        return "\n".join(map("  ".join, zip(*aligned, ["line", *(text for _, text in rows)], strict=True)))


CURRENT: ContextVar[Counters | None] = ContextVar("counters", default=None)


@contextmanager
def counting() -> Iterator[Counters]:
    """Counts each launch that this thread makes on the emulator, unless it has counters of its own."""
    token = CURRENT.set(counters := Counters())
    try:
        yield counters
    finally:
        CURRENT.reset(token)
