"""A user's own text under the fixture, and the review of what failing tests leave."""

import shutil
from pathlib import Path

import pytest
from click.testing import CliRunner

import refimpl
from codegen.cli import main
from codegen.golden.fixture import Golden

FOLDER = Path("goldens/test_mine")
X = refimpl.placeholder("x", (8,), "int32")
PROGRAM = refimpl.Program("flip", [X], {"y": ~X})
C = "void flip(int *y, const int *x, long n) {{ for (long i = {}; i < n; i++) y[i] = {}; }}"
CUDA = "__global__ void flip(const int *x, int *y) {{ int i = {} * blockIdx.x + threadIdx.x; y[i] = ~x[i]; }}"


@pytest.fixture
def run_test(request, tmp_path, monkeypatch):
    """Calls the fixture as one run of a test would. Gives the failure, if there is one."""
    monkeypatch.chdir(tmp_path)

    def run(text, update=False, **options):
        try:
            Golden(request.node, FOLDER.absolute(), update=update)(text, **options)
        except pytest.fail.Exception as failure:
            return str(failure)
        return ""

    return run


def review(keys, *words, folder="goldens"):
    return CliRunner().invoke(main, ["golden", "review", folder, *words], input=keys, catch_exceptions=False)


def held():
    return [path.read_text().strip() for path in sorted(FOLDER.iterdir())]


@pytest.mark.thorough
def test_c_needs_no_verify(run_test):
    options = {"suffix": ".c", "program": PROGRAM, "entry": "flip", "args": ["y", "x", 8]}
    first, second, wrong = C.format(0, "~x[i]"), C.format(0, "x[i] ^ -1"), C.format(1, "~x[i]")
    assert not run_test(first, update=True, **options)
    assert "unwritten" in run_test(wrong, update=True, **options)
    assert "unwritten" in run_test(wrong, **options)
    assert (review("a").exit_code, held()) == (1, [first])
    assert "same bits" in run_test(second, **options)
    result = review("a", "--time")
    assert (result.exit_code, held()) == (0, [second])
    assert "behaviour: 1 same bits" in result.output and "×" in result.output


@pytest.mark.thorough
def test_the_old_cuda_gets_its_own_launch(run_test):
    assert not run_test(CUDA.format(8), update=True, suffix=".cu", program=PROGRAM, grid=1, block=8)
    assert "same bits" in run_test(CUDA.format(4), suffix=".cu", program=PROGRAM, grid=2, block=4)
    shutil.rmtree("goldens/.test_mine.built")
    result = review("a")
    assert "cannot be run: there is no record of its arguments and its launch" in result.output
    assert ("wrong" in result.output, held()) == (False, [CUDA.format(4)])


@pytest.mark.thorough
def test_a_programs_text_is_pending_too(run_test):
    assert "missing" in run_test(PROGRAM, schedule="plain")
    assert (review("a").exit_code, run_test(PROGRAM, schedule="plain")) == (0, "")


def test_a_pending_text_is_skipped_rejected_or_accepted(run_test):
    assert "to review: exactop golden review goldens" in run_test("one")
    assert (review("s").exit_code, FOLDER.exists()) == (1, False)
    assert (review("a", folder=".").exit_code, held()) == (0, ["one"])
    run_test("two")
    assert (review("r", folder=str(FOLDER)).exit_code, held()) == (1, ["one"])
    assert "nothing to review" in review("a").output
    assert run_test("three") and not run_test("one")
    assert (review("a").exit_code, held()) == (0, ["one"])
    assert sorted(path.name for path in FOLDER.parent.iterdir()) == [".test_mine.written", "test_mine"]


@pytest.mark.parametrize("verify", [lambda text: False, lambda text: 1 / 0, lambda text: pytest.skip("no")])
def test_what_did_not_verify_cannot_be_accepted(run_test, verify):
    assert "missing" in run_test("one", verify=verify)
    assert (review("a").exit_code, FOLDER.exists()) == (1, False)


def test_a_pending_text_that_was_edited_is_refused(run_test):
    run_test("good", verify=lambda text: text == "good")
    (pending,) = Path("goldens").glob(".*/*.json")
    pending.write_text(pending.read_text().replace("good", "evil"))
    assert (review("a").exit_code, FOLDER.exists()) == (2, False)


@pytest.mark.parametrize(
    ("subject", "options", "message"),
    [
        ("x", {"suffix": ".cu", "grid": 1}, "unless program="),
        ("x", {"program": PROGRAM}, "suffix= says the language"),
        ("x", {"program": "flip", "suffix": ".c"}, "must be a refimpl.Program"),
        (PROGRAM, {"entry": "flip"}, "entry= is for text of your own"),
    ],
)
def test_a_misuse_is_named(run_test, subject, options, message):
    assert message in run_test(subject, update=True, **options)
    assert not FOLDER.exists()
