"""The gradients of loops and branches, which are loops and branches over the gradients of their bodies."""

from collections.abc import Callable, Sequence
from typing import TypeAlias

from refimpl.errors import Unsupported
from refimpl.graph.allowances import Doubt
from refimpl.graph.bodies import Scope, bodies, free_name, inlined
from refimpl.graph.control import BRANCH, LoopForm, branch, masked, repeated
from refimpl.graph.derivatives import cast, ops, working
from refimpl.graph.dtypes import FLOATS
from refimpl.graph.program import Program
from refimpl.graph.values import Node, Value, allow

Maybe: TypeAlias = Sequence[Value | None]  # with None for a gradient that is zero, or is not wanted
PullBack: TypeAlias = Callable[[Program, dict[Value, Value], Sequence[Value]], list[Value]]


def control_gradients(node: Node, cotangents: Maybe, wanted: Sequence[bool], pull_back: PullBack) -> Maybe:
    """For each operand, from the cotangent of each result."""

    def through(
        body: Program, operands: Sequence[Value], given: Maybe, needed: Sequence[bool]
    ) -> list[Value]:
        """The gradients of a body's needed inputs, on these operands."""
        taken = {x.name for x in body.inputs}
        known = {y: g for y, g in zip(body.outputs, given, strict=True) if g is not None}
        stand_ins = {y: Value(free_name("cotangent", taken), y.shape, y.dtype) for y in known}
        found = pull_back(body, stand_ins, [x for x, need in zip(body.inputs, needed, strict=True) if need])
        outputs = {free_name("gradient", taken): each for each in found}
        backward = Program("backward", [*body.inputs, *stand_ins.values()], outputs)
        return inlined(backward, [*operands, *known.values()], named=False)

    if node.op == BRANCH:
        (then, otherwise), rest = bodies(node).values(), (node.inputs[1:], cotangents, wanted[1:])
        found = branch(node.inputs[0], lambda: through(then, *rest), lambda: through(otherwise, *rest))
    elif (form := LoopForm(**node.attrs)).conditional:
        found = tuple(through(_unconditional(node, form), node.inputs, cotangents, wanted))
    else:
        return _reversed(node, form, cotangents, wanted, through)
    return _placed(found, wanted)


def _placed(found: Sequence[Value], where: Sequence[bool]) -> list[Value | None]:
    each = iter(found)
    return [next(each) if there else None for there in where]


def _unconditional(node: Node, form: LoopForm) -> Program:
    """The same loop with all its trips, so that the state before each can be kept."""
    if form.is_open_ended:
        raise Unsupported("the state before each step must be kept, so it needs a greatest trip count.")
    scope = Scope()
    first, *given = (scope.parameter("state", x.shape, x.dtype) for x in node.inputs)
    state, _, captured = form.parts(given)
    names = [x.name for x in form.body.inputs[: form.carried]]
    found = masked(first, lambda *now: inlined(form.body, [*now, *captured]), state, (), form.trips, names)
    return scope.close({"body": [("result", y) for y in found]})[0]["body"]


def _reversed(
    node: Node, form: LoopForm, cotangents: Maybe, wanted: Sequence[bool], through: Callable[..., list[Value]]
) -> Maybe:
    """One loop keeps the state before each step, and a second goes back through the steps."""
    state, arrays, captured = form.parts(node.inputs)
    names, count = [x.name for x in form.body.inputs[: form.carried + form.scanned]], form.carried

    def forward(*given: Value) -> list[Value]:
        return [*inlined(form.body, [*given, *captured])[:count], *given[:count]]

    kept = repeated(forward, state, arrays, form.trips, names, reverse=form.reverse)[count:] if state else ()
    moving, (_, scanned, shared) = [x.dtype in FLOATS and x.size > 0 for x in state], form.parts(wanted)
    pairs = [(x, g) for x, g, moves in zip(state, cotangents, moving, strict=False) if moves]
    last = [ops.full(x.shape, 0, x.dtype) if g is None else g for x, g in pairs]
    sums = [ops.full(x.shape, 0, working(x.dtype)) for x, need in zip(captured, shared, strict=True) if need]
    stacked = [g is not None for g in cotangents[count:]]
    over = [*kept, *arrays, *(g for g in cotangents[count:] if g is not None)]
    carried, doubt = len(last) + len(sums), Doubt(form.trips - 1, "element")  # the terms may go in any order

    def backward(*given: Value) -> list[Value]:
        operands, rows = given[carried : carried + len(names)], given[carried + len(names) :]
        after = _placed(given[: len(last)], moving) + _placed(rows, stacked)
        found = through(form.body, [*operands, *captured], after, [*moving, *scanned, *shared])
        end = len(found) - len(sums)
        terms = zip(given[len(last) : carried], found[end:], strict=True)
        totals = [total + cast(allow(ops.identity(term), doubt), total.dtype) for total, term in terms]
        return [*found[: len(last)], *totals, *found[len(last) : end]]

    labels = [*["cotangent"] * len(last), *["total"] * len(sums), *names, *["cotangent"] * sum(stacked)]
    found = repeated(backward, last + sums, over, form.trips, labels, reverse=not form.reverse)
    totals = zip(_placed(found[len(last) : carried], shared), captured, strict=True)
    rounded = [None if total is None else cast(total, x.dtype) for total, x in totals]
    return [*_placed(found[: len(last)], moving), *_placed(found[carried:], scanned), *rounded]
