"""How time and memory grow with the job, as docs/limits.md shows it.

`python benchmarks/scaling.py chains` times each step on chains of 1,000 and 10,000 nodes, and
`python benchmarks/scaling.py tensors` runs the reference on large tensors. Times are CPU seconds, the
C compiler's included, from an empty build cache.
"""

import os
import resource
import sys
import tempfile
import tracemalloc

import numpy as np

import codegen
import refimpl
from refimpl import ops


def cpu_seconds():
    usages = map(resource.getrusage, (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
    return sum(usage.ru_utime + usage.ru_stime for usage in usages)


def timed(function, *arguments):
    start = cpu_seconds()
    result = function(*arguments)
    return result, cpu_seconds() - start


LINKS = {
    "elementwise": lambda y, at: ops.relu(y) if at % 2 else y + at / 2**20,
    "matmul": lambda y, at: y @ np.roll(np.eye(8, dtype="float32"), at, axis=0),
}


def chain(link, length):
    y = x = refimpl.placeholder("x", (4, 8), "float32")
    for at in range(length):
        y = link(y, at)
    return refimpl.Program("chain", [x], {"y": y})


def steps(link, length):
    seconds = {}
    program, seconds["load"] = timed(refimpl.load, refimpl.to_onnx(chain(link, length)))
    _, seconds["evaluate"] = timed(refimpl.evaluate, program, {"x": np.ones((4, 8), "float32")})
    _, seconds["emit"] = timed(codegen.emit, program)
    kernel, seconds["compile"] = timed(codegen.compile, program)
    report, seconds["check"] = timed(refimpl.check, kernel, program)
    return ", ".join(f"{step} {time:.2f}" for step, time in seconds.items()) + f" ({report.verdict})"


def chains(*names):
    for name in names or LINKS:
        link = LINKS[name]
        steps(link, 4)  # for the imports
        for length in (1_000, 10_000):
            line = steps(link, length)
            peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> 10
            print(f"{name}, {length:,} nodes: {line}; peak so far {peak} MiB", flush=True)


WORKLOADS = {
    "exp": (ops.exp, (1024, 2048)),
    "sum": (lambda x: ops.sum(x, axis=0), (1024, 2048)),
    "softmax": (ops.softmax, (1024, 2048)),
    "top_k": (lambda x: ops.top_k(x, k=5, axis=1)[0], (1024, 2048)),
    "matmul": (ops.matmul, (512, 512), (512, 512)),
    "conv": (lambda x, w: ops.conv(x, w, padding=1), (2, 512, 7, 7), (512, 512, 3, 3)),
    "avg_pool": (lambda x: ops.avg_pool(x, 3, stride=2, padding=1), (2, 64, 112, 112)),
}


def tensors():
    random = np.random.default_rng(0)
    for name, (build, (rows, *rest), *others) in WORKLOADS.items():
        for scale in (1, 10):
            shapes = [(scale * rows, *rest), *others]
            values = [refimpl.placeholder(f"x{at}", shape, "float32") for at, shape in enumerate(shapes)]
            program = refimpl.Program(name, values, {"y": build(*values)})
            inputs = {x.name: random.standard_normal(x.shape, "float32") for x in values}
            if scale == 1:
                refimpl.evaluate(program, inputs)  # for the imports
            tracemalloc.start()
            results, seconds = timed(refimpl.evaluate, program, inputs)
            extra = tracemalloc.get_traced_memory()[1] - results["y"].nbytes
            tracemalloc.stop()
            print(
                f"{name} {shapes[0]}: {seconds:.2f} s, {extra / 2**20:.1f} MiB beside its tensors", flush=True
            )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as os.environ["EXACTOP_CACHE"]:
        {"chains": chains, "tensors": tensors}[sys.argv[1]](*sys.argv[2:])
