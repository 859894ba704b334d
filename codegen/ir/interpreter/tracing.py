"""How one element came about: the stores that it depends on, in the order in which they ran."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from codegen.ir.expr import Buffer, Expr, Var
from codegen.ir.interpreter.execution import Cell, Code, Execution
from codegen.ir.interpreter.memory import Memory
from codegen.ir.interpreter.vectors import Pointer
from codegen.ir.module import Module
from codegen.ir.stmt import Declare, Stmt, Store
from refimpl.graph import Array


@dataclass(frozen=True, eq=False)
class Event:
    """A value in memory. It was given, unless it has the store that made it."""

    memory: Memory
    position: int
    value: Any
    time: int = 0
    store: Store | None = None
    where: str = ""
    sources: tuple[Event, ...] = ()

    def __str__(self) -> str:
        return f"{self.memory.element(self.position)} = {self.value!s}"


class Tracing(Execution):
    """An execution in which each store remembers the values that were read for it."""

    is_traced = True

    def __init__(self, module: Module, given: Mapping[Buffer, Array]) -> None:
        super().__init__(module, given)
        self.events: dict[tuple[Memory, int], Event] = {}
        self._sources: list[Event] = []
        self._declared: defaultdict[tuple[str, str], Cell] = defaultdict(self.cell)

    def read(self, memory: Memory, position: int) -> Any:
        value = super().read(memory, position)
        memory, position = memory.home(position)
        self._sources.append(self.events.setdefault((memory, position), Event(memory, position, value)))
        return value

    def write(self, each: Store, memory: Memory, position: int, value: Any) -> None:
        super().write(each, memory, position, value)
        memory, position = memory.home(position)
        sources = tuple(dict.fromkeys(self._sources))
        self.events[memory, position] = Event(
            memory, position, value, self._clock, each, self.where(), sources
        )

    def swap(self, one: Pointer, other: Pointer) -> None:
        super().swap(one, other)
        self.events[one], self.events[other] = self.events[other], self.events[one]

    def begin(self) -> None:
        self._sources = []

    def expression(self, node: Expr) -> Code:
        code = super().expression(node)
        if not isinstance(node, Var):
            return code

        def variable() -> Any:
            self._sources += self._declared[node.key][0] or ()
            return code()

        return variable

    def statement(self, each: Stmt) -> Code:
        code = super().statement(each)

        def traced() -> None:
            self.begin()
            code()
            if isinstance(each, Declare):
                self._declared[each.var.key][0] = self._sources

        return traced

    def story(self, buffer: Buffer, position: int, shown: Callable[[Store], str]) -> Iterator[str]:
        """A line for each store: its result, its counters and what it read. Each statement is shown first."""
        found: dict[Event, None] = {}
        waiting = [self.events[self.memory[buffer], position]]
        while waiting:
            if (event := waiting.pop()).store and event not in found:
                found[event] = None
                waiting += event.sources
        last = None
        for event in sorted(found, key=lambda event: event.time):
            if event.store and event.store is not last:
                yield shown(last := event.store)
            sources = f"  from {', '.join(map(str, event.sources))}" if event.sources else ""
            yield f"  {event.where}{': ' if event.where else ''}{event}{sources}"
