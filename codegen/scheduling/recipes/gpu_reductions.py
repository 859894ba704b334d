"""GPU recipes for reductions and windows, and for stages that share a row, as in softmax and the norms."""

from dataclasses import dataclass

from codegen.ir import build
from codegen.ir.expr import Load
from codegen.ir.stages import Loop, Stage, trips
from codegen.ir.stmt import WARP
from codegen.scheduling import binding, fusing, reductions, storage
from codegen.scheduling import loops as directives
from codegen.scheduling.machines import GPU
from codegen.scheduling.plan import Plan
from codegen.scheduling.recipes import rows
from codegen.scheduling.recipes.gpu_launches import (
    BLOCK,
    BUSY,
    SMALL_BLOCK,
    bind,
    cut,
    joined,
    power_above,
    thread_per_trip,
    varying,
    widest_lanes,
)
from codegen.scheduling.recipes.patterns import (
    IRREGULAR,
    arrange,
    even_size,
    free_loops,
    fuse_contiguous,
    hot,
    is_product,
    loop_named,
    moving,
    names,
    stride,
)

MAX_TAPS = 64  # of a window that is unrolled whole
FEW_TERMS = 8  # are not worth sharing out
HELD = 32  # elements of a row that a thread keeps in registers
LONG_SHARE = 16  # accesses of a thread, beside which merging its result with the team's costs little
SHARE = 4  # accesses of a thread that are under way together, and so take hardly longer than one
MIN_TEAM = 8  # threads along a row, so that together they use whole sectors
MAX_TEAM = 512  # threads on one row that is held in registers
MAX_COLUMN_BLOCK = 512  # threads in a block whose neighbouring threads take neighbouring rows
MIN_SPLIT_STEPS = 32  # of a team, below which a second kernel costs more than sharing the sum saves
FEW_BLOCKS = 2 * GPU.processors  # with fewer, a processor idles whenever its block waits
FEW_THREADS = BUSY // 8  # leave most of the memory's bandwidth unused
MAX_IMBALANCE = 4  # how much longer than the reduction's row another stage's may be, in one kernel
BAND_TAPS = range(5, 26)  # windows that overlap enough for a band to pay, and whose band fits the registers
BAND_HEIGHTS = (4, 3, 2, 7, 5, 1)  # the first that divides the rows is taken


@dataclass(frozen=True)
class Team:
    """The threads that share one row's terms, and the rows that a block takes."""

    threads: int
    rows: int
    along: bool  # whether a row's terms lie side by side. If not, neighbouring threads take neighbouring rows

    @property
    def axes(self) -> tuple[str, str]:
        """For the rows, and for the terms."""
        return ("threadIdx.y", "threadIdx.x") if self.along else ("threadIdx.x", "threadIdx.y")


def _team(count: int, steps: int, along: bool, most: int = BLOCK, share: int = SHARE) -> Team:
    """For `count` rows of `steps` accesses. A thread makes `share` of them, unless threads would be few."""
    if along:
        each = share if count * steps >= 2 * share * BUSY else SHARE if count * steps >= SHARE * BUSY else 1
        threads = min(max(power_above(-(-steps // each)), min(power_above(steps), MIN_TEAM)), most)
        return Team(threads, min(max(SMALL_BLOCK // threads, 1), power_above(count)), along)
    width = min(power_above(count), WARP)
    threads = min(
        power_above(-(-BUSY // count)), power_above(-(-steps // SHARE)), MAX_COLUMN_BLOCK // width, WARP
    )
    return Team(threads, min(max(SMALL_BLOCK // threads, width), power_above(count)), along)


def _main_read(stage: Stage) -> Load | None:
    found = build.loads(hot(stage))
    return max(found, key=lambda read: trips(x for x in stage.loops if x.var in read.vars), default=None)


def _is_along(stage: Stage) -> bool:
    """Whether a reduction's terms lie closer together than those of neighbouring results."""
    main = _main_read(stage)
    near, far = (
        min([IRREGULAR, *(stride(main, x) or IRREGULAR for x in moving(stage.loops, role) if main)])
        for role in ("reduce", "spatial")
    )
    return near <= far


def _lanes(stage: Stage, loop: Loop) -> int:
    """The widest vector that a loop is made of."""
    lanes = widest_lanes(varying(stage, loop))
    while loop.extent % lanes and (
        trips(stage.loops) > loop.extent or stage.computed_at or loop.extent < lanes
    ):
        lanes //= 2
    return lanes


def _deal(plan: Plan, name: str, loop: Loop, team: Team, lanes: int) -> None:
    """Deals the trips of a loop out to a team in turn, a vector at a time."""
    threads, steps = min(team.threads, power_above(-(-loop.extent // lanes))), loop.name
    if threads * lanes > 1:
        steps, inner = cut(plan, name, loop.name, threads * lanes)
        if loop.role == "reduce":
            reductions.split_reduction(plan, name, inner)
        if lanes > 1:
            directives.vectorize(plan, name, inner, lanes=lanes)
        bind(plan, name, inner, team.axes[1])
    if 1 < loop_named(plan, name, steps).extent <= max(HELD // lanes, SHARE):
        directives.unroll(plan, name, steps)


def _is_window(stage: Stage) -> bool:
    """Whether the terms of a result are few, or else are those of a window that slides."""
    taps, spatial = moving(stage.loops, "reduce"), moving(stage.loops, "spatial")
    indices = [at for read in build.loads(hot(stage)) for at in read.indices]
    slides = any(tap.var in at.vars and x.var in at.vars for at in indices for tap in taps for x in spatial)
    return bool(spatial) and (
        trips(taps) <= FEW_TERMS or (slides and len(taps) > 1 and trips(spatial) >= trips(taps))
    )


def _window(plan: Plan, name: str) -> None:
    """A thread takes a few results from rows whose windows overlap, so that it loads each element once."""
    stage = plan[name]
    spatial, taps = moving(stage.loops, "spatial"), [loop for loop in stage.loops if loop.role == "reduce"]
    band: list[str] = []
    if len(spatial) > 1 and trips(taps) in BAND_TAPS and trips(spatial) >= 2 * BUSY:
        down = spatial[-2]
        indices = [at for read in build.loads(hot(stage)) for at in read.indices if down.var in at.vars]
        height = next(size for size in BAND_HEIGHTS if down.extent % size == 0)
        if height > 1 and any(tap.var in at.vars for at in indices for tap in taps):
            bands, row = cut(plan, name, down.name, height)
            spatial[-2], band = loop_named(plan, name, bands), [row]
    arrange(plan, name, [*names(spatial), *names(taps), *band])
    thread_per_trip(plan, name, joined(plan, name, spatial))
    while trips(taps) > MAX_TAPS:
        taps = taps[1:]
    if unrolled := [*names(moving(taps)), *band]:
        directives.unroll(plan, name, *unrolled)


def reduction(plan: Plan, name: str) -> None:
    if reductions.is_sum_of_products(plan[name]) and hot(plan[name])[0].type.is_float:
        reductions.use_fma(plan, name)
    stage = plan[name]
    if _is_window(stage):
        return _window(plan, name)
    along, spatial = _is_along(stage), moving(stage.loops, "spatial")
    reduced = [loop for loop in stage.loops if loop.role == "reduce"]
    arrange(plan, name, names(spatial + reduced))
    reduced = fuse_contiguous(plan, name, reduced)
    run = (moving(reduced) or reduced)[-1]  # a vector cannot reach over a gap in memory
    lanes = _lanes(plan[name], run) if along else 1
    results, terms = joined(plan, name, spatial) if spatial else None, joined(plan, name, reduced)
    count = trips(spatial)
    across = _lanes(plan[name], results) if results and not along and count >= SMALL_BLOCK else 1
    team = _team(-(-count // across), -(-terms.extent // lanes), along, share=LONG_SHARE)

    # With too few blocks to fill the device, several share each sum. A thread still gets several steps.
    blocks, stride_ = -(-count // (team.rows * across)), team.threads * lanes
    parts = min(BUSY // (blocks * team.rows * team.threads), terms.extent // (SHARE * stride_))
    if parts > 1 and blocks < FEW_BLOCKS and terms.extent > MIN_SPLIT_STEPS * stride_:
        longest = -(-terms.extent // (parts * stride_)) * stride_
        part, inner = cut(plan, name, terms.name, even_size(terms.extent, longest, stride_))
        reductions.split_reduction(plan, name, part)
        arrange(plan, name, [part, *names(filter(None, [results])), inner])
        binding.bind(plan, name, part, "blockIdx.y")
        terms = loop_named(plan, name, inner)
    if results:
        block, row = cut(plan, name, results.name, team.rows * across)
        bind(plan, name, block, "blockIdx.x")
    _deal(plan, name, terms, team, lanes)
    if across > 1:
        arrange(plan, name, [row])
        directives.vectorize(plan, name, row, lanes=across)
    if results:
        bind(plan, name, row, team.axes[0])


def _rows_first(plan: Plan, name: str) -> None:
    """Puts last the loops of a map along which a reduction's result is broadcast."""
    stage = plan[name]
    sources = [x for x in stage.reads if x.buffer.name in plan and plan[x.buffer.name].reduction]
    along = [[loop for loop in moving(stage.loops) if loop.var not in read.vars] for read in sources]
    if stage.is_plain_map and (inner := next(filter(None, along), None)):
        arrange(plan, name, names(inner))


def _row_of(stage: Stage, depth: int) -> list[Loop]:
    """The loops inside the shared ones."""
    outer = moving(stage.loops, "spatial")[:depth]
    return [x for x in stage.loops if x not in outer and (x.extent > 1 or x.role == "reduce")]


def _group(plan: Plan, name: str) -> tuple[int, list[Stage]] | None:
    """How many loops count the rows, and the producers that can work on a row with this stage."""
    host = plan[name]
    spatial = len(moving(host.loops, "spatial"))
    for depth in reversed(range(spatial + 1) if host.is_map else [spatial]):

        def admits(stage: Stage, depth: int = depth) -> bool:
            own = len(moving(stage.loops, "spatial"))
            row = trips(_row_of(stage, depth))
            return (
                trips(stage.loops) > 0
                and not stage.keeps_order
                and (own >= depth if stage.is_map else own == depth and row > 1 and not _slides(stage))
            )

        members = rows.members_of(plan, host, depth, admits)
        longest = max((trips(_row_of(x, depth)) for x in members if x.reduction), default=0)
        widest = max(trips(_row_of(x, depth)) for x in [host, *members])
        if longest and widest <= MAX_IMBALANCE * max(longest, BLOCK):
            return depth, members
    return None


def _slides(stage: Stage) -> bool:
    return len(moving(stage.loops, "reduce")) > 1 and _is_window(stage)


def share_rows(plan: Plan, name: str) -> bool:
    """Makes one kernel of a stage and its producers, if they work row by row. Gives whether they do."""
    if is_product(plan[name]) or not (producers := rows.members_of(plan, plan[name], 0)):
        return False
    before = plan.copy()
    for each in [plan[name], *producers]:
        _rows_first(before, each.name)
    found = _group(before, name)
    if not found:
        return False
    depth, members = found
    count = trips(moving(before[name].loops, "spatial")[:depth])
    longest = max((each for each in members if each.reduction), key=lambda each: trips(each.loops))
    length, along = trips(_row_of(longest, depth)), _is_along(longest)
    lanes = _lanes(longest, _row_of(longest, depth)[-1]) if along else 1
    most = MAX_TEAM if length > HELD * SMALL_BLOCK else BLOCK
    team = _team(count, -(-length // lanes), along, most, share=max(HELD // 2 // lanes, SHARE))
    if length > HELD * team.threads and count * team.threads < FEW_THREADS and length > SHARE * HELD:
        return False  # too few rows to fill the device: each stage does better by itself
    group = [name]
    for member in members:
        too_long = trips(_row_of(member, depth)) > HELD * team.threads
        if too_long and plan[member.name].is_plain_map and member.outputs[0].scope == "temporary":
            fusing.inline(plan, member.name)  # computed again in each pass, as the row cannot be held
        else:
            group.append(member.name)
    for joining in group:
        arrange(plan, joining, names(before[joining].loops))
    _in_one_kernel(plan, group, depth, team, lanes)
    return True


def _in_one_kernel(plan: Plan, group: list[str], depth: int, team: Team, lanes: int) -> None:
    host, *members = group
    for name in reversed(group):
        outer, inner = moving(plan[name].loops, "spatial")[:depth], _row_of(plan[name], depth)
        arrange(plan, name, names(outer + inner))
        whole = joined(plan, name, inner) if inner and name == host else None
        if outer:
            block, row = cut(plan, name, joined(plan, name, outer).name, team.rows)
        elif whole:
            block = row = cut(plan, name, whole.name, whole.extent)[0]
    for name in members:
        fusing.compute_at(plan, name, host, row)
    for name in members:
        if [buffer.scope for buffer in plan[name].outputs] == ["temporary"]:
            storage.store_at(plan, name, row)
        if inner := _row_of(plan[name], 0):  # only now, as placing a stage needs its indices apart
            joined(plan, name, inner)
    bind(plan, host, block, "blockIdx.x")
    bind(plan, host, row, team.axes[0])
    for name in group:
        for loop in moving(free_loops(plan, name)):
            _deal(plan, name, loop, team, lanes if loop.extent % lanes == 0 else 1)
