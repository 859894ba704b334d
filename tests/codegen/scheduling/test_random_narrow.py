"""Random programs in narrow types, under random and tuned schedules, in the checking interpreter."""

import random
from dataclasses import replace

import numpy as np
import pytest

import codegen
import refimpl
from codegen.scheduling.machines import CPUS
from codegen.targets import TARGETS
from refimpl import constant, ops, placeholder
from refimpl.graph.dtypes import NARROW
from tests.codegen.scheduling import random_cases
from tests.codegen.scheduling.packed_cases import drawn, packed_product
from tests.codegen.scheduling.test_random_schedules import (
    check_compiled,
    check_interpreted,
    check_on_gpu,
    run,
)

pytestmark = pytest.mark.slow


class NarrowGraph(random_cases.Graph):
    def leaf(self, shape, dtype, low=-9, high=9, constants=0.3):
        if dtype == "int64" or (np.dtype(dtype) not in NARROW and self.rng.random() < 0.3):
            return super().leaf(shape, dtype, low, high, constants)
        data = drawn(self.numbers, shape, dtype if np.dtype(dtype) in NARROW else self.rng.choice(NARROW))
        if self.rng.random() < constants:
            codes = constant(data, name=self.name())
        else:
            self.inputs[codes := placeholder(self.name(), shape, data.dtype)] = data
        return codes if codes.dtype == dtype else ops.astype(codes, dtype, name=self.name())

    def after(self, x, values):
        if self.rng.random() < 0.7:
            return super().after(x, values)
        return ops.astype(x, "float32" if x.dtype in NARROW else self.rng.choice(NARROW), name=self.name())


@pytest.fixture(autouse=True)
def narrow_programs(monkeypatch):
    monkeypatch.setattr(random_cases, "Graph", NarrowGraph)


def tuned(case, target):
    steps = codegen.schedule(case.program, target, "tuned", cpu=case.cpu)
    return replace(case, steps=steps)


@pytest.mark.parametrize("seed", range(120))
def test_random_programs(seed):
    case = random_cases.random_case(seed, target := ("c", "cuda")[seed % 3 == 2])
    for each in (case, tuned(case, target)):
        (check_interpreted if target == "c" else check_on_gpu)(each)


@pytest.mark.parametrize("first", range(4))
def test_random_programs_compiled(first):
    check_compiled([random_cases.random_case(seed) for seed in range(first, 80, len(CPUS))])


@pytest.mark.parametrize("seed", range(60))
def test_random_products(seed):
    rng, cpu = random.Random(seed), list(CPUS)[seed % len(CPUS)]
    sizes = (
        rng.choice((1, 1, 2, 5, 13, 29)),
        rng.choice((1, 2, 7, 16, 33, 48)),
        rng.choice((1, 3, 8, 17, 32, 35)),
    )
    flags = {name: rng.random() < 0.6 for name in ("zeros", "by_rows", "fixed")}
    dtype = rng.choice(("float32", "float32", "float16", "float64"))
    program = packed_product(
        *sizes, rng.choice(NARROW), rng.choice((1, 2, 3, 8, 16, 64)), dtype=dtype, **flags
    )
    inputs = {x.name: drawn(np.random.default_rng(seed), x.shape, x.dtype) for x in program.inputs}
    for target in ("c", "cuda"):
        case = tuned(random_cases.Case(seed, cpu, program, inputs, None, []), target)
        got = run(case, "loops", case.steps, after="memory")
        profile = TARGETS[target].profile_of(case.steps._plan)
        assert refimpl.compare(program, inputs, got, profile).verdict != "wrong", case
