"""Which layer went wrong, and candidates."""

import json

import numpy as np
import onnx
import pytest

import refimpl
from refimpl import ops
from refimpl.ops.evaluation import evaluate_node, interpret
from refimpl.oracle import tracing
from refimpl.oracle.profiles import as_profile
from tests.refimpl.oracle.kernels import f32, program, tf32

WEIGHTS = np.random.default_rng(1).standard_normal((5, 32, 32), f32) / 6


def network(weights=WEIGHTS):
    def build(y):
        for at, weight in enumerate(weights):
            product = ops.matmul(y, weight, name=f"product{at}")
            y = ops.tanh(ops.add(product, 0.5, name=f"biased{at}"), name=f"layer{at}")
        return y

    return program(build, (8, 32))


class Faulty:
    """The reference, but it spoils one value. It does so only if none of `hidden` is an output."""

    def __init__(self, name, spoil=tf32, hidden=()):
        self.name, self.spoil, self.hidden = name, spoil, set(hidden)

    def prepare(self, program):
        active = self.hidden.isdisjoint(value.name for value in program.outputs)

        def apply(node, operands):
            (y,) = evaluate_node(node, operands)
            return [self.spoil(y) if active and node.outputs[0].name == self.name else y]

        return lambda x: tuple(interpret(program, {"a": x}, np.asarray, apply).values())


@pytest.mark.parametrize("name", ["product0", "biased2", "layer3", "y"])
def test_the_first_wrong_node_is_named(name):
    report = refimpl.check(Faulty(name), network())
    assert (report.verdict, report.culprit.output, report.culprit.fused) == ("wrong", name, False)
    assert "first wrong node" in str(report)
    assert json.loads(report.to_json())["culprit"]["output"] == name


@pytest.mark.parametrize(
    "span", [["product0", "biased0"], ["product2", "biased2", "layer2"], ["layer3", "product4"]]
)
def test_a_fault_that_needs_a_fusion_is_traced_to_its_span(span):
    culprit = refimpl.check(Faulty(span[-1], hidden=span[:-1]), network()).culprit
    assert culprit.fused
    assert len(culprit.nodes) == len(span)
    assert all(node.startswith(name) for name, node in zip(span, culprit.nodes, strict=True))


def test_a_deep_program_is_judged_node_by_node_too():
    slight = Faulty("biased1", lambda y: np.nextafter(y, f32(9)))
    assert refimpl.check(slight, network(), by_node=False).ok
    assert refimpl.check(slight, network()).culprit.output == "biased1"
    assert "node by node" in str(refimpl.assert_matches(Faulty("none"), network()))


@pytest.mark.parametrize(
    ("dtype", "fill"), [("float32", -np.inf), ("float32", np.finfo(f32).min), ("float16", -np.inf)]
)
def test_a_softmax_is_judged_by_itself_after_a_mask_is_added(dtype, fill):
    mask = np.where(np.arange(32) < 20, 0, fill).astype(dtype)
    a = refimpl.placeholder("a", (8, 32), dtype)
    subject = refimpl.Program("f", [a], {"y": ops.softmax(ops.add(a, mask, name="scores"))})
    known = {"a": np.random.default_rng(0).normal(size=(8, 32)).astype(dtype)}
    known["scores"] = known["a"] + mask
    right, profile = ops.softmax(known["scores"]), as_profile("default")
    assert tracing.by_node(subject, {**known, "y": right}, profile) == (None, True)
    assert tracing.by_node(subject, {**known, "y": right * 1.1}, profile)[0].output == "y"


def test_a_candidate_is_run_unread_and_traced_by_its_names(tmp_path):
    pytest.importorskip("onnxruntime", reason="onnxruntime is not installed")
    changed = WEIGHTS.copy()
    changed[3] = tf32(changed[3])
    refimpl.save(network(changed), path := tmp_path / "changed.onnx")
    assert refimpl.check("onnxruntime", network(), candidate=path).culprit.output == "product3"
    refimpl.save(network(), text := tmp_path / "same.onnxtxt")
    refimpl.assert_matches("onnxruntime", network(), candidate=text)

    import onnxruntime

    options = onnxruntime.SessionOptions()  # it saves its own fused ops
    options.optimized_model_filepath, options.log_severity_level = str(tmp_path / "optimised.onnx"), 4
    dense = program(lambda x: ops.relu(x @ WEIGHTS[0] + WEIGHTS[1, 0]), (8, 32))
    onnxruntime.InferenceSession(refimpl.to_onnx(dense).SerializeToString(), options)
    optimised = onnx.load(tmp_path / "optimised.onnx")
    last = optimised.graph.node[-1]  # an op follows that copies, and that the importer does not know
    optimised.graph.node.add(op_type="SampleOp", domain="com.microsoft", input=["dense"], output=last.output)
    last.output[0] = "dense"
    onnx.save(optimised, tmp_path / "optimised.onnx")
    with pytest.raises(refimpl.Unsupported):
        refimpl.load(tmp_path / "optimised.onnx")
    refimpl.assert_matches("onnxruntime", dense, candidate=tmp_path / "optimised.onnx")


def test_a_candidate_needs_a_file_and_a_backend(tmp_path):
    with pytest.raises(refimpl.Error, match="not a file"):
        refimpl.check("reference", network(), candidate=tmp_path / "none.onnx")
    with pytest.raises(refimpl.Error, match="a function on arrays cannot"):
        refimpl.check(np.tanh, network(), candidate=refimpl.to_onnx(network()))
