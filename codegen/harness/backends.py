"""The compiler's targets as backends, which pyproject.toml registers in `exactop.backends`."""

from collections.abc import Callable
from dataclasses import dataclass

from codegen import api
from codegen.api import Kernel, Schedule
from codegen.printers.names import symbol
from codegen.runtime import library
from codegen.runtime.gpu import Cubin, compile_cubin
from codegen.runtime.gpu.device import open_device
from codegen.runtime.toolchain import c_compiler, cxx_compiler
from codegen.runtime.unit import Unit
from refimpl.errors import Error, Unsupported
from refimpl.graph import Program

# What a target needs of the machine. Each raises an Error that says how to get it.
_NEEDS: dict[str, Callable[[], object]] = {
    "c": c_compiler,
    "cuda": open_device,
    "cuda-emulated": cxx_compiler,
    "cinn": cxx_compiler,
}


@dataclass(frozen=True)
class Compiled:
    """`codegen.compile` with these arguments. A machine without the target's tools cannot judge it."""

    target: str
    schedule: str | Schedule = "tuned"
    cpu: str | None = None
    threads: int | None = None
    source: str | None = None

    @property
    def profile(self) -> str:
        return "default" if self.target == "cinn" else "strict"  # the dialect has a NaN order of its own

    def prepare(self, program: Program) -> Kernel:
        try:
            if need := _NEEDS.get(self.target):
                need()
        except Error as error:
            raise Unsupported(str(error)) from None
        return api.compile(
            program, self.target, self.schedule, cpu=self.cpu, threads=self.threads, source=self.source
        )


C, CUDA, CUDA_EMULATED = Compiled("c"), Compiled("cuda"), Compiled("cuda-emulated")
LOOPS = Compiled("loops")
CINN = Compiled("cinn")


def cubin_of(program: Program, text: str, architecture: str = "sm_90") -> Cubin:
    """What nvcc makes of a program's CUDA text. It needs no GPU."""
    unit = Unit(program, text, library.header("cuda", text), symbol(program.name))
    return compile_cubin(unit, architecture)
