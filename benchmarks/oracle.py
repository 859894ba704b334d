"""How often the oracle fails a right kernel, and how often it misses a faulty one.

    python benchmarks/oracle.py                                  # all corpora, seed 0
    python benchmarks/oracle.py --corpus fused --seeds 0 1 2 3 4 --workers 2
    python benchmarks/oracle.py --only "attention, bfloat16" --origin planted --each

The corpora have single ops at seven lengths, fused programs in three dtypes, and kernels on narrow types.
A false alarm is any
verdict but `pass` for a right kernel, and a catch is the verdict `wrong` for a faulty one. Beside the oracle
stand three fixed tolerances, each comparing with the exact result on one set of ordinary inputs.
It needs torch, jax, onnxruntime and a C compiler, and exits with 1 if the oracle falls short of its targets.
"""

import argparse
import multiprocessing
import re
import sys
import textwrap
import time
from collections import defaultdict
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass

import numpy as np
from oracle_cases import CASES
from oracle_kernels import UNARY

import refimpl

TARGET = 0.98
NEVER_MISSED = {"sum", "matmul", "conv", *UNARY}
# (rtol, atol) for each dtype.
TOLERANCES = {
    "np.allclose": {"float32": (1e-5, 1e-8), "float16": (1e-5, 1e-8), "bfloat16": (1e-5, 1e-8)},
    "PyTorch": {"float32": (1.3e-6, 1e-5), "float16": (1e-3, 1e-5), "bfloat16": (1.6e-2, 1e-5)},
    "ONNX": {"float32": (1e-3, 1e-7), "float16": (1e-3, 1e-7), "bfloat16": (2**-6, 1e-7)},
}


@dataclass(frozen=True)
class Outcome:
    verdict: str
    report: str
    blind_spots: list[str]
    seconds: float
    rejected: list[bool]  # by the oracle, and then by each tolerance


def tolerances_reject(case, seed):
    inputs = case.ordinary(seed)
    exact = refimpl.evaluate(case.program(), inputs).values()
    got = case.prepared()(*inputs.values())
    pairs = [(a.astype(float), b.astype(float), b.dtype.name) for a, b in zip(got, exact, strict=True)]
    return [
        not all(np.allclose(a, b, *limits.get(dtype, (0, 0)), equal_nan=True) for a, b, dtype in pairs)
        for limits in TOLERANCES.values()
    ]


def judge(job):
    index, seed = job
    case = CASES[index]
    backend, program = case.backend(), case.program()
    with np.errstate(all="ignore"):
        start = time.perf_counter()
        report = refimpl.check(backend, program, seed=seed, explain=False, **case.arguments)
        seconds = time.perf_counter() - start
        rejected = [
            report.verdict == "wrong" if case.origin else not report.ok,
            *tolerances_reject(case, seed),
        ]
    blind_spots = [str(each) for each in getattr(report, "blind_spots", ())]
    return Outcome(report.verdict, str(report), blind_spots, seconds, rejected)


def show(case, seed, outcome, each):
    line = f"{case} (seed {seed}, {outcome.verdict}, {outcome.seconds:.2f} s)"
    if case.origin is None and outcome.rejected[0]:
        print(f"false alarm: {line}", textwrap.indent(outcome.report, "    "), sep="\n", flush=True)
    elif case.origin and not outcome.rejected[0]:
        spots = [f"blind spot: {spot}" for spot in outcome.blind_spots] or ["no blind spot is reported"]
        print(f"missed: {line}", *spots, sep="\n    ", flush=True)
    elif each:
        print(line, flush=True)


def table(title, judged):
    groups = defaultdict(list)
    for case, outcome in judged:
        groups[case.problem].append((case, outcome))
    titles = ["distinct", "checks", "oracle", *TOLERANCES, "median s", "longest s"]
    print(f"\n{title}\n{'':<24}", *(f"{name:>11}" for name in titles))
    for name, group in {**groups, "all": judged}.items():
        cases, outcomes = zip(*group, strict=True)
        counts = len({case.kernel for case in cases}), len(cases), *np.sum([o.rejected for o in outcomes], 0)
        seconds = np.percentile([o.seconds for o in outcomes], [50, 100])
        print(f"{name:<24}", *(f"{n:>11}" for n in counts), *(f"{s:>11.2f}" for s in seconds))


def summarise(judged):
    """Prints a table for each corpus and origin, and tells whether all of them meet their targets."""
    sets, met = defaultdict(list), True
    for case, outcome in judged:
        sets[case.corpus, case.origin or ""].append((case, outcome))
    for (corpus, origin), group in sorted(sets.items()):
        passed = [case for case, outcome in group if not outcome.rejected[0]]
        count, share = len(group) - len(passed), 1 - len(passed) / len(group)
        if origin:
            table(f"{corpus}: {count} of {len(group)} faults caught, {share:.1%} (origin: {origin})", group)
            met &= share >= TARGET and not any(case.problem in NEVER_MISSED for case in passed)
        else:
            table(f"{corpus}: {count} false alarms on {len(group)} right kernels", group)
            met &= count == 0
    return met


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    origins = sorted({case.origin or "right" for case in CASES})
    parser.add_argument("--corpus", choices=["single", "fused", "narrow"], help="by default all")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0], metavar="N")
    parser.add_argument(
        "--only", default="", metavar="REGEX", help="sought in 'problem, dtype or length: kernel'"
    )
    parser.add_argument(
        "--origin", choices=origins, nargs="+", default=origins, help="of the faults, or right"
    )
    parser.add_argument("--workers", type=int, default=1, metavar="N", help="processes that check at once")
    parser.add_argument("--each", action="store_true", help="print every check, with its seconds")
    arguments = parser.parse_args()
    jobs = [
        (index, seed)
        for seed in arguments.seeds
        for index, case in enumerate(CASES)
        if arguments.corpus in (None, case.corpus)
        and (case.origin or "right") in arguments.origin
        and re.search(arguments.only, str(case))
    ]
    if not jobs:
        parser.error(f"no kernel matches. They have names such as '{CASES[-1]}'")
    judged = []
    # JAX's threads do not survive a fork.
    with ProcessPoolExecutor(arguments.workers, multiprocessing.get_context("spawn")) as pool:
        for (index, seed), outcome in zip(jobs, pool.map(judge, jobs), strict=True):
            show(CASES[index], seed, outcome, arguments.each)
            judged.append((CASES[index], outcome))
    sys.exit(not summarise(judged))


if __name__ == "__main__":
    main()
