"""Schedules as users hold them: immutable lists of directives."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable
from typing import Any, Concatenate, ParamSpec

from codegen.scheduling import fusing, loops, reductions, storage
from codegen.scheduling.machines import Machine
from codegen.scheduling.plan import DIRECTIVES, Plan, listed
from refimpl.errors import Error
from refimpl.graph import Program

P = ParamSpec("P")


def _step(apply: Callable[Concatenate[Plan, P], None]) -> Callable[Concatenate[Schedule, P], Schedule]:
    @functools.wraps(apply)
    def step(self: Schedule, /, *args: P.args, **keywords: P.kwargs) -> Schedule:
        plan = self._plan.copy()
        apply(plan, *args, **keywords)
        return Schedule(plan)

    return step


class Schedule:
    """The directives applied to a program so far. Each method applies one more, and gives a new schedule."""

    def __init__(self, plan: Plan) -> None:
        self._plan = plan

    @property
    def directives(self) -> list[list[Any]]:
        """As plain data, which survives JSON: `[name, arguments, keywords]` for each."""
        return [[name, list(args), dict(keywords)] for name, args, keywords in self._plan.directives]

    def __str__(self) -> str:
        """Python that makes this schedule of `program`."""
        machine = self._plan.machine
        cpu = f", cpu={machine.name!r}" if machine.target == "c" else ""
        start = f"steps = codegen.schedule(program, target={machine.target!r}{cpu}, start='plain')"
        return "\n".join([start, *(f"steps = steps.{each}" for each in self._plan.directives)])

    def __repr__(self) -> str:
        return f"<schedule of {self._plan.program.name!r}: {len(self._plan.directives)} directives>"

    use_strategy = _step(fusing.use_strategy)
    inline = _step(fusing.inline)
    compute_at = _step(fusing.compute_at)
    split = _step(loops.split)
    fuse = _step(loops.fuse)
    reorder = _step(loops.reorder)
    unroll = _step(loops.unroll)
    vectorize = _step(loops.vectorize)
    parallel = _step(loops.parallel)
    bind = _step(loops.bind)
    store_at = _step(storage.store_at)
    store_as = _step(storage.store_as)
    cache_read = _step(storage.cache_read)
    prefetch = _step(storage.prefetch)
    accumulate_at = _step(reductions.accumulate_at)
    split_reduction = _step(reductions.split_reduction)
    use_fma = _step(reductions.use_fma)


def replayed(program: Program, machine: Machine, directives: Iterable[Any]) -> Plan:
    """A plan made by applying directives that are given as data."""
    plan = Plan(program, machine)
    for name, args, keywords in directives:
        if name not in DIRECTIVES:
            raise Error(f"there is no directive {name!r}. The directives are {listed(DIRECTIVES, 32)}.")
        DIRECTIVES[name](plan, *args, **keywords)
    return plan


def machine_of(schedule: Schedule) -> Machine:
    return schedule._plan.machine
