"""`NonMaxSuppression`, as a loop in which every class of every batch picks its next box."""

import math

from refimpl.errors import Error
from refimpl.graph import Value, reductions
from refimpl.graph import elementwise as ew
from refimpl.graph import movement as mv
from refimpl.graph.allowances import Limit
from refimpl.graph.control import loop
from refimpl.graph.dtypes import INT64
from refimpl.graph.indexing import take_along_axis
from refimpl.graph.ordering import argmax, argsort
from refimpl.graph.values import allow, described
from refimpl.onnx.folding import Folder
from refimpl.onnx.rows.selection import coordinates, positions
from refimpl.onnx.tables import imports

_LONGEST = 2.0**62  # a coordinate beyond this may make an area overflow, and ONNX does not say what then


def _number(given: Value, what: str) -> Value:
    if given.size != 1:
        raise Error(f"its {what} must be one number, but {described(given)}.")
    return mv.reshape(given, ())


def _edges(boxes: Value, centred: bool) -> list[Value]:
    """The low and the high edge along one axis, and then along the other."""
    a, b, c, d = (
        mv.reshape(mv.slice(boxes, [at], [at + 1], axes=2), (boxes.shape[0], 1, -1)) for at in range(4)
    )
    if centred:
        return [a - c / 2, a + c / 2, b - d / 2, b + d / 2]
    return [ew.minimum(a, c), ew.maximum(a, c), ew.minimum(b, d), ew.maximum(b, d)]


def _kept(edges: list[Value], candidates: Value, most: Value, threshold: Value | float) -> Value:
    """Which boxes stay. They come in the order of their scores, so the best that is left is the first."""
    places = mv.arange(candidates.shape[2])
    area = (edges[1] - edges[0]) * (edges[3] - edges[2])

    def step(left: Value, kept: Value) -> tuple[Value, Value]:
        best = argmax(ew.astype(left, "uint8"), 2, keepdims=True)
        *own, own_area = (take_along_axis(each, best, 2) for each in (*edges, area))
        height, width = (
            ew.minimum(edges[at + 1], own[at + 1]) - ew.maximum(edges[at], own[at]) for at in (0, 2)
        )
        shared = ew.maximum(height, 0) * ew.maximum(width, 0)
        overlaps = (shared > 0) & (shared / ew.where(shared > 0, own_area + area - shared, 1) > threshold)
        picked = ew.equal(places, best) & left
        return left & ~picked & ~overlaps, kept | picked

    initial = candidates, mv.full(candidates.shape, False, "bool")
    return loop(step, initial, trips=places.size, count=most, condition=lambda left, _: reductions.max(left))[
        1
    ]


@imports("NonMaxSuppression")
def _non_max_suppression(
    boxes: Value,
    scores: Value,
    most: Value | None = None,
    iou_threshold: Value | None = None,
    score_threshold: Value | None = None,
    *,
    center_point_box: int,
    fold: Folder,
) -> Value:
    """A box needs a score above the threshold, as in ONNX's reference and ONNX Runtime."""
    if scores.ndim != 3 or boxes.shape != (scores.shape[0], scores.shape[2], 4):
        raise Error(
            f"it takes boxes [batch, n, 4] and scores [batch, classes, n], but {described(boxes)} "
            f"and {described(scores)}."
        )
    if most is None or not scores.size:
        return mv.full((0, 3), 0, INT64)
    scores = allow(mv.identity(scores), Limit(math.inf))
    order = argsort(scores, 2, descending=True)
    edges = _edges(allow(mv.identity(boxes), Limit(_LONGEST)), bool(center_point_box))
    candidates = mv.full(scores.shape, True, "bool")
    if score_threshold is not None:
        candidates = take_along_axis(scores, order, 2) > _number(score_threshold, "score_threshold")
    kept = _kept(
        [take_along_axis(each, order, 2) for each in edges],
        candidates,
        _number(most, "max_output_boxes_per_class"),
        0.0 if iou_threshold is None else _number(iou_threshold, "iou_threshold"),
    )
    flat = positions(kept, fold, "the number of boxes that it keeps")
    columns = [*coordinates(flat, scores.shape)[:2], mv.take(mv.reshape(order, order.size), flat)]
    return mv.concat([mv.expand_dims(each, 1) for each in columns], 1)
