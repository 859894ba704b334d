"""The CPU's recipe for matrix products and convolutions: a tile of results held in registers.

In the outer-product form one operand is packed into vectors, and the other is broadcast an element at a
time. In the dot-product form the vectors run along the sum. A rough count of instructions picks the form,
the operand and the tile. Packed weights are always the operand in vectors, decoded a panel at a time.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass

from codegen.ir import build
from codegen.ir.lanes import MIN_TILE_COLUMNS
from codegen.ir.stages import Loop, Stage, trips
from codegen.scheduling import loops as directives
from codegen.scheduling import reductions, storage
from codegen.scheduling.plan import Plan
from codegen.scheduling.recipes import cpu_loops, decoding
from codegen.scheduling.recipes.patterns import (
    IRREGULAR,
    NEAR,
    Side,
    arrange,
    either,
    even_size,
    fuse_contiguous,
    has_windows,
    hot,
    loop_named,
    moving,
    names,
    sides,
    stride,
    tile,
)

# Costs, in vector multiply-adds. They are estimates, which serve only to rank the tiles.
FROM_L2 = 5  # a vector that is not in the first-level cache
FOLD = 14  # adding up one vector's lanes
COPY, TRANSPOSED_COPY = 4, 14  # packing one vector or a lone element, and one vector by way of shuffles
STORE, TRANSPOSED_STORE, LONE_STORE = 2, 10, 3  # of results: a vector, a tile's column, and one element
TAIL_ROWS, TAIL_COLUMNS = 0.01, 0.03  # added shares of the whole: a tail is a second copy of the code
TALL_ROWS, TALL = 8, 0.03  # more rows than this run short of address registers
WAY_BYTES, LINE_BYTES = 4096, 64  # of the first-level cache. Rows that lie a way apart compete for one set
MAX_RIVALS, CROWDED = 6, 0.3  # with more rows than this in a set, they and the panel evict each other
# The rest of a step, in vector loads, and how many of those cost one multiply-add, as they are mostly hidden.
BROADCAST, OUTER_COUNTING, OUTER_LOADS = 3, 4, 12
DOT_COUNTING, DOT_LOADS = 2, 8
DOT_SPARE_REGISTERS = 2  # beside a tile of dot products, for a load and a mask

MAX_ROWS, MAX_VECTORS, MAX_DOTS = 16, 8, 6  # the largest tiles that are tried. Dots are each way
RIVALS, FAR_BEHIND = 10, 1.5  # the tiles that a search may try: how many, and how much dearer by the estimate
FEW_ROWS = 16  # an operand that no more rows use is costed as if it were read in place
FEW_REUSES = 2  # of a panel, which repay neither a copy of it nor blocking
MANY_REUSES = 4  # with this many strips of rows, threads can share those out in place of the panels
UNALIGNED_REUSES = 16  # up to which loads across cache lines cost less than a copy that threads share
MAX_HELD_TILES = 8  # of partial sums that wait in memory while a long sum goes block by block
HIDING_TERMS = 64  # of a sum that takes about as long as a fetch from memory
MAX_UNROLLED_TERMS = 4  # of an innermost sum that is so short that counting it would show

# Shares of a cache. What is reused must leave room for what streams past it.
RESIDENT = 1 / 2
DOT_ROWS_IN_L1 = 16  # a tile of dot products is served from L1 if this many of its rows fit there
UNPACKED = 3 / 4  # of L2: an operand that would otherwise be copied between threads
MAX_PANEL, PANEL_BLOCK = 5 / 8, 1 / 4  # of L2: a panel that is larger than the first goes in blocks
ROW_GROUPS = 1 / 4, 1 / 2, 1 / 8  # of L2: the rows that use each panel of weights before the next is read
GROUP_ROWS = 96  # the fewest of those, that hide the time to fetch a panel


@dataclass(frozen=True)
class RegisterTile:
    cost: float
    wide: int  # the side along which the tile has `vectors`; the other has `rows`
    rows: int
    vectors: int
    dots: bool = False


def _sides(plan: Plan, name: str) -> tuple[Side, Side]:
    pair = sides(plan[name])
    assert pair
    return pair


def _tiles(extent: int, size: int) -> list[tuple[int, int]]:
    """How many tiles there are of each size."""
    return [(count, each) for count, each in ((extent // size, size), (1, extent % size)) if count and each]


def _outer_overhead(rows: int, vectors: int) -> float:
    """What a step's broadcasts, loads and counting add to its cost, as they are not wholly hidden."""
    return (BROADCAST * rows + vectors + OUTER_COUNTING) / OUTER_LOADS


def _dot_overhead(rows: int, vectors: int) -> float:
    """The same, where both operands are loaded as vectors."""
    return (rows + vectors + DOT_COUNTING) / DOT_LOADS


def _is_constant(side: Side) -> bool:
    return side.read.buffer.scope == "constant" and not side.decoded


def _is_scattered(stage: Stage, side: Side) -> bool:
    """Whether each term of an operand lies in a cache line of its own."""
    steps = [stride(side.read, loop) for loop in moving(stage.loops, "reduce")]
    return min(steps, default=0) * side.read.type.bits >= 8 * LINE_BYTES


def _repays_packing(plan: Plan, name: str, side: Side, panels: int) -> bool:
    """Whether the operand that is broadcast had better be copied first, in the order in which it is read."""
    buffer = side.read.buffer
    if buffer.bytes <= plan.machine.l1_bytes or side.decoded or has_windows(plan[name], buffer):
        return False
    return _is_constant(side) or (panels > FEW_REUSES and _is_scattered(plan[name], side))


def _are_weights_inside(plan: Plan, name: str, packed: Side, other: Side) -> bool:
    """Whether they stay in the cache whole. As the inner loop, they let a thread keep to its own pixels."""
    pixels = max(other.read.buffer.bytes, plan[name].outputs[0].bytes)
    return _is_constant(packed) and packed.read.buffer.bytes <= min(plan.machine.l2_bytes * RESIDENT, pixels)


class _Costs:
    def __init__(self, plan: Plan, name: str) -> None:
        self.machine, self.stage, self.pair = plan.machine, plan[name], _sides(plan, name)
        self.plan, self.lanes = plan, directives.native_lanes(plan, self.stage)
        self.reduced = moving(self.stage.loops, "reduce")
        self.terms, self.results = trips(self.reduced), trips(moving(self.stage.loops, "spatial"))

    def copy(self, side: Side, along: Loop) -> float:
        """Of packing an operand so that a loop is contiguous."""
        if side.read.buffer.scope == "constant":
            return 0
        elements = trips(loop for loop in self.stage.loops if loop.var in side.read.vars)
        run = min(along.extent, self.lanes) if stride(side.read, along) <= NEAR else 0
        transposable = any(stride(side.read, loop) == 1 for loop in moving(self.stage.loops))
        return elements * (COPY / run if run else TRANSPOSED_COPY / self.lanes if transposable else COPY)

    def step(self, rows: int, vectors: int, far: int) -> int:
        """Of one term for a tile: its arithmetic, loads, latency or misses, whichever takes longest."""
        return max(rows * vectors, rows + vectors, self.machine.in_flight, far * vectors)

    def outer_products(self, wide: int) -> Iterator[RegisterTile]:
        packed, other = self.pair[wide], self.pair[1 - wide]
        columns, down, place = packed.loops[-1], other.loops[-1], self.stage.writes[0]
        width = -(-columns.extent // self.lanes)
        repeats = self.results // (columns.extent * down.extent)
        in_place = stride(packed.read, columns) == 1 and trips(other.loops) <= FEW_ROWS
        turned = stride(place, columns) > 1 and stride(place, down) == 1
        copies = 0 if in_place else self.copy(packed, columns)
        is_swept = len(other.loops) == 1 and _are_weights_inside(self.plan, self.stage.name, packed, other)
        streams = _is_constant(other) and other.read.buffer.bytes > self.machine.l2_bytes * RESIDENT
        sets = WAY_BYTES // math.gcd(WAY_BYTES, stride(other.read, down) * other.read.type.bits // 8)
        for vectors in range(1, min(width, MAX_VECTORS) + 1):
            most = min((self.machine.registers - vectors - self.machine.spare_registers) // vectors, MAX_ROWS)
            panel_bytes = self.terms * (width if is_swept else vectors) * self.machine.vector_bytes
            far = FROM_L2 * (panel_bytes > self.machine.l1_bytes * RESIDENT)
            is_copied = _repays_packing(self.plan, self.stage.name, other, -(-width // vectors))
            is_blocked = panel_bytes > self.machine.l2_bytes * MAX_PANEL and not is_swept
            for rows in range(1, min(down.extent, most) + 1):
                steps = sum(
                    across
                    * count
                    * (self.step(r, v, far) + _outer_overhead(r, v) + streams * FROM_L2 * r / self.lanes)
                    for count, r in _tiles(down.extent, rows)
                    for across, v in _tiles(width, vectors)
                )
                stores = self.results * (STORE / self.lanes if stride(place, columns) == 1 else LONE_STORE)
                if turned and MIN_TILE_COLUMNS <= rows <= self.lanes:
                    stores = self.results * TRANSPOSED_STORE / rows
                tails = 1 + TAIL_ROWS * (down.extent % rows > 0) + TAIL_COLUMNS * (width % vectors > 0)
                is_crowded = rows > MAX_RIVALS * sets and not is_copied
                steps *= tails + TALL * (rows > TALL_ROWS) + CROWDED * is_crowded
                if is_blocked:  # threads then share only the panels, and wait for the one that has most
                    steps *= -(-width // (vectors * cpu_loops.THREADS)) * vectors * cpu_loops.THREADS / width
                moves = stores + copies + is_copied * self.copy(other, down)
                yield RegisterTile(repeats * steps * self.terms + moves, wide, rows, vectors)

    def dot_products(self) -> Iterator[RegisterTile]:
        reduction = self.stage.reduction
        if not self.reduced or (reduction and reduction.guard):
            return
        copies = sum(
            self.copy(side, self.reduced[-1]) for side in self.pair if not _is_row(side, self.reduced)
        )
        wide = int(trips(self.pair[1].loops) < trips(self.pair[0].loops))  # the smaller, which is reused most
        columns, down = self.pair[wide].loops[-1], self.pair[1 - wide].loops[-1]
        repeats = self.results // (columns.extent * down.extent) * -(-self.terms // self.lanes)
        row_bytes = self.terms * self.machine.vector_bytes // self.lanes
        far = FROM_L2 * (row_bytes * DOT_ROWS_IN_L1 > self.machine.l1_bytes)
        for vectors in range(1, min(columns.extent, MAX_DOTS) + 1):
            most = (self.machine.registers - DOT_SPARE_REGISTERS) // (vectors + 1)
            for rows in range(1, min(down.extent, most, MAX_DOTS) + 1):
                steps = sum(
                    across * count * (self.step(r, v, far) + _dot_overhead(r, v))
                    for count, r in _tiles(down.extent, rows)
                    for across, v in _tiles(columns.extent, vectors)
                )
                yield RegisterTile(
                    repeats * steps + self.results * FOLD + copies, wide, rows, vectors, dots=True
                )

    def ranked(self) -> list[RegisterTile]:
        """The cheapest few, and then the cheapest of each form, if they are not far behind."""
        if weights := decoding.weights(self.stage):
            forms = [[*self.outer_products(self.pair.index(weights))]]
        else:
            forms = [[*self.outer_products(1)], [*self.outer_products(0)], [*self.dot_products()]]
        tiles = sorted((each for form in forms for each in form), key=lambda x: x.cost)
        leaders = [min(form, key=lambda x: x.cost) for form in forms if form]
        return [x for x in (*tiles[:RIVALS], *leaders) if x.cost <= FAR_BEHIND * tiles[0].cost]


def _is_row(side: Side, reduced: list[Loop]) -> bool:
    """Whether an operand's terms lie side by side."""
    return all(stride(side.read, loop) == trips(reduced[at + 1 :]) for at, loop in enumerate(reduced))


def _cache(plan: Plan, name: str, side: int, at: str | None = None) -> None:
    """Copies an operand, unless the stage reads its tensor twice. The copy is scheduled as any map is."""
    reads = [each.tensor for each in _sides(plan, name)]
    if reads[0] != reads[1]:
        storage.cache_read(plan, name, reads[side], **({"at": at} if at else {}))
        if (copy := _sides(plan, name)[side].read.buffer.name) in plan:
            cpu_loops.schedule(plan, copy)


def _grouped(plan: Plan, name: str) -> None:
    """Orders the loops as batch, one side, the other side and the sum, and fuses what it can in each."""
    place = plan[name].writes[0]
    groups = [sorted(side.loops, key=lambda loop: -stride(place, loop)) for side in _sides(plan, name)]
    groups.insert(0, [x for x in moving(plan[name].loops, "spatial") if x not in groups[0] + groups[1]])
    groups.append(moving(plan[name].loops, "reduce"))
    arrange(plan, name, names(loop for group in groups for loop in group))
    for group in groups:
        fuse_contiguous(plan, name, group)


def contraction(plan: Plan, name: str) -> None:
    if trips(plan[name].loops) == 0:
        return
    large = cpu_loops.is_large(plan, name)
    if hot(plan[name])[0].type.is_float and plan.machine.has_fma:
        reductions.use_fma(plan, name)
    else:
        reductions.split_reduction(plan, name)
    decoding.split_groups(plan, name)
    weights = decoding.weights(plan[name])
    for at, side in enumerate(_sides(plan, name)):
        irregular = any(stride(side.read, loop) == IRREGULAR for loop in moving(plan[name].loops))
        if side != weights and (irregular or side.decoded):
            _cache(plan, name, at)
    _grouped(plan, name)
    form = plan.choose(name, "tile", _Costs(plan, name).ranked())
    (_dot_products if form.dots else _outer_products)(plan, name, form, large)
    if large:
        cpu_loops.share_out(plan, name)


def _dot_products(plan: Plan, name: str, form: RegisterTile, large: bool) -> None:
    for at, side in enumerate(_sides(plan, name)):
        if not _is_row(side, moving(plan[name].loops, "reduce")):
            _cache(plan, name, at)
    _grouped(plan, name)
    pair, lanes = _sides(plan, name), directives.native_lanes(plan, plan[name])
    (*wide, columns), (*tall, down) = pair[form.wide].loops, pair[1 - form.wide].loops
    *sums, along = moving(plan[name].loops, "reduce")
    machine, row_bytes = plan.machine, trips([*sums, along]) * plan.machine.vector_bytes // lanes
    row_blocks, rows = tile(plan, name, down, form.rows)
    column_blocks, column = tile(plan, name, columns, form.vectors)
    steps, lane = tile(plan, name, along, lanes)
    reductions.split_reduction(plan, name, lane)
    # The reused operand goes in groups that stay in L2, while a block of the other's rows stays in L1.
    groups, tiles = _blocked(
        plan,
        name,
        [*names(wide), *column_blocks],
        int(machine.l2_bytes * RESIDENT) // (form.vectors * row_bytes),
    )
    blocks, steps = list[str](), [*names(sums), *steps]
    if tiles and trips(loop_named(plan, name, each) for each in tiles) <= MAX_HELD_TILES:
        blocks, steps = _blocked(
            plan, name, steps, int(machine.l1_bytes * RESIDENT) // (form.rows * machine.vector_bytes)
        )
    arrange(plan, name, [*groups, *names(tall), *row_blocks, *blocks, *tiles, *steps, column, rows, lane])
    directives.unroll(plan, name, column, rows)
    directives.vectorize(plan, name, lane)
    if blocks:
        reductions.accumulate_at(plan, name, tiles[-1])
    if row_blocks and steps and pair[1 - form.wide].read.buffer.bytes > machine.l2_bytes:
        _fetch_ahead(plan, name, 1 - form.wide, row_blocks[-1])


def _fetch_ahead(plan: Plan, name: str, side: int, at: str) -> None:
    read, ahead = _sides(plan, name)[side].read, loop_named(plan, name, at)
    inner = plan[name].loops[plan[name].loops.index(ahead) + 1 :]
    if 0 < stride(read, ahead) < IRREGULAR and any(loop.kind == "serial" for loop in moving(inner)):
        storage.prefetch(plan, name, read.buffer.name, at=at)


def _blocked(plan: Plan, name: str, nest: list[str], room: int) -> tuple[list[str], list[str]]:
    """Some loops as outer and inner ones, such that the inner have at most `room` trips."""
    loops = [loop_named(plan, name, each) for each in nest]
    for at in reversed(range(len(loops))):
        if trips(loops[at:]) > room:
            size = even_size(loops[at].extent, max(room // trips(loops[at + 1 :]), 1))
            if size == 1:
                return names(loops[: at + 1]), names(loops[at + 1 :])
            blocks, block = tile(plan, name, loops[at], size)
            return [*names(loops[:at]), *blocks], [block, *names(loops[at + 1 :])]
    return [], names(loops)


def _row_groups(
    plan: Plan, name: str, side: Side, strips: list[str], rows: int
) -> tuple[list[str], list[str]]:
    """Groups of strips that stay in L2 while all the weights go by, if the whole operand would not."""
    count, held = trips(loop_named(plan, name, each) for each in strips), side.read.buffer.bytes
    if held <= plan.machine.l2_bytes * RESIDENT:
        return [], strips
    rooms = [max(int(count * plan.machine.l2_bytes * x / held), GROUP_ROWS // rows) for x in ROW_GROUPS]
    return _blocked(plan, name, strips, plan.choose(name, "group of rows", [*rooms, count]))


def _outer_products(plan: Plan, name: str, form: RegisterTile, large: bool) -> None:
    machine, lanes = plan.machine, directives.native_lanes(plan, plan[name])
    packed, other = (_sides(plan, name)[at] for at in (form.wide, 1 - form.wide))
    (*wide, columns), (*tall, down) = packed.loops, other.loops
    batch = [loop for loop in moving(plan[name].loops, "spatial") if loop not in packed.loops + other.loops]
    reduced = sorted(moving(plan[name].loops, "reduce"), key=lambda loop: -stride(other.read, loop))
    if (reduction := plan[name].reduction) and reduction.guard:  # so that a test spans many terms
        reduced.sort(key=lambda loop: not any(loop.var in test.vars for test in reduction.guard))
    fixed, terms = _is_constant(packed), trips(reduced)
    panel_bytes = terms * form.vectors * machine.vector_bytes
    reuses = trips(tall) * -(-down.extent // form.rows)
    column_blocks, column = tile(plan, name, columns, form.vectors * lanes)
    row_blocks, rows = tile(plan, name, down, form.rows)
    panels, strips = [*names(wide), *column_blocks], [*names(tall), *row_blocks]
    around = [*names(batch), *panels]
    count = trips(loop_named(plan, name, each) for each in around)
    uneven = large and not cpu_loops.shares_evenly(count)
    # A copy that one thread makes is slow to reach another, so an operand that fits L2 is better left alone.
    footprint = packed.read.buffer.bytes // trips(x for x in batch if x.var in packed.read.vars)
    # But not if its rows start anywhere, as then most of its vectors come from two cache lines.
    is_aligned = has_windows(plan[name], packed.read.buffer) or all(
        stride(packed.read, loop) % lanes == 0 for loop in reduced
    )
    is_left = uneven and (is_aligned or reuses <= UNALIGNED_REUSES)
    cached = footprint <= (machine.l2_bytes * UNPACKED if is_left else machine.l1_bytes * RESIDENT)
    in_place = not (fixed or packed.decoded) and stride(packed.read, columns) == 1
    in_place = in_place and either(plan, name, "in place", reuses <= FEW_REUSES or cached)
    blocks, sums = list[str](), names(reduced)
    rooms = [int(machine.l2_bytes * PANEL_BLOCK), int(machine.l1_bytes * RESIDENT)]
    rooms = [room for room in rooms if room < panel_bytes and (reuses > FEW_REUSES or packed.decoded)]
    whole = [0] * (not rooms or panel_bytes <= machine.l2_bytes * MAX_PANEL * (not packed.decoded))
    if room := plan.choose(name, "block of terms", [*whole, *rooms, 0]):
        blocks, sums = _blocked(plan, name, sums, terms * room // panel_bytes)
    small = _are_weights_inside(plan, name, packed, other)
    is_copied = _repays_packing(plan, name, other, trips(loop_named(plan, name, each) for each in panels))
    outer = [*panels, *blocks, *strips]
    is_inside = fixed and strips and panels and not blocks and either(plan, name, "weights inside", small)
    if is_inside:
        outer = [*strips[: max(len(strips) - 1, 1)], *panels, *strips[1:][-1:]]
    elif in_place and uneven and cached and reuses >= MANY_REUSES and not blocks:
        outer = [*strips, *panels]
    elif fixed and panels and strips and not is_copied:
        groups, strips = _row_groups(plan, name, other, strips, form.rows)
        outer = [*groups, *panels, *blocks, *strips]
    arrange(plan, name, [*names(batch), *outer, *sums, rows, column])
    directives.vectorize(plan, name, column)
    directives.unroll(plan, name, rows)
    # Unrolling a window's taps would have the C compiler keep their overlap, in registers that it lacks.
    last = loop_named(plan, name, sums[-1]) if sums else None
    if last and last.extent <= MAX_UNROLLED_TERMS and last.var in other.read.indices:
        directives.unroll(plan, name, sums[-1])

    if is_copied:
        _cache(plan, name, 1 - form.wide)
    if packed.decoded:
        decoding.lay_out(plan, name, build.loads(filter(None, [_sides(plan, name)[form.wide].decoded])))
    if fixed or (uneven and not blocks and not in_place and not packed.decoded):
        _cache(plan, name, form.wide)  # once for all threads, which then share out the rows too
    elif not in_place:
        _cache(plan, name, form.wide, (around + blocks)[-1] if around + blocks else None)
    if blocks and strips:
        reductions.accumulate_at(plan, name, strips[-1])
    if fixed and column_blocks and sums and either(plan, name, "prefetch", not small):
        _fetch_ahead(plan, name, form.wide, (panels + blocks)[-1])
    if outer and column_blocks and not blocks and terms >= HIDING_TERMS:
        _fetch_tiles(plan, name, outer[-1])


def _fetch_tiles(plan: Plan, name: str, at: str) -> None:
    """A tile's rows lie far apart in a large result, where the processor's own prefetcher misses them."""
    stage = plan[name]
    operands = build.loads(stage.terms)
    uses = [x for x in (*stage.reads, *stage.writes) if x not in operands]
    far = [
        x.buffer.name for x in uses if x.buffer.bytes > plan.machine.l2_bytes and len(build.loads([x])) == 1
    ]
    if far and either(plan, name, "prefetch tiles", True):
        for tensor in dict.fromkeys(far):
            storage.prefetch(plan, name, tensor, at=at)
