"""The directive `tensorize`: what it matches, what it refuses, and what its instructions mean."""

import json

import numpy as np
import pytest

import codegen
import refimpl
from codegen import pipeline
from codegen.ir import index, stmt
from codegen.ir.instructions import INSTRUCTIONS
from codegen.passes.gpu import pipelines
from refimpl import ops
from refimpl.oracle.inputs import draw
from tests.codegen.scheduling.gpu_cases import RUNNERS, conv, program, turned


def product(m=16, n=8, k=16, dtype="float16"):
    return program(ops.matmul, (m, k), (k, n), dtype=dtype)


def start(case):
    return codegen.schedule(case, "cuda")


def tiled(case, depth=16):
    steps = start(case).split("y", i=16, j=8, k=depth)
    return steps.reorder("y", "i_outer", "j_outer", "k_outer", "i_inner", "j_inner", "k_inner")


@pytest.mark.parametrize("name", INSTRUCTIONS)
def test_the_threads_of_an_instruction_hold_each_element_once(name):
    own = INSTRUCTIONS[name]
    for fragment in own.a, own.b, own.c:
        holders = np.ndindex(own.threads, fragment.elements)
        held = [tuple(x.value for x in fragment.at(*map(index.number, each))) for each in holders]
        assert sorted(held) == list(np.ndindex(*(own.loops[loop] for loop in fragment.loops)))


@pytest.mark.thorough
@pytest.mark.parametrize("target", RUNNERS)
def test_each_instruction_equals_its_loops(target):
    """On small integers, whose sums nothing rounds. The instructions share one text."""
    rows = [each for each in INSTRUCTIONS.values() if "gpu" in each.machines]
    inputs, outputs, draws = {}, {}, np.random.default_rng(0)
    for at, row in enumerate(rows):
        pair = []
        for name, own in ("a", row.a), ("b", row.b):
            shape, least = [row.loops[x] for x in own.loops], -4 * (own.type.dtype != "uint8")
            value = refimpl.placeholder(f"{name}{at}", shape, own.type.dtype)
            inputs[value] = draws.integers(least, 5, shape).astype(value.dtype)
            pair.append(ops.astype(value, row.c.type.dtype) if own.type != row.c.type else value)
        outputs[f"y{at}"] = pair[0] @ turned(pair[1])
    case = refimpl.Program("f", inputs, outputs)
    steps = start(case)
    for stage in steps.stages.keys() - outputs.keys():
        steps = steps.inline(stage)
    for name, row in zip(outputs, rows, strict=True):
        steps = steps.tensorize(name, "i", row.name)
    kernel, arrays = codegen.compile(case, target, steps), [x.astype("float64") for x in inputs.values()]
    assert kernel.profile == "strict+tensor-cores+tf32"
    for got, a, b in zip(kernel(*inputs.values()), arrays[::2], arrays[1::2], strict=True):
        assert np.array_equal(got, a @ b.T)


@pytest.mark.thorough
def test_tf32_must_be_named_and_shows_in_the_profile():
    case = product(19, 9, 21, "float32")
    with pytest.raises(
        refimpl.Error, match=r"no instruction sums float32 × float32.*name 'mma_m16n8k8_tf32'"
    ):
        tiled(case, 8).tensorize("y", "i_inner")
    kernel = codegen.compile(
        case, "cuda-emulated", tiled(case, 8).tensorize("y", "i_inner", "mma_m16n8k8_tf32")
    )
    assert refimpl.assert_matches(kernel, case).profile == "strict+tf32"
    assert refimpl.check(kernel, case, profile="strict", explain=False).verdict == "wrong"


def test_it_is_interpreted_traced_and_replayed_with_its_loops_in_any_order():
    case = product(5, 3, 17)
    steps = tiled(case).reorder("y", "j_inner", "k_inner", "i_inner").tensorize("y", "j_inner")
    assert codegen.schedule(case, "cuda", json.loads(json.dumps(steps.directives))) == steps
    a, b = np.arange(85, dtype="float16").reshape(5, 17) % 7, np.arange(51, dtype="float16").reshape(17, 3)
    kernel = codegen.compile(case, "loops", steps)
    assert np.array_equal(kernel(a, b), a @ b)
    story = kernel.trace(a, b, at=(4, 2))
    assert "c[m, n] = c[m, n] + float32(a[m, k]) * float32(b[n, k])" in story
    assert "from a[4, 16] = 0.0" in story and "from b[16, 2] = 50.0" in story and "a[3, " not in story


WEIGHTS = refimpl.constant(np.ones((16, 16, 3), "float16"), name="w")
PADDED = program(lambda a: conv(padding=1)(a, WEIGHTS), (1, 16, 8), dtype="float16")
BATCHES = program(ops.matmul, (16, 1, 16), (16, 16, 8), dtype="float16")
DONE = tiled(product(32, 16, 32)).tensorize("y", "i_inner")
REFUSALS = {
    "16 × 8 × 16, the last over terms, and the loops from there in are 'i' of 16, 'j' of 9": lambda: start(
        product(n=9)
    ).tensorize("y", "i"),
    "there is no 'mma'. The instructions of gpu are 'mma_m16n8k16_f16'": lambda: start(product()).tensorize(
        "y", "i", "mma"
    ),
    "the stage sums float16 × float16 in float32. For these types, name 'mma_m16n8k16_f16'": lambda: start(
        product()
    ).tensorize("y", "i", "mma_m16n8k16_bf16"),
    "no instruction sums int32 × int32": lambda: start(product(dtype="int32")).tensorize("y", "i"),
    "it is not a sum of products": lambda: start(program(ops.negative, (4,))).tensorize("y", "i"),
    "the factor that reads 'b' may change with 'j', 'k', but not with 'b'": lambda: (
        start(BATCHES).reorder("y", "i", "b").tensorize("y", "b")
    ),
    "skips terms of its own": lambda: start(PADDED).use_strategy("y", "clipped").tensorize("y", "f"),
    "something is placed inside it": lambda: start(product()).cache_read("y", "a", "i").tensorize("y", "i"),
    "takes threadIdx.x for a warp's lanes. Bind 'i_outer' to": lambda: (
        tiled(product(32)).bind("y", "i_outer", "threadIdx.x").tensorize("y", "i_inner")
    ),
    "the axis must be one of": lambda: DONE.bind("y", "i_outer", "threadIdx.x"),
    "it is already tensorized": lambda: DONE.split("y", i_inner=2),
    "Reorder before tensorize": lambda: DONE.reorder("y", "j_inner", "i_outer"),
    "cannot cache at loop 'i_inner' of 'y': an instruction": lambda: DONE.cache_read("y", "a", "i_inner"),
    "cannot split the reduction at loop 'k_inner'": lambda: DONE.split_reduction("y", "k_inner"),
}


@pytest.mark.parametrize("reason", REFUSALS)
def test_a_refusal_names_the_mismatch(reason):
    with pytest.raises(refimpl.Error) as caught:
        REFUSALS[reason]()
    assert reason in str(caught.value)


def pipelined():
    case = product(16, 8, 48)
    steps = tiled(case).cache_read("y", "a", "k_outer", "shared")
    steps = steps.reorder("y", "k_inner", "j_inner").cache_read("y", "b", "k_outer", "shared")
    return case, steps.tensorize("y", "i_inner")


@pytest.mark.thorough
@pytest.mark.parametrize("after", ["load matrices", "copy ahead", "memory"])
def test_the_passes_are_interpreted(after):
    case, steps = pipelined()
    kernel = codegen.compile(case, "loops", steps, after=after)
    assert "load_matrices_transposed" in kernel.source
    assert ("copy_async" in kernel.source) == (after != "load matrices")
    inputs = draw(case)
    assert refimpl.compare(case, inputs, {"y": kernel(*inputs.values())}, "strict").ok


def test_the_interpreter_sees_a_copy_that_is_not_waited_for(monkeypatch):
    def hasty(each):
        return () if isinstance(each, stmt.Call) and each.helper == "wait_for_copies" else (each,)

    monkeypatch.setitem(
        pipeline.GPU_PASSES, "copy ahead", lambda x: stmt.transform(pipelines.copy_ahead(x), hasty)
    )
    case, steps = pipelined()
    with pytest.raises(refimpl.Error, match=r"before its copy has been waited for|race"):
        codegen.compile(case, "loops", steps, after="copy ahead")(*draw(case).values())
