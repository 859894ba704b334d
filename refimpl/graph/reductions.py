"""Signatures of the ops that combine the elements along some axes."""

from refimpl.graph.derivatives import Backward, Gradients, gradient, in_lanes, shaped, to_extreme
from refimpl.graph.dtypes import FLOATS, NUMBERS, ORDINARY, Shape
from refimpl.graph.shapes import Ints, as_axes, reduced
from refimpl.graph.signatures import Instance, Operand, Template, operand, result
from refimpl.graph.values import Value


@Template
def reduction(
    of: Instance, x: Operand, axis: Ints | None = None, *, keepdims: bool = False, name: str | None = None
) -> Value:
    """`axis` is one axis or several, and None means all of them."""
    x = operand(of.dtypes, x)
    axes = tuple(sorted(as_axes(range(x.ndim) if axis is None else axis, x.ndim)))
    shape = reduced(x.shape, axes, keepdims)
    return result(of.name, [x], shape, x.dtype, name, axis=axes, keepdims=bool(keepdims))


sum = reduction("sum", NUMBERS, "The sum, rounded once. Integers keep their dtype and wrap.")
mean = reduction("mean", FLOATS, "The mean, rounded once. That of nothing is NaN.")
max = reduction("max", ORDINARY, "The greatest element, or NaN if there is one. Of nothing: the least value.")
min = reduction("min", ORDINARY, "The least element, or NaN if there is one. Of nothing: the greatest value.")


# Gradients.


@gradient("sum")
def _sum_gradient(back: Backward, x: Value, axis: Shape, keepdims: bool) -> Gradients:
    return shaped(back.g, reduced(x.shape, axis, keepdims=True))


@gradient("mean", widened=True)
def _mean_gradient(back: Backward, x: Value, axis: Shape, keepdims: bool) -> Gradients:
    share = back.doubted(back.g / (x.size // back.g.size), 2)
    return shaped(share, reduced(x.shape, axis, keepdims=True))


@gradient("max", "min")
def _extremum_gradient(back: Backward, x: Value, axis: Shape, keepdims: bool) -> Gradients:
    return in_lanes(x, axis, lambda lanes: to_extreme(back.g, lanes, greatest=back.node.op == "max"))
