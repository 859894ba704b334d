"""The corpora of benchmarks/oracle.py, as one list of cases."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial

import fused
import numpy as np
import oracle_kernels

import refimpl
from refimpl.oracle.backends import resolve, results_of
from refimpl.oracle.inputs import draw

LENGTHS = [16, 67, 256, 1031, 4096, 16384, 65536]


@dataclass(frozen=True)
class Case:
    """One kernel for one program. `origin` is the set that a fault belongs to, or None if it is right."""

    corpus: str
    problem: str
    variant: str
    kernel: str
    origin: str | None
    program: Callable[[], refimpl.Program]
    backend: Callable[[], object]  # a new one each time, because some faults have state
    arguments: dict  # for `check`
    ordinary: Callable[[int], dict]  # the inputs that a test with a fixed tolerance would use, from a seed

    def __str__(self):
        return f"{self.problem}, {self.variant}: {self.kernel}"

    def prepared(self):
        """The kernel as a function from numpy arrays to a sequence of them."""
        run = resolve(self.backend(), {"arrays": self.arguments.get("arrays")}).prepare(self.program())
        return lambda *arrays: results_of(run(*arrays))


def single_cases(problem, n):
    program = cache(partial(oracle_kernels.PROBLEMS[problem], n))
    right = [(name, None, *each) for name, each in oracle_kernels.correct(problem).items()]
    wrong = [(name, "planted", kernel, {}) for name, kernel in oracle_kernels.WRONG[problem].items()]
    for name, origin, backend, arguments in right + wrong:
        yield Case(
            corpus="single",
            problem=problem,
            variant=f"n = {n}",
            kernel=name,
            origin=origin,
            program=program,
            backend=lambda backend=backend: backend,
            arguments=arguments,
            ordinary=lambda seed: draw(program(), seed=seed),
        )


def fused_cases(problem, dtype):
    right = [(method, method, None) for method in problem.right]
    wrong = [(fault, fault.method, fault.origin) for fault in problem.faults]
    for kernel, method, origin in right + wrong:
        if dtype in kernel.dtypes:
            given = {name: np.asfortranarray(problem.inputs(dtype)[name]) for name in method.column_major}
            yield Case(
                corpus=problem.corpus,
                problem=problem.name,
                variant=dtype,
                kernel=kernel.name,
                origin=origin,
                program=partial(problem.program, dtype),
                backend=partial(kernel.backend, problem, dtype),
                arguments={"inputs": given, "ranges": problem.ranges, **method.arguments},
                ordinary=lambda seed, given=given: problem.inputs(dtype, seed=seed) | given,
            )


CASES = [
    *(case for problem in oracle_kernels.PROBLEMS for n in LENGTHS for case in single_cases(problem, n)),
    *(case for problem in fused.PROBLEMS for dtype in problem.dtypes for case in fused_cases(problem, dtype)),
]
