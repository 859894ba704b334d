"""A factor may move within a chain of products and quotients, and across a sum. So may a product's addends.

That adds roundings, and it makes new intermediates, which may overflow or underflow where ours do not. To
bound those, a node needs facts of the nodes before it, which are the `history` of its operands' intervals.
"""

import math
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeVar

import numpy as np

from refimpl.exact import sums
from refimpl.exact.rounding import FORMATS, ROUNDING, Format, wide
from refimpl.graph import Array, Node, Program, Value
from refimpl.ops.evaluation import evaluate_node, record_of
from refimpl.ops.models import Arithmetic, Summation
from refimpl.oracle.bounds.intervals import Interval
from refimpl.oracle.bounds.relaxations import sum_size
from refimpl.oracle.bounds.unrounded import only_moves

T = TypeVar("T")
PRODUCTS, SUMS = ("multiply", "divide"), ("add", "subtract")
_ADDITIONS = 3  # how many are looked through, from an addend back to a sum of products


@dataclass(frozen=True)
class _Factors:
    """Of a chain of products: any product of some of its finite factors is 0, or lies between two sizes."""

    least: Array
    most: Array
    divisors: int


@dataclass(frozen=True)
class _Unscaled:
    """Of a scaled tensor: what it was before, and the size of its greatest finite scale."""

    array: Array
    scale: float
    infinite: bool = False  # whether any scale is


@dataclass(frozen=True)
class _Terms:
    """Of a sum that is yet to be scaled: its length, and the greatest of these over all its elements."""

    count: int
    factor: float  # the size of one factor
    factors: float  # the sum of the sizes of one operand's factors
    size: float  # the sum of the terms' sizes
    to: Format  # of the factors


@dataclass(frozen=True)
class _Addends:
    """Of a chain of additions: how many addends it has, and the sum of their sizes, and of the last two."""

    count: int
    size: Array
    pair: Array
    any_order: bool  # as one of them is a sum of products


def fact(kind: type[T], interval: Interval) -> T | None:
    return next((each for each in interval.history if isinstance(each, kind)), None)


def _greatest(x: Array) -> float:
    return float(np.max(np.abs(x), where=np.isfinite(x), initial=0.0))


def _is_shared(value: Value, result: Value) -> bool:
    """Whether an operand is a scale or a bias: it has at most one number for each row or each column."""
    while value.size >= result.size and value.node and only_moves(value.node):
        value = value.node.inputs[0]
    lone_row = value.node is None and result.size == max(result.shape, default=1)
    return value.size < result.size or lone_row


def varying(node: Node) -> int | None:
    """The place of the operand that a node scales or shifts, if it does."""
    if node.op == "batch_norm":
        return 0
    if node.op not in (*PRODUCTS, *SUMS) or node.outputs[0].dtype not in FORMATS:
        return None
    y = node.outputs[0]
    places = [at for at in ((0,) if node.op == "divide" else (0, 1)) if _is_shared(node.inputs[1 - at], y)]
    return max(places, key=lambda at: node.inputs[at].size, default=None)


def scaled_results(program: Program) -> set[str]:
    """The names of the results whose only use is to be scaled, perhaps after a shift or a movement."""
    uses = Counter([*program.outputs, *(value for node in program.nodes for value in node.inputs)])
    found = set[str]()
    for node in reversed(program.nodes):
        at = 0 if only_moves(node) else varying(node)
        scales = node.op in (*PRODUCTS, "batch_norm") or node.outputs[0].name in found
        if at is not None and scales and uses[node.inputs[at]] == 1:
            found.add(node.inputs[at].name)
    return found


def passed_on(node: Node) -> int | None:
    """The place of the operand that a node only moves, negates or scales, if it does."""
    return 0 if only_moves(node) or node.op == "negative" else varying(node) if node.op in PRODUCTS else None


def products_in(value: Value, additions: int = _ADDITIONS) -> list[Node]:
    """The sums of products that a value is made of by movement, scales and at most so many additions."""
    while value.node and (at := passed_on(value.node)) is not None:
        value = value.node.inputs[at]
    if (node := value.node) is None or value.dtype not in FORMATS:
        return []
    if isinstance(record_of(node.op).model, Summation):
        spelled_out = node.op == "sum" and (terms := node.inputs[0].node) and terms.op == "multiply"
        return [node] if spelled_out or sum_size(node)[1] == 2 else []
    return products_before(node, additions - 1) if additions else []


def products_before(node: Node, additions: int = _ADDITIONS) -> list[Node]:
    """The sums of products whose accumulators may start from what a node adds."""
    operands = node.inputs if node.op in SUMS else node.inputs[:1] if node.op == "batch_norm" else ()
    return [each for value in operands for each in products_in(value, additions)]


def _underflow(on: Arithmetic, to: Format) -> float:
    return max(on.underflow, to.least)


def _factors(interval: Interval, *, divisor: bool = False) -> _Factors:
    if (own := fact(_Factors, interval)) is None:
        size = interval.size
        size = np.where(np.isfinite(size) & (size > 0), size, 1.0)
        own = _Factors(np.minimum(size, 1), np.maximum(size, 1), 0)
    return _Factors(1 / own.most, 1 / own.least, own.divisors + 1) if divisor else own


def _chain(node: Node, operands: Sequence[Interval]) -> _Factors:
    a, b = _factors(operands[0]), _factors(operands[1], divisor=node.op == "divide")
    return _Factors(a.least * b.least, a.most * b.most, a.divisors + b.divisors)


def _addends(node: Node, operands: Sequence[Interval]) -> list[_Addends]:
    """The chain that each operand ends. One with no sum of products keeps its order, and counts as one."""
    found = []
    for value, interval in zip(node.inputs, operands, strict=True):
        own = fact(_Addends, interval)
        size = interval.size
        found.append(own if own and own.any_order else _Addends(1, size, size, bool(products_in(value))))
    return found


def gain_of(node: Node, scale: Interval) -> Array:
    return np.asarray(1 / scale.size if node.op == "divide" else scale.size)


def history(node: Node, operands: Sequence[Interval], result: Interval, scaled: bool) -> tuple[object, ...]:
    """What later nodes need to know of a float result. It is `scaled` if it is among `scaled_results`."""
    model, at = record_of(node.op).model, varying(node)
    facts: list[object] = [_chain(node, operands)] if node.op in PRODUCTS else []
    if node.op in SUMS:
        a, b = _addends(node, operands)
        pair = operands[0].size + operands[1].size
        facts.append(_Addends(a.count + b.count, a.size + b.size, pair, a.any_order or b.any_order))
    if isinstance(model, Summation) and scaled:
        facts.append(_terms(node, model, operands))
    elif node.op == "softmax":  # a kernel may divide by the sum of exponentials last
        shares = wide(result.high)
        facts.append(_Unscaled(shares / shares.max(node.attrs["axis"], keepdims=True, initial=0.0), 1.0))
    elif only_moves(node):
        if (before := fact(_Unscaled, operands[0])) and node.op != "astype":
            (moved,) = evaluate_node(node, [before.array, *(each.low for each in operands[1:])])
            before = replace(before, array=moved)
        facts += [before, fact(_Terms, operands[0])]
    elif at is not None and node.op != "batch_norm":
        x, other, terms = operands[at], operands[1 - at], fact(_Terms, operands[at])
        if node.op in PRODUCTS:
            gains, before = gain_of(node, other), fact(_Unscaled, x) or _Unscaled(x.high, 1.0)
            gain, infinite = _greatest(gains), before.infinite or bool(np.isinf(gains).any())
            array = np.broadcast_to(before.array, result.low.shape)
            facts.append(_Unscaled(array, before.scale * gain, infinite))
            facts.append(terms and replace(terms, factor=terms.factor * gain, size=terms.size * gain))
        elif terms:
            shift = _greatest(other.size)
            facts.append(replace(terms, factor=max(terms.factor, shift), size=terms.size + shift))
    return tuple(filter(None, facts))


def _terms(node: Node, model: Summation, operands: Sequence[Interval]) -> _Terms:
    count, _ = sum_size(node)
    sizes = [x.low if at in model.selectors else x.size for at, x in enumerate(operands)]
    data = [at for at in range(len(operands)) if at not in model.selectors]

    def total(*kept: int) -> float:
        arrays = [np.ones(x.shape) if at in data and at not in kept else x for at, x in enumerate(sizes)]
        return _greatest(model.layout(sums.magnitude, *arrays, **node.attrs))

    factor = max(_greatest(sizes[at]) for at in data)
    return _Terms(count, factor, max(map(total, data[:2])), total(*data), FORMATS[node.outputs[0].dtype])


def _folded(on: Arithmetic, terms: _Terms, gain: Array) -> Array:
    """The error that the range adds, when a scale goes onto one factor of each term before they are added."""
    fits = (gain * terms.factor < terms.to.greatest) & (gain * terms.size < on.format.greatest)
    return np.where(fits, _underflow(on, terms.to) * (terms.factors + 2 * terms.count), np.inf)


def folded_factor(node: Node, before: Sequence[float], arrays: Sequence[Array], scaled: bool) -> Any:
    """The greatest factor of a sum once the scales up to this node are folded into it, or else 0.

    It is what `history` tells of overflow, for a statistical bound. `before` has that of each operand.
    """
    if isinstance(record_of(node.op).model, Summation):
        return max(map(_greatest, arrays[:2])) if scaled else 0.0
    if not any(before) or (at := 0 if only_moves(node) else varying(node)) is None:
        return 0.0
    if node.op == "batch_norm":
        gain = arrays[1] / np.sqrt(arrays[4] + node.attrs["epsilon"])
        return before[0] * np.abs(gain).reshape(-1, *[1] * (arrays[0].ndim - 2))
    return before[at] * (gain_of(node, Interval.of(arrays[1 - at])) if node.op in PRODUCTS else 1.0)


def distributes(node: Node, operands: Sequence[Interval]) -> list[tuple[_Addends, Interval]]:
    """Each operand of a product that is a sum of two, with the factor that may multiply them one by one."""
    places = {"multiply": (0, 1), "divide": (0,)}.get(node.op, ())
    return [(own, operands[1 - at]) for at in places if (own := fact(_Addends, operands[at]))]


def _distributed(node: Node, to: Format, operands: Sequence[Interval]) -> Any:
    error: Any = 0.0
    for addends, factor in distributes(node, operands):
        size = addends.pair * gain_of(node, factor)
        own = np.where(size > 0, ROUNDING * to.unit * size + to.least, 0.0)
        error = np.maximum(error, np.where(size > to.greatest, np.inf, own))
    return error


def product_error(node: Node, on: Arithmetic, operands: Sequence[Interval]) -> Any:
    """How far from a product or a quotient another grouping may be, before its last rounding."""
    to, (a, b) = FORMATS[node.outputs[0].dtype], operands
    links = sum(fact(_Factors, each) is not None for each in operands)
    error: Any = 0.0
    if links or node.op == "divide":
        # A reciprocal is one more step. In the working type, the profile's ULPs for a quotient pay for it.
        inverts = node.op == "divide" and on.stored is not None and a.size != 1
        size = np.nan_to_num(a.size * gain_of(node, b), posinf=0.0)
        error = (links + inverts) * ROUNDING * to.unit * size
        whole = _chain(node, operands)
        part = whole if links else _factors(b, divisor=True)
        vanishes = part.least < to.tiny
        error = error + np.where(vanishes, (links + 1) * _underflow(on, to) * whole.most, 0.0)
        lost = (part.most > to.greatest) | (vanishes & np.isinf(np.maximum(a.size, b.size)))
        if whole.divisors > 1:  # they may be multiplied together, which inverts such a product
            lost = lost | (part.most > 1 / to.tiny) | (part.least < 1 / to.greatest)
        error = np.where(lost, np.inf, error)
    error = error + _distributed(node, to, operands)
    if all(value.node and value.node.op == "exp" for value in node.inputs):  # one exp, of a rounded sum
        size = a.size * gain_of(node, b)
        error = error + np.nan_to_num(size * np.expm1(ROUNDING * to.unit * np.abs(np.log(size))), posinf=0.0)
    if (at := varying(node)) is not None and (terms := fact(_Terms, operands[at])):
        error = error + _folded(on, terms, gain_of(node, operands[1 - at]))
    return error


def power_error(node: Node, operands: Sequence[Interval]) -> Any:
    """How far from a power with a constant operand its usual shortcuts may be, before their last rounding."""
    to, (base, exponent) = FORMATS[node.outputs[0].dtype], node.inputs
    if base.data is not None:  # exp(x × log(base)), whose logarithm and product are rounded
        size = np.maximum(*(operands[0].size ** wide(end) for end in (operands[1].low, operands[1].high)))
        return np.nan_to_num(size * np.expm1(2 * ROUNDING * to.unit * np.abs(np.log(size))), posinf=0.0)
    n = float(wide(exponent.data).item()) if exponent.data is not None and exponent.size == 1 else 0.0
    if n % 1 or not 2 <= abs(n) <= to.precision:
        return 0.0
    size = operands[0].size ** n  # a product of |n| factors, which is inverted last if n is negative
    error = (abs(n) - 2 + (n < 0)) * ROUNDING * to.unit * np.nan_to_num(size, posinf=0.0)
    if n > 0:
        return error
    return np.where((size > 1 / to.tiny) & (size < np.inf), np.inf, error + size * (size * to.greatest < 2))


def _is_whole(value: Value) -> bool:
    """Whether it surely holds integers, as an exponent that a quantiser works out does."""
    if value.data is not None:
        return bool(np.all(wide(value.data) % 1 == 0))
    return value.node is not None and value.node.op in ("floor", "ceil", "round", "trunc")


def sum_error(node: Node, operands: Sequence[Interval]) -> Any:
    """How far from a sum of two another grouping may be, before its last rounding.

    In any order, a chain of k addends stores k - 2 partial sums. Each node pays what its operands have not.
    """
    to, (a, b) = FORMATS[node.outputs[0].dtype], _addends(node, operands)
    partial = max(a.count + b.count - 2, 0)
    size = sum((partial - max(each.count - 2, 0)) * each.size for each in (a, b)) if partial else np.zeros(())
    for earlier, last in node.inputs, node.inputs[::-1]:  # two constants may be added first
        if last.data is not None and earlier.node and earlier.node.op in SUMS:
            first = next((each.data for each in earlier.node.inputs if each.data is not None), None)
            if first is not None:
                both = np.abs(wide(first)) + np.abs(wide(last.data))
                whole = all(map(_is_whole, (*earlier.node.inputs, last)))
                size = size + np.where(whole & ((a.size + b.size + 2 * both) * to.unit < 1), 0.0, both)
    error = ROUNDING * to.unit * np.nan_to_num(size, posinf=0.0)
    return np.where(a.size + b.size > to.greatest, np.inf, error) if partial else error


def batch_norm_error(node: Node, on: Arithmetic, unit: float, operands: Sequence[Interval]) -> Any:
    """The further error of a norm that is folded into the weights and the bias of the sum before it.

    `unit` is the greatest relative error of one of that sum's additions.
    """
    if (terms := fact(_Terms, operands[0])) is None:
        return 0.0
    x, to = operands[0].size, FORMATS[node.outputs[0].dtype]
    scale, bias, mean, variance = (each.size.reshape(-1, *[1] * (x.ndim - 2)) for each in operands[1:])
    square = variance + node.attrs["epsilon"]
    gain = scale / np.sqrt(square)
    error = (terms.count + 1) * unit * (bias + mean * gain)  # the bias is in the accumulator
    if on.stored:
        # The gain takes four steps: a sum, whose error the root halves, a root, a quotient and a product. Its
        # product with the mean is one more. A subnormal sum, and the epsilon in it, each err by half a step.
        steps = ROUNDING * to.unit * (3.5 * x + 4.5 * mean) + to.least / (2 * square) * (x + mean)
        error = error + steps * gain + to.least * (x + mean + scale)
    largest = math.prod(np.maximum(each, 1) for each in (mean, scale, 1 / np.sqrt(square))) + bias
    return np.where(largest < to.greatest, error + _folded(on, terms, gain), np.inf)


def is_scaled(interval: Interval) -> bool:
    return fact(_Unscaled, interval) is not None


def unscaled(interval: Interval) -> Array:
    return wide(own.array if (own := fact(_Unscaled, interval)) else interval.high)


def may_lose_nan(operands: Sequence[Interval], layout: Callable[..., Array]) -> Any:
    """Where a sum may be NaN only as an infinite scale met each term. Applied last, it gives an infinity."""
    infinite = any(own.infinite for each in operands if (own := fact(_Unscaled, each)))
    return infinite and ~np.isnan(layout(sums.estimate, *map(unscaled, operands)))


def postponed_error(
    on: Arithmetic, to: Format, operands: Sequence[Interval], layout: Callable[..., Array]
) -> Array:
    """The error that the range adds to a sum, when its operands' scales are applied after it.

    The unscaled sum has the accumulator's range. To overflow by storing it in float16 is a fault.
    """
    facts = [fact(_Unscaled, each) or _Unscaled(each.high, 1.0) for each in operands]
    arrays, scale = [wide(each.array) for each in facts], math.prod(each.scale for each in facts)
    size = layout(sums.magnitude, *arrays)
    fits = (size < on.format.greatest / 2) & (scale < on.format.greatest)
    count = layout(lambda dot: np.full(dot.shape, dot.length), *arrays)
    error = (2 * count * on.underflow + to.least) * scale
    if sum(map(is_scaled, operands)) > 1:  # the product of two scales may underflow too
        error = error + _underflow(on, to) * size
    return np.where(fits, error, np.inf)
