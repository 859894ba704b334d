"""What loops and branches mean: on arrays, and on anything else that stands for a tensor."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, Generic, TypeVar

import numpy as np

from refimpl.errors import Error
from refimpl.graph import Array, Node, Program
from refimpl.graph.bodies import bodies
from refimpl.graph.control import BRANCH, LOOP, LoopForm
from refimpl.ops.evaluation import evaluate_node, interpret
from refimpl.ops.models import Nested
from refimpl.ops.records import define

T = TypeVar("T")


class Stepper(Generic[T]):
    """Runs the bodies of a node, with `apply` for each of their nodes. This one works on arrays."""

    def __init__(self, apply: Callable[[Node, list[T]], Sequence[T]], patience: int = 2**20) -> None:
        self.apply = apply
        self.patience = patience  # the steps after which a loop that has no limit is taken never to end

    def lift(self, array: Array) -> Any:
        return array

    def row(self, x: Any, at: int) -> Any:
        return x[at, ...]

    def stacked(self, rows: Sequence[Any]) -> Any:
        return np.stack(rows)

    def holds(self, condition: Any) -> bool:
        return bool(condition)

    def run(self, body: Program, operands: Sequence[T]) -> list[T]:
        inputs: Any = {x.name: each for x, each in zip(body.inputs, operands, strict=True)}
        return list(interpret(body, inputs, lambda x: x, self._applied).values())

    def _applied(self, node: Node, operands: list[Any]) -> Sequence[Any]:
        pairs = zip(node.inputs, operands, strict=True)
        return self.apply(node, [each if x.data is None else self.lift(each) for x, each in pairs])

    def results(self, attrs: Mapping[str, Any], operands: Sequence[T]) -> list[T]:
        """Of the loop or the branch that has these attributes."""
        if "then" in attrs:
            return self.run(attrs["then" if self.holds(operands[0]) else "otherwise"], operands[1:])
        form, going = LoopForm(**attrs), operands[0]
        state, arrays, captured = form.parts(operands[form.conditional :])
        order, rows = -1 if form.reverse else 1, []
        for at in range(form.trips)[::order]:
            if form.conditional and not self.holds(going):
                break
            if form.is_open_ended and at == self.patience:
                raise Error(f"it has not ended after {at:,} steps. Give it a greatest trip count.")
            results = self.run(form.body, [*state, *(self.row(x, at) for x in arrays), *captured])
            if form.conditional:
                going, *results = results
            state = results[: form.carried]
            rows += [results[form.carried :]] * (len(results) > form.carried)
        return [*state, *(self.stacked(each[::order]) for each in zip(*rows, strict=True))]


def through_bodies(
    apply: Callable[[Node, list[Array]], Sequence[Array]], patience: int
) -> Callable[[Node, list[Array]], Sequence[Array]]:
    """A function for any node, from one for those that have no body."""

    def nested(node: Node, arrays: list[Array]) -> Sequence[Array]:
        return Stepper(nested, patience).results(node.attrs, arrays) if bodies(node) else apply(node, arrays)

    return nested


def _evaluate(*arrays: Array, **attrs: Any) -> tuple[Array, ...]:
    return tuple(Stepper(evaluate_node).results(attrs, arrays))


define(LOOP, _evaluate, Nested(), cases=())
define(BRANCH, _evaluate, Nested(), cases=())
