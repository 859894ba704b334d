"""Quantised values, which are few: a code near a tie is one of two, and a packed word one of a handful.

Integer ops on them keep that knowledge. So a kernel may round such a value either way, and nothing more.
"""

import functools
import itertools
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from refimpl.exact.rounding import FORMATS, as_bytes, wide
from refimpl.graph import Array, Node, Value
from refimpl.graph.dtypes import FLOATS, NARROW, NARROW_FLOATS
from refimpl.graph.formats import holds, integer_range, width
from refimpl.ops.evaluation import evaluate_node, record_of
from refimpl.ops.models import Pointwise, Selection
from refimpl.oracle.bounds.intervals import Interval, from_ordinal, hull, ordinal
from refimpl.oracle.bounds.regrouping import fact

_MOST = 8  # candidates of one element. Of one that has more, nothing is known
_AFTER_ROUNDING = ("add", "maximum", "minimum")  # a zero point, and the limits


@dataclass(frozen=True)
class _Candidates:
    """Each element is one of those along the first axis of `values`."""

    values: Array


def _is_integer(value: Value) -> bool:
    return value.dtype not in FORMATS and value.dtype.kind != "b"


def is_monotonic(node: Node, operands: Sequence[Interval]) -> bool:
    """Whether it is an op on integers whose results lie between those at the ends of its operands."""
    x, y = node.inputs[0], node.outputs[0]
    if not _is_integer(x) or all(each.is_point for each in operands):
        return False
    if node.op == "astype":
        return y.dtype in FLOATS or holds(y.dtype, x.dtype)
    if node.op == "bitcast":
        return x.dtype == np.uint8 and y.dtype in FORMATS and not FORMATS[y.dtype].signed
    if node.op not in ("add", "subtract") or not 1 < y.dtype.itemsize < 8 or y.dtype.kind == "u":
        return False
    sizes = (np.max(each.size, where=~each.unknown, initial=0) for each in operands)
    return bool(sum(sizes) <= integer_range(y.dtype)[1])


def _candidates(interval: Interval, unread: int = 0) -> tuple[Array, Array]:
    """Those of each element, and where they are not known. The lowest `unread` bits are left out."""
    if own := fact(_Candidates, interval):
        return own.values, interval.unknown
    low, high = ordinal(interval.low) >> unread, ordinal(interval.high) >> unread
    span = high - low  # which may wrap
    lost = interval.unknown | (span < 0) | (span >= _MOST) | (interval.low != interval.low)
    span = np.where(lost, 0, span)
    steps = [low + np.minimum(span, at) for at in range(int(span.max(initial=0)) + 1)]
    return from_ordinal(np.stack(steps) << unread, interval.low.dtype), lost


def _interval(values: Array, lost: Array) -> Interval:
    low, high = (
        np.asarray(end).astype(values.dtype) for end in (as_bytes(values).min(0), as_bytes(values).max(0))
    )
    found = Interval(low, high, None, lambda got: (got == values).any(0) | lost, (_Candidates(values),))
    return found.freed(lost)


def _unread_bits(node: Node, operands: Sequence[Interval]) -> list[int]:
    """How many low bits of each operand a shift or a mask drops, as when it takes a float's exponent."""
    found = [0] * len(operands)
    if node.op == "bitwise_right_shift" and operands[1].is_point and operands[1].low.size:
        found[0] = min(max(int(operands[1].low.min()), 0), width(node.inputs[0].dtype) - 1)
    for at, other in enumerate(operands[::-1] if node.op == "bitwise_and" else ()):
        if other.is_point and (mask := int(np.bitwise_or.reduce(other.low, None))):
            found[at] = (mask & -mask).bit_length() - 1
    return found


def reads_bits(node: Node) -> bool:
    """Whether it gives the bits of a float of 16 bits or more as an integer."""
    return node.op == "bitcast" and node.inputs[0].dtype in FLOATS and _is_integer(node.outputs[0])


def _bits_between(node: Node, x: Interval) -> Interval:
    """Floats of one sign have their bits in order."""
    ends = hull([evaluate_node(node, [end])[0] for end in (x.low, x.high)])
    return ends.freed(x.unknown | (x.low != x.low) | (np.signbit(x.low) != np.signbit(x.high)))


def _combined(node: Node, operands: Sequence[Interval]) -> Interval:
    """The op on every choice of candidates, where there is a choice."""
    shape = node.outputs[0].shape
    stacks, masks = zip(*map(_candidates, operands, _unread_bits(node, operands)), strict=True)
    lost = np.array(np.broadcast_to(functools.reduce(np.logical_or, masks), shape))
    varies = functools.reduce(np.logical_or, ((ordinal(x) != ordinal(x[:1])).any(0) for x in stacks)) & ~lost
    (first,) = evaluate_node(node, [x[0, ...] for x in stacks])
    choices = [[np.broadcast_to(each, shape)[varies] for each in stack] for stack in stacks]
    results = np.sort([as_bytes(evaluate_node(node, each)[0]) for each in itertools.product(*choices)], 0)
    ranks = np.cumsum(results != np.concatenate([results[:1], results[:-1]]), 0)
    count = min(int(ranks.max(initial=0)) + 1, _MOST)
    distinct = np.repeat(results[:1], count, 0)
    np.put_along_axis(distinct, np.minimum(ranks, count - 1), results, 0)
    values = np.repeat(first[None], count, 0)
    values[:, varies], lost[varies] = distinct.astype(first.dtype), ranks[-1] >= _MOST
    return _interval(values, lost)


def _moved(node: Node, model: Selection, operands: Sequence[Interval]) -> Interval:
    stacks, masks = zip(*map(_candidates, operands), strict=True)

    def picked(arrays: Sequence[Array]) -> Array:
        given = [operands[at].low if at in model.selectors else x for at, x in enumerate(arrays)]
        return evaluate_node(node, given)[0]

    layers = [picked([x[at % len(x), ...] for x in stacks]) for at in range(max(map(len, stacks)))]
    return _interval(np.stack(layers), picked(masks))


def enumerated(node: Node, operands: Sequence[Interval]) -> Interval | None:
    """The interval of an integer result, from its operands' candidates. None if that is no gain."""
    record, y = record_of(node.op), node.outputs[0]
    if not _is_integer(y) or all(each.is_point for each in operands) or record.traps or record.strays:
        return None
    if isinstance(model := record.model, Selection):
        plain = model.reach is None and all(operands[at].is_point for at in model.selectors)
        known = any(fact(_Candidates, each) for each in operands)
        return _moved(node, model, operands) if plain and known and not node.allowances else None
    if reads_bits(node):
        return _bits_between(node, operands[0])
    coded = all(_is_integer(x) or (node.op == "bitcast" and x.dtype in NARROW_FLOATS) for x in node.inputs)
    ordered = is_monotonic(node, operands) and not any(fact(_Candidates, each) for each in operands)
    return _combined(node, operands) if isinstance(model, Pointwise) and coded and not ordered else None


def is_code(value: Array | Value) -> bool:
    return value.dtype in NARROW or (value.dtype.kind in "iu" and value.dtype.itemsize == 1)


def settled(interval: Interval) -> Array:
    """Where a tensor of codes is known to within a few steps."""
    dtype = interval.low.dtype
    if fact(_Candidates, interval):
        return ~interval.unknown
    steps = (
        max(2 ** FORMATS[dtype].fraction_bits // 2, 2)
        if dtype in FORMATS
        else max(2 ** width(dtype) // 16, 1)
    )
    return np.asarray(~interval.unknown & (wide(ordinal(interval.high)) - ordinal(interval.low) <= steps))


def _is_rounded(value: Value, depth: int = 4) -> bool:
    """Whether it is a float that was rounded to an integer, and then perhaps moved and clipped."""
    if (node := value.node) is None or not depth:
        return False
    return node.op == "round" or (
        node.op in _AFTER_ROUNDING and any(_is_rounded(x, depth - 1) for x in node.inputs)
    )


def last_quantiser(y: Value) -> set[Node]:
    """The nodes that round a result to codes, and that then move or pack those. There may be none."""
    found, stack = set[Node](), [y]
    while stack:
        if (node := (value := stack.pop()).node) is None or node in found or value.dtype.kind == "b":
            continue
        plain = isinstance(record_of(node.op).model, Pointwise | Selection)
        if _is_rounded(value) if value.dtype in FLOATS else plain:
            found.add(node)
            stack += [] if node.op == "round" else node.inputs
    casts = (node for node in found if node.op == "astype" and node.inputs[0].dtype in FLOATS)
    return found if any(is_code(node.outputs[0]) for node in casts) else set()
