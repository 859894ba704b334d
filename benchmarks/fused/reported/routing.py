"""A mixture of experts' router: sigmoid scores, chosen with a bias from the best groups, as dense weights."""

import numpy as np

from refimpl import ops

from .. import steps
from ..problem import PLAIN, Problem, f32, normal, reported, shifted

TOKENS, GROUPS, GROUP, BEST_GROUPS, BEST = 9, 4, 6, 2, 3
EXPERTS = GROUPS * GROUP


def among_best(x, count):
    _, indices = ops.top_k(x, count)
    return ops.greater(ops.sum(ops.one_hot(indices, x.shape[-1]), 1), 0.0)


def spec(logits, bias):
    scores = ops.sigmoid(ops.astype(logits, "float32"))
    ranks = scores + ops.astype(bias, "float32")
    groups = among_best(ops.max(ops.reshape(ranks, (TOKENS, GROUPS, GROUP)), -1), BEST_GROUPS)
    chosen = among_best(ops.where(ops.repeat(groups, GROUP, 1), ranks, -np.inf), BEST)
    return ops.astype(ops.where(chosen, scores, 0.0), logits.dtype)


def times_picked(m, ranks, count):
    """Takes the best of each row, `count` times over."""
    ranks, picks, rows = ranks.copy(), np.zeros_like(ranks), np.arange(len(ranks))
    for _ in range(count):
        best = ranks.argmax(-1)
        taken = (picks[rows, best] > 0) & (ranks[rows, best] == -np.inf)
        best = np.where(taken, picks.argmin(-1), best)  # only -inf is left
        if "search starts from -1" in m:
            best = np.where(ranks.max(-1) > -1, best, 0)
        picks[rows, best] += 1
        ranks[rows, best] = -1 if "a picked expert is marked with -1" in m else -np.inf
    return picks


def route(m, logits, bias):
    scores = steps.sigmoid(m, logits)
    ranks = scores + bias
    groups = times_picked((), ranks.reshape(TOKENS, GROUPS, GROUP).max(-1), BEST_GROUPS)
    excluded = f32(0 if "excluded groups score 0" in m else -np.inf)
    picks = times_picked(m, np.where(np.repeat(groups, GROUP, 1), ranks, excluded), BEST)
    if "softmax weights for sigmoid" in m:
        scores = steps.softmax(m, logits)
    values = ranks if "weights keep the bias" in m else logits if "raw logits as weights" in m else scores
    y = np.where(picks, picks * values, 0)
    return y / y.sum(-1, keepdims=True) if "always renormalised" in m else y


PROBLEMS = [
    Problem(
        "expert_routing",
        lambda rng: normal(rng, logits=(TOKENS, EXPERTS)) | {"bias": rng.normal(0, 0.1, EXPERTS)},
        spec,
        route,
        [PLAIN],
        [
            reported("weights keep the bias", "MetaX-MACA/vLLM-metax/issues/270"),
            reported("softmax weights for sigmoid", "MetaX-MACA/vLLM-metax/issues/270"),
            reported("raw logits as weights", "sgl-project/sglang/pull/35160"),
            reported("always renormalised", "flashinfer-ai/flashinfer/pull/2889"),
            reported("excluded groups score 0", "sgl-project/sglang/pull/3705"),
            reported("search starts from -1", "vllm-project/vllm/pull/31478"),
            reported("a picked expert is marked with -1", "vllm-project/vllm/pull/42605"),
        ],
        [shifted(bias=-3)],
    )
]
