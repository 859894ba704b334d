"""The toy generator's tests. The `golden` fixture comes with exactop."""

import pytest
from toy import row_reduction

import codegen
import refimpl
from refimpl import ops


def meaning(op):
    """What the generated function should compute."""
    x = refimpl.placeholder("x", (4, 10), "uint32")
    return refimpl.Program(f"row_{op}", inputs=[x], outputs={"y": getattr(ops, op)(x, axis=1)})


@pytest.fixture
def verifier(tmp_path):
    def cross_check(program, text):
        (tmp_path / "kernel.c").write_text(text)
        return refimpl.check(codegen.load_kernel(tmp_path / "kernel.c", program), program)

    return lambda program: lambda text: cross_check(program, text)


@pytest.mark.parametrize("op", ["sum", "max"])
def test_text(golden, verifier, op):
    golden(row_reduction(op, 4, 10), suffix=".c", verify=verifier(meaning(op)))


def test_one_nest_and_no_temporary(golden):
    source = golden.parse(row_reduction("sum", 4, 10))
    assert [nest.extents for nest in source.nests] == [(4, 10)]
    assert not source.temporaries
