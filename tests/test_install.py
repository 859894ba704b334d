"""The package as a stranger gets it: installed from a wheel, outside the checkout, with no extras.

These need a package index. EXACTOP_TEST_PYTHON names another interpreter to install into.
"""

import json
import os
import shutil
import subprocess
import sys
import tomllib
import zipfile
from pathlib import Path

import pytest

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[1]
PACKAGES = ("refimpl", "codegen", "pytest_exactop")
MODEL = """<ir_version: 10, opset_import: ["": 21]>
dense (float[4, 8] x, float[8, 16] w) => (float[4, 16] y) { t = MatMul (x, w) y = Tanh (t) }
"""
PLUGIN_TEST = """
import refimpl

def test_text(golden):
    golden(refimpl.load("m.onnxtxt"), target="c")
"""
OURS = """
import pytest

def test_ours(golden):
    assert golden.parse(golden("void f(void) {}", suffix=".c")).functions
"""
THEIRS = """
@pytest.mark.golden_test("case.yml")
def test_marked(golden):
    assert golden["word"].upper() == golden.out["upper"]

def test_opened(golden):
    case = golden.open("case.yml")
    assert case["word"].upper() == case.out["upper"]
"""


def pip(*words):
    subprocess.run([sys.executable, "-m", "pip", *map(str, words), "--quiet"], check=True)


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    """Built from a copy, so that nothing that an earlier build left can stand in for a missing file."""
    copy = tmp_path_factory.mktemp("source")
    for name in PACKAGES:
        shutil.copytree(ROOT / name, copy / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, copy)
    pip("wheel", "--no-deps", "--wheel-dir", copy / "dist", copy)
    return next(copy.glob("dist/*.whl"))


def test_the_wheel_holds_every_file(wheel):
    paths = (path for name in PACKAGES for path in (ROOT / name).rglob("*") if path.is_file())
    ours = {str(path.relative_to(ROOT)) for path in paths if "__pycache__" not in path.parts}
    assert {"refimpl/py.typed", "codegen/py.typed"} <= ours
    assert ours == {name for name in zipfile.ZipFile(wheel).namelist() if ".dist-info/" not in name}


@pytest.mark.parametrize(
    "others",
    ["pytest-golden", "pytest-golden==0.2.2 pytest==7.1.3 pluggy==1.0.0", "pytest==6.2.5 pluggy==0.13.1"],
)
def test_the_plugin_beside_others_and_without_numpy(wheel, others, tmp_path):
    python = tmp_path / "env" / "bin" / "python"
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", python.parents[1]], check=True)
    pip("--python", python, "install", "--no-compile", "--no-deps", wheel)
    pip("--python", python, "install", "--no-compile", *others.split())
    (tmp_path / "test_plain.py").write_text("def test_plain(): pass")
    subprocess.run([python, "-m", "pytest", "test_plain.py"], cwd=tmp_path, env={}, check=True)
    pip(
        "--python",
        python,
        "install",
        "--no-compile",
        "lazy-loader",
        "pygments",
        "pycparser",
        "numpy",
        "ml_dtypes",
    )
    (tmp_path / "pytest.ini").write_text("[pytest]\nenable_assertion_pass_hook = true")
    (tmp_path / "test_it.py").write_text(OURS + THEIRS * ("golden" in others))
    plugins = ["-ppytest_exactop", *["-ppytest_golden.plugin"] * ("golden" in others)]
    for order in (plugins, plugins[::-1]):
        shutil.rmtree(tmp_path / "goldens", ignore_errors=True)
        (tmp_path / "case.yml").write_text("word: a\nupper: stale")
        for words, status in [([], 1), (["--update-goldens"], 0), ([], 0)]:
            command = [python, "-m", "pytest", "test_it.py", *order, *words]
            environment = {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
            assert subprocess.run(command, cwd=tmp_path, env=environment).returncode == status
    assert subprocess.run([python, "-m", "pytest", "test_it.py"], cwd=tmp_path, env={}).returncode == 0


@pytest.mark.parametrize("versions", ["newest", "oldest"])
def test_all_works_outside_the_checkout(wheel, versions, tmp_path):
    scripts, home = tmp_path / "env é" / "bin", tmp_path / "mes modèles"
    python = os.environ.get("EXACTOP_TEST_PYTHON", sys.executable)
    subprocess.run([python, "-m", "venv", "--without-pip", scripts.parent], check=True)
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    floors = [each.replace(">=", "==") for each in (*project["dependencies"], "pytest>=8.0")]
    wanted = floors if versions == "oldest" else ["pytest"]
    pip("--python", scripts / "python", "install", "--no-compile", wheel, *wanted)
    home.mkdir()
    (home / "m.onnxtxt").write_text(MODEL)
    (home / "test_it.py").write_text(PLUGIN_TEST)

    def run(line, status=0, path=os.environ["PATH"]):
        command, *words = line.split()
        environment = {"PATH": path, "HOME": str(home)}
        done = subprocess.run([scripts / command, *words], cwd=home, env=environment, capture_output=True)
        assert done.returncode == status, (done.stdout + done.stderr).decode()
        return (done.stdout + done.stderr if status else done.stdout).decode()

    backends = "".join(f" --backend {name}" for name in ("c", "loops", "cinn", "cuda-emulated"))
    assert [each["verdict"] for each in json.loads(run(f"exactop check m.onnxtxt --json{backends}"))] == [
        "pass"
    ] * 4
    for cpu in ("avx512", "avx2", "neon", "generic"):
        assert "y: float32[4, 16]" in run(f"exactop run m.onnxtxt --backend c --cpu {cpu}")
    run("exactop explain m.onnxtxt -o page.html")
    assert "<script" in (home / "page.html").read_text("utf-8")
    run("exactop learn course")
    assert "hint: " in run("exactop learn course/01_map.cu", status=1)
    for exercise in (home / "course").glob("[0-9]*"):
        exercise.write_text(run(f"exactop learn {exercise.name} --answer"))
    assert run("exactop learn course --mark").endswith("13 of 13 pass.\n")
    run("pytest", status=1)
    run("pytest --update-goldens")
    run("pytest")
    assert list(home.glob(".cache/exactop/builds/*/*"))

    assert "y: float32[4, 16]" in run("exactop run m.onnxtxt", path=str(scripts))
    assert "Install gcc or clang" in run("exactop run m.onnxtxt --backend c", status=2, path=str(scripts))
