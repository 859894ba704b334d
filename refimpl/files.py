"""Users' files: which names are one file, what a folder holds, and the one way to replace a file."""

import contextlib
import errno
import os
import re
import shutil
import stat
import tempfile
from pathlib import Path
from typing import TypeAlias

from refimpl.errors import Error

FilePath: TypeAlias = str | os.PathLike[str]
Identity: TypeAlias = tuple[int, int]


def identity(path: FilePath | bytes | int) -> Identity | None:
    """The same for every name of a file, through symbolic and hard links. None if there is no such file."""
    try:
        status = os.stat(path)
    except (OSError, ValueError):
        return None
    return status.st_dev, status.st_ino


def reason(error: Exception) -> str:
    return str(getattr(error, "strerror", None) or error).rstrip(".")


def listing(folder: Path) -> list[Path]:
    """Every entry, broken links too, with 2 before 10. To `glob`, an unreadable folder would be empty."""
    try:
        names = sorted(os.listdir(folder))
    except OSError as error:
        raise Error(f"cannot read {folder}: {reason(error)}.") from None
    names.sort(key=lambda name: re.sub("[0-9]+", lambda digits: digits[0].zfill(20), name))
    return [folder / name for name in names]


def check_writable(path: Path) -> None:
    """Refuses what `write_file` is sure to refuse."""
    target = Path(os.path.realpath(path))
    if not os.path.isdir(target.parent):
        raise Error(f"cannot write {path}: there is no folder {target.parent}.")
    if os.path.lexists(target) and not os.path.isfile(target):
        raise Error(f"cannot write {path}: it is not a regular file.")
    if os.path.exists(target) and not os.access(target, os.W_OK):
        raise Error(f"cannot write {path}: it is read-only. Make it writable, or name another file.")


def write_file(path: Path, data: bytes | memoryview) -> None:
    """Replaces a file's content as a whole, or leaves it as it was. Its permissions, owner and links stay.

    The new content waits in a folder that only this user can enter, and is then renamed into place. Where
    that would lose a hard link, the owner or an attribute, it is written into the old file instead.
    """
    try:
        check_writable(path)
        target = Path(os.path.realpath(path))
        with tempfile.TemporaryDirectory(dir=target.parent, prefix=".") as folder:
            draft = Path(folder, "draft")
            _fill(draft, data, "xb")
            if not target.exists() or _stands_in(draft, target):
                draft.replace(target)
            else:
                draft.unlink()
                _overwrite(target, data, backup=draft)
    except (OSError, ValueError) as error:
        raise Error(f"cannot write {path}: {reason(error)}.") from None


def _fill(path: Path, data: bytes | memoryview, mode: str) -> None:
    with open(path, mode) as file:
        file.write(data)
        file.truncate()
        file.flush()
        os.fsync(file.fileno())


def _stands_in(draft: Path, old: Path) -> bool:
    """Gives the draft the old file's metadata, and says whether it now has all of it."""
    status = old.stat()
    with contextlib.suppress(OSError):
        shutil.copystat(old, draft)
        os.utime(draft)
        os.chown(draft, status.st_uid, status.st_gid)
    return _metadata(draft) == _metadata(old)


def _metadata(path: Path) -> tuple[object, ...]:
    status, attributes = path.stat(), {}  # an access control list is an extended attribute
    try:
        if hasattr(os, "listxattr"):
            attributes = {name: os.getxattr(path, name) for name in os.listxattr(path)}
    except OSError as error:
        if error.errno != errno.ENOTSUP:
            raise
    return stat.S_IMODE(status.st_mode), status.st_uid, status.st_gid, status.st_nlink, attributes


def _overwrite(target: Path, data: bytes | memoryview, backup: Path) -> None:
    shutil.copyfile(target, backup)
    try:
        _fill(target, data, "r+b")  # which frees no block before the end, so that the old content fits again
    except BaseException:
        _fill(target, backup.read_bytes(), "r+b")
        raise
