"""Small models to explain."""

import numpy as np
from onnx import TensorProto, helper, numpy_helper

import refimpl
from refimpl import ops

SCRIPT = "</script><script>document.title='ran'</script>"
IMAGE = '"><img src=x onerror=alert(1)><!--'


def matmul(m=12, k=8, n=40):
    a, b = refimpl.placeholder("a", (m, k), "float32"), refimpl.placeholder("b", (k, n), "float32")
    return refimpl.Program("matmul", [a, b], {"y": a @ b})


def layer(x_name="x", y_name="y", name="layer"):
    x, w = (
        refimpl.placeholder(x_name, (12, 8), "float32"),
        refimpl.constant(np.eye(8, 32, dtype="f"), name="w"),
    )
    hidden = ops.relu(ops.matmul(x, w, name="product"), name="hidden")
    return refimpl.Program(name, [x], {y_name: ops.softmax(hidden, axis=1)})


def saved(program, path="model.onnx"):
    refimpl.save(program, path)
    return path


def encoder():
    """It has MiniLM's traits: checked embeddings, identical layers, long names, and nodes that are folded."""
    nodes, weights = [], []

    def add(op, name, *inputs, **attrs):
        nodes.append(helper.make_node(op, inputs, [f"{name}_output_0"], name, **attrs))
        return nodes[-1].output[0]

    def weight(name, *shape):
        weights.append(numpy_helper.from_array(np.ones(shape, "f"), name))
        return name

    words, kinds = (
        add("Gather", f"/embeddings/{x}/Gather", weight(f"{x}.weight", 9, 16), x) for x in ("ids", "kinds")
    )
    x = add(
        "LayerNormalization",
        "/embeddings/LayerNorm/LayerNormalization",
        add("Add", "/embeddings/Add", words, kinds),
        weight("gamma", 16),
    )
    for at in range(2):
        path = f"/encoder/layer.{at}/attention/self"
        y = add("Softmax", f"{path}/Softmax", add("MatMul", f"{path}/MatMul", x, weight(f"w{at}", 16, 16)))
        x = add("Reshape", f"{path}/Reshape", y, add("Shape", f"{path}/Shape", x))
    nodes.append(helper.make_node("Tanh", [x], ["pooled"], "Tanh_7"))
    inputs = [helper.make_tensor_value_info(name, TensorProto.INT64, (8,)) for name in ("ids", "kinds")]
    outputs = [helper.make_tensor_value_info("pooled", TensorProto.FLOAT, None)]
    graph = helper.make_graph(nodes, "encoder", inputs, outputs, weights)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)])


def medley():
    """A precomputed and packed weight, a product on tensor cores, fused attention, a loop and a branch."""
    x, flag = refimpl.placeholder("x", (64, 32), "float16"), refimpl.placeholder("flag", (), "bool")
    w = ops.exp(refimpl.constant(np.eye(32, dtype="float16"), name="w"), name="grown")
    q = ops.astype(ops.matmul(x, w, name="product"), "float32", name="q")
    attended = ops.matmul(ops.softmax(q @ ops.permute_dims(q), name="weights"), q, name="attended")
    (state,) = refimpl.loop(lambda state: ops.tanh(state, name="next"), attended, trips=3)
    (y,) = refimpl.branch(
        flag, lambda: ops.negative(state, name="minus"), lambda: ops.abs(state, name="size")
    )
    return refimpl.Program("medley", [x, flag], {"y": y})
