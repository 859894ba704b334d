"""The ops that combine the elements along some axes."""

import functools
import math
from typing import Any

import numpy as np

from refimpl.exact.rounding import FORMATS
from refimpl.exact.sums import Dot, Kernel, in_blocks
from refimpl.graph import Array, Shape
from refimpl.graph.shapes import reduced
from refimpl.ops.faults.elements import of_extremum
from refimpl.ops.models import Selection
from refimpl.ops.records import Case, define, define_sum, extreme, is_nan

CASES = [
    Case("rows", (7, 67), axis=1),
    Case("columns", (17, 67), axis=0),
    Case("all", (3, 5, 17)),
    Case("apart", (3, 5, 4, 7), axis=(0, 2, 3), keepdims=True),
    Case("middle", (2, 17, 7), axis=1, keepdims=True),
    Case("long", (1031,)),
    Case("unit_axis", (7, 1), axis=1),
    Case("no_axes", (7,), axis=()),
    Case("scalar", ()),
    Case("of_nothing", (3, 0), axis=1),
    Case("empty", (0, 7), axis=1),
]


def _sum(kernel: Kernel, x: Array, axis: Shape, keepdims: bool, mean: bool = False) -> Array:
    shape, length = reduced(x.shape, axis, keepdims), math.prod(x.shape[at] for at in axis)
    rows = np.moveaxis(x, axis, range(x.ndim - len(axis), x.ndim)).reshape(math.prod(shape), length)
    return in_blocks(kernel, Dot(rows, count=np.array(length) if mean else None)).reshape(shape)


def extremum(x: Array, axis: Shape, keepdims: bool = False, greatest: bool = True) -> Array:
    """The max or the min. numpy's pick between -0 and +0 depends on the machine: here -0 is the lesser."""
    pick: Any = np.maximum if greatest else np.minimum
    y = np.asarray(pick.reduce(x, axis, keepdims=keepdims, initial=extreme(x.dtype, greatest=not greatest)))
    if x.dtype not in FORMATS or y.all():
        return y
    wins = np.any((x == 0) & (np.signbit(x) != greatest), axis, keepdims=keepdims)
    return np.where(y == 0, np.where(wins == greatest, 0.0, -0.0).astype(x.dtype), y)


define_sum("sum", _sum, CASES)
define_sum("mean", functools.partial(_sum, mean=True), CASES, unspecified=lambda x, **_: x.size == 0)
for _name in ("max", "min"):
    define(
        _name,
        functools.partial(extremum, greatest=_name == "max"),
        Selection(reach=np.any, either_zero=True),
        CASES,
        unspecified=lambda x, axis, keepdims: is_nan(x).any(axis, keepdims=keepdims),
        faults=functools.partial(of_extremum, _name == "max"),
    )
