"""The tuned CPU schedules: right on every pattern and CPU, the same on any number of threads, and lean."""

import re
import tracemalloc

import numpy as np
import pytest

import codegen
import refimpl
from refimpl import ops
from refimpl.oracle.inputs import draw
from tests.codegen.scheduling.patterns import PATTERNS, program, reflected, weights

OTHERS = ("avx2", "generic", "neon")
CASES = [
    pytest.param(name, cpu, marks=[] if cpu in ("avx512", OTHERS[at % 3]) else [pytest.mark.slow])
    for at, name in enumerate(PATTERNS)
    for cpu in ("avx512", *OTHERS)
]


@pytest.mark.thorough
@pytest.mark.parametrize(("name", "cpu"), CASES)
def test_a_pattern_is_right_and_the_same_on_any_number_of_threads(name, cpu):
    pattern = PATTERNS[name]
    one, three = (codegen.compile(pattern, cpu=cpu, threads=threads) for threads in (1, 3))
    refimpl.assert_matches(one, pattern)
    arrays = draw(pattern).values()
    assert np.asarray(one(*arrays)).tobytes() == np.asarray(three(*arrays)).tobytes()


@pytest.mark.parametrize("name", [name for name in PATTERNS if not name.startswith(("top", "sort"))])
def test_no_vector_is_put_together_lane_by_lane(name):
    text = codegen.emit(PATTERNS[name], cpu="avx512")
    assert re.search(r"load_\w*x\d+\(", text)
    assert "_lanes" not in text


@pytest.mark.parametrize("cpu", ["avx512", "avx2", "generic"])
def test_conversions_in_vectors_equal_numpy_on_every_half_and_byte(cpu):
    halves = np.arange(2**16, dtype=np.uint16).view(np.float16)
    with np.errstate(all="ignore"):
        wide = halves.astype(np.float32)
        ties = (wide + np.roll(wide, 1)) / 2
        floats = np.stack([wide, ties, np.nextafter(ties, np.float32(0)), ties * np.float32(1.0005)])
        cases = [(halves, "float32"), (floats, "float16")]
        cases += [(np.arange(256).astype(dtype), "float32") for dtype in ("int8", "uint8")]
        expected = [x.astype(dtype) for x, dtype in cases]
    inputs = [refimpl.placeholder(f"x{at}", x.shape, x.dtype) for at, (x, _) in enumerate(cases)]
    outputs = {f"y{at}": ops.astype(inputs[at], dtype) for at, (_, dtype) in enumerate(cases)}
    kernel = codegen.compile(refimpl.Program("casts", inputs, outputs), cpu=cpu)
    for got, want in zip(kernel(*(x for x, _ in cases)), expected, strict=True):
        np.testing.assert_array_equal(got, want)


@pytest.mark.parametrize("k", [6, 40])
@pytest.mark.parametrize("order", ["rising", "falling", "constant", "two values"])
def test_top_k_of_ordered_or_tied_data(order, k):
    x = {"rising": np.arange(9001), "falling": -np.arange(9001), "constant": np.ones(9001)}.get(
        order, np.arange(9001) % 701 == 700
    ).astype(np.float32)
    values, indices = codegen.compile(program("top", lambda a: ops.top_k(a, k), x.shape))(x)
    expected = np.argsort(-x, kind="stable")[:k]
    assert indices.tolist() == expected.tolist()
    assert values.tolist() == x[expected].tolist()


def test_top_k_takes_little_memory():
    kernel = codegen.compile(program("top", lambda a: ops.top_k(a, 8192), (8192,), dtype="float64"))
    x = np.random.default_rng(0).normal(size=8192)
    tracemalloc.start()
    kernel(x)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert 2 * x.nbytes <= peak < 1e6


def test_small_work_stays_on_one_thread():
    small, large = (codegen.emit(program("p", ops.add, shape, shape)) for shape in [(100, 32), (1000, 320)])
    assert "omp parallel" in large
    assert "omp parallel" not in small


def layers(count):
    def build(x):
        for _ in range(count):
            x = ops.relu(x @ weights(64, 64) + weights(64))
        return x

    return codegen.emit(program("layers", build, (32, 64)), cpu="avx512")


def test_identical_layers_share_one_fused_function_and_two_buffers():
    text = layers(9)
    assert text.count("static void") == 1
    assert len(re.findall(r"^  \w+_kernel\(", text, re.M)) == 9
    assert f"layers_workspace_bytes = {2 * 32 * 64 * 4};" in text


def test_the_steps_of_a_recurrence_share_one_packed_copy_of_their_weights():
    shared = refimpl.constant(weights(2, 40, 40))

    def steps(state):
        for half in (0, 1, 0, 1):
            state = ops.tanh(state @ ops.reshape(ops.slice(shared, [half], [half + 1]), (40, 40)))
        return state

    chain = program("chain", steps, (2, 40))
    entry = codegen.emit(chain).rpartition("\nvoid ")[2]
    assert len(set(re.findall(r"\w+_packed\w*", entry))) == 2
    refimpl.assert_matches(codegen.compile(chain), chain)


def test_a_gated_pair_of_vector_products_reads_its_weights_in_rows():
    gated = program("gated", lambda a: ops.sigmoid(a @ weights(67, 150)) * (a @ -weights(67, 150)), (1, 67))
    assert "load_strided" not in codegen.emit(gated, cpu="avx512")


def test_a_window_far_larger_than_its_input_takes_no_idle_taps():
    pooled = program("pooled", lambda a: ops.avg_pool(a, 77, stride=77, ceil_mode=True), (1, 5, 4, 3))
    assert "77" not in re.sub(r"//.*|#.*", "", codegen.emit(pooled, "loops", "plain"))
    refimpl.assert_matches(codegen.compile(pooled), pooled)


def test_windows_read_reflected_padding_from_a_copy_of_its_own_size():
    def build(a):
        return ops.conv(ops.pad(a, [0, 0, 2, 2] * 2, mode="reflect"), weights(16, 3, 5, 5))

    mirrored = program("mirrored", build, (1, 3, 9, 11))
    assert re.findall(r"temporary \w+: float32(\[.*\])", codegen.emit(mirrored, "loops")) == [
        "[1, 3, 13, 15]"
    ]


def temporaries(subject, cpu="avx2"):
    return re.findall(r"temporary \w+: float32(\[.*)", codegen.emit(subject, "loops", cpu=cpu))


def test_channels_stay_last_through_norms_borders_and_resizes():
    images = [each for each in temporaries(PATTERNS["image_to_image"]) if re.match(r"\[1, 16, (?!1,)", each)]
    assert len(images) >= 4
    assert all(each.endswith("in order [0, 2, 3, 1]") for each in images)


@pytest.mark.thorough
def test_a_last_layer_with_few_filters_reads_planes():
    def build(a):
        return ops.conv(reflected(ops.conv(a, weights(16, 3, 1, 1)), 2), weights(3, 16, 5, 5))

    last = program("last", build, (1, 3, 7, 43))
    assert temporaries(last) == ["[1, 16, 7, 43] in order [0, 2, 3, 1]", "[1, 16, 11, 47]"]
    refimpl.assert_matches(codegen.compile(last), last)


def test_only_the_edges_of_a_reflected_row_are_gathered():
    text = codegen.emit(program("mirrored", reflected, (1, 1, 5, 300)), cpu="avx2")
    assert "load_f32x8(" in text


@pytest.mark.parametrize("cpu", ["avx2", "avx512"])
def test_large_weights_are_packed_on_either_side_of_a_product(cpu):
    for build, shape in (
        (lambda a: a @ weights(512, 512), (16, 512)),
        (lambda a: weights(512, 512) @ a, (512, 64)),
    ):
        steps = codegen.schedule(program("p", build, shape), start="tuned", cpu=cpu)
        assert any(name == "cache_read" and args[1] != "a" for name, args, _ in steps.directives)


def test_unaligned_rows_are_packed_before_they_are_reused():
    text = codegen.emit(program("odd", ops.matmul, (301, 257), (257, 333)), cpu="avx512")
    assert "load_part" not in text.partition("void y_kernel")[2]
    assert "b_packed" in text


def test_buffers_that_share_memory_have_one_middle():
    def build(a):
        for before, after in (64, 128), (128, 64), (64, 96), (96, 64):
            a = a @ weights(before, after)
        return a

    text = codegen.emit(program("p", build, (256, 64)), cpu="avx2")
    wide, _, narrow = (int(x or 0) for x in re.findall(r"\(float \*\)\(?workspace(?: \+ (\d+))?", text))
    assert narrow + 256 * 96 * 2 == wide + 256 * 128 * 2


def test_a_gather_of_single_elements_stays_out_of_a_register_tile():
    places = np.arange(20 * 40).reshape(20, 40) * 7 % 30
    biased = program("biased", lambda a: a @ weights(30, 40) + ops.take_along_axis(a, places, 1), (20, 30))
    assert codegen.emit(biased).count("static void") == 2


@pytest.mark.parametrize(("steps", "kernels"), [(3, 1), (9, 2)])
def test_a_long_epilogue_stays_out_of_a_register_tile(steps, kernels):
    def build(a):
        y = a @ weights(30, 40)
        for step in range(steps):
            y = ops.round(y / (step + 2))
        return y

    assert codegen.emit(program("rounded", build, (20, 30)), "loops").count("temporary ") == kernels - 1


def test_floats_saturate_to_short_integers_in_vectors():
    x = np.float32(
        [np.nan, np.inf, -np.inf, 3e9, -3e9, 65536.5, 300.9, 255.9, 127.9, -0.9, -128.9, -129, 7.5]
    )
    source, dtypes = refimpl.placeholder("x", x.shape, x.dtype), ("int8", "uint8", "int16", "uint16")
    casts = refimpl.Program("casts", [source], {f"as_{each}": ops.astype(source, each) for each in dtypes})
    assert len(set(re.findall(r"[iu](?:8|16)x\d+_from_f32", codegen.emit(casts)))) == len(dtypes)
    for got, dtype in zip(codegen.compile(casts)(x), dtypes, strict=True):
        limits = np.iinfo(dtype)
        assert got.tolist() == np.trunc(np.nan_to_num(x)).clip(limits.min, limits.max).tolist()


@pytest.mark.parametrize("target", ["c", "cuda-emulated"])
def test_the_only_temporary_may_be_empty(target):
    shapes = (1, 1, 0, 1), (1, 1, 1, 1), (1, 1, 1, 1)
    subject = program("padding", lambda a, b, w: ops.conv(a @ b, w, padding=(1, 0)), *shapes)
    got = codegen.compile(subject, target)(*(np.ones(shape, "float32") for shape in shapes))
    assert got.tolist() == [[[[0], [0]]]]


def test_a_reshape_is_no_copy():
    chain = program("p", lambda a: ops.relu(ops.reshape(ops.reshape(a, (6, 35)), (15, 14))), (2, 3, 5, 7))
    for schedule in ("plain", "tuned"):
        assert "workspace" not in codegen.emit(chain, schedule=schedule)


def test_padding_meets_infinite_constant_weights():
    """0 × inf is NaN, so the products with padding may be left out only if the weights are finite."""
    kernel = np.ones((16, 1, 3), np.float32)
    kernel[:, :, 0] = np.inf
    y = codegen.compile(program("p", lambda a: ops.conv(a, kernel, padding=1), (1, 1, 4)))(
        np.ones((1, 1, 4), "f")
    )
    np.testing.assert_array_equal(y[0, 0], [np.nan, np.inf, np.inf, np.inf])


@pytest.mark.slow
def test_a_kernel_on_more_than_2_to_the_31_elements():
    shape = (3, 2**30 - 5)
    x = np.zeros(shape, np.int8)
    x[2, -2] = 7
    both = program("p", lambda a: (a + 1, ops.argmax(a)), shape, dtype="int8")
    y, at = codegen.compile(both)(x)
    assert at == x.size - 2
    assert y[2, -3:].tolist() == [1, 8, 1]
    assert y.sum(dtype=np.int64) == x.size + 7


@pytest.mark.parametrize("is_tied", [False, True])
def test_the_weights_of_one_row_are_packed_unless_that_would_hold_them_twice(is_tied):
    table, token = (
        refimpl.constant(np.ones((2048, 96), "float32")),
        refimpl.placeholder("token", (1,), "int64"),
    )
    x = refimpl.placeholder("x", (1, 96))
    y = (x + ops.take(table, token, 0) if is_tied else x) @ ops.permute_dims(table)
    (held,) = codegen.packed_constants(refimpl.Program("head", [x, token], {"y": y}), cpu="avx2")
    assert (held.shape == table.shape) == is_tied


@pytest.mark.parametrize("cpu", ["avx512", "avx2"])
def test_many_rows_meet_large_weights_a_group_at_a_time(cpu):
    random = np.random.default_rng(0)
    x, weights, rest = (random.integers(-3, 4, shape) for shape in ((709, 301), (301, 467), (709, 467)))
    a, b = (refimpl.placeholder(name, each.shape, "float32") for name, each in (("a", x), ("b", rest)))
    program = refimpl.Program("f", [a, b], {"y": a @ refimpl.constant(weights, "float32") + b})
    steps = codegen.schedule(program, "c", "tuned", cpu=cpu)
    assert [loop[0] for loop, trips in steps.stages["y"].items() if trips > 1][:4] == list("ijik")
    assert {"b", "y"} <= {args[1] for name, args, _ in steps.directives if name == "prefetch"}
    got = codegen.compile(program, "c", steps)(x.astype("float32"), rest.astype("float32"))
    np.testing.assert_array_equal(got, x @ weights + rest)
