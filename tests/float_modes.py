"""Sets and reads the floating-point mode as another library would, without exactop's help."""

import ctypes
import platform
from contextlib import contextmanager

import pytest

libm = ctypes.CDLL("libm.so.6")
# The bits of MXCSR, which is the last word of x86-64's fenv_t.
MODES = {"flushing": 0x8040, "downward": 0x2000, "upward": 0x4000, "toward zero": 0x6000}
needs_x86 = pytest.mark.skipif(platform.machine() != "x86_64", reason="sets x86's control register")


def _environment():
    libm.fegetenv(environment := (ctypes.c_uint32 * 8)())
    return environment


def current_mode():
    bits = _environment()[7] & 0xE040
    return {0: "standard", **{value: name for name, value in MODES.items()}}.get(bits, hex(bits))


def set_mode(name):
    bits, environment = 0 if name == "standard" else MODES[name], _environment()
    environment[0] = environment[0] & ~0xC00 | (bits & 0x6000) >> 3  # the x87's rounding, which libc reads
    environment[7] = environment[7] & ~0xE040 | bits
    libm.fesetenv(environment)


@contextmanager
def mode(name):
    """Runs in this mode, and fails if the body leaves another behind."""
    set_mode(name)
    try:
        yield
        assert current_mode() == name
    finally:
        set_mode("standard")
