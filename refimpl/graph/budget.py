"""The memory budget. Whatever is about to allocate in step with a program's shapes asks here first."""

from __future__ import annotations

import functools
import os
import re
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path
from typing import TYPE_CHECKING

from refimpl.errors import Error, Unsupported

if TYPE_CHECKING:
    from refimpl.graph.program import Program
    from refimpl.graph.values import Node, Value

VARIABLE = "EXACTOP_MEMORY"
_UNITS = ("", "K", "M", "G", "T", "P", "E")
_CONTAINER_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")
_KEPT = ContextVar("kept", default=-1)  # bytes so far, within `tally`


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


def require(size: int, job: str, tensors: Sequence[Value] = ()) -> None:
    """Refuses a job that needs more than the budget. The message names the largest of its `tensors`."""
    if size > (most := budget()):
        cause = f" Its largest tensor is {max(tensors, key=byte_size)!r}." if tensors else ""
        raise Unsupported(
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


def byte_size(value: Value) -> int:
    return value.size * value.dtype.itemsize


def lifetimes(program: Program) -> Iterator[tuple[Node, set[Value]]]:
    """Each node in turn, with the results that are not needed after it."""
    last = {value: node for node in program.nodes for value in (*node.outputs, *node.inputs)}
    kept = set(program.outputs)
    for node in program.nodes:
        ended = (each for each in (*node.inputs, *node.outputs) if each.node and last[each] is node)
        yield node, set(ended) - kept


def require_run(
    program: Program,
    doing: str,
    held: Callable[[Value], int] = byte_size,
    working: Callable[[Node], int] = lambda _: 0,
) -> None:
    """Asks for the peak of a run that goes node by node, and drops each result after its last use.

    A tensor takes `held` bytes while it is needed, and each of its elements `working` more at a node.
    """
    peak = live = sum(map(held, program.inputs)) + sum(map(byte_size, program.constants))
    for node, ended in lifetimes(program):
        live += sum(map(held, node.outputs))
        peak = max(peak, live + working(node) * sum(each.size for each in (*node.inputs, *node.outputs)))
        live -= sum(map(held, ended))
    values = [*program.inputs, *program.constants, *(each for node in program.nodes for each in node.outputs)]
    require(peak, f"{doing} {program.name!r}", values)
