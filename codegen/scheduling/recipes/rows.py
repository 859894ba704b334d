"""Stages that work row by row, as in softmax and the norms, share their outer loops and stay in cache."""

from collections.abc import Callable

from codegen.ir import build
from codegen.ir.stages import Stage, trips
from codegen.scheduling import fusing, storage
from codegen.scheduling.plan import Plan
from codegen.scheduling.recipes.patterns import has_windows, hot, is_product, moving, operands, stride

MAX_STAGES = 12  # in one kernel, which bounds its text and the search for its members
MIN_TRIPS = 32  # that are left for the threads to share, when a trip takes several rows


def _common_depth(producer: Stage, reader: Stage) -> int:
    """How many outer loops of a reader each take just one trip of the producer's matching loop."""
    pairs = [(put, read) for put in producer.writes for read in reader.reads if read.buffer == put.buffer]
    depth = 0
    for own, other in zip(moving(producer.loops, "spatial"), moving(reader.loops, "spatial"), strict=False):
        matched = all(
            own.var in put.indices and read.indices[put.indices.index(own.var)] is other.var
            for put, read in pairs
        )
        if own.extent != other.extent or not matched:
            break
        depth += 1
    return depth


def _is_convolution(stage: Stage) -> bool:
    """A depthwise one needs its own loops, in which windows share loads and the weights are packed."""
    return any(has_windows(stage, side.read.buffer) for side in operands(stage) or ())


def _producers(plan: Plan, stages: list[Stage]) -> list[Stage]:
    """Those that the stages read and that are free to move, the latest first."""
    read = {each.buffer.name for stage in stages for each in stage.reads if each.buffer.scope != "input"}
    found = [plan[name] for name in sorted(read - {stage.name for stage in stages}) if name in plan]
    found = [each for each in found if plan.is_adjacent(each.name, stages[0].name)]
    free = [each for each in found if not (is_product(each) or each.routine or each.computed_at)]
    free = [x for x in free if not _is_convolution(x) and all(loop.kind == "serial" for loop in x.loops)]
    return sorted(free, key=lambda each: plan.rank(each.name), reverse=True)


def members_of(
    plan: Plan, host: Stage, depth: int, admits: Callable[[Stage], bool] = lambda _: True
) -> list[Stage]:
    """The producers that can share that many of a stage's outer loops, the latest first."""
    group = [host]

    def may_join(stage: Stage) -> bool:
        readers, inside = plan.readers(stage), {each.name for each in group}
        return admits(stage) and all(
            each.name in inside and _common_depth(stage, each) >= depth for each in readers
        )

    while len(group) < MAX_STAGES and (joining := next(filter(may_join, _producers(plan, group)), None)):
        group.append(joining)
    return group[1:]


def _row_depth(stage: Stage) -> int:
    """How many outer loops a stage can share and keep its vectors, which may run across its results."""
    spatial, reduced = moving(stage.loops, "spatial"), moving(stage.loops, "reduce")
    main = max(build.loads(hot(stage)), key=lambda read: read.buffer.size, default=None)
    if not main or not reduced or any(stride(main, loop) == 1 for loop in reduced):
        return len(spatial)
    return next((at for at, loop in enumerate(spatial) if stride(main, loop) == 1), len(spatial))


def share_rows(plan: Plan, name: str, min_rows: int, min_row: int, cache_bytes: int) -> None:
    """Computes a stage's producers inside its outer loops, if there are enough rows and they are long enough.

    A trip takes as many rows as fit `cache_bytes`.
    """
    host = plan[name]
    if host.computed_at or is_product(host):
        return
    outer = moving(host.loops, "spatial")
    depths = [depth for each in _producers(plan, [host]) if (depth := _common_depth(each, host))]
    depth = min([*depths, len(outer) - host.is_map, _row_depth(host)]) if depths else 0
    members = members_of(plan, host, depth, lambda each: _row_depth(each) >= depth) if depth else []
    if not members or all(each.is_map for each in [host, *members]):
        return
    rows, held = trips(outer[:depth]), sum(each.outputs[0].bytes for each in members)
    if rows < min_rows or max(trips(each.loops) for each in [host, *members]) < min_row * rows:
        return
    while depth > 1 and (fewer := trips(outer[: depth - 1])) >= MIN_TRIPS and held <= fewer * cache_bytes:
        depth -= 1
    for member in members:
        fusing.compute_at(plan, member.name, name, outer[depth - 1].name)
    for member in members:
        if [buffer.scope for buffer in member.outputs] == ["temporary"]:
            storage.store_at(plan, member.name, outer[depth - 1].name)
