"""The target `cinn`: each stage's plain loops, in the dialect of C++ that CINN prints for a CPU."""

from collections.abc import Callable

from codegen.ir import stmt
from codegen.ir.module import Function, Launch, Module, Workspace
from codegen.ir.types import Type
from codegen.lower.rank_counting import RANKING_OPS
from codegen.passes import nests
from codegen.pipeline import Lowered
from codegen.runtime.kernel import Kernel
from codegen.runtime.toolchain import cxx_compiler
from codegen.runtime.unit import Unit
from codegen.scheduling.plan import Plan
from codegen.scheduling.recipes.fusion import choose_strategies
from codegen.targets.cinn import printer, ranking, runner
from codegen.targets.target import Target, register
from refimpl.errors import Unsupported
from refimpl.graph import Program
from refimpl.graph.bodies import every_node
from refimpl.graph.lifetimes import require_run
from refimpl.graph.values import described


@register
class Cinn(Target):
    name, language, suffix = "cinn", "C++", ".cinn.cc"
    machine = ranking.CinnMachine("cinn", 16, 16, has_fma=False)
    takes_schedules = is_timed = is_parsed = False
    header_name, include, source_suffixes = runner.HEADER_NAME, runner.INCLUDE, (".cc", ".cpp")
    golden_schedules, opening = ("plain",), f"{runner.INCLUDE}\n"

    def tune(self, plan: Plan) -> None:
        choose_strategies(plan)

    def lower(self, plan: Plan) -> Lowered:
        """Each stage's own loops. They are printed in place, so identical layers share nothing."""
        values = (
            *plan.program.inputs,
            *plan.program.constants,
            *(y for x in plan.nodes for y in x.outputs),
        )
        if narrow := [value for value in values if Type(value.dtype.name).is_narrow]:
            raise Unsupported(
                f"the target 'cinn' has no narrow types, and {described(narrow[0])}. Use 'c' or 'cuda'."
            )
        launches, tensors = [], plan.tensors
        for name in plan.names:
            if body := nests.stage_nest(plan, plan[name]):
                handed = tuple(each for each in stmt.buffers(body) if each.scope not in ("local", "register"))
                launches.append(Launch(Function(name, handed, body), handed))
        module = Module(plan.program.name, tensors.inputs, tensors.outputs, tuple(launches), Workspace({}))
        return Lowered(plan, module)

    def print(self, module: Module) -> str:
        return printer.CinnPrinter(module).text()

    def header(self, text: str) -> str:
        return runner.header(text)

    def entry(self, program: Program) -> str:
        return printer.function_name(program.name)

    def load(self, unit: Unit, plan: Plan, threads: int | None) -> Kernel:
        require_run(plan.program, "running")
        return runner.build(unit, threads)

    def profile(self, program: Program) -> str:
        """Ranking floats brings in the dialect's NaN order, which the strict profile does not allow."""
        ranked = [node.inputs[0] for node in every_node(program) if node.op in RANKING_OPS]
        return "default" if any(Type(value.dtype.name).is_float for value in ranked) else "strict"

    def tool(self) -> object:
        return cxx_compiler()

    def probes(self) -> dict[str, Callable[[], object]]:
        return {"run": runner.try_compiler}
