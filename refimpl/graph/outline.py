"""Programs without their loops and branches, for whatever can only go node by node."""

from collections.abc import Sequence

from refimpl.errors import Unsupported
from refimpl.graph import movement as mv
from refimpl.graph.bodies import bodies, every_node
from refimpl.graph.control import BRANCH, LOOP, LoopForm
from refimpl.graph.elementwise import where
from refimpl.graph.program import Program
from refimpl.graph.values import Node, Value

MAX_UNROLLED = 4096  # steps


def outline(program: Program, steps: int = 2) -> Program:
    """A loop becomes its first few steps, and a branch both its bodies with a choice between their results.

    If no loop has more steps, the results are the program's own, but what should be skipped may now fail.
    """
    if not any(map(bodies, program.nodes)):
        return program
    results = _flat(program, program.inputs, steps)
    outputs = {y.name: new for y, new in zip(program.outputs, results, strict=True)}
    return Program(program.name, program.inputs, outputs, pinned=program.pinned)


def unrolled(program: Program, who: str) -> Program:
    """The same program with a copy of a loop's body for each step. `who` cannot run loops or branches."""
    for node in every_node(program):
        if node.op == BRANCH or node.attrs.get("conditional"):
            raise Unsupported(f"{who} cannot run {node.op} {node.outputs[0].name!r}, which has a condition.")
    if (steps := _steps(program)) > MAX_UNROLLED:
        raise Unsupported(
            f"{who} needs loops unrolled, and {steps:,} steps are past the limit of {MAX_UNROLLED:,}."
        )
    return outline(program, MAX_UNROLLED)


def _steps(program: Program) -> int:
    """Of its longest nest of loops."""
    return max((x.attrs["trips"] * _steps(x.attrs["body"]) for x in program.nodes if x.op == LOOP), default=1)


def _flat(program: Program, operands: Sequence[Value], steps: int) -> list[Value]:
    new = dict(zip(program.inputs, operands, strict=True))
    for node in program.nodes:
        given = [new.get(x, x) for x in node.inputs]
        if node.op == BRANCH:
            arms = (_flat(body, given[1:], steps) for body in bodies(node).values())
            results: Sequence[Value] = [where(given[0], *pair) for pair in zip(*arms, strict=True)]
        else:
            results = _unrolled(node, given, steps) if node.op == LOOP else node.copy(given).outputs
        new.update(zip(node.outputs, results, strict=True))
    return [new[y] for y in program.outputs]


def _unrolled(node: Node, operands: Sequence[Value], steps: int) -> list[Value]:
    form, going, order = LoopForm(**node.attrs), operands[0], -1 if node.attrs["reverse"] else 1
    state, arrays, captured = form.parts(operands[form.conditional :])
    rows = []
    for at in range(form.trips)[::order][:steps]:
        elements = [mv.squeeze(mv.slice(x, [at], [at + 1], axes=0), 0) for x in arrays]
        results = _flat(form.body, [*state, *elements, *captured], steps)
        if form.conditional:
            going, *results = [where(going, *pair) for pair in zip(results, [going, *state], strict=True)]
        state = results[: form.carried]
        rows.append(results[form.carried :])
    stacked = []
    for each in zip(*rows, strict=True):
        rest = [mv.broadcast_to(each[-1], (form.trips - len(each), *each[-1].shape))] * (
            len(each) < form.trips
        )
        stacked.append(mv.concat([*map(mv.expand_dims, each), *rest][::order]))
    return [*state, *stacked]
