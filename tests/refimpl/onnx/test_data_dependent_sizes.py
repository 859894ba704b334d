"""Sizes that depend on data: taken from the examples at load, and checked at each run."""

import pickle

import numpy as np
import pytest

import codegen
import refimpl
from refimpl import Error
from tests.refimpl.onnx.models import assert_close, model, onnx_runtime, structure

f32, i64 = np.float32, np.int64
BOXES = f32([[[0, 0, 2, 2], [2, 2.2, 0, 0.2], [5, 5, 6, 6], [0, 1.5, 2, 3.5]]])
ONE = "<int64[1] one = {1}, int64[1] two = {2}>"

# A graph, inputs to load it with, others that give the same sizes, others that do not, and the node.
CASES = {
    "NonZero": (
        "(float[2, 3] x) => (y) { y = NonZero (x) }",
        *([f32(x)] for x in ([[1, 0, 2], [0, 0, 3]], [[0, np.nan, -0.0], [4, 5, 0]], [[1, 1, 1], [1, 0, 0]])),
        "NonZero 'y'",
    ),
    "none": (
        "(bool[3] x) => (y) { y = NonZero (x) }",
        *([np.array(x, bool)] for x in ([0, 0, 0], [0, 0, 0], [0, 1, 0])),
        "NonZero 'y'",
    ),
    "only the shape": (
        "(int32[3] x) => (y) { hits = NonZero (x)  y = Shape (hits) }",
        *([np.int32(x)] for x in ([0, 7, 0], [1, 0, 0], [0, 0, 0])),
        "NonZero 'hits'",
    ),
    "Compress": (
        "(float[2, 4] x, bool[3] c) => (y) { y = Compress <axis = -1> (x, c) }",
        *([f32([[1, 2, 3, 4], [5, 6, 7, 8]]), np.array(c, bool)] for c in ([1, 0, 1], [0, 1, 1], [0, 0, 1])),
        "Compress 'y'",
    ),
    "Unique": (
        "(float[6] x) => (y, first, groups, counts) { y, first, groups, counts = Unique <sorted = 0> (x) }",
        *([f32(x)] for x in ([2, 1, 1, 3, 4, 3], [9, 9, 9, -1, 5, 0], [1, 2, 3, 4, 5, 6])),
        "Unique 'y'",
    ),
    "Unique rows": (
        "(int64[4, 3] x) => (y, first, groups, counts) { y, first, groups, counts = Unique <axis = 0> (x) }",
        [i64([[1, 2, 3], [1, 2, 0], [1, 2, 3], [0, 9, 9]])],
        [i64([[5, 5, 5], [5, 4, 6], [5, 4, 5], [5, 4, 6]])],
        [i64([[1, 1, 1]] * 4)],
        "Unique 'y'",
    ),
    "NonMaxSuppression": (
        "(float[1, 4, 4] boxes, float[1, 2, 4] scores) => (y) "
        "<int64 most = {2}, float iou = {0.5}, float least = {0.1}>"
        "{ y = NonMaxSuppression (boxes, scores, most, iou, least) }",
        [BOXES, f32([[[0.9, 0.8, 0.3, 0.2], [0, 0, 0.5, 0]]])],
        [BOXES, f32([[[0.4, 0.8, 0.1, 0], [0.2, 0.3, 0.5, 0.6]]])],
        [BOXES, f32([[[0.9, 0.8, 0.3, 0.2], [0, 0, 0.5, 0.2]]])],
        "NonMaxSuppression 'y'",
    ),
    "If": (
        "(float[3] x, bool c) => (y) { y = If <then_branch = t () => (float[3] a) { a = Neg (x) }, "
        "else_branch = e () => (float[1] b) { b = ReduceSum (x) }> (c) }",
        *([f32(x), np.bool_(c)] for x, c in (([1, 2, 3], True), ([4, 5, 6], True), ([1, 2, 3], False))),
        "If 'y'",
    ),
    "Loop": (
        "(float x) => (last, y) <int64 most = {20}, bool yes = {1}, float end = {9}> "
        "{ last, y = Loop <body = "
        "b (int64 i, bool c, float s) => (bool go, float t, float row) "
        "{ t = Add (s, s)  go = Less (t, end)  row = Neg (t) }> (most, yes, x) }",
        *([f32(x)] for x in (2, 1.5, 3)),
        "Loop 'last'",
    ),
    "Range": (
        "(int64 a, int64 b) => (y) <int64 step = {-2}> { start = Add (a, b)  y = Range (start, a, step) }",
        *([i64(a), i64(b)] for a, b in ((1, 5), (-7, 6), (1, 7))),
        "Range 'y'",
    ),
    "float Range": (
        "(float a, float b) => (y) <float step = {0.5}> { end = Add (a, b)  y = Range (a, end, step) }",
        *([f32(a), f32(b)] for a, b in ((1, 2), (-3.25, 1.75), (1, 2.25))),
        "Range 'y'",
    ),
    "Slice": (
        f"(float[6] x, int64[1] at) => (y) {ONE} {{ end = Add (at, two)  y = Slice (x, at, end) }}",
        *([f32([1, 2, 3, 4, 5, 6]), i64([at])] for at in (1, -5 + 1, 5)),
        "Slice 'y'",
    ),
    "Slice backwards": (
        "(float[6] x, int64[1] at) => (y) <int64[1] zero = {0}, int64[1] back = {-2}, int64[1] four = {4}>"
        "{ end = Sub (at, four)  y = Slice (x, at, end, zero, back) }",
        *([f32([1, 2, 3, 4, 5, 6]), i64([at])] for at in (5, -2, 2)),
        "Slice 'y'",
    ),
    "Reshape": (
        "(float[6] x, int64[2] s) => (y) { t = Neg (s)  y = Reshape (x, t) }",
        *([f32([1, 2, 3, 4, 5, 6]), i64(s)] for s in ([-2, -3], [1, -3], [-3, -2])),
        "Reshape 'y'",
    ),
    "Expand": (
        "(float[2, 1] x, int64[2] s) => (y) { t = Abs (s)  y = Expand (x, t) }",
        *([f32([[1], [2]]), i64(s)] for s in ([2, 3], [1, -3], [2, 4])),
        "Expand 'y'",
    ),
    "ConstantOfShape": (
        "(int64[3] x) => (y) { n = ReduceSum (x)  y = ConstantOfShape (n) }",
        *([i64(x)] for x in ([1, 2, 3], [6, 0, 0], [1, 1, 1])),
        "ConstantOfShape 'y'",
    ),
    "TopK": (
        "(float[4] x) => (y, at) { top = ReduceMax (x)  k = Cast <to = 7> (top)  y, at = TopK (x, k) }",
        *([f32(x)] for x in ([1, 2.5, 0, -1], [0, 1, 2, 1.5], [3, 0, 1, 2])),
        "TopK 'y'",
    ),
}
WAYS = {
    "reference": lambda program: lambda *x: tuple(refimpl.evaluate(program, named(program, x)).values()),
    "c": codegen.compile,
    "plain": lambda program: codegen.compile(program, schedule="plain"),
    "cuda-emulated": lambda program: codegen.compile(program, "cuda-emulated"),
    "cuda": lambda program: codegen.compile(program, "cuda"),
}
MARKS = {"reference": (), "c": pytest.mark.thorough, "cuda": pytest.mark.gpu}


def named(program, arrays):
    return {x.name: np.asarray(array) for x, array in zip(program.inputs, arrays, strict=True)}


def loaded(case):
    proto = model(CASES[case][0])
    names = [info.name for info in proto.graph.input]
    return proto, refimpl.load(proto, inputs=dict(zip(names, CASES[case][1], strict=True)))


def holds_to_its_sizes(case, proto, program, way):
    _, first, same, other, node = CASES[case]
    run = WAYS[way](program)
    for arrays in (first, same):
        got = run(*map(np.asarray, arrays))
        assert_close(got if isinstance(got, tuple) else [got], onnx_runtime(proto, named(program, arrays)))
    with pytest.raises(
        Error, match=f"{node}: .* was loaded for .*, but these inputs give .* Load the model again"
    ):
        run(*map(np.asarray, other))


@pytest.mark.parametrize("way", [pytest.param(x, marks=MARKS.get(x, pytest.mark.slow)) for x in WAYS])
@pytest.mark.parametrize("case", CASES)
def test_the_same_sizes_run_and_others_are_an_error(case, way):
    holds_to_its_sizes(case, *loaded(case), way)


@pytest.mark.thorough
@pytest.mark.parametrize("case", CASES)
def test_onnx_runtime_passes_at_every_size(case):
    report = refimpl.check("onnxruntime", loaded(case)[1])
    assert report.ok and len(report.tried) > 1, report


@pytest.mark.parametrize("centred", [0, 1])
def test_boxes_of_several_batches_and_classes(centred):
    random = np.random.default_rng(centred)
    inputs = {"boxes": random.uniform(1, 4, (2, 17, 4)).astype(f32), "scores": random.random((2, 3, 17), f32)}
    proto = model(
        f"(float[2, 17, 4] boxes, float[2, 3, 17] scores) => (y) "
        f"<int64 most = {{{2**63 - 1}}}, float iou = {{0.3}}>"
        f"{{ y = NonMaxSuppression <center_point_box = {centred}> (boxes, scores, most, iou) }}"
    )
    assert_close(
        refimpl.evaluate(refimpl.load(proto, inputs=inputs), inputs).values(), onnx_runtime(proto, inputs)
    )


@pytest.mark.parametrize("case", CASES)
def test_a_saved_program_keeps_its_checks(case, tmp_path):
    proto, program = loaded(case)
    refimpl.save(program, tmp_path / "saved.onnxtxt")
    again = refimpl.load(tmp_path / "saved.onnxtxt")
    assert structure(again)[1:] == structure(program)[1:]
    holds_to_its_sizes(case, proto, pickle.loads(pickle.dumps(again)), "reference")


def test_another_runtime_stops_at_a_saved_check():
    _, program = loaded("NonZero")
    _, _, same, other, _ = CASES["NonZero"]
    assert onnx_runtime(refimpl.to_onnx(program), named(program, same))[0].tolist() == [[0, 1, 1], [1, 0, 1]]
    with pytest.raises(Exception, match="out of data bounds"):
        onnx_runtime(refimpl.to_onnx(program), named(program, other))


@pytest.mark.parametrize("way", ["reference", pytest.param("c", marks=pytest.mark.thorough)])
def test_the_size_is_reported_before_a_fault_that_follows_from_it(way):
    graph = "(int64[3] x) => (y) { n = ReduceSum <keepdims = 0> (x)  table = Range (zero, n, one)"
    proto = model(graph.replace("{", "<int64 zero = {0}, int64 one = {1}> {") + " y = Gather (table, x) }")
    run = WAYS[way](refimpl.load(proto, inputs={"x": i64([1, 1, 1])}))
    with pytest.raises(Error, match=r"Range 'table': its length .* loaded for 3, but these inputs give 9\."):
        run(i64([7, 1, 1]))


def test_a_gradient_keeps_the_checks():
    _, program = loaded("Compress")
    x, same, other = CASES["Compress"][1][0], CASES["Compress"][2][1], CASES["Compress"][3][1]
    backward, inputs = refimpl.grad(program), {"x": x, "grad_y": np.ones((2, 2), f32)}
    assert refimpl.evaluate(backward, inputs | {"c": same})["grad_x"].tolist() == [[0, 1, 1, 0]] * 2
    with pytest.raises(Error, match="loaded for 2"):
        refimpl.evaluate(backward, inputs | {"c": other})


def test_without_examples_the_error_names_the_node_the_inputs_and_the_way_out():
    with pytest.raises(Error, match=r"Compress 'y': a size depends on the values of 'c'.*inputs=") as caught:
        refimpl.load(model(CASES["Compress"][0]))
    assert not isinstance(caught.value, refimpl.Unsupported)


def test_only_the_inputs_that_decide_a_size_are_kept_and_drawn_as_they_were():
    _, program = loaded("Compress")
    assert (list(program.examples), program.pinned) == (["c"], {})
    assert refimpl.oracle.inputs.draw(program)["c"].tolist() == [True, False, True]


@pytest.mark.parametrize(
    ("x", "axis"),
    [((0,), None), ((), None), ((0, 3), 0), ((3, 0), 0), ((1, 1), 1), ((3, 7, 2), 1), ((9, 5), 0)],
)
def test_unique_and_non_zero_on_odd_shapes(x, axis):
    array = np.asarray(np.random.default_rng(0).integers(0, 2, x), f32)
    attribute = "" if axis is None else f"<axis = {axis}>"
    declared = f"float{list(x) if x else ''}"
    proto = model(
        f"({declared} x) => (y, a, b, c, z) {{ y, a, b, c = Unique {attribute} (x)  z = NonZero (x) }}"
    )
    *unique, hits = refimpl.evaluate(refimpl.load(proto, inputs={"x": array}), {"x": array}).values()
    expected = np.unique(array, True, True, True, axis)
    assert [each.tolist() for each in unique[:2]] == [each.tolist() for each in expected[:2]]
    assert [each.tolist() for each in unique[2:]] == [each.ravel().tolist() for each in expected[2:]]
    assert (hits.shape, hits.tolist()) == (np.argwhere(array).T.shape, np.argwhere(array).T.tolist())


def test_the_onnx_backend_loads_again_for_other_sizes():
    proto = model(CASES["NonZero"][0])
    prepared = refimpl.OnnxBackend.prepare(proto)
    for arrays in [*CASES["NonZero"][1:4], CASES["NonZero"][1]]:
        assert_close(prepared.run(arrays), onnx_runtime(proto, {"x": arrays[0]}))
