"""Attention as servers run it: keys in splits that are merged, with biases, sinks, windows and pages."""

import numpy as np

from refimpl import ops

from .. import attention, steps
from ..attention import CAP, KEYS, SCALE, WIDTH
from ..problem import PLAIN, Numpy, Problem, Torch, f32, fixed, normal, reported, scaled

QUERIES, WINDOW, PAGE, PAGES, TABLE = 19, 37, 8, 23, 10
DISTANCE = np.arange(KEYS - QUERIES, KEYS)[:, None] - np.arange(KEYS)  # the queries are the newest tokens
SPLIT = Numpy(tile=16)


def scores_spec(q, k):
    return (q @ ops.permute_dims(k, (0, 1, 3, 2))) * SCALE


def partial_state(m, scores, v):
    """The output of some keys alone, and the logarithm of their weight."""
    top = scores.max(-1, keepdims=True)
    empty = top == -np.inf
    p = np.exp(scores - np.where(empty, 0, top))
    total = np.where(empty, 1, p.sum(-1, keepdims=True))
    weight = (top * SCALE if "a split's maximum scaled twice" in m else top) + np.log(total)
    if "base-2 weights merged in base e" in m:
        weight = weight * steps.LOG2_E
    if "an empty split weighs +inf" in m:
        weight = np.where(empty, np.inf, weight)
    return (p / total) @ v, weight


def merged(m, states):
    if len(states) == 1:
        return states[0]
    (a, log_a), (b, log_b) = merged(m, states[: len(states) // 2]), merged(m, states[len(states) // 2 :])
    top = np.maximum(log_a, log_b)
    empty = (top == -np.inf) & ("two empty splits merge to NaN" not in m)
    share_a, share_b = (np.exp(each - np.where(empty, 0, top)) for each in (log_a, log_b))
    total = np.where(empty, 1, share_a + share_b)
    return a * (share_a / total) + b * (share_b / total), top + np.log(total)


def finished(m, states):
    """A row with no key at all is NaN, as softmax makes it."""
    out, weight = merged(m, states)
    return np.where(weight == -np.inf, np.nan, out), weight


def splits(m, scores, v):
    parts = steps.tiles(scores.shape[-1], m.tile or scores.shape[-1])
    return [partial_state(m, scores[..., part], v[..., part, :]) for part in parts]


def biased_spec(q, k, v, bias):
    scores = scores_spec(q, ops.repeat(k, 2, 1)) + bias
    return ops.softmax(scores) @ ops.repeat(v, 2, 1), ops.logsumexp(scores, -1)


def biased(m, q, k, v, bias):
    heads = np.arange(6) // 2
    if "bias's batch axis broadcast over key heads" in m:
        bias = bias.swapaxes(0, 1)[:, heads]
    if "query head divided by the count of key heads" in m:
        heads = heads * 2 // 3
    products = q @ k[:, heads].mT
    scores = (products + bias) * SCALE if "bias scaled with the scores" in m else products * SCALE + bias
    out, weight = finished(m, splits(m, scores, v[:, heads]))
    return out, weight[..., 0] * (steps.LOG2_E if "log-sum-exp returned in base 2" in m else 1)


def biased_torch(q, k, v, bias):
    scores = q @ k.repeat_interleave(2, 1).mT * SCALE + bias
    return scores.softmax(-1) @ v.repeat_interleave(2, 1), scores.logsumexp(-1)


def local_spec(q, k, v, sinks, slopes):
    scores = scores_spec(q, k) - slopes * ops.astype(np.int32(DISTANCE), q.dtype)
    scores = ops.where((DISTANCE >= 0) & (DISTANCE < WINDOW), scores, -np.inf)
    p = ops.softmax(ops.concat([scores, ops.broadcast_to(sinks, (1, 2, QUERIES, 1))], 3))
    return ops.slice(p, [0], [KEYS], axes=[3]) @ v


def local(m, q, k, v, sinks, slopes):
    distance = DISTANCE - (KEYS - QUERIES) * ("causal mask aligned top left" in m)
    keep = (distance >= 0) & (distance < (KEYS if "window not passed on" in m else WINDOW))
    if "window reaches ahead too" in m:
        keep = abs(distance) < WINDOW
    if "no mask on tiles before the diagonal" in m:
        first, diagonal = (np.flatnonzero(keep[0])[i] // m.tile * m.tile for i in (0, -1))
        keep[:, first:diagonal] = True
    penalty = slopes * f32(-DISTANCE if "ALiBi distance reversed" in m else DISTANCE)
    states = splits(m, np.where(keep, q @ k.mT * SCALE - penalty, -np.inf), v)
    sink = f32(0), sinks * (SCALE if "sink scaled like a score" in m else 1)
    if "an empty first split counts the sink again" in m:
        out, weight = states[0]
        states[0] = out, np.where(weight == -np.inf, sinks, weight)
    return finished(m, [sink, *states])[0]


def capped(m, q, k, v):
    scores = np.tanh(q @ k.mT * SCALE / CAP) * CAP
    if "a tile's padding is capped to a finite score" in m:
        scores = np.pad(scores, [(0, 0)] * 3 + [(0, -KEYS % m.tile)], constant_values=-CAP)
        v = np.pad(v, [(0, 0), (0, 0), (0, -KEYS % m.tile), (0, 0)])
    return finished(m, splits(m, scores, v))[0]


def paged_operands(rng):
    return normal(rng, q=(2, 1, 4, WIDTH), k=(PAGES, PAGE, WIDTH), v=(PAGES, PAGE, WIDTH)) | {
        "table": np.int32(rng.permutation(PAGES)[: 2 * TABLE].reshape(2, TABLE)),
        "length": np.int32([75, 30]).reshape(2, 1, 1, 1),
    }


def paged_spec(q, k, v, table, length):
    k, v = (ops.reshape(ops.take(pool, table), (2, 1, TABLE * PAGE, WIDTH)) for pool in (k, v))
    keep = ops.less(np.arange(TABLE * PAGE, dtype=np.int32), length)
    return attention.spec(q, k, ops.where(ops.permute_dims(keep, (0, 1, 3, 2)), v, 0.0), keep)


def paged(m, q, k, v, table, length):
    if "pool taken to be as long as the tables" in m:
        k, v = (np.where(np.arange(PAGES)[:, None, None] < table.size, pool, 0) for pool in (k, v))
    k, v = (pool[table].reshape(2, 1, -1, WIDTH) for pool in (k, v))
    slots = np.arange(TABLE * PAGE)
    loaded = length + -length % PAGE if "stale values in the last page are multiplied by 0" in m else length
    scores = np.where(slots < length, q @ k.mT * SCALE, -np.inf)
    return finished(m, splits(m, scores, np.where(slots[:, None] < loaded, v, 0)))[0]


def stale_slots(arrays):
    return {"length": 5, "v": np.where(np.arange(PAGE)[:, None] < 5, arrays["v"], np.nan)}


PROBLEMS = [
    Problem(
        "biased_attention",
        lambda rng: normal(
            rng, q=(3, 6, 5, WIDTH), k=(3, 3, KEYS, WIDTH), v=(3, 3, KEYS, WIDTH), bias=(3, 1, 5, KEYS)
        ),
        biased_spec,
        biased,
        [SPLIT, Torch("eager", biased_torch)],
        [
            reported("bias scaled with the scores", "tenstorrent/tt-metal/pull/42891"),
            reported("bias's batch axis broadcast over key heads", "ml-explore/mlx-lm/pull/1903"),
            reported("query head divided by the count of key heads", "PSAL-POSTECH/ONNXim/pull/34"),
            reported("log-sum-exp returned in base 2", "lightseekorg/tokenspeed/pull/571"),
            reported("base-2 weights merged in base e", "vllm-project/vllm/pull/28840", method=SPLIT),
            reported(
                "a split's maximum scaled twice", "HKUSTDial/flash-sparse-attention/pull/106", method=SPLIT
            ),
        ],
    ),
    Problem(
        "sink_attention",
        lambda rng: (
            attention.operands(rng, queries=QUERIES)
            | normal(rng, sinks=(2, 1, 1))
            | {"slopes": np.reshape([2.0**-4, 2.0**-8], (2, 1, 1))}
        ),
        local_spec,
        local,
        [PLAIN, SPLIT],
        [
            reported("causal mask aligned top left", "NVIDIA/cutlass/issues/2336"),
            reported("window not passed on", "EricLBuehler/mistral.rs/issues/2094"),
            reported("window reaches ahead too", "ModelTC/LightLLM/pull/1311"),
            reported("no mask on tiles before the diagonal", "ROCm/aiter/issues/5741", method=SPLIT),
            reported("ALiBi distance reversed", "meta-pytorch/attention-gym/pull/86"),
            reported("sink scaled like a score", "ROCm/rocm-libraries/pull/12229", method=SPLIT),
            reported(
                "an empty first split counts the sink again", "ROCm/rocm-libraries/pull/12229", method=SPLIT
            ),
        ],
        [fixed(sinks=4)],
        constants=("slopes",),
    ),
    Problem(
        "capped_attention",
        attention.operands,
        lambda q, k, v: attention.spec(q, k, v, cap=CAP),
        capped,
        [Numpy(tile=64), Torch("eager", lambda q, k, v: attention.eager(q, k, v, cap=CAP))],
        [
            reported(
                "a tile's padding is capped to a finite score",
                "ggml-org/llama.cpp/pull/29034",
                method=Numpy(tile=64),
            )
        ],
        [fixed(q=8, k=-8)],
    ),
    Problem(
        "paged_decode",
        paged_operands,
        paged_spec,
        paged,
        [PLAIN, SPLIT],
        [
            reported("stale values in the last page are multiplied by 0", "vllm-project/vllm/pull/936"),
            reported("pool taken to be as long as the tables", "NVIDIA/cutlass/pull/2221"),
            reported("an empty split weighs +inf", "Dao-AILab/flash-attention/pull/978", method=SPLIT),
            reported("two empty splits merge to NaN", "flashinfer-ai/flashinfer/issues/4051", method=SPLIT),
        ],
        [stale_slots, fixed(table=PAGES - 1), scaled(q=3)],
        ranges={"table": (0, PAGES - 1), "length": (1, TABLE * PAGE)},
    ),
]
