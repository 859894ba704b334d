"""No test that needs an optional library can be left out of CI."""

import pytest

IMPORTORSKIP = pytest.importorskip
ABSENT = "no_such_library"
WAYS = f"""
import importlib.util
import pytest

present = pytest.mark.skipif(not importlib.util.find_spec({ABSENT!r}), reason="absent")

def helper():
    return pytest.importorskip({ABSENT!r})

@pytest.fixture
def library():
    return helper()

def test_directly():
    pytest.importorskip({ABSENT!r})

def test_through_a_fixture(library): pass

@present
@pytest.mark.parametrize("size", [1])
def test_by_a_shared_mark(size): pass

class TestClass:
    def test_through_a_helper(self):
        helper()

@pytest.mark.extras({ABSENT!r})
def test_marked(): pass

@pytest.mark.extras
@pytest.mark.gpu
def test_on_a_gpu():
    pytest.skip("no GPU")

def test_plain():
    pytest.importorskip("numpy")
"""


@pytest.fixture
def run(pytester, monkeypatch):
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
    monkeypatch.setattr(pytest, "importorskip", IMPORTORSKIP)  # without the guard of this run
    pytester.makeini("[pytest]\nmarkers =\n  extras\n  gpu")

    def outcomes(text, *words):
        pytester.makepyfile(text)
        found = pytester.runpytest("-p", "tests.extras", *words).parseoutcomes()
        return {kind: count for kind, count in found.items() if not kind.startswith("warning")}

    return outcomes


def test_each_way_to_need_a_library_selects_the_test(run):
    assert run(WAYS, "-m", "not extras") == {"passed": 1, "deselected": 6}
    assert run(WAYS, "-m", "extras") == {"skipped": 6, "deselected": 1}


def test_only_a_test_for_a_gpu_may_skip(run):
    assert run(WAYS, "--no-skips") == {"passed": 1, "skipped": 1, "failed": 2, "errors": 3}


def test_a_whole_file_is_selected_and_may_not_skip(run):
    text = "import pytest\npytest.importorskip({!r})\ndef test_it(): pass"
    assert run(text.format("json"), "-m", "extras") == {"passed": 1}
    assert run(text.format(ABSENT), "-m", "extras", "--no-skips") == {"errors": 1}


def test_a_need_that_cannot_be_read_from_the_file_must_be_marked(run):
    text = "import pytest\n{}\ndef test_it(name='json'): pytest.importorskip(name)"
    assert run(text.format("")) == {"failed": 1}
    assert run(text.format("@pytest.mark.extras")) == {"passed": 1}
