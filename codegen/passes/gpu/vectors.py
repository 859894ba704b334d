"""Vector loops on the GPU. Their arithmetic is unrolled, and what they read and write moves in one access.

That takes lanes that lie side by side, from an offset that is provably a multiple of their number. Any other
access stays one for each lane.
"""

import functools
import itertools
from dataclasses import replace

from codegen.ir import build, index, stmt
from codegen.ir.expr import Address, Affine, Buffer, Expr, Guard, Load, Prim, Var
from codegen.ir.lanes import at_lane, is_uniform, is_wide
from codegen.ir.stmt import Allocate, Block, Call, Declare, For, If, Stmt, Store
from codegen.ir.types import Type


def rejoin(block: Block) -> Block:
    """Puts back together the counters that fusing and splitting took apart."""
    lanes = {each.var for each in stmt.walk(block) if isinstance(each, For) and each.kind == "vector"}
    return stmt.rewrite(block, build.rewriter(lambda x: _rejoined(x, lanes) if isinstance(x, Affine) else x))


def _rejoined(at: Expr, lanes: set[Var]) -> Expr:
    """Also `4 * (t / 4 % 2) + t % 4` as `t % 8`, where `t` is a counter or runs through a vector's lanes."""
    at = index.rejoined(at)
    remainders = [term for term in index.parts(at)[0] if isinstance(term[0], Prim) and term[0].op == "mod"]
    for (high, high_times), (low, times) in itertools.combinations(remainders, 2):
        whole, step, count = low.children[0], low.span[1] + 1, high.span[1] + 1
        gains = isinstance(whole, Var) or not lanes.isdisjoint(whole.vars)
        if gains and high_times == times * step and whole // step % count is high:
            return _rejoined(at + times * (whole % (step * count) - step * high - low), lanes)
    return at


def _is_row(node: Expr, lane: Var) -> bool:
    """Whether the lanes are neighbours in registers."""
    if not isinstance(node, Load) or node.buffer.scope != "register" or node.guard or not node.indices:
        return False
    return [index.stride(at, lane) for at in node.indices] == [0] * (len(node.indices) - 1) + [1]


class _Widener:
    def __init__(self, lane: Var) -> None:
        self.lane, self.count = lane, lane.span[1] + 1

    def first(self, access: Expr) -> Address:
        assert isinstance(access, Load)
        return Address(access.buffer, tuple(at_lane(at, self.lane, 0) for at in access.indices))

    def registers(self, access: Load, number: int) -> Buffer:
        name, owner = f"{access.buffer.label}_lanes", f"{self.lane.owner} {number}"
        return Buffer(name, access.buffer.dtype, (self.count,), "register", owner=owner)

    def load(self, to: Expr, read: Load) -> Call:
        suffix, start = Type(read.buffer.dtype, self.count).suffix, self.first(read)
        if read.buffer.is_packed:
            first_byte = Address(read.buffer, (start.indices[0] // read.buffer.per_byte,))
            return Call(f"load_packed_{suffix}", (self.first(to), first_byte))
        if read.fill is None:
            return Call(f"load_{suffix}", (self.first(to), start))
        inside = index.inside(at_lane(test, self.lane, 0) for test in read.guard)
        *row, at = start.indices
        array = Address(read.buffer, (*row, index.number(0)))
        return Call(f"load_if_{suffix}", (self.first(to), inside, array, at, read.fill))

    def store(self, place: Load, value: Expr) -> Call:
        return Call(
            f"store_{Type(place.buffer.dtype, self.count).suffix}", (self.first(place), self.first(value))
        )

    def statements(self, body: Block) -> Block | None:
        """The loop over a body that every lane runs, if any of its accesses can be wide."""
        lane, written = self.lane, stmt.written(body)
        declared = {each.var for each in body if isinstance(each, Declare)}

        def movable(access: Load) -> bool:
            settled = written.isdisjoint(each.buffer for each in build.loads(access.children))
            in_one_row = all(lane not in at.vars for at in access.indices[:-1])
            return settled and in_one_row and declared.isdisjoint(access.vars) and is_wide(access, lane)

        found = build.loads(root for each in body for root in stmt.expressions(each))
        reads = [each for each in found if each.buffer not in written and movable(each)]
        match body:
            case (Store(value=Load() as read) as copy,) if reads == [read] and _is_row(copy.place, lane):
                return (self.load(copy.place, read),)
            case (Store(value=value) as copy,) if _is_row(value, lane) and movable(copy.place):
                return (self.store(copy.place, value),)
            case (Store(value=Load() as read) as copy,) if reads == [read] and movable(copy.place):
                buffer = self.registers(read, 0)
                return Allocate(buffer), self.load(buffer[lane], read), self.store(copy.place, buffer[lane])
        before: list[Stmt] = []
        after: list[Stmt] = []
        held: dict[Expr, Expr] = {}
        for read in reads:
            buffer = self.registers(read, len(before))
            held[read] = buffer[lane]
            before += Allocate(buffer), self.load(buffer[lane], read)
        inner = list(stmt.rewrite(body, _replacer(held)))
        only = body[0] if len(body) == 1 else None
        if (
            isinstance(only, Store)
            and movable(only.place)
            and only.buffer not in stmt.buffers((Declare(lane, only.value),))
        ):
            buffer = self.registers(only.place, len(before))
            before.append(Allocate(buffer))
            inner = [Store(buffer, (lane,), _replacer(held)(only.value))]
            after.append(self.store(only.place, buffer[lane]))
        return (*before, *stmt.loop(lane, tuple(inner), "unrolled"), *after) if before else None

    def block(self, body: Block) -> Block | None:
        match body:
            case (If(condition, inside, ()),) if tests := index.tests_of(condition):
                return self.guarded(tests, inside)
        return self.statements(body)

    def guarded(self, tests: Guard, body: Block) -> Block | None:
        """Where the tests cut a vector short, its lanes go one by one."""
        lane = self.lane
        steps = [index.stride(test, lane) for test in tests]
        if None in steps or not (wide := self.block(body)):
            return None
        all_lanes = index.inside(
            index.combine([(index.at_best(test, [lane]), 1)], -abs(step or 0) * lane.span[1])
            for test, step in zip(tests, steps, strict=True)
        )
        if all(is_uniform(test, lane) for test in tests):
            return stmt.when(index.inside(at_lane(test, lane, 0) for test in tests), wide)
        return stmt.when(all_lanes, wide, stmt.loop(lane, stmt.when(index.inside(tests), body), "unrolled"))


def _replacer(values: dict[Expr, Expr]) -> build.Rule:
    """Outermost first, as the index of a load may hold another."""

    @functools.cache
    def visit(node: Expr) -> Expr:
        if node in values:
            return values[node]
        children = tuple(map(visit, node.children))
        return node if children == node.children else build.rebuilt(node, children)

    return visit


def widen(block: Block) -> Block:
    def rule(each: Stmt) -> Block:
        if not isinstance(each, For) or each.kind != "vector":
            return (each,)
        lane = index.counter("lane", f"{each.var.owner} {each.var.name}", each.stop.span[1])
        body = stmt.rewrite(each.body, build.substituter({each.var: lane}))
        wide = _Widener(lane).block(body) or stmt.loop(lane, body, "unrolled")
        return stmt.in_place_of(replace(each, var=lane, body=body), wide)

    return stmt.rewrite(stmt.transform(block, rule), build.rewriter(index.with_remainders))
