"""FlexAttention, DequantizePacked and BatchNormalization in training mode, against other implementations."""

import numpy as np
import onnx
import pytest
from onnx.reference import ReferenceEvaluator

import refimpl
from refimpl.onnx.rows.gguf import GGUF_FORMATS
from tests.refimpl.onnx.models import assert_close, model, onnx_runtime, small_inputs

needs_opset_29 = pytest.mark.skipif(not onnx.defs.has("DequantizePacked"), reason="onnx lacks the op")


def ours(proto, inputs):
    return list(refimpl.evaluate(refimpl.load(proto), inputs).values())


def packed(name, length, shape, more=""):
    call = f'DequantizePacked <format = "{name}", shape = {list(shape)}{more}> (x)'
    return model(f"(uint8[{length}] x) => (y) {{ y = {call} }}", 29)


@needs_opset_29
@pytest.mark.parametrize("name", GGUF_FORMATS)
def test_any_bytes_decode_as_in_onnx(name):
    elements, size, _ = GGUF_FORMATS[name]
    count = 2048 // elements
    proto = packed(name, count * size, (2, 1024))
    inputs = {"x": np.random.default_rng(0).integers(0, 256, count * size, "uint8")}
    with np.errstate(all="ignore"):
        (expected,) = ReferenceEvaluator(proto).run(None, inputs)
    (got,) = ours(proto, inputs)
    np.testing.assert_array_equal(got, expected, strict=True)
    assert np.array_equal(np.signbit(got[got == 0]), np.signbit(expected[got == 0]))


@needs_opset_29
def test_every_format_of_the_schema_is_decoded():
    rows = [line.split("|") for line in onnx.defs.get_schema("DequantizePacked").doc.splitlines()]
    listed = {row[1].strip(): (int(row[3]), int(row[4])) for row in rows if row[1:] and "gguf:" in row[1]}
    assert listed == {name: each[:2] for name, each in GGUF_FORMATS.items()}


@needs_opset_29
@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("gguf:q9", 18, [32]), "'gguf:q9' is not one of gguf:iq1_m"),
        (("gguf:q4_0", 18, [2, 16]), "multiple of gguf:q4_0's 32"),
        (("gguf:q4_0", 19, [32]), r"is uint8\[18\], but"),
        (("gguf:q4_0", 18, [32], ", output_dtype = 6"), "must be a float type"),
    ],
)
def test_a_payload_that_does_not_fit_is_refused(arguments, message):
    with pytest.raises(refimpl.Error, match=message):
        refimpl.load(packed(*arguments))


def flex(attributes):
    operands = "float[2, 4, 3, 5] q, float[2, 2, 6, 5] k, float[2, 2, 6, 7] v, float[4, 1, 6] bias"
    proto = model(f"({operands}) => (y) {{ y = ai.onnx.preview.FlexAttention <{attributes}> (q, k, v) }}", 23)
    proto.opset_import.add(domain="ai.onnx.preview", version=1)
    return proto


def test_flex_attention_inlines_modifiers_that_read_the_outer_graph():
    proto = flex(
        "scale = 0.25, score_mod = s (x) => (z) { z = Add (x, bias) }, "
        "prob_mod = p (x) => (z) { z = Mul (x, x) }"
    )
    inputs = small_inputs(refimpl.load(proto))
    q, k, v, bias = inputs.values()
    terms = np.exp(q @ k.repeat(2, 1).swapaxes(2, 3) / 4 + bias)
    assert_close(ours(proto, inputs), [(terms / terms.sum(3, keepdims=True)) ** 2 @ v.repeat(2, 1)])


def test_a_modifier_must_keep_the_shape():
    with pytest.raises(refimpl.Error, match="score_mod must keep the shape"):
        refimpl.load(flex("score_mod = s (x) => (z) { z = Transpose (x) }"))


def training(shape, opset, dtype="float"):
    channels = shape[1] if len(shape) > 1 else 1
    operands = f"{dtype}{list(shape)} x, " + ", ".join(f"{dtype}[{channels}] {name}" for name in "sbmv")
    mode, results = (", training_mode = 1", "y, rm, rv") if opset >= 14 else ("", "y, rm, rv, sm, sv")
    call = f"BatchNormalization <momentum = 0.7, epsilon = 0.01{mode}> (x, s, b, m, v)"
    return model(f"({operands}) => (y, rm, rv) {{ {results} = {call} }}", opset)


@pytest.mark.parametrize(("shape", "opset"), [((4, 3, 5), 15), ((6, 2), 14), ((2, 3, 2, 2), 9), ((5,), 15)])
def test_training_normalises_by_the_batch_and_moves_the_running_statistics(shape, opset):
    proto = training(shape, opset)
    inputs = small_inputs(refimpl.load(proto))
    assert_close(ours(proto, inputs), onnx_runtime(proto, {name: x.copy() for name, x in inputs.items()}))


@pytest.mark.thorough
def test_check_passes_training():
    report = refimpl.check("onnx.reference", refimpl.load(training((4, 3, 5), 15)), explain=False)
    assert report.verdict == "pass", report
