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


@dataclass(frozen=True)
class ProductShape:
    batches: int
    sizes: tuple[int, int]  # the rows and the columns of a result
    terms: int
    width: int  # the bytes of an accumulator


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
