"""A wrong kernel is traced to its node, though its schedule does not fit the program with more outputs."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import codegen
import refimpl
from codegen import pipeline
from codegen.harness.backends import Compiled
from codegen.lower import STRATEGIES
from codegen.printers import expressions
from codegen.scheduling import loops
from refimpl import ops
from refimpl.graph.program import for_tracing

X, W = refimpl.placeholder("x", (4, 6)), refimpl.constant(np.arange(24, dtype="f").reshape(6, 4), name="w")
PRODUCT = ops.matmul(X, ops.negative(W, name="minus"), name="product")
PROGRAM = refimpl.Program("layer", [X], {"y": ops.negative(ops.subtract(PRODUCT, 1.0, name="less"))})
INPUTS = {"x": np.arange(24, dtype="f").reshape(4, 6)}
SCHEDULES = {
    "inline": lambda steps: steps.inline("product").split("less", k=2).unroll("less", "k_inner"),
    "store_at": lambda steps: steps.compute_at("product", "less", "i").store_at("product", "i"),
    "precompute": lambda steps: steps.precompute("minus"),
    "store_as": lambda steps: steps.store_as("product", 1, 0),
}


@pytest.fixture(autouse=True)
def forget_spoiled_kernels():
    yield
    pipeline._finished.cache_clear()


@pytest.fixture
def swapped_subtract(monkeypatch):
    def swapped(to):
        to.map(to.result, lambda at: to.read(to.inputs[1], ()) - to.read(to.inputs[0], at))

    known = STRATEGIES["subtract"]
    monkeypatch.setitem(known, "direct", replace(known["direct"], write=swapped))


def traced(backend):
    report = refimpl.check(backend, PROGRAM, inputs=INPUTS)
    assert report.culprit, report
    return [node.partition(" = ")[0] for node in report.culprit.nodes]


@pytest.mark.parametrize("name", SCHEDULES)
def test_the_node_is_named_under_any_directive(swapped_subtract, name):
    assert traced(Compiled("loops", SCHEDULES[name](codegen.schedule(PROGRAM)))) == ["less"]


def test_a_backend_that_makes_its_schedule_from_the_program(swapped_subtract):
    class Mine:
        def prepare(self, program):
            steps = codegen.schedule(program).inline("product")
            return codegen.compile(program, "loops", steps.split("less", k=steps.stages["less"]["k"] // 2))

    assert traced(Mine()) == ["less"]


def test_a_fault_that_needs_the_fusion_is_laid_on_the_fused_nodes(monkeypatch):
    def tail_cut_short(*args):
        stage = right(*args)
        return replace(stage, reduction=replace(stage.reduction, guard=(stage.reduction.guard[0] - 1,)))

    right = loops.divided
    monkeypatch.setattr(loops, "divided", tail_cut_short)
    steps = codegen.schedule(PROGRAM).inline("product").split("less", k=4)
    assert traced(Compiled("loops", steps)) == ["product", "less"]


def test_a_gpu_kernel_that_cannot_launch_without_a_directive_loses_the_rest():
    steps = codegen.schedule(PROGRAM, "cuda").bind("less", "j", "blockIdx.x")
    steps = steps.compute_at("product", "less", "i").store_at("product", "i")
    showing = refimpl.Program("layer", [X], {y.name: y for node in PROGRAM.nodes for y in node.outputs})
    for_tracing(showing, PROGRAM)
    assert codegen.emit(showing, "cuda", steps) == codegen.emit(showing, "cuda", "plain")


def test_a_directive_that_does_not_fit_is_still_an_error_outside_tracing():
    both = refimpl.Program("layer", [X], {"y": PROGRAM.outputs[0], "product": PROGRAM.nodes[1].outputs[0]})
    with pytest.raises(refimpl.Error, match="cannot inline 'product'"):
        codegen.emit(both, "c", codegen.schedule(PROGRAM).inline("product"))


PLANTING = """
import codegen
from codegen.printers import expressions

def schedule(program):
    expressions._ARITHMETIC["subtract"] = "+", expressions.SUM
    (y,) = program.outputs
    return codegen.schedule(program).inline("product").inline("less").split(y.name, k=2)
"""


@pytest.mark.thorough
def test_the_command_names_the_node_under_a_schedule_from_a_file(exactop, monkeypatch):
    monkeypatch.setattr(expressions, "_ARITHMETIC", dict(expressions._ARITHMETIC))
    Path("fault.py").write_text(PLANTING)
    refimpl.save(PROGRAM, "layer.onnx")
    result = exactop("check", "layer.onnx", "--schedule", "fault.py")
    assert "first wrong node, on the backend's own operands:\n    less = subtract(" in result.stdout
