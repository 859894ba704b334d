"""Which arithmetic explains a wrong result: the spec is run with each substitute, to see if it errs alike."""

import functools
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from refimpl.errors import Error
from refimpl.exact.rounding import FORMATS, convert, wide
from refimpl.exact.sums import Dot, Kernel
from refimpl.graph import Array, Node, Program, Value
from refimpl.graph.bodies import bodies, every_node
from refimpl.graph.custom import expanded
from refimpl.graph.dtypes import HALVES, NARROW
from refimpl.ops.control import through_bodies
from refimpl.ops.evaluation import evaluate_node, interpret, record_of
from refimpl.ops.faults.arithmetic import Substitute, substitutes
from refimpl.ops.models import Summation
from refimpl.oracle.bounds.propagation import Expectation
from refimpl.oracle.bounds.relaxations import sum_size
from refimpl.oracle.bounds.unrounded import (
    PATIENCE,
    cost,
    is_smooth,
    only_moves,
    quantises,
    unrounded,
    widened,
)
from refimpl.oracle.profiles import Profile

_SECONDS = 2.0  # for all the runs, as `cost` counts them
_ROWS = 8  # of a large sum, only these first rows are worked out
_LARGE = 2**21  # elements times passes
_LEFT = 1 / 4  # an element is explained if no more than this share of its error is left
_MOST = 0.9  # the share of the wrong elements that must be explained

Values = dict[Value, Array]


def diagnose(
    program: Program,
    profile: Profile,
    inputs: Mapping[str, Array],
    expected: Mapping[str, Expectation],
    outputs: Mapping[str, Array],
) -> Substitute | None:
    """The first arithmetic that makes the same elements wrong, by about the same amounts."""
    program, left = expanded(program), _SECONDS
    sums = {
        node: sum_size(node)
        for node in every_node(program)
        if isinstance(model := record_of(node.op).model, Summation) and not model.selectors
    }
    whole = sum(map(cost, program.nodes))
    halves = any(
        y.dtype in HALVES for node in every_node(program) for y in node.outputs if y not in program.outputs
    )
    with np.errstate(all="ignore"):
        if (right := _run(program, inputs, Substitute(""), (), fused=False)) is None:
            return None
        longest = max((length for length, _ in sums.values()), default=0)
        for each in substitutes(longest, any(map(quantises, every_node(program)))):
            nodes = [node for node, (_, factors) in sums.items() if _applies(each, node, factors)]
            if each.relaxation in profile.relaxations or not (
                nodes or each.rounding is not Substitute.rounding
            ):
                continue
            for fused in (True, False) if halves else (False,):
                price = whole + _total_price(program, each, nodes)
                if price <= left or left == _SECONDS:
                    left -= price
                    theirs = _run(program, inputs, each, nodes, fused)
                    if theirs and _explains(theirs, right, expected, outputs):
                        return each
    return None


def _applies(substitute: Substitute, node: Node, factors: int) -> bool:
    if substitute.raw:
        return factors == 2 and all(_stored(x) is not None for x in node.inputs[:2])
    return node.outputs[0].dtype in substitute.dtypes and (factors == 2 or not substitute.products_only)


def _is_large(substitute: Substitute, node: Node) -> bool:
    """An integer sum never is, as it has no NaN for the rows that are left out."""
    y = node.outputs[0]
    return y.dtype in FORMATS and substitute.passes > 1 and substitute.passes * y.size > _LARGE


def _price(substitute: Substitute, node: Node) -> float:
    y = node.outputs[0]
    size = (
        min(y.size, _ROWS * y.size // y.shape[-2]) if _is_large(substitute, node) and y.ndim > 1 else y.size
    )
    return substitute.passes * (1e-5 + 1e-8 * size)


def _total_price(program: Program, substitute: Substitute, nodes: Sequence[Node]) -> float:
    inner = ((node.attrs.get("trips", 1), body) for node in program.nodes for body in bodies(node).values())
    own = sum(_price(substitute, node) for node in program.nodes if node in nodes)
    return own + sum(
        float(min(trips, PATIENCE)) * _total_price(body, substitute, nodes) for trips, body in inner
    )


def _first_rows(kernel: Kernel, dot: Dot) -> Array:
    """The others are NaN, and so is all that is computed from them."""
    y, rows = np.full(dot.shape, np.nan), (..., slice(_ROWS), slice(None))
    c, count = (None if x is None else np.broadcast_to(x, dot.shape)[rows] for x in (dot.c, dot.count))
    y[rows] = kernel(replace(dot, a=dot.a[rows], c=c, count=count))
    return y


def _run(
    program: Program, inputs: Mapping[str, Array], substitute: Substitute, nodes: Sequence[Node], fused: bool
) -> dict[str, Array] | None:
    """The outputs in float64, or None if an index leaves its range. If `fused`, 16-bit steps stay wide."""
    values: Values = {}

    def apply(node: Node, arrays: list[Array]) -> Sequence[Array]:
        y = node.outputs[0]
        values.update(zip(node.inputs, arrays, strict=True))
        results = _substituted(substitute, node, values) if node in nodes else unrounded(node, arrays)
        if is_smooth(node) and not (fused and y.dtype in HALVES and node.op != "astype"):
            results = [wide(substitute.rounding(wide(results[0]), y.dtype))]
        elif quantises(node) and (to := FORMATS[y.dtype]).signed:
            x = wide(arrays[0])
            results = [
                np.where(np.abs(x) < to.greatest, wide(substitute.rounding(x, y.dtype)), wide(results[0]))
            ]
        return results

    try:
        found = interpret(program, inputs, np.asarray, through_bodies(apply, PATIENCE))
    except Error:
        return None
    return {
        y.name: wide(
            substitute.rounding(wide(found[y.name]), y.dtype) if y.dtype in FORMATS else found[y.name]
        )
        for y in program.outputs
    }


def _substituted(substitute: Substitute, node: Node, values: Values) -> Sequence[Array]:
    model, kernel = record_of(node.op).model, substitute.kernel
    assert isinstance(model, Summation)
    arrays = [values[x] for x in node.inputs]
    if _is_large(substitute, node):
        kernel = functools.partial(_first_rows, kernel)
    if not substitute.raw:
        return [model.layout(kernel, *widened(arrays), **node.attrs)]
    a, b = (_raw(x, values) for x in node.inputs[:2])
    unsigned = sum(x.dtype == np.uint8 for x in map(_stored, node.inputs[:2]) if x is not None)
    a, b = a + 128 * (unsigned == 0), b - 128 * (unsigned == 2)  # the instruction takes just one that is
    change = model.layout(kernel, a, b, **node.attrs)
    y = wide(unrounded(node, arrays)[0]) + change
    return [y if node.outputs[0].dtype in FORMATS else convert(y, node.outputs[0].dtype)]


def _stored(value: Value) -> Value | None:
    """The 8-bit tensor that a factor is decoded from. A constant may have been decoded already."""
    if value.dtype.itemsize == 1:
        return None if value.dtype in NARROW else value
    if (node := value.node) is None:
        return value if value.data is not None and np.all(value.data == value.data.astype(np.int8)) else None
    centred = node.op == "subtract" and node.inputs[0].shape == value.shape
    return _stored(node.inputs[0]) if centred or node.op == "astype" or only_moves(node) else None


def _raw(value: Value, values: Values) -> Array:
    """A factor as it is stored, but in float64 and in its own shape."""
    if value.dtype.itemsize == 1 or (node := value.node) is None:
        return wide(values[value])
    x = _raw(node.inputs[0], values)
    if node.op in ("astype", "subtract"):
        return x
    return evaluate_node(node, [x, *(values[each] for each in node.inputs[1:])])[0]


def _explains(
    theirs: Mapping[str, Array],
    right: Mapping[str, Array],
    expected: Mapping[str, Expectation],
    outputs: Mapping[str, Array],
) -> bool:
    explained = suspects = 0
    for name, y in theirs.items():
        interval, got = expected[name].interval, wide(outputs[name])
        wrong = interval.rejects(outputs[name]) | interval.rejects(convert(y, interval.low.dtype))
        wrong &= y == y
        near = np.abs(got - y) <= _LEFT * np.abs(got - right[name])
        near = np.where(np.isfinite(got), near, got == y) & (y != right[name])
        explained += int(np.count_nonzero(wrong & near))
        suspects += int(np.count_nonzero(wrong))
    return bool(suspects and explained >= _MOST * suspects)
