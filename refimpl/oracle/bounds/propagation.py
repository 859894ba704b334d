"""What a whole program's outputs may be on one set of inputs, and whether that says anything."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from refimpl.exact.rounding import FORMATS, round_to, wide
from refimpl.graph import Array, Node, Program, Value
from refimpl.graph.allowances import Unrounded
from refimpl.graph.bodies import bodies, every_node
from refimpl.graph.budget import byte_size
from refimpl.graph.control import BRANCH, LoopForm
from refimpl.graph.custom import COMPUTE, expanded, require_meanings
from refimpl.graph.dtypes import FLOATS, NARROW_FLOATS
from refimpl.graph.lifetimes import require_run
from refimpl.graph.size_checks import unchecked
from refimpl.ops.evaluation import interpret, record_of
from refimpl.ops.models import Composite, Summation
from refimpl.oracle.bounds import codes, truncation
from refimpl.oracle.bounds.allowances import either
from refimpl.oracle.bounds.control import Enclosing, Simulating
from refimpl.oracle.bounds.intervals import Interval
from refimpl.oracle.bounds.nonlinear import averaged_results
from refimpl.oracle.bounds.regrouping import products_before, scaled_results
from refimpl.oracle.bounds.runs import RUNS, State, as_interval
from refimpl.oracle.bounds.statistical import Simulation
from refimpl.oracle.bounds.steps import Step
from refimpl.oracle.bounds.unrounded import is_inexact
from refimpl.oracle.bounds.worst_case import enclose
from refimpl.oracle.profiles import Profile

SHALLOW = 2  # the most sums and norms in a row that worst-case bounds are carried through
_FEW_STEPS = 8
MODERATE = 2.0**-40, 2.0**24  # with inputs of such sizes, no order of work overflows or underflows early


@dataclass(frozen=True)
class Expectation:
    """One output's interval, how it was found, and how many elements it pins down usefully.

    A `rough` one is quick to find, and narrower than the true one. It can clear a result, but not fail it.
    """

    interval: Interval
    statistical: bool
    decided: int
    rough: bool = False
    imbalance: Callable[[Mapping[str, Array]], str | None] | None = None  # a test of all outputs, from `ties`

    @property
    def meaningful(self) -> bool:
        """Noisy programs, such as quantised ones, count if zeros would fail in one element of 50."""
        size = self.interval.low.size
        if 2 * self.decided >= size or not self.statistical or self.interval.low.dtype not in FLOATS:
            return 2 * self.decided >= size
        with np.errstate(all="ignore"):
            middle, radius = self.interval.centred()
            return int(np.count_nonzero(radius < np.abs(middle))) >= max(size / 50, min(size / 2, 8))

    def or_else(self, other: "Expectation") -> "Expectation":
        """What either allows."""
        ours, theirs = self.interval, other.interval
        with np.errstate(all="ignore"):
            return replace(
                self, interval=either(ours, theirs) if ours.admits or theirs.admits else ours.joined(theirs)
            )

    def tells(self, right: Array, wrong: Array) -> bool:
        """Whether a result would fail if it changed as one unrounded result does from the other."""
        interval, dtype = self.interval, self.interval.low.dtype
        if dtype in NARROW_FLOATS:
            right, wrong = round_to(wide(right), dtype), round_to(wide(wrong), dtype)
        if dtype not in FLOATS:
            return bool(np.any(interval.rejects(wrong) & ~interval.rejects(right)))
        middle, radius = (interval.usual or interval).centred()
        change = (wide(wrong) - wide(right)) / (3 if self.rough else 1)
        if interval.usual:  # only the test of the whole tensor knows the other results that pass
            got = round_to(np.where(np.isfinite(change), middle + change, wrong), dtype)
            return bool(np.any(interval.rejects(got) & ~(np.abs(change) <= radius) & (right == right)))
        suspects = ~(np.abs(change) <= radius) & (wrong != right) & (right == right) & ~interval.unknown
        got = round_to(np.where(np.isfinite(change), middle + change, wrong)[suspects], dtype)
        return bool(Interval(interval.low[suspects], interval.high[suspects]).rejects(got).any())


def imbalance(expected: Mapping[str, Expectation], outputs: Mapping[str, Array]) -> str | None:
    return next((each.imbalance(outputs) for each in expected.values() if each.imbalance), None)


def rejected(expected: Mapping[str, Expectation], outputs: Mapping[str, Array]) -> bool:
    with np.errstate(all="ignore"):
        pairs = ((each.interval, outputs[name]) for name, each in expected.items())
        outside = any(interval.rejects(np.asarray(got, interval.low.dtype)).any() for interval, got in pairs)
    return outside or imbalance(expected, outputs) is not None


def depths(program: Program, given: Sequence[int] = ()) -> dict[Value, int]:
    """For each result, the most float sums and norms on a path to it. The inputs' may be `given`."""
    depth = dict(zip(program.inputs, given, strict=False))
    for node in program.nodes:
        if bodies(node):
            depth.update(
                zip(node.outputs, _through(node, [depth.get(x, 0) for x in node.inputs]), strict=True)
            )
            continue
        adds = (
            isinstance(record_of(node.op).model, Summation | Composite) and node.outputs[0].dtype in FORMATS
        )
        before = max((depth.get(value, 0) for value in node.inputs), default=0)
        opaque = node.op == COMPUTE  # no bound can be carried through a user's function
        depth.update(dict.fromkeys(node.outputs, before + (SHALLOW + 1 if opaque else adds)))
    return depth


def _through(node: Node, given: list[int]) -> list[int]:
    """The depths of a loop's or a branch's results. They are followed only until they are deep.

    Intervals can grow from step to step with no sum, so after many steps the statistical bound counts too.
    """

    def after(body: Program, operands: list[int]) -> list[int]:
        found = depths(body, operands)
        return [found[y] for y in body.outputs]

    if node.op == BRANCH:
        arms = (after(body, given[1:]) for body in bodies(node).values())
        return [max(given[0], *each) for each in zip(*arms, strict=True)]
    form = LoopForm(**node.attrs)
    least, operands = given[0] * form.conditional, given[form.conditional :]
    for _ in range(min(form.trips, SHALLOW + 1)):
        results = after(form.body, operands)
        least = max(least, results.pop(0)) if form.conditional else least
        operands[: form.carried] = map(max, operands[: form.carried], results)
    if form.carried and form.trips > _FEW_STEPS and any(map(is_inexact, every_node(form.body))):
        least = max(least, SHALLOW)
    return [max(least, each) for each in (*operands[: form.carried], *results[form.carried :])]


def is_deep(program: Program) -> bool:
    return max(depths(program).values(), default=0) > SHALLOW


def require_memory(program: Program) -> None:
    """Asks the budget for what `expect` needs. The bytes for each element are measured, and rounded down."""
    depth = depths(program)

    def held(value: Value) -> int:
        simulated = depth.get(value, 0) >= SHALLOW and value.dtype in FORMATS
        return (
            8 * value.size + RUNS * max(byte_size(value), 4 * value.size) if simulated else byte_size(value)
        )

    def working(node: Node) -> int:
        return 20 if is_inexact(node) else 4

    require_run(program, "judging", held, working)


def expect(
    program: Program,
    inputs: Mapping[str, Array | Interval],
    profile: Profile,
    typical: bool = True,
    rough: bool = False,
    noisy: bool = False,
) -> dict[str, Expectation]:
    """For each output, the tighter of the worst-case and the statistical bound, where both are valid.

    After one sum the worst case is tight enough, and a proof. After more than `SHALLOW` it says nothing. In
    between, the statistical bound is valid on moderate inputs, and on `typical` ones is better than none.
    So it is after one sum of `noisy` terms, whose errors are as large as a quantiser's and as unrelated.
    A sum on float8 tensor cores is in between by itself, as its accumulator is so short.
    """
    program = unchecked(expanded(program))
    require_meanings(program)
    depth = depths(program)
    if any((cut := truncation.of(node, profile)) and cut.is_short for node in every_node(program)):
        depth = {value: count and max(count, SHALLOW) for value, count in depth.items()}
    inner = [body for node in every_node(program) for body in bodies(node).values()]
    outer = _steps(program, profile)
    steps = {
        node: step
        for x in inner
        for node, step in zip(x.nodes, map(_steps(x, profile, True), x.nodes), strict=True)
    }
    types = {value.dtype for node in every_node(program) for value in node.outputs}
    coarsest = max((FORMATS[dtype].unit for dtype in types if dtype in FLOATS), default=0.0)

    def step(node: Node) -> Step:
        return steps.get(node) or outer(node)

    def only(outputs: list[Value]) -> Program:
        whole = len(outputs) == len(program.outputs)
        return (
            program if whole else Program(program.name, program.inputs, {each.name: each for each in outputs})
        )

    def rated(interval: Interval, statistical: bool) -> Expectation:
        decided = _decided(interval.usual or interval, coarsest**0.25)
        return Expectation(interval, statistical, decided, rough and statistical)

    def lift(given: Array | Interval) -> Interval:
        return given if isinstance(given, Interval) else Interval.of(given)

    operands: Any = inputs
    found: dict[str, Expectation] = {}
    with np.errstate(all="ignore"):
        if shallow := [y for y in program.outputs if depth.get(y, 0) <= SHALLOW - rough]:
            enclosing = Enclosing(lambda node, xs: enclose(step(node), xs))
            intervals = interpret(only(shallow), operands, lift, enclosing)
            found = {name: rated(interval, False) for name, interval in intervals.items()}
        vague = {name for name, each in found.items() if not each.meaningful}
        deep = [y for y in program.outputs if y.name not in found]
        between = [
            y
            for y in program.outputs
            if y.name in found and (depth.get(y, 0) == SHALLOW or (noisy and y.name in vague))
        ]
        valid = False
        if between and not any(isinstance(x, Interval) for x in operands.values()):
            valid = all(map(_is_moderate, (*operands.values(), *(x.data for x in program.constants))))
            deep += [y for y in between if valid or (typical and y.name in vague)]
        if deep:
            part = only(deep)
            averaged = set[Value]().union(*(() if rough else map(averaged_results, [part, *inner])))
            simulation = Simulation(np.random.default_rng(0), averaged, 1 if rough else RUNS)
            for name, interval in _simulated(part, operands, simulation, step, profile).items():
                if name in found:
                    worst = found[name].interval
                    interval = interval.within(worst) if name in vague else worst.within(interval)
                    interval = interval if valid else interval.freed(worst.unknown)  # a step may overflow
                found[name] = rated(interval, True)
    if rough and any(depth.get(y, 0) == SHALLOW and found[y.name].interval.free is not None for y in deep):
        return expect(program, inputs, profile, typical)  # the worst case may know what the runs do not
    return {value.name: found[value.name] for value in program.outputs}


def _simulated(
    program: Program,
    inputs: Mapping[str, Array],
    simulation: Simulation,
    step: Callable[[Node], Step],
    profile: Profile,
) -> dict[str, Interval]:
    """The outputs' statistical bounds. Those of a quantised one are what its operand's bounds round to."""
    last = {y: codes.last_quantiser(y) for y in program.outputs if y.dtype not in FLOATS}
    rounding, enclosed = set[Node]().union(*last.values()), dict[Value, Interval]()

    def apply(node: Node, states: list[State]) -> Sequence[State]:
        if node in rounding:
            pairs = zip(node.inputs, states, strict=True)
            operands = [enclosed.get(x) or as_interval(state, profile) for x, state in pairs]
            (enclosed[node.outputs[0]],) = enclose(step(node), operands)
        return simulation(step(node), states)

    states: dict[str, State] = interpret(program, inputs, np.asarray, Simulating(apply, simulation.runs))
    return {
        y.name: enclosed[y] if last.get(y) else as_interval(states[y.name], profile) for y in program.outputs
    }


def _steps(program: Program, profile: Profile, is_body: bool = False) -> Callable[[Node], Step]:
    """For its nodes and their copies. A body's results feed others, as far as it knows."""
    consumed = {x.name for node in program.nodes for x in node.inputs if not _asks_for_rounding(x, node)}
    consumed.update(y.name for y in program.outputs if is_body)
    scaled = scaled_results(program)
    shifted = {each.outputs[0].name for node in program.nodes for each in products_before(node)}

    def step(node: Node) -> Step:
        name = node.outputs[0].name
        return Step(node, profile, name in consumed, name in scaled, name in shifted)

    return step


def _asks_for_rounding(value: Value, consumer: Node) -> bool:
    """A cast that is cast again, or only compared, is there for its rounding, so no kernel may skip it."""
    explicit = value.node is not None and value.node.op == "astype" and not value.node.allows(Unrounded)
    compared = consumer.outputs[0].dtype not in FORMATS and not bodies(consumer)
    return explicit and (consumer.op in ("astype", "bitcast") or compared)


def _is_moderate(x: Any) -> bool:
    """A mask's infinity, or the huge negative number that stands for it, is no obstacle."""
    if x.dtype not in FORMATS:
        return True
    size = np.abs(x := wide(x))
    tiny = np.count_nonzero((size < MODERATE[0]) & (size > 0))
    masks = x[x < -MODERATE[1]]
    return bool(np.all(x <= MODERATE[1]) and not tiny and np.all(masks == masks[:1]))


def _decided(interval: Interval, share: float) -> int:
    """How many elements are known to within a share of their own size, or of the tensor's typical one."""
    if codes.is_code(interval.low):
        return int(np.count_nonzero(codes.settled(interval)))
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
