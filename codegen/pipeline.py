"""From a plan to loops that can be printed: loop nests, passes, memory."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np

from codegen.ir import codes
from codegen.ir.expr import Buffer
from codegen.ir.module import Function, Module, Workspace
from codegen.ir.stmt import Block
from codegen.ir.types import Type
from codegen.ir.verify import verify
from codegen.passes import (
    branches,
    flatten,
    folds,
    kernels,
    memory,
    naming,
    offsets,
    packing,
    partition,
    prune,
    share,
    sums,
    transposes,
    vectorize,
)
from codegen.passes.gpu import axes, banks, barriers, buffers, lookahead, matrices, pipelines, tails, vectors
from codegen.runtime.kernel import aligned_empty
from codegen.runtime.unit import Temporary, Unit
from codegen.scheduling.machines import Machine
from codegen.scheduling.plan import Plan
from codegen.scheduling.recipes.gpu import with_threads
from refimpl.graph import Array, Program

TIDYING: dict[str, Callable[[Block], Block]] = {
    "simplify branches": branches.simplify,
    "name indices": naming.name_indices,
    "share": share.share,
    "simplify choices": branches.simplify,  # among values that now have names
    "name offsets": offsets.name_offsets,
}
PASSES: dict[str, Callable[[Block], Block]] = {
    "partition": partition.partition,
    "tighten": partition.tighten,
    "flatten": flatten.flatten_for_cpu,
    "transpose tiles": transposes.transpose_tiles,
    "vectorize": vectorize.vectorize,
    "prune": prune.prune,
    "keep sums": sums.keep_sums,
    **TIDYING,
}
GPU_PASSES: dict[str, Callable[[Block], Block]] = {
    "unfold lanes": folds.expand_folds,
    "unify counters": axes.unify,
    "place buffers": buffers.place_buffers,
    "synchronise": barriers.synchronise,
    "hoist bound loops": axes.hoist,
    "converge": barriers.converge,
    "load matrices": matrices.load_matrices,
    "pad shared rows": banks.pad_rows,
    "copy ahead": pipelines.copy_ahead,
    "look ahead": lookahead.look_ahead,
    "alternate tiles": lookahead.alternate,
    "flatten": flatten.flatten_for_gpu,
    "rejoin": vectors.rejoin,
    "widen": vectors.widen,
    "bound loops": tails.bound_loops,
    **TIDYING,
}


def passes_for(machine: Machine) -> dict[str, Callable[[Block], Block]]:
    return GPU_PASSES if machine.is_gpu else PASSES


def steps(
    function: Function, passes: Mapping[str, Callable[[Block], Block]]
) -> Iterator[tuple[str, Function]]:
    """A kernel as the schedule leaves it, and then after each pass."""
    verify(function, "scheduling")
    yield "schedule", function
    for name, run in passes.items():
        if (body := run(function.body)) != function.body:
            function = replace(function, body=body)
            verify(function, f"the pass {name!r}")
        yield name, function


@lru_cache(maxsize=256)
def _finished(function: Function, machine: Machine) -> Function:
    *_, (_, last) = steps(function, passes_for(machine))
    return memory.with_scratch(last, machine.stack_bytes)


def scheduled(plan: Plan) -> Module:
    """The program's loops before any pass."""
    launches = tuple(kernels.launches(plan))
    return Module(plan.program.name, plan.tensors.inputs, plan.tensors.outputs, launches, Workspace({}))


def readable(plan: Plan) -> Module:
    """The same, with a name for each value that is used twice."""
    return scheduled(plan).with_functions(lambda each: replace(each, body=share.share(each.body)))


@dataclass(frozen=True)
class Lowered:
    """A program that has been through every pass."""

    plan: Plan
    module: Module

    @staticmethod
    def of(plan: Plan) -> Lowered:
        plan = with_threads(plan) if plan.machine.is_gpu else plan
        module = scheduled(plan).with_functions(lambda each: _finished(each, plan.machine))
        return Lowered(plan, replace(module, workspace=memory.lay_out(module.launches)))

    def unit(self, text: str, header: str, entry: str, run: Callable[[Program], Sequence[Array]]) -> Unit:
        """A text of the program, with the constants and the faults that a runner needs beside it.

        `run` gives the outputs of a program that has no inputs.
        """
        values = {name: x.data for name, x in self.plan.tensors.fixed.items() if x.data is not None}
        sources = (self.plan.tensors.fixed[self._source(each).name] for each in self.module.constants)
        if wanted := {value.name: value for value in sources if value.data is None}:
            values.update(zip(wanted, run(Program(self.plan.program.name, [], wanted)), strict=True))
        constants = tuple(codes.packed(self._constant(buffer, values)) for buffer in self.module.constants)
        temporaries = tuple(map(self._temporaries, range(len(self.module.launches))))
        module, faults = self.module, tuple(self.plan.faults)
        in_place = tuple(
            (module.outputs.index(y), module.inputs.index(x)) for y, x in module.in_place.items()
        )
        return Unit(self.plan.program, text, header, entry, constants, faults, temporaries, in_place)

    def origins(self) -> Iterator[tuple[str, Array | None]]:
        """For each of a unit's constants, its source's name and, if it is rearranged, its layout.

        That is each element's position in the source, from 1. Padding holds what it does in the constant.
        """
        for buffer in self.module.constants:
            if (source := self._source(buffer)) is buffer:
                yield source.name, None
            else:
                yield source.name, self._constant(buffer, {source.name: np.arange(1.0, source.size + 1)})

    def _temporaries(self, step: int) -> tuple[Temporary, ...]:
        launch, offsets = self.module.launches[step], self.module.workspace.offsets
        buffers = [*launch.args, *(memory.scratch_of(step, each) for each, _ in launch.function.scratch)]
        return tuple(
            Temporary(each.name, offsets[each], each.bytes, Type(each.dtype).bits // 8)
            for each in buffers
            if each in offsets
        )

    def _source(self, buffer: Buffer) -> Buffer:
        while copy := self.plan.packed.get(buffer.name):
            buffer = copy.reads[0].buffer
        return buffer

    def _constant(self, buffer: Buffer, values: dict[str, Array]) -> Array:
        copy = self.plan.packed.get(buffer.name)
        if copy is None:
            return values[buffer.name]
        source = copy.reads[0].buffer
        data = self._constant(source, values)
        packed = aligned_empty(buffer.shape, data.dtype, buffer.size * data.itemsize)
        packing.pack(copy, data, packed)
        return packed
