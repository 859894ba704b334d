"""Narrow types in ONNX's models and in numpy's files."""

import numpy as np
import onnx
import onnx.inliner
import pytest
from onnx import helper, numpy_helper

import refimpl
from refimpl import Program, ops, placeholder
from refimpl.graph.dtypes import ALL, NARROW
from refimpl.graph.formats import width
from refimpl.onnx import read_inputs
from refimpl.onnx.tensors import type_code, write_npy
from refimpl.ops.samples import sample_programs
from refimpl.oracle.inputs import draw

narrow = pytest.mark.parametrize("dtype", NARROW, ids=str)


def patterns(dtype, count=None):
    return np.resize(np.arange(2 ** width(dtype), dtype=np.uint8), count or 2 ** width(dtype)).view(dtype)


def by_bodies(program):
    """As a runtime that does not know our functions sees it."""
    return refimpl.load(onnx.inliner.inline_local_functions(refimpl.to_onnx(program)))


def same_values(a, b):
    return repr(a.astype(float).tolist()) == repr(b.astype(float).tolist())


def test_every_sample_is_saved_as_a_valid_model_of_the_same_meaning():
    for program in sample_programs(narrow=True):
        model, inputs = refimpl.to_onnx(program), draw(program)
        onnx.checker.check_model(model, full_check=True)
        assert list(map(repr, refimpl.load(model).nodes)) == list(map(repr, program.nodes))
        ours, theirs = (refimpl.evaluate(each, inputs)["y"] for each in (program, by_bodies(program)))
        assert same_values(ours, theirs), program.name


@narrow
@pytest.mark.parametrize(
    ("suffix", "count"),
    [(".onnxtxt", 257), (".onnx", 257), pytest.param(".onnx", 2**18 + 1, marks=pytest.mark.thorough)],
)
def test_constants_keep_their_bits(dtype, suffix, count, tmp_path):
    data = patterns(dtype, count)
    refimpl.save(
        Program("p", [], {"y": ops.identity(refimpl.constant(data))}), path := tmp_path / f"p{suffix}"
    )
    (loaded,) = refimpl.load(path).constants
    assert (loaded.dtype, loaded.data.tobytes()) == (dtype, data.tobytes())


@narrow
def test_the_body_of_a_bitcast(dtype):
    other = next(each for each in ALL[1:] if width(each) == width(dtype) and each != dtype)
    for source, to in (dtype, other), (other, dtype):
        data = patterns(source)
        data = data[(data == data) | (np.count_nonzero(data != data) == 1)]  # NaN has no payload in ONNX
        x = placeholder("x", data.shape, source)
        got = refimpl.evaluate(by_bodies(Program("p", [x], {"y": ops.bitcast(x, to)})), {"x": data})["y"]
        assert same_values(got, data.view(to))


@narrow
def test_numpy_files(dtype, tmp_path):
    data, x = patterns(dtype, 6).reshape(2, 3), placeholder("x", (2, 3), dtype)
    np.save(tmp_path / "plain.npy", np.asfortranarray(data))
    np.savez(tmp_path / "plain.npz", x=data)
    with open(tmp_path / "ours.npy", "wb") as file:
        write_npy(file, data)
    assert np.load(tmp_path / "ours.npy").dtype == dtype
    for name in "plain.npy", "plain.npz", "ours.npy":
        y = refimpl.evaluate(Program("p", [x], {"y": ops.identity(x)}), read_inputs(tmp_path / name, ["x"]))[
            "y"
        ]
        assert (y.dtype, y.tobytes()) == (dtype, data.tobytes())


def one_node(op, x, result, constants, **attrs):
    graph = helper.make_graph(
        [helper.make_node(op, ["x", *constants], ["y"], **attrs)],
        "g",
        [helper.make_tensor_value_info("x", type_code(x.dtype), x.shape)],
        [helper.make_tensor_value_info("y", type_code(np.dtype(result)), x.shape)],
        [numpy_helper.from_array(array, name) for name, array in constants.items()],
    )
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 25)])


@pytest.mark.parametrize(("saturate", "last"), [(1, 448), (0, np.nan)])
def test_blocks_with_scales_that_are_powers_of_two(saturate, last):
    x, scales = np.float32([[1, 2, 3, 4, 500]]), {"s": np.array([[0.5, 4, 1]], "float8_e8m0fnu")}
    how = {"block_size": 2, "output_dtype": onnx.TensorProto.FLOAT8E4M3FN, "saturate": saturate}
    q = refimpl.evaluate(
        refimpl.load(one_node("QuantizeLinear", x, "float8_e4m3fn", scales, **how)), {"x": x}
    )["y"]
    assert same_values(q, np.array([[2, 4, 0.75, 1, last]]))
    back = one_node(
        "DequantizeLinear", q, "float16", scales, block_size=2, output_dtype=onnx.TensorProto.FLOAT16
    )
    assert same_values(refimpl.evaluate(refimpl.load(back), {"x": q})["y"], np.array([[1, 2, 3, 4, last]]))
    with pytest.raises(refimpl.Error, match="output_dtype must say"):
        refimpl.load(one_node("DequantizeLinear", q, "float32", scales, block_size=2))


def test_narrow_weights_are_not_decoded_at_load():
    weights = patterns(np.dtype("uint4"), 64).reshape(2, 32)
    constants = {"s": np.ones((2, 2), np.float32), "z": np.full((2, 2), 8, "uint4")}
    model = one_node("DequantizeLinear", weights, "float32", constants, block_size=16)
    del model.graph.input[:]
    model.graph.initializer.append(numpy_helper.from_array(weights, "x"))
    kept = {(x.dtype.name, x.size) for x in refimpl.load(model).constants}
    assert kept == {("uint4", 64), ("uint4", 4), ("float32", 4)}
