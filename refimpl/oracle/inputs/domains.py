"""What a program does with each of its inputs, which decides the values that are valid and useful there."""

import math
from dataclasses import dataclass, replace

import numpy as np

from refimpl.exact.rounding import FORMATS
from refimpl.graph import DType, Node, Program, Value
from refimpl.graph.allowances import AnyUpdate, NoNegativeIndex, ValidRange
from refimpl.graph.control import BRANCH
from refimpl.graph.dtypes import FLOAT8S, NARROW_INTEGERS
from refimpl.graph.formats import integer_range
from refimpl.graph.outline import outline
from refimpl.graph.values import nodes_between
from refimpl.ops.evaluation import record_of
from refimpl.ops.models import Composite, Selection, Summation
from refimpl.ops.records import Range
from refimpl.oracle.bounds.allowances import MASK
from refimpl.oracle.bounds.propagation import depths
from refimpl.oracle.bounds.unrounded import is_inexact

ANYWHERE: Range = (-math.inf, math.inf)


POSITIONS: Range = (0, 4096)  # the usual values of an integer that becomes an angle


@dataclass(frozen=True)
class Domain:
    """`limits` must be kept to. `typical` is where the values are of most interest."""

    limits: Range = ANYWHERE
    typical: Range = ANYWHERE
    mask: bool = False  # it bears on attention scores with no sum in between
    angle: bool = False  # it is a factor of the operand of a sine or a cosine
    length: bool = False  # it says how much of a sequence is there
    binary: bool = False  # it is a mask that a huge number multiplies, so it holds ones and zeros
    sentinels: frozenset[int] = frozenset()  # it is tested for these, which need not keep to the limits
    places: bool = False  # it says where updates go, and the result is open where it repeats
    bits_of: DType | None = None  # the float8 type that its bytes are read as

    def __and__(self, other: "Domain") -> "Domain":
        limits, typical = _both(self.limits, other.limits), _both(self.typical, other.typical)
        flags = self.mask or other.mask, self.angle or other.angle, self.length or other.length
        binary, places = self.binary or other.binary, self.places or other.places
        bits_of = other.bits_of if self.bits_of is None else self.bits_of
        return Domain(limits, typical, *flags, binary, self.sentinels | other.sentinels, places, bits_of)


def _both(a: Range, b: Range) -> Range:
    low, high = max(a[0], b[0]), min(a[1], b[1])
    return (low, high) if low <= high else a


def domains(program: Program, gentle: bool = False) -> dict[Value, Domain]:
    """Each input's domain, traced back from its consumers.

    If `gentle`, an index counts from the end only where no arithmetic hangs on it. A kernel that looks up a
    token or a label need not know that convention.
    """
    depth, found = depths(program), dict[Value, Domain]()
    from_the_end = not gentle or not any(is_inexact(x) and not record_of(x.op).indexes for x in program.nodes)
    summed = {node.inputs[0] for node in program.nodes if node.op == "sum"}
    for node in reversed(program.nodes):
        record = record_of(node.op)
        model, sizes = record.model, record.indexes(node) if record.indexes else {}
        after = Domain()
        for value in node.outputs:
            after &= found.get(value, Domain())
        for valid in (each for each in node.allowances if isinstance(each, ValidRange)):
            ends = valid.least, valid.most
            after = Domain(ends, ends, after.mask and ends == (0, 1), length=after.length)
        for at, value in enumerate(node.inputs):
            if isinstance(model, Selection) and at in model.selectors:
                domain = Domain(mask=after.mask and at not in sizes)
            elif isinstance(model, Selection) or node.op == "astype" or _clamps_an_index(node, after):
                domain = after
            elif node.op == "bitcast" and node.outputs[0].dtype in FLOAT8S and value.dtype.kind in "iu":
                domain = Domain(bits_of=node.outputs[0].dtype)
            elif node.op in ("equal", "not_equal") and value.dtype.kind in "iu":
                constants = (x.data for x in node.inputs if x.data is not None and x.size == 1)
                domain = Domain(mask=after.mask, sentinels=frozenset(x.item() for x in constants))
            elif (counted := _counted_against(node, value)) is not None:
                domain = Domain(typical=counted, length=True)
            else:
                limits = ANYWHERE
                if after.limits != ANYWHERE and node.outputs[0].dtype == value.dtype:
                    limits = (
                        (0, 1) if value.dtype in FORMATS else _before(node, at, after.limits, from_the_end)
                    )
                huge = node.op == "multiply" and np.max(np.abs(_span(node.inputs[1 - at]) or 0)) >= -MASK
                angle = node.op in ("sin", "cos") or (
                    after.angle and node.op in ("multiply", "divide", "matmul")
                )
                domain = Domain(
                    limits, limits, after.mask, angle, binary=after.mask and (huge or after.binary)
                )
            if isinstance(model, Summation | Composite):
                scores = depth.get(value, 0) > 0 or (value.node is not None and value.node.op == "where")
                domain = replace(domain, mask=node.op in ("softmax", "log_softmax", "logsumexp") and scores)
                if node.op == "sum" and value.dtype not in FORMATS and after.length:
                    domain = replace(domain, mask=True)  # whose ones are counted
            elif node.op == "exp" and node.outputs[0] in summed and depth.get(value, 0):
                domain = replace(domain, mask=True)  # a softmax whose division comes later
            if at in sizes:
                least = -sizes[at] * (from_the_end and not (gentle and node.allows(NoNegativeIndex)))
                domain &= Domain((least, sizes[at] - 1), (0, sizes[at] - 1), places=node.allows(AnyUpdate))
            found[value] = (
                Domain(typical=record.domain.get(at, ANYWHERE)) & domain & found.get(value, Domain())
            )
    codes = _codes(program)
    return {value: _of_input(value, found.get(value, Domain()), value in codes) for value in program.inputs}


def domains_through_bodies(program: Program, gentle: bool) -> dict[Value, Domain]:
    """The domains in a program's outline. An input that decides a branch may pass the limits in it."""
    found = domains(outline(program), gentle)
    tests = [node.inputs[0] for node in program.nodes if node.op == BRANCH]
    for x in {x for node in nodes_between([], tests) for x in node.inputs if x in found and x.size == 1}:
        if (limits := found[x].limits) != ANYWHERE and x.dtype.kind in "iu":
            wider = (2 * limits[0] - 1, 2 * limits[1] + 2)
            found[x] = replace(found[x], limits=wider, typical=wider)
    return found


def _span(value: Value) -> Range | None:
    """The least and the greatest element of a constant, however it is moved or cast."""
    while value.node and value.node.op in ("reshape", "broadcast_to", "identity", "astype"):
        value = value.node.inputs[0]
    return (
        None if value.data is None or not value.size else (float(value.data.min()), float(value.data.max()))
    )


def _before(node: Node, at: int, limits: Range, signed: bool) -> Range:
    """The values of an operand that keep a computed index within limits. In doubt, they are 0 and 1."""
    (low, high), other = limits, _span(node.inputs[1 - at]) if len(node.inputs) == 2 else None
    match node.op, other:
        case "add", None:
            low, high = 0, high // 2
        case "add", (least, most):
            low, high = low - least, high - most
        case "subtract", (least, most) if at == 0:
            low, high = low + most, high + least
        case "multiply", (least, most) if least >= 0 < most:
            low, high = -(-low // most) if low <= 0 or least == most else 1, high // most
        case "divide", (least, _) if at == 0 and least >= 1:
            low, high = max(low, 0) * least, (high + 1) * least - 1
        case "remainder" | "fmod", (_, _) if at == 0:
            low, high = 0, math.inf
        case _:
            return 0, 1
    low = low if signed or high < 0 else max(low, 0)
    return (low, high) if low <= high else (0, 1)


def _clamps_an_index(node: Node, after: Domain) -> bool:
    return node.op in ("maximum", "minimum") and after.limits != ANYWHERE


def _is_integer(value: Value) -> bool:
    return value.dtype.kind in "iu" or value.dtype in NARROW_INTEGERS


def _codes(program: Program) -> set[Value]:
    """The integers that stand for quantised numbers: bytes, and words that are unpacked into floats."""
    decoded, found = set[Value](), set[Value]()
    for node in reversed(program.nodes):
        if node.outputs[0].dtype in (*FORMATS, *NARROW_INTEGERS) or not decoded.isdisjoint(node.outputs):
            selectors = getattr(record_of(node.op).model, "selectors", ())
            data = [x for at, x in enumerate(node.inputs) if _is_integer(x) and at not in selectors]
            decoded.update(data)
            packed = node.op.startswith("bitwise") or (
                node.op == "bitcast" and node.outputs[0].dtype not in FORMATS
            )
            moved = isinstance(record_of(node.op).model, Selection) and not found.isdisjoint(node.outputs)
            found.update(
                x for x in data if x.dtype.itemsize == 1 or ((packed or moved) and x is node.inputs[0])
            )
    return found


def _counted_against(node: Node, value: Value) -> Range | None:
    """For a length or a position that is ordered against a table of constants, the range of that table."""
    if node.op not in ("less", "less_equal", "greater", "greater_equal") or value.dtype.kind not in "iu":
        return None
    (other,) = [each for each in node.inputs if each is not value] or [value]
    if (table := _span(other)) is None or table[0] == table[1]:
        return None
    counts = (node.op in ("less", "greater_equal")) == (value is node.inputs[1])  # as in `table < length`
    return table[0] + counts, table[1] + counts


def _of_input(value: Value, domain: Domain, is_code: bool) -> Domain:
    if not _is_integer(value) or domain.typical != ANYWHERE or domain.mask or domain.bits_of is not None:
        return domain
    if domain.angle:
        return replace(domain, typical=POSITIONS)
    is_code = is_code or value.dtype in NARROW_INTEGERS
    return replace(domain, typical=integer_range(value.dtype)) if is_code else domain
