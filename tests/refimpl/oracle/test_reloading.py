"""Checks of models whose sizes depend on data, and of models with ops that we lack."""

import numpy as np
import onnx
import pytest
from click.testing import CliRunner
from onnx.reference import ReferenceEvaluator
from onnx.reference.op_run import OpRun

import codegen
import refimpl
from codegen.cli import main
from tests.refimpl.onnx.models import model

HITS = model("(float[3, 5] x) => (y) { y = NonZero (x) }")
DENSE = {"x": np.ones((3, 5), "f4")}


class Edited:
    """ONNX's evaluator, with other versions of some ops."""

    def __init__(self, **ops):
        self.ops = [
            type(
                name,
                (OpRun,),
                {"op_domain": "local" * (name == "Foo"), "_run": lambda _, *x, f=f, **__: (f(*x),)},
            )
            for name, f in ops.items()
        ]

    def prepare(self, program):
        session = ReferenceEvaluator(refimpl.model_under_test(program), new_ops=self.ops)
        return lambda *arrays: session.run(
            None, dict(zip((x.name for x in program.inputs), arrays, strict=True))
        )


def non_zero(x):
    return np.argwhere(x).T


def test_a_runtime_is_checked_at_other_sizes_too():
    report = refimpl.check("onnxruntime", refimpl.load(HITS, inputs=DENSE))
    assert report.ok and "only zeros" in report.tried and "was loaded" in str(report)


@pytest.mark.parametrize("wrap", [lambda f: f, lambda f: Edited(NonZero=f)])
@pytest.mark.thorough
def test_a_fault_at_other_sizes_is_found_and_can_be_seen_again(wrap):
    program, backend = refimpl.load(HITS, inputs=DENSE), wrap(lambda x: non_zero(x if x.any() else x + 1))
    assert refimpl.check(wrap(non_zero), program).ok
    report = refimpl.check(backend, program)
    assert (report.verdict, report.tried[-1]) == ("wrong", "only zeros")
    assert "must be int64[2, 0]" in refimpl.check(backend, program, inputs=report.inputs).summary


@pytest.mark.thorough
def test_a_kernel_is_checked_at_its_own_sizes_alone():
    program = refimpl.load(HITS, inputs={"x": np.eye(3, 5, dtype="f4")})
    kernel = codegen.compile(program)
    for backend in (kernel, lambda x: kernel(x)):
        report = refimpl.check(backend, program)
        assert report.ok and "the examples shuffled" in report.tried and "only zeros" not in report.tried
    with pytest.raises(refimpl.Error, match="loaded for 3, but these inputs give 15"):
        refimpl.check(kernel, program, inputs=DENSE)


def test_compare_takes_the_sizes_of_its_inputs():
    program, x = refimpl.load(HITS, inputs=DENSE), np.eye(3, 5, dtype="f4")
    assert refimpl.compare(program, {"x": x}, {"y": non_zero(x)}).ok
    assert refimpl.compare(program, {"x": x}, {"y": non_zero(x + 1)}).verdict == "wrong"
    with pytest.raises(refimpl.Error, match="Load the model again"):
        refimpl.compare(refimpl.load(refimpl.to_onnx(program)), {"x": x}, {"y": non_zero(x + 1)})


@pytest.mark.thorough
def test_ranges_hold_for_an_input_that_decides_a_size():
    seen = []
    report = refimpl.check(lambda x: seen.append(x.max()) or non_zero(x), HITS, ranges={"x": (-2, 0)})
    assert report.ok and max(seen) <= 0
    refimpl.check(
        lambda x: seen.append(x.max()) or non_zero(x), refimpl.load(HITS, inputs=DENSE), ranges={"x": (-2, 0)}
    )
    assert max(seen) <= 0


ABOVE = "(float[4] x, float t) => (y) { e = Exp (x)  big = Greater (e, t)  kept = Compress (x, big)  y = %s }"
EDGE = {"x": np.float32([2, 0, 3, 1]), "t": np.float32(np.e)}


def exp_up(x):
    return np.nextafter(np.exp(x.astype("f8")).astype("f4"), np.float32(np.inf))


@pytest.mark.parametrize("last", ["Neg (kept)", "ReduceSum (kept)"])
def test_a_size_that_rounding_decides_is_judged_as_the_backend_has_it(last):
    program = refimpl.load(model(ABOVE % last), inputs=EDGE)
    report = refimpl.check(Edited(Exp=exp_up), program, inputs=EDGE)
    assert report.ok and "judged at the backend's own sizes: Compress 'kept'" in str(report)
    for broken in (lambda x, keep: x[keep][1:], lambda x, keep: x[keep] + 1):
        assert refimpl.check(Edited(Exp=exp_up, Compress=broken), program, inputs=EDGE).verdict == "wrong"


def test_a_function_is_excused_an_open_size_but_no_other():
    program, clear = refimpl.load(model(ABOVE % "Neg (kept)"), inputs=EDGE), EDGE | {"t": np.float32(2.75)}

    def function(x, t):
        return -x[np.exp(x) * np.float32(1.02) > t]

    assert refimpl.check(function, program, inputs=EDGE).verdict == "inconclusive"
    assert refimpl.compare(program, EDGE, {"y": function(**EDGE)}).verdict == "inconclusive"
    assert refimpl.check(function, program, inputs=clear).verdict == "wrong"


UNKNOWN = model(
    """(float[n, 4] x, int64[2] at) => (y) {
        e = Tanh (x)  u = local.Foo (e)  rows = Gather (u, at)  y = Sigmoid (rows) }"""
)


def twice(x):
    return np.concatenate([x, x])


def test_an_unknown_op_is_named_and_the_rest_is_judged():
    report = refimpl.check(Edited(Foo=twice), UNKNOWN, dims={"n": 3})
    assert (report.verdict, report.unjudged) == ("inconclusive", ("local.Foo 'u'",))
    assert len(report.tried) > 1 and "all the others are within their bounds" in report.summary


@pytest.mark.parametrize(("op", "output"), [("Tanh", "e"), ("Sigmoid", "y")])
def test_a_fault_on_either_side_of_an_unknown_op_is_wrong(op, output):
    report = refimpl.check(Edited(Foo=twice, **{op: np.sin}), UNKNOWN, dims={"n": 3})
    assert (report.verdict, report.culprit.output) == ("wrong", output)
    assert "local.Foo 'u'" in str(report)


@pytest.mark.parametrize("backend", ["c", "onnxruntime", np.tanh])
def test_a_backend_that_cannot_give_the_unknown_results_is_unsupported(backend):
    report = refimpl.check(backend, UNKNOWN, dims={"n": 3})
    assert report.verdict == "unsupported" and "local.Foo" in str(report) and "\n" not in report.summary


@pytest.mark.thorough
def test_sequences_noise_and_sizes_around_unknown_ops():
    proto = model(
        """(float[4, 2] x) => (y) <int64 at = {1}> {
            parts = SplitToSequence (x)  row = SequenceAt (parts, at)  n = RandomNormalLike (row)
            sum = Add (row, n)  y = NonZero (sum) }"""
    )
    report = refimpl.check("onnxruntime", proto)
    assert report.unjudged == ("SplitToSequence 'parts'", "SequenceAt 'row'")
    assert "all the others are within their bounds" in report.summary


@pytest.mark.slow
def test_the_command_line(tmp_path, monkeypatch):
    def exactop(*words):
        result = CliRunner().invoke(main, words, catch_exceptions=False)
        return result.exit_code, result.output

    monkeypatch.chdir(tmp_path)
    onnx.save(HITS, "hits.onnx")
    np.save("x.npy", np.eye(3, 5, dtype="f4"))
    (tmp_path / "mine.py").write_text("import numpy as np\ndef f(x): return np.argwhere(x + (not x.any())).T")
    assert exactop("check", "hits.onnx", "--backend", "onnxruntime")[0] == 0
    assert "y: int64[2, 3]" in exactop("run", "hits.onnx", "--inputs", "x.npy", "--backend", "c")[1]
    assert "y: int64[2, 15]" in exactop("run", "hits.onnx")[1]
    assert "fault[0] = 1" in exactop("emit", "hits.onnx", "--inputs", "x.npy")[1]
    assert exactop("explain", "hits.onnx", "--inputs", "x.npy")[0] == 0
    status, said = exactop("emit", "hits.onnx")
    assert status == 2 and "--inputs" in said
    status, said = exactop("check", "hits.onnx", "--backend", "mine.py:f")
    assert status == 1 and exactop(*said.partition("reproduce: exactop ")[2].split())[0] == 1

    onnx.save(
        model("(float[4, 2] x) => (y) { s = SplitToSequence (x)  y = ConcatFromSequence <axis = 1> (s) }"),
        "s.onnx",
    )
    status, said = exactop("check", "s.onnx", "--backend", "onnxruntime")
    assert status == 3 and "2 nodes were not judged: SplitToSequence 's', ConcatFromSequence 'y'" in said

    (tmp_path / "edited.py").write_text(
        "import numpy as np\nfrom tests.refimpl.oracle.test_reloading import Edited, twice\n"
        "backend = Edited(Foo=twice, Tanh=np.sin)"
    )
    onnx.save(UNKNOWN, "unknown.onnx")
    status, said = exactop("check", "unknown.onnx", "--dim", "n=3", "--backend", "edited.py:backend")
    assert status == 1 and "e = tanh(x)" in said and "local.Foo 'u'" in said
    assert exactop(*said.partition("reproduce: exactop ")[2].split())[0] == 1


def test_an_index_after_an_unknown_op_may_have_only_one_valid_value():
    assert refimpl.check(Edited(Foo=np.negative), UNKNOWN, dims={"n": 1}).verdict == "inconclusive"


def test_a_sum_of_rounded_numbers_leaves_no_size_open():
    """As in a speech model, whose length is the sum of its durations."""
    proto = model(
        """(float[1, 4] x, float[4, 4] w) => (y) <int64 zero = {0}, int64 one = {1}> {
            a = MatMul (x, w)  b = MatMul (a, w)  c = Softmax (b)  durations = Ceil (c)
            total = ReduceSum <keepdims = 0> (durations)  n = Cast <to = 7> (total)
            y = Range (zero, n, one) }"""
    )
    inputs = {"x": np.float32([[0.1, 0.2, 0.3, 0.4]]), "w": np.full((4, 4), 0.3, "f4")}
    program = refimpl.load(proto, inputs=inputs)
    assert refimpl.compare(program, inputs, {"y": np.arange(3)}).verdict == "wrong"


def test_a_difference_of_zero_is_certain_when_nodes_are_judged():
    """As in an attention mask that is cast to bool."""
    proto = model("(float[4] x) => (y) { u = local.Foo (x)  zeros = Sub (u, u)  y = Cast <to = 9> (zeros) }")
    report = refimpl.check(Edited(Foo=np.abs), proto, inputs={"x": np.ones(4, "f4")})
    assert "all the others are within their bounds" in report.summary


@pytest.mark.parametrize("sides", [("then", "else"), ("else", "then")])
def test_an_unknown_op_is_no_pass_in_either_branch(sides):
    proto = model(
        f"""(float[4] x, bool c) => (y) {{ y = If <
            {sides[0]}_branch = a () => (u) {{ u = local.Foo (x) }},
            {sides[1]}_branch = b () => (v) {{ v = Neg (x) }}> (c) }}"""
    )
    report = refimpl.check(Edited(Foo=np.abs), proto)
    assert (report.verdict, report.unjudged) == ("inconclusive", ("If 'y'",))
    assert not refimpl.check("loops", proto).ok


def test_a_saved_program_is_checked_on_its_examples_and_on_others_that_fit(tmp_path):
    proto = model("(float[12] x, int64[2] n) => (y) { s = Add (n, n)  y = Reshape (x, s) }")
    refimpl.save(refimpl.load(proto, inputs={"n": np.array([1, 3])}), tmp_path / "halves.onnxtxt")
    assert refimpl.check(lambda x, n: x.reshape(2, 6).copy(), refimpl.load(tmp_path / "halves.onnxtxt")).ok

    example = np.eye(3, 5, dtype="f4")
    saved = refimpl.load(refimpl.to_onnx(refimpl.load(HITS, inputs={"x": example})))
    assert refimpl.check(non_zero, saved).ok
    assert refimpl.check(lambda x: non_zero(example), saved).verdict == "wrong"


def test_an_example_outside_its_range_is_not_run():
    saved = refimpl.load(refimpl.to_onnx(refimpl.load(HITS, inputs=DENSE)))
    assert refimpl.check(lambda x: non_zero(x > 1), saved, ranges={"x": (2, 3)}).ok
