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
PACKAGES = ("refimpl", "codegen")
MODEL = """<ir_version: 10, opset_import: ["": 21]>
dense (float[4, 8] x, float[8, 16] w) => (float[4, 16] y) { t = MatMul (x, w) y = Tanh (t) }
"""
PLUGIN_TEST = """
import refimpl

def test_text(golden):
    golden(refimpl.load("m.onnxtxt"), target="c")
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
    run("pytest", status=1)
    run("pytest --update-goldens")
    run("pytest")
    assert list(home.glob(".cache/exactop/builds/*/*"))

    assert "y: float32[4, 16]" in run("exactop run m.onnxtxt", path=str(scripts))
    assert "Install gcc or clang" in run("exactop run m.onnxtxt --backend c", status=2, path=str(scripts))
