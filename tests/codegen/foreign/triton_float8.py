"""A Triton kernel on float8 tensors."""

import triton
import triton.language as tl


@triton.jit
def product(a, b, y, small, N: tl.constexpr):
    at = tl.arange(0, N)[:, None] * N + tl.arange(0, N)[None, :]
    left = tl.load(a + at)
    tl.store(y + at, tl.dot(left, tl.load(b + at)))
    tl.store(small + at, (left.to(tl.float32) * 0.3).to(tl.float8e4nv))


@triton.jit
def quantise(x, q, scales, N: tl.constexpr):
    at = tl.program_id(0) * N + tl.arange(0, N)
    row = tl.load(x + at)
    scale = tl.maximum(tl.max(tl.abs(row)), 1e-12) / 448
    tl.store(q + at, (row * (1 / scale)).to(tl.float8e4nv))
    tl.store(scales + tl.program_id(0), scale)
