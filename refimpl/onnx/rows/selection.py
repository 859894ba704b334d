"""Rows of the ops that give as many results as their operands' values say."""

import math

from refimpl.errors import Error
from refimpl.graph import Value, reductions
from refimpl.graph import elementwise as ew
from refimpl.graph import movement as mv
from refimpl.graph.allowances import EitherZero, Limit
from refimpl.graph.dtypes import BOOL, FLOATS, INT64
from refimpl.graph.indexing import scatter, scatter_add, take_along_axis
from refimpl.graph.ordering import argsort
from refimpl.graph.scans import cumulative_sum
from refimpl.graph.shapes import as_axis
from refimpl.graph.values import allow, described
from refimpl.onnx.folding import Folder
from refimpl.onnx.tables import imports


def positions(mask: Value, fold: Folder, what: str) -> Value:
    """Where the true elements lie in the flattened mask.

    Number k, counting from 0, comes after as many elements as have a running count of k or less.
    """
    ones = ew.astype(mv.reshape(mask, mask.size), INT64)
    count = fold.size(reductions.sum(ones), what)
    if not count:
        return mv.full(0, 0, INT64)
    tally = scatter_add(mv.full(count + 1, 0, INT64), ew.minimum(cumulative_sum(ones, 0), count), 1)
    return ew.minimum(cumulative_sum(mv.slice(tally, [0], [count]), 0), mask.size - 1)


def coordinates(flat: Value, shape: tuple[int, ...]) -> list[Value]:
    """Of row-major positions, along each axis."""
    strides = [max(math.prod(shape[axis + 1 :]), 1) for axis in range(len(shape))]
    rows = [flat / stride if stride > 1 else flat for stride in strides]
    return [
        row % max(size, 1) if axis else row for axis, (row, size) in enumerate(zip(rows, shape, strict=True))
    ]


@imports("NonZero")
def _non_zero(x: Value, *, fold: Folder) -> Value:
    mask = x if x.dtype == BOOL else ew.not_equal(x, 0)
    flat = positions(mask, fold, "the number of non-zero elements")
    rows = [mv.expand_dims(row, 0) for row in coordinates(flat, x.shape)]
    return mv.concat(rows) if rows else mv.full((0, flat.size), 0, INT64)


@imports("Compress")
def _compress(x: Value, condition: Value, *, axis: int | None = None, fold: Folder) -> Value:
    if condition.ndim != 1 or condition.dtype != BOOL:
        raise Error(f"its condition must be a vector of bool, but {described(condition)}.")
    picked = positions(condition, fold, "the number of slices that it keeps")
    return mv.take(mv.reshape(x, x.size), picked) if axis is None else mv.take(x, picked, axis)


def _ranks(columns: Value) -> Value:
    """For each element of a matrix, how many distinct values in its column are less. NaNs are one value."""
    order = argsort(columns, 0)
    ranked = take_along_axis(columns, order, 0)
    before, after = mv.slice(ranked, [0], [-1]), mv.slice(ranked, [1], [None])
    steps = ew.not_equal(before, after)
    if columns.dtype in FLOATS:
        steps = steps & ~ew.isnan(before)
    zeros = mv.full((1, columns.shape[1]), 0, INT64)
    counted = cumulative_sum(mv.concat([zeros, ew.astype(steps, INT64)]), 0)
    return scatter(mv.full(columns.shape, 0, INT64), order, counted, 0)


def _row_ranks(rows: Value) -> Value:
    """The same for whole rows, in lexical order. Each round joins the ranks of neighbouring columns."""
    count = rows.shape[0]
    if not rows.size:
        return mv.full(count, 0, INT64)
    ranks = _ranks(rows)
    while (width := ranks.shape[1]) > 1:
        if width % 2:
            ranks = mv.concat([ranks, mv.full((count, 1), 0, INT64)], 1)
        left, right = (mv.slice(ranks, [start], [None], 2, axes=1) for start in (0, 1))
        ranks = _ranks(left * count + right)
    return mv.reshape(ranks, count)


@imports("Unique")
def _unique(x: Value, *, axis: int | None = None, sorted: int, fold: Folder) -> list[Value]:
    x, axis = (mv.reshape(x, x.size), 0) if axis is None else (x, as_axis(axis, x.ndim))
    length, others = x.shape[axis], [at for at in range(x.ndim) if at != axis]
    keys = ew.astype(x, "uint8") if x.dtype == BOOL else x
    if x.dtype in FLOATS:  # ONNX does not say what becomes of NaN
        keys = allow(mv.identity(x), Limit(math.inf))
    width = math.prod(x.shape[at] for at in others)
    groups = _row_ranks(mv.reshape(mv.permute_dims(keys, [axis, *others]), (length, width)))
    count = fold.size(reductions.max(groups) + 1, "the number of distinct values") if length else 0
    groups = ew.minimum(groups, count - 1)
    first = scatter(mv.full(count, length - 1, INT64), groups, mv.arange(length), 0, "min")
    counts = scatter_add(mv.full(count, 0, INT64), groups, 1)
    if not sorted:
        order = argsort(first)
        first, counts, groups = mv.take(first, order), mv.take(counts, order), mv.take(argsort(order), groups)
    y = mv.take(x, first, axis)
    return [allow(y, EitherZero()) if x.dtype in FLOATS else y, first, groups, counts]
