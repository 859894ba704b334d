"""The tests that need an optional library: `make test` leaves them out, and `make test-extras` runs them.

Write `pytest.importorskip("torch")`, `find_spec("torch")` or `@pytest.mark.extras("torch")`. The first two
give the mark to each test of the same file that can reach them. A test that gets to `importorskip` in any
other way fails until it is marked, so none can be left out of both runs.
"""

import ast
import re
import tomllib
from functools import cache
from importlib.util import find_spec
from pathlib import Path

import pytest

_PROJECT = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text("utf-8"))["project"]
_ALWAYS_INSTALLED = {
    re.split(r"[^\w-]", requirement)[0].replace("-", "_")
    for requirement in _PROJECT["dependencies"] + _PROJECT["optional-dependencies"]["test"]
}
_PROBES = ("importorskip", "find_spec")
_IMPORTORSKIP = pytest.importorskip


def _is_optional(module):
    return module.partition(".")[0] not in _ALWAYS_INSTALLED


def _probes(statement):
    """Whether it asks if an optional library is there."""
    return any(
        isinstance(node, ast.Call)
        and ast.unparse(node.func).endswith(_PROBES)
        and any(isinstance(x, ast.Constant) and _is_optional(x.value) for x in node.args[:1])
        for node in ast.walk(statement)
    )


def _defined(statement):
    if isinstance(statement, ast.FunctionDef | ast.ClassDef):
        return {statement.name}
    return {x.id for x in ast.walk(statement) if isinstance(x, ast.Name) and isinstance(x.ctx, ast.Store)}


def _used(statement):
    """A parameter counts, as it may name a fixture."""
    nodes = list(ast.walk(statement))
    return {x.id for x in nodes if isinstance(x, ast.Name)} | {x.arg for x in nodes if isinstance(x, ast.arg)}


@cache
def _needy_names(path):
    """A file's top-level names that lead to a probe. `pytestmark` among them stands for the whole file."""
    text = path.read_text("utf-8")
    statements = ast.parse(text).body if any(probe in text for probe in _PROBES) else []
    names = set()
    for statement in filter(_probes, statements):
        names |= _defined(statement)
        if not isinstance(statement, ast.FunctionDef | ast.ClassDef) and "importorskip" in ast.dump(
            statement
        ):
            names.add("pytestmark")
    while more := {name for each in statements if _used(each) & names for name in _defined(each)} - names:
        names |= more
    return names


def pytest_addoption(parser):
    parser.addoption("--no-skips", action="store_true", help="a skip fails, unless the test needs a GPU")


@pytest.hookimpl(tryfirst=True)  # before -m selects
def pytest_collection_modifyitems(items):
    for item in items:
        if _needy_names(item.path) & {"pytestmark", re.split(r"::|\[", item.nodeid)[1]}:
            item.add_marker("extras")


@pytest.fixture(autouse=True)
def only_marked_tests_use_extras(request, monkeypatch):
    marks = list(request.node.iter_markers("extras"))
    for module in (module for mark in marks for module in mark.args):
        if not find_spec(module):
            pytest.skip(f"{module} is not installed")

    def guarded(module, *args, **kwargs):
        if _is_optional(module):
            pytest.fail(f"CI cannot tell that this test needs {module}. Add @pytest.mark.extras to it.")
        return _IMPORTORSKIP(module, *args, **kwargs)

    monkeypatch.setattr(pytest, "importorskip", _IMPORTORSKIP if marks else guarded)


def _refuse_skip(report, node):
    if node.config.getoption("--no-skips") and report.skipped and not node.get_closest_marker("gpu"):
        report.outcome, report.longrepr = "failed", f"no test may be skipped here. {report.longrepr[2]}"
    return report


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_makereport(item):
    report = yield
    return report if hasattr(report, "wasxfail") else _refuse_skip(report, item)


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report(collector):
    return _refuse_skip((yield), collector)
