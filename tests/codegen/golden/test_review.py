"""What a change to a golden does, and `exactop golden review`."""

import json
import os
import pty
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner

import codegen
import refimpl
from codegen.cli import main
from codegen.golden.builds import BuildRecord, decoded, encoded
from codegen.golden.costs import speed_change
from codegen.golden.edits import edit_of
from codegen.golden.generators import OurCompiler
from codegen.golden.outcomes import FileOutcome
from codegen.golden.reports import report
from codegen.golden.texts import compare
from codegen.golden.variants import Variant
from codegen.scheduling.recipes import cpu_contractions
from tests.codegen.explain.browsing import LAPTOP, PHONE, Page, browser

__all__ = ["browser"]
FORWARDS, BACKWARDS = "k = 0; k < 9; k++", "k = 8; k >= 0; k--"
thorough = pytest.mark.thorough


def row_sum():
    x = refimpl.placeholder("x", (3, 9), "float32")
    return refimpl.Program("row_sum", [x], {"y": refimpl.ops.sum(x, axis=1)})


def layer(scale=None):
    x = refimpl.placeholder("x", (12, 3), "float32")
    weight = refimpl.constant(np.random.default_rng(0).standard_normal((3, 28), "float32"), name="weight")
    return refimpl.Program("layer", [x], {"y": x @ (weight if scale is None else weight * scale)})


def case(name, program, schedule="plain", target="c"):
    """Its one golden, which is right and has no record."""
    (folder := Path("goldens", name)).mkdir(parents=True)
    refimpl.save(program, folder / "program.onnxtxt")
    (folder / "golden.toml").write_text(
        f'targets = ["{target}"]\nschedules = ["{schedule}"]\ncpus = ["avx2"]'
    )
    variant = Variant(target, schedule, "avx2")
    (path := folder / variant.file_name).write_text(variant.emit(program))
    return path


def edit(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))
    return path


def contents():
    return {path: path.read_bytes() for path in Path("goldens").rglob("*") if path.is_file()}


@pytest.fixture
def golden(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return lambda action, *words, keys="": CliRunner().invoke(
        main, ["golden", action, "goldens", "-j1", *words], input=keys, catch_exceptions=False
    )


@pytest.fixture
def changes(golden):
    def found(*words):
        files = json.loads(golden("check", "--run", "--json", *words).stdout)["files"]
        return {Path(each["path"]).parent.name: each for each in files}

    return found


def plant(monkeypatch, old, new):
    emit = codegen.emit
    monkeypatch.setattr(codegen, "emit", lambda *args, **kwargs: emit(*args, **kwargs).replace(old, new))


@thorough
def test_each_change_is_classed_by_its_behaviour(changes):
    edit(case("same", row_sum()), "i < 3", "i <= 2")
    edit(case("other", row_sum()), FORWARDS, BACKWARDS)
    edit(case("mended", row_sum()), "k < 9", "k < 8")
    edit(
        case("helped", row_sum()), "x[9 * i + k]", "relu_f32(x[9 * i + k])"
    )  # which may have meant otherwise
    edit(case("unbuilt", row_sum()), "x[9 * i + k]", "lost_f32(x[9 * i + k])")
    found = {name: each["behaviour"] for name, each in changes().items()}
    assert {name: each["kind"] for name, each in found.items()} == {
        "same": "same bits",
        "other": "other bits",
        "mended": "mended",
        "helped": "not compared",
        "unbuilt": "not compared",
    }
    assert found["other"]["ulps"] >= found["other"]["ordinary_ulps"] > found["same"]["ulps"] == 0
    assert "cannot be run" in found["unbuilt"]["detail"] and "lost_f32" in found["unbuilt"]["detail"]


@thorough
def test_the_greatest_change_is_counted_in_ulps(changes):
    x = refimpl.placeholder("x", (5,), "float32")
    path = case("one", refimpl.Program("total", [x], {"y": refimpl.ops.sum(x)}))
    np.savez(path.with_name("inputs.npz"), x=np.array([1, *[2**-24] * 4], "float32"))
    edit(path, "k = 0; k < 5; k++", "k = 4; k >= 0; k--")  # the small terms then add up before they meet 1
    assert changes()["one"]["behaviour"]["ulps"] == 2


@thorough
def test_a_new_tile_size_keeps_the_bits_of_packed_weights_and_is_timed(golden, changes, monkeypatch):
    path = case("layer", layer(), "tuned")
    assert golden("update", "--run").exit_code == 0
    (before,) = codegen.packed_constants(layer(), cpu="avx2")
    monkeypatch.setattr(cpu_contractions, "MAX_VECTORS", 1)
    assert codegen.packed_constants(layer(), cpu="avx2")[0].tobytes() != before.tobytes()
    output = golden("review", "--time").output
    assert "behaviour: 1 same bits" in output and "×" in output and "±" in output

    (record := path.parent / ".built" / f"{path.name}.json").write_text("<<<<<<< HEAD")
    found = changes()["layer"]
    assert (found["verdict"], found["behaviour"]["kind"]) == ("pass", "not compared")
    assert "cannot be run: there is no record of the layout" in found["behaviour"]["detail"]
    assert golden("review", keys="a").exit_code == golden("check").exit_code == 0
    assert BuildRecord.read(record).constants[0].source == "weight"


@thorough
def test_a_text_with_no_record_is_compared_if_todays_constants_fit_it(changes):
    edit(case("layer", layer(), "tuned"), "k < 3", "k <= 2")
    assert changes()["layer"]["behaviour"]["kind"] == "same bits"


@thorough
def test_the_old_text_runs_with_helpers_that_are_gone(changes):
    path = edit(case("one", row_sum()), "x[9 * i + k]", "lost_f32(x[9 * i + k])")
    helpers = "#include <stdint.h>\nstatic float lost_f32(float x) { return x; }\n"
    BuildRecord("strict", helpers).write(path.parent / ".built" / "plain.c.json")
    assert changes()["one"]["behaviour"]["kind"] == "same bits"


@thorough
def test_cuda_has_counts_and_registers(changes, nvcc):
    x = refimpl.placeholder("x", (40,), "float32")
    path = case("one", refimpl.Program("negated", [x], {"y": -x}), "tuned", "cuda")
    edit(path, "  LAUNCH(", f"  LAUNCH({path.read_text().split('LAUNCH(')[1].split(';')[0]};\n  LAUNCH(")
    found = changes("--time")["one"]
    assert (found["behaviour"]["kind"], found["speed"]["kind"]) == ("same bits", "other counts")
    assert found["speed"]["sectors"]["old"] == 2 * found["speed"]["sectors"]["new"] > 0
    assert found["speed"]["registers"]["old"] == found["speed"]["registers"]["new"] > 0


@pytest.mark.parametrize(("scale", "source"), [(None, "weight"), (3, None)], ids=["packed", "precomputed"])
def test_a_record_gives_back_the_constants(tmp_path, scale, source):
    program, variant = layer(scale), Variant("c", "tuned", "avx2")
    OurCompiler(program, {}, variant).record(variant.emit(program)).write(tmp_path / "record")
    (recorded,) = BuildRecord.read(tmp_path / "record").constants
    (packed,) = codegen.packed_constants(program, cpu="avx2")
    assert (recorded.source, recorded.array(program).tobytes()) == (source, packed.tobytes())


def test_a_record_gives_back_any_argument():
    args = ("x", ("x", "y"), None, 2**70, 0.1, 1j, b"\0\1", np.float32(0.1), np.uint8(3))
    again = decoded(json.loads(json.dumps(encoded(args))))
    assert [(type(each), each) for each in again] == [(type(each), each) for each in args]


def test_a_planted_miscompile_cannot_be_accepted(golden, monkeypatch):
    path = case("one", row_sum())
    plant(monkeypatch, "k < 9", "k < 8")
    before = contents()
    for keys in ("a", "A"):
        result = golden("review", "--report", "report.md", keys=keys)
        assert (result.exit_code, contents()) == (1, before)
        assert f"refused {path} (wrong: " in result.output
    assert "| **wrong** |" in Path("report.md").read_text()


@thorough
def test_a_wrong_text_holds_back_its_case_and_is_no_part_of_a_group(golden, monkeypatch):
    x = refimpl.placeholder("x", (3, 8), "int32")
    right = case("a", refimpl.Program("first", [x], {"y": refimpl.ops.sum(x, axis=1)}))
    wrong = case("b", row_sum())
    wrong.with_name("golden.toml").write_text('targets = ["c", "loops"]\nschedules = ["plain"]')
    plant(monkeypatch, "k++", "k += 1 + k / 7")  # which skips the ninth term
    result = golden("review", keys="A a a")
    assert ("k / 7" in right.read_text(), "k / 7" in wrong.read_text()) == (True, False)
    assert "held back with plain.c" in result.output and not wrong.with_suffix(".loops").exists()


def test_text_that_cannot_be_run_cannot_be_accepted(golden, monkeypatch):
    edit(case("one", row_sum()), "i < 3", "i <= 2")
    monkeypatch.setenv("CC", "no-such-compiler")
    before = contents()
    assert (golden("review", keys="a").exit_code, contents()) == (1, before)


@thorough
@pytest.mark.parametrize(
    ("keys", "accepted", "status"),
    [
        ("", "", 1),
        ("r\nskip\naccept\n", "c", 1),
        ("dAs", "ac", 1),
        ("a q a", "a", 1),
        ("all a", "abc", 0),
        ("a yes a", "a", 2),
    ],
)
def test_the_keys(golden, keys, accepted, status):
    edits = {"a": "// one", "b": "// another", "c": "// one"}
    paths = {name: edit(case(name, row_sum()), "// y", f"{new} y") for name, new in edits.items()}
    right = codegen.emit(row_sum(), "c", "plain")
    assert golden("review", keys=keys).exit_code == status
    assert "".join(name for name, path in paths.items() if path.read_text() == right) == accepted


@thorough
def test_in_a_terminal_an_interrupt_keeps_what_was_accepted(golden):
    first, second = (edit(case(name, row_sum()), "// y", f"// {name} y") for name in "ab")
    ours, theirs = pty.openpty()
    # A job in the background inherits an ignored SIGINT.
    start = "import signal; signal.signal(2, signal.default_int_handler); from codegen.cli import main"
    command = [sys.executable, "-c", f"{start}; main()", "golden", "review", "goldens", "-j1"]
    with subprocess.Popen(command, stdin=theirs, stdout=subprocess.PIPE) as process:
        for key in (b"\x1b[Aa", None):  # the up arrow, and a key with no Enter
            shown = b""
            while not shown.endswith(b"uit? "):
                more = os.read(process.stdout.fileno(), 4096)
                assert more
                shown += more
            os.write(ours, key) if key else process.send_signal(signal.SIGINT)
        assert b"1 written" in process.stdout.read()
    os.close(ours), os.close(theirs)
    assert (process.returncode, "// a y" in first.read_text(), "// b y" in second.read_text()) == (
        130,
        False,
        True,
    )


def test_pruning_takes_the_record_too(golden):
    path = case("one", row_sum())
    path.unlink()
    assert golden("update").exit_code == 0 and (path.parent / ".built").exists()
    path.with_name("program.onnxtxt").unlink()
    assert (golden("update", "--prune").exit_code, os.listdir(path.parent)) == (0, ["golden.toml"])


def test_a_bad_report_is_refused_before_anything_is_written(golden):
    case("one", row_sum()).unlink()
    before = contents()
    for name, message in [("report.txt", ".md or .html"), ("nowhere/report.md", "there is no folder")]:
        result = golden("review", "--report", name, keys="a")
        assert (result.exit_code, message in result.stderr, contents()) == (2, True, before)


def test_a_users_text_stays_text_in_a_report(tmp_path):
    (path := tmp_path / "<b>a|`b.c").write_text("int x;\n")
    difference = compare(path, "```\n</pre></details><script>\x1b[2J{{ 1 }}\n", parsed=False)
    outcomes = [FileOutcome(path, "changed", difference)]
    page, markdown = (report(outcomes, 1, suffix) for suffix in (".html", ".md"))
    assert "<script>" not in page and "<b>" not in page and "&lt;script&gt;\\x1b[2J{{ 1 }}" in page
    assert "<b>a\\|`b.c`` | changed |" in markdown
    assert "<script>" in markdown.split("````diff\n")[1].split("\n````\n")[0]


def test_the_same_edit_is_the_same_wherever_it_is_made():
    def of(*lines):
        return edit_of("\n".join(["--- old", "+++ new", "@@", *lines]))

    widened = of("-int32_t i = 0;", "+int64_t i = 0;")
    assert widened == of("-f(int32_t a);", "+f(int64_t a);", " g();", "-int32_t b;", "+int64_t b;")
    assert widened != of("-int32_t i = 0;", "+int64_t i = 1;")
    assert of("---i;", "+++i;") != of("-++i;", "+--i;")


def test_a_change_of_speed_must_stand_out_from_its_noise():
    old = [1.0, 1.1, 0.9, 1.0, 5.0]
    assert speed_change(old, [2 * each for each in old], "").text.startswith("2.00× slower ±0%")
    assert speed_change(old, [each / 2 for each in old], "").figures["speedup"] == pytest.approx(2)
    assert speed_change([1.0] * 5, [0.7, 0.8, 0.9, 1.1, 1.2], "").kind == "within noise"


def test_a_diff_shows_what_cannot_be_seen(tmp_path):
    (path := tmp_path / "a.c").write_text("// é\n")
    outcomes = [FileOutcome(path, "changed", compare(path, "// é\u202e\u200b\xa0\n", parsed=False))]
    assert all("+// é\\u202e\\u200b\\xa0" in report(outcomes, 1, suffix) for suffix in (".html", ".md"))


def timed_changes(folder, ratios):
    for name, ratio in ratios.items():
        (path := folder / name).write_text("old\n")
        cost = speed_change([1.0] * 5, [ratio] * 5, "2 threads, neon text on avx2")
        yield FileOutcome(path, "changed", compare(path, "new " * 99, parsed=False), cost=cost)


def test_a_report_has_the_greatest_slowdown_first(tmp_path):
    markdown = report(list(timed_changes(tmp_path, {"fast.c": 0.5, "slow.c": 1.2, "worst.c": 3})), 1, ".md")
    assert markdown.index("worst.c") < markdown.index("slow.c") < markdown.index("fast.c")


@thorough
@pytest.mark.parametrize("size", [LAPTOP, PHONE])
def test_a_reports_table_fits_the_screen(browser, tmp_path, size):
    outcomes = list(timed_changes(tmp_path, {"long" * 40: 2, "short.c": 1}))
    (path := tmp_path / "report.html").write_text(report(outcomes, 1, ".html"), "utf-8")
    with Page(browser, path, size=size) as page:
        assert max(page.each("td", "x.getBoundingClientRect().right")) <= size[0]
        assert [text.partition(" ±")[0] for text in page.in_sight(".slower")] == ["2.00× slower"]
