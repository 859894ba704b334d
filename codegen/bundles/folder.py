"""Writes a bundle's files. The only files that it replaces are an earlier bundle's, as they were written."""

import hashlib
import os
from collections.abc import Iterable, Mapping
from pathlib import Path

from codegen.bundles.weights import MAGIC
from refimpl.errors import Error
from refimpl.files import check_writable, reason, write_file
from refimpl.graph import Array

WEIGHTS, MAKEFILE = "weights.bin", "Makefile"
_BUILT = ("run", "kernels.o")  # what the Makefile overwrites
_STAMP = "exactop replaces this file with a new bundle's, unless it has been edited. Digest:"


def check_folder(folder: Path, texts: Iterable[str]) -> None:
    """Refuses a folder in which the weights, these texts or `make` would replace a file of the user's."""
    if not os.path.lexists(folder):
        return
    if not os.path.isdir(folder):
        raise Error(f"cannot write a bundle to {folder}: it is not a folder.")
    paths = [folder / name for name in (*texts, WEIGHTS)]
    for path in paths:
        check_writable(path)
    foreign = [path.name for path in paths if os.path.exists(path) and not _is_ours(path)]
    if not os.path.exists(folder / MAKEFILE):
        foreign += [name for name in _BUILT if os.path.lexists(folder / name)]
    if foreign:
        raise Error(
            f"cannot write a bundle to {folder}: it would replace {', '.join(foreign)}, which no bundle "
            "wrote, or which has been edited. Move what you want to keep, or name another folder."
        )


def write_folder(folder: Path, texts: Mapping[str, str], weights: Array) -> None:
    check_folder(folder, texts)
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except (OSError, ValueError) as error:
        raise Error(f"cannot make the folder {folder}: {reason(error)}.") from None
    write_file(folder / WEIGHTS, weights.data)  # first, as it is the one that may not fit
    for name, text in texts.items():
        write_file(folder / name, _stamped(name, text.encode()))


def _stamped(name: str, text: bytes) -> bytes:
    mark = "#" if name == MAKEFILE else "//"
    return text + f"\n{mark} {_STAMP} {hashlib.sha256(text).hexdigest()[:16]}\n".encode()


def _is_ours(path: Path) -> bool:
    try:
        with path.open("rb") as file:
            old = file.read(len(MAGIC) if path.name == WEIGHTS else -1)
    except OSError as error:
        raise Error(f"cannot read {path}: {reason(error)}.") from None
    if path.name == WEIGHTS:
        return old == MAGIC
    return old == _stamped(path.name, old[:-1].rpartition(b"\n")[0])
