"""What imported models mean, with ONNX's shape inference and ONNX Runtime as the witnesses."""

import gc
import tracemalloc

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

import refimpl
from codegen.harness.op_reference import LISTED_OPSET
from refimpl import Error
from refimpl.onnx.noise import RANDOM as RANDOM_OPS
from refimpl.onnx.rows.control import CONTROL
from refimpl.onnx.rows.refused import REFUSED
from refimpl.onnx.schemas import find_schema
from refimpl.onnx.tables import IMPORTS, import_row
from tests.refimpl.onnx.models import assert_close, function, model, onnx_runtime, small_inputs

X = "float[2, 3, 4] x"
IMAGE = "float[2, 4, 7, 6] x"
NORM = "float[3] s, float[3] b, float[3] m, float[3] v"


def ints(name, *numbers):
    return f"{name} = Constant <value = int64[{len(numbers)}] {{{', '.join(map(str, numbers))}}}> () "


def scalars(dtype, **numbers):
    return "".join(f"{name} = Constant <value = {dtype} {{{n}}}> () " for name, n in numbers.items())


# Opsets, inputs and nodes. The outputs are the tensors whose names begin with y.
CASES = [
    ([7, 11, 13], X, "y = Softmax (x)"),
    ([7, 11, 13], X, "y = Softmax <axis = 0> (x)"),
    ([11], X, "y = Softmax <axis = -1> (x)"),
    ([11, 13], X, "y = LogSoftmax <axis = 1> (x) y1 = Hardmax <axis = 1> (x)"),
    ([7], X, "y = Pad <pads = [0, 1, -1, 0, 2, 1], value = 1.5> (x)"),
    (
        [11],
        X,
        ints("p", 0, 2, -1, 0, 1, 2) + 'y = Pad <mode = "reflect"> (x, p) y1 = Pad <mode = "edge"> (x, p)',
    ),
    ([19], X, ints("p", 1, 2) + ints("a", -1) + 'y = Pad <mode = "wrap"> (x, p, "", a)'),
    ([14], X, scalars("int64", k=-1) + "y = Trilu (x) y1 = Trilu <upper = 0> (x, k)"),
    ([9], "float[3, 4] x", "y = EyeLike <k = 1, dtype = 7> (x) y1 = PRelu (x, x)"),
    ([7, 13], X, "y = Flatten <axis = 3> (x) y1 = Flatten <axis = 0> (x) y2 = Flatten (x)"),
    ([7, 11], "float[1, 3, 1] x", "y = Squeeze <axes = [2]> (x) y1 = Unsqueeze <axes = [4, 0]> (x)"),
    ([13], "float[1, 3, 1] x", ints("a", -1) + "y = Squeeze (x, a) y1 = Unsqueeze (x, a) y2 = Squeeze (x)"),
    ([7, 14], X, ints("s", 0, -1, 2) + "y = Reshape (x, s)"),
    ([14], "float[0, 3] x", ints("s", 3, 0) + "y = Reshape <allowzero = 1> (x, s)"),
    ([7, 11], X, "y, y1 = Split <axis = 2, split = [1, 3]> (x) y2, y3 = Split (x)"),
    ([13, 18], X, ints("s", 2, 0, 1) + "y, y1, y2 = Split <axis = -2> (x, s)"),
    ([18], "float[7] x", "y, y1, y2 = Split <num_outputs = 3> (x)"),
    ([9], X, "y = Slice <starts = [1, -3], ends = [100, -1], axes = [0, 2]> (x)"),
    (
        [10, 13],
        X,
        ints("s", -9) + ints("e", -(2**63)) + ints("a", 2) + ints("t", -1) + "y = Slice (x, s, e, a, t)",
    ),
    ([13], X, ints("s", 9, 0) + ints("e", 0, 3) + ints("t", -1, 2) + 'y = Slice (x, s, e, "", t)'),
    ([8, 13], "float[3, 1] x", ints("s", 2, 1, 4) + "y = Expand (x, s)"),
    (
        [7, 13],
        X,
        ints("r", 2, 1, 3) + "y = Tile (x, r) y1 = Transpose (x) y2 = Transpose <perm = [1, 2, 0]> (x)",
    ),
    ([13], "float[1, 8, 2, 4] x", 'y = DepthToSpace <blocksize = 2, mode = "CRD"> (x)'),
    (
        [7, 13],
        "float[1, 8, 2, 4] x",
        "y = DepthToSpace <blocksize = 2> (x) y1 = SpaceToDepth <blocksize = 2> (x)",
    ),
    ([11], X, ints("i", -1, 0) + "y = Gather <axis = 1> (x, i) y1 = Concat <axis = -2> (x, y, x)"),
    ([7], X, "y = Clip <min = -0.5> (x) y1 = Clip <min = -1.0, max = 0.5> (x)"),
    ([11, 13], X, scalars("float", h=0.5) + 'y = Clip (x, "", h) y1 = Clip (x, h) y2 = Clip (x)'),
    ([8, 13], X + ", float[4] b", "y = Sum (x, b, x) y1 = Max (b, x, b) y2 = Min (x) y3 = Mean (x, b, b)"),
    ([13], X + ", int64[4] n", "y = Pow (x, n) y1 = Reciprocal (x)"),
    (
        [13],
        "int32[4] x",
        scalars("float", h=0.5) + scalars("int64", n=3) + "a = Abs (x) y = Pow (a, h) y1 = Pow (x, n)",
    ),
    ([13], "int32[9] a, int32[9] b", "y = Mod (a, b) y1 = Mod <fmod = 1> (a, b) y2 = Div (a, b)"),
    ([10], X, scalars("float", z=0) + "d = Div (x, z) y = IsInf <detect_negative = 0> (d) y1 = IsInf (d)"),
    ([7, 11], X, "y = ReduceSum <axes = [0, 2]> (x) y1 = ReduceMax <keepdims = 0> (x) y2 = ReduceL2 (x)"),
    ([13], X, ints("a", -1) + "y = ReduceSum (x, a) y1 = ReduceMean <axes = [1]> (x) y2 = ReduceL1 (x)"),
    (
        [18],
        X,
        "y = ReduceMin <noop_with_empty_axes = 1> (x) y1 = ReduceSumSquare (x) y2 = ReduceLogSumExp (x)",
    ),
    ([18], "int32[5, 3] x", ints("a", 1) + "y = ReduceMean (x, a)"),
    (
        [12],
        "float[4, 9] x",
        "y = ArgMax <axis = -1, select_last_index = 1> (x) y1 = ArgMin <keepdims = 0> (x)",
    ),
    ([9], X, "y, y1 = TopK <k = 2> (x)"),
    ([11], X, ints("k", 2) + "y, y1 = TopK <axis = 1, largest = 0> (x, k)"),
    (
        [7, 13],
        "float[3, 2] a, float[4, 3] b, float[4] c",
        "y = Gemm <transA = 1, transB = 1, alpha = 0.5, beta = 2.0> (a, b, c)",
    ),
    (
        [7, 22],
        IMAGE + ", float[6, 2, 2, 3] w, float[6] b",
        'y = Conv <group = 2, auto_pad = "SAME_LOWER", strides = [2, 1]> (x, w, b)',
    ),
    ([11], IMAGE + ", float[1, 4, 2, 2] w", "y = Conv <pads = [0, 1, 2, 3], dilations = [2, 3]> (x, w)"),
    ([7, 22], IMAGE, 'y = MaxPool <kernel_shape = [2, 3], auto_pad = "SAME_UPPER", strides = [2, 2]> (x)'),
    (
        [22],
        IMAGE,
        "y = MaxPool <kernel_shape = [2, 2], strides = [2, 2], pads = [1, 1, 1, 1], ceil_mode = 1> (x)",
    ),
    (
        [7, 22],
        IMAGE,
        "y = AveragePool <kernel_shape = [3, 2], pads = [1, 0, 2, 1], count_include_pad = 1> (x)",
    ),
    ([7, 22], IMAGE, "y = GlobalAveragePool (x) y1 = GlobalMaxPool (x)"),
    ([7, 15], f"{X}, {NORM}", "a = Abs (v) y = BatchNormalization <epsilon = 0.25> (x, s, b, m, a)"),
    ([7], X + ", float[3, 4] p", "a = Abs (p) y = BatchNormalization <spatial = 0> (x, p, p, p, a)"),
    ([17], X + ", float[3, 4] s", "y, y1, y2 = LayerNormalization <axis = 1> (x, s)"),
    ([7, 13], X, "y = Dropout (x)"),
    ([15], X, "y = Shape <start = -2> (x) y1 = Size (x) y2 = CastLike (x, y)"),
    ([9], X, "s = Shape (x) y = ConstantOfShape (s) y1 = ConstantOfShape <value = int32[1] {7}> (s)"),
    ([11], X, scalars("int64", a=10, b=3, c=-3) + "y = Range (a, b, c) y1 = Range (b, a, c)"),
    ([11], X, scalars("float", a=1, b=2.1, c=0.25) + "y = Range (a, b, c)"),
    ([12], X, "y = Constant <value_floats = [1.5, 2.5]> () y1 = Constant <value_int = 3> ()"),
    (
        [20],
        X,
        'y = Gelu <approximate = "tanh"> (x) y1 = Elu <alpha = 2.0> (x) y2 = HardSwish (x) y3 = Selu (x)',
    ),
    ([7, 16], X, "y = LeakyRelu (x) y1 = Softplus (x)"),
]


@pytest.mark.parametrize(
    ("opset", "inputs", "nodes"), [(opset, *case) for opsets, *case in CASES for opset in opsets]
)
def test_meaning_and_types_agree_with_the_witnesses(opset, inputs, nodes):
    proto = model(f"({inputs}) => () {{ {nodes} }}", opset)
    inferred = onnx.shape_inference.infer_shapes(proto, strict_mode=True, data_prop=True).graph.value_info
    names = [name for node in proto.graph.node for name in node.output if name.startswith("y")]
    proto.graph.output.extend(onnx.ValueInfoProto(name=name) for name in names)
    program = refimpl.load(proto)
    arrays = small_inputs(program)
    assert_close(refimpl.evaluate(program, arrays).values(), onnx_runtime(proto, arrays))
    ours = {value.name: value for value in program.outputs}
    for info in (info for info in inferred if info.name in ours):
        tensor = info.type.tensor_type
        assert helper.tensor_dtype_to_np_dtype(tensor.elem_type) == ours[info.name].dtype
        if tensor.HasField("shape") and all(dim.HasField("dim_value") for dim in tensor.shape.dim):
            assert tuple(dim.dim_value for dim in tensor.shape.dim) == ours[info.name].shape


def test_every_row_names_a_real_op_and_its_real_settings():
    history = [each for each in onnx.defs.get_all_schemas_with_history() if not each.domain]
    for op_type, rows in IMPORTS.items():
        kin = ("RNN", "GRU", "LSTM")  # which share one function
        schemas = [each for each in history if each.name in (kin if op_type in kin else [op_type])]
        names = {
            name for each in schemas for name in (*each.attributes, *(i.name.lower() for i in each.inputs))
        }
        assert schemas and op_type not in REFUSED
        for row in rows.values():
            assert {*row.keywords, *row.ignored} <= {*names, "outputs", "fold"}, op_type
    assert set(REFUSED) <= {each.name for each in history}


def test_every_version_of_every_op_is_read_whole_or_refused_by_name():
    unread = set()
    for each in onnx.defs.get_all_schemas_with_history():
        if each.domain or each.name in (*REFUSED, *RANDOM_OPS, *CONTROL) or each.since_version > LISTED_OPSET:
            continue
        schema = find_schema(each.name, opset := max(each.since_version, 7))
        if row := import_row(each.name, opset):
            unread |= {
                f"{each.name}.{x}" for x in schema.attribute_types.keys() - {*row.keywords, *row.ignored}
            }
        elif not schema.has_body:
            unread.add(each.name)
    refused = {f"Constant.{name}" for name in ("sparse_value", "value_string", "value_strings")}
    assert unread <= refused


def run(proto, **inputs):
    return [each.tolist() for each in refimpl.evaluate(refimpl.load(proto), inputs).values()]


def test_same_padding_counts_the_dilation():
    conv = 'y = Conv <auto_pad = "SAME_UPPER", dilations = [3]> (x, w)'
    proto = model(f"(float[1, 1, 4] x) => (y) <float[1, 1, 2] w = {{1, 10}}> {{ {conv} }}")
    assert run(proto, x=np.float32([[[1, 2, 3, 4]]])) == [[[[30, 41, 2, 3]]]]


def test_integer_gemm_and_mixed_pow_never_pass_through_floats():
    big = 2**53 + 1
    proto = model("(int64[1, 1] a) => (y) <int64[1, 1] b = {1}> { y = Gemm <alpha = 3.0> (a, b, b) }")
    assert run(proto, a=np.array([[big]])) == [[[3 * big + 1]]]
    proto = model("(int64 a, uint64 n) => (y) { y = Pow (a, n) }")
    assert run(proto, a=np.int64(3), n=np.uint64(39)) == [3**39]


def test_functions_that_took_integers_in_older_opsets():
    proto = model("(int32[3] x) => (y, z) { y = Erf (x) z = ReduceLogSum (x) }", 9)
    assert run(proto, x=np.int32([-30, 1, 90])) == [[-1, 0, 1], [4]]


@pytest.mark.parametrize(("size", "shape"), [(1, (3,)), (2, (2, 3))])
def test_a_branch_that_the_shapes_decide_is_inlined(size, shape):
    """As PyTorch exports `squeeze(0)` of an open dimension."""
    inner = "If <then_branch = c () => (q) { q = local.Slope <by = 0.5> (late) }, else_branch = d () => (r) {"
    inner += " r = ImageDecoder (x) }> (yes)"
    nodes = f"""
        s = Shape <end = 1> (x)  unit = Equal (s, one)
        y = If <then_branch = a () => (p) <int64[1] zero = {{0}}> {{ p = Squeeze (late, zero) }},
                else_branch = b () => (p) {{ p = {inner} }}> (unit)
        late = Neg (x)
    """
    leaky = "e () => (t) { t = LeakyRelu <alpha: float = @by> (u) }"
    body = f"k = Constant <value = bool {{1}}> () v = If <then_branch = {leaky}, else_branch = {leaky}> (k)"
    graph = f"(float[n, 3] x) => (y) <int64[1] one = {{1}}, bool yes = {{1}}> {{ {nodes} }}"
    proto = model(graph, functions=function(f"Slope <by> (u) => (v) {{ {body} }}"))
    (y,) = refimpl.evaluate(refimpl.load(proto, dims={"n": size}), {"x": np.ones((size, 3), "f4")}).values()
    np.testing.assert_array_equal(y, np.full(shape, -1 / size, "f4"), strict=True)


def test_only_what_decides_a_shape_is_folded():
    nodes = "s = Shape (x) half = Div (s, two) t = Concat <axis = 0> (two, half) r = Reshape (x, t) "
    nodes += "c = Mul (k, k) y = Add (r, c)"
    proto = model(f"(float[n] x) => (y) <int64[1] two = {{2}}, float k = {{3}}> {{ {nodes} }}")
    program = refimpl.load(proto, dims={"n": 6})
    assert [repr(node) for node in program.nodes] == [
        "r = reshape(x, shape=(2, 3))",
        "c = multiply(k, k)",
        "y = add(r, c)",
    ]


def test_an_input_that_decides_a_shape_is_pinned():
    proto = model("(float[6] x, int64[2] s) => (y) { y = Reshape (x, s) }")
    with pytest.raises(Error, match=r"Reshape 'y'.* input 's'.*inputs="):
        refimpl.load(proto)
    with pytest.raises(Error, match=r"int64\[2\], but inputs= gives int32"):
        refimpl.load(proto, inputs={"s": np.int32([2, 3])})
    shape = np.array([2, -1])
    program = refimpl.load(proto, inputs={"s": shape})
    assert [value.name for value in program.inputs] == ["x", "s"] and program.outputs[0].shape == (2, 3)
    shape[0] = 3
    with pytest.raises(Error, match=r"was loaded as \[2, -1\], not \[3, -1\]"):
        refimpl.evaluate(program, {"x": np.zeros(6, "f4"), "s": shape})


def test_open_dimensions():
    proto = model("(float[batch, ?] x, float[batch] b, float[] free) => (y) { y = Relu (x) }")
    free = {"free": np.zeros((5, 1), "f4")}
    for program in (
        refimpl.load(proto, dims={"batch": 2, "x:1": 3}, inputs=free),
        refimpl.load(proto, inputs={"x": np.zeros((2, 3), "f4"), **free}),
    ):
        assert [value.shape for value in program.inputs] == [(2, 3), (2,), (5, 1)]
    for arguments, message in [
        ({}, "leaves 'batch', 'x:1' open"),
        ({"dims": {"bacth": 1}}, "names 'bacth', but the model's open dimensions are: 'batch', 'x:1'"),
        ({"dims": {"batch": -1}}, "at least 0"),
        ({"dims": {"batch": 1, "x:1": 1}}, "'free' declares no shape"),
        ({"dims": {"batch": 1}, "inputs": {"b": np.zeros(2)}}, r"\[batch=1\], but inputs= gives \[2\]"),
        ({"inputs": {"x": np.zeros(2)}}, r"must have shape \[batch=2, x:1\]"),
        ({"inputs": {"z": 1}}, "names 'z', but the model's inputs are"),
    ]:
        with pytest.raises(Error, match=message):
            refimpl.load(proto, **arguments)


def test_functions_are_inlined_with_their_own_opset_attributes_and_optional_inputs():
    functions = function("Soft <axis> (x) => (y) { y = Softmax <axis: int = @axis> (x) }", opset=11)
    functions += function(
        "Both <along: int = 0> (x, low) => (p, q)"
        "{ p = Clip (x, low) q = local.Soft <axis: int = @along> (p) }"
    )
    nodes = "a, y = local.Both (x) z = local.Soft (x) b, w = local.Both <along = 2> (x, one)"
    proto = model(f"({X}) => (y, z, w) <float one = {{1}}> {{ {nodes} }}", functions=functions)
    assert run(proto, x=np.zeros((2, 3, 4), "f4")) == [
        np.full((2, 3, 4), 1 / count, "f4").tolist() for count in (24, 12, 4)
    ]


def test_chains_may_be_deeper_than_the_stack_and_in_any_order():
    nodes = [f"s{at + 1} = Abs (s{at})" for at in range(1500)] + ["y = Reshape (x, s1500)"]
    proto = model(f"(float[6] x) => (y) <int64[2] s0 = {{-2, 3}}> {{ {' '.join(nodes[::-1])} }}")
    assert refimpl.load(proto).outputs[0].shape == (2, 3)


def weighty(count):
    proto = model(f"(float[{count}] x) => (y) {{ y = Add (x, w) }}")
    proto.graph.initializer.append(numpy_helper.from_array(np.arange(count, dtype="f4"), "w"))
    return proto


def test_the_source_outlives_its_file_and_the_given_model_is_untouched(tmp_path):
    proto = weighty(1000)
    onnx.save(proto, tmp_path / "m.onnx")
    programs = refimpl.load(tmp_path / "m.onnx"), refimpl.load(proto)
    (tmp_path / "m.onnx").unlink()
    assert programs[0].source() == programs[1].source() == proto == weighty(1000)


def test_weights_are_held_once():
    proto = weighty(2**20)
    tracemalloc.start()
    program = refimpl.load(proto)
    gc.collect()
    held = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert held < 1.2 * program.constants[0].data.nbytes
    assert not any(isinstance(each, onnx.ModelProto) for each in vars(program.source).values())
