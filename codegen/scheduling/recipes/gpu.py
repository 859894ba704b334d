"""The GPU's recipe: shared rows, and then each stage's loops by its pattern."""

from codegen.ir.expr import Buffer
from codegen.ir.lanes import is_wide
from codegen.ir.stages import Loop, trips
from codegen.ir.stmt import GPU_AXES, WARP
from codegen.scheduling import binding, storage
from codegen.scheduling import loops as directives
from codegen.scheduling.plan import Plan
from codegen.scheduling.recipes import (
    attention,
    gpu_contractions,
    gpu_copies,
    gpu_decoding,
    gpu_reductions,
    gpu_tensor_cores,
)
from codegen.scheduling.recipes.gpu_launches import (
    BLOCK,
    BUSY,
    SMALL_BLOCK,
    bind,
    bind_blocks,
    cut,
    joined,
    power_above,
    thread_per_element,
    thread_per_trip,
    varying,
    widest_lanes,
)
from codegen.scheduling.recipes.patterns import (
    IRREGULAR,
    arrange,
    fuse_contiguous,
    loop_named,
    moving,
    names,
    sides,
    stride,
)

MIN_TILE = 8  # elements along each edge of a transposed tile
MAX_TILES = 4  # of operands in shared memory at once


def _map(plan: Plan, name: str) -> None:
    """A thread for each 16 bytes, in the order in which the result is stored."""
    place = plan[name].writes[0]
    loops = sorted(moving(plan[name].loops), key=lambda loop: -stride(place, loop))
    arrange(plan, name, names(loops))
    *outer, inner = fuse_contiguous(plan, name, loops)
    stage = plan[name]
    across = [read for read in stage.reads if MIN_TILE <= stride(read, inner) < IRREGULAR]
    for down in (loop for loop in outer if min(loop.extent, inner.extent) >= MIN_TILE):
        turned = [read.buffer.name for read in across if stride(read, down) == 1]
        if tensors := [x for x in turned if sum(read.buffer.name == x for read in stage.reads) == 1]:
            return _transpose(plan, name, outer, down, inner, tensors[:MAX_TILES])
    streams = {
        read.buffer
        for read in stage.reads
        if stride(read, inner) < IRREGULAR and all(each.var in read.vars for each in (*outer, inner))
    }
    loop = joined(plan, name, [*outer, inner])
    lanes = min(widest_lanes(varying(plan[name], loop)), power_above(loop.extent // WARP))
    if lanes > 1 and not _in_vectors(plan, name, loop, lanes, streams):
        return _interleave(plan, name, loop, min(lanes, power_above(loop.extent // BUSY)))
    if lanes > 1:
        directives.vectorize(plan, name, loop.name, lanes=lanes)
    thread_per_trip(plan, name, loop_named(plan, name, loop.name))


def _in_vectors(plan: Plan, name: str, loop: Loop, lanes: int, tensors: set[Buffer]) -> bool:
    """Whether these tensors would be read a vector at a time. If not, a warp's loads would have gaps."""
    trial = plan.copy()
    directives.vectorize(trial, name, loop.name, lanes=lanes)
    stage = trial[name]
    return all(is_wide(read, stage.loops[-1].var) for read in stage.reads if read.buffer in tensors)


def _interleave(plan: Plan, name: str, loop: Loop, each: int) -> None:
    """A thread takes `each` elements that lie a block apart, so that its neighbours take those between."""
    if each == 1:
        return thread_per_trip(plan, name, loop)
    blocks, inside = cut(plan, name, loop.name, each * BLOCK)
    steps, threads = cut(plan, name, inside, BLOCK)
    arrange(plan, name, [blocks, threads, steps])
    bind(plan, name, blocks, "blockIdx.x")
    bind(plan, name, threads, "threadIdx.x")
    directives.unroll(plan, name, steps)


def _transpose(plan: Plan, name: str, outer: list[Loop], down: Loop, along: Loop, tensors: list[str]) -> None:
    """A block reads a tile by its rows into shared memory, and writes it by its columns."""
    height, width = (min(power_above(loop.extent), WARP) for loop in (down, along))
    row_blocks, rows = cut(plan, name, down.name, height)
    column_blocks, column = cut(plan, name, along.name, width)
    steps, row = cut(plan, name, rows, min(SMALL_BLOCK // width, height))
    blocks = [*names(loop for loop in outer if loop != down), row_blocks, column_blocks]
    arrange(plan, name, [*blocks, steps, row, column])
    block = bind_blocks(plan, name, blocks)
    bind(plan, name, row, "threadIdx.y")
    bind(plan, name, column, "threadIdx.x")
    directives.unroll(plan, name, steps)
    for tensor in tensors:
        storage.cache_read(plan, name, tensor, at=block, scope="shared")


def _by_pattern(plan: Plan, name: str) -> None:
    stage = plan[name]
    if stage.routine or stage.keeps_order or trips(stage.loops) <= 1:
        return
    if gpu_reductions.share_rows(plan, name):
        return
    if stage.is_map:
        _map(plan, name)
    elif gpu_decoding.applies(plan, name):
        gpu_decoding.schedule(plan, name)
    elif moving(stage.loops, "reduce"):
        if not sides(stage):
            gpu_reductions.reduction(plan, name)
        elif gpu_tensor_cores.pays(plan, stage):
            for copy in gpu_tensor_cores.contraction(plan, name):
                _map(plan, copy)
        else:
            gpu_contractions.contraction(plan, name)


def tune(plan: Plan) -> None:
    """From the end, so that a stage can take in its producers. A split sum adds a stage, which comes next."""
    attention.fuse(plan)
    for name in reversed(plan.names):
        if name in plan and not plan[name].computed_at:
            outputs = plan[name].outputs
            _by_pattern(plan, name)
            if plan[name].outputs != outputs:
                gpu_reductions.reduction(plan, plan.readers(plan[name])[0].name)


def _is_unbound(plan: Plan, name: str) -> bool:
    stage = plan[name]
    return (
        not stage.computed_at and not plan.guests(stage) and all(x.kind not in GPU_AXES for x in stage.loops)
    )


def with_threads(plan: Plan) -> Plan:
    """The plan as it runs. A stage that has no loop bound gets a thread for each element, and the threads of
    a block fill each shared cache whose loops are as `cache_read` made them."""
    plan = plan.copy()
    for name in plan.names:
        stage = plan[name]
        if _is_unbound(plan, name):
            thread_per_element(plan, name)
        elif not stage.computed_at:
            binding.check_kernel(plan, stage)
        elif (
            stage.outputs[0].scope == "shared"
            and not plan.guests(stage)
            and not stage.guard
            and all(x.kind == "serial" for x in stage.loops)
        ):
            gpu_copies.fill_together(plan, name)
    return plan
