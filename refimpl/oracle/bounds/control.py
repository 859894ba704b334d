"""Bounds through loops and branches. A body is judged node by node at each step, as any program is.

Where correct backends may differ on a condition, nothing is required of the node's results.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Generic, TypeVar

import numpy as np

from refimpl.graph import Array, Node, Value
from refimpl.graph.bodies import bodies
from refimpl.ops.control import Stepper
from refimpl.oracle.bounds.intervals import Interval
from refimpl.oracle.bounds.runs import Runs, State, centres_of, without
from refimpl.oracle.bounds.unrounded import PATIENCE

T = TypeVar("T")


class _InDoubt(Exception):
    pass


class _Bounding(Stepper[T], ABC, Generic[T]):
    """Call it on any node. `plain` is for those that have no body."""

    def __init__(self, plain: Callable[[Node, list[T]], Sequence[T]]) -> None:
        super().__init__(self, PATIENCE)
        self._plain = plain

    @abstractmethod
    def unknown(self, value: Value) -> T: ...

    def __call__(self, node: Node, operands: list[T]) -> Sequence[T]:
        if not bodies(node):
            return self._plain(node, operands)
        try:
            return self.results(node.attrs, operands)
        except _InDoubt:
            return [self.unknown(y) for y in node.outputs]


class Enclosing(_Bounding[Interval]):
    def lift(self, array: Array) -> Interval:
        return Interval.of(array)

    def unknown(self, value: Value) -> Interval:
        return Interval.of(np.zeros(value.shape, value.dtype)).freed(True)

    def row(self, x: Interval, at: int) -> Interval:
        found = Interval.of(x.low[at, ...]) if x.low is x.high else Interval(x.low[at, ...], x.high[at, ...])
        return found if x.free is None else found.freed(x.free[at, ...])

    def stacked(self, rows: Sequence[Interval]) -> Interval:
        low = np.stack([each.low for each in rows])
        high = low if all(each.low is each.high for each in rows) else np.stack([each.high for each in rows])
        return Interval(low, high).freed(np.stack([each.unknown for each in rows]))

    def holds(self, condition: Interval) -> bool:
        if condition.doubtful:
            raise _InDoubt
        return bool(condition.low)


class Simulating(_Bounding[State]):
    def __init__(self, plain: Callable[[Node, list[State]], Sequence[State]], runs: int) -> None:
        super().__init__(plain)
        self._runs = runs

    def unknown(self, value: Value) -> Runs:
        zeros = np.zeros(value.shape, value.dtype)
        return without(Runs(value.dtype, zeros, [zeros] * self._runs), np.ones(value.shape, bool))

    def row(self, x: State, at: int) -> State:
        if not isinstance(x, Runs):
            return x[at, ...]
        unknown = None if x.unknown is None else x.unknown[at, ...]
        noisy = [each[at, ...] for each in x.noisy]
        return replace(x, centre=x.centre[at, ...], noisy=noisy, unknown=unknown, ranks=None, factor=0.0)

    def stacked(self, rows: Sequence[State]) -> State:
        centre, varying = np.stack(centres_of(rows)), [each for each in rows if isinstance(each, Runs)]
        if not varying:
            return centre
        noisy = [
            np.stack([x.noisy[run] if isinstance(x, Runs) else x for x in rows]) for run in range(self._runs)
        ]
        found = Runs(varying[0].dtype, centre, noisy, any(each.tainted for each in varying))
        if all(each.unknown is None for each in varying):
            return found
        masks = (x.unknown if isinstance(x, Runs) and x.unknown is not None else False for x in rows)
        return without(found, np.stack([np.broadcast_to(mask, centre.shape[1:]) for mask in masks]))

    def holds(self, condition: State) -> bool:
        if isinstance(condition, Runs) and condition.varies():
            raise _InDoubt
        return bool(centres_of([condition])[0])
