"""Outputs that update an input, in its memory and apart from it."""

import re

import numpy as np
import pytest

import codegen
import refimpl
from refimpl import ops
from tests.codegen.bundles.building import QUICK, build, needs
from tests.codegen.passes.reading import faults_in
from tests.refimpl.onnx.microsoft_cases import grouped
from tests.refimpl.onnx.models import model

cache, rows = refimpl.placeholder("cache", (2, 6, 3)), refimpl.placeholder("rows", (2, 2, 3))
places = refimpl.placeholder("places", (2,), "int64")


def written(x=cache, new=rows, **settings):
    return ops.scatter(x, ops.reshape(places, (1, 2, 1)), new, 1, **settings)


def program_of(**outputs):
    return refimpl.Program("step", [cache, rows, places], outputs)


def arrays(at=(4, 1)):
    random = np.random.default_rng(0)
    return [*(random.standard_normal(x.shape, "f4") for x in (cache, rows)), np.int64(at)]


def assert_updates(kernel, given, pairs):
    """It gives the reference's results apart, and then in place."""
    program = kernel.program
    assert kernel.updates == pairs
    inputs = {x.name: each.copy() for x, each in zip(program.inputs, given, strict=True)}
    expected = refimpl.evaluate(program, inputs)
    for shared in {}, pairs:
        out = [
            inputs[shared[y.name]].reshape(y.shape) if y.name in shared else np.empty(y.shape, y.dtype)
            for y in program.outputs
        ]
        kernel(*inputs.values(), out=out)
        for got, wanted in zip(out, expected.values(), strict=True):
            np.testing.assert_allclose(got, wanted, atol=1e-5)


SAFE = {
    "read afterwards": lambda: {"y": (y := written()), "z": ops.sum(y, 1)},
    "the input read before": lambda: {
        "z": (z := ops.sum(cache, 1, keepdims=True)),
        "y": written(new=rows + z),
    },
    "added": lambda: {"y": written(reduction="add")},
    "through views": lambda: {
        "y": ops.reshape(ops.scatter_nd(cache, ops.reshape(places % 2, (2, 1)), ops.sum(rows)), -1)
    },
    "a view of it too": lambda: {"z": ops.reshape(y := written(), -1), "y": y},
    "no rows": lambda: {"y": ops.scatter(cache, np.zeros((1, 0, 1), "i8"), np.zeros((2, 0, 3), "f4"), 1)},
}
UNSAFE = {
    "no scatter": lambda: {"y": cache + 1},
    "the input read afterwards": lambda: {"y": (y := written()), "z": y - cache},
    "the input is an output": lambda: {"y": written(), "cache": cache},
    "its rows come from the input": lambda: {"y": written(new=ops.slice(cache, [1], [3], axes=1))},
    "of a copy": lambda: {"y": written(cache * 2)},
}


@pytest.mark.parametrize("target", ["loops", pytest.param("c", marks=pytest.mark.thorough)])
@pytest.mark.parametrize("case", SAFE)
def test_an_update_may_lie_in_its_input(case, target):
    assert_updates(codegen.compile(program_of(**SAFE[case]()), target), arrays(), {"y": "cache"})


@pytest.mark.parametrize("case", UNSAFE)
def test_other_sharing_is_refused(case):
    program, given = program_of(**UNSAFE[case]()), arrays()
    kernel = codegen.compile(program, "loops")
    assert_updates(kernel, given, {})
    out = [given[0], *(np.empty(y.shape, y.dtype) for y in program.outputs[1:])]
    with pytest.raises(refimpl.Error, match=r"overlaps input 'cache'\. Give it an array of its own"):
        kernel.bind(*given, out=out)
    assert "void step(const float *restrict cache" in codegen.emit(program)


def test_of_two_updates_of_one_input_only_the_last_may_lie_in_it():
    kernel = codegen.compile(program_of(first=written(), last=written(new=-rows)), "loops")
    assert_updates(kernel, arrays(), {"last": "cache"})


def test_a_bound_call_keeps_its_cache_and_a_bad_index_spoils_nothing():
    kernel, (held, new, at) = codegen.compile(program_of(y=written()), schedule="plain"), arrays()
    assert re.search(r"void step\(const float \*cache, .*\s+float \*y,", kernel.source)
    step, expected = kernel.bind(held, new, at, out=held), held.copy()
    for at[:] in (0, 1), (5, 2):
        expected[:, at] = new
        assert step() is held
    at[:], new[:] = (3, 6), 7
    with pytest.raises(refimpl.Error, match="must be from -6 to 5, but one is 6"):
        step()
    np.testing.assert_array_equal(held, expected)

    memory = np.zeros(held.size + 1, "f4")
    with pytest.raises(refimpl.Error, match="Give it that very array"):
        kernel(memory[1:].reshape(held.shape), new, at, out=memory[:-1].reshape(held.shape))


@pytest.mark.thorough
def test_an_edit_that_promises_no_overlap_is_taken_at_its_word():
    program = program_of(y=written())
    text = codegen.emit(program).replace("step(const float *cache", "step(const float *restrict cache")
    assert codegen.compile(program, source=text).updates == {}


def test_tensor_scatter():
    given = "float[2, 6, 3] cache, float[2, 2, 3] rows, int64[2] places"
    proto = model(f"({given}) => (y) {{ y = TensorScatter <axis = 1> (cache, rows, places) }}", 24)
    assert_updates(codegen.compile(refimpl.load(proto), "loops"), arrays(), {"y": "cache"})


def test_index_copy():
    torch = pytest.importorskip("torch")
    given = [*map(torch.from_numpy, arrays())]

    def step(cache, rows, places):
        return {"y": cache.index_copy(1, places, rows)}

    kernel = codegen.compile(refimpl.from_torch(step, *given), "loops")
    np.testing.assert_array_equal(kernel(*arrays()), step(*given)["y"])
    assert_updates(kernel, arrays(), {"y": "cache"})


@pytest.mark.parametrize(
    ("length", "lengths"),
    [
        pytest.param(1, (70, 3), marks=pytest.mark.thorough),
        pytest.param(1, (1, 80), marks=pytest.mark.slow),
        pytest.param(3, (9,), marks=pytest.mark.slow),
        pytest.param(20, (45,), marks=pytest.mark.slow),
    ],
)
def test_grouped_attention_leaves_the_rest_of_a_shared_buffer_alone(length, lengths):
    program = refimpl.load(grouped(len(lengths), length, 80, lengths, 80).model)
    kernel, random = codegen.compile(program), np.random.default_rng(0)
    given = [random.standard_normal(x.shape, "f4") for x in program.inputs[:5]] + [np.int32(lengths) - 1]
    for past in given[3:5]:
        for sequence, end in zip(past, lengths, strict=True):
            sequence[:, end - length :] = np.nan
    expected = refimpl.evaluate(program, dict(zip((x.name for x in program.inputs), given, strict=True)))
    for got, wanted in zip(kernel(*given), expected.values(), strict=True):
        np.testing.assert_allclose(got, wanted, atol=1e-5, equal_nan=False)
    y, *presents = kernel(*given, out=[np.empty(program.outputs[0].shape, "f4"), *given[3:5]])
    for got, wanted in zip([y, *presents], expected.values(), strict=True):
        np.testing.assert_allclose(got, wanted if got is y else np.where(wanted, wanted, np.nan), atol=1e-5)
    assert not faults_in(kernel.source)


CALLER = """
#include "model.h"
static float cache[37], rows[12] = {7};
int main(void) {
  step_weights weights;
  const int64_t places[] = {1, 4};
  cache[0] = 5;
  if (step_load_weights(&weights, "weights.bin")) return 1;
  if (step_run(&weights, cache, rows, places, cache + 1, NULL, 0, 1, NULL) != STEP_STATUS_OVERLAP) return 2;
  if (step_run(&weights, cache, cache, places, cache, NULL, 0, 1, NULL) != STEP_STATUS_OVERLAP) return 3;
  if (step_run(&weights, cache, rows, places, cache, NULL, 0, 1, NULL)) return 4;
  return cache[0] != 5 || cache[3] != 7;
}
"""


@needs("make")
@pytest.mark.thorough
def test_a_bundle_takes_the_same_pointer_and_no_other_overlap(tmp_path):
    codegen.bundle(program_of(y=written()), tmp_path)
    (tmp_path / "mine.c").write_text(CALLER)
    build("make", "MAIN=mine.c", *QUICK, cwd=tmp_path)
    build("./run", cwd=tmp_path)


def test_layers_share_their_arithmetic_on_positions():
    first, second = (ops.take(cache, places * 2 - 1, 1) for _ in range(2))
    program = program_of(y=first * second + ops.take(cache, places * 2 - 2, 1))
    stages = [x for x in codegen.schedule(program).stages if "subtract" in x]
    assert len(stages) == 2
    assert_updates(codegen.compile(program, "loops"), arrays((1, 3)), {})
