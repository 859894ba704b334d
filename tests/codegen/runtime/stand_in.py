"""The `cuda` target with no GPU: the real nvcc and pycuda, over a stand-in driver that runs on the emulator.

`pytest -p tests.codegen.runtime.stand_in -m gpu FILE` runs the GPU's tests so. Those are not a GPU's results:
the emulator takes the PTX from which ptxas made each cubin, and never the cubin's own code.
"""

import atexit
import ctypes
import inspect
import itertools
import os
import random
import re
import shlex
import shutil
import struct
import subprocess
import tempfile
from collections import Counter
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest

from codegen import emulator
from codegen.foreign.cuda import gpu
from codegen.runtime.gpu.nvcc import nvcc
from codegen.runtime.launches import FAULT_BYTES

HERE = Path(__file__).parent
OK, NOT_SUPPORTED, FAILED = 0, 801, 719
ELF_MACHINE_CUDA = 190
MAX_DYNAMIC_SHARED = 8  # a function's attribute
BUFFER_POINTER, BUFFER_SIZE, END = 1, 2, 0  # the keys in a launch's `extra`


def word_at(address):
    return ctypes.c_uint64.from_address(address)


def ptx_behind(image):
    """stand_in_nvcc.sh has put it where the ELF file ends, which is with one of its two tables."""
    magic, machine, *tables = struct.unpack("4s14xH12xQQ6xHHHH", ctypes.string_at(image, 62))
    assert (magic, machine) == (b"\x7fELF", ELF_MACHINE_CUDA), "the image is no cubin"
    programs, sections, program_size, program_count, section_size, section_count = tables
    end = max(programs + program_size * program_count, sections + section_size * section_count)
    return ctypes.string_at(image + end).decode()


class Driver:
    """The calls that stand_in_driver.c passes on. A failure's text reaches pycuda as the error's string."""

    def __init__(self, library):
        self.device, self.calls = emulator.Device(), Counter()
        self.handles, self.numbers = {}, itertools.count(1)
        self.shared_limits = {}
        self.pushed = ctypes.c_int.in_dll(library, "pushed")
        self.report = (ctypes.c_char * 4096).in_dll(library, "last_report")
        self.hook = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_char_p, ctypes.POINTER(ctypes.c_uint64))(
            self.call
        )
        ctypes.c_void_p.in_dll(library, "emulate").value = ctypes.cast(self.hook, ctypes.c_void_p).value

    def call(self, symbol, arguments):
        name = symbol.decode().removesuffix("_v2")
        self.calls[name] += 1
        try:
            method = getattr(self, name)
            method(*arguments[: len(inspect.signature(method).parameters)])
        except Exception as error:  # none can pass through C
            self.report.value = str(error).encode()[: len(self.report) - 1]
            return FAILED
        return OK

    def hand_out(self, result, thing):
        word_at(result).value = handle = next(self.numbers)
        self.handles[handle] = thing

    def cuMemAlloc(self, result, size):
        assert size, "no allocation may be empty"
        name = f"an allocation of {size} bytes"
        if size == FAULT_BYTES:  # it may be the one in which any thread reports a bad index
            word_at(result).value = self.device.borrow(np.full(size, 0x55, "uint8"), name, unchecked=True)
        else:
            word_at(result).value = self.device.allocate(size, name)

    def cuMemFree(self, address):
        self.device.free(address)

    def cuMemcpyHtoD(self, to, source, size):
        self.device.write(to, ctypes.string_at(source, size))

    def cuMemcpyDtoH(self, to, source, size):
        ctypes.memmove(to, self.device.read(source, size), size)

    def cuMemsetD8(self, to, byte, size):
        self.device.fill(to, byte, size)

    def cuModuleLoadDataEx(self, result, image):
        self.hand_out(result, emulator.PtxModule(self.device, ptx_behind(image)))

    def cuModuleUnload(self, module):
        del self.handles[module]

    def cuModuleGetFunction(self, result, module, name):
        symbol = ctypes.string_at(name).decode()
        assert symbol in self.handles[module].kernels, f"no kernel has the symbol {symbol!r}"
        self.hand_out(result, (module, self.handles[module].kernel(symbol)))

    def cuFuncSetAttribute(self, function, attribute, value):
        assert attribute == MAX_DYNAMIC_SHARED
        self.shared_limits[function] = value

    def cuLaunchKernel(self, function, gx, gy, gz, bx, by, bz, shared, parameters, extra):
        module, kernel = self.handles[function]
        assert module in self.handles, "the kernel's module has been unloaded"
        assert shared <= self.shared_limits.get(function, 48 << 10), (
            "it has not asked for so much shared memory"
        )
        pointer_key, buffer, size_key, size, end = struct.unpack("5Q", ctypes.string_at(extra, 40))
        assert (parameters, pointer_key, size_key, end) == (0, BUFFER_POINTER, BUFFER_SIZE, END)
        packed = ctypes.string_at(buffer, word_at(size).value)
        assert len(packed) == max((x.offset + x.size for x in kernel.parameters), default=0)
        kernel.launch((gx, gy, gz), (bx, by, bz), packed, shared=shared)


def install():
    """Makes the stand-in this process's libcuda. Any call that it lacks is refused."""
    folder = Path(tempfile.mkdtemp(prefix="exactop-driver-"))
    atexit.register(shutil.rmtree, folder)
    (extension,) = Path(find_spec("pycuda").origin).parent.glob("_driver*.so")
    needed = re.findall(r"U (cu[A-Z]\w+)", subprocess.check_output(["nm", "-Du", extension], text=True))
    refusals = [f"__attribute__((weak)) int {name}(void) {{ return {NOT_SUPPORTED}; }}\n" for name in needed]
    (folder / "rest.c").write_text("".join(refusals))
    flags = ["-shared", "-fPIC", "-Wl,-soname,libcuda.so.1", "-o", "libcuda.so.1"]
    subprocess.run(["cc", HERE / "stand_in_driver.c", "rest.c", *flags], cwd=folder, check=True)
    os.environ["NVCC"] = shlex.join(["sh", str(HERE / "stand_in_nvcc.sh"), *nvcc().command])
    driver = Driver(ctypes.CDLL(str(folder / "libcuda.so.1"), ctypes.RTLD_GLOBAL))
    atexit.register(lambda: driver)  # memory is still freed through it as Python exits
    return driver


def pytest_addoption(parser):
    parser.addoption("--share", type=int, metavar="N", help="run only N of the tests, in a seeded choice")


@pytest.hookimpl(tryfirst=True)  # while the build cache is still the caller's, which may hold the emulator
def pytest_configure():
    install()
    gpu.serve = serve


def serve(descriptor):
    """In a kernel's own process, which needs the stand-in too."""
    install()
    gpu.serve(descriptor)


def pytest_terminal_summary(terminalreporter):
    terminalreporter.write_line("emulated under a stand-in driver, not run on a GPU")


@pytest.hookimpl(trylast=True)  # after -m has selected
def pytest_collection_modifyitems(config, items):
    if share := config.getoption("--share"):
        chosen = random.Random(0).sample(items, min(share, len(items)))
        config.hook.pytest_deselected(items=[item for item in items if item not in chosen])
        items[:] = chosen
