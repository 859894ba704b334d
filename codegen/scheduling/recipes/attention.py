"""Which attention becomes one kernel, and the size of its tiles."""

from typing import Any

import numpy as np

from codegen.ir import build
from codegen.ir.stages import Stage, trips
from codegen.scheduling import fusing, storage
from codegen.scheduling.attention import cpu, online, tiling
from codegen.scheduling.attention.form import Attention, attention_of
from codegen.scheduling.attention.formulas import Expansion
from codegen.scheduling.attention.gpu_products import SHARED_BYTES, Multiplier, RegisterTiles, round_up
from codegen.scheduling.attention.lengths import with_lengths
from codegen.scheduling.attention.tensor_cores import Fragments, instruction_for
from codegen.scheduling.machines import GPU
from codegen.scheduling.plan import Plan
from codegen.scheduling.recipes import cpu_loops, decoding
from codegen.scheduling.recipes.patterns import IRREGULAR, moving, stride
from codegen.scheduling.reductions import is_sum_of_products

CPU_QUERIES = 256  # in a tile, among which copying the keys and the values is shared
CPU_KEYS = 72  # the most in a tile. With its values and a strip's scores, it about fills L1
COPY_COST = 4  # of those copies, in queries
TILE_COST = 4  # of starting a tile and rescaling, in keys
# Queries and keys, the most reuse first.
GPU_TILES = ((128, 64), (64, 64), (64, 32), (32, 32), (64, 16), (32, 16), (16, 16), (16, 8))
MAX_HELD = {RegisterTiles: 100, Fragments: 200}  # registers in a thread's arrays, with which nothing spills
FEW_QUERIES = 16  # fewer leave lanes or threads idle, and do not repay the copies of the tiles
FEW_KEYS = 256  # which one block takes through sooner than several kernels start
Sizes = dict[str, Any]


def _on_cpu(plan: Plan, form: Attention) -> Sizes | None:
    """A few queries have few scores, and plain products are faster, unless those would copy shared keys.

    Nor could they stop at a length that is known only at run time.
    """
    count, length = form.query.extent, form.key.extent
    held = max((read.buffer.size for read in build.loads([form.right])), default=0)
    shares_keys = count > 1 and held < trips((*form.batch, form.key, form.depth))
    if count < FEW_QUERIES and not shares_keys and not with_lengths(form)[1]:
        return None
    strip = cpu.strip_of(plan.machine, form.type, count)

    def span(size: int) -> float:
        """The queries of the busiest thread, for a few counts of threads. Each takes a run of tiles."""
        held = [round_up(min(size, count - first), strip) + COPY_COST for first in range(0, count, size)]
        tiles = held * min(trips(form.batch), cpu_loops.PIECES)
        runs = [np.array_split(tiles, each) for each in (2, cpu_loops.THREADS, cpu_loops.MIN_PIECES)]
        return sum(max(run.sum() for run in shared) for shared in runs)

    def cost(size: int) -> float:
        """Half a tile is wasted where a mask's edge runs through it."""
        return -(-length // size) * (size + TILE_COST) + size / 2 * bool(form.tests)

    queries = sorted(range(strip, round_up(min(count, CPU_QUERIES), strip) + 1, strip), key=span)[:3]
    limits = (min(each, length) for each in (CPU_KEYS, CPU_KEYS // 2, 2 * CPU_KEYS))
    keys = [min(range(1, limit + 1), key=cost) for limit in limits]
    return {
        "queries": plan.choose(form.name, "queries", queries),
        "keys": plan.choose(form.name, "keys", keys),
    }


def _on_gpu(plan: Plan, form: Attention) -> Sizes | None:
    """A few queries on many keys are left to kernels that share the keys among blocks.

    On fewer keys than a team has threads, they are not worth giving up `strict` for.
    """
    if form.query.extent < FEW_QUERIES and not RegisterTiles.TEAM <= form.key.extent <= FEW_KEYS:
        return None
    kind = Fragments if instruction_for(form) else RegisterTiles
    fitting = [
        own
        for own in (kind(form, *sizes) for sizes in GPU_TILES)
        if own.shared_bytes <= SHARED_BYTES and own.held <= MAX_HELD[kind]
    ]

    def is_too_large(own: Multiplier) -> bool:
        """Whether it leaves processors idle, while fewer queries would still give a block its warps."""
        blocks = trips(form.batch) * -(-form.query.extent // own.queries)
        return blocks < GPU.processors and own.queries > own.ample

    ranked = [(own.queries, own.keys) for own in sorted(fitting, key=lambda x: (is_too_large(x), x.waits))]
    if not ranked:
        return None
    queries, keys = plan.choose(form.name, "tiles", ranked)
    return {"queries": queries, "keys": keys} | ({"tensor_cores": True} if kind is Fragments else {})


def _may_be_weighted(plan: Plan, stage: Stage) -> bool:
    """Whether it is a product of no packed weights, and of more than other products. That is quick to see."""
    if (packed := decoding.weights(stage)) and packed.read.buffer.scope == "constant":
        return False
    makers = plan.writers(read.buffer for read in stage.reads)
    return is_sum_of_products(stage) and any(each.is_map or not is_sum_of_products(each) for each in makers)


def _take_epilogue(plan: Plan, name: str) -> str:
    """The CPU's recipe for products may have left it out, but here it is done once for each result."""
    stage, readers = plan[name], plan.readers(plan[name])
    if (
        stage.outputs[0].scope == "temporary"
        and len(readers) == 1
        and fusing.with_epilogue(stage, readers[0], joins_axes=True)
    ):
        fusing.inline(plan, name)
        return readers[0].name
    return name


def _store_for_readers(plan: Plan, name: str) -> None:
    """Puts the heads within the tokens, if that is how the next product reads them."""

    def is_regular(plan: Plan) -> bool:
        reads = [(x, y) for x in plan.readers(plan[name]) for y in x.reads if y.buffer in plan[name].outputs]
        return all(stride(read, loop) < IRREGULAR for reader, read in reads for loop in moving(reader.loops))

    (result,) = plan[name].outputs
    if result.scope == "temporary" and (rank := len(result.shape)) > 2 and not is_regular(plan):
        order, trial = (*range(rank - 3), rank - 2, rank - 3, rank - 1), plan.copy()
        storage.store_as(trial, name, *order)
        if is_regular(trial):
            storage.store_as(plan, name, *order)


def _in_one_kernel(plan: Plan, name: str) -> str | None:
    trial = plan.copy()
    if isinstance(online.with_online_softmax(Expansion(trial), trial[name]), str):
        return None
    online.online_softmax(trial, name)
    name = _take_epilogue(trial, name)
    _store_for_readers(trial, name)
    form = attention_of(Expansion(trial), trial[name])
    sizes = isinstance(form, Attention) and (_on_gpu if plan.machine.is_gpu else _on_cpu)(trial, form)
    if not sizes:
        return None
    untiled = trial.copy()
    tiling.tile_attention(trial, name, **sizes)
    if not any(is_sum_of_products(untiled[each]) for each in trial.changes_since(untiled)[1]):
        return None  # something else needs the scores, which would be computed twice
    vars(plan).update(vars(trial))
    return name


def fuse(plan: Plan) -> list[str]:
    """Gives the stages that it has tiled."""
    found = (_in_one_kernel(plan, x) for x in plan.names if x in plan and _may_be_weighted(plan, plan[x]))
    return [name for name in found if name]
