"""Shows, without the oracle's bounds, that the fused corpus is labelled truly.

    python benchmarks/oracle_witnesses.py [PROBLEM...]

Each kernel runs on its problem's ordinary inputs and then on its witnesses, always in the same buffers.
A right kernel must be close to the reference on the first, and finite on the others wherever the
reference is. A faulty one must write to an input, or somewhere be many times further off than any right
kernel is in that row.
"""

import argparse
import sys

import fused
import ml_dtypes
import numpy as np
from oracle_cases import fused_cases

import refimpl

CLOSE = 32  # rounding units of the greatest result
CLEARLY = 8  # times the right kernels' greatest error, plus a rounding unit


def results(case, trials):
    """Every output of every trial, read after the last call, and whether the inputs were left alone."""
    run, buffers = case.prepared(), [x.copy("K") for x in case.ordinary(0).values()]
    outputs, untouched = [], True
    for inputs in trials:
        for buffer, x in zip(buffers, inputs.values(), strict=True):
            buffer[...] = x
        outputs += run(*buffers)
        untouched &= all(a.tobytes() == b.tobytes() for a, b in zip(buffers, inputs.values(), strict=True))
    return [y.astype(float) for y in outputs], untouched


def errors(got, exact):
    """Infinite where a result is wrongly not finite, and 0 where the reference itself is not."""
    return np.where(np.isfinite(exact), np.where(np.isfinite(got), abs(got - exact), np.inf), 0)


def mislabelled(problem, dtype):
    program, unit = problem.program(dtype), float(ml_dtypes.finfo(dtype).eps) / 2
    trials = [problem.inputs(dtype, witness) for witness in [None, *problem.witnesses]]
    exact = [y.astype(float) for inputs in trials for y in refimpl.evaluate(program, inputs).values()]
    rounding = [unit * abs(y) + float(ml_dtypes.finfo(dtype).smallest_subnormal) for y in exact]
    for case in sorted(fused_cases(problem, dtype), key=lambda case: case.origin is not None):
        got, untouched = results(case, trials)
        off = [errors(*pair) for pair in zip(got, exact, strict=True)]
        if case.origin is None:
            units = max(off[i].max() / (unit * abs(exact[i]).max()) for i in range(len(program.outputs)))
            if units > CLOSE or not untouched:
                yield f"{case} is {units:.0f} rounding units off, or writes to an input"
            for i, (error, y) in enumerate(zip(off, exact, strict=True)):
                rounding[i] = np.maximum(rounding[i], error + unit * abs(y))
                if np.isinf(error[np.isfinite(y).all(-1)]).any():
                    yield f"{case} is not finite on witness {i // len(program.outputs)}"
        elif untouched:
            ratios = [e / r.max(-1, keepdims=True) for e, r in zip(off, rounding, strict=True)]
            worst = max(np.nan_to_num(each).max() for each in ratios)
            if worst < CLEARLY:
                yield f"{case} has no witness: it is at most {worst:.1f} times the rounding error off"


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    problems = {problem.name: problem for problem in fused.PROBLEMS}
    parser.add_argument("problems", nargs="*", metavar="PROBLEM", help=", ".join(problems))
    names, count = parser.parse_args().problems or problems, 0
    if unknown := set(names) - set(problems):
        parser.error(f"no problem is called {', '.join(unknown)}. Choose from {', '.join(problems)}")
    for name in names:
        for dtype in fused.DTYPES:
            for line in mislabelled(problems[name], dtype):
                print(line, flush=True)
                count += 1
    print(f"{count} labels are in doubt.")
    sys.exit(bool(count))


if __name__ == "__main__":
    with np.errstate(all="ignore"):
        main()
