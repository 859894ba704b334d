"""Whether a fork has cost the main thread its OpenMP workers.

In GNU's OpenMP each thread has workers of its own. The thread that forks becomes the child's main thread and
still counts on them, though they did not come along. Any library may have started them.
"""

import ctypes
import os
import sys
from contextlib import suppress
from pathlib import Path

_FORKED_WITHOUT_EXEC = 0x40  # Linux's PF_FORKNOEXEC


def _kernel_saw_fork() -> bool:
    with suppress(OSError):
        flags = Path("/proc/self/stat").read_bytes().rpartition(b")")[2].split()[6]
        return bool(int(flags) & _FORKED_WITHOUT_EXEC)
    return False


def _libc_saw_fork() -> bool:
    """For sandboxes such as gVisor, whose /proc has no flags.

    While `pthread_once` runs its function, glibc keeps the number of forks above its word's two low bits.
    """
    word, seen = ctypes.c_int(0), list[int]()
    ctypes.CDLL(None).pthread_once(
        ctypes.byref(word), ctypes.CFUNCTYPE(None)(lambda: seen.append(word.value))
    )
    return seen[0] >> 2 != 0


def _has_openmp() -> bool:
    """Whether the runtime that a kernel would use is loaded already."""
    with suppress(OSError):
        return bool(ctypes.CDLL("libgomp.so.1", os.RTLD_NOLOAD))
    return hasattr(ctypes.CDLL(None), "GOMP_parallel")


WORKERS_LOST = ctypes.c_int(0)  # trampoline.h reads it


def _after_fork() -> None:
    WORKERS_LOST.value = _has_openmp()


if sys.platform == "linux":
    os.register_at_fork(after_in_child=_after_fork)
    if _has_openmp() and (_kernel_saw_fork() or _libc_saw_fork()):  # before this module was imported
        WORKERS_LOST.value = True
