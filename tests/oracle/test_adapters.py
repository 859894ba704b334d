"""Each adapter against its real library. Those that are not installed are skipped."""

import numpy as np
import pytest

import refimpl
from refimpl import ops
from refimpl.ops.samples import sample_programs
from tests.oracle.kernels import f32, program

WEIGHTS = np.random.default_rng(0).standard_normal((17, 5), f32)
DENSE = program(lambda x: (ops.relu(x @ WEIGHTS), ops.sum(x, 1)), (3, 17))
HALF_PRODUCT = program(ops.matmul, (3, 17), (17, 5), dtype="bfloat16")
TORCH, TVM = pytest.mark.extras("torch"), pytest.mark.extras("tvm")


@pytest.mark.parametrize(
    ("backend", "options"),
    [
        ("onnxruntime", {"optimization": "none", "threads": 2}),
        ("onnxruntime.backend", {}),
        ("onnx.reference", {}),
        ("refimpl:OnnxBackend", {}),
        pytest.param("torch", {"device": "cpu"}, marks=TORCH),
        pytest.param("tvm", {"target": "llvm"}, marks=TVM),
        pytest.param("torch-compile", {}, marks=[TORCH, pytest.mark.slow]),
    ],
)
def test_an_adapter_passes_and_its_results_are_really_judged(backend, options):
    refimpl.assert_matches(backend, DENSE, options=options)
    other = program(lambda x: (ops.relu(x @ (WEIGHTS * 1.001)), ops.sum(x, 1)), (3, 17))
    report = refimpl.check(backend, DENSE, options=options, candidate=refimpl.to_onnx(other), explain=False)
    assert [finding.output for finding in report.findings] == ["y"]


@pytest.mark.parametrize(
    ("backend", "subject"),
    [
        ("onnxruntime", program(ops.tan, (3,), dtype="bfloat16")),
        pytest.param("torch", program(ops.popcount, (3,), dtype="int32"), marks=TORCH),
        pytest.param("torch", program(ops.add, (3,), (3,), dtype="uint32"), marks=TORCH),
    ],
)
def test_a_refusal_is_never_a_pass(backend, subject):
    assert refimpl.check(backend, subject).verdict == "unsupported"


def test_onnx_runtime_moves_bfloat16_and_checks_its_options():
    subject = program(lambda x: ops.permute_dims(x, (1, 0)), (3, 5), dtype="bfloat16")
    assert "onnxruntime" in refimpl.assert_matches("onnxruntime", subject).versions
    with pytest.raises(refimpl.Error, match="no option 'speed'"):
        refimpl.check("onnxruntime", DENSE, options={"speed": 1})


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_exported_bodies_mean_what_their_ops_mean_on_onnx_runtime(dtype):
    """A function on arrays is judged by the op itself, and not by its body."""
    from refimpl.oracle.backends import resolve

    def away(x):
        return ops.round(x, halves="away")

    for function in (ops.trunc, away, ops.log2, ops.log10, lambda x: ops.remainder(x, -2.0)):
        subject = program(function, (2**16,) if dtype == "float16" else (67,), dtype=dtype)
        run = resolve("onnxruntime").prepare(subject)
        every = {"a": np.arange(2**16, dtype=np.uint16).view(dtype)} if dtype == "float16" else None
        refimpl.assert_matches(run, subject, inputs=every)
    for function in (ops.trunc, away):
        run = resolve("onnxruntime").prepare(program(function, (4,), dtype=dtype))
        assert np.signbit(run(np.array([-0.0, -0.25, 0.0, 0.25], dtype))[0]).tolist() == [1, 1, 0, 0]


def test_torch_tensors_go_in_and_come_back():
    torch = pytest.importorskip("torch")

    def kernel(a, b):
        assert a.dtype == torch.bfloat16
        return (a.float() @ b.float()).bfloat16()

    assert "torch" in refimpl.assert_matches(kernel, HALF_PRODUCT, arrays="torch").versions
    assert refimpl.check(lambda a, b: a[:, 1:] @ b[1:], HALF_PRODUCT, arrays="torch").verdict == "wrong"
    a, b = (
        torch.ones(value.shape, dtype=torch.bfloat16, requires_grad=True) for value in HALF_PRODUCT.inputs
    )
    refimpl.assert_matches(kernel, HALF_PRODUCT, arrays="torch", inputs={"a": a})
    refimpl.assert_matches(HALF_PRODUCT, {"a": a, "b": b}, {"y": a @ b})


def test_cuda_tensors_need_a_gpu():
    torch = pytest.importorskip("torch")
    report = refimpl.check(torch.neg, program(ops.negative, (3,)), arrays="torch:cuda")
    assert report.verdict == ("pass" if torch.cuda.is_available() else "unsupported")


def test_jax_arrays_go_in_and_come_back_at_their_own_width():
    jax = pytest.importorskip("jax")

    def kernel(a, b):
        assert isinstance(a, jax.Array)
        return a @ b

    refimpl.assert_matches(kernel, HALF_PRODUCT, arrays="jax", profile="flush-subnormals")
    refimpl.assert_matches(jax.numpy.invert, program(ops.bitwise_invert, (5,), dtype="int64"), arrays="jax")


def test_an_unknown_library_is_refused():
    with pytest.raises(refimpl.Error, match="'torch:DEVICE' or 'jax', not 'cupy'"):
        refimpl.check(np.negative, DENSE, arrays="cupy")


@pytest.mark.slow
@pytest.mark.parametrize("backend", ["onnxruntime", pytest.param("torch", marks=TORCH)])
def test_a_library_passes_the_op_cases_but_for_its_known_faults(backend):
    """docs/checking.md lists the faults. Other releases may lack some."""
    known = {
        "onnxruntime": (
            "pow_",
            "sum_columns_int64",
            "where_",
            "astype_to_bfloat16",
            "astype_to_float16_float64",
            "gelu_other_float64",
            "max_pool_",
            "log_softmax_middle_float64",
        ),
        "torch": (
            "erf_",
            "remainder_",
            "fmod_",
            "astype_to_bfloat16",
            "astype_to_float16_float64",
            "conv_no_channels",
            "conv_transpose_3x3_padded_bfloat16",
            "prod_rows_float16",
            "prod_columns_bfloat16",
        ),
    }[backend]
    reports = [refimpl.check(backend, sample, explain=False) for sample in sample_programs()]
    failed = [each for each in reports if each.verdict in ("wrong", "crashed")]
    assert not [each for each in failed if not each.program.startswith(known)]
    assert sum(each.ok for each in reports) > 0.7 * len(reports)
