"""A program: named inputs, named outputs, and the nodes between them in an order that can be run."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from refimpl.errors import Error, prefixed
from refimpl.graph import display
from refimpl.graph.dtypes import Array
from refimpl.graph.movement import identity
from refimpl.graph.values import Node, Value, as_name, described


class Program:
    """A graph from placeholders to outputs.

    It holds its own copy of the nodes that the outputs need, in which every value has a distinct name. An
    unnamed value is named after its op and the nearest named value that it feeds: `y_matmul`.

    `in_place` names the inputs that a backend may overwrite, as a kernel that works in place does.

    `pinned` gives the value of each input that is a shape, and `examples` that of each input from which a
    size was computed. `source` gives the ONNX model that the program was loaded from. The importer sets them.
    """

    task: Any = None  # the task file that it came from, which says how to build a solution
    _under_test: "Program | None" = None

    def __init__(
        self,
        name: str,
        inputs: Iterable[Value],
        outputs: Mapping[str, Value],
        *,
        in_place: Iterable[str] = (),
        pinned: Mapping[str, Array] | None = None,
        examples: Mapping[str, Array] | None = None,
        source: Callable[[], Any] | None = None,
    ) -> None:
        self.name = as_name(name, "a program's name")
        self.pinned = dict(pinned or {})
        self.examples = dict(examples or {})
        self.source = source
        with prefixed(f"program {name!r}"):
            self.inputs = _placeholders(inputs)
            self.in_place = _in_place(self.inputs, in_place)
            results = _distinct_results(self.inputs, outputs)
            nodes = _in_order(results.values())
            copies = {value: value for value in self.inputs}
            names = _names(self.inputs, nodes, results)
            self.nodes = tuple(_copy(node, names, copies) for node in nodes)
        self.outputs = tuple(copies[value] for value in results.values())
        self.constants = tuple(value for value in copies.values() if value.data is not None)

    def __getstate__(self) -> dict[str, Any]:
        """Nodes and outputs refer to values by name, as pickle would follow the links too deep."""
        nodes = [
            (
                node.op,
                [x.name for x in node.inputs],
                dict(node.attrs),
                [(y.name, y.shape, y.dtype) for y in node.outputs],
                node.allowances,
            )
            for node in self.nodes
        ]
        return vars(self) | {"nodes": nodes, "outputs": [value.name for value in self.outputs]}

    def __setstate__(self, state: dict[str, Any]) -> None:
        values, nodes = {value.name: value for value in state["inputs"] + state["constants"]}, []
        for op, operands, *rest in state["nodes"]:
            nodes.append(node := Node.make(op, [values[name] for name in operands], *rest))
            values.update((value.name, value) for value in node.outputs)
        vars(self).update(state, nodes=tuple(nodes), outputs=tuple(values[name] for name in state["outputs"]))
        for value in state["constants"]:
            value.data.flags.writeable = False

    def __repr__(self) -> str:
        return "\n".join(self._lines(f"program {self.name}"))

    def _lines(self, head: str) -> list[str]:
        lines = [f"{head}({', '.join(map(repr, self.inputs))}):"]
        lines += [f"  constant {value!r}" for value in self.constants]
        for node in self.nodes:
            lines += [f"  {node!r}", *(f"    {line}" for name, x in _inner(node) for line in x._lines(name))]
        return [*lines, f"  return {', '.join(map(repr, self.outputs))}"]

    def _rows(self, role: str) -> list[list[str]]:
        rows = display.rows_of(role, self.inputs)
        for node in self.nodes:
            rows += display.rows_of(node.call, node.outputs)
            for name, body in _inner(node):
                rows += [[f"│ {first}", *rest] for first, *rest in body._rows(f"input of {name}")]
        return rows + display.rows_of("constant", self.constants)

    def _repr_html_(self) -> str:
        rows = self._rows("input")
        facts = f"{self.name}, which returns {', '.join(value.name for value in self.outputs)}"
        return display.card("Program", facts, display.table(["value", "type", "from"], rows))


def for_tracing(program: Program, original: Program) -> Program:
    """Marks a new program as one that shows the intermediates of another, in which a fault is sought."""
    program._under_test = original
    return program


def under_test(program: Program) -> Program:
    """The program itself, unless it was made for tracing another."""
    return program._under_test or program


def _inner(node: Node) -> list[tuple[str, Program]]:
    return [(name, each) for name, each in node.attrs.items() if isinstance(each, Program)]


def _placeholders(given: Iterable[Value]) -> tuple[Value, ...]:
    if not isinstance(given, Iterable):
        raise Error("inputs must be a sequence of placeholders.")
    inputs = tuple(given)
    for value in inputs:
        if not isinstance(value, Value) or value.node or value.data is not None:
            raise Error(f"each input must be a placeholder, and {value!r} is not.")
    for name, count in Counter(value.name for value in inputs).items():
        if count > 1:
            raise Error(f"{count} inputs are named {name!r}.")
    return inputs


def _in_place(inputs: Sequence[Value], given: Iterable[str]) -> tuple[str, ...]:
    names = [value.name for value in inputs]
    listed = list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [given]
    for name in listed:
        if not isinstance(name, str) or name not in names:
            raise Error(f"in_place must list names of inputs, and {name!r} is not one of {names}.")
    return tuple(name for name in names if name in listed)


def _distinct_results(inputs: Sequence[Value], outputs: Mapping[str, Value]) -> dict[str, Value]:
    """Each output as a node's result of its own, or else as the input of the same name."""
    if not isinstance(outputs, Mapping) or not outputs:
        raise Error("outputs must map one name or more to values, as in {'y': y}.")
    by_name = {value.name: value for value in inputs}
    results: dict[str, Value] = {}
    seen: set[Value] = set()
    for name, value in outputs.items():
        as_name(name, "an output's name")
        if not isinstance(value, Value):
            raise Error(f"output {name!r} must be a value of the graph, not a {type(value).__name__}.")
        if name in by_name and by_name[name] is not value:
            raise Error(f"{name!r} names both an input and an output that is not that input.")
        own = name in by_name or (value.node is not None and value not in seen)
        results[name] = value if own else identity(value)
        seen.add(value)
    return results


def _in_order(outputs: Iterable[Value]) -> list[Node]:
    """Producers before consumers, depth first. Graphs may be deeper than Python's stack."""
    done: dict[Node, None] = {}
    stack = [(value.node, False) for value in reversed(list(outputs)) if value.node]
    while stack:
        node, ready = stack.pop()
        if ready:
            done.setdefault(node)
        elif node not in done:
            stack.append((node, True))
            stack += [(value.node, False) for value in reversed(node.inputs) if value.node]
    return list(done)


def _names(inputs: Sequence[Value], nodes: Sequence[Node], outputs: Mapping[str, Value]) -> dict[Value, str]:
    names = {value: value.name for value in inputs} | {value: name for name, value in outputs.items()}
    feeds: dict[Value, str] = {}
    for node in reversed(nodes):
        known = [names.get(value) or value.name or feeds.get(value) for value in node.outputs]
        feeds.update(dict.fromkeys((*node.inputs, *node.outputs), next(filter(None, known))))

    values = dict.fromkeys(value for node in nodes for value in (*node.inputs, *node.outputs))
    taken, counts = set(names.values()), Counter[str]()
    for value in sorted(values, key=lambda value: not value.name):  # given names come first
        if value in names:
            continue
        if value.node is None and value.data is None:
            raise Error(f"{described(value)}, a placeholder that is used but is not among the inputs.")
        name = stem = value.name or f"{feeds[value]}_{value.node.op if value.node else 'constant'}"
        while name in taken:
            counts[stem] += 1
            name = f"{stem}_{counts[stem] + 1}"
        taken.add(name)
        names[value] = name
    return names


def _copy(node: Node, names: Mapping[Value, str], copies: dict[Value, Value]) -> Node:
    for value in node.inputs:
        if value not in copies:
            copies[value] = replace(value, name=names[value])
    copy = node.copy([copies[value] for value in node.inputs], [names[value] for value in node.outputs])
    copies.update(zip(node.outputs, copy.outputs, strict=True))
    return copy
