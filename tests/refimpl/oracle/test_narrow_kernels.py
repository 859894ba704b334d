"""The oracle on narrow types: what it allows near a tie and on float8 tensor cores, and what it does not."""

import sys

import numpy as np
import pytest

import refimpl
from refimpl import Program, ops, placeholder
from refimpl.graph.dtypes import NARROW_FLOATS
from refimpl.graph.formats import FORMATS
from refimpl.ops.samples import sample_programs
from refimpl.oracle.backends import Command
from refimpl.oracle.bounds.intervals import from_ordinal, ordinal
from refimpl.oracle.inputs import draw, trials
from refimpl.oracle.inputs.narrow import patterns

f32, E4M3 = np.float32, "float8_e4m3fn"


def exactly(program):
    names = [x.name for x in program.inputs]
    return lambda *arrays: tuple(refimpl.evaluate(program, dict(zip(names, arrays, strict=True))).values())


def passes(program, inputs, y):
    return refimpl.compare(program, inputs, {"y": y}).verdict != "wrong"


@pytest.mark.parametrize("dtype", NARROW_FLOATS, ids=str)
def test_ordinals_follow_the_values(dtype):
    x = patterns(dtype)
    assert from_ordinal(ordinal(x), dtype).tobytes() == x.tobytes()
    ordered = x[np.argsort(ordinal(x))].astype(float)[: np.count_nonzero(x == x)]
    assert np.count_nonzero(np.diff(ordered) <= 0) == FORMATS[dtype].has_negative_zero


@pytest.mark.thorough
def test_the_reference_passes_on_every_sample_with_no_blind_spot():
    for program in sample_programs(narrow=True):
        assert not refimpl.assert_matches(exactly(program), program).blind_spots


def test_drawn_values_cover_the_type_and_keep_to_a_range():
    x, n = placeholder("x", 600, "float4_e2m1fn"), placeholder("n", 600, "int4")
    program = Program("p", [x, n], {"y": ops.dequantize(x, ops.astype(n, "float32"))})
    assert [len(set(each.tobytes())) for each in draw(program).values()] == [16, 16]
    for trial in trials(program, ranges={"x": (0.7, 5), "n": (-2, 1)}):
        assert set(f32(trial.inputs["x"])) <= {1, 1.5, 2, 3, 4}
        assert set(f32(trial.inputs["n"])) <= {-2, -1, 0, 1}


def test_bytes_that_are_read_as_scales_are_drawn_as_scales():
    x = placeholder("x", 600, "uint8")
    drawn = draw(Program("p", [x], {"y": ops.astype(ops.bitcast(x, "float8_e8m0fnu"), "float32")}))["x"]
    assert 100 < drawn.min() < drawn.max() < 135


@pytest.mark.parametrize(
    ("rounded", "arithmetic"),
    [
        (lambda steps: np.trunc(steps), "truncation in place of rounding"),
        (lambda steps: np.trunc(steps + np.copysign(0.5, steps)), "ties rounded away from zero"),
    ],
)
def test_a_cast_must_round_to_even(rounded, arithmetic):
    def kernel(x):
        x = np.clip(x.astype(float), -448, 448)
        step = FORMATS[np.dtype(E4M3)].ulp(x)
        return (rounded(x / step) * step).astype(E4M3)

    x = placeholder("x", 300)
    report = refimpl.check(kernel, Program("p", [x], {"y": ops.astype(x, E4M3, saturate=True)}))
    assert (report.verdict, report.arithmetic) == ("wrong", arithmetic)


def test_a_cast_that_another_follows_may_not_be_skipped():
    x = placeholder("x", (4, 32))
    y = ops.astype(ops.astype(ops.softmax(ops.softmax(ops.softmax(x))), E4M3), "float32")
    skipped = Program("p", [x], {"y": y.node.inputs[0].node.inputs[0]})
    assert refimpl.check(exactly(skipped), Program("p", [x], {"y": y}), explain=False).verdict == "wrong"


@pytest.mark.parametrize("depth", [0, pytest.param(3, marks=pytest.mark.thorough)])
@pytest.mark.parametrize(("dtype", "tie", "codes"), [("int4", 2.5, [2, 3]), ("float4_e2m1fn", 2.5, [4, 5])])
def test_a_packed_code_near_a_tie_may_go_either_way_and_no_further(dtype, tie, codes, depth):
    x, w = placeholder("x", (1, 4)), placeholder("w", (4, 4))
    y = x
    for _ in range(depth):
        y = y @ w
    program = Program("p", [x, w], {"y": ops.pack(ops.quantize(y, 1.1, dtype=dtype))})
    inputs = {"x": f32([[tie, tie, 2.4, 2.4]]) * f32(1.1), "w": np.eye(4, dtype=f32)}
    either, below = {low + 16 * high for low in codes for high in codes}, 17 * codes[0]
    near = {*either, *(byte + step for byte in either for step in (-16, -1, 1, 16))}
    assert {byte for byte in near if passes(program, inputs, np.uint8([[byte, below]]))} == either
    assert not passes(program, inputs, np.uint8([[below, below + 1]]))


def test_an_integer_product_of_codes_near_a_tie():
    x, w = placeholder("x", (1, 2)), np.int8([[5], [100]])
    program = Program("p", [x], {"y": ops.matmul(ops.quantize(x, 1.1, dtype="int8"), w, dtype="int32")})
    inputs = {"x": f32([[2.5, 1]]) * f32(1.1)}
    assert [passes(program, inputs, np.int32([[y]])) for y in (110, 115, 116, 210)] == [
        True,
        True,
        False,
        False,
    ]


def test_an_exponent_that_is_worked_out_in_floats_is_exact():
    x = placeholder("x", 2)
    byte = ops.astype(ops.floor(ops.log2(x)) - 8 + 127, "uint8")
    program = Program("p", [x], {"y": ops.bitcast(byte, "float8_e8m0fnu")})
    tried = [
        np.uint8(each).view("float8_e8m0fnu") for each in ([120, 121], [120, 120], [119, 121], [120, 119])
    ]
    assert [passes(program, {"x": f32([3, 4])}, y) for y in tried] == [True, True, False, False]


def block_scaled(k, dtype="float32"):
    a, b = placeholder("a", (8, k), E4M3), placeholder("b", (k, 8), E4M3)
    s = placeholder("s", (8, -(-k // 128)))
    y = ops.dequantize(a, s, block_size=128, dtype=dtype) @ ops.astype(b, dtype)
    return Program("p", [a, b, s], {"y": y})


def by_blocks(a, b, s, gpu="h100"):
    parts = (slice(start, start + 128) for start in range(0, len(b), 128))
    return sum(refimpl.tensor_core(a[:, at], b[at], gpu=gpu) * s[:, n, None] for n, at in enumerate(parts))


@pytest.mark.parametrize(
    "k", [pytest.param(160, marks=pytest.mark.thorough), pytest.param(4096, marks=pytest.mark.slow)]
)
@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_a_product_with_block_scales_on_float8_cores(k, dtype):
    def verdict(kernel):
        return refimpl.check(
            lambda *x: kernel(*x).astype(dtype), block_scaled(k, dtype), explain=False
        ).verdict

    assert verdict(by_blocks) == "pass"
    assert verdict(lambda a, b, s: by_blocks(a, b, np.roll(s, 1, 1))) == "wrong"
    assert verdict(lambda a, b, s: by_blocks(a[:, :-1], b[:-1], s)) == "wrong"


@pytest.mark.parametrize("gpu", [pytest.param("ada", marks=pytest.mark.slow), "h100"])
@pytest.mark.parametrize("offset", [0, 3])
@pytest.mark.thorough
def test_one_long_float8_sum_is_judged_closely(gpu, offset):
    """Its worst case is many times the result."""
    random, shapes = np.random.default_rng(0), {"a": (4, 4096), "b": (4096, 8)}
    inputs = {name: (random.standard_normal(shape) + offset).astype(E4M3) for name, shape in shapes.items()}
    a, b = (placeholder(name, shape, E4M3) for name, shape in shapes.items())
    program, y = Program("p", [a, b], {"y": a @ b}), refimpl.tensor_core(*inputs.values(), gpu=gpu)
    assert refimpl.compare(program, inputs, {"y": y}).ok
    assert offset or not passes(program, inputs, y + 32)


def test_scaled_subnormals_are_aligned_as_normal_numbers():
    """The first product is aligned as 2^-6, though it is 2^-9, and so the second loses more."""
    a, b, s = placeholder("a", (1, 2), E4M3), placeholder("b", (2, 1), "float8_e5m2"), placeholder("s", ())
    program = Program("p", [a, b, s], {"y": ops.dequantize(a, s) @ ops.dequantize(b, s)})
    x, w = np.array([[2**-9, 7 * 2**-9]], E4M3), np.array([[2**0], [2**-13]], "float8_e5m2")
    y = refimpl.tensor_core(x, w, gpu="h100") * 2**20
    assert abs(y - f32(x) @ f32(w) * 2**20) > 4 * 2**-13 * y
    assert passes(program, {"a": x, "b": w, "s": f32(1024)}, y)


def test_a_narrow_float_that_becomes_an_integer_can_be_judged():
    x = placeholder("x", 5, E4M3)
    program = Program("p", [x], {"y": ops.sum(ops.astype(x, "int8"))})
    assert passes(program, {"x": np.array([2**-9, 1, 2, 3, 4], E4M3)}, np.int8(10))


def test_a_gradient_through_a_narrow_float_is_refused():
    x = placeholder("x", 3)
    with pytest.raises(refimpl.Unsupported, match="no gradient in float8_e4m3fn"):
        refimpl.grad(Program("p", [x], {"y": ops.astype(ops.astype(x, E4M3), "float32")}))


@pytest.mark.thorough
@pytest.mark.parametrize("dtype", ["float8_e5m2", "int4"])
def test_other_processes_take_and_give_narrow_types(dtype, tmp_path):
    x = placeholder("x", (3, 5), dtype)
    program = Program("p", [x], {"y": ops.permute_dims(x), "z": ops.dequantize(x, 0.5)})
    refimpl.assert_matches("onnxruntime", program)
    script = tmp_path / "flip.py"
    script.write_text(
        "import sys, numpy as n; n.save(sys.argv[2] + '/output_0', n.load(sys.argv[1] + '/input_0.npy').T)"
    )
    command = f"{sys.executable} {script} {{inputs}} {{outputs}}"
    program = Program("p", [x], {"y": ops.permute_dims(x)})
    refimpl.assert_matches(Command(command), program, inputs=draw(program))


def test_an_infinite_scale_may_be_applied_last():
    a, b, scale = placeholder("a", (2, 2), E4M3), placeholder("b", (2, 1), E4M3), placeholder("scale", (2, 1))
    program = Program("p", [a, b, scale], {"y": ops.dequantize(a, scale) @ ops.astype(b, "float32")})

    def allowed(first_row, first_scale, y):
        given = {"a": f32([first_row, [1, 1]]).astype(E4M3), "b": np.ones((2, 1), E4M3)}
        return passes(program, given | {"scale": f32([[first_scale], [1]])}, f32([[y], [2]]))

    assert allowed([2, -1], np.inf, np.nan)
    assert allowed([2, -1], np.inf, np.inf)
    assert not allowed([2, np.nan], np.inf, np.inf)
    assert not allowed([2, -1], np.nan, 1)


def test_a_long_float8_product_with_a_bias_is_judged():
    a, b, c = placeholder("a", (2, 9000), E4M3), placeholder("b", (9000, 4), E4M3), placeholder("c", 4)
    program = Program("p", [a, b, c], {"y": a @ b + c})
    with np.errstate(all="ignore"):
        refimpl.assert_matches(lambda a, b, c: refimpl.tensor_core(a, b, c, gpu="h100"), program)
    given = draw(program)
    y = f32(given["a"]) @ f32(given["b"])
    assert not passes(program, given, 1.5 * y + given["c"])


@pytest.mark.parametrize("dtype", ["int32", "uint32"])
@pytest.mark.parametrize("field", [lambda bits: bits >> 23 & 255, lambda bits: (bits & 0x7F800000) >> 23])
def test_a_scale_may_be_the_exponent_bits_of_a_computed_float(field, dtype):
    x = placeholder("x", (8, 32))
    program = Program("p", [x], {"y": field(ops.bitcast(ops.sum(x * x, 1), dtype))})

    def kernel(x, factor=1):
        with np.errstate(all="ignore"):
            return field(((x * x).sum(1) * f32(factor)).view(dtype))

    refimpl.assert_matches(kernel, program)
    assert refimpl.check(lambda x: kernel(x, 1.5), program).verdict == "wrong"


@pytest.mark.parametrize("limits", [(500, 600), (1.01, 1.02)])
def test_a_range_must_hold_a_value_of_its_type(limits):
    x = placeholder("x", 4, E4M3)
    with pytest.raises(refimpl.Error, match=f"no {E4M3} from {limits[0]} to {limits[1]} is valid for 'x'"):
        refimpl.check(f32, Program("p", [x], {"y": ops.astype(x, "float32")}), ranges={"x": limits})
