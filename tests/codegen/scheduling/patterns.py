"""Programs of odd, middling sizes: between them they reach every branch of the CPU's recipes."""

import numpy as np

import refimpl
from refimpl import ops


def weights(*shape):
    return np.random.default_rng(shape).normal(size=shape).astype(np.float32) / 4


def program(name, build, *shapes, dtype="float32"):
    inputs = [refimpl.placeholder("abc"[at], shape, dtype) for at, shape in enumerate(shapes)]
    built = build(*inputs)
    return refimpl.Program(
        name, inputs, dict(zip("yz", built if isinstance(built, tuple) else (built,), strict=False))
    )


def two_convs(x):
    first = ops.relu(ops.conv(x, weights(24, 3, 3, 3), weights(24), padding=1, stride=2))
    pooled = ops.max_pool(first, 3, stride=1, padding=1)
    spread = ops.conv(pooled, weights(24, 1, 3, 3), padding=1, groups=24)
    return ops.conv(spread, weights(24, 24, 3, 3), padding=1) + first


def attention(x):
    heads = ops.permute_dims(ops.reshape(x @ weights(48, 48), (19, 3, 16)), (1, 0, 2))
    mixed = ops.softmax(heads @ ops.permute_dims(heads, (0, 2, 1))) @ heads
    merged = ops.reshape(ops.permute_dims(mixed, (1, 0, 2)), (19, 48))
    return ops.layer_norm(merged @ weights(48, 48) + x, weights(48), weights(48))


def reflected(x, width=1):
    return ops.pad(x, [0, 0, width, width] * 2, mode="reflect")


def image_to_image(x):
    """A norm over each channel, reflected borders and two resizes, which all keep the channels last."""
    x = ops.conv(x, weights(16, 3, 3, 3), stride=2)
    normed = ops.relu(ops.layer_norm(x, weights(9, 21), axis=2))
    doubled = ops.broadcast_to(ops.reshape(normed, (1, 16, 9, 1, 21, 1)), (1, 16, 9, 2, 21, 2))
    x = ops.conv(reflected(ops.reshape(doubled, (1, 16, 18, 42))), weights(16, 16, 3, 3))
    return ops.conv(reflected(ops.resize(x, (1, 16, 21, 45), mode="linear")), weights(16, 16, 3, 3))


PATTERNS = {
    each.name: each
    for each in [
        program("broadcast_chain", lambda a, b: ops.sin(a * b) + ops.exp(a), (37, 3, 211), (3, 1)),
        program("transpose", ops.permute_dims, (83, 301)),
        program("byte_transpose", ops.permute_dims, (45, 70), dtype="int8"),
        program("matmul_tails", ops.matmul, (61, 70), (70, 147)),
        program("matmul_panels", ops.matmul, (23, 17), (17, 512)),
        program("matmul_batched", ops.matmul, (5, 17, 33), (5, 33, 21), dtype="float64"),
        program("matmul_integers", ops.matmul, (19, 23), (23, 37), dtype="int32"),
        program("matmul_long", ops.matmul, (17, 2801), (2801, 66)),
        program("matmul_constant", lambda a: ops.relu(a @ weights(67, 150)), (29, 67)),
        program("matmul_transposed", lambda a, b: ops.gemm(a, b, transpose_b=True), (40, 37), (70, 37)),
        program("matmul_scattered", lambda a, b: ops.gemm(a, b, transpose_a=True), (131, 83), (131, 250)),
        program("constant_matmul", lambda a: weights(131, 83) @ a, (83, 64)),
        program("dot_products", lambda a, b: ops.gemm(a, b, transpose_b=True), (11, 2003), (14, 2003)),
        program("matrix_vector", ops.matmul, (131, 517), (517,)),
        program("vector_matrix", ops.matmul, (131,), (131, 1217)),
        program("vector_weights", lambda a: a @ weights(67, 301), (1, 67)),
        program("depthwise_wide", lambda a: ops.conv(a, weights(3, 1, 7, 9), groups=3), (1, 3, 25, 41)),
        program("conv_padded", lambda a, b: ops.conv(a, b, padding=1), (2, 5, 13, 19), (21, 5, 3, 3)),
        program("conv_few_pixels", ops.conv, (2, 130, 5, 5), (23, 130, 3, 3)),
        program("conv_grouped", lambda a, b: ops.conv(a, b, stride=2, groups=2), (1, 6, 9, 71), (6, 3, 3, 3)),
        program("depthwise", lambda a, b: ops.conv(a, b, padding=1, groups=5), (2, 5, 23, 53), (5, 1, 3, 3)),
        program("conv_layers", two_convs, (1, 3, 23, 37)),
        program("image_to_image", image_to_image, (1, 3, 19, 43)),
        program("max_pool", lambda a: ops.max_pool(a, 3, stride=2, padding=1), (3, 11, 29, 71)),
        program("avg_pool", lambda a: ops.avg_pool(a, 3, padding=1), (1, 7, 21, 45)),
        program("softmax_rows", ops.softmax, (301, 1001)),
        program("softmax_columns", lambda a: ops.softmax(a, axis=1), (9, 21, 100)),
        program("attention", attention, (19, 48)),
        program("sum_all", ops.sum, (333, 517)),
        program("sum_columns", lambda a: ops.sum(a, axis=0), (1301, 70)),
        program("max_wide_columns", lambda a: ops.max(a, axis=0), (61, 2101)),
        program("argmax_rows", lambda a: ops.argmax(a, axis=1), (41, 1003)),
        program("argmin_all", ops.argmin, (150_001,)),
        program("argmax_columns", lambda a: ops.argmax(a, axis=0), (703, 77)),
        program("top_few", lambda a: ops.top_k(a, 9), (5, 4001)),
        program("top_many", lambda a: ops.top_k(a, 300, largest=False), (40_001,), dtype="int16"),
        program("sort_long", lambda a: ops.sort(a, axis=0, descending=True), (701, 3), dtype="float64"),
    ]
}
