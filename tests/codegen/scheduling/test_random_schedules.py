"""Random legal schedules of random programs give the plain result, interpreted and compiled."""

import functools
import json
import re

import numpy as np
import pytest

import codegen
import refimpl
from codegen.scheduling.machines import CPUS
from codegen.scheduling.plan import DIRECTIVES
from tests.codegen.scheduling.random_cases import random_case, random_tensorized

QUICK = range(64)
case_of = functools.lru_cache(len(QUICK))(random_case)


def named(program, results):
    results = results if isinstance(results, tuple) else (results,)
    return {value.name: array for value, array in zip(program.outputs, results, strict=True)}


def run(case, *options, **more):
    return named(case.program, codegen.compile(case.program, *options, **more)(*case.inputs.values()))


def judge(case, got, plain, exact, profile="strict"):
    if exact:  # either zero, and any NaN
        for name, array in plain.items():
            np.testing.assert_array_equal(got[name], array, f"{name} in {case}", strict=True)
    else:
        report = refimpl.compare(case.program, case.inputs, {name: got[name] for name in plain}, profile)
        assert report.verdict != "wrong", f"{report}\n{case}"


def check_interpreted(case):
    plain = run(case, "loops", "plain")
    for after in ("schedule", "memory"):
        judge(case, run(case, "loops", case.steps, after=after), plain, case.keeps_rounding)


def check_compiled(cases):
    """The cases share one text, as starting the C compiler costs more than a small kernel does."""
    inputs = [value for case in cases for value in case.program.inputs]
    whole = refimpl.Program("cases", inputs, {y.name: y for case in cases for y in case.program.outputs})
    directives = json.loads(json.dumps([each for case in cases for each in case.steps.directives]))
    kernel = codegen.compile(
        whole, "c", codegen.schedule(whole, start=directives, cpu=cases[0].cpu), threads=2
    )
    got = named(whole, kernel(*(array for case in cases for array in case.inputs.values())))
    for case in cases:
        judge(case, got, run(case, "loops", "plain"), case.keeps_rounding and not case.has_transcendentals)


def check_on_gpu(case, emulated=False):
    """A launch that cannot be made is refused only once the whole schedule is known. Gives whether it is."""
    try:
        codegen.emit(case.program, "cuda", case.steps)
    except refimpl.Error as error:
        assert re.match(r"cannot run '\w+' on the GPU|'\w+' needs \d+ bytes of shared", str(error)), case
        return False
    check_interpreted(case)
    if emulated:
        kernel = codegen.compile(case.program, "cuda-emulated", case.steps)
        got, exact = named(case.program, kernel(*case.inputs.values())), case.keeps_rounding
        judge(case, got, run(case, "loops", "plain"), exact and not case.has_transcendentals, kernel.profile)
    return True


def test_interpreted_on_the_gpu():
    assert sum(check_on_gpu(random_case(seed, "cuda")) for seed in range(1, 11)) > 7


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(11, 400))
def test_many_more_on_the_gpu(seed):
    check_on_gpu(random_case(seed, "cuda"), emulated=seed % 4 == 0)


@pytest.mark.parametrize(
    "seed", [pytest.param(x, marks=pytest.mark.thorough if x < 4 else pytest.mark.slow) for x in range(200)]
)
def test_tensorized_on_the_gpu(seed):
    check_on_gpu(random_tensorized(seed), emulated=True)


def test_interpreted():
    for seed in QUICK:
        check_interpreted(case_of(seed))


@pytest.mark.parametrize("first", range(len(CPUS)), ids=list(CPUS))
def test_compiled(first):
    check_compiled([case_of(seed) for seed in QUICK[first : 16 : len(CPUS)]])


def test_the_cases_use_every_directive_of_the_cpu():
    used = {name for seed in QUICK for name, _, _ in case_of(seed).steps.directives}
    assert used == set(DIRECTIVES) - {
        "bind",
        "join_reductions",
        "tensorize",
        "online_softmax",
        "tile_attention",
    }


def test_each_refusal_names_the_stage():
    refusals = [(seed, each) for seed in QUICK for each in case_of(seed).refusals]
    assert len(refusals) > 100
    assert not [each for seed, each in refusals if not re.search(rf"'p{seed}_\w+'.*\.$", each)]


@pytest.mark.slow
@pytest.mark.parametrize("start", range(len(QUICK), 4000, 64))
def test_many_more(start):
    cases = [random_case(seed) for seed in range(start, start + 64)]
    for case in cases:
        check_interpreted(case)
    for first in range(len(CPUS)):
        check_compiled(cases[first :: len(CPUS)])
