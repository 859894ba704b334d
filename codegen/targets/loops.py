"""The target `loops`: the IR at any step of the pipeline, as text and as a kernel that is interpreted."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from codegen import pipeline
from codegen.ir.expr import Buffer
from codegen.ir.interpreter.execution import MAX_WORK, Execution, work
from codegen.ir.interpreter.threads import Duties, Lockstep, TracedLockstep
from codegen.ir.interpreter.tracing import Tracing
from codegen.ir.module import FAULT, Module
from codegen.ir.types import Type
from codegen.passes import memory
from codegen.printers.loops import print_loops, print_store
from codegen.runtime.kernel import Kernel, Runner
from codegen.runtime.unit import Unit
from codegen.scheduling.machines import Machine
from codegen.scheduling.plan import Plan, listed
from codegen.scheduling.recipes import cpu
from codegen.scheduling.recipes.gpu import with_threads
from codegen.targets.target import Target, register, run_at_build_time
from refimpl.errors import Error, Unsupported
from refimpl.float_mode import standard_mode
from refimpl.graph import Array, Program
from refimpl.graph.shapes import Ints, as_ints

MAX_TRACED = 1_000_000


def step_names(plan: Plan) -> list[str]:
    """On the GPU, "threads" binds the loops that the schedule has not. "memory" lays out the workspace."""
    return ["schedule", *["threads"] * plan.machine.is_gpu, *pipeline.passes_for(plan.machine), "memory"]


def modules(plan: Plan) -> Iterator[tuple[str, Module]]:
    """The program after each of `step_names`."""
    passes, names = pipeline.passes_for(plan.machine), step_names(plan)
    if plan.machine.is_gpu:
        yield names.pop(0), pipeline.scheduled(plan)
        plan = with_threads(plan)
    module = pipeline.scheduled(plan)
    versions = {id(each): pipeline.steps(each, passes) for each in module.functions}
    for name in names[:-1]:
        yield name, (done := module.with_functions(lambda each: next(versions[id(each)])[1]))
    yield "memory", replace(done, workspace=memory.lay_out(done.launches))


def module_after(plan: Plan, after: str) -> Module:
    if after not in step_names(plan):
        raise Error(f"after must be one of {listed(step_names(plan), 32)}, not {after!r}.")
    return next(module for name, module in modules(plan) if name == after)


def _within(limit: int, module: Module, verb: str) -> None:
    if (needed := work(module)) > limit:
        raise Unsupported(
            f"{module.name!r} is too large to {verb}: it holds and stores about {needed:,} elements, "
            f"and the limit is {limit:,}. Use smaller shapes."
        )


class _Interpreter(Runner):
    def __init__(self, plan: Plan, after: str) -> None:
        self.module, self.on_gpu = module_after(plan, after), plan.machine.is_gpu
        _within(MAX_WORK, self.module, "interpret")
        super().__init__(plan.program)
        self.unit = pipeline.Lowered(plan, self.module).unit("", "", "", run_at_build_time)
        self.in_place = self.unit.in_place
        done = step_names(plan)[: step_names(plan).index(after) + 1]
        self.duties = Duties("place buffers" in done, "synchronise" in done, "converge" in done)

    def _given(self, inputs: Sequence[Array]) -> tuple[Module, dict[Buffer, Array]]:
        buffers = (*self.module.constants, *self.module.inputs)
        return self.module, dict(zip(buffers, (*self.unit.constants, *inputs), strict=True))

    def tracing(self, inputs: Sequence[Array]) -> Tracing:
        _within(MAX_TRACED, self.module, "trace")
        given = self._given(inputs)
        return TracedLockstep(*given, self.duties) if self.on_gpu else Tracing(*given)

    def finish(self, execution: Execution) -> list[Array]:
        execution.run()
        if (fault := execution.memory[FAULT].values)[0]:
            raise self.unit.fault(*fault)
        return [execution.memory[each].array() for each in self.module.outputs]

    @standard_mode()
    def run(self, tensors: Sequence[Any]) -> None:
        count = len(self.module.inputs)
        given = self._given(tensors[:count])
        results = self.finish(Lockstep(*given, self.duties) if self.on_gpu else Execution(*given))
        for output, result in zip(tensors[count:], results, strict=True):
            output[...] = result


class LoopsKernel(Kernel):
    """Interprets loops. An access out of bounds, an unset read or a race is an Error that says where."""

    _language = "python"

    def __init__(self, plan: Plan, after: str, source: str = "") -> None:
        super().__init__(source, _Interpreter(plan, after))
        self._plan = plan

    @standard_mode()
    def trace(self, *arrays: Any, at: Ints, output: str | None = None) -> str:
        """Every store that one element of an output depends on, in the loops as they were scheduled.

        `output` is the output's name, and by default the first. Of a packed output, a whole byte is traced.
        """
        runner = _Interpreter(self._plan, "schedule")
        outputs = {each.name: each for each in self.program.outputs}
        if output not in (None, *outputs):
            raise Error(f"{self.program.name!r} has no output {output!r}. Its outputs are {listed(outputs)}.")
        value = outputs[output or next(iter(outputs))]
        index = as_ints(at, "at")
        if len(index) != len(value.shape) or not all(
            -size <= each < size for each, size in zip(index, value.shape, strict=True)
        ):
            raise Error(f"{value.name!r} has no element {list(index)}: its shape is {list(value.shape)}.")
        execution = runner.tracing(self._inputs(arrays))
        runner.finish(execution)
        position = int(np.ravel_multi_index(index, value.shape, mode="wrap")) if index else 0
        buffer = runner.module.outputs[list(outputs).index(value.name)]
        return "\n".join(execution.story(buffer, position // Type(value.dtype.name).per_byte, print_store))


@register
class Loops(Target):
    name, language, suffix = "loops", "Python", ".loops"
    is_source = is_timed = is_parsed = False
    toolchain = header_name = ""
    golden_schedules, judged_on, opening = ("plain",), "c", "program .*:\n"

    def __init__(self, step: str = "schedule") -> None:
        self.step = step

    def after(self, step: str) -> Target:
        return Loops(step)

    def machine_for(self, cpu: str | None, scheduled: Machine | None) -> Machine:
        """It interprets a GPU's loops too."""
        return scheduled if scheduled and not cpu else super().machine_for(cpu, None)

    def tune(self, plan: Plan) -> None:
        super().tune(plan)
        cpu.tune(plan)

    def lower(self, plan: Plan) -> pipeline.Lowered:
        module = pipeline.readable(plan) if self.step == "schedule" else module_after(plan, self.step)
        return pipeline.Lowered(plan, module)

    def print(self, module: Module) -> str:
        return print_loops(module)

    def header(self, text: str) -> str:
        return ""

    def load(self, unit: Unit, plan: Plan, threads: int | None) -> Kernel:
        return LoopsKernel(plan, self.step, unit.text)

    def vet(self, program: Program, text: str) -> str:
        return "run as C"
