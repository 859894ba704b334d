"""Checks of a model's structure that need no types: opsets, the order of nodes, and the size once inlined."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from graphlib import CycleError, TopologicalSorter
from typing import TypeAlias

from onnx import FunctionProto, GraphProto, ModelProto, NodeProto, OperatorSetIdProto, defs

from refimpl.errors import Error, Unsupported

MAX_NODES = 1_000_000  # with the model's functions inlined
MAX_NESTING = 64  # of function calls

Functions: TypeAlias = Mapping[tuple[str, str, str], FunctionProto]  # by domain, name and overload


def in_default_domain(entry: NodeProto | OperatorSetIdProto) -> bool:
    return entry.domain in ("", "ai.onnx")


def default_opset(entries: Iterable[OperatorSetIdProto], inherited: int) -> int:
    opset = next((entry.version for entry in entries if in_default_domain(entry)), inherited)
    newest = defs.onnx_opset_version()
    if opset > newest:
        raise Unsupported(f"it uses opset {opset}, but the installed onnx ends at {newest}. Upgrade onnx.")
    return opset


def label(node: NodeProto) -> str:
    """A node as messages show it: `Conv 'features'`."""
    return f"{node.op_type} {next(filter(None, node.output), node.name)!r}"


def _graphs(node: NodeProto) -> list[GraphProto]:
    return [each.g for each in node.attribute if each.HasField("g")]


def reads(node: NodeProto) -> list[str]:
    """A node's inputs, and what its graphs take from around them."""
    return [*node.input, *(name for graph in _graphs(node) for name in outer_names(graph))]


def outer_names(graph: GraphProto) -> list[str]:
    own = {each.name for each in (*graph.input, *graph.initializer)}.union(
        *(node.output for node in graph.node)
    )
    used = [name for node in graph.node for name in reads(node)] + [each.name for each in graph.output]
    return [name for name in used if name not in own]


def with_graphs(nodes: Iterable[NodeProto]) -> Iterator[NodeProto]:
    for node in nodes:
        yield node
        for graph in _graphs(node):
            yield from with_graphs(graph.node)


def check_names(model: ModelProto) -> None:
    """Raises UnicodeDecodeError for a name that is not UTF-8, which protobuf gives as bytes."""
    for node in with_graphs([*model.graph.node, *(x for each in model.functions for x in each.node)]):
        names = [node.op_type, node.domain, *node.input, *node.output]
        names += (x.name for graph in _graphs(node) for x in (graph, *graph.input, *graph.output))
        for name in names:
            if isinstance(name, bytes):
                name.decode()


def callee(node: NodeProto, functions: Functions) -> FunctionProto | None:
    return functions.get((node.domain, node.op_type, node.overload))


def local_functions(model: ModelProto) -> Functions:
    """The model's functions, once it is sure that inlining them ends, and within the limits."""
    functions = {(each.domain, each.name, each.overload): each for each in model.functions}
    measured: dict[tuple[str, str, str], tuple[int, int]] = {}

    def measure(nodes: Sequence[NodeProto], callers: tuple[tuple[str, str, str], ...]) -> tuple[int, int]:
        nodes = list(with_graphs(nodes))
        size, depth = len(nodes), 0
        for node in nodes if functions else ():
            key = (node.domain, node.op_type, node.overload)
            if key in callers:
                chain = " calls ".join(repr(each[1]) for each in (*callers[callers.index(key) :], key))
                raise Error(f"functions may not be recursive, but {chain}.")
            if key in functions:
                if len(callers) + measured.get(key, (0, 0))[1] >= MAX_NESTING:
                    raise Unsupported(f"its function calls nest deeper than the limit of {MAX_NESTING}.")
                if key not in measured:
                    measured[key] = measure(functions[key].node, (*callers, key))
                size, depth = size + measured[key][0], max(depth, measured[key][1] + 1)
        return size, depth

    size, _ = measure(model.graph.node, ())
    if size > MAX_NODES:
        raise Unsupported(f"with its functions inlined it has {size} nodes, past the limit of {MAX_NODES}.")
    return functions


def in_order(nodes: Sequence[NodeProto], given: Collection[str], outputs: Iterable[str]) -> list[NodeProto]:
    """The nodes, producers first. Every tensor must be defined just once, and not in terms of itself."""
    producers: dict[str, int] = {}
    for at, node in enumerate(nodes):
        for name in filter(None, node.output):
            if name in producers or name in given:
                raise Error(f"tensor {name!r} is defined twice, the second time by a {node.op_type} node.")
            producers[name] = at
    for name in outputs:
        if name not in producers and name not in given:
            raise Error(f"output {name!r} is missing: no node, input or initializer defines it.")
    needs = {}
    for at, node in enumerate(nodes):
        for name in (names := reads(node)):
            if name and name not in producers and name not in given:
                raise Error(f"{label(node)} reads {name!r}, which no node, input or initializer defines.")
        needs[at] = [producers[name] for name in names if name in producers]
    try:
        return [nodes[at] for at in TopologicalSorter(needs).static_order()]
    except CycleError as error:
        cycle = [label(nodes[at]) for at in error.args[1]]
        shown = cycle if len(cycle) <= 8 else [*cycle[:6], "...", cycle[-1]]
        raise Error(f"the graph has a cycle: {' feeds '.join(shown)}.") from None
