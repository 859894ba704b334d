"""Programs that reach each GPU recipe, mostly with sizes that no tile divides, and the ways to run them."""

import functools

import pytest

import refimpl
from refimpl import ops

RUNNERS = ["cuda-emulated", pytest.param("cuda", marks=pytest.mark.gpu)]


def program(function, *shapes, dtype="float32"):
    inputs = [refimpl.placeholder(name, shape, dtype) for name, shape in zip("abc", shapes, strict=False)]
    results = function(*inputs)
    results = results if isinstance(results, tuple) else (results,)
    return refimpl.Program("f", inputs, dict(zip("yz", results, strict=False)))


def turned(x):
    return ops.permute_dims(x, (1, 0))


def along(op, axis, **attributes):
    return functools.partial(op, axis=axis, **attributes)


def lookup(table):
    at = refimpl.placeholder("at", (7, 43), "int64")
    return refimpl.Program("f", [table, at], {"y": ops.take(table, at, axis=0)})


def conv(**attributes):
    return functools.partial(ops.conv, **attributes)


# Each has a piece of the text that shows that it reached its recipe.
CASES = {
    "map with a tail": (program(lambda a, b: ops.relu(a * b), (3, 347), (3, 347)), "store_f32x4"),
    "map with a broadcast": (program(ops.add, (2, 9, 7, 7), (9, 1, 1)), "load_f32x4"),
    "map of bytes": (program(ops.bitwise_xor, (37, 48), (48,), dtype="uint8"), "load_u8x16"),
    "map of halves": (program(ops.multiply, (33, 40), (33, 1), dtype="float16"), "store_f16x8"),
    "map to bools": (program(ops.less, (601,), (601,), dtype="float64"), "store_boolx2"),
    "every other": (program(lambda a: ops.slice(a, (0, 1), (9, 64), (1, 2)), (9, 64)), "y[i_j] = a["),
    "join": (program(lambda a, b: ops.concat([a, b], axis=1), (9, 24), (9, 12)), "load_if_f32x4"),
    "lookup": (lookup(refimpl.placeholder("table", (50, 12), "float32")), "y_suspect"),
    "transpose": (program(turned, (45, 67)), "__shared__"),
    "transpose by vectors": (program(lambda a, b: turned(a) + b, (40, 72), (72, 40)), "load_if_f32x4"),
    "channels last": (program(lambda a: ops.permute_dims(a, (0, 2, 3, 1)), (2, 9, 5, 7)), "__shared__"),
    "short row sums": (program(along(ops.sum, 1), (37, 13)), "exchange_f32"),
    "row maxima": (program(along(ops.max, 1), (5, 1204)), "maximum_all_parts"),
    "long row sums": (program(along(ops.sum, 1), (3, 5003)), "k_outer < "),
    "column means": (program(along(ops.mean, 0), (75, 132)), "store_f32x4"),
    "channel sums": (program(along(ops.sum, (0, 2, 3)), (3, 5, 6, 6), dtype="int16"), "exchange_i"),
    "split sum": (program(ops.sum, (40003,)), "y_merged_kernel"),
    "split columns": (program(along(ops.min, 0), (2100, 3)), "y_merged_kernel"),
    "row argmax": (program(along(ops.argmax, 1), (7, 300), dtype="int8"), "exchange_i32"),
    "column argmin": (program(along(ops.argmin, 0), (41, 136)), "best_at_all_parts"),
    "split argmax": (program(along(ops.argmax, 1), (2, 9001)), "y_merged_kernel"),
    "softmax of short rows": (program(ops.softmax, (3, 7, 11)), "exchange_f32"),
    "softmax of long rows": (program(ops.softmax, (3, 1300)), "float y_exp[2][4]"),
    "softmax of one row": (program(ops.softmax, (777,)), "sum_all_parts"),
    "softmax of columns": (program(along(ops.softmax, 1), (2, 19, 21)), "sum_all_parts"),
    "layer norm": (program(ops.layer_norm, (5, 96), (96,), (96,), dtype="bfloat16"), "exchange_f32"),
    "matmul": (program(ops.matmul, (67, 45), (45, 70)), "a_next"),
    "matmul by vectors": (program(ops.matmul, (3, 36, 72), (72, 44)), "load_if_f32x4"),
    "skinny matmul": (program(ops.matmul, (2, 64), (64, 300), dtype="int32"), "__shared__"),
    "split matmul": (program(ops.matmul, (9, 1500), (1500, 10), dtype="float64"), "y_merged_kernel"),
    "gram matrix": (program(lambda a: a @ turned(a), (20, 40)), "a_shared_2"),
    "matrix by vector": (program(ops.matmul, (19, 260), (260,)), "exchange_f32"),
    "vector by matrix": (program(ops.matmul, (70,), (70, 45)), "sum_all_parts"),
    "conv": (program(conv(padding=1), (2, 5, 9, 8), (11, 5, 3, 3)), "__shared__"),
    "strided conv": (program(conv(stride=2, groups=2), (1, 6, 11, 11), (8, 3, 3, 2), (8,)), "__shared__"),
    "depthwise": (program(conv(padding=1, groups=5), (2, 5, 9, 10), (5, 1, 3, 3)), "#pragma unroll"),
    "max pool": (program(lambda a: ops.max_pool(a, 3, stride=2, padding=1), (2, 3, 9, 12)), "#pragma unroll"),
    "sort of short lanes": (program(along(ops.sort, 0), (23, 15), dtype="int8"), "other_key"),
    "sort of one chunk": (program(along(ops.argsort, 1, descending=True), (2, 150)), "__shared__"),
    "sort by merging": (program(along(ops.argsort, 0), (4200,), dtype="uint8"), "y_origins1"),
    "top k": (program(along(ops.top_k, 1, k=5), (2, 2100), dtype="float64"), "y_origins1"),
}

# Sizes at which the recipes choose their widest tiles and most levels.
LARGE_CASES = {
    "softmax": program(ops.softmax, (300, 2048)),
    "softmax of rows too long to hold": program(ops.softmax, (40, 20001)),
    "softmax of many odd rows": program(ops.softmax, (22001, 197)),
    "softmax of too few rows": program(ops.softmax, (2, 70000)),
    "row sums": program(along(ops.sum, 1), (9000, 260)),
    "argmax of many rows": program(along(ops.argmax, 1), (4300, 1019), dtype="int8"),
    "sum with a ragged end": program(ops.sum, (5000003,), dtype="int32"),
    "column sums": program(along(ops.sum, 0), (1500, 1028)),
    "matmul": program(ops.matmul, (1400, 20), (20, 1500)),
    "long matmul": program(ops.matmul, (250, 1030), (1030, 260)),
    "conv": program(conv(padding=1), (2, 64, 7, 7), (130, 64, 3, 3)),
    "depthwise": program(conv(padding=1, groups=24), (1, 24, 112, 110), (24, 1, 3, 3)),
    "max pool": program(lambda a: ops.max_pool(a, 3, stride=2, padding=1), (2, 48, 112, 112)),
    "sort": program(along(ops.sort, 0), (35000, 2), dtype="int16"),
    "top 50": program(along(ops.top_k, 1, k=50), (2, 100003)),
    "top 700": program(along(ops.top_k, 0, k=700, largest=False), (19000,), dtype="int8"),
}
