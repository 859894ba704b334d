"""`exactop learn`: the folder, the listing, and marking from the command line."""

import json
import re
from pathlib import Path

import pytest

from codegen.course.exercises import EXERCISES
from codegen.course.folders import RECORD

PAGE = (Path(__file__).parents[3] / "docs/course.md").read_text("utf-8")


def states(exactop, folder):
    return [each["state"] for each in json.loads(exactop("learn", folder, "--json").stdout)]


def test_alone_it_says_how_to_start_and_writes_nothing(exactop):
    done = exactop("learn")
    assert done.exit_code == 0 and done.stdout.endswith("Next: exactop learn my-course\n")
    assert list(Path().iterdir()) == []


def test_copying_never_replaces_work(exactop, monkeypatch):
    assert "exactop learn 'my course/01_map.cu'" in exactop("learn", "my course").stdout
    first, second, third = (Path("my course", each.file) for each in EXERCISES[:3])
    first.write_text("mine")
    second.unlink()
    third.write_bytes(b"\xef\xbb\xbf" + third.read_bytes().replace(b"\n", b"\r\n"))
    Path("my course", RECORD).write_text("[damaged")
    monkeypatch.chdir("my course")
    assert re.search(r"missing +02_guards.cu", exactop("learn").stdout)
    assert states(exactop, ".") == ["not marked", *["not started"] * (len(EXERCISES) - 1)]
    assert Path(first.name).read_text() == "mine"


def test_bad_usage_is_refused_and_writes_nothing(exactop):
    Path("notes.cu").write_text("mine")
    for words, message in [
        (["."], "is not empty"),
        (["notes.cu"], "cannot tell which exercise"),
        (["3"], "there is no file 03_coalescing.cu"),
        (["typo.cu"], "there is no file typo.cu"),
        (["one", "two"], "name one folder alone"),
        (["notes.cu/inside"], "cannot write"),
        (["new", "--mark"], "there is no file new"),
        (["--answer"], "takes one exercise"),
        (["99", "--answer"], "there is no file 99"),
    ]:
        done = exactop("learn", *words)
        assert done.exit_code == 2 and message in done.stderr, words
    assert list(Path().iterdir()) == [Path("notes.cu")]


def test_each_exercise_has_a_statement_an_answer_and_a_row_in_the_manual(exactop):
    for number, exercise in enumerate(EXERCISES, 1):
        start, answer = exercise.text("start"), exactop("learn", number, "--answer").stdout
        assert "TODO" in start and "TODO" not in answer and not re.search("^@", start + answer, re.M)
        for part in ("Task: ", "Idea: ", *map(str, exercise.goals), f"exactop learn {exercise.file}"):
            assert part in start and part in answer
        assert f"| `{exercise.file}` |" in PAGE


@pytest.mark.thorough
def test_a_student_follows_the_manual(exactop, monkeypatch):
    failure, success = (re.sub("(?m)^    ", "", each) for each in re.findall(r"(?m)(?:^    .*\n)+", PAGE))
    exactop("learn", "course")
    monkeypatch.chdir("course")
    done = exactop("learn", "01_map.cu")
    assert (done.exit_code, done.stdout) == (1, failure)
    Path("01_map.cu").write_text(answer := exactop("learn", "01_map.cu", "--answer").stdout)
    done = exactop("learn", 1)
    assert (done.exit_code, done.stdout) == (0, success)
    assert states(exactop, ".")[:2] == ["passed", "not started"]
    Path("01_map.cu").write_text(answer.replace("a[i] + b[i];", "a[i];"))
    assert states(exactop, ".")[0] == "not marked"
    assert exactop("learn", 1).exit_code == 1
    Path("another try.cu").write_text(answer)
    assert "conflicts" in exactop("learn", "another try.cu", "--counters").stdout
    assert states(exactop, ".")[0] == "failed"
    assert "no exercise 14" in exactop("learn", 14).stderr
    assert "no exercise 01_mpa" in exactop("learn", "01_mpa").stderr and not Path("01_mpa").exists()


@pytest.mark.thorough
def test_a_teacher_marks_afresh_and_changes_nothing(exactop):
    for student, text in [("a", EXERCISES[0].text("answer")), ("b", EXERCISES[1].text("answer"))]:
        Path(student).mkdir()
        Path(student, "01_map.cu").write_text(text)
    done = exactop("learn", "a", "b", "--mark", "--json")
    records = json.loads(done.stdout)
    assert done.exit_code == 1
    rest = ["missing"] * (len(EXERCISES) - 1)
    assert [each["reason"] for each in records] == ["", *rest, "no kernel", *rest]
    assert records[0]["goals"] == [
        {"name": "sectors of global memory", "at_most": 96, "count": 96, "met": True}
    ]
    assert all(f"`{key}`" in PAGE for key in records[0])
    assert states(exactop, "a")[1] == "missing"
    assert sorted(map(str, Path().glob("*/*"))) == ["a/01_map.cu", "b/01_map.cu"]
