"""A schedule that some picks give, built so that each of its kernels is timed in place."""

import time
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from codegen.harness.profiling import clocked
from codegen.runtime.kernel import Laps
from codegen.scheduling.choices import Choices, Picks
from codegen.scheduling.machines import Machine
from codegen.scheduling.plan import Plan
from codegen.targets import Target
from refimpl.graph import Array, Program

MIN_TURNS = 3
TURN_SECONDS = 0.005  # of one contender: long enough to have the caches to itself


@dataclass(frozen=True)
class Workload:
    program: Program
    target: Target
    machine: Machine
    threads: int | None
    arrays: Sequence[Array]


class Candidate:
    def __init__(self, workload: Workload, picks: Mapping[str, Picks]) -> None:
        self.workload, self.choices = workload, Choices(picks)
        self.plan = Plan(workload.program, workload.machine, self.choices)
        workload.target.tune(self.plan)
        self.lowered = workload.target.lower(self.plan)
        self.kernels = [self.plan.kernel_of(each.stage) for each in self.lowered.module.launches]

    @property
    def alike(self) -> list[list[str]]:
        """The kernels, in sets that share their code, as identical layers do."""
        functions, sets = defaultdict(list), defaultdict(list)
        for kernel, launch in zip(self.kernels, self.lowered.module.launches, strict=True):
            functions[kernel].append(id(launch.function))
        for kernel, own in functions.items():
            sets[tuple(own)].append(kernel)
        return list(sets.values())

    @cached_property
    def run(self) -> Laps:
        return clocked(self.workload.target, self.lowered, self.workload.arrays, self.workload.threads)

    def by_kernel(self, seconds: Sequence[float]) -> dict[str, float]:
        totals: dict[str, float] = defaultdict(float)
        for kernel, each in zip(self.kernels, seconds, strict=True):
            totals[kernel] += each
        return totals


def race(runs: Sequence[Laps], seconds: float, watch: Callable[[Sequence[Array]], None]) -> list[Array]:
    """For each contender, the least time of each lap in each of its turns. They take turns for `seconds`.

    `watch` sees the last one's results after every turn.
    """
    turns: list[list[Array]] = [[] for _ in runs]
    end = time.perf_counter() + seconds
    while len(turns[0]) < MIN_TURNS or time.perf_counter() < end:
        for run, own in zip(runs, turns, strict=True):
            laps, stop = list[Sequence[float]](), time.perf_counter() + TURN_SECONDS
            while not laps or time.perf_counter() < stop:
                results, taken = run()
                laps.append(taken)
            own.append(np.min(laps, axis=0))
        watch(results)
    return [np.array(each) for each in turns]
