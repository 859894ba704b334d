"""Which axis of each temporary is contiguous: channels, from one convolution to the next."""

from codegen.ir import index
from codegen.ir.expr import Var
from codegen.ir.stages import Loop, Stage, trips
from codegen.scheduling import storage
from codegen.scheduling.loops import native_lanes
from codegen.scheduling.plan import Plan
from codegen.scheduling.recipes.patterns import moving, sides, stride


def _fastest(plan: Plan, stage: Stage) -> Loop | None:
    """The loop that a stage is best vectorized along, if that is a matter of more than its own result."""
    if pair := sides(stage):
        # Constant weights can be packed to suit, so vectors run across filters whatever the input is like.
        weights = [side for side in pair if side.read.buffer.scope == "constant"]
        # That pays if they fill half a vector.
        if len(weights) == 1 and 2 * trips(weights[0].loops) >= native_lanes(plan, stage):
            return weights[0].loops[-1]
    main = max(stage.reads, key=lambda each: each.buffer.size, default=None)
    if main and main.buffer.order:
        return next((loop for loop in moving(stage.loops, "spatial") if stride(main, loop) == 1), None)
    return None


def choose_layout(plan: Plan, name: str) -> None:
    stage = plan[name]
    if len(stage.stores) != 1 or stage.outputs[0].scope != "temporary" or stage.outputs[0].order:
        return
    if not (loop := _fastest(plan, stage)):
        return
    (place,), readers = stage.writes, plan.readers(stage)
    reads = [read for reader in readers for read in reader.reads if read.buffer == place.buffer]
    atoms = [atom for read in reads for at in read.indices for atom, _ in index.parts(at)[0]]
    axes = [axis for axis, at in enumerate(place.indices) if loop.var in at.vars]
    if any(reader.routine for reader in readers) or not all(isinstance(atom, Var) for atom in atoms):
        return
    if len(axes) == 1 and place.buffer.strides[axes[0]] > 1:
        storage.store_as(
            plan, name, *(axis for axis in range(len(place.indices)) if axis != axes[0]), axes[0]
        )
