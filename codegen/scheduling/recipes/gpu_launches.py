"""What the GPU's recipes have in common: the size of the device, and the steps that shape a launch."""

from collections.abc import Sequence

from codegen.ir import build
from codegen.ir.expr import Load
from codegen.ir.stages import Loop, Stage
from codegen.ir.stmt import BLOCK_AXES
from codegen.scheduling import binding
from codegen.scheduling import loops as directives
from codegen.scheduling.machines import GPU
from codegen.scheduling.plan import Plan
from codegen.scheduling.recipes.patterns import free_loops, hot, loop_named, names

BUSY = GPU.busy_threads * GPU.processors  # threads that fill the device
BLOCK = 256  # threads. Several such blocks fit a processor, unless they take very many registers
SMALL_BLOCK = 128  # a warp for each of a processor's schedulers


def power_above(count: int) -> int:
    """The least power of two that is at least the count."""
    return 1 << max(count - 1, 0).bit_length()


def widest_lanes(accesses: Sequence[Load]) -> int:
    """How many elements of each access fit one instruction."""
    return GPU.vector_bytes * 8 // max((each.type.bits for each in accesses), default=32)


def varying(stage: Stage, loop: Loop) -> list[Load]:
    """The accesses in a stage's innermost loop that move with a counter."""
    found = [*build.loads(hot(stage)), *(stage.writes if stage.is_map else ())]
    return [each for each in found if loop.var in each.vars]


def joined(plan: Plan, name: str, loops: Sequence[Loop]) -> Loop:
    """Some neighbouring loops as one."""
    if len(loops) > 1:
        directives.fuse(plan, name, *names(loops))
    return loop_named(plan, name, directives.fused_name(names(loops)))


def cut(plan: Plan, name: str, loop: str, size: int) -> tuple[str, str]:
    directives.split(plan, name, **{loop: size})
    return f"{loop}_outer", f"{loop}_inner"


def bind(plan: Plan, name: str, loop: str, axis: str) -> None:
    if loop_named(plan, name, loop).extent > 1:
        binding.bind(plan, name, loop, axis)


def bind_blocks(plan: Plan, name: str, loops: Sequence[str]) -> str:
    """Gives neighbouring loops an axis of the grid each, or else one for all. Gives the innermost."""
    free = [axis for axis in BLOCK_AXES if all(loop.kind != axis for loop in plan[name].loops)]
    own = [loop_named(plan, name, each) for each in loops]
    long = [loop for loop in reversed(own) if loop.extent > 1]
    if len(long) > len(free) or any(
        x.extent > binding.LIMITS[axis] for x, axis in zip(long, free, strict=False)
    ):
        own = long = [joined(plan, name, own)]
    for loop, axis in zip(long, free, strict=False):
        binding.bind(plan, name, loop.name, axis)
    return own[-1].name


def thread_per_trip(plan: Plan, name: str, loop: Loop) -> None:
    """Smaller blocks spread a small launch over more processors."""
    size = BLOCK if loop.extent >= BLOCK * GPU.processors else SMALL_BLOCK
    if loop.extent <= BLOCK:
        return bind(plan, name, loop.name, "threadIdx.x")
    blocks, threads = cut(plan, name, loop.name, size)
    bind(plan, name, blocks, "blockIdx.x")
    bind(plan, name, threads, "threadIdx.x")


def thread_per_element(plan: Plan, name: str) -> None:
    """What suits any stage: a thread for each trip of its outer spatial loops, or a block of one warp."""
    outer = []
    for loop in free_loops(plan, name):
        if loop.role != "spatial" or loop.kind != "serial":
            break
        outer.append(loop)
    if outer and not plan[name].lanes:
        thread_per_trip(plan, name, joined(plan, name, outer))
    elif outer and outer[0] == plan[name].loops[0]:
        bind(plan, name, joined(plan, name, outer).name, "blockIdx.x")
