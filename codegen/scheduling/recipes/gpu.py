"""GPU recipes: a thread for each element of each stage."""

from codegen.ir.stages import trips
from codegen.ir.stmt import GPU_AXES
from codegen.scheduling import loops as directives
from codegen.scheduling.plan import Plan
from codegen.scheduling.recipes.patterns import free_loops, moving, names

BLOCK = 256


def _thread_per_element(plan: Plan, name: str) -> None:
    outer = []
    for loop in free_loops(plan, name):
        if loop.role != "spatial" or loop.kind != "serial":
            break
        outer.append(loop)
    if not moving(outer):
        return
    if len(outer) > 1:
        directives.fuse(plan, name, *names(outer))
    fused = "_".join(names(outer))
    if trips(outer) <= BLOCK:
        return directives.bind(plan, name, fused, "threadIdx.x")
    directives.split(plan, name, **{fused: BLOCK})
    directives.bind(plan, name, f"{fused}_outer", "blockIdx.x")
    directives.bind(plan, name, f"{fused}_inner", "threadIdx.x")


def tune(plan: Plan) -> None:
    for name in plan.names:
        _thread_per_element(plan, name)


def with_threads(plan: Plan) -> Plan:
    """The plan with a thread for each element of every stage that has no loop bound yet."""
    plan = plan.copy()
    for name in plan.names:
        stage = plan[name]
        if (
            not stage.computed_at
            and not plan.guests(stage)
            and all(x.kind not in GPU_AXES for x in stage.loops)
        ):
            _thread_per_element(plan, name)
    return plan
