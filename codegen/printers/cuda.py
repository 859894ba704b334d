"""CUDA in C's style: one `__global__` function for each kernel, and a host entry that launches them."""

import math
from collections.abc import Sequence

from codegen.ir import stmt
from codegen.ir.expr import Buffer, Expr
from codegen.ir.module import Function, bound_extents
from codegen.ir.stmt import GPU_AXES, THREAD_AXES, For
from codegen.ir.types import Type
from codegen.printers.entry import ModulePrinter
from codegen.printers.expressions import call


class CudaPrinter(ModulePrinter):
    restrict = "__restrict__"
    exported = "EXPORT "

    def kernel(self, function: Function, name: str) -> None:
        threads = math.prod(bound_extents(function)[axis] for axis in THREAD_AXES)
        scratch = [buffer for buffer, _ in function.scratch]
        parameters = self.parameters([*function.params, *scratch], stmt.written(function.body))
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
        self.spliced(each.body)

    def array(self, buffer: Buffer) -> str:
        """A thread has no vector registers, so lanes are one more axis."""
        shape = buffer.shape if buffer.scope == "register" else [buffer.size]
        sizes = "".join(f"[{max(size, 1)}]" for size in shape)
        return f"{self.expr.type(Type(buffer.dtype))} {self.declare_buffer(buffer)}{sizes}"

    def allocate(self, buffer: Buffer) -> None:
        if buffer.scope != "scratch":
            self.line(f"{'__shared__ __align__(16) ' * (buffer.scope == 'shared')}{self.array(buffer)};")

    def call(self, helper: str, args: Sequence[Expr]) -> str:
        return call(helper, [*map(self.expr, args)]).text
