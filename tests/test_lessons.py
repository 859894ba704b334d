"""The lessons run, and what they print bears out what they teach. No speed is asserted."""

import re
import runpy
from pathlib import Path

import numpy as np
import pytest

ROOT = Path(__file__).parents[1]
SAYS = {
    "1_first_op.py": [r"channels hold \[1\. 0\. 4\.\]", "^pass: ", "runs from 1 to 3"],
    "2_floats_and_bounds.py": [
        r"^in rising order .* False +pass",
        r"^last term lost .* wrong",
        "^wrong: .*\n.*±0",
    ],
    "3_argmax.py": ["^--- rank_counting", "^--- direct", r"^ +1024 .* µs .* µs"],
    "4_matmul.py": ["^0  three loops .* GFLOP/s", r"^([1-9]|10)  share the panels .*x\n\n", "^pass: "],
    "5_cuda_race.py": ["it is a reduction", "^pass: ", "race on shared memory"],
    "6_bug_hunt.py": ["16 columns: pass", "17 columns: wrong", "the last column", "under profile tf32"],
}


def test_every_lesson_is_run_and_listed():
    assert sorted(path.name for path in (ROOT / "examples/lessons").glob("*.py")) == list(SAYS)
    index = (ROOT / "docs/course.md").read_text("utf-8")
    assert [name for name in SAYS if name not in index] == []


@pytest.mark.parametrize("name", SAYS)
def test_lesson(name, capsys, monkeypatch):
    monkeypatch.setattr("sys.argv", [name, "50"])  # the size of the matmul
    with np.errstate():
        runpy.run_path(str(ROOT / "examples/lessons" / name), run_name="__main__")
    printed = capsys.readouterr().out
    assert [pattern for pattern in SAYS[name] if not re.search(pattern, printed, re.MULTILINE)] == [], printed
