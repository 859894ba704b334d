"""Random ops, which become inputs after the model's own."""

import numpy as np
import onnx
import pytest

import refimpl
from refimpl.oracle.inputs import draw, trials
from tests.refimpl.onnx.models import assert_close, function, model, onnx_runtime

TRAINING = "<float ratio = {0.25}, bool training = {1}>"
NOISY = function("noisy (a) => (b) { n = RandomNormalLike (a)  b = Add (a, n) }")
BRANCHES = (
    "then_branch = t () => (float[4, 3] a) { a = RandomUniformLike (x) }, "
    "else_branch = e () => (float[4, 3] b) { b = Neg (x) }"
)
# Each graph, and the shapes of its noise.
GRAPHS = {
    "RandomNormal": ("{ n = RandomNormal <shape = [3], mean = 5.0> ()  y = Add (x, n) }", [(3,)]),
    "RandomUniformLike": ("{ y = RandomUniformLike <low = 2.0, high = 3.0, dtype = 11> (x) }", [(4, 3)]),
    "Bernoulli": ("{ p = Sigmoid (x)  y = Bernoulli <dtype = 6> (p) }", [(4, 3)]),
    "Multinomial": ("{ y = Multinomial <sample_size = 5> (x) }", [(5, 4, 3)]),
    "Dropout": (
        f"{TRAINING} {{ d, m = Dropout (x, ratio, training)  f = Cast <to = 1> (m)  y = Add (f, d) }}",
        [(4, 3)],
    ),
    "two calls": ("{ a = local.noisy (x)  y = local.noisy (a) }", [(4, 3), (4, 3)]),
    "a branch": (f"<bool yes = {{1}}> {{ y = If <{BRANCHES}> (yes) }}", [(4, 3)]),
}


def noisy(case):
    return model(f"(float[4, 3] x) => (y) {GRAPHS[case][0]}", functions=NOISY * (case == "two calls"))


@pytest.mark.parametrize("case", GRAPHS)
def test_a_backend_gets_the_same_noise(case):
    program = refimpl.load(noisy(case))
    assert [x.shape for x in program.inputs] == [(4, 3), *GRAPHS[case][1]]
    given, inputs = refimpl.model_under_test(program), draw(program)
    assert [info.name for info in given.graph.input] == list(inputs)
    assert_close(refimpl.evaluate(program, inputs).values(), onnx_runtime(given, inputs))
    saved = refimpl.load(refimpl.to_onnx(program))
    assert [x.distribution for x in saved.inputs] == [x.distribution for x in program.inputs]


@pytest.mark.thorough
@pytest.mark.parametrize("case", GRAPHS)
def test_onnx_runtime_passes(case):
    assert refimpl.check("onnxruntime", refimpl.load(noisy(case))).ok


@pytest.mark.thorough
def test_a_candidate_gets_the_noise_too():
    proto = noisy("RandomNormal")
    assert refimpl.check("onnxruntime", refimpl.load(proto), candidate=proto).ok


def test_every_family_keeps_uniform_noise_within_its_limits():
    proto = model(
        "(float16[64] x) => (y) { n = RandomUniformLike <low = 2.0, high = 2.01> (x)  y = Mul (x, n) }"
    )
    drawn = np.array([trial.inputs["n"] for trial in trials(refimpl.load(proto))], float)
    assert 2 <= drawn.min() < drawn.max() < 2.01


def sampled(graph, *inputs):
    return refimpl.OnnxBackend.run_model(model(graph), inputs)[0]


def test_drawn_noise_has_the_ops_distribution():
    n, seed = 20_000, "seed = 1.0"
    y = sampled(f"() => (y) {{ y = RandomNormal <shape = [{n}], mean = 3.0, scale = 2.0, {seed}> () }}")
    assert (round(y.mean(), 1), round(y.std(), 1)) == (3, 2)
    y = sampled(f"(float[{n}] p) => (y) {{ y = Bernoulli <{seed}> (p) }}", np.full(n, 0.2, "f4"))
    assert abs(y.mean() - 0.2) < 0.01
    logits = np.float32([[np.log(2), -np.inf, np.log(6), np.log(2)]])
    y = sampled(f"(float[1, 4] x) => (y) {{ y = Multinomial <sample_size = {n}, {seed}> (x) }}", logits)
    assert y.dtype == np.int32
    np.testing.assert_allclose(np.bincount(y[0]) / n, [0.2, 0, 0.6, 0.2], atol=0.015)
    graph = f"(float[{n}] x) => (y) {TRAINING} {{ y = Dropout <seed = 1> (x, ratio, training) }}"
    y = sampled(graph, np.full(n, 3, "f4"))
    assert set(y) == {0, 4} and abs(y.mean() - 3) < 0.05


def test_the_onnx_backend_draws_anew_or_takes_the_noise():
    prepared, x = refimpl.OnnxBackend.prepare(noisy("RandomNormal")), np.zeros((4, 3), "f4")
    assert not np.array_equal(prepared.run([x])[0], prepared.run([x])[0])
    noise = np.float32([1, 2, 3])
    for inputs in ([x, noise], {"x": x, "n": noise}):
        assert prepared.run(inputs)[0].tolist() == [[1, 2, 3]] * 4
    with pytest.raises(refimpl.Error, match=r"perhaps the noise \['n'\], but got 3"):
        prepared.run([x, noise, noise])


SPEECH = """(float[6] x) => (y) {
    n = RandomNormalLike (x)  loud = Greater (n, x)  kept = Compress (x, loud)
    m = RandomNormalLike (kept)  y = Add (kept, m) }"""


@pytest.mark.thorough
def test_noise_may_decide_a_size_and_have_that_size():
    x, n = np.zeros(6, "f4"), np.float32([1, 1, -1, 1, -1, 1])
    program = refimpl.load(model(SPEECH), inputs={"x": x})
    assert program.inputs[2].shape == (np.count_nonzero(program.examples["n"] > 0),)
    stale = np.zeros(1, "f4")
    assert refimpl.load(model(SPEECH), inputs={"x": x, "n": n, "m": stale}).inputs[2].shape == (4,)
    prepared = refimpl.OnnxBackend.prepare(model(SPEECH))
    assert len({prepared.run([x])[0].size for _ in range(30)}) > 1
    assert prepared.run([x, n, np.ones(4, "f4")])[0].tolist() == [1] * 4
    assert refimpl.check("onnxruntime", program).ok


def test_a_dropout_that_is_not_training_takes_no_noise():
    proto = model("(float[4] x) => (y) <float r = {0.5}, bool t = {0}> { y = Dropout (x, r, t) }")
    program = refimpl.load(proto)
    assert len(program.inputs) == 1
    assert onnx.printer.to_text(refimpl.model_under_test(program)) == onnx.printer.to_text(proto)
