"""Making and rewriting expressions. Indices and conditions are simplified; floats never get algebra."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial

from codegen.ir import index
from codegen.ir.expr import (
    BUILDERS,
    Address,
    Affine,
    Buffer,
    Const,
    Expr,
    Guard,
    Load,
    Named,
    Operand,
    Prim,
    Var,
)
from codegen.ir.primitives import COMPARISONS, PRIMITIVES
from codegen.ir.types import BOOL, FLOAT32, INDEX, INT32, INT64, Type

Rule = Callable[[Expr], Expr]


def const(value: float, type: Type) -> Expr:
    return Const(float(value) if type.is_float else bool(value) if type == BOOL else int(value), type)


def typed(*operands: Operand) -> tuple[Expr, ...]:
    """Expressions, in which each Python number has taken the type of the others."""
    type = next((each.type for each in operands if isinstance(each, Expr)), INDEX)
    return tuple(each if isinstance(each, Expr) else const(each, type) for each in operands)


def _index_prim(op: str, a: Expr, b: Expr) -> Expr:
    match op:
        case "add" | "subtract":
            return index.combine([(a, 1), (b, 1 if op == "add" else -1)])
        case "negative":
            return index.combine([(a, -1)])
        case "multiply" if isinstance(a, Const):
            return index.combine([(b, a.value)])
        case "multiply" if isinstance(b, Const):
            return index.combine([(a, b.value)])
        case "xor" if isinstance(a, Const) and isinstance(b, Const):
            return index.number(a.value ^ b.value)
        case "minimum" | "maximum":
            return index.extreme(op, a, b)
        case "less" | "less_equal":
            return index.inside([index.combine([(b, 1), (a, -1)], -(op == "less"))])
        case "greater" | "greater_equal":
            return _index_prim(op.replace("greater", "less"), b, a)
        case "equal":
            return index.inside([a - b, b - a])
        case "not_equal":
            return ~_index_prim("equal", a, b)
    return Prim(op, (a, b), INDEX)


def _logic(op: str, a: Expr, b: Expr) -> Expr | None:
    if op == "not" and isinstance(a, Const):
        return const(not a.value, BOOL)
    if op == "not" and len(index.tests_of(a)) == 1:
        return index.inside([-1 - a.children[0]])
    if op == "and" and index.tests_of(a) and index.tests_of(b):
        return index.inside(a.children + b.children)
    for known, other in (a, b), (b, a):
        if op in ("and", "or") and isinstance(known, Const):
            return other if known.value == (op == "and") else known
    return None


def prim(op: str, *operands: Operand) -> Expr:
    """A primitive whose type follows from that of its first operand."""
    args = typed(*operands)
    type = args[0].type
    if type == INDEX:
        return _index_prim(op, args[0], args[-1])
    if type == BOOL and (simpler := _logic(op, args[0], args[-1])):
        return simpler
    if op in COMPARISONS and args[0] is args[1] and not type.is_float:
        return const(op in ("equal", "less_equal", "greater_equal"), BOOL)
    gives = PRIMITIVES[op].gives
    assert gives, f"{op} must be told its type"
    return Prim(op, args, gives(type))


def select(condition: Expr, chosen: Operand, otherwise: Operand) -> Expr:
    a, b = typed(chosen, otherwise)
    if isinstance(condition, Const) or a is b:
        return b if isinstance(condition, Const) and not condition.value else a
    return Prim("select", (condition, a, b), a.type)


def _unnamed(value: Expr) -> Expr:
    return _unnamed(value.value) if isinstance(value, Named) else value


def _before_detour(value: Expr, type: Type) -> Expr | None:
    """What gives the same integer as the value does, with less work: the cast saturates by itself."""
    if type.is_float or type.is_narrow or type in (BOOL, INDEX):
        return None
    match _unnamed(value):
        case Prim("cast", (source,), through) if source.type == INT32 and type.is_signed and type.bits >= 32:
            return source if through.dtype in ("float64", "int64") else None
        case Prim("minimum", (source, Const(limit))) if source.type.is_float and limit >= type.greatest:
            return source
        case Prim("maximum", (source, Const(limit))) if source.type.is_float and limit <= type.least:
            return source
    return None


def cast(value: Expr, type: Type) -> Expr:
    """The value in another type, as `astype` defines it."""
    if value.type == type:
        return value
    if isinstance(value, Prim) and value.op == "as_index":
        return cast(value.args[0], type)
    if source := _before_detour(value, type):
        return cast(source, type)
    if value.type.working not in (value.type, type):
        return cast(widened(value), type)
    if type == BOOL:
        return prim("not_equal", value, 0)
    if value.type == BOOL:
        return select(value, const(1, type), const(0, type))
    if value.type == INDEX and type.is_half:
        return cast(cast(value, INT64), type)
    if type.is_narrow and value.type != type.working:
        return cast(narrowable(value, type), type)
    if isinstance(value, Const):
        is_wider = value.type.is_float and type.is_float and type.bits > value.type.bits
        is_wider |= value.type.is_narrow
        if is_wider or (value.type == INDEX and abs(value.value) < 2**24 and type.bits >= 32):
            return const(value.value, type)
    return Prim("cast", (value,), type)


def widened(value: Expr) -> Expr:
    """A value in the type that its arithmetic is done in."""
    return cast(value, value.type.working)


def narrowable(value: Expr, type: Type) -> Expr:
    """A value in a narrow type's working type, from where it converts as it would have directly."""
    value = cast(value, INT64) if value.type == INDEX else widened(value)
    if not type.is_float:
        whole = cast(value, INT32)
        return (
            prim("minimum", prim("maximum", whole, type.least), type.greatest)
            if value.type.is_float
            else whole
        )
    # An integer that float32 would round is too large for most formats anyway.
    rounds_twice = (
        value.type.bits > 32
        if value.type.is_float
        else value.type.bits >= 32 and type.format.greatest > 2**24
    )
    return prim("to_odd", value) if rounds_twice else cast(value, FLOAT32)


def as_index(value: Expr, low: int, high: int) -> Expr:
    """An integer as an index. The caller knows that it lies from `low` to `high`."""
    if isinstance(value, Const):
        return index.number(value.value)
    return index.settled(Prim("as_index", (value, index.number(low), index.number(high)), INDEX))


def fold(op: str, value: Expr, lane: Var) -> Expr:
    """The sum ("add"), "maximum"... of a value over a counter that becomes the lanes of a vector."""
    return Prim(f"fold_{op}", (value, lane), value.type)


def named(name: str, value: Expr) -> Expr:
    return value if isinstance(value, Const | Var | Load | Named) else Named(name, value)


def load(buffer: Buffer, indices: Sequence[Operand], guard: Guard = (), fill: Expr | None = None) -> Expr:
    """An element, or `fill` where the guard fails: by default 0."""
    tests = index.open_tests(guard) if guard else ()
    at = tuple(index.settled(each) if isinstance(each, Expr) else const(each, INDEX) for each in indices)
    if tests == ():
        return Load(buffer, at, (), None)
    fill = fill or const(0, Type(buffer.dtype))
    return fill if tests is None else Load(buffer, at, tests, fill)


def in_bounds(access: Load) -> bool:
    spans = zip((each.span for each in access.indices), access.buffer.shape, strict=True)
    return all(low >= 0 and high < size for (low, high), size in spans)


def speculated(value: Expr, guard: Guard) -> Expr:
    """A value that is safe to evaluate even where the guard fails, though it means nothing there."""

    def protect(node: Expr) -> Expr:
        if isinstance(node, Load) and not in_bounds(node):
            return load(node.buffer, node.indices, node.guard + guard, node.fill)
        return node

    return rewriter(protect)(value) if guard else value


def guarded(value: Expr, guard: Guard, fill: Expr | None) -> Expr:
    """The value where the guard holds, and `fill` elsewhere."""
    if not guard or fill is None:
        return value
    if isinstance(value, Load) and value.fill in (None, fill):
        indices = [speculated(each, guard) for each in value.indices]
        own = tuple(speculated(test, guard) for test in value.guard)  # a test may hold a loaded index
        return load(value.buffer, indices, own + guard, fill)
    return select(index.inside(guard), speculated(value, guard), fill)


def rebuilt(node: Expr, children: Sequence[Expr]) -> Expr:
    """The same operation on other children, simplified."""
    if tuple(children) == node.children:
        return node
    match node:
        case Affine(terms, offset):
            return index.combine(zip(children, (times for _, times in terms), strict=True), offset)
        case Load(buffer, indices, _, fill):
            return load(buffer, children[: len(indices)], tuple(children[len(indices) :]), fill)
        case Address(buffer):
            return Address(buffer, tuple(children))
        case Named(name):
            return named(name, children[0])
        case Prim("floordiv"):
            return children[0] // children[1].span[0]
        case Prim("mod"):
            return children[0] % children[1].span[0]
        case Prim("inside"):
            return index.inside(children)
        case Prim("as_index", (_, low, high)):
            return as_index(children[0], low.span[0], high.span[0])
        case Prim("select") if node.type.lanes == 1:
            return select(*children)
        case Prim("cast") if node.type.lanes == 1:
            return cast(children[0], node.type)
        case Prim(op) if all(child.type == node.type for child in children) and node.type in (INDEX, BOOL):
            return prim(op, *children)
    assert isinstance(node, Prim)
    return Prim(node.op, tuple(children), node.type)


# The three walks are no closures: one that calls itself is a cycle, and would leave all that it has seen to
# the garbage collector, which then takes half of a long program's time.


def _rewritten(rule: Rule, done: dict[Expr, Expr], node: Expr) -> Expr:
    if node not in done:
        done[node] = rule(rebuilt(node, [_rewritten(rule, done, child) for child in node.children]))
    return done[node]


def rewriter(rule: Rule) -> Rule:
    """A function that applies a rule to each node of an expression, children first, and each node once."""
    return partial(_rewritten, rule, {})


def _substituted(values: Mapping[Var, Expr], done: dict[Expr, Expr], node: Expr) -> Expr:
    if node not in done:
        if node.vars.isdisjoint(values):
            return node
        done[node] = rebuilt(node, [_substituted(values, done, child) for child in node.children])
    return done[node]


def substituter(values: Mapping[Var, Expr]) -> Rule:
    """A function that replaces variables, all at once."""
    return partial(_substituted, values, dict(values.items()))


def _gather(roots: Iterable[Expr], seen: dict[Expr, None]) -> dict[Expr, None]:
    for node in roots:
        if node not in seen:
            if node.children:
                _gather(node.children, seen)
            seen[node] = None
    return seen


def nodes(roots: Iterable[Expr]) -> list[Expr]:
    """Every distinct node of some expressions, children first."""
    return list(_gather(roots, {}))


def loads(roots: Iterable[Expr]) -> list[Load]:
    return [node for node in nodes(roots) if isinstance(node, Load)]


BUILDERS.add("element", load)
BUILDERS.add("floordiv", index.floordiv)
BUILDERS.add("mod", index.mod)
for _op in ("add", "subtract", "multiply", "divide", "negative", "and", "or", "not", *COMPARISONS):
    BUILDERS.add(_op, partial(prim, _op))
