"""Allowances are data on nodes: every copy keeps them, and both judgements read them."""

import numpy as np
import pytest

import codegen
import refimpl
from refimpl import ops
from refimpl.graph.allowances import Doubt, Limit
from refimpl.graph.values import allow
from refimpl.oracle.bounds.steps import Step
from refimpl.oracle.bounds.worst_case import allowed_errors
from refimpl.oracle.profiles import as_profile
from tests.refimpl.onnx.models import model
from tests.refimpl.oracle.kernels import program, quiet

SUM = "(float[27] a, float[27] b, float[27] c) => (y) { y = Sum (a, b, c) }"


def test_an_unrelated_formula_leaves_them_in_place():
    loaded = refimpl.load(model(SUM))
    a = loaded.inputs[0]
    negated = codegen.compute((27,), [a], lambda i: -a[i], reference=program(ops.negative, (27,)))
    both = refimpl.Program("p", loaded.inputs, {"y": loaded.outputs[0], "z": negated})
    refimpl.assert_matches(quiet(lambda a, b, c: (a + (b + c), -a)), both)


@pytest.mark.parametrize("suffix", [".onnx", ".onnxtxt"])
@pytest.mark.parametrize("text", [SUM, "(float[2, 7, 1] a) => (y) { y = DFT (a) }"])
def test_a_saved_program_keeps_them(text, suffix, tmp_path):
    loaded = refimpl.load(model(text))
    refimpl.save(loaded, tmp_path / f"p{suffix}")
    again = refimpl.load(tmp_path / f"p{suffix}")
    assert any(node.allowances for node in loaded.nodes)
    assert [set(node.allowances) for node in again.nodes] == [set(node.allowances) for node in loaded.nodes]


@pytest.mark.parametrize(("old", "new"), [("Doubt", "Dout"), ('"operand": 1', '"operand": 2'), ("[[", "[")])
def test_damaged_ones_are_refused(old, new):
    saved = refimpl.to_onnx(refimpl.load(model(SUM)))
    saved.metadata_props[0].value = saved.metadata_props[0].value.replace(old, new)
    with pytest.raises(refimpl.Error, match="is damaged"):
        refimpl.load(saved)


@pytest.mark.parametrize("norm", [ops.layer_norm, ops.rms_norm])
def test_a_saved_float64_norm_is_judged_as_before(norm):
    subject = refimpl.load(refimpl.to_onnx(program(norm, (3, 8), (8,), dtype="float64")))
    x, scale = np.random.default_rng(0).normal(0, 0.3, (3, 8)), np.ones(8)
    centred = x - x.mean(-1, keepdims=True) * (norm is ops.layer_norm)
    y = centred / np.sqrt((centred**2).mean(-1, keepdims=True) + 1e-5)  # with all the digits of epsilon
    reports = [refimpl.compare(subject, {"a": x, "b": scale}, {"y": each}) for each in (y, y * (1 + 2**-30))]
    assert [each.verdict for each in reports] == ["pass", "wrong"]


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_floor_divide_may_go_by_the_remainder(dtype):
    subject = program(ops.floor_divide, (64,), (64,), dtype=dtype)
    refimpl.assert_matches(quiet(np.floor_divide), subject)
    assert refimpl.check(quiet(lambda a, b: np.trunc(a / b)), subject, explain=False).verdict == "wrong"


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
@pytest.mark.parametrize(
    ("build", "simplified"), [(lambda x: ops.log(ops.exp(x)), np.copy), (lambda x: ops.sqrt(x * x), np.abs)]
)
def test_a_step_that_is_simplified_away_need_not_overflow(build, simplified, dtype):
    refimpl.assert_matches(simplified, program(build, (64,), dtype=dtype))


def test_a_pole_is_no_overflow():
    subject, x = program(lambda x: ops.sqrt(1 / x), (1,)), np.zeros(1, "float32")
    assert refimpl.compare(subject, {"a": x}, {"y": x + 1e30}).verdict == "wrong"


def test_the_errors_that_they_permit():
    y = allow(
        -refimpl.placeholder("x", (3,)), Doubt(2, "element", 0), Limit(5, operand=0), Doubt(3, "greatest")
    )
    x = np.array([1.0, -4, 8])
    (of_x,), of_y = allowed_errors(Step(y.node, as_profile("default"), False), [x], -x)
    assert (of_x * 2**24).tolist() == [2, 8, np.inf]
    assert of_y * 2**24 == 24
    assert allowed_errors(Step(y.node, as_profile("strict"), False), [x], -x) == ([0], 0)
