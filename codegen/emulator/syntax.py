"""PTX text as a tree. Nothing here knows what an instruction means."""

import ast
import math
import pickle
import re
import struct
from collections.abc import Iterator
from functools import cache
from importlib.resources import files
from typing import Any, NamedTuple, TypeAlias

import lark

from codegen.runtime import cache as build_cache
from refimpl.errors import Error

_WORTH_CACHING = 20_000  # characters; a shorter text is parsed in a few hundredths of a second
_SPACES = {"reg", "param", "local", "shared", "global", "const"}
_TYPE = re.compile(r"pred|(?:[bsuf]|bf)(\d+)(?:x(\d))?")


class Single(NamedTuple):
    """A float32 literal, which is given by its bits. Any other real literal is a `float`."""

    bits: int


class Negation(NamedTuple):
    name: str


class Pair(NamedTuple):
    """Two destinations, as in `d|p`."""

    first: str
    second: str


class Sum(NamedTuple):
    """The address of a variable or a function, plus some bytes. `mask` picks one byte of that address."""

    name: str
    offset: int
    mask: int = 0


class MemoryOperand(NamedTuple):
    base: str | int
    offset: int


class Vector(NamedTuple):
    items: tuple["Operand", ...]


class Arguments(NamedTuple):
    items: tuple["Operand", ...]


Number: TypeAlias = int | float | Single
Operand: TypeAlias = str | Number | Negation | Pair | Sum | MemoryOperand | Vector | Arguments
Position: TypeAlias = tuple[int, int, int]  # a file's number, a line and a column


class PtxInstruction(NamedTuple):
    mnemonic: str  # the opcode with its modifiers, as in "add.rn.f32"
    operands: tuple[Operand, ...]
    guard: str  # "", "%p" or "!%p"
    line: int  # of the PTX


class Label(NamedTuple):
    name: str


class Targets(NamedTuple):
    name: str
    labels: tuple[str, ...]


class Loc(NamedTuple):
    position: Position
    inlined_at: Position | None


class Variable(NamedTuple):
    name: str
    space: str
    type: str
    item_size: int
    size: int  # bytes
    alignment: int
    copies: int  # `%r<8>` declares 8 registers. It is 0 for a single name
    external: bool
    values: tuple[Number | Sum, ...]


class Block(NamedTuple):
    statements: tuple["PtxInstruction | Label | Targets | Loc | Variable | Block", ...]


class PtxFunction(NamedTuple):
    name: str
    is_kernel: bool
    results: tuple[Variable, ...]
    parameters: tuple[Variable, ...]
    tunings: dict[str, tuple[int, ...]]  # as {"maxntid": (256, 1, 1)}
    body: Block | None


class PtxFile(NamedTuple):
    architecture: int  # 90 for sm_90
    files: dict[int, str]
    variables: dict[str, Variable]
    functions: dict[str, PtxFunction]


def parse(text: str) -> PtxFile:
    if len(text) < _WORTH_CACHING:
        return _parse(text)
    entry = build_cache.fetch(("ptx", _own_sources(), text), lambda _: pickle.dumps(_parse(text)))
    unit: PtxFile = pickle.loads(build_cache.content(entry))
    return unit


def walk(block: Block) -> Iterator[PtxInstruction]:
    for statement in block.statements:
        if isinstance(statement, Block):
            yield from walk(statement)
        elif isinstance(statement, PtxInstruction):
            yield statement


def bits_of(number: Number, type: str) -> int:
    """A literal as an operand or an initial value of this type."""
    if isinstance(number, Single):
        if type != "f64":
            return number.bits
        number = struct.unpack("f", struct.pack("I", number.bits))[0]
    if isinstance(number, float):
        return int.from_bytes(struct.pack("d" if type.endswith("64") else "f", number), "little")
    assert isinstance(number, int)
    return number % 2**64


@cache
def _own_sources() -> tuple[str, str]:
    folder = files("codegen.emulator")
    return (folder / "ptx.lark").read_text(), (folder / "syntax.py").read_text()


@cache
def _parser() -> lark.Lark:
    return lark.Lark(_own_sources()[0], parser="lalr", transformer=_GrammarActions())


def _parse(text: str) -> PtxFile:
    try:
        unit: Any = _parser().parse(text)
    except lark.UnexpectedInput as error:
        line = "".join(text.split("\n")[max(error.line, 1) - 1 :][:1]).strip()
        raise Error(f"cannot read line {error.line} of the PTX, at column {error.column}: {line}") from None
    assert isinstance(unit, PtxFile)
    return unit


def _number(text: str) -> Any:
    digits, negative = text.lstrip("-").removesuffix("U").lower(), text[0] == "-"
    if digits.startswith("0f"):
        return Single(int(digits[2:], 16) ^ negative << 31)
    if digits.startswith("0d"):
        value = struct.unpack(">d", bytes.fromhex(digits[2:].zfill(16)))[0]
    elif digits.isdecimal():
        value = int(digits, 8 if digits[0] == "0" else 10)
    else:
        value = int(digits, 0) if digits.startswith(("0x", "0b")) else float(digits)
    return -value if negative else value


def _flattened(values: Any) -> Iterator[Any]:
    if isinstance(values, list):
        for each in values:
            yield from _flattened(each)
    elif values is not None:
        yield values


def _variable(directives: dict[str, int], declarator: Any) -> Variable:
    name, count, extents, initializer = declarator
    space = next((word for word in directives if word in _SPACES), "")
    type = next(filter(None, map(_TYPE.fullmatch, directives)), None)
    if not space or not type:
        raise Error(f"line {name.line} of the PTX declares '{name}' with no state space or no known type.")
    item_size = int(type[1] or 8) // 8 * int(type[2] or 1)
    width = item_size * next((n for n in (2, 4, 8) if f"v{n}" in directives), 1)
    values = tuple(_flattened(initializer))
    size = len(values) * item_size if None in extents else width * math.prod(map(_number, extents))
    alignment = (
        width if "ptr" in directives else directives.get("align", width)
    )  # a pointer's is its target's
    external = "extern" in directives
    return Variable(str(name), space, type[0], item_size, size, alignment, int(count or 0), external, values)


def _statement(item: Any) -> Iterator[Any]:
    if isinstance(item, lark.Token):
        own, _, caller = item.partition("inlined_at")
        first, second = (tuple(map(int, re.findall(r"\d+", part)[:3])) for part in (own, caller))
        yield Loc(first, second or None)  # type: ignore[arg-type]
    else:
        yield from _flattened(item)


def _plain(items: list[Any]) -> tuple[Any, ...]:
    return tuple([str(item) if isinstance(item, lark.Token) else item for item in items])


class _GrammarActions(lark.Transformer[lark.Token, PtxFile]):
    """One method for each rule of the grammar."""

    extents = initializer = initializers = declarator = list
    parameters = tuple
    tunings = dict

    def start(self, items: list[Any]) -> PtxFile:
        architecture, names, variables, functions = 0, {}, {}, dict[str, PtxFunction]()
        for item in _flattened(items):
            if isinstance(item, int):
                architecture = item
            elif isinstance(item, Variable):
                variables[item.name] = item
            elif isinstance(item, PtxFunction):
                if item.body or item.name not in functions:
                    functions[item.name] = item
            elif found := re.match(r'\.file\s+(\d+)\s+("(?:\\.|[^"\\])*")', item):
                escaped = found[2].encode().decode("latin-1").encode("ascii", "backslashreplace").decode()
                names[int(found[1])] = ast.literal_eval(f"b{escaped}").decode(errors="replace")
        if not architecture:
            raise Error("the text is not PTX: it has no line like `.target sm_90`.")
        return PtxFile(architecture, names, variables, functions)

    def target(self, words: list[str]) -> int:
        return max(map(int, re.findall(r"(?:sm|compute)_(\d+)", " ".join(words))), default=0)

    def function(self, items: list[Any]) -> PtxFunction:
        _, kind, results, name, parameters, tunings, *body = items
        is_kernel = kind == ".entry"
        return PtxFunction(
            str(name), is_kernel, results or (), parameters or (), tunings, next(iter(body), None)
        )

    def tuning(self, items: list[Any]) -> tuple[str, tuple[int, ...]]:
        return items[0][1:], tuple(map(_number, items[1:]))

    def variable(self, items: list[Any]) -> list[Variable]:
        return [_variable(items[0], declarator) for declarator in items[1:]]

    def declaration(self, items: list[Any]) -> Variable:
        return _variable(*items)

    def directives(self, tokens: list[lark.Token]) -> dict[str, int]:
        following = [_number(token) if token.type == "NUMBER" else 0 for token in tokens[1:]] + [0]
        return {token[1:]: n for token, n in zip(tokens, following, strict=True) if token.type != "NUMBER"}

    def address_of(self, items: list[Any]) -> Sum:
        return Sum(str(items[0]), _number(items[1] or "0"))

    sum = address_of

    def byte_of(self, items: list[Any]) -> Sum:
        return Sum(items[1].name, items[1].offset, _number(items[0]))

    def block(self, items: list[Any]) -> Block:
        return Block(tuple(statement for item in items for statement in _statement(item)))

    def label(self, items: list[Any]) -> Label:
        return Label(str(items[0]))

    def targets(self, items: list[Any]) -> Targets:
        return Targets(str(items[0]), _plain(items[1:]))

    def instruction(self, items: list[Any]) -> PtxInstruction:
        guard = "".join(items[0][1:].split()) if items[0] else ""
        return PtxInstruction(str(items[1]), _plain(items[2:]), guard, items[1].line)

    def number(self, items: list[Any]) -> Any:
        return _number(items[0])

    def negation(self, items: list[Any]) -> Negation:
        return Negation(str(items[0]))

    def pair(self, items: list[Any]) -> Pair:
        return Pair(*_plain(items))

    def address(self, items: list[Any]) -> MemoryOperand:
        return MemoryOperand(_plain(items)[0], _number(items[1] or "0"))

    def vector(self, items: list[Any]) -> Vector:
        return Vector(_plain(items))

    def arguments(self, items: list[Any]) -> Arguments:
        return Arguments(_plain(items))
