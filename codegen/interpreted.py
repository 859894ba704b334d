"""The `loops` target: the IR at any step of the pipeline, as text and as a kernel that is interpreted."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from codegen import pipeline
from codegen.ir.expr import Buffer
from codegen.ir.interpreter.execution import MAX_WORK, Execution, work
from codegen.ir.interpreter.tracing import Tracing
from codegen.ir.module import FAULT, Module
from codegen.passes import memory
from codegen.printers.loops import print_loops, print_store
from codegen.runtime.kernel import Kernel, Runner
from codegen.scheduling.plan import Plan, listed
from refimpl.errors import Error, Unsupported
from refimpl.graph import Array
from refimpl.graph.shapes import Ints, as_ints

MAX_TRACED = 1_000_000


def modules(plan: Plan) -> Iterator[tuple[str, Module]]:
    """The program after "schedule", after each pass, and after "memory", which lays out the workspace."""
    module = pipeline.scheduled(plan)
    functions, launches = module.functions, module.launches
    for step in zip(*map(pipeline.steps, functions), strict=True):
        done = {id(old): new for old, (_, new) in zip(functions, step, strict=True)}
        launches = tuple(replace(each, function=done[id(each.function)]) for each in module.launches)
        yield step[0][0], replace(module, launches=launches)
    yield "memory", replace(module, launches=launches, workspace=memory.lay_out(launches))


def module_after(plan: Plan, after: str) -> Module:
    names = []
    for name, module in modules(plan):
        if name == after or not module.launches:
            return module
        names.append(name)
    raise Error(f"after must be one of {listed(names, 32)}, not {after!r}.")


def text(plan: Plan, after: str) -> str:
    return pipeline.loops_text(plan) if after == "schedule" else print_loops(module_after(plan, after))


def _within(limit: int, module: Module, verb: str) -> None:
    if (needed := work(module)) > limit:
        raise Unsupported(
            f"{module.name!r} is too large to {verb}: it holds and stores about {needed:,} elements, "
            f"and the limit is {limit:,}. Use smaller shapes."
        )


class _Interpreter(Runner):
    target = "loops"

    def __init__(self, plan: Plan, module: Module) -> None:
        _within(MAX_WORK, module, "interpret")
        super().__init__(plan.program)
        self.module, self.unit = module, pipeline.Lowered(plan, module).unit("")

    def given(self, inputs: Sequence[Array]) -> dict[Buffer, Array]:
        buffers = (*self.module.constants, *self.module.inputs)
        return dict(zip(buffers, (*self.unit.constants, *inputs), strict=True))

    def finish(self, execution: Execution) -> list[Array]:
        execution.run()
        if (fault := execution.memory[FAULT].values)[0]:
            raise self.unit.fault(*fault)
        return [execution.memory[each].array() for each in self.module.outputs]

    def run(self, tensors: Sequence[Any]) -> None:
        count = len(self.module.inputs)
        results = self.finish(Execution(self.module, self.given(tensors[:count])))
        for output, result in zip(tensors[count:], results, strict=True):
            output[...] = result


class LoopsKernel(Kernel):
    """Interprets loops. An access out of bounds, an unset read or a race is an Error that says where."""

    _runner: _Interpreter

    def __init__(self, plan: Plan, module: Module, source: str = "") -> None:
        super().__init__(source, _Interpreter(plan, module))
        self._plan = plan

    def trace(self, *arrays: Any, at: Ints, output: str | None = None) -> str:
        """Every store that one element of an output depends on, in the loops as they were scheduled.

        `output` is the output's name, and by default the first.
        """
        runner = _Interpreter(self._plan, pipeline.scheduled(self._plan))
        outputs = {each.name: each for each in runner.module.outputs}
        if output not in (None, *outputs):
            raise Error(f"{self.program.name!r} has no output {output!r}. Its outputs are {listed(outputs)}.")
        buffer = outputs[output or next(iter(outputs))]
        index = as_ints(at, "at")
        if len(index) != len(buffer.shape) or not all(
            -size <= each < size for each, size in zip(index, buffer.shape, strict=True)
        ):
            raise Error(f"{buffer.name!r} has no element {list(index)}: its shape is {list(buffer.shape)}.")
        _within(MAX_TRACED, runner.module, "trace")
        execution = Tracing(runner.module, runner.given(self._inputs(arrays)))
        runner.finish(execution)
        position = int(np.ravel_multi_index(index, buffer.shape, mode="wrap")) if index else 0
        return "\n".join(execution.story(buffer, position, print_store))
