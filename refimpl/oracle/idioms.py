"""A softmax, a log-sum-exp or a norm that a spec spells out in small ops, recognised as the op that it is.

A kernel for it has that op's faults, and may use that op's methods.
"""

import itertools
import math
from collections.abc import Callable, Iterator
from typing import TypeAlias

from refimpl.exact.rounding import FORMATS, wide
from refimpl.graph import Program, Shape, Value, constant
from refimpl.graph.bodies import with_bodies
from refimpl.graph.movement import broadcast_to, reshape
from refimpl.graph.norms import batch_norm, layer_norm, log_softmax, rms_norm, softmax
from refimpl.graph.scans import logsumexp
from refimpl.graph.shapes import reduced

# It makes the whole op, given the new value for each old one and the result's name.
Builder: TypeAlias = Callable[[Callable[[Value], Value], str], Value]

_LAST_STEPS = ("add", "subtract", "multiply", "divide")


def recognised(program: Program) -> Program:
    """The program with whole ops in place of their spellings. If it has none, the program itself."""
    found = {y: builder for node in program.nodes if (builder := _builder(y := node.outputs[0]))}
    inner = {node: changed for node in program.nodes if (changed := with_bodies(node, recognised))}
    if not found and not inner:
        return program
    new: dict[Value, Value] = {}

    def renewed(value: Value) -> Value:
        return new.get(value, value)

    for node in program.nodes:
        if (y := node.outputs[0]) in found:
            new[y] = found[y](renewed, y.name)
        else:
            copy = node.copy(list(map(renewed, node.inputs)), None, **inner.get(node, {}))
            new.update(zip(node.outputs, copy.outputs, strict=True))
    outputs = {y.name: renewed(y) for y in program.outputs}
    return Program(program.name, program.inputs, outputs, in_place=program.in_place, pinned=program.pinned)


def _builder(y: Value) -> Builder | None:
    if y.dtype not in FORMATS or not y.size or not y.ndim or (y.node and y.node.op not in _LAST_STEPS):
        return None
    return next(itertools.chain(_softmaxes(y), _log_sum_exps(y), _norms(y)), None)


def _operands(y: Value, op: str) -> Iterator[tuple[Value, ...]]:
    """Those of the node that makes y, if it is of that op: in both orders, if their order does not matter."""
    if y.node and y.node.op == op:
        yield y.node.inputs
        if op in ("add", "multiply"):
            yield y.node.inputs[::-1]


def _number(value: Value) -> float | None:
    if value.data is None or value.size != 1:
        return None
    return float(wide(value.data).item()) if value._written is None else value._written


def _quotients(y: Value) -> Iterator[tuple[Value, ...]]:
    yield from _operands(y, "divide")
    for a, reciprocal in _operands(y, "multiply"):
        yield from ((a, b) for one, b in _operands(reciprocal, "divide") if _number(one) == 1)


def _unshaped(y: Value) -> Value:
    while y.node and y.node.op in ("reshape", "identity"):
        y = y.node.inputs[0]
    return y


def _reductions(y: Value, op: str) -> Iterator[tuple[Value, Shape]]:
    """The operand and the axes, if y is that reduction and broadcasts along those axes."""
    shape, y = y.shape, _unshaped(y)
    for (x,) in _operands(y, op):
        axes = tuple(y.node.attrs["axis"]) if y.node else ()
        if axes and (1,) * (x.ndim - len(shape)) + shape == reduced(x.shape, axes, True):
            yield x, axes


def _less(y: Value, op: str, axes: Shape) -> Iterator[Value]:
    """x, if y is x less its own reduction along those axes."""
    for x, statistic in _operands(y, "subtract"):
        yield from (x for operand, along in _reductions(statistic, op) if operand is x and along == axes)


def _along(op: Callable[..., Value], x: Value, axis: int) -> Builder:
    return lambda new, name: op(new(x), axis, name=name)


def _softmaxes(y: Value) -> Iterator[Builder]:
    def whole(op: Callable[..., Value], shifted: Value, total: Value) -> Iterator[Builder]:
        for powers, axes in _reductions(total, "sum"):
            if len(axes) == 1 and any(operand is shifted for (operand,) in _operands(powers, "exp")):
                for x in _less(shifted, "max", axes):
                    yield _along(op, x, axes[0])

    for powers, total in _quotients(y):
        for (shifted,) in _operands(powers, "exp"):
            yield from whole(softmax, shifted, total)
    for shifted, logarithm in _operands(y, "subtract"):
        for (total,) in _operands(logarithm, "log"):
            yield from whole(log_softmax, shifted, total)


def _log_sum_exps(y: Value) -> Iterator[Builder]:
    def whole(x: Value, axes: Shape) -> Builder:
        return lambda new, name: reshape(logsumexp(new(x), axes), y.shape, name=name)

    for logarithm, top in _operands(y, "add"):
        totals = [_unshaped(total) for (total,) in _operands(_unshaped(logarithm), "log")]
        for total in totals if logarithm.shape == top.shape else ():
            axes = tuple(total.node.attrs.get("axis", ())) if total.node and total.node.op == "sum" else ()
            for shifted in [z for (powers,) in _operands(total, "sum") for (z,) in _operands(powers, "exp")]:
                if any(_unshaped(shift) is _unshaped(top) for _, shift in _operands(shifted, "subtract")):
                    yield from (whole(x, axes) for x in _less(shifted, "max", axes))


def _normalised(y: Value) -> Iterator[tuple[Value, Value, float]]:
    """The x, variance and epsilon for which y is x / sqrt(variance + epsilon)."""
    under = [(x, total) for x, root in _quotients(y) for (total,) in _operands(root, "sqrt")]
    under += [(x, total) for x, root in _operands(y, "multiply") for (total,) in _operands(root, "rsqrt")]
    for x, total in under:
        for variance, small in _operands(total, "add"):
            if x.shape == y.shape and 0 < (epsilon := _number(small) or 0) < 1:
                yield x, variance, epsilon


def _is_square(y: Value, x: Value) -> bool:
    powers = (base is x and _number(exponent) == 2 for base, exponent in _operands(y, "pow"))
    return any(powers) or any(a is x and b is x for a, b in _operands(y, "multiply"))


def _affine(y: Value) -> Iterator[tuple[Value, Value, Value | None]]:
    """The ways to read y as x × scale + bias, the longest first."""
    sums: list[tuple[Value, Value | None]] = [(a, b) for a, b in _operands(y, "add")]
    for scaled, bias in [*sums, (y, None)]:
        for x, scale in _operands(scaled, "multiply"):
            if x.shape == y.shape and all(each is None or each.node is None for each in (scale, bias)):
                yield x, scale, bias
    yield y, constant(1, y.dtype), None


def _norms(y: Value) -> Iterator[Builder]:
    for normal, scale, bias in _affine(y):
        for x, variance, epsilon in _normalised(normal):
            if builder := _row_norm(x, variance, epsilon, scale, bias) or _given_norm(
                x, variance, epsilon, scale, bias
            ):
                yield builder


def _row_norm(x: Value, variance: Value, epsilon: float, scale: Value, bias: Value | None) -> Builder | None:
    """With statistics of its own, over the last axes."""
    axes = next((axes for squares, axes in _reductions(variance, "mean") if _is_square(squares, x)), ())
    if not axes or axes != tuple(range(axes[0], x.ndim)):
        return None
    if (uncentred := next(_less(x, "mean", axes), None)) is not None:
        operands, op = [uncentred, scale, *([] if bias is None else [bias])], layer_norm
        return lambda new, name: op(*map(new, operands), axis=axes[0], epsilon=epsilon, name=name)
    if bias is not None:
        return None
    return lambda new, name: rms_norm(new(x), new(scale), axis=axes[0], epsilon=epsilon, name=name)


def _given_norm(
    x: Value, variance: Value, epsilon: float, scale: Value, bias: Value | None
) -> Builder | None:
    """With any other mean and variance. It is a batch norm that has a channel for each element."""

    def build(new: Callable[[Value], Value], name: str) -> Value:
        each = [scale, constant(0, x.dtype) if bias is None else bias, mean, variance]
        flat = [reshape(broadcast_to(new(value), x.shape), (math.prod(x.shape),)) for value in each]
        whole = batch_norm(reshape(new(uncentred), (1, x.size)), *flat, epsilon=epsilon)
        return reshape(whole, x.shape, name=name)

    for uncentred, mean in _operands(x, "subtract"):
        if uncentred.shape == x.shape and mean.size < x.size:
            return build
    return None
