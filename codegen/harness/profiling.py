"""The time of each kernel, from a build of the C text whose entry reads the clock around each call."""

import time
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from codegen import pipeline
from codegen.ir.expr import Buffer
from codegen.ir.module import Function, Module
from codegen.printers.c import CPrinter
from codegen.runtime.kernel import Laps, lap_timer
from codegen.runtime.unit import Unit
from codegen.scheduling.plan import Plan
from codegen.targets.c import C
from codegen.targets.target import Target, run_at_build_time
from refimpl.graph import Array, Program
from refimpl.graph.movement import full

_CLOCK = """#include <time.h>
static long long {name}(void) {{
  struct timespec now;
  timespec_get(&now, TIME_UTC);
  return now.tv_sec * 1000000000LL + now.tv_nsec;
}}
"""


class _Clocked(CPrinter):
    """Its last output takes the nanoseconds of each call, for all the steps of its loop."""

    def __init__(self, module: Module) -> None:
        super().__init__(module)
        self.clock, self.called = self.names.declare("clock", "nanoseconds"), 0
        self.lines += _CLOCK.format(name=self.clock).splitlines()

    def calls(self) -> None:
        taken = self.module.outputs[-1]
        self.line(f"for (int at = 0; at < {taken.size}; at++) {self.names[taken.key]}[at] = 0;")
        super().calls()

    def launch(self, function: Function, name: str, arguments: Sequence[str]) -> None:
        taken = f"{self.names[self.module.outputs[-1].key]}[{self.called}]"
        self.line(f"{taken} -= {self.clock}();")
        super().launch(function, name, arguments)
        self.line(f"{taken} += {self.clock}();")
        self.called += 1


def clocked(target: Target, lowered: pipeline.Lowered, arrays: Sequence[Array], threads: int | None) -> Laps:
    """A function that runs a build on these arrays, and gives its outputs and the seconds of each call."""
    plan, module, program = lowered.plan, lowered.module, lowered.plan.program

    def unit(text: str) -> Unit:
        return lowered.unit(text, target.header(text), target.entry(program), run_at_build_time)

    if plan.machine.is_gpu or len(module.launches) < 2:  # the runner can tell
        return lap_timer(target.load(unit(target.print(module)), plan, threads), arrays)
    name = "taken"
    while plan.is_taken(name):
        name += "_"
    taken = Buffer(name, "int64", (len(module.launches),), "output")
    text = _Clocked(replace(module, outputs=(*module.outputs, taken))).text()
    outputs = {value.name: value for value in program.outputs} | {name: full(taken.shape, 0, "int64")}
    timed = replace(unit(text), program=Program(program.name, program.inputs, outputs))
    run = lap_timer(target.load(timed, plan, threads), arrays)

    def laps() -> tuple[Sequence[Array], Sequence[float]]:
        *results, nanoseconds = run()[0]
        return results, (np.maximum(nanoseconds, 0) / 1e9).tolist()

    return laps


def seconds_by_call(
    plan: Plan,
    arrays: Sequence[Array],
    threads: int | None,
    seconds: float,
    watch: Callable[[Sequence[Array]], None],
) -> list[float]:
    """The least time of each call in C, in the runs that fit `seconds`. `watch` sees every run's outputs."""
    run = clocked(C(), pipeline.Lowered.of(plan), arrays, threads)
    runs, end = list[Sequence[float]](), time.perf_counter() + seconds
    while len(runs) < 3 or time.perf_counter() < end:
        results, taken = run()
        runs.append(taken)
        watch(results)
    return [min(each) for each in zip(*runs, strict=True)]
