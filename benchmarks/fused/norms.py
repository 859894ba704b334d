"""Norms with their neighbours: add, RMS norm and product; group norm and SiLU; embeddings and layer norm."""

import jax
import numpy as np
from torch.nn import functional

from refimpl import ops

from . import state, steps
from .problem import (
    F16,
    F32,
    ONNX_RUNTIME,
    OUR_C,
    Fault,
    Jax,
    Numpy,
    Problem,
    Torch,
    f32,
    faults,
    fixed,
    normal,
    scaled,
    shifted,
    weights,
)

WIDTH, GROUPS, WORDS, PLACES = 136, 3, 300, 160


def add_rms_spec(x, residual, scale, w):
    total = x + residual
    return total, ops.rms_norm(total, scale) @ w


def add_rms(m, x, residual, scale, w):
    total = m.store(x + residual)
    rms = steps.root_mean_square(m, x if "statistics before the residual" in m else total)
    if "scale is 1 + weight" in m:
        scale = 1 + scale
    if "scale index wraps at 128" in m:
        scale = scale[np.arange(WIDTH) % 128]
    if "division after the product" in m:
        y = steps.product(m, total * scale, w) / rms
    else:
        y = steps.product(m, m.store(m.store(steps.divide(m, total, rms)) * scale), w)
    return x if "residual stream not updated" in m else total, y


def add_rms_torch(x, residual, scale, w):
    total = x + residual
    return total, functional.rms_norm(total, (WIDTH,), scale, steps.EPSILON) @ w


def add_rms_jax(x, residual, scale, w):
    total = x + residual
    wide = total.astype(f32)
    normed = wide * jax.lax.rsqrt((wide * wide).mean(-1, keepdims=True) + steps.EPSILON)
    return total, (normed.astype(x.dtype) * scale) @ w


def group_silu(m, x, scale, bias):
    lanes = x.reshape(len(x), x.shape[1] if "statistics of each channel" in m else GROUPS, -1)
    mean, variance = steps.moments(m, lanes[:1] if "statistics of the first sample" in m else lanes)
    mean, gain = (
        np.broadcast_to(s, lanes.shape).reshape(x.shape) for s in (mean, 1 / steps.deviation(m, variance))
    )
    if "one scale for each group" in m:
        scale = np.repeat(scale[:: len(scale) // GROUPS], len(scale) // GROUPS)
    gain, bias = gain * scale[:, None, None], bias[:, None, None]
    y = x * gain + (bias - mean * gain) if "mean folded into the bias" in m else (x - mean) * gain + bias
    return steps.silu(m, m.store(y))


def embedding_operands(rng):
    indices = {
        "ids": rng.integers(WORDS, size=(2, 11), dtype=np.int32),
        "places": np.arange(11, dtype=np.int32),
    }
    tables = {name: 0.02 * x for name, x in normal(rng, words=(WORDS, 72), positions=(PLACES, 72)).items()}
    return indices | tables | normal(rng, scale=72, bias=72)


def embedding_spec(ids, places, words, positions, scale, bias):
    return ops.layer_norm(ops.take(words, ids) + ops.take(positions, places), scale, bias)


def embedding(m, ids, places, words, positions, scale, bias):
    if "ids in 8 bits" in m:
        ids = ids.astype(np.uint8)
    if "last word out of reach" in m:
        ids = np.minimum(ids, WORDS - 2)
    if "positions assumed to count from 0" in m:
        places = np.arange(len(places))
    if "positions clamped at 127" in m:
        places = np.minimum(places, 127)
    found = words[ids] * (ids != 0)[..., None] if "word 0 taken for padding" in m else words[ids]
    return steps.layer_norm(m, m.store(found + positions[places]), scale, bias)


def embedding_torch(ids, places, words, positions, scale, bias):
    total = functional.embedding(ids, words) + functional.embedding(places, positions)
    return functional.layer_norm(total, scale.shape, scale, bias)


PROBLEMS = [
    Problem(
        "add_rms_product",
        lambda rng: normal(rng, x=(7, WIDTH), residual=(7, WIDTH), scale=WIDTH) | weights(rng, w=(WIDTH, 41)),
        add_rms_spec,
        add_rms,
        [
            Numpy("division after the product"),
            Numpy("reciprocal", "stored steps"),
            Torch("rms_norm", add_rms_torch),
            Jax("rsqrt", add_rms_jax),
        ],
        [
            *faults("statistics before the residual", "residual stream not updated", "scale is 1 + weight"),
            *faults(
                "scale index wraps at 128", "last element not in the squares", "mean over the padded length"
            ),
            *faults("epsilon of 1e-6", "epsilon as a floor", "squares in float16"),
        ],
        [scaled(x=2e-3, residual=2e-3), scaled(x=300), shifted(x=30 * (np.arange(WIDTH) == WIDTH - 1))],
    ),
    Problem(
        "group_norm_silu",
        lambda rng: normal(rng, x=(2, 12, 7, 9), scale=12, bias=12),
        lambda x, scale, bias: ops.swish(ops.group_norm(x, scale, bias, groups=GROUPS)),
        group_silu,
        [
            Numpy("merged moments", "exp2"),
            Numpy("mean folded into the bias"),
            Torch(
                "group_norm and silu", lambda x, g, b: functional.silu(functional.group_norm(x, GROUPS, g, b))
            ),
            ONNX_RUNTIME,
        ],
        [
            *faults(
                "statistics of each channel", "statistics of the first sample", "one scale for each group"
            ),
            *faults(
                "tiles' variances averaged", "sigmoid's argument clamped at ±5", "mean stored in 16 bits"
            ),
            Fault("one-pass variance", F32 + F16),
            state.SHARED_RESULT,
        ],
        [shifted(x=100), shifted(x=1000), shifted(bias=-10), shifted(x=3 * np.arange(12)[:, None, None])],
    ),
    Problem(
        "embedding_layer_norm",
        embedding_operands,
        embedding_spec,
        embedding,
        [
            Numpy("Welford", "reciprocal"),
            Torch("embedding and layer_norm", embedding_torch),
            ONNX_RUNTIME,
            OUR_C,
        ],
        [
            *faults("ids in 8 bits", "last word out of reach", "word 0 taken for padding"),
            *faults("positions assumed to count from 0", "positions clamped at 127"),
            Fault("no epsilon", F32 + F16),
        ],
        [fixed(ids=0), fixed(ids=WORDS - 1, places=PLACES - 1)],
        constants=("words", "positions", "scale", "bias"),
        ranges={"ids": (0, WORDS - 1), "places": (0, PLACES - 1)},
    ),
]
