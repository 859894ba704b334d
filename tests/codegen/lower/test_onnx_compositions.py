"""The compositions of ONNX Runtime's ops, compiled."""

import pytest

import codegen
import refimpl
from tests.refimpl.onnx.microsoft_cases import CASES
from tests.refimpl.onnx.models import assert_close

_OFTEN = ["GroupQueryAttention-3", "MatMulNBits-9"]
_MORE = [name for name in CASES if name.endswith(("-0", "-7")) or name.startswith(("Group", "Gather"))]


@pytest.mark.parametrize("target", ["c", pytest.param("cuda-emulated", marks=pytest.mark.slow)])
@pytest.mark.parametrize(
    "name",
    [
        pytest.param(name, marks=pytest.mark.thorough if name in _OFTEN else pytest.mark.slow)
        for name in dict.fromkeys(_OFTEN + _MORE)
    ],
)
def test_a_kernel_gives_the_references_result(name, target):
    case = CASES[name]
    program = refimpl.load(case.model)
    got = codegen.compile(program, target, threads=1 if target == "c" else None)(*case.inputs.values())
    assert_close(got if isinstance(got, tuple) else [got], refimpl.evaluate(program, case.inputs).values())
