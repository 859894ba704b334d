"""The pytest plugin: the `golden` fixture. It imports and prints nothing in a run that does not use it.

Workers tell the controller what they used through their reports, so orphans are found under xdist too.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Generator
from pathlib import Path
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from codegen.harness.golden.fixture import Golden

_GOLDEN = pytest.StashKey["Golden"]()


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("exactop")
    group.addoption(
        "--update-goldens", action="store_true", help="Rewrite golden files whose new text verifies."
    )
    group.addoption(
        "--prune-goldens",
        action="store_true",
        help="Delete the unused golden files of each module whose golden tests all ran and passed.",
    )


def pytest_configure(config: pytest.Config) -> None:
    config.pluginmanager.register(_Ledger(config), "exactop-ledger")


def _folder(item: pytest.Item) -> Path:
    return item.path.parent / "goldens" / item.path.stem


@pytest.fixture
def golden(request: pytest.FixtureRequest) -> Golden:
    """golden(program, target=) or golden(text, suffix=, verify=) compares with goldens/<module>/<test>."""
    from codegen.harness.golden.fixture import Golden

    item = request.node
    fixture = item.stash[_GOLDEN] = Golden(
        item, _folder(item), update=request.config.getoption("update_goldens")
    )
    return fixture


class _Ledger:
    """Which files each module's tests used, and whether all of those tests ran."""

    def __init__(self, config: pytest.Config) -> None:
        self._config = config
        self._collected: Counter[Path] = Counter()
        self._waiting: dict[str, int] = {}
        self._used: defaultdict[str, set[str]] = defaultdict(set)
        self._lines: list[str] = []

    def pytest_itemcollected(self, item: pytest.Item) -> None:  # before any is deselected
        if "golden" in getattr(item, "fixturenames", ()):
            self._collected[_folder(item)] += 1

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(
        self, item: pytest.Item
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report = yield
        if report.when == "call" and (fixture := item.stash.get(_GOLDEN, None)):
            report.__dict__["goldens"] = {
                "folder": str(_folder(item)),
                "tests": self._collected[_folder(item)],
                "used": list(map(str, fixture.used)),
                "written": list(map(str, fixture.written)),
            }
        return report

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if entry := getattr(report, "goldens", None):
            folder = entry["folder"]
            self._waiting[folder] = self._waiting.get(folder, entry["tests"]) - report.passed
            self._used[folder].update(entry["used"])
            self._lines += [f"written {path}" for path in entry["written"]]

    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        config = self._config
        # These two leave tests out before they are counted.
        partial = any("::" in argument for argument in config.args) or config.getoption("lf", False)
        if partial or hasattr(config, "workerinput"):
            return
        whole = sorted(folder for folder, waiting in self._waiting.items() if not waiting)
        files = ((folder, path) for folder in whole for path in sorted(Path(folder).glob("[!.]*")))
        orphans = [path for folder, path in files if path.is_file() and str(path) not in self._used[folder]]
        if config.getoption("prune_goldens"):
            for path in orphans:
                path.unlink()
                self._lines.append(f"pruned {path}")
        elif orphans:
            self._lines += [*(f"orphaned {path}" for path in orphans), "to mend: pytest --prune-goldens"]
            session.exitstatus = session.exitstatus or pytest.ExitCode.TESTS_FAILED

    def pytest_terminal_summary(self, terminalreporter: pytest.TerminalReporter) -> None:
        if self._lines:
            terminalreporter.section("goldens")
            terminalreporter.write_line("\n".join(self._lines))
