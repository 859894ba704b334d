"""Schedules as users hold them: immutable lists of directives."""

from __future__ import annotations

import functools
import inspect
import re
from collections.abc import Callable
from difflib import SequenceMatcher
from typing import Any, Concatenate, ParamSpec

from codegen.pipeline import readable
from codegen.printers.loops import print_loops
from codegen.scheduling import binding, constants, fusing, loops, reductions, storage, tensorizing
from codegen.scheduling.attention import online, tiling
from codegen.scheduling.machines import Machine
from codegen.scheduling.plan import Plan
from codegen.scheduling.replay import apply_checked, replayed, signature_of
from codegen.targets import target_for
from refimpl.errors import Error, counted
from refimpl.float_mode import standard_mode
from refimpl.graph import Program, display

P = ParamSpec("P")


def is_built_in(name: str) -> bool:
    """Whether it names a schedule that suits any program: "plain", "tuned", or as in "tuned+winograd"."""
    return bool(re.fullmatch(r"plain|tuned(\+\w+)*", name))


def _step(apply: Callable[Concatenate[Plan, P], None]) -> Callable[Concatenate[Schedule, P], Schedule]:
    @functools.wraps(apply)
    @standard_mode()
    def step(self: Schedule, /, *args: P.args, **keywords: P.kwargs) -> Schedule:
        plan = self._plan.copy()
        apply_checked(plan, apply.__name__, args, keywords)
        return Schedule(plan)

    self_first = [inspect.Parameter("self", inspect.Parameter.POSITIONAL_ONLY)]
    own = signature_of(apply.__name__).parameters.values()
    vars(step)["__signature__"] = inspect.Signature([*self_first, *own], return_annotation="Schedule")
    step.__qualname__ = f"Schedule.{apply.__name__}"
    return step


class Schedule:
    """The directives applied to a program so far. Each method applies one more, and gives a new schedule."""

    def __init__(self, plan: Plan) -> None:
        self._plan = plan

    @property
    def directives(self) -> list[list[Any]]:
        """As plain data, which survives JSON: `[name, arguments, keywords]` for each."""
        return [[name, list(args), dict(keywords)] for name, args, keywords in self._plan.directives]

    @property
    def stages(self) -> dict[str, dict[str, int]]:
        """Each stage, producers first, with the extent of each of its own loops, outermost first."""
        return {name: {x.name: x.extent for x in self._plan[name].loops} for name in self._plan.names}

    def __str__(self) -> str:
        """Python that makes this schedule of `program`."""
        machine = self._plan.machine
        cpu = "" if machine.is_gpu else f", cpu={machine.name!r}"
        start = f"steps = codegen.schedule(program, target={target_for(machine).name!r}{cpu}, start='plain')"
        return "\n".join([start, *(f"steps = steps.{each}" for each in self._plan.directives)])

    def __eq__(self, other: object) -> bool:
        """Whether the same directives are applied to the same program, for the same machine."""
        if not isinstance(other, Schedule):
            return NotImplemented
        mine, theirs = ((x.program, x.machine, x.directives) for x in (self._plan, other._plan))
        return mine == theirs

    def __hash__(self) -> int:
        return hash(str(self))

    def __reduce__(self) -> tuple[Any, ...]:
        return _restored, (self._plan.program, self._plan.machine, self.directives)

    def __repr__(self) -> str:
        return (
            f"<schedule of {self._plan.program.name!r}: {counted(len(self._plan.directives), 'directive')}>"
        )

    @standard_mode()
    def _repr_html_(self) -> str:
        """Its directives, and its loops with the last one's change marked."""
        plan = self._plan
        text, count = print_loops(readable(plan)), len(plan.directives)
        facts = f"{plan.program.name}, for {plan.machine.name}: {counted(count, 'directive')}"
        if not count:
            return display.card("Schedule", facts, display.code(text, "python"))
        before = print_loops(readable(replayed(Plan(plan.program, plan.machine), plan.directives[:-1])))
        old, new = ([x.strip() for x in each.splitlines()[: display.MAX_LINES]] for each in (before, text))
        changes = SequenceMatcher(None, old, new, autojunk=False).get_opcodes()
        changed = {at for tag, _, _, start, stop in changes if tag != "equal" for at in range(start, stop)}
        directives = display.code("\n".join(map(str, plan.directives)), "python", [count - 1])
        return display.card("Schedule", facts, directives, display.code(text, "python", changed))

    @standard_mode()
    def tuned(self) -> Schedule:
        """The tuned schedule, but with the strategies that have been chosen so far."""
        if other := next((x for x in self._plan.directives if x.name != "use_strategy"), None):
            raise Error(f"only use_strategy can come before tuned(), and this schedule has {other}.")
        plan = self._plan.copy()
        target_for(plan.machine).tune(plan)
        return Schedule(plan)

    use_strategy = _step(fusing.use_strategy)
    precompute = _step(constants.precompute)
    inline = _step(fusing.inline)
    compute_at = _step(fusing.compute_at)
    split = _step(loops.split)
    fuse = _step(loops.fuse)
    reorder = _step(loops.reorder)
    unroll = _step(loops.unroll)
    vectorize = _step(loops.vectorize)
    parallel = _step(loops.parallel)
    bind = _step(binding.bind)
    store_at = _step(storage.store_at)
    store_as = _step(storage.store_as)
    cache_read = _step(storage.cache_read)
    prefetch = _step(storage.prefetch)
    accumulate_at = _step(reductions.accumulate_at)
    split_reduction = _step(reductions.split_reduction)
    join_reductions = _step(reductions.join_reductions)
    use_fma = _step(reductions.use_fma)
    tensorize = _step(tensorizing.tensorize)
    online_softmax = _step(online.online_softmax)
    tile_attention = _step(tiling.tile_attention)


@standard_mode()
def _restored(program: Program, machine: Machine, directives: list[list[Any]]) -> Schedule:
    return Schedule(replayed(Plan(program, machine), directives))


def plan_of(schedule: Schedule) -> Plan:
    return schedule._plan
