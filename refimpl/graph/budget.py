"""The memory budget. Whatever is about to allocate in step with a program's shapes asks here first."""

import functools
import os
import re
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path
from typing import Protocol

from refimpl.errors import Error, TooLarge
from refimpl.graph.dtypes import DType

VARIABLE = "EXACTOP_MEMORY"
_UNITS = ("", "K", "M", "G", "T", "P", "E")
_CONTAINER_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")
_KEPT = ContextVar("kept", default=-1)  # bytes so far, within `tally`


class Sized(Protocol):
    @property
    def size(self) -> int: ...
    @property
    def dtype(self) -> DType: ...


@functools.cache
def _installed() -> int:
    """The bytes that this machine has, or this container."""
    sizes = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")]
    for path in _CONTAINER_LIMITS:
        with suppress(OSError, ValueError):  # there is none, or it reads "max"
            sizes.append(int(Path(path).read_text()))
    return min(sizes)


def budget() -> int:
    """The bytes that one job may need. By default, three quarters of what this process may have."""
    setting = os.environ.get(VARIABLE, "").strip()
    if not setting:
        if sys.platform == "win32":  # which has neither call, and refuses what it cannot give
            return sys.maxsize
        import resource

        caps = (resource.getrlimit(kind)[0] for kind in (resource.RLIMIT_AS, resource.RLIMIT_DATA))
        return min([_installed(), *(cap for cap in caps if cap != resource.RLIM_INFINITY)]) * 3 // 4
    found = re.fullmatch(r"(\d{1,20}(?:\.\d+)?) ?([KMGTPE]?)I?B?", setting.upper(), re.ASCII)
    if not found:
        raise Error(f"{VARIABLE} must be a size in bytes, such as 512M or 64G, not {setting!r}.")
    return int(float(found[1]) * 1024 ** _UNITS.index(found[2]))


def size_text(size: int) -> str:
    power = min(max(size.bit_length() - 1, 0) // 10, len(_UNITS) - 1)
    return f"{size / 1024**power:.1f} {_UNITS[power]}iB" if power else f"{size} bytes"


def require(size: int, job: str, tensors: Sequence[Sized] = ()) -> None:
    """Refuses a job that needs more than the budget. The message names the largest of its `tensors`."""
    if size > (most := budget()):
        cause = f" Its largest tensor is {max(tensors, key=byte_size)!r}." if tensors else ""
        raise TooLarge(
            f"{job} needs about {size_text(size)} of memory, past the budget of {size_text(most)}.{cause} "
            f"Use smaller shapes, or raise the budget with {VARIABLE}, as in {VARIABLE}=64G."
        )


@contextmanager
def tally() -> Iterator[None]:
    """Within the block, what `keep` is asked for adds up."""
    token = _KEPT.set(0)
    try:
        yield
    finally:
        _KEPT.reset(token)


def keep(size: int) -> None:
    """Asks for data that a graph holds from the time that it is built: weights, and computed tables."""
    if _KEPT.get() >= 0:
        _KEPT.set(size := _KEPT.get() + size)
    require(size, "holding its constants")


def byte_size(value: Sized) -> int:
    return value.size * value.dtype.itemsize
