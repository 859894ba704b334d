"""The CPU's recipe for packed weights that few rows use, as in a language model's step for one token.

Each weight is read once, so it is decoded in a register and never stored. A lane is a column of the result.
Constants are laid out so that a strip of columns is one run of memory.
"""

from codegen.ir import build
from codegen.ir.stages import trips
from codegen.scheduling import loops as directives
from codegen.scheduling import reductions, storage
from codegen.scheduling.plan import Plan
from codegen.scheduling.recipes import cpu_loops, decoding
from codegen.scheduling.recipes.patterns import (
    IRREGULAR,
    arrange,
    either,
    hot,
    loop_named,
    moving,
    names,
    operands,
    stride,
    tile,
)

DECODING_REGISTERS = 4  # for the shifts, the mask, a broadcast and a step in between
MAX_VECTORS = 4  # of a strip: enough sums to hide the latency of each
MAX_ROWS_ALONG = 4  # that each decode the weights anew, where those can only be read along the sum


def _registers(plan: Plan) -> int:
    return plan.machine.registers - DECODING_REGISTERS


def applies(plan: Plan, name: str) -> bool:
    stage = plan[name]
    side = decoding.weights(stage)
    if (
        not side
        or not side.loops
        or stage.computed_at
        or plan.guests(stage)
        or not moving(stage.loops, "reduce")
    ):
        return False
    return trips(x for x in moving(stage.loops, "spatial") if x.var not in side.read.vars) < _registers(plan)


def schedule(plan: Plan, name: str) -> None:
    decoding.split_groups(plan, name)
    stage, large = plan[name], cpu_loops.is_large(plan, name)
    side = decoding.weights(stage)
    assert side
    assert side.decoded
    rows = [loop for loop in moving(stage.loops, "spatial") if loop.var not in side.decoded.vars]
    columns = side.loops[-1]
    in_place = side.read.buffer.scope != "constant"
    if in_place and trips(rows) <= (1 if stride(side.read, columns) == 1 else MAX_ROWS_ALONG):
        return cpu_loops.schedule(plan, name)
    if hot(stage)[0].type.is_float and plan.machine.has_fma:
        reductions.use_fma(plan, name)
    for other in operands(stage) or ():
        if other.decoded and other.tensor != side.tensor:
            copy = storage.cache_name(plan, name, other.tensor)
            storage.cache_read(plan, name, other.tensor)
            cpu_loops.schedule(plan, copy)
    most = min(_registers(plan) // (trips(rows) + 1), MAX_VECTORS)
    vectors = plan.choose(name, "vectors", [most, *range(1, most + 3)])
    strips, strip = tile(plan, name, columns, vectors * directives.native_lanes(plan, stage))
    sums = names(moving(stage.loops, "reduce"))
    arrange(plan, name, [*strips, *sums, *names(rows), strip])
    directives.vectorize(plan, name, strip)
    arrange(plan, name, [strip, *names(rows), f"{strip}_lane"])
    directives.unroll(plan, name, *names(rows))
    decoding.lay_out(plan, name, build.loads(x.decoded for x in operands(plan[name]) or () if x.decoded))
    if large:
        cpu_loops.share_out(plan, name)
    for copy in decoding.hoist_scales(plan, name, *sums[-2:]) if len(sums) > 1 else ():
        cpu_loops.schedule(plan, copy)
    if strips and not in_place and side.read.buffer.bytes > plan.machine.l1_bytes:
        _fetch_next_strip(plan, name, strips[-1])


def _fetch_next_strip(plan: Plan, name: str, strips: str) -> None:
    """Decoding fills the processor's window, so its own loads reach too short a way ahead."""
    side, loop = decoding.weights(plan[name]), loop_named(plan, name, strips)
    assert side
    is_packed = side.read.buffer.name in plan.packed and 0 < stride(side.read, loop) < IRREGULAR
    if is_packed and either(plan, name, "prefetch", True):
        storage.prefetch(plan, name, side.read.buffer.name, at=strips)
