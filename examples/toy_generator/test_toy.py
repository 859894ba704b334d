"""The toy generator's tests. The `golden` fixture comes with exactop."""

import math

import pytest
from toy import BLOCK, cuda_row_reduction, row_reduction

import refimpl
from refimpl import ops


def meaning(op, rows, columns):
    """What the generated function should compute."""
    x = refimpl.placeholder("x", (rows, columns), "uint32")
    return refimpl.Program(f"row_{op}", inputs=[x], outputs={"y": getattr(ops, op)(x, axis=1)})


@pytest.mark.parametrize("op", ["sum", "max"])
def test_text(golden, op):
    golden(row_reduction(op, 4, 10), suffix=".c", program=meaning(op, 4, 10))


def test_cuda(golden):
    golden(
        cuda_row_reduction("sum"),
        suffix=".cu",
        program=meaning("sum", 100, 10),
        entry="row_sum",
        args=["y", "x", 100, 10],
        grid=math.ceil(100 / BLOCK),
        block=BLOCK,
    )


def test_one_nest_and_no_temporary(golden):
    source = golden.parse(row_reduction("sum", 4, 10))
    assert [nest.extents for nest in source.nests] == [(4, 10)]
    assert not source.temporaries
