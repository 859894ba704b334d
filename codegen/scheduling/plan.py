"""A program's stages while directives are applied to them, and the record of those directives."""

from __future__ import annotations

import copy
import functools
from collections.abc import Callable, Iterable, Sized
from typing import Any, Concatenate, NamedTuple, ParamSpec, TypeVar

from codegen.ir.control import Repeat, Within
from codegen.ir.expr import Buffer
from codegen.ir.stages import Loop, Place, Stage
from codegen.lower import STRATEGIES, Lowering, Strategy, Tensors
from codegen.scheduling.choices import Choices
from codegen.scheduling.machines import Machine
from refimpl.errors import Error, Unsupported
from refimpl.graph import Node, Program
from refimpl.registry import Registry

P = ParamSpec("P")
T = TypeVar("T")
Rank = tuple[int, ...]  # a stage's place in the order of computing. It ends in 0, so another can go before


class Directive(NamedTuple):
    name: str
    args: tuple[Any, ...]
    keywords: dict[str, Any]

    def __str__(self) -> str:
        shown = [*map(repr, self.args), *(f"{key}={value!r}" for key, value in self.keywords.items())]
        return f"{self.name}({', '.join(shown)})"


DIRECTIVES = Registry[str, Callable[..., None]]("directive")


def names_nothing(name: str, args: Sized, keywords: Sized) -> bool:
    """Whether a directive that acts on any number of loops is given only its stage, and so does nothing."""
    return name in ("split", "reorder", "unroll", "parallel") and len(args) + len(keywords) == 1


def directive(apply: Callable[Concatenate[Plan, P], None]) -> Callable[Concatenate[Plan, P], None]:
    """Registers a function as a directive, and has a plan record each call of it."""

    @functools.wraps(apply)
    def recorded(plan: Plan, /, *args: P.args, **keywords: P.kwargs) -> None:
        apply(plan, *args, **keywords)
        if not names_nothing(apply.__name__, args, keywords):
            plan.directives.append(Directive(apply.__name__, args, keywords))

    DIRECTIVES.add(apply.__name__, recorded)
    return recorded


def listed(names: Iterable[str | None], limit: int = 12) -> str:
    quoted = [repr(name) for name in names]
    return ", ".join(quoted[:limit] + ["..."] * (len(quoted) > limit)) or "none"


class Plan:
    """Starts as the plain schedule: each op's first strategy, nothing fused, loops as they were written."""

    def __init__(self, program: Program, machine: Machine, choices: Choices | None = None) -> None:
        self.program, self.machine = program, machine
        self.tensors = Tensors(machine.runnable(program), machine.alignment, machine.updates_in_place)
        self.nodes = tuple(self.tensors.flow.nodes)  # with those of its bodies, which positions count
        self._choices = choices
        self.directives: list[Directive] = []
        self.is_strict = True  # until a directive takes a method that only the profile `default` allows
        self.faults: list[str] = []
        self.packed: dict[str, Stage] = {}  # constants that are rearranged at build time, and how
        self.lowered: dict[str, tuple[int, list[Stage]]] = {}  # by a node's first result: as first written
        self.strategies: dict[str, Strategy] = {}  # by the same: the one that wrote them
        self._stages: dict[str, tuple[Rank, Stage]] = {}
        self._readers: dict[Buffer, frozenset[str]] = {}
        self._writers: dict[Buffer, frozenset[str]] = {}
        self._guests: dict[str, frozenset[str]] = {}
        if missing := sorted({node.op for node in self.nodes} - STRATEGIES.keys()):
            raise Unsupported(f"the compiler cannot lower {', '.join(missing)}.")
        for position, node in enumerate(self.nodes):
            if self.tensors.is_computed(node):
                self.lower(position, node, next(iter(STRATEGIES[node.op])))
        for position, value in enumerate(program.outputs):
            if last := self.tensors.final_copy(value, self.tensors.outputs[position]):
                self.put(last, (len(self.nodes), position, 0))

    def lower(self, position: int, node: Node, strategy: str) -> None:
        machine = self.machine
        to = Lowering(
            node, self.tensors, machine.vector_bytes, self.faults, self.is_taken, machine.is_gpu, machine.name
        )
        machine.write(STRATEGIES[node.op][strategy], to)
        self.is_strict &= to.is_strict
        stages = [stage for stage in to.stages if all(buffer.size for buffer in stage.outputs)]
        self.lowered[node.outputs[0].name] = position, stages
        self.strategies[node.outputs[0].name] = STRATEGIES[node.op][strategy]
        for step, stage in enumerate(stages):
            self.put(stage, (position, step, 0))

    def copy(self) -> Plan:
        other = copy.copy(self)
        for name, held in vars(self).items():
            if isinstance(held, list | dict):
                setattr(other, name, held.copy())
        return other

    def changes_since(self, before: Plan) -> tuple[set[str], set[str]]:
        """The stages that were made or changed since it was a copy of another plan, and those that went."""
        touched = {name for name, held in self._stages.items() if before._stages.get(name) is not held}
        return touched, before._stages.keys() - self._stages.keys()

    def is_taken(self, name: str) -> bool:
        return name in self._stages or self.tensors.is_taken(name)

    def __contains__(self, name: str) -> bool:
        return name in self._stages

    def __getitem__(self, name: str) -> Stage:
        if not isinstance(name, str) or name not in self._stages:
            raise Error(f"there is no stage {name!r}. The stages are {listed(self.names)}.")
        return self._stages[name][1]

    @property
    def names(self) -> list[str]:
        """Producers first."""
        return sorted(self._stages, key=self.rank)

    def rank(self, name: str) -> Rank:
        return self._stages[name][0]

    def rank_before(self, name: str) -> Rank:
        """Just before a stage, and after all that has been put there so far."""
        return *self.rank(name)[:-1], -1, len(self.directives), 0

    def within(self, name: str) -> Within:
        """The program's loops and branches that a stage is in."""
        return self.tensors.flow.within(self.rank(name)[0])

    def is_adjacent(self, one: str, other: str) -> bool:
        """Whether none of those starts or ends between two stages."""
        flow = self.tensors.flow
        return flow.stretch(self.rank(one)[0]) == flow.stretch(self.rank(other)[0])

    def is_repeated(self, reader: str, producer: str) -> bool:
        """Whether a stage is in one of the program's loops that another is not in."""
        return any(isinstance(x, Repeat) and x not in self.within(producer) for x in self.within(reader))

    def put(self, stage: Stage, rank: Rank | None = None) -> None:
        """Adds a stage, or replaces the one of that name."""
        rank = rank or self.rank(stage.name)
        if stage.name in self._stages:
            self.remove(stage.name)
        self._stages[stage.name] = rank, stage
        for buffer in _computed_reads(stage):
            self._readers[buffer] = self._readers.get(buffer, frozenset()) | {stage.name}
        for buffer in stage.outputs:
            self._writers[buffer] = self._writers.get(buffer, frozenset()) | {stage.name}
        if place := stage.computed_at:
            self._guests[place.stage] = self._guests.get(place.stage, frozenset()) | {stage.name}

    def remove(self, name: str) -> None:
        stage = self._stages.pop(name)[1]
        for buffer in _computed_reads(stage):
            self._readers[buffer] -= {name}
        for buffer in stage.outputs:
            self._writers[buffer] -= {name}
        if place := stage.computed_at:
            self._guests[place.stage] -= {name}

    def _in_order(self, names: Iterable[str]) -> list[Stage]:
        return [self[name] for name in sorted(names, key=self.rank)]

    def readers(self, stage: Stage) -> list[Stage]:
        return self._in_order({name for buffer in stage.outputs for name in self._readers.get(buffer, ())})

    def writers(self, buffers: Iterable[Buffer]) -> list[Stage]:
        return self._in_order({name for buffer in buffers for name in self._writers.get(buffer, ())})

    def guests(self, host: Stage) -> list[Stage]:
        """The stages that are computed inside its own loops."""
        return self._in_order(self._guests.get(host.name, ()))

    def family(self, host: Stage) -> list[Stage]:
        """Its guests and theirs, and then the stage itself."""
        return [*(each for guest in self.guests(host) for each in self.family(guest)), host]

    def path(self, place: Place | None) -> list[tuple[Place, Loop]]:
        """The loops around a place, outermost first."""
        if place is None:
            return []
        host = self[place.stage]
        own = host.loops[: position_of(host, place.loop) + 1]
        return self.path(host.computed_at) + [(Place(host.name, loop.name), loop) for loop in own]

    def root(self, stage: Stage) -> Stage:
        return self.root(self[stage.computed_at.stage]) if stage.computed_at else stage

    def kernel_of(self, name: str) -> str:
        """The program's value that a stage works towards. Its copies and partial sums share that name."""
        stage = self.root(self[name])
        values = [each.name for each in stage.outputs if self.tensors.is_taken(each.name)]
        readers = self.readers(stage)
        return values[0] if values else self.kernel_of(readers[0].name) if readers else stage.name

    def choose(self, stage: str, what: str, options: Iterable[T]) -> T:
        """A recipe's first option, unless a search is trying another. All must be legal."""
        if self._choices is None:
            return next(iter(options))
        distinct = list(dict.fromkeys(options))
        return distinct[self._choices.pick(self.kernel_of(stage), what, len(distinct))]


def _computed_reads(stage: Stage) -> set[Buffer]:
    """Nobody asks who reads an input or a constant, and every stage of a long program may."""
    return {each.buffer for each in stage.reads if each.buffer.scope not in ("input", "constant")}


def position_of(stage: Stage, loop: str) -> int:
    names = [each.name for each in stage.loops]
    if loop not in names:
        raise Error(f"stage {stage.name!r} has no loop {loop!r}. Its loops are {listed(names, 32)}.")
    return names.index(loop)
