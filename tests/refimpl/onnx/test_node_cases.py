"""ONNX's own node cases, from the installed package. Each must pass, or be refused as unsupported."""

import re
import warnings

import numpy as np
import onnx
import pytest
from onnx.backend.test.loader import load_model_tests

import refimpl
from refimpl.onnx.rows.control import CONTROL
from refimpl.onnx.tables import IMPORTS

pytestmark = [pytest.mark.slow, pytest.mark.extras]  # onnx takes seconds to generate them

# The cases whose stored values differ from ours by more than their tolerance. Each must still differ.
DIFFERENT = {
    "attention_.*(causal|padded_kv)_(bf16|fp16)": "16-bit steps end up to 2 ULP away; ours nearer the truth",
    "logsoftmax_small_log_probability.*_expanded": "log(sum(exp)) step by step loses a result near 0",
    "bernoulli": "the stored value is one random draw",
    "dft_inverse": "the stored value has rounding noise where the result is 0",
    "averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True": "the stored divisor counts "
    "positions beyond the input and its padding; ONNX Runtime agrees with us",
}


def arrays(given):
    return [onnx.numpy_helper.to_array(x) if isinstance(x, onnx.TensorProto) else x for x in given]


def agrees(got, expected, case):
    if (got.dtype, got.shape) != (expected.dtype, expected.shape) or got.dtype.kind in "biu":
        return got.dtype == expected.dtype and np.array_equal(got, expected)
    return np.allclose(got.astype("f8"), expected.astype("f8"), case.rtol, case.atol, equal_nan=True)


def test_node_cases():
    with warnings.catch_warnings(action="ignore"):
        cases = load_model_tests(kind="node")
    wrong, passed = [], set()
    for case in cases:
        given, expected = map(arrays, case.data_sets[0])
        try:
            results = refimpl.OnnxBackend.run_model(case.model, given)
        except refimpl.Unsupported:
            continue
        if all(agrees(*pair, case) for pair in zip(results, expected, strict=True)):
            passed.update(node.op_type for node in case.model.graph.node)
        else:
            wrong.append(case.name)
    assert [name for name in wrong if not re.search("|".join(DIFFERENT), name)] == []
    assert [known for known in DIFFERENT if not any(re.search(known, name) for name in wrong)] == []
    with_cases = {node.op_type for case in cases for node in case.model.graph.node}
    assert {*IMPORTS, *CONTROL} & with_cases <= passed
