"""The backward passes of layer norm and of an RMS norm on a residual stream, which work in float32."""

import numpy as np

from refimpl import ops

from .. import steps
from ..problem import PLAIN, Numpy, Problem, normal, reported, shifted

ROWS, WIDTH, BLOCK = 12, 136, 32


def row_mean(x):
    return ops.mean(x, -1, keepdims=True)


def rms_gradients(x, grad, scale):
    gain = ops.rsqrt(row_mean(x * x) + steps.EPSILON)
    normed, weighted = x * gain, grad * scale
    return weighted - normed * row_mean(weighted * normed), gain, ops.sum(grad * normed, 0)


def layer_spec(*operands):
    x, grad, scale = (ops.astype(each, "float32") for each in operands)
    projected, gain, dscale = rms_gradients(x - row_mean(x), grad, scale)
    dx = (projected - row_mean(grad * scale)) * gain
    return ops.astype(dx, operands[0].dtype), ops.astype(dscale, operands[0].dtype)


def layer_backward(m, x, grad, scale):
    mean, variance = steps.moments(m, x)
    gain = 1 / steps.deviation(m, variance)
    normed, weighted = (x - mean) * gain, grad * scale
    terms = weighted * normed
    if "only the last block's sum survives" in m:
        terms = terms[:, WIDTH // BLOCK * BLOCK :]
    offset, slope = (each.sum(-1, keepdims=True) / WIDTH for each in (weighted, terms))
    if "sums shared by a block of rows" in m:
        offset, slope = (np.repeat(each.reshape(-1, 2).sum(1), 2)[:, None] for each in (offset, slope))
    dx = (weighted - offset * (2 if "mean gradient subtracted twice" in m else 1) - normed * slope) * gain
    if "output inverted with the scale at the row's index" in m:
        misread = np.arange(WIDTH) // BLOCK * BLOCK + np.arange(ROWS)[:, None]
        normed = normed * scale / scale.take(misread, mode="clip")
    return dx, (grad * normed).sum(0)


def rms_spec(*operands):
    x, grad, stream, scale = (ops.astype(each, "float32") for each in operands)
    projected, gain, dscale = rms_gradients(x, grad, scale)
    return ops.astype(projected * gain + stream, operands[0].dtype), ops.astype(dscale, operands[0].dtype)


def rms_backward(m, x, grad, stream, scale):
    gain = 1 / steps.root_mean_square(m, x)
    if "variance saved for its reciprocal root" in m:
        gain = np.square(x).mean(-1, keepdims=True)
    if "stream's gradient goes through the norm" in m:
        grad, stream = grad + stream, 0
    normed, weighted = x * gain, grad * scale
    correction = -normed * (weighted * normed).mean(-1, keepdims=True)
    if "scale twice in the variance term" in m:
        correction = correction * scale
    if "gradient read after the result overwrote it" in m:
        weighted = correction
    return (weighted + correction) * gain + stream, (grad * normed).sum(0)


PROBLEMS = [
    Problem(
        "layer_norm_backward",
        lambda rng: normal(rng, x=(ROWS, WIDTH), grad=(ROWS, WIDTH), scale=WIDTH),
        layer_spec,
        layer_backward,
        [PLAIN, Numpy("merged moments")],
        [
            reported("mean gradient subtracted twice", "tenstorrent/tt-metal/issues/53204"),
            reported("only the last block's sum survives", "tenstorrent/tt-metal/pull/53215"),
            reported("sums shared by a block of rows", "flagos-ai/FlagGems/pull/59"),
            reported("output inverted with the scale at the row's index", "deepspeedai/DeepSpeed/pull/692"),
        ],
        [shifted(grad=3, scale=3)],
    ),
    Problem(
        "rms_norm_backward",
        lambda rng: normal(rng, x=(ROWS, WIDTH), grad=(ROWS, WIDTH), stream=(ROWS, WIDTH), scale=WIDTH),
        rms_spec,
        rms_backward,
        [PLAIN],
        [
            reported("stream's gradient goes through the norm", "Dao-AILab/quack/pull/53"),
            reported("scale twice in the variance term", "NVIDIA/Megatron-LM/pull/6859"),
            reported("variance saved for its reciprocal root", "flagos-ai/FlagGems/pull/5771"),
            reported("gradient read after the result overwrote it", "ggml-org/ggml/pull/1519"),
        ],
    ),
]
