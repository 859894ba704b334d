"""Lesson 4: matmul from three loops to library speed, timed at each step.

    python 4_matmul.py [SIZE]

For a fair race on one core, set OMP_NUM_THREADS=1 and OPENBLAS_NUM_THREADS=1.
"""

import sys
import time

import numpy as np

import codegen
import refimpl

size = int(sys.argv[1]) if len(sys.argv) > 1 else 768
seconds = min(0.5, 0.5 * (size / 768) ** 3)  # of timing, for each step

a, b = (refimpl.placeholder(name, (size, size), "float32") for name in "ab")
program = refimpl.Program("matmul", [a, b], {"y": a @ b})
arrays = np.random.default_rng(0).standard_normal((2, size, size), np.float32)


def numpy_time():
    out, times = np.empty_like(arrays[0]), []
    while len(times) < 3 or sum(times) < seconds:
        start = time.perf_counter()
        np.matmul(*arrays, out=out)
        times.append(time.perf_counter() - start)
    time.sleep(seconds / 2)  # numpy's threads spin for a while, and would take our cores
    return min(times)


def show(label, taken):
    print(
        f"{label:<42}{taken * 1e3:>9.2f} ms{2 * size**3 / taken / 1e9:>8.1f} GFLOP/s{library / taken:>7.2f}x"
    )


def timed(label, steps):
    kernel = codegen.compile(program, schedule=steps)
    show(f"{len(steps.directives)}  {label}", kernel.time(*arrays, seconds=seconds).minimum)
    return steps


library = numpy_time()
show("numpy", library)

# Each sum walks down a column of b, and each addition waits for the last. The C compiler helps a little.
steps = timed("three loops", codegen.schedule(program))

# The tile must fit the vector registers: AVX-512 has 32 of 16 floats, and AVX2 has 16 of 8.
lanes = (
    steps.split("y", j=16).reorder("y", "k", "j_inner").vectorize("y", "j_inner").stages["y"]["j_inner_lane"]
)
width = 4 * lanes if lanes == 16 else 2 * lanes

# Splitting alone gains nothing. It only names a tile of y, 6 rows high.
steps = timed(f"split y into tiles of 6 by {width}", steps.split("y", i=6, j=width))

# With k outside the tile, its sums are independent, and each element that is loaded is used many times.
steps = steps.reorder("y", "j_outer", "i_outer", "k", "i_inner", "j_inner")
steps = timed("reorder: a whole tile for each k", steps)

# A row of the tile is a few vectors. Once the rows are unrolled too, the whole tile stays in registers.
steps = timed("vectorize each row of the tile", steps.vectorize("y", "j_inner"))
steps = timed("unroll the tile", steps.unroll("y", "i_inner"))

# One instruction multiplies and adds. It rounds once, so this is the only step that changes any bit.
steps = timed("fuse each multiply with its add", steps.use_fma("y"))

# All the tiles of a column read one panel of b. A contiguous copy of it sits better in the cache, but takes
# time to make. Whether that pays depends on the size and on the CPU.
steps = timed("pack a panel of b", steps.cache_read("y", "b", at="j_outer"))

# Panels are independent, so each core takes its share of them.
steps = timed("share the panels among the cores", steps.parallel("y", "j_outer"))

print(f"\n{steps}\n")
kernel = codegen.compile(program, schedule=steps)
print(refimpl.assert_matches(program, dict(zip("ab", arrays, strict=True)), {"y": kernel(*arrays)}))
