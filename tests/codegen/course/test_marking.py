"""Each model answer passes, each starting file builds and fails, and each typical mistake gets its hint."""

import re
from pathlib import Path

import pytest

from codegen.course import marking
from codegen.course.exercises import EXERCISES
from codegen.course.marking import mark
from refimpl import Error
from tests.codegen.course.mistakes import ALTERNATIVES, MISTAKES, STORE, edited

pytestmark = pytest.mark.thorough
each_exercise = pytest.mark.parametrize("exercise", EXERCISES, ids=lambda each: each.file)
MAP, SCHEDULE = EXERCISES[0], EXERCISES[9]


@pytest.fixture
def marked(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def mark_text(exercise, text, encoding="utf-8", **options):
        Path(exercise.file).write_bytes(text.encode(encoding))
        return mark(exercise, Path(exercise.file), **options)

    return mark_text


@each_exercise
def test_the_model_answer_passes(marked, exercise):
    found = marked(exercise, exercise.text("answer"))
    assert (found.verdict, found.right_at) == ("pass", exercise.sizes), found.text()


@each_exercise
def test_the_starting_file_builds_and_fails(marked, exercise):
    found = marked(exercise, exercise.text("start"))
    assert re.match("goal missed|unwritten output|out of bounds|wrong result", found.reason), found.text()
    assert found.verdict == "fail" and found.hint


@pytest.mark.parametrize("name", MISTAKES)
def test_a_mistake_gets_its_reason_and_hint(marked, name):
    mistake = MISTAKES[name]
    found = marked(mistake.exercise, text := edited(mistake.exercise, mistake.edits))
    says = re.sub(r"\{(.*?)\}", lambda part: str(text[: text.rindex(part[1])].count("\n") + 1), mistake.says)
    assert (found.verdict, found.reason) == ("fail", mistake.reason), found.text()
    assert re.search(says, " ".join(found.text().split())), found.text()


@pytest.mark.parametrize("name", ALTERNATIVES)
def test_another_right_way_passes(marked, name):
    number, edits = ALTERNATIVES[name]
    found = marked(exercise := EXERCISES[number - 1], edited(exercise, edits))
    assert found.verdict == "pass", found.text()


@pytest.mark.parametrize("exercise", [MAP, SCHEDULE], ids=["cuda", "schedule"])
def test_files_as_editors_save_them(marked, exercise):
    text = exercise.text("answer")
    assert marked(exercise, text.replace("\n", "\r\n"), "utf-8-sig").verdict == "pass"
    assert "Save it as UTF-8" in marked(exercise, text, "utf-16").details
    assert marked(exercise, " \r\n", "utf-8-sig").reason == "empty"


def test_python_that_never_ends_or_dies(marked):
    assert marked(SCHEDULE, "while True: print('again')", seconds=0.2).reason == "endless loop"
    assert "exited with status 7" in marked(SCHEDULE, "import os; os._exit(7)").details


def test_what_an_answer_prints_is_shown_once_and_as_text(marked, capfd):
    found = marked(MAP, edited(MAP, {STORE: STORE + r'if (i == 1) printf("\x1b[2J%d\n", blockDim.x);'}))
    assert found.printed == "\x1b[2J64\n" and "| \\x1b[2J64" in found.text()
    found = marked(
        SCHEDULE, edited(SCHEDULE, {"return steps": "print(steps.stages); steps.bind('z', 'i', '')"})
    )
    assert found.printed.count("k_inner") == 1
    assert len(marked(MAP, edited(MAP, {STORE: STORE + 'printf("%999d", i);'})).printed) < 9000
    assert capfd.readouterr().out == ""


def test_what_cannot_be_judged_is_no_failure(marked, monkeypatch):
    found = marked(MAP, edited(MAP, {STORE: STORE + 'asm volatile("wgmma.fence.sync.aligned;");'}))
    assert found.verdict == "unsupported" and "wgmma" in found.details

    def no_tools():
        raise Error("NVRTC is missing.")

    monkeypatch.setattr(marking, "try_tools", no_tools)
    assert marked(MAP, MAP.text("answer")).verdict == "unsupported"
