"""Single nodes of ONNX Runtime's own ops, over their attributes and optional inputs."""

import itertools
from dataclasses import dataclass

import ml_dtypes
import numpy as np
import onnx
from onnx import helper, numpy_helper

DEFAULT_DOMAIN = {"LayerNormalization", "SimplifiedLayerNormalization", "ScaledTanh", "ParametricSoftplus"}
random = np.random.default_rng(0)


@dataclass
class Fixed:
    """An operand that is an initializer."""

    array: np.ndarray


@dataclass
class Case:
    op: str
    operands: tuple
    attributes: dict
    outputs: str  # a letter each, and - for one that is left out

    @property
    def inputs(self):
        given = enumerate(self.operands)
        return {f"x{at}": np.asarray(x) for at, x in given if x is not None and not isinstance(x, Fixed)}

    @property
    def model(self):
        names = ["" if x is None else f"x{at}" for at, x in enumerate(self.operands)]
        results = [name.strip("-") for name in self.outputs]
        domain = "" if self.op in DEFAULT_DOMAIN else "com.microsoft"
        node = helper.make_node(self.op, names, results, domain=domain, **self.attributes)
        infos = [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
            for name, x in self.inputs.items()
        ]
        pairs = zip(names, self.operands, strict=True)
        fixed = [numpy_helper.from_array(np.asarray(x.array), n) for n, x in pairs if isinstance(x, Fixed)]
        outputs = [onnx.ValueInfoProto(name=name) for name in results if name]
        version = 9 if self.op in ("ScaledTanh", "ParametricSoftplus") else 21 if domain else 14
        opsets = [helper.make_opsetid("", version), helper.make_opsetid("com.microsoft", 1)]
        graph = helper.make_graph([node], self.op, infos, outputs, fixed)
        return helper.make_model(graph, opset_imports=opsets, ir_version=10)


def node(op, *operands, outputs="y", **attributes):
    return Case(op, operands, attributes, outputs)


CASES = {}


def case(op, *operands, **settings):
    number = sum(each.op == op for each in CASES.values())
    CASES[f"{op}-{number}"] = node(op, *operands, **settings)


def f(*shape, dtype="float32"):
    return random.standard_normal(shape).astype(dtype)


def h(*shape):
    return f(*shape, dtype="float16")


def w(*shape, dtype="float32"):
    return Fixed((f(*shape) / np.sqrt(shape[0])).astype(dtype))


def whole(low, high, *shape, dtype="int32"):
    return random.integers(low, high + 1, shape).astype(dtype)


def codes(*shape, dtype="uint8"):
    return whole(np.iinfo(dtype).min, np.iinfo(dtype).max, *shape, dtype=dtype)


def small_codes(*shape, dtype="int8"):
    """Without VNNI, ONNX Runtime's products of unsigned and signed bytes saturate beyond 7 bits."""
    return Fixed(whole(-63, 63, *shape, dtype=dtype) if dtype == "int8" else codes(*shape))


def scales(*shape, dtype="float32"):
    return Fixed(random.uniform(0.01, 0.03, shape).astype(dtype))


def zero(*shape, dtype="uint8"):
    return Fixed(whole(*((100, 150) if dtype == "uint8" else (-20, 20)), *shape, dtype=dtype))


def ints(*numbers):
    return np.array(numbers, "int32")


def _fusions():
    for make in (f, h):
        case("Gelu", make(3, 7))
        case("BiasGelu", make(2, 3, 7), make(7))
        case("FastGelu", make(2, 3, 7), make(7))
    case("FastGelu", f(5))
    case("QuickGelu", f(3, 7))
    case("QuickGelu", f(3, 7), alpha=1.0)
    case("ScaledTanh", f(3, 7), alpha=2.0, beta=0.5)
    case("ParametricSoftplus", f(3, 7), alpha=2.0, beta=0.5)
    case("TransposeMatMul", f(2, 5, 3), f(5, 4), transA=1, alpha=0.5)
    case("FusedMatMul", f(5), f(2, 4, 5), transA=1, transB=1)
    case("FusedMatMul", f(2, 3, 5), f(5), alpha=0.3)
    for a, b, batch_a, batch_b in itertools.product((0, 1), repeat=4):
        settings = {"transA": a, "transB": b, "transBatchA": batch_a, "transBatchB": batch_b}
        case("FusedMatMul", f(3, 3, 3, 3), f(3, 3, 3, 3), alpha=0.3, **settings)
    for activation, parameters in {
        "Relu": {},
        "Tanh": {},
        "Sigmoid": {},
        "Softplus": {},
        "Softsign": {},
        "LeakyRelu": {"alpha": 0.2},
        "Elu": {"alpha": 0.7},
        "ThresholdedRelu": {"alpha": 0.3},
        "HardSigmoid": {"alpha": 0.3, "beta": 0.4},
        "Selu": {"alpha": 1.5, "gamma": 1.1},
        "ScaledTanh": {"alpha": 1.5, "beta": 0.4},
    }.items():
        settings = {f"activation_{name}": x for name, x in parameters.items()} | {"activation": activation}
        case("FusedGemm", f(3, 5), f(4, 5), f(4), transB=1, alpha=0.5, beta=2.0, **settings)
    case("FusedGemm", f(5, 3), f(5, 4), transA=1, activation="Relu")
    for activation, given in [
        ("Relu", None),
        ("Tanh", None),
        ("Sigmoid", None),
        ("LeakyRelu", [0.2]),
        ("Clip", [-0.5, 1.0]),
        ("HardSigmoid", [0.3, 0.4]),
    ]:
        settings = {"activation": activation, "activation_params": given}
        case("FusedConv", f(1, 4, 5, 6), f(6, 2, 3, 3), f(6), group=2, pads=[1, 0, 1, 2], **settings)
    case("FusedConv", f(2, 2, 7), f(3, 2, 3), None, f(2, 3, 4), auto_pad="SAME_UPPER", strides=[2])
    case("FusedConv", f(1, 2, 6, 6), f(3, 2, 2, 2), f(3), f(1, 3, 4, 4), dilations=[2, 2], activation="Relu")
    case("GridSample", f(1, 2, 4, 5), f(1, 3, 2, 2), padding_mode="border")
    case("GatherND", f(3, 4, 2), ints([2, 1], [0, 3]))
    case("ExpandDims", f(3, 4), Fixed(np.int32(-2)))
    case("Trilu", f(2, 3, 4))
    case("Trilu", f(3, 4), np.int64(1), upper=0)
    case("MatMulInteger16", whole(-999, 999, 3, 5, dtype="int16"), codes(5, 4, dtype="int16"))


def _norms():
    case("LayerNormalization", f(2, 3, 8), f(8), f(8), outputs="yms")
    case("LayerNormalization", f(2, 3, 8), f(3, 8), axis=1, epsilon=0.1)
    case("LayerNormalization", h(3, 8), h(8), h(8))
    case("SimplifiedLayerNormalization", f(2, 3, 8), f(8), outputs="ys")
    case("SimplifiedLayerNormalization", h(2, 3, 8), h(3, 8), axis=1, epsilon=0.1, stash_type=1)
    for make in (f, h):
        x = make(2, 3, 8)
        case("SkipLayerNormalization", x, make(2, 3, 8), make(8), make(8), make(8), outputs="y--t")
        case("SkipSimplifiedLayerNormalization", x, make(2, 3, 8), make(8), make(8), outputs="y--t")
    case("SkipLayerNormalization", f(2, 3, 8), f(3, 8), f(8), epsilon=0.1, outputs="ymst")
    case("SkipLayerNormalization", f(2, 3, 8), f(1, 3, 8), f(8), None, f(8))
    case("SkipSimplifiedLayerNormalization", f(3, 8), f(3, 8), f(8), epsilon=0.1, outputs="ymst")
    ids, segments, mask = whole(0, 9, 2, 4), whole(0, 1, 2, 4), ints([1, 1, 0, 0], [1, 0, 1, 1])
    tables = w(10, 8), w(6, 8)
    case("EmbedLayerNormalization", ids, segments, *tables, w(2, 8), f(8), f(8), mask, outputs="ymt")
    for rows in (1, 2):
        places = whole(0, 5, rows, 4)
        case("EmbedLayerNormalization", ids, None, *tables, None, f(8), f(8), None, places, outputs="ym")
    words, places, kinds, gamma, beta = (Fixed(codes(*x)) for x in ((10, 8), (6, 8), (2, 8), (8,), (8,)))
    coding = [make() for make in (scales, zero) for _ in range(5)]
    quantised = ids, segments, words, places, kinds, gamma, beta, mask, *coding
    case("QEmbedLayerNormalization", *quantised, outputs="ym")
    halves = [w(rows, 8, dtype="float16") for rows in (10, 6, 2)]
    case("EmbedLayerNormalization", ids, segments, *halves, h(8), h(8), epsilon=0.1, mask_index_type=0)


def _attention():
    masks = [
        None,
        ints(3, 1),
        ints(4, 3, 1, 0),
        ints(3, 2, 0, 4, 8, 0, 4, 8),
        ints([1, 1, 0, 1], [0, 1, 1, 1]),
        whole(0, 1, 2, 4, 4) | np.eye(4, dtype="int32"),
    ]
    x, plain = f(2, 4, 6), (w(6, 24), w(24))
    for mask, causal in itertools.product(masks, (0, 1)):
        case("Attention", x, *plain, mask, num_heads=2, unidirectional=causal, mask_filter_value=-3.0)
    case("Attention", x, *plain, ints(3, 2), None, f(1, 2, 4, 4), num_heads=2, scale=0.2)
    case("Attention", x, *plain, ints([1], [1]), num_heads=2)
    case("Attention", x, w(6, 22), w(22), None, None, f(2, 1, 4, 4), num_heads=2, qkv_hidden_sizes=[8, 8, 6])
    for before, mask in ((3, ints(7, 5)), (0, None), (2, whole(0, 1, 2, 6) | ints(1, 0, 0, 0, 0, 0))):
        case("Attention", x, *plain, mask, f(2, 2, 2, before, 4), num_heads=2, unidirectional=1, outputs="yp")
    case("Attention", f(2, 1, 6), *plain, None, f(2, 2, 2, 3, 4), num_heads=2, outputs="yp")

    for dtype, columns in itertools.product(("uint8", "int8"), ((), (24,))):
        weights = small_codes(6, 24, dtype=dtype), w(24), scales(), Fixed(scales(*columns).array / 4)
        zeros = zero(), zero(*columns, dtype=dtype)
        case("QAttention", codes(2, 4, 6), *weights, ints(4, 2), *zeros, num_heads=2)
    past = f(2, 2, 2, 3, 4)
    case(
        "QAttention",
        codes(2, 4, 6),
        *weights,
        None,
        *zeros,
        past,
        num_heads=2,
        unidirectional=1,
        outputs="yp",
    )

    op, (q, k, v) = "MultiHeadAttention", (f(2, 4, 8), f(2, 4, 8), f(2, 4, 6))
    for mask in masks[:2] + masks[3:]:
        case(op, q, k, v, f(22), mask, num_heads=2, unidirectional=1, mask_filter_value=-3.0)
    case(op, q, f(2, 5, 8), f(2, 5, 6), None, ints(5, 2), f(1, 1, 4, 5), num_heads=2, scale=0.2)
    case(op, q, f(2, 5, 8), f(2, 5, 8), num_heads=2)
    case(op, q, f(2, 2, 5, 4), f(2, 2, 5, 4), f(24), num_heads=2)
    case(op, q, k, f(2, 4, 8), f(24), num_heads=2, outputs="ykv")
    past = f(2, 2, 3, 4), f(2, 2, 3, 4)
    case(op, q, k, f(2, 4, 8), f(24), ints(7, 5), f(2, 2, 4, 7), *past, num_heads=2, outputs="ykv")
    case(op, q, k, f(2, 4, 8), None, None, None, *past, num_heads=2, unidirectional=1, outputs="ykv")
    case(op, h(2, 4, 8), h(2, 4, 8), h(2, 4, 8), h(24), masks[4], num_heads=2)


def grouped(batch, length, held, lengths, total, make=f, packed=False, more=(), outputs="ykv", **settings):
    """Four heads of 16 in two groups. `lengths` counts each sequence's keys, with the new ones."""
    new = [make(batch, length, 128), None, None] if packed else [make(batch, length, n) for n in (64, 32, 32)]
    past = [None if held is None else make(batch, 2, held, 16) for _ in "kv"]
    operands = *new, *past, ints(*lengths) - 1, Fixed(np.int32(total)), *more
    return node("GroupQueryAttention", *operands, num_heads=4, kv_num_heads=2, outputs=outputs, **settings)


def caches(rows, pairs, dtype="float32"):
    angles = random.uniform(0, 6, (rows, pairs))
    return Fixed(np.cos(angles).astype(dtype)), Fixed(np.sin(angles).astype(dtype))


def _grouped_attention():
    def add(*arguments, **settings):
        made = grouped(*arguments, **settings)
        case(made.op, *made.operands, outputs=made.outputs, **made.attributes)

    prompt, token, chunk, shared = (
        (2, 4, None, (4, 3), 4),
        (2, 1, 4, (5, 3), 5),
        (1, 3, 2, (5,), 5),
        (2, 1, 7, (5, 2), 5),
    )
    for step in (prompt, token, chunk, shared, (1, 4, 0, (4,), 4), (2, 3, 6, (3, 1), 3), (1, 2, 8, (5,), 5)):
        add(*step)
        add(*step, packed=True, more=caches(9, 8), do_rotary=1, local_window_size=2)
    for step in (prompt, token, chunk):
        batch, length, _, _, total = step
        bias = None, None, None, f(batch, 1, length, total)
        add(*step, more=bias, softcap=1.5, scale=0.5)
        add(*step, more=(None, None, None, None, f(4)))
        add(*step, make=h, more=caches(9, 8, "float16"), do_rotary=1, rotary_interleaved=1)
        add(*step, more=(*caches(9, 8), whole(0, 5, batch, length, dtype="int64")), do_rotary=1)
    add(1, 4, None, (4,), 4, smooth_softmax=1, local_window_size=3)
    add(*chunk, causal=0)
    add(*prompt, causal=0)
    add(*token, qk_output=1, outputs="ykvs", softcap=2.0)
    add(*chunk, qk_output=2, outputs="ykvs")

    for interleaved in (0, 1):
        positions = whole(0, 6, 2, 3, dtype="int64")
        case("RotaryEmbedding", f(2, 3, 16), positions, *caches(7, 4), interleaved=interleaved)
        case("RotaryEmbedding", f(2, 2, 3, 8), np.int64([2]), *caches(7, 4), interleaved=interleaved)
        part = {"num_heads": 2, "rotary_embedding_dim": 4, "interleaved": interleaved}
        case("RotaryEmbedding", f(2, 3, 16), positions, *caches(7, 2), **part)
    case("RotaryEmbedding", h(2, 3, 16), positions, *caches(7, 4, "float16"), scale=1.0)


def _qlinear():
    for dtype in ("uint8", "int8"):

        def tensor(*shape, dtype=dtype):
            return codes(*shape, dtype=dtype), scales(), zero(dtype=dtype)

        y = Fixed(np.float32(0.037)), zero(dtype=dtype)
        share = Fixed(np.float32(1 / 256)), Fixed(np.array(np.iinfo(dtype).min, dtype))
        for op in ("QLinearAdd", "QLinearMul"):
            case(op, *tensor(3, 20), *tensor(20), *y)
            case(op, *tensor(3, 1), *tensor(3, 20), y[0])
        case("QLinearSigmoid", *tensor(3, 20), *share)
        case("QLinearLeakyRelu", *tensor(3, 20), *y, alpha=0.2)
        for last in (0, 1):
            case("QLinearGlobalAveragePool", *tensor(2, 3, 4, 5), *y, channels_last=last)
            window = {"kernel_shape": [3, 2], "pads": [1, 0, 1, 1], "strides": [2, 1], "channels_last": last}
            case("QLinearAveragePool", *tensor(1, 4, 5, 6), *y, count_include_pad=last, **window)
            x = tensor(1, 4, 4, 4)
            kernel = small_codes(3, 4, 2, 2, dtype=dtype), scales(3), zero(dtype=dtype)
            coarse = Fixed(np.float32(0.3)), y[1]
            case("QLinearConv", *x, *kernel, *coarse, Fixed(whole(-99, 99, 3)), channels_last=last)
        case("QLinearAveragePool", *tensor(1, 2, 7), *y, kernel_shape=[2], strides=[2], ceil_mode=1)
        case("NhwcMaxPool", codes(1, 5, 6, 3, dtype=dtype), kernel_shape=[2, 3], strides=[2, 2], pads=[1] * 4)
        case("QLinearConcat", *y, *tensor(2, 3), codes(2, 4, dtype=dtype), *y, axis=-1)
        case("QLinearWhere", f(3, 8) > 0, *tensor(3, 8), *tensor(8), *y)
        case("QLinearSoftmax", *tensor(2, 3, 5), *share, opset=13, axis=1)
        case("QLinearSoftmax", *tensor(2, 3, 5), Fixed(np.float32(0.007)), share[1], opset=11, axis=1)
        b = small_codes(4, 9, dtype=dtype), scales(4), zero(4, dtype=dtype)
        case("QGemm", *tensor(3, 9), *b, Fixed(whole(-999, 999, 4)), *coarse, transB=1, alpha=0.7)
        b = small_codes(9, 4, dtype=dtype), scales(), zero(dtype=dtype)
        case("QGemm", *tensor(9, 3), *b, transA=1)
        case("QuantizeLinear", f(3, 4), scales(), zero(dtype=dtype))
        case("DequantizeLinear", codes(3, 4, dtype=dtype), scales(3), zero(3, dtype=dtype), axis=0)
        for columns in ((), (4,)):
            b, b_zero = small_codes(9, 4, dtype=dtype), zero(*columns, dtype=dtype)
            case("DynamicQuantizeMatMul", f(2, 3, 9), b, scales(*columns), b_zero, f(4))
            case(
                "MatMulIntegerToFloat", codes(2, 3, 9), b, scales(1), scales(*columns), zero(1), b_zero, f(4)
            )
    case("DynamicQuantizeMatMul", abs(f(9)), small_codes(9, 4), scales(1))
    case("DynamicQuantizeMatMul", 0 * f(2, 9), small_codes(9, 4), scales(1))
    case("MatMulIntegerToFloat", codes(2, 3, 9), codes(2, 9, 4), scales(2, 3, 1), scales(2, 1, 4))
    case(
        "QLinearAdd", codes(9), scales().array, zero().array, codes(9), scales().array, zero(), scales().array
    )
    case("QuantizeLinear", f(3, 4), Fixed(scales(4).array / 99), zero(4, dtype="int16"), axis=1)
    case("DequantizeLinear", codes(3, 4, dtype="uint16"), scales())


def _recurrent():
    def add(batch, ways, dtype, columns, *rest, **settings):
        weights = [small_codes(ways, rows, 16, dtype=dtype) for rows in (5, 4)]
        zeros = Fixed(np.full((ways, *columns), 128 if dtype == "uint8" else 0, dtype))
        coding = [each for _ in "WR" for each in (Fixed(scales(ways, *columns).array / 3), zeros)]
        operands = f(3, batch, 5), *weights, *rest, *[None] * (5 - len(rest)), *coding
        case("DynamicQuantizeLSTM", *operands, hidden_size=4, outputs="yhc", **settings)

    add(1, 1, "int8", ())
    add(2, 2, "uint8", (16,), w(2, 32), None, f(2, 2, 4), f(2, 2, 4), w(2, 12), direction="bidirectional")
    add(1, 1, "uint8", (), w(1, 32), direction="reverse", input_forget=1)
    add(2, 1, "int8", (16,), None, Fixed(ints(3, 3)), activations=["Sigmoid", "Softsign", "Tanh"])


def n_bits(k, bits, block_size, zeros=None, dtype="float32", more=(), rows=(2, 3), **settings):
    count = -(-k // block_size)
    zero_points = {
        None: None,
        "packed": Fixed(codes(5, -(-count * bits // 8))),
        "flat": Fixed(codes(5 * -(-count * bits // 8))),
        "float": Fixed(random.uniform(0, 2**bits - 1, (5, count)).astype(dtype)),
    }[zeros]
    weights = Fixed(codes(5, count, block_size * bits // 8)), scales(5, count, dtype=dtype), zero_points
    operands = f(*rows, k, dtype=dtype), *weights, *more
    return node("MatMulNBits", *operands, K=k, N=5, bits=bits, block_size=block_size, **settings)


def _blocks():
    def add(*arguments, **settings):
        made = n_bits(*arguments, **settings)
        case(made.op, *made.operands, **made.attributes)

    for bits in (2, 4, 8):
        for block_size, k in ((16, 80), (32, 70), (64, 64), (128, 300), (256, 40)):
            add(k, bits, block_size, "packed" if block_size != 64 else None)
        add(96, bits, 32, dtype="float16", more=(None, h(5)), rows=(3,))
        for level in (1, 4):
            add(96, bits, 32, "flat", more=(None, f(5)), accuracy_level=level)
    add(70, 4, 32, "float")
    add(64, 2, 16, "float", rows=())
    add(70, 4, 16, accuracy_level=4, rows=(1,))
    add(64, 4, 32, accuracy_level=2)
    add(64, 4, 32, "packed", accuracy_level=4, dtype="float16")
    for zeros in (None, "float"):
        add(64, 4, 16, zeros, more=(Fixed(random.permutation(64).astype("int32") // 16),))
    case("MatMulNBits", f(2, 32), codes(5, 2, 8), scales(5, 2).array, codes(5, 1), K=32, N=5, block_size=16)
    case("MatMulNBits", f(2, 32), codes(0, 2, 8), f(0), None, None, f(5), K=32, N=5, block_size=16)
    for kind in (0, 1):
        settings = {"K": 21, "N": 5, "block_size": 16, "quant_type": kind}
        case("MatMulBnb4", f(2, 21), Fixed(codes(53)), scales(7), **settings)

    op, indices = "GatherBlockQuantized", np.int64([[0, 4, -1], [2, 2, -5]])
    for bits in (2, 4, 8):
        data = Fixed(codes(5, 48 * bits // 8))
        case(op, data, indices, scales(5, 3), bits=bits, block_size=16)
        case(op, data, indices, scales(5, 3), Fixed(codes(5, -(-3 * bits // 8))), bits=bits, block_size=16)
    case(op, data, ints(7, 1, -6), scales(5, 2, dtype="float16"), bits=8, block_size=32)
    for dtype, low in ((ml_dtypes.int4, -8), (ml_dtypes.uint4, 0)):

        def nibbles(*shape, dtype=dtype, low=low):
            return Fixed(whole(low, low + 15, *shape).astype(dtype))

        case(op, nibbles(5, 40), indices, scales(5, 3), nibbles(5, 3), block_size=16)
        case(op, nibbles(20, 5, 3), indices, scales(2, 5, 3), block_size=16, gather_axis=1, quantize_axis=0)
        along = {"block_size": 16, "gather_axis": -1, "quantize_axis": -1}
        case(op, nibbles(3, 40), ints(0, 17, 39, -3), scales(3, 3), nibbles(3, 3), **along)
    case(op, Fixed(f(5, 8).astype(ml_dtypes.float8_e4m3fn)), indices, scales(1, 1), block_size=0)


for family in (_fusions, _norms, _attention, _grouped_attention, _qlinear, _blocks, _recurrent):
    family()
