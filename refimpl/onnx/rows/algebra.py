"""Rows of Einsum and Det."""

from refimpl.errors import Error, Unsupported
from refimpl.graph import Value, ordering, reductions
from refimpl.graph import elementwise as ew
from refimpl.graph import movement as mv
from refimpl.graph.allowances import EitherZero
from refimpl.graph.einsum import einsum
from refimpl.graph.values import allow, described
from refimpl.onnx.rows.constants import counting
from refimpl.onnx.rows.elementwise import cast
from refimpl.onnx.tables import imports

MAX_DET_ROWS = 256


@imports("Einsum")
def _einsum(*operands: Value, equation: str) -> Value:
    return allow(einsum(equation, *operands), EitherZero())  # a lone term may be added to 0


@imports("Det")
def _det(x: Value) -> Value:
    """Gaussian elimination in float64, unrolled, with the greatest element of each column as its pivot."""
    if x.ndim < 2 or x.shape[-1] != x.shape[-2]:
        raise Error(f"it takes square matrices, but {described(x)}.")
    if x.shape[-1] > MAX_DET_ROWS:
        raise Unsupported(f"its {x.shape[-1]} rows are past the limit of {MAX_DET_ROWS}")

    def first_and_rest(y: Value, axis: int) -> tuple[Value, Value]:
        return mv.slice(y, [0], [1], axes=axis), mv.slice(y, [1], [None], axes=axis)

    rest, product = cast(x, "float64"), mv.full((*x.shape[:-2], 1, 1), 1, "float64")
    for size in range(x.shape[-1], 0, -1):
        best = ordering.argmax(abs(first_and_rest(rest, -1)[0]), -2, keepdims=True)
        chosen = ew.equal(mv.expand_dims(counting(size), 1), best)
        pivot, row = first_and_rest(reductions.sum(ew.where(chosen, rest, 0), -2, keepdims=True), -1)
        swapped = ew.where(chosen, first_and_rest(rest, -2)[0], rest)
        column, rest = first_and_rest(first_and_rest(swapped, -2)[1], -1)
        rest = rest - column / ew.where(ew.equal(pivot, 0), 1, pivot) * row
        product = product * ew.where(best > 0, -pivot, pivot)
    return cast(mv.reshape(product, x.shape[:-2]), x.dtype)
