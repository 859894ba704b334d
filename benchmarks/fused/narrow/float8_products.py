"""Products of float8 matrices, with a scale for each tensor, for each row and column, and for each block."""

import numpy as np
import torch

from refimpl import ops

from ..problem import BF16, DTYPES, F16, F32, OUR_C, PLAIN, Numpy, Problem, Torch, f32, faults, fixed, through
from .codes import E4M3, E5M2, decode, dot, filling, scales

M, K, N, BLOCK = 16, 336, 48, 128
WIDE = 144  # columns, so that there are two tiles of them


def on(gpu, *switches, tile=None):
    """Float8 cores serve a result of any dtype."""
    return Numpy(*switches, tile=tile, gpu=gpu, dtypes=DTYPES)


FAST, PROMOTED = on("h100"), on("h100", "promoted", tile=128)


def tiled(s, a, b):
    """Its accumulator runs through all the tiles, unless each tile's sum is promoted to float32."""
    a, b, total, tile = decode(s, a), decode(s, b), np.zeros((len(a), b.shape[1]), f32), s.tile or K
    end = K // 128 * 128 if "K tail dropped" in s else K - ("last term dropped" in s)
    for start in range(0, end, tile):
        start = min(start, K - tile) if "K tail overlaps the tile before" in s else start
        part = slice(start, min(start + tile, end))
        promoted = "promoted" in s
        total = total + dot(s, a[:, part], b[part]) if promoted else dot(s, a[:, part], b[part], total)
        total = through("float16", total) if "unscaled sum kept in float16" in s else total
    return total


def scaled_product(s, a, b, scale_a, scale_b, bias):
    if "b read as e5m2" in s:
        b = b.view(E5M2)
    if "a read as e4m3fnuz" in s:
        a = a.view("float8_e4m3fnuz")
    if "one row scale for each tile of 8" in s:
        scale_a = scale_a[np.arange(M) // 8 * 8]
    if "column scales wrap at 32" in s:
        scale_b = scale_b[:, np.arange(N) % 32]
    if "last column takes its neighbour's scale" in s:
        scale_b = scale_b[:, np.minimum(np.arange(N), N - 2)]
    if "scales rounded to float8" in s:
        scale_b = through(E5M2, scale_b * 256) / 256
    scale_b = (
        scale_a if "a's scale used twice" in s else 1 / scale_b if "b's scale inverted" in s else scale_b
    )
    if "dequantised first" in s:
        return (f32(a) * scale_a) @ (f32(b) * scale_b) + bias
    total = tiled(s, a, b)
    if "bias before the scales" in s:
        return (total + bias) * scale_a * scale_b
    if "product of the scales in float16" in s:
        return total * through("float16", scale_a * scale_b) + bias
    y = total * (scale_a * scale_b) if "scales multiplied first" in s else total * scale_a * scale_b
    return y if "no bias" in s else y + bias


def scaled_spec(a, b, scale_a, scale_b, bias):
    return ops.astype(a @ b * scale_a * scale_b + ops.astype(bias, "float32"), bias.dtype)


def dequantised_spec(a, b, scale_a, scale_b, bias):
    y = ops.dequantize(a, scale_a) @ ops.dequantize(b, scale_b)
    return ops.astype(y + ops.astype(bias, "float32"), bias.dtype)


def operands(first, of_a, of_b):
    return lambda rng: {
        "a": filling(rng, (M, K), first),
        "b": filling(rng, (K, N), E4M3),
        "scale_a": scales(rng, of_a, 2.0**-7 if first == E4M3 else 2.0**-14),
        "scale_b": scales(rng, of_b, 2.0**-11),
        "bias": rng.normal(size=N),
    }


def in_pytorch(a, b, scale_a, scale_b, bias):
    return (
        torch._scaled_mm(a, b.t().contiguous().t(), scale_a, scale_b, out_dtype=torch.float32)
        .add(bias)
        .to(bias.dtype)
    )


def block_product(s, a, b, scale_a, scale_b, bias):
    a, b, columns = decode(s, a), decode(s, b), np.arange(WIDE) // BLOCK
    columns = 0 * columns if "b's scale stuck on the first tile" in s else columns
    columns = (
        np.minimum((np.arange(WIDE) + 1) // BLOCK, 1) if "tile of columns ends one early" in s else columns
    )
    if "scales rounded up to powers of two" in s:
        scale_a = np.sign(scale_a) * np.exp2(np.ceil(np.log2(np.abs(scale_a))))
    if "b's scales read column-major" in s:
        scale_b = scale_b.reshape(scale_b.shape[::-1]).T
    total = partial = np.zeros((M, WIDE), f32)
    for at, start in enumerate(range(0, K // BLOCK * BLOCK if "short last block dropped" in s else K, BLOCK)):
        part = slice(start, start + BLOCK - ("each block misses its last term" in s))
        partial = dot(s, a[:, part], b[part], partial if "accumulator not cleared" in s else None)
        own = max(at - 1, 0) if "a's scale one block late" in s else at
        own = min(own, 1) if "short block takes the scale before" in s else own
        if "scales one after the other" in s:
            total = total + partial * scale_a[:, own, None] * scale_b[at, columns]
        else:
            total = total + partial * (scale_a[:, own, None] * scale_b[at, columns])
    return total + bias


def block_spec(a, b, scale_a, scale_b, bias):
    y = ops.dequantize(a, scale_a, block_size=BLOCK) @ ops.dequantize(b, scale_b, block_size=(BLOCK, BLOCK))
    return ops.astype(y + ops.astype(bias, "float32"), bias.dtype)


SUBNORMAL = fixed(a=2.0**-8, scale_a=100, bias=0)
LAST_TERM = fixed(a=256 * (np.arange(K) % BLOCK == (K - 1) % BLOCK), bias=0)
RIGHT = [PLAIN, FAST, PROMOTED, on("ada", "scales multiplied first"), Numpy("dequantised first")]

PROBLEMS = [
    Problem(
        "float8_per_tensor",
        operands(E4M3, (), ()),
        scaled_spec,
        scaled_product,
        [*RIGHT, Torch("_scaled_mm", in_pytorch), OUR_C],
        [
            *faults("K tail dropped", "last term dropped", "bias before the scales", "no bias", method=FAST),
            *faults("a's scale used twice", "b's scale inverted", "subnormals read as zero", method=FAST),
            *faults("K tail overlaps the tile before", "unscaled sum kept in float16", method=PROMOTED),
            *faults("b read as e5m2", "a read as e4m3fnuz", "the top exponent read as NaN"),
            *faults("subnormals read with a leading one", "product of the scales in float16"),
        ],
        [SUBNORMAL, LAST_TERM, fixed(scale_a=1e-4, scale_b=1e-4, bias=0)],
        dtypes=F32 + BF16,
    ),
    Problem(
        "float8_per_row",
        operands(E5M2, (M, 1), (1, N)),
        dequantised_spec,
        scaled_product,
        [*RIGHT, Torch("_scaled_mm", in_pytorch)],
        [
            *faults("one row scale for each tile of 8", "column scales wrap at 32", method=FAST),
            *faults("last column takes its neighbour's scale", "scales rounded to float8", method=FAST),
            *faults(
                "last term dropped", "bias before the scales", "subnormals read as zero", method=PROMOTED
            ),
            *faults("unscaled sum kept in float16", "product of the scales in float16", method=PROMOTED),
        ],
        [fixed(b=2.0**-8, scale_b=1, bias=0), LAST_TERM],
        dtypes=F16 + BF16,
    ),
    Problem(
        "float8_per_block",
        lambda rng: {
            "a": filling(rng, (M, K), E4M3),
            "b": filling(rng, (K, WIDE), E4M3),
            "scale_a": scales(rng, (M, 3), 2.0**-7),
            "scale_b": scales(rng, (3, 2), 2.0**-11),
            "bias": rng.normal(size=WIDE),
        },
        block_spec,
        block_product,
        [PLAIN, FAST, on("ada", "scales one after the other")],
        [
            *faults("a's scale one block late", "short block takes the scale before", method=FAST),
            *faults("b's scale stuck on the first tile", "tile of columns ends one early", method=FAST),
            *faults("b's scales read column-major", "scales rounded up to powers of two", method=FAST),
            *faults("accumulator not cleared", "short last block dropped", method=FAST),
            *faults("each block misses its last term", "subnormals read as zero", method=FAST),
        ],
        [SUBNORMAL, fixed(a=256 * (np.arange(K) == BLOCK - 1), bias=0)],
        dtypes=F32 + BF16,
    ),
]
