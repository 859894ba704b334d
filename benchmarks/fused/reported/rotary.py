"""Rotary embedding of the first half of each query and key head, with each sample's own positions."""

import numpy as np

from refimpl import ops

from ..problem import BF16, F16, PLAIN, Problem, f32, fixed, normal, reported, through

HEADS, TOKENS, WIDTH, PAIRS, LONGEST = 3, 7, 32, 8, 4095
SHAPE = 2, HEADS, TOKENS, WIDTH


def operands(rng):
    return normal(rng, q=SHAPE, k=SHAPE) | {
        "positions": np.int32(np.arange(TOKENS) + np.reshape([0, 20], (2, 1, 1))),
        "frequencies": f32(10000 ** -(np.arange(PAIRS) / PAIRS)),
    }


def spec(q, k, positions, frequencies):
    angles = ops.expand_dims(ops.astype(positions, "float32"), 3) * frequencies
    cos, sin = ops.cos(angles), ops.sin(angles)

    def turned(x):
        spans = (0, PAIRS), (PAIRS, 2 * PAIRS), (2 * PAIRS, WIDTH)
        a, b, rest = (ops.slice(ops.astype(x, "float32"), [i], [j], axes=[3]) for i, j in spans)
        return ops.astype(ops.concat([a * cos - b * sin, b * cos + a * sin, rest], 3), x.dtype)

    return turned(q), turned(k)


def rotary(m, q, k, positions, frequencies):
    if "positions of the first sample" in m:
        positions = positions[:1]
    if "rotated by head and not by token" in m:
        positions = np.arange(HEADS)[:, None]
    if "table read with the head's stride" in m:
        positions = positions * (WIDTH // (2 * PAIRS))
    if "frequencies from the head's width" in m:
        frequencies = frequencies ** (2 * PAIRS / WIDTH)
    angles = f32(positions)[..., None] * frequencies
    if "angles stored in 16 bits" in m:
        angles = through(m.half, angles)
    cos, sin = np.cos(angles), np.sin(angles)
    first = np.arange(PAIRS)
    second = first + (WIDTH // 2 if "pairs half a head apart" in m else PAIRS)
    y = np.stack([q, k])
    a, b = y[..., first], y[..., second]
    y[..., first], y[..., second] = a * cos - b * sin, b * cos + a * sin
    if "query and key halves crossed" in m:
        y[0][..., second], y[1][..., first] = y[1][..., second], y[0][..., first]
    return tuple(y)


PROBLEMS = [
    Problem(
        "partial_rotary",
        operands,
        spec,
        rotary,
        [PLAIN],
        [
            reported("pairs half a head apart", "pie-project/pie/pull/603"),
            reported("frequencies from the head's width", "pie-project/pie/pull/603"),
            reported("positions of the first sample", "linkedin/Liger-Kernel/pull/477"),
            reported("query and key halves crossed", "hpcaitech/ColossalAI/pull/6444"),
            reported("rotated by head and not by token", "mlfoundations/open_lm/issues/4"),
            reported("table read with the head's stride", "XPU-Forces/mojo_opset/pull/253"),
            reported("angles stored in 16 bits", "EleutherAI/gpt-neox/issues/1003", F16 + BF16),
        ],
        [fixed(positions=LONGEST)],
        constants=("frequencies",),
        ranges={"positions": (0, LONGEST)},
    )
]
