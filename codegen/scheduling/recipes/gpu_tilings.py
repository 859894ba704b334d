"""How a product is cut into tiles on a GPU: the candidates, and an estimate of each one's time."""

import heapq
import itertools
from collections.abc import Iterator
from dataclasses import dataclass

from codegen.ir.stmt import WARP
from codegen.scheduling.machines import GPU
from codegen.scheduling.recipes.gpu_launches import power_above

# What is tried. Each pair is for the rows, and then for the columns.
BLOCKS = ((16, 16), (8, 16), (8, 32), (4, 32), (2, 64), (32, 8), (32, 4), (64, 2), (8, 8), (4, 8))
RESULTS = (8, 4, 2, 1)  # of a thread, each way
DEPTHS = (32, 16, 8)
PARTS = (1, 2, 3, 4, 6, 8, 12, 16, 32, 64, 128)
RIVALS = 24  # the best by the estimate, which a search may try
MIN_STEPS = 4  # of one part of a sum, so that its first loads and its stores are not most of its time
REGISTER_BYTES = 4
STAGED_BYTES = 32  # of the next tiles, which a thread can hold beside the most results
MAX_OVERDRAFT = 3  # times that, where even the least depth needs more

# Estimates, which serve only to rank the tilings.
SHARED_BYTES_PER_CYCLE = 5  # that each thread of one warp loads from shared memory
FILL_BYTES_PER_CYCLE = 100  # that a block moves into shared memory
BARRIER_CYCLES = 10  # for each warp
LONE_WARP_CYCLES = 1.5  # for an instruction, with no other warp to fill the gaps
STORE_CYCLES = 8  # for each result of a thread

# On tensor cores: a block's warps, and the results of each. A warp has 32 columns or more, so that it can
# store whole sectors of any type.
WARP_TILES = (
    *(((2, 2), each) for each in ((64, 64), (64, 32), (32, 64), (32, 32), (16, 32))),
    *(((4, 1), each) for each in ((32, 32), (16, 32))),
    *(((1, 4), each) for each in ((32, 32), (16, 32))),
    *((warps, (16, 32)) for warps in ((2, 1), (1, 2), (1, 1))),
)
DEPTH_BYTES = (128, 64, 32)  # of each row of a tile, in one step. The least is one instruction's
STEP_BYTES = 16 * 1024  # of both tiles, so that three steps fit a block's shared memory
MAX_STAGED = 32  # elements that a thread loads one by one in each step, and holds meanwhile
PRODUCT_BYTES_PER_CYCLE = 640  # of one factor, that `mma.sync` multiplies in one of a processor's quarters
BANK_BYTES_PER_CYCLE = 128
CACHE_BYTES_PER_CYCLE = 48  # from the L2 cache to one processor
ELEMENT_CYCLES = 2  # for a warp to copy one element in each lane
STEPS_AHEAD = 2  # whose copies are under way at once, if they are asynchronous


@dataclass(frozen=True)
class ProductShape:
    batches: int
    sizes: tuple[int, int]  # the rows and the columns of a result
    terms: int
    width: int  # the bytes of an accumulator or, on tensor cores, of a factor


@dataclass(frozen=True)
class BlockTiling:
    threads: tuple[int, int]
    each: tuple[int, int]  # results of one thread
    depth: int  # terms in the shared tiles
    parts: int  # blocks that share one sum

    @property
    def tile(self) -> tuple[int, int]:
        return self.threads[0] * self.each[0], self.threads[1] * self.each[1]


def cycles(tiling: BlockTiling, product: ProductShape) -> float:
    """Roughly the busiest processor's time."""
    (rows, columns), warps = tiling.each, tiling.threads[0] * tiling.threads[1] / WARP
    sizes, width, lanes = product.sizes, product.width, GPU.vector_bytes // REGISTER_BYTES
    blocks = product.batches * tiling.parts * -(-sizes[0] // tiling.tile[0]) * -(-sizes[1] // tiling.tile[1])
    steps = -(-product.terms // (tiling.depth * tiling.parts))
    instructions = rows * columns + -(-rows // lanes) + -(-columns // lanes)
    loading = warps * (rows + columns) * width / SHARED_BYTES_PER_CYCLE
    filling = sum(tiling.tile) * width / FILL_BYTES_PER_CYCLE
    term = max(warps * instructions / GPU.schedulers, loading) + filling
    step = max(
        -(-blocks // GPU.processors) * (term * tiling.depth + BARRIER_CYCLES * warps),
        GPU.memory_latency,
        LONE_WARP_CYCLES * instructions * tiling.depth,
    )
    partial_bytes = width * product.batches * sizes[0] * sizes[1] * tiling.parts  # written, and then read
    merging = GPU.launch_cycles + 2 * partial_bytes / GPU.bytes_per_cycle
    return steps * step + GPU.memory_latency + STORE_CYCLES * rows * columns + merging * (tiling.parts > 1)


def candidates(product: ProductShape) -> Iterator[BlockTiling]:
    terms, width, least = product.terms, product.width, min(DEPTHS)
    for threads, rows, columns in itertools.product(BLOCKS, RESULTS, RESULTS):
        edges, staged = (
            threads[0] * rows + threads[1] * columns,
            STAGED_BYTES * threads[0] * threads[1] // width,
        )
        if rows * columns * width > GPU.registers * REGISTER_BYTES or least * edges > MAX_OVERDRAFT * staged:
            continue
        room = staged if rows * columns == GPU.registers else 2 * staged
        depth = next((x for x in DEPTHS if x * edges <= room and (terms % x == 0 or terms % least)), least)
        depth = min(depth, power_above(terms))
        for parts in PARTS:
            if parts == 1 or terms >= MIN_STEPS * depth * parts:
                yield BlockTiling(threads, (rows, columns), depth, parts)


def best_tilings(product: ProductShape) -> list[BlockTiling]:
    return heapq.nsmallest(RIVALS, candidates(product), key=lambda tiling: cycles(tiling, product))


@dataclass(frozen=True)
class WarpTiling:
    warps: tuple[int, int]
    each: tuple[int, int]  # results of one warp
    depth: int
    parts: int

    @property
    def tile(self) -> tuple[int, int]:
        return self.warps[0] * self.each[0], self.warps[1] * self.each[1]


def warp_cycles(tiling: WarpTiling, product: ProductShape, asynchronous: bool) -> float:
    """Roughly the busiest processor's time on tensor cores."""
    (rows, columns), warps, sizes = tiling.each, tiling.warps[0] * tiling.warps[1], product.sizes
    blocks = product.batches * tiling.parts * -(-sizes[0] // tiling.tile[0]) * -(-sizes[1] // tiling.tile[1])
    own, steps = -(-blocks // GPU.processors), -(-product.terms // (tiling.depth * tiling.parts))
    depth, edges = tiling.depth * product.width, sum(tiling.tile)
    multiplying = -(-own * warps // GPU.schedulers) * rows * columns * depth / PRODUCT_BYTES_PER_CYCLE
    banks = own * (warps * (rows + columns) + edges) * depth / BANK_BYTES_PER_CYCLE
    row = depth / CACHE_BYTES_PER_CYCLE if asynchronous else tiling.depth / WARP * ELEMENT_CYCLES
    filling = own * edges * row
    latency = GPU.memory_latency / (STEPS_AHEAD if asynchronous else 1)
    step = max(max(multiplying, banks, filling) + own * BARRIER_CYCLES * warps, latency)
    storing = STORE_CYCLES * rows * columns / WARP * -(-own * warps // GPU.schedulers)
    partial_bytes = REGISTER_BYTES * product.batches * sizes[0] * sizes[1] * tiling.parts
    merging = GPU.launch_cycles + 2 * partial_bytes / GPU.bytes_per_cycle
    return steps * step + GPU.memory_latency + storing + merging * (tiling.parts > 1)


def warp_candidates(product: ProductShape, asynchronous: bool, has_room: bool) -> Iterator[WarpTiling]:
    """A thread `has_room` for twice the usual results if it holds little else."""
    needed = max(power_above(product.terms * product.width), min(DEPTH_BYTES))
    for (warps, each), size, parts in itertools.product(WARP_TILES, DEPTH_BYTES, PARTS):
        tiling = WarpTiling(warps, each, size // product.width, parts)
        staged = sum(tiling.tile) * tiling.depth // (WARP * warps[0] * warps[1])
        fits = (asynchronous or staged <= MAX_STAGED) and (
            has_room or each[0] * each[1] <= WARP * GPU.registers
        )
        is_long = parts == 1 or product.terms >= MIN_STEPS * tiling.depth * parts
        if fits and is_long and size <= needed and size * sum(tiling.tile) <= STEP_BYTES:
            yield tiling


def best_warp_tilings(product: ProductShape, asynchronous: bool, has_room: bool) -> list[WarpTiling]:
    """Where memory's latency hides all else, the smallest tile wins."""
    tilings = sorted(warp_candidates(product, asynchronous, has_room), key=lambda tiling: sum(tiling.tile))
    return heapq.nsmallest(RIVALS, tilings, key=lambda tiling: warp_cycles(tiling, product, asynchronous))
