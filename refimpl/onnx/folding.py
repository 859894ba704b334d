"""The values that decide a shape or an attribute, computed at load. Nothing else is folded."""

from collections.abc import Mapping

import numpy as np

from refimpl.errors import Error
from refimpl.graph import Array, Value
from refimpl.graph.dtypes import type_text
from refimpl.graph.shapes import check_table
from refimpl.graph.values import described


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


class Folder:
    """Evaluates values on demand. The inputs that it had to read end up in `pinned`."""

    def __init__(self, examples: Mapping[str, Array]) -> None:
        self.pinned: dict[str, Array] = {}
        self._examples = examples
        self._known: dict[Value, Array] = {}

    def __call__(self, wanted: Value) -> Array:
        stack = [wanted]  # chains may be deeper than Python's stack
        while stack:
            value = stack.pop()
            if value in self._known:
                continue
            if value.node is None:
                self._known[value] = self._pin(value) if value.data is None else value.data
            elif missing := [each for each in value.node.inputs if each not in self._known]:
                stack += [value, *missing]
            else:
                from refimpl.ops.evaluation import evaluate_node  # slow to import, and often not needed

                check_table(sum(each.size for each in value.node.outputs))
                results = evaluate_node(value.node, [self._known[each] for each in value.node.inputs])
                self._known.update(zip(value.node.outputs, results, strict=True))
        return self._known[wanted]

    def _pin(self, value: Value) -> Array:
        if value.name not in self._examples:
            raise Error(
                f"it depends on the value of input {value.name!r} for a shape or an attribute, and those "
                "are fixed at load. Give that value in inputs= (on the command line, --inputs)."
            )
        array = self._examples[value.name]
        if array.dtype.name != value.dtype.name:
            given = type_text(array.dtype, array.shape)
            raise Error(f"input {described(value)}, but inputs= gives {given}. Convert it with astype.")
        self.pinned[value.name] = np.array(array, value.dtype)
        return self.pinned[value.name]
