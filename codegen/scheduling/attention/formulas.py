"""Formulas seen through the maps that they read, with what is constant in them worked out.

A constant that only tells positions apart, as a range of integers or a causal mask does, becomes a formula
of its indices. So no kernel needs it, and the masks' tests can bound a loop.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache

import numpy as np

from codegen.ir import build, index
from codegen.ir.expr import Const, Expr, Load, Named, Prim, Var
from codegen.ir.interpreter import scalars
from codegen.ir.primitives import COMPARISONS
from codegen.ir.stages import Stage
from codegen.ir.types import BOOL, INDEX, Type
from codegen.scheduling.plan import Plan
from refimpl.graph import Array

MAX_DEPTH = 32  # maps, one within another
MAX_POSITION = 2**30
_CORNER = 8  # elements along each axis
_LINEAR = ("add", "subtract", "multiply", "negative", "minimum", "maximum", *COMPARISONS)
_EXACT = (*_LINEAR, "divide", "sqrt", "abs", "cast")  # every machine rounds these alike


def position_in(node: Expr) -> Expr | None:
    """The index that an integer is equal to."""
    if node.type.is_float or node.type in (BOOL, INDEX):
        return None
    match node:
        case Const(value) if abs(value) < MAX_POSITION:
            return index.number(value)
        case Prim("cast", (at,)) if at.type == INDEX and _fits(at, node.type):
            return at
    return None


def _fits(at: Expr, type: Type) -> bool:
    return max(type.least, -MAX_POSITION) <= at.span[0] and at.span[1] <= min(type.greatest, MAX_POSITION)


def _of_positions(node: Prim) -> Expr | None:
    positions = [at for each in node.args if (at := position_in(each))]
    match node.op, positions:
        case "as_index", [at]:
            return at
        case "cast", [at] if not node.type.is_half:
            return build.cast(at, node.type)
        case "wrap_index", [at, length] if at.span[0] >= 0 and at.span[1] < length.span[0]:
            return node.args[0]
        case op, _ if op in _LINEAR and len(positions) == len(node.args):
            found = build.prim(op, *positions)
            return build.cast(found, node.type) if found.type == BOOL or _fits(found, node.type) else None
    return None


def _is_choice(node: Expr) -> bool:
    """Whether it is a constant, or selects among constants."""
    is_select = isinstance(node, Prim) and node.op == "select"
    return isinstance(node, Const) or (is_select and all(map(_is_choice, node.children[1:])))


def _evaluated(node: Prim, args: Sequence[Expr]) -> Expr:
    """An operation on constants, of which one may be a choice."""
    for at, each in enumerate(args):
        if not isinstance(each, Const):
            arms = (_evaluated(node, [*args[:at], arm, *args[at + 1 :]]) for arm in each.children[1:])
            return _folded(build.select(each.children[0], *arms))
    values = [scalars.constant(each.value, each.type) for each in args if isinstance(each, Const)]
    with np.errstate(all="ignore"):
        return build.const(scalars.primitive(node.op, args[0].type, node.type)(*values), node.type)


def _folded(node: Expr) -> Expr:
    match node:
        case Named(_, value):
            return value
        case Prim("select", (condition, Const(holds), Const())) if node.type == BOOL:
            return condition if holds else ~condition
        case Prim("less" | "less_equal" as op, (a, Prim("minimum", (b, c)))) if position_in(a):
            return _folded(build.prim(op, a, b)) & _folded(build.prim(op, a, c))  # one may be known
        case Prim("cast", (Prim("cast", (narrow,)) as wide,)) if narrow.type == node.type:
            if node.type.is_float and wide.type.is_float and wide.type.bits > node.type.bits:
                return narrow
    if not isinstance(node, Prim) or any(each.type.is_narrow for each in (node, *node.args)):
        return node
    is_foldable = node.op in _EXACT and node.type != INDEX and all(map(_is_choice, node.args))
    if is_foldable and sum(not isinstance(each, Const) for each in node.args) <= 1:
        return _evaluated(node, node.args)
    return _of_positions(node) or node


@lru_cache(maxsize=2048)  # each level of an expansion folds again what the levels below it have given
def folded(formula: Expr) -> Expr:
    """The same bits from a shorter formula, with no names in it."""
    return _folded(build.rebuilt(formula, [*map(folded, formula.children)]))


Pattern = Callable[[Sequence[Expr]], Expr]


def _progression(data: Array, type: Type) -> Pattern | None:
    """Of integers that grow by a fixed step along each axis."""
    if data.dtype.kind not in "iu" or max(-int(data.min()), int(data.max())) >= MAX_POSITION:
        return None
    for part in data[(slice(_CORNER),) * data.ndim], data:  # a table of weights fails before it is widened
        wide = part.astype(np.int64)
        steps = [np.diff(wide, axis=axis) for axis in range(data.ndim)]
        if any(each.size and each.min() != each.max() for each in steps):
            return None
    slopes, first = [int(each.flat[0]) if each.size else 0 for each in steps], int(data.flat[0])
    return lambda at: build.cast(index.combine(zip(at, slopes, strict=True), first), type)


def _band(data: Array, type: Type) -> Pattern | None:
    """Of matrices that all have one value on some neighbouring diagonals, and another elsewhere."""
    if data.ndim < 2:
        return None
    bits = data.view(f"u{data.itemsize}").reshape(-1, *data.shape[-2:])
    rows = len(bits[0])
    diagonals = np.concatenate([bits[0, :0:-1, 0], bits[0, 0]])  # from the lower left corner
    edges = [int(at) + 1 for at in np.flatnonzero(diagonals[1:] != diagonals[:-1])[:3]]
    if len(edges) > 2 or (len(edges) == 2 and diagonals[0] != diagonals[-1]):
        return None
    if (bits[0, 1:, 1:] != bits[0, :-1, :-1]).any() or (bits[1:] != bits[0]).any():
        return None
    start, stop = [0, *edges, len(diagonals)][len(edges) // 2 :][:2]
    inside, outside = (build.const(diagonals.view(data.dtype)[at].item(), type) for at in (start, -1))

    def element(at: Sequence[Expr]) -> Expr:
        tests = at[-1] - at[-2] + rows - 1 - start, stop - 1 - (at[-1] - at[-2] + rows - 1)
        return build.select(index.inside(tests[not start :]), inside, outside)

    return element


def placed(stage: Stage, read: Load) -> build.Rule | None:
    """What puts a stage's formulas at the element that a load reads, if its loops are that tensor's axes."""
    if len(stage.stores) != 1 or stage.computed_at or stage.tests:
        return None
    loops = {loop.var for loop in stage.loops if loop.role == "spatial" and loop.extent > 1}
    pairs = list(zip(stage.stores[0].indices, read.indices, strict=True))
    values = {var: at for var in loops for own, at in pairs if own is var}
    if len(values) != len(loops) or len(values) != sum(bool(own.vars) for own, _ in pairs):
        return None
    return build.substituter(values)


@dataclass
class Expansion:
    """Puts the formulas of plain maps in place of their loads, and notes which stages it has looked into."""

    plan: Plan
    seen: dict[str, Stage] = field(default_factory=dict)
    _patterns: dict[str, Pattern | None] = field(default_factory=dict)

    def maker(self, read: Load) -> Stage | None:
        found = self.plan.writers([read.buffer]) if read.buffer.scope == "temporary" else []
        if len(found) != 1 or self.plan.guests(found[0]):
            return None
        return self.seen.setdefault(found[0].name, found[0])

    def _known(self, read: Load, depth: int) -> Expr | None:
        """An element that no input affects, as a formula with no load in it."""
        name = read.buffer.name
        if (value := self.plan.tensors.fixed.get(name)) is None or not value.size:
            return None
        if read.type.is_narrow or depth > MAX_DEPTH:
            return None
        is_one = all(isinstance(at, Const) for at in read.indices) and build.in_bounds(read)
        if value.data is not None and is_one:
            return build.const(value.data[tuple(at.span[0] for at in read.indices)].item(), read.type)
        if value.data is not None:
            if name not in self._patterns:
                self._patterns[name] = _band(value.data, read.type) or _progression(value.data, read.type)
            pattern = self._patterns[name]
            return pattern and pattern(read.indices)
        stages = self.plan.lowered[name][1] if name in self.plan.lowered else []  # it may be precomputed
        if len(stages) != 1 or not stages[0].is_plain_map or not (put := placed(stages[0], read)):
            return None
        values = {
            each: self._known(each, depth + 1) for each in build.loads([put(stages[0].stores[0].value)])
        }
        if None in values.values() or any(build.loads(each.children) for each in values):
            return None

        def known(node: Expr) -> Expr:
            found = values.get(node) if isinstance(node, Load) else None
            return build.guarded(found, node.guard, node.fill) if found and isinstance(node, Load) else node

        return folded(build.rewriter(known)(put(stages[0].stores[0].value)))

    def expanded(self, formula: Expr, admits: Callable[[Load, Expr], bool], depth: int = 0) -> Expr:
        """`admits` is asked about each load, and the formula that would take its place."""

        def rule(node: Expr) -> Expr:
            if not isinstance(node, Load):
                return _folded(node)
            found = self._known(node, depth)
            stage = None if found or depth > MAX_DEPTH else self.maker(node)
            # What a strategy has laid out is meant to be stored.
            if stage and stage.is_plain_map and not node.buffer.order and (put := placed(stage, node)):
                found = self.expanded(put(stage.stores[0].value), admits, depth + 1)
                found = found if admits(node, found) else None
            return folded(build.guarded(found, node.guard, node.fill)) if found else node

        return build.rewriter(rule)(formula)

    def commit(self, stage: Stage) -> None:
        """Puts a stage in the plan. It takes the notes of those that now have no reader, which go."""
        self.plan.put(stage)
        gone: list[Stage] = []
        waiting = [name for name in self.seen if name != stage.name]
        while waiting := sorted({name for name in waiting if name in self.plan}, key=self.plan.rank):
            last = self.plan[waiting.pop()]
            is_idle = not (self.plan.readers(last) or self.plan.guests(last))
            if is_idle and all(each.scope == "temporary" for each in last.outputs):
                self.plan.remove(last.name)
                gone.insert(0, last)
                waiting += [each.name for each in self.plan.writers(read.buffer for read in last.reads)]
        notes = dict.fromkeys(note for each in (*gone, stage) for note in each.notes)
        self.plan.put(replace(stage, notes=tuple(notes)))


def holds(formulas: Iterable[Expr], part: Expr) -> bool:
    return part in build.nodes(formulas)


def is_rounding(node: Expr) -> bool:
    """Whether it converts a float, and to no narrow type: that would be quantising, which must be kept."""
    is_cast = isinstance(node, Prim) and node.op == "cast"
    return is_cast and all(x.type.is_float and not x.type.is_narrow for x in (node, *node.children))


def uncast(formula: Expr) -> Expr:
    """A float without the roundings around it."""
    while is_rounding(formula):
        formula = formula.children[0]
    return formula


def kept_wide(formula: Expr, product: Var) -> Expr:
    """A score whose steps stay in the product's type, where the program rounds them to 16 bits."""

    def wide(node: Expr) -> Expr:
        match node:
            case Prim("cast", (value,)) if node.type.is_half and product in node.vars:
                return build.cast(value, product.type)
            case Prim("select", (condition, a, b)) if product in node.vars:
                return build.select(condition, wide(a), wide(b))
        return build.cast(node, product.type)

    def rule(node: Expr) -> Expr:
        match node:
            case Prim("cast", (value,)) if value.type.is_half and node.type == product.type:
                return wide(value)
        return node

    return folded(build.rewriter(rule)(formula))
