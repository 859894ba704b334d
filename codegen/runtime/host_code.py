"""Reads the little C that a CUDA text's entry may hold: declarations of pointers, and launches.
`host_flow` reads the loops and branches around them.

Whatever it accepts means what it means to a C++ compiler. It refuses all else.
"""

import copy
import functools
import operator
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from pycparser import CParser, c_ast
from pycparser.c_parser import ParseError

from codegen.ir.types import SUFFIXES, Type
from refimpl.errors import Error

_TOKEN = re.compile(r"\w+|\S")
_WORD = re.compile(r"\w+")
_PLAIN = re.compile(r"[\w\s()\[\],=+\-*/%]*")  # no directive, string or block
_POINTER_TYPE = re.compile(r"\b([a-zA-Z_][\w\s]*)\*(?=\s*(?:\)|\w+\s*=))")  # in a cast or a declaration
_MISREAD = re.compile(r"\b(?:static|thread_local)\b|\b(?:dim3|LAUNCH)\s*\)")  # a kept address; a cast
_NO_ARGUMENTS = re.compile(r",\s*\)\s*$")
_LITERAL = re.compile(r"(0x[\da-f]+|0b[01]+|0[0-7]*|[1-9]\d*)(u?l{0,2}|l{1,2}u)", re.ASCII)
_QUALIFIERS = {"const", "volatile", "__restrict__", "__restrict"}
_BYTES = {
    **dict.fromkeys(["char", "signed char", "unsigned char", "bool"], 1),
    **{suffix: 1 for dtype, suffix in SUFFIXES.items() if Type(dtype).is_narrow and Type(dtype).is_float},
    **dict.fromkeys(["short", "unsigned short", "f16", "bf16", "half", "__half", "__nv_bfloat16"], 2),
    **dict.fromkeys(["int", "unsigned", "unsigned int", "float"], 4),
    **dict.fromkeys(["long", "unsigned long", "long long", "unsigned long long", "double"], 8),
    **{f"{sign}int{bits}_t": bits // 8 for sign in ("", "u") for bits in (8, 16, 32, 64)},
    **{f"{name}{lanes}": 4 * lanes for name in ("float", "int", "uint") for lanes in (2, 4)},
}


@dataclass(frozen=True)
class Pointer:
    buffer: int  # counts the entry's tensors, then the constants, the workspace and the fault
    offset: int = 0  # bytes
    into: int = field(default=0, compare=False)  # of those, how many were added to a declared pointer


@dataclass(frozen=True)
class GridLaunch:
    kernel: str
    grid: tuple[int, ...]
    block: tuple[int, ...]
    arguments: tuple[Pointer, ...]


@dataclass(frozen=True)
class Typed:
    """A pointer, with the type that it points to."""

    pointer: Pointer
    element: str
    declared: bool = False


@dataclass(frozen=True)
class _Integer:
    value: int
    bits: int
    unsigned: bool

    @property
    def fits(self) -> bool:
        half = 1 << self.bits - 1
        return 0 <= self.value < 2 * half if self.unsigned else -half <= self.value < half


def unreadable() -> Error:
    return Error(
        "a CUDA entry may hold only pointers, as in `float *t = (float *)(workspace + 256);`, and launches, "
        "as in `LAUNCH(kernel, dim3(32, 1, 1), dim3(256, 1, 1), x, t);`. "
        "Those may stand in `for (int64_t step = 0; step < 8; step++) {...}` and `if (is_set(flag)) {...}`. "
        "Sizes must be made of numbers and + - * /."
    )


def element_of(parameter: str) -> str:
    """What a parameter points to, in the words of its declaration. `const float x[8]` gives `float`."""
    plain = re.sub(r"(\w+)\s*\[[^\[\]]*\]\s*$", r"* \1", parameter)
    *words, _name = (each for each in _TOKEN.findall(plain) if each not in _QUALIFIERS)
    return " ".join(words[:-1]) if words[-1:] == ["*"] else parameter.strip()


def only_names_a_type(macro: str, replacement: str) -> bool:
    """Whether the macro is as harmless as a typedef, and so need not be expanded."""
    words = " ".join(each for each in replacement.split() if each not in _QUALIFIERS)
    return macro not in _BYTES and (words in _BYTES or replacement.strip() in _QUALIFIERS)


def _literal(token: str) -> _Integer:
    """It has the first type that its form allows and that holds it."""
    if not (found := _LITERAL.fullmatch(token.lower())):
        raise unreadable()
    digits, suffix = found.groups()
    value = int(digits, 8 if digits[0] == "0" and digits.isdigit() else 0)
    for bits in (64,) if "l" in suffix else (32, 64):
        for unsigned in (True,) if "u" in suffix else (False, True) if digits[0] == "0" else (False,):
            if (number := _Integer(value, bits, unsigned)).fits:
                return number
    raise Error(f"the number {token} is too large for any of C's types.")


def _quotient(first: int, second: int) -> int:
    if not second:
        raise Error("a size is divided by 0.")
    return abs(first) // abs(second) * (1 if (first < 0) == (second < 0) else -1)


def _remainder(first: int, second: int) -> int:
    return first - second * _quotient(first, second)


_OPERATORS = {"+": operator.add, "-": operator.sub, "*": operator.mul, "/": _quotient, "%": _remainder}


def _arithmetic(left: _Integer, sign: str, right: _Integer) -> _Integer:
    bits = max(left.bits, right.bits)
    unsigned = any(each.unsigned and each.bits == bits for each in (left, right))
    result = _Integer(_OPERATORS[sign](left.value, right.value), bits, unsigned)
    if not result.fits or (unsigned and min(left.value, right.value) < 0):
        kind = f"{'u' * unsigned}int{bits}_t"
        raise Error(
            f"{left.value} {sign} {right.value} overflows {kind}. Write its numbers with the suffix LL."
        )
    return result


@functools.lru_cache(maxsize=1024)  # a text is read each time that it is compiled
def _parsed(text: str) -> tuple[Any, dict[str, str]]:
    """A statement's tree, and the words of the types in it. pycparser knows each by a new name."""
    types: dict[str, str] = {}

    def named(found: re.Match[str]) -> str:
        types[name := f"${len(types)}"] = " ".join(found[1].split())
        return f"{name} *"

    if not _PLAIN.fullmatch(text) or _MISREAD.search(text):
        raise unreadable()
    code = _WORD.sub(lambda found: "" if found[0] in _QUALIFIERS else found[0], text)
    code = _POINTER_TYPE.sub(named, _NO_ARGUMENTS.sub(")", code))
    declared = "".join(f"typedef int {name};" for name in types)
    try:
        (statement,) = CParser().parse(f"{declared} void f(void) {{ {code}; }}").ext[-1].body.block_items
    except (ParseError, ValueError, TypeError):
        raise unreadable() from None
    return statement, types


class Reader:
    """Reads statements in turn. `pointers` are the entry's parameters, with a constant as `constants[n]`."""

    def __init__(self, pointers: Mapping[str, Typed], sizes: Sequence[int]) -> None:
        self._pointers, self._sizes = dict(pointers), sizes
        self._counters: dict[str, list[int]] = {}  # each in a cell, which the blocks inside share

    def nested(self) -> "Reader":
        """For a block, whose declarations end with it."""
        inner = copy.copy(self)
        inner._pointers, inner._counters = dict(self._pointers), dict(self._counters)
        return inner

    def declare_counter(self, name: str, value: int = 0) -> None:
        self._counters[name] = [value]

    def counter(self, name: str) -> int:
        if name not in self._counters:
            raise unreadable()
        return self._counters[name][0]

    def advance(self, name: str) -> None:
        self._counters[name][0] += 1

    def flag(self, text: str) -> Pointer:
        """The argument of `is_set`."""
        node, self._types = _parsed(text)
        if (pointer := self._pointer(node)).offset >= self._sizes[pointer.buffer]:
            raise Error("out of bounds: is_set reads past the end of its tensor.")
        return pointer

    def statement(self, text: str) -> GridLaunch | None:
        """The launch, if it is one. It comes without its semicolon."""
        node, self._types = _parsed(text)
        match node:
            case c_ast.FuncCall(
                name=c_ast.ID(name="LAUNCH"),
                args=c_ast.ExprList(exprs=[c_ast.ID(name=kernel), grid, block, *rest]),
            ):
                shape = self._dimensions(grid), self._dimensions(block)
                return GridLaunch(kernel, *shape, tuple(map(self._pointer, rest)))
            case c_ast.Decl(name=name):
                self._pointers[name] = Typed(
                    replace(self._pointer(node.init), into=0), self._element(node.type), True
                )
                self._counters.pop(name, None)
            case c_ast.EmptyStatement() | c_ast.Cast(expr=c_ast.ID()):  # `(void)unused`
                pass
            case _:
                raise unreadable()
        return None

    def number(self, text: str) -> int:
        node, self._types = _parsed(text)
        return self._integer(node)

    def _element(self, node: Any) -> str:
        match node:
            case c_ast.PtrDecl(type=c_ast.TypeDecl(type=c_ast.IdentifierType(names=[name]))) if (
                name in self._types
            ):
                return self._types[name]
        raise unreadable()

    def _dimensions(self, node: Any) -> tuple[int, ...]:
        match node:
            case c_ast.FuncCall(name=c_ast.ID(name="dim3")) if len(sizes := list(node.args or ())) <= 3:
                return (*map(self._integer, sizes), 1, 1, 1)[:3]
        return self._integer(node), 1, 1

    def _integer(self, node: Any) -> int:
        if not isinstance(found := self._value(node), _Integer):
            raise unreadable()
        return found.value

    def _pointer(self, node: Any) -> Pointer:
        if not isinstance(found := self._value(node), Typed):
            raise unreadable()
        return found.pointer

    def _value(self, node: Any) -> _Integer | Typed:
        match node:
            case c_ast.Constant(value=token):
                return _literal(token)
            case c_ast.ID(name=name):
                return (
                    _Integer(self.counter(name), 64, False) if name in self._counters else self._named(name)
                )
            case c_ast.UnaryOp(op="-") if isinstance(number := self._value(node.expr), _Integer):
                return _arithmetic(replace(number, value=0), "-", number)
            case c_ast.ArrayRef(name=c_ast.ID(name=name)):
                return self._named(f"{name}[{self._integer(node.subscript)}]")
            case c_ast.Cast():
                return Typed(self._pointer(node.expr), self._element(node.to_type.type))
            case c_ast.BinaryOp(op=sign):
                return self._apply(self._value(node.left), sign, self._value(node.right))
        raise unreadable()

    def _named(self, name: str) -> Typed:
        if name not in self._pointers:
            raise Error(
                f"{name!r} is neither a tensor of the entry nor a pointer that it has declared. "
                "Sizes must be made of numbers and + - * /."
            )
        return self._pointers[name]

    def _apply(self, left: _Integer | Typed, sign: str, right: _Integer | Typed) -> _Integer | Typed:
        match left, sign, right:
            case _Integer() as first, _, _Integer() as second if sign in _OPERATORS:
                return _arithmetic(first, sign, second)
            case (Typed() as start, "+" | "-", _Integer(count)) | (_Integer(count), "+", Typed() as start):
                return self._moved(start, count if sign == "+" else -count)
        raise unreadable()

    def _moved(self, start: Typed, count: int) -> Typed:
        if start.element not in _BYTES:
            raise Error(
                f"cannot add to a pointer to `{start.element}`, whose size is not known here. "
                "Cast it to `char *`, and add bytes."
            )
        buffer, offset = start.pointer.buffer, start.pointer.offset + count * _BYTES[start.element]
        if not 0 <= offset <= self._sizes[buffer]:
            what = "the workspace" if buffer == len(self._sizes) - 2 else "that tensor"
            raise Error(f"out of bounds: {what} has {self._sizes[buffer]} bytes, and no offset {offset}.")
        into = start.pointer.into + (offset - start.pointer.offset) * start.declared
        return replace(start, pointer=Pointer(buffer, offset, max(into, 0)))
