"""From a program to text: schedule, loop nests, passes, memory, printer."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import lru_cache

from codegen.ir.expr import Buffer
from codegen.ir.module import Function, Module, Workspace
from codegen.ir.stmt import Block
from codegen.ir.verify import verify
from codegen.passes import flatten, kernels, memory, packing, partition, prune, share, transposes, vectorize
from codegen.passes.gpu import axes, banks, barriers, buffers, lookahead, tails, vectors
from codegen.printers.c import CPrinter
from codegen.printers.cuda import CudaPrinter
from codegen.printers.entry import INCLUDE
from codegen.printers.loops import print_loops
from codegen.printers.names import symbol
from codegen.runtime import library
from codegen.runtime.kernel import aligned_empty
from codegen.runtime.unit import Unit
from codegen.scheduling.machines import Machine
from codegen.scheduling.plan import Plan
from codegen.scheduling.recipes.gpu import with_threads
from refimpl.graph import Array

PASSES: dict[str, Callable[[Block], Block]] = {
    "partition": partition.partition,
    "tighten": partition.tighten,
    "flatten": flatten.flatten,
    "transpose tiles": transposes.transpose_tiles,
    "vectorize": vectorize.vectorize,
    "prune": prune.prune,
    "share": share.share,
}
GPU_PASSES: dict[str, Callable[[Block], Block]] = {
    "unfold lanes": vectors.unfold,
    "unify counters": axes.unify,
    "place buffers": buffers.place_buffers,
    "synchronise": barriers.synchronise,
    "hoist bound loops": axes.hoist,
    "converge": barriers.converge,
    "pad shared rows": banks.pad_rows,
    "look ahead": lookahead.look_ahead,
    "alternate tiles": lookahead.alternate,
    "flatten": flatten.flatten,
    "rejoin": vectors.rejoin,
    "widen": vectors.widen,
    "bound loops": tails.bound_loops,
    "share": share.share,
}


def steps(function: Function, target: str = "c") -> Iterator[tuple[str, Function]]:
    """A kernel as the schedule leaves it, and then after each pass."""
    verify(function, "scheduling")
    yield "schedule", function
    for name, run in (PASSES if target == "c" else GPU_PASSES).items():
        if (body := run(function.body)) != function.body:
            function = replace(function, body=body)
            verify(function, f"the pass {name!r}")
        yield name, function


@lru_cache(maxsize=256)
def _finished(function: Function, machine: Machine) -> Function:
    *_, (_, last) = steps(function, machine.target)
    return memory.with_scratch(last, machine.stack_bytes)


def scheduled(plan: Plan) -> Module:
    """The program's loops before any pass."""
    launches = tuple(kernels.launches(plan))
    return Module(plan.program.name, plan.tensors.inputs, plan.tensors.outputs, launches, Workspace({}))


def loops_text(plan: Plan) -> str:
    module = scheduled(plan)
    own = [
        replace(each, function=replace(each.function, body=share.share(each.function.body)))
        for each in module.launches
    ]
    return print_loops(replace(module, launches=tuple(own)))


@dataclass(frozen=True)
class Lowered:
    """A program that has been through every pass."""

    plan: Plan
    module: Module

    @staticmethod
    def of(plan: Plan) -> Lowered:
        plan = with_threads(plan) if plan.machine.target == "cuda" else plan
        module = scheduled(plan)
        done = {id(each): _finished(each, plan.machine) for each in module.functions}
        launches = tuple(replace(each, function=done[id(each.function)]) for each in module.launches)
        return Lowered(plan, replace(module, launches=launches, workspace=memory.lay_out(launches)))

    def text(self, standalone: bool = False) -> str:
        target = self.plan.machine.target
        text = (CPrinter if target == "c" else CudaPrinter)(self.module).text()
        return library.header(target, text) + text.removeprefix(f"{INCLUDE}\n") if standalone else text

    def unit(self, source: str | None = None) -> Unit:
        """What a runner builds: this program's text, or an edit of it."""
        text = self.text() if source is None else source
        header = library.header(self.plan.machine.target, text)
        values = {value.name: value.data for value in self.plan.program.constants if value.data is not None}
        constants = tuple(self._constant(buffer, values) for buffer in self.module.constants)
        return Unit(
            self.plan.program, text, header, symbol(self.module.name), constants, tuple(self.plan.faults)
        )

    def _constant(self, buffer: Buffer, values: dict[str, Array]) -> Array:
        copy = self.plan.packed.get(buffer.name)
        if copy is None:
            return values[buffer.name]
        source = copy.reads[0].buffer
        data = self._constant(source, values)
        packed = aligned_empty(buffer.shape, data.dtype, buffer.bytes)
        packing.pack(copy, data, packed)
        return packed
