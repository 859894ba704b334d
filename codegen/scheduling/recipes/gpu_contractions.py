"""The GPU's recipe for matrix products and convolutions: tiles in shared memory, and in registers.

The spatial loops that move only one operand are fused into its rows or columns, and the sum's loops into one.
So a convolution is the same product, and its windows are gathered as the shared tile is filled.
"""

import itertools

from codegen.ir.stages import Loop, Stage, trips
from codegen.ir.stmt import THREAD_AXES
from codegen.scheduling import binding, reductions, storage
from codegen.scheduling import loops as directives
from codegen.scheduling.machines import GPU
from codegen.scheduling.plan import Plan
from codegen.scheduling.recipes import decoding, gpu_decoding
from codegen.scheduling.recipes.gpu_launches import bind, bind_blocks, cut, joined
from codegen.scheduling.recipes.gpu_tilings import REGISTER_BYTES, ProductShape, best_tilings
from codegen.scheduling.recipes.patterns import Side, arrange, hot, loop_named, moving, names, sides, stride


def rows_and_columns(stage: Stage) -> list[Side]:
    """The rows, and then the columns, along which the result is contiguous."""
    place = stage.writes[0]
    return sorted(sides(stage) or (), key=lambda side: -min(stride(place, loop) for loop in side.loops))


def _tiled(
    plan: Plan, name: str, loop: Loop, threads: int, each: int, lanes: int
) -> tuple[str, str, str, str]:
    """A loop as blocks, strips, threads and a thread's run. Neighbouring threads have neighbouring runs."""
    run = min(each, lanes)
    block, inside = cut(plan, name, loop.name, threads * each)
    strip, inside = cut(plan, name, inside, threads * run)
    return block, strip, *cut(plan, name, inside, run)


def cached(plan: Plan, name: str, tensor: str, at: str, scope: str) -> str:
    copy = storage.cache_name(plan, name, tensor)
    storage.cache_read(plan, name, tensor, at=at, scope=scope)
    return copy


def _unrolled(plan: Plan, name: str, loops: list[str], run: str | None) -> None:
    """Unrolls some loops, around a run that is one vector."""
    if run and (lanes := loop_named(plan, name, run).extent) > 1:
        directives.vectorize(plan, name, run, lanes=lanes)
    if long := names(moving(loop_named(plan, name, each) for each in loops)):
        directives.unroll(plan, name, *long)


def as_matrices(plan: Plan, name: str, pair: list[Side]) -> tuple[list[str], Loop, Loop, Loop]:
    """Fuses the loops into those of a product: any over a batch, the rows, the columns and the terms."""
    stage = plan[name]
    place = stage.writes[0]
    groups = [sorted(side.loops, key=lambda loop: -stride(place, loop)) for side in pair]
    groups.append([loop for loop in stage.loops if loop.role == "reduce"])
    batch = [loop for loop in moving(stage.loops, "spatial") if loop not in groups[0] + groups[1]]
    arrange(plan, name, names(itertools.chain(batch, *groups)))
    outer = [joined(plan, name, batch).name] if batch else []
    rows, columns, terms = (joined(plan, name, group) for group in groups)
    return outer, rows, columns, terms


def share_sum(plan: Plan, name: str, parts: int, depth: int) -> str:
    """Gives each of several blocks a part of the innermost loop, in whole steps. Gives what is left of it."""
    *spatial, terms = moving(plan[name].loops)
    if parts == 1:
        return terms.name
    part, along = cut(plan, name, terms.name, -(-terms.extent // (parts * depth)) * depth)
    reductions.split_reduction(plan, name, part)
    arrange(plan, name, [part, *names(spatial), along])
    binding.bind(plan, name, part, "blockIdx.z")
    return along


def contraction(plan: Plan, name: str) -> None:
    gpu_decoding.lay_out_scales(plan, name)
    stage, pair = plan[name], rows_and_columns(plan[name])
    if hot(stage)[0].type.is_float:
        reductions.use_fma(plan, name)
    tensors = [side.tensor for side in pair]
    outer, rows, columns, terms = as_matrices(plan, name, pair)
    batches = trips(loop_named(plan, name, each) for each in outer)
    width = max(hot(stage)[0].type.bits // 8, REGISTER_BYTES)
    shape = ProductShape(batches, (rows.extent, columns.extent), terms.extent, width)
    tiling = plan.choose(name, "tiling", best_tilings(shape))

    along = share_sum(plan, name, tiling.parts, tiling.depth)
    step, term = cut(plan, name, along, tiling.depth)
    blocks, strips, threads, runs = zip(
        *(
            _tiled(plan, name, loop, count, each, GPU.vector_bytes // width)
            for loop, count, each in zip((rows, columns), tiling.threads, tiling.each, strict=True)
        ),
        strict=True,
    )
    # A cache is laid out in the order of the loops: each term has a row of the tile.
    arrange(plan, name, [*outer, *blocks, step, term, *strips, *threads, *runs])
    bind_blocks(plan, name, [*outer, *blocks])
    decoding.lay_out(plan, name, [side.read for side in sides(plan[name]) or () if side.decoded])
    shared = [cached(plan, name, tensor, step, "shared") for tensor in tensors]
    # Shared memory serves a warp's 16-byte loads in two turns, not four, if neighbouring threads read in
    # pairs. So threads 0 and 1 have the same columns, and threads 0 and 2 the same rows.
    arrange(plan, name, [*threads, term, strips[0], runs[0], strips[1], runs[1]])
    if tiling.each[0] * width >= GPU.vector_bytes <= tiling.each[1] * width:
        pairs, pair_row = cut(plan, name, threads[0], 2)
        threads = pairs, threads[1], pair_row
    for loop, axis in zip(reversed(threads), THREAD_AXES, strict=False):
        bind(plan, name, loop, axis)
    _unrolled(plan, name, [term], None)
    for tensor in shared:
        own = cached(plan, name, tensor, term, "local")
        if loops := names(plan[own].loops):
            _unrolled(plan, own, loops[:-1], loops[-1])
    _unrolled(plan, name, [strips[0], runs[0], strips[1]], runs[1])
