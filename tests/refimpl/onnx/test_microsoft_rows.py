"""ONNX Runtime's own ops: against it and under the oracle. A form that its CPU lacks is held to another."""

import dataclasses

import numpy as np
import pytest

import refimpl
from refimpl.onnx.extensions import EXTENSIONS
from refimpl.oracle.backends.runtimes import OnnxRuntime
from tests.refimpl.onnx import microsoft_cases as cases
from tests.refimpl.onnx.microsoft_cases import CASES, Fixed, caches, f, grouped, ints, n_bits, node, w
from tests.refimpl.onnx.models import assert_close, onnx_runtime

WITHOUT_A_CPU_KERNEL = {
    "BiasAdd",
    "BiasSplitGelu",
    "GemmFastGelu",
    "GroupNorm",
    "NhwcConv",
    "QLinearReduceMean",
}
QUICKLY_CHECKED = ["Attention-5", "GroupQueryAttention-3", "MatMulNBits-15", "QLinearAdd-0"]
TOO_NOISY = ["DynamicQuantizeLSTM-1"]  # each step quantises the last one's doubt, and the op shows no step


@pytest.fixture(autouse=True)
def _seeded(monkeypatch):
    monkeypatch.setattr(cases, "random", np.random.default_rng(1))


def ours(case):
    return list(refimpl.evaluate(refimpl.load(case.model), case.inputs).values())


def theirs(case):
    return onnx_runtime(case.model, case.inputs)


def changed(case, operands=(), **attributes):
    given = dict(enumerate(case.operands)) | dict(operands)
    listed = tuple(given.get(at) for at in range(max(given) + 1))
    return dataclasses.replace(case, operands=listed, attributes=case.attributes | attributes)


def test_every_op_has_a_case():
    ops = {op for domain, op in EXTENSIONS if domain in ("", "com.microsoft")}
    assert ops == {case.op for case in CASES.values()} | WITHOUT_A_CPU_KERNEL


@pytest.mark.parametrize("name", CASES)
def test_it_agrees_with_onnx_runtime(name):
    case = CASES[name]
    got, expected = ours(case), theirs(case)
    if case.op == "MatMulNBits":  # its sums are long, and at level 4 it rounds the input to bytes
        share = 2e-2 if case.attributes.get("accuracy_level") == 4 or got[0].itemsize == 2 else 1e-5
        np.testing.assert_allclose(got[0], expected[0], atol=share * abs(expected[0]).max(), strict=True)
    else:
        assert_close(got, expected)


def _marks(name):
    first = name.endswith("-0") and "LSTM" not in name  # which takes seconds
    return [] if name in QUICKLY_CHECKED else [pytest.mark.thorough if first else pytest.mark.slow]


@pytest.mark.parametrize("name", [pytest.param(name, marks=_marks(name)) for name in CASES])
def test_check_passes_onnx_runtime(name):
    report = refimpl.check("onnxruntime", refimpl.load(CASES[name].model), explain=False)
    assert report.verdict == ("inconclusive" if name in TOO_NOISY else "pass"), report


def test_an_accuracy_level_is_allowed_only_where_the_model_sets_it():
    exact = n_bits(96, 4, 32)
    rounding = changed(exact, accuracy_level=4).model
    report = refimpl.check(OnnxRuntime(), refimpl.load(exact.model), candidate=rounding, explain=False)
    assert report.verdict == "wrong"


def test_a_fault_is_traced_to_its_node():
    def block(**settings):
        model = node("Attention", f(1, 4, 8), *weights, num_heads=2, outputs="a", **settings).model
        norm = node("SkipLayerNormalization", *[f(8)] * 3, outputs="y").model.graph.node[0]
        norm.input[:] = "a", "x0", "gamma"
        model.graph.node.append(norm)
        model.graph.initializer.append(cases.numpy_helper.from_array(np.ones(8, "float32"), "gamma"))
        model.graph.output[0].name = "y"
        return model

    weights = w(8, 24), w(24)
    report = refimpl.check(OnnxRuntime(), refimpl.load(block()), candidate=block(scale=0.51))
    assert (report.verdict, report.culprit.output) == ("wrong", "a")


def test_the_ops_that_have_no_cpu_kernel():
    x, bias, skip, weights = f(2, 3, 8), f(8), f(2, 3, 8), f(8, 8)
    assert_close(ours(node("BiasAdd", x, bias, skip)), [x + bias + skip])
    gate = theirs(node("Gelu", (x + bias)[..., 4:].copy()))[0]
    assert_close(ours(node("BiasSplitGelu", x, bias)), [(x + bias)[..., :4] * gate])
    assert_close(ours(node("GemmFastGelu", x, weights, bias)), theirs(node("FastGelu", x @ weights, bias)))

    pool = CASES["QLinearGlobalAveragePool-0"]
    assert_close(ours(node("QLinearReduceMean", *pool.operands, axes=[2, 3], keepdims=1)), theirs(pool))

    pixels, kernel = f(2, 4, 5, 8), f(3, 2, 2, 8)
    first = [each.transpose(0, 3, 1, 2).copy() for each in (pixels, kernel)]
    (y,) = theirs(node("FusedConv", *first, strides=[1, 2]))
    assert_close(ours(node("NhwcConv", pixels, kernel, strides=[1, 2])), [y.transpose(0, 2, 3, 1)])
    groups = pixels.reshape(2, 20, 2, 4)
    y = (groups - groups.mean((1, 3), keepdims=True)) / np.sqrt(groups.var((1, 3), keepdims=True) + 1e-5)
    y = y.reshape(pixels.shape) * bias + x[0, 0]
    assert_close(
        ours(node("GroupNorm", pixels, bias, x[0, 0], groups=2, activation=1)), [y / (1 + np.exp(-y))]
    )


def test_packed_heads_are_those_of_separate_operands():
    packed, bias = f(2, 3, 2, 3, 4), f(24)
    q, k, v = (packed[:, :, :, at].reshape(2, 3, 8) for at in range(3))
    expected = theirs(node("MultiHeadAttention", q, k, v, bias, num_heads=2))
    assert_close(ours(node("MultiHeadAttention", packed, None, None, bias, num_heads=2)), expected)
    assert_close(ours(node("MultiHeadAttention", q, packed[:, :, :, 1:], None, bias, num_heads=2)), expected)


def test_a_shared_buffer_is_a_past_with_room_to_spare():
    past, settings = f(2, 2, 2, 3, 4), {"num_heads": 2, "unidirectional": 1}
    buffer = np.concatenate([past, np.full((2, 2, 2, 4, 4), np.nan, "float32")], 3)
    case = node("Attention", f(2, 2, 6), w(6, 24), w(24), None, past, outputs="yp", **settings)
    y, present = ours(changed(case, {4: buffer, 6: ints(3)}, past_present_share_buffer=1))
    assert_close([y, present[:, :, :, :5]], theirs(case))
    assert np.isnan(present[:, :, :, 5:]).all()

    new = (f(2, 2, 8) for _ in "qkv")
    case = node("MultiHeadAttention", *new, None, None, None, *past, outputs="ykv", **settings)
    y, *present = ours(changed(case, {6: buffer[0], 7: buffer[1], 8: ints(3)}))
    assert_close([y, *(each[:, :, :5] for each in present)], theirs(case))


def test_a_square_mask_is_read_at_the_latest_rows():
    square = cases.whole(0, 1, 2, 1, 7, 7) | np.eye(7, dtype="int32")
    case = node("Attention", f(2, 2, 6), w(6, 24), w(24), square, f(2, 2, 2, 3, 4), num_heads=2, outputs="yp")
    assert_close(ours(case), theirs(changed(case, {3: square[:, 0, 3:5, :5]})))


@pytest.mark.parametrize("size", [0, 4])
def test_attention_rotates_as_the_op_for_that_does(size):
    x, weights, bias, past = f(2, 3, 6), w(6, 48), w(48), f(2, 2, 2, 2, 8)
    q, k, v = (each.copy() for each in np.split(x @ weights.array + bias.array, 3, -1))
    angles = np.arange(5)[:, None] * 1e4 ** -(np.arange(0, size or 8, 2) / (size or 8))
    rest = np.int64([2]), np.cos(angles).astype("f4"), np.sin(angles).astype("f4")
    settings = {"num_heads": 2, "rotary_embedding_dim": size}
    q, k = (theirs(node("RotaryEmbedding", each, *rest, **settings))[0] for each in (q, k))
    y, *present = theirs(node("MultiHeadAttention", q, k, v, *[None] * 3, *past, num_heads=2, outputs="ykv"))
    case = node("Attention", x, weights, bias, None, past, do_rotary=1, outputs="yp", **settings)
    assert_close(ours(case), [y, np.stack(present)])


def test_grouped_attention_normalises_heads_before_it_rotates_them():
    plain, weights = grouped(2, 1, 4, (5, 3), 5, more=caches(9, 8), do_rotary=1), (f(16), f(16))
    normal = {
        at: theirs(node("SimplifiedLayerNormalization", x.reshape(-1, 16), gain, epsilon=0.1))[0].reshape(
            x.shape
        )
        for at, (x, gain) in enumerate(zip(plain.operands, weights, strict=False))
    }
    fused = changed(plain, {14: weights[0], 15: weights[1]}, qk_norm_epsilon=0.1)
    assert_close(ours(fused), theirs(changed(plain, normal)))


def test_a_padded_chunk_counts_only_its_own_rows():
    chunk = changed(grouped(2, 3, 8, (5, 4), 8, more=caches(9, 8), do_rotary=1), {16: ints(2, 3)})
    (y, *present), (expected, *kept) = ours(chunk), theirs(chunk)
    for row, (count, end) in enumerate([(2, 5), (3, 4)]):
        assert_close([y[row, :count]], [expected[row, :count]])
        assert_close([x[row, :, :end] for x in present], [x[row, :, :end] for x in kept])


def test_packed_zero_points_follow_g_idx():
    """ONNX Runtime 1.32 drops them, so it is given the same numbers as floats."""
    case = n_bits(64, 4, 16, "packed", more=(Fixed(np.arange(64, dtype="int32") % 4),))
    packed = case.operands[3].array
    unpacked = np.stack([packed & 15, packed >> 4], -1).reshape(5, 4).astype("float32")
    assert_close(ours(case), theirs(changed(case, {3: Fixed(unpacked)})))


def test_weights_stay_narrow():
    for bits in (2, 4, 8):
        program = refimpl.load(n_bits(256, bits, 32).model)
        assert max(program.constants, key=lambda x: x.size).dtype.name == f"uint{bits}"


@pytest.mark.parametrize("name", ["GroupQueryAttention-7", "MatMulNBits-7", "EmbedLayerNormalization-0"])
def test_a_saved_program_keeps_its_nodes_and_allowances(name):
    program = refimpl.load(CASES[name].model)
    again = refimpl.load(refimpl.to_onnx(program))
    assert repr(again) == repr(program)
    assert all(
        set(a.allowances) <= set(b.allowances) for a, b in zip(program.nodes, again.nodes, strict=True)
    )


@pytest.mark.parametrize(
    "name", ["Attention-3", "GroupQueryAttention-3", "MatMulNBits-15", "RotaryEmbedding-0"]
)
def test_an_empty_batch(name):
    case = CASES[name]
    empty = changed(case, {at: x[:0] for at, x in enumerate(case.operands) if np.shape(x)[:1] == (2,)})
    assert ours(empty)[0].shape == (0, *ours(case)[0].shape[1:])


@pytest.mark.parametrize("lengths", [(6, 3), (0, 3)])
def test_a_length_that_the_cache_cannot_hold_is_an_error(lengths):
    with pytest.raises(refimpl.Error, match="out of range"):
        ours(grouped(2, 1, 4, lengths, 5))


def test_a_total_length_that_is_an_input_is_pinned():
    case = changed(grouped(2, 1, 4, (5, 3), 5), {6: ints(5)})
    with pytest.raises(refimpl.Error, match="depends on the value of input 'x6'"):
        refimpl.load(case.model)
    program = refimpl.load(case.model, inputs=case.inputs)
    assert_close(refimpl.evaluate(program, case.inputs).values(), theirs(case))


@pytest.mark.parametrize(
    ("name", "operands", "attributes", "kind", "message"),
    [
        ("Gelu-0", {}, {"fast": 1}, refimpl.Unsupported, "com.microsoft.Gelu: its attribute 'fast' is not"),
        ("Gelu-0", {1: ints(1)}, {}, refimpl.Unsupported, "its input number 2 is not supported"),
        ("MatMulNBits-0", {}, {"weight_prepacked": 1}, refimpl.Unsupported, "'weight_prepacked' is sup"),
        ("MatMulNBits-0", {}, {"bits": 3}, refimpl.Unsupported, "'bits' is supported as 2, 4 or 8, not 3"),
        ("GroupQueryAttention-0", {}, {"k_quant_type": "PER_TENSOR"}, refimpl.Unsupported, "k_quant_type"),
        ("FusedGemm-0", {}, {"activation": "Wavy"}, refimpl.Unsupported, "activation 'Wavy'"),
        ("MatMulNBits-0", {}, {"K": None}, refimpl.Error, "attribute 'K' is required"),
        ("MatMulNBits-0", {}, {"K": 80.0}, refimpl.Error, "'K' must have the type INT, not FLOAT"),
        ("MatMulNBits-0", {}, {"N": 6}, refimpl.Error, r"weights needs shape \[6, 20\]"),
        ("MatMulNBits-0", {}, {"block_size": 0}, refimpl.Error, "block_size must be a power of 2"),
        ("MatMulNBits-0", {2: None}, {}, refimpl.Error, "input 'scales' is required"),
        ("Attention-0", {}, {"num_heads": 3}, refimpl.Error, "3 heads"),
        ("Attention-0", {}, {"num_heads": 0}, refimpl.Error, "number of heads"),
        ("Attention-0", {3: ints(1, 2, 3)}, {}, refimpl.Error, r"mask needs shape \[2\] or \[4\] or \[8\]"),
        ("GroupQueryAttention-0", {}, {"do_rotary": 1}, refimpl.Error, "needs the inputs cos_cache"),
        ("QLinearConcat-0", {8: ints(1)}, {}, refimpl.Error, "a scale and a zero point"),
    ],
)
def test_what_cannot_be_read_is_named(name, operands, attributes, kind, message):
    with pytest.raises(refimpl.Error, match=message) as caught:
        refimpl.load(changed(CASES[name], operands, **attributes).model)
    assert caught.type is kind


@pytest.mark.slow
@pytest.mark.parametrize("name", [name for name in CASES if name.endswith(("-0", "-3", "-7"))])
def test_a_damaged_node_gets_an_error_of_ours(name):
    case = CASES[name]
    others = [None, np.float32(1), f(0), f(3, 1), f(1, 1, 1, 1, 1), ints(1), ints([1]), np.bool_([True])]
    damaged = [changed(case, {at: x}) for at in range(len(case.operands)) for x in others]
    numbers = [key for key, setting in case.attributes.items() if isinstance(setting, int)]
    damaged += [changed(case, **{key: n}) for key in numbers for n in (-7, 0, 2**40)]
    refused = 0
    for each in damaged:
        try:
            refimpl.load(each.model)
        except refimpl.Error:
            refused += 1
    assert refused
