"""The CPU's recipe for products and convolutions of bytes: a register tile of dot-product instructions.

The weights are packed a panel of columns at a time, with the terms of one instruction side by side. The other
operand is read in place, a word at a time. Threads keep to their own rows where there are enough, so that
what one layer writes, the next reads on the same core.
"""

from typing import NamedTuple

from codegen.ir import build
from codegen.ir.instructions import Instruction
from codegen.ir.stages import Loop, Stage, trips
from codegen.ir.types import INT32
from codegen.scheduling import loops as directives
from codegen.scheduling import storage
from codegen.scheduling.machines import Machine
from codegen.scheduling.plan import Plan
from codegen.scheduling.recipes import cpu_loops
from codegen.scheduling.recipes.patterns import (
    Side,
    arrange,
    either,
    even_size,
    fuse_contiguous,
    loop_named,
    moving,
    names,
    operands,
    stride,
    tile,
)
from codegen.scheduling.tensorizing import factors, offered, takes_weights, tensorize

SPARE_REGISTERS = 3  # beside a tile and its weights: the shared word, and two steps on the way to a sum
MAX_ROWS, MAX_VECTORS = 8, 4
# In instructions of the tile: a shared word, a vector of weights, which comes from further off, and counting.
WORD, WEIGHTS, COUNTING = 1 / 4, 3 / 4, 1 / 4
TAIL = 0.03  # an added share of the whole: a tail is a second copy of the code, and an uneven piece
RIVALS = 6  # tiles that a search may try
BLOCK_ROWS = (32, 64, 16, 128)  # that use each panel before the next is read
STREAMED_BYTES = 16  # of weights in a cycle


class _Product(NamedTuple):
    instruction: Instruction
    rows: Side
    weights: Side


def _product(plan: Plan, stage: Stage) -> _Product | None:
    """Of two operands that could be the weights, it is the constant one, or else the second."""
    pair, sums = operands(stage), moving(stage.loops, "reduce")
    if not pair or not sums or not stage.reduction or stage.reduction.guard or not trips(stage.loops):
        return None
    if stage.computed_at or plan.guests(stage) or pair[0].tensor == pair[1].tensor:
        return None
    terms = stage.terms[0].children
    for side in sorted((1, 0), key=lambda at: pair[at].read.buffer.scope != "constant"):
        rows, weights = pair[1 - side], pair[side]
        is_reused = weights.read.buffer.scope == "constant" or bool(rows.loops)
        if (
            rows.decoded
            or weights.decoded
            or not weights.loops
            or not is_reused
            or stage.terms[0].type != INT32
        ):
            continue
        for each in offered(plan.machine):
            found = factors(each, terms[1 - side], terms[side])
            if found and sums[-1].extent % each.loops["k"] == 0 and takes_weights(plan, each, found[1]):
                return _Product(each, rows, weights)
    return None


def applies(plan: Plan, name: str) -> bool:
    return _product(plan, plan[name]) is not None


def _parts(extent: int, size: int) -> list[tuple[int, int]]:
    return [(count, each) for count, each in ((extent // size, size), (1, extent % size)) if count and each]


def _tiles(machine: Machine, height: int, width: int) -> list[tuple[int, int]]:
    """Rows and vectors, the cheapest first, for so many of each in all."""

    def cost(shape: tuple[int, int]) -> float:
        tails = 1 + TAIL * ((height % shape[0] > 0) + (width % shape[1] > 0))
        return tails * sum(
            down * across * (max(r * v, machine.in_flight // 2) + WORD * r + WEIGHTS * v + COUNTING)
            for down, r in _parts(height, shape[0])
            for across, v in _parts(width, shape[1])
        )

    shapes = [
        (r, v) for r in range(1, min(height, MAX_ROWS) + 1) for v in range(1, min(width, MAX_VECTORS) + 1)
    ]
    return sorted((x for x in shapes if (x[0] + 1) * x[1] + SPARE_REGISTERS <= machine.registers), key=cost)[
        :RIVALS
    ]


def _cache(plan: Plan, name: str, side: Side) -> str | None:
    """Gives the stage that copies, if it is not done at build time."""
    copy = storage.cache_name(plan, name, side.tensor)
    storage.cache_read(plan, name, side.tensor)
    return copy if copy in plan else None


def _grouped(plan: Plan, name: str, found: _Product) -> list[list[Loop]]:
    """The loops of the batch, the rows, the columns and the sum, each fused where they can be."""
    stage = plan[name]
    own = [
        sorted(x.loops, key=lambda loop: -stride(stage.writes[0], loop)) for x in (found.rows, found.weights)
    ]
    batch = [loop for loop in moving(stage.loops, "spatial") if loop not in own[0] + own[1]]
    groups = [batch, *own, moving(stage.loops, "reduce")]
    arrange(plan, name, names(loop for group in groups for loop in group))
    return [fuse_contiguous(plan, name, group) for group in groups]


def _with_terms_in_rows(plan: Plan, name: str, found: _Product) -> _Product:
    """The terms of one instruction must lie side by side."""
    sums = moving(plan[name].loops, "reduce")
    if stride(found.rows.read, sums[-1]) != 1 and (copy := _cache(plan, name, found.rows)):
        cpu_loops.schedule(plan, copy)
    return _product(plan, plan[name]) or found


def _row_blocks(plan: Plan, name: str, strips: list[str], rows: int) -> tuple[list[str], list[str]]:
    """The loops over strips of rows, as those outside the loop over panels and those inside it."""
    loops = [loop_named(plan, name, each) for each in strips]
    room = plan.choose(name, "rows of a block", [*BLOCK_ROWS, rows * trips(loops)]) // rows
    if trips(loops) < cpu_loops.THREADS * room:
        return [], strips
    at = next(at for at in reversed(range(len(loops))) if trips(loops[at:]) >= room)
    size = even_size(loops[at].extent, -(-room // trips(loops[at + 1 :])))
    if size == 1:
        return strips[: at + 1], strips[at + 1 :]
    blocks, block = tile(plan, name, loops[at], size)
    return [*strips[:at], *blocks], [block, *strips[at + 1 :]]


def schedule(plan: Plan, name: str) -> None:
    found = _product(plan, plan[name])
    assert found
    instruction, stage = found.instruction, plan[name]
    lanes, depth = instruction.loops.values()
    cycles = trips(stage.loops) // (lanes * depth) + found.weights.read.buffer.bytes // STREAMED_BYTES
    found = _with_terms_in_rows(plan, name, found)
    batch, tall, (*wide, columns), (*sums, along) = _grouped(plan, name, found)
    height, vectors = plan.choose(
        name, "tile", _tiles(plan.machine, tall[-1].extent if tall else 1, -(-columns.extent // lanes))
    )
    strips, rows = list[str](), list[str]()
    if tall:
        outer, inner = tile(plan, name, tall[-1], height)
        strips, rows = [*names(tall[:-1]), *outer], [inner]
    blocks, strips = _row_blocks(plan, name, strips, height)
    panels, panel = tile(plan, name, columns, vectors * lanes)
    directives.split(plan, name, **{panel: lanes, along.name: depth})
    vector, lane, step, term = (f"{x}_{part}" for x in (panel, along.name) for part in ("outer", "inner"))
    outside, steps = [*names(batch), *names(wide), *panels], [*names(sums), step]

    arrange(plan, name, [*blocks, *strips, *rows, *outside, *steps, vector, lane, term])
    if copy := _cache(plan, name, found.weights):
        directives.unroll(plan, copy, term)
        if cpu_loops.is_large(plan, copy):
            cpu_loops.share_out(plan, copy)
    order = [*names(batch), *blocks, *names(wide), *panels, *strips, *steps, *rows, vector, lane, term]
    arrange(plan, name, order)
    directives.unroll(plan, name, *rows, vector)
    tensorize(plan, name, lane, instruction.name)
    if either(plan, name, "threads", cycles >= cpu_loops.PARALLEL_WORK):
        cpu_loops.share_out(plan, name)
    # Only the first strip reads a panel from memory, so the others fetch the next one.
    is_large = found.weights.read.buffer.bytes > plan.machine.l1_bytes
    if panels and strips and is_large and along.extent > depth and either(plan, name, "prefetch", True):
        (packed,) = (x for x in build.loads(plan[name].terms) if loop_named(plan, name, lane).var in x.vars)
        storage.prefetch(plan, name, packed.buffer.name, at=panels[0])
