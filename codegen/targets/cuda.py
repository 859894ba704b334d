"""The targets `cuda` and `cuda-emulated`: one text, run on a GPU or under a checker on the CPU."""

from collections.abc import Callable, Sequence

from codegen.ir.module import Module
from codegen.printers.cuda import CudaPrinter
from codegen.printers.names import symbol
from codegen.runtime import gpu, library
from codegen.runtime.gpu.device import open_device
from codegen.runtime.gpu.nvcc import nvcc
from codegen.runtime.kernel import Kernel
from codegen.runtime.toolchain import BuildError
from codegen.runtime.unit import Unit
from codegen.scheduling.machines import GPU
from codegen.scheduling.plan import Plan
from codegen.scheduling.recipes import gpu as recipe
from codegen.targets.target import Target, register
from refimpl.errors import Error
from refimpl.graph import Program


@register
class Cuda(Target):
    name, language, suffix = "cuda", "CUDA", ".cu"
    machine = GPU
    toolchain = "the printer and nvcc"
    has_bundles = True
    helpers, source_suffixes, macro = "cuda", (".cu",), "__CUDACC__"
    golden_schedules, judged_on = ("tuned",), "cuda-emulated"

    def tune(self, plan: Plan) -> None:
        super().tune(plan)
        recipe.tune(plan)

    def print(self, module: Module) -> str:
        return CudaPrinter(module).text()

    def load(self, unit: Unit, plan: Plan, threads: int | None) -> Kernel:
        return gpu.build(unit)

    def tool(self) -> object:
        return open_device()

    def probes(self) -> dict[str, Callable[[], object]]:
        return {"compile": _try_nvcc, "run": _try_device}

    def resources(self, program: Program, text: Callable[[], str]) -> Sequence[gpu.Resources]:
        return cubin_of(program, text()).resources

    def vet(self, program: Program, text: str) -> str:
        note = "emulated, not run on a GPU"
        try:
            cubin_of(program, text)
        except BuildError:
            raise
        except Error:
            return f"{note}, and not compiled with nvcc, which is missing"
        return note


@register
class EmulatedCuda(Cuda):
    """The emulator is imported on first use, so that no other target needs its parser or NVRTC."""

    name, emulates = "cuda-emulated", "cuda"
    is_timed = False
    toolchain = "the printer and NVRTC"

    def load(self, unit: Unit, plan: Plan, threads: int | None) -> Kernel:
        from codegen.emulator import runner

        return runner.build(unit)

    def tool(self) -> object:
        from codegen.emulator import runner

        return runner.tools()

    def probes(self) -> dict[str, Callable[[], object]]:
        from codegen.emulator import runner

        return {"run": runner.try_tools}


def cubin_of(program: Program, text: str, architecture: str = "sm_90") -> gpu.Cubin:
    """What nvcc makes of a program's CUDA text. It needs no GPU."""
    unit = Unit(program, text, library.header("cuda", text), symbol(program.name))
    return gpu.compile_cubin(unit, architecture)


def _try_nvcc() -> object:
    compiler = nvcc()
    compiler.build({"probe.cu": "__global__ void probe() {}\n"}, ["-cubin", "probe.cu"])
    return compiler


def _try_device() -> str:
    device = open_device()
    return f"{device.name} ({device.architecture})"
