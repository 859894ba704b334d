"""Every cast to and from a narrow type, on every bit pattern and on each tie, against the reference."""

import numpy as np
import pytest

import codegen
import refimpl
from codegen.ir import codes
from codegen.runtime.kernel import Kernel, Runner, lap_timer
from refimpl import Program, ops, placeholder
from refimpl.errors import Unsupported
from refimpl.graph.dtypes import ALL, BOOL, NARROW, NARROW_FLOATS, ORDINARY
from refimpl.graph.formats import FORMATS, width

WAYS = {
    "tuned": {},
    "plain": {"schedule": "plain"},
    "loops": {"target": "loops"},
    "avx512": {"cpu": "avx512"},
    "generic": {"cpu": "generic"},
    "emulated": {"target": "cuda-emulated"},
}
COMMON = [np.dtype(name) for name in ("float32", "float64", "int32")]


def patterns(dtype):
    return np.arange(2 ** width(dtype), dtype=np.uint8).view(dtype)


def near_ties(dtype, source):
    """The narrow type's values and the ties between them, each with its neighbours in the source type."""
    if source in NARROW or source.itemsize == 1:
        return patterns(source) if source != BOOL else np.array([False, True])
    with np.errstate(all="ignore"):
        values = patterns(dtype).astype(np.float64)
        values = np.unique(values[np.isfinite(values)])
        beyond = [values[0] / 2, 2 * values[-1] - values[-2], 2 * values[-1], 1e-45, 3e38, 1e300, 1e-300]
        values = np.unique([*values, *beyond, *np.negative(beyond)])
        points = np.concatenate([values, (values[1:] + values[:-1]) / 2])
        if source in FORMATS:
            points = np.array([*points, -0.0, np.inf, -np.inf, np.nan, -np.nan]).astype(source)
        else:
            low, high = np.iinfo(source).min, np.iinfo(source).max
            points = np.array([low, high, *(int(x) for x in points if low <= x < high)], source)
    bits = np.unique(points.view(f"u{source.itemsize}"))
    return np.concatenate([bits - 1, bits, bits + 1]).view(source)


def modes(dtype):
    if dtype not in NARROW_FLOATS:
        return [{}]
    roundings = ["nearest"] if FORMATS[dtype].has_zero else ["nearest", "up", "down"]
    saturations = [False, True] if FORMATS[dtype].has_nan else [True]
    return [{"saturate": x, "rounding": y} for x in saturations for y in roundings]


def casts(dtypes, others):
    """One program with all the casts between two groups, and its inputs."""
    given, outputs = {}, {}
    for dtype in dtypes:
        given[x := placeholder(f"all_{dtype}", (2 ** width(dtype),), dtype)] = patterns(dtype)
        for other in others:
            outputs[f"{dtype}_to_{other}"] = ops.astype(x, other)
            ties = near_ties(dtype, other)
            given[y := placeholder(f"{other}_near_{dtype}", ties.shape, other)] = ties
            outputs |= {f"{y.name}_{at}": ops.astype(y, dtype, **how) for at, how in enumerate(modes(dtype))}
    return Program("casts", list(given), outputs), list(given.values())


def assert_same(program, arrays, run):
    results = refimpl.evaluate(
        program, {x.name: each for x, each in zip(program.inputs, arrays, strict=True)}
    )
    for value, got, exact in zip(program.outputs, run(*arrays), results.values(), strict=True):
        assert (got.dtype, got.shape) == (exact.dtype, exact.shape)
        with np.errstate(invalid="ignore"):
            same = (got.view(f"u{got.itemsize}") == exact.view(f"u{got.itemsize}")) | (got != got) & (
                exact != exact
            )
        assert same.all(), f"{value.name} at {np.flatnonzero(~same)}: {got[~same]} for {exact[~same]}"


@pytest.mark.parametrize(
    "way", ["loops", *(pytest.param(x, marks=pytest.mark.thorough) for x in ("tuned", "emulated"))]
)
def test_every_type_to_and_from_float32(way):
    program, arrays = casts(NARROW, COMMON[:1])
    assert_same(program, arrays, codegen.compile(program, **WAYS[way]))


@pytest.mark.slow
@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("dtype", NARROW, ids=str)
def test_every_cast(dtype, way):
    program, arrays = casts([dtype], ALL if way in ("tuned", "loops") else COMMON)
    assert_same(program, arrays, codegen.compile(program, **WAYS[way]))


@pytest.mark.gpu
@pytest.mark.slow
@pytest.mark.parametrize("dtype", NARROW, ids=str)
def test_every_cast_on_a_gpu(dtype):
    program, arrays = casts([dtype], ORDINARY)
    assert_same(program, arrays, codegen.compile(program, target="cuda"))


@pytest.mark.parametrize("way", ["loops", pytest.param("tuned", marks=pytest.mark.slow)])
def test_bitcasts_keep_every_pattern(way):
    inputs = [placeholder(f"x_{x}", (2 ** width(x),), x) for x in ALL if width(x) <= 8 and x != BOOL]
    pairs = [
        (x, to)
        for x in inputs
        for to in ALL
        if width(to) == width(x.dtype) and NARROW.count(to) + NARROW.count(x.dtype)
    ]
    program = Program("bitcasts", inputs, {f"{x.name}_as_{to}": ops.bitcast(x, to) for x, to in pairs})
    results = codegen.compile(program, **WAYS[way])(*(patterns(x.dtype) for x in inputs))
    for (x, to), got in zip(pairs, results, strict=True):
        exact = patterns(x.dtype).view(np.uint8)
        assert got.tobytes() == (exact != 0 if to == BOOL else exact).tobytes()


def test_packing_is_row_major_with_the_first_element_lowest():
    assert codes.packed(np.array([[1, -2, 3]] * 3).astype("int4").T).tobytes().hex() == "11e1ee3303"
    assert codes.packed(np.array([1, 2, 3, 0, 2]).astype("uint2")).tobytes().hex() == "3902"


def test_a_bound_call_packs_what_the_arrays_then_hold():
    x = placeholder("x", (3, 3), "int4")
    kernel = codegen.compile(Program("turn", [x], {"y": ops.permute_dims(x, (1, 0))}), target="loops")
    array, out = np.zeros((3, 3), "int4"), np.zeros((3, 3), "int4")
    bound = kernel.bind(array)
    array[...] = np.arange(-4, 5).reshape(3, 3)
    assert bound().tolist() == kernel(array, out=out).tolist() == out.tolist() == array.T.tolist()
    assert "x[2, 0] = 2" in kernel.trace(array, at=(0, 2))


@pytest.mark.parametrize(
    "way", ["loops", *(pytest.param(x, marks=pytest.mark.slow) for x in ("tuned", "emulated"))]
)
def test_packed_tensors_of_odd_sizes_in_every_role(way):
    rows, one, none = (
        placeholder(*x)
        for x in [("rows", (3, 5), "int4"), ("one", (), "uint2"), ("none", (0, 3), "float4_e2m1fn")]
    )

    def step(total, row):
        return ops.astype(ops.astype(total, "int8") + ops.astype(row, "int8"), "int4"), total

    last, stacked = refimpl.loop(step, refimpl.constant(np.arange(5).astype("int4")), rows)
    outputs = {"rows": rows, "one": one, "none": none, "last": last, "stacked": stacked}
    outputs |= {"spread": ops.broadcast_to(one, (7,)), "flat": ops.reshape(rows, (15,))}
    outputs |= {"fixed": ops.identity(refimpl.constant(np.array([0.5, -6, -0.0], "float4_e2m1fn")))}
    program = Program("odd", [rows, one, none], outputs)
    arrays = np.arange(-8, 7).reshape(3, 5).astype("int4"), np.array(3, "uint2"), np.zeros((0, 3), none.dtype)
    assert_same(program, arrays, codegen.compile(program, **WAYS[way]))


def test_only_a_helpers_own_name_is_changed():
    x = placeholder("unpack_int4", (4,), "int4")
    text = codegen.emit(Program("widen_int4", [x], {"y": ops.astype(x, "int8")}), schedule="plain")
    assert "void widen_int4(const uint8_t *restrict unpack_int4_, int8_t *restrict y)" in text


def test_cinn_refuses_them_by_name():
    x = placeholder("x", (4,))
    with pytest.raises(Unsupported, match=r"'cinn' has no narrow types, and 'y' is float8_e5m2\[4\]"):
        codegen.emit(Program("cast", [x], {"y": ops.astype(x, "float8_e5m2")}), "cinn")


def test_a_kernel_with_packed_tensors_keeps_its_runner_s_time_for_each_launch():
    class TwoLaunches(Runner):
        def run(self, tensors):
            tensors[1][...] = tensors[0]

        def laps(self, tensors):
            return lambda: self.run(tensors) or [1.0, 2.0]

    x = refimpl.placeholder("x", (3,), "int4")
    kernel = Kernel("", TwoLaunches(refimpl.Program("copy", [x], {"y": ops.identity(x)})))
    (y,), seconds = lap_timer(kernel, [np.array([1, -2, 3], "int4")])()
    assert (y.tolist(), seconds) == ([1, -2, 3], [1.0, 2.0])
