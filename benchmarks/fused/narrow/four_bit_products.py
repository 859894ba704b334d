"""Products with 4-bit weights: GPTQ's and AWQ's groups, MXFP4, NVFP4, and int4 with float8 activations."""

import numpy as np

from refimpl import ops

from ..problem import BF16, F16, H100, OUR_C, PLAIN, Numpy, Problem, f32, faults, fixed, through
from .codes import E2M1, E4M3, E8M0, decode, dot, encode, filling, nibbles, scales

M, K, N, GROUP = 8, 192, 32, 64
AWQ = np.array([0, 4, 1, 5, 2, 6, 3, 7])  # the field of a word that holds each of its eight columns


def words(rng, *shape):
    return rng.integers(-(2**31), 2**31, shape).astype(np.int32)


def blocks(s, size):
    """The block of each term."""
    terms = np.arange(K) + ("block ends one early" in s)
    size = 2 * size if "blocks twice as long" in s else size
    found = np.minimum(terms // size, K // size - 1)
    return np.minimum(found, K // size - 2) if "last block takes the scale before" in s else found


def grouped(s, x, codes, zeros, scale):
    codes, zeros, groups = f32(codes), f32(zeros), blocks(s, GROUP)
    codes = np.where(codes > 7, codes - 16, codes) if "codes read as signed" in s else codes
    zeros = zeros + 1 if "zero point one too great" in s else zeros
    zeros = (zeros - 1) % 16 + 1 if "zero point 0 read as 16" in s else zeros
    zeros = zeros[[0] * len(zeros)] if "zero points of the first group" in s else zeros
    zeros = np.full_like(zeros, 8) if "zero point always 8" in s else zeros
    x = x * (np.arange(K) < K - 8) if "last word dropped" in s else x
    if "scale after each group" in s or "zero points by row sums" in s:
        total = 0
        for at in range(K // GROUP):
            part = slice(at * GROUP, (at + 1) * GROUP)
            if "zero points by row sums" in s:
                total += (
                    s.dot(x[:, part], codes[part]) - x[:, part].sum(1, keepdims=True) * zeros[at]
                ) * scale[at]
            else:
                total += s.dot(x[:, part], codes[part] - zeros[at]) * scale[at]
        return total
    if "zero point after the scale" in s:
        return s.dot(x, codes * scale[groups] - zeros[groups])
    return s.dot(x, s.store((codes - zeros[groups]) * scale[groups]))


def gptq(s, x, weights, zeros, scale):
    return grouped(s, x, nibbles(s, weights, 0), nibbles((), zeros, 1), scale)


def gptq_spec(x, weights, zeros, scale):
    codes, zeros = ops.unpack(weights, "uint4", axis=0), ops.unpack(zeros, "uint4")
    return x @ ops.dequantize(codes, scale, zeros, dtype=x.dtype, block_size=GROUP, axis=0)


COLUMNS = np.arange(N) // 8 * 8 + AWQ[np.arange(N) % 8]


def awq(s, x, weights, zeros, scale):
    inverse = np.argsort(COLUMNS)
    order = slice(None) if "columns in plain order" in s else inverse if "order inverted" in s else COLUMNS
    of_zeros = slice(None) if "zero points in plain order" in s else order
    return grouped(s, x, nibbles(s, weights, 1)[:, order], nibbles((), zeros, 1)[:, of_zeros], scale)


def awq_spec(x, weights, zeros, scale):
    codes, zeros = (ops.take(ops.unpack(each, "uint4"), COLUMNS, 1) for each in (weights, zeros))
    return x @ ops.dequantize(codes, scale, zeros, dtype=x.dtype, block_size=GROUP, axis=0)


def group_operands(*shape):
    return lambda rng: {
        "x": rng.normal(size=(M, K)),
        "weights": words(rng, *shape),
        "zeros": words(rng, K // GROUP, N // 8),
        "scale": np.float64(scales(rng, (K // GROUP, N), 2.0**-6)),
    }


def float4s(s, packed):
    codes = nibbles(s, packed, 1)
    values = f32(decode(s, codes.view(E2M1)))
    values = np.where(np.abs(values) == 0.5, 1.5 * values, values) if "0.5 read as 0.75" in s else values
    return f32(codes.view("int4")) if "codes read as int4" in s else values


def mxfp4(s, x, weights, exponents):
    scale = f32(exponents.view(E8M0))
    scale = scale / 2 if "exponent bias of 128" in s else scale
    scale = through("float16", scale) if "scale held in float16" in s else scale
    return s.dot(x, (float4s(s, weights) * scale[:, blocks(s, 32)]).T)


def mxfp4_spec(x, weights, exponents):
    w = ops.dequantize(ops.unpack(weights, E2M1), ops.bitcast(exponents, E8M0), dtype=x.dtype, block_size=32)
    return x @ ops.permute_dims(w)


def nvfp4(s, a, b, scale_a, scale_b, overall, bias):
    if "block scales read as e5m2" in s:
        scale_b = scale_b.view("float8_e5m2")
    left = float4s(s, a) * f32(decode(s, scale_a))[:, blocks(s, 16)]
    right = float4s(() if "nibbles swapped" in s else s, b) * f32(scale_b)[:, blocks((), 16)]
    total = s.dot(left, right.T)  # whose factors have at most 6 bits
    return (total if "no tensor scale" in s else total * overall) + bias


def nvfp4_spec(a, b, scale_a, scale_b, overall, bias):
    a, b = (
        ops.dequantize(ops.unpack(x, E2M1), each, block_size=16) for x, each in [(a, scale_a), (b, scale_b)]
    )
    return ops.astype(a @ ops.permute_dims(b) * overall + ops.astype(bias, "float32"), bias.dtype)


def w4a8(s, x, weights, scale):
    sizes = np.abs(x[:, : K - 32] if "greatest size misses the last tile" in s else x).max(1, keepdims=True)
    step = np.maximum(sizes / f32(448), f32(0 if "no floor under the scale" in s else 2.0**-20))
    codes = encode(s, x * (1 / step) if "by a reciprocal" in s else x / step, E4M3)
    weights = weights[np.arange(K) ^ 1] if "nibbles swapped" in s else weights
    weights = np.maximum(f32(weights), -7) if "-8 read as -7" in s else f32(weights)
    weights = weights % 16 if "no sign extension" in s else weights
    step = step[[0] * M] if "first row's scale for all" in s else step
    return dot(s, codes, weights.astype(E4M3)) * step * scale


def w4a8_spec(x, weights, scale):
    step = ops.maximum(ops.max(abs(ops.astype(x, "float32")), 1, keepdims=True) / 448, 2.0**-20)
    return ops.astype(ops.quantize(x, step, dtype=E4M3) @ weights * step * scale, x.dtype)


GROUPED = [
    PLAIN,
    Numpy("stored steps", gpu="a100"),
    Numpy("scale after each group", gpu="h100"),
    Numpy("zero points by row sums"),
]
STORED = Numpy("stored steps")
BLOCK_FAULTS = "block ends one early", "blocks twice as long", "last block takes the scale before"

PROBLEMS = [
    Problem(
        "gptq",
        group_operands(K // 8, N),
        gptq_spec,
        gptq,
        [*GROUPED, OUR_C],
        faults(
            *("nibbles swapped", "highest nibble first", "top nibble keeps its sign", "codes read as signed"),
            *("zero point one too great", "zero point 0 read as 16", "zero points of the first group"),
            *("zero point after the scale", "last word dropped", *BLOCK_FAULTS),
            method=STORED,
        ),
        dtypes=F16 + BF16,
    ),
    Problem(
        "awq",
        group_operands(K, N // 8),
        awq_spec,
        awq,
        GROUPED,
        faults(
            *("columns in plain order", "order inverted", "zero points in plain order", "mask of three bits"),
            *("zero point always 8", "zero point one too great", "block ends one early"),
            method=STORED,
        ),
        constants=("weights", "zeros", "scale"),
        dtypes=F16,
    ),
    Problem(
        "mxfp4_weights",
        lambda rng: {
            "x": rng.normal(size=(M, K)),
            "weights": rng.integers(0, 256, (N, K // 2), np.uint8),
            "exponents": rng.integers(120, 124, (N, K // 32), np.uint8),
        },
        mxfp4_spec,
        mxfp4,
        [PLAIN, H100, OUR_C],
        faults(
            *("nibbles swapped", "0.5 read as 0.75", "subnormals read as zero", "codes read as int4"),
            *("mask of three bits", "exponent bias of 128", "scale held in float16", *BLOCK_FAULTS),
        ),
        [fixed(exponents=100), fixed(weights=0x11)],
        dtypes=BF16,
    ),
    Problem(
        "nvfp4_product",
        lambda rng: {
            "a": rng.integers(0, 256, (M, K // 2), np.uint8),
            "b": rng.integers(0, 256, (N, K // 2), np.uint8),
            "scale_a": np.abs(filling(rng, (M, K // 16), E4M3)),
            "scale_b": np.abs(filling(rng, (N, K // 16), E4M3)),
            "overall": scales(rng, (), 2.0**-20),
            "bias": rng.normal(size=N),
        },
        nvfp4_spec,
        nvfp4,
        [PLAIN, H100],
        faults(
            *("nibbles swapped", "0.5 read as 0.75", "block scales read as e5m2", "no tensor scale"),
            *("the top exponent read as NaN", *BLOCK_FAULTS),
        ),
        [fixed(a=0x11)],
        dtypes=BF16,
    ),
    Problem(
        "int4_by_float8",
        lambda rng: {
            "x": rng.normal(size=(M, K)),
            "weights": rng.integers(-8, 8, (K, N)).astype("int4"),
            "scale": scales(rng, (N,), 2.0**-6),
        },
        w4a8_spec,
        w4a8,
        [PLAIN, Numpy("by a reciprocal", gpu="h100"), Numpy(gpu="ada")],
        faults(
            *("nibbles swapped", "-8 read as -7", "no sign extension", "first row's scale for all"),
            *(
                "truncation",
                "saturates at 240",
                "no floor under the scale",
                "greatest size misses the last tile",
            ),
        ),
        [
            fixed(x=0),
            fixed(x=np.where(np.arange(K) == K - 1, 50, 1)),
            fixed(x=np.where(np.arange(K), 0.53, 1), weights=-8),
        ],
        dtypes=F16 + BF16,
    ),
]
