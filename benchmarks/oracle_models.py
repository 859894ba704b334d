"""How long the oracle takes to check a product, two fused blocks and MiniLM, and to trace faults in that.

    python benchmarks/oracle_models.py

For MiniLM the backend is ONNX Runtime, in a worker process as on the command line.
"""

import time

import numpy as np
import onnx
import scipy.special
from models import MINILM_DIMS, minilm
from onnx import numpy_helper

import refimpl
from refimpl import ops
from refimpl.oracle.backends import Model, Worker
from refimpl.oracle.backends.runtimes import OnnxRuntime

PRODUCT = "/encoder/layer.3/intermediate/dense/MatMul_output_0"


def with_tf32_weights(model):
    """A copy in which one product's weights have 11 significant bits."""
    changed = onnx.ModelProto()
    changed.CopyFrom(model)
    (node,) = (node for node in changed.graph.node if PRODUCT in node.output)
    (weights,) = (tensor for tensor in changed.graph.initializer if tensor.name == node.input[1])
    bits = (numpy_helper.to_array(weights).view(np.uint32) + 0x1000) & 0xFFFFE000
    weights.CopyFrom(numpy_helper.from_array(bits.view(np.float32), weights.name))
    return changed


class BadFusion(OnnxRuntime):
    """It fuses that product with its bias, in TF32, unless the product is an output."""

    def load(self, model):
        fuses = all(value.name != PRODUCT for value in model.outputs)
        return super().load(
            Model(with_tf32_weights(model.proto()), model.inputs, model.outputs) if fuses else model
        )


def mlp_block(dtype, tokens=128, width=256, hidden=1024):
    shapes = {
        "x": (tokens, width),
        "g": (width,),
        "w1": (width, hidden),
        "w2": (hidden, width),
        "b": (width,),
    }
    inputs = x, g, w1, w2, b = [refimpl.placeholder(name, shape, dtype) for name, shape in shapes.items()]

    def kernel(*arrays):
        x, g, w1, w2, b = map(np.float32, arrays)
        h = (x - x.mean(1, keepdims=True)) / np.sqrt(x.var(1, keepdims=True) + 1e-5) * g @ w1
        return (x + (h * scipy.special.ndtr(h) @ w2 + b)).astype(dtype)

    return kernel, refimpl.Program("mlp", inputs, {"y": x + (ops.gelu(ops.layer_norm(x, g) @ w1) @ w2 + b)})


def attention(dtype, shape=(8, 128, 64)):
    inputs = q, k, v = [refimpl.placeholder(name, shape, dtype) for name in "qkv"]

    def kernel(*arrays):
        q, k, v = map(np.float32, arrays)
        return (scipy.special.softmax(q @ k.mT / 8, -1) @ v).astype(dtype)

    scores = q @ ops.permute_dims(k, (0, 2, 1)) * 0.125
    return kernel, refimpl.Program("attention", inputs, {"y": ops.softmax(scores) @ v})


def timed(title, backend, program, **arguments):
    start = time.perf_counter()
    report = refimpl.check(backend, program, **arguments)
    print(f"\n{title}: {time.perf_counter() - start:.1f} s\n{report}", flush=True)


if __name__ == "__main__":
    a, b = (refimpl.placeholder(name, (512, 512)) for name in "ab")
    timed("512³ product", np.matmul, refimpl.Program("product", [a, b], {"y": a @ b}))
    for block in (mlp_block, attention):
        for dtype in ("float32", "bfloat16"):
            timed(f"{block.__name__}, {dtype}", *block(dtype))
    program = refimpl.load(minilm(), dims=MINILM_DIMS)
    with Worker("onnxruntime") as worker:
        timed("MiniLM, whole and node by node", worker, program)
        timed("MiniLM, one product in TF32", worker, program, candidate=with_tf32_weights(program.source()))
    with Worker(f"{__file__}:BadFusion") as worker:
        timed("MiniLM, one bad fusion", worker, program)
