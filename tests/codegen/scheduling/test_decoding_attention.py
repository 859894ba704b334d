"""Attention of a few queries, on a cache whose length is known only at run time."""

import numpy as np
import pytest

import codegen
import refimpl
from refimpl import ops
from tests.codegen.passes.reading import faults_in

ROOM = 37
MASKS = {
    "before": lambda keys, n: keys < n,
    "up to": lambda keys, n: ~(keys > n),
    "a window": lambda keys, n: (keys <= n) & (keys > n - 11),
}


def attention(mask, queries=1, width=8, dtype="float32", lengths="int64"):
    q = refimpl.placeholder("q", (2, queries, width), dtype)
    k, v = (refimpl.placeholder(name, (2, ROOM, width), dtype) for name in "kv")
    n = refimpl.placeholder("n", (2, 1, 1), lengths)
    scores = ops.where(
        MASKS[mask](ops.arange(ROOM, dtype=lengths), n), q @ ops.permute_dims(k, (0, 2, 1)), -np.inf
    )
    return refimpl.Program("step", [q, k, v, n], {"y": ops.softmax(scores) @ v})


def assert_stops(kernel, mask, lengths, tolerance=1e-5):
    """A masked value that was read would make its sum NaN."""
    program, random = kernel.program, np.random.default_rng(0)
    given = {x.name: random.standard_normal(x.shape).astype(x.dtype) for x in program.inputs[:3]}
    given["n"] = np.reshape(lengths, (2, 1, 1)).astype(program.inputs[3].dtype)
    expected = refimpl.evaluate(program, given)["y"]
    given["v"][~MASKS[mask](np.arange(ROOM), given["n"][:, 0])] = np.nan
    np.testing.assert_allclose(kernel(*given.values()), expected, atol=tolerance)


def test_the_keys_end_at_the_length():
    steps = codegen.schedule(program := attention("before"), cpu="avx2").online_softmax("y")
    kernel = codegen.compile(program, "loops", steps.tile_attention("y", queries=1, keys=16))
    assert_stops(kernel, "before", (1, 21))


@pytest.mark.parametrize(
    ("mask", "settings"),
    [
        pytest.param("a window", {"queries": 3, "width": 48}, marks=pytest.mark.thorough),
        pytest.param("up to", {"width": 16, "lengths": "int32"}, marks=pytest.mark.thorough),
        pytest.param("before", {"queries": 4, "width": 160, "dtype": "float64"}, marks=pytest.mark.slow),
        pytest.param("before", {"queries": 2, "width": 16, "dtype": "float16"}, marks=pytest.mark.slow),
    ],
)
def test_any_length(mask, settings):
    kernel = codegen.compile(attention(mask, **settings))
    assert not faults_in(kernel.source)
    for lengths in (0, 1), (ROOM - 1, ROOM), (17, 24), (-5, ROOM + 3), (-(2**31) + 20, 2**31 - 1):
        assert_stops(kernel, mask, lengths, 1e-2 if settings.get("dtype") == "float16" else 1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("settings", [{"width": 5}, {"queries": 19}])
def test_tiles_of_other_shapes(settings):
    program = attention("a window", **settings)
    steps = codegen.schedule(program).online_softmax("y").tile_attention("y", queries=8, keys=8)
    report = refimpl.check(codegen.compile(program, "c", steps), program, ranges={"n": (0, ROOM)})
    assert report.ok, report
