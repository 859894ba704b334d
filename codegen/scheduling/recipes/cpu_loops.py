"""CPU recipes for maps, reductions and windows: which loop is the vector, and which the threads share."""

from collections import Counter

from codegen.ir import build
from codegen.ir.combiners import Fold
from codegen.ir.control import Repeat
from codegen.ir.expr import Load, Prim
from codegen.ir.lanes import MAX_TILE_LANES, MIN_TILE_COLUMNS
from codegen.ir.stages import Loop, Stage, trips
from codegen.ir.types import Type
from codegen.scheduling import loops as directives
from codegen.scheduling import reductions, storage
from codegen.scheduling.plan import Plan
from codegen.scheduling.recipes.patterns import (
    IRREGULAR,
    NEAR,
    Side,
    arrange,
    cost,
    either,
    even_size,
    free_loops,
    fuse_contiguous,
    hot,
    loop_named,
    moving,
    names,
    operands,
    stride,
    tile,
    work,
)

PARALLEL_WORK = 8000  # cycles; with less, waking the threads costs more than they save
DOUBT = 8  # how many times too high or low that, or the estimate of a stage's work, may be
PIECES = 64  # trips to share out, so that any number of threads gets nearly equal parts
THREADS = 4  # a common count, which stands in for the real one, as the text must not depend on that
MIN_PIECES = 2 * THREADS  # with fewer, a slow thread leaves the others idle for long
AMPLE_PIECES = 6 * THREADS  # with this many, one more for some threads is a small share
CHUNKS = 16  # of a reduction that has too few results to share out. Fixed, so that results are too
CHUNKED_WORK = 6 * PARALLEL_WORK  # with less, two or three results are pieces enough

UNROLL = 4  # independent vectors in one trip, which hide each other's latency. Half if registers are short
UNROLLS = (4, 2, 8, 1)  # that a search may try
BEST_REGISTERS = 8  # allowed for each vector of an argmax: value, position, their rivals and the masks
MIN_TRIPS = 4  # of an unrolled sum, to repay merging its accumulators
MIN_LANES = 4  # a shorter loop would be mostly mask
LIGHT, HEAVY = 4, 24  # instructions: less than a mask takes, and enough to hide a gather or a latency
WIDEST_STRIP = 64  # vectors of running sums, which stay in L1
STREAMS = 4  # rows that are read together, so that their sums are loaded and stored once for all

# Windows, in taps. The limits keep the unrolled text, and the values that it holds at once, small.
MAX_TAPS, MAX_DOWN_TAPS = 50, 16  # of a window that is unrolled whole, or else of one of its columns
FEW_TAPS = 4  # with no more, rows share too few loads to go together
MAX_BAND_TAPS = 25  # with more, rows that go together unroll one column of taps at a time
BAND = 4  # rows that go together, and twice as many if they unroll one column
MAX_ROW_STEPS = 40  # vectors times taps, of a band that is unrolled along its whole length
MIN_WEIGHT_USES = 4  # with more for each, a packed copy of the weights is worth its memory


def shares_evenly(pieces: int) -> bool:
    return pieces >= AMPLE_PIECES or (pieces >= MIN_PIECES and pieces % THREADS == 0)


def is_large(plan: Plan, name: str) -> bool:
    if plan[name].computed_at:
        return False
    share = work(plan, plan[name]) / PARALLEL_WORK
    return either(plan, name, "threads", share >= 1) if 1 / DOUBT < share < DOUBT else share >= 1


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


def _lies_across(read: Load, loop: Loop) -> bool:
    """Whether a loop's trips read far apart, at one stride but perhaps for a reflected border."""
    is_folded = {x.op for x in build.nodes(read.indices) if isinstance(x, Prim)} <= {"minimum", "maximum"}
    is_folded &= bool(read.buffer.order) and not build.loads(read.indices)
    return stride(read, loop) > NEAR and (stride(read, loop) < IRREGULAR or is_folded)


def _map(plan: Plan, name: str) -> None:
    loops = _by_stride(plan[name].writes[0], moving(free_loops(plan, name)))
    if not loops:
        return
    arrange(plan, name, names(loops))
    *outer, inner = fuse_contiguous(plan, name, loops)
    stage = plan[name]
    lanes = directives.native_lanes(plan, stage)
    across = [read for read in stage.reads if _lies_across(read, inner)]
    columns = [x for x in outer if x.extent >= MIN_TILE_COLUMNS and any(stride(y, x) == 1 for y in across)]
    if columns:
        lanes = min(lanes, MAX_TILE_LANES)
        column_blocks, column = tile(plan, name, columns[-1], lanes)
        row_blocks, row = tile(plan, name, inner, lanes)
        # Into a cache the stores are cheap, so the reads run along their rows.
        blocks = [*row_blocks, *column_blocks] if stage.computed_at else [*column_blocks, *row_blocks]
        arrange(plan, name, [*blocks, column, row])
        directives.unroll(plan, name, column)
        return directives.vectorize(plan, name, row, lanes=lanes)
    gathers = any(inner.var in x.vars for read in stage.reads for x in build.loads(read.indices))
    if gathers and cost(hot(stage)) < HEAVY:  # putting the lanes together would cost more than it saves
        return None
    if inner.extent < MIN_LANES and cost(hot(stage)) < LIGHT:
        return directives.unroll(plan, name, *names(x for x in (*outer[-1:], inner) if x.extent < MIN_LANES))
    vectors = plan.choose(name, "vectors", [UNROLL if cost(hot(stage)) < HEAVY else UNROLL // 2, *UNROLLS])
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
    if stage.keeps_order:
        return _down_columns(plan, name, spatial[-1], reduced, lanes) if spatial and reduced else None
    along = min(reversed(reduced), key=lambda loop: stride(main, loop) or IRREGULAR, default=None)
    if along and spatial:
        near, far = stride(main, along) or IRREGULAR, stride(main, spatial[-1]) or IRREGULAR
        in_lanes = near < far and (
            (far > NEAR and 2 * along.extent >= lanes) or along.extent > spatial[-1].extent
        )
        narrow = spatial[-1].extent < MIN_LANES and along.extent >= UNROLL * lanes
        along = (
            along
            if (in_lanes or narrow) and not _wants_columns(plan, name, main, spatial[-1], lanes)
            else None
        )
    if along:
        _along_rows(plan, name, along, reduced, lanes)
    elif spatial and _wants_columns(plan, name, main, spatial[-1], lanes) and reduced:
        _down_columns(plan, name, spatial[-1], reduced, lanes)
    elif spatial and (
        trips(reduced) <= MAX_TAPS or 1 < trips(_down_taps(stage, spatial, reduced)) <= MAX_DOWN_TAPS
    ):
        _window(plan, name, spatial, reduced, lanes)
    elif spatial:
        _down_columns(plan, name, spatial[-1], reduced, lanes)
    if large:
        _in_chunks(plan, name)


def _wants_columns(plan: Plan, name: str, weights: Load, columns: Loop, lanes: int) -> bool:
    """Whether a vector is multiplied by weights that are best packed by columns.

    In a program's loop they come from a cache, so adding up each result's lanes would show. Large ones come
    from memory, and a lone row has too few sums to keep that busy. But a table that is also looked up would
    then be held twice.
    """
    is_matrix = not Type(weights.buffer.dtype).is_narrow and weights in _constants(plan, name)
    is_matrix &= all(loop.var in weights.vars for loop in moving(plan[name].loops))
    repeats = any(isinstance(each, Repeat) for each in plan.within(name))
    if not is_matrix or columns.extent < lanes:
        return False
    others = (read.buffer for other in plan.names if other != name for read in plan[other].reads)
    return repeats or (weights.buffer.bytes > plan.machine.l2_bytes and weights.buffer not in others)


def _accumulators(plan: Plan, name: str) -> int:
    """How many vectors to accumulate at once: enough to hide the latency of a step."""
    reduction = plan[name].reduction
    is_fold = reduction and isinstance(reduction.combiner, Fold)
    likely = UNROLL if is_fold or plan.machine.registers >= UNROLL * BEST_REGISTERS else UNROLL // 2
    return plan.choose(name, "accumulators", [likely, *UNROLLS])


def _along_rows(plan: Plan, name: str, along: Loop, reduced: list[Loop], lanes: int) -> None:
    """Each lane sums its own share of one result's terms."""
    most = _accumulators(plan, name)
    room = min(trips(reduced) // MIN_TRIPS, along.extent) // lanes
    width = lanes * next((each for each in (most, most // 2) if 1 <= each <= room), 1)
    inner = along.name if along.extent <= width else f"{along.name}_inner"
    if along.extent <= width:
        reductions.split_reduction(plan, name, along.name)
    else:
        reductions.split_reduction(plan, name, **{along.name: width})
    arrange(plan, name, [inner])
    directives.vectorize(plan, name, inner)


def _down_columns(plan: Plan, name: str, columns: Loop, reduced: list[Loop], lanes: int) -> None:
    """Each lane has a result of its own. Memory is fastest in wide strips, read a few rows at a time.

    Constant weights are packed, so that a strip which fits the registers is one run of memory.
    """
    held, vectors = 2 * _accumulators(plan, name), -(-columns.extent // lanes)
    terms = trips(reduced) * columns.extent
    constants = [x for x in _constants(plan, name) if columns.var in x.vars]
    weights = [
        x for x in constants if x.buffer.size == terms or _wants_columns(plan, name, x, columns, lanes)
    ]
    for_threads = THREADS * -(-vectors // (THREADS * WIDEST_STRIP))
    count = 1 if vectors <= held else 2 if vectors <= THREADS * held else for_threads
    width = even_size(vectors, held) if weights else -(-vectors // count)
    strips, strip = tile(plan, name, columns, width * lanes)
    steps, rows = tile(plan, name, reduced[-1], STREAMS) if width > held else ([], reduced[-1].name)
    arrange(plan, name, [*strips, *names(reduced[:-1]), *steps, rows, strip])
    for read in weights:
        storage.cache_read(plan, name, read.buffer.name)
    directives.vectorize(plan, name, strip)
    if width > held:
        arrange(plan, name, [strip, rows, f"{strip}_lane"])
        directives.unroll(plan, name, rows)


def _constants(plan: Plan, name: str) -> list[Load]:
    """The reads in a stage's innermost loop that can be packed at build time."""
    stage = plan[name]
    counts = Counter(read.buffer for read in stage.reads)
    fixed = [read for read in build.loads(hot(stage)) if read.buffer.scope == "constant"]
    return [x for x in fixed if counts[x.buffer] == len(build.loads([x])) == 1 and not stage.computed_at]


def _down_taps(stage: Stage, spatial: list[Loop], taps: list[Loop]) -> list[Loop]:
    """The taps along which the windows of neighbouring rows overlap."""
    indices = [at.vars for read in build.loads(hot(stage)) for at in read.indices]
    return [tap for tap in taps for row in spatial[-2:-1] if any({row.var, tap.var} <= at for at in indices)]


def _laid_out(stage: Stage) -> list[Side]:
    return [side for side in operands(stage) or () if side.read.buffer.order]


def _window(plan: Plan, name: str, spatial: list[Loop], taps: list[Loop], lanes: int) -> None:
    """A few terms for each result, unrolled. Rows whose windows overlap go together, to share loads."""
    *outer, columns = spatial
    stage = plan[name]
    down = _down_taps(stage, spatial, taps) if trips(taps) > FEW_TAPS else []
    # Of a large window, one column of taps is unrolled at a time. So it is with vectors across the channels
    # of a convolution, where that loop skips padding by itself, and so saves copies of the text at the edges.
    by_channel = any(x.read.indices[x.read.buffer.order[-1]] is columns.var for x in _laid_out(stage))
    is_large = trips(taps) > MAX_BAND_TAPS or by_channel
    looped = [tap for tap in taps if tap not in down] if down and is_large else []
    if looped:
        reductions.split_reduction(plan, name)
    heights = [even_size(outer[-1].extent, x) for x in (2 * BAND if looped else BAND, *UNROLLS) if down]
    height = plan.choose(name, "rows", heights or [1])
    bands, band = tile(plan, name, outer[-1], height) if height > 1 else ([], None)
    vectors = columns.extent / lanes
    short = vectors <= directives.FEW_VECTORS and trips(taps) * height * vectors <= MAX_ROW_STEPS
    strips, strip = (
        ([], columns.name)
        if short
        else tile(plan, name, columns, lanes * (1 if trips(taps) > FEW_TAPS else UNROLL))
    )
    inside = [*names(tap for tap in taps if tap not in looped), *filter(None, [band])]
    if by_channel and looped and trips(taps) <= MAX_BAND_TAPS:  # so that few pixels wait in registers
        inside.sort(key=lambda each: each != band)
    arrange(plan, name, [*bands, *strips, *names(looped), *inside, strip])
    directives.vectorize(plan, name, strip)
    arrange(plan, name, [strip, *names(looped), *inside, f"{strip}_lane"])
    if inside:
        directives.unroll(plan, name, *inside)
    lane = loop_named(plan, name, f"{strip}_lane")
    for read in _constants(plan, name):
        if (
            read.buffer.size < trips(plan[name].loops) // MIN_WEIGHT_USES
            and 1 < stride(read, lane) < IRREGULAR
        ):
            storage.cache_read(plan, name, read.buffer.name)


def _in_chunks(plan: Plan, name: str) -> None:
    """Shares out the terms themselves, if there are too few results."""
    stage = plan[name]
    outer = [loop for loop in stage.loops if loop.role == "spatial" and loop.kind == "serial"]
    first = next(iter(moving(stage.loops, "reduce")), None)
    if plan.guests(stage) or not first or first.kind != "serial" or first.extent < CHUNKS:
        return
    pieces = trips(loop for loop in outer if stage.loops.index(loop) < stage.loops.index(first))
    by_pixels = any(read.buffer.order for read in stage.reads)  # is how the threads have written it
    if pieces >= THREADS or (pieces > 1 and work(plan, stage) < CHUNKED_WORK and not by_pixels):
        return
    chunk = tile(plan, name, first, -(-first.extent // CHUNKS))[0][0]
    reductions.split_reduction(plan, name, chunk)
    directives.parallel(plan, name, chunk)
    reductions.accumulate_at(plan, name, chunk)
