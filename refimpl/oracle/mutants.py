"""Mutants: the spec with one standard fault planted. A check is as strong as the mutants that it can tell."""

import functools
import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from refimpl.errors import Error
from refimpl.exact.rounding import FORMATS, round_to, wide
from refimpl.graph import Array, Node, Program, Value
from refimpl.graph.bodies import bodies, every_node
from refimpl.graph.dtypes import FLOATS, NARROW
from refimpl.ops.control import through_bodies
from refimpl.ops.evaluation import record_of
from refimpl.ops.faults import Fault, Site
from refimpl.oracle.bounds import truncation
from refimpl.oracle.bounds.propagation import Expectation
from refimpl.oracle.bounds.unrounded import PATIENCE, cost, unrounded, widened
from refimpl.oracle.profiles import Profile
from refimpl.oracle.reports import BlindSpot

Values = dict[Value, Array]

_SATURATED = 64.0  # the strength of a change to NaN, and the most that any change counts for
_NOISE = 1e-9  # a relative change below this may be float64's own rounding


@dataclass(eq=False)
class Mutant:
    """A fault that changes one value. A gross one ignores an input, and no `pass` may be blind to it."""

    value: Value
    fault: Fault
    alike: int = 0  # how many other nodes it stands for
    lone: bool = False  # whether its node is the whole program
    host: Node | None = None  # the loop or the branch that its node is in. The fault is there at every step
    strongest: float = 0.0  # the greatest change to its value that a check has failed to see
    matters: bool = False  # whether it has been seen to change an output
    tried: bool = False  # whether it has been run at all
    attempts: int = 0  # the trials that were run for its sake

    @property
    def gross(self) -> bool:
        return self.value.node is None

    def changed(self, values: Values) -> Array:
        if (node := self.value.node) is None:
            return self.fault.wrong(Site([values[self.value]], {}, values[self.value], np.asarray))

        def right(*arrays: Array, **attrs: Any) -> Array:
            return widened(unrounded(node.copy(node.inputs, None, **attrs) if attrs else node, arrays))[-1]

        *arrays, y = widened([*_operands(node, values), values[self.value]])
        return np.broadcast_to(self.fault.wrong(Site(arrays, node.attrs, y, right)), y.shape)

    def planted(self, node: Node, arrays: list[Array]) -> Sequence[Array]:
        """The results of any node of the program that has this fault."""
        results = unrounded(node, arrays)
        if node is not self.value.node:
            return results
        values = dict(zip((*node.inputs, *node.outputs), (*arrays, *results), strict=True))
        return *results[:-1], self.changed(values)

    def blind_spot(self) -> BlindSpot:
        node = self.value.node
        op = node.op if node else "input"
        alone = "give inputs= that aim at it" if self.lone else f"check this {op} by itself"
        advice = self.fault.advice.format(op=op, apart="" if self.lone else " by itself,", alone=alone)
        return BlindSpot(self.value.name, op, self.fault.name, advice, self.alike)


def _ignored(site: Site) -> Array:
    """Zeros, or one valid index or mask value everywhere."""
    return np.zeros(site.y.shape) if site.y.dtype in FORMATS else np.full_like(site.y, site.y.max())


def mutants_of(program: Program, profile: Profile) -> list[Mutant]:
    """The gross ones first. Of nodes that are alike, as in a stack of layers, only the first and the last."""
    used = {value for node in program.nodes for value in node.inputs}
    advice = "let it be drawn, or give it values that change the result more"
    found = [
        Mutant(value, Fault(f"the input {value.name!r} is ignored", _ignored, None, advice, harmless=True))
        for value in program.inputs
        if value in used and value.size and value.name not in program.pinned
    ]
    kinds: dict[Any, list[Node]] = defaultdict(list)
    hosts = {x: node for node in program.nodes for body in bodies(node).values() for x in every_node(body)}
    for node in every_node(program):
        if record_of(node.op).faults and all(value.size for value in (*node.inputs, *node.outputs)):
            operands = tuple((x.shape, x.dtype, x.node and x.node.op, x.data is None) for x in node.inputs)
            kinds[node.op, operands, repr(node.attrs)].append(node)
    for nodes in kinds.values():
        for node in dict.fromkeys([nodes[0], nodes[-1]]):
            faults = record_of(node.op).faults
            if faults and any(
                value.dtype in (*FORMATS, *NARROW) for value in (node.inputs[0], node.outputs[0])
            ):
                alike = max(len(nodes) - 2, 0) if node is nodes[0] else 0
                short = (cut := truncation.of(node, profile)) and cut.is_short  # whose factors TF32 holds
                allowed = profile.relaxations | ({"tf32"} if short else set())
                found += [
                    Mutant(node.outputs[-1], x, alike, len(program.nodes) == 1 and not hosts, hosts.get(node))
                    for x in faults(node)
                    if x.relaxation not in allowed
                ]
    return found


def _operands(node: Node, values: Values) -> list[Array]:
    return [values[value] if value.data is None else value.data for value in node.inputs]


def strength(right: Array, wrong: Array) -> float:
    """How much a tensor has changed: the greatest change of an element, as a share of its size."""
    if right.dtype not in FORMATS:
        return _SATURATED * float(np.any(right != wrong))
    right = wide(right)
    size = np.abs(right)
    finite = size < np.inf
    typical = np.sum(size, where=finite) / max(np.count_nonzero(finite), 1)
    shares = np.abs(wrong - right) / (size + (typical / 64 + 1e-300))
    greatest = np.max(shares, where=finite, initial=0.0)
    return min(float(greatest), _SATURATED) if greatest == greatest else _SATURATED


class Survey:
    """Every value of a program on one set of inputs, in float64, from which its mutants can be run.

    A body's values are those of its last step, and are missing if it has not run.
    """

    def __init__(
        self,
        program: Program,
        inputs: Mapping[str, Array],
        spend: Callable[[float], None] = lambda seconds: None,
    ) -> None:
        self._program, self._spend = program, spend
        self.values: Values = {value: inputs[value.name] for value in program.inputs}
        self._first: dict[Node, Values] = {}  # at its first step, before a state can saturate or die away
        for node in program.nodes:
            self._run(node, self.values, self._recorded)
        self.strength = functools.cache(self._strength)

    def _run(
        self, node: Node, values: Values, apply: Callable[[Node, list[Array]], Sequence[Array]] = unrounded
    ) -> None:
        self._spend(cost(node))
        results = through_bodies(apply, PATIENCE)(node, _operands(node, values))
        values.update(zip(node.outputs, results, strict=True))

    def _recorded(self, node: Node, arrays: list[Array]) -> Sequence[Array]:
        results = unrounded(node, arrays)
        own = dict(zip((*node.inputs, *node.outputs), (*arrays, *results), strict=True))
        self.values.update(own)
        self._first.setdefault(node, own)
        return results

    def _changed(self, mutant: Mutant, values: Values) -> Array:
        self._spend(
            1e-4 + 1e-8 * mutant.value.size + (cost(mutant.value.node) / 2 if mutant.value.node else 0)
        )
        return mutant.changed(values)

    def _strength(self, mutant: Mutant) -> float:
        """How much a mutant changes its own value. That of an ignored input is the input's size."""
        if (x := self.values.get(mutant.value)) is None:
            return 0.0
        if mutant.gross and x.dtype in FORMATS:
            return float(np.max(np.abs(wide(x)), where=np.isfinite(x), initial=0.0))
        steps = [self.values, *([self._first[node]] if mutant.host and (node := mutant.value.node) else [])]
        found = max(strength(each[mutant.value], self._changed(mutant, each)) for each in steps)
        unit = FORMATS[mutant.value.dtype].unit if mutant.value.dtype in FLOATS else 0.0
        return found if found > max(2 * unit, _NOISE) else 0.0

    def exposes(self, mutant: Mutant, expected: Mapping[str, Expectation]) -> bool:
        """Whether a backend with this fault would fail on these inputs."""
        values, host = dict(self.values), mutant.host
        if host is None:
            values[mutant.value] = self._changed(mutant, self.values)
        try:
            if host:
                self._run(host, values, mutant.planted)
            for node in self._after(host.outputs if host else [mutant.value]):
                self._run(node, values)
        except Error:  # it makes an index that is out of range
            return True
        pairs = [
            (y, self.values[y], values[y]) for y in self._program.outputs if values[y] is not self.values[y]
        ]
        mutant.matters = mutant.matters or any(_differs(*each) for each in pairs)
        return any(expected[y.name].tells(right, wrong) for y, right, wrong in pairs)

    def _after(self, values: Sequence[Value]) -> Iterator[Node]:
        changed = set(values)
        for node in self._program.nodes:
            if not changed.isdisjoint(node.inputs):
                changed.update(node.outputs)
                yield node


def _differs(value: Value, right: Array, wrong: Array) -> bool:
    """Whether a change is more than float64's own noise, and outlasts the rounding of many elements."""
    if strength(right, wrong) <= math.sqrt(_NOISE):
        return False
    if value.dtype not in FORMATS:
        return True
    differs = round_to(wide(right), value.dtype) != round_to(wide(wrong), value.dtype)
    moved = wide(right) != wide(wrong)
    return bool(20 * np.count_nonzero(differs & (right == right)) > np.count_nonzero(moved))
