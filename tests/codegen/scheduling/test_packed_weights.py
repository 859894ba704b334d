"""Packed weights stay packed, and are decoded as they are used."""

import numpy as np
import pytest

import codegen
import refimpl
from codegen.targets.target import TARGETS
from refimpl import Program, constant, ops, placeholder
from refimpl.ops.samples import sample_programs
from refimpl.oracle.inputs import draw
from tests.codegen.lower.test_samples import check_all
from tests.codegen.passes.reading import faults_in
from tests.codegen.scheduling.packed_cases import drawn, packed_product
from tests.codegen.scheduling.traffic import waste

CASES = {
    "one_row": lambda: packed_product(1, 128, 64),
    "one_row_ragged": lambda: packed_product(1, 77, 45, "int4", 16, by_rows=False),
    "long_groups": lambda: packed_product(1, 256, 33, "uint2", 128, scales="float16", dtype="float16"),
    "few_rows": lambda: packed_product(3, 64, 50, "float4_e2m1fn", scales="float8_e8m0fnu"),
    "many_rows": lambda: packed_product(32, 64, 64),
    "many_rows_ragged": lambda: packed_product(19, 70, 37, "int2", 24),
    "float8": lambda: packed_product(1, 96, 40, "float8_e4m3fn", 96),
    "float8_rows": lambda: packed_product(17, 64, 40, "float8_e5m2fnuz", by_rows=False, dtype="bfloat16"),
    "halves": lambda: packed_product(32, 128, 64, scales="float16", dtype="float16"),
    "halves_given": lambda: packed_product(
        20, 40, 24, "int4", 16, by_rows=False, dtype="float16", fixed=False
    ),
    "bytes": lambda: packed_product(2, 64, 40, "uint8"),
    "odd_groups": lambda: packed_product(1, 21, 35, "int4", 7),
    "given_rows": lambda: packed_product(1, 128, 9, fixed=False),
    "given_columns": lambda: packed_product(1, 64, 48, fixed=False, by_rows=False),
    "given_odd": lambda: packed_product(5, 33, 13, "int4", 8, fixed=False, by_rows=False),
    "given_many": lambda: packed_product(16, 64, 24, "float8_e4m3fnuz", fixed=False),
    "no_rows": lambda: packed_product(0, 32, 8),
}


def case(function):
    CASES[function.__name__] = function
    return function


def scaled(name, shape, dtype, scales):
    random = np.random.default_rng(0)
    codes = constant(drawn(random, shape, dtype), name=f"{name}_codes")
    return ops.multiply(ops.astype(codes, "float32"), constant(drawn(random, scales, "float32")), name=name)


@case
def both_float8():
    a, b = placeholder("a", (18, 40), "float8_e4m3fn"), placeholder("b", (40, 28), "float8_e5m2")
    return Program("both", [a, b], {"y": ops.astype(ops.matmul(a, b) * 0.01, "float8_e4m3fn", saturate=True)})


@case
def integers():
    a, b = placeholder("a", (2, 3, 21), "int4"), placeholder("b", (2, 21, 17), "uint2")
    return Program("integers", [a, b], {"y": ops.astype(ops.matmul(a, b), "int4")})


@case
def weights_on_the_left():
    x = placeholder("x", (48, 14))
    return Program("left", [x], {"y": scaled("w", (40, 48), "int4", (40, 1)) @ x})


@case
def tied_embedding():
    tokens, table = placeholder("tokens", (2,), "int64"), scaled("table", (50, 32), "int4", (50, 1))
    return Program("tied", [tokens], {"y": ops.take(table, tokens, 0) @ ops.permute_dims(table, (1, 0))})


@case
def gated():
    x = placeholder("x", (1, 64))
    gate, up = (x @ ops.permute_dims(scaled(name, (40, 64), "int4", (40, 1))) for name in ("gate", "up"))
    return Program("gated", [x], {"y": ops.relu(gate) * up})


@case
def convolution():
    x, weights = placeholder("x", (1, 4, 7, 7)), scaled("w", (20, 4, 3, 3), "float8_e4m3fn", (20, 1, 1, 1))
    return Program("convolution", [x], {"y": ops.conv(x, weights, padding=1)})


def marked(quick, thorough):
    marks = dict.fromkeys(quick, ()) | dict.fromkeys(thorough, pytest.mark.thorough)
    return [pytest.param(name, marks=marks.get(name, pytest.mark.slow)) for name in CASES]


def check(name, **options):
    kernel = codegen.compile(program := CASES[name](), **options)
    refimpl.assert_matches(kernel, program)
    assert not faults_in(kernel.source)
    return kernel


@pytest.mark.parametrize("name", marked(["one_row_ragged"], ["many_rows_ragged", "given_odd", "few_rows"]))
def test_tuned_c(name):
    check(name, cpu="avx2")


@pytest.mark.parametrize("name", marked([], ["one_row", "halves"]))
def test_tuned_cuda(name):
    kernel = check(name, target="cuda-emulated")
    if name in ("one_row", "many_rows", "halves"):
        assert not waste(kernel)


@pytest.mark.slow
@pytest.mark.parametrize("cpu", ["avx512", "neon", "generic"])
@pytest.mark.parametrize("name", CASES)
def test_other_processors(name, cpu):
    check(name, cpu=cpu)


@pytest.mark.gpu
@pytest.mark.slow
@pytest.mark.parametrize("name", CASES)
def test_on_a_gpu(name):
    check(name, target="cuda")


@pytest.mark.slow
@pytest.mark.parametrize(("target", "last"), [("c", "vectorize"), ("cuda", "widen")])
@pytest.mark.parametrize("name", CASES)
def test_the_interpreter_finds_no_race_and_no_stray_access(name, target, last):
    program = CASES[name]()
    kernel = codegen.compile(program, "loops", codegen.schedule(program, target, "tuned"), after=last)
    inputs = draw(program)
    assert refimpl.compare(program, inputs, {"y": kernel(*inputs.values())}, profile="strict").ok


@pytest.mark.parametrize("target", ["c", "cuda"])
@pytest.mark.parametrize("rows", [1, 40])
def test_a_weight_takes_half_a_byte_and_has_no_float_copy(rows, target):
    terms, columns, groups = 256, 768, 8
    plan = codegen.schedule(packed_product(rows, terms, columns), target, "tuned")._plan
    stored = sum(each.nbytes for each in TARGETS[target].unit(plan).constants)
    assert stored == terms * columns // 2 + groups * columns * 4 + groups * columns // 2
    module = TARGETS[target].lower(plan).module
    assert module.workspace.bytes_per_thread <= terms * columns // 2
    assert all(each.tensor.startswith("y") for each in module.used if each.scope == "temporary")


@pytest.mark.parametrize("target", ["c", "cuda"])
def test_two_products_that_meet_each_keep_their_recipe(target):
    assert {"gate_codes_packed", "up_codes_packed"} <= {
        *codegen.schedule(gated(), target, "tuned")._plan.packed
    }


@pytest.mark.parametrize(
    "way",
    [
        pytest.param("tuned", marks=pytest.mark.slow),
        *(pytest.param(x, marks=pytest.mark.slow) for x in ("plain", "emulated")),
    ],
)
def test_the_samples_in_narrow_types(way):
    check_all(list(sample_programs(narrow=True)), way)


@pytest.mark.parametrize(
    ("zero", "scale", "is_fused"), [(8, 0.1, True), (8, 1e-42, True), (7, 0.1, False), (8, 1e38, False)]
)
def test_a_zero_point_joins_its_scale_only_where_that_is_exact(zero, scale, is_fused):
    x = refimpl.placeholder("x", (1, 2))
    codes = refimpl.constant(np.stack([np.arange(16), np.full(16, zero)]).astype("uint4"))
    centred = ops.astype(ops.astype(codes, "int32") - zero, "float32")
    scales = refimpl.constant(np.linspace(-scale, scale, 16, dtype="float32"))
    program, given = refimpl.Program("packed", [x], {"y": x @ (centred * scales)}), np.float32([[1, 3]])
    kernel = codegen.compile(program, "loops", cpu="avx2")
    assert (f"* -{zero}.0" in kernel.source) == is_fused
    np.testing.assert_array_equal(kernel(given), refimpl.evaluate(program, {"x": given})["y"])
