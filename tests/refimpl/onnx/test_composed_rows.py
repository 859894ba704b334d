"""The rows that compose several ops, on the attributes that ONNX's own cases leave out."""

import itertools

import numpy as np
import pytest
from onnx import helper, numpy_helper
from onnx.reference import ReferenceEvaluator

import refimpl
from tests.refimpl.onnx.models import assert_close, onnx_runtime

RANDOM = np.random.default_rng(0)


@pytest.fixture(autouse=True)
def _same_numbers_in_any_order():
    RANDOM.bit_generator.state = np.random.default_rng(0).bit_generator.state


def floats(*shape):
    return RANDOM.standard_normal(shape).astype("f4")


def codes(dtype, *shape):
    return RANDOM.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype, endpoint=True)


def scales(*shape):
    return np.asarray(RANDOM.uniform(0.01, 0.05, shape), "f4")


def single(op_type, operands, opset=22, outputs=1, **attrs):
    """A model of one node, and its inputs. An operand of None is left out."""
    names = ["" if each is None else f"x{at}" for at, each in enumerate(operands)]
    inputs = {name: np.asarray(each) for name, each in zip(names, operands, strict=True) if name}
    node = helper.make_node(op_type, names, [f"y{at}" for at in range(outputs)], **attrs)
    infos = [
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
        for name, x in inputs.items()
    ]
    graph = helper.make_graph([node], "g", infos, list(map(helper.make_empty_tensor_value_info, node.output)))
    return helper.make_model(graph, ir_version=10, opset_imports=[helper.make_opsetid("", opset)]), inputs


def ours(proto, inputs):
    return list(refimpl.evaluate(refimpl.load(proto, inputs=inputs), inputs).values())


def agree(*args, **attrs):
    case = single(*args, **attrs)
    assert_close(ours(*case), onnx_runtime(*case))


def recurrent_operands(op_type, ways):
    size = {"RNN": 1, "GRU": 3, "LSTM": 4}[op_type] * 4
    shapes = [(ways, size, 2), (ways, size, 4), (ways, 2 * size)]
    operands = [
        floats(5, 3, 2),
        *(floats(*shape) / 2 for shape in shapes),
        np.int32([5, 1, 3]),
        floats(ways, 3, 4),
    ]
    return operands + [floats(ways, 3, 4), floats(ways, 12)] * (op_type == "LSTM")


@pytest.mark.parametrize("direction", ["forward", "reverse", "bidirectional"])
@pytest.mark.parametrize(
    ("op_type", "attrs"),
    [
        ("RNN", {"clip": 0.75}),
        ("GRU", {"clip": 0.75}),
        ("GRU", {"linear_before_reset": 1}),
        ("LSTM", {"clip": 0.75}),
        ("LSTM", {"input_forget": 1}),
    ],
)
def test_recurrent_layers_with_every_input(op_type, attrs, direction):
    operands = recurrent_operands(op_type, 1 + (direction == "bidirectional"))
    agree(op_type, operands, 14, 2 + (op_type == "LSTM"), hidden_size=4, direction=direction, **attrs)


def test_recurrent_activations_take_their_factors_in_order():
    names = ["HardSigmoid", "Elu", "Softsign", "Sigmoid", "LeakyRelu", "ScaledTanh"]
    factors = {"activation_alpha": [0.3, 0.5, 0.1, 1.5], "activation_beta": [0.4, 0.7]}
    operands = recurrent_operands("LSTM", 2)
    agree("LSTM", operands, 7, 3, hidden_size=4, direction="bidirectional", activations=names, **factors)


def test_an_empty_sequence_keeps_its_state():
    _, w, r, *_, hidden = recurrent_operands("GRU", 1)
    y, last = ours(*single("GRU", [floats(0, 3, 2), w, r, None, None, hidden], outputs=2))
    assert y.shape == (0, 1, 3, 4) and np.array_equal(last, hidden)


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int16"])
@pytest.mark.parametrize(
    ("shape", "attrs"), [((), {}), ((7,), {}), ((3,), {"axis": -3}), ((3, 3, 5), {"block_size": 3})]
)
def test_quantising_and_back(dtype, shape, attrs):
    agree("QuantizeLinear", [3 * floats(3, 7, 5), scales(*shape), codes(dtype, *shape)], 21, **attrs)
    agree("DequantizeLinear", [codes(dtype, 3, 7, 5), scales(*shape), codes(dtype, *shape)], 21, **attrs)


def test_quantising_rounds_ties_to_even_before_the_zero_point():
    x = np.float32([0.5, 1.5, 2.5, -0.5, np.inf, -np.inf])
    assert ours(*single("QuantizeLinear", [x, np.float32(1), np.int8(1)]))[0].tolist() == [
        1,
        3,
        3,
        1,
        127,
        -128,
    ]


@pytest.mark.parametrize("channels", [2, 32])  # with sums that do and that do not fit float32
def test_integer_convolutions(channels):
    x, w = codes("uint8", 2, 2 * channels, 6, 7), codes("uint8", 4, channels, 3, 3)
    attrs = {"group": 2, "pads": [1, 0, 2, 1], "strides": [2, 1], "dilations": [1, 2]}
    agree("ConvInteger", [x | 240, w | 240, np.uint8(3), np.uint8(1)], **attrs)
    zero, bias = np.full(4, 128, "uint8"), codes("int16", 4).astype("i4")
    agree("QLinearConv", [x, scales(), zero[0], w, scales(4), zero, np.float32(1.5), zero[0], bias], **attrs)


def test_integer_products_by_row_and_column():
    a, b, a_zero, b_zero = codes("uint8", 3, 9), codes("int8", 9, 3), codes("uint8", 3), codes("int8", 3)
    expected = (a.astype("i4") - a_zero[:, None]) @ (b.astype("i4") - b_zero)
    assert_close(ours(*single("MatMulInteger", [a, b, a_zero, b_zero])), [expected])
    # Without VNNI, ONNX Runtime saturates a pair of uint8 by int8 products at 16 bits. Seven bits fit.
    b //= 2
    agree("QLinearMatMul", [a, scales(), a_zero[0], b, scales(3), b_zero, np.float32(0.3), np.uint8(100)], 10)


def with_weights(op_type, operands, given, **attrs):
    """A program of one node, whose operands are constants but for the first few."""
    proto, inputs = single(op_type, operands, **attrs)
    for name in list(inputs)[given:]:
        proto.graph.initializer.append(numpy_helper.from_array(inputs.pop(name), name))
    del proto.graph.input[given:]
    program = refimpl.load(proto)
    return program, *refimpl.evaluate(program, inputs).values()


def test_quantised_weights_are_decoded_at_load():
    w, scale, zero = codes("int8", 3, 5), scales(5), codes("int8", 5)
    program, y = with_weights("DequantizeLinear", [w, scale, zero], 0)
    assert {node.op for node in program.nodes} <= {"identity"}
    assert np.array_equal(y, (w.astype("f4") - zero) * scale)


@pytest.mark.parametrize("terms", [257, 259])
def test_products_with_constant_integers_stay_integers(terms):
    a, b = np.full((2, terms), 255, "uint8"), np.full((terms, 3), -128, "int8")
    program, y = with_weights("MatMulInteger", [a, b, np.uint8(0), np.int8(127)], 1)
    assert [node.outputs[0].dtype.name for node in program.nodes if node.op == "matmul"] == ["int32"]
    assert y.tolist() == [[-255 * 255 * terms] * 3] * 2
    _, y = with_weights("ConvInteger", [a[..., None], b.T[..., None], np.uint8(0), np.int8(127)], 1)
    assert y[..., 0].tolist() == [[-255 * 255 * terms] * 3] * 2


@pytest.mark.parametrize("code", [{"bits": 1}, {"bits": 7}, {"radix": 3, "group_size": 39}])
@pytest.mark.parametrize("output_type", [2, 12])
def test_packing_and_back(code, output_type):
    x = codes("uint8", 2, 45, 3) % code.get("radix", 2 ** code.get("bits", 0))
    proto, inputs = single("Pack", [x], 29, axis=1, output_type=output_type, **code)
    packed = ours(proto, inputs)
    assert_close(packed, ReferenceEvaluator(proto).run(None, inputs))
    assert_close(ours(*single("Unpack", [*packed, np.int64(45)], 29, axis=1, **code)), [x])


@pytest.mark.parametrize("counts_padding", [0, 1])
def test_a_window_that_overhangs_its_whole_input_is_cut_to_size(counts_padding):
    x, window = floats(1, 2, 4, 3), {"kernel_shape": [1280] * 2, "strides": [1280] * 2, "pads": [1, 0, 0, 2]}
    proto, inputs = single("AveragePool", [x], ceil_mode=1, count_include_pad=counts_padding, **window)
    assert refimpl.load(proto).nodes[0].attrs["kernel"] == (5, 5)
    assert_close(ours(proto, inputs), [x.sum((2, 3), keepdims=True) / (25 if counts_padding else 12)])
    agree("MaxPool", [x], outputs=2, ceil_mode=1, **window)


def test_norms():
    x = floats(2, 6, 3, 5)
    agree("LRN", [x], size=5, alpha=0.5, beta=0.6, bias=1.5)
    agree("InstanceNormalization", [x[..., 0], floats(6), floats(6)], 7, epsilon=0.25)
    agree("GroupNormalization", [x, floats(6), floats(6)], 21, num_groups=2)
    agree("RMSNormalization", [x, floats(3, 1)], 23, axis=2, epsilon=0.25)
    agree("MeanVarianceNormalization", [x], 13, axes=[1, 3])
    for p in (1, 2):
        agree("LpNormalization", [x * (x > 1)], 7, axis=2, p=p)


def test_group_norm_scales_whole_groups_before_opset_21():
    x, scale, bias = floats(2, 6, 5), floats(2), floats(2)
    newer = single("GroupNormalization", [x, scale.repeat(3), bias.repeat(3)], 21, num_groups=2)
    assert_close(
        ours(*single("GroupNormalization", [x, scale, bias], 18, num_groups=2)), onnx_runtime(*newer)
    )


def test_an_even_lrn_window_reaches_further_up():
    (y,) = ours(*single("LRN", [np.float32([[1, 2, 3]])], size=2, alpha=2.0, beta=1.0, bias=0.0))
    assert y.tolist() == np.float32([[1 / 5, 2 / 13, 3 / 9]]).tolist()


def test_activations_and_scans():
    x = floats(3, 9)
    agree("Shrink", [x], 9, lambd=0.3, bias=0.2)
    agree("ThresholdedRelu", [x], 10, alpha=0.3)
    agree("Celu", [x], 12, alpha=0.3)
    agree("ReduceProd", [x], 11, axes=[-1])
    agree("CumSum", [x, np.int32(-1)], 11, exclusive=1, reverse=1)


def test_determinants():
    x = floats(4, 6, 6).astype("f8")
    x[0, :, 2], x[1] = 0, np.eye(6)[::-1]
    np.testing.assert_allclose(ours(*single("Det", [x]))[0], np.linalg.det(x), rtol=1e-12)
    assert ours(*single("Det", [floats(2, 0, 0)]))[0].tolist() == [1, 1]


@pytest.mark.parametrize(
    ("inverse", "onesided", "length"), [*itertools.product([0, 1], [0, 1], [1, 5, 6, 16])]
)
def test_fourier_transforms(inverse, onesided, length):
    x = floats(2, 7, 3, 1 if onesided and not inverse else 2).astype("f8")
    signal = x[..., 0] if x.shape[-1] == 1 else x[..., 0] + 1j * x[..., 1]
    y = getattr(np.fft, "i" * inverse + "r" * onesided + "fft")(signal, length, 1)
    expected = np.stack([y.real, y.imag], -1) if np.iscomplexobj(y) else y[..., None]
    (got,) = ours(*single("DFT", [x, np.int64(length), np.int64(1)], inverse=inverse, onesided=onesided))
    np.testing.assert_allclose(got, expected, atol=1e-13, strict=True)


def test_short_time_transform():
    agree("STFT", [floats(2, 41, 1), np.int64(3), floats(8)], 17)
    agree("STFT", [floats(2, 41), np.int64(3), floats(8)], 17)


@pytest.mark.parametrize(
    ("op_type", "shapes", "attrs", "message"),
    [
        ("RNN", [(5, 3, 2), (1, 4, 3), (1, 4, 4)], {}, r"its W needs shape \[1, 4, 2\]"),
        ("RNN", [(5, 3, 2), (1, 4, 2), (1, 4, 4)], {"activations": ["Cube"]}, "not 'cube'"),
        ("QuantizeLinear", [(2, 3), (2,)], {}, r"for axis 1 of \[2, 3\] it needs \[3\]"),
        ("Det", [(2, 3)], {}, "square"),
        ("DFT", [(1, 8, 2)], {"onesided": 1}, "from real to complex"),
        ("DFT", [(1, 4097, 1)], {}, "past the limit"),
        ("LpNormalization", [(2, 3)], {"p": 3}, "1 or 2"),
        ("Celu", [(2,)], {"alpha": -1.0}, "negative alpha"),
    ],
)
def test_refusals(op_type, shapes, attrs, message):
    with pytest.raises(refimpl.Error, match=message):
        ours(*single(op_type, [floats(*shape) for shape in shapes], **attrs))
