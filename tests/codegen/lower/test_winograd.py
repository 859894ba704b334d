import json

import numpy as np
import pytest

import codegen
import refimpl
from codegen.cli.workers import Own
from codegen.harness.backends import Compiled
from refimpl import ops
from tests.codegen.passes.reading import faults_in

RNG = np.random.default_rng(0)


def weights(*shape, dtype="float32"):
    return refimpl.constant((RNG.standard_normal(shape) / 8).astype(dtype))


def conv(shape, filters, dtype="float32", fixed=True, **attrs):
    x, kernel = refimpl.placeholder("x", shape, dtype), (filters, shape[1], *[3] * (len(shape) - 2))
    w = weights(*kernel, dtype=dtype) if fixed else refimpl.placeholder("w", kernel, dtype)
    y = ops.conv(x, w, weights(filters, dtype=dtype), **attrs)
    return refimpl.Program("fast", [x] if fixed else [x, w], {"y": y})


def forced(program, target="c"):
    return codegen.schedule(program, target).use_strategy("y", "winograd")


def block():
    """Two convolutions that meet in a sum, one that meets a direct one, and a pool."""
    x = refimpl.placeholder("x", (1, 32, 14, 13), "float32")
    a, b = (ops.conv(x, weights(72, 32, 3, 3), padding=1, name=name) for name in "ab")
    c = ops.conv(ops.relu(a + b), weights(32, 72, 3, 3), padding=1, name="c")
    y = ops.max_pool(ops.relu(c + ops.conv(x, weights(32, 32, 1, 1))), 2, stride=2)
    return refimpl.Program("block", [x], {"y": y})


def chosen(steps):
    return [args[0] for name, args, _ in steps.directives if name == "use_strategy" and args[1] == "winograd"]


def test_it_passes_under_its_own_profile_and_fails_under_the_default():
    program = conv((1, 9, 13, 10), 11, padding=1)
    kernel = codegen.compile(program, schedule=forced(program).tuned())
    assert kernel.profile == "strict+fast-conv"
    assert refimpl.check(kernel, program).ok
    assert not refimpl.check(kernel, program, profile="default").ok


CASES = {
    "one result": lambda: conv((1, 1, 3, 3), 1),
    "a line": lambda: conv((2, 5, 21), 9, padding=(2, 0)),
    "a volume": lambda: conv((1, 3, 4, 5, 7), 4, padding=1),
    "uneven padding": lambda: conv((3, 70, 6, 9), 67, padding=(0, 3, 4, 1)),
    "weights as an input": lambda: conv((2, 4, 9, 9), 8, fixed=False, padding=1),
    "float16": lambda: conv((1, 8, 8, 8), 8, "float16", padding=1),
    "float64": lambda: conv((1, 6, 12, 11), 5, "float64"),
}


@pytest.mark.thorough
@pytest.mark.parametrize("case", CASES)
def test_odd_cases_are_right_when_tuned(case):
    program = CASES[case]()
    report = refimpl.check(Compiled("c", forced(program).tuned()), program)
    assert report.ok, report


@pytest.mark.slow
@pytest.mark.parametrize("target", ["c", "loops", "cuda-emulated"])
@pytest.mark.parametrize("is_tuned", [False, True])
def test_it_is_right_on_each_target(target, is_tuned):
    program = conv((1, 3, 7, 9), 5, padding=1)
    steps = forced(program, target=target)
    report = refimpl.check(Compiled(target, steps.tuned() if is_tuned else steps), program)
    assert report.ok, report


@pytest.mark.thorough
def test_a_block_takes_it_by_name_and_stays_readable():
    program = block()
    steps = codegen.schedule(program, start="tuned+winograd")
    assert chosen(steps) == ["a", "b", "c"]
    assert codegen.schedule(program, start=json.loads(json.dumps(steps.directives))) == steps
    kernel = codegen.compile(program, schedule="tuned+winograd")
    x = RNG.standard_normal((1, 32, 14, 13), "float32")
    np.testing.assert_allclose(kernel(x), codegen.compile(program)(x), atol=1e-3)
    assert not faults_in(kernel.source)


def test_the_command_holds_it_to_its_own_profile():
    assert Own(name="c", schedule="tuned+winograd").profile(conv((1, 32, 16, 16), 32)) == "strict+fast-conv"


@pytest.mark.parametrize(("size", "is_free"), [(1e30, False), (1e37, True)])
def test_its_profile_frees_only_results_whose_transforms_may_overflow(size, is_free):
    program = conv((1, 2, 6, 6), 2)
    inputs, outputs = {"x": np.full((1, 2, 6, 6), size, "f")}, {"y": np.full((1, 2, 4, 4), np.nan, "f")}
    assert (refimpl.compare(program, inputs, outputs, profile="fast-conv").verdict != "wrong") == is_free
    assert refimpl.compare(program, inputs, outputs).verdict == "wrong"


def test_it_is_never_the_default_and_by_name_only_where_it_pays():
    wide, thin = conv((1, 32, 16, 16), 32), conv((1, 3, 16, 16), 8)
    assert not chosen(codegen.schedule(wide, start="tuned"))
    assert chosen(codegen.schedule(wide, start="tuned+winograd")) == ["y"]
    assert not chosen(codegen.schedule(thin, start="tuned+winograd"))


def test_what_cannot_be_done_is_refused():
    program = conv((1, 4, 9, 9), 4)
    with pytest.raises(refimpl.Error, match="no strategy 'winograd' that applies"):
        forced(conv((1, 4, 9, 9), 4, stride=2))
    with pytest.raises(refimpl.Error, match=r"no op has a strategy 'fft'.*'winograd'"):
        codegen.emit(program, schedule="tuned+fft")
    with pytest.raises(refimpl.Error, match=r"only use_strategy can come before tuned\(\).*unroll"):
        codegen.schedule(program).unroll("y", "kw").tuned()
    with pytest.raises(refimpl.Error, match=r"and then call tuned\(\)"):
        codegen.schedule(program, start="tuned").use_strategy("y", "winograd")
