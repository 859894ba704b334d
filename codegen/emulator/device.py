"""An emulated GPU: its memory, and what it checks."""

import ctypes
import sys
import threading
import weakref
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import IntEnum, IntFlag, auto
from typing import Any

import numpy as np

from codegen.emulator.library import library
from refimpl.errors import Error
from refimpl.graph import Array


class DeviceFault(Error):
    """What a kernel, or a copy, did wrong. The device stays usable."""

    @property
    def kind(self) -> str:
        """The report's first words, as "race on shared memory"."""
        return str(self).partition(":")[0].partition(" in kernel ")[0]


class Checks(IntFlag):
    """What a device may report. It always reports bounds, alignment, divergence and deadlock."""

    RACES = auto()
    SAME_VALUE_RACES = auto()  # two threads write the same bytes
    UNSET = auto()
    DIVISION = auto()
    ALL = RACES | SAME_VALUE_RACES | UNSET | DIVISION
    HARMFUL = RACES | UNSET | DIVISION  # what can change a result


class _Status(IntEnum):
    DONE = 0
    FAULT = 1
    RUNNING = 2


_BACKWARDS, _TILES, _FULL_BARRIERS = 16, 32, 64  # settings, beside the checks
_SET, _READ_ONLY, _CONSTANT, _UNCHECKED = 1, 2, 4, 8


@dataclass(frozen=True)
class Allocation:
    """A stretch of device memory with bounds of its own. It stands for its address wherever one is wanted."""

    name: str
    address: int
    size: int

    def __index__(self) -> int:
        return self.address


def label(name: str) -> bytes:
    """A name for the machine's reports, in which braces mark places."""
    return name.replace("{", "(").replace("}", ")").encode(errors="replace")


class Device:
    """One thread at a time uses a device, and the others wait.

    A launch is in an endless loop once warps have run `max_steps` instructions and no block has ended.
    `backwards` starts blocks and warps from the last, which may lead a kernel down other paths.
    `tiles` lets a block update global memory in place as Triton's do: see `updates_tile` in checker.h.
    `full_barriers` lets no thread return before a `__syncthreads` that others reach, though a GPU does.
    `output` gets what kernels print.
    """

    def __init__(
        self,
        checks: Checks = Checks.ALL,
        *,
        max_steps: int = 1 << 28,
        backwards: bool = False,
        tiles: bool = False,
        full_barriers: bool = False,
        output: Callable[[str], object] = lambda printed: sys.stdout.write(printed),
    ) -> None:
        self._library, self._output = library(), output
        settings = checks | _BACKWARDS * backwards | _TILES * tiles | _FULL_BARRIERS * full_barriers
        self._handle = self._library.emulator_open(settings, max_steps)
        self._turn = threading.RLock()
        self._borrowed: dict[int, object] = {}
        weakref.finalize(self, self._library.emulator_close, self._handle).atexit = False

    def allocate(self, size: int, name: str, *, item_size: int = 1, constant: bool = False) -> Allocation:
        """Unset memory, aligned to at least 256 bytes. Reports call it `name`, and count in its items."""
        return self._allocate(name, size, item_size, (_CONSTANT | _READ_ONLY) * constant, None)

    def borrow(
        self,
        array: Array,
        name: str,
        *,
        read_only: bool = False,
        unset: bool = False,
        unchecked: bool = False,
        at: int = 0,
    ) -> Allocation:
        """A C-contiguous array's own memory, with no copy. Borrow it once, and take views for its parts.

        `unset` is for an array whose contents no kernel should read. `unchecked` allows races on it.
        `at` maps it at an address of the host's, as managed and pinned memory is.
        """
        if not array.flags.c_contiguous:
            raise Error(f"{name} must be C-contiguous to be used in place. Pass a copy.")
        flags = _SET * (not unset) | _READ_ONLY * (read_only or not array.flags.writeable)
        flags |= _UNCHECKED * unchecked
        allocation = self._allocate(name, array.nbytes, array.itemsize, flags, array.ctypes.data, at)
        self._borrowed[allocation.address] = array
        return allocation

    def view(self, address: int | Allocation, size: int, name: str, *, item_size: int = 1) -> Allocation:
        """Part of an allocation, with an address and bounds of its own. It ends when that is freed."""
        result = ctypes.c_uint64()
        self.call("view", label(name), int(address), _size(size), max(item_size, 1), ctypes.byref(result))
        return Allocation(name, result.value, size)

    def free(self, address: int | Allocation) -> None:
        """The address is never given out again, so any later use of it is reported."""
        with self._turn:
            self.call("free", int(address))
            self._borrowed.pop(int(address), None)

    def write(self, address: int | Allocation, data: bytes | Array) -> None:
        source = np.frombuffer(data, np.uint8) if isinstance(data, bytes) else np.ascontiguousarray(data)
        with self._turn:
            ctypes.memmove(self.reach(address, source.nbytes, writes=True), source.ctypes.data, source.nbytes)

    def fill(self, address: int | Allocation, byte: int, size: int) -> None:
        with self._turn:
            ctypes.memset(self.reach(address, size, writes=True), byte, size)

    def read(self, address: int | Allocation, size: int) -> bytes:
        with self._turn:
            return bytes((ctypes.c_char * size).from_address(self.reach(address, size, writes=False)))

    def call(self, function: str, *arguments: Any, explain: Callable[[str], str] = str) -> None:
        """Calls the machine, and waits until it has finished. It pauses often, so that Ctrl-C is heard."""
        with self._turn:
            status = getattr(self._library, f"emulator_{function}")(self._handle, *arguments)
            while True:
                if printed := self._library.emulator_take_output(self._handle):
                    self._output(printed.decode(errors="replace"))
                if status != _Status.RUNNING:
                    break
                status = self._library.emulator_resume(self._handle)
            if status == _Status.FAULT:
                raise DeviceFault(
                    explain(self._library.emulator_report(self._handle).decode(errors="replace"))
                )

    def _allocate(
        self, name: str, size: int, item_size: int, flags: int, data: int | None, at: int = 0
    ) -> Allocation:
        result = ctypes.c_uint64(at)
        self.call("allocate", label(name), _size(size), max(item_size, 1), flags, data, ctypes.byref(result))
        return Allocation(name, result.value, size)

    def reach(self, address: int | Allocation, size: int, *, writes: bool) -> int:
        """Checks an access by the host, and gives this process's pointer to those bytes."""
        result = ctypes.c_uint64()
        self.call("reach", int(address), _size(size), writes, ctypes.byref(result))
        return result.value


def _size(size: int) -> int:
    if not 0 <= size < 2**63:
        raise Error(f"a size in bytes cannot be {size}.")
    return size


def dimensions(sizes: int | Sequence[int]) -> tuple[int, int, int]:
    """A grid or a block, with 1 for each size that is left out."""
    given = [int(each) for each in (sizes if isinstance(sizes, Sequence) else [sizes])]
    if not 1 <= len(given) <= 3:
        raise Error(f"a grid or a block has one to three sizes, not {tuple(given)}.")
    x, y, z, *_ = *given, 1, 1
    return x, y, z
