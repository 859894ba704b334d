"""Worst-case bounds of sorts, `top_k` and `argmax`, whose elements may be in doubt."""

from dataclasses import replace

import numpy as np

from refimpl.graph import Array
from refimpl.graph.allowances import (
    AnyOrder,
    AnyTies,
)
from refimpl.ops.evaluation import evaluate_node
from refimpl.ops.models import Ranking
from refimpl.ops.ordering import order
from refimpl.oracle.bounds import (
    allowances,
    subgradients,
)
from refimpl.oracle.bounds.intervals import Interval
from refimpl.oracle.bounds.steps import Step


def enclose_ranks(step: Step, model: Ranking, x: Interval) -> list[Interval]:
    """An index may stand at any place that its element can take in a sort: a stable one, unless relaxed."""
    results = evaluate_node(step.node, [x.low])
    unstable = step.may("unstable-ties") or step.leaves_open(AnyTies)
    unordered = step.leaves_open(AnyOrder)
    if (x.is_point and not unstable and not unordered) or not results[-1].size:
        return [Interval.of(result) for result in results]
    axis, descending = step.node.attrs["axis"], model.descending(**step.node.attrs)

    def lanes(array: Array) -> Array:
        return np.moveaxis(array if array.ndim == x.low.ndim else np.expand_dims(array, axis), axis, -1)

    def result(array: Array) -> Array:
        return np.moveaxis(array, -1, axis).reshape(results[-1].shape)

    # Sort both ends of every element together. Ties keep the order in which the ends are laid out: element
    # by element for a stable sort, and else all the early ends first, so that equal elements overlap.
    early, late = (x.high, x.low) if descending else (x.low, x.high)
    length = x.low.shape[axis]
    slots = (
        np.arange(2 * length).reshape(2, length) if unstable else np.arange(2 * length).reshape(length, 2).T
    )
    ends = np.stack([lanes(early), lanes(late)], -2 if unstable else -1)
    merged = order(ends.reshape(*ends.shape[:-2], -1), -1, descending)
    position, ended = np.argsort(merged), np.cumsum(merged >= length if unstable else merged & 1, -1)
    first = np.take_along_axis(ended, position[..., slots[0]], -1)
    last = position[..., slots[1]] - np.take_along_axis(ended, position[..., slots[1]], -1)
    indices = lanes(results[-1])
    places = np.arange(indices.shape[-1])
    lost = np.broadcast_to(lanes(x.unknown | (x.low != x.low)).any(-1, keepdims=True), indices.shape)

    def admits(got: Array) -> Array:
        at = np.clip(lanes(got), 0, length - 1)
        fits = (np.take_along_axis(first, at, -1) <= places) & (places <= np.take_along_axis(last, at, -1))
        fits = np.take_along_axis(first, at, -1) < places.size if unordered else fits
        by_index, repeated = np.argsort(at, stable=True), np.zeros(at.shape, bool)
        np.put_along_axis(repeated, by_index[..., 1:], np.diff(np.sort(at)) == 0, -1)
        return result((at == lanes(got)) & ~repeated & (fits | lost))

    movable = np.take_along_axis(first != last, indices, -1)
    values = [
        Interval(low, high).freed(result(lost)).with_either_zero()
        for low, high in zip(results[:-1], evaluate_node(step.node, [x.high]), strict=False)
    ]
    ranks = Interval(results[-1], results[-1], admits=admits).freed(result(lost | movable))
    if step.leaves_open(AnyTies):
        ranks = replace(ranks, history=(subgradients.Places(first, last, lost[..., :1]),))
    if unordered:
        shuffled = [allowances.in_any_order(each, axis, descending) for each in values]
        return [*shuffled, replace(ranks.freed(True), usual=ranks)]
    return [*values, ranks]
