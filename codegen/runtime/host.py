"""Facts about this machine's processor. Reading them starts no process and imports no numpy."""

import os
import platform
from functools import cache
from itertools import takewhile

from refimpl.errors import Error

CPUS = ("avx512", "avx2", "neon", "generic")
MAX_THREADS = 1024

# What each level needs, by the names that Linux gives the features.
FEATURES = {
    "avx512": {"avx2", "fma", "f16c", "avx512f", "avx512bw", "avx512dq", "avx512vl"},
    "avx2": {"avx2", "fma", "f16c"},
    "neon": {"asimd"},
    "generic": set(),
}
_LASTING = {"vendor_id", "cpu family", "model", "flags", "CPU implementer", "CPU part", "Features"}


@cache
def _first_core() -> dict[str, str]:
    try:
        with open("/proc/cpuinfo", encoding="ascii", errors="replace") as lines:
            pairs = [line.partition(":") for line in takewhile(str.strip, lines)]
    except OSError:
        return {}
    return {key.strip(): value.strip() for key, _, value in pairs if key.strip() in _LASTING}


def identity() -> str:
    """Equal on two machines only if code built with -march=native on one runs on the other."""
    return repr((platform.machine(), _first_core() or platform.node()))


def runs(cpu: str) -> bool:
    """Whether this processor has the level's instructions."""
    core = _first_core()
    return FEATURES[cpu] <= set((core.get("flags") or core.get("Features", "")).split())


def host_cpu() -> str:
    """The best of CPUS that this processor has."""
    return next(filter(runs, CPUS))


def thread_count(threads: int | None) -> int:
    """`threads` if given, or else OMP_NUM_THREADS, or else the cores that this process may use."""
    if threads is None:
        setting = os.environ.get("OMP_NUM_THREADS", "").split(",")[0].strip()
        if not setting:
            return min(len(os.sched_getaffinity(0)), MAX_THREADS)
        if not setting.isdecimal() or not 1 <= int(setting) <= MAX_THREADS:
            raise Error(f"OMP_NUM_THREADS must be a whole number from 1 to {MAX_THREADS}, not {setting!r}.")
        return int(setting)
    if isinstance(threads, bool) or not hasattr(threads, "__index__") or not 1 <= threads <= MAX_THREADS:
        raise Error(f"threads must be None or a whole number from 1 to {MAX_THREADS}, not {threads!r}.")
    return int(threads)
