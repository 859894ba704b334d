"""Both packages behind ONNX's backend interface, driven by ONNX's own runner."""

import unittest

import numpy as np
import pytest
from onnx import helper
from onnx.backend.test import runner
from onnx.backend.test.case import test_case

import codegen
import refimpl
from tests.refimpl.onnx.models import model

BACKENDS = pytest.mark.parametrize("backend", [refimpl.OnnxBackend, codegen.OnnxBackend], ids=["ref", "c"])
FOLD = model("(float[n] x, int64[2] s) => (float[?, ?] y) { r = Reshape (x, s) y = Neg (r) }")


def driven(backend, pattern):
    result = unittest.TestResult()
    runner.Runner(backend, __name__).include(pattern).test_suite.run(result)
    return result


def data_set(size, shape, sign=-1):
    x = np.arange(size, dtype="f4")
    return [x, np.array(shape)], [sign * x.reshape(shape)]


@BACKENDS
def test_the_runner_passes_right_cases_and_fails_wrong_ones(backend, monkeypatch):
    sets = {
        "test_right": [data_set(6, [2, 3]), data_set(6, [3, 2]), data_set(4, [2, -1]), data_set(6, [2, 3])],
        "test_wrong": [data_set(6, [2, 3], sign=1)],
    }
    cases = [test_case.TestCase(key, key, None, None, FOLD, sets[key], "node", 1e-3, 1e-7) for key in sets]
    monkeypatch.setattr(runner, "load_model_tests", lambda kind: cases if kind == "node" else [])
    result = driven(backend, "_cpu$")
    assert result.errors == [] and len(result.skipped) == 2
    assert [test.id().rpartition(".")[2] for test, _ in result.failures] == ["test_wrong_cpu"]


@pytest.mark.extras
@pytest.mark.slow  # onnx takes seconds to generate its cases
@pytest.mark.filterwarnings("ignore")
@BACKENDS
def test_the_runner_drives_its_own_cases(backend):
    result = driven(backend, "^test_(reshape_reduced_dims|top_k|conv_with_autopad_same|shape)_cpu$")
    assert result.wasSuccessful() and result.testsRun - len(result.skipped) == 4


@BACKENDS
def test_nodes_names_and_refusals(backend):
    node = helper.make_node("Softmax", ["x"], ["y"])
    x = np.zeros((1, 2, 2), "f4")
    assert backend.run_node(node, [x])["y"].tolist() == (x + 0.5).tolist()
    assert backend.run_node(node, x, opset_version=11)[0].tolist() == (x + 0.25).tolist()
    hits = model("(float[2] x) => (y) { y = ImageDecoder (x) }")
    assert backend.is_compatible(FOLD) and not backend.is_compatible(hits)
    with pytest.raises(refimpl.Unsupported, match="ImageDecoder"):
        backend.prepare(hits)
    with pytest.raises(refimpl.Unsupported, match="device 'TPU'"):
        backend.prepare(FOLD, "TPU")
    with pytest.raises(refimpl.Error, match=r"takes 2 input\(s\), \['x', 's'\], but got 1"):
        backend.run_model(FOLD, [x])
