"""Depthwise convolutions: a strided one with batch norm and pooling, and a causal one that has a state."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from refimpl import ops

from .. import steps
from ..problem import PLAIN, Numpy, Problem, f32, normal, reported

CHANNELS, TOKENS, TAPS, KEPT = 10, 9, 5, 6


def pooled_operands(rng):
    return (
        normal(rng, x=(2, CHANNELS, 12, 16))
        | {"w": rng.normal(size=(CHANNELS, 1, 3, 3)) / 3}
        | normal(rng, offset=CHANNELS, scale=CHANNELS, bias=CHANNELS, mean=CHANNELS)
        | {"variance": rng.uniform(0.2, 2, CHANNELS)}
    )


def pooled_spec(x, w, offset, scale, bias, mean, variance):
    y = ops.conv(ops.pad(x, [(0, 0), (0, 0), (0, 1), (0, 1)]), w, offset, stride=2, groups=CHANNELS)
    normed = ops.relu(ops.batch_norm(y, scale, bias, mean, variance))
    return ops.avg_pool(normed, 3, stride=2, padding=1, ceil_mode=True, count_include_pad=True), y


def windows(x, before, after):
    padded = np.pad(x, [(0, 0), (0, 0), (before, after), (before, after)])
    return sliding_window_view(padded, (3, 3), (2, 3))[:, :, ::2, ::2]


def average(m, x):
    """One ring of padding counts in the divisor. The last window's overhang beyond it does not."""
    counted = np.pad(
        np.ones_like(x), [(0, 0), (0, 0), (1, 1), (1, 1)], constant_values="padding not counted" not in m
    )
    return windows(x, 1, 2).sum((4, 5)) / (
        9 if "overhang counted" in m else windows(counted, 0, 1).sum((4, 5))
    )


def pooled(m, x, w, *channels):
    offset, scale, bias, mean, variance = (each[:, None, None] for each in channels)
    before = int("uneven padding put in front" in m)
    sums = (windows(x, before, 1 - before) * w[:, None]).sum((4, 5))
    gain = scale / steps.deviation(m, variance)
    if "folded batch norm" not in m:
        normed = (m.store(sums + offset) - mean) * gain + bias
    else:
        shift = 0 if "norm's shift lost in folding" in m else bias - mean * gain
        normed = sums * gain + (offset * (1 if "convolution's bias not scaled" in m else gain) + shift)
    second = normed if "folded though the convolution has another reader" in m else sums + offset
    return average(m, np.maximum(m.store(normed), 0)), second


def causal_operands(rng):
    arrays = normal(
        rng, x=(2, CHANNELS, TOKENS), state=(2, CHANNELS, KEPT), w=(CHANNELS, 1, TAPS), bias=CHANNELS
    )
    return arrays | {"resumes": np.reshape([True, False], (2, 1, 1))}


def causal_spec(x, state, w, bias, resumes):
    past = ops.where(resumes, ops.slice(state, [KEPT - TAPS + 1], [KEPT], axes=[2]), 0.0)
    return ops.swish(ops.conv(ops.concat([past, x], 2), w, bias, groups=CHANNELS))


def causal(m, x, state, w, bias, resumes):
    past = state[..., : TAPS - 1] if "oldest entries of a long state read" in m else state[..., 1 - TAPS :]
    if "a new sequence starts from the stale state" not in m:
        past = np.where(resumes, past, f32(0))
    terms = sliding_window_view(np.concatenate([past, x], 2), TAPS, 2) * w
    if "no code for a fifth tap" in m:
        terms = terms[..., :4]
    return steps.silu(m, m.store(terms.sum(-1) + bias[:, None]))


FOLDED = Numpy("folded batch norm")
PROBLEMS = [
    Problem(
        "depthwise_pool",
        pooled_operands,
        pooled_spec,
        pooled,
        [Numpy("stored steps"), FOLDED],
        [
            reported("convolution's bias not scaled", "Tencent/ncnn/issues/1339", method=FOLDED),
            reported("norm's shift lost in folding", "jiazhihao/TASO/pull/47", method=FOLDED),
            reported(
                "folded though the convolution has another reader", "Tencent/TNN/issues/68", method=FOLDED
            ),
            reported("uneven padding put in front", "microsoft/nnfusion/issues/192"),
            reported("overhang counted", "microsoft/onnxruntime/pull/29629"),
            reported("padding not counted", "onnx/optimizer/pull/108"),
        ],
        constants=("w", "offset", "scale", "bias", "mean", "variance"),
    ),
    Problem(
        "causal_conv",
        causal_operands,
        causal_spec,
        causal,
        [PLAIN, Numpy("stored steps", "exp2")],
        [
            reported("oldest entries of a long state read", "sgl-project/sglang/issues/38622"),
            reported("no code for a fifth tap", "sgl-project/sglang/issues/38622"),
            reported("a new sequence starts from the stale state", "vllm-project/vllm-ascend/pull/10558"),
        ],
    ),
]
