"""Whole models as ONNX Runtime's tools write them: on the reference, in C and under `check`."""

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import numpy_helper

import codegen
import refimpl
from tests.refimpl.onnx.models import model, onnx_runtime

WIDTH, WORDS, LAYERS = 64, 50, 2


def decoder(accuracy_level=0, scale=0.25):
    """A Llama of four heads in two groups, in the form that onnxruntime-genai's builder gives one."""
    random, weights, ms = np.random.default_rng(0), {}, "com.microsoft."

    def quantised(name, rows, columns):
        weights[f"{name}_q"] = random.integers(0, 256, (rows, columns // 32, 16), "uint8")
        weights[f"{name}_s"] = random.uniform(0.1, 0.3, (rows, columns // 32)).astype("f4") / columns**0.5
        return f"{name}_q, {name}_s"

    def product(name, x, k, n):
        settings = f"K = {k}, N = {n}, block_size = 32, accuracy_level = {accuracy_level}"
        return f"{name} = {ms}MatMulNBits <{settings}> ({x}, {quantised(name, n, k)})"

    angles = np.arange(16)[:, None] * 1e4 ** -(np.arange(8) / 8)
    weights |= {"cos": np.cos(angles).astype("f4"), "sin": np.sin(angles).astype("f4")}
    weights |= {"gain": np.ones(WIDTH, "f4"), "axis": np.int64([1]), "one": np.int64(1)}
    weights |= {
        "table": random.integers(0, 256, (WORDS, WIDTH // 2), "uint8"),
        "steps": np.ones((WORDS, 2), "f4"),
    }
    lines = [
        "ones = ReduceSum (mask, axis)  last = Sub (ones, one)  lengths = Cast <to = 6> (last)",
        "shape = Shape (mask)  columns = Gather (shape, one)  total = Cast <to = 6> (columns)",
        f"sum0 = {ms}GatherBlockQuantized <block_size = 32> (table, ids, steps)",
        "x0 = SimplifiedLayerNormalization (sum0, gain)",
    ]
    heads = f"num_heads = 4, kv_num_heads = 2, do_rotary = 1, scale = {scale}"
    norm = f"{ms}SkipSimplifiedLayerNormalization <epsilon = 1e-5>"
    for n in range(LAYERS):
        attention = (
            f'{ms}GroupQueryAttention <{heads}> (qkv{n}, "", "", k{n}, v{n}, lengths, total, cos, sin)'
        )
        lines += [
            product(f"qkv{n}", f"x{n}", WIDTH, 2 * WIDTH),
            f"mixed{n}, keys{n}, values{n} = {attention}",
            product(f"out{n}", f"mixed{n}", WIDTH, WIDTH),
            f'y{n}, "", "", middle{n} = {norm} (sum{n}, out{n}, gain)',
            product(f"up{n}", f"y{n}", WIDTH, 96),
            f"gated{n} = {ms}QuickGelu <alpha = 1.0> (up{n})",
            product(f"down{n}", f"gated{n}", 96, WIDTH),
            f'x{n + 1}, "", "", sum{n + 1} = {norm} (middle{n}, down{n}, gain)',
        ]
    lines.append(product("logits", f"x{LAYERS}", WIDTH, WORDS))
    pasts = ", ".join(f"float[batch, 2, past, 16] {kind}{n}" for n in range(LAYERS) for kind in "kv")
    presents = ", ".join(f"keys{n}, values{n}" for n in range(LAYERS))
    given = f'int64[batch, new] ids, int64[batch, "past + new"] mask, {pasts}'
    proto = model(f"({given}) => (logits, {presents}) {{ {' '.join(lines)} }}")
    proto.opset_import.add(domain="com.microsoft", version=1)
    proto.graph.initializer.extend(
        numpy_helper.from_array(np.asarray(x), name) for name, x in weights.items()
    )
    return proto


def assert_agree(proto, program, inputs, tolerance):
    expected = onnx_runtime(proto, inputs)
    compiled = codegen.compile(program, threads=1)(*(inputs[x.name] for x in program.inputs))
    for got in (refimpl.evaluate(program, inputs).values(), compiled if len(expected) > 1 else [compiled]):
        for ours, theirs in zip(got, expected, strict=True):
            np.testing.assert_allclose(ours, theirs, atol=tolerance, strict=True)


STEPS = [
    pytest.param({"batch": 2, "past": 5, "new": 1}, marks=pytest.mark.thorough, id="a token"),
    pytest.param({"batch": 2, "past": 0, "new": 5}, marks=pytest.mark.slow, id="a prompt"),
    pytest.param({"batch": 1, "past": 3, "new": 4}, marks=pytest.mark.slow, id="a later prompt"),
]


@pytest.mark.parametrize("dims", STEPS)
def test_a_decoder(dims):
    proto, random = decoder(), np.random.default_rng(0)
    program = refimpl.load(proto, dims=dims)
    inputs = {x.name: random.standard_normal(x.shape).astype(x.dtype) for x in program.inputs}
    inputs |= {"ids": random.integers(0, WORDS, inputs["ids"].shape), "mask": np.ones_like(inputs["mask"])}
    inputs["mask"][1:, -2:] = 0
    assert_agree(proto, program, inputs, 1e-4)
    report = refimpl.check("onnxruntime", program, explain=False)
    assert report.verdict == "pass", report


@pytest.mark.slow
def test_a_decoder_that_rounds_its_activations_is_judged_node_by_node():
    program = refimpl.load(decoder(4), dims={"batch": 1, "past": 3, "new": 4})
    report = refimpl.check("onnxruntime", program, explain=False)
    assert report.verdict == "pass", report
    report = refimpl.check("onnxruntime", program, candidate=decoder(4, scale=0.251))
    assert (report.verdict, report.culprit.output) == ("wrong", "mixed0")


def _saved_at_the_extended_level(path, folder):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath = str(folder / "extended.onnx")
    onnxruntime.InferenceSession(path, options)
    return onnx.load(options.optimized_model_filepath)


def _fused_for_transformers(path, folder):
    from onnxruntime.transformers import optimizer

    return optimizer.optimize_model(path, "bert", num_heads=12, hidden_size=384).model


def _in_4_bits(path, folder):
    from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

    quantizer = MatMulNBitsQuantizer(onnx.load(path), block_size=32, is_symmetric=True)
    quantizer.process()
    return quantizer.model.model


@pytest.mark.slow
@pytest.mark.parametrize(
    ("tool", "op"),
    [
        (_saved_at_the_extended_level, "BiasGelu"),
        (_fused_for_transformers, "Attention"),
        (_in_4_bits, "MatMulNBits"),
    ],
)
def test_minilm(tool, op, tmp_path):
    from huggingface_hub import hf_hub_download

    proto = tool(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"), tmp_path)
    assert op in {node.op_type for node in proto.graph.node}
    ids = np.int64([[101, 7592, 2088, 102, 0]])
    inputs = {"input_ids": ids, "attention_mask": np.sign(ids), "token_type_ids": 0 * ids}
    program = refimpl.load(proto, inputs=inputs)
    assert_agree(proto, program, inputs, 1e-4)
    report = refimpl.check("onnxruntime", program, explain=False)
    assert report.verdict == "pass", report
