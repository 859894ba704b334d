"""The classical machine learning ops against ONNX Runtime, and the optimisers against ONNX's evaluator."""

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper
from onnx.reference import ReferenceEvaluator

import refimpl
from tests.refimpl.onnx.models import assert_close, onnx_runtime

ML, TRAINING = "ai.onnx.ml", "ai.onnx.preview.training"


def single(op, domain, arrays, outputs=1, **attrs):
    inputs = {f"x{at}": np.asarray(x) for at, x in enumerate(arrays)}
    attrs = {k: numpy_helper.from_array(x) if isinstance(x, np.ndarray) else x for k, x in attrs.items()}
    node = helper.make_node(op, inputs, [f"y{at}" for at in range(outputs)], domain=domain, **attrs)
    infos = [
        helper.make_tensor_value_info(k, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
        for k, x in inputs.items()
    ]
    graph = helper.make_graph([node], "g", infos, [onnx.ValueInfoProto(name=name) for name in node.output])
    opsets = [helper.make_opsetid(*each) for each in (("", 21), (ML, 5), (TRAINING, 1))]
    return helper.make_model(graph, opset_imports=opsets, ir_version=10), inputs


def ours(proto, inputs):
    return list(refimpl.evaluate(refimpl.load(proto), inputs).values())


def forest(**changes):
    """Two trees, with every kind of test."""
    return {
        "n_targets": 3,
        "tree_roots": [0, 4],
        "nodes_featureids": [0, 1, 2, 1, 2, 0, 1],
        "nodes_modes": np.uint8([0, 1, 2, 3, 4, 5, 6]),
        "nodes_splits": np.float32([1, 2, 1, 0, 2, 1, 0]),
        "nodes_truenodeids": [1, 0, 3, 3, 5, 5, 7],
        "nodes_trueleafs": [0, 1, 0, 1, 0, 1, 1],
        "nodes_falsenodeids": [2, 1, 2, 4, 6, 6, 8],
        "nodes_falseleafs": [0, 1, 1, 1, 0, 1, 1],
        "nodes_missing_value_tracks_true": [1, 0, 0, 1, 0, 0, 0],
        "membership_values": np.float32([0, 3, np.nan]),
        "leaf_targetids": [0, 1, 2, 0, 1, 0, 1, 2, 0],
        "leaf_weights": np.float32([1, -2, 3, 4, 5, 6, -7, 8, 9]),
    } | changes


SAMPLES = np.random.default_rng(0).choice(np.float32([0, 1, 2, 3, np.nan]), (60, 3))
WORDS = np.random.default_rng(0).integers(0, 3, (2, 11))
GRAMS = {
    "min_gram_length": 1,
    "max_gram_length": 3,
    "max_skip_count": 2,
    "ngram_counts": [0, 2, 6],
    "pool_int64s": [0, 2, 1, 1, 2, 0, 0, 1, 2],
    "ngram_indexes": [0, 1, 2, 3, 4],
    "weights": [0.5, 2.0, 3.0, 4.0, 5.0],
}
CASES = [
    *(("TreeEnsemble", ML, [SAMPLES], forest(aggregate_function=each)) for each in range(4)),
    *(("TfIdfVectorizer", "", [WORDS], GRAMS | {"mode": each}) for each in ("TF", "IDF", "TFIDF")),
    ("TfIdfVectorizer", "", [WORDS[0, :2]], GRAMS | {"mode": "TF", "min_gram_length": 2}),
    ("ArrayFeatureExtractor", ML, [WORDS[0], [[3, 1]]], {}),
    ("Binarizer", ML, [np.float32([0.5, 0.75, -1])], {"threshold": 0.5}),
    ("Scaler", ML, [WORDS[:, :2]], {"offset": [1.0, 0.5], "scale": [2.0, -3.0]}),
]


@pytest.mark.parametrize(("op", "domain", "arrays", "attrs"), CASES)
def test_features_and_trees(op, domain, arrays, attrs):
    proto, inputs = single(op, domain, arrays, **attrs)
    assert_close(ours(proto, inputs), onnx_runtime(proto, inputs))


def test_a_tree_is_transformed_as_the_specification_numbers_it():
    """ONNX Runtime has these two the other way round."""
    plain, softmax, logistic = (
        ours(*single("TreeEnsemble", ML, [SAMPLES], **forest(post_transform=each)))[0] for each in range(3)
    )
    exp = np.exp(plain)
    assert_close([softmax, logistic], [exp / exp.sum(1, keepdims=True), exp / (1 + exp)])


def test_a_tree_with_a_cycle_is_an_error():
    proto, _ = single("TreeEnsemble", ML, [SAMPLES], **forest(nodes_truenodeids=[0, 0, 3, 3, 5, 5, 7]))
    with pytest.raises(refimpl.Error, match="form a cycle"):
        refimpl.load(proto)


@pytest.mark.parametrize("step", [0, 3])
@pytest.mark.parametrize(
    ("op", "kinds", "attrs"),
    [
        ("Adam", 4, {"norm_coefficient_post": 0.1, "epsilon": 0.01}),
        ("Adagrad", 3, {"decay_factor": 0.5}),
        ("Momentum", 3, {"alpha": 0.9, "beta": 0.5, "mode": "standard"}),
        ("Momentum", 3, {"alpha": 0.9, "beta": 0.5, "mode": "nesterov"}),
    ],
)
def test_optimisers(op, kinds, attrs, step):
    random = np.random.default_rng(step)
    tensors = [random.random(shape, np.float32) for shape in [(3,), (2, 2)] * kinds]
    arrays = [np.float32(0.1), step, *tensors]
    proto, inputs = single(op, TRAINING, arrays, 2 * kinds - 2, norm_coefficient=0.25, **attrs)
    expected = ReferenceEvaluator(proto).run(None, inputs)
    assert_close(ours(proto, inputs), [each.astype(np.float32) for each in expected])
