"""The `c` target: the system's C compiler builds a shared library, and ctypes calls it.

`build` is `load` after `compile_library`. A library from elsewhere needs only `load`, and a text with another
calling convention needs only an entry in ours that calls it.
"""

import ctypes
import os
import re
from collections.abc import Callable, Mapping, Sequence
from importlib.resources import files
from pathlib import Path
from typing import Any

import numpy as np

from codegen.runtime import forks, host
from codegen.runtime.kernel import Kernel, Runner, aligned_empty
from codegen.runtime.toolchain import Compiler, c_compiler
from codegen.runtime.unit import Unit, read_entry
from refimpl.errors import Error
from refimpl.float_mode import standard_mode
from refimpl.graph import Array

# Each operation rounds as written, and a kernel named like a function of libc still calls itself.
_FLAGS = ("-std=c11", "-O2", "-ffp-contract=off", "-fno-math-errno", "-Werror=implicit-function-declaration")
_QUIET = ("-Wno-psabi",)  # vectors wider than the host's cross no call that is not inlined
_SHARED = ("-shared", "-fPIC", "-Wl,-Bsymbolic")
# gcc would carry the overlap of a convolution's windows in registers, which can halve its speed. And when it
# allocates registers loop by loop, it may spill an operand of a tile to keep an outer loop's constant.
_FOR_GCC = ("-fno-predictive-commoning", "-fira-region=one")
# An entry that took in the kernels of so many calls would be slower to compile than all of them. Helpers
# are inlined even so.
_MANY_CALLS, _APART = 200, ("-fno-inline",)

# gcc then cuts a text into parts, and compiles one on each core. Starting them takes about 0.1 s.
_IN_PARTS, _LONG_TEXT = ("-flto=auto", "--param=lto-min-partition=2000", "--param=lto-partitions=8"), 100_000

_LOST_WORKERS = "__exactop_lost_workers"  # of regions.h

_OPENMP_PROBE = "#include <omp.h>\nint probe(void) { return omp_get_thread_num(); }\n"
# glibc 2.35 added these, among others, to the six functions that libmvec began with.
_LIBMVEC_PROBE = """\
void _ZGVbN4v_erff(void), _ZGVdN8v_acoshf(void), _ZGVeN16v_tanf(void);
void probe(void) { _ZGVbN4v_erff(), _ZGVdN8v_acoshf(), _ZGVeN16v_tanf(); }
"""


def _source(name: str) -> str:
    return files("codegen.runtime").joinpath(name).read_text()


def has_openmp(compiler: Compiler) -> bool:
    return compiler.accepts({"probe.c": _OPENMP_PROBE}, [*_SHARED, "-Wl,-z,defs", "-fopenmp", "probe.c"])


def has_libmvec(compiler: Compiler) -> bool:
    return compiler.accepts({"probe.c": _LIBMVEC_PROBE}, [*_SHARED, "-Wl,-z,defs", "probe.c", "-lmvec"])


def _tuning(compiler: Compiler) -> list[str]:
    known = compiler.accepts({"probe.c": "int probe;\n"}, ["-Werror", *_FOR_GCC, "-S", "probe.c"])
    return [*_FOR_GCC] if known else []


def _sharing(compiler: Compiler, text: str) -> list[str]:
    """The arguments with which a long text is compiled on several cores."""
    probe = [*_SHARED, "-Werror", *_IN_PARTS, "probe.c"]
    is_worth = len(text) > _LONG_TEXT and compiler.accepts({"probe.c": "int probe;\n"}, probe)
    return [*_IN_PARTS] if is_worth else []


def _openmp(compiler: Compiler) -> list[str]:
    """The arguments that turn OpenMP on, with regions.h before its runtime."""
    if not has_openmp(compiler):
        return ["-Wno-unknown-pragmas"]
    sources = {"regions.c": _source("regions.h"), "float_mode.h": _source("float_mode.h")}
    regions = compiler.build(sources, ["-O2", "-fPIC", "-ffunction-sections", "-c", "regions.c"])
    starts = sorted(set(re.findall(r"\bGOMP_\w+|__kmpc_fork_call", sources["regions.c"])))
    # Unused wrappers are dropped, as an older runtime lacks some of the functions that they call.
    return ["-fopenmp", str(regions), "-Wl,--gc-sections", *(f"-Wl,--wrap={name}" for name in starts)]


def cpu_flags(cpu: str) -> list[str]:
    """Flags that give text for `cpu` the instructions that it asks for, as far as this host has them."""
    if cpu not in host.CPUS:
        raise Error(f"cpu must be one of {', '.join(host.CPUS)}, not {cpu!r}.")
    if not host.runs(cpu):
        return cpu_flags(host.host_cpu())
    if cpu == "generic":
        return []
    if cpu != host.host_cpu():
        return ["-mavx2", "-mfma", "-mf16c"]  # the only level that lies below another
    return ["-march=native", "-mprefer-vector-width=512"] if cpu == "avx512" else ["-march=native"]


def compile_library(sources: Mapping[str, str], *, cpu: str, flags: Sequence[str] = ()) -> Path:
    """A cached shared library of the one .c file among `sources`. `flags` come last, so they prevail."""
    compiler = c_compiler()
    openmp = _openmp(compiler)
    libmvec = ["-DEXACTOP_LIBMVEC", "-lmvec"] if has_libmvec(compiler) else []
    (name,) = (each for each in sources if each.endswith(".c"))
    arguments = [*_FLAGS, *_QUIET, *_SHARED, *openmp, *cpu_flags(cpu), name, *libmvec, "-lm", *flags]
    return compiler.build(sources, [*_tuning(compiler), *_sharing(compiler, sources[name]), *arguments])


def build(
    unit: Unit, *, cpu: str | None = None, threads: int | None = None, flags: Sequence[str] = ()
) -> Kernel:
    """Compiles and loads a C text."""
    threads = host.thread_count(threads)
    flags = [*_APART * (len(unit.temporaries) > _MANY_CALLS), *flags]
    library = compile_library(unit.files("kernel.c"), cpu=cpu or host.host_cpu(), flags=flags)
    return load(unit, library, threads=threads if has_openmp(c_compiler()) else 1)


def load(unit: Unit, library: str | os.PathLike[str], *, threads: int | None = None) -> Kernel:
    """The kernel in a shared library. Of `unit.text`, only the entry's parameter list is read."""
    return Kernel(unit.text, _NativeRunner(unit, _opened(library), host.thread_count(threads)))


@standard_mode()  # a library that is linked with -ffast-math turns flushing on as it is loaded
def _opened(library: str | os.PathLike[str]) -> ctypes.CDLL:
    try:
        return ctypes.CDLL(str(Path(library).absolute()))
    except OSError as error:
        raise Error(f"cannot load the compiled library: {error}.") from None


def _trampoline(tensors: int, extras: Sequence[str]) -> ctypes.CDLL:
    """trampoline.h, built for entries with these parameters."""
    arguments = [f"frame->tensors[{at}]" for at in range(tensors)] + [f"frame->{name}" for name in extras]
    types = ["void *"] * tensors + ["int32_t" if name == "threads" else "void *" for name in extras]
    text = (
        f"#define TENSORS {tensors}\n#define HEAD_BYTES {object.__basicsize__}\n"
        f"#define PARAMETERS {', '.join(types)}\n#define ARGUMENTS {', '.join(arguments)}\n"
        f"{_source('trampoline.h')}"
    )
    sources = {"trampoline.c": text, "float_mode.h": _source("float_mode.h")}
    flags = ["-O1", "-D_DEFAULT_SOURCE", *_SHARED, "trampoline.c", "-lm"]
    library = _opened(c_compiler().build(sources, flags))
    ctypes.c_void_p.in_dll(library, "workers_lost").value = ctypes.addressof(forks.WORKERS_LOST)
    library.run_on.argtypes = [ctypes.c_void_p, ctypes.py_object]
    return library


class _Frame:
    """The Frame of trampoline.h as 64-bit words, with the workspace that it points to."""

    def __init__(
        self, entry: int, constants: Array, workspace_bytes: int, threads: int, tensors: int
    ) -> None:
        self.constants = constants
        self.workspace = aligned_empty((workspace_bytes,), np.dtype(np.uint8), workspace_bytes)
        head = [entry, constants.ctypes.data, self.workspace.ctypes.data, threads, False]
        self.words = np.array(head + [0] * (2 + tensors), np.int64)
        self.fault, self.tensors = self.words[5:7], self.words[7:]
        self.address = self.words.ctypes.data


class _NativeRunner(Runner):
    def __init__(self, unit: Unit, library: ctypes.CDLL, threads: int) -> None:
        super().__init__(unit.program)
        entry = read_entry(unit)
        if not hasattr(library, unit.entry):
            raise Error(f"the library does not export {unit.entry!r}. The entry must not be static.")
        self.threads = threads if "threads" in entry.extras else 1
        self._unit = unit
        # An edit that makes either pointer `restrict` again has taken the offer back.
        free = [
            "restrict" not in each.removesuffix(name)
            for each, name in zip(entry.parameters, entry.tensors, strict=False)
        ]
        count = len(unit.program.inputs)
        self.in_place = tuple((y, x) for y, x in unit.in_place if free[x] and free[count + y])
        self._entry = ctypes.cast(library[unit.entry], ctypes.c_void_p).value or 0
        self._tensors = len(entry.tensors)
        self._constants = np.array([array.ctypes.data for array in unit.constants], np.int64)
        self._workspace_bytes = _workspace_bytes(library, unit.entry, entry.extras, self.threads)
        self.require_memory(self._workspace_bytes)
        trampoline = _trampoline(self._tensors, entry.extras)
        if hasattr(library, _LOST_WORKERS):
            hook = ctypes.c_void_p.in_dll(library, _LOST_WORKERS)
            hook.value = ctypes.cast(trampoline.lost_workers, ctypes.c_void_p).value
        self._run_on = trampoline.run_on
        self._bound = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.py_object)(("bound", trampoline))
        self._idle: list[_Frame] = []  # grows to the number of calls that have run at once

    def _frame(self) -> _Frame:
        return _Frame(self._entry, self._constants, self._workspace_bytes, self.threads, self._tensors)

    def run(self, tensors: Sequence[Any]) -> None:
        try:
            frame = self._idle.pop()
        except IndexError:
            frame = self._frame()
        try:
            if self._run_on(frame.address, list(tensors)):
                raise self._unit.fault(*frame.fault.tolist())
        finally:
            self._idle.append(frame)

    def bind(self, tensors: Sequence[Any], result: Any) -> Callable[[], Any]:
        frame = self._frame()
        frame.tensors[:] = [array.ctypes.data for array in tensors]

        def report() -> None:
            raise self._unit.fault(*frame.fault.tolist())

        # The tensors are held too, as the frame has only their addresses.
        run: Callable[[], Any] = self._bound(
            [frame.words, result, report, self.refuse_second_thread, tuple(tensors)]
        )
        return run


def _workspace_bytes(library: ctypes.CDLL, entry: str, extras: Sequence[str], threads: int) -> int:
    names = {f"{entry}_workspace_bytes": 1, f"{entry}_workspace_bytes_per_thread": threads}
    sizes = {name: ctypes.c_int64.in_dll(library, name).value for name in names if hasattr(library, name)}
    if "workspace" in extras and (not sizes or min(sizes.values()) < 0):
        raise Error(
            f"the entry {entry!r} takes a workspace, so the text must declare its size, "
            f"as in `const int64_t {entry}_workspace_bytes = 4096;`."
        )
    return sum(size * names[name] for name, size in sizes.items())
