"""The pytest plugin, as another project meets it."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import codegen.golden.review  # pytester forgets the modules that its run imports first
from codegen.golden.fixture import Golden

EXAMPLES = Path(__file__).parents[2] / "examples"
TESTS = """
import pytest

@pytest.mark.parametrize("word", {words})
def test_word(golden, word):
    golden("int {name};", suffix=".c", verify=lambda text: "bad" not in text)

class TestMore:
    def test_three(self, golden):
        golden("one"), golden("two"), golden("three", name="last")
"""


@pytest.fixture
def project(pytester):
    def run(*arguments, words=("a/b", "a_b"), name="x"):
        pytester.makepyfile(test_mine=TESTS.format(words=words, name=name))
        return pytester.runpytest_inprocess(
            "-p", "no:hypothesispytest", "--import-mode=importlib", *arguments
        )

    run("--update-goldens").assert_outcomes(passed=3)
    return run


@pytest.fixture(autouse=True)
def no_stale_bytecode(monkeypatch):
    monkeypatch.setattr(sys, "dont_write_bytecode", True)


def files():
    return sorted(path.name for path in Path("goldens/test_mine").iterdir())


def test_paths_come_from_the_tests_names(project):
    assert files() == [
        "TestMore.test_three.2.txt",
        "TestMore.test_three.last.txt",
        "TestMore.test_three.txt",
        "test_word[a%2Fb].c",
        "test_word[a_b].c",
    ]
    result = project()
    assert result.ret == 0
    result.stdout.no_fnmatch_line("*= goldens =*")


def test_missing_and_changed_files_fail(project):
    result = project(words=("a_b", "new"), name="y")
    result.assert_outcomes(passed=1, failed=2)
    result.stdout.fnmatch_lines(
        ["*: renaming: x → y", "-int x;", "+int y;", "to mend: pytest * --update-goldens", "*: missing"]
    )


def test_no_update_unless_it_verifies(project):
    project("--update-goldens", name="bad").assert_outcomes(passed=1, failed=2)
    assert Path("goldens/test_mine/test_word[a_b].c").read_text() == "int x;\n"


def test_orphans_fail_and_a_partial_run_prunes_nothing(project):
    before = files()
    result = project(words=("a_b",))
    assert result.ret == 1
    result.stdout.fnmatch_lines(["orphaned *a%2Fb*"])
    for partial in (["-k", "word"], ["test_mine.py::TestMore"], ["--deselect", "test_mine.py::TestMore"]):
        assert project("--prune-goldens", *partial, words=("a_b",)).ret == 0
    assert project("--prune-goldens", words=("a_b",), name="y").ret == 1
    assert files() == before
    assert project("--prune-goldens", words=("a_b",)).ret == 0
    assert set(before) - set(files()) == {"test_word[a%2Fb].c"}


def test_under_xdist(project):
    project("-n2", "--update-goldens", "--prune-goldens", words=tuple("pqrs")).assert_outcomes(passed=5)
    assert files()[3:] == [f"test_word[{word}].c" for word in "pqrs"]


LATE = """
import os, pytest
MODE = os.environ["MODE"]

def test_one(golden):
    golden("one")

if MODE != "undefined":
    def test_two(request):
        if MODE in ("skip", "fail", "xfail"):
            getattr(pytest, MODE)("not today")
        if MODE != "unused":
            request.getfixturevalue("golden")("two")
"""


@pytest.fixture
def late(pytester, monkeypatch):
    """A module whose second test asks for the fixture as it runs."""

    def run(mode, *arguments):
        monkeypatch.setenv("MODE", mode)
        return pytester.runpytest_inprocess(
            "-p", "no:hypothesispytest", "--import-mode=importlib", *arguments
        )

    pytester.makepyfile(test_mine=LATE)
    run("", "--update-goldens").assert_outcomes(passed=2)
    return run


def test_the_golden_of_a_test_that_did_not_pass_is_in_use(late):
    Path("goldens/test_mine/README.md").write_text("mine")
    for mode, *arguments in [("", "-k", "one"), ("skip",), ("fail",), ("xfail",), ("undefined",), ("",)]:
        result = late(mode, "--prune-goldens", *arguments)
        assert (result.ret, files()) == (mode == "fail", ["README.md", "test_one.txt", "test_two.txt"])
    assert late("unused").ret == 1
    assert (late("unused", "--prune-goldens").ret, files()) == (0, ["README.md", "test_one.txt"])


@pytest.mark.parametrize("change", ["edited", "unrecorded", "behind a link", "linked to"])
def test_an_orphan_is_kept_unless_exactop_wrote_it_and_nothing_can_use_it(late, change):
    folder = Path("goldens/test_mine")
    if change == "edited":
        (folder / "test_two.txt").write_text("by hand")
    elif change == "unrecorded":
        Path("goldens/.test_mine.written").unlink()
    elif change == "behind a link":
        folder.symlink_to(folder.rename("away").absolute())
    else:
        Path("goldens/another.txt").symlink_to("test_mine/test_two.txt")
    reported = "--prune-goldens keeps it" in str(late("unused", "--prune-goldens").stdout)
    assert (reported, files()) == (change != "linked to", ["test_one.txt", "test_two.txt"])


def test_a_folder_with_no_record_passes_as_it_is_and_an_update_records_it(late):
    (record := Path("goldens/.test_mine.written")).unlink()
    assert (late("").ret, record.exists()) == (0, False)
    late("", "--update-goldens")
    assert (late("unused", "--prune-goldens").ret, files()) == (0, ["test_one.txt"])


def test_a_program_is_emitted_and_judged(pytester, argmax, monkeypatch):
    monkeypatch.setattr(pytest, "program", argmax, raising=False)
    pytester.makepyfile("import pytest\ndef test_it(golden):\n    golden(pytest.program, 'c', 'plain')")
    pytester.runpytest_inprocess("--update-goldens").assert_outcomes(passed=1)
    [path] = Path("goldens").glob("*/test_it.c")
    right = codegen.emit(argmax, "c", "plain")
    assert path.read_text() == right
    monkeypatch.setattr(codegen, "emit", lambda *args, **kwargs: right.replace("k < 28", "k < 27"))
    pytester.runpytest_inprocess("--update-goldens").stdout.fnmatch_lines(["refused to update*", "wrong: *"])
    assert path.read_text() == right


def test_the_example_project_passes_and_then_refuses_an_update(pytester):
    shutil.copytree(
        EXAMPLES / "toy_generator",
        pytester.path,
        dirs_exist_ok=True,
        ignore=shutil.ignore_patterns("__pycache__"),
    )
    pytester.runpytest_subprocess("-k", "not cuda").assert_outcomes(passed=3)
    Path("toy.py").write_text(Path("toy.py").read_text().replace("int k = 0", "int k = 1 "))
    result = pytester.runpytest_subprocess("--update-goldens", "-k", "not cuda")
    result.stdout.fnmatch_lines(
        ["refused to update *sum*", "wrong: 4 of 4 elements of 'y'*", "written *max*"]
    )
    assert "int k = 0" in Path("goldens/test_toy/test_text[sum].c").read_text()


@pytest.mark.thorough
def test_the_example_projects_cuda_passes(pytester):
    shutil.copytree(EXAMPLES / "toy_generator", "toy", ignore=shutil.ignore_patterns("__pycache__"))
    pytester.runpytest_subprocess("toy", "-k", "cuda").assert_outcomes(passed=1)


def test_the_demo_holds():
    done = subprocess.run([sys.executable, EXAMPLES / "demo.py"], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert (done.stdout.count("same as goldens"), done.stdout.count("pass: ")) == (4, 6)


@pytest.mark.parametrize(
    ("subject", "options", "message"),
    [
        ("x", {"verify": lambda text: subprocess.CompletedProcess("cc", 1)}, "does not verify"),
        ("x", {"verify": lambda text: 1}, "a status or a truth"),
        ("x", {"verify": False}, "must be a function of the text"),
        ("x", {"target": ".c"}, "takes only suffix="),
        (b"x", {}, "as a str, or a refimpl.Program, not a bytes"),
    ],
)
def test_a_misuse_blesses_nothing(request, tmp_path, subject, options, message):
    with pytest.raises(pytest.fail.Exception, match=message):
        Golden(request.node, tmp_path, update=True)(subject, **options)
    assert not list(tmp_path.iterdir())


ODD = r"""
import refimpl

def test_line_ends(golden):
    golden("\ufeff\ufeffa\r\r\nb\r")

def test_numbers_as_names(golden):
    golden("a", name=0), golden("b", name=16)

def test_not_utf8(golden):
    golden("a\nb\udc80")

def test_misspelt(golden):
    x = refimpl.placeholder("x", (8,))
    golden("", suffix=".cu", program=refimpl.Program("negate", [x], {"y": -x}), blocks=8)
"""


def test_odd_texts_and_arguments_are_kept_or_clearly_refused(pytester):
    pytester.makepyfile(test_mine=ODD)
    for options in (["--update-goldens"], []):
        result = pytester.runpytest_inprocess(
            "-p", "no:hypothesispytest", "--import-mode=importlib", *options
        )
        result.assert_outcomes(passed=2, failed=2)
        result.stdout.fnmatch_lines(["a golden is UTF-8*in line 2*", "golden takes no blocks=.* block, *"])
    assert files() == ["test_line_ends.txt", "test_numbers_as_names.0.txt", "test_numbers_as_names.16.txt"]
