"""Lengths that are known only at run time, such as how much of a key-value cache is filled.

Each is read once, into a variable. A mask that compares the keys' positions with one is then a test on
indices, as a causal mask is, and so it can bound the loop over the keys.
"""

from dataclasses import replace

from codegen.ir import build, index
from codegen.ir.expr import Const, Expr, Prim, Var
from codegen.ir.primitives import COMPARISONS
from codegen.ir.stmt import Declare
from codegen.ir.types import INDEX
from codegen.scheduling.attention.form import Attention
from codegen.scheduling.attention.formulas import MAX_POSITION, folded, position_in


def _parts(test: Expr) -> list[Expr]:
    """Tests that all hold just where this one does, with no `minimum` that two can stand for."""
    for atom, times in index.parts(test)[0]:
        if isinstance(atom, Prim) and atom.op == ("minimum" if times > 0 else "maximum"):
            return [part for each in atom.args for part in _parts(test + times * (each - atom))]
    return [test]


def with_lengths(form: Attention) -> tuple[Attention, tuple[Declare, ...]]:
    """Attention whose formulas use such variables, and their declarations."""
    batch, lengths = {loop.var for loop in form.batch}, dict[Expr, Var]()

    def is_length(node: Expr) -> bool:
        is_integer = node.type.dtype in ("int32", "int64")
        return is_integer and node.vars <= batch and bool(build.loads([node]))

    def length(value: Expr, low: int, high: int) -> Expr:
        var = Var("length", f"{form.name} {len(lengths)}", INDEX, (low, high))
        return build.cast(
            index.settled(lengths.setdefault(build.as_index(value, low, high), var)), value.type
        )

    def checked(node: Expr) -> Expr:
        """An index that has been checked has a known range, and so does arithmetic on it."""
        match node:
            case Prim("wrap_index", (_, Const(size))) if is_length(node) and size < MAX_POSITION:
                return length(node, 0, size - 1)
        return node

    def clamped(value: Expr, other: Expr) -> Expr:
        """Any other number compares with a key's position as it does once it is clamped."""
        if not (is_length(value) and (at := position_in(other)) and form.key.var in at.vars):
            return value
        low, high = at.span[0] - 1, at.span[1] + 1
        return length(build.prim("minimum", build.prim("maximum", value, low), high), low, high)

    def compared(node: Expr) -> Expr:
        match node:
            case Prim(op, (a, b)) if op in COMPARISONS:
                return build.prim(op, clamped(a, b), clamped(b, a))
            case Prim("inside", tests):
                return index.inside(part for test in tests for part in _parts(test))
        return node

    def rewritten(formula: Expr) -> Expr:
        for rule in checked, compared:
            formula = folded(build.rewriter(rule)(formula))
        return formula

    score = rewritten(form.score)
    if not any(var in test.vars for test in replace(form, score=score).tests for var in lengths.values()):
        return form, ()
    found = replace(form, score=score, right=rewritten(form.right), value=rewritten(form.value))
    return found, tuple(Declare(var, value) for value, var in lengths.items())
