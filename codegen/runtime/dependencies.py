"""What a build depends on besides its text and flags: the environment, and the files that the compiler read.

The compiler lists those files. Each gets a stamp, and so does each folder in which a new file could take the
place of one. A build is reused only while all its stamps hold.
"""

import os
import re
import shutil
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TypeAlias

Stamps: TypeAlias = dict[str, list[int] | None]

_LIST = "dependencies.d"
FLAGS = ("-MD", "-MF", _LIST)

_VARIABLES = (
    *("CPATH", "C_INCLUDE_PATH", "CPLUS_INCLUDE_PATH", "LIBRARY_PATH", "LD_RUN_PATH", "COMPILER_PATH"),
    *("GCC_EXEC_PREFIX", "SDKROOT", "CONDA_BUILD_SYSROOT", "CCC_OVERRIDE_OPTIONS"),
    *("NIX_CFLAGS_COMPILE", "NIX_LDFLAGS", "NVCC_PREPEND_FLAGS", "NVCC_APPEND_FLAGS", "NVCC_CCBIN"),
)
_HELPERS = ("as", "ld", "gcc")  # what a compiler finds on PATH; gcc is nvcc's preprocessor
_SEARCHED_FIRST = "/usr/local/include"
_SETTLED_NS = 2 * 10**9  # within one tick of a file system's clock, a file can change and keep its stamp
# The list has neither what the assembler reads, nor a file that was asked for by its path and not found.
_UNLISTED = re.compile(rb'\.incbin\b|\.include\s+\\"|__has_(?:include|embed)\w*\s*\(\s*["<]\.*/')


def environment() -> object:
    helpers = [shutil.which(name) for name in _HELPERS]
    return [os.environ.get(name) for name in _VARIABLES], [each and _stamp(each) for each in helpers]


def stamps(folder: Path, options: Sequence[str], started: int) -> Stamps | None:
    """For a build with FLAGS in `folder`, begun at the time `started`. None if it must not be reused."""
    try:
        read = [folder / name for name in _listed(os.fsdecode((folder / _LIST).read_bytes()))]
        if not read or any(_UNLISTED.search(path.read_bytes()) for path in read):
            return None
    except OSError:
        return None
    outside = [path for path in read if not path.resolve().is_relative_to(folder.resolve())]
    homes = {path.parent for path in outside}
    named = {Path(each) for each in (_SEARCHED_FIRST, *_named_paths(options))}
    below = {path / home.name for path in named for home in homes}  # as for <sys/types.h>
    found = {str(path): _stamp(path) for path in (*outside, *homes, *named, *below)}
    return None if any(each and each[0] > started - _SETTLED_NS for each in found.values()) else found


def unchanged(recorded: Stamps | None) -> bool:
    return recorded is not None and all(_stamp(path) == stamp for path, stamp in recorded.items())


def _stamp(path: str | Path) -> list[int] | None:
    """It starts with the time of the last change, which no program can set back."""
    try:
        status = os.stat(path)
    except OSError:
        return None
    return [status.st_ctime_ns, status.st_mtime_ns, status.st_size, status.st_ino]


def _listed(rule: str) -> list[str]:
    """The prerequisites of a rule in make's syntax."""
    words = re.findall(r"(?:\\[ #]|\S)+", rule.replace("\\\n", " ").partition(":")[2])
    return [re.sub(r"\\([ #])|\$(\$)", r"\1\2", word) for word in words]


def _named_paths(options: Sequence[str]) -> Iterator[str]:
    """The files and folders that flags and variables name, as in `-I/opt/include` and `/one:/two`."""
    for name in _VARIABLES:
        setting = os.environ.get(name, "")
        options = [*options, *(setting.split(os.pathsep) if name.endswith("PATH") else setting.split())]
    for option in options:
        if found := re.fullmatch(r"(?:-[\w,=-]+|@)?(/.*)", option):
            yield found[1]
