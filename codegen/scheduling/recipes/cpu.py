"""The CPU's recipe: layouts, then shared rows, and then each stage's loops by its pattern."""

from codegen.scheduling.loops import native_lanes
from codegen.scheduling.plan import Plan
from codegen.scheduling.recipes import cpu_contractions, cpu_loops, layout, rows
from codegen.scheduling.recipes.patterns import arrange, moving, names, sides, stride, work


def _in_storage_order(plan: Plan, name: str) -> None:
    stage = plan[name]
    if stage.stores and stage.outputs[0].order:
        spatial = sorted(moving(stage.loops, "spatial"), key=lambda loop: -stride(stage.writes[0], loop))
        arrange(plan, name, names(spatial) + [loop.name for loop in stage.loops if loop.role != "spatial"])


def tune(plan: Plan) -> None:
    for name in plan.names:
        layout.choose_layout(plan, name)
        _in_storage_order(plan, name)
    for name in reversed(plan.names):
        stage = plan[name]
        few_would_do = work(plan, stage) < cpu_loops.PARALLEL_WORK
        rows.share_rows(
            plan, name, 2 if few_would_do else 8, native_lanes(plan, stage), plan.machine.l1_bytes
        )
    for name in reversed(plan.names):
        (cpu_contractions.contraction if sides(plan[name]) else cpu_loops.schedule)(plan, name)
