"""What a program does with each of its inputs, which decides the values that are valid and useful there."""

import math
from dataclasses import dataclass, replace

from refimpl.exact.rounding import FORMATS
from refimpl.graph import Program, Value
from refimpl.ops.evaluation import record_of
from refimpl.ops.models import Composite, Selection, Summation
from refimpl.ops.records import Range
from refimpl.oracle.expectations import depths

ANYWHERE: Range = (-math.inf, math.inf)


@dataclass(frozen=True)
class Role:
    """`limits` must be kept to. `domain` is where the values are of most interest."""

    limits: Range = ANYWHERE
    domain: Range = ANYWHERE
    mask: bool = False  # it bears on attention scores with no sum in between

    def __and__(self, other: "Role") -> "Role":
        return Role(
            _both(self.limits, other.limits), _both(self.domain, other.domain), self.mask or other.mask
        )


def _both(a: Range, b: Range) -> Range:
    low, high = max(a[0], b[0]), min(a[1], b[1])
    return (low, high) if low <= high else a


def roles(program: Program) -> dict[Value, Role]:
    """Each input's role, traced back from its consumers."""
    depth, found = depths(program), dict[Value, Role]()
    for node in reversed(program.nodes):
        record = record_of(node.op)
        model, sizes = record.model, record.indexes(node) if record.indexes else {}
        after = Role()
        for value in node.outputs:
            after &= found.get(value, Role())
        for at, value in enumerate(node.inputs):
            if isinstance(model, Selection) and at in model.selectors:
                role = Role(mask=after.mask and at not in sizes)
            elif isinstance(model, Selection) or node.op == "astype":
                role = after
            else:  # an index that is computed from it is most likely to be valid if it is 0 or 1
                counts = after.limits != ANYWHERE and node.outputs[0].dtype == value.dtype
                role = Role((0, 1) if counts else ANYWHERE, mask=after.mask)
            if isinstance(model, Summation | Composite):
                role = replace(role, mask=node.op == "softmax" and depth.get(value, 0) > 0)
            if at in sizes:
                role &= Role((-sizes[at], sizes[at] - 1), (0, sizes[at] - 1))
            found[value] = Role(domain=record.domain.get(at, ANYWHERE)) & role & found.get(value, Role())
    own = {value: found.get(value, Role()) for value in program.inputs}
    return {
        value: replace(role, mask=role.mask and value.dtype not in FORMATS) for value, role in own.items()
    }
