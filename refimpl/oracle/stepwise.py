"""A loop or a branch as a program that shows every value of its body, to trace a fault into it."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from refimpl.graph import Array, Node, Program, Value, constant
from refimpl.graph.bodies import Body, inlined
from refimpl.graph.control import BRANCH, LoopForm, masked, repeated

MAX_STEPS = 512  # that are judged one by one: the first, and the last few
_LAST = 8


@dataclass(frozen=True)
class Exposure:
    """`program` takes the node's operands that are no constants. Its outputs hold the values `shown`."""

    program: Program
    body: Body
    shown: Sequence[Value]
    operands: Sequence[Array]  # for the body's inputs. Those that change from step to step are shown too
    form: LoopForm | None

    def steps(self, outputs: Sequence[Array]) -> Iterator[tuple[int | None, dict[str, Array]]]:
        """The number of each step, in the order in which they run, with the body's values by name."""
        given = {x.name: array for x, array in zip(self.body.inputs, self.operands, strict=True)}
        names = [x.name for x in self.shown]
        if self.form is None:
            yield None, given | dict(zip(names, outputs, strict=True))
            return
        *stacked, taken = outputs
        rows = [at for at in range(len(taken))[:: -1 if self.form.reverse else 1] if taken[at]]
        for number, at in enumerate(rows):
            if number < MAX_STEPS or number >= len(rows) - _LAST:
                yield number, given | {name: each[at, ...] for name, each in zip(names, stacked, strict=True)}


def exposure(node: Node, known: Mapping[str, Array]) -> Exposure:
    """`known` has the values of the node's operands."""
    arrays = [known[x.name] if x.data is None else x.data for x in node.inputs]
    inputs = {x: Value(x.name, x.shape, x.dtype) for x in node.inputs if x.data is None}
    operands = [inputs.get(x, x) for x in node.inputs]
    form = None if node.op == BRANCH else LoopForm(**node.attrs)
    body = form.body if form else node.attrs["then" if arrays[0] else "otherwise"]
    changing = body.inputs[: form.carried + form.scanned] if form else ()
    shown = [*changing, *(y for each in body.nodes for y in each.outputs)]
    whole = Program(body.name, body.inputs, {x.name: x for x in shown})
    skip = len(operands) - len(body.inputs)
    results = _all_steps(form, whole, operands) if form else inlined(whole, operands[1:])
    stem = "shown" + "_" * max(len(x.name) for x in node.inputs)  # which starts no input's name
    program = Program("steps", inputs.values(), {f"{stem}{at}": y for at, y in enumerate(results)})
    return Exposure(program, body, shown, arrays[skip:], form)


def _all_steps(form: LoopForm, whole: Program, operands: Sequence[Value]) -> Sequence[Value]:
    """Each value at each step, and last whether the step was taken."""
    state, arrays, captured = form.parts(operands[form.conditional :])
    names = [x.name for x in form.body.inputs[: form.carried + form.scanned]]

    def step(*given: Value) -> list[Value]:
        found = dict(zip((y.name for y in whole.outputs), inlined(whole, [*given, *captured]), strict=True))
        passed = [found[y.name] for y in form.body.outputs[: form.conditional + form.carried]]
        return [*passed, *found.values(), constant(True)]

    if form.conditional:
        return masked(operands[0], step, state, (), min(form.trips, MAX_STEPS), names)[form.carried :]
    return repeated(step, state, arrays, form.trips, names, reverse=form.reverse)[form.carried :]
