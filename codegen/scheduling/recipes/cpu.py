"""The CPU's recipe: layouts, then shared rows, and then each stage's loops by its pattern."""

from codegen.ir import build
from codegen.ir.stages import Stage, trips
from codegen.scheduling import storage
from codegen.scheduling.loops import native_lanes
from codegen.scheduling.plan import Plan
from codegen.scheduling.recipes import (
    attention,
    cpu_contractions,
    cpu_decoding,
    cpu_integers,
    cpu_loops,
    cpu_winograd,
    layout,
    rows,
)
from codegen.scheduling.recipes.patterns import (
    FUNCTION_COST,
    NEAR,
    arrange,
    cost,
    either,
    hot,
    moving,
    names,
    sides,
    stride,
    work,
)


def _in_storage_order(plan: Plan, name: str) -> None:
    stage = plan[name]
    if stage.stores and stage.outputs[0].order:
        spatial = sorted(moving(stage.loops, "spatial"), key=lambda loop: -stride(stage.writes[0], loop))
        arrange(plan, name, names(spatial) + [loop.name for loop in stage.loops if loop.role != "spatial"])


def _fetch_next_row(plan: Plan, host: Stage) -> None:
    """While a row's costliest stage computes, memory is idle: it can bring in the next row."""
    members = [each for each in plan.guests(host) if not each.routine]
    if not members or sides(host) or host.routine:
        return
    busiest = max(members, key=lambda each: cost(hot(each)))
    row = plan.path(busiest.computed_at)[-1][1]
    if cost(hot(busiest)) < FUNCTION_COST or all(loop.kind != "serial" for loop in moving(busiest.loops)):
        return
    if not either(plan, host.name, "prefetch", True):
        return
    uses = {use.buffer: use for each in (*members, host) for use in (*each.reads, *each.writes)}
    for buffer, use in uses.items():
        streamed = buffer.bytes > plan.machine.l2_bytes and buffer.scope != "local"
        if streamed and len(build.loads([use])) == 1 and 0 < stride(use, row) <= NEAR * trips(busiest.loops):
            storage.prefetch(plan, busiest.name, buffer.name, at=row.name)


def tune(plan: Plan) -> None:
    tiled = attention.fuse(plan)
    for name in plan.names:
        layout.choose_layout(plan, name)
    transforms = cpu_winograd.schedule(plan)
    rest = [name for name in plan.names if name not in transforms]
    for name in rest:
        _in_storage_order(plan, name)
    # Asked now: an operand that is stored in shared loops loses their indices, and then looks reused.
    products = {name for name in plan.names if sides(plan[name])}
    integers = {name for name in plan.names if cpu_integers.applies(plan, name)}
    for name in (each for each in reversed(rest) if each not in tiled):
        stage = plan[name]
        min_rows = 2 if work(plan, stage) < cpu_loops.PARALLEL_WORK else cpu_loops.MIN_PIECES
        rows.share_rows(plan, name, min_rows, native_lanes(plan, stage), plan.machine.l1_bytes)
    for name in (each for each in reversed(plan.names) if each not in transforms):
        if name in integers:
            cpu_integers.schedule(plan, name)
        elif cpu_decoding.applies(plan, name):
            cpu_decoding.schedule(plan, name)
        else:
            (cpu_contractions.contraction if name in products else cpu_loops.schedule)(plan, name)
    for name in (each for each in plan.names if each not in transforms):
        _fetch_next_row(plan, plan[name])
