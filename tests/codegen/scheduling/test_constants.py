"""Arithmetic on constants is done when compiling, and leaves no trace in the text."""

import numpy as np
import pytest

import codegen
import refimpl
from refimpl import ops

RNG = np.random.default_rng(0)


def weight(name, *shape):
    return refimpl.constant(RNG.standard_normal(shape), "float32", name=name)


def adapted_layer(size):
    """A low-rank update of weights, and a scale from a variance."""
    x = refimpl.placeholder("x", (5, size))
    merged = ops.add(weight("w", size, size), weight("up", size, 2) @ weight("down", 2, size), name="merged")
    scale = ops.rsqrt(ops.exp(weight("variance", size)) + 1, name="scale")
    return refimpl.Program("layer", [x], {"y": (x @ merged) * scale})


@pytest.mark.parametrize(("target", "size"), [("c", 3), ("c", 37), ("cuda-emulated", 37), ("loops", 6)])
def test_only_the_input_s_work_is_left(target, size):
    program = adapted_layer(size)
    kernel = codegen.compile(program, target)
    assert not any(word in kernel.source for word in ("exp", "sqrt", "down", "variance"))
    x = RNG.standard_normal((5, size)).astype("float32")
    assert refimpl.check(kernel, program, inputs={"x": x}).verdict == "pass"


def test_a_stage_that_only_a_precomputed_one_needs_goes_with_it():
    x = refimpl.placeholder("x", (4, 8))
    shared = ops.exp(weight("w", 4, 8), name="shared")
    program = refimpl.Program("f", [x], {"y": x * ops.softmax(shared, axis=1, name="p"), "z": x + shared})
    steps = codegen.schedule(program).precompute("p")
    assert list(steps.stages) == ["shared", "y", "z"]
    assert list(steps.precompute("shared").stages) == ["y", "z"]


def test_several_results_of_one_stage():
    x = refimpl.placeholder("x", (3,))
    values, places = ops.top_k(refimpl.constant([2, 9, 4, 7], "float32"), 3)
    program = refimpl.Program("f", [x], {"y": x + values + ops.astype(places, "float32")})
    assert list(codegen.schedule(program, start="tuned").stages) == ["y"]
    assert codegen.compile(program, "loops")(np.zeros(3, "float32")).tolist() == [10, 10, 6]


def test_a_table_that_would_dwarf_its_operands_is_left():
    x = refimpl.placeholder("x", (2, 4096))
    table = ops.sin(weight("row", 4096, 1) * weight("column", 4096), name="table")
    assert "sin" in codegen.emit(refimpl.Program("f", [x], {"y": x @ table}))


@pytest.mark.parametrize("stage", ["y", "y_matmul"])
def test_what_depends_on_an_input_is_refused(stage):
    with pytest.raises(refimpl.Error, match=r"depends on no input.*'merged'"):
        codegen.schedule(adapted_layer(3)).precompute(stage)


def test_weights_that_the_program_quantises_stay_packed():
    x, scale = refimpl.placeholder("x", (1, 64)), refimpl.constant(np.float32(0.5))
    codes = ops.quantize(weight("w", 64, 32), scale, dtype="int4")
    program = refimpl.Program("f", [x], {"y": x @ ops.dequantize(codes, scale)})
    assert sum(each.nbytes for each in codegen.packed_constants(program)) < 64 * 32
    given = {"x": RNG.standard_normal((1, 64)).astype("float32")}
    assert refimpl.compare(program, given, {"y": codegen.compile(program)(given["x"])}, "strict").ok


def test_a_strict_kernel_s_constants_are_computed_strictly():
    """A fused attention would skip the masked infinity, which makes every result NaN."""
    x, q, values = refimpl.placeholder("x", (256, 4)), weight("q", 256, 4), np.ones((256, 4), "float32")
    values[-1] = np.inf
    scores = ops.where(refimpl.constant(np.tri(256, dtype=bool)), q @ ops.permute_dims(q, (1, 0)), -np.inf)
    kernel = codegen.compile(refimpl.Program("f", [x], {"y": x + ops.softmax(scores) @ values}))
    assert kernel.profile == "strict" and np.isnan(kernel(np.zeros((256, 4), "float32"))[:-1]).all()
