"""Attention as people write it. Each case is a function that gives its program."""

import math

import numpy as np
from onnx import TensorProto, helper

import refimpl
from refimpl import ops

LEAST = float(np.finfo(np.float32).min)


def turned(x):
    return ops.permute_dims(x, (*range(x.ndim - 2), x.ndim - 1, x.ndim - 2))


def band(queries, keys, back=None, ahead=0):
    """Which keys each query sees. The last query stands at the last key."""
    distance = np.arange(keys) - np.arange(keys - queries, keys)[:, None]
    return (distance <= ahead) & (distance >= -(keys if back is None else back))


def attention(
    queries, keys, depth=8, columns=None, heads=(2,), dtype="float32", *, scores=None, weights=None, **others
):
    """`scores` and `weights` change those, and are given the other inputs too: a shape and a dtype each."""
    sizes = {"q": (queries, depth), "k": (keys, depth), "v": (keys, columns or depth)}
    q, k, v = (refimpl.placeholder(name, (*heads, *size), dtype) for name, size in sizes.items())
    more = [refimpl.placeholder(name, *kind) for name, kind in others.items()]
    s = q @ turned(k) * (1 / math.sqrt(depth))
    p = ops.softmax(scores(s, *more) if scores else s)
    return refimpl.Program("attention", [q, k, v, *more], {"o": (weights(p, *more) if weights else p) @ v})


def masked(seen, fill=-math.inf):
    return lambda s, *_: ops.where(refimpl.constant(seen), s, fill)


def causal(queries, keys=None, *sizes, **options):
    return attention(
        queries, keys or queries, *sizes, scores=masked(band(queries, keys or queries)), **options
    )


def by_positions(s):
    """A window of 21 keys, added as a bias."""
    rows, columns = (refimpl.constant(np.arange(size)) for size in s.shape[-2:])
    distance = ops.reshape(rows, (-1, 1)) - columns
    zero = refimpl.constant(0.0, s.dtype)
    return s + ops.where((distance < 0) | (distance > 20), -math.inf, zero)


def up_to_length(s, length):
    """Causal, within a length that is looked up in a constant."""
    rows, columns = (refimpl.constant(np.arange(size)) for size in s.shape[-2:])
    last = ops.take(columns, ops.clip(length + 30, 20, 40), axis=0)
    return ops.where(columns <= ops.minimum(ops.reshape(rows, (-1, 1)), last), s, -math.inf)


def in_onnx(queries, keys, depth=8, heads=(4, 2), dtype=TensorProto.FLOAT, mask=None, **attributes):
    shapes = {"q": (1, heads[0], queries, depth), **dict.fromkeys("kv", (1, heads[1], keys, depth))}
    inputs = [helper.make_tensor_value_info(name, dtype, shape) for name, shape in shapes.items()]
    inputs += [helper.make_tensor_value_info("mask", mask, (queries, keys))] if mask else []
    node = helper.make_node("Attention", [each.name for each in inputs], ["o"], **attributes)
    graph = helper.make_graph(
        [node], "attention", inputs, [helper.make_tensor_value_info("o", dtype, shapes["q"])]
    )
    return refimpl.load(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 24)]))


def as_exported(length=40, heads=4, groups=2, depth=8):
    """As a Llama's graph has it: heads within tokens, shared keys, a padding mask, and a guard for NaN."""
    q = refimpl.placeholder("q", (2, length, heads * depth))
    k, v = (refimpl.placeholder(name, (2, length, groups * depth)) for name in "kv")
    present = refimpl.placeholder("present", (2, length), "bool")

    def split(x, count):
        x = ops.permute_dims(ops.reshape(x, (2, length, count, 1, depth)), (0, 2, 3, 1, 4))
        return ops.reshape(
            ops.broadcast_to(x, (2, count, heads // count, length, depth)), (2, heads, length, depth)
        )

    seen = refimpl.constant(band(length, length)) & ops.reshape(present, (2, 1, 1, length))
    bias = ops.where(seen, refimpl.constant(0.0, "float32"), -math.inf)
    p = ops.softmax((split(q, heads) * 0.6) @ (turned(split(k, groups)) * 0.6) + bias)
    o = ops.permute_dims(ops.where(ops.isnan(p), 0, p) @ split(v, groups), (0, 2, 1, 3))
    return refimpl.Program("attention", [q, k, v, present], {"o": ops.reshape(o, q.shape)})


def spelled_out():
    """With keys that are stored transposed, heads that are flattened for the products, and no `softmax`."""
    q, k, v = (
        refimpl.placeholder(*each) for each in zip("qkv", [(6, 20, 8), (6, 8, 48), (6, 48, 8)], strict=True)
    )
    s = ops.reshape(q @ k, (2, 3, 20, 48)) / 3
    power = ops.exp(s - ops.max(s, -1, keepdims=True))
    p = ops.reshape(power / ops.sum(power, -1, keepdims=True), (6, 20, 48))
    return refimpl.Program("attention", [q, k, v], {"o": ops.relu(p @ v)})


def blocks(length, size):
    return np.arange(length) // size == np.arange(length)[:, None] // size


CASES = {
    "plain": lambda: attention(32, 48, 16),
    "causal": lambda: causal(96, 96, 16),
    "odd sizes": lambda: causal(37, 151, 7, 13, heads=(3,)),
    "more queries than keys": lambda: causal(90, 19, heads=()),
    "one feature": lambda: attention(17, 5, 1, 1, heads=(2, 3)),
    "few keys": lambda: attention(17, 5, 8, 48, heads=()),
    "window": lambda: attention(160, 160, scores=masked(band(160, 160, back=30, ahead=5))),
    "window by positions": lambda: attention(150, 150, heads=(), scores=by_positions),
    "least number for a mask": lambda: attention(150, 150, scores=masked(band(150, 150), LEAST)),
    "documents": lambda: attention(160, 160, heads=(), scores=masked(blocks(160, 50))),
    "bias": lambda: attention(40, 83, scores=lambda s, bias: s + bias, bias=((2, 40, 83), "float32")),
    "given mask": lambda: attention(
        24, 160, scores=lambda s, seen: ops.where(seen, s, -math.inf), seen=((24, 160), "bool")
    ),
    "soft cap": lambda: attention(32, 40, scores=lambda s: ops.tanh(s / 5) * 5),
    "dropout": lambda: attention(24, 40, weights=lambda p, kept: p * kept, kept=((2, 24, 40), "float32")),
    "doubles": lambda: causal(40, 80, dtype="float64"),
    "halves": lambda: causal(80, 80, 16, dtype="float16"),
    "odd halves": lambda: causal(37, 75, 20, 12, dtype="bfloat16"),
    "onnx": lambda: in_onnx(80, 80, is_causal=1, softcap=20.0),
    "onnx with a mask": lambda: in_onnx(24, 80, mask=TensorProto.BOOL),
    "onnx in halves": lambda: in_onnx(
        40, 88, 16, dtype=TensorProto.FLOAT16, mask=TensorProto.FLOAT16, is_causal=1
    ),
    "exported": as_exported,
    "spelled out": spelled_out,
}


def masked_twice():
    """Rows with no key are made 0 by the mask itself, which takes one more kernel."""
    return attention(
        24,
        80,
        scores=lambda s, seen: ops.where(seen, s, -math.inf),
        weights=lambda p, seen: ops.where(seen, p, 0),
        seen=((24, 80), "bool"),
    )
