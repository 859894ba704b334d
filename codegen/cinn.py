"""The pipeline of the `cinn` target: plain stages, the passes that scalar code needs, and one function."""

from dataclasses import replace

from codegen.ir import stmt
from codegen.ir.module import Function, Launch, Module, Workspace
from codegen.ir.types import Type
from codegen.ir.verify import verify
from codegen.lower.rank_counting import RANKING_OPS
from codegen.passes import flatten, folds, nests, share
from codegen.printers.cinn import CinnPrinter, function_name
from codegen.runtime import cinn
from codegen.runtime.kernel import Kernel
from codegen.runtime.unit import Unit
from codegen.scheduling.plan import Plan
from refimpl.graph import Program
from refimpl.graph.budget import require_run

PASSES = {"expand folds": folds.expand_folds, "flatten": flatten.flatten, "share": share.share}


def _scheduled(plan: Plan) -> Module:
    """Each stage's own loops. They are printed in place, so identical layers share nothing."""
    launches = []
    for name in plan.names:
        if body := nests.stage_nest(plan, plan[name]):
            handed = tuple(each for each in stmt.buffers(body) if each.scope not in ("local", "register"))
            launches.append(Launch(Function(name, handed, body), handed))
    return Module(
        plan.program.name, plan.tensors.inputs, plan.tensors.outputs, tuple(launches), Workspace({})
    )


def _finished(function: Function) -> Function:
    for name, run in PASSES.items():
        function = replace(function, body=run(function.body))
        verify(function, f"the pass {name!r}")
    return function


def _printed(module: Module) -> str:
    return CinnPrinter(module, [_finished(each.function) for each in module.launches]).text()


def text(plan: Plan, standalone: bool = False) -> str:
    printed = _printed(_scheduled(plan))
    return cinn.header(printed) + printed.removeprefix(f"{cinn.INCLUDE}\n") if standalone else printed


def profile_of(program: Program) -> str:
    """Ranking floats brings in the dialect's NaN order, which the strict profile does not allow."""
    ranked = [node.inputs[0] for node in program.nodes if node.op in RANKING_OPS]
    return "default" if any(Type(value.dtype.name).is_float for value in ranked) else "strict"


def build(plan: Plan, source: str | None, threads: int | None) -> Kernel:
    program, module = plan.program, _scheduled(plan)
    require_run(program, "running")
    code = _printed(module) if source is None else source
    values = {value.name: value.data for value in program.constants if value.data is not None}
    constants = tuple(values[buffer.name] for buffer in module.constants)
    unit = Unit(program, code, cinn.header(code), function_name(program.name), constants, tuple(plan.faults))
    return cinn.build(unit, profile=profile_of(program), threads=threads)
