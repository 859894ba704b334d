"""Shows, without the oracle's bounds, that the fused corpus is labelled truly.

    python benchmarks/oracle_witnesses.py [PROBLEM...]

Each kernel runs on its problem's ordinary inputs and then on its witnesses, always in the same buffers.
A right kernel must be close to the reference on the first, and finite on the others wherever the
reference is. A faulty one must write to an input, or somewhere be many times further off than any right
kernel is in that row. Quantised results are off by whole steps, so there it must differ many times as often.
"""

import argparse
import sys

import fused
import ml_dtypes
import numpy as np
from oracle_cases import fused_cases

import refimpl

CLOSE = 32  # rounding units of the greatest result
FLOAT8_SUMS = 2.0**-13  # the rounding unit of float8 tensor cores
NEAR_TIES = 0.15  # the greatest share of a right kernel's codes that may differ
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


def differing(got, exact):
    """The share of a quantised result that has another value. A byte of float4 may hold either zero."""
    if exact.dtype == np.uint8:
        got, exact = (np.stack([x & 15, x >> 4]) for x in (got.astype(np.uint8), exact))
        got, exact = (np.where(x == 8, 0, x) for x in (got, exact))
    return np.mean((got != exact.astype(float)) & (exact == exact))


def mislabelled(problem, dtype):
    program, unit = problem.program(dtype), float(ml_dtypes.finfo(dtype).eps) / 2
    trials = [problem.inputs(dtype, witness) for witness in [None, *problem.witnesses]]
    typed = [y for inputs in trials for y in refimpl.evaluate(program, inputs).values()]
    exact, codes = [y.astype(float) for y in typed], {i: 0.0 for i, y in enumerate(typed) if y.itemsize == 1}
    close = CLOSE * max(unit, FLOAT8_SUMS if problem.corpus == "narrow" else 0)
    rounding = [unit * abs(y) + float(ml_dtypes.finfo(dtype).smallest_subnormal) for y in exact]
    for case in sorted(fused_cases(problem, dtype), key=lambda case: case.origin is not None):
        got, untouched = results(case, trials)
        off = [errors(*pair) for pair in zip(got, exact, strict=True)]
        shares = {i: differing(got[i], typed[i]) for i in codes}
        off = [0 * each if i in codes else each for i, each in enumerate(off)]
        if case.origin is None:
            codes = {i: max(codes[i], share) for i, share in shares.items()}
            if max(shares.values(), default=0) > NEAR_TIES:
                yield f"{case} has other codes in {max(shares.values()):.0%} of its result"
            units = max(off[i].max() / (unit * abs(exact[i]).max()) for i in range(len(program.outputs)))
            if units * unit > close or not untouched:
                yield f"{case} is {units:.0f} rounding units off, or writes to an input"
            for i, (error, y) in enumerate(zip(off, exact, strict=True)):
                rounding[i] = np.maximum(rounding[i], error + unit * abs(y))
                if np.isinf(error[np.isfinite(y).all(-1)]).any():
                    yield f"{case} is not finite on witness {i // len(program.outputs)}"
        elif untouched and not any(share > CLEARLY * codes[i] for i, share in shares.items()):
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
        for dtype in problems[name].dtypes:
            for line in mislabelled(problems[name], dtype):
                print(line, flush=True)
                count += 1
    print(f"{count} labels are in doubt.")
    sys.exit(bool(count))


if __name__ == "__main__":
    with np.errstate(all="ignore"):
        main()
