"""Cross-entropy with scaled and capped logits, smoothing and ignored rows; log-probabilities and entropy."""

import numpy as np
import torch
from torch.nn import functional

from refimpl import ops

from .. import steps
from ..problem import BF16, F32, PLAIN, Numpy, Problem, Torch, fixed, normal, reported, scaled, shifted

ROWS, CLASSES, LANES = 11, 300, 512
SCALE, CAP, SMOOTHING, IGNORED = 0.5, 30.0, 0.125, -1


def smoothed_operands(rng):
    labels = np.where(np.arange(ROWS) % 4 == 3, IGNORED, rng.integers(CLASSES, size=ROWS))
    return normal(rng, logits=(ROWS, CLASSES)) | {"labels": labels}


def smoothed_spec(logits, labels):
    logs = ops.log_softmax(ops.tanh(ops.astype(logits, "float32") * SCALE / CAP) * CAP)
    chosen = ops.squeeze(ops.take_along_axis(logs, ops.expand_dims(ops.maximum(labels, 0), 1)), 1)
    losses = -(chosen * (1 - SMOOTHING) + ops.mean(logs, -1) * SMOOTHING)
    return ops.astype(ops.where(ops.equal(labels, IGNORED), 0.0, losses), logits.dtype)


def capped(m, logits, scale):
    if "cap before the scale" in m:
        return np.tanh(logits / CAP) * CAP * scale
    return np.tanh(logits * scale / CAP) * (
        logits * scale if "tanh times the logit, not the cap" in m else CAP
    )


def smoothed(m, logits, labels):
    x = capped(m, logits, SCALE)
    padding = (LANES - CLASSES) * ("padding lanes capped to a finite logit" in m)
    top, total = steps.shift_and_total(m, np.pad(x, [(0, 0), (0, padding)], constant_values=-CAP))
    logs = x - top - np.log(total)
    reloaded = capped(m, logits, 1) - top - np.log(total) if "label's logit reloaded unscaled" in m else logs
    smoothing = 0 if "smoothing not passed on" in m else SMOOTHING
    hard, soft = -reloaded[np.arange(ROWS), labels] * (1 - smoothing), -logs.mean(-1) * smoothing
    ignored = (labels == IGNORED) ^ ("mask of ignored rows inverted" in m)
    return np.where(ignored, soft if "ignored rows are smoothed" in m else 0, hard + soft)


def smoothed_torch(logits, labels):
    x = torch.tanh(logits.float() * SCALE / CAP) * CAP
    losses = functional.cross_entropy(
        x, labels, ignore_index=IGNORED, reduction="none", label_smoothing=SMOOTHING
    )
    return losses.to(logits.dtype)


def entropy_spec(logits):
    logs = ops.log_softmax(ops.astype(logits, "float32"))
    terms = ops.exp(logs) * ops.where(ops.equal(logs, -np.inf), 0.0, logs)
    return ops.astype(logs, logits.dtype), ops.astype(-ops.sum(terms, -1), logits.dtype)


def entropy(m, logits):
    top, total = steps.shift_and_total(m, logits)
    if "an idle lane rescales -inf by -inf" in m:
        lanes = np.pad(logits, [(0, 0), (0, LANES - CLASSES)], constant_values=-np.inf).reshape(ROWS, -1, 4)
        tops = lanes.max(-1)
        total = (np.exp(lanes - tops[..., None]).sum(-1) * np.exp(tops - top)).sum(-1, keepdims=True)
    logs = (
        logits - (top + np.log(total))
        if "maximum absorbs the logarithm" in m
        else logits - top - np.log(total)
    )
    finite = logs if "0 times -inf in the entropy" in m else np.where(logs == -np.inf, 0, logs)
    return logs, -(np.exp(logs) * finite).sum(-1)


PROBLEMS = [
    Problem(
        "smoothed_loss",
        smoothed_operands,
        smoothed_spec,
        smoothed,
        [Numpy("online", tile=128), Torch("cross_entropy", smoothed_torch)],
        [
            reported("ignored rows are smoothed", "pytorch/pytorch/issues/73205"),
            reported("smoothing not passed on", "linkedin/Liger-Kernel/issues/243"),
            reported("mask of ignored rows inverted", "awslabs/sockeye/issues/200"),
            reported("padding lanes capped to a finite logit", "unslothai/unsloth/pull/10616"),
            reported("tanh times the logit, not the cap", "unslothai/unsloth-zoo/pull/593"),
            reported("cap before the scale", "huggingface/trl/pull/5691"),
            reported("label's logit reloaded unscaled", "ServiceNow/Fast-LLM/issues/228"),
        ],
        [scaled(logits=50), fixed(logits=-1000), fixed(logits=40 * (np.arange(CLASSES) == 0), labels=0)],
        ranges={"labels": (IGNORED, CLASSES - 1)},
    ),
    Problem(
        "entropy",
        lambda rng: normal(rng, logits=(ROWS, CLASSES)),
        entropy_spec,
        entropy,
        [PLAIN, Numpy("online", tile=128)],
        [
            reported("maximum absorbs the logarithm", "pytorch/pytorch/issues/11752", F32 + BF16),
            reported("0 times -inf in the entropy", "huggingface/trl/pull/7251"),
            reported("an idle lane rescales -inf by -inf", "gabrieldemarmiesse/torch-mojo-backend/pull/319"),
        ],
        [fixed(logits=1e8), shifted(logits=np.where(np.arange(CLASSES) == 7, -np.inf, 0))],
    ),
]
