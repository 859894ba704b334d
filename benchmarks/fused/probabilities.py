"""Softmax outside attention: cross-entropy from logits, a classifier's head, and softmax's backward pass."""

import jax
import numpy as np
import torch
from torch.nn import functional

from refimpl import ops

from . import steps
from .problem import (
    F32,
    ONNX_RUNTIME,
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

ROWS, CLASSES = 11, 1031


def loss_spec(logits, labels):
    return -ops.squeeze(ops.take_along_axis(ops.log_softmax(logits), ops.expand_dims(labels, 1)), 1)


def loss(m, logits, labels):
    if "labels in 8 bits" in m:
        labels = labels.astype(np.uint8)
    top, total = steps.shift_and_total(m, logits)
    if "padding logits are 0" in m:
        top, total = steps.shift_and_total(m, np.pad(logits, [(0, 0), (0, -CLASSES % 32)]))
    chosen = np.take_along_axis(logits, labels[:, None], 1)
    if "logarithm of the probability" in m:
        return -np.log(np.exp(chosen - top) / total)[:, 0]
    losses = (np.log(total) - (chosen - top))[:, 0]
    if "probability floored at 1e-12" in m:
        losses = np.minimum(losses, -np.log(f32(1e-12)))
    return np.where(labels == 0, 0, losses) if "label 0 ignored" in m else losses


def loss_jax(logits, labels):
    return -jax.nn.log_softmax(logits.astype(f32))[np.arange(ROWS), labels].astype(logits.dtype)


def head(m, x, w, bias):
    return steps.softmax(m, m.store(steps.product(m, x, w) + bias))


def backward_operands(rng):
    return {"p": rng.dirichlet(np.ones(131), ROWS)} | normal(rng, grad=(ROWS, 131))


def backward(m, p, grad):
    terms = m.store(p * grad)
    dot = (terms[:, :128] if "dot product stops at 128" in m else terms).sum(-1, keepdims=True)
    if "dot product of the row before" in m:
        dot = np.roll(dot, 1, 0)
    if "diagonal of the Jacobian alone" in m:
        return terms * (1 - p)
    y = terms - p * dot if "product distributed" in m else p * m.store(grad - m.store(dot))
    return np.where(abs(y) < 2**-14, 0, y) if "gradients below 2^-14 flushed" in m else y


PROBLEMS = [
    Problem(
        "cross_entropy",
        lambda rng: normal(rng, logits=(ROWS, CLASSES)) | {"labels": rng.integers(CLASSES, size=ROWS)},
        loss_spec,
        loss,
        [
            Numpy("online", tile=256),
            Torch("cross_entropy", lambda x, labels: functional.cross_entropy(x, labels, reduction="none")),
            Jax("log_softmax", loss_jax),
            ONNX_RUNTIME,
        ],
        [
            *faults(
                "labels in 8 bits", "label 0 ignored", "padding logits are 0", "last element not in the sum"
            ),
            *faults(
                "logarithm of the probability", "probability floored at 1e-12", "one maximum for all rows"
            ),
            *faults("maximum skips the last element", "sum of exponentials in 16 bits"),
        ],
        [
            scaled(logits=50),
            shifted(logits=-20),
            shifted(logits=200 * (np.arange(CLASSES) == CLASSES - 1)),
            shifted(logits=200 * np.arange(ROWS)[:, None]),
            fixed(logits=-8 * (np.arange(CLASSES) > 0), labels=0),
        ],
        ranges={"labels": (0, CLASSES - 1)},
    ),
    Problem(
        "classifier_head",
        lambda rng: normal(rng, x=(ROWS, 40)) | weights(rng, w=(40, 131)) | normal(rng, bias=131),
        lambda x, w, bias: ops.softmax(x @ w + bias),
        head,
        [
            Numpy("online", "exp2", "reciprocal", tile=32),
            Jax("softmax", lambda x, w, b: jax.nn.softmax(x @ w + b)),
        ],
        [
            Fault("no shift"),
            Fault("1e-3 added to the sum", F32),
            Fault("probabilities below 1e-4 zeroed", F32),
        ],
        [scaled(x=50), scaled(x=3)],
        constants=("w", "bias"),
    ),
    Problem(
        "softmax_backward",
        backward_operands,
        lambda p, grad: p * (grad - ops.sum(p * grad, -1, keepdims=True)),
        backward,
        [
            Numpy("product distributed"),
            Numpy("stored steps"),
            Torch(
                "softmax backward",
                lambda p, grad: torch.ops.aten._softmax_backward_data(grad, p, -1, p.dtype),
            ),
        ],
        [
            *faults(
                "dot product stops at 128", "dot product of the row before", "diagonal of the Jacobian alone"
            ),
            Fault("gradients below 2^-14 flushed"),
        ],
        [scaled(grad=1e-3), shifted(grad=5)],
        ranges={"p": (0, 1)},
    ),
]
