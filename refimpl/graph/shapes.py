"""Checks and rules for shapes and axes, shared by the op signatures."""

import math
import operator
from collections.abc import Iterable
from typing import Any, TypeAlias

from refimpl.errors import Error, TooLarge
from refimpl.graph.budget import keep
from refimpl.graph.dtypes import Shape

Ints: TypeAlias = int | Iterable[int]
Ends: TypeAlias = int | Iterable[int | None] | None

MAX_RANK = 16
MAX_ELEMENTS = 2**59  # the size in bytes of any tensor fits an int64
MAX_TABLE = 2**24  # elements of a tensor that is computed while the graph is built


def as_int(given: Any, what: str, least: int | None = None) -> int:
    try:
        number = operator.index(given)
    except TypeError:
        raise Error(f"{what} must be an integer, not {given!r}.") from None
    if least is not None and number < least:
        raise Error(f"{what} must be at least {least}, not {number}.")
    return number


def as_ints(given: Ints, what: str, least: int | None = None, count: int | None = None) -> Shape:
    """A tuple of integers. A lone integer is repeated `count` times."""
    if isinstance(given, Iterable) and getattr(given, "ndim", 1) != 0:
        numbers = tuple(as_int(each, f"each entry of {what}", least) for each in given)
    else:
        numbers = (as_int(given, what, least),) * (1 if count is None else count)
    if count is not None and len(numbers) != count:
        raise Error(f"{what} needs {count} entries, but {list(numbers)} has {len(numbers)}.")
    return numbers


def as_ends(given: Ends) -> list[int | None]:
    """The starts or the stops of a slice. A lone one is for one axis."""
    ends = given if isinstance(given, Iterable) and getattr(given, "ndim", 1) != 0 else [given]
    return [None if end is None else as_int(end, "each start and stop") for end in ends]


def as_shape(given: Ints) -> Shape:
    shape = as_ints(given, "the shape", least=0)
    if len(shape) > MAX_RANK:
        raise Error(f"rank {len(shape)} is past the limit of {MAX_RANK}.")
    if math.prod(size or 1 for size in shape) > MAX_ELEMENTS:
        raise Error(f"shape {list(shape)} is past the limit of 2^59 elements.")
    return shape


def check_table(elements: float) -> None:
    """Comes before a tensor is computed while the graph is built."""
    if elements > MAX_TABLE:
        raise TooLarge(f"it needs {elements} elements computed ahead of the run, past the limit of 2^24")
    keep(8 * math.ceil(max(elements, 0)))


def as_axis(given: int, rank: int) -> int:
    axis = as_int(given, "axis")
    if not -rank <= axis < rank:
        legal = f"Use {-rank} to {rank - 1}." if rank else "A scalar has no axes."
        raise Error(f"axis {axis} is out of range for rank {rank}. {legal}")
    return axis % rank


def as_axes(given: Ints, rank: int) -> Shape:
    """Distinct, non-negative axes, in the order given."""
    axes = tuple(as_axis(axis, rank) for axis in as_ints(given, "the axes"))
    if len(set(axes)) != len(axes):
        raise Error(f"axes {list(axes)} name an axis twice.")
    return axes


def broadcast(*shapes: Shape) -> Shape | None:
    """The shape that numpy's rule gives, or None if there is none."""
    rank = max(map(len, shapes))
    result = []
    for sizes in zip(*((1,) * (rank - len(shape)) + shape for shape in shapes), strict=True):
        others = set(sizes) - {1}
        if len(others) > 1:
            return None
        result.append(others.pop() if others else 1)
    return tuple(result)


def reduced(shape: Shape, axes: Shape, keepdims: bool) -> Shape:
    return tuple(1 if at in axes else size for at, size in enumerate(shape) if keepdims or at not in axes)


def resized(shape: Shape, axis: int, size: int) -> Shape:
    return (*shape[:axis], size, *shape[axis + 1 :])
