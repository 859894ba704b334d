"""Each library's ways of running a workload. Its fastest way counts; an op that it lacks gives none.

A way is a function with no arguments. Those with an output buffer or bound inputs are offered beside the
everyday call, so that every library is at its best.
"""

import functools
import sys

import numpy as np

import codegen
import refimpl

_TORCH_NAMES = {"multiply": "mul", "bitwise_invert": "bitwise_not"}
_TOPI_NAMES = {
    "bitwise_invert": "bitwise_not",
    "bitwise_left_shift": "left_shift",
    "bitwise_right_shift": "right_shift",
}


def _per_channel(x, scale, shift):
    return x * scale[:, None, None] + shift[:, None, None]


def exactop(workload, arrays, threads):
    return [codegen.compile(workload.program(), threads=threads).bind(*arrays)]


def exactop_plain_call(workload, arrays, threads):
    return [functools.partial(codegen.compile(workload.program(), threads=threads), *arrays)]


def numpy(workload, arrays, threads):
    import scipy.special

    def top_k(x, k):
        some = np.argpartition(x, -k)[..., -k:]
        best = np.take_along_axis(some, np.argsort(-np.take_along_axis(x, some, -1)), -1)
        return np.take_along_axis(x, best, -1), best

    special = {
        "relu": lambda x, **out: np.maximum(x, 0, **out),
        "sigmoid": scipy.special.expit,
        "erf": scipy.special.erf,
        "softmax": lambda x: scipy.special.softmax(x, axis=-1),
        "scale_shift": _per_channel,
        "permute_dims": lambda x: np.ascontiguousarray(x.T),
        "top_k": top_k,
    }
    if not (function := special.get(workload.op) or getattr(np, workload.op, None)):
        return []
    ways = [functools.partial(function, *arrays, **workload.attrs)]
    if isinstance(function, np.ufunc) or workload.op == "relu":
        ways.append(functools.partial(function, *arrays, out=ways[0]()))
    return ways


def pytorch(workload, arrays, threads):
    import torch

    torch.set_num_threads(threads)
    torch.set_grad_enabled(False)
    return torch_ways(workload, [torch.from_numpy(each) for each in arrays])


def torch_ways(workload, tensors):
    import torch
    from torch.nn import functional

    attrs = workload.attrs
    special = {
        "conv": lambda x, w: functional.conv2d(x, w, **attrs),
        "max_pool": lambda x: functional.max_pool2d(x, attrs["kernel"], attrs["stride"], attrs["padding"]),
        "attention": lambda *qkv: functional.scaled_dot_product_attention(*qkv, is_causal=attrs["causal"]),
        "softmax": lambda x: torch.softmax(x, -1),
        "layer_norm": lambda x, scale, bias: functional.layer_norm(x, scale.shape, scale, bias),
        "sort": lambda x: torch.sort(x, stable=True).values,
        "scale_shift": lambda x, a, b: torch.addcmul(b[:, None, None], x, a[:, None, None]),
        "argmax": lambda x: torch.argmax(x, attrs["axis"]),
        "sum": lambda x: torch.sum(x, attrs["axis"]),
        "top_k": lambda x: tuple(torch.topk(x, attrs["k"])),
        "permute_dims": lambda x: x.T.contiguous(),
    }
    if workload.op == "matmul" and workload.dtype == "int8":
        special["matmul"] = torch._int_mm
    function = special.get(workload.op) or getattr(torch, _TORCH_NAMES.get(workload.op, workload.op))
    ways = [functools.partial(function, *tensors)]
    by_vector = tensors[0].ndim < tensors[-1].ndim  # torch.matmul would reshape its `out` at every call
    if workload.op not in (*special, "relu", "isnan", "isinf", "isfinite") and not by_vector:
        ways.append(functools.partial(function, *tensors, out=ways[0]()))
    return ways


def session(model, threads):
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, 4
    return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])


def session_ways(running, inputs):
    binding, outputs = running.io_binding(), running.run(None, inputs)
    for name, array in inputs.items():
        binding.bind_cpu_input(name, array)
    for output, array in zip(running.get_outputs(), outputs, strict=True):
        binding.bind_output(output.name, "cpu", 0, array.dtype, array.shape, array.ctypes.data)

    def bound():
        running.run_with_iobinding(binding)
        return outputs

    return [bound, functools.partial(running.run, None, inputs)]


def onnx_runtime(workload, arrays, threads):
    from onnxruntime.capi.onnxruntime_pybind11_state import InvalidGraph, NotImplemented

    program = workload.program()
    try:
        running = session(refimpl.to_onnx(program).SerializeToString(), threads)
    except (InvalidGraph, NotImplemented):
        return []
    return session_ways(running, dict(zip("abc", arrays, strict=False)))


def openvino_ways(model, inputs, threads):
    """`model` is a file's path or its bytes. OpenVINO would compute in 16 bits where it can."""
    sys.modules["openvino_telemetry"] = None  # which would report each import to its maker
    import openvino

    core = openvino.Core()
    read = core.read_model(model)
    read.reshape({name: array.shape for name, array in inputs.items()})
    config = {
        "INFERENCE_PRECISION_HINT": "f32",
        "INFERENCE_NUM_THREADS": threads,
        "PERFORMANCE_HINT": "LATENCY",
    }
    request = core.compile_model(read, "CPU", config).create_infer_request()
    for name, array in inputs.items():
        request.get_tensor(name).data[...] = array
    # The call of its base class, which spares the wrapper's handling of arguments and copies of results.
    infer = functools.partial(type(request).__base__.infer, request, {}, True, False)
    return [Returning(infer, lambda: [each.data for each in request.output_tensors])]


def openvino(workload, arrays, threads):
    if workload.dtype == "float64":  # which it computes in float32
        return []
    model = refimpl.to_onnx(workload.program()).SerializeToString()
    try:
        return openvino_ways(model, dict(zip("abc", arrays, strict=False)), threads)
    except RuntimeError:
        return []


def jax(workload, arrays, threads):
    import jax
    from jax import lax

    jax.config.update("jax_enable_x64", True)
    attrs = workload.attrs
    stride, pad = (attrs.get("stride", 1),) * 2, ((attrs.get("padding", 0),) * 2,) * 2
    special = {
        "relu": jax.nn.relu,
        "sigmoid": jax.nn.sigmoid,
        "softmax": jax.nn.softmax,
        "erf": lax.erf,
        "attention": lambda *qkv: jax.nn.dot_product_attention(
            *(each.swapaxes(1, 2) for each in qkv), is_causal=attrs["causal"]
        ).swapaxes(1, 2),
        "scale_shift": _per_channel,
        "permute_dims": lambda x: x.T,
        "top_k": lambda x: lax.top_k(x, attrs["k"]),
        "conv": lambda x, w: lax.conv_general_dilated(
            x, w, stride, pad, feature_group_count=attrs.get("groups", 1)
        ),
        "max_pool": lambda x: lax.reduce_window(
            x, -np.inf, lax.max, (1, 1, *[attrs["kernel"]] * 2), (1, 1, *stride), ((0, 0), (0, 0), *pad)
        ),
    }
    function = jax.jit(
        special.get(workload.op) or functools.partial(getattr(jax.numpy, workload.op), **attrs)
    )
    tensors = [jax.numpy.asarray(each) for each in arrays]
    return [lambda: jax.block_until_ready(function(*tensors))]


def tvm(workload, arrays, threads):
    import tvm
    from tvm import te, topi

    attrs, op = workload.attrs, workload.op
    stride, pad = attrs.get("stride", 1), attrs.get("padding", 0)
    special = {
        "relu": topi.nn.relu,
        "softmax": topi.nn.softmax,
        "scale_shift": lambda x, a, b: te.compute(x.shape, lambda n, c, i, j: x[n, c, i, j] * a[c] + b[c]),
        "permute_dims": topi.transpose,
        "conv": lambda x, w: (topi.nn.depthwise_conv2d_nchw if "groups" in attrs else topi.nn.conv2d_nchw)(
            x, w, stride, pad, 1
        ),
        "max_pool": lambda x: topi.nn.pool2d(
            x, [attrs["kernel"]] * 2, [stride] * 2, [1, 1], [pad] * 4, "max"
        ),
    }
    if op in ("top_k", "attention") or (op == "matmul" and any(len(shape) != 2 for shape in workload.shapes)):
        return []
    inputs = [
        te.placeholder(shape, workload.dtype, name)
        for name, shape in zip("abc", workload.shapes, strict=False)
    ]
    result = (special.get(op) or functools.partial(getattr(topi, _TOPI_NAMES.get(op, op)), **attrs))(*inputs)
    function = tvm.compile(te.create_prim_func([*inputs, result]), target="llvm")["main"]
    output = tvm.runtime.empty([int(size) for size in result.shape], str(result.dtype))
    call = functools.partial(function, *map(tvm.runtime.tensor, arrays), output)
    return [Returning(call, output.numpy)]


class Returning(functools.partial):
    """A way that writes its result elsewhere, from where `fetch` gets it."""

    def __new__(cls, call, fetch):
        way = super().__new__(cls, call)
        way.fetch = fetch
        return way


OURS = {"exactop": exactop, "plain call": exactop_plain_call}
PEERS = {
    "numpy": numpy,
    "PyTorch": pytorch,
    "ONNX Runtime": onnx_runtime,
    "JAX": jax,
    "TVM": tvm,
    "OpenVINO": openvino,
}
MODULES = {
    "numpy": "numpy",
    "PyTorch": "torch",
    "ONNX Runtime": "onnxruntime",
    "JAX": "jax",
    "TVM": "tvm",
    "OpenVINO": "openvino",
}
