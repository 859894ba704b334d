"""Loops and branches on every target: their results, their memory and their text."""

import re

import numpy as np
import pytest

import codegen
import refimpl
from codegen.runtime.launches import read_plan
from codegen.runtime.unit import Unit
from codegen.targets import target_named
from codegen.tuning.candidates import Candidate, Workload
from refimpl import Error, Program, Unsupported, loop, ops, placeholder
from refimpl.oracle.inputs import draw
from tests.codegen.passes.reading import Reader
from tests.refimpl.graph.control_programs import CASES, draws

WAYS = {
    "interpreted": {"target": "loops", "after": "memory"},
    "c": {"target": "c"},
    "plain c": {"target": "c", "schedule": "plain"},
    "emulated": {"target": "cuda-emulated"},
    "gpu": {"target": "cuda"},
}
COMPILED = ("backwards_with_a_swap", "nested", "rows_until", "guarded_index", "four_bits")


def lstm(steps, size=16):
    random, x = np.random.default_rng(0), placeholder("x", (steps, 1, size))
    w, r = (random.normal(0, size**-0.5, (size, 4 * size)).astype("f4") for _ in "wr")

    def step(hidden, cell, given):
        sums = given + hidden @ r
        admit, forget, emit, new = (ops.slice(sums, at * size, (at + 1) * size, axes=1) for at in range(4))
        cell = ops.sigmoid(forget) * cell + ops.sigmoid(admit) * ops.tanh(new)
        return (hidden := ops.sigmoid(emit) * ops.tanh(cell)), cell, hidden

    return Program("lstm", [x], {"y": loop(step, [np.zeros((1, size), "f4")] * 2, x @ w)[2]})


def marked(name, way):
    """Every case is interpreted, and those that differ most in their entries are compiled too."""
    compiled = pytest.mark.thorough if name in COMPILED and way != "plain c" else pytest.mark.slow
    return pytest.param(name, way, marks={"interpreted": (), "gpu": pytest.mark.gpu}.get(way, compiled))


@pytest.mark.parametrize(("name", "way"), [marked(name, way) for name in CASES for way in WAYS])
def test_results(name, way):
    program, plain = CASES[name]()
    kernel = codegen.compile(program, **WAYS[way])
    for inputs in draws(program):
        got = kernel(*inputs.values())
        for mine, theirs in zip(
            got if isinstance(got, tuple) else [got], plain(*inputs.values()), strict=True
        ):
            np.testing.assert_allclose(mine, theirs, 1e-5, 1e-6, strict=True)
    assert way == "interpreted" or Reader(kernel.source).faults == []


@pytest.mark.parametrize("target", ["c", "cuda"])
def test_a_step_copies_nothing_and_the_text_does_not_grow(target):
    short, long = (codegen.emit(lstm(steps), target, cpu="avx2") for steps in (512, 4096))
    assert abs(len(short.splitlines()) - len(long.splitlines())) < 40
    steps = long[long.index("for (int64_t step") :].partition("}")[0]
    assert len(re.findall(r"_kernel\b", steps)) == 3  # the product, the cell and the hidden state


def test_a_bad_index_in_a_step_is_reported():
    table, at = placeholder("table", (4, 2)), placeholder("at", (3,), "int64")
    program = Program("p", [table, at], {"y": loop(lambda i: ops.take(table, i), over=at)[0]})
    with pytest.raises(Error, match="must be from -4 to 3, but one is 5"):
        codegen.compile(program, "loops")(np.ones((4, 2), "f4"), np.int64([0, 5, 1]))


def test_a_stage_cannot_move_across_a_loop():
    x = placeholder("x", (4, 4))
    before = ops.exp(x, name="before")
    (last,) = loop(lambda y: ops.add(y, before, name="step"), x, trips=3)
    steps = codegen.schedule(Program("p", [x], {"y": last * before}))
    for stage, host in ("before", "step"), ("before", "y"), ("y", "before"):
        with pytest.raises(Error, match="a loop or a branch of the program starts or ends between them"):
            steps.compute_at(stage, host, "i")
    assert "before" in codegen.schedule(Program("p", [x], {"y": last}), start="tuned").stages


def test_a_trace_goes_back_through_the_steps():
    x = placeholder("x", (3, 2))
    program = Program("p", [x], {"y": loop(lambda y, row: y + row, np.zeros(2, "f4"), x)[0]})
    story = codegen.compile(program, "loops").trace(np.arange(6, dtype="f4").reshape(3, 2), at=1)
    assert re.findall(r"\bx\[\d, \d\]", story) == ["x[0, 1]", "x[1, 1]", "x[2, 1]"]


def test_cinn_unrolls_and_refuses_a_condition():
    assert "tanh" in codegen.emit(CASES["cell"]()[0], "cinn")
    with pytest.raises(Unsupported, match="the target 'cinn' cannot run branch 'y0'"):
        codegen.emit(CASES["guarded_index"]()[0], "cinn")


@pytest.mark.thorough
def test_explain_says_when_a_kernel_is_called(exactop):
    refimpl.save(CASES["nested"]()[0], "nested.onnx")
    assert "at each of 3 steps, at each of 4 steps" in exactop("explain", "nested.onnx").output


@pytest.mark.slow
@pytest.mark.parametrize("target", ["c", "cuda-emulated"])
def test_fused_kernels_in_a_body_and_across_its_edge(target):
    """Attention whose weights come from before the loop, attention inside it, and an op of the user's own."""
    q, k, v = placeholder("q", (32, 16)), placeholder("k", (48, 16)), placeholder("v", (2, 48, 16))
    before, x = ops.softmax(q @ ops.permute_dims(k)), placeholder("x", (32, 16))

    def step(state, values):
        mixed = ops.softmax(state @ ops.permute_dims(k) / 4) @ values
        halved = codegen.compute(
            x.shape, [mixed], lambda i, j: mixed[i, j] / 2, reference=Program("half", [x], {"y": x / 2})
        )
        return halved, before @ values

    program = Program("p", [q, k, v], dict(zip("ab", loop(step, q, v), strict=True)))
    refimpl.assert_matches(codegen.compile(program, target), program, inputs=draw(program))


@pytest.mark.parametrize(
    "target", [pytest.param("c", marks=pytest.mark.thorough), pytest.param("cuda", marks=pytest.mark.gpu)]
)
def test_the_tuner_times_each_kernel_over_all_its_steps(target):
    (program, plain), chosen = CASES["rows_until"](), target_named(target)
    arrays = list(next(draws(program)).values())
    candidate = Candidate(Workload(program, chosen, chosen.machine_for(None, None), 1, arrays), {})
    results, seconds = candidate.run()
    assert len(seconds) == len(candidate.kernels)
    np.testing.assert_array_equal(results[1], plain(*arrays)[1])


def offsets(body, flags=()):
    """In floats, of each launch of an entry whose conditions are these in turn."""
    x, answers = placeholder("x", 8), iter(flags)
    text = f"EXPORT void p(const float *x, float *y) {{\n{body}\n}}"
    plan = read_plan(Unit(Program("p", [x], {"y": -x}), text, "", "p"))
    return [launch.arguments[0].offset // 4 for _, launch in plan.run(lambda _: next(answers))]


def test_the_entrys_loops_and_branches_are_read_back():
    assert offsets("for (int64_t i = 0; i < 3; i++) { LAUNCH(k, 1, 1, x + (-2 * i + 5)); }") == [5, 3, 1]
    until = "int64_t i = 0; for (; i < 5 && is_set(x); i++) { LAUNCH(k, 1, 1, x + i % 2); }"
    until += "LAUNCH(k, 1, 1, x + i);"
    assert offsets(until, [True, True, True, False]) == [0, 1, 0, 3]
    assert offsets(until, [True] * 5) == [0, 1, 0, 1, 0, 5]
    either = (
        "if (!is_set(x)) { const float *t = x + 1; LAUNCH(k, 1, 1, t); } else { LAUNCH(k, 1, 1, x + 2); }"
    )
    assert (offsets(either, [False]), offsets(either, [True])) == ([1], [2])


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("for (int64_t i = 0; i < 12; i++) { LAUNCH(k, 1, 1, x + i); }", "out of bounds.*\n  line 2"),
        ("for (int64_t i = 0; i < 2; i++) { LAUNCH(k, 1, 1 + 2000 * i, x); }", "illegal launch shape"),
        ("for (int64_t i = 0; i < 2; i += 2) { LAUNCH(k, 1, 1, x); }", "may hold only"),
        ("for (int64_t i = 0; i < 2; i++) LAUNCH(k, 1, 1, x);", "may hold only"),
        ("for (int64_t i = 0; i < 2; i++) { } LAUNCH(k, 1, 1, x + i);", "'i' is neither"),
        ("else { LAUNCH(k, 1, 1, x); }", "may hold only"),
    ],
)
def test_other_host_code_is_refused(body, message):
    with pytest.raises(Error, match=message):
        offsets(body)


@pytest.mark.slow
def test_nvcc_compiles_an_entry_with_conditions(nvcc):
    assert nvcc([codegen.emit(CASES[name]()[0], "cuda") for name in ("collatz", "cell")], "sm_90")


@pytest.mark.slow
@pytest.mark.parametrize("target", ["c", "cuda-emulated"])
def test_a_cell_and_its_gradient_pass_their_checks(target):
    for program in lstm(12), refimpl.grad(lstm(4, 4)):
        refimpl.assert_matches(codegen.compile(program, target), program)
