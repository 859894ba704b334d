"""The compositions of ONNX Runtime's ops, compiled."""

import pytest

import codegen
import refimpl
from tests.refimpl.onnx.microsoft_cases import CASES
from tests.refimpl.onnx.models import assert_close

_OFTEN = ["GroupQueryAttention-3", "MatMulNBits-9"]
_MORE = [name for name in CASES if name.endswith(("-0", "-7")) or name.startswith(("Group", "Gather"))]


def _case(name, target):
    often = name in _OFTEN and target == "c"
    return pytest.param(name, target, marks=pytest.mark.thorough if often else pytest.mark.slow)


@pytest.mark.parametrize(
    ("name", "target"),
    [_case(name, target) for name in dict.fromkeys(_OFTEN + _MORE) for target in ("c", "cuda-emulated")],
)
def test_a_kernel_gives_the_references_result(name, target):
    case = CASES[name]
    program = refimpl.load(case.model)
    got = codegen.compile(program, target, threads=1 if target == "c" else None)(*case.inputs.values())
    assert_close(got if isinstance(got, tuple) else [got], refimpl.evaluate(program, case.inputs).values())
