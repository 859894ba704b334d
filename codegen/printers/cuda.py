"""CUDA in C's style: one `__global__` function for each kernel, and a host entry that launches them."""

import math
from collections.abc import Sequence
from dataclasses import replace

from codegen.ir import stmt
from codegen.ir.expr import Buffer, Expr, Prim
from codegen.ir.instructions import instructions_in
from codegen.ir.module import Function, bound_extents
from codegen.ir.stmt import GPU_AXES, THREAD_AXES, Allocate, Block, For, If
from codegen.passes.gpu.barriers import BARRIER
from codegen.printers.entry import ModulePrinter
from codegen.printers.expressions import call

RESIDENT = 512  # threads on a processor, when each has 128 registers
TILE_REGISTERS = range(64, 89)  # in arrays: enough to tempt ptxas past 128, and few enough to stay within


def _registers(block: Block) -> int:
    """The most that a thread's arrays take at once."""
    own = [each.buffer for each in block if isinstance(each, Allocate) and each.buffer.scope == "register"]
    inner = [_registers(each.body) for each in block if isinstance(each, For | If)]
    return sum(max(buffer.size, buffer.bytes // 4) for buffer in own) + max(inner, default=0)


def _launch_bounds(function: Function) -> str:
    """A block that waits at a barrier in every trip needs another block to keep the processor busy."""
    threads = math.prod(bound_extents(function)[axis] for axis in THREAD_AXES)
    loops = [each for each in stmt.walk(function.body) if isinstance(each, For) and each.kind == "serial"]
    tiled = any(BARRIER in each.body for each in loops) and _registers(function.body) in TILE_REGISTERS
    tiled &= not instructions_in(function.body)  # its fragments and addresses would not fit
    steps = (node for each in loops if BARRIER in each.body for node in stmt.nodes(each.body))
    if (
        any(isinstance(node, Prim) and node.op == "exchange" for node in steps)
        and 2 * threads <= RESIDENT // 2
    ):
        return f"{threads}, 2"  # it holds the tiles of two products. Left to itself, ptxas would spill some
    if tiled and RESIDENT // threads in (2, 4) and not function.needs_wide_indices:
        return f"{threads}, {RESIDENT // threads}"
    return str(threads)


class CudaPrinter(ModulePrinter):
    restrict = "__restrict__"
    exported = "EXPORT "

    def kernel(self, function: Function, name: str) -> None:
        scratch = [buffer for buffer, _ in function.scratch]
        written, synchronised = stmt.written(function.body), BARRIER in stmt.walk(function.body)
        parameters = self.parameters([*function.params, *scratch], written, synchronised=synchronised)
        self.line(f"EXPORT __global__ __launch_bounds__({_launch_bounds(function)})")
        with self.braces(f"void {name}({', '.join(parameters)})"):
            allocated = (each.buffer for each in stmt.walk(function.body) if isinstance(each, Allocate))
            for buffer in dict.fromkeys(each for each in allocated if each.scope == "shared"):
                self.line(f"__shared__ __align__(16) {self.array(buffer)};")
            self.body(function)

    def launch(self, function: Function, name: str, arguments: Sequence[str]) -> None:
        sizes = [str(size) for size in bound_extents(function).values()]
        grid, block = ", ".join(sizes[:3]), ", ".join(sizes[3:])
        self.line(f"LAUNCH({name}, dim3({grid}), dim3({block}), {', '.join(arguments)});")

    def flag(self, name: str) -> str:
        return f"is_set({name})"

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
        return super().array(replace(buffer, lanes=1))

    def allocate(self, buffer: Buffer) -> None:
        if buffer.scope not in ("scratch", "shared"):
            super().allocate(buffer)

    def call(self, helper: str, args: Sequence[Expr]) -> str:
        return call(helper, [*map(self.expr, args)]).text
