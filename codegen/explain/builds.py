"""A program on one target: its text, its kernels with their history, and the calls of them."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from codegen import pipeline
from codegen.explain.history import History, Replay
from codegen.ir import stmt
from codegen.ir.control import Within
from codegen.ir.module import FAULT, Launch
from codegen.schedules import Schedule, is_built_in
from codegen.scheduling.plan import Plan
from codegen.targets import TARGETS, Target
from refimpl.graph import Node

_DEFINITION = re.compile(r"^[^\s#].*?^}$", re.MULTILINE | re.DOTALL)  # with the comments above it
_DEFINED = re.compile(r"^(?!//).*?\bvoid (\w+)\(", re.MULTILINE)


@dataclass(frozen=True)
class Code:
    """One function of the text. Identical layers call the same one."""

    name: str
    symbol: str
    lines: range  # their numbers in the whole text, from 1
    text: list[str]
    history: History


@dataclass(frozen=True)
class KernelCall:
    """`name` is that of its last stage, and `code` a place in its build's `codes`."""

    name: str
    code: int
    nodes: tuple[Node, ...]
    reads: tuple[str, ...]
    writes: tuple[str, ...]
    within: Within
    notes: tuple[str, ...]  # on what it does besides nodes, as packing
    renamed: tuple[tuple[str, str], ...]  # each parameter that stands for a tensor of another name, with that
    line: int | None  # of the call in the entry, unless the entry holds the loops itself

    @property
    def when(self) -> str:
        """How often it is made, if it is in a loop or a branch."""
        return ", ".join(map(str, self.within))


@dataclass(frozen=True)
class Build:
    """`schedule` says where the plan came from, and `text` is what `emit` gives."""

    target: Target
    schedule: str
    plan: Plan
    text: str
    codes: list[Code]
    calls: list[KernelCall]
    replay: Replay

    def steps_on(self, target: Target) -> str | Schedule:
        """Its own recipe goes by its name, so that it also tunes the programs of tracing."""
        if not target.takes_schedules:
            return "plain"
        is_own = self.target.name in (target.name, target.emulates)
        return self.schedule if is_own and is_built_in(self.schedule) else Schedule(self.plan)

    @staticmethod
    def of(name: str, plan: Plan, schedule: str) -> "Build":
        target = TARGETS[name]
        lowered = target.lower(plan)
        module, replay = pipeline.scheduled(lowered.plan), Replay(lowered.plan, len(plan.directives))
        text, codes = target.print(lowered.module), []
        for function, found in zip(module.functions, _DEFINITION.finditer(text), strict=False):
            first, own = text.count("\n", 0, found.start()) + 1, found[0].splitlines()
            symbol = "".join(_DEFINED.findall(found[0])[:1])
            lines = range(first, first + len(own))
            codes.append(Code(function.name, symbol, lines, own, replay.history(function)))
        places = {id(function): at for at, function in enumerate(module.functions)}
        nodes, sites = {repr(node): node for node in plan.nodes}, _call_sites(text, codes)
        calls = [_call(x, places[id(x.function)], nodes, next(sites, None)) for x in module.launches]
        return Build(target, schedule, plan, text, codes, calls, replay)


def _call_sites(text: str, codes: Sequence[Code]) -> Iterator[int]:
    """The lines of the entry, which comes last, that start a call of a kernel."""
    symbols, end = {code.symbol for code in codes}, codes[-1].lines[-1] if codes else 0
    for number, line in enumerate(text.splitlines()[end:], end + 1):
        if (called := re.match(r" +(?:LAUNCH\()?(\w+)[(,]", line)) and called[1] in symbols:
            yield number


def _call(launch: Launch, code: int, nodes: dict[str, Node], line: int | None) -> KernelCall:
    function, written = launch.function, stmt.written(launch.function.body)
    given = {own: arg.name for own, arg in zip(function.params, launch.args, strict=True) if own != FAULT}
    return KernelCall(
        launch.stage,
        code,
        tuple(nodes[note] for note in launch.notes if note in nodes),
        tuple(name for own, name in given.items() if own not in written),
        tuple(name for own, name in given.items() if own in written),
        launch.within,
        tuple(note for note in launch.notes if note not in nodes),
        tuple((own.name, name) for own, name in given.items() if own.name != name),
        line,
    )
