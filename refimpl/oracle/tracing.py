"""Which layer went wrong: each node judged on the operands that the backend really gave it."""

import bisect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

import numpy as np

from refimpl.errors import Error
from refimpl.graph import Array, Node, Program, Value
from refimpl.graph.allowances import NarrowFactors
from refimpl.graph.bodies import bodies
from refimpl.graph.dtypes import HALVES
from refimpl.graph.values import allow, nodes_between
from refimpl.ops.evaluation import evaluate
from refimpl.oracle.backends.session import Session
from refimpl.oracle.bounds.allowances import quantises
from refimpl.oracle.bounds.intervals import Interval
from refimpl.oracle.bounds.propagation import expect, is_deep
from refimpl.oracle.bounds.steps import Step
from refimpl.oracle.bounds.truncation import narrow_type
from refimpl.oracle.profiles import Profile
from refimpl.oracle.reports import Culprit, Finding
from refimpl.oracle.stepwise import exposure


def trace(
    session: Session,
    inputs: Mapping[str, Array],
    profile: Profile,
    fails: Callable[[Mapping[str, Array]], bool],
) -> Culprit | None:
    """The first node that is outside its bound, or else the first few that are wrong only when fused.

    `fails` tells whether outputs are wrong, and those of the untouched program are.
    """
    values = session.intermediates()
    seen = session.observe(inputs, values)
    if (culprit := by_node(session.program, {**inputs, **seen}, profile)[0]) or fails(seen):
        return culprit and further_in(session, culprit, {**inputs, **seen}, profile)

    def hiding(start: int, stop: int) -> dict[str, Array]:
        return session.observe(inputs, values[:start] + values[stop:])

    # The shortest prefix that must stay hidden for the fault to show, and then the shortest end of that.
    stop = bisect.bisect_left(range(len(values)), True, lo=1, key=lambda stop: fails(hiding(0, stop)))
    reach = 1
    while reach < stop and not fails(hiding(stop - reach, stop)):
        reach *= 2
    lengths = range(min(reach, stop))
    length = bisect.bisect_left(lengths, True, reach // 2 + 1, key=lambda n: fails(hiding(stop - n, stop)))
    start = stop - min(length, stop)
    known, hidden = {**inputs, **hiding(start, stop)}, set(values[start:stop])
    return by_node(session.program, known, profile, hidden)[0] or _unconfirmed(session.program, hidden)


def further_in(
    session: Session,
    culprit: Culprit,
    known: Mapping[str, Array],
    profile: Profile,
    body: Program | None = None,
) -> Culprit:
    """If the culprit holds a loop or a branch, the first wrong node in its body, and else the culprit itself.

    The backend runs that node alone, with every value of every step as an output.
    """
    nested = [
        node for node in (body or session.program).nodes if bodies(node) and repr(node) in culprit.nodes
    ]
    for node in nested:
        try:
            shown = exposure(node, given := {**known, **_operands(node, known)})
            if (outputs := session.run_instead(shown.program, given)) is None:
                break
        except Exception:  # the culprit stands, and is only less exact
            continue
        for step, values in shown.steps(outputs):
            if inner := by_node(shown.body, values, profile)[0]:
                where = f"the branch {shown.body.name!r}" if step is None else f"step {step}"
                inner = further_in(session, inner, values, profile, shown.body)
                return replace(inner, within=(f"in {where} of {node!r}", *inner.within))
    return culprit


def _operands(node: Node, known: Mapping[str, Array]) -> dict[str, Array]:
    """Those that the backend has not shown, as the reference has them from what it has."""
    missing = {x.name: x for x in node.inputs if x.data is None and x.name not in known}
    if not missing:
        return {}
    given = {x for each in nodes_between([], missing.values()) for x in each.inputs if x.name in known}
    new = {x: Value(x.name, x.shape, x.dtype) for x in given}
    inputs = list(new.values())
    for each in sorted(nodes_between(given, missing.values()), key=lambda each: each.serial):
        new.update(zip(each.outputs, each.copy([new.get(x, x) for x in each.inputs]).outputs, strict=True))
    part = Program("operands", inputs, {name: new[x] for name, x in missing.items()})
    return evaluate(part, {x.name: known[x.name] for x in inputs})


def by_node(
    program: Program, known: Mapping[str, Array], profile: Profile, hidden: set[Value] | None = None
) -> tuple[Culprit | None, bool]:
    """Judges each known result from the nearest known values: with `hidden`, those that need one of these.

    It gives the first that is wrong, and whether all before it met a useful bound.
    """
    order, useful = {node: at for at, node in enumerate(program.nodes)}, True
    seen = {value for node in program.nodes for value in node.outputs if value.name in known}
    for node in program.nodes:
        results = [value for value in node.outputs if value.name in known]
        nodes = sorted([node, *nodes_between(seen, node.inputs)], key=order.__getitem__) if results else []
        if not nodes or (hidden and hidden.isdisjoint(value for each in nodes for value in each.outputs)):
            continue
        finding, meaningful = _judged(nodes, results, known, profile)
        if finding:
            return Culprit(tuple(map(repr, nodes)), finding.output, hidden is not None, finding), useful
        useful &= meaningful
    return None, useful


def _unconfirmed(program: Program, hidden: set[Value]) -> Culprit:
    nodes = [node for node in program.nodes if not hidden.isdisjoint((*node.inputs, *node.outputs))]
    return Culprit(tuple(map(repr, nodes)), nodes[-1].outputs[0].name, True, None)


def _judged(
    nodes: Sequence[Node], results: Sequence[Value], known: Mapping[str, Array], profile: Profile
) -> tuple[Finding | None, bool]:
    copies: dict[Value, Value] = {}
    operands = []
    for node in nodes:
        for value in node.inputs:
            if value not in copies and value.data is None:
                copies[value] = Value(value.name, value.shape, value.dtype)
                operands.append(value)
        copy = node.copy([copies.get(value, value) for value in node.inputs])
        if dtype := narrow_type(node):  # the casts that show it may be left behind
            allow(copy.outputs[0], NarrowFactors(dtype.name))
        copies.update(zip(node.outputs, copy.outputs, strict=True))
    part = Program("part", [copies[x] for x in operands], {y.name: copies[y] for y in results})
    noisy = any(map(quantises, nodes))
    arrays = {value.name: known[value.name] for value in operands}
    with np.errstate(all="ignore"):
        intervals = {value.name: _as_used(value, known, profile) for value in operands}
        try:
            expected = expect(part, arrays if is_deep(part) else intervals, profile, noisy=noisy)
        except Error:  # an index out of range, after an op whose result was unspecified
            return None, False
        for name, expectation in expected.items():
            if (wrong := expectation.interval.rejects(known[name])).any():
                return Finding.of(
                    name, evaluate(part, arrays)[name], known[name], expectation.interval, wrong
                ), True
        return None, all(each.meaningful for each in expected.values())


def _as_used(value: Value, known: Mapping[str, Array], profile: Profile) -> Array | Interval:
    """A backend that shows a rounded result may still pass on the unrounded one."""
    shown = known[value.name]
    if value.node is None or not Step(value.node, profile, feeds_others=True).unrounded:
        return shown
    low, high = (np.nextafter(shown, shown.dtype.type(end)) for end in (-np.inf, np.inf))
    if value.node.op in ("add", "subtract"):
        low, high = (np.where(_is_as_shown(value.node, shown, known), shown, end) for end in (low, high))
    return Interval(np.asarray(low), np.asarray(high))


def _is_as_shown(node: Node, shown: Array, known: Mapping[str, Array]) -> Array:
    """Where later nodes get a sum exactly as it is shown, and not a nearby unrounded value.

    That is so for a zero, as sums do not underflow, and where a term is infinite. It is also so at the ends
    of the type's range, where masks put scores, unless the type has 16 bits: kernels may hold those wider.
    """
    found = (shown == 0) | (shown.dtype not in HALVES and np.abs(shown) >= np.finfo(shown.dtype).max)
    for term in (known.get(x.name, x.data) for x in node.inputs):
        found = found | (term is not None and np.isinf(term))
    return np.asarray(found)
