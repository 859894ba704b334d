"""The examples of docs/checking.md run as they are written, and print what the page shows."""

import re
from pathlib import Path


def test_the_examples_run(capsys):
    page = (Path(__file__).parents[2] / "docs" / "checking.md").read_text(encoding="utf-8")
    exec("\n".join(re.findall(r"```python\n(.*?)```", page, re.DOTALL)), {})
    printed = [line for line in capsys.readouterr().out.splitlines() if "consistent with" in line]
    assert len(printed) == 1 and printed[0] in page
