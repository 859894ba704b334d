"""`If`, `Scan` and `Loop`, which become a branch or a loop where their shapes allow, and are else inlined."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np
from onnx import GraphProto

from refimpl.errors import Error, Unsupported, counted
from refimpl.graph import Array, Value, constant
from refimpl.graph import elementwise as ew
from refimpl.graph import movement as mv
from refimpl.graph.bodies import Body, Scope, inlined
from refimpl.graph.control import UNLIMITED, as_condition, branch, loop, repeated, repeated_while, step_count
from refimpl.graph.outline import MAX_UNROLLED
from refimpl.graph.shapes import as_axis, as_ints
from refimpl.graph.values import described, nodes_between
from refimpl.onnx.folding import VariesByStep, is_fixed
from refimpl.registry import Registry


class Surroundings(Protocol):
    """What the importer does for a node that has graphs."""

    def fold(self, value: Value, what: str) -> Array:
        """Its value, which decides a shape. `what` names it for the error if other inputs give another."""

    def local_name(self, graph: GraphProto, name: str) -> str:
        """That of one of a graph's values, without what saving has put before it."""

    def run(self, graph: GraphProto, operands: Sequence[Value], named: bool) -> list[Value]:
        """A graph's outputs. If it has problems, they are noted and the node is given up."""

    def attempt(self, graph: GraphProto) -> list[Value] | None:
        """A branch's outputs, or None if it has sizes that depend on data, or problems, which go unnoted."""


CONTROL = Registry[str, Callable[..., Sequence[Value]]]("row")  # by ONNX op


def _if(
    around: Surroundings, cond: Value, *, then_branch: GraphProto, else_branch: GraphProto
) -> Sequence[Value]:
    """If the branches differ in their shapes, or one does not fit the inputs', the condition is fixed."""
    test, graphs = as_condition(cond), (then_branch, else_branch)
    if len(then_branch.output) != len(else_branch.output):
        raise Error(f"its branches have {len(then_branch.output)} and {len(else_branch.output)} outputs.")
    arms: list[tuple[Body, list[Value]]] = []
    for graph in () if is_fixed(test) else graphs:
        scope = Scope()
        if (results := around.attempt(graph)) is not None:
            made, captured = scope.close({"body": [("result", y) for y in results]})
            arms.append((made["body"], captured))
    types = [[(y.shape, y.dtype) for y in body.outputs] for body, _ in arms]
    if len(arms) == 2 and types[0] == types[1]:
        return branch(test, lambda: inlined(*arms[0]), lambda: inlined(*arms[1]))
    try:
        taken = bool(around.fold(test, "its condition"))
    except Error as error:
        for graph in graphs if len(arms) < 2 else ():
            around.run(graph, [], named=False)  # which says what is wrong with it
        raise type(error)(
            f"its branches differ in their shapes, or have sizes that depend on data, so {error}"
        ) from None
    return around.run(graphs[not taken], [], named=False)


@dataclass(frozen=True)
class _Traced:
    """A loop's graph, built once, as a function of its inputs."""

    body: Body
    captured: list[Value]

    def __call__(self, *given: Value) -> list[Value]:
        return inlined(self.body, [*given, *self.captured])

    @property
    def names(self) -> list[str]:
        return [x.name for x in self.body.inputs[: len(self.body.inputs) - len(self.captured)]]

    def needs(self, outputs: Sequence[int]) -> set[int]:
        """The places of the inputs that those outputs depend on."""
        used = {
            x for node in nodes_between([], [self.body.outputs[at] for at in outputs]) for x in node.inputs
        }
        return {at for at, x in enumerate(self.body.inputs[: len(self.names)]) if x in used}


def _traced(around: Surroundings, graph: GraphProto, likes: Sequence[Value]) -> _Traced | None:
    """None if a shape or an attribute in it changes from step to step."""
    if len(graph.input) != len(likes):
        raise Error(f"its body must have {counted(len(likes), 'input')}, not {len(graph.input)}.")
    scope = Scope()
    for info, like in zip(graph.input, likes, strict=True):
        scope.parameter(around.local_name(graph, info.name), like.shape, like.dtype)
    try:
        results = around.run(graph, scope.parameters, named=True)
    except VariesByStep as varies:
        if varies.parameter not in scope.parameters:
            raise
        return None
    made, captured = scope.close({"body": [("result", y) for y in results]})
    return _Traced(made["body"], captured)


def _keeps_types(before: Sequence[Value], after: Sequence[Value]) -> bool:
    return [(x.shape, x.dtype) for x in before] == [(y.shape, y.dtype) for y in after[: len(before)]]


def _row(x: Value, at: int) -> Value:
    return mv.squeeze(mv.slice(x, [at], [at + 1], axes=0), 0)


def _stacked(rows: Sequence[Sequence[Value]]) -> list[Value]:
    return [mv.concat([mv.expand_dims(y, 0) for y in each]) for each in zip(*rows, strict=True)]


def _require_few(steps: int) -> None:
    if steps > MAX_UNROLLED:
        raise Unsupported(
            f"its shapes change from step to step, so it is unrolled, up to {MAX_UNROLLED} steps"
        )


def _scanned(
    around: Surroundings,
    graph: GraphProto,
    state: Sequence[Value],
    arrays: Sequence[Value],
    reverse: bool = False,
    count: Value | None = None,
) -> Sequence[Value]:
    """Along the first axes."""
    if len(graph.output) < len(state):
        raise Error(f"it has {counted(len(state), 'state')}, but its body only {len(graph.output)} outputs.")
    if len(lengths := {x.shape[0] for x in arrays}) > 1:
        raise Error(f"its scanned inputs must have one length, but they have {sorted(lengths)}.")
    (trips,), order = lengths, -1 if reverse else 1
    step = _traced(around, graph, [*state, *(Value("", x.shape[1:], x.dtype) for x in arrays)])
    if step and count is not None:
        return loop(step, state, arrays, count=count)
    if step and _keeps_types(state, step.body.outputs):
        return repeated(step, state, arrays, trips, step.names, reverse=reverse)
    if count is not None or not trips:
        raise Unsupported("its body's shapes depend on the values of its inputs")
    _require_few(trips)
    rows = []
    for at in range(trips)[::order]:
        results = around.run(graph, [*state, *(_row(x, at) for x in arrays)], named=False)
        state = results[: len(state)]
        rows.append(results[len(state) :])
    return [*state, *_stacked(rows[::order])]


def _each(given: Sequence[int] | None, what: str, count: int) -> Sequence[int]:
    return as_ints(0 if given is None else given, what, count=count)


def _parted(given: Sequence[Value], scanned: int) -> tuple[Sequence[Value], Sequence[Value]]:
    if not 1 <= scanned <= len(given):
        raise Error(f"num_scan_inputs must be from 1 to {len(given)}, not {scanned}.")
    return given[:-scanned], given[-scanned:]


def _moved(x: Value, source: int, to: int) -> Value:
    source, to = as_axis(source, x.ndim), as_axis(to, x.ndim)
    order = [axis for axis in range(x.ndim) if axis != source]
    return x if source == to else mv.permute_dims(x, [*order[:to], source, *order[to:]])


def _scan(
    around: Surroundings,
    *given: Value,
    body: GraphProto,
    num_scan_inputs: int,
    scan_input_axes: Sequence[int] | None = None,
    scan_input_directions: Sequence[int] | None = None,
    scan_output_axes: Sequence[int] | None = None,
    scan_output_directions: Sequence[int] | None = None,
) -> Sequence[Value]:
    state, arrays = _parted(given, num_scan_inputs)
    stacks = max(len(body.output) - len(state), 0)
    reads = _each(scan_input_directions, "scan_input_directions", len(arrays))
    writes = _each(scan_output_directions, "scan_output_directions", stacks)
    reverse = all(reads)

    def turned(x: Value, backwards: int) -> Value:
        return x if bool(backwards) == reverse else mv.flip(x, 0)

    axes = _each(scan_input_axes, "scan_input_axes", len(arrays))
    arrays = [turned(_moved(x, axis, 0), way) for x, axis, way in zip(arrays, axes, reads, strict=True)]
    found = _scanned(around, body, state, arrays, reverse)
    places = zip(
        found[len(state) :], _each(scan_output_axes, "scan_output_axes", stacks), writes, strict=True
    )
    return [*found[: len(state)], *(_moved(turned(y, way), 0, axis) for y, axis, way in places)]


def _batched_scan(
    around: Surroundings,
    lengths: Value | None,
    *given: Value,
    body: GraphProto,
    num_scan_inputs: int,
    directions: Sequence[int] | None = None,
) -> Sequence[Value]:
    """Before opset 9 the first axis is a batch, whose sequences may have lengths of their own."""
    state, arrays = _parted(given, num_scan_inputs)
    ways = _each(directions, "directions", len(arrays))
    if flat := [x for x in arrays if x.ndim < 2]:
        raise Error(f"a scanned input needs a batch and a sequence, but {described(flat[0])}.")

    def sequence(*own: Value) -> Sequence[Value]:
        count = None if lengths is None else own[-1]

        def backwards(x: Value) -> Value:
            return (
                mv.flip(x, 0)
                if count is None
                else mv.take(x, ew.maximum(count - 1 - mv.arange(x.shape[0]), 0))
            )

        rows = [backwards(x) if way else x for x, way in zip(own[len(state) :], ways, strict=False)]
        return _scanned(around, body, own[: len(state)], rows, count=count)

    return loop(sequence, (), [*given, *([] if lengths is None else [lengths])])


def _loop(
    around: Surroundings,
    limit: Value | None = None,
    cond: Value | None = None,
    *state: Value,
    body: GraphProto,
) -> Sequence[Value]:
    """The body takes the step's number, the condition and the state. It gives the last two, and then rows."""
    if limit is None and cond is None:
        raise Error("it has neither a trip count nor a condition, so it never ends.")
    if len(body.input) != 2 + len(state) or len(body.output) <= len(state):
        raise Error(
            f"it carries {counted(len(state), 'value')}, so its body needs {2 + len(state)} inputs and "
            f"at least {1 + len(state)} outputs, not {len(body.input)} and {len(body.output)}."
        )
    shapes = [(1,) * len(info.type.tensor_type.shape.dim) for info in body.input[:2]]
    zero, true = (constant(np.full(shape, x)) for shape, x in zip(shapes, (np.int64(0), True), strict=True))
    first = None if cond is None else as_condition(cond)
    count = None if limit is None else step_count(limit, UNLIMITED)
    step = _traced(around, body, [zero, true, *state])
    if step is None or not _keeps_types(state, step.body.outputs[1:]):
        return _unrolled(around, body, count, first, (zero, true), state, step)
    return _Stepping(around, step, zero, true, state).results(count, first)


@dataclass(frozen=True)
class _Stepping:
    """A Loop whose shapes stay as they are."""

    around: Surroundings
    step: _Traced
    zero: Value
    true: Value
    state: Sequence[Value]

    def results(self, count: Value | None, first: Value | None) -> Sequence[Value]:
        fold, outputs = self.around.fold, range(1, len(self.step.body.outputs))
        trips = UNLIMITED
        if count is not None and is_fixed(count):
            trips, count = max(int(fold(count, "its trip count")), 0), None
        if first is not None and is_fixed(first) and fold(first, "its condition") and self._always_goes_on():
            first = None
        if (count is not None or first is not None) and len(outputs) > len(self.state):
            # The steps that it takes are the length of its scan outputs.
            taken = count if first is None and count is not None else self._built((), trips, count, first)[-1]
            trips, count, first = max(int(fold(taken, "its number of steps")), 0), None, None
        return self._built(outputs, trips, count, first)[: len(outputs)]

    def _always_goes_on(self) -> bool:
        going = as_condition(self.step(self.step.body.inputs[0], self.true, *self._parameters)[0])
        return is_fixed(going) and bool(self.around.fold(going, "its condition"))

    @property
    def _parameters(self) -> Sequence[Value]:
        return self.step.body.inputs[2 : 2 + len(self.state)]

    def _built(
        self, wanted: Sequence[int], trips: int, count: Value | None, first: Value | None
    ) -> list[Value]:
        """The wanted outputs of the body, at the end. If none is wanted, the number of steps comes last."""
        size, kept = len(self.state), {*wanted, *([] if first is None else [0])}
        while more := {at - 1 for at in self.step.needs(sorted(kept)) if at > 1} - kept:
            kept |= more
        places = [at for at in range(size) if at + 1 in kept]
        counts = count is not None or not wanted or not places or 0 in self.step.needs(sorted(kept))
        initial = [*(self.state[at] for at in places), *[self.zero] * counts]
        names = [*(self.step.names[2 + at] for at in places), *self.step.names[:counts]]

        def step(*given: Value) -> list[Value]:
            own, number = dict(zip(places, given, strict=False)), given[-1] if counts else self.zero
            going, *results = self.step(
                number, self.true, *(own.get(at, x) for at, x in enumerate(self.state))
            )
            carried = [*(results[at] for at in places), *([number + 1] if counts else [])]
            tests = [] if first is None else [as_condition(going)]
            tests += [] if count is None else [mv.reshape(carried[-1], ()) < count]
            go = [functools.reduce(ew.bitwise_and, tests)] if tests else []
            return [*go, *carried, *(results[size:] if wanted else [])]

        if tests := [*([] if first is None else [first]), *([] if count is None else [count > 0])]:
            found = repeated_while(functools.reduce(ew.bitwise_and, tests), step, initial, (), trips, names)
        else:
            found = repeated(step, initial, (), trips, names)
        return [
            *found[: len(places)],
            *found[len(initial) :],
            *(mv.reshape(y, ()) for y in found[len(places) : len(initial)]),
        ]


def _unrolled(
    around: Surroundings,
    body: GraphProto,
    count: Value | None,
    going: Value | None,
    likes: tuple[Value, Value],
    state: Sequence[Value],
    traced: _Traced | None,
) -> Sequence[Value]:
    rows: list[Sequence[Value]] = []
    trips = UNLIMITED if count is None else int(around.fold(count, "its trip count"))
    _require_few(trips if going is None else 0)
    for at in range(trips):
        if going is not None and not around.fold(going, f"its condition before step {at}"):
            break
        _require_few(at + 1)
        number = constant(np.full(likes[0].shape, at, np.int64))
        test, *results = around.run(body, [number, likes[1], *state], named=False)
        going, state = None if going is None else as_condition(test), results[: len(state)]
        rows.append(results[len(state) :])
    if rows or len(body.output) == 1 + len(state):
        return [*state, *_stacked(rows)]
    first = traced.body.outputs if traced else around.run(body, [*likes, *state], named=False)
    return [*state, *(constant(np.zeros((0, *y.shape), y.dtype)) for y in first[1 + len(state) :])]


def control_row(op_type: str, opset: int) -> Callable[..., Sequence[Value]]:
    """It takes the surroundings, the node's inputs, and its attributes by name."""
    return _batched_scan if op_type == "Scan" and opset < 9 else CONTROL[op_type]


CONTROL.add("If", _if)
CONTROL.add("Scan", _scan)
CONTROL.add("Loop", _loop)
