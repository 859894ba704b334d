"""The oracle on loops and branches: verdicts, drawn inputs, mutants, and tracing into a body."""

import numpy as np
import onnx.parser
import pytest

import refimpl
from refimpl import Program, branch, loop, ops, placeholder
from refimpl.ops.control import through_bodies
from refimpl.ops.evaluation import evaluate_node, interpret
from refimpl.oracle.bounds.propagation import expect
from refimpl.oracle.inputs import draw, trials
from refimpl.oracle.mutants import Survey, mutants_of
from refimpl.oracle.profiles import as_profile
from tests.refimpl.graph.control_programs import CASES

DEFAULT = as_profile("default")


def cell(steps, size=8):
    x, w = placeholder("x", (steps, 1, size)), placeholder("w", (size, size))
    _, y = loop(
        lambda h, row: (new := ops.tanh(row + ops.matmul(h, w, name="product")), new),
        np.zeros((1, size), "f4"),
        x,
    )
    return Program("cell", [x, w], {"y": y})


def in_numpy(x, w, spoil=lambda at, h: h):
    h = np.zeros_like(x[0])
    return np.stack([h := spoil(at, np.tanh(row + h @ w)) for at, row in enumerate(x)])


@pytest.mark.thorough
@pytest.mark.parametrize(
    "name", ["backwards_with_a_swap", "counted", "rows_until", "collatz", "guarded_index"]
)
def test_onnx_runtime_passes(name):
    refimpl.assert_matches("onnxruntime", CASES[name]()[0])


@pytest.mark.thorough
def test_a_right_cell_passes_and_one_that_rounds_its_state_fails():
    assert refimpl.check(in_numpy, cell(12)).verdict == "pass"
    report = refimpl.check(lambda x, w: in_numpy(x, w, lambda _, h: h.astype("f2").astype("f4")), cell(12))
    assert report.verdict == "wrong"


@pytest.mark.parametrize("steps", [40, pytest.param(1000, marks=pytest.mark.slow)])
def test_the_bound_does_not_grow_with_the_steps(steps):
    inputs = draw(program := cell(steps))
    inputs["w"] /= 4
    interval = expect(program, inputs, DEFAULT)["y"].interval
    assert interval.centred()[1][-5:].max() < 1e-4
    assert not interval.rejects(in_numpy(**inputs)).any()
    assert interval.rejects(
        in_numpy(**inputs, spoil=lambda at, h: h + np.float32(2e-4) * (at == steps - 3))
    ).any()


def test_nothing_is_required_where_a_condition_is_in_doubt():
    x = placeholder("x", 3)
    program = Program("p", [x], {"y": branch(ops.sum(x) > 0, lambda: x, lambda: -x)[0]})
    for last, is_open in (-0.3, True), (-0.2, False):
        interval = expect(program, {"x": np.float32([0.1, 0.2, last])}, DEFAULT)["y"].interval
        assert interval.unknown.tolist() == [is_open] * 3


def test_drawn_inputs_take_both_branches_and_keep_counts_small():
    drawn = [int(trial.inputs["at"]) for trial in trials(CASES["guarded_index"]()[0])]
    assert {0 <= at < 4 for at in drawn} == {False, True}
    assert {int(trial.inputs["n"]) for trial in trials(CASES["counted"]()[0])} <= set(range(8))


def test_an_index_that_a_step_takes_is_drawn_within_its_axis():
    table, at = placeholder("table", (4, 2)), placeholder("at", 50, "int64")
    program = Program("p", [table, at], {"y": loop(lambda i: ops.take(table, i), over=at)[0]})
    assert all(np.all((trial.inputs["at"] >= -4) & (trial.inputs["at"] < 4)) for trial in trials(program))


@pytest.mark.parametrize("steps", [1, 5])
def test_a_sequence_is_drawn_no_longer_than_its_tensor(steps):
    text = f"""<ir_version: 8, opset_import: ["": 14]>
        g (float[{steps}, 9, 2] x, float[1, 2, 2] w, int32[9] n) => (y) {{ y = RNN (x, w, w, "", n) }}"""
    drawn = {
        n for trial in trials(refimpl.load(onnx.parser.parse_model(text))) for n in trial.inputs["n"].tolist()
    }
    assert drawn == set(range(steps + 1))


def test_mutants_in_a_body_are_run():
    inputs = draw(program := cell(3))
    survey, expected = Survey(program, inputs), expect(program, inputs, DEFAULT)
    with np.errstate(all="ignore"):
        exposed = {
            x.value.node.op for x in mutants_of(program, DEFAULT) if x.host and survey.exposes(x, expected)
        }
    assert {"matmul", "tanh"} <= exposed


def test_a_fault_that_only_the_early_steps_show_is_no_blind_spot():
    x = placeholder("x", 4)
    program = Program("p", [x], {"y": loop(lambda h: (h + 100, ops.tanh(h)), x, trips=2)[1]})
    inputs = {"x": np.float32([0.3, -0.7, 1.1, 0.6])}
    report = refimpl.compare(program, inputs, refimpl.evaluate(program, inputs))
    assert report.ok and not any("bits" in each.fault for each in report.blind_spots)


class WrongProducts:
    def prepare(self, program):
        def apply(node, arrays):
            results = evaluate_node(node, arrays)
            return [results[0] * np.float32(1.01)] if node.op == "matmul" else results

        def run(*arrays):
            inputs = {x.name: array for x, array in zip(program.inputs, arrays, strict=True)}
            return list(interpret(program, inputs, np.asarray, through_bodies(apply, 100)).values())

        return run


def test_a_fault_is_traced_to_its_node_and_step():
    program = cell(4)
    report = refimpl.check(WrongProducts(), program, inputs=draw(program))
    assert report.culprit.output == "product"
    assert report.culprit.within[0].startswith("in step 1 of ")  # the first product is of zeros
