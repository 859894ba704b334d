"""The first steps of every tuned schedule: each op's algorithm, and which stages need no buffer."""

from codegen.ir import build
from codegen.ir.combiners import Fold
from codegen.ir.expr import Buffer, Const, Expr, Load, Prim
from codegen.ir.stages import Stage, trips
from codegen.ir.types import FLOAT32, INDEX
from codegen.lower import STRATEGIES
from codegen.scheduling import fusing, reductions
from codegen.scheduling.plan import Plan, listed
from codegen.scheduling.recipes.decoding import decoders
from codegen.scheduling.recipes.patterns import (
    FUNCTION_COST,
    IRREGULAR,
    cost,
    has_windows,
    hot,
    moving,
    multiplies_bytes,
    sides,
    stride,
)
from codegen.scheduling.tensorizing import narrowed, offered
from refimpl.errors import Error

MAX_NODES = 160  # in one stage's formulas, which are rewritten whole by each directive
MAX_OPS = 500  # in one stage: moves may cancel, and leave nothing but their notes
MAX_EPILOGUE = 12  # operations that follow a contraction in its kernel, where a tile repeats each
MAX_INTEGER_EPILOGUE = 28  # instructions: enough to correct for zero points, rescale and quantise
MIN_JOINED = 8192  # terms. With fewer, a second pass is served by the first-level cache
BORDER = 1 / 4  # the share of a light map that may be computed again, as for padding, to save a copy
FEW_READS = 2  # of each element by windows. A copy would itself read and write it once
MAX_DIVISIONS = 6  # one within another. Simplifying them takes twice as long with each


def prefer(plan: Plan, strategy: str) -> None:
    """Uses a strategy for every op that has it, where it applies and pays."""
    if strategy not in (known := sorted({name for own in STRATEGIES.values() for name in own})):
        raise Error(f"no op has a strategy {strategy!r}. The strategies are {listed(known, len(known))}.")
    for result, (position, _) in list(plan.lowered.items()):
        node = plan.nodes[position]
        if (found := STRATEGIES[node.op].get(strategy)) and found.applies(node) and found.pays(node):
            fusing.use_strategy(plan, result, strategy)


def choose_strategies(plan: Plan) -> None:
    """For the ops that have not been given one."""
    given = {each.args[0] for each in plan.directives if each.name == "use_strategy"}
    for result, (position, _) in [each for each in plan.lowered.items() if each[0] not in given]:
        node = plan.nodes[position]
        best = next(each for each in plan.machine.ranked(node.op) if each.applies(node))
        if plan.machine.priority(best):
            fusing.use_strategy(plan, result, best.name)


def _divisions(nodes: list[Expr]) -> int:
    """How deep the divisions of indices nest. The nodes come children first."""
    depth: dict[Expr, int] = {}
    for node in nodes:
        own = isinstance(node, Prim) and node.op in ("floordiv", "mod")
        depth[node] = own + max((depth[child] for child in node.children), default=0)
    return max(depth.values(), default=0)


def _fits(producer: Stage, reader: Stage) -> bool:
    inner, outer = build.nodes(producer.formulas), build.nodes(reader.formulas)
    if len(inner) + len(outer) > MAX_NODES or len(producer.notes) + len(reader.notes) > MAX_OPS:
        return False
    return not (added := _divisions(inner)) or added + _divisions(outer) <= MAX_DIVISIONS


def _slides_irregularly(move: Stage, reader: Stage) -> bool:
    """Whether windows would work out a reflected or repeated element's place anew for each of their taps."""
    (buffer,), (source,) = move.outputs, move.reads
    taps = [read for read in reader.reads if reader.reduction and read.buffer == buffer]
    if all(trips(x for x in reader.loops if x.var in read.vars) <= FEW_READS * buffer.size for read in taps):
        return False
    reads = [read for read in fusing.inlined(move, reader).reads if read.buffer == source.buffer]
    return any(stride(read, loop) == IRREGULAR for read in reads for loop in moving(reader.loops))


def _is_packing(stage: Stage) -> bool:
    return any(isinstance(value, Prim) and value.op == "pack" for value in hot(stage))


def _transformed(plan: Plan) -> set[Buffer]:
    """What Winograd's stages hand each other. A map that reads one needs loops that are cut into tiles."""
    results = [result for result, strategy in plan.strategies.items() if strategy.name == "winograd"]
    return {stage.outputs[0] for result in results for stage in plan.lowered[result][1][:-1]}


def _is_elementwise(reader: Stage, buffer: Buffer) -> bool:
    reads = [read for read in reader.reads if read.buffer == buffer]
    is_alike = reader.is_plain_map and reader.outputs[0].shape == buffer.shape
    return is_alike and all(read.indices == reader.stores[0].indices and not read.guard for read in reads)


def _is_worth_inlining(plan: Plan, stage: Stage, readers: list[Stage], codes: Buffer | None) -> bool:
    """A move is, unless a contraction would test or divide its indices over and over. Work is done once.

    But what is decoded from `codes` is never stored, unless windows slide over it.
    """
    (value,), (buffer,) = hot(stage), stage.outputs
    if isinstance(value, Const) or not readers:  # a strategy may read its source instead
        return True
    if codes and (codes.scope == "constant" or not any(has_windows(each, buffer) for each in readers)):
        return True
    if isinstance(value, Load) and len(stage.reads) == 1:
        return not any((value.guard and sides(each)) or _slides_irregularly(stage, each) for each in readers)
    if len(readers) == 1 and _is_packing(readers[0]):  # it reads several elements in a trip, and each once
        return buffer.size > trips(readers[0].loops)
    if any(plan.is_repeated(each.name, stage.name) for each in readers):
        return False
    uses = [reader for reader in readers for read in reader.reads if read.buffer == buffer]
    if len(uses) != 1 or uses[0].routine:
        return False
    is_light = uses[0].is_map and cost([value]) < FUNCTION_COST and not plan.machine.is_gpu
    is_light &= not any(build.loads(read.indices) for read in uses[0].reads)
    return trips(uses[0].loops) <= buffer.size * (1 + BORDER * is_light)


def _bloats_a_tile(epilogue: Stage) -> bool:
    """Whether it is long, or loads each element from a place of its own. A CPU's tile would unroll it all."""
    places = [place for read in epilogue.reads for place in build.loads(read.indices)]
    steps = sum(isinstance(node, Prim) and node.type != INDEX for node in build.nodes(hot(epilogue)))
    return steps > MAX_EPILOGUE or any(x.var in at.vars for x in moving(epilogue.loops)[-1:] for at in places)


def _stays_apart(stage: Stage, epilogue: Stage) -> bool:
    """Whether a CPU does better with a pass of its own. After products of bytes, even a polynomial does."""
    joined = multiplies_bytes(stage) and fusing.with_epilogue(stage, epilogue)
    if joined and cost(each.value for each in joined.stores) > MAX_INTEGER_EPILOGUE:
        return True
    return bool(sides(stage)) and _bloats_a_tile(epilogue)


def _feeds_an_instruction(plan: Plan, stage: Stage, readers: list[Stage]) -> bool:
    """Whether it only widens a factor of products that the machine can take narrow."""
    (value,), types = hot(stage), {x.type for each in offered(plan.machine) for x in (each.a, each.b)}
    source = value.args[0] if isinstance(value, Prim) and value.op == "cast" else None
    if not isinstance(source, Load) or source.type not in types or source.type == FLOAT32:
        return False
    is_plain = not any(read.guard for each in (stage, *readers) for read in each.reads)
    return (
        is_plain
        and bool(narrowed(value, source.type))
        and all(sides(fusing.inlined(stage, x)) for x in readers)
    )


def _join_extremes(plan: Plan) -> None:
    """The least and the greatest of a whole tensor, as quantising takes them, come from one pass."""
    first: dict[Buffer, str] = {}
    for stage in [plan[name] for name in plan.names]:
        is_extreme = stage.reduction and stage.reduction.combiner in (Fold("minimum"), Fold("maximum"))
        if is_extreme and len(stage.reads) == 1 and not moving(stage.loops, "spatial"):
            other = first.setdefault(stage.reads[0].buffer, stage.name)
            if trips(stage.loops) >= MIN_JOINED and reductions.can_join(plan, other, stage.name):
                reductions.join_reductions(plan, other, stage.name)


def fuse_stages(plan: Plan) -> None:
    if not plan.machine.is_gpu:
        _join_extremes(plan)
    decoded, transformed = decoders(plan), _transformed(plan)
    # From the end, so that a tensor whose readers have all become one stage counts as read once.
    for name in reversed(plan.names):
        stage, readers = plan[name], plan.readers(plan[name])
        movable = stage.is_plain_map and stage.outputs[0].scope == "temporary"
        movable &= not any(each.order for each in stage.outputs)  # a strategy has made it for its layout
        if any(read.buffer in transformed for read in stage.reads):
            movable &= all(_is_elementwise(each, stage.outputs[0]) for each in readers)
        fits = movable and all(_fits(stage, each) for each in readers)
        if fits and (
            _is_worth_inlining(plan, stage, readers, decoded.get(name))
            or _feeds_an_instruction(plan, stage, readers)
        ):
            fusing.inline(plan, name)
    for name in plan.names:
        stage, readers = plan[name], plan.readers(plan[name])
        movable = bool(stage.reduction) and stage.outputs[0].scope == "temporary" and len(readers) == 1
        movable = movable and not plan.is_repeated(readers[0].name, name)
        movable = movable and not any(read.buffer in transformed for read in readers[0].reads)
        if movable and not plan.machine.is_gpu and _stays_apart(stage, readers[0]):
            continue
        if movable and _fits(stage, readers[0]) and fusing.with_epilogue(stage, readers[0]):
            fusing.inline(plan, name)
