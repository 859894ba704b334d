"""How these kernels encode and decode, with the faults that they share."""

import ml_dtypes
import numpy as np

import refimpl

from ..problem import f32

E4M3, E5M2, E8M0, E2M1 = "float8_e4m3fn", "float8_e5m2", "float8_e8m0fnu", "float4_e2m1fn"


def greatest(dtype):
    return f32(ml_dtypes.finfo(dtype).max)


def filling(rng, shape, dtype):
    """Values as a quantiser leaves them, with the greatest near the end of the type."""
    return np.clip(rng.normal(size=shape) * greatest(dtype) / 3, -greatest(dtype), greatest(dtype)).astype(
        dtype
    )


def scales(rng, shape, size):
    return f32(size * np.exp2(rng.uniform(-1, 1, shape)))


def encode(s, x, dtype):
    """Float32 values in a narrow float, saturated."""
    info = ml_dtypes.finfo(dtype)
    most = f32(240) if "saturates at 240" in s else f32(4) if "saturates at 4" in s else greatest(dtype)
    x = x if "no saturation" in s else np.clip(x, -most, most)
    step = np.exp2(np.maximum(np.frexp(x)[1] - 1, info.minexp) - info.nmant, dtype=f32)
    if "truncation" in s:
        x = np.trunc(x / step) * step
    if "ties away from zero" in s:
        x = np.copysign(np.floor(np.abs(x) / np.float64(step) + 0.5) * step, x)
    if "ties toward zero" in s:
        x = np.copysign(np.ceil(np.abs(x) / np.float64(step) - 0.5) * step, x)
    if "subnormal results flushed" in s:
        x = np.where(np.abs(x) < f32(info.smallest_normal), 0 * x, x)
    if "rounded through float16" in s:
        x = x.astype("float16")
    if "rounded through e5m2" in s:
        x = x.astype(E5M2)
    if "zero has no sign" in s:
        x = np.where(f32(x).astype(dtype) == 0, 0, x)
    return f32(x).astype(dtype)


def decode(s, x):
    """A narrow float as the kernel reads it, in its own dtype."""
    size, tiny = np.abs(f32(x)), f32(ml_dtypes.finfo(x.dtype).smallest_normal)
    if "subnormals read as zero" in s:
        return np.where(size < tiny, x.dtype.type(0), x)
    if "subnormals read with a leading one" in s:
        return np.where((size < tiny) & (size > 0), np.copysign((size + tiny) / 2, f32(x)), f32(x)).astype(
            x.dtype
        )
    if "the top exponent read as NaN" in s:
        return np.where(size >= 256, x.dtype.type("nan"), x)
    return x


def dot(s, a, b, start=None):
    """The product of two matrices in their own dtypes, in float32."""
    if s.gpu:
        return refimpl.tensor_core(a, b, start, gpu=s.gpu)
    return f32(a) @ f32(b) + (0 if start is None else start)


def nibbles(s, words, axis):
    """The 4-bit fields of some words along an axis, lowest first."""
    order = np.arange(2 * words.itemsize)
    order = order ^ 1 if "nibbles swapped" in s else order[::-1] if "highest nibble first" in s else order
    fields = np.moveaxis(words, axis, -1)[..., None] >> (4 * order).astype(words.dtype)
    masked = fields & (7 if "mask of three bits" in s else 15)
    if "top nibble keeps its sign" in s:
        masked[..., -1] = fields[..., -1]
    return np.moveaxis(masked.reshape(*masked.shape[:-2], -1), -1, axis)


def in_bytes(s, codes):
    """Two neighbours of the last axis in each."""
    low, high = (codes.view(np.uint8)[..., at::2] for at in ((1, 0) if "nibbles swapped" in s else (0, 1)))
    return low | high << 4
