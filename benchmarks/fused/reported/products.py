"""Products with 4-bit weights in scaled blocks, with 8-bit integers on both sides, and split along K."""

import numpy as np

from refimpl import ops

from .. import steps
from ..problem import PLAIN, Numpy, Problem, f32, fixed, normal, reported
from ..products import ALPHA, BETA, K, M, N, gemm_operands

BLOCK, BLOCKS, DEPTH = 64, 5, 288  # the last block is half full


def int4_operands(rng):
    return normal(rng, x=(M, DEPTH)) | {
        "packed": rng.integers(256, size=(DEPTH // 32, 16, N), dtype=np.uint8),
        "scale": rng.uniform(0.5, 1.5, (BLOCKS, N)) / 64,
    }


def int4_spec(x, packed, scale):
    """Each run of 16 bytes holds 32 weights: first the low nibbles, then the high ones."""
    nibbles = ops.concat([ops.bitwise_and(packed, 15), ops.bitwise_right_shift(packed, 4)], 1)
    w = ops.astype(ops.reshape(nibbles, (DEPTH, N)), x.dtype) - 8.0
    return x @ (w * ops.take(scale, np.arange(DEPTH) // BLOCK))


def int4_product(m, x, packed, scale):
    nibbles = np.stack([packed & 15, packed >> 4], 2 if "nibbles unpacked in turns" in m else 1)
    w = f32(nibbles.reshape(DEPTH, N)) - 8
    if not m.tile:
        return x @ m.store(w * scale[np.arange(DEPTH) // BLOCK])
    parts = steps.tiles(DEPTH, m.tile)
    tiles = np.arange(len(parts))
    if "each split counts its blocks from 0" in m:
        tiles = tiles % 6
    blocks = (
        tiles * (m.tile // BLOCK) if "step between scales truncates to 0" in m else tiles * m.tile // BLOCK
    )
    if "scales indexed by tile" in m:
        blocks = np.minimum(tiles, BLOCKS - 1)
    scales = scale[blocks]
    if "last partial block not scaled" in m:
        scales[blocks == BLOCKS - 1] = 1
    return sum(x[:, part] @ w[part] * each for part, each in zip(parts, scales, strict=True))


def integer_operands(rng):
    return {
        "a": rng.integers(256, size=(M, K), dtype=np.uint8),
        "b": rng.integers(-128, 128, (K, N), np.int8),
        "a_zero": np.uint8([120]),
        "b_zero": rng.integers(-9, 10, N, np.int8),
        "scale": rng.uniform(0.5, 1.5, N) / 8192,
    }


def integer_spec(a, b, a_zero, b_zero, scale):
    a, b, a_zero, b_zero = (ops.astype(each, "int32") for each in (a, b, a_zero, b_zero))
    sums = ops.astype((a - a_zero) @ (b - b_zero), "float32")
    return ops.astype(sums * ops.astype(scale, "float32"), scale.dtype)


def integer_product(m, a, b, a_zero, b_zero, scale):
    if "weight's zero point subtracted in 8 bits" in m:
        b, b_zero = b - b_zero, 0 * b_zero
    sign = 0 if "zero points ignored" in m else -1 if "zero points added" in m else 1
    a, b, a_zero, b_zero = np.int32(a), np.int32(b), sign * np.int32(a_zero), sign * np.int32(b_zero)
    if "zero points compensated afterwards" not in m:
        return f32((a - a_zero) @ (b - b_zero)) * scale
    pairs = (a[..., None] * b).reshape(M, K // 2, 2, N).sum(2)
    if "pairs of products saturate in 16 bits" in m:
        pairs = np.clip(pairs, -(2**15), 2**15 - 1)
    return (
        f32(pairs.sum(1) - a_zero * b.sum(0) - a.sum(1, keepdims=True) * b_zero + K * a_zero * b_zero) * scale
    )


def split_gemm(m, a, b, c, bias):
    alpha, beta = (1, 1) if "alpha and beta ignored" in m else (ALPHA, 0 if "beta fixed at 0" in m else BETA)
    sums = [a[:, part] @ b[part] for part in steps.tiles(K, m.tile or K)]
    if "activation applied by each split" in m:
        first, *others = (alpha * each for each in sums)
        return sum(np.maximum(each, 0) for each in [first + beta * c + bias, *others])
    if "alpha applied by the splits and by their reduction" in m:
        sums = [alpha * each for each in sums]
    return np.maximum(alpha * sum(sums) + beta * c + bias, 0)


TILED, SPLIT_K, COMPENSATED = Numpy(tile=32), Numpy(tile=128), Numpy("zero points compensated afterwards")
PROBLEMS = [
    Problem(
        "int4_block_product",
        int4_operands,
        int4_spec,
        int4_product,
        [Numpy("stored steps"), TILED],
        [
            reported("nibbles unpacked in turns", "kekzl/imp/pull/722"),
            reported("step between scales truncates to 0", "sgl-project/sglang/pull/20819", method=TILED),
            reported("last partial block not scaled", "pytorch/FBGEMM/issues/6159", method=TILED),
            reported("each split counts its blocks from 0", "NVIDIA/cutlass/pull/3615", method=TILED),
            reported("scales indexed by tile", "tile-ai/TileOPs/pull/1666", method=TILED),
        ],
        constants=("packed", "scale"),
    ),
    Problem(
        "integer_product",
        integer_operands,
        integer_spec,
        integer_product,
        [PLAIN, COMPENSATED],
        [
            reported("zero points ignored", "iree-org/iree/issues/24583"),
            reported("zero points added", "ARM-software/ComputeLibrary/issues/1033"),
            reported("weight's zero point subtracted in 8 bits", "uxlfoundation/oneDNN/pull/5014"),
            reported(
                "pairs of products saturate in 16 bits",
                "openvinotoolkit/openvino/pull/11658",
                method=COMPENSATED,
            ),
        ],
        [fixed(a=255, b=127)],
    ),
    Problem(
        "split_gemm",
        gemm_operands,
        lambda a, b, c, bias: ops.relu(ops.gemm(a, b, c, alpha=ALPHA, beta=BETA) + bias),
        split_gemm,
        [SPLIT_K],
        [
            reported("alpha and beta ignored", "pytorch/pytorch/pull/121953"),
            reported("beta fixed at 0", "kekzl/imp/pull/1739"),
            reported(
                "activation applied by each split", "artyom-beilis/dlprimitives/issues/14", method=SPLIT_K
            ),
            reported(
                "alpha applied by the splits and by their reduction",
                "NVIDIA/cutlass/pull/424",
                method=SPLIT_K,
            ),
        ],
    ),
]
