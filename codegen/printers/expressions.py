"""Expressions in C's syntax, with no more brackets than C and its compilers' warnings ask for."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from codegen.ir import index
from codegen.ir.expr import Address, Affine, Const, Expr, Load, Named, Prim, Var
from codegen.ir.types import BOOL, FLOAT32, INDEX, INT32, Type
from codegen.printers.names import Names
from codegen.runtime.library import c_type

CHOICE, LOGIC, BITS, COMPARISON, SUM, PRODUCT, PREFIX, ATOM = range(8)
_ARITHMETIC = {
    "add": ("+", SUM),
    "subtract": ("-", SUM),
    "multiply": ("*", PRODUCT),
    "divide": ("/", PRODUCT),
}
_COMPARISONS = {
    "equal": "==",
    "not_equal": "!=",
    "less": "<",
    "less_equal": "<=",
    "greater": ">",
    "greater_equal": ">=",
}
_BITWISE = {"and": "&", "or": "|", "xor": "^"}


class Text(NamedTuple):
    text: str
    level: int = ATOM  # how tightly it binds

    def at(self, level: int) -> str:
        return self.text if self.level >= level else f"({self.text})"


def _infix(a: Text, sign: str, b: Text, level: int) -> Text:
    if level >= SUM:
        return Text(f"{a.at(level)} {sign} {b.at(level + 1)}", level)
    floor = {LOGIC: COMPARISON, BITS: PREFIX, COMPARISON: SUM}[level]
    operands = [f"({x.text})" if x.text[0] == "!" and level > LOGIC else x.at(floor) for x in (a, b)]
    return Text(f"{operands[0]} {sign} {operands[1]}", level)


def _prefix(sign: str, operand: Text) -> Text:
    doubled = sign == operand.text[0] == "-"
    return Text(sign + operand.at(ATOM if doubled else PREFIX), PREFIX)


def _is_splat(node: Expr) -> bool:
    return isinstance(node, Prim) and node.op == "splat"


def _is_zero_test(test: Expr) -> bool:
    """Whether it holds only where one atom, which is never negative, is 0."""
    return (
        isinstance(test, Affine)
        and len(test.terms) == 1
        and test.terms[0][1] == -1
        and test.offset == 0 == test.span[1]
    )


def call(function: str, arguments: Sequence[Text]) -> Text:
    return Text(f"{function}({', '.join(each.text for each in arguments)})")


class Expressions:
    def __init__(self, names: Names, index_type: Type = INT32) -> None:
        self.names, self.index_type = names, index_type

    def stored(self, type: Type) -> Type:
        return self.index_type if type == INDEX else type

    def type(self, type: Type) -> str:
        return c_type(self.stored(type))

    def __call__(self, node: Expr) -> Text:
        match node:
            case Const():
                return self.constant(node)
            case Var():
                return Text(self.names[node.key])
            case Affine(terms, offset):
                return self.affine(terms, offset)
            case Named(_, value):
                return self(value)
            case Load(guard=guard, fill=fill):
                element = self.element(node)
                return element if fill is None else self.choice(self.tests(guard), element, self(fill))
            case Address(buffer, indices):
                if indices[-1:] == (index.number(0),):
                    return self.element(Address(buffer, indices[:-1]))
                return _prefix("&", self.element(node))
        assert isinstance(node, Prim)
        return self.primitive(node)

    def constant(self, node: Const) -> Text:
        value, type = node.value, node.type
        if type.is_float and type.working != type:
            return call(f"{type.suffix}_from_f32", [self.constant(Const(value, FLOAT32))])
        if type == BOOL:
            return Text(str(value).lower())
        if not type.is_float:
            if type.bits >= 32 and type != INDEX and value and value in (type.least, type.greatest):
                return Text(f"{type.dtype.upper()}_{'MIN' if value < 0 else 'MAX'}")
            text = f"{value}{ {'uint32': 'u', 'uint64': 'ull'}.get(type.dtype, '') }"
        elif math.isfinite(value):
            text = f"{np.float32(value)!s}f" if type == FLOAT32 else repr(value)
        else:
            text = "NAN" if math.isnan(value) else "INFINITY" if value > 0 else "-INFINITY"
        return Text(text, PREFIX if text[0] == "-" else ATOM)

    def element(self, node: Load | Address) -> Text:
        if isinstance(node, Load) and node.buffer.is_packed:
            return call(
                f"unpack_{node.type.suffix}", [Text(self.names[node.buffer.key]), self(*node.indices)]
            )
        return Text(self.names[node.buffer.key] + "".join(f"[{self(each).text}]" for each in node.indices))

    def affine(self, terms: index.Terms, offset: int) -> Text:
        parts = [(times, self(atom)) for atom, times in terms]
        signed = [(n < 0, x if abs(n) == 1 else _infix(Text(str(abs(n))), "*", x, PRODUCT)) for n, x in parts]
        if offset or not signed:
            signed.append((offset < 0, Text(str(abs(offset)))))
        signed.insert(0, signed.pop(next((at for at, (negative, _) in enumerate(signed) if not negative), 0)))
        total = _prefix("-", signed[0][1]) if signed[0][0] else signed[0][1]
        for negative, part in signed[1:]:
            total = _infix(total, "-" if negative else "+", part, SUM)
        return total

    def test(self, test: Expr) -> Text:
        terms, offset = index.parts(test)
        rising = tuple(term for term in terms if term[1] > 0)
        falling = tuple((atom, -times) for atom, times in terms if times < 0)
        if falling:
            return _infix(self.affine(falling, 0), "<", self.affine(rising, offset + 1), COMPARISON)
        return _infix(self.affine(rising, 0), ">=", self.affine((), -offset), COMPARISON)

    def tests(self, guard: Sequence[Expr]) -> Text:
        texts = [
            _infix(self(-x), "==", Text("0"), COMPARISON) if _is_zero_test(x) else self.test(x) for x in guard
        ]
        return texts[0] if len(texts) == 1 else Text(" && ".join(each.text for each in texts), LOGIC)

    def choice(self, condition: Text, chosen: Text, otherwise: Text) -> Text:
        return Text(f"{condition.at(LOGIC)} ? {chosen.at(LOGIC)} : {otherwise.text}", CHOICE)

    def cast(self, value: Expr, to: Type) -> Text:
        source, to = self.stored(value.type), self.stored(to)
        if source == to:
            return self(value)
        if (
            to.lanes > 1
            or to.working != to
            or (source.is_float and (source.working != source or not to.is_float))
        ):
            return call(f"{to.suffix}_from_{source.suffix}", [self(value)])
        return _prefix(f"({self.type(to)})", self(value))

    def _operands(self, args: Sequence[Expr]) -> list[Text]:
        """The operands of an operator. Beside a vector of floats, a scalar needs no splat."""
        splats = [_is_splat(each) and each.type.is_float for each in args]
        return [
            self(x.children[0] if splat and not all(splats) else x)
            for x, splat in zip(args, splats, strict=True)
        ]

    def has_arithmetic(self, op: str, type: Type) -> bool:
        wraps = type.dtype.startswith("uint") and (type.bits >= 32 or type.lanes > 1)
        return type.is_float or type == INDEX or (wraps and op != "divide")

    def _operator(self, op: str, args: Sequence[Expr]) -> Text | None:
        """The text of a primitive that one of C's operators computes, with no undefined behaviour."""
        type = args[0].type
        if op in _ARITHMETIC and self.has_arithmetic(op, type):
            a, b = self._operands(args)
            return _infix(a, _ARITHMETIC[op][0], b, _ARITHMETIC[op][1])
        if op in _COMPARISONS:
            a, b = self._operands(args)
            return _infix(a, _COMPARISONS[op], b, COMPARISON)
        if op in ("floordiv", "mod"):
            return _infix(self(args[0]), "/" if op == "floordiv" else "%", self(args[1]), PRODUCT)
        if op in _BITWISE:
            logical = {"and": ("&&", LOGIC), "or": ("||", LOGIC), "xor": ("!=", COMPARISON)}[op]
            sign, level = logical if type == BOOL else (_BITWISE[op], BITS)
            return _infix(self(args[0]), sign, self(args[1]), level)
        if op == "not" and (type == BOOL or type.bits >= 32 or type.lanes > 1):
            return _prefix("!" if type == BOOL else "~", self(args[0]))
        return _prefix("-", self(args[0])) if op == "negative" and type.is_float else None

    def primitive(self, node: Prim) -> Text:
        op, args = node.op, node.args
        if op == "inside":
            return self.tests(args)
        if op in ("cast", "as_index"):
            return self.cast(args[0], node.type)
        if op == "unpack":
            return call(f"unpack_{Type(args[0].type.dtype, node.type.lanes).suffix}", [self(args[0])])
        if op in ("select", "when") and args[0].type == BOOL:
            return self.choice(*map(self, args))
        if op == "fma" and (splats := [each for each in args[:2] if _is_splat(each)]):
            vector = args[args[0] is splats[0]]
            return call(
                f"axpy_{node.type.suffix}", [self(splats[0].children[0]), self(vector), self(args[2])]
            )
        type = self.stored(node.primitive.shared([each.type for each in args]) or node.type)
        return self._operator(op, args) or call(f"{op}_{type.suffix}", [*map(self, args)])
