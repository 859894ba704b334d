"""The directive that gives loops to a GPU's blocks and threads, and the rules that a kernel keeps."""

import math
from dataclasses import replace

from codegen.ir import build
from codegen.ir.combiners import Best, Combine, Fold
from codegen.ir.expr import Buffer, Var
from codegen.ir.stages import Loop, Place, Reduction, Stage
from codegen.ir.stmt import BLOCK_AXES, GPU_AXES, THREAD_AXES, WARP, For, store, walk
from codegen.scheduling.loops import changed, independent, refusal
from codegen.scheduling.plan import Plan, directive, listed, position_of
from refimpl.errors import Error

LIMITS = dict(zip(GPU_AXES, (2**31 - 1, 65535, 65535, 1024, 1024, 64), strict=True))
MAX_THREADS = 1024


@directive
def bind(plan: Plan, stage: str, loop: str, axis: str, /) -> None:
    """Gives each trip of a loop to a GPU block or thread. `axis` is "blockIdx.x", "threadIdx.y" or the like.

    After split_reduction, threads merge their partial results by shuffles and through shared memory. Blocks
    store theirs, and a new stage, `<stage>_merged`, adds them up in a second kernel.

    Before:

        for i in 0..64:
          y[i] = -x[i]

    After `bind("y", "i", "threadIdx.x")`:

        threadIdx.x for i in 0..64:
          y[i] = -x[i]
    """
    found = plan[stage]
    at = independent("bind", found, loop)
    if not plan.machine.is_gpu:
        raise refusal("bind", found, loop, "bind is for the GPU. On the CPU, use parallel.")
    free = [each for each in GPU_AXES if all(other.kind != each for other in found.loops + found.lanes)]
    if axis not in free:
        raise refusal("bind", found, loop, f"the axis must be one of {listed(free)}, not {axis!r}.")
    if (extent := found.loops[at].extent) > LIMITS[axis]:
        reason = f"it has {extent} trips, and {axis} takes at most {LIMITS[axis]}. Split it first."
        raise refusal("bind", found, loop, reason)
    if axis in BLOCK_AXES and any(x.role != "spatial" and x.extent > 1 for x in found.loops[:at]):
        raise refusal("bind", found, loop, "it is inside the reduction. Reorder it outside first.")
    if axis in BLOCK_AXES and found.loops[at].role == "partial":
        found = _across_blocks(plan, found, at)
    plan.put(changed(found, at, kind=axis))
    check_kernel(plan, plan.root(plan[stage]))


def _across_blocks(plan: Plan, stage: Stage, at: int) -> Stage:
    """The stage with a result for each trip of a partial loop. The stage that merges them is added."""
    reduction, part = stage.reduction, stage.loops[at]
    assert reduction
    if stage.computed_at or plan.guests(stage):
        raise refusal("bind", stage, part.name, "the stage shares loops. Bind it before placing anything.")

    def unused(name: str) -> str:
        return unused(f"{name}_") if plan.is_taken(name) else name

    name = unused(f"{stage.name}_merged")
    spatial = [loop for loop in stage.loops if loop.role == "spatial"]
    places = [
        Buffer(f"{name}_{result.name}", result.type.dtype, tuple(x.extent for x in (part, *spatial)))[
            tuple(x.at for x in (part, *spatial))
        ]
        for result in reduction.results
    ]
    loops = [Loop.over(x.name, name, x.extent) for x in spatial]
    loops.append(Loop.over(part.name, name, part.extent, "reduce"))
    combiner = reduction.combiner
    if not isinstance(combiner, Combine):
        combiner = Fold(combiner.op) if isinstance(combiner, Fold) else Best(combiner.op, ordered=False)
    merging = Reduction(combiner, tuple(places), reduction.results, any_order=True)
    merge = Stage(name, tuple(loops), stage.stores, merging, guard=stage.guard, notes=stage.notes)
    own: dict[Var, Var] = {old.var: new.var for old, new in zip((*spatial, part), loops, strict=True)}
    plan.put(
        merge.rewritten(build.substituter(own)), (*plan.rank(stage.name)[:-1], 1, -len(plan.directives), 0)
    )
    return changed(replace(stage, stores=tuple(map(store, places, reduction.results))), at, role="spatial")


def block_shape(plan: Plan, stage: Stage) -> dict[str, int]:
    """The extent of each thread axis, in the kernel that a stage is part of."""
    loops = [loop for each in plan.family(plan.root(stage)) for loop in each.loops + each.lanes]
    return {axis: max([1, *(x.extent for x in loops if x.kind == axis)]) for axis in THREAD_AXES}


def _fault(plan: Plan, stage: Stage, root: Stage) -> str | None:
    """Why a stage cannot be where it is in a kernel."""
    around = [loop for _, loop in plan.path(stage.computed_at)]
    bound = [loop for loop in stage.loops if loop.kind in GPU_AXES]
    if stage.lanes and (taken := [x.name for x in (*around, *bound) if x.kind == "threadIdx.x"]):
        return f"its instruction takes threadIdx.x for a warp's lanes. Bind {taken[0]!r} to threadIdx.y or z."
    if stage.lanes and (width := block_shape(plan, stage)["threadIdx.x"]) % WARP:
        return f"its instruction takes whole warps, and threadIdx.x has {width} threads. Give it {WARP}."
    for loop in bound:
        if stage.computed_at and loop.kind in BLOCK_AXES:
            return (
                f"it runs inside a block of {root.name!r}, so its loop {loop.name!r} can only go to threads."
            )
        if any(other.kind == loop.kind for other in around):
            return f"its loop {loop.name!r} and a loop around it are both on {loop.kind}. Use another axis."
    if stage.reduction and (tile := stage.reduction.tile_at):
        inside = stage.loops[position_of(stage, tile) + 1 :]
        if any(loop in bound for loop in inside):
            return (
                f"it accumulates at {tile!r}, around bound loops. A thread has its own accumulators anyway."
            )
    others = [
        x for each in plan.family(root) for x in each.loops + each.lanes if x not in (*around, *stage.loops)
    ]
    if stage.computed_at and any(isinstance(x, For) and x.kind in GPU_AXES for x in walk(stage.routine)):
        return "its strategy takes a whole block. Give it its own kernel."
    if stage.routine and any(loop.kind in THREAD_AXES for loop in others):
        return "it has loops of its own, which the threads of a block cannot share. Give it its own kernel."
    blocks = [loop for loop in root.loops if loop.kind in BLOCK_AXES and loop.extent > 1]
    if stage.computed_at and not stage.stored_at and (loose := [x.name for x in blocks if x not in around]):
        return f"every block of {listed(loose)} would write the same result. Compute it inside that loop."
    return None


def check_kernel(plan: Plan, root: Stage) -> None:
    """Refuses a kernel whose bound loops cannot run as one launch."""
    if math.prod(shape := block_shape(plan, root).values()) > MAX_THREADS:
        raise Error(
            f"cannot run {root.name!r} on the GPU: a block would have {' × '.join(map(str, shape))} threads, "
            f"and the limit is {MAX_THREADS}. Bind shorter loops."
        )
    for stage in plan.family(root):
        if reason := _fault(plan, stage, root):
            raise Error(f"cannot run {stage.name!r} on the GPU: {reason}")


def against_scope(plan: Plan, stage: Stage, at: str | None, scope: str) -> str | None:
    """Why a cache inside a loop cannot have a scope."""
    legal = ["local", "shared"] if plan.machine.is_gpu else ["local"]
    if scope not in legal:
        return f"on this target the scope must be one of {listed(legal)}, not {scope!r}."
    if scope == "local":
        return None
    if not at:
        return "shared memory lasts for one block. Name the loop to fill it in, with at=."
    if threads := [x.name for _, x in plan.path(Place(stage.name, at)) if x.kind in THREAD_AXES]:
        return f"threads fill shared memory together. Reorder {listed(threads)} inside {at!r} first."
    return None


def reads_only_caches(plan: Plan, stage: Stage) -> bool:
    """Whether a reduction's terms come from shared caches alone, directly or through a thread's own copy."""
    copies = {each.outputs[0]: each for each in plan.guests(stage) if each.stored_at and each.is_map}

    def is_cached(buffer: Buffer) -> bool:
        sources = copies[buffer].reads if buffer in copies else ()
        return buffer.scope == "shared" or (
            bool(sources) and all(x.buffer.scope == "shared" for x in sources)
        )

    reads = build.loads(stage.terms)
    return bool(reads) and all(is_cached(read.buffer) and build.in_bounds(read) for read in reads)
