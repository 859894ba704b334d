"""What recipes know of the processor that they tune for. It is fixed per name, so that text is too."""

from dataclasses import dataclass
from typing import ClassVar

from codegen.lower import STRATEGIES, Lowering, Strategy
from refimpl.graph import Program


@dataclass(frozen=True)
class Machine:
    name: str
    vector_bytes: int
    registers: int  # vector registers
    has_fma: bool = True
    l1_bytes: int = 32 * 1024
    l2_bytes: int = 1024 * 1024
    stack_bytes: int = 16 * 1024  # the largest array that a kernel keeps on its stack
    in_flight: int = 8  # multiply-adds that keep its units busy: two units, and four cycles for each
    spare_registers: int = 2  # beside a tile, for a broadcast and a product or a mask

    is_gpu: ClassVar[bool] = False
    updates_in_place: ClassVar[bool] = True  # whether an output may lie in the input that it updates
    alignment: ClassVar[int] = 1  # the bytes that a kernel's tensors must be aligned to

    def runnable(self, program: Program) -> Program:
        """What is lowered. A machine may need another form of some nodes."""
        return program

    def priority(self, strategy: Strategy) -> int:
        if strategy.machines and self.name not in strategy.machines:
            return 0
        return strategy.on_gpu if self.is_gpu else strategy.on_cpu

    def ranked(self, op: str) -> list[Strategy]:
        """An op's strategies, in the order in which the tuned schedule tries them."""
        return sorted(STRATEGIES[op].values(), key=self.priority, reverse=True)

    def write(self, strategy: Strategy, to: Lowering) -> None:
        """A machine may have its own form of a strategy."""
        strategy.write(to)


@dataclass(frozen=True)
class Gpu(Machine):
    """The figures are an H100's. `registers` is what a thread may spend on results."""

    processors: int = 132
    busy_threads: int = 1024  # on one processor, which are enough to hide the latency of memory
    schedulers: int = 4  # of a processor. Each issues one instruction of one warp in a cycle
    sector_bytes: int = 32  # the least that memory delivers
    memory_latency: int = 700  # cycles
    bytes_per_cycle: int = 1500  # of all memory
    launch_cycles: int = 5000  # to start one more kernel

    is_gpu = True
    updates_in_place = False
    alignment = 16


CPUS = {
    "avx512": Machine("avx512", 64, 32, spare_registers=1),  # an instruction can mask
    "avx2": Machine("avx2", 32, 16, l2_bytes=512 * 1024),
    "neon": Machine("neon", 16, 32),
    "generic": Machine("generic", 16, 16, has_fma=False, l2_bytes=512 * 1024),
}
GPU = Gpu("gpu", 16, 64, stack_bytes=1024)
