"""An RMS norm after a skip and a bias, a gated RMS norm in groups, and batch norm while training."""

import numpy as np
from torch.nn import functional

from refimpl import ops

from .. import steps
from ..problem import BF16, F16, PLAIN, Numpy, Problem, Torch, f32, normal, reported, scaled, shifted, through

ROWS, ODD, GROUPS, GROUP = 7, 137, 3, 48


def skip_spec(x, skip, bias, weight):
    total = x + skip + bias
    return ops.rms_norm(total, weight + 1.0), total


def skip_norm(m, x, skip, bias, weight):
    total = m.store(x + skip + bias)
    row = x if "norm of the input alone" in m else x + skip if "bias added after the norm" in m else total
    rms = steps.root_mean_square(m, row)
    if "mean of squares kept in float16" in m:
        terms = through("float16", through("float16", row / ODD) * row)
        rms = steps.deviation(m, through("float16", terms.sum(-1, keepdims=True)))
    normed = row * rms if "divided by the reciprocal root" in m else steps.divide(m, row, rms)
    y = normed * (weight if "weight's offset of 1 dropped" in m else weight + 1)
    if "bias added after the norm" in m:
        y = y + bias
    if "an odd row's last pair spills into the next" in m:
        y[1:, 0] = 0  # the spare lane is scaled by a weight from beyond the end, here 0
    return y, x + skip if "sum returned without the bias" in m else total


def gated_spec(x, gate, weight):
    groups = ops.reshape(x * ops.swish(gate), (ROWS, GROUPS, GROUP))
    return ops.reshape(ops.rms_norm(groups, np.ones(GROUP, x.dtype)), x.shape) * weight


def gated(m, x, gate, weight):
    count = 1 if "one group for the whole row" in m else 2 * GROUPS if "groups half as wide" in m else GROUPS
    gate = m.store(steps.silu(m, gate))
    before, after = (1, gate) if "norm before the gate" in m else (gate, 1)
    groups = m.store(x * before).reshape(ROWS, count, -1)
    y = m.store(groups / steps.root_mean_square(m, groups)).reshape(x.shape) * after
    return y if "weight not passed on" in m else y * weight


def gated_torch(x, gate, weight):
    groups = (x * functional.silu(gate)).unflatten(1, (GROUPS, GROUP))
    return functional.rms_norm(groups, (GROUP,), eps=steps.EPSILON).flatten(1) * weight


def batch_spec(x, scale, bias):
    wide = ops.astype(x, "float32")
    centred = wide - ops.mean(wide, 0)
    normed = centred / ops.sqrt(ops.mean(centred * centred, 0) + steps.EPSILON)
    return ops.astype(normed, x.dtype) * scale + bias


def batch_norm(m, x, scale, bias):
    mean, variance = steps.moments(m, x.T)
    if "raw moments subtracted in 16 bits" in m:
        variance = through(m.half, f32(x * x).mean(0)[:, None]) - through(m.half, through(m.half, mean) ** 2)
    return ((x.T - mean) / steps.deviation(m, variance)).T * scale + bias


PROBLEMS = [
    Problem(
        "skip_rms_norm",
        lambda rng: normal(rng, x=(ROWS, ODD), skip=(ROWS, ODD), bias=ODD, weight=ODD),
        skip_spec,
        skip_norm,
        [PLAIN, Numpy("stored steps", "reciprocal")],
        [
            reported("sum returned without the bias", "microsoft/onnxruntime/pull/14156"),
            reported("norm of the input alone", "microsoft/onnxruntime/pull/23236"),
            reported("bias added after the norm", "microsoft/onnxruntime/issues/28424"),
            reported("mean of squares kept in float16", "microsoft/onnxruntime/issues/29034", F16),
            reported("weight's offset of 1 dropped", "linkedin/Liger-Kernel/issues/74"),
            reported("divided by the reciprocal root", "mosaicml/llm-foundry/pull/372"),
            reported("an odd row's last pair spills into the next", "ROCm/aiter/issues/5044", F16 + BF16),
        ],
        [scaled(x=1000)],
    ),
    Problem(
        "gated_rms_norm",
        lambda rng: normal(rng, x=(ROWS, GROUPS * GROUP), gate=(ROWS, GROUPS * GROUP), weight=GROUPS * GROUP),
        gated_spec,
        gated,
        [PLAIN, Torch("silu and rms_norm", gated_torch)],
        [
            reported("one group for the whole row", "state-spaces/mamba/pull/910"),
            reported("groups half as wide", "state-spaces/mamba/pull/951"),
            reported("norm before the gate", "fla-org/flash-linear-attention/issues/63"),
            reported("weight not passed on", "1bit-MONSTER/1bit-MONSTER/issues/1154"),
        ],
    ),
    Problem(
        "training_batch_norm",
        lambda rng: normal(rng, x=(70, 12), scale=12, bias=12),
        batch_spec,
        batch_norm,
        [PLAIN, Numpy("merged moments")],
        [reported("raw moments subtracted in 16 bits", "tenstorrent/tt-metal/issues/45968", F16 + BF16)],
        [shifted(x=50)],
    ),
]
