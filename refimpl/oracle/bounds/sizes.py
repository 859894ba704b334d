"""Whether some inputs give the sizes that a program was loaded for, and whether every backend must agree."""

from collections.abc import Collection, Mapping, Sequence

import numpy as np

from refimpl.errors import Error
from refimpl.graph import Array, Program, Value
from refimpl.graph.size_checks import checks_of
from refimpl.graph.values import nodes_between
from refimpl.ops.evaluation import evaluate
from refimpl.oracle.bounds.propagation import expect
from refimpl.oracle.profiles import Profile


def _part(program: Program, wanted: Sequence[Value], known: Collection[str]) -> Program:
    """The program from the nearest known values to the wanted ones."""
    values = [*program.inputs, *(y for node in program.nodes for y in node.outputs)]
    new = {x: Value(x.name, x.shape, x.dtype) for x in values if x.name in known}
    needed = set(nodes_between(new, wanted))
    used = {*wanted, *(x for node in needed for x in node.inputs)}
    inputs = [copy for x, copy in new.items() if x in used]
    for node in (node for node in program.nodes if node in needed):
        copy = node.copy([new.get(x, x) for x in node.inputs])
        new.update((y, own) for y, own in zip(node.outputs, copy.outputs, strict=True) if y.name not in known)
    return Program(program.name, inputs, {y.name: new.get(y, y) for y in wanted})


class SizeGate:
    """Raises the program's own error for inputs that give other sizes."""

    def __init__(self, program: Program) -> None:
        last = [node.outputs[0] for node in checks_of(program)[-1:]]
        self._part = _part(program, last, {x.name for x in program.inputs}) if last else None
        self._passed = program.pinned | program.examples

    def __call__(self, inputs: Mapping[str, Array]) -> None:
        if self._part is None:
            return
        given = {x.name: inputs[x.name] for x in self._part.inputs}
        if not all(
            name in self._passed and np.array_equal(x, self._passed[name]) for name, x in given.items()
        ):
            evaluate(self._part, given)
            self._passed = given


def open_size(program: Program, known: Mapping[str, Array], profile: Profile, of: str = "") -> str | None:
    """The first size that a right backend may find otherwise, as a float is within its bound of an edge.

    `known` has the inputs, and any results that are certain. `of` keeps to the node with that result.
    """
    checks = [node for node in checks_of(program) if not of or repr(of) in node.attrs["what"]]
    if not checks:
        return None
    try:
        part = _part(program, [node.inputs[1] for node in checks], known)
        expected = expect(part, {x.name: known[x.name] for x in part.inputs}, profile)
    except Error:  # an index out of range, after a size that was open
        return str(checks[0].attrs["what"])
    for node in checks:
        _, size, loaded = node.inputs
        interval = expected[size.name].interval
        if loaded.data is not None and (interval.doubtful | ~interval.holds(loaded.data)).any():
            return str(node.attrs["what"])
    return None
