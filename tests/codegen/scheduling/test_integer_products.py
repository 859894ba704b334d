"""Products and convolutions of bytes on CPUs, which go through dot-product instructions and are exact."""

import itertools
import platform
import re
import subprocess

import numpy as np
import pytest
from onnx import TensorProto, helper, numpy_helper

import codegen
import refimpl
from codegen.scheduling.machines import CPUS
from refimpl import ops
from tests.codegen.passes.reading import faults_in
from tests.codegen.printers.test_portability import ARM, QEMU, STRICT, as_a_process, needs

BYTES = "uint8", "int8"


def extremes(rng, shape, dtype, limit=None):
    """Mostly a type's two ends, so that neighbouring products would overflow 16 bits."""
    low, high = (-limit, limit) if limit else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    ends = rng.choice([low, high], shape)
    return np.where(rng.random(shape) < 0.8, ends, rng.integers(low, high + 1, shape)).astype(dtype)


class ByteProgram:
    """Collects outputs, and their inputs."""

    def __init__(self, seed=0):
        self.rng, self.inputs, self.outputs = np.random.default_rng(seed), {}, {}

    def tensor(self, shape, dtype, fixed, limit=None):
        data = extremes(self.rng, shape, dtype, limit)
        if fixed:
            return refimpl.constant(data)
        value = refimpl.placeholder(f"x{len(self.inputs)}", shape, dtype)
        self.inputs[value] = data
        return value

    def factor(self, shape, dtype, fixed=False, zero=None, fixed_zero=False, limit=None):
        """`zero` is the shape of its zero point, if it has one."""
        wide = ops.astype(self.tensor(shape, dtype, fixed, limit), "int32")
        return wide if zero is None else wide - ops.astype(self.tensor(zero, dtype, fixed_zero), "int32")

    def add(self, value):
        self.outputs[f"y{len(self.outputs)}"] = value
        return self

    def conv(self, x, weights, **attributes):
        total = ops.conv(ops.astype(x, "float64"), ops.astype(weights, "float64"), **attributes)
        return self.add(ops.astype(ops.astype(total, "int64"), "int32"))

    @property
    def program(self):
        return refimpl.Program("bytes", list(self.inputs), self.outputs)

    def assert_exact(self, run):
        wanted = refimpl.evaluate(self.program, {x.name: data for x, data in self.inputs.items()})
        got = run(*self.inputs.values())
        for name, each in zip(self.outputs, got if isinstance(got, tuple | list) else [got], strict=True):
            np.testing.assert_array_equal(each, wanted[name], err_msg=name)


def few():
    case = ByteProgram()
    case.add(case.factor((5, 7), "uint8", zero=()) @ case.factor((7, 19), "int8", fixed=True, limit=64))
    case.add(case.factor((5, 7), "int8", zero=(5, 1)) @ case.factor((7, 9), "uint8", zero=(9,)))
    x, weights = case.factor((1, 3, 4, 5), "uint8", zero=()), case.factor((5, 3, 2, 3), "int8", fixed=True)
    return case.conv(x, weights, padding=1)


def products():
    case = ByteProgram(1)
    for at, (left, right, fixed) in enumerate(itertools.product(BYTES, BYTES, (True, False))):
        m, k, n = [(13, 33, 37), (4, 64, 16), (7, 5, 70)][at % 3]
        zeros = [(None, None), ((), (n,)), ((m, 1), ())][at // 2 % 3]
        a = case.factor((m, k), left, zero=zeros[0], fixed_zero=at % 3 == 0)
        case.add(a @ case.factor((k, n), right, fixed, zeros[1], fixed_zero=at % 4 == 0))
    case.add(case.factor((70,), "uint8", zero=()) @ case.factor((70, 75), "int8", fixed=True))
    case.add(case.factor((75, 70), "uint8", fixed=True, zero=(75, 1)) @ case.factor((70, 2), "int8"))
    case.add(case.factor((2, 1, 5, 8), "int8") @ case.factor((3, 8, 6), "int8", zero=()))
    turned = ops.permute_dims(case.tensor((12, 150), "uint8", False))
    weights = ops.permute_dims(case.tensor((20, 12), "int8", True, limit=64))
    return case.add(ops.astype(turned, "float32") @ ops.astype(weights, "float32"))


def convolutions():
    case = ByteProgram(2)
    x = case.factor((2, 6, 7, 9), "int8", zero=())
    case.conv(x, case.factor((10, 3, 3, 2), "uint8", zero=(10, 1, 1, 1)), groups=2, dilation=2, padding=2)
    case.conv(x, case.factor((17, 6, 1, 1), "int8", fixed=True, limit=64), stride=2)
    case.conv(x, case.factor((6, 1, 3, 3), "uint8", True, (), True), groups=6, padding=1)
    line = case.factor((1, 1, 23), "uint8", zero=(), fixed_zero=True)
    return case.conv(line, case.factor((4, 1, 5), "uint8", True, (4, 1, 1), True), padding=2)


def tiles():
    """Of Winograd's method: of 4, of 2, and of 2 because the sums are too large for 4."""
    case = ByteProgram(3)
    for space, channels, filters in ((15, 18), 24, 19), ((5, 6), 32, 24), ((16, 16), 128, 16):
        x = case.factor((1, channels, *space), "uint8", zero=())
        case.conv(x, case.factor((filters, channels, 3, 3), "int8", fixed=True), padding=1)
    return case


def test_they_are_exact_and_use_the_instruction():
    case = few()
    text = codegen.emit(case.program, cpu="avx2")
    assert set(re.findall(r"dot\d\w+", text)) == {"dot4_u8_i7_i32x8", "dot2_i16_i32x8"}
    case.assert_exact(codegen.compile(case.program))


@pytest.mark.thorough
@pytest.mark.parametrize("cpu", CPUS)
def test_the_interpreter_finds_no_stray_access(cpu):
    case = few()
    case.assert_exact(codegen.compile(case.program, "loops", cpu=cpu))


@pytest.mark.parametrize("make", [products, convolutions, tiles])
@pytest.mark.parametrize(
    "cpu", [pytest.param(x, marks=pytest.mark.thorough if x == "avx2" else pytest.mark.slow) for x in CPUS]
)
def test_every_signedness_zero_point_and_tail(cpu, make):
    case = make()
    kernel = codegen.compile(case.program, cpu=cpu)
    case.assert_exact(kernel)
    assert not faults_in(kernel.source)


@pytest.mark.thorough
@needs(ARM, "qemu-aarch64")
@pytest.mark.parametrize("flags", [["-march=armv8.2-a+dotprod"], pytest.param([], marks=pytest.mark.slow)])
@pytest.mark.parametrize(
    "make", [few, *(pytest.param(x, marks=pytest.mark.slow) for x in (products, convolutions))]
)
def test_on_an_emulated_arm(tmp_path, make, flags):
    case, compiler = make(), [ARM, *STRICT, *flags, "-save-temps"]
    case.assert_exact(as_a_process(tmp_path, case.program, "neon", compiler, launcher=QEMU))
    assert ("sdot" in (tmp_path / "main.s").read_text()) == bool(flags)


@pytest.mark.thorough
@pytest.mark.skipif(platform.machine() != "x86_64", reason="it needs a compiler for x86")
@pytest.mark.parametrize(
    "compiler",
    [
        pytest.param("gcc", marks=needs("gcc")),
        pytest.param("clang", marks=[needs("clang"), pytest.mark.slow]),
    ],
)
@pytest.mark.parametrize(
    ("cpu", "processor", "wanted"),
    [
        ("avx512", "cascadelake", {"vpdpbusd"}),
        ("avx512", "skylake-avx512", {"vpmaddubsw", "vpmaddwd"}),
        ("avx2", "alderlake", {"vpdpbusd", "vpdpwssd"}),
    ],
)
def test_the_helpers_take_the_best_instruction_that_the_flags_allow(
    tmp_path, compiler, cpu, processor, wanted
):
    (tmp_path / "few.c").write_text(codegen.emit(few().program, cpu=cpu, standalone=True))
    flags = [each for each in STRICT if each != "-fopenmp"]
    command = [compiler, *flags, "-fopenmp-simd", f"-march={processor}", "-save-temps", "-c", "few.c"]
    subprocess.run(command, cwd=tmp_path, check=True)
    assert set(re.findall(r"vp(?:dp|madd)\w+", (tmp_path / "few.s").read_text())) == wanted


@pytest.mark.parametrize(
    ("channels", "points"),
    [(114, 6), pytest.param(116, 4, marks=pytest.mark.thorough)],
)
def test_winograds_method_is_exact_up_to_the_sums_that_it_refuses(channels, points):
    """With tiles of 4 a sum has 26 bits, which 255 × 128 × 9 × 114 just fits."""
    case = ByteProgram()
    x = case.factor((1, channels, 12, 12), "uint8")
    case.conv(x, refimpl.constant(np.full((16, channels, 3, 3), -128, "int8")), padding=1)
    (source,) = case.inputs
    case.inputs[source][:, :, :6] = 255
    steps = codegen.schedule(case.program, start="tuned", cpu="avx2")
    assert f"_products: int32[{points}, {points}," in codegen.emit(case.program, "loops", steps)
    case.assert_exact(codegen.compile(case.program, schedule=steps))


def test_the_instruction_for_7_bits_refuses_wider_weights():
    def steps(limit):
        case = ByteProgram()
        case.add(case.factor((4,), "uint8") @ case.factor((4, 8), "int8", fixed=True, limit=limit))
        plain = codegen.schedule(case.program, cpu="avx2")
        for name in [name for name in plain.stages if name != "y0"]:
            plain = plain.inline(name)
        return plain.tensorize("y0", "j", "dot4_u8_i7_i32x8")

    assert "dot4_u8_i7_i32x8" in str(steps(64))
    with pytest.raises(refimpl.Error, match="a constant from -64 to 64"):
        steps(65)


def between_quantisers(op_type, x_shape, w_shape, axis, **attributes):
    """DequantizeLinear of both operands, then the op, as ONNX Runtime's quantiser writes it."""
    rng, count = np.random.default_rng(4), w_shape[axis]
    fixed = {
        "w": extremes(rng, w_shape, "int8"),
        "w_scale": rng.uniform(0.001, 0.01, count).astype("float32"),
        "x_scale": np.float32(0.03),
        "x_zero": np.uint8(117),
        "bias": rng.normal(size=count).astype("float32"),
    }
    nodes = [
        helper.make_node("DequantizeLinear", ["x", "x_scale", "x_zero"], ["a"]),
        helper.make_node("DequantizeLinear", ["w", "w_scale"], ["b"], axis=axis),
        helper.make_node(op_type, ["a", "b", *["bias"] * (op_type != "MatMul")], ["y"], **attributes),
    ]
    x = helper.make_tensor_value_info("x", TensorProto.UINT8, x_shape)
    y = helper.make_tensor_value_info("y", TensorProto.FLOAT, [None] * len(x_shape))
    tensors = [numpy_helper.from_array(np.asarray(data), name) for name, data in fixed.items()]
    graph = helper.make_graph(nodes, "qdq", [x], [y], tensors)
    return refimpl.load(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 21)]))


@pytest.mark.thorough
@pytest.mark.parametrize(
    ("op_type", "x_shape", "w_shape", "axis", "attributes", "profile"),
    [
        ("Conv", (1, 3, 5, 6), (9, 3, 3, 3), 0, {"pads": [1] * 4}, "default"),
        ("Conv", (1, 4, 5, 6), (4, 1, 3, 3), 0, {"group": 4}, "default"),
        ("Gemm", (3, 11), (9, 11), 0, {"transB": 1, "alpha": 0.5}, "default"),
        ("MatMul", (2, 3, 1), (1, 9), 1, {}, "default"),
        ("MatMul", (3, 11), (11, 9), 0, {}, "strict"),  # its scale changes along the sum
    ],
)
def test_dequantised_operands_are_summed_as_integers(op_type, x_shape, w_shape, axis, attributes, profile):
    program = between_quantisers(op_type, x_shape, w_shape, axis, **attributes)
    kernel = codegen.compile(program)
    assert kernel.profile == profile
    refimpl.assert_matches(kernel, program)


def test_both_extremes_come_from_one_pass():
    x = refimpl.placeholder("x", (3, 2801), "float32")
    program = refimpl.Program("spread", [x], {"low": ops.min(x), "high": ops.max(x)})
    steps = codegen.schedule(program, start="tuned")
    assert len(steps.stages) == 1
    kernel, data = (
        codegen.compile(program, schedule=steps),
        np.random.default_rng(0).random(x.shape, "float32"),
    )
    data[0, 5], data[-1, -1] = 7, -3
    assert kernel(data) == (-3, 7)
    data[1, 1] = np.nan
    assert np.isnan(kernel(data)).all()


def test_a_reduction_is_not_joined_to_one_that_it_needs():
    x = refimpl.placeholder("x", (8,), "float32")
    program = refimpl.Program("above", [x], {"y": ops.max(x - ops.min(x, name="low"))})
    with pytest.raises(refimpl.Error, match="'y' needs"):
        codegen.schedule(program).join_reductions("low", "y")
