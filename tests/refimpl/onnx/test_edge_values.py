"""The faults that tensor compilers are known for, across ops and dtypes. Results match bit for bit."""

import functools
import itertools
import math

import ml_dtypes
import numpy as np
import pytest

import codegen
import refimpl
from refimpl.graph.dtypes import FLOATS, INTEGERS, NUMBERS, ORDINARY
from tests.refimpl.onnx.models import onnx_runtime
from tests.refimpl.onnx.random_nodes import Drawn
from tests.refimpl.onnx.scalar_model import COMPARISONS, Model, numbers, stored

ARITHMETIC = [(op, {}) for op in ("Add", "Sub", "Mul", "Div", "Mod", *COMPARISONS)] + [("Mod", {"fmod": 1})]
ON_INTEGERS = [(op, {}) for op in ("Pow", "Max", "Min", "BitwiseXor")]
ON_INTEGERS += [("BitShift", {"direction": way}) for way in ("LEFT", "RIGHT")]


def extremes(dtype):
    """Least first. Floats end with NaN."""
    if dtype.kind == "b":
        return np.array([False, True])
    if dtype in INTEGERS:
        info = np.iinfo(dtype)
        some = [info.min, info.min + 1, -7, -1, 0, 1, 2, 3, info.bits - 1, info.bits, info.max - 1, info.max]
        some += [2**24 + 1, 2**31, -(2**31) - 1, 2**32 - 1, 2**53 + 1, 2**60 + 2**36 + 1, 2**24 + 2**16 + 1]
        return np.array(sorted({each for each in some if info.min <= each <= info.max}), dtype)
    info = ml_dtypes.finfo(dtype)
    sizes = [0.0, float(info.smallest_subnormal), 0.5 - float(info.eps) / 4, 0.5, 1, 2.5, 3]
    sizes += [2**info.nmant - 0.5, 2 ** (info.nmant + 1), float(info.max), math.inf]
    return stored([-float(each) for each in sizes[::-1]] + sizes + [math.nan], dtype)


def binary(dtype):
    return ARITHMETIC + ON_INTEGERS * (dtype in INTEGERS)


def unary(dtype):
    if dtype in FLOATS:
        return ["Abs", "Neg", "Floor", "Ceil", "Round", "Sqrt", "Reciprocal"]
    return ["Abs", "Sign", "BitwiseNot"] + ["Neg", "Relu"] * (dtype.kind == "i")


def arithmetic(model, dtype):
    """Every pair of extremes: no trap, no detour through floats or 32 bits, and the sign of each zero."""
    values = extremes(dtype)
    a, b = model.input(values.repeat(values.size)), model.input(np.tile(values, values.size))
    for op, attrs in binary(dtype):
        model.each(op, a, b, **attrs)
    for op in unary(dtype):
        model.each(op, a)
    if dtype in INTEGERS:
        model.each("PRelu", a, b)
        for low, high in values[[1, -2]], values[[-2, 1]]:
            model.each("Clip", a, model.constant(low), model.constant(high))


def constants(model, dtype):
    """A compiler's own arithmetic on literals, and the identities that tempt it: x + 0, x × 0, x / -1."""
    values = extremes(dtype)
    x = model.input(values)
    literals = [values[0], values[-1], *stored([0, 1, 2, -1] + [-0.0] * (dtype in FLOATS), dtype)]
    for (op, attrs), literal in itertools.product(binary(dtype), map(model.constant, literals)):
        model.each(op, x, literal, **attrs)
        if op in ("Sub", "Div", "Mod", "Pow", "BitShift"):
            model.each(op, literal, x, **attrs)
    pairs = [
        values[[0, -1]],
        stored([-7, 3], dtype),
        stored([7, -3], dtype),
        stored([values.item(0), -1], dtype),
    ]
    for (op, attrs), pair in itertools.product(binary(dtype), pairs):
        model.each(op, *map(model.constant, pair), **attrs)
    for op, literal in itertools.product(unary(dtype), [values[0], *stored([-2.5, -0.0], dtype)]):
        model.each(op, model.constant(literal))


def chains(model, dtype):
    """Each step wraps or rounds, so none cancels another and none keeps the order."""
    x, y = model.input(extremes(dtype)), model.input(extremes(dtype)[::-1].copy())
    one, three = map(model.constant, stored([1, 3], dtype))
    for op, attrs in binary(dtype):
        model.each(op, x, x, **attrs)
    for (inner, outer), other in itertools.product(
        [("Add", "Sub"), ("Sub", "Add"), ("Mul", "Div"), ("Div", "Mul"), ("Mul", "Mod"), ("Add", "Less")],
        [y, three],
    ):
        model.each(outer, model.each(inner, x, other), other)
    model.each("Greater", model.each("Add", x, one), x)
    model.each("Add", model.each("Mul", x, three), y)
    model.each("Add", model.each("Add", x, one), one)
    for inner, outer in itertools.product(unary(dtype)[:4], repeat=2):
        model.each(outer, model.each(inner, x))
    for op in unary(dtype):
        model.each("Less", model.each(op, x), model.constant(stored(0, dtype)))


def casts(model, dtype):
    """One rounding, even just past a tie of a narrower type, and no round trip is skipped."""
    ties = [1 + 2.0**-bits + 2.0**-more for bits in (8, 11, 24) for more in (23, 40, 99)] + [65519.99, 257.5]
    values = np.concatenate([extremes(dtype), stored([*ties, 2.0**31, 2.0**63, 2.0**-25 + 2.0**-70], dtype)])
    x = model.input(values)
    for other in ORDINARY:
        model.cast(x, other)
        model.cast(model.cast(x, other), dtype)
        for literal in values[0], values[-7], extremes(dtype)[-1]:
            model.cast(model.constant(literal), other)


def ranks(model, dtype):
    """Lanes of one extreme, and of ties: a search has no sentinel, and the lower index wins."""
    values = extremes(dtype)[: -1 if dtype in FLOATS else None]
    zeros, random = stored([0, -0.0], dtype), np.random.default_rng(0)
    pools = [values[:1], values[-1:], values[:2], values[-2:], values, values]
    for length in (3, 37):
        lanes = np.stack([random.choice(pool, length) for pool in pools])
        x, tied = model.input(lanes), model.input(np.vstack([lanes, random.choice(zeros, (2, length))]))
        turned = model.each("Neg" if dtype in FLOATS else "BitwiseNot", tied)
        for op, last, y in itertools.product(["ArgMax", "ArgMin"], [0, 1], [tied, turned]):
            model.lanes(op, y, select_last_index=last)
        for k, largest in itertools.product([2, length], [0, 1]):
            model.top_k(tied, k, largest)
        ends = model.input(lanes[:4])
        model.lanes("ReduceMax", ends), model.lanes("ReduceMin", ends)
        if dtype in INTEGERS:
            model.lanes("ReduceMax", x), model.lanes("ReduceMin", x)
    image, places = model.input(np.full((1, 2, 3), values[0])), np.int64([[[0, 0, 1, 2], [3, 3, 4, 5]]])
    least = np.full(places.shape, values[0])
    model.node("MaxPool", [image], [least, places], kernel_shape=[2], pads=[1, 1])
    model.node("GlobalMaxPool", [image], [least[..., :1]])
    for reduction, value in ("max", values[0]), ("min", values[-1]):
        same = model.input(np.full(2, value))
        model.node("ScatterElements", [same, [-1, 1], same], [same.array], reduction=reduction)


def totals(model, dtype):
    """Integer sums and products keep every bit."""
    lanes = np.random.default_rng(0).choice(extremes(dtype), (5, 19))
    x, exact = model.input(lanes), numbers(lanes)
    for op in ("ReduceSum", "ReduceProd", "ReduceL1", "ReduceSumSquare"):
        model.lanes(op, x)
    model.node("CumSum", [x, 1], [stored(exact.cumsum(1), dtype)])
    model.node("CumProd", [x, 0], [stored(exact.cumprod(0), dtype)])
    product = exact @ exact.T
    model.node("MatMul", [x, lanes.T], [stored(product, dtype)])
    model.node("Gemm", [x, x], [stored(3 * product, dtype)], transB=1, alpha=3.0)
    model.node("Einsum", [x, x], [stored(product, dtype)], equation="ik,jk->ij")
    top, root = min(np.iinfo(dtype).max // 2, 2**53) + 1, min(math.isqrt(np.iinfo(dtype).max // 8), 2**25)
    model.lanes("ReduceMean", model.input(stored([[top, top], [top, 0]], dtype)))
    model.lanes("ReduceMean", model.input(np.stack([extremes(dtype)[:3], extremes(dtype)[-3:]])))
    model.lanes("ReduceL2", model.input(stored([[top, 0], [2 * root**2, 2 * root], [3, 4], [0, 0]], dtype)))


MOVES = [
    ("Transpose", [], {"perm": [2, 0, 3, 1]}),
    ("Concat", ["x"], {"axis": -1}),
    ("Expand", [[2, 1, 1, 1]], {}),
    ("Tile", [[1, 1, 2, 3]], {}),
    ("Slice", [[-1, -99], [-(2**63), -(2**63)], [-1, 1], [-2, -1]], {}),
    ("Gather", [[-1, 0, -3]], {"axis": -1}),
    ("GatherElements", [[[[[-1, -3]]]]], {"axis": 3}),
    ("GatherND", [[[-1, -4], [0, -1]]], {}),
    ("ScatterND", [[[-1]], "x"], {}),
    ("Where", ["x"], {}),
    ("DepthToSpace", [], {"blocksize": 2}),
    ("ReverseSequence", [[3]], {"batch_axis": 0, "time_axis": 1}),
    *(("Pad", [[0, 0, 1, 2, 0, 0, 1, 1]], {"mode": mode}) for mode in ("edge", "reflect", "wrap")),
]


def moves(model, dtype):
    """An op that only moves elements keeps their bits. ONNX Runtime says where each goes."""
    values = np.resize(extremes(dtype), (1, 4, 2, 3))
    x, places = model.input(values), np.arange(values.size, dtype="f4").reshape(values.shape)
    for op, others, attrs in MOVES:
        if op == "Where":
            other = model.input(values[:, ::-1].copy())
            model.node(op, [places % 2 == 0, x, other], [np.where(places % 2 == 0, values, other.array)])
            continue
        drawn = Drawn(op, [places, *(places if y == "x" else np.int64(y) for y in others)], attrs)
        (origins,) = onnx_runtime(drawn.model, drawn.inputs)
        operands = [x if y == "x" else model.input(np.int64(y)) if "Gather" in op else y for y in others]
        model.node(op, [x, *operands], [values.ravel()[origins.astype(int)]], **attrs)
    model.node("Trilu", [x], [np.where(np.triu(np.ones((2, 3))), values, np.zeros((), dtype))])
    for fill in stored([extremes(dtype).item(0), extremes(dtype).item(-1), -0.0], dtype):
        fill, full = np.asarray(fill), functools.partial(np.full, fill_value=fill)
        padded = np.concatenate([full((1, 4, 2, 1)), values], -1)
        model.node("Pad", [x, [1, 0], fill, [-1]], [padded])
        model.node("Where", [places < 0, x, fill], [full(values.shape)])
        model.node("Expand", [fill, [3]], [full(3)])
        model.node(
            "OneHot", [model.input(np.int64([5])), 2, np.stack([fill, values.flat[1]])], [full((1, 2))]
        )


def empties(model, dtype):
    """An empty reduction gives its identity, an empty result has its shape, and rank 0 is a tensor."""
    zeros, values = functools.partial(np.zeros, dtype=dtype), extremes(dtype)
    x, scalar = model.input(zeros((2, 0))), model.input(np.asarray(stored(3, dtype)))
    most = values[-2 if dtype in FLOATS else -1]
    identities = {"Sum": 0, "Prod": 1, "L1": 0, "L2": 0, "SumSquare": 0, "Max": values[0], "Min": most}
    if dtype in FLOATS:
        identities |= {"LogSum": -math.inf, "LogSumExp": -math.inf}
    for op, identity in identities.items():
        model.node(f"Reduce{op}", [x, [-1]], [np.full(2, identity, dtype)], keepdims=0)
        model.node(f"Reduce{op}", [x], [np.full((1, 1), identity, dtype)])
        model.node(f"Reduce{op}", [x, [-2]], [zeros((1, 0))])
        if "Log" not in op:
            model.node(f"Reduce{op}", [scalar], [stored(9 if op == "SumSquare" else 3, dtype)])
    other, row = model.input(zeros((0, 3))), model.input(stored([1, 2, 3], dtype))
    model.node("MatMul", [x, other], [zeros((2, 3))])
    model.node("MatMul", [zeros((0, 1, 3)), row], [zeros((0, 1))])
    model.node("Einsum", [x, other], [zeros((2, 3))], equation="ik,kj")
    model.node("Gemm", [x, other, row], [np.tile(row.array, (2, 1))])
    model.node("Add", [other, row], [other.array])
    model.node("Concat", [zeros(0), row, zeros(0)], [row.array], axis=0)
    model.node("Split", [row, [0, 3]], [zeros(0), row.array])
    model.node("Tile", [row, [0]], [zeros(0)])
    model.node("Pad", [x, [0, 1, 0, 1], scalar], [np.full((2, 2), 3, dtype)])
    model.node("Gather", [row, model.input(np.zeros((0, 2), "i8"))], [zeros((0, 2))])
    model.node("ScatterND", [row, model.input(np.zeros((0, 1), "i8")), zeros(0)], [row.array])
    model.node("CumSum", [x, 1], [x.array])
    model.node("ArgMax", [x], [np.zeros((1, 0), "i8")])
    model.node("TopK", [other, [2]], [zeros((0, 2)), np.zeros((0, 2), "i8")])
    if dtype in FLOATS:
        for op, axis in itertools.product(["Softmax", "LogSoftmax", "Hardmax"], [0, 1]):
            model.node(op, [x], [x.array], axis=axis)
        images = model.input(zeros((0, 2, 3)))
        model.node("Conv", [images, zeros((4, 2, 2))], [zeros((0, 4, 2))])
        model.node("ConvTranspose", [images, zeros((2, 4, 2))], [zeros((0, 4, 4))])
        model.node("Conv", [model.input(zeros((1, 0, 1))), zeros((3, 0, 1)), row], [row.array[None, :, None]])
        model.node("AveragePool", [images], [zeros((0, 2, 2))], kernel_shape=[2])
        model.node("MaxPool", [images], [zeros((0, 2, 2)), np.zeros((0, 2, 2), "i8")], kernel_shape=[2])
        model.node("LayerNormalization", [other, row], [other.array])


def masks(model, dtype):
    """Masked lanes, and operands at which a formula's steps overflow though its result does not."""
    inf, big = math.inf, float(ml_dtypes.finfo(dtype).max)

    def case(op, operands, expected, **attrs):
        given = [model.input(stored(each, dtype)) for each in operands]
        model.node(op, given, [stored(expected, dtype)], **attrs)

    lanes = [[-inf, 0], [-inf, -inf], [big, -inf], [-big, -inf]]
    case("Softmax", [[*lanes, [big, big]]], [[0, 1], [math.nan] * 2, [1, 0], [1, 0], [0.5, 0.5]])
    case("LogSoftmax", [lanes], [[-inf, 0], [math.nan] * 2, [0, -inf], [0, -inf]])
    case("Hardmax", [lanes], [[0, 1], [1, 0], [1, 0], [1, 0]])
    for lane, total in ([-inf, 0], 0), ([-inf, -inf], -inf), ([big, big], big), ([inf, 1], inf):
        case("ReduceLogSumExp", [lane], [total])
    ends = [-inf, -big, big, inf]
    case("Sigmoid", [ends], [0, 0, 1, 1])
    case("Softplus", [ends], [0, 0, big, inf])
    case("Exp", [ends], [0, 0, inf, inf])
    case("Elu", [[*ends, 0]], [-1, -1, big, inf, 0])
    for op in ("Tanh", "Erf"):
        case(op, [[*ends, 0, -0.0]], [-1, -1, 1, 1, 0, -0.0])
    for op in ("Sin", "Tan", "Asin", "Atan", "Sinh", "Asinh", "Atanh", "Softsign", "LeakyRelu"):
        case(op, [[0, -0.0]], [0, -0.0])
    for op in ("Gelu", "Mish", "HardSwish", "Swish"):
        case(op, [ends[2:]], ends[2:])
    case("Mean", [[2**15, -(2**15)], [2**15, -(2**15)]], [2**15, -(2**15)])
    case("ReduceL2", [[-big, 0]], [big])
    case("LpNormalization", [[[-big, 0], [0, 0]]], [[-1, 0], [0, 0]])
    odd = model.input(np.int64([2**53 + 1, 2**53, -(2**53) - 1, 3]))
    model.node("Pow", [stored([-1, -1, -0.0, -2], dtype), odd], [stored([-1, 1, -inf, -8], dtype)])


KINDS = {arithmetic: NUMBERS, constants: NUMBERS, chains: NUMBERS, casts: ORDINARY, ranks: NUMBERS}
KINDS |= {totals: INTEGERS, moves: ORDINARY, empties: NUMBERS, masks: FLOATS}
WAYS = {
    "loops": {"target": "loops"},
    "plain": {"schedule": "plain"},
    "tuned": {},
    "emulated": {"target": "cuda-emulated"},
}


def cases():
    """The reference is quick on a few dtypes, and tuned C on one."""
    for (kind, dtypes), way in itertools.product(KINDS.items(), ["reference", *WAYS]):
        for dtype in dtypes:
            quick = way == "reference" and dtype.name in ("int64", "uint8", "float16", "float32")
            quick |= way == "tuned" and kind in (arithmetic, masks) and dtype.name in ("int64", "float32")
            marks = [] if quick else [pytest.mark.slow]
            yield pytest.param(kind, dtype, way, id=f"{kind.__name__}-{dtype}-{way}", marks=marks)


@pytest.mark.parametrize(("kind", "dtype", "way"), list(cases()))
def test_edges(kind, dtype, way):
    kind(model := Model(), dtype)
    program = refimpl.load(model.proto())
    if way == "reference":
        results = refimpl.evaluate(program, model.inputs).values()
    else:
        results = codegen.compile(program, **WAYS[way])(*model.inputs.values())
    wrong = []
    for got, y in zip(results, model.outputs.values(), strict=True):
        assert (got.dtype, got.shape) == (y.array.dtype, y.array.shape), y.story
        pairs = enumerate(zip(numbers(got).flat, numbers(y.array).flat, strict=True))
        wrong += [f"{y.story}[{at}] is {a}, not {b}" for at, (a, b) in pairs if repr(a) != repr(b)][:1]
    assert not wrong, "\n".join(wrong)
