"""Attention in one kernel: its results, its memory, what it skips, and the steps that build it."""

import json
import math
import re

import numpy as np
import pytest

import codegen
import refimpl
from codegen import emulator
from codegen.pipeline import Lowered
from codegen.schedules import plan_of
from codegen.targets.loops import step_names
from refimpl import Error, ops
from refimpl.oracle.inputs import draw
from tests.codegen.passes.reading import faults_in
from tests.codegen.scheduling.attention_cases import (
    CASES,
    LEAST,
    attention,
    band,
    causal,
    in_onnx,
    masked,
    masked_twice,
    turned,
    up_to_length,
)
from tests.codegen.scheduling.gpu_cases import RUNNERS
from tests.codegen.scheduling.traffic import waste

SLOW, THOROUGH = pytest.mark.slow, pytest.mark.thorough
BOTH = ["c", pytest.param("cuda-emulated", marks=THOROUGH)]


def cases(*usual, mark=()):
    return [pytest.param(name, marks=mark if name in usual else SLOW) for name in CASES]


def module_of(program, target):
    return Lowered.of(plan_of(codegen.schedule(program, target, "tuned", cpu="avx2"))).module


def normal(program):
    random = np.random.default_rng(0)
    return {x.name: random.normal(size=x.shape).astype(x.dtype) for x in program.inputs}


def assert_right(kernel):
    program = kernel.program
    inputs = normal(program)
    report = refimpl.compare(program, inputs, {"o": kernel(*inputs.values())}, kernel.profile)
    assert report.ok, report


def assert_as_the_reference(kernel, inputs):
    """The oracle leaves NaN unjudged in a program this deep, so this holds it to its places."""
    (expected,) = refimpl.evaluate(kernel.program, inputs).values()
    np.testing.assert_allclose(kernel(*inputs.values()), expected, atol=2e-5)


@pytest.mark.parametrize("target", ["c", "cuda"])
@pytest.mark.parametrize("name", cases("exported"))
def test_it_is_one_readable_kernel(name, target):
    module = module_of(CASES[name](), target)
    assert (len(module.launches), module.workspace.bytes) == (1, 0)
    assert not faults_in(codegen.emit(CASES[name](), target, cpu="avx2"))


@pytest.mark.parametrize("name", cases("odd sizes"))
def test_results_in_c(name):
    assert_right(codegen.compile(CASES[name]()))


def test_a_mask_whose_length_is_looked_up():
    kernel = codegen.compile(attention(96, 96, heads=(), scores=up_to_length, length=((1,), "int64")))
    assert "not wholly masked" in kernel.source
    assert_right(kernel)


@pytest.mark.parametrize("target", RUNNERS)
@pytest.mark.parametrize("name", cases("odd sizes", "few keys", "halves", "odd halves", mark=THOROUGH))
def test_results_in_cuda(name, target):
    kernel = codegen.compile(CASES[name](), target)
    assert ("mma_m16n8k16" in kernel.source) == ("halves" in name)
    assert_right(kernel)
    if target == "cuda-emulated":  # a mask's rows are read a few elements at a time
        assert not [
            line for line in waste(kernel) if "conflicts" in line or not re.search("mask|seen|constant", line)
        ]


@SLOW
@pytest.mark.parametrize("cpu", ["avx512", "neon", "generic"])
@pytest.mark.parametrize("name", ["odd sizes", "given mask"])
def test_other_processors(name, cpu):
    assert_right(codegen.compile(CASES[name](), cpu=cpu))


@pytest.mark.parametrize(
    ("name", "target"),
    [
        pytest.param("causal", "c", marks=THOROUGH),
        *(
            pytest.param(name, target, marks=SLOW)
            for name in (
                "least number for a mask",
                "onnx in halves",
                "halves",
                "odd halves",
                "onnx with a mask",
                "bias",
            )
            for target in ("c", "cuda-emulated")
        ),
    ],
)
def test_the_oracle_has_no_false_alarm(name, target):
    report = refimpl.check(target, CASES[name]())
    assert report.ok and report.profile == "default", report


@pytest.mark.parametrize("target", BOTH)
def test_edge_rows(target):
    kernel = codegen.compile(CASES["given mask"](), target)
    inputs = normal(kernel.program)
    seen = inputs["seen"] = np.ones((24, 160), bool)
    seen[1], seen[2, :150], seen[3, 1:], seen[16:, 60:] = False, False, False, False
    inputs["q"][0, 4, 0], inputs["q"][0, 5, 0], inputs["v"][1, 3, 2] = math.nan, math.inf, math.inf
    inputs["q"][0, 6] *= 1e30
    assert_as_the_reference(kernel, inputs)


@pytest.mark.parametrize("target", [pytest.param(x, marks=THOROUGH) for x in ("c", "cuda-emulated")])
@pytest.mark.parametrize("make", [CASES["onnx with a mask"], pytest.param(masked_twice, marks=SLOW)])
def test_a_row_with_no_key_is_zero_where_the_program_says_so(make, target):
    kernel = codegen.compile(make(), target)
    inputs = normal(kernel.program)
    seen = list(inputs.values())[-1]
    seen[:] = band(*seen.shape)
    seen[3:5] = False
    inputs["q"][..., 4:6, 0] = math.nan  # with no key, and with some
    assert_as_the_reference(kernel, inputs)


@THOROUGH
@pytest.mark.parametrize("target", ["c", "cuda-emulated"])
def test_a_finite_mask_on_a_whole_row_averages_every_key(target):
    seen = band(32, 200, ahead=-150) & (np.arange(32) != 20)[:, None]
    kernel = codegen.compile(attention(32, 200, scores=masked(seen, LEAST)), target)
    inputs = normal(kernel.program)
    assert "counts" in kernel.source
    assert_as_the_reference(kernel, inputs)


@THOROUGH
@pytest.mark.parametrize("fill", [-math.inf, LEAST, pytest.param(-1e9, marks=SLOW)])
@pytest.mark.parametrize("target", ["c", "cuda-emulated"])
def test_masked_tiles_are_skipped(target, fill):
    """A NaN among the last values reaches the queries that see it, and none a tile and a strip before."""
    kernel = codegen.compile(attention(264, 264, heads=(), scores=masked(band(264, 264), fill)), target)
    q, k, v = np.random.default_rng(0).normal(size=(3, 264, 8)).astype("float32")
    v[-1] = math.nan
    is_nan = np.isnan(kernel(q, k, v)).all(1)
    assert is_nan[-1] and not is_nan[:128].any()


@SLOW
def test_a_window_reads_only_its_keys():
    def sectors(scores):
        kernel = codegen.compile(attention(512, 512, heads=(), scores=scores), "cuda-emulated")
        return emulator.count(kernel, *draw(kernel.program).values()).total.sectors

    assert sectors(masked(band(512, 512, back=31))) < sectors(None) / 4


@pytest.mark.parametrize("target", ["c", pytest.param("cuda", marks=THOROUGH)])
def test_memory_is_linear_and_no_mask_is_stored(target):
    module = module_of(in_onnx(2048, 2048, 64, heads=(8, 2), is_causal=1), target)
    assert len(module.launches) == 1
    assert module.workspace.bytes + 16 * module.workspace.bytes_per_thread < 8 * 2**20
    assert sum(each.bytes for each in module.constants) <= 2048


@pytest.mark.parametrize(
    "architecture", [pytest.param("sm_90", marks=THOROUGH), pytest.param("sm_80", marks=SLOW)]
)
def test_nothing_spills(nvcc, architecture):
    sizes = [(64, "float32"), (64, "float16"), (128, "bfloat16")]
    programs = [causal(1024, 1024, depth, heads=(32,), dtype=dtype) for depth, dtype in sizes]
    assert not [
        x for x in nvcc([codegen.emit(x, "cuda") for x in programs], architecture) if x.spill_store_bytes
    ]


@SLOW
def test_nothing_spills_at_other_sizes(nvcc):
    programs = [
        *(
            causal(1000, 1021, x, heads=(32,), dtype=y)
            for x in (32, 80, 128, 256)
            for y in ("float32", "float16")
        ),
        causal(1024, 1024, 64, heads=(32,), dtype="float64"),
        *(in_onnx(1024, 1024, 64, heads=(32, 8), dtype=x, mask=x, is_causal=1) for x in (1, 10)),
    ]
    found = nvcc([codegen.emit(x, "cuda") for x in programs], "sm_90")
    assert len(found) == len(programs) and not [x for x in found if x.spill_store_bytes]


@THOROUGH
@pytest.mark.parametrize(("target", "dtype"), [("c", "float32"), ("cuda", "float32"), ("cuda", "float16")])
def test_every_beginning_of_the_schedule_runs(target, dtype):
    program = causal(17, 18, 3, heads=(), dtype=dtype)
    directives = json.loads(json.dumps(codegen.schedule(program, target, "tuned", cpu="avx2").directives))
    first = [name for name, _, _ in directives].index("online_softmax")
    for count in range(first, len(directives) + 1):
        steps = codegen.schedule(program, target, directives[:count], cpu="avx2")
        for after in "schedule", step_names(plan_of(steps))[-1]:
            kernel = codegen.compile(program, "loops", steps, after=after)
            assert kernel.profile == ("strict" if count == first else "default")
            assert_right(kernel)


@THOROUGH
@pytest.mark.parametrize("target", ["c", "cuda-emulated"])
def test_an_online_softmax_takes_the_ordinary_directives(target):
    program = attention(3, 203, scores=masked(band(3, 203, back=40)))
    steps = codegen.schedule(program, target).online_softmax("o").split_reduction("o", k=32)
    steps = steps.vectorize("o", "k_inner") if target == "c" else steps.bind("o", "k_inner", "threadIdx.x")
    assert "o_softmax" not in steps.stages
    assert_right(codegen.compile(program, target, steps))


def test_decoding_and_wanted_weights_keep_their_kernels():
    q, k, v = attention(32, 32).inputs
    weights = ops.softmax(q @ turned(k))
    for program in attention(1, 999), refimpl.Program("both", [q, k, v], {"p": weights, "o": weights @ v}):
        for target in "c", "cuda":
            assert "online_softmax" not in str(codegen.schedule(program, target, "tuned"))


def test_empty_attention():
    for sizes in (0, 8, 4), (8, 0, 4), (16, 1, 4):
        assert "online_softmax" not in str(codegen.schedule(attention(*sizes), "c", "tuned"))


def test_refusals_say_why():
    plain = codegen.schedule(attention(64, 64, 256), "cuda")
    online = plain.online_softmax("o")
    for step, message in [
        (lambda: plain.online_softmax("o_matmul"), "neither factor is a softmax"),
        (lambda: plain.online_softmax("o_softmax"), "not a sum of products"),
        (lambda: plain.split("o", k=4).online_softmax("o"), "loops that no directive has changed"),
        (lambda: plain.tile_attention("o", 8, 8), "Apply online_softmax first"),
        (lambda: online.tile_attention("o", 0, 8), "queries must be"),
        (lambda: online.tile_attention("o", 64, 64), "bytes of shared memory"),
        (lambda: online.tile_attention("o", 16, 16, tensor_cores=True), "all float16 or all bfloat16"),
    ]:
        with pytest.raises(Error, match=message):
            step()


@pytest.mark.parametrize("options", [{"is_causal": True, "enable_gqa": True}, {"attn_mask": True}])
def test_pytorch_attention_is_one_kernel(options):
    torch = pytest.importorskip("torch")
    masks = [torch.ones(40, 40, dtype=torch.bool)] * ("attn_mask" in options)

    def spec(q, k, v, *mask):
        return torch.nn.functional.scaled_dot_product_attention(q, k, v, *mask, **({} if mask else options))

    program = refimpl.from_torch(
        spec, *(torch.ones(1, x, 40, 8) for x in (4, *[4 if masks else 2] * 2)), *masks
    )
    assert [len(module_of(program, target).launches) for target in ("c", "cuda")] == [1, 1]
    inputs, kernel = draw(program), codegen.compile(program)
    assert refimpl.compare(program, inputs, {program.outputs[0].name: kernel(*inputs.values())}).ok
