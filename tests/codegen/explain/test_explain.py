"""`exactop explain`: its steps, its pictures, its verdicts, and the displays for notebooks."""

import html
import itertools
import json
import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import codegen
import refimpl
from codegen import pipeline
from codegen.explain import graph, measuring, wording
from codegen.explain.accuracy import Accuracy
from codegen.explain.builds import Build
from codegen.explain.faults import Trap
from codegen.explain.tiles import tile_of
from codegen.ir import build, stmt
from codegen.ir.expr import Const
from codegen.lower import STRATEGIES
from codegen.runtime import native
from codegen.runtime.kernel import Runner
from codegen.schedules import plan_of
from refimpl import ops
from refimpl.oracle.bounds.intervals import Interval
from refimpl.oracle.bounds.propagation import Expectation
from tests.codegen.explain.models import IMAGE, SCRIPT, layer, matmul, saved


def built(program, target="c", start="tuned"):
    return Build.of(target, plan_of(codegen.schedule(program, target, start, cpu="avx512")), "own")


def page_data(path):
    return json.loads(re.search(r'id="data">(.*?)</script>', Path(path).read_text("utf-8"))[1])


@pytest.fixture(autouse=True)
def no_model_is_small_enough_to_emulate(monkeypatch):
    monkeypatch.setattr(measuring, "MAX_EMULATED", 0)


@pytest.mark.parametrize("target", ["c", "cuda"])
def test_each_directive_is_a_step_and_each_step_starts_where_the_last_ended(target):
    found = built(layer(), target)
    shown = [step.directive for code in found.codes for step in code.history.steps if step.directive]
    assert sorted(map(str, shown)) == sorted(map(str, found.plan.directives))
    text = codegen.emit(layer(), target, cpu="avx512")
    for code in found.codes:
        assert "\n".join(code.text) in text
        for before, after in itertools.pairwise(code.history.steps):
            ended = [line.text.strip() for line in before.lines if line.change != "-"]
            assert [line.text.strip() for line in after.lines if line.change != "+"] == ended


def test_the_stages_of_a_kernel_are_those_that_were_fused_into_it():
    first, second = built(layer()).codes
    assert [(x.name, x.kind) for x in first.history.stages] == [
        ("w_packed", "packed weights"),
        ("product", "reduction"),
        ("hidden", "map"),
    ]
    assert all("softmax" in stage.node for stage in second.history.stages)


def test_the_graph_has_each_node_in_its_kernel_and_each_edge():
    x = refimpl.placeholder("x", (4, 6), "float32")
    total = ops.sum(ops.reshape(ops.exp(x, name="e"), (6, 4), name="view"), axis=0, name="total")
    program = refimpl.Program("p", [x], {"y": total @ x})
    groups = graph.lay_out(built(program, start="plain"))
    assert [
        (group.call, [(row.name, [x.name for x in row.sources]) for row in group.rows]) for group in groups
    ] == [
        (None, [("x", [])]),
        (0, [("e", ["x"])]),
        (1, [("view", ["e"]), ("total", ["view"])]),
        (2, [("y", ["total", "x"])]),
    ]


def visited(steps):
    return tile_of(plan_of(steps), plan_of(steps)["y"])


def test_an_instruction_visits_its_whole_tile_at_once():
    a, b = (refimpl.placeholder(name, (16, 16), "float16") for name in "ab")
    steps = codegen.schedule(refimpl.Program("f", [a, b], {"y": a @ b}), "cuda").split("y", j=8)
    tile = visited(steps.reorder("y", "j_outer", "i").tensorize("y", "i"))
    assert tile.turns[:8].tolist() == [[0] * 8 + [1] * 8] * 8


def test_the_picture_has_the_order_of_the_loops():
    steps = codegen.schedule(matmul(5, 3, 7)).split("y", i=3, j=4)
    tile = visited(steps.reorder("y", "j_outer", "i_outer", "k", "i_inner", "j_inner"))
    places = itertools.product(range(0, 7, 4), range(0, 5, 3), range(3), range(4))
    order = [(top + i, left + j) for left, top, i, j in places if top + i < 5 and left + j < 7]
    assert [tile.turns[place] for place in order] == list(range(35))
    assert np.argwhere(tile.marked).tolist() == [[i, j] for i in range(3) for j in range(4)]


def test_the_picture_follows_fused_loops_and_takes_lanes_at_once():
    x = refimpl.placeholder("x", (300, 21), "float32")
    steps = codegen.schedule(refimpl.Program("p", [x], {"y": -x})).fuse("y", "i", "j")
    turns = visited(steps.vectorize("y", "i_j", lanes=4)).turns
    rows, columns = np.indices(turns.shape)
    assert turns.size >= 128
    assert np.array_equal(
        turns.ravel(), np.unique((21 * rows + columns).ravel() // 4, return_inverse=True)[1]
    )


def test_error_is_a_share_of_the_room_on_its_own_side():
    exact, span = np.zeros(5, "f"), Interval(np.full(5, -1, "f"), np.full(5, 8, "f"))
    found = Accuracy.of("y", np.float32([0, 2, -0.75, 24, np.nan]), exact, Expectation(span, False, 5))
    assert found.heat.shares.tolist() == [[0, 0.25, 0.75, 3, np.inf]]
    assert found.counts == [1, 0, 0, 0, 1, 1, 2]


def test_without_a_file_the_steps_are_printed(exactop):
    Path("mine.py").write_text(
        "import codegen\ndef f(program): return codegen.schedule(program).split('y', j=8)"
    )
    result = exactop("explain", saved(matmul()), "--schedule", "mine.py:f")
    assert result.exit_code == 0
    assert re.search(
        r"2\. directive: split\('y', j=8\)\n.*- +for j in 0\.\.40:\n  \+ +for j_outer in 0\.\.5:",
        result.output,
        re.S,
    )
    for part in ("void matmul(", "on c: pass", "of its bound", "time: minimum"):
        assert part in result.output


def test_control_characters_do_not_reach_the_terminal(exactop):
    printed = exactop("explain", saved(layer("x\x1b]0;\a", "y\r")), "--no-run", "--target", "cuda").output
    assert r"x\x1b]0;\x07" in printed and "__global__" in printed
    assert not set(printed) & set("\x1b\a\r")


def test_a_schedule_for_one_target_leaves_the_other_tuned_and_says_so(exactop):
    Path("mine.py").write_text(
        "import codegen\ndef f(program): return codegen.schedule(program).parallel('y', 'i')"
    )
    model = saved(matmul())
    assert exactop("explain", model, "--schedule=mine.py:f", "--no-run", "-o", "page.html").exit_code == 0
    assert "has the tuned schedule" in Path("page.html").read_text("utf-8")
    refused = exactop("explain", model, "--schedule=mine.py:f", "--target=cuda", "-o", "other.html")
    assert refused.exit_code == 2 and "use bind" in refused.stderr and not Path("other.html").exists()


@pytest.mark.parametrize(
    "words",
    [["-o", "model.onnx"], ["-o", "no/page.html"], ["--backend", "nobody"], ["--no-run", "--counters"]],
)
def test_bad_usage_is_refused(exactop, words):
    result = exactop("explain", saved(matmul()), *words)
    assert result.exit_code == 2 and words[1] in result.stderr


def test_a_backend_that_dies_still_gets_its_page(exactop):
    Path("dies.py").write_text("import os\ndef f(a, b): os._exit(9)")
    assert exactop("explain", saved(matmul()), "--backend=dies.py:f", "-o", "page.html").exit_code == 1
    assert "crashed on dies.py:f" in Path("page.html").read_text("utf-8")


FLAKY = """
from pathlib import Path
def f(a, b):
    with Path("calls").open("a") as calls:
        calls.write(".")
    y = a @ b
    y[3, 5] += 1e6 * (Path("calls").stat().st_size == {})
    return y
"""


def wrong_cells(result):
    page = Path("page.html").read_text("utf-8")
    assert (result.exit_code, 'class="card verdict wrong"' in page) == (1, True)
    (heat,) = page_data("page.html")["heatMaps"]
    return [np.unravel_index(place, heat["shape"]) for place, shade, *_ in heat["cells"] if shade >= 4]


def test_a_backend_that_is_wrong_once_is_wrong_and_the_map_shows_that_run(exactop):
    def explain(wrong_call):
        Path("calls").write_text("")
        Path("flaky.py").write_text(FLAKY.format(wrong_call))
        return exactop("explain", saved(matmul()), "--backend=flaky.py:f", "-o", "page.html")

    assert explain(0).exit_code == 0
    for call in (1, 2, Path("calls").stat().st_size):
        assert wrong_cells(explain(call)) == [(3, 5)]


def test_a_deep_program_keeps_the_wrong_run_that_tracing_does_not_repeat(exactop):
    Path("flaky.py").write_text(FLAKY.format(1).replace("a @ b", "a @ b @ b @ b"))
    a, b = matmul(12, 8, 8).inputs
    model = saved(refimpl.Program("deep", [a, b], {"y": a @ b @ b @ b}))
    result = exactop("explain", model, "--backend=flaky.py:f", "-o", "page.html")
    assert wrong_cells(result) == [(3, 5)]


@pytest.mark.parametrize("during", ["while it was timed", "in the build that times each kernel"])
def test_a_kernel_that_is_wrong_in_one_timed_run_is_wrong(exactop, monkeypatch, during):
    def build(unit, **options):
        """Its third run in a row into the same memory is wrong, which only timing brings about."""
        if ("timespec_get" in unit.text) == ("build" in during):
            fault = "static float *last; static int n; n = y == last ? n + 1 : 0; last = y; y[33] += n == 2;"
            fault = fault if "build" in during else f'if (access("timing", 0) == 0) {{ {fault} }}'
            unit = replace(unit, text=f"#include <unistd.h>\n{unit.text.rstrip()[:-1]}{fault}}}\n")
        return real(unit, **options)

    def stopwatch(runner, tensors):
        Path("timing").touch()
        return real_stopwatch(runner, tensors)

    real, real_stopwatch = native.build, Runner.stopwatch
    monkeypatch.setattr(native, "build", build)
    monkeypatch.setattr(Runner, "stopwatch", stopwatch)
    result = exactop("explain", saved(layer()), "--schedule=plain", "-o", "page.html")
    assert wrong_cells(result) == [(1, 1)]
    assert f"wrong {during}" in result.output


def test_a_broken_pass_is_a_step_and_takes_the_blame(exactop, monkeypatch):
    def start_at_one(block):
        def rule(node):
            return build.const(1, node.type) if isinstance(node, Const) and node.type.is_float else node

        return stmt.rewrite(block, build.rewriter(rule))

    monkeypatch.setitem(pipeline.PASSES, "tighten", start_at_one)
    result = exactop("explain", saved(matmul(2, 3, 5)), "--schedule=plain")
    pipeline._finished.cache_clear()
    assert result.exit_code == 1
    assert re.search(r"pass: tighten\n.*- +sum = 0\.0\n  \+ +sum = 1\.0", result.output, re.S)
    assert "first wrong step: the pass 'tighten'" in result.output


def test_identical_layers_add_no_steps_to_the_page(exactop):
    def stack(depth):
        x = y = refimpl.placeholder("x", (8, 8), "float32")
        for _ in range(depth):
            y = ops.tanh(y @ refimpl.constant(np.eye(8, dtype="f")))
        exactop("explain", saved(refimpl.Program("p", [x], {"y": y})), "--no-run", "-o", "page.html")
        return [(len(each["calls"]), len(each["codes"])) for each in page_data("page.html")["builds"]]

    assert stack(6) == [(6, 1), (6, 1)]


def test_notebook_displays_show_names_as_text():
    program = layer(SCRIPT, IMAGE, SCRIPT)
    steps = codegen.schedule(program).split("product", j=4)
    kernel = codegen.compile(program, "loops", steps)
    report = refimpl.check(lambda x: np.zeros((12, 32), "f"), program, explain=False)
    expected = {
        program: "matmul(",
        steps: "split('product', j=4)",
        kernel: "float32[12, 32]",
        report: "exact",
    }
    for thing, part in expected.items():
        markup = thing._repr_html_()
        assert not re.search("<(script|img|!--)", markup)
        text = html.unescape(re.sub("<[^>]*>", "", markup))
        assert part in text and (SCRIPT in text or IMAGE in text)
    marked = [re.sub("<[^>]*>", "", x).strip() for x in re.findall("<mark.*</mark>", steps._repr_html_())]
    assert "for j_inner in 0..4:" in marked and "for k in 0..8:" not in marked


def test_kernels_that_only_pack_or_decode_are_explained():
    a, b = (refimpl.placeholder(name, (32, 32), "float8_e5m2") for name in "ab")
    program = refimpl.Program("packs", [a, b], {"y": ops.astype(a @ b, "int4")})
    calls = built(program).calls
    assert not calls[0].nodes and (calls[-1].name, len(calls[-1].nodes)) == ("y_packed", 1)


@pytest.mark.parametrize("shape", [(), (5,), (3, 1), (3, 67, 131), (2, 70, 1, 1)])
def test_a_cell_of_the_heat_map_is_its_worst_element(shape):
    exact, got, last = np.zeros(shape, "f"), np.full(shape, 0.5, "f"), tuple(size - 1 for size in shape)
    got[last] = 7
    heat = Accuracy.of("y", got, exact, Expectation(Interval(exact - 1, exact + 1), False, got.size)).heat
    assert heat.places[heat.wrong > 0].tolist() == [got.size - 1] and heat.spread == [[at] for at in last]
    assert heat.got[-1, -1] == 7 and len(np.unique(heat.places)) == heat.places.size <= 64 * 64


def test_positions_are_worded_as_runs():
    assert [wording.positions(x, 20) for x in ([3], [0, 2, 3, 4], range(20), range(0, 20, 2))] == [
        "3",
        "0, 2 to 4",
        "all 20",
        "10 of 20: 0, 2, 4, 6 … 18",
    ]


def test_the_threads_of_a_race_are_read_from_its_report():
    summary = (
        "race on shared memory in kernel 'k': thread (1, 0) of block 0 reads element 3 of the shared array "
        "'t' at line 7 of exactop.h, called from line 12, and thread (3, 0) of block 0 writes it "
        "at line 9 of my.cu. No barrier lies between.\n  line 12: y[i] = f(t);\n  line 9 of my.cu: t[i] = 0;"
    )
    trap = Trap.of(refimpl.Report("crashed", summary, "p", "strict"))
    assert (trap.kind, trap.kernel, trap.reason) == ("race on shared memory", "k", "No barrier lies between.")
    assert trap.accesses[1].deed == "writes element 3 of the shared array 't'"
    assert [(x.thread, x.line, x.source) for x in trap.accesses] == [
        ("thread (1, 0) of block 0", 12, "y[i] = f(t);"),
        ("thread (3, 0) of block 0", None, "t[i] = 0;"),
    ]


@pytest.mark.thorough
def test_the_terminal_has_the_counters_beside_the_lines(exactop):
    x = refimpl.placeholder("x", (32, 32))
    model = saved(refimpl.Program("p", [x], {"y": ops.permute_dims(x)}))
    printed = exactop("explain", model, "--target=cuda", "--schedule=plain", "--backend=cuda-emulated").output
    assert re.search(r"y\[.*\] = x\[.*\];  // 1,152 sectors \(fewest 256\)", printed)


@pytest.mark.thorough
def test_a_wrong_kernel_of_the_tuned_schedule_is_traced_to_its_node(exactop, monkeypatch):
    def swapped(to):
        to.map(to.result, lambda at: to.read(to.inputs[1], ()) - to.read(to.inputs[0], at))

    known = STRATEGIES["subtract"]
    monkeypatch.setitem(known, "direct", replace(known["direct"], write=swapped))
    a, b = matmul(4, 3, 8).inputs
    program = refimpl.Program("p", [a, b], {"y": -ops.subtract(a @ b, 1.0, name="less")})
    assert exactop("explain", saved(program), "-o", "page.html").exit_code == 1
    fault = page_data("page.html")["fault"]
    assert (fault["nodes"], fault["call"], fault["step"]) == (["less"], 0, 0)
