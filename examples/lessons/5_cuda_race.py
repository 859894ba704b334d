"""Lesson 5: a CUDA reduction, and the race that the checker finds. It needs a C++ compiler, and no GPU."""

import codegen
import refimpl
from refimpl import ops

x = refimpl.placeholder("x", (2, 512), "float32")
program = refimpl.Program("row_sum", [x], {"y": ops.sum(x, axis=1)})

# A block for each row. A sum is one chain of additions, so its loop cannot simply go to the threads.
steps = codegen.schedule(program, "cuda").bind("y", "i", "blockIdx.x")
try:
    steps.bind("y", "k", "threadIdx.x")
except refimpl.Error as error:
    print(error)

# Each of 128 threads gets a partial sum of its own. The 32 threads of a warp merge theirs by shuffles,
# and the four warps merge theirs through shared memory.
steps = steps.split_reduction("y", k=128).bind("y", "k_inner", "threadIdx.x")
text = codegen.emit(program, "cuda", steps)
print(f"\n{text}")
print(refimpl.assert_matches(codegen.compile(program, "cuda-emulated", steps), program))

# The barrier keeps one warp from reading a sum that another has yet to write. On a GPU the kernel may well
# pass a test without it. The checker asks what orders two accesses, so it finds the race on every run.
print("\nWithout the barrier:")
racy = codegen.compile(program, "cuda-emulated", steps, source=text.replace("__syncthreads();", ""))
print(refimpl.check(racy, program))
