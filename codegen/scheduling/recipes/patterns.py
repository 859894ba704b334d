"""What recipes ask about a stage, and the small steps that several of them take."""

from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import NamedTuple

from codegen.ir import build, index
from codegen.ir.combiners import Best
from codegen.ir.expr import Buffer, Expr, Load, Named, Prim
from codegen.ir.stages import Loop, Stage, trips
from codegen.ir.types import INDEX, Type
from codegen.scheduling import loops as directives
from codegen.scheduling.plan import Plan
from codegen.scheduling.reductions import is_sum_of_products

IRREGULAR = 2**62  # the stride of an access that has none
NEAR = 2  # the largest stride that whole vectors can load, with a shuffle
FUNCTION_COST = 16  # instructions, of a primitive that `_COSTS` lacks: most of those are polynomials
ROUTINE_COST = 16  # cycles for each element, as a routine's own loops are not looked into
TRIP_COST, STORE_COST = 1, 1  # cycles to count a trip or accumulate its term, and to store a map's vector
BEST_COST = 10  # cycles of a step of an argmax, whose comparisons and choices wait for each other
MAX_PRODUCT_COST = 5  # of a contraction's term: two loads, two conversions and the product
_CHEAP = """
    add subtract multiply negative abs relu maximum minimum and or xor not select cast floor ceil trunc rint
    equal not_equal less less_equal greater greater_equal shift_left shift_right as_index inside
    larger smaller bits as_float pack fma
"""
_COSTS = dict.fromkeys(_CHEAP.split(), 1) | {"divide": 6, "sqrt": 8, "sort_key": 4, "round": 3}


@lru_cache(maxsize=1024)
def stride(access: Load, loop: Loop) -> int:
    """How many elements apart two neighbouring trips of a loop touch memory."""
    step = index.stride(index.flat(access.buffer, access.indices), loop.var)
    return IRREGULAR if step is None else abs(step)


def moving(loops: Iterable[Loop], role: str | None = None) -> list[Loop]:
    return [loop for loop in loops if loop.extent > 1 and role in (None, loop.role)]


def names(loops: Iterable[Loop]) -> list[str]:
    return [loop.name for loop in loops]


def free_loops(plan: Plan, name: str) -> tuple[Loop, ...]:
    """The loops that may still be reshaped."""
    return plan[name].loops[directives.pinned(plan, plan[name]) :]


def loop_named(plan: Plan, stage: str, name: str) -> Loop:
    return next(loop for loop in plan[stage].loops if loop.name == name)


def hot(stage: Stage) -> Sequence[Expr]:
    """What a stage evaluates in its innermost loop."""
    return stage.reduction.terms if stage.reduction else [each.value for each in stage.stores]


def cost(formulas: Iterable[Expr]) -> int:
    """Roughly the instructions that some formulas take."""
    data = [node for node in build.nodes(formulas) if node.type != INDEX]
    return sum(_COSTS.get(x.op, FUNCTION_COST) if isinstance(x, Prim) else isinstance(x, Load) for x in data)


def work(plan: Plan, stage: Stage) -> int:
    """Roughly the cycles that a stage and its guests take on one thread, once they are vectorized."""
    around = trips(loop for _, loop in plan.path(stage.computed_at))
    if stage.name in plan.tensors.flow.in_place:  # it touches only the elements that it updates
        own = (TRIP_COST + STORE_COST) * plan.nodes[plan.lowered[stage.name][0]].inputs[2].size
    elif stage.routine:
        own = ROUTINE_COST * max(each.buffer.size for each in (*stage.reads, *stage.writes))
    else:
        each_trip = TRIP_COST + (0 if sides(stage) else cost(hot(stage)) + STORE_COST * stage.is_map)
        each_trip += BEST_COST * bool(stage.reduction and isinstance(stage.reduction.combiner, Best))
        own = around * trips(stage.loops) * each_trip // directives.native_lanes(plan, stage)
    return own + sum(work(plan, guest) for guest in plan.guests(stage))


class Side(NamedTuple):
    """One operand of a contraction, and the spatial loops that move it alone.

    If the operand is `decoded` from narrow elements, `read` is the load of those.
    """

    read: Load
    loops: list[Loop]
    decoded: Named | None = None

    @property
    def tensor(self) -> str:
        """The name by which `cache_read` copies it."""
        return self.decoded.name if self.decoded else self.read.buffer.name


def holds_codes(buffer: Buffer, decoded: Type) -> bool:
    """Whether it is of a narrow type, or has the 8-bit integers of float weights."""
    is_weights = buffer.scope == "constant" and buffer.dtype in ("int8", "uint8") and decoded.is_float
    return is_weights or Type(buffer.dtype).is_narrow


def _side(operand: Expr, other: Expr, spatial: Sequence[Loop]) -> Side | None:
    reads, loops = build.loads([operand]), [x for x in spatial if x.var in operand.vars - other.vars]
    main = max(reads, key=lambda x: (x.buffer.size, holds_codes(x.buffer, operand.type)), default=None)
    named = operand.args[0] if isinstance(operand, Prim) and operand.op == "cast" else operand
    if main and isinstance(named, Named) and holds_codes(main.buffer, operand.type):
        return Side(main, loops, named)
    return Side(main, loops) if main and len(reads) == 1 else None


def operands(stage: Stage) -> tuple[Side, Side] | None:
    """Those of a sum of products, if each is a load or is decoded."""
    if not is_sum_of_products(stage):
        return None
    (a, b), spatial = hot(stage)[0].children, moving(stage.loops, "spatial")
    first, second = _side(a, b, spatial), _side(b, a, spatial)
    if not first or not second:
        return None
    loaded = [x for x, side in ((a, first), (b, second)) if not side.decoded]
    return (first, second) if cost(loaded) < MAX_PRODUCT_COST else None


def sides(stage: Stage) -> tuple[Side, Side] | None:
    """The operands of a sum of products in which each is reused across some loop, as in a matrix product."""
    found = operands(stage)
    return found if found and found[0].loops and found[1].loops else None


def has_windows(reader: Stage, buffer: Buffer) -> bool:
    indices = [at for read in reader.reads if read.buffer == buffer for at in read.indices]
    return any(len({loop.role for loop in reader.loops if loop.var in at.vars}) > 1 for at in indices)


def multiplies_bytes(stage: Stage) -> bool:
    """Whether it is a product or a convolution of integers of 8 bits, or of 16 once they are centred."""
    pair = operands(stage) or ()
    is_short = any(x.read.type.dtype in ("int8", "uint8", "int16") and not x.decoded for x in pair)
    return is_short and any(side.loops for side in pair)


def is_product(stage: Stage) -> bool:
    """Whether it is left to a recipe for products: it reuses both operands, decodes weights or has bytes."""
    decodes = any(side.decoded and side.loops for side in operands(stage) or ())
    return bool(sides(stage)) or decodes or multiplies_bytes(stage)


def either(plan: Plan, name: str, what: str, likely: bool) -> bool:
    """The recipe's answer to a question, unless a search is trying the other."""
    return plan.choose(name, what, [likely, not likely])


def arrange(plan: Plan, name: str, order: Sequence[str]) -> None:
    """Puts the named loops innermost, in that order."""
    now = names(free_loops(plan, name))
    wanted = [each for each in now if each not in order] + list(order)
    if wanted != now:
        first = next(at for at, (a, b) in enumerate(zip(now, wanted, strict=True)) if a != b)
        directives.reorder(plan, name, *wanted[first:])


def _positions(stage: Stage) -> list[Expr]:
    """Every index that the stage computes, with each access as one offset."""
    found = list(stage.tests)
    for node in build.nodes([*stage.formulas, *stage.writes]):
        if isinstance(node, Load):
            found += (index.flat(node.buffer, node.indices), *node.guard)
        elif isinstance(node, Prim) and node.type != INDEX:
            found += (each for each in node.args if each.type == INDEX)
    return found


def fuse_contiguous(plan: Plan, name: str, loops: Sequence[Loop]) -> list[Loop]:
    """Fuses those of some neighbouring loops whose fusion needs no division. Gives what the loops become."""
    positions = _positions(plan[name])

    def continues(outer: Loop, inner: Loop) -> bool:
        pairs = [(index.stride(at, outer.var), index.stride(at, inner.var)) for at in positions]
        return outer.role == inner.role and all(b is not None and a == b * inner.extent for a, b in pairs)

    runs: list[list[Loop]] = []
    for loop in loops:
        if runs and continues(runs[-1][-1], loop):
            runs[-1].append(loop)
        else:
            runs.append([loop])
    for run in runs:
        if len(run) > 1:
            directives.fuse(plan, name, *names(run))
    return [loop_named(plan, name, directives.fused_name(names(run))) for run in runs]


def tile(plan: Plan, name: str, loop: Loop, size: int) -> tuple[list[str], str]:
    """Splits a loop if it is longer than a tile. Gives the outer loop, if there is one, and the inner."""
    if loop.extent <= size:
        return [], loop.name
    directives.split(plan, name, **{loop.name: size})
    return [f"{loop.name}_outer"], f"{loop.name}_inner"


def even_size(extent: int, limit: int, step: int = 1) -> int:
    """A tile's size, a multiple of `step` up to `limit`, that leaves no tail or else a nearly full one."""
    exact = (size for size in range(limit // step * step, limit // 2, -step) if extent % size == 0)
    return next(exact, -(-extent // (-(-extent // limit) * step)) * step)
