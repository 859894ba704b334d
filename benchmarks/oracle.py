"""How often the oracle calls a correct kernel wrong, and how often it misses a wrong one.

    python benchmarks/oracle.py [--seed N] [PROBLEM...]

Beside it stand three fixed tolerances, each comparing with the exact result on the oracle's ordinary inputs.
It needs torch, jax, onnxruntime and a C compiler, and exits with 1 if the oracle falls short of its targets.
"""

import argparse
import sys
from collections import defaultdict

import numpy as np
from oracle_kernels import PROBLEMS, UNARY, WRONG, correct

import refimpl
from refimpl.oracle.backends import resolve, results_of
from refimpl.oracle.inputs import draw

LENGTHS = [16, 67, 256, 1031, 4096, 16384, 65536]
NEVER_MISSED = {"sum", "matmul", "conv", *UNARY}
# (rtol, atol) for float32 and for bfloat16.
TOLERANCES = {
    "np.allclose": [(1e-5, 1e-8), (1e-5, 1e-8)],
    "PyTorch": [(1.3e-6, 1e-5), (1.6e-2, 1e-5)],
    "ONNX": [(1e-3, 1e-7), (2**-6, 1e-7)],
}


def judged(backend, arguments, program, seed):
    """The oracle's report, and whether it and each tolerance reject the kernel."""
    report = refimpl.check(backend, program, seed=seed, explain=False, **arguments)
    inputs = draw(program, seed=seed)
    (exact,) = refimpl.evaluate(program, inputs).values()
    run = resolve(backend, {"arrays": arguments.get("arrays")}).prepare(program)
    (got,) = results_of(run(*inputs.values()))
    pair, half = (got.astype(float), exact.astype(float)), exact.dtype.itemsize == 2
    close = [np.allclose(*pair, *each[half], equal_nan=True) for each in TOLERANCES.values()]
    return report, [report.verdict == "wrong", *(not each for each in close)]


def table(title, rejections):
    print(f"\n{title:<24}{'kernels':>8}{'pairs':>7}{'oracle':>8}", *(f"{name:>12}" for name in TOLERANCES))
    everything = [row for rows in rejections.values() for row in rows]
    for name, rows in {**rejections, "all": everything}.items():
        ours, *others = np.sum(rows, 0)
        print(
            f"{name:<24}{len(rows) // len(LENGTHS):>8}{len(rows):>7}{ours:>8}", *(f"{n:>12}" for n in others)
        )
    return np.mean(everything, 0)[0]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("problems", nargs="*", metavar="PROBLEM", help=", ".join(PROBLEMS))
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    alarms, catches, failed = defaultdict(list), defaultdict(list), False
    for problem in arguments.problems or PROBLEMS:
        for n in LENGTHS:
            program = PROBLEMS[problem](n)
            for name, (backend, more) in correct(problem).items():
                report, rejected = judged(backend, more, program, arguments.seed)
                alarms[name].append(rejected)
                if not report.ok:
                    failed |= report.verdict != "inconclusive"
                    print(f"{problem} of {name}, n = {n}: {report}", flush=True)
            for name, kernel in WRONG[problem].items():
                report, rejected = judged(kernel, {}, program, arguments.seed)
                if report.verdict == "crashed" or (rejected[0] and not report.findings):
                    sys.exit(f"{problem}, {name}: the fault is not a subtle one. {report}")
                catches[problem].append(rejected)
                if not rejected[0]:
                    failed |= problem in NEVER_MISSED
                    print(f"missed: {problem}, {name}, n = {n} ({report.verdict})", flush=True)
    table("Correct, but rejected", alarms)
    share = table("Wrong, and caught", catches)
    print(f"\nThe oracle caught {share:.1%} of the (fault, length) pairs.")
    sys.exit(int(failed or share < 0.95))


if __name__ == "__main__":
    with np.errstate(all="ignore"):
        main()
