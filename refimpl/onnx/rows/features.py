"""Rows of the classical machine learning ops on numbers: features, n-grams and decision trees."""

import functools
import graphlib
import itertools

import numpy as np

from refimpl.errors import Error, Unsupported
from refimpl.graph import Array, Value, reductions
from refimpl.graph import elementwise as ew
from refimpl.graph import movement as mv
from refimpl.graph.dtypes import INT64
from refimpl.graph.indexing import scatter, scatter_add, take_along_axis
from refimpl.graph.norms import softmax
from refimpl.graph.signatures import as_choice
from refimpl.graph.values import described
from refimpl.onnx.extensions import extends
from refimpl.onnx.rows.elementwise import cast
from refimpl.onnx.tables import imports

_ML = "ai.onnx.ml"
_TESTS = [ew.less_equal, ew.less, ew.greater_equal, ew.greater, ew.equal, ew.not_equal]  # by a node's mode
_MEMBER = len(_TESTS)


@extends(_ML, "ArrayFeatureExtractor")
def _array_feature_extractor(x: Value, y: Value) -> Value:
    return mv.take(mv.expand_dims(x, 0) if x.ndim == 1 else x, mv.reshape(y, y.size), -1)


@extends(_ML, "Binarizer")
def _binarizer(x: Value, *, threshold: float = 0.0) -> Value:
    return ew.astype((x if x.dtype.kind == "f" else cast(x, "float64")) > threshold, x.dtype)


@extends(_ML, "Scaler")
def _scaler(x: Value, *, offset: list[float], scale: list[float]) -> Value:
    wide = "float64" if x.dtype == "float64" else "float32"
    return cast((cast(x, wide) - np.array(offset, wide)) * np.array(scale, wide), "float32")


@imports("TfIdfVectorizer")
def _tf_idf(
    x: Value,
    *,
    mode: str,
    min_gram_length: int,
    max_gram_length: int,
    max_skip_count: int,
    ngram_counts: list[int],
    ngram_indexes: list[int],
    pool_int64s: list[int] | None = None,
    pool_strings: list[str] | None = None,
    weights: list[float] | None = None,
) -> Value:
    """Every n-gram of a row is compared with every one of the pool."""
    if pool_int64s is None or pool_strings:
        raise Unsupported("string ops are out of scope")
    if x.ndim not in (1, 2):
        raise Error(f"it takes a vector or a matrix, but {described(x)}.")
    rows, pool = cast(x if x.ndim == 2 else mv.expand_dims(x, 0), INT64), np.array(pool_int64s, INT64)
    (batch, length), parts = rows.shape, []
    for n, (start, stop) in enumerate(itertools.pairwise([*ngram_counts, len(pool)]), 1):
        if not 0 <= start <= stop <= len(pool) or (stop - start) % n:
            raise Error(f"ngram_counts, {ngram_counts}, does not divide a pool of {len(pool)} into n-grams.")
        grams = pool[start:stop].reshape(-1, n)
        counts = mv.full((batch, len(grams)), 0, INT64)
        steps = range(1, min(max_skip_count + 2, length + 1) if n > 1 else 2)
        for step in steps if min_gram_length <= n <= max_gram_length else ():
            if (places := length - (n - 1) * step) > 0:
                words = (mv.slice(rows, [at * step], [at * step + places], axes=1) for at in range(n))
                same = (ew.equal(mv.expand_dims(word, -1), grams[:, at]) for at, word in enumerate(words))
                counts = counts + reductions.sum(ew.astype(functools.reduce(ew.logical_and, same), INT64), 1)
        parts.append(counts)
    if (
        not ngram_indexes
        or sum(each.shape[1] for each in parts) != len(ngram_indexes)
        or min(ngram_indexes) < 0
    ):
        raise Error("ngram_indexes needs a place in the result for each n-gram of the pool.")
    zeros = mv.full((batch, max(ngram_indexes) + 1), 0, INT64)
    y = scatter_add(zeros, np.array([ngram_indexes], INT64), mv.concat(parts, 1), 1)
    y = ew.astype(y > 0 if as_choice(mode, "mode", ["TF", "IDF", "TFIDF"]) == "IDF" else y, "float32")
    y = y * np.array(weights, "float32") if weights and mode != "TF" else y
    return y if x.ndim == 2 else mv.squeeze(y, 0)


@extends(_ML, "TreeEnsemble", ignoring=["nodes_hitrates"])
def _tree_ensemble(
    x: Value,
    *,
    n_targets: int,
    tree_roots: list[int],
    nodes_featureids: list[int],
    nodes_modes: Array,
    nodes_splits: Array,
    nodes_truenodeids: list[int],
    nodes_trueleafs: list[int],
    nodes_falsenodeids: list[int],
    nodes_falseleafs: list[int],
    leaf_targetids: list[int],
    leaf_weights: Array,
    nodes_missing_value_tracks_true: list[int] | None = None,
    membership_values: Array | None = None,
    aggregate_function: int = 1,
    post_transform: int = 0,
) -> Value:
    """All samples go down all trees together, a level at a time. A leaf is a node that leads to itself."""
    count, leaves = len(nodes_featureids), len(leaf_targetids)
    missing = nodes_missing_value_tracks_true or [0] * count
    ways = (nodes_truenodeids, nodes_trueleafs), (nodes_falsenodeids, nodes_falseleafs)
    lengths = {nodes_modes.size, nodes_splits.size, len(missing), *map(len, itertools.chain(*ways))}
    if (
        x.ndim != 2
        or lengths != {count}
        or leaf_weights.size != leaves
        or nodes_modes.max(initial=0) > _MEMBER
    ):
        raise Error(f"it needs a matrix, and one valid entry for each node and leaf, and {described(x)}.")
    yes, no = (np.array(ids, INT64) + count * np.array(to_leaf, bool) for ids, to_leaf in ways)

    def table(of_nodes: Array, fill: float = 0) -> Array:
        return np.concatenate([of_nodes, np.full((leaves, *of_nodes.shape[1:]), fill, of_nodes.dtype)])

    modes, ends = table(nodes_modes.ravel()), np.arange(count, count + leaves)
    at = mv.broadcast_to(np.array(tree_roots, INT64), (x.shape[0], len(tree_roots)))
    for _ in range(_depth(yes, no, tree_roots)):
        value = take_along_axis(x, mv.take(table(np.array(nodes_featureids, INT64)), at), 1)
        split, mode = mv.take(table(nodes_splits.ravel()), at), mv.take(modes, at)
        holds = ew.isnan(value) & mv.take(table(np.array(missing, bool)), at)
        for kind in np.unique(nodes_modes).tolist():
            if kind == _MEMBER:
                members = mv.take(table(_sets(nodes_modes.ravel(), membership_values), np.nan), at)
                test = reductions.max(ew.equal(mv.expand_dims(value, -1), members), -1)
            else:
                test = _TESTS[kind](value, split)
            holds = holds | (test & ew.equal(mode, kind))
        at = ew.where(holds, *(mv.take(np.concatenate([way, ends]), at) for way in (yes, no)))
    targets, weights = (
        mv.take(each, at - count) for each in (np.array(leaf_targetids, INT64), leaf_weights.ravel())
    )
    y = _aggregated(targets, weights, n_targets, aggregate_function)
    if post_transform not in (0, 1, 2):
        raise Unsupported(f"its post_transform {post_transform} is not supported")
    return softmax(y, 1) if post_transform == 1 else ew.sigmoid(y) if post_transform else y


def _depth(yes: Array, no: Array, roots: list[int]) -> int:
    below = dict(enumerate(zip(yes.tolist(), no.tolist(), strict=True)))
    depths: dict[int, int] = {}
    try:
        for node in graphlib.TopologicalSorter(below).static_order():
            depths[node] = 1 + max(depths[each] for each in below[node]) if node in below else 0
    except graphlib.CycleError:
        raise Error("its nodes form a cycle.") from None
    return max((depths.get(root, 0) for root in roots), default=0)


def _sets(modes: Array, values: Array | None) -> Array:
    """A row for each node, with its members and then NaN. In `values`, a NaN ends each set."""
    nodes = np.flatnonzero(modes == _MEMBER)
    sets = [] if values is None else np.split(values.ravel(), np.flatnonzero(np.isnan(values)) + 1)
    if len(sets) < len(nodes):
        raise Error(f"membership_values needs a set for each of its {len(nodes)} nodes that test for one.")
    rows = np.full((len(modes), max(map(len, sets))), np.nan, sets[0].dtype)
    for node, members in zip(nodes, sets, strict=False):
        rows[node, : len(members)] = members
    return rows


def _aggregated(targets: Value, weights: Value, width: int, function: int) -> Value:
    """A target that no leaf reaches is 0."""
    shape = (targets.shape[0], width)
    if function in (0, 1):
        total = scatter_add(mv.full(shape, 0, weights.dtype), targets, weights, 1)
        return total if function else total / targets.shape[1]
    if function not in (2, 3):
        raise Error(f"aggregate_function must be from 0 to 3, not {function}.")
    idle, reduction = (np.inf, "min") if function == 2 else (-np.inf, "max")
    best = scatter(mv.full(shape, idle, weights.dtype), targets, weights, 1, reduction)
    return ew.where(scatter_add(mv.full(shape, 0, INT64), targets, 1, 1) > 0, best, 0)
