"""C11, with OpenMP and the vector helpers of the runtime's library."""

from collections.abc import Sequence

from codegen.ir import stmt
from codegen.ir.expr import Buffer
from codegen.ir.module import Function, Module
from codegen.ir.stmt import For
from codegen.ir.types import Type
from codegen.passes.memory import ALIGNMENT, padded_bytes
from codegen.printers.entry import ModulePrinter
from codegen.printers.statements import dimensions


class CPrinter(ModulePrinter):
    def __init__(self, module: Module) -> None:
        super().__init__(module)
        self.scratch: dict[Buffer, bool] = {}
        self.in_parallel = False

    def is_inlined(self) -> bool:
        launches = self.module.launches
        return len(launches) == 1 and not launches[0].function.scratch and not launches[0].within

    def kernel(self, function: Function, name: str) -> None:
        self.scratch = dict(function.scratch)
        parameters = self.parameters(function.params, stmt.written(function.body))
        for buffer in self.scratch:
            space = self.names.declare(("space", buffer), f"{buffer.label}_space")
            parameters.append(self.pointer(buffer, space, written=True))
        parameters += ["int32_t threads"] * function.is_parallel
        with self.braces(f"static void {name}({', '.join(parameters)})"):
            self.unused(function.params, stmt.buffers(function.body))
            self.body(function)

    def launch(self, function: Function, name: str, arguments: Sequence[str]) -> None:
        self.line(f"{name}({', '.join([*arguments, *['threads'] * function.is_parallel])});")

    def allocate(self, buffer: Buffer) -> None:
        if buffer in self.scratch:
            address = self.names["space", buffer]
            if self.scratch[buffer]:
                address += f" + {padded_bytes(buffer) * 8 // Type(buffer.dtype).bits} * thread_number()"
            # The space is restrict already. This is not, as each part of a split loop has a pointer into it.
            name, row = self.declare_buffer(buffer), dimensions(buffer.shape[1:])
            pointer = self.pointer(buffer, name, written=True, restrict=False)
            if row:
                pointer = f"{self.expr.type(Type(buffer.dtype))} (*{name}){row}"
                address = f"(void *)({address})" if self.scratch[buffer] else f"(void *){address}"
            self.line(f"{pointer} = {address};")
        else:
            self.line(f"{f'_Alignas({ALIGNMENT}) ' * (buffer.scope == 'local')}{self.array(buffer)};")

    def loop(self, each: For) -> None:
        outside = self.in_parallel
        if each.kind == "unrolled":
            self.line(f"#pragma GCC unroll {each.stop.span[1] - each.start.span[0]}")
        elif each.kind == "parallel" and not outside:
            depth = stmt.parallel_depth(each)
            collapse = f" collapse({depth})" * (depth > 1)
            self.line(f"#pragma omp parallel for{collapse} schedule(static) num_threads(threads)")
            self.in_parallel = True
        super().loop(each)
        self.in_parallel = outside
