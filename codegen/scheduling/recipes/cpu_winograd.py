"""The CPU's recipe for Winograd's transforms: a tile at a time, with vectors along the channels.

The stages for a tile's axes share its loops, so that what passes between them stays in the first-level cache.
The products between the transforms are left to the recipe for products.
"""

import math
from collections.abc import Sequence

from codegen.ir.stages import Loop
from codegen.lower.winograd import tile_size
from codegen.scheduling import fusing, storage
from codegen.scheduling import loops as directives
from codegen.scheduling.plan import Plan
from codegen.scheduling.recipes import cpu_loops
from codegen.scheduling.recipes.patterns import arrange, even_size, loop_named, names, tile

CHANNELS = 64  # of a tile that are transformed together


def _by_tile(
    plan: Plan, name: str, tiles: list[str], points: list[str], axis: int, channels: Loop, lanes: int
) -> list[str]:
    """Unrolls the axis that a stage transforms, around a vector of channels. Gives the loops over tiles."""
    blocks, block = tile(plan, name, channels, even_size(channels.extent, CHANNELS, lanes))
    others, own = points[:axis] + points[axis + 1 :], points[axis]
    vectors, vector = tile(plan, name, loop_named(plan, name, block), lanes)
    arrange(plan, name, [*tiles, *blocks, *others, *vectors, own, vector])
    directives.vectorize(plan, name, vector, lanes=lanes)
    directives.unroll(plan, name, own)
    return [*tiles, *blocks]


def _transform(plan: Plan, name: str, axis: int, lanes: int) -> list[str]:
    """Of a stage whose loops are the batch, the tiles, the points and the channels."""
    *outer, channels = plan[name].loops
    first = (len(outer) + 1) // 2
    return _by_tile(plan, name, names(outer[:first]), names(outer[first:]), axis, channels, lanes)


def _results(plan: Plan, name: str, size: int, lanes: int) -> list[str]:
    """Of the last stage, whose loops are the convolution's. It may have taken in the maps that follow."""
    batch, filters, *space = plan[name].loops
    parts = [tile(plan, name, loop, size) for loop in space]
    tiles, points = [batch.name, *(x for outer, _ in parts for x in outer)], [inner for _, inner in parts]
    return _by_tile(plan, name, tiles, points, len(points) - 1, filters, lanes)


def _share(plan: Plan, host: str, tiles: list[str], guests: Sequence[str], large: bool) -> None:
    for loop in [each for each in tiles if loop_named(plan, host, each).extent > 1][-1:]:
        for guest in reversed(guests):
            fusing.compute_at(plan, guest, host, loop)
        for guest in guests:
            storage.store_at(plan, guest, loop)
    if large:
        cpu_loops.share_out(plan, host)


def schedule(plan: Plan) -> set[str]:
    """Schedules the transforms of inputs and of results. Gives their names."""
    done: set[str] = set()
    endings: dict[str, list[tuple[int, int, list[str]]]] = {}  # two convolutions may end in one sum
    for result, (position, stages) in plan.lowered.items():
        if plan.strategies[result].name != "winograd" or any(x.name not in plan for x in stages[:-1]):
            continue
        rank = len(stages[-1].loops) - 2
        own = [each.name for each in stages[-2 * rank - 1 : -1]]
        inputs, products, outputs = own[:rank], own[rank], own[rank + 1 :]
        lanes, large = directives.native_lanes(plan, plan[products]), cpu_loops.is_large(plan, products)
        tiles = [_transform(plan, name, axis, lanes) for axis, name in enumerate(inputs)][-1]
        _share(plan, inputs[-1], tiles, inputs[:-1], large)
        for axis, name in enumerate(outputs):
            _transform(plan, name, axis, lanes)
        (last,) = plan.readers(plan[own[-1]])
        endings.setdefault(last.name, []).append((tile_size(plan.nodes[position]), lanes, outputs))
        done.update(inputs, outputs, [last.name])
    for name, parts in endings.items():
        size, lanes = math.lcm(*(size for size, _, _ in parts)), parts[0][1]
        guests = [x for *shape, outputs in parts if shape == [size, lanes] for x in outputs]
        guests, large = [x for x in guests if plan.is_adjacent(x, name)], cpu_loops.is_large(plan, name)
        _share(plan, name, _results(plan, name, size, lanes), guests, large)
    return done
