"""How long a call takes: samples from a runner's stopwatch, and their summary."""

import statistics
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from refimpl.errors import counted

_SAMPLE_SECONDS = 2e-4  # a sample repeats the call until it is this long, to hide the clock's own cost


def duration(seconds: float, like: float | None = None) -> str:
    """In the unit that suits it, or that suits `like`."""
    like = seconds if like is None else like
    scale, unit = (1e6, "µs") if like < 1e-3 else (1e3, "ms") if like < 1 else (1, "s")
    return f"{seconds * scale:.2f} {unit}"


@dataclass(frozen=True)
class Timing:
    """Seconds for one bound call. `spread` is the samples' interquartile range as a share of the median."""

    minimum: float
    median: float
    spread: float
    threads: int

    def __str__(self) -> str:
        return (
            f"minimum {duration(self.minimum, self.median)}, median {duration(self.median)}, "
            f"spread {self.spread:.0%}, {counted(self.threads, 'thread')}"
        )


def timed(stopwatch: Callable[[int], float], seconds: float, threads: int) -> Timing:
    """`stopwatch` gives the seconds that a number of runs take."""
    stopwatch(1)
    runs = 1
    while min(stopwatch(runs), stopwatch(runs)) < _SAMPLE_SECONDS and runs < 4096:
        runs *= 2
    samples: list[float] = []
    end = time.perf_counter() + seconds
    while len(samples) < 3 or time.perf_counter() < end:
        samples.append(stopwatch(runs) / runs)
    return _summary(samples, threads)


def timed_singly(
    stopwatch: Callable[[int], float], seconds: float, threads: int, after: Callable[[], None]
) -> Timing:
    """`after` follows every run. So each is timed alone, less the clock."""
    clock, taken, end = min(stopwatch(0) for _ in range(5)), list[float](), time.perf_counter() + seconds
    while len(taken) < 4 or time.perf_counter() < end:
        taken.append(max(stopwatch(1) - clock, 1e-9))
        after()
    return _summary(taken[1:], threads)  # the first warms up


def _summary(samples: Sequence[float], threads: int) -> Timing:
    low, median, high = statistics.quantiles(samples, method="inclusive")
    return Timing(min(samples), median, (high - low) / median if median else 0.0, threads)
