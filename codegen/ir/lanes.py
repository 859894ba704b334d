"""What recipes and passes both ask about an expression over the lanes of a vector."""

from codegen.ir import build, index
from codegen.ir.expr import Expr, Load, Var

# The tiles that shuffles transpose. A narrower one moves faster lane by lane.
MAX_TILE_LANES, MIN_TILE_COLUMNS = 16, 3


def at_lane(node: Expr, lane: Var, value: int) -> Expr:
    return build.substituter({lane: index.number(value)})(node)


def is_uniform(test: Expr, lane: Var) -> bool:
    """Whether a test holds for all lanes or for none."""
    test = index.rejoined(test)
    step, count = index.stride(test, lane), lane.span[1] + 1
    return step == 0 or (
        step in (1, -1) and at_lane(test, lane, 0 if step == 1 else count - 1) % count is index.number(0)
    )


def is_wide(access: Load, lane: Var) -> bool:
    """Whether the lanes of an access to memory can move as one."""
    if access.buffer.scope == "register":
        return False
    position = index.flat(access.buffer, access.indices)
    if index.stride(position, lane) != 1 or (position - lane) % (lane.span[1] + 1) is not index.number(0):
        return False
    if access.buffer.is_packed:
        return not access.guard and lane.span[1] + 1 >= access.buffer.per_byte
    return all(is_uniform(test, lane) for test in access.guard)
