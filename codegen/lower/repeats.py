"""Finds the arithmetic on positions that every layer of a model repeats, such as the checks of a length."""

from collections.abc import Hashable, Iterable

from refimpl.graph import Node, Value
from refimpl.graph.dtypes import INDICES

MAX_ELEMENTS = 2**14  # of a result, as it then stays in the workspace from the first layer to the last


def repeats(nodes: Iterable[Node]) -> dict[Node, Node]:
    """The small nodes that no float input affects and that repeat an earlier one, with that one."""
    first: dict[Hashable, list[Node]] = {}
    same: dict[Value, Hashable] = {}
    found = {}

    def identity(value: Value) -> Hashable:
        if value.data is not None:
            is_positions = value.dtype in INDICES and value.size <= MAX_ELEMENTS  # weights keep their names
            return (value.dtype, value.shape, value.data.tobytes()) if is_positions else value
        return same.get(value) if value.node else value if value.dtype.kind in "biu" else None

    for node in nodes:
        if any(y.size > MAX_ELEMENTS for y in node.outputs) or None in (
            key := (*map(identity, node.inputs),)
        ):
            continue
        earlier = first.setdefault((node.op, key, *((y.dtype, y.shape) for y in node.outputs)), [])
        original = next((each for each in earlier if each.attrs == node.attrs), node)
        same.update(zip(node.outputs, original.outputs, strict=True))
        if original is node:
            earlier.append(node)
        else:
            found[node] = original
    return found
