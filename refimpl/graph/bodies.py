"""Programs inside nodes: the body of a loop, and the two of a branch.

A body takes all that it needs as inputs, so its node's operands are all that the node depends on.
Constants are handed in too, but for single numbers.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from refimpl.errors import counted
from refimpl.graph.dtypes import DType, Shape
from refimpl.graph.program import Program
from refimpl.graph.values import SERIALS, Node, Value


class Body(Program):
    def __repr__(self) -> str:
        return f"<{counted(len(self.nodes), 'node')}>"


@dataclass(frozen=True, eq=False, repr=False)
class StepValue(Value):
    """An input of a body that is being built. It has a value only while its loop runs."""


def bodies(node: Node) -> dict[str, Body]:
    """By the name of the attribute."""
    return {name: each for name, each in node.attrs.items() if isinstance(each, Body)}


def every_node(program: Program) -> Iterator[Node]:
    """Its nodes, each after those of its bodies."""
    for node in program.nodes:
        for body in bodies(node).values():
            yield from every_node(body)
        yield node


def with_bodies(node: Node, change: Callable[[Program], Program]) -> dict[str, Body]:
    """The attributes of the bodies for which `change` gives another program."""
    changed = {name: new for name, old in bodies(node).items() if (new := change(old)) is not old}
    return {name: Body(x.name, x.inputs, {y.name: y for y in x.outputs}) for name, x in changed.items()}


def inlined(body: Program, operands: Sequence[Value], *, named: bool = True) -> list[Value]:
    """A body's results on these operands, by copies of its nodes."""
    new = dict(zip(body.inputs, operands, strict=True))
    for node in body.nodes:
        names = None if named else [""] * len(node.outputs)
        new.update(
            zip(node.outputs, node.copy([new.get(x, x) for x in node.inputs], names).outputs, strict=True)
        )
    return [new[y] for y in body.outputs]


def free_name(name: str, taken: set[str]) -> str:
    """The name, with a number if it is taken. It is taken from then on."""
    found, number = name, 1
    while found in taken:
        found = f"{name}_{(number := number + 1)}"
    taken.add(found)
    return found


class Scope:
    """The nodes that are made from now on may become a body. What they use of older values is captured."""

    def __init__(self) -> None:
        self._start = next(SERIALS)
        self.parameters: list[Value] = []

    def parameter(self, name: str, shape: Shape, dtype: DType) -> Value:
        self.parameters.append(StepValue(name, shape, dtype))
        return self.parameters[-1]

    def close(
        self, results: Mapping[str, Sequence[tuple[str, Value]]], *, hoist: bool = False
    ) -> tuple[dict[str, Body], list[Value]]:
        """A body for each list of results, and the values that they take after the parameters.

        A result comes with a name, in case it has none. With `hoist`, the nodes that depend on no parameter
        stay outside.
        """
        roots = [y for each in results.values() for _, y in each]
        nodes = self._behind(roots, lambda node: node.serial > self._start)
        if hoist:
            varying = {*self.parameters, *(y for y in roots if y.node in nodes)}
            for node in sorted(nodes, key=lambda node: node.serial):
                if not varying.isdisjoint((*node.inputs, *node.outputs)):
                    varying.update(node.outputs)
            nodes = self._behind(roots, lambda node: node.outputs[0] in varying)
        used = dict.fromkeys([*(x for node in nodes for x in node.inputs), *roots])
        own = set(self.parameters)
        captured = [
            x for x in used if x.node not in nodes and x not in own and (x.data is None or x.size != 1)
        ]
        ordered = sorted(nodes, key=lambda node: node.serial)
        given = [*self.parameters, *captured]
        return {name: _body(name, ordered, given, each) for name, each in results.items()}, captured

    @staticmethod
    def _behind(roots: Iterable[Value], is_inside: Callable[[Node], bool]) -> dict[Node, None]:
        """In an order that depends on the graph alone."""
        found: dict[Node, None] = {}
        stack = list(roots)
        while stack:
            if (node := stack.pop().node) and node not in found and is_inside(node):
                found[node] = None
                stack += node.inputs
        return found


def _body(
    name: str, nodes: Sequence[Node], given: Sequence[Value], results: Sequence[tuple[str, Value]]
) -> Body:
    taken: set[str] = set()
    new = {x: Value(free_name(x.name or "outer", taken), x.shape, x.dtype) for x in given}
    inputs = list(new.values())
    for node in nodes:
        new.update(zip(node.outputs, node.copy([new.get(x, x) for x in node.inputs]).outputs, strict=True))
    outputs = {}
    for default, value in results:
        y = new.get(value, value)
        outputs[free_name((y.node and y.name) or default, taken)] = y
    return Body(name, inputs, outputs)
