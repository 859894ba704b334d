"""`If`, `Scan` and `Loop` against ONNX Runtime, and which of them stay loops."""

import numpy as np
import onnx.parser
import onnxruntime
import pytest

import refimpl
from refimpl.graph.bodies import every_node

RANDOM = np.random.default_rng(0)
SUMS = "b (s, e) => (t, o) { t = Add (s, e)  o = Mul (t, e) }"
DOUBLING = """b (int64 i, bool c, float[3] s) => (bool d, float[3] t{}) {{
    t = Add (s, s)  top = ReduceMax <keepdims = 0> (t)  most = Constant <value = float {{20}}> ()
    d = Less (top, most)  o = Cast <to = 1> (i) }}"""


def floats(*shape):
    return RANDOM.uniform(0.5, 1, shape).astype("f4")


def parsed(text, opset=18):
    return onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["": {opset}]> {text}')


def agree(model, *sets, example=None):
    """The program, once it has matched on each set of inputs."""
    program = refimpl.load(model, inputs=example)
    session = onnxruntime.InferenceSession(model.SerializeToString())
    for inputs in sets:
        inputs = {name: np.asarray(x) for name, x in inputs.items()}
        for ours, theirs in zip(
            refimpl.evaluate(program, inputs).values(), session.run(None, inputs), strict=True
        ):
            np.testing.assert_allclose(ours, theirs, 1e-5, strict=True)
    return program


def controls(program):
    return [node.op for node in every_node(program) if node.op in ("loop", "branch")]


@pytest.mark.parametrize(("reads", "writes"), [(0, 0), (0, 1), (1, 0), (1, 1)])
@pytest.mark.parametrize(("source", "to"), [(0, 0), (-1, 1), (1, -1)])
def test_scan_along_any_axis_in_either_direction(reads, writes, source, to):
    x = floats(2, 3, 4)
    start = x.sum(source)
    model = parsed(f"""g (float{list(start.shape)} start, float[2, 3, 4] x) => (last, y) {{
        last, y = Scan <num_scan_inputs = 1, scan_input_axes = [{source}], scan_output_axes = [{to}],
            scan_input_directions = [{reads}], scan_output_directions = [{writes}],
            body = {SUMS}> (start, x) }}""")
    assert controls(agree(model, {"start": start, "x": x})) == ["loop"]


@pytest.mark.parametrize("lengths", ["n", '""'])
@pytest.mark.parametrize("direction", [0, 1])
def test_scan_with_a_batch(lengths, direction):
    body = "b (float[2] s, float[2] e) => (float[2] t, float[2] o) { t = Add (s, e)  o = Mul (t, e) }"
    text = f"""g (int64[3] n, float[3, 2] start, float[3, 4, 2] x) => (last, y) {{
        last, y = Scan <num_scan_inputs = 1, directions = [{direction}],
            body = {body}> ({lengths}, start, x) }}"""
    inputs = {
        "n": np.int64([4, 1, 3] if lengths == "n" else [4] * 3),
        "start": floats(3, 2),
        "x": floats(3, 4, 2),
    }
    last, y = refimpl.evaluate(refimpl.load(parsed(text, 8)), inputs).values()
    for n, start, x, own_last, own in zip(*inputs.values(), last, y, strict=True):
        rows = x[:n][:: 1 - 2 * direction]
        sums = start + rows.cumsum(0)
        np.testing.assert_allclose([own_last, *own], [sums[-1], *sums * rows, *np.zeros((4 - n, 2))], 1e-5)


def test_a_loop_that_only_carries_takes_its_count_and_its_condition_at_run_time():
    model = parsed(
        f"g (int64 m, bool c0, float[3] x) => (y) {{ y = Loop <body = {DOUBLING.format('')}> (m, c0, x) }}"
    )
    sets = [{"m": m, "c0": c, "x": floats(3)} for m in (-1, 0, 2, 2**63 - 1) for c in (False, True)]
    program = agree(model, *sets)
    assert controls(program) == ["loop"] and not program.pinned


def test_scan_outputs_have_the_length_that_the_example_gives():
    body = DOUBLING.format(", float o")
    model = parsed(f"g (int64 m, bool c0, float[3] x) => (y, z) {{ y, z = Loop <body = {body}> (m, c0, x) }}")
    inputs = {"m": np.array(9), "c0": np.array(True), "x": np.ones(3, "f4")}
    program = agree(model, inputs, example=inputs)
    assert controls(program)[-1] == "loop" and program.outputs[1].shape == (5,)
    with pytest.raises(refimpl.Error):
        refimpl.evaluate(program, inputs | {"x": np.full(3, 8, "f4")})
    with pytest.raises(refimpl.Error, match="inputs="):
        refimpl.load(model)


def test_a_condition_that_is_passed_through_is_no_condition():
    model = parsed("""g (float[5000, 2] x) => (y) <int64 m = {5000}, bool c0 = {1}> {
        y = Loop <body = b (int64 i, bool c) => (bool d, float[2] o) {
            d = Identity (c)  o = Gather (x, i) }> (m, c0) }""")
    (node,) = (each for each in refimpl.load(model).nodes if each.op == "loop")
    assert (node.attrs["trips"], node.attrs["conditional"], node.outputs[-1].shape) == (
        5000,
        False,
        (5000, 2),
    )


@pytest.mark.parametrize(
    "step",
    [
        "t = Concat <axis = 0> (s, x)",
        "a = Unsqueeze (i, zero)  p = Slice (x, zero, a)  q = ReduceSum (p)  t = Add (s, q)",
    ],
)
def test_a_loop_whose_shapes_change_is_unrolled(step):
    text = f"""g (float[3] x) => (y) <int64 m = {{TRIPS}}, int64[1] zero = {{0}}> {{
        y = Loop <body = b (int64 i, bool c, float[?] s) => (bool d, float[?] t) {{
            d = Identity (c)  {step} }}> (m, "", x) }}"""
    assert controls(agree(parsed(text.replace("TRIPS", "3")), {"x": floats(3)})) == []
    with pytest.raises(refimpl.Unsupported, match="unrolled, up to 4096 steps"):
        refimpl.load(parsed(text.replace("TRIPS", "5000")))


def branching(then, otherwise):
    return parsed(f"""g (bool c, int64 i, float[3] x) => (y) <int64[1] two = {{2}}> {{
        y = If <then_branch = a () => (p) {{ p = {then} }},
            else_branch = b () => (q) {{ q = {otherwise} }}> (c) }}""")


def test_if_runs_one_branch():
    sets = [{"c": c, "i": i, "x": floats(3)} for c, i in [(True, 2), (False, 7)]]
    assert controls(agree(branching("Gather (x, i)", "ReduceMax <keepdims = 0> (x)"), *sets)) == ["branch"]


@pytest.mark.parametrize(
    ("otherwise", "message"),
    [("ReduceMax (x)", "differ in their shapes"), ("Reshape (x, two)", "do not determine")],
)
def test_if_takes_the_examples_branch_where_the_other_does_not_fit(otherwise, message):
    model, inputs = branching("Neg (x)", otherwise), {"c": np.array(True), "i": np.array(0), "x": floats(3)}
    program = refimpl.load(model, inputs=inputs)
    assert refimpl.evaluate(program, inputs)["y"].tolist() == (-inputs["x"]).tolist()
    with pytest.raises(refimpl.Error):
        refimpl.evaluate(program, inputs | {"c": np.array(False)})
    with pytest.raises(refimpl.Error, match=message):
        refimpl.load(model)


def test_what_a_body_lacks_is_named():
    with pytest.raises(refimpl.Unsupported, match="StringNormalizer in If: string ops"):
        refimpl.load(branching("Neg (x)", "StringNormalizer (x)"))
