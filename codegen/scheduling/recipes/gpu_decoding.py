"""The GPU's recipe for a vector times constant packed weights, as in a language model's step for one token.

A warp has 32 columns, and the warps of a block share out the groups of the sum. The weights are laid out so
that each thread loads 16 bytes of its own column, beside its neighbour's. All of a warp read the same
elements of the vector.
"""

import math

from codegen.ir import build
from codegen.ir.stages import trips
from codegen.ir.stmt import WARP
from codegen.scheduling import loops as directives
from codegen.scheduling import reductions
from codegen.scheduling.machines import GPU
from codegen.scheduling.plan import Plan
from codegen.scheduling.recipes import decoding
from codegen.scheduling.recipes.gpu_launches import bind, cut, joined, power_above
from codegen.scheduling.recipes.patterns import IRREGULAR, arrange, hot, moving, names, stride

MAX_LANES = 32  # weights in one load, each of which has a register
MAX_RUN = 128  # terms that a thread takes at a time, unrolled
MAX_WARPS = 16
MIN_LANES = 4  # with fewer, the general recipe does as well


def _run(plan: Plan, name: str) -> int:
    """The terms that a thread takes at a time. They lie in one group."""
    side, (terms,) = decoding.weights(plan[name]), moving(plan[name].loops, "reduce")
    assert side
    group = decoding.group_size(side, terms)
    return math.gcd(group if group > 1 else terms.extent, MAX_RUN if group > 1 else MAX_LANES)


def applies(plan: Plan, name: str) -> bool:
    stage = plan[name]
    side, spatial = decoding.weights(stage), moving(stage.loops, "spatial")
    if not side or side.read.buffer.scope != "constant" or len(moving(stage.loops, "reduce")) != 1:
        return False
    return side.loops == spatial and trips(spatial) >= WARP and _run(plan, name) >= MIN_LANES


def lay_out_scales(plan: Plan, name: str) -> None:
    """For a product in tiles: puts the scales of neighbouring columns side by side, if they are not."""
    side, reduced = decoding.weights(plan[name]), moving(plan[name].loops, "reduce")
    if not (side and side.decoded and side.loops and len(reduced) == 1):
        return
    group, columns = decoding.group_size(side, reduced[0]), side.loops[-1]
    scales = [x for x in build.loads([side.decoded]) if x is not side.read and x.buffer.scope == "constant"]
    if group > 1 and any(1 < stride(each, columns) < IRREGULAR for each in scales):
        arrange(plan, name, [*cut(plan, name, reduced[0].name, group), *names(side.loops)])
        apart = {each.buffer for each in scales}
        decoding.lay_out(plan, name, [each for each in plan[name].reads if each.buffer in apart])


def schedule(plan: Plan, name: str) -> None:
    stage, run = plan[name], _run(plan, name)
    side, (terms,) = decoding.weights(stage), moving(stage.loops, "reduce")
    assert side
    if hot(stage)[0].type.is_float:
        reductions.use_fma(plan, name)
    arrange(plan, name, [*names(side.loops), terms.name])
    block, column = cut(plan, name, joined(plan, name, side.loops).name, WARP)
    groups, inside = cut(plan, name, terms.name, run)
    steps, warp = cut(plan, name, groups, min(power_above(-(-terms.extent // run)), MAX_WARPS))
    lanes = min(run, MAX_LANES, GPU.vector_bytes * 8 // side.read.type.stored_bits)
    loads, load = cut(plan, name, inside, lanes)
    reductions.split_reduction(plan, name, warp, load)
    arrange(plan, name, [block, steps, warp, loads, column, load])
    laid = decoding.weights(plan[name])
    assert laid
    assert laid.decoded
    decoding.lay_out(plan, name, build.loads([laid.decoded]))
    arrange(plan, name, [column, loads, load])
    directives.vectorize(plan, name, load, lanes=lanes)
    bind(plan, name, block, "blockIdx.x")
    bind(plan, name, warp, "threadIdx.y")
    bind(plan, name, column, "threadIdx.x")
    if run > lanes:
        directives.unroll(plan, name, loads)
    decoding.hoist_scales(plan, name, column, f"{load}_lane")
