"""The README and the docs: their examples run, their links lead somewhere, and they list the interface."""

import re
import shlex
import tomllib
from functools import cache

import click
import pytest

import codegen
import refimpl
from codegen import emulator
from codegen.cli import main
from tests.manual import NEEDS, PAGES, ROOT, Block, blocks, is_local, run

PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
LINKED = [*PAGES, ROOT / "CHANGELOG.md", *sorted(ROOT.glob("examples/*/README.md"))]


def name(page):
    return str(page.relative_to(ROOT).with_suffix("")).removeprefix("docs/")


def with_marks(page):
    running = [block for block in blocks(page) if block.runs]
    code = "".join(block.code for block in running)
    marks = [pytest.mark.extras(module) for module in ("torch", "triton") if f"import {module}" in code]
    marks += [pytest.mark.thorough] * any(block.commands for block in running)
    return pytest.param(page, marks=marks, id=name(page))


@pytest.mark.parametrize("page", [with_marks(page) for page in PAGES if any(x.runs for x in blocks(page))])
def test_the_examples_run_in_order(page, tmp_path, monkeypatch, capsys, request):
    if any("exactop emulate" in line for block in blocks(page) for line in block.commands):
        request.getfixturevalue("nvcc")
    run(blocks(page), tmp_path, monkeypatch, capsys)


@pytest.mark.parametrize(
    "block",
    [
        Block("python", "", "print(1)", "2"),
        Block("python", "", "print(1, 2)", "1 ... 3"),
        Block("sh", "", "cat missing", ""),
        Block("sh", "", "mkdir new  # exits with 1", ""),
        Block("sh", "", "exactop emit model.onnx", ""),
    ],
    ids=lambda block: block.code,
)
def test_an_example_that_breaks_its_promise_fails(block, tmp_path, monkeypatch, capsys):
    with pytest.raises(AssertionError):
        run([block], tmp_path, monkeypatch, capsys)


@pytest.mark.parametrize("line", ["pip install x", "cd x && python x.py", "make test", "git clone x"])
def test_a_command_that_reaches_outside_its_folder_is_refused(line):
    assert not is_local(line)


@cache
def source_lines():
    files = (path for folder in ("refimpl", "codegen", "tests") for path in (ROOT / folder).rglob("*.py"))
    return {code_of(line) for path in files for line in path.read_text("utf-8").splitlines()}


def code_of(line):
    return line.partition("# ")[0].strip()


def assert_names_what_exists(line):
    first, *words = shlex.split(line, comments=True)
    if first == "exactop":
        command = main
        while isinstance(command, click.Group):
            command = command.get_command(click.Context(command), words.pop(0))
        command.make_parser(click.Context(command)).parse_args(words)
    elif first == "make" and "-C" not in words:
        assert f"\n{words[0]}:" in (ROOT / "Makefile").read_text("utf-8")
    for extras in re.findall(r"pip install .*\[(.*?)\]", line):
        assert set(extras.split(",")) <= PROJECT["optional-dependencies"].keys()
    for path in re.findall(r"\b(?:benchmarks|examples|tests)/[\w/]+\.py", line):
        assert (ROOT / path).exists()


@pytest.mark.parametrize("page", PAGES, ids=name)
def test_what_is_not_run_says_why_and_names_what_exists(page):
    for block in blocks(page):
        assert block.language in ("python", "sh", "text", "c", "cpp", "cuda", "toml", "diff"), block.code
        if block.mark == "excerpt":
            assert set(map(code_of, block.code.splitlines())) - source_lines() == set()
        elif not block.mark:
            assert all(map(is_local, block.commands)), f"mark this with needs=\n{block.code}"
        else:
            assert block.mark in [f"needs={need}" for need in NEEDS]
            if block.language == "python":
                compile(block.code, page.name, "exec")
            for line in block.commands:
                assert_names_what_exists(line)


def prose(page):
    return re.sub(r"```.*?```", "", page.read_text("utf-8"), flags=re.DOTALL)


@pytest.mark.parametrize("page", LINKED, ids=name)
def test_the_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", re.sub(r"`[^`\n]*`", "", prose(page))):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            titles = re.findall(r"^#+ (.*)", prose(target).lower(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", title).replace(" ", "-") for title in titles]


@pytest.mark.parametrize("page", LINKED, ids=name)
def test_no_merge_is_left_half_done(page):
    assert not re.search(r"^(<{7}|>{7}) ", page.read_text("utf-8"), re.M)


def test_the_readme_lists_every_page():
    readme = PAGES[0].read_text("utf-8")
    assert [page.name for page in PAGES[1:] if f"docs/{page.name}" not in readme] == []


def test_every_export_is_described():
    text = "".join((ROOT / "docs" / page).read_text("utf-8") for page in ("api.md", "emulator.md"))
    assert {*refimpl.__all__, *codegen.__all__} <= set(re.findall(r"`(\w+)", prose(ROOT / "docs/api.md")))
    assert set(emulator.__all__) <= set(re.findall(r"(?:`|emulator\.)(\w+)", text))


def test_the_changelog_has_this_version():
    assert f"\n## {PROJECT['version']}\n" in (ROOT / "CHANGELOG.md").read_text("utf-8")
