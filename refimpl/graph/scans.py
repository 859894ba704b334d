"""Signatures of the running totals along an axis, and of the two reductions that are their last elements."""

from typing import Protocol

from refimpl.errors import Error
from refimpl.graph.dtypes import FLOATS, NUMBERS, DTypes
from refimpl.graph.reductions import reduction
from refimpl.graph.shapes import as_axis
from refimpl.graph.signatures import Operand, op, operand, result
from refimpl.graph.values import Value, described


class Scan(Protocol):
    def __call__(
        self,
        x: Operand,
        axis: int | None = None,
        *,
        exclusive: bool = False,
        reverse: bool = False,
        name: str | None = None,
    ) -> Value: ...


def _scan(op_name: str, allowed: DTypes, description: str) -> Scan:
    def build(
        x: Operand,
        axis: int | None = None,
        *,
        exclusive: bool = False,
        reverse: bool = False,
        name: str | None = None,
    ) -> Value:
        x = operand(allowed, x)
        if axis is None and x.ndim > 1:
            raise Error(f"only a vector may go without an axis, but {described(x)}.")
        modes = {"exclusive": bool(exclusive), "reverse": bool(reverse)}
        axis = as_axis(0 if axis is None else axis, x.ndim)
        return result(op_name, [x], x.shape, x.dtype, name, axis=axis, **modes)

    build.__name__ = build.__qualname__ = op_name
    build.__doc__ = (
        f"{description}\n\n`exclusive` leaves out the element itself. `reverse` runs from the end."
    )
    return op(allowed)(build)


cumulative_sum = _scan("cumulative_sum", NUMBERS, "The running sums, each rounded once. Integers wrap.")
cumulative_prod = _scan("cumulative_prod", NUMBERS, "The running products, each rounded once. Integers wrap.")
cumulative_logsumexp = _scan("cumulative_logsumexp", FLOATS, "The running `logsumexp`.")
prod = reduction("prod", NUMBERS, "The product, rounded once. Integers keep their dtype and wrap.", __name__)
logsumexp = reduction("logsumexp", FLOATS, "log(sum(exp(x))), rounded once. Of nothing: -inf.", __name__)
