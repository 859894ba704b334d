"""Elementwise updates of a state: a step of AdamW, and a step of a state-space model."""

import numpy as np

from refimpl import ops

from .. import steps
from ..problem import BF16, F16, F32, PLAIN, Numpy, Problem, f32, fixed, normal, reported, through

SHAPE = 7, 67
RATE, DECAY, BETA_1, BETA_2, EPSILON, STEP = 0.01, 0.1, 0.9, 0.999, 1e-8, 5
CORRECTION_1, CORRECTION_2 = 1 - BETA_1**STEP, 1 - BETA_2**STEP
ROUNDER = f32(3 << 22)  # adding it rounds a small float32 to an integer, which the low bits then hold


def adam_spec(*operands):
    p, grad, first, second = (ops.astype(each, "float32") for each in operands)
    first, second = first * BETA_1 + grad * (1 - BETA_1), second * BETA_2 + grad * grad * (1 - BETA_2)
    update = first / CORRECTION_1 / (ops.sqrt(second / CORRECTION_2) + EPSILON)
    p = p * (1 - RATE * DECAY) - update * RATE
    return tuple(ops.astype(each, operands[0].dtype) for each in (p, first, second))


def adam(m, p, grad, first, second):
    first, second = first * BETA_1 + grad * (1 - BETA_1), second * BETA_2 + grad * grad * (1 - BETA_2)
    epsilon = EPSILON / CORRECTION_2**0.5 if "epsilon added before the bias correction" in m else EPSILON
    step = RATE / CORRECTION_1 * first / (np.sqrt(second) / CORRECTION_2**0.5 + epsilon)
    kept = 1 - RATE * DECAY
    return (p - step) * kept if "weight decay after the step" in m else p * kept - step, first, second


def exp_from_bits(x):
    """It builds the power of two from the rounder's bits, and flushes results that are too small."""
    z = x * steps.LOG2_E
    rounded = z + ROUNDER
    power = rounded.view(np.int32) - ROUNDER.view(np.int32)
    return np.where(power > -127, np.ldexp(np.exp2(z - (rounded - ROUNDER)), power), 0)


def softplus(m, x):
    if "softplus from an exp that overflows" in m:
        return np.log(np.exp(x) + 1)
    if "softplus is 0 once its float16 exp overflows" in m:
        return np.where(np.isinf(through("float16", np.exp(x))), 0, np.logaddexp(x, 0))
    exp = exp_from_bits if "exp's rounding trick given a huge argument" in m else np.exp
    return np.maximum(x, 0) + np.log1p(exp(-abs(x)))


def scan_spec(state, x, time, bias, rate):
    step = ops.softplus(time + bias)
    return state * ops.exp(-(step * rate)) + step * x


def scan(m, state, x, time, bias, rate):
    if "step size prepared twice" in m:
        time = softplus(m, time + bias)
    step = m.store(softplus(m, m.store(time + bias)))
    return state * np.exp(-step * rate) + step * x


PROBLEMS = [
    Problem(
        "adamw_step",
        lambda rng: normal(rng, p=SHAPE, grad=SHAPE, first=SHAPE) | {"second": rng.uniform(0.1, 2, SHAPE)},
        adam_spec,
        adam,
        [PLAIN],
        [
            reported("epsilon added before the bias correction", "pytorch/pytorch/pull/22628"),
            reported("weight decay after the step", "huggingface/transformers/issues/14539", F32),
        ],
        [fixed(p=0, grad=1e-7, first=0, second=0), fixed(p=0)],
        ranges={"second": (0, 1e4)},
    ),
    Problem(
        "state_space_step",
        lambda rng: (
            normal(rng, state=SHAPE, x=SHAPE, time=SHAPE, bias=SHAPE[1])
            | {"rate": rng.uniform(0.1, 2, SHAPE[1])}
        ),
        scan_spec,
        scan,
        [PLAIN, Numpy("stored steps")],
        [
            reported("step size prepared twice", "fla-org/flash-linear-attention/issues/63"),
            reported("softplus from an exp that overflows", "tracel-ai/burn/issues/5373"),
            reported("softplus is 0 once its float16 exp overflows", "sbryngelson/ANEForge/issues/113", F16),
            reported(
                "exp's rounding trick given a huge argument", "tenstorrent/tt-metal/pull/56353", F32 + BF16
            ),
        ],
        [fixed(time=100), fixed(time=-1e7)],
        constants=("bias", "rate"),
    ),
]
