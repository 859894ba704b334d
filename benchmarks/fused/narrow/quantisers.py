"""Quantisers: MXFP8, MXFP4 and NVFP4, and those that are fused into a norm, an activation or a layer."""

import numpy as np

from refimpl import ops

from ..problem import BF16, F16, F32, OUR_C, PLAIN, Numpy, Problem, f32, faults, fixed, scaled
from .codes import E2M1, E4M3, E8M0, dot, encode, filling, greatest, in_bytes, scales

ROWS, LENGTH, EPSILON, FLOOR = 12, 208, 1e-5, 2.0**-20
RECIPROCAL = Numpy("by a reciprocal")


def greatest_sizes(s, x, block):
    """Those of each block of a row, of which the last may be short."""
    sizes = x if "greatest value for greatest size" in s else np.abs(x)
    sizes = sizes * (np.arange(LENGTH) % block < block - 1) if "last of each block skipped" in s else sizes
    found = np.maximum.reduceat(sizes, np.arange(0, LENGTH, block), 1)
    if "neighbouring blocks share a scale" in s:
        found = np.maximum(found, found[:, np.minimum(np.arange(found.shape[1]) ^ 1, found.shape[1] - 1)])
    if "short block reads into the next row" in s:
        found[:-1, -1] = np.maximum(found[:-1, -1], sizes[1:, : -LENGTH % block].max(1))
    return found


def divided(s, x, steps, block):
    own = np.arange(LENGTH) // block
    steps = steps[:, np.maximum(own - 1, 0) if "elements take the scale before" in s else own]
    return x * (1 / steps) if "by a reciprocal" in s else x / steps


def mx(dtype):
    def kernel(s, x):
        sizes, top = greatest_sizes(s, x, 32), np.frexp(greatest(dtype))[1] - ("exponent one too low" in s)
        exponents = (
            np.frexp(sizes * f32(4 / 3) if "greatest size rounded to nearest" in s else sizes)[1] - top
        )
        if "scale rounded up" in s:
            exponents = np.ceil(np.log2(sizes / greatest(dtype)))
        exponents = np.clip(np.where(sizes == 0, -127, exponents), -127, 127)
        steps = np.ldexp(f32(1), exponents.astype(int))
        used = np.where(exponents == -127, 0, steps) if "least scale read as zero" in s else steps
        codes = encode(s, divided(s, x, used, 32), dtype)
        return in_bytes(s, codes) if dtype == E2M1 else codes, steps.astype(E8M0)

    return kernel


def packed(codes, *others):
    return ops.pack(codes), *others


def nvfp4(s, x, overall):
    sizes, overall = greatest_sizes(s, x, 16), 1 / overall if "tensor scale inverted" in s else overall
    wanted = sizes * f32(1 / 6) * (1 / overall) if "by a reciprocal" in s else sizes / f32(6) / overall
    how = {"block scale truncated": "truncation", "block scale does not saturate": "no saturation"}
    stored = encode([own for fault, own in how.items() if fault in s], wanted, E4M3)
    steps = (wanted if "elements take the unrounded scale" in s else f32(stored)) * overall
    steps = steps if "division by a scale of zero" in s else np.where(f32(stored) == 0, np.inf, steps)
    return in_bytes(s, encode(s, divided(s, x, steps, 16), E2M1)), stored


def normed(s, x, weight):
    squares = np.square(x).sum(1, keepdims=True) / f32(256 if "mean over the padded row" in s else LENGTH)
    unit = x / np.sqrt(squares + f32(0 if "no epsilon" in s else EPSILON))
    return unit, s.store(unit * weight)


def by_rows(s, unit, y):
    sizes = np.abs(unit if "greatest size before the weight" in s else y)
    sizes = sizes[:, :128] if "greatest size of the first tile" in s else sizes
    steps = sizes.max(1, keepdims=True) / f32(440 if "scale by 440" in s else 448)
    steps = steps if "no floor under the scale" in s else np.maximum(steps, f32(FLOOR))
    return encode(s, y * (1 / steps) if "by a reciprocal" in s else y / steps, E4M3), steps


def norm_to_float8(s, x, weight):
    codes, steps = by_rows(s, *normed(s, x, weight))
    return codes, 1 / steps if "scale stored inverted" in s else steps


def norm_to_float8_spec(x, weight):
    y = ops.astype(ops.rms_norm(x, weight, epsilon=EPSILON), "float32")
    steps = ops.maximum(ops.max(abs(y), 1, keepdims=True) / 448, FLOOR)
    return ops.quantize(y, steps, dtype=E4M3), steps


def norm_to_int4(s, x, residual, weight, step):
    y = normed(s, x if "residual left out" in s else s.store(x + residual), weight)[1]
    y = y * (1 / step) if "by a reciprocal" in s else y / step
    whole = np.trunc(y) if "truncation" in s else np.floor(y) if "rounded down" in s else np.rint(y)
    whole = np.trunc(y + f32(0.5)) if "a half added, then truncated" in s else whole
    whole = whole if "no saturation" in s else np.clip(whole, -7 if "saturates at -7" in s else -8, 7)
    return in_bytes(s, whole.astype(np.int8).astype("int4"))


def norm_to_int4_spec(x, residual, weight, step):
    return ops.pack(ops.quantize(ops.rms_norm(x + residual, weight, epsilon=EPSILON), step, dtype="int4"))


def gated_to_float8(s, gate, up):
    gate, up = (up, gate) if "gate and up swapped" in s else (gate, up)
    y = s.store(s.store(gate / (1 + np.exp(-gate))) * up)
    steps = np.maximum(greatest_sizes(s, y, 128) / f32(448), f32(FLOOR))
    return encode(s, divided(s, y, steps, 128), E4M3), steps


def gated_to_float8_spec(gate, up):
    y = ops.astype(ops.swish(gate) * up, "float32")
    sizes = ops.max(ops.reshape(ops.pad(abs(y), (0, -LENGTH % 128), axes=1), (ROWS, -1, 128)), 2)
    steps = ops.maximum(sizes / 448, FLOOR)
    return ops.quantize(y, steps, dtype=E4M3, block_size=128), steps


def layer(s, x, weight, matrix, scale):
    codes, steps = by_rows(s, *normed(s, x, weight))
    steps = np.roll(steps, 1, 0) if "scale of the row before" in s else steps
    end = LENGTH - 16 * ("K tail dropped" in s)
    return dot(s, codes[:, :end], matrix[:end]) * steps * scale


def layer_spec(x, weight, matrix, scale):
    codes, steps = norm_to_float8_spec(x, weight)
    return ops.astype(codes @ matrix * steps * scale, x.dtype)


def rows(rng, *names):
    return {name: rng.normal(size=(ROWS, LENGTH)) for name in names}


def with_weight(rng, *names):
    return rows(rng, *names) | {"weight": rng.uniform(0.5, 1.5, LENGTH)}


def outliers(name, factor):
    return scaled(**{name: np.where(np.arange(LENGTH) % 16 == 15, factor, 1)})


TIES = fixed(x=np.resize([6, 0.25, 0.75, 1.25, 1.75, 2.5, 3.5, 5, 1.0625, 1.1875], LENGTH))
BLOCKS = "greatest value for greatest size", "last of each block skipped", "neighbouring blocks share a scale"
ROUNDINGS = "truncation", "ties away from zero", "ties toward zero", "subnormal results flushed"
FUSED = [PLAIN, RECIPROCAL, Numpy("stored steps")]

PROBLEMS = [
    Problem(
        "mxfp8_quantiser",
        lambda rng: rows(rng, "x"),
        lambda x: ops.quantize_mx(x, E4M3),
        mx(E4M3),
        [PLAIN, RECIPROCAL, OUR_C],
        [
            *faults(*BLOCKS, *ROUNDINGS, "no saturation", "saturates at 240", "scale rounded up"),
            *faults(
                "exponent one too low", "short block reads into the next row", "least scale read as zero"
            ),
            *faults("rounded through float16", dtypes=F32),
        ],
        [TIES, outliers("x", 2.0**14), fixed(x=0)],
        dtypes=F32 + BF16,
    ),
    Problem(
        "mxfp4_quantiser",
        lambda rng: rows(rng, "x"),
        lambda x: packed(*ops.quantize_mx(x, E2M1)),
        mx(E2M1),
        [PLAIN, Numpy("by a reciprocal", "zero has no sign"), OUR_C],
        faults(
            *ROUNDINGS,
            *("nibbles swapped", "saturates at 4", "greatest size rounded to nearest"),
            *("elements take the scale before", "last of each block skipped"),
        ),
        [TIES],
        dtypes=F32 + BF16,
    ),
    Problem(
        "nvfp4_quantiser",
        lambda rng: rows(rng, "x") | {"overall": scales(rng, (), 2.0**-8)},
        lambda x, overall: packed(*ops.quantize_nvfp4(x, overall)),
        nvfp4,
        [PLAIN, RECIPROCAL, Numpy("zero has no sign")],
        faults(
            *BLOCKS,
            *("elements take the unrounded scale", "block scale truncated", "block scale does not saturate"),
            *("tensor scale inverted", "division by a scale of zero", "nibbles swapped", "truncation"),
        ),
        [scaled(x=100), scaled(x=1e-6)],
        ranges={"overall": (2.0**-12, 1)},
        dtypes=F32 + BF16,
    ),
    Problem(
        "rms_norm_to_float8",
        lambda rng: with_weight(rng, "x"),
        norm_to_float8_spec,
        norm_to_float8,
        [*FUSED, OUR_C],
        faults(
            *("mean over the padded row", "no epsilon", "greatest size before the weight", "scale by 440"),
            *("greatest size of the first tile", "no floor under the scale", "scale stored inverted"),
            *("truncation", "rounded through e5m2", "subnormal results flushed", "saturates at 240"),
        ),
        [scaled(x=1e-3), fixed(x=0), outliers("x", 2.0**13)],
        dtypes=F32 + F16,
    ),
    Problem(
        "rms_norm_to_int4",
        lambda rng: with_weight(rng, "x", "residual") | {"step": scales(rng, (), 0.25)},
        norm_to_int4_spec,
        norm_to_int4,
        FUSED,
        faults(
            *("residual left out", "truncation", "rounded down", "a half added, then truncated"),
            *("no saturation", "saturates at -7", "nibbles swapped", "mean over the padded row"),
        ),
        [scaled(step=0.25)],
        dtypes=F32 + BF16,
    ),
    Problem(
        "swiglu_to_float8",
        lambda rng: rows(rng, "gate", "up"),
        gated_to_float8_spec,
        gated_to_float8,
        FUSED,
        faults(*BLOCKS, "gate and up swapped", "elements take the scale before", "truncation"),
        [scaled(up=np.where(np.arange(LENGTH) == 127, 100, 1))],
        dtypes=BF16,
    ),
    Problem(
        "float8_layer",
        lambda rng: (
            with_weight(rng, "x")
            | {"matrix": filling(rng, (LENGTH, 32), E4M3), "scale": scales(rng, (32,), 2.0**-11)}
        ),
        layer_spec,
        layer,
        [PLAIN, Numpy("by a reciprocal", gpu="h100"), Numpy("stored steps", gpu="ada")],
        faults(
            *("scale of the row before", "K tail dropped", "no epsilon", "saturates at 240"),
            *("greatest size of the first tile", "mean over the padded row"),
        ),
        [scaled(x=1e-3), scaled(x=np.where(np.arange(LENGTH) == LENGTH - 1, 100, 1))],
        dtypes=F16 + BF16,
    ),
]
