"""What each target can do on this machine, found by trying its tools."""

from collections.abc import Callable
from dataclasses import dataclass

from codegen.runtime import cinn, host, native
from codegen.runtime.emulation.executable import try_compiler
from codegen.runtime.gpu.device import open_device
from codegen.runtime.gpu.nvcc import nvcc
from codegen.runtime.toolchain import c_compiler, cxx_compiler
from refimpl.errors import Error


@dataclass(frozen=True)
class Ability:
    target: str
    action: str  # "run", or "compile" for what needs no device
    works: bool
    detail: str  # what it uses, or else what is missing and how to get it


def abilities() -> list[Ability]:
    trials: list[tuple[str, str, Callable[[], str]]] = [
        ("c", "run", _run_c),
        ("cuda-emulated", "run", lambda: str(try_compiler())),
        ("cinn", "run", _run_cinn),
        ("cuda", "compile", _compile_cuda),
        ("cuda", "run", _run_cuda),
    ]
    found = []
    for target, action, trial in trials:
        try:
            found.append(Ability(target, action, True, trial()))
        except Error as error:
            found.append(Ability(target, action, False, str(error)))
    return found


def _run_c() -> str:
    compiler, cpu = c_compiler(), host.host_cpu()
    native.compile_library({"probe.c": "#include <stdint.h>\nint32_t probe;\n"}, cpu=cpu)
    threads = (
        f"OpenMP, threads={host.thread_count(None)}"
        if native.has_openmp(compiler)
        else "no OpenMP: one thread"
    )
    return f"{compiler}, {cpu}, {threads}, {'libmvec' if native.has_libmvec(compiler) else 'no libmvec'}"


def _run_cinn() -> str:
    compiler = cxx_compiler()
    compiler.build({"probe.cc": cinn.header("")}, ["-std=c++17", "-c", "probe.cc"])
    return str(compiler)


def _compile_cuda() -> str:
    compiler = nvcc()
    compiler.build({"probe.cu": "__global__ void probe() {}\n"}, ["-cubin", "probe.cu"])
    return str(compiler)


def _run_cuda() -> str:
    device = open_device()
    return f"{device.name} ({device.architecture})"
