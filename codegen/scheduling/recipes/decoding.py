"""What the recipes of every machine do for weights that stay packed, and are decoded as they are used.

Their *codes* are the narrow elements. The scales and zero points are the same for a *group* of them.
"""

import math
from collections import Counter
from collections.abc import Iterator, Sequence

from codegen.ir import build, index
from codegen.ir.expr import Buffer, Expr, Load, Named, Prim, Var
from codegen.ir.stages import Loop, Stage
from codegen.ir.types import INDEX, Type
from codegen.scheduling import storage
from codegen.scheduling.plan import Plan
from codegen.scheduling.recipes.patterns import Side, holds_codes, hot, loop_named, moving, operands, tile

_STEPS = ("cast", "add", "subtract", "multiply", "divide", "negative", "bits", "as_float", "wrap_index")


def _is_step(stage: Stage) -> bool:
    """Whether it may be a part of a decoding: it moves, widens, shifts or scales."""
    if not stage.is_plain_map or stage.outputs[0].scope != "temporary" or any(x.guard for x in stage.reads):
        return False
    (value,) = hot(stage)
    steps = [node.op for node in build.nodes([value]) if isinstance(node, Prim) and node.type != INDEX]
    return (isinstance(value, Load) or not value.type.is_narrow) and all(op in _STEPS for op in steps)


def decoders(plan: Plan) -> dict[str, Buffer]:
    """The stages whose results are larger than the codes and scales that they come from, with those codes.

    The steps that lead to such a stage count too.
    """
    sources: dict[Buffer, dict[Buffer, None]] = {}
    for stage in filter(_is_step, map(plan.__getitem__, plan.names)):
        own = (sources.get(read.buffer, [read.buffer]) for read in stage.reads)
        sources[stage.outputs[0]] = dict.fromkeys(buffer for each in own for buffer in each)
    found: dict[str, Buffer] = {}
    for result, own_sources in reversed(sources.items()):
        type = Type(result.dtype)
        codes = max(own_sources, key=lambda each: (each.size, holds_codes(each, type)), default=result)
        if holds_codes(codes, type) and sum(each.bytes for each in own_sources) < result.bytes:
            found.setdefault(result.name, codes)
        if result.name in found:
            found |= {
                x.buffer.name: found[result.name] for x in plan[result.name].reads if x.buffer in sources
            }
    return found


def weights(stage: Stage) -> Side | None:
    """The decoded operand of a sum of products. Of two, it is the constant one, or else the larger."""
    found = [side for side in reversed(operands(stage) or ()) if side.decoded]
    return max(found, key=lambda x: (x.read.buffer.scope == "constant", x.read.buffer.size), default=None)


def group_size(side: Side, loop: Loop) -> int:
    """How many trips of a loop share their scales, or 1 if the loop has no groups."""
    reads = build.loads([side.decoded or side.read])
    nodes = build.nodes(index.flat(read.buffer, read.indices) for read in reads)
    divisions = [x for x in nodes if isinstance(x, Prim) and x.op == "floordiv" and x.args[0] is loop.var]
    return math.gcd(*(each.args[1].span[0] for each in divisions)) or 1


def split_groups(plan: Plan, name: str) -> None:
    """Gives the groups loops of their own, so that no scale's index needs a division."""
    for loop in moving(plan[name].loops):
        if (side := weights(plan[name])) and (size := group_size(side, loop)) > 1:
            tile(plan, name, loop, size)


def lay_out(plan: Plan, name: str, reads: Sequence[Load]) -> None:
    """Stores those of the reads that are of constants in the order of the loops. Codes stay packed."""
    counts = Counter(read.buffer for read in plan[name].reads)
    for read in reads:
        if (
            read.buffer.scope == "constant"
            and len(read.vars) > 1
            and counts[read.buffer] == 1 == len(build.loads([read]))
        ):
            storage.cache_read(plan, name, read.buffer.name)


def _unchanged(node: Expr, inner: Var) -> Iterator[Load | Named]:
    if inner not in node.vars and isinstance(node, Load | Named):
        yield node
    elif not isinstance(node, Load):
        for child in node.children:
            yield from _unchanged(child, inner)


def hoist_scales(plan: Plan, name: str, at: str, inner: str) -> list[str]:
    """Decodes at a loop the scales and zero points that an inner one leaves unchanged. Gives the copies."""
    side, copies = weights(plan[name]), []
    assert side
    assert side.decoded
    outer = {loop.var for loop in plan[name].loops[: plan[name].loops.index(loop_named(plan, name, at)) + 1]}
    found = dict.fromkeys(_unchanged(side.decoded, loop_named(plan, name, inner).var))
    for node in (each for each in found if not outer.isdisjoint(each.vars)):
        tensor = node.name if isinstance(node, Named) else node.buffer.name
        if len(storage.uses(plan[name], tensor)) == 1:
            copies.append(storage.cache_name(plan, name, tensor))
            storage.cache_read(plan, name, tensor, at=at)
    return copies
