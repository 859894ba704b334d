"""A student's folder: copying the exercises into it, finding them again, and how far each has come."""

import contextlib
import hashlib
import json
import re
from pathlib import Path

from codegen.course.exercises import EXERCISES, Exercise
from codegen.course.marks import Mark
from refimpl.errors import Error
from refimpl.files import listing, reason, write_file

RECORD = ".exactop-learn.json"  # each file's last verdict, with a digest of the text that got it
_STATES = {"pass": "passed", "fail": "failed", "unsupported": "not marked"}


def is_course(folder: Path) -> bool:
    return (folder / RECORD).is_file() or any((folder / each.file).is_file() for each in EXERCISES)


def copy_out(folder: Path) -> list[Exercise]:
    """Writes the starting files that are missing, in a new or empty folder or in one that we have filled.

    No file is replaced. A folder of answers that were handed in is left as it is.
    """
    if not (folder / RECORD).is_file():
        if is_course(folder):
            return []
        if folder.is_dir() and any(not each.name.startswith(".") for each in listing(folder)):
            raise Error(
                f"{folder} is not empty, and holds no exercise. Name a new folder, as in "
                "`exactop learn my-course`."
            )
        _create(folder / RECORD, "{}\n")
    return [each for each in EXERCISES if _create(folder / each.file, each.text("start"))]


def _create(path: Path, text: str) -> bool:
    if path.exists() or path.is_symlink():
        return False
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("x", encoding="utf-8") as file:
            file.write(text)
    except OSError as error:
        raise Error(f"cannot write {path}: {reason(error)}.") from None
    return True


def named(word: str) -> Exercise | None:
    """By its file's name, with or without the suffix, or by its number."""
    for each in EXERCISES:
        if word in (each.file, Path(each.file).stem, str(each.number), f"{each.number:02}"):
            return each
    return None


def exercise_of(path: Path) -> Exercise:
    """By the file's name, or else by the comment that a copy has kept."""
    by_file = {each.file: each for each in EXERCISES}
    names = [path.name, *re.findall(r"exactop learn (\S+)", _content(path).decode(errors="replace"))]
    for name in names:
        if name in by_file and Path(name).suffix == path.suffix:
            return by_file[name]
    raise Error(
        f"cannot tell which exercise {path} answers. Give it the exercise's name, such as "
        f"{EXERCISES[0].file}, or keep that file's suffix and opening comment."
    )


def digest(path: Path) -> str:
    return hashlib.sha256(_content(path)).hexdigest()


def _content(path: Path) -> bytes:
    """Without what an editor changes by itself. Marking says why a file cannot be read."""
    try:
        content = path.read_bytes() if path.is_file() else b""
    except OSError:
        return b""
    return content.removeprefix(b"\xef\xbb\xbf").replace(b"\r\n", b"\n")


def _record(folder: Path) -> dict[str, list[str]]:
    """It only saves marking again, so one that is damaged counts as empty."""
    try:
        return {name: [str(x), str(y)] for name, (x, y) in json.loads((folder / RECORD).read_bytes()).items()}
    except (OSError, ValueError, TypeError, AttributeError):
        return {}


def remember(mark: Mark, marked: str) -> None:
    """`marked` is the file's digest from before it was marked. A read-only folder can still be marked."""
    folder = mark.path.parent
    if mark.path.name == mark.exercise.file and (folder / RECORD).is_file():
        record = _record(folder) | {mark.path.name: [marked, mark.verdict]}
        with contextlib.suppress(Error, OSError):
            write_file(folder / RECORD, json.dumps(record, indent=1).encode())


def states(folder: Path) -> list[tuple[Exercise, str]]:
    """Each is "missing", "not started", "not marked" since it was changed, "failed" or "passed"."""
    record = _record(folder)

    def state(exercise: Exercise) -> str:
        if not (path := folder / exercise.file).is_file():
            return "missing"
        if _content(path) == exercise.text("start").encode():
            return "not started"
        marked, verdict = record.get(exercise.file, ["", ""])
        return _STATES.get(verdict, "not marked") if marked == digest(path) else "not marked"

    return [(each, state(each)) for each in EXERCISES]
