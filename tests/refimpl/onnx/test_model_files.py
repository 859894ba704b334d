"""Model files as users have them, bad ones, and the importer's limits."""

import numpy as np
import onnx
import pytest
from onnx import TensorProto, numpy_helper

import refimpl
from refimpl import Error, Unsupported
from refimpl.onnx.text import to_text
from tests.refimpl.onnx.models import function, model, structure

WEIGHTS = np.arange(300, dtype="f4")


def clean():
    proto = model("(float[300] x) => (float[300] y) { y = Add (x, w) }")
    proto.graph.initializer.append(numpy_helper.from_array(WEIGHTS, "w"))
    return proto


def is_clean(given):
    program = refimpl.load(given)
    assert program.constants[0].data.tolist() == WEIGHTS.tolist()
    return structure(program) == structure(refimpl.load(clean()))


def test_external_data_in_a_folder_with_spaces_and_accents(tmp_path):
    path = tmp_path / "mes modèles" / "é x.ONNX"
    path.parent.mkdir()
    onnx.save(clean(), path, "protobuf", save_as_external_data=True, location="poids é.bin", size_threshold=0)
    assert is_clean(path) and is_clean(str(path)) and is_clean(refimpl.load(path).source())
    with pytest.raises(Error, match="Give the model's path"):
        refimpl.load(onnx.load(path, "protobuf", load_external_data=False))
    data = path.with_name("poids é.bin")
    data.write_bytes(data.read_bytes()[:100])
    with pytest.raises(Error, match="tensor 'w'"):
        refimpl.load(path)
    data.unlink()
    with pytest.raises(Error, match=r"tensor 'w'.*poids"):
        refimpl.load(path)


def test_a_model_and_its_data_linked_from_a_download_cache(tmp_path):
    blobs, snapshot = tmp_path / "blobs", tmp_path / "snapshot"
    blobs.mkdir(), snapshot.mkdir()
    onnx.save(clean(), blobs / "m.onnx", save_as_external_data=True, location="m.data", size_threshold=0)
    for name, digest in [("m.onnx", "0a1b"), ("m.data", "2c3d")]:
        (snapshot / name).symlink_to((blobs / name).rename(blobs / digest))
    assert is_clean(snapshot / "m.onnx")


@pytest.mark.parametrize("location", ["../outside.bin", "{folder}/outside.bin", "link.bin"])
def test_external_data_outside_the_folder_is_refused(location, tmp_path):
    (tmp_path / "outside.bin").write_bytes(WEIGHTS.tobytes())
    (tmp_path / "model").mkdir()
    (tmp_path / "model" / "link.bin").symlink_to(tmp_path / "outside.bin")
    proto = clean()
    tensor = proto.graph.initializer[0]
    tensor.ClearField("raw_data")
    tensor.data_location = TensorProto.EXTERNAL
    tensor.external_data.add(key="location", value=location.format(folder=tmp_path))
    (tmp_path / "model" / "m.onnx").write_bytes(proto.SerializeToString())
    with pytest.raises(Error, match="within the model's folder"):
        refimpl.load(tmp_path / "model" / "m.onnx")


def test_text_saved_on_windows(tmp_path):
    text, path = "# modèle\n" + to_text(clean()), tmp_path / "m.onnxtxt"
    path.write_bytes(text.replace("\n", "\r\n").encode("utf-8-sig"))
    assert is_clean(path)
    for encoding in ("utf-16", "utf-16-le", "cp1252"):
        path.write_bytes(text.encode(encoding))
        with pytest.raises(Error, match="Save it as UTF-8"):
            refimpl.load(path)


def test_an_initializer_listed_as_an_input_is_a_constant_unless_given():
    proto = clean()
    proto.graph.input.append(onnx.helper.make_tensor_value_info("w", TensorProto.FLOAT, [300]))
    assert is_clean(proto)
    inputs = {"x": WEIGHTS, "w": -WEIGHTS}
    assert not refimpl.evaluate(refimpl.load(proto, inputs=inputs), inputs)["y"].any()


def test_unused_inputs_and_outputs_that_are_inputs_constants_or_repeats():
    proto = model("(int8 x, bool unused) => (x, y, y, w, z) <int8 w = {7}> { y = Neg (x) z = Sum (y) }")
    results = refimpl.evaluate(refimpl.load(proto), {"x": np.int8(2), "unused": True})
    assert [(name, each.item()) for name, each in results.items()] == [
        ("x", 2),
        ("y", -2),
        ("w", 7),
        ("z", -2),
    ]


@pytest.mark.parametrize("suffix", [".onnx", ".onnxtxt"])
def test_truncated_foreign_and_absent_files(suffix, tmp_path):
    path, proto = tmp_path / f"m{suffix}", model("(float[2] x) => (float[2] y) { y = Relu (x) }")
    with pytest.raises(Error, match="No such file"):
        refimpl.load(path)
    del proto.opset_import[1]
    whole = proto.SerializeToString() if suffix == ".onnx" else to_text(proto).rstrip().encode()
    foreign = [b"PK\3\4" + bytes(30), b"<html></html>", b"version https://git-lfs.github.com/spec/v1\n"]
    for data in [*foreign, *(whole[:size] for size in range(len(whole)))]:
        path.write_bytes(data)
        with pytest.raises(Error, match=r"m\.onnx.*(not an ONNX model|text form|UTF-8)"):
            refimpl.load(path)


def test_damaged_bytes_give_an_error_or_a_program(tmp_path):
    nodes = "c = Conv <pads = [1, 1]> (x, w) r = Reshape (c, s) y = local.F <axis = 0> (r)"
    proto = model(
        f"(float[1, 1, n] x) => (float[4] y)<float[1, 1, 2] w = {{1, 2}}, int64[1] s = {{-1}}> {{ {nodes} }}",
        functions=function("F <axis> (x) => (y) { y = LogSoftmax <axis: int = @axis> (x) }"),
    )
    whole, random, refused = proto.SerializeToString(), np.random.default_rng(0), 0
    for at in range(len(whole)):
        (tmp_path / "m.onnx").write_bytes(whole[:at] + random.bytes(1) + whole[at + 1 :])
        try:
            refimpl.load(tmp_path / "m.onnx", dims={"n": 3})
        except Error:
            refused += 1
    assert refused > len(whole) // 2


@pytest.mark.parametrize("name", [b"Relu", b"Neg", b"chosen", b"between"])
def test_a_name_that_is_not_utf8_is_called_damaged(tmp_path, name):
    branches = "then_branch = chosen () => (float[1] a) { a = Neg (x) }, "
    branches += "else_branch = other () => (float[1] b) { b = Abs (x) }"
    proto = model(
        f"(float[1] x, bool c) => (float[1] y) {{ between = If <{branches}> (c) y = Relu (between) }}"
    )
    (tmp_path / "m.onnx").write_bytes(proto.SerializeToString().replace(name, b"\xff" + name[1:]))
    with pytest.raises(Error, match=r"it is damaged: the name .* is not UTF-8"):
        refimpl.load(tmp_path / "m.onnx")


@pytest.mark.parametrize(
    ("nodes", "message"),
    [
        ("a = Add (x, y) y = Relu (a)", "cycle: .*Relu 'y' feeds Add 'a'"),
        ("y = Add (x, z)", "Add 'y' reads 'z', which no node"),
        ("a = Relu (x)", "output 'y' is missing"),
        ("y = Relu (x) y = Neg (x)", "'y' is defined twice"),
        ("y = Add (x, n)", r"Add 'y'.*dtypes differ: 'x' is float32\[2, 3\] and 'n' is int64\[1\]"),
        ("y = Equal (x, x)", "declared as float32, but 'y' is bool"),
        ("y = Add (x)", "number of inputs is 1"),
        ('y = Add (x, "")', "input 'b' is required"),
        ("y = Softmax <axes = 1> (x)", "no attribute 'axes'. It has: axis"),
        ("y = Softmax <axis = 1.0> (x)", "type INT, not FLOAT"),
        ("y = Softmax <axis = 2> (x)", "axis 2 is out of range"),
        ("y = Softmax <axis = 0, axis = 1> (x)", "'axis' is given twice"),
        ("y = Concat (x, x)", "'axis' is required"),
        ("y = Cast <to = 999> (x)", "999 is not one of ONNX's element types"),
        ("y = Reshape (x, x)", "does not allow as its input 'shape'"),
        ("y = Reshape (x, n)", "6 elements"),
        ("y, i = TopK (x, n)", "k is 5"),
        ("y, z = Split <axis = 1> (x)", "do not divide axis 1"),
        ("y = exactop.sort <sideways = 1> (x)", "does not fit exactop's sort"),
        ("y = local.A (x)", "recursive, but 'A' calls 'B' calls 'A'"),
        ("y = local.C (x, x)", "its function has 1"),
        ("y = local.C (n)", "C 'y': Exp 'q': .*int64"),
    ],
)
def test_a_bad_model_gets_one_message(nodes, message):
    bodies = {"A": "local.B", "B": "local.A", "C": "Exp"}
    functions = "".join(function(f"{name} (p) => (q) {{ q = {op} (p) }}") for name, op in bodies.items())
    proto = model(f"(float[2, 3] x) => (float[2, 3] y) <int64[1] n = {{5}}> {{ {nodes} }}", 21, functions)
    with pytest.raises(Error, match=message) as caught:
        refimpl.load(proto)
    assert not isinstance(caught.value, Unsupported) and "\n" not in str(caught.value)


def test_all_that_is_unsupported_is_listed_at_once():
    branch = "b () => (float[2] o) { o = StringNormalizer (x) }"
    nodes = f"""
        a = ImageDecoder (x)  b = StringNormalizer (a)  c = StringNormalizer (x)  d = local.F (c)
        e = If <then_branch = {branch}, else_branch = {branch}> (flag)  f = Cast <to = 8> (x)
        h = vendor.Fused (x)  i = Invented (open)  y = SequenceLength (list)
        j = Constant <value_string = "s"> ()
    """
    inputs = "float[2] x, bool flag, float[n] open, seq(float[2]) list"
    functions = function("F (p) => (q) { q = StringConcat (p, p) }")
    proto = model(f"({inputs}) => (y) <bool yes = {{1}}> {{ {nodes} }}", 21, functions)
    with pytest.raises(Unsupported, match="ImageDecoder"):  # which matters more than the open dimension
        refimpl.load(proto)
    with pytest.raises(Unsupported) as caught:
        refimpl.load(proto, dims={"n": 1})
    for expected in [
        "ImageDecoder: image codecs",
        "StringNormalizer: string ops are out of scope (at StringNormalizer 'c' and 1 more)",
        "StringConcat in local.F: string ops",
        "StringNormalizer in If: string ops",
        "Cast: tensors of type string",
        "vendor.Fused: ",
        "Invented: opset 21 has no such op",
        "SequenceLength: sequences",
        "input: sequences",
        "Constant: its attribute 'value_string'",
    ]:
        assert expected in str(caught.value)


def test_opsets_out_of_range():
    with pytest.raises(Unsupported, match="Upgrade onnx"):
        refimpl.load(model("(float x) => (y) { y = Relu (x) }", opset=999))
    with pytest.raises(Unsupported, match="Add: its meaning before opset 7"):
        refimpl.load(model("(float x) => (y) { y = Add (x, x) }", opset=6))
    assert refimpl.load(model("(float x) => (y) { y = Relu (x) }", opset=6)).nodes[0].op == "relu"


def tower(height, calls):
    """Functions that each call the next one several times."""
    body = "".join(f"p{at + 1} = local.F{{next}} (p{at}) " for at in range(calls))
    texts = [f"F{at} (p0) => (p{calls}) {{ {body.format(next=at + 1)} }}" for at in range(height - 1)]
    functions = "".join(map(function, [*texts, f"F{height - 1} (p) => (q) {{ q = Neg (p) }}"]))
    return model("(float x) => (y) { y = local.F0 (x) }", functions=functions)


def test_limits_on_functions():
    assert len(refimpl.load(tower(64, 1)).nodes) == 1
    with pytest.raises(Unsupported, match="deeper than the limit of 64"):
        refimpl.load(tower(65, 1))
    with pytest.raises(Unsupported, match="nodes, past the limit of 1000000"):
        refimpl.load(tower(50, 2))


@pytest.mark.parametrize(
    ("graph", "message"),
    [
        (f"(float[{2**60}] x) => (y) {{ y = Relu (x) }}", r"limit of 2\^59"),
        (f"(float[{', '.join('1' * 17)}] x) => (y) {{ y = Relu (x) }}", "rank 17"),
        (f"() => (y) <float[{2**60}] w = {{1}}> {{ y = Relu (w) }}", r"limit of 2\^59"),
        (f"() => (y) <float[{2**40}] w = {{1}}> {{ y = Relu (w) }}", "does not fit its type"),
        ("() => (y) <float[-1] w = {1}> { y = Relu (w) }", "at least 0"),
        (f"() => (y) <int64 a = {{1}}, int64 b = {{{2**50}}}> {{ y = Range (a, b, a) }}", "ahead of the run"),
        (
            f"(float x) => (y) <int64[1] n = {{{2**40}}}> {{ s = Expand (n, n) y = Reshape (x, s) }}",
            "ahead of the run",
        ),
    ],
)
def test_a_tiny_file_that_declares_a_huge_tensor(graph, message):
    with pytest.raises(Error, match=message):
        refimpl.load(model(graph))


def branches(depth, innermost):
    head = "If <else_branch = e () => (o) { o = Neg (x) }, then_branch = b () => (o) { o = "
    return head * depth + innermost + " }> (c)" * depth


def test_branches_that_nest_too_deeply(tmp_path):
    graph = f"(float x) => (y) <bool c = {{1}}> {{ y = {branches(60, 'Relu (x)')} }}"
    (tmp_path / "m.onnxtxt").write_text(f'<ir_version: 10, opset_import: ["": 21]> g {graph}')
    with pytest.raises(Error, match="not in ONNX's text form"):
        refimpl.load(tmp_path / "m.onnxtxt")
    calls = [f"local.F{at + 1} (x, c)" for at in range(50)] + ["Relu (x)"]
    bodies = (
        function(f"F{at} (x, c) => (y) {{ y = {branches(10, call)} }}") for at, call in enumerate(calls)
    )
    with pytest.raises(Unsupported, match="nest too deeply"):
        refimpl.load(model("(float x) => (y) <bool c = {1}> { y = local.F0 (x, c) }", 21, "".join(bodies)))


def test_external_data_of_a_branch(tmp_path):
    proto = model(f"(float x) => (y) <bool c = {{1}}> {{ y = {branches(1, 'Add (x, w)')} }}")
    proto.graph.node[0].attribute[1].g.initializer.append(onnx.numpy_helper.from_array(WEIGHTS, "w"))
    onnx.save(proto, tmp_path / "m.onnx", save_as_external_data=True, location="m.data", size_threshold=0)
    assert (tmp_path / "m.data").stat().st_size >= WEIGHTS.nbytes
    assert np.array_equal(refimpl.load(tmp_path / "m.onnx").constants[0].data, WEIGHTS)
