"""CUDA in C's style: one `__global__` function for each kernel, and a host entry that launches them."""

import math
from collections.abc import Sequence

from codegen.ir import stmt
from codegen.ir.module import Function, Module, bound_extents
from codegen.ir.stmt import GPU_AXES, For
from codegen.printers.entry import ModulePrinter


class CudaPrinter(ModulePrinter):
    restrict = "__restrict__"
    exported = "EXPORT "

    def __init__(self, module: Module) -> None:
        super().__init__(module)
        self.extents: dict[str, int] = {}

    def kernel(self, function: Function, name: str) -> None:
        self.extents = bound_extents(function)
        threads = math.prod(self.extents[axis] for axis in GPU_AXES[3:])
        parameters = self.parameters(function.params, stmt.written(function.body))
        self.line(f"EXPORT __global__ __launch_bounds__({threads})")
        with self.braces(f"void {name}({', '.join(parameters)})"):
            self.body(function)

    def launch(self, function: Function, name: str, arguments: Sequence[str]) -> None:
        sizes = [str(size) for size in bound_extents(function).values()]
        grid, block = ", ".join(sizes[:3]), ", ".join(sizes[3:])
        self.line(f"LAUNCH({name}, dim3({grid}), dim3({block}), {', '.join(arguments)});")

    def loop(self, each: For) -> None:
        if each.kind not in GPU_AXES:
            if each.kind == "unrolled":
                self.line("#pragma unroll")
            return super().loop(each)
        name = self.names.declare(each.var.key, each.var.name)
        self.line(f"const {self.expr.type(each.var.type)} {name} = {each.kind};")
        if each.stop.span[1] == self.extents[each.kind]:
            return self.spliced(each.body)
        with self.braces(f"if ({name} < {each.stop.span[1]})"):
            self.block(each.body)
