"""Which axis of each temporary is contiguous: channels, from one convolution to the next."""

from codegen.ir import index
from codegen.ir.expr import Expr, Load, Prim, Var
from codegen.ir.stages import Loop, Stage, trips
from codegen.scheduling import storage
from codegen.scheduling.loops import native_lanes
from codegen.scheduling.plan import Plan
from codegen.scheduling.recipes.patterns import IRREGULAR, Side, has_windows, moving, operands, sides, stride

TRANSPOSING = 14  # an element, in multiply-adds
LONG_ROW = 4  # vectors of pixels, beside which the tail is small


def _fills_vectors(plan: Plan, stage: Stage, pixels: Side, weights: Side) -> bool:
    """Whether vectors across the filters waste less than it would cost to run them along the pixels."""
    filters, lanes, terms = trips(weights.loops), native_lanes(plan, stage), moving(stage.loops, "reduce")
    channels = trips(loop for loop in terms if loop.var in pixels.read.indices)
    is_wasteful = trips(terms) * (-filters % lanes) > TRANSPOSING * (channels + filters)
    is_long = has_windows(stage, pixels.read.buffer) and trips(pixels.loops[-1:]) >= LONG_ROW * lanes
    return 2 * filters >= lanes and not (is_wasteful and is_long and filters < 2 * lanes)


def _fastest(plan: Plan, stage: Stage) -> Loop | None:
    """The loop that a stage is best vectorized along, if that is a matter of more than its own result."""
    if pair := sides(stage):
        # Constant weights can be packed to suit, so vectors run across filters whatever the input is like.
        weights = [side for side in pair if side.read.buffer.scope == "constant"]
        if len(weights) == 1:
            pixels = pair[1 - pair.index(weights[0])]
            return weights[0].loops[-1] if _fills_vectors(plan, stage, pixels, weights[0]) else None
    main = max(stage.reads, key=lambda each: each.buffer.size, default=None)
    if not main or not main.buffer.order:
        return None
    channel = main.indices[main.buffer.order[-1]]
    steps = [x for x in moving(stage.loops, "spatial") if 0 < stride(main, x) < IRREGULAR]
    return next((x for x in steps if stride(main, x) == 1 or (stage.is_map and x.var in channel.vars)), None)


def _follows(reader: Stage, at: Expr) -> bool:
    """Whether a reader steps evenly along an axis. A map may also deal it out, as a pixel shuffle does."""
    atoms = [atom for atom, _ in index.parts(at)[0]]
    others = [atom for atom in atoms if not isinstance(atom, Var)]
    is_dealt = len(others) < len(atoms) and all(isinstance(x, Prim) and x.op == "mod" for x in others)
    return not others or (reader.is_map and is_dealt)


def _wants_planes(plan: Plan, reader: Stage, read: Load, axis: int) -> bool:
    """Whether it sums over the channels for so few filters that its vectors are better along the pixels."""
    match operands(reader):
        case (pixels, weights) if pixels.read is read and weights.read.buffer.scope == "constant":
            is_summed = any(loop.var in read.indices[axis].vars for loop in moving(reader.loops, "reduce"))
            is_wide = any(
                stride(read, x) == 1 and x.extent >= native_lanes(plan, reader) for x in pixels.loops
            )
            return is_summed and is_wide and not _fills_vectors(plan, reader, pixels, weights)
    return False


def choose_layout(plan: Plan, name: str) -> None:
    stage = plan[name]
    if len(stage.stores) != 1 or stage.outputs[0].scope != "temporary" or stage.outputs[0].order:
        return
    if not (loop := _fastest(plan, stage)):
        return
    (place,), readers = stage.writes, plan.readers(stage)
    axes = [axis for axis, at in enumerate(place.indices) if loop.var in at.vars]
    if len(axes) != 1 or place.buffer.strides[axes[0]] == 1 or any(reader.routine for reader in readers):
        return
    reads = [(reader, read) for reader in readers for read in reader.reads if read.buffer == place.buffer]
    if not all(_follows(reader, read.indices[axes[0]]) for reader, read in reads):
        return
    if not (reads and all(_wants_planes(plan, *each, axes[0]) for each in reads)):
        storage.store_as(
            plan, name, *(axis for axis in range(len(place.indices)) if axis != axes[0]), axes[0]
        )
