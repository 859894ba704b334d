"""Drawers for the larger ONNX ops: resampling, attention, recurrent cells, losses and quantised products."""

import math
from typing import Any

import numpy as np

from refimpl.errors import Error
from refimpl.graph import Value
from refimpl.graph.dtypes import BOOL, FLOATS, INDICES, INT64, NARROW, NARROW_FLOATS, as_dtype
from refimpl.graph.shapes import resized
from refimpl.oracle.fuzz.draws import Draw, DrawnOp
from refimpl.oracle.fuzz.families import FAMILIES, NOT_SCALARS, draws, image, window
from refimpl.oracle.fuzz.generic import main_operand, schema_of

_BYTES = (as_dtype("int8"), as_dtype("uint8"))
_PLACES = ("half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric")


@draws("ConvTranspose")
def _conv_transpose(op: str, draw: Draw) -> DrawnOp:
    x = image(op, draw)
    groups = draw.pick(1, 1, *(n for n in range(1, 9) if x.shape[1] % n == 0))
    kernel, settings = window(x.shape[2:], draw)
    filters = draw.pick(1, 2, 3, draw.size() or 1)
    operands = [x, Value("", (x.shape[1], filters, *kernel), x.dtype)]
    operands += [Value("", (filters * groups,), x.dtype)] * draw.chance(0.5)
    extra = [draw.random.randrange(stride) for stride in settings["strides"] or ()]
    return DrawnOp(op, operands, {"group": groups, "output_padding": draw.maybe(extra) or None, **settings})


@draws("Col2Im")
def _col2im(op: str, draw: Draw) -> DrawnOp:
    x = image(op, draw)
    block = [draw.random.randint(1, min(size, 3)) for size in x.shape[2:]]
    count = math.prod(size - each + 1 for size, each in zip(x.shape[2:], block, strict=True))
    columns = Value("", (x.shape[0], x.shape[1] * math.prod(block), count), x.dtype)
    return DrawnOp(op, [columns], {"image_shape": x.shape[2:], "block_shape": block})


@draws("Resize", "Upsample")
def _resize(op: str, draw: Draw) -> DrawnOp:
    x, modern = image(op, draw), draw.opset >= 11
    scales = [1, 1, *(draw.pick(1, 2, 2, 3, 1.5, *[0.5, 0.75] * (op == "Resize")) for _ in x.shape[2:])]
    sizes = [*x.shape[:2], *(draw.random.randint(1, 2 * size + 1) for size in x.shape[2:])]
    mode = draw.pick("nearest", *["linear", *["cubic"] * modern] * (x.dtype in FLOATS))
    settings: dict[str, Any] = (
        {"sizes": sizes} if modern and draw.chance(0.5) else {"scales": np.array(scales, np.float32)}
    )
    settings |= {
        "coordinate_transformation_mode": draw.maybe(draw.pick(*_PLACES)),
        "nearest_mode": draw.maybe(draw.pick("round_prefer_ceil", "floor", "ceil")),
        "exclude_outside": draw.maybe(1, 0.2 * (mode == "cubic")),
        "antialias": draw.maybe(1, 0.2 * (mode != "nearest")),
    }
    return DrawnOp(op, [x], {"mode": mode, **settings})


@draws("GridSample")
def _grid_sample(op: str, draw: Draw) -> DrawnOp:
    x, modern = image(op, draw), draw.opset >= 20
    if x.dtype not in FLOATS or (x.ndim != 4 and not modern):
        raise Error("ONNX says too little of it.")
    grid = Value("", (x.shape[0], *(draw.pick(1, 2, 3, 5) for _ in x.shape[2:]), x.ndim - 2), x.dtype)
    mode = draw.pick("nearest", *(f"{'bi' * (not modern)}{each}" for each in ("linear", "cubic")))
    padding = draw.maybe(draw.pick("border", "reflection"))
    return DrawnOp(op, [x, grid], {"mode": mode, "padding_mode": padding, "align_corners": draw.maybe(1)})


@draws("AffineGrid")
def _affine_grid(op: str, draw: Draw) -> DrawnOp:
    rank, batch = draw.pick(2, 2, 3), draw.pick(1, 2)
    theta = Value("", (batch, rank, rank + 1), draw.dtype(FLOATS))
    size = [batch, 1, *(draw.pick(2, 3, 5, 8) for _ in range(rank))]
    return DrawnOp(op, [theta], {"size": size, "align_corners": draw.maybe(1)})


@draws("Einsum")
def _einsum(op: str, draw: Draw) -> DrawnOp:
    x = main_operand(op, draw, (1, 2, 2, 3, 3, 4))
    sizes = dict(zip("abcd", x.shape, strict=False)) | {"i": draw.size(), "j": draw.size()}
    terms = ["abcd"[: x.ndim]]
    terms += [
        "".join(draw.random.sample(list(sizes), draw.pick(1, 2, 3))) for _ in range(draw.pick(0, 1, 1, 2))
    ]
    used = sorted(set("".join(terms)))
    result = "".join(draw.random.sample(used, draw.random.randint(0, len(used))))
    others = [draw.other([sizes[letter] for letter in term], x.dtype) for term in terms[1:]]
    return DrawnOp(op, [x, *others], {"equation": ",".join(terms) + draw.pick("", *[f"->{result}"] * 4)})


@draws("Attention")
def _attention(op: str, draw: Draw) -> DrawnOp:
    q = main_operand(op, draw, (4,))
    (batch, heads, length, width), keys = q.shape, draw.size() or 1
    if not q.size:
        raise Error("ONNX does not say what attention without heads or features gives.")
    shared = draw.pick(1, heads)
    k, v = (draw.other((batch, shared, keys, each), q.dtype) for each in (width, draw.size() or 1))
    mask = [Value("", (length, keys), q.dtype)] * draw.chance(0.3)
    scale = draw.maybe(0.25, 0.3)
    return DrawnOp(op, [q, k, v, *mask], {"is_causal": draw.maybe(1, 0.3), "scale": scale})


@draws("RotaryEmbedding")
def _rotary(op: str, draw: Draw) -> DrawnOp:
    x = main_operand(op, draw, (4,))
    turned = draw.pick(x.shape[3] // 2, draw.random.randint(0, x.shape[3] // 2))
    if x.shape[3] % 2 or not turned * x.size:
        raise Error("its features come in pairs.")
    tables = [Value("", (x.shape[0], x.shape[2], turned), x.dtype) for _ in range(2)]
    return DrawnOp(op, [x, *tables], {"interleaved": draw.maybe(1), "rotary_embedding_dim": 2 * turned})


@draws("RNN", "GRU", "LSTM")
def _recurrent(op: str, draw: Draw) -> DrawnOp:
    x, hidden = main_operand(op, draw, (3,)), draw.pick(1, 2, 3, 8, 17)
    if not x.size or x.shape[0] > 4:
        raise Error("its steps are unrolled.")
    direction = draw.pick("forward", "reverse", "bidirectional")
    ways, rows = 1 + (direction == "bidirectional"), hidden * {"RNN": 1, "GRU": 3, "LSTM": 4}[op]
    shapes = [
        (ways, rows, x.shape[2]),
        (ways, rows, hidden),
        (ways, 2 * rows),
        None,
        (ways, x.shape[1], hidden),
    ]
    operands = [each and Value("", each, x.dtype) for each in shapes[: draw.pick(2, 3, 5)]]
    settings = {"hidden_size": hidden, "direction": direction, "linear_before_reset": draw.maybe(1)}
    return DrawnOp(op, [x, *operands], settings, results=2)


@draws("NegativeLogLikelihoodLoss", "SoftmaxCrossEntropyLoss")
def _loss(op: str, draw: Draw) -> DrawnOp:
    x = main_operand(op, draw, (2, 2, 3, 4))
    if not x.size:
        raise Error("there is no class to pick.")
    labels = [draw.random.randrange(x.shape[1]) for _ in range(x.size // x.shape[1])]
    given = np.array(labels, draw.pick(*INDICES)).reshape(x.shape[0], *x.shape[2:])
    return DrawnOp(op, [x], {"target": given, "labels": given, "reduction": draw.pick("none", "sum", "mean")})


@draws("ConvInteger", "QLinearConv", "MatMulInteger", "QLinearMatMul")
def _quantized(op: str, draw: Draw) -> DrawnOp:
    """The plain op's shapes, with one scale and one zero point for each tensor."""
    dtype, plain = draw.main(_BYTES).dtype, "Conv" if "Conv" in op else "MatMul"
    last = draw.last and Value(draw.last.name, draw.last.shape, as_dtype("float32"))
    call = FAMILIES[plain](plain, Draw(draw.random, draw.scale, draw.opset, (as_dtype("float32"),), last))
    a, b = (Value(each.name, each.shape, dtype) for each in call.operands[:2] if each is not None)
    if op.endswith("Integer"):
        return DrawnOp(op, [a, b, *(Value("", (), dtype) for _ in range(draw.pick(0, 1, 2)))], call.settings)
    first = ("x", "w") if plain == "Conv" else ("a", "b")
    scales = {f"{name}_scale": np.array(draw.pick(0.5, 0.02, 0.1, 3), np.float32) for name in (*first, "y")}
    zeros = [Value("", (), dtype) for _ in range(3)]
    return DrawnOp(op, [a, None, zeros[0], b, None, zeros[1], None, zeros[2]], call.settings | scales)


@draws("QuantizeLinear", "DequantizeLinear")
def _quantize(op: str, draw: Draw) -> DrawnOp:
    x = main_operand(op, draw)
    axis = draw.axis(x.ndim) if x.ndim and draw.opset >= 13 and draw.chance(0.5) else None
    block = draw.pick(2, 3, 16, 32) if axis is not None and draw.opset >= 21 and draw.chance(0.4) else None
    shape: tuple[int, ...] = () if axis is None else (x.shape[axis],)
    if axis is not None and block:
        shape = resized(x.shape, axis % x.ndim, -(-x.shape[axis] // block))
    scales = [draw.pick(0.5, 0.02, 0.1, 1, 3) for _ in range(math.prod(shape))]
    scale = np.array(scales, x.dtype if x.dtype in FLOATS else np.float32).reshape(shape)
    narrow = [each for each in draw.dtypes if each in NARROW and schema_of(op, draw).allows(2, each)]
    code = (
        x.dtype if op != "QuantizeLinear" else draw.pick(*(narrow if narrow and draw.chance(0.5) else _BYTES))
    )
    zeros = [None, Value("", shape, code)] * (code.itemsize < 4 and draw.chance(0.7))
    settings = {"x_scale": scale, "y_scale": scale, "axis": axis, "block_size": block}
    if code in NARROW_FLOATS:  # whose zero point must be 0
        name = "y_zero_point" if op == "QuantizeLinear" else "x_zero_point"
        zeros, settings = [], settings | {name: np.zeros(shape, code), "saturate": draw.maybe(0, 0.3)}
    return DrawnOp(op, [x, *zeros], settings)


@draws("RoiAlign")
def _roi_align(op: str, draw: Draw) -> DrawnOp:
    x, count = main_operand(op, draw, (4,)), draw.pick(1, 2, 3)
    if not x.size:
        raise Error("there is nothing to sample.")
    edges = [
        [sorted(draw.random.uniform(0, n) for _ in range(2)) for n in x.shape[:1:-1]] for _ in range(count)
    ]
    settings = {
        "rois": np.array(edges).transpose(0, 2, 1).reshape(count, 4).astype(x.dtype),
        "batch_indices": [draw.random.randrange(x.shape[0]) for _ in range(count)],
        **{name: draw.pick(1, 2, 3) for name in ("output_height", "output_width", "sampling_ratio")},
    }
    return DrawnOp(op, [x], settings)


@draws("STFT")
def _stft(op: str, draw: Draw) -> DrawnOp:
    x = Value("", (draw.pick(1, 2), draw.size() or 1, 1), draw.dtype(FLOATS))
    length = draw.random.randint(1, min(x.shape[1], 33))
    settings = {"frame_step": draw.pick(1, 2, length), "frame_length": length, "onesided": draw.maybe(0)}
    return DrawnOp(op, [x], settings)


@draws("OneHot")
def _one_hot(op: str, draw: Draw) -> DrawnOp:
    x = draw.main((INT64,))
    values = Value("", (2,), draw.dtype((*FLOATS, INT64, BOOL)))
    return DrawnOp(
        op, [x, None, values], {"depth": draw.size() or 1, "axis": draw.maybe(draw.axis(x.ndim + 1))}
    )


@draws("CumSum", "CumProd")
def _scan(op: str, draw: Draw) -> DrawnOp:
    x = main_operand(op, draw, NOT_SCALARS)
    flags = {name: draw.maybe(1, 0.3) for name in ("exclusive", "reverse")}
    return DrawnOp(op, [x], {"axis": draw.axis(x.ndim), **flags})


@draws("BitShift")
def _shift(op: str, draw: Draw) -> DrawnOp:
    x = main_operand(op, draw)
    return DrawnOp(
        op, [x, draw.other(draw.narrower(x.shape), x.dtype)], {"direction": draw.pick("LEFT", "RIGHT")}
    )


@draws("ReverseSequence")
def _reverse(op: str, draw: Draw) -> DrawnOp:
    x, batch = main_operand(op, draw, (2, 3, 4)), draw.pick(0, 1)
    lengths = [draw.random.randint(0, x.shape[1 - batch]) for _ in range(x.shape[batch])]
    return DrawnOp(op, [x], {"sequence_lens": lengths, "batch_axis": batch, "time_axis": 1 - batch})
