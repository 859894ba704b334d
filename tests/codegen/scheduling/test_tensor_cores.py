"""The recipe for tensor cores: its results, its profile, and what its text costs."""

import re

import numpy as np
import onnx
import pytest

import codegen
import refimpl
from codegen.harness.backends import CUDA
from codegen.scheduling.recipes import gpu_tensor_cores
from codegen.scheduling.recipes.gpu_tilings import WARP_TILES, WarpTiling
from refimpl import ops
from refimpl.oracle.inputs import draw
from tests.codegen.passes.reading import faults_in
from tests.codegen.scheduling.gpu_cases import RUNNERS, conv, program, turned
from tests.codegen.scheduling.traffic import waste

ALL = ("mma_m16n8", "load_matrices", "copy_async")
NUMBERS = np.random.default_rng(0)


def halves(function, *shapes):
    return program(function, *shapes, dtype="float16")


def widened(dtype, transposed=False):
    return lambda a, b: ops.astype(a, dtype) @ (turned if transposed else ops.identity)(ops.astype(b, dtype))


def integers(shape, dtype):
    return NUMBERS.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype, endpoint=True)


def model(signature, node, **constants):
    made = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": 21]> g {signature} {{ y = {node} }}')
    made.graph.initializer.extend(onnx.numpy_helper.from_array(np.array(x), n) for n, x in constants.items())
    return refimpl.load(made)


def weights(*shape):
    return refimpl.constant(NUMBERS.standard_normal(shape).astype("float16"), name="w")


SCALES = {"s": np.float32(0.01), "t": np.float32(0.1)}
# Each has the helpers that it must reach.
CASES = {
    "matmul": (halves(ops.matmul, (32, 256), (256, 64)), ALL),
    "odd matmul": (program(ops.matmul, (19, 45), (45, 27), dtype="bfloat16"), ALL[:2]),
    "dense layer": (halves(lambda a, b, c: ops.relu(a @ turned(b) + c), (2, 40, 136), (56, 136), (56,)), ALL),
    "after a prologue": (halves(lambda a, b: turned(ops.relu(a)) @ b, (144, 48), (144, 32)), ALL),
    "batches": (halves(ops.matmul, (3, 24, 144), (3, 144, 32)), ALL),
    "batches of columns": (
        halves(lambda a, b: ops.permute_dims(a, (0, 2, 1)) @ b, (4, 130, 65), (130, 32)),
        ALL[:2],
    ),
    "gram matrix": (halves(lambda a: a @ turned(a), (32, 144)), ALL),
    "odd weights": (halves(lambda a: a @ weights(136, 27), (16, 136)), ALL),
    "split sum": (halves(ops.matmul, (16, 4000), (4000, 32)), (*ALL, "y_merged")),
    "packed operands": (halves(ops.matmul, (513, 131), (131, 515)), (*ALL, "a_packed", "b_packed")),
    "float32 results": (halves(widened("float32", transposed=True), (32, 144), (32, 144)), ALL),
    "bytes that wrap": (program(ops.matmul, (48, 256), (256, 64), dtype="int8"), ALL),
    "int32 results": (program(widened("int32", transposed=True), (33, 288), (31, 288), dtype="uint8"), ALL),
    "float8": (program(ops.matmul, (32, 288), (288, 40), dtype="float8_e4m3fn"), ALL),
    "gemm": (
        halves(lambda a, b, c: ops.gemm(a, b, c, alpha=0.5, transpose_a=True), (136, 24), (136, 32), (32,)),
        ALL,
    ),
    "conv": (halves(conv(padding=1), (2, 16, 12, 12), (24, 16, 3, 3), (24,)), ALL),
    "odd conv": (
        program(conv(padding=2, stride=2, groups=2), (1, 6, 13, 11), (18, 3, 5, 3), dtype="bfloat16"),
        ALL,
    ),
    "first layer": (halves(lambda a: ops.conv(a, weights(16, 3, 5, 5), dilation=2), (2, 3, 16, 16)), ALL),
    "pointwise conv": (halves(conv(), (2, 144, 8, 8), (32, 144, 1, 1)), ALL),
    "MatMulInteger": (
        model(
            "(uint8[2, 20, 288] a, int8[288, 40] b, uint8[20] az, int8[40] bz) => (int32[2, 20, 40] y)",
            "MatMulInteger(a, b, az, bz)",
        ),
        (*ALL, "mma_m16n8k32_u8_i8"),
    ),
    "MatMulInteger with weights": (
        model(
            "(uint8[20, 64] a, uint8 az) => (int32[20, 40] y)",
            "MatMulInteger(a, b, az, bz)",
            b=integers((64, 40), "uint8"),
            bz=integers(40, "uint8"),
        ),
        ALL[:2],
    ),
    "QLinearMatMul": (
        model(
            "(int8[32, 288] a) => (int8[32, 64] y)",
            "QLinearMatMul(a, s, z, b, s, bz, t, z)",
            **{"b": integers((288, 64), "int8"), "bz": np.int8(0), "z": np.int8(3), **SCALES},
        ),
        ALL,
    ),
    "ConvInteger": (
        model(
            "(uint8[1, 6, 9, 9] x, uint8[16, 3, 3, 3] w, uint8 xz, uint8[16] wz) => (int32[1, 16, 9, 9] y)",
            "ConvInteger <pads = [1, 1, 1, 1], group = 2> (x, w, xz, wz)",
        ),
        ALL,
    ),
    "QLinearConv": (
        model(
            "(uint8[1, 32, 8, 8] x) => (uint8[1, 16, 8, 8] y)",
            "QLinearConv <pads = [1, 1, 1, 1]> (x, s, z, w, s, wz, t, z, bias)",
            **{"w": integers((16, 32, 3, 3), "int8"), "wz": np.int8(-3), "z": np.uint8(120), **SCALES},
            bias=integers(16, "int16").astype("int32"),
        ),
        ALL,
    ),
}
QUICK = ("matmul",)
THOROUGH = (
    "odd matmul",
    "dense layer",
    "bytes that wrap",
    "odd conv",
    "MatMulInteger",
    "QLinearConv",
    "split sum",
)
SQUARE = (4096, 4096)
FULL_SIZE = {
    "matmul": halves(ops.matmul, SQUARE, SQUARE),
    "odd matmul": halves(ops.matmul, (4095, 4097), (4097, 4093)),
    "odd batches": halves(ops.matmul, (64, 197, 67), (64, 67, 197)),
    "few rows": halves(lambda a, b: a @ turned(b), (16, 4096), SQUARE),
    "dense layer": program(
        lambda a, b, c: ops.gelu(a @ turned(b) + c), SQUARE, (3072, 4096), (3072,), dtype="bfloat16"
    ),
    "float8": program(lambda a, b: a @ turned(b), SQUARE, SQUARE, dtype="float8_e4m3fn"),
    "bytes": program(widened("int32"), SQUARE, SQUARE, dtype="int8"),
    "conv": halves(conv(padding=1), (64, 128, 28, 28), (128, 128, 3, 3)),
    "odd conv": halves(conv(padding=2, stride=2), (61, 67, 57, 55), (250, 67, 5, 5), (250,)),
}


def by_cost(name):
    marks = [] if name in QUICK else [pytest.mark.thorough if name in THOROUGH else pytest.mark.slow]
    return pytest.param(name, marks=marks)


@pytest.mark.parametrize("target", RUNNERS)
@pytest.mark.parametrize("name", [*map(by_cost, CASES)])
def test_it_is_right_and_wastes_nothing(name, target):
    case, helpers = CASES[name]
    kernel = codegen.compile(case, target)
    assert [each for each in helpers if each not in kernel.source] == []
    assert kernel.profile == (
        "strict" if re.search(r"m16n8k32_[iu]8", kernel.source) else "strict+tensor-cores"
    )
    refimpl.assert_matches(kernel, case, inputs=draw(case) if name == "packed operands" else None)
    assert not faults_in(kernel.source)
    assert target == "cuda" or not waste(kernel)


@pytest.mark.parametrize("target", RUNNERS)
@pytest.mark.parametrize("dtype", ["float16", "int8"])
@pytest.mark.parametrize(
    ("warps", "each"),
    [
        pytest.param(*x, marks=pytest.mark.slow if at else pytest.mark.thorough)
        for at, x in enumerate(WARP_TILES)
    ],
)
def test_the_tiles_of_large_products(monkeypatch, warps, each, dtype, target):
    """With tails every way, and more steps than a tile has slots."""
    depth = 64 // np.dtype(dtype).itemsize
    monkeypatch.setattr(gpu_tensor_cores, "best_warp_tilings", lambda *_: [WarpTiling(warps, each, depth, 1)])
    case = program(ops.matmul, (139, 9 * depth // 2), (9 * depth // 2, 160), dtype=dtype)
    kernel = codegen.compile(case, target)
    refimpl.assert_matches(kernel, case, inputs=draw(case))
    assert "copy_async" in kernel.source and (target == "cuda" or not waste(kernel))


def test_its_backend_has_its_profile_and_strict_allows_no_truncation():
    case = halves(widened("float32"), (16, 128), (128, 8))
    a, b = np.zeros((16, 128), "float16"), np.full((128, 8), 15 * 2.0**-14, "float16")
    a[:, ::16] = 2.0**-13  # each instruction adds 15/16 of a step of the sum, and cuts it off
    a[:, 0] = b[0] = 1
    kernel, inputs = codegen.compile(case, "cuda-emulated"), {"a": a, "b": b}
    assert refimpl.check("cuda-emulated", case, inputs=inputs).profile == "strict+tensor-cores"
    assert refimpl.check(kernel, case, inputs=inputs).ok
    assert refimpl.check(kernel, case, inputs=inputs, profile="strict").verdict == "wrong"


@pytest.mark.parametrize(
    "case",
    [
        program(ops.matmul, (64, 64), (64, 64)),
        program(conv(padding=1), (2, 16, 8, 8), (16, 16, 3, 3)),
        program(ops.matmul, (64, 64), (64, 64), dtype="int32"),
        halves(ops.matmul, (64, 4), (4, 64)),
        halves(
            lambda a, b: ops.sum(ops.astype(a, "float32") * ops.astype(b, "float32"), 1),
            (32, 32, 1),
            (32, 32),
        ),
    ],
    ids=["float32", "float32 conv", "int32", "few terms", "a sum of its own"],
)
def test_others_stay_off_them(case):
    assert "mma" not in codegen.emit(case, "cuda")
    assert CUDA.profile(case) == "strict"


@pytest.mark.slow
def test_float8_runs_as_float16_before_sm_90():
    a, b = (
        refimpl.placeholder("a", (16, 64), "float8_e4m3fn"),
        refimpl.placeholder("b", (8, 64), "float8_e5m2"),
    )
    case = refimpl.Program("f", [a, b], {"y": a @ turned(b)})
    text = codegen.emit(case, "cuda", standalone=True)
    assert text.count("__CUDA_ARCH__ >= 900") == 1
    for source in (text, text.replace("__CUDA_ARCH__ >= 900", "0")):
        refimpl.assert_matches(codegen.compile(case, "cuda-emulated", source=source), case)


def test_a_large_product_has_three_stages_and_one_barrier():
    text = codegen.emit(FULL_SIZE["matmul"], "cuda")
    assert all(each in text for each in ("a_shared[3][128][32]", "b_shared[3][32][128]", "sum[4][8][4]"))
    assert (text.count("__global__"), text.count("__syncthreads")) == (1, 1)


@pytest.mark.thorough
def test_the_emulator_needs_the_wait_the_swizzle_and_the_trades():
    case = CASES["matmul"][0]
    text = codegen.emit(case, "cuda")

    def edited(pattern, replacement):
        new, count = re.subn(pattern, replacement, text)
        assert count
        return codegen.compile(case, "cuda-emulated", source=new)

    assert "shared memory" in refimpl.check(edited(r"wait_for_copies\(\d\);", ""), case).summary
    assert any("conflicts" in each for each in waste(edited(r" \^ [^;]*;", ";")))
    assert refimpl.check(edited(r"trade_f32\([^;]*;", ""), case, inputs=draw(case)).verdict == "wrong"


@pytest.mark.slow
@pytest.mark.parametrize("name", ["matmul", "bytes that wrap", "odd conv", "QLinearConv"])
def test_every_beginning_of_the_schedule_runs(name):
    case = CASES[name][0]
    directives = codegen.schedule(case, "cuda", "tuned").directives
    for count in range(len(directives)):
        kernel = codegen.compile(case, "cuda-emulated", codegen.schedule(case, "cuda", directives[:count]))
        refimpl.assert_matches(kernel, case, inputs=draw(case))


@pytest.mark.slow
@pytest.mark.parametrize("architecture", ["sm_80", "sm_90"])
def test_nothing_spills(nvcc, architecture):
    texts = [codegen.emit(case, "cuda") for case in FULL_SIZE.values()]
    assert all("mma_m16n8" in text and not faults_in(text) for text in texts)
    assert not [each for each in nvcc(texts, architecture) if each.spill_store_bytes or each.stack_bytes]


@pytest.mark.slow
def test_an_older_gpu_is_told_why_it_cannot_run(nvcc):
    with pytest.raises(refimpl.Error, match="sm_80 and later"):
        nvcc([codegen.emit(CASES["matmul"][0], "cuda")], "sm_75")


@pytest.mark.parametrize("name", ["MatMulInteger", "MatMulInteger with weights"])
def test_an_integer_product_is_imported_as_one(name):
    case = CASES[name][0]
    assert {value.dtype.kind for node in case.nodes for value in node.outputs} <= {"i", "u"}
