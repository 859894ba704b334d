import pytest
from click.testing import CliRunner

import refimpl
from codegen.harness.cli import main
from refimpl import ops


@pytest.fixture
def exactop(tmp_path, monkeypatch):
    """Runs the command in an empty folder. A traceback fails the test."""
    monkeypatch.chdir(tmp_path)
    return lambda *words: CliRunner().invoke(main, list(map(str, words)), catch_exceptions=False)


@pytest.fixture
def argmax():
    x = refimpl.placeholder("x", (4, 28), "float32")
    return refimpl.Program("row_argmax", [x], {"index": ops.argmax(x, axis=1)})
