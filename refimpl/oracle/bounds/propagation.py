"""What a whole program's outputs may be on one set of inputs, and whether that says anything."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from refimpl.exact.rounding import FORMATS, wide
from refimpl.graph import Array, Node, Program, Value
from refimpl.graph.budget import byte_size, require_run
from refimpl.graph.custom import COMPUTE, expanded, require_meanings
from refimpl.ops.evaluation import interpret, record_of
from refimpl.ops.models import Composite, Summation
from refimpl.oracle.bounds.intervals import Interval
from refimpl.oracle.bounds.regrouping import scaled_results
from refimpl.oracle.bounds.statistical import RUNS, State, as_interval, simulate
from refimpl.oracle.bounds.worst_case import Step, enclose
from refimpl.oracle.profiles import Profile

SHALLOW = 2  # the most sums and norms in a row that bounds are carried through


@dataclass(frozen=True)
class Expectation:
    """One output's interval, how it was found, and how many elements it pins down usefully."""

    interval: Interval
    statistical: bool
    decided: int

    @property
    def meaningful(self) -> bool:
        return 2 * self.decided >= self.interval.low.size


def depths(program: Program) -> dict[Value, int]:
    """For each result, the most float sums and norms on a path to it."""
    depth: dict[Value, int] = {}
    for node in program.nodes:
        adds = (
            isinstance(record_of(node.op).model, Summation | Composite) and node.outputs[0].dtype in FORMATS
        )
        before = max((depth.get(value, 0) for value in node.inputs), default=0)
        opaque = node.op == COMPUTE  # no bound can be carried through a user's function
        depth.update(dict.fromkeys(node.outputs, before + (SHALLOW + 1 if opaque else adds)))
    return depth


def is_deep(program: Program) -> bool:
    return max(depths(program).values(), default=0) > SHALLOW


def is_attention(program: Program) -> bool:
    """Whether it is a softmax between two sums: deep, but bounds still carry far enough for a probe."""
    depth = depths(program)
    middle = any(node.op == "softmax" and depth[node.outputs[0]] == SHALLOW for node in program.nodes)
    return middle and max(depth.values()) == SHALLOW + 1 and all(node.op != COMPUTE for node in program.nodes)


def require_memory(program: Program) -> None:
    """Asks the budget for what `expect` needs. The bytes for each element are measured, and rounded down."""
    depth = depths(program)

    def held(value: Value) -> int:
        simulated = depth.get(value, 0) > SHALLOW and value.dtype in FORMATS
        return 8 * value.size + RUNS * byte_size(value) if simulated else byte_size(value)

    def working(node: Node) -> int:
        model = record_of(node.op).model
        rounds = isinstance(model, Summation | Composite) or getattr(model, "accuracy", "exact") != "exact"
        return 20 if rounds and node.outputs[0].dtype in FORMATS else 4

    require_run(program, "judging", held, working)


def expect(
    program: Program, inputs: Mapping[str, Array | Interval], profile: Profile, typical: bool = True
) -> dict[str, Expectation]:
    """Derived bounds for each shallow output, and the statistical judgement for each deep one.

    On `typical` inputs, an output whose bounds grow useless from one sum to the next counts as deep.
    """
    program = expanded(program)
    require_meanings(program)
    depth = depths(program)
    most = SHALLOW + (not typical and is_attention(program))
    consumed = {value.name for node in program.nodes for value in node.inputs}
    scaled = scaled_results(program)
    types = {value.dtype for node in program.nodes for value in node.outputs}
    coarsest = max((FORMATS[dtype].unit for dtype in types if dtype in FORMATS), default=0.0)

    def step(node: Node) -> Step:
        return Step(node, profile, node.outputs[0].name in consumed, node.outputs[0].name in scaled)

    def only(outputs: list[Value]) -> Program:
        whole = len(outputs) == len(program.outputs)
        return (
            program if whole else Program(program.name, program.inputs, {each.name: each for each in outputs})
        )

    def rated(interval: Interval, statistical: bool) -> Expectation:
        return Expectation(interval, statistical, _decided(interval.usual or interval, coarsest**0.25))

    def lift(given: Array | Interval) -> Interval:
        return given if isinstance(given, Interval) else Interval.of(given)

    operands: Any = inputs
    found: dict[str, Expectation] = {}
    with np.errstate(all="ignore"):
        if shallow := [value for value in program.outputs if depth.get(value, 0) <= most]:
            intervals = interpret(
                only(shallow), operands, lift, lambda node, given: enclose(step(node), given)
            )
            found = {name: rated(interval, False) for name, interval in intervals.items()}
        vague = {name for name, each in found.items() if typical and not each.meaningful}
        deep = [
            value for value in program.outputs if depth.get(value, 0) > (1 if value.name in vague else most)
        ]
        if deep:
            random = np.random.default_rng(0)
            states: dict[str, State] = interpret(
                only(deep), operands, lift, lambda node, given: simulate(step(node), given, random)
            )
            found |= {name: rated(as_interval(state, profile), True) for name, state in states.items()}
    return {value.name: found[value.name] for value in program.outputs}


def _decided(interval: Interval, share: float) -> int:
    """How many elements are known to within a share of their own size, or of the tensor's typical one."""
    certain = ~interval.doubtful
    if interval.low.dtype not in FORMATS or certain.all():
        return int(np.count_nonzero(certain))
    low, high = wide(interval.low), wide(interval.high)
    size = np.abs(low / 2 + high / 2)
    usable = np.isfinite(size) & ~interval.unknown
    typical = np.sum(size / max(np.count_nonzero(usable), 1), where=usable)
    radius = high / 2 - low / 2
    narrow = usable & (
        radius <= np.maximum(share * np.maximum(size, typical), 16 * FORMATS[interval.low.dtype].tiny)
    )
    return int(np.count_nonzero(narrow | certain))
