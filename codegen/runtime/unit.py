"""What the compiler hands to a runner, and what all runners read from its text."""

import re
from dataclasses import dataclass, field

from codegen.ir.codes import stored_bytes
from codegen.ir.types import Type
from refimpl.errors import Error
from refimpl.graph import Array, Program, Value
from refimpl.graph.size_checks import SizeRule

HEADER_NAME = "exactop.h"
EXTRAS = ("constants", "workspace", "threads", "fault")

_COMMENT_OR_STRING = re.compile(r"""//(?:\\\n|[^\n])*|/\*.*?\*/|"(?:\\.|[^"\\\n])*"|'\\?"'""", re.DOTALL)


@dataclass(frozen=True)
class Temporary:
    """A tensor in the workspace."""

    name: str
    offset: int
    size: int  # in bytes, like the offset
    item_size: int


@dataclass(frozen=True, eq=False)
class Unit:
    """A text to build. It may be a user's edit, so runners learn how to call it from the text alone."""

    program: Program
    text: str = field(repr=False)
    header: str = field(repr=False)  # the content of "exactop.h"
    entry: str
    constants: tuple[Array, ...] = field(default=(), repr=False)  # contiguous and 64-byte aligned
    faults: tuple[str, ...] = ()  # the rule that each fault number stands for, from 1
    temporaries: tuple[tuple[Temporary, ...], ...] = ()  # those of each launch, in the text as it was emitted
    in_place: tuple[tuple[int, int], ...] = ()  # the places of outputs, and of inputs that they may lie in

    def files(self, name: str) -> dict[str, str]:
        """The text under this name, and its header."""
        return {name: self.text, HEADER_NAME: self.header}

    def fault(self, number: int, value: int) -> Error:
        """The error for the two numbers that a kernel left in `fault`."""
        if 0 < number <= len(self.faults):
            rule = self.faults[number - 1]
            return (
                rule.broken_at(value) if isinstance(rule, SizeRule) else Error(f"{rule}, but one is {value}.")
            )
        return Error(f"{self.entry!r} reported fault {number} with the value {value}.")


@dataclass(frozen=True)
class Entry:
    """The entry function, as the text defines it."""

    tensors: tuple[str, ...]  # the parameters for the inputs, then those for the outputs
    extras: tuple[str, ...]  # the rest, a subsequence of EXTRAS
    parameters: tuple[str, ...]  # the declarations of both kinds
    definitions: int  # there may be several, under #if
    body_start: int  # where its body begins in `code_of(text)`


def is_packed(value: Value) -> bool:
    """Whether several of its elements share each byte, as an entry takes it."""
    return Type(value.dtype.name).packs


def handed_bytes(value: Value) -> int:
    return stored_bytes(Type(value.dtype.name), value.size)


def code_of(text: str) -> str:
    """The text without comments and string literals. Lines keep their numbers."""
    text = text.removeprefix("\ufeff").replace("\r\n", "\n")
    return _COMMENT_OR_STRING.sub(_blank, text)


def _blank(found: re.Match[str]) -> str:
    """A quotation mark that is a character literal is matched only so that it opens no string."""
    return "'\\42'" if found[0].startswith("'") else " " + "\n" * found[0].count("\n")


def read_entry(unit: Unit, allowed: tuple[str, ...] = EXTRAS) -> Entry:
    """The entry's parameters, checked against the program and the calling convention."""
    name = re.escape(unit.entry)
    definitions = list(re.finditer(rf"\bvoid\s+{name}\s*\(([^{{}};]*)\)\s*\{{", code_of(unit.text)))
    if not definitions:
        raise Error(f"the text does not define `void {unit.entry}(...)`. Keep the entry's name in an edit.")
    found, *others = definitions
    parameters = _parameters(found[1])
    names = [name for name, _ in parameters]
    if "#" in found[1] or any([name for name, _ in _parameters(each[1])] != names for each in others):
        raise Error(
            f"the parameters of the entry {unit.entry!r} depend on the preprocessor, but they are read as "
            "they are written. Keep one list of them."
        )
    values = (*unit.program.inputs, *unit.program.outputs)
    tensors, extras = tuple(names[: len(values)]), tuple(names[len(values) :])
    in_order = tuple(name for name in allowed if name in extras)
    if len(tensors) < len(values) or extras != in_order or set(tensors) & set(EXTRAS):
        raise Error(
            f"the entry {unit.entry!r} takes ({', '.join(names)}). It must take one pointer for each of "
            f"{', '.join(repr(value.name) for value in values)}, and then those that it needs of "
            f"{', '.join(allowed)}, in that order."
        )
    return Entry(tensors, extras, tuple(text for _, text in parameters), len(definitions), found.end())


def _parameters(text: str) -> list[tuple[str, str]]:
    """The name and the declaration of each."""
    return [(name, part) for part in text.split(",") for name in re.findall(r"(\w+)\s*(?:\[.*\]\s*)?$", part)]
