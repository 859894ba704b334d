"""The GPU's recipe for matrix products and convolutions: tiles in shared memory, and in registers.

The spatial loops that move only one operand are fused into its rows or columns, and the sum's loops into one.
So a convolution is the same product, and its windows are gathered as the shared tile is filled.
"""

import itertools
from dataclasses import dataclass

from codegen.ir.stages import Loop, trips
from codegen.ir.stmt import THREAD_AXES
from codegen.scheduling import binding, reductions, storage
from codegen.scheduling import loops as directives
from codegen.scheduling.machines import GPU
from codegen.scheduling.plan import Plan
from codegen.scheduling.recipes.gpu_launches import (
    PROCESSORS,
    WARP,
    bind,
    bind_blocks,
    cut,
    joined,
    power_above,
)
from codegen.scheduling.recipes.patterns import Side, arrange, hot, loop_named, moving, names, sides, stride

LATENCY = 700  # cycles for a tile to arrive from memory
SECOND_KERNEL = 5000  # cycles to start the kernel that adds up a split sum
BYTES_PER_CYCLE = 1500  # of all memory


@dataclass(frozen=True)
class Tiling:
    """Each pair is for the rows, and then for the columns."""

    threads: tuple[int, int]
    each: tuple[int, int]  # results of one thread
    depth: int  # terms in the shared tiles
    parts: int  # blocks that share one sum

    @property
    def tile(self) -> tuple[int, int]:
        return self.threads[0] * self.each[0], self.threads[1] * self.each[1]


def _cycles(tiling: Tiling, batches: int, sizes: tuple[int, int], terms: int, width: int) -> float:
    """Roughly the busiest processor's time. It issues four instructions and one shared load a cycle."""
    (rows, columns), warps = tiling.each, tiling.threads[0] * tiling.threads[1] / WARP
    blocks = batches * tiling.parts * -(-sizes[0] // tiling.tile[0]) * -(-sizes[1] // tiling.tile[1])
    steps = -(-terms // (tiling.depth * tiling.parts))
    instructions = rows * columns + -(-rows // 4) + -(-columns // 4)
    term = (
        max(warps * instructions / 4, warps * (rows + columns) * width / 5) + sum(tiling.tile) * width / 100
    )
    step = max(
        -(-blocks // PROCESSORS) * (term * tiling.depth + 10 * warps),
        LATENCY,
        1.5 * instructions * tiling.depth,
    )
    merging = SECOND_KERNEL + 2 * width * batches * sizes[0] * sizes[1] * tiling.parts / BYTES_PER_CYCLE
    return steps * step + LATENCY + 8 * rows * columns + merging * (tiling.parts > 1)


def _best(batches: int, sizes: tuple[int, int], terms: int, width: int) -> Tiling:
    """`width` is the bytes of an accumulator."""
    found = []
    shapes = [(16, 16), (8, 16), (8, 32), (4, 32), (2, 64), (32, 8), (32, 4), (64, 2), (8, 8), (4, 8)]
    for threads, each in itertools.product(shapes, itertools.product((8, 4, 2, 1), repeat=2)):
        edges = threads[0] * each[0] + threads[1] * each[1]
        staged = (
            8 * threads[0] * threads[1] * 4 // width
        )  # elements of the next tiles that the block can hold
        if each[0] * each[1] * width > 256 or 8 * edges > 3 * staged:
            continue
        depth = next(
            (
                x
                for x in (32, 16)
                if x * edges <= staged * (1 if each == (8, 8) else 2) and (terms % x == 0 or terms % 8)
            ),
            8,
        )
        depth = min(depth, power_above(terms))
        splits = [
            parts
            for parts in (1, 2, 3, 4, 6, 8, 12, 16, 32, 64, 128)
            if parts == 1 or terms >= 4 * depth * parts
        ]
        found += [Tiling(threads, (each[0], each[1]), depth, parts) for parts in splits]
    return min(found, key=lambda tiling: _cycles(tiling, batches, sizes, terms, width))


def _sides(plan: Plan, name: str) -> list[Side]:
    """The rows, and then the columns, along which the result is contiguous."""
    place = plan[name].writes[0]
    return sorted(sides(plan[name]) or (), key=lambda side: -min(stride(place, loop) for loop in side.loops))


def _tiled(
    plan: Plan, name: str, loop: Loop, threads: int, each: int, lanes: int
) -> tuple[str, str, str, str]:
    """A loop as blocks, strips, threads and a thread's run. Neighbouring threads have neighbouring runs."""
    run = min(each, lanes)
    block, inside = cut(plan, name, loop.name, threads * each)
    strip, inside = cut(plan, name, inside, threads * run)
    return block, strip, *cut(plan, name, inside, run)


def _cached(plan: Plan, name: str, tensor: str, at: str, scope: str) -> str:
    copy = storage.cache_name(plan, name, tensor)
    storage.cache_read(plan, name, tensor, at=at, scope=scope)
    return copy


def _unrolled(plan: Plan, name: str, loops: list[str], run: str | None) -> None:
    """Unrolls some loops, around a run that is one vector."""
    if run and (lanes := loop_named(plan, name, run).extent) > 1:
        directives.vectorize(plan, name, run, lanes=lanes)
    if long := names(moving(loop_named(plan, name, each) for each in loops)):
        directives.unroll(plan, name, *long)


def contraction(plan: Plan, name: str) -> None:
    stage, pair = plan[name], _sides(plan, name)
    if hot(stage)[0].type.is_float:
        reductions.use_fma(plan, name)
    place, tensors = stage.writes[0], [side.read.buffer.name for side in pair]
    groups = [sorted(side.loops, key=lambda loop: -stride(place, loop)) for side in pair]
    groups.append([loop for loop in stage.loops if loop.role == "reduce"])
    batch = [loop for loop in moving(stage.loops, "spatial") if loop not in groups[0] + groups[1]]
    arrange(plan, name, names(itertools.chain(batch, *groups)))
    outer = [joined(plan, name, batch).name] if batch else []
    rows, columns, terms = (joined(plan, name, group) for group in groups)
    width = max(hot(stage)[0].type.bits // 8, 4)
    tiling = _best(trips(batch), (rows.extent, columns.extent), terms.extent, width)

    along = terms.name
    if tiling.parts > 1:
        part, along = cut(plan, name, along, -(-terms.extent // (tiling.parts * tiling.depth)) * tiling.depth)
        reductions.split_reduction(plan, name, part)
        arrange(plan, name, [part, *outer, rows.name, columns.name, along])
        binding.bind(plan, name, part, "blockIdx.z")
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
    shared = [_cached(plan, name, tensor, step, "shared") for tensor in tensors]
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
        own = _cached(plan, name, tensor, term, "local")
        if loops := names(plan[own].loops):
            _unrolled(plan, own, loops[:-1], loops[-1])
    _unrolled(plan, name, [strips[0], runs[0], strips[1]], runs[1])
