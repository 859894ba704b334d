"""What an answer must achieve on the emulator's counters, and the advice that the counters give if not."""

import re
from collections.abc import Callable
from dataclasses import dataclass

from codegen.emulator import Counters, Counts
from refimpl.errors import counted

_LINES_SHOWN = 3


@dataclass(frozen=True)
class Measure:
    """Something that is counted. `share` is a source line's part in it, if lines have one."""

    name: str
    total: Callable[[Counters], int]
    advice: Callable[[Counters], str]
    share: Callable[[Counts], int] = lambda _: 0


@dataclass(frozen=True)
class Goal:
    measure: Measure
    limit: int
    at_least: bool = False

    def __str__(self) -> str:
        bound = f"at {'least' if self.at_least else 'most'} {self.limit:,}" if self.limit else "none"
        return f"{self.measure.name}: {bound}"

    def is_met(self, counters: Counters) -> bool:
        total = self.measure.total(counters)
        return total >= self.limit if self.at_least else total <= self.limit

    def costliest_lines(self, counters: Counters) -> list[str]:
        shares = [(share, line) for line, counts in counters if (share := self.measure.share(counts))]
        shares.sort(key=lambda each: -each[0])
        return [f"{share:,} at line {line.number}: {line.text}" for share, line in shares[:_LINES_SHOWN]]


def _by_line(name: str, share: Callable[[Counts], int], advice: Callable[[Counters], str]) -> Measure:
    return Measure(name, lambda counters: share(counters.total), advice, share)


def _instructions(name: str, pattern: str, advice: str) -> Measure:
    """Those that ran. One in dead code does not count."""

    def total(counters: Counters) -> int:
        return sum(count for mnemonic, count in counters.executed.items() if re.match(pattern, mnemonic))

    return Measure(name, total, lambda _: advice)


def _on_sectors(counters: Counters) -> str:
    line, counts = max(counters, key=lambda each: each[1].sectors - each[1].fewest_sectors)
    if counts.sectors > 1.5 * counts.fewest_sectors:
        return (
            f"The accesses of line {line.number} are not coalesced: they touch {counts.sectors:,} sectors, "
            f"where {counts.fewest_sectors:,} could hold the same bytes. Make the index that changes with "
            "threadIdx.x the one along a row."
        )
    return (
        "No access is scattered, so there are too many of them. Either the same data is fetched again and "
        "again, or only a few threads of a warp take part in each. Fetch data once, with whole warps, and "
        "keep it in registers or shared memory."
    )


def _on_conflicts(counters: Counters) -> str:
    line, counts = max(counters, key=lambda each: each[1].bank_conflicts)
    turns = 1 + counts.bank_conflicts / counts.shared_accesses
    return (
        f"An access of line {line.number} takes {turns:.3g} turns on average, as threads of a warp want "
        "different words from one bank. Work out index % 32 for all 32 threads of a warp, which spans "
        "several rows of a narrow block. The banks all differ if each thread's index is the same odd step "
        "from the last one's, so change the indexing, or the length of the rows."
    )


def _on_shared_accesses(counters: Counters) -> str:
    line, counts = max(counters, key=lambda each: each[1].shared_accesses)
    return (
        f"Line {line.number} makes {counts.shared_accesses:,} of them. An access costs the same whether one "
        "thread of the warp takes part or all 32. Pack the work into few warps, and keep in registers what "
        "no other warp needs."
    )


def _on_divergence(counters: Counters) -> str:
    line, _ = max(counters, key=lambda each: each[1].divergent_branches)
    return (
        f"At line {line.number}, the threads of a warp go different ways. Choose the threads that work so "
        "that they are neighbours: then most warps work as a whole, or skip as a whole."
    )


def _on_launches(counters: Counters) -> str:
    return (
        f"It takes {counted(counters.launches, 'kernel')}, which pass their results on through global "
        "memory. Each stage that is not part of another is a kernel. print(steps.stages) lists them."
    )


def _on_threads(counters: Counters) -> str:
    return (
        f"All the work falls to {counted(counters.threads, 'thread')}. A loop that is not bound runs trip by "
        "trip in one thread. Bind the outer loops to blocks, and inner ones to threads. A directive changes "
        "nothing in place, so keep what it returns: steps = steps.bind(...)."
    )


SECTORS = _by_line("sectors of global memory", lambda counts: counts.sectors, _on_sectors)
CONFLICTS = _by_line("bank conflicts", lambda counts: counts.bank_conflicts, _on_conflicts)
SHARED = _by_line("accesses to shared memory", lambda counts: counts.shared_accesses, _on_shared_accesses)
DIVERGENCE = _by_line("divergent branches", lambda counts: counts.divergent_branches, _on_divergence)
LAUNCHES = Measure("kernels", lambda counters: counters.launches, _on_launches)
THREADS = Measure("threads", lambda counters: counters.threads, _on_threads)
ATOMICS = _instructions(
    "atomic instructions",
    r"(atom|red)\.",
    "Atomics on one address take turns, and add in an order that changes from run to run. Combine the "
    "values in pairs instead.",
)
SHUFFLES = _instructions(
    "shuffles",
    r"shfl\.",
    "Too few values pass from lane to lane. Every warp should add up its own lanes by shuffles.",
)
MMA = _instructions(
    "mma instructions",
    r"w?mma\.(mma\.)?sync",
    "The tensor cores do not do the work. One mma takes 16 rows, 8 columns and 16 terms, and each such "
    "piece of the product needs one.",
)
MULTIPLICATIONS = _instructions(
    "multiplications of floats outside mma",
    r"(fma|mul)\..*f(16|32|64)",
    "Ordinary instructions still multiply floats. Leave every product to mma, with zeros past the edges.",
)
