"""The target `c`: C11 with OpenMP and vectors, built by the system's compiler."""

from collections.abc import Callable

from codegen.ir.module import Module
from codegen.printers.c import CPrinter
from codegen.runtime import host, native
from codegen.runtime.kernel import Kernel
from codegen.runtime.toolchain import c_compiler
from codegen.runtime.unit import Unit
from codegen.scheduling.plan import Plan
from codegen.scheduling.recipes import cpu
from codegen.targets.target import Target, register


@register
class C(Target):
    name, language, suffix = "c", "C", ".c"
    toolchain = "the printer and the C compiler"
    has_bundles = True

    def tune(self, plan: Plan) -> None:
        super().tune(plan)
        cpu.tune(plan)

    def print(self, module: Module) -> str:
        return CPrinter(module).text()

    def load(self, unit: Unit, plan: Plan, threads: int | None) -> Kernel:
        return native.build(unit, cpu=plan.machine.name, threads=threads)

    def tool(self) -> object:
        return c_compiler()

    def probes(self) -> dict[str, Callable[[], object]]:
        return {"run": _try_compiler}


def _try_compiler() -> str:
    compiler, name = c_compiler(), host.host_cpu()
    native.compile_library({"probe.c": "#include <stdint.h>\nint32_t probe;\n"}, cpu=name)
    has_openmp = native.has_openmp(compiler)
    threads = f"OpenMP, threads={host.thread_count(None)}" if has_openmp else "no OpenMP: one thread"
    return f"{compiler}, {name}, {threads}, {'libmvec' if native.has_libmvec(compiler) else 'no libmvec'}"
