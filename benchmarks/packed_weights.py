"""Products with 4-bit weights, beside ONNX Runtime's `MatMulNBits`, in CPU time on one thread.

Both decode to float32 and sum in it. The rate counts the bytes of the codes, scales and zero points, and
the last line gives the rate at which one thread can sum an array that no cache holds.
"""

import argparse
import time

import numpy as np
import onnx
import onnxruntime

import codegen
import refimpl
from refimpl import ops

SHAPES = ["1x4096x4096", "1x4096x24576", "4x4096x4096", "128x4096x4096"]


def seconds(call):
    times = []
    while len(times) < 5 or sum(times) < 0.15:
        start = time.process_time()
        call()
        times.append(time.process_time() - start)
    return min(times)


def model(rows, terms, columns, group, zero_points):
    random, groups = np.random.default_rng(0), terms // group
    weights = {
        "codes": np.frombuffer(random.bytes(columns * terms // 2), np.uint8).reshape(columns, groups, -1),
        "scales": random.uniform(0.01, 0.02, (columns, groups)).astype(np.float32),
    }
    if zero_points:
        weights["zeros"] = random.integers(0, 256, (columns, -(-groups // 2)), np.uint8)
    sizes = {"K": terms, "N": columns, "bits": 4, "block_size": group}
    node = onnx.helper.make_node("MatMulNBits", ["x", *weights], ["y"], domain="com.microsoft", **sizes)
    x, y = (
        onnx.helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, (rows, size))
        for name, size in (("x", terms), ("y", columns))
    )
    tensors = [onnx.numpy_helper.from_array(array, name) for name, array in weights.items()]
    opsets = [onnx.helper.make_opsetid("", 21), onnx.helper.make_opsetid("com.microsoft", 1)]
    graph = onnx.helper.make_graph([node], "packed", [x], [y], tensors)
    return onnx.helper.make_model(graph, opset_imports=opsets, ir_version=10)


def compare(shape, group, zero_points):
    rows, terms, columns = map(int, shape.split("x"))
    given = model(rows, terms, columns, group, zero_points)
    x = np.random.default_rng(1).standard_normal((rows, terms), np.float32)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(given.SerializeToString(), options)
    kernel = codegen.compile(refimpl.load(given), threads=1).bind(x)
    np.testing.assert_allclose(kernel(), session.run(None, {"x": x})[0], atol=1e-3)
    ours, theirs = seconds(kernel), seconds(lambda: session.run(None, {"x": x}))
    size = sum(len(each.raw_data) for each in given.graph.initializer)
    rate = f"{size / ours / 1e9:5.1f} GB/s"
    print(f"{shape:>16} {1e3 * ours:8.2f} ms {rate} {1e3 * theirs:8.2f} ms {theirs / ours:5.2f}×")


def bandwidth():
    x = refimpl.placeholder("x", (2**25,))
    data = np.ones(x.shape, np.float32)
    total = codegen.compile(refimpl.Program("total", [x], {"y": ops.sum(x)}), threads=1)
    return data.nbytes / seconds(total.bind(data))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shapes", nargs="*", default=SHAPES, help="ROWSxTERMSxCOLUMNS")
    parser.add_argument("--group", type=int, default=32)
    parser.add_argument("--symmetric", action="store_true", help="have no zero points")
    given = parser.parse_args()
    print(f"{'shape':>16} {'exactop':>22} {'ONNX Runtime':>12}")
    for shape in given.shapes:
        compare(shape, given.group, not given.symmetric)
    print(f"memory: {bandwidth() / 1e9:.1f} GB/s")


if __name__ == "__main__":
    main()
