"""A user's kernel takes narrow and packed tensors, in C, CUDA and Triton."""

import numpy as np
import pytest

import codegen
import refimpl
from refimpl import Error, Program, constant, ops, placeholder
from refimpl.graph.formats import FORMATS, width
from tests.codegen.lower.test_narrow_casts import assert_same, near_ties, patterns

Q = placeholder("q", (3, 3), "uint4")
STEPS = constant(np.arange(9).reshape(3, 3).astype("uint4"), name="steps")
SUM = Program("add", [Q], {"y": ops.astype(ops.astype(Q, "int32") + ops.astype(STEPS, "int32"), "uint4")})
IN_C = """#include <stdint.h>
void add({}, const uint8_t steps[5], uint8_t *y) {{
  for (int i = 0; i < {}; i++) y[i] = (q[i] + steps[i] & 15) | (q[i] & 0xf0) + (steps[i] & 0xf0);
}}
"""
NINE = np.arange(7, 16).reshape(3, 3).astype("uint4")


def loaded(folder, name, text, program, **options):
    (folder / name).write_text(text)
    return codegen.load_kernel(folder / name, program, **options)


def adder(folder, parameter="const uint8_t *q", count=5):
    return loaded(folder, "add.c", IN_C.format(parameter, count), SUM, args=["q", "steps", "y"])


def test_c_gets_inputs_constants_and_outputs_packed(tmp_path):
    assert adder(tmp_path)(NINE).tolist() == [[7, 9, 11], [13, 15, 1], [3, 5, 7]]


@pytest.mark.thorough
@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"count": 4}, r"left 1 byte of output 'y' \(uint4\[3, 3\]\) unwritten: the first is y\[2, 2\]"),
        ({"count": 9}, "wrote 4 bytes past the end of output 'y'"),
        ({"parameter": "const uint8_t q[9]"}, "the sizes differ"),
        ({"parameter": "const float *q"}, "its elements are float32, and the tensor has 2 to a byte"),
    ],
)
def test_mistakes_about_packing_are_named(tmp_path, options, message):
    with pytest.raises(Error, match=message):
        adder(tmp_path, **options)(NINE)


CASTS = """#include <{header}>
__global__ void casts(const {pair} *codes, const float2 *x, float2 *values, {pair} *rounded, int n, int m) {{
  for (int i = threadIdx.x; i < n; i += blockDim.x) values[i] = float2(codes[i]);
  for (int i = threadIdx.x; i < m; i += blockDim.x) rounded[i] = {pair}(x[i]);
}}
"""
IN_CUDA = {
    "float8_e4m3fn": ("cuda_fp8.h", "__nv_fp8x2_e4m3"),
    "float8_e5m2": ("cuda_fp8.h", "__nv_fp8x2_e5m2"),
    "float6_e3m2fn": ("cuda_fp6.h", "__nv_fp6x2_e3m2"),
    "float4_e2m1fn": ("cuda_fp4.h", "__nv_fp4x2_e2m1"),
}


def both_ways(dtype):
    ties = near_ties(np.dtype(dtype), np.dtype("float32"))
    ties = ties if FORMATS[np.dtype(dtype)].has_nan else ties[ties == ties]  # CUDA makes NaN the greatest
    ties = ties[: len(ties) // 2 * 2]
    codes, x = placeholder("codes", (2 ** width(np.dtype(dtype)),), dtype), placeholder("x", ties.shape)
    outputs = {"values": ops.astype(codes, "float32"), "rounded": ops.astype(x, dtype, saturate=True)}
    return Program("casts", [codes, x], outputs), [patterns(codes.dtype), ties]


@pytest.mark.parametrize("target", ["cuda-emulated", pytest.param("cuda", marks=pytest.mark.gpu)])
@pytest.mark.parametrize(
    "dtype",
    [pytest.param(x, marks=pytest.mark.slow if at else pytest.mark.thorough) for at, x in enumerate(IN_CUDA)],
)
def test_cudas_own_conversions_agree_with_astype(tmp_path, dtype, target):
    (program, arrays), (header, pair) = both_ways(dtype), IN_CUDA[dtype]
    args = ["codes", "x", "values", "rounded", *(len(each) // 2 for each in arrays)]
    text = CASTS.format(header=header, pair=pair)
    kernel = loaded(tmp_path, "casts.cu", text, program, args=args, grid=1, block=64, target=target)
    assert_same(program, arrays, kernel)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("element", "dtype", "message"),
    [
        ("__nv_fp8_e5m2", "float8_e4m3fn", "are float8_e5m2"),
        ("__nv_fp4_e2m1", "float4_e2m1fn", "one to a byte"),
    ],
)
def test_a_pointer_to_another_format_is_refused(tmp_path, element, dtype, message):
    x = placeholder("x", (8,), dtype)
    text = f"#include <cuda_fp4.h>\n__global__ void wide(const {element} *x, float *y) {{ *y = float(*x); }}"
    with pytest.raises(Error, match=message):
        loaded(
            tmp_path, "wide.cu", text, Program("wide", [x], {"y": ops.astype(x, "float32")}), grid=1, block=1
        )


@pytest.mark.filterwarnings("ignore:TRITON_DEFAULT_FP_FUSION")
@pytest.mark.extras
def test_triton_multiplies_float8(tmp_path, monkeypatch):
    torch, _ = map(pytest.importorskip, ("torch", "triton"))
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path))
    from tests.codegen.foreign.triton_float8 import product

    def run(a, b):
        y = torch.empty(32, 32)
        small = torch.empty(32, 32, dtype=torch.float8_e4m3fn)
        product[(1,)](a, b, y, small, 32)
        return y, small

    a, b = placeholder("a", (32, 32), "float8_e4m3fn"), placeholder("b", (32, 32), "float8_e4m3fn")
    scaled = ops.astype(ops.astype(a, "float32") * 0.3, "float8_e4m3fn", saturate=True)
    with codegen.emulate(architecture=89):
        refimpl.assert_matches(run, Program("product", [a, b], {"y": a @ b, "small": scaled}), arrays="torch")


@pytest.mark.filterwarnings("ignore:TRITON_DEFAULT_FP_FUSION")
@pytest.mark.extras
def test_triton_quantises_each_row(tmp_path, monkeypatch):
    torch, _ = map(pytest.importorskip, ("torch", "triton"))
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path))
    from tests.codegen.foreign.triton_float8 import quantise

    def run(x):
        q, scales = torch.empty(8, 32, dtype=torch.float8_e4m3fn), torch.empty(8, 1)
        quantise[(8,)](x, q, scales, 32)
        return q, scales

    x = placeholder("x", (8, 32))
    scales = ops.maximum(ops.max(abs(x), 1, keepdims=True), 1e-12) / 448
    q = ops.astype(x / scales, "float8_e4m3fn", saturate=True)
    with codegen.emulate(architecture=89):
        refimpl.assert_matches(run, Program("quantise", [x], {"q": q, "scales": scales}), arrays="torch")
