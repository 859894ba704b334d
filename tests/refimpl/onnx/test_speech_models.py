"""Two published text-to-speech models, whose lengths depend on their own arithmetic. They are downloaded."""

import numpy as np
import onnx
import pytest
from click.testing import CliRunner

import codegen
import refimpl
from codegen.cli import main
from refimpl.oracle.inputs import draw
from tests.refimpl.onnx.models import onnx_runtime

pytestmark = pytest.mark.slow

PIPER = "rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
KOKORO = "onnx-community/Kokoro-82M-v1.0-ONNX", "onnx/model.onnx"
INPUTS = {
    PIPER: {
        "input": np.int64([[1, 20, 0, 59, 2]]),
        "input_lengths": np.int64([5]),
        "scales": np.float32([0.667, 1, 0.8]),
    },
    KOKORO: {
        "input_ids": np.int64([[0, 50, 83, 0]]),
        "style": np.float32(0.1 * np.random.default_rng(0).standard_normal((1, 256))),
        "speed": np.float32([4]),
    },
}


def downloaded(which):
    from huggingface_hub import hf_hub_download

    return hf_hub_download(*which)


def assert_agrees(program, inputs, expected, shares):
    """On the reference and C, each output is within a share of the norm of ONNX Runtime's."""
    kernel = codegen.compile(program)
    compiled = kernel(*inputs.values())
    for results in (refimpl.evaluate(program, inputs).values(), compiled if expected[1:] else [compiled]):
        for ours, theirs, share in zip(results, expected, shares, strict=True):
            assert ours.shape == theirs.shape
            assert np.linalg.norm(ours - theirs) <= share * np.linalg.norm(theirs)
    return kernel


def test_piper_agrees_with_onnx_runtime():
    program = refimpl.load(downloaded(PIPER), inputs=INPUTS[PIPER])
    inputs = draw(program, INPUTS[PIPER])
    assert list(inputs)[:3] == list(INPUTS[PIPER]) and len(inputs) == 5
    kernel = assert_agrees(program, inputs, onnx_runtime(refimpl.model_under_test(program), inputs), [1e-4])
    with pytest.raises(refimpl.Error, match="its length depends on the inputs"):
        kernel(*(inputs | {"scales": np.float32([0.667, 2, 0.8])}).values())


def test_kokoro_agrees_with_onnx_runtime_on_both_sides_of_its_phases():
    """It takes the phase of each STFT bin, which jumps by 2π with the sign of the imaginary part.

    In the first bin that part is exactly 0, and ONNX Runtime gives about 3e-8. Its own waveform changes
    wholly if it is handed numpy's spectrum.
    The model is therefore cut there. The spectrum is an output, and what follows takes ONNX Runtime's.
    """
    model, given = onnx.load(downloaded(KOKORO)), INPUTS[KOKORO]
    (stft,) = (node for node in model.graph.node if node.op_type == "STFT")
    name = stft.output[0]
    model.graph.output.append(onnx.ValueInfoProto(name=name))
    expected = onnx_runtime(model, given)
    stft.output[0] = model.graph.output[1].name = "spectrum"
    model.graph.input.append(
        onnx.helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, expected[1].shape)
    )
    inputs = given | {name: expected[1]}
    # The spectrum is of sines of angles in the hundreds, which magnify the errors before them.
    assert_agrees(refimpl.load(model, inputs=inputs), inputs, expected, [1e-4, 1e-2])


@pytest.mark.parametrize("which", [PIPER, KOKORO], ids=["piper", "kokoro"])
def test_onnx_runtime_passes(which, tmp_path):
    np.savez(tmp_path / "inputs.npz", **INPUTS[which])
    words = ["check", downloaded(which), f"--inputs={tmp_path / 'inputs.npz'}", "--backend=onnxruntime"]
    result = CliRunner().invoke(main, [*words, f"--out={tmp_path}"], catch_exceptions=False)
    print(result.output)
    assert result.exit_code == 0, result.output
