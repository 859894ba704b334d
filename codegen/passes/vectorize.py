"""Replaces each vector loop by operations on whole vectors.

A condition on the lanes becomes a mask: signed integers of the operands' width, -1 where it holds. A test
on an index becomes a range of lanes, and memory outside that range is never touched.
"""

from functools import partial, reduce

from codegen.ir import build, index, stmt
from codegen.ir.expr import Address, Buffer, Const, Expr, Guard, Load, Named, Prim, Var
from codegen.ir.stmt import Allocate, Block, Call, Declare, For, If, Stmt, Store
from codegen.ir.types import BOOL, INDEX, INT32, INT64, Type


class _Irregular(Exception):
    """The lanes of a store or a test follow no regular pattern."""


def lane_range(tests: Guard, lane: Var) -> tuple[Expr, Expr] | None:
    """The first lane at which all tests hold, and the one past the last. They may lie outside the vector."""
    starts, stops = [], []
    for test in tests:
        step = index.stride(test, lane)
        if not step:
            return None
        base = test - step * lane
        if step > 0:
            starts.append(-(base // step))
        else:
            stops.append(base // -step + 1)
    first = reduce(partial(index.extreme, "maximum"), starts or [index.number(0)])
    return first, reduce(partial(index.extreme, "minimum"), stops or [index.number(lane.span[1] + 1)])


def _converted(vector: Expr, type: Type) -> Expr:
    return vector if vector.type == type else Prim("cast", (vector,), type)


def _cast(vector: Expr, type: Type) -> Expr:
    """What was unpacked is in its working type already."""
    match vector:
        case Prim("cast", (Prim("unpack") as unpacked,)) if unpacked.type == type:
            return unpacked
    return Prim("cast", (vector,), type)


class _Lanes:
    """Vectorizes under one counter. `before` collects the statements that an expression needs first."""

    def __init__(self, lane: Var, tests: Guard = ()) -> None:
        self.lane, self.count, self.tests = lane, lane.span[1] + 1, tests
        self.before: list[Stmt] = []
        self.done: dict[Expr, Expr] = {}

    def type(self, element: Type) -> Type:
        return Type(element.dtype, self.count)

    def vector(self, node: Expr) -> Expr:
        if node not in self.done:
            self.done[node] = self._varying(node) if self.lane in node.vars else self._splat(node)
        return self.done[node]

    def _splat(self, node: Expr) -> Expr:
        if node.type == BOOL:
            node = build.select(node, build.const(-1, INT32), 0)
        return Prim("splat", (node,), self.type(node.type))

    def _varying(self, node: Expr) -> Expr:
        match node:
            case Named(name, value):
                return build.named(name, self.vector(value))
            case Load():
                return self._as_mask(self._load(node))
            case Prim("lane_of", (vector, _)):
                return vector
            case Prim("inside", tests):
                if found := lane_range(tuple(x for x in tests if self.lane in x.vars), self.lane):
                    uniform = index.inside(x for x in tests if self.lane not in x.vars)
                    return Prim(
                        "lanes_between", (found[0], build.select(uniform, found[1], 0)), self.type(INT32)
                    )
            case Prim("cast", (value,)) if value.type == INDEX:
                if step := index.stride(value, self.lane):
                    type = INT32 if max(map(abs, value.span)) < 2**31 else INT64
                    ramp = Prim("ramp", (value - step * self.lane, index.number(step)), self.type(type))
                    return _converted(ramp, self.type(node.type))
            case Prim("cast", (value,)):
                return _cast(self.vector(value), self.type(node.type))
            case Prim("select", (condition, *arms)):
                a, b = self._alike(arms)
                return self._select(
                    condition if self.lane not in condition.vars else self.vector(condition), a, b
                )
            case Prim(op, args):
                vectors = self._alike(args)
                type = vectors[0].type.mask if node.type == BOOL else self.type(node.type)
                return Prim(op, tuple(vectors), type)
        return self._as_mask(self._lane_by_lane(node))

    def _alike(self, args: list[Expr] | tuple[Expr, ...]) -> list[Expr]:
        """The arguments as vectors. Masks are brought to one width."""
        vectors = [self.vector(each) for each in args]
        widest = max((each.type for each in vectors), key=lambda type: type.bits)
        return [_converted(each, widest) for each in vectors] if args[0].type == BOOL else vectors

    def _select(self, condition: Expr, a: Expr, b: Expr) -> Expr:
        if isinstance(condition, Prim) and condition.op == "lanes_between":
            condition = Prim("lanes_between", condition.args, a.type.mask)
        mask = condition if condition.type == BOOL else _converted(condition, a.type.mask)
        return Prim("select", (mask, a, b), a.type)

    def _as_mask(self, vector: Expr) -> Expr:
        if vector.type.dtype != "bool":
            return vector
        return Prim(
            "not_equal", (vector, Prim("splat", (Const(False, BOOL),), vector.type)), vector.type.mask
        )

    def _lane_by_lane(self, node: Expr) -> Expr:
        if any(isinstance(each, Prim) and each.op == "lane_of" for each in build.nodes([node])):
            raise _Irregular
        name = f"{node.buffer.tensor}_lanes" if isinstance(node, Load) else "lanes"
        owner = f"{self.lane.owner} {len(self.before)}"
        buffer = Buffer(name, node.type.dtype, (self.count,), "register", lanes=self.count, owner=owner)
        copy = Store(buffer, (self.lane,), build.speculated(node, self.tests))
        self.before += (Allocate(buffer), *stmt.loop(self.lane, (copy,), "unrolled"))
        return buffer[()]

    def _is_whole(self, access: Load) -> bool:
        """Whether an access is to a vector of an array in registers."""
        *outer, last = access.indices
        lined_up = last is self.lane and not any(self.lane in each.vars for each in outer)
        return access.buffer.lanes == self.count and lined_up and not access.guard

    def _memory(self, verb: str, access: Load, tests: Guard) -> tuple[str, tuple[Expr, ...]] | None:
        """The helper that moves the lanes at which the tests hold, and the arguments that say where."""
        *row, last = access.indices
        step, found = index.stride(last, self.lane), lane_range(tests, self.lane)
        if (
            access.buffer.scope == "register"
            or not step
            or not found
            or any(self.lane in x.vars for x in row)
        ):
            return None
        start = last - step * self.lane
        name = verb if step == 1 else "load_even" if (verb, step) == ("load", 2) else f"{verb}_strided"
        stride = (index.number(step),) if name.endswith("strided") else ()
        if not tests:
            return name, (Address(access.buffer, (*row, start)), *stride)
        return f"{name}_part", (Address(access.buffer, (*row, index.number(0))), start, *stride, *found)

    def _load(self, node: Load) -> Expr:
        if node.indices and self._is_whole(node):
            return node.buffer[node.indices[:-1]]
        type = self.type(node.type)
        fill = Prim("splat", (node.fill or build.const(0, node.type),), type)
        own = tuple(test for test in node.guard if self.lane in test.vars)
        tests = tuple(
            dict.fromkeys(own + (() if build.in_bounds(node) and not self._may_race(node) else self.tests))
        )
        if node.buffer.is_packed:
            return self._unpacked(node, tests)
        found = self._memory("load", node, tests) if node.indices else None
        if found is None:
            return self._lane_by_lane(node)
        value = Prim(found[0], found[1] + (fill,) * bool(tests), type)
        uniform = index.inside(test for test in node.guard if test not in own)
        return value if isinstance(uniform, Const) else Prim("when", (uniform, value, fill), type)

    def _unpacked(self, node: Load, tests: Guard) -> Expr:
        """Lanes that fill whole bytes of a packed buffer are loaded together."""
        (at,), per_byte, type = node.indices, node.buffer.per_byte, self.type(node.type)
        start = at - self.lane
        if (
            tests
            or node.guard
            or self.count < per_byte
            or self.lane in start.vars
            or start % per_byte is not index.number(0)
        ):
            return self._lane_by_lane(node)
        return Prim(
            "cast", (Prim("unpack", (Address(node.buffer, (start // per_byte,)),), type.working),), type
        )

    def _may_race(self, node: Load) -> bool:
        """Whether the elements past a tail might be unset, or another thread's to write."""
        return node.buffer.scope not in ("input", "constant")

    def _store(self, store: Store, mask: Expr | None) -> Stmt:
        place, value = store.place, self.vector(store.value)
        whole = bool(place.indices) and self._is_whole(place)
        conditions = [mask] if mask else []
        if whole and self.tests:
            conditions.append(self.vector(index.inside(self.tests)))
        for condition in conditions:
            value = self._select(condition, value, _converted(self.vector(place), value.type))
        if place.type == BOOL:
            value = Prim("cast", (value,), self.type(BOOL))
        if whole:
            return Store(store.buffer, store.indices[:-1], value)
        found = self._memory("store", place, self.tests) if place.indices else None
        if found is None:
            raise _Irregular
        return Call(found[0], (*found[1], value))

    def block(self, block: Block, mask: Expr | None = None) -> Block:
        result: list[Stmt] = []
        while block:
            each, block = block[0], block[1:]
            self.done.clear()
            done = len(self.before)
            made = self._statement(each, mask)
            if isinstance(each, Declare) and isinstance(whole := made[0], Declare) and whole != each:
                own = Prim("lane_of", (whole.var, self.lane), each.var.type)  # which `vector` takes off again
                block = stmt.rewrite(block, build.substituter({each.var: own}))
            result += (*self.before[done:], *made)
            del self.before[done:]
        return tuple(result)

    def _statement(self, each: Stmt, mask: Expr | None) -> Block:
        match each:
            case Store():
                return (self._store(each, mask),)
            case Declare(_, value) if self.lane not in value.vars:
                return (each,)
            case Declare(var, value) if var.type != INDEX:
                vector = self.vector(value)
                return (Declare(Var(*var.key, vector.type, (0, 0)), vector),)
            case If(condition, body, otherwise) if self.lane not in condition.vars:
                return stmt.when(condition, self.block(body, mask), self.block(otherwise, mask))
            case If(Prim("inside", tests), body, ()):
                own = tuple(test for test in tests if self.lane in test.vars)
                if lane_range(own, self.lane):
                    some_lane = index.inside(index.at_best(test, [self.lane]) for test in tests)
                    return stmt.when(some_lane, _Lanes(self.lane, self.tests + own).block(body, mask))
            case If(condition, body, ()) if mask is None:
                value = self.vector(condition)
                chosen = Var("chosen", self.lane.owner, value.type, (0, 0))
                return Declare(chosen, value), *self.block(body, chosen)
        raise _Irregular


def _fold(node: Expr) -> Expr:
    if not isinstance(node, Prim) or not node.primitive.combines or len(node.args) == 1:
        return node
    value, lane = node.args
    assert isinstance(lane, Var)
    vector = _Lanes(lane).vector(value)
    folded = Prim(node.op, (vector,), vector.type.element)
    return build.cast(folded, BOOL) if node.type == BOOL else folded


def vectorize(block: Block) -> Block:
    def rule(each: Stmt) -> Block:
        if not isinstance(each, For) or each.kind != "vector":
            return (each,)
        try:
            return stmt.in_place_of(each, _Lanes(each.var).block(each.body))
        except _Irregular:
            return stmt.loop(each.var, each.body)

    return stmt.transform(stmt.rewrite(block, build.rewriter(_fold)), rule)
