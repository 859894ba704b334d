"""What a program does with each of its inputs, which decides the values that are valid and useful there."""

import math
from dataclasses import dataclass, replace

from refimpl.exact.rounding import FORMATS
from refimpl.graph import Program, Value
from refimpl.ops.evaluation import record_of
from refimpl.ops.models import Composite, Selection, Summation
from refimpl.ops.records import Range
from refimpl.oracle.bounds.propagation import depths

ANYWHERE: Range = (-math.inf, math.inf)


@dataclass(frozen=True)
class Domain:
    """`limits` must be kept to. `typical` is where the values are of most interest."""

    limits: Range = ANYWHERE
    typical: Range = ANYWHERE
    mask: bool = False  # it bears on attention scores with no sum in between

    def __and__(self, other: "Domain") -> "Domain":
        return Domain(
            _both(self.limits, other.limits), _both(self.typical, other.typical), self.mask or other.mask
        )


def _both(a: Range, b: Range) -> Range:
    low, high = max(a[0], b[0]), min(a[1], b[1])
    return (low, high) if low <= high else a


def domains(program: Program) -> dict[Value, Domain]:
    """Each input's domain, traced back from its consumers."""
    depth, found = depths(program), dict[Value, Domain]()
    for node in reversed(program.nodes):
        record = record_of(node.op)
        model, sizes = record.model, record.indexes(node) if record.indexes else {}
        after = Domain()
        for value in node.outputs:
            after &= found.get(value, Domain())
        for at, value in enumerate(node.inputs):
            if isinstance(model, Selection) and at in model.selectors:
                domain = Domain(mask=after.mask and at not in sizes)
            elif isinstance(model, Selection) or node.op == "astype":
                domain = after
            else:  # an index that is computed from it is most likely to be valid if it is 0 or 1
                counts = after.limits != ANYWHERE and node.outputs[0].dtype == value.dtype
                domain = Domain((0, 1) if counts else ANYWHERE, mask=after.mask)
            if isinstance(model, Summation | Composite):
                domain = replace(domain, mask=node.op == "softmax" and depth.get(value, 0) > 0)
            if at in sizes:
                domain &= Domain((-sizes[at], sizes[at] - 1), (0, sizes[at] - 1))
            found[value] = (
                Domain(typical=record.domain.get(at, ANYWHERE)) & domain & found.get(value, Domain())
            )
    own = {value: found.get(value, Domain()) for value in program.inputs}
    return {
        value: replace(domain, mask=domain.mask and value.dtype not in FORMATS)
        for value, domain in own.items()
    }
