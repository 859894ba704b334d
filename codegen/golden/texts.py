"""A golden file against the text that it should hold."""

import difflib
import re
from dataclasses import dataclass
from pathlib import Path

from codegen.c_reader.changes import Change, classify
from refimpl.errors import Error
from refimpl.files import write_file

PARSED_SUFFIXES = (".c", ".h", ".cu", ".cuh")
NOT_OURS = "exactop cannot show that it wrote what the file holds. Delete it yourself if nothing needs it"


@dataclass(frozen=True)
class Difference:
    change: Change | None  # None if the file is missing
    diff: str
    old: list[str]  # the file's lines

    @property
    def may_matter(self) -> bool:
        """Whether there is an old text, and the new one may behave differently."""
        return self.change is not None and self.change.kind in ("real", "text")

    def __str__(self) -> str:
        return "missing" if self.change is None else str(self.change)


def _lines(text: str) -> list[str]:
    """A checkout may have changed the line ends, lost the last, or added a byte order mark."""
    lines = [line.rstrip("\r") for line in text.lstrip("\ufeff").split("\n")]
    return lines[:-1] if len(lines) > 1 and not lines[-1] else lines


def lines_of(path: Path) -> list[str]:
    """No line at all, if the file is missing."""
    try:
        return _lines(path.read_bytes().decode(errors="backslashreplace"))
    except FileNotFoundError:
        return []
    except OSError as error:
        raise Error(f"cannot read {path}: {error.strerror}.") from None


def holds(path: Path, text: str) -> bool:
    return lines_of(path) == _lines(text)


def compare(path: Path, text: str, *, parsed: bool) -> Difference | None:
    """None if the file holds the text."""
    if (old := lines_of(path)) == (new := _lines(text)):
        return None
    diff = "\n".join(difflib.unified_diff(old, new, f"{path} (golden)", f"{path} (now)", lineterm=""))
    if not old:
        return Difference(None, diff, old)
    return Difference(classify("\n".join(old), text) if parsed else Change("text"), diff, old)


def write(path: Path, text: str) -> None:
    """Replaces the file as a whole, or leaves it as it was."""
    write_file(path, "\n".join([*_lines(text), ""]).encode())


def harmless(text: str) -> str:
    """With escapes for what cannot be seen, moves other text, or is not UTF-8. Lines and tabs stay."""
    return re.sub(
        "[^\t\n -~]", lambda found: found[0] if found[0].isprintable() else ascii(found[0])[1:-1], text
    )


def coloured(diff: str) -> str:
    """With a terminal's escape codes."""
    from pygments import highlight
    from pygments.formatters.terminal import TerminalFormatter
    from pygments.lexers.diff import DiffLexer

    return str(highlight(diff, DiffLexer(), TerminalFormatter())).removesuffix("\n")
