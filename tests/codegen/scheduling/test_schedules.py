"""Schedules as users hold them: what the docstrings show, text and data that reproduce one, and refusals."""

import doctest
import inspect
import json
import re
import textwrap

import numpy as np
import pytest

import codegen
import refimpl
from codegen.scheduling.plan import DIRECTIVES
from refimpl import ops
from tests.codegen.scheduling.directive_examples import EXAMPLES, product, row_sums, shown, start, two_maps
from tests.codegen.scheduling.gpu_cases import CASES


def test_every_directive_is_a_method_and_has_an_example():
    methods = {name for name, each in vars(codegen.Schedule).items() if callable(each) and name[0] != "_"}
    assert methods - {"tuned"} == set(DIRECTIVES) == set(EXAMPLES)


@pytest.mark.parametrize("name", EXAMPLES)
def test_a_docstring_shows_what_the_directive_does(name):
    doc = inspect.getdoc(getattr(codegen.Schedule, name))
    before, call, after = re.search(
        rf"Before:\n\n(.*)\n\nAfter `({name}\(.*?)`:\n\n(.*)", doc, re.DOTALL
    ).groups()
    steps = EXAMPLES[name]()
    later = eval(f"steps.{call}")
    assert shown(steps) != shown(later)
    for block, each in [(before, steps), (after, later)]:
        assert doctest.OutputChecker().check_output(textwrap.dedent(block), shown(each), doctest.ELLIPSIS)


@pytest.mark.parametrize("target", ["c", "cuda"])
def test_a_tuned_schedule_is_reproduced_by_its_text_and_by_its_data(target):
    for number, (program, _) in enumerate(CASES.values()):
        tuned = codegen.schedule(program, target, "tuned", cpu="avx2")
        scope = {"codegen": codegen, "program": program}
        exec(str(tuned), scope)
        data = json.loads(json.dumps(tuned.directives))
        assert scope["steps"] == codegen.schedule(program, target, data, cpu="avx2") == tuned
        assert [scope["steps"]._plan[name] for name in tuned.stages] == [
            tuned._plan[name] for name in tuned.stages
        ]
        if number % 8 == 0:
            assert codegen.emit(program, target, scope["steps"]) == codegen.emit(program, target, cpu="avx2")


def test_names_stay_text_in_a_printed_schedule():
    name = "y'); raise SystemExit #\n"
    x = refimpl.placeholder("x", (8,))
    program = refimpl.Program("f", [x], {name: -x})
    steps, scope = codegen.schedule(program).split(name, i=2), {"codegen": codegen, "program": program}
    exec(str(steps), scope)
    assert scope["steps"] == steps != codegen.schedule(program)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (
            [["split", ["y"], {"i": 2}], ["__class__", [], {}]],
            "directive 2: there is no '__class__'.*'unroll'",
        ),
        ([["split", ["y"], {"i": "2"}]], "directive 1: split: '2' has the wrong type"),
        ([["split", "y"]], r"directive 1 must be \[name"),
        ({"split": "y"}, "not a dict"),
        ("[]", "json.loads"),
    ],
)
def test_bad_data_is_refused(data, message):
    with pytest.raises(refimpl.Error, match=message):
        codegen.schedule(product()._plan.program, start=data)


def channel_sums():
    x = refimpl.placeholder("x", (3, 4, 5, 6))
    half = ops.broadcast_to(refimpl.constant(np.float32(0.5)), (4,), name="half")
    part = ops.sum(x, axis=(0, 2, 3), name="part")
    return refimpl.Program("sums", [x], {"y": half * part, "most": ops.max(x, axis=(0, 2, 3))})


@pytest.mark.parametrize("target", ["c", pytest.param("cuda-emulated", marks=pytest.mark.slow)])
def test_siblings_share_their_reduction_loops_and_then_move_together(target):
    program = channel_sums()
    steps = codegen.schedule(program, target).inline("half").compute_at("most", "part", "k2")
    steps = steps.compute_at("part", "y", "i").store_at("part", "i")
    assert re.findall(r"for (\w+) in", shown(steps)) == ["i", "k0", "k1", "k2"]
    assert "temporary" not in shown(steps)
    x = np.random.default_rng(0).integers(-99, 99, (3, 4, 5, 6)).astype("float32")
    got = codegen.compile(program, target, steps)(x)
    np.testing.assert_array_equal(got, [x.sum((0, 2, 3)) / 2, x.max((0, 2, 3))])


def test_strategies_are_listed_by_target_and_can_be_forced():
    assert codegen.strategies("add") == {"direct": "As it is defined: a + b. Integers wrap."}
    assert next(iter(codegen.strategies("sort", "c"))) != next(iter(codegen.strategies("sort", "cuda")))
    steps, x = start(lambda x: ops.sort(x, axis=0), x=6), np.float32([3, 1, 4, 1, 5, 0])
    forced = [steps.use_strategy("y", name) for name in ("heap", "radix", "rank_counting")]
    assert len(set(map(shown, forced))) == 3
    for each in forced:
        assert codegen.compile(each._plan.program, "loops", each)(x).tolist() == [0, 1, 1, 3, 4, 5]


def test_a_cache_in_a_reduction_is_not_read_by_its_epilogue():
    def scaled(x, s):
        return ops.sum(ops.multiply(x, s, name="t"), axis=0, name="u") + s

    steps = (
        start(scaled, x=8, s=()).inline("t").inline("u").split("y", k=4).cache_read("y", "s", at="k_outer")
    )
    assert codegen.compile(steps._plan.program, "loops", steps)(np.ones(8, "f4"), np.float32(3)) == 27


def test_a_sum_prefetches_each_vector_of_the_tile_that_it_ends_with():
    a, b, c = (refimpl.placeholder(name, (6, 6) if name == "a" else (6, 20), "float32") for name in "abc")
    program = refimpl.Program("f", [a, b, c], {"y": ops.matmul(a, b, name="product") + c})
    steps = codegen.schedule(program).inline("product").split("y", i=4).reorder("y", "k", "i_inner", "j")
    steps = (
        steps.vectorize("y", "j", lanes=8).prefetch("y", "c", at="i_outer").prefetch("y", "y", at="i_outer")
    )
    kernel = codegen.compile(program, "c", steps)
    before = kernel.source.partition("for (int32_t k")[0]
    assert re.findall(r"prefetch\((\w), (.*)\);", before) == [
        ("c", "20 * i + 8 * j"),
        ("y", "20 * i + 8 * j"),
    ]
    refimpl.assert_matches(kernel, program)


def test_a_prefetch_goes_when_its_tensor_leaves_the_kernel():
    steps = EXAMPLES["prefetch"]().prefetch("y", "x", at="i").cache_read("y", "x")
    assert "prefetch" not in codegen.emit(steps._plan.program, "c", steps)


def test_a_cache_of_gathered_padding_reads_no_index_past_the_tail():
    x, at = refimpl.placeholder("x", (3,)), refimpl.placeholder("at", (3,), "int64")
    program = refimpl.Program("f", [x, at], {"y": ops.take(ops.pad(x, [(1, 0)], name="t"), at, axis=0)})
    steps = codegen.schedule(program).inline("t").split("y", i=2).cache_read("y", "x", at="i_outer")
    assert codegen.compile(program, "loops", steps)(np.float32([5, 6, 7]), np.int64([3, 0, 1])).tolist() == [
        7,
        0,
        5,
    ]


def test_a_large_cache_outside_the_loop_of_blocks_is_each_blocks_own():
    steps = (
        start(ops.negative, "cuda", x=(2, 3, 100)).bind("y", "i1", "blockIdx.x").cache_read("y", "x", at="i0")
    )
    x = np.arange(600, dtype="float32").reshape(2, 3, 100)
    np.testing.assert_array_equal(codegen.compile(steps._plan.program, "loops", steps, after="memory")(x), -x)
    assert "workspace" in codegen.emit(steps._plan.program, "cuda", steps)


def nested():
    steps = start(lambda x: (t := ops.negative(x, name="t")) + ops.abs(t, name="u"), x=(4, 4))
    return steps.compute_at("t", "u", "i").compute_at("u", "y", "i")


def biased():
    return start(lambda x, s: ops.sum(x, axis=0, name="u") + s, x=8, s=()).inline("u").split("y", k=4)


def joined():
    return codegen.schedule(channel_sums()).compute_at("most", "part", "k1")


def centred():
    return start(lambda x: x - ops.sum(x, axis=1, keepdims=True, name="t"), x=(4, 4))


@pytest.mark.parametrize(
    ("step", "message"),
    [
        (lambda: product().split("z", i=2), "no stage 'z'. The stages are 'y'"),
        (lambda: product().unroll("y", "m"), "no loop 'm'. Its loops are 'i', 'j', 'k'"),
        (lambda: product().parallel("y"), "only the stage 'y' is given, whose loops are 'i', 'j', 'k'"),
        (lambda: product().split("y", "i", 2), r"It takes split\(stage: str, /, \*\*factors: int\)"),
        (
            lambda: product().vectorize("y", "k"),
            "reduction. Apply split_reduction first, or vectorize 'i' or 'j'",
        ),
        (lambda: two_maps(4, 8)().vectorize("y", "i"), "Reorder it innermost, or vectorize 'j'"),
        (
            lambda: product().unroll("y", "i").split("y", i=2),
            "already unrolled. The serial loops are 'j', 'k'",
        ),
        (lambda: product().fuse("y", "j", "k"), "Fuse among 'i', 'j' or among 'k'"),
        (lambda: product().bind("y", "i", "threadIdx.x"), "On the CPU, use parallel"),
        (lambda: product().cache_read("y", "b", at="k"), "can be one of 'i', 'j', None"),
        (lambda: product().use_strategy("y", "fast"), "Use 'direct'"),
        (
            lambda: row_sums(64).split("y", k=8).reorder("y", "k_inner", "k_outer"),
            "apply use_fma or split_red",
        ),
        (lambda: two_maps(8)().inline("y"), "an output of the program. Inline one of 't'"),
        (lambda: two_maps(8)().store_at("t", "i"), "Apply compute_at first"),
        (lambda: two_maps(8)().compute_at("y", "t", "i"), "it reads 't', which is not complete"),
        (lambda: centred().compute_at("t", "y", "j"), "It can be computed at 'i' of 'y'"),
        (lambda: centred().compute_at("t", "y", "i").split("y", i=2), "The loops that are free are 'j'"),
        (lambda: centred().use_fma("y"), "not a reduction. Those that are: 't'"),
        (lambda: biased().cache_read("y", "s", at="k_outer"), "only once the reduction has ended"),
        (lambda: nested().cache_read("y", "t"), "'t' is computed further inside"),
        (lambda: joined().split_reduction("part", "k0"), "another reduction shares it"),
    ],
)
def test_a_refusal_gives_the_reason_and_a_way_out(step, message):
    with pytest.raises(refimpl.Error, match=message):
        step()


def test_going_on_from_a_schedule_keeps_its_cpu():
    x = refimpl.placeholder("x", (8,))
    program = refimpl.Program("negated", [x], {"y": -x})
    for cpu in ("generic", "neon"):
        steps = codegen.schedule(program, cpu=cpu).split("y", i=2)
        assert codegen.schedule(program, start=steps) == steps
