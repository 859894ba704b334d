"""`grad`: the backward program, from the rule of each node in reverse order."""

import functools
from collections import defaultdict
from collections.abc import Iterator, Sequence

from refimpl.errors import Error, Unsupported, prefixed
from refimpl.float_mode import standard_mode
from refimpl.graph.allowances import (
    Cancels,
    Detached,
    Doubt,
    EitherZero,
    InFloat32,
    InNorm,
    NoNegativeIndex,
    UnknownGradient,
)
from refimpl.graph.attention import as_in_a_fused_kernel, softmax_before
from refimpl.graph.bodies import bodies, every_node
from refimpl.graph.control_gradients import control_gradients
from refimpl.graph.custom import COMPUTE, expanded
from refimpl.graph.derivatives import RULES, Backward, between, cast, ops, shaped, spread, working
from refimpl.graph.dtypes import FLOATS, NARROW_FLOATS
from refimpl.graph.program import Program
from refimpl.graph.values import Node, Value, allow, nodes_between, placeholder, printable


@standard_mode()
def grad(program: Program) -> Program:
    """The backward program, which recomputes what it needs of the forward one.

    It takes the program's inputs, and then a cotangent `grad_NAME` for each float output. It gives a
    gradient `grad_NAME` for each float input, in order. A name that is taken gets an underscore after it.
    """
    if not isinstance(program, Program):
        raise Error(f"grad takes a Program, not a {type(program).__name__}. Use refimpl.load for a model.")
    program = expanded(program)
    inputs, outputs = ([x for x in each if x.dtype in FLOATS] for each in (program.inputs, program.outputs))
    for role, values in ("input", inputs), ("output", outputs):
        if not values:
            raise Error(f"program {program.name!r} has no float {role}, so it has no gradient.")
    marks = (
        each for node in every_node(program) for each in node.allowances if isinstance(each, UnknownGradient)
    )
    if unknown := next(marks, None):
        raise Unsupported(f"cannot differentiate {program.name!r}: {printable(unknown.why)}.")
    taken = {x.name for x in program.inputs}

    def named(value: Value) -> str:
        name = f"grad_{value.name}"
        while name in taken:
            name += "_"
        taken.add(name)
        return name

    names = list(map(named, inputs))
    cotangents = {y: placeholder(named(y), y.shape, y.dtype) for y in outputs}
    gradients = [allow(ops.identity(each), EitherZero()) for each in pull_back(program, cotangents, inputs)]
    return Program(
        f"{program.name}_backward",
        [*program.inputs, *cotangents.values()],
        dict(zip(names, gradients, strict=True)),
        pinned=program.pinned,
        examples=program.examples,
    )


def pull_back(program: Program, cotangents: dict[Value, Value], values: Sequence[Value]) -> list[Value]:
    """The gradients of some values of a program, from the cotangents of others."""
    varying = set(values)

    def flows(node: Node) -> list[bool]:
        return [x in varying and Detached(at) not in node.allowances for at, x in enumerate(node.inputs)]

    for node in program.nodes:
        if any(flows(node)):
            varying.update(y for y in node.outputs if y.dtype in (*FLOATS, *NARROW_FLOATS))
    terms = defaultdict(list, {y: [g] for y, g in cotangents.items()})
    averages = defaultdict[Node, list[tuple[Value, Value]]](list)  # of a softmax, with their cotangents
    for node in reversed(program.nodes):
        y = node.outputs[0]  # only a loop or a branch has a second float result
        wanted = [flow and x.size > 0 for flow, x in zip(flows(node), node.inputs, strict=True)]
        if bodies(node) and any(wanted) and any(terms[each] and each.size for each in node.outputs):
            given = [
                _total(each, terms[each]) if terms[each] and each.size else None for each in node.outputs
            ]
            with prefixed(f"cannot differentiate {node.op} {y.name!r}"):
                found = control_gradients(node, given, wanted, pull_back)
            for x, term, needed in zip(node.inputs, found, wanted, strict=True):
                terms[x] += [term] if needed and term is not None else []
        elif terms[y] and y.size and any(wanted):
            with prefixed(f"cannot differentiate {node.op} {y.name!r}"):
                for x, term in _terms(node, g := _total(y, terms[y]), wanted):
                    for average in averages[node]:
                        term = as_in_a_fused_kernel(term, y, *average)
                    terms[x].append(term)
                if softmax := softmax_before(node):
                    averages[softmax].append((y, g))
    return [_total(x, terms[x]) for x in values]


def _terms(node: Node, g: Value, wanted: Sequence[bool]) -> Iterator[tuple[Value, Value]]:
    """What a node adds to the gradient of each operand that is wanted."""
    if node.op not in RULES:
        way_out = " Give it a Program as reference=." * (node.op == COMPUTE)
        raise Unsupported(f"it has no gradient rule.{way_out}")
    for x in (x for x, flows in zip(node.inputs, wanted, strict=True) if flows and x.dtype in NARROW_FLOATS):
        raise Unsupported(f"it has no gradient in {x.dtype.name}. Detach what is computed from that tensor.")
    rule = RULES[node.op]
    given = [  # what is detached stays so for a second derivative
        allow(ops.identity(x), Detached(0)) if Detached(at) in node.allowances else x
        for at, x in enumerate(node.inputs)
    ]
    *operands, cotangent = (cast(x, working(x.dtype)) if rule.widened else x for x in (*given, g))
    found = rule.apply(back := Backward(node, operands, cotangent, wanted), *operands, **node.attrs)
    for at, term in enumerate([found] if isinstance(found, Value) else found):
        if term is not None and at < len(wanted) and wanted[at]:
            x = node.inputs[at]
            if node.allows(InNorm):
                term = ops.where(ops.equal(back.limited(x, 2, small=True), 0), g * 0, term)
            term = cast(_unbroadcast(g if term is cotangent else term, x), x.dtype)
            term = between(term, ops.full(x.shape, 0, x.dtype)) if Cancels(at) in node.allowances else term
            for step in nodes_between([g, *node.inputs, *node.outputs], [term]) if node.allowances else ():
                if node.allows(InFloat32) and step.outputs[0].dtype == "float64":
                    allow(step.outputs[0], InFloat32())
                if node.allows(NoNegativeIndex) and step.op.startswith(("take", "scatter")):
                    allow(step.outputs[0], NoNegativeIndex())
            yield x, term


def _unbroadcast(term: Value, x: Value) -> Value:
    """The sum over the axes along which x was broadcast."""
    if term.ndim < x.ndim:
        return spread(term, x.shape)
    sizes = (1,) * (term.ndim - x.ndim) + x.shape
    axes = [at for at, size in enumerate(sizes) if size == 1 != term.shape[at]]
    summed = ops.sum(term, axes, keepdims=True) if axes else term
    return spread(shaped(summed, summed.shape[term.ndim - x.ndim :]), x.shape)


def _total(x: Value, terms: Sequence[Value]) -> Value:
    """The sum of what each use of x adds to its gradient. A backend may take them in any order."""
    if len(terms) < 3:
        return functools.reduce(ops.add, terms) if terms else ops.full(x.shape, 0, x.dtype)
    doubted = [allow(ops.identity(term), Doubt(len(terms) - 1, "element")) for term in terms]
    return cast(functools.reduce(ops.add, (cast(term, working(x.dtype)) for term in doubted)), x.dtype)
