"""Loops and branches in the graph: their meaning, their gradients, and how they are shown, kept and saved."""

import pickle

import numpy as np
import onnx
import onnxruntime
import pytest

import refimpl
from refimpl import Error, Program, Unsupported, branch, loop, ops, placeholder
from refimpl.graph.bodies import every_node
from refimpl.graph.outline import outline
from tests.refimpl.graph.control_programs import CASES, draws

X, FLAG = placeholder("x", (4, 3)), placeholder("flag", (), "bool")


def assert_same(got, expected):
    for mine, theirs in zip(got, expected, strict=True):
        np.testing.assert_allclose(mine, theirs, 1e-5, 1e-6, strict=True)


def structure(program):
    return [(node.op, node.outputs[0].name, node.allowances) for node in every_node(program)]


@pytest.mark.parametrize(
    "name", [name for name in CASES if name != "four_bits"]
)  # ONNX Runtime has no such Scan
def test_it_means_what_python_does_and_outlasts_pickling_and_saving(name, tmp_path):
    program, plain = CASES[name]()
    refimpl.save(program, tmp_path / "saved.onnxtxt")
    onnx.checker.check_model(model := refimpl.to_onnx(program), full_check=True)
    copies = pickle.loads(pickle.dumps(program)), refimpl.load(tmp_path / "saved.onnxtxt")
    assert [structure(each) for each in copies] == [structure(program)] * 2
    session = onnxruntime.InferenceSession(model.SerializeToString())
    for inputs in draws(program):
        expected = plain(*inputs.values())
        for each in program, *copies:
            assert_same(refimpl.evaluate(each, inputs).values(), expected)
        assert_same(session.run(None, inputs), expected)


@pytest.mark.parametrize("name", ["cell", "backwards_with_a_swap", "nested", "counted", "few_and_empty"])
def test_the_gradient_is_that_of_the_unrolled_steps(name):
    program, _ = CASES[name]()
    backward, flat = refimpl.grad(program), refimpl.grad(outline(program, 100))
    assert "loop" in {node.op for node in backward.nodes}
    for inputs in draws(backward):
        assert_same(refimpl.evaluate(backward, inputs).values(), refimpl.evaluate(flat, inputs).values())


def test_the_gradient_of_a_branch_is_that_of_the_one_that_runs():
    backward, ones = refimpl.grad(CASES["guarded_index"]()[0]), np.ones((4, 3), "f4")
    for at, expected in (1, [1, 3, 1, 1]), (9, [0, 0, 0, 0]):
        inputs = {"x": ones, "at": np.int64(at), "grad_y0": ones[0], "grad_y1": ones}
        assert refimpl.evaluate(backward, inputs)["grad_x"][:, 0].tolist() == expected


def test_a_loop_with_no_limit_has_no_gradient():
    (y,) = loop(lambda y: y * 2, X, trips=2**63 - 1, condition=lambda y: ops.max(y) < 9)
    with pytest.raises(Unsupported, match=r"cannot differentiate loop 'y'.*needs a greatest trip count"):
        refimpl.grad(Program("p", [X], {"y": y}))


def test_what_no_step_changes_is_done_once_but_never_taken_out_of_a_branch():
    (y,) = loop(lambda row: row * ops.exp(ops.sum(X)), over=X)
    (z,) = branch(FLAG, lambda: ops.log(y), lambda: y)
    program = Program("p", [X, FLAG], {"z": z})
    assert [node.op for node in program.nodes] == ["sum", "exp", "loop", "branch"]
    assert "    body(row: float32[3], outer: float32[]):\n" in repr(program)
    assert "│ row" in program._repr_html_()


def test_the_budget_counts_a_body(monkeypatch):
    (y,) = loop(lambda row: ops.sum(ops.exp(ops.broadcast_to(row, (2**20, 3)))), over=X)
    monkeypatch.setenv("EXACTOP_MEMORY", "8M")
    with pytest.raises(Unsupported, match=r"largest tensor is .*float32\[1048576, 3\]"):
        refimpl.evaluate(Program("p", [X], {"y": y}), {"x": np.ones((4, 3), "f4")})


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: loop(lambda y: y, X), "needs trips="),
        (lambda: loop(lambda y: ops.sum(y), X, trips=2), r"from float32\[4, 3\] to float32\[\]"),
        (lambda: loop(lambda a, b: a, (X, X), trips=2), "carries 2 values, but its step gives 1"),
        (lambda: loop(lambda y: y, X, X), "must take 1 carried value and 1 row"),
        (lambda: loop(lambda y: None, X, trips=2), "got None"),
        (lambda: loop(lambda row: row, over=X, trips=3), "takes 3 steps, each with one row"),
        (lambda: loop(lambda row: row, over=FLAG), "has no rows"),
        (lambda: loop(lambda y: y, X, trips=2, count=1.5), "a count must be one integer"),
        (lambda: loop(lambda y: y, X, trips=2, condition=lambda y: y > 0), "a condition must be one bool"),
        (lambda: branch(FLAG, X, X), "must be a function"),
        (lambda: branch(FLAG, lambda: X, lambda: FLAG), r"not \(float32\[4, 3\]\) and \(bool\[\]\)"),
    ],
)
def test_a_mistake_is_named(build, message):
    with pytest.raises(Error, match=message):
        build()
