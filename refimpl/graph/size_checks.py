"""The run-time checks of a program whose sizes were taken from example inputs.

The checks form a chain, and each output passes through a `where` on its last link. So whatever is built
from an output keeps them, and they run before any node that relies on a size.
"""

import re
from collections.abc import Sequence
from typing import Any

from refimpl.errors import Error
from refimpl.graph.dtypes import BOOL, Array
from refimpl.graph.elementwise import where
from refimpl.graph.program import Program
from refimpl.graph.signatures import result
from refimpl.graph.values import Node, Value, constant, described

SIZE_CHECK = "size_check"  # the op. It has no signature, as only the importer builds it
LOAD_AGAIN = "Load the model again with these inputs in inputs= (on the command line, --inputs)."


class OtherSize(Error):
    """A program was run on inputs that give other sizes than it was loaded for."""


class SizeRule(str):
    """What one check demands, as a sentence."""

    @staticmethod
    def of(what: str, expected: Array) -> "SizeRule":
        return SizeRule(f"{what} depends on the inputs, and the program was loaded for {_shown(expected)}")

    def broken(self, found: Any = None, partly: bool = False) -> OtherSize:
        """`partly` says that `found` is only the first element that differs."""
        gives = "another value" if found is None else _shown(found) + " in one place" * partly
        return OtherSize(f"{self}, but these inputs give {gives}. {LOAD_AGAIN}")

    def broken_at(self, element: int) -> OtherSize:
        """For a kernel, which reports one element, and only as an integer."""
        loaded = self.rpartition(" was loaded for ")[2]
        whole = re.fullmatch(r"[-\d, \[\]]+", loaded)
        return self.broken(element if whole else None, partly="[" in loaded)


def _shown(value: Any) -> str:
    return str(value.tolist() if hasattr(value, "tolist") else value)


def size_check(before: Value, size: Value, expected: Value, *, what: str) -> Value:
    """`before`, once `size` is found equal to the constant `expected`. If it is not, the run is an error."""
    alike = (size.shape, size.dtype) == (expected.shape, expected.dtype) and expected.data is not None
    if not alike or (before.shape, before.dtype) != ((), BOOL) or not isinstance(what, str):
        raise Error(f"it takes one bool, a size, and a constant like that size, but {described(size)}.")
    return result(SIZE_CHECK, [before, size, expected], (), BOOL, None, what=what)


def with_checks(outputs: Sequence[Value], checks: Sequence[tuple[Value, Array, str]]) -> list[Value]:
    """The outputs, each after all the checks. An input that is an output too needs none."""
    passed = constant(True)
    for size, expected, what in checks:
        passed = size_check(passed, size, constant(expected), what=what)
    return [where(passed, y, y) if checks and (y.node or y.data is not None) else y for y in outputs]


def checks_of(program: Program) -> list[Node]:
    return [node for node in program.nodes if node.op == SIZE_CHECK]


def sizes_of(program: Program) -> list[Any]:
    """What it was loaded for. Two loads of a model that agree on this give the same program."""
    return [(node.attrs["what"], _shown(node.inputs[2].data)) for node in checks_of(program)]


def unchecked(program: Program) -> Program:
    """The program without its checks. It gives the same results on inputs that pass them."""
    if not (passed := {node.outputs[0] for node in checks_of(program)}):
        return program
    new = {value: constant(True) for value in passed}
    for node in program.nodes:
        operands = [new.get(value, value) for value in node.inputs]
        if node.op == "where" and node.inputs[0] in passed:
            new[node.outputs[0]] = operands[1]
        elif node.op != SIZE_CHECK:
            new.update(zip(node.outputs, node.copy(operands).outputs, strict=True))
    outputs = {y.name: new.get(y, y) for y in program.outputs}
    return Program(program.name, program.inputs, outputs, in_place=program.in_place, pinned=program.pinned)
