"""How the threads of a block fill a shared cache together. Neighbours read neighbouring addresses."""

import math
from collections.abc import Iterator
from dataclasses import replace

from codegen.ir import build, index
from codegen.ir.expr import Expr, Load, Var
from codegen.ir.lanes import is_wide
from codegen.ir.stages import Loop, Stage, trips
from codegen.ir.stmt import THREAD_AXES
from codegen.scheduling.binding import block_shape
from codegen.scheduling.machines import GPU
from codegen.scheduling.plan import Plan
from codegen.scheduling.recipes.gpu_launches import widest_lanes
from codegen.scheduling.recipes.patterns import holds_codes, moving, stride

MAX_UNROLLED = 32  # steps of a copy. Each holds registers while its load is under way
SECTORS_IN_BANKS = 4


def _contiguous(copy: Stage, read: Load) -> list[Loop]:
    """The loops that run through neighbouring elements of the source, outermost first."""
    run: list[Loop] = []
    while outer := next((x for x in moving(copy.loops) if stride(read, x) == trips(run)), None):
        run.insert(0, outer)
    return run


def _spread(copy: Stage, run: list[Loop], piece: int, lanes: int, block: dict[str, int]) -> Stage:
    """Consecutive threads take `piece` elements of the run, and then go on along the other loops."""
    others = [loop for loop in copy.loops if loop not in run]
    per_step = math.prod(block.values()) * lanes
    steps = -(-trips(copy.loops) // per_step)
    loops = [Loop.over("step", copy.name, steps, kind="unrolled" if steps <= MAX_UNROLLED else "serial")]
    loops += [Loop.over(axis, copy.name, block[axis], kind=axis) for axis in reversed(THREAD_AXES)]
    loops.append(Loop.over("lane", copy.name, lanes, kind="vector"))
    (at,) = index.reshaped([x.at for x in loops], [x.extent for x in loops], [steps * per_step])
    pieces = trips(run) // piece
    which, across, along = index.reshaped([at], [steps * per_step], [pieces, trips(others), piece])
    values: dict[Var, Expr] = {}
    for group, position in (others, across), (run, piece * which + along):
        found = index.reshaped([position], [trips(group)], [loop.extent for loop in group])
        values |= zip((loop.var for loop in group), found, strict=True)
    tail = index.open_tests([trips(copy.loops) - 1 - at]) or ()
    return replace(copy.with_loops(moving(loops), values), guard=tail)


def _ways(plan: Plan, copy: Stage, read: Load, block: dict[str, int]) -> Iterator[Stage]:
    """The widest first."""
    run = _contiguous(copy, read) or moving(copy.loops)[-1:]  # a fused loop may be contiguous in pieces
    piece, sector = trips(run), GPU.sector_bytes * 8 // copy.writes[0].type.bits
    turned = bool(run) and run[-1] != moving(copy.loops)[-1]
    # Padding spreads a column over the banks only if it has no more bytes than they have. Rows that are read
    # as vectors can only be padded by vectors, and then that holds for just a sector's worth.
    by_vectors = any(x.kind == "vector" for each in plan.readers(copy) for x in each.loops)
    column = sector if by_vectors else SECTORS_IN_BANKS * sector
    if turned and piece % column == 0:
        piece = column
    lanes = widest_lanes([read, *copy.writes])
    while lanes > 1:
        if piece % lanes == 0:
            yield _spread(copy, run, piece, lanes, block)
        lanes //= 2
    yield _spread(copy, run, piece, 1, block)


def _source(copy: Stage) -> Load | None:
    """What a copy moves, or the codes that it decodes."""
    value = copy.stores[0].value
    codes = [each for each in build.loads([value]) if holds_codes(each.buffer, value.type)]
    return value if isinstance(value, Load) else max(codes, key=lambda each: each.buffer.size, default=None)


def fill_together(plan: Plan, name: str) -> None:
    copy = plan[name]
    read, taken = _source(copy), {loop.kind for _, loop in plan.path(copy.computed_at)}
    block = {axis: 1 if axis in taken else size for axis, size in block_shape(plan, copy).items()}
    if not read or not moving(copy.loops) or not trips(copy.loops):
        return
    for way in _ways(plan, copy, read, block):
        lane, source = way.loops[-1], _source(way)
        if lane.kind != "vector" or (source and is_wide(source, lane.var)):
            return plan.put(way)
