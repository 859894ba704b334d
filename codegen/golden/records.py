"""The hidden files of a folder of goldens, and the record of those that exactop wrote and so may delete."""

import contextlib
import hashlib
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from codegen.golden import texts
from refimpl.files import listing, write_file

IGNORE_ALL = ".gitignore"  # among pending texts
_HEAD = (
    "# The goldens that exactop wrote, and their digests. It prunes only these. Commit this file with them."
)


@dataclass(frozen=True)
class Manifest:
    """A line for each of a folder's files. Any other line is ignored, as after a merge conflict."""

    path: Path
    folder: Path

    def _beside(self, kind: str) -> Path:
        return self.path.with_name(self.path.name.removesuffix("written") + kind)

    def build_of(self, golden: Path) -> Path:
        """Where its `BuildRecord` is kept."""
        return self._beside("built") / f"{golden.name}.json"

    def pending_of(self, golden: Path) -> Path:
        return self._beside("pending") / f"{golden.name}.json"

    def pending(self) -> list[Path]:
        """The goldens for which a test has left a new text."""
        files = listing(folder) if (folder := self._beside("pending")).is_dir() else []
        return [self.folder / each.stem for each in files if each.suffix == ".json"]

    def prune(self, golden: Path) -> None:
        golden.unlink()
        discard(self.build_of(golden))
        self.update()

    def _lines(self) -> set[str]:
        return set(self.path.read_text("utf-8", "replace").splitlines()) if self.path.is_file() else set()

    def names(self) -> set[str]:
        return {line.partition("  ")[2] for line in self._lines()}

    def vouches_for(self, file: Path) -> bool:
        """Whether exactop wrote the file, and nobody has edited it since."""
        return _line(file) in self._lines()

    def update(self, written: Iterable[Path] = ()) -> None:
        """Enters these files as they now are, and forgets those that are gone or edited."""
        old, names, entered = self._lines(), self.names(), {file.name for file in written}
        files = (self.folder / name for name in sorted(names | entered) if (self.folder / name).is_file())
        lines = [line for file in files if (line := _line(file)) in old or file.name in entered]
        if lines and old != {_HEAD, *lines}:
            write_file(self.path, "\n".join([_HEAD, *lines, ""]).encode())
        elif not lines and _HEAD in old:
            self.path.unlink()


def module_record(folder: Path) -> Manifest:
    """That of a test module's goldens, whose folder holds nothing else."""
    return Manifest(folder.with_name(f".{folder.name}.written"), folder)


def discard(file: Path) -> None:
    """Deletes a record or a pending text, and its hidden folder with the last."""
    with contextlib.suppress(OSError):
        file.unlink()
        if [each.name for each in file.parent.iterdir()] == [IGNORE_ALL]:
            file.with_name(IGNORE_ALL).unlink()
        file.parent.rmdir()


def _line(file: Path) -> str:
    content = "\n".join(texts.lines_of(file)).encode()
    return f"{hashlib.sha256(content).hexdigest()[:32]}  {file.name}"
