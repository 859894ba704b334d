"""A user's formula, from a graph of single values to the IR.

Integers that are made of counters become indices, whose ranges are known. Every other op is lowered as it
is on tensors, so that it has the same meaning and the same rounding.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from codegen.ir import build, codes, index
from codegen.ir.combiners import Combine, Fold
from codegen.ir.expr import Buffer, Const, Expr, Guard, Load, Prim, Span, Var
from codegen.ir.primitives import COMPARISONS
from codegen.ir.stages import Loop
from codegen.ir.types import INDEX, Type
from codegen.lower.formulas import Formula, Reduced
from codegen.lower.lowering import STRATEGIES, At, Lowering, Tensor, type_of
from codegen.lower.reductions import FOLDS
from refimpl.errors import Error, prefixed
from refimpl.graph import SIGNATURES, Node, Value
from refimpl.graph.elementwise import floor_divide
from refimpl.graph.values import ELEMENT, described

# With ELEMENT, the ops that only formulas have. A user's own reduction takes a TUPLE as its term, and its
# function takes a STATE for each part of two such. A PART is one of its results.
COUNTER, REDUCE, TUPLE, STATE, PART = "counter", "reduce", "tuple", "state", "part"
_INDEX_OPS = ("add", "subtract", "multiply", "negative", "minimum", "maximum", *COMPARISONS)
_INDEX_LIMIT = 2**60


@dataclass(frozen=True, eq=False)
class Combination:
    """A user's function, as the values that it has made of two tuples."""

    ours: tuple[Value, ...]
    theirs: tuple[Value, ...]
    merged: tuple[Value, ...]
    identity: tuple[Value, ...]
    any_order: bool


class _OneElement(Lowering):
    """Catches what an elementwise op makes of given operands."""

    def __init__(self, node: Node, operands: Sequence[Expr]) -> None:
        self.node, self.operands = node, dict[Tensor, Expr](zip(node.inputs, operands, strict=True))
        self.__post_init__()
        next(iter(STRATEGIES[node.op].values())).write(self)

    def raw(self, tensor: Tensor, at: Sequence[Expr]) -> Expr:
        return self.operands[tensor]

    def map(self, tensor: Tensor, formula: Callable[[At], Expr], names: Sequence[str] = ()) -> None:
        self.value = build.cast(formula(()), type_of(tensor))


def _alike(a: Value, b: Value) -> bool:
    if a is b or not (a.node and b.node):
        return a is b or (a.data is not None and b.data is not None and bool(a.data == b.data))
    same_op = (a.node.op, a.node.attrs) == (b.node.op, b.node.attrs)
    return same_op and all(map(_alike, a.node.inputs, b.node.inputs))


def _reach(value: Expr) -> Span:
    """The range of an integer, as far as its type, limits and remainders tell."""
    match value:
        case Const() | Expr(type=Type("index")):
            return value.span
        case Prim("minimum" | "maximum" as op, (a, b)):
            low, high = map(min if op == "minimum" else max, _reach(a), _reach(b))
            return low, high
        case Prim("remainder", (_, Const(divisor))) if divisor > 0:
            return 0, divisor - 1
        case Prim("select", (_, a, b)):
            return min(_reach(a)[0], _reach(b)[0]), max(_reach(a)[1], _reach(b)[1])
        case Prim("cast", (a,)) if not a.type.is_float:
            if value.type.least <= _reach(a)[0] and _reach(a)[1] <= value.type.greatest:
                return _reach(a)
    return int(value.type.least), int(value.type.greatest)


def _implied(condition: Expr, holds: bool) -> Guard:
    """Tests that pass wherever a condition has the given truth."""
    match condition:
        case Prim("inside", tests):
            return tests if holds else (-1 - tests[0],) if len(tests) == 1 else ()
        case Prim("not", (a,)):
            return _implied(a, not holds)
        case Prim("and" | "or" as op, (a, b)) if holds == (op == "and"):
            return _implied(a, holds) + _implied(b, holds)
    return ()


def _range_given(at: Expr, facts: Guard) -> Span | None:
    """The range of an index where some tests pass, or None if they never do."""
    spans = {var: index.where(facts, var) for var in at.vars}
    if any(low > high for low, high in spans.values()):
        return None
    narrow = build.substituter(
        {var: Var(*var.key, INDEX, span) for var, span in spans.items() if var.type == INDEX}
    )
    lows = [narrow(at).span[0], *((at - fact).span[0] for fact in facts)]
    return max(lows), min([narrow(at).span[1], *((at + fact).span[1] for fact in facts)])


def _way_inside(at: Expr) -> str:
    if isinstance(at, Const) and at.value < 0:
        return "Indices count from 0, and never from the end."
    return "Limit it with ops.clip." if build.loads([at]) else "Guard it with ops.where, or use ops.clip."


@dataclass
class Translation:
    inputs: Sequence[Value]
    loops: dict[Value, Loop] = field(default_factory=dict)  # by counter, outermost first
    reductions: list[Reduced] = field(default_factory=list)
    done: dict[Value, Expr] = field(default_factory=dict)
    results: dict[Node, tuple[Var, ...]] = field(default_factory=dict)
    _open: list[Loop] = field(default_factory=list)  # the loops around what is being translated
    checked: set[tuple[Value, frozenset[Expr], frozenset[Value]]] = field(default_factory=set)

    def __post_init__(self) -> None:
        numbered = enumerate(self.inputs)
        self.operands = tuple(Buffer(str(at), x.dtype.name, x.shape, "input") for at, x in numbered)
        self.buffers = dict(zip(self.inputs, self.operands, strict=True))

    def formula(self, axes: Sequence[Value], result: Value) -> Formula:
        loops = self._declare(axes, "spatial")
        value = self.number(result)
        if all(loop.extent for loop in loops):
            self._check(result, frozenset(), frozenset(axes))
        return Formula(self.operands, loops, tuple(self.reductions), value)

    def _declare(self, axes: Sequence[Value], role: str) -> tuple[Loop, ...]:
        for axis in axes:
            name = axis.name
            while any(name == loop.name for loop in self._open):
                name += "_"
            assert axis.node
            self.loops[axis] = Loop.over(name, str(len(self.loops)), axis.node.attrs["extent"], role)
            self._open.append(self.loops[axis])
        return tuple(self.loops[axis] for axis in axes)

    def number(self, value: Value) -> Expr:
        return build.cast(self.translated(value), type_of(value))

    def position(self, value: Value) -> Expr:
        found = self.translated(value)
        return found if found.type == INDEX else build.as_index(found, *_reach(found))

    def translated(self, value: Value) -> Expr:
        if value not in self.done:
            self.done[value] = self._translated(value)
        return self.done[value]

    def _buffer(self, tensor: Value) -> Buffer:
        if tensor not in self.buffers:
            raise Error(f"the formula uses a tensor that is not among its inputs: {described(tensor)}.")
        return self.buffers[tensor]

    def _translated(self, value: Value) -> Expr:
        node = value.node
        if value.shape:
            raise Error(f"a formula works on single elements, but {described(value)}. Index it.")
        if value in self.buffers or (node is None and value.data is None):
            return self._buffer(value)[()]
        if node is None:
            assert value.data is not None
            is_index = value.dtype.name == "int64" and abs(value.data.item()) < _INDEX_LIMIT
            return build.const(codes.number(value.data), INDEX if is_index else type_of(value))
        if node.op == COUNTER:
            if self.loops.get(value) not in self._open:
                raise Error(f"the index {value.name!r} is used outside the function that it was given to.")
            return self.loops[value].at
        if node.op == ELEMENT:
            buffer, at = self._buffer(node.inputs[0]), [self.position(each) for each in node.inputs[1:]]
            return build.load(buffer, at, index.within(at, buffer.shape))
        if node.op == REDUCE:
            return build.cast(self._reduced(node)[0], type_of(value))
        if node.op == PART:
            assert node.inputs[0].node
            return self._reduced(node.inputs[0].node)[int(node.attrs["at"])]
        if node.op == STATE:
            raise Error("an argument of a reduction's function is used outside that function.")
        family = SIGNATURES[node.op].family if node.op in SIGNATURES else ""
        if family not in ("elementwise", "activations") and node.op != "identity":
            raise Error(
                f"{node.op} is not elementwise. Apply it outside the formula, and pass it as an input."
            )
        found = self._as_index(node)
        if found is not None and max(map(abs, found.span)) < _INDEX_LIMIT:
            return found
        operands = [*map(self.number, node.inputs)]
        match node.op, operands:
            case "where", [Prim("inside", own), Load() as read, Const() as fill] if read.guard:  # padding
                return build.load(read.buffer, read.indices, tuple(dict.fromkeys(own + read.guard)), fill)
        return _OneElement(node, operands).value

    def _as_index(self, node: Node) -> Expr | None:
        """An op on indices, as an index or a test of one."""
        first = node.inputs[0].node
        divided = node.op == "subtract" and first and first.op == "divide"
        if first and divided and _alike(node.outputs[0], floor_divide(first.inputs[0], first.inputs[1])):
            op, args = "floor_divide", [*map(self.translated, first.inputs)]
        else:
            op, args = node.op, [*map(self.translated, node.inputs)]
        if any(each.type != INDEX for each in args):
            return None
        match op, args:
            case "floor_divide" | "remainder", [a, Const(divisor)] if divisor > 0:
                return a % int(divisor) if op == "remainder" else a // int(divisor)
            case "divide", [a, Const(divisor)] if divisor > 0 and a.span[0] >= 0:
                return a // int(divisor)
            case "abs", [a]:
                return index.extreme("maximum", index.extreme("maximum", a, -a), index.number(0))
        return build.prim(op, *args) if op in _INDEX_OPS else None

    def _reduced(self, node: Node) -> tuple[Var, ...]:
        if node in self.results:
            return self.results[node]
        (term, *axes), around, op = node.inputs, list(self._open), node.attrs["op"]
        loops = self._declare(axes, "reduce")
        parts = term.node.inputs if term.node and term.node.op == TUPLE else [term]
        terms = tuple(build.widened(self.number(each)) for each in parts)
        self._open, used = around, frozenset[Var]().union(*(each.vars for each in terms))
        inner = [loop for each in self.reductions if used.intersection(each.results) for loop in each.outer]
        outer = tuple(loop for loop in around if loop.var in used or loop in inner)
        combiner = _combiner(op) if isinstance(op, Combination) else Fold(FOLDS[op])
        named = zip(combiner.names if isinstance(op, Combination) else [op], terms, strict=True)
        self.results[node] = tuple(Var(x, f"result {len(self.reductions)}", y.type, (0, 0)) for x, y in named)
        self.reductions.append(Reduced(self.results[node], combiner, outer, loops, terms))
        return self.results[node]

    def _check(self, value: Value, facts: frozenset[Expr], known: frozenset[Value]) -> None:
        """Refuses an index that can leave its tensor in spite of the selects around it."""
        node = value.node
        if node is None or value in self.buffers or (value, facts, known) in self.checked:
            return
        self.checked.add((value, facts, known))
        operands = node.inputs
        if node.op == COUNTER and value not in known:
            raise Error(f"the index {value.name!r} is used outside the function that it was given to.")
        if node.op == REDUCE:
            known |= set(node.inputs[1:])
            operands = operands[:1] if all(self.loops[axis].extent for axis in operands[1:]) else ()
        elif node.op == "where":
            condition, operands = self.translated(operands[0]), operands[:1]
            for arm, holds in zip(node.inputs[1:], (True, False), strict=True):
                if not isinstance(condition, Const) or condition.value == holds:
                    self._check(arm, facts.union(_implied(condition, holds)), known)
        elif node.op == ELEMENT:
            tensor, operands = operands[0], operands[1:]
            for axis, (at, size) in enumerate(zip(operands, tensor.shape, strict=True)):
                span = _range_given(self.position(at), tuple(facts))
                if span and span[0] <= span[1] and (span[0] < 0 or span[1] >= size):
                    raise Error(
                        f"{described(tensor)}, but the index on its axis {axis} "
                        f"runs from {span[0]} to {span[1]}. {_way_inside(self.position(at))}"
                    )
        for each in operands:
            self._check(each, facts, known)


def _combiner(function: Combination) -> Combine:
    names = tuple(f"state_{at}" for at in range(len(function.ours))) if function.ours[1:] else ("state",)
    ours, theirs = (
        tuple(Var(name, side, type_of(x), (0, 0)) for name, x in zip(names, function.ours, strict=True))
        for side in ("ours", "theirs")
    )
    alone = Translation([], done=dict(zip(function.ours + function.theirs, ours + theirs, strict=True)))
    with prefixed("a reduction's function may use only its two arguments and numbers"):
        merged, start = (tuple(map(alone.number, each)) for each in (function.merged, function.identity))
        if alone.reductions:
            raise Error("it calls codegen.reduce.")
    return Combine(names, start, ours, theirs, merged, function.any_order)
