"""The values that decide a shape or an attribute, computed at load. Nothing else is folded."""

from collections.abc import Callable, Mapping
from typing import TypeAlias, TypeVar

import numpy as np

from refimpl.errors import Error
from refimpl.graph import Array, Node, Program, Value
from refimpl.graph.bodies import StepValue
from refimpl.graph.budget import byte_size, keep
from refimpl.graph.dtypes import INT64, INTEGERS, type_text
from refimpl.graph.shapes import check_table
from refimpl.graph.values import described

# It gives an array for each input of a program, and keeps those that it is given.
Draw: TypeAlias = Callable[[Program, Mapping[str, Array]], Mapping[str, Array]]

T = TypeVar("T")
_LOSSLESS = ("identity", "reshape", "permute_dims", "concat")


def is_fixed(value: Value) -> bool:
    """Whether a value depends on no input's elements."""
    stack, seen = [value], {value}
    while stack:
        value = stack.pop()
        if value.node is None and value.data is None:
            return False
        fresh = set(value.node.inputs if value.node else ()) - seen
        stack += fresh
        seen |= fresh
    return True


def _is_lossless(node: Node) -> bool:
    """Whether other operands always give another result."""
    widens = node.op == "astype" and node.inputs[0].dtype in INTEGERS and node.outputs[0].dtype == INT64
    return widens or node.op in _LOSSLESS


class VariesByStep(Exception):
    """A value that decides a shape depends on a loop's parameter. That loop must be unrolled."""

    def __init__(self, parameter: StepValue) -> None:
        self.parameter = parameter


class Folder:
    """Evaluates values on the example inputs, and records what the program must then check when it runs.

    An input that is itself such a value ends up in `pinned`. A value that is computed from inputs ends up
    in `checks`, so that any inputs will do which give the same.

    `draw` makes up the examples that are missing. `seen` has what a backend computed, by name, which then
    stands in for our own results. `place` names the node that is being imported. With `patience`, a loop that
    has no limit is given up after that many steps.
    """

    def __init__(
        self,
        examples: dict[str, Array],
        place: Callable[[], str] = str,
        draw: Draw | None = None,
        seen: Mapping[str, Array] | None = None,
        patience: int | None = None,
    ) -> None:
        self._patience = patience
        self.inputs: list[Value] = []  # of the program, so far
        self.pinned: dict[str, Array] = {}
        self.drawn: list[str] = []
        self._examples, self._place, self._draw, self._seen = examples, place, draw, seen or {}
        self._known: dict[Value, Array] = {}
        self._sources: dict[Value, frozenset[Value]] = {}
        self._checked: dict[Value, str] = {}

    def __call__(self, wanted: Value, what: str = "a value that decides its shape") -> Array:
        if not self.is_settled(wanted):
            return self.checked(wanted, what)
        for value in self._in_order(self.sources(wanted)):
            self.pinned[value.name] = self._example(value)
        return self._evaluated(wanted, lambda node: check_table(sum(y.size for y in node.outputs)))

    def checked(self, wanted: Value, what: str) -> Array:
        """The same, but it pins no input. `what` names the value for an error: "its length"."""
        array = self.example(wanted)
        self._checked.setdefault(wanted, f"{self._place()}: {what}")
        return array

    def unless_checked(self, work: Callable[[], T | None]) -> T | None:
        """What `work` gives, if it takes no size from data. If it does, or gives None, it leaves no trace."""
        before, count = (dict(self._checked), dict(self.pinned)), len(self.checks)
        if (found := work()) is None or len(self.checks) > count:
            self._checked, self.pinned = before
            return None
        return found

    def size(self, wanted: Value, what: str) -> int:
        return int(self.checked(wanted, what).item())

    def example(self, wanted: Value) -> Array:
        """The value on the examples, which other inputs may change."""
        sources = self._in_order(self.sources(wanted))
        missing = [x.name for x in sources if x.name not in self._examples]
        if missing and self._draw:
            given = {x.name: self._example(x) for x in sources if x.name not in missing}
            self._examples.update(
                self._draw(Program("sizes", sources, {" ".join(missing) + "'": wanted}), given)
            )
            self.drawn += missing
        elif lacking := [x.name for x in sources if x.name in missing and not x.distribution]:
            raise Error(
                f"a size depends on the values of {', '.join(map(repr, lacking))}, and sizes are fixed at "
                "load. Give an example of each in inputs= (on the command line, --inputs)."
            )
        return self._evaluated(wanted, lambda node: keep(sum(map(byte_size, node.outputs))))

    @property
    def checks(self) -> list[tuple[Value, Array, str]]:
        """Each value that other inputs may change, as it was, and with its description."""
        return [
            (value, self._known[value], what)
            for value, what in self._checked.items()
            if value.size and any(x.name not in self.pinned for x in self.sources(value))
        ]

    @property
    def examples(self) -> dict[str, Array]:
        """Those of the inputs that the checked values depend on."""
        sources = frozenset[Value]().union(*(self.sources(value) for value, *_ in self.checks))
        return {x.name: self._example(x) for x in self._in_order(sources) if x.name not in self.pinned}

    def sources(self, wanted: Value) -> frozenset[Value]:
        """The placeholders that a value is computed from."""
        stack, known = [wanted], self._sources
        while stack:
            value = stack.pop()
            if value.node is None:
                known[value] = frozenset([value] if value.data is None else [])
            elif missing := [each for each in value.node.inputs if each not in known]:
                stack += [value, *missing]
            else:
                known[value] = frozenset[Value]().union(*(known[each] for each in value.node.inputs))
        return known[wanted]

    def is_settled(self, wanted: Value) -> bool:
        """Whether it is only constants and whole inputs, so that pinning those loses nothing."""
        stack, seen = [wanted], {wanted}
        while stack:
            value = stack.pop()
            if value.distribution or (value.node and self.sources(value) and not _is_lossless(value.node)):
                return False
            fresh = set(value.node.inputs if value.node and self.sources(value) else ()) - seen
            stack += fresh
            seen |= fresh
        return True

    def _in_order(self, sources: frozenset[Value]) -> list[Value]:
        if parameters := [value for value in sources if isinstance(value, StepValue)]:
            raise VariesByStep(parameters[0])
        return [value for value in self.inputs if value in sources]

    def _evaluated(self, wanted: Value, allow: Callable[[Node], None]) -> Array:
        stack = [wanted]  # chains may be deeper than Python's stack
        while stack:
            value = stack.pop()
            if value in self._known:
                continue
            seen = self._seen.get(value.name)
            if value.node is None:
                self._known[value] = self._example(value) if value.data is None else value.data
            elif seen is not None and (seen.shape, seen.dtype) == (value.shape, value.dtype):
                self._known[value] = seen
            elif missing := [each for each in value.node.inputs if each not in self._known]:
                stack += [value, *missing]
            else:
                from refimpl.ops.control import through_bodies  # slow to import, and often not needed
                from refimpl.ops.evaluation import evaluate_node

                allow(value.node)
                run = through_bodies(evaluate_node, self._patience) if self._patience else evaluate_node
                results = run(value.node, [self._known[each] for each in value.node.inputs])
                self._known.update(zip(value.node.outputs, results, strict=True))
        return self._known[wanted]

    def _example(self, value: Value) -> Array:
        if value.name not in self._examples and (noise := value.distribution):
            random = np.random.RandomState(self.inputs.index(value) if noise.seed is None else noise.seed)
            self._examples[value.name] = noise.sample(random, value.shape, value.dtype)
        if value.name not in self._examples:
            raise Error(
                f"it depends on the value of input {value.name!r} for a shape or an attribute, and those "
                "are fixed at load. Give that value in inputs= (on the command line, --inputs)."
            )
        array = self._examples[value.name]
        if array.dtype.name != value.dtype.name:
            given = type_text(array.dtype, array.shape)
            raise Error(f"input {described(value)}, but inputs= gives {given}. Convert it with astype.")
        return np.array(array, value.dtype)

    def add_noise(self, value: Value) -> None:
        """A new input. An example of another shape was made for other sizes, and is of no use."""
        self.inputs.append(value)
        if value.name in self._examples and self._examples[value.name].shape != value.shape:
            del self._examples[value.name]

    def add_seen(self, value: Value) -> None:
        """A new input, which holds what the backend computed."""
        self.inputs.append(value)
        self._examples[value.name] = self._seen[value.name]
