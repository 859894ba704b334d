"""Dimensions whose names are arithmetic on others, such as `past_sequence_length + sequence_length`."""

import ast
import math
import operator
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import Any

from refimpl.errors import Error

_LONGEST = 400  # characters, which bounds how deep a formula nests and how large its numbers get
_OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.USub: operator.neg,
}
# As SymPy and PyTorch's exporter print them, in lower case. Each has its number of operands, or 0 for any.
_FUNCTIONS: dict[str, tuple[Callable[..., Any], int]] = {
    "floor": (math.floor, 1),
    "ceil": (math.ceil, 1),
    "ceiling": (math.ceil, 1),
    "mod": (operator.mod, 2),
    "floordiv": (operator.floordiv, 2),
    "min": (lambda *sizes: min(sizes), 0),
    "max": (lambda *sizes: max(sizes), 0),
}


def _step(tree: ast.expr) -> tuple[Callable[..., Any], list[ast.expr]]:
    """What a node of a formula applies, and to what. Raises `ValueError` for anything but arithmetic."""
    match tree:
        case ast.BinOp(left, op, right) if type(op) in _OPERATORS:
            return _OPERATORS[type(op)], [left, right]
        case ast.UnaryOp(op, operand) if type(op) in _OPERATORS:
            return _OPERATORS[type(op)], [operand]
        case ast.Call(ast.Name(name), [_, *_] as operands, []) if name.lower() in _FUNCTIONS:
            function, count = _FUNCTIONS[name.lower()]
            if count in (0, len(operands)):
                return function, list(operands)
        case ast.Constant(int(number) | float(number)):
            exact = Fraction(str(number))
            return lambda: exact, []
    raise ValueError("it is no arithmetic")


def _names(tree: ast.expr) -> list[str]:
    return [tree.id] if isinstance(tree, ast.Name) else [x for each in _step(tree)[1] for x in _names(each)]


def _value(tree: ast.expr, sizes: Mapping[str, int]) -> Fraction:
    if isinstance(tree, ast.Name):
        return Fraction(sizes[tree.id])
    function, operands = _step(tree)
    return Fraction(function(*(_value(each, sizes) for each in operands)))


@dataclass(frozen=True)
class SizeFormula:
    text: str
    tree: ast.expr
    parts: tuple[str, ...]

    @staticmethod
    def read(text: str) -> "SizeFormula | None":
        """None for a name that is no arithmetic. The text is parsed, and never run."""
        plain = text.isascii() and all(each.isalnum() or each in " _+-*/%(),." for each in text)
        if not plain or len(text) > _LONGEST:
            return None
        try:
            tree = ast.parse(text.strip(), mode="eval").body
            parts = tuple(dict.fromkeys(_names(tree)))
        except (SyntaxError, ValueError, RecursionError):
            return None
        return SizeFormula(text, tree, parts) if parts and parts != (text,) else None

    def size(self, known: Mapping[str, int]) -> int:
        given = ", ".join(f"{part}={known[part]}" for part in self.parts)
        try:
            size = _value(self.tree, known)
        except ZeroDivisionError:
            raise Error(f"dimension {self.text!r} divides by zero with {given}. Give other sizes.") from None
        if size < 0 or size.denominator != 1:
            raise Error(
                f"dimension {self.text!r} comes to {size} with {given}, which is no size. "
                "Give other sizes, or give this one by its whole name."
            )
        return int(size)

    def solved(self, part: str, known: Mapping[str, int]) -> int | None:
        """The size of its one open part, if the whole is known and grows with that in a straight line."""
        try:
            first, second = (_value(self.tree, {**known, part: size}) for size in (0, 1))
            size = (known[self.text] - first) / (second - first)
            fits = size >= 0 and _value(self.tree, {**known, part: int(size)}) == known[self.text]
        except ZeroDivisionError:
            return None
        rounds = any(isinstance(each, ast.Call | ast.FloorDiv | ast.Mod) for each in ast.walk(self.tree))
        return int(size) if fits and not rounds else None


def work_out(formulas: Mapping[str, SizeFormula], given: Mapping[str, int]) -> dict[str, int]:
    """The given sizes, and those that follow from them.

    A size that is given stands, even against its formula: exporters write `past + 1` for any sequence.
    """
    known, before = dict(given), -1
    while len(known) > before:
        before = len(known)
        for name, formula in formulas.items():
            missing = [part for part in formula.parts if part not in known]
            if name not in known and not missing:
                known[name] = formula.size(known)
            elif name in known and len(missing) == 1:
                size = formula.solved(missing[0], known)
                known |= {} if size is None else {missing[0]: size}
    return known


def open_parts(
    names: Sequence[str], formulas: Mapping[str, SizeFormula], known: Mapping[str, int]
) -> list[str]:
    """What must still be given. A name such as `batch-size`, whose parts are nowhere else, stays whole."""
    missing: list[str] = []
    for name in (name for name in names if name not in known):
        parts = formulas[name].parts if name in formulas else ()
        apart = any(part in names or part in known for part in parts)
        missing += [part for part in parts if part not in known] if apart else [name]
    return list(dict.fromkeys(missing))
