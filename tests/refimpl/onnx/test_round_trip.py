"""Saved programs load as the same programs, are valid ONNX, and mean the same to other runtimes."""

import ml_dtypes
import numpy as np
import onnx
import pytest
from onnxruntime.capi import onnxruntime_pybind11_state as runtime_errors

import refimpl
from refimpl import Error, Program, constant, ops, placeholder
from refimpl.graph import SIGNATURES, rebuild
from refimpl.graph.dtypes import ALL, FLOATS, INTEGERS, ORDINARY
from refimpl.graph.formats import width
from refimpl.onnx.tables import EXPORTS
from refimpl.onnx.text import to_text
from refimpl.ops.samples import sample_programs
from tests.refimpl.onnx.models import assert_close, model, onnx_runtime, small_inputs, structure

OPS = [name for name, signature in SIGNATURES.items() if not signature.shorthand]


def reloaded(program, path):
    refimpl.save(program, path)
    return refimpl.load(path)


def as_others_see_it(proto):
    """The model with its functions in another domain, so that loading inlines their bodies."""
    return onnx.parser.parse_model(to_text(proto).replace("exactop", "other"))


def test_every_op_has_an_export_row():
    assert sorted(EXPORTS) == sorted([*OPS, "size_check"])


@pytest.mark.parametrize("op", OPS)
def test_samples_round_trip_as_valid_onnx(op):
    for program in sample_programs(op):
        proto = refimpl.to_onnx(program)
        onnx.checker.check_model(proto, full_check=True)
        for saved in (proto, onnx.parser.parse_model(to_text(proto))):
            assert structure(refimpl.load(saved)) == structure(program)


@pytest.mark.parametrize("op", OPS)
def test_samples_mean_the_same_to_others(op):
    """A body is inlined and run by the reference, in every dtype. ONNX Runtime runs float32 and int32."""
    witnessed = 0
    for program in sample_programs(op):
        proto, inputs = refimpl.to_onnx(program), small_inputs(program)
        expected = refimpl.evaluate(program, inputs).values()
        if proto.functions:
            assert_close(refimpl.evaluate(refimpl.load(as_others_see_it(proto)), inputs).values(), expected)
        values = [*program.inputs, *program.outputs]
        if all(each.size and each.dtype.name in ("float32", "int32", "int64", "bool") for each in values):
            try:
                assert_close(onnx_runtime(proto, inputs), expected)
            except runtime_errors.NotImplemented:
                continue
            except runtime_errors.Fail as error:
                assert "Pad should be smaller than kernel" in str(error)  # its own rule, not ONNX's
                continue
            witnessed += 1
    assert witnessed


@pytest.mark.parametrize("op", OPS)
def test_every_dtype_of_a_signature_can_be_saved(op):
    node = next(sample_programs(op)).nodes[-1]
    main = node.inputs[op == "where"].dtype
    for dtype in SIGNATURES[op].dtypes:
        inputs = [
            placeholder(f"x{at}", each.shape, dtype if each.dtype == main else each.dtype)
            for at, each in enumerate(node.inputs)
        ]
        changes = (
            {"dtype": next(x for x in ALL[1:] if width(x) == width(dtype)).name} if op == "bitcast" else {}
        )
        program = Program(op, inputs, {"y": rebuild(node, inputs, **changes)[0]})
        proto = refimpl.to_onnx(program)
        onnx.checker.check_model(proto, full_check=True)
        assert structure(refimpl.load(proto)) == structure(program)


def edges(dtype):
    if dtype in FLOATS:
        info = ml_dtypes.finfo(dtype)
        extremes = [info.smallest_subnormal, info.tiny, info.max, -info.max, 0.5 - float(info.eps) / 4]
        return np.array([np.nan, np.inf, -np.inf, -0.0, 0, 0.1, 1 / 3, -2.5, 0.5, 3, *extremes], dtype)
    if dtype in INTEGERS:
        info = np.iinfo(dtype)
        return np.array([info.min, info.max, info.max - 1, 0, 1, 3, info.bits - 1, info.bits, 100], dtype)
    return np.array([True, False])


@pytest.mark.parametrize(
    ("dtypes", "build"),
    [
        (FLOATS, lambda a, b: ops.remainder(a, b)),
        (FLOATS, lambda a, b: ops.round(a, halves="away")),
        (FLOATS, lambda a, b: ops.trunc(a)),
        (FLOATS, lambda a, b: ops.isfinite(a)),
        (FLOATS, lambda a, b: ops.not_equal(a, b)),
        (FLOATS, lambda a, b: ops.bitcast(a, f"uint{8 * a.dtype.itemsize}")),
        (FLOATS, lambda a, b: ops.bitcast(ops.bitcast(a, f"int{8 * a.dtype.itemsize}"), a.dtype)),
        (INTEGERS, lambda a, b: ops.clz(a)),
        (INTEGERS, lambda a, b: ops.popcount(a)),
        (INTEGERS, lambda a, b: a << b),
        (INTEGERS, lambda a, b: a >> b),
        (INTEGERS, lambda a, b: a**b),
        (INTEGERS, lambda a, b: ops.sum(a * b, 0)),
        (INTEGERS, lambda a, b: ops.max(ops.slice(a, [0], [0]), 0)),
        (INTEGERS, lambda a, b: ops.min(ops.slice(a, [0], [0]), 0)),
        (
            INTEGERS,
            lambda a, b: ops.max_pool(ops.reshape(a, (1, 1, -1)), 2, stride=2, padding=2, ceil_mode=True),
        ),
    ],
)
def test_function_bodies_are_exact_at_the_edges(dtypes, build):
    for dtype in dtypes:
        inputs = {"a": edges(dtype)[:, None], "b": edges(dtype)}
        a, b = (placeholder(name, array.shape, dtype) for name, array in inputs.items())
        program = Program("p", [a, b], {"y": build(a, b)})
        inlined = refimpl.load(as_others_see_it(refimpl.to_onnx(program)))
        got, expected = (refimpl.evaluate(each, inputs)["y"] for each in (inlined, program))
        assert repr(got.tolist()) == repr(expected.tolist()), dtype


@pytest.mark.parametrize("suffix", [".onnx", ".onnxtxt"])
def test_values_of_every_dtype_survive(suffix, tmp_path):
    bits = np.random.default_rng(0).bytes(2400)
    arrays = [edges(dtype) for dtype in ORDINARY] + [np.frombuffer(bits, dtype) for dtype in FLOATS]
    if suffix == ".onnxtxt":  # which refuses a NaN that has a payload
        with np.errstate(invalid="ignore"):
            arrays = [np.where(x != x, x.dtype.type("nan"), x) if x.dtype in FLOATS else x for x in arrays]
    arrays += [np.zeros((0, 2), "int8"), np.float32(1e-5), np.bool_(True)]
    program = Program("values", [], {f"y{at}": constant(array) for at, array in enumerate(arrays)})
    with np.errstate(invalid="ignore"):
        assert structure(reloaded(program, tmp_path / f"p{suffix}")) == structure(program)


@pytest.mark.parametrize("suffix", [".onnx", ".onnxtxt"])
def test_names_stay_text(suffix, tmp_path):
    names = ["float", "int4", "seq", "nan", "inf", "a.b", "a/b", "a b", "0", '"', "\\", "*/", "#c", "é中"]
    names += ["a\nb", "a\r\nb", " ", "{}", "y_shape", "@x", "\ufeff"]
    for name in names:
        x = placeholder(name, 2)
        y = ops.reshape(
            ops.add(x, constant(np.float32(1), name=name + "c"), name=name + "n"), (2, 1), name="y"
        )
        program = Program(name, [x], {"y": y, name * 2: ops.trunc(x), name: x})
        assert structure(reloaded(program, tmp_path / f"p{suffix}")) == structure(program)


def test_pins_survive(tmp_path):
    proto = model("(float[6] x, int64[2] s) => (y) { y = Reshape (x, s) }")
    program = refimpl.load(proto, inputs={"s": [2, 3]})
    assert program.pinned and structure(reloaded(program, tmp_path / "p.onnxtxt")) == structure(program)


def test_the_text_is_readable_and_stable(tmp_path):
    x = placeholder("x", (2, 3))
    total = ops.sum(ops.log2(x * 0.1) + ops.log2(x), 1)
    refimpl.save(Program("demo", [x], {"y": total}), tmp_path / "p.onnxtxt")
    assert (tmp_path / "p.onnxtxt").read_bytes().decode().splitlines() == [
        '<ir_version: 11, opset_import: ["": 23, "exactop": 1]>',
        "demo (float[2, 3] x) => (float[2] y)",
        "<",
        "  float y_constant = {0.1}",
        ">",
        "{",
        "  y_multiply = Mul (x, y_constant)",
        "  y_log2 = exactop.log2 (y_multiply)",
        "  y_log2_2 = exactop.log2 (x)",
        "  y_add = Add (y_log2, y_log2_2)",
        "  y_axes = Constant <value = int64[1] {1}> ()",
        "  y = ReduceSum <keepdims = 0> (y_add, y_axes)",
        "}",
        "",
        '<domain: "exactop", opset_import: ["": 23]>',
        "log2 (x) => (y)",
        "{",
        "  y_constant = Constant <value = float {0.6931472}> ()",
        "  y_log = Log (x)",
        "  y = Div (y_log, y_constant)",
        "}",
    ]


def test_one_op_may_have_several_bodies():
    x = placeholder("x", (2, 3))
    program = Program("p", [x], {"y": ops.sort(x, 0), "z": ops.sort(x, 1, descending=True)})
    proto, inputs = refimpl.to_onnx(program), small_inputs(program)
    assert structure(refimpl.load(proto)) == structure(program)
    assert_close(onnx_runtime(proto, inputs), [np.sort(inputs["x"], 0), -np.sort(-inputs["x"], 1)])


@pytest.mark.parametrize(
    ("name", "file", "message"),
    [
        ("a\0b", "p.onnxtxt", "NUL"),
        ("\ud800", "p.onnx", "UTF-8"),
        ("x", "p.txt", "suffix must be .onnx"),
        ("x", "absent/p.onnx", "there is no folder"),
    ],
)
def test_a_failed_save_loses_nothing(name, file, message, tmp_path):
    old = {tmp_path / each: b"old" for each in ("p.onnx", "p.onnxtxt", "p.txt")}
    for path, data in old.items():
        path.write_bytes(data)
    x = placeholder(name, 2)
    with pytest.raises(Error, match=message):
        refimpl.save(Program("p", [x], {"y": -x}), tmp_path / file)
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == old


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_text_changes_no_bit_of_a_nan(dtype, tmp_path):
    def saved(array):
        refimpl.save(Program("p", [], {"y": -refimpl.constant(array)}), tmp_path / "p.onnxtxt")
        return refimpl.load(tmp_path / "p.onnxtxt").constants[0].data

    nans = np.copysign(np.nan, np.array([1, -1], dtype))
    assert saved(nans).tobytes() == nans.tobytes()
    with pytest.raises(Error, match="a NaN that has a payload"):
        saved((nans.view(f"u{nans.itemsize}") + 1).view(dtype))
