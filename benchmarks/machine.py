"""The machine's own limits, measured: multiply-adds from registers, and copying at a given size."""

import ctypes
import functools

import numpy as np

from codegen.runtime import host, library, native
from codegen.runtime.kernel import aligned_empty
from codegen.scheduling.machines import CPUS

CHAINS, STEPS = 12, 100_000
LANES = CPUS[host.host_cpu()].vector_bytes // 4
_TEXT = f"""
#include "exactop.h"
void spin(float *seed, int threads) {{
  #pragma omp parallel for num_threads(threads)
  for (int thread = 0; thread < threads; thread++) {{
    f32x{LANES} sums[{CHAINS}], factor = splat_f32x{LANES}(seed[threads]);
    UNROLLED for (int at = 0; at < {CHAINS}; at++) sums[at] = factor + (float)at;
    for (int step = 0; step < {STEPS}; step++)
      UNROLLED for (int at = 0; at < {CHAINS}; at++)
        sums[at] = multiply_add_f32x{LANES}(factor, factor, sums[at]);
    UNROLLED for (int at = 1; at < {CHAINS}; at++) sums[0] += sums[at];
    seed[thread] = sums[0][0];
  }}
}}
void copy(const float *from, float *to, int64_t vectors, int repeats, int threads) {{
  #pragma omp parallel num_threads(threads)
  for (int repeat = 0; repeat < repeats; repeat++) {{
    #pragma omp for schedule(static) nowait
    for (int64_t at = 0; at < vectors; at++)
      store_f32x{LANES}(to + {LANES} * at, -load_f32x{LANES}(from + {LANES} * at));
  }}
}}
"""


def _library():
    sources = {"probe.c": _TEXT, "exactop.h": library.header("c", _TEXT)}
    return ctypes.CDLL(native.compile_library(sources, cpu=host.host_cpu()))


def spin_flops(threads):
    return 2 * LANES * CHAINS * STEPS * threads


def spinning(threads):
    seed = np.ones(threads + 1, np.float32)
    return [functools.partial(_library().spin, seed.ctypes.data_as(ctypes.c_void_p), threads)]


def repeats(size):
    """How many copies one call makes, so that the call's own cost is hidden."""
    return max(2**24 // size, 1)


def copying(size, threads):
    """Reads half of `size` bytes and writes the other half, with one thread and with all."""
    vectors = max(size // (8 * LANES), 1)
    arrays = [aligned_empty((vectors * LANES,), np.dtype("float32"), vectors * LANES * 4) for _ in range(2)]
    arrays[0][...] = 1
    pointers = [each.ctypes.data_as(ctypes.c_void_p) for each in arrays]
    counts = ctypes.c_int64(vectors), repeats(size)
    return [functools.partial(_library().copy, *pointers, *counts, n) for n in {1, threads}]
