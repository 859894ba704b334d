"""One record for each op: its exact evaluation, its error model, its standard faults and its sample cases."""

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import numpy as np

from refimpl.exact import sums
from refimpl.exact.rounding import FORMATS
from refimpl.graph import Array, DType, Node, Shape
from refimpl.graph.formats import integer_range
from refimpl.ops.faults import Fault
from refimpl.ops.faults.sums import of_sum
from refimpl.ops.models import Model, Summation
from refimpl.registry import Registry

Range: TypeAlias = tuple[float, float]


@dataclass(frozen=True)
class Given:
    """An operand of a sample that is a constant, or that has a dtype of its own."""

    shape: Shape
    dtype: str | None = None
    constant: bool = False


def fixed(*shape: int, dtype: str | None = None) -> Given:
    return Given(shape, dtype, constant=True)


class Case:
    """A sample: its label, operands and attributes. A bare shape is an input of the dtype under test."""

    def __init__(self, label: str, *operands: Shape | Given, only: str | None = None, **attrs: Any) -> None:
        self.label, self.attrs = label, attrs
        self.operands = [each if isinstance(each, Given) else Given(each) for each in operands]
        self.only = only  # the one dtype that this case is for


@dataclass(frozen=True)
class Record:
    """All that the reference and the oracle know of an op.

    `evaluate` and `unspecified` take the operands' arrays and the node's attrs. `unspecified` marks the
    results on which libraries differ and ONNX is silent. `domain` gives, by operand, the values of most
    interest, and `indexes` the length of the axis that an operand indexes.
    """

    name: str
    evaluate: Callable[..., Any]
    model: Model
    cases: Sequence[Case]
    domain: Mapping[int, Range] = field(default_factory=dict)
    indexes: Callable[[Node], Mapping[int, int]] | None = None
    unspecified: Callable[..., Any] | None = None
    traps: bool = False  # on integers, other backends may stop the process at an unspecified case
    # For a scatter, `strays(indices, doubtful, unknown, **attrs)` has a mask of each kind for every operand,
    # and marks the results of which nothing is known.
    strays: Callable[..., Array] | None = None
    faults: Callable[[Node], Sequence[Fault]] | None = None


RECORDS = Registry[str, Record]("record")


def define(name: str, evaluate: Callable[..., Any], model: Model, cases: Sequence[Case], **more: Any) -> None:
    RECORDS.add(name, Record(name, evaluate, model, cases, **more))


def define_sum(name: str, layout: Callable[..., Array], cases: Sequence[Case], **more: Any) -> None:
    """An op that adds terms up. Its layout gives both its evaluation and its error model."""

    def may_wrap(*arrays: Array, **attrs: Any) -> Any:
        if arrays[0].dtype in FORMATS:
            return False
        y, size = (layout(kernel, *arrays, **attrs) for kernel in (sums.estimate, sums.magnitude))
        return beyond((size + np.abs(y)) / 2, arrays[0].dtype)  # the greatest that a partial sum can be

    model, more = Summation(layout, more.pop("selectors", ())), {"unspecified": may_wrap, **more}
    define(
        name,
        functools.partial(layout, sums.exact),
        model,
        cases,
        faults=functools.partial(of_sum, layout),
        **more,
    )


def beyond(y: Array, dtype: DType) -> Array:
    """Where y is outside an integer type, or so near the end of a 64-bit one that floats cannot tell."""
    limits, margin = np.iinfo(dtype), 1 - 2.0**-40
    return np.asarray(~((y >= limits.min * margin - 0.5) & (y <= limits.max * margin + 0.5)))


def extreme(dtype: DType, *, greatest: bool) -> Any:
    """The greatest or the least value of a dtype."""
    if dtype in FORMATS:
        to = FORMATS[dtype]
        most = np.inf if to.has_infinity else to.greatest
        return dtype.type(most if greatest else -most if to.signed else to.least)
    return np.bool_(greatest) if dtype.kind == "b" else dtype.type(integer_range(dtype)[greatest])


def is_nan(x: Array) -> Array:
    """Where x, of any dtype, is NaN."""
    return np.asarray(x != x)
