"""CPU recipes for maps, reductions and windows: which loop is the vector, and which the threads share."""

from codegen.ir import build
from codegen.ir.combiners import Fold
from codegen.ir.expr import Load
from codegen.ir.stages import Loop, trips
from codegen.passes import transposes
from codegen.scheduling import loops as directives
from codegen.scheduling import reductions, storage
from codegen.scheduling.plan import Plan
from codegen.scheduling.recipes.patterns import (
    IRREGULAR,
    arrange,
    cost,
    even_size,
    free_loops,
    fuse_contiguous,
    hot,
    loop_named,
    moving,
    names,
    stride,
    tile,
    work,
)

PARALLEL_WORK = 8000  # cycles; with less, waking the threads costs more than they save
PIECES = 64  # trips to share out, so that any number of threads gets nearly equal parts
CHUNKS = 16  # of a reduction that has too few results to share out. Fixed, so that results are too
MAX_TAPS = 50  # of a window that is unrolled whole


def is_large(plan: Plan, name: str) -> bool:
    return plan[name].computed_at is None and work(plan, plan[name]) >= PARALLEL_WORK


def share_out(plan: Plan, name: str) -> None:
    """Makes the outer loops parallel, as many as give enough pieces and have nothing between them."""
    stage = plan[name]
    hosts = {guest.computed_at.loop for guest in plan.guests(stage) if guest.computed_at}
    band: list[Loop] = []
    for loop in (each for each in stage.loops if each.extent > 1 or each.name in hosts):
        if loop.role != "spatial" or loop.kind != "serial" or trips(band) >= PIECES:
            break
        band.append(loop)
        if loop.name in hosts:
            break
    if moving(band):
        directives.parallel(plan, name, *names(moving(band)))


def schedule(plan: Plan, name: str) -> None:
    large, stage = is_large(plan, name), plan[name]
    if stage.reduction:
        _reduction(plan, name, large)
    elif stage.is_map:
        _map(plan, name)
    if large and all(loop.kind != "parallel" for loop in plan[name].loops):
        share_out(plan, name)


def _by_stride(access: Load, loops: list[Loop]) -> list[Loop]:
    return sorted(loops, key=lambda loop: -(stride(access, loop) or IRREGULAR))


def _map(plan: Plan, name: str) -> None:
    loops = _by_stride(plan[name].writes[0], moving(free_loops(plan, name)))
    if not loops:
        return
    arrange(plan, name, names(loops))
    *outer, inner = fuse_contiguous(plan, name, loops)
    stage = plan[name]
    lanes = directives.native_lanes(plan, stage)
    across = [read for read in stage.reads if 2 < stride(read, inner) < IRREGULAR]
    columns = [
        x for x in outer if x.extent >= transposes.MIN_COLUMNS and any(stride(y, x) == 1 for y in across)
    ]
    if columns:
        lanes = min(lanes, transposes.MAX_LANES)
        column_blocks, column = tile(plan, name, columns[-1], lanes)
        row_blocks, row = tile(plan, name, inner, lanes)
        # Into a cache the stores are cheap, so the reads run along their rows.
        blocks = [*row_blocks, *column_blocks] if stage.computed_at else [*column_blocks, *row_blocks]
        arrange(plan, name, [*blocks, column, row])
        directives.unroll(plan, name, column)
        return directives.vectorize(plan, name, row, lanes=lanes)
    if inner.extent < 4 and cost(hot(stage)) < 4:  # a mask would cost more than the elements
        return directives.unroll(plan, name, *names(x for x in (*outer[-1:], inner) if x.extent < 4))
    vectors = 4 if cost(hot(stage)) < 24 else 2
    whole = inner.extent <= 2 * vectors * lanes
    directives.vectorize(plan, name, inner.name if whole else tile(plan, name, inner, vectors * lanes)[1])


def _reduction(plan: Plan, name: str, large: bool) -> None:
    stage = plan[name]
    reads = build.loads(hot(stage))
    if not reads or trips(stage.loops) == 0:
        return
    if reductions.is_sum_of_products(stage) and hot(stage)[0].type.is_float and plan.machine.has_fma:
        reductions.use_fma(plan, name)
    free = free_loops(plan, name)
    main = max(reads, key=lambda read: trips(loop for loop in free if loop.var in read.vars))
    spatial, reduced = _by_stride(main, moving(free, "spatial")), moving(free, "reduce")
    arrange(plan, name, names(spatial + reduced))
    loops = fuse_contiguous(plan, name, spatial + reduced)
    spatial, reduced = moving(loops, "spatial"), moving(loops, "reduce")
    stage = plan[name]
    main = max(
        build.loads(hot(stage)), key=lambda read: trips(loop for loop in loops if loop.var in read.vars)
    )
    lanes = directives.native_lanes(plan, stage)
    along = min(reversed(reduced), key=lambda loop: stride(main, loop) or IRREGULAR, default=None)
    if along and spatial:
        near, far = stride(main, along) or IRREGULAR, stride(main, spatial[-1]) or IRREGULAR
        in_lanes = near < far and (
            (far > 2 and 2 * along.extent >= lanes) or along.extent > spatial[-1].extent
        )
        along = along if in_lanes or (spatial[-1].extent < 4 and along.extent >= 4 * lanes) else None
    if along:
        _along_rows(plan, name, along, reduced, lanes)
    elif spatial and trips(reduced) <= MAX_TAPS:
        _window(plan, name, spatial, reduced, lanes)
    elif spatial:
        _down_columns(plan, name, spatial[-1], reduced, lanes)
    if large:
        _in_chunks(plan, name)


def _accumulators(plan: Plan, name: str) -> int:
    """How many vectors to accumulate at once: enough to hide the latency of a step."""
    reduction = plan[name].reduction
    return 4 if (reduction and isinstance(reduction.combiner, Fold)) or plan.machine.registers > 16 else 2


def _along_rows(plan: Plan, name: str, along: Loop, reduced: list[Loop], lanes: int) -> None:
    """Each lane sums its own share of one result's terms."""
    vectors = _accumulators(plan, name)
    width = lanes * (
        vectors if trips(reduced) >= 4 * vectors * lanes and along.extent >= vectors * lanes else 1
    )
    inner = along.name if along.extent <= width else f"{along.name}_inner"
    if along.extent <= width:
        reductions.split_reduction(plan, name, along.name)
    else:
        reductions.split_reduction(plan, name, **{along.name: width})
    arrange(plan, name, [inner])
    directives.vectorize(plan, name, inner)


def _down_columns(plan: Plan, name: str, columns: Loop, reduced: list[Loop], lanes: int) -> None:
    """Each lane has a result of its own. Long rows go in wide strips, which memory delivers faster."""
    widest = 32 * lanes if columns.extent >= 64 * lanes else 2 * _accumulators(plan, name) * lanes
    strips, strip = tile(plan, name, columns, even_size(columns.extent, widest, lanes))
    arrange(plan, name, [*strips, *names(reduced), strip])
    directives.vectorize(plan, name, strip)


def _window(plan: Plan, name: str, spatial: list[Loop], taps: list[Loop], lanes: int) -> None:
    """A few terms for each result, all unrolled. Rows whose windows overlap go together, to share loads."""
    *outer, columns = spatial
    stage = plan[name]
    reads = build.loads(hot(stage))
    overlap = outer and any(
        outer[-1].var in at.vars and any(tap.var in at.vars for tap in taps)
        for read in reads
        for at in read.indices
    )
    height = even_size(outer[-1].extent, 4) if overlap and 4 < trips(taps) <= 25 else 1
    bands, band = tile(plan, name, outer[-1], height) if height > 1 else ([], None)
    short = columns.extent <= 8 * lanes and trips(taps) * height * columns.extent <= 40 * lanes
    strips, strip = (
        ([], columns.name) if short else tile(plan, name, columns, lanes * (1 if trips(taps) > 4 else 4))
    )
    inside = [*names(taps), *filter(None, [band])]
    arrange(plan, name, [*bands, *strips, *inside, strip])
    directives.vectorize(plan, name, strip)
    arrange(plan, name, [strip, *inside, f"{strip}_lane"])
    if inside:
        directives.unroll(plan, name, *inside)
    lane = loop_named(plan, name, f"{strip}_lane")
    for read in build.loads(hot(plan[name])):
        reused = read.buffer.size < trips(plan[name].loops) // 4 and not stage.computed_at
        once = sum(each.buffer == read.buffer for each in plan[name].reads) == 1
        if read.buffer.scope == "constant" and reused and once and 1 < stride(read, lane) < IRREGULAR:
            storage.cache_read(plan, name, read.buffer.name)


def _in_chunks(plan: Plan, name: str) -> None:
    """Shares out the terms themselves, if there are too few results."""
    stage = plan[name]
    outer = [loop for loop in stage.loops if loop.role == "spatial" and loop.kind == "serial"]
    first = next(iter(moving(stage.loops, "reduce")), None)
    if plan.guests(stage) or not first or first.kind != "serial" or first.extent < CHUNKS:
        return
    if trips(loop for loop in outer if stage.loops.index(loop) < stage.loops.index(first)) >= 4:
        return
    chunk = tile(plan, name, first, -(-first.extent // CHUNKS))[0][0]
    reductions.split_reduction(plan, name, chunk)
    directives.parallel(plan, name, chunk)
    reductions.accumulate_at(plan, name, chunk)
