"""A program on one target: its kernels with their text and history, and the calls of them."""

import re
from dataclasses import dataclass

from codegen import pipeline
from codegen.explain.history import History, Replay
from codegen.ir import stmt
from codegen.ir.module import FAULT, Launch
from codegen.printers.entry import INCLUDE
from codegen.scheduling.plan import Plan
from codegen.targets import TARGETS, Target
from refimpl.graph import Node

_DEFINITION = re.compile(r"^\S.*?^}$", re.MULTILINE | re.DOTALL)  # with the comments above it


@dataclass(frozen=True)
class Code:
    """One function of the text. Identical layers call the same one."""

    name: str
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
    when: str = ""  # how often it is made, if it is in a loop or a branch


@dataclass(frozen=True)
class Build:
    """`schedule` says where the plan came from."""

    target: Target
    schedule: str
    plan: Plan
    codes: list[Code]
    calls: list[KernelCall]

    @staticmethod
    def of(name: str, plan: Plan, schedule: str) -> "Build":
        target = TARGETS[name]
        lowered = target.lower(plan)
        module, replay = pipeline.scheduled(lowered.plan), Replay(lowered.plan, len(plan.directives))
        texts = _DEFINITION.findall(target.print(lowered.module).removeprefix(INCLUDE))
        codes = [
            Code(function.name, text.splitlines(), replay.history(function))
            for function, text in zip(module.functions, texts, strict=False)  # the entry comes last
        ]
        places = {id(function): at for at, function in enumerate(module.functions)}
        nodes = {repr(node): node for node in plan.nodes}
        calls = [_call(launch, places[id(launch.function)], nodes) for launch in module.launches]
        return Build(target, schedule, plan, codes, calls)


def _call(launch: Launch, code: int, nodes: dict[str, Node]) -> KernelCall:
    function, written = launch.function, stmt.written(launch.function.body)
    given = {own: arg.name for own, arg in zip(function.params, launch.args, strict=True) if own != FAULT}
    writes = {own.name: name for own, name in given.items() if own in written}
    name = writes.get(function.name) or next(reversed(writes.values()), function.name)
    reads = tuple(name for own, name in given.items() if own not in written)
    return KernelCall(
        name,
        code,
        tuple(nodes[note] for note in launch.notes if note in nodes),  # the others say what it packs
        reads,
        tuple(writes.values()),
        ", ".join(map(str, launch.within)),
    )
