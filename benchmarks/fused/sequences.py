"""Steps along a sequence: rotary embedding by positions, and an LSTM cell."""

import jax
import jax.numpy as jnp
import numpy as np
import torch

from refimpl import ops

from . import steps
from .problem import (
    ONNX_RUNTIME,
    PLAIN,
    Jax,
    Numpy,
    Problem,
    Torch,
    f32,
    faults,
    fixed,
    normal,
    scaled,
    through,
    weights,
)

TOKENS, HALF, LONGEST = 13, 20, 8191
BATCH, FEATURES, UNITS = 5, 43, 27


def rotary_operands(rng):
    frequencies = f32(10000 ** -(np.arange(HALF) / HALF))
    positions = np.arange(TOKENS, dtype=np.int32)
    return normal(rng, x=(3, TOKENS, 2 * HALF)) | {"positions": positions, "frequencies": frequencies}


def rotary_spec(x, positions, frequencies):
    angles = ops.expand_dims(ops.astype(positions, "float32"), 1) * frequencies
    cos, sin = ops.cos(angles), ops.sin(angles)
    a, b = (ops.slice(ops.astype(x, "float32"), [i], [i + HALF], axes=[2]) for i in (0, HALF))
    return ops.astype(ops.concat([a * cos - b * sin, b * cos + a * sin], 2), x.dtype)


def rotary(m, x, positions, frequencies):
    if "positions wrap at 128" in m:
        positions = positions % 128
    if "table ends at 4096" in m:
        positions = np.minimum(positions, 4095)
    if "positions assumed consecutive" in m:
        positions = positions[0] + np.arange(TOKENS)
    positions = through("float16", positions) if "positions in float16" in m else f32(positions)
    if "frequencies in bfloat16" in m:
        frequencies = through("bfloat16", frequencies)
    angles = positions[:, None] * frequencies
    if "angles reduced by a short 2π" in m:
        angles = angles % 6.283
    cos, sin = np.cos(angles), np.sin(-angles if "rotated backwards" in m else angles)
    a, b = (x[..., ::2], x[..., 1::2]) if "neighbours paired" in m else np.split(x, 2, -1)
    if "complex product" in m:
        z = np.stack([a, b], -1).view(np.complex64)[..., 0] * (cos + 1j * sin)
        return np.concatenate([z.real, z.imag], -1)
    first = a * cos - b * sin
    return np.concatenate([first, b * cos + (first if "rotated in place" in m else a) * sin], -1)


def rotary_torch(x, positions, frequencies):
    angles = torch.outer(positions.float(), frequencies).repeat(1, 2)
    a, b = x.float().chunk(2, -1)
    return (x.float() * angles.cos() + torch.cat([-b, a], -1) * angles.sin()).to(x.dtype)


def lstm_operands(rng):
    states = normal(rng, x=(BATCH, FEATURES), h=(BATCH, UNITS), c=(BATCH, UNITS))
    return states | weights(rng, w=(FEATURES, 4 * UNITS), r=(UNITS, 4 * UNITS)) | normal(rng, bias=4 * UNITS)


def lstm_spec(x, h, c, w, r, bias):
    gates = x @ w + h @ r + bias
    i, f, g, o = (ops.slice(gates, [n * UNITS], [(n + 1) * UNITS], axes=[1]) for n in range(4))
    cell = ops.sigmoid(f) * c + ops.sigmoid(i) * ops.tanh(g)
    return ops.sigmoid(o) * ops.tanh(cell), cell


def lstm(m, x, h, c, w, r, bias):
    if "one product for x and h" in m:
        gates = steps.product(m, np.hstack([x, h]), np.vstack([w, r]))
    else:
        gates = m.store(steps.product(m, x, w)) + m.store(steps.product(m, h, r))
    i, f, g, o = np.split(m.store(gates + bias), 4, -1)
    if "gates in ONNX's order" in m:
        o, f, g = f, g, o
    if "1 added to the forget gate" in m:
        f = f + 1
    i, f, o = (m.store(steps.sigmoid(m, gate)) for gate in (i, f, o))
    cell = m.store(f * c + i * m.store(steps.tanh(m, g)))
    if "cell clipped at ±50" in m:
        cell = np.clip(cell, -50, 50)
    return o * steps.tanh(m, c if "output from the old cell" in m else cell), cell


def lstm_jax(x, h, c, w, r, bias):
    i, f, g, o = jnp.split(x @ w + h @ r + bias, 4, -1)
    cell = jax.nn.sigmoid(f) * c + jax.nn.sigmoid(i) * jnp.tanh(g)
    return jax.nn.sigmoid(o) * jnp.tanh(cell), cell


PROBLEMS = [
    Problem(
        "rotary",
        rotary_operands,
        rotary_spec,
        rotary,
        [PLAIN, Numpy("complex product"), Torch("rotate half", rotary_torch), ONNX_RUNTIME],
        [
            *faults("positions wrap at 128", "table ends at 4096", "positions assumed consecutive"),
            *faults("positions in float16", "frequencies in bfloat16", "angles reduced by a short 2π"),
            *faults("rotated backwards", "neighbours paired", "rotated in place"),
        ],
        [fixed(positions=LONGEST)],
        constants=("frequencies",),
        ranges={"positions": (0, LONGEST)},
    ),
    Problem(
        "lstm_cell",
        lstm_operands,
        lstm_spec,
        lstm,
        [
            Numpy("one product for x and h"),
            Torch(
                "lstm_cell",
                lambda x, h, c, w, r, b: tuple(torch.lstm_cell(x, (h, c), w.T, r.T, b, torch.zeros_like(b))),
            ),
            Jax("sigmoid and tanh", lstm_jax),
        ],
        [
            *faults("gates in ONNX's order", "1 added to the forget gate", "output from the old cell"),
            *faults("cell clipped at ±50", "hard sigmoid", "tanh from an exp that overflows"),
        ],
        [scaled(c=100)],
    ),
]
