"""The problems of benchmarks/oracle.py, each with its correct kernels and its subtly wrong ones.

A problem is a program for each reduction length n, which for an elementwise op is the number of elements.
"""

import ctypes
import functools
import subprocess
import tempfile
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import scipy.special
import torch
from ml_dtypes import bfloat16
from numpy.lib.stride_tricks import sliding_window_view

import refimpl
from refimpl import ops

f16, f32, EPSILON = np.float16, np.float32, np.float32(1e-5)


def program(function, *shapes, dtype="float32"):
    inputs = [refimpl.placeholder(name, shape, dtype) for name, shape in zip("abc", shapes, strict=False)]
    return refimpl.Program("kernel", inputs, {"y": function(*inputs)})


def conv_program(n):
    channels = max(n // 9, 2)
    return program(lambda x, w: ops.conv(x, w, padding=1), (1, channels, 4, 5), (2, channels, 3, 3))


def rms_matmul_program(n):
    return program(lambda x, g, w: ops.rms_norm(x, g) @ w, (4, n), (n,), (n, 8), dtype="bfloat16")


UNARY = ["exp", "log", "tanh", "erf", "sigmoid"]
PROBLEMS = {
    "sum": lambda n: program(lambda x: ops.sum(x, 1), (4, n)),
    "mean": lambda n: program(lambda x: ops.mean(x, 1), (4, n)),
    "matmul": lambda n: program(ops.matmul, (4, n), (n, 8)),
    "conv": conv_program,
    "softmax": lambda n: program(ops.softmax, (4, n)),
    "layer_norm": lambda n: program(ops.layer_norm, (4, n), (n,), (n,)),
    "argmax": lambda n: program(lambda x: ops.argmax(x, 1), (4, n)),
    **{name: lambda n, name=name: program(getattr(ops, name), (n,)) for name in UNARY},
    "rms_matmul": rms_matmul_program,
}


def in_order(x, dtype=f32):
    """The sum along the last axis, one term after another."""
    return np.cumsum(x, -1, dtype)[..., -1].astype(f32)


def kept(x, bits, rounded=True):
    """float32 values cut to so many significant bits."""
    drop = 24 - bits
    return ((x.view(np.uint32) + (rounded << drop - 1)) >> drop << drop).view(f32)


def through(dtype, x):
    return x.astype(dtype).astype(f32)


def flushed(x, limit):
    return np.where(abs(x) < limit, 0, x)


def split_bfloat16(a, b):
    """Three products of bfloat16 halves, which leave out the product of the low ones."""
    high_a, high_b = through(bfloat16, a), through(bfloat16, b)
    return high_a @ high_b + through(bfloat16, a - high_a) @ high_b + high_a @ through(bfloat16, b - high_b)


def in_blocks(a, b, store):
    """A product in four blocks of terms, each of whose sums is stored."""
    return sum(store(p @ q) for p, q in zip(np.array_split(a, 4, 1), np.array_split(b, 4), strict=True))


def conv(x, w, mode="constant", pads=((1, 1), (1, 1))):
    taps = sliding_window_view(np.pad(x, [(0, 0), (0, 0), *pads], mode), (3, 3), (2, 3))
    return np.ascontiguousarray(np.tensordot(taps, w, [(1, 4, 5), (1, 2, 3)]).transpose(0, 3, 1, 2))


def without_last_tap(w):
    w[:, -1, -1, -1] = 0
    return w


def softmax(x, exp=np.exp, top=lambda x: x.max(1, keepdims=True), total=lambda e: e.sum(1)):
    powers = exp(x - top(x))
    return powers / total(powers)[:, None]


def layer_norm(x, scale, bias, mean=lambda x: x.mean(1), variance=None, root=lambda v: np.sqrt(v + EPSILON)):
    centred = x - mean(x)[:, None]
    spread = (centred * centred).mean(1) if variance is None else variance(x, centred)
    return centred / root(spread)[:, None] * scale + bias


def rms_matmul(
    x, g, w, store=lambda h: h, square=lambda x: (x * x).mean(1), epsilon=EPSILON, product=np.matmul
):
    x, g, w = f32(x), f32(g), f32(w)
    return product(store(x / np.sqrt(square(x) + epsilon)[:, None] * g), w).astype(bfloat16)


def schraudolph(x):
    """exp by writing into the exponent, with a quadratic for the fraction."""
    whole, part = np.divmod(np.clip(x * f32(1.442695), -200, 200), 1)
    return np.ldexp(1 + part * (f32(0.6565) + f32(0.3435) * part), np.nan_to_num(whole).astype(int))


def erf_7_1_26(x):
    """Abramowitz and Stegun's formula, good to 1.5e-7 absolutely but not relatively."""
    t = 1 / (1 + f32(0.3275911) * abs(x))
    series = np.polyval(f32([1.061405429, -1.453152027, 1.421413741, -0.284496736, 0.254829592, 0]), t)
    return np.copysign(1 - series * np.exp(-x * x), x)


WRONG = {
    "sum": {
        "last term dropped": lambda x: x[:, :-1].sum(1),
        "first term dropped": lambda x: x[:, 1:].sum(1),
        "a middle term twice": lambda x: x.sum(1) + x[:, x.shape[1] // 2],
        "last term from the next row": lambda x: x[:, :-1].sum(1) + np.roll(x[:, -1], -1),
        "float16 accumulator": lambda x: in_order(x, f16),
        "bfloat16 inputs": lambda x: through(bfloat16, x).sum(1),
        "result through float16": lambda x: through(f16, x.sum(1)),
        "small results flushed": lambda x: flushed(x.sum(1), 1e-7),
        "NaN skipped": lambda x: np.nansum(x, 1),
    },
    "mean": {
        "over n - 1": lambda x: x.sum(1) / (x.shape[1] - 1),
        "last term dropped": lambda x: x[:, :-1].sum(1) / x.shape[1],
        "epsilon in the count": lambda x: x.sum(1) / f32(x.shape[1] * (1 + 1e-5)),
        "float16 inputs": lambda x: through(f16, x).mean(1),
    },
    "matmul": {
        "last term dropped": lambda a, b: a[:, :-1] @ b[:-1],
        "two terms crossed": lambda a, b: a @ b[[1, 0, *range(2, len(b))]],
        "last column one term short": lambda a, b: np.hstack([a @ b[:, :-1], a[:, 1:] @ b[1:, -1:]]),
        "TF32 inputs": lambda a, b: kept(a, 11) @ kept(b, 11),
        "TF32 weights, truncated": lambda a, b: a @ kept(b, 11, rounded=False),
        "float16 inputs": lambda a, b: through(f16, a) @ through(f16, b),
        "split bfloat16": split_bfloat16,
        "float16 accumulator": lambda a, b: in_order(a[:, None] * b.T, f16),
        "partial sums stored in TF32": lambda a, b: in_blocks(a, b, lambda y: kept(y, 11)),
        "small results flushed": lambda a, b: flushed(a @ b, 1e-12),
        "accumulator starts at 1e-7": lambda a, b: a @ b + f32(1e-7),
    },
    "conv": {
        "padded by its edge": lambda x, w: conv(x, w, "edge"),
        "padding wraps around": lambda x, w: conv(x, w, "wrap"),
        "padding all on one side": lambda x, w: conv(x, w, pads=((1, 1), (2, 0))),
        "kernel flipped": lambda x, w: conv(x, w[..., ::-1, ::-1]),
        "last channel dropped": lambda x, w: conv(x[:, :-1], w[:, :-1]),
        "last tap dropped": lambda x, w: conv(x, without_last_tap(w)),
        "TF32 inputs": lambda x, w: conv(kept(x, 11), kept(w, 11)),
        "float16 weights": lambda x, w: conv(x, through(f16, w)),
    },
    "softmax": {
        "no shift": functools.partial(softmax, top=lambda x: 0),
        "maximum starts at 0": functools.partial(softmax, top=lambda x: x.max(1, keepdims=True, initial=0)),
        "last term not in the sum": functools.partial(softmax, total=lambda e: e[:, :-1].sum(1)),
        "1e-4 added to the sum": functools.partial(softmax, total=lambda e: e.sum(1) + f32(1e-4)),
        "float16 exp": functools.partial(softmax, exp=lambda x: through(f16, np.exp(x))),
        "quadratic exp": functools.partial(softmax, exp=schraudolph),
    },
    "layer_norm": {
        "variance over n - 1": functools.partial(layer_norm, variance=lambda x, c: c.var(1, ddof=1)),
        "variance in one pass": functools.partial(
            layer_norm, variance=lambda x, c: (x * x).mean(1) - x.mean(1) ** 2
        ),
        "epsilon outside the root": functools.partial(layer_norm, root=lambda v: np.sqrt(v) + EPSILON),
        "epsilon of 1e-6": functools.partial(layer_norm, root=lambda v: np.sqrt(v + f32(1e-6))),
        "last term not in the mean": functools.partial(
            layer_norm, mean=lambda x: x[:, :-1].sum(1) / x.shape[1]
        ),
        "root through float16": functools.partial(
            layer_norm, root=lambda v: through(f16, np.sqrt(v + EPSILON))
        ),
    },
    "argmax": {
        "last of the ties": lambda x: x.shape[1] - 1 - x[:, ::-1].argmax(1),
        "last element not seen": lambda x: x[:, :-1].argmax(1),
        "best starts at 0": lambda x: np.maximum(x, 0).argmax(1),
        "compares in float16": lambda x: f16(x).argmax(1),
    },
    "exp": {
        "clamped at 88": lambda x: np.exp(np.minimum(x, 88)),
        "as 2^(x log2 e)": lambda x: np.exp2(x * f32(1.442695)),
        "zero below -20": lambda x: np.where(x < -20, 0, np.exp(x)),
    },
    "log": {
        "of x + 1e-12": lambda x: np.log(x + f32(1e-12)),
        "of |x|": lambda x: np.log(abs(x)),
        "subnormals as the least normal": lambda x: np.log(np.where(x > 0, np.maximum(x, 2**-126), x)),
    },
    "tanh": {
        "from exp, which cancels": lambda x: 1 - 2 / (np.exp(2 * x) + 1),
        "as sinh / cosh": lambda x: np.sinh(x) / np.cosh(x),
        "1 beyond 5": lambda x: np.where(abs(x) > 5, np.sign(x), np.tanh(x)),
    },
    "erf": {
        "by tanh": lambda x: np.tanh(f32(1.12838) * (x + f32(0.08943) * x**3)),
        "Abramowitz and Stegun": erf_7_1_26,
    },
    "sigmoid": {
        "as e^x / (1 + e^x)": lambda x: np.exp(x) / (1 + np.exp(x)),
        "clamped at ±10": lambda x: scipy.special.expit(np.clip(x, -10, 10)),
    },
    "rms_matmul": {
        "last term dropped": functools.partial(rms_matmul, product=lambda h, w: h[:, :-1] @ w[:-1]),
        "bfloat16 accumulator": functools.partial(
            rms_matmul, product=lambda h, w: in_order(h[:, None] * w.T, bfloat16)
        ),
        "no epsilon": functools.partial(rms_matmul, epsilon=0),
        "mean subtracted": lambda x, g, w: rms_matmul(f32(x) - f32(x).mean(1, keepdims=True), g, w),
        "squares in float16": functools.partial(rms_matmul, square=lambda x: f32(f16(x) ** 2).mean(1)),
        "intermediate in 4 bits": functools.partial(rms_matmul, store=lambda h: kept(h, 4)),
    },
}

NAIVE_C = """
#include <math.h>
#define EACH(i, n) for (long i = 0; i < (n); i++)
#define KERNEL(name) void naive_##name(long n, float *y, const float *x, const float *b, const float *c)
#define MAP(name, formula) KERNEL(name) { EACH(i, n) y[i] = formula; }
static float total(const float *x, long n) { float s = 0; EACH(k, n) s += x[k]; return s; }
MAP(exp, expf(x[i])) MAP(log, logf(x[i])) MAP(tanh, tanhf(x[i])) MAP(erf, erff(x[i]))
MAP(sigmoid, 1 / (1 + expf(-x[i])))
KERNEL(sum) { EACH(i, 4) y[i] = total(x + i * n, n); }
KERNEL(mean) { EACH(i, 4) y[i] = total(x + i * n, n) / n; }
KERNEL(matmul) { EACH(i, 4) EACH(j, 8) EACH(k, n) y[i * 8 + j] += x[i * n + k] * b[k * 8 + j]; }
KERNEL(conv) {
  EACH(f, 2) EACH(i, 4) EACH(j, 5) EACH(k, n) EACH(p, 3) EACH(q, 3)
    if (i + p >= 1 && i + p <= 4 && j + q >= 1 && j + q <= 5)
      y[(f * 4 + i) * 5 + j] += x[(k * 4 + i + p - 1) * 5 + j + q - 1] * b[((f * n + k) * 3 + p) * 3 + q];
}
KERNEL(softmax) {
  for (int i = 0; i < 4; i++, x += n, y += n) {
    float top = -INFINITY;
    EACH(k, n) top = fmaxf(top, x[k]);
    EACH(k, n) y[k] = expf(x[k] - top);
    float sum = total(y, n);
    EACH(k, n) y[k] /= sum;
  }
}
KERNEL(layer_norm) {
  for (int i = 0; i < 4; i++, x += n, y += n) {
    float mean = total(x, n) / n, squares = 0;
    EACH(k, n) squares += (x[k] - mean) * (x[k] - mean);
    EACH(k, n) y[k] = (x[k] - mean) / sqrtf(squares / n + 1e-5f) * b[k] + c[k];
  }
}
KERNEL(argmax) { EACH(i, 4) EACH(k, n) if (x[i * n + k] > x[i * n + (long)y[i]]) y[i] = k; }
KERNEL(rms_matmul) {
  EACH(i, 4) {
    float squares = 0;
    EACH(k, n) squares += x[i * n + k] * x[i * n + k];
    float gain = 1 / sqrtf(squares / n + 1e-5f);
    EACH(j, 8) EACH(k, n) y[i * 8 + j] += x[i * n + k] * gain * b[k] * c[k * 8 + j];
  }
}
"""


@functools.cache
def naive_library():
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "naive.so"
        command = ["cc", "-O2", "-shared", "-fPIC", "-xc", "-", "-lm", "-o", path]
        subprocess.run(command, input=NAIVE_C, text=True, check=True)
        return ctypes.CDLL(path)


class NaiveC:
    """Sequential loops in float32."""

    def __init__(self, problem):
        self.function = getattr(naive_library(), f"naive_{problem}")

    def prepare(self, program):
        (output,), shape = program.outputs, program.inputs[0].shape

        def run(*arrays):
            y, *operands = buffers = [np.zeros(output.shape, f32), *map(f32, arrays)]
            pointers = [each.ctypes for each in buffers] + [None] * (3 - len(operands))
            self.function(ctypes.c_long(shape[min(1, len(shape) - 1)]), *pointers)
            return y.astype(output.dtype)

        return run


def jax_rms_matmul(x, g, w):
    x = x.astype(f32)
    return (x * jax.lax.rsqrt((x * x).mean(1, keepdims=True) + EPSILON) * g).astype(g.dtype) @ w


NUMPY = {
    "sum": lambda x: x.sum(1),
    "mean": lambda x: x.mean(1),
    "matmul": np.matmul,
    "conv": conv,
    "softmax": softmax,
    "layer_norm": layer_norm,
    "argmax": lambda x: x.argmax(1),
    **{
        "exp": np.exp,
        "log": np.log,
        "tanh": np.tanh,
        "erf": scipy.special.erf,
        "sigmoid": scipy.special.expit,
    },
    "rms_matmul": rms_matmul,
}
JAX = {
    **{name: NUMPY[name] for name in ("sum", "mean", "argmax")},
    "matmul": jnp.matmul,
    "conv": lambda x, w: jax.lax.conv(x, w, (1, 1), "SAME"),
    "softmax": jax.nn.softmax,
    "layer_norm": lambda x, g, b: jax.nn.standardize(x, algorithm="stable") * g + b,
    **{"exp": jnp.exp, "log": jnp.log, "tanh": jnp.tanh, "erf": jax.lax.erf, "sigmoid": jax.nn.sigmoid},
    "rms_matmul": jax_rms_matmul,
}


def correct(problem):
    """Each correct kernel's backend, and the other arguments of `check` that it needs."""
    kernels = {
        "numpy": (NUMPY[problem], {}),
        "PyTorch": ("torch", {"profile": "default"}),
        "ONNX Runtime": ("onnxruntime", {}),
        # XLA's CPU code runs with subnormals flushed, by design.
        "JAX": (jax.jit(JAX[problem]), {"arrays": "jax", "profile": "flush-subnormals"}),
        "naive C": (NaiveC(problem), {}),
    }
    if problem == "rms_matmul":
        del kernels["ONNX Runtime"]  # it has no bfloat16 MatMul on the CPU

        def eager(x, g, w):
            return torch.nn.functional.rms_norm(x, g.shape, g, 1e-5) @ w

        kernels["PyTorch"] = eager, {"arrays": "torch"}
        kernels["numpy, rounding between"] = (
            functools.partial(rms_matmul, store=lambda h: through(bfloat16, h)),
            {},
        )
    return kernels
