"""The loops and branches of a CUDA text's entry, and the launches that a run of it makes."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TypeAlias

from codegen.runtime.host_code import GridLaunch, Pointer, Reader, unreadable
from refimpl.errors import Error

_PIECE = re.compile(r"\s*((?:\bfor\s*\([^;{}]*;[^;{}]*;)?[^;{}]*)([;{}])")
_FLAG = r"is_set\s*\((?P<flag>.*)\)"
_IF = re.compile(rf"if\s*\(\s*(?P<unless>!)?\s*{_FLAG}\s*\)", re.DOTALL)
_FOR = re.compile(
    rf"for\s*\(\s*(?P<own>int64_t\s+(?P<new>\w+)\s*=\s*0)?\s*;\s*(?P<name>\w+)\s*<(?P<trips>[^;&]+)"
    rf"(?:&&\s*{_FLAG})?\s*;\s*(?P=name)\s*\+\+\s*\)",
    re.DOTALL,
)
_COUNTER = re.compile(r"(?:const\s+)?int64_t\s+(\w+)\s*=(.*)", re.DOTALL)

IsSet: TypeAlias = Callable[[Pointer], bool]


@dataclass(frozen=True, eq=False)
class HostStatement:
    """One without its semicolon, or else the head of a `block`."""

    text: str
    line: int
    block: tuple[HostStatement, ...] | None = None

    @contextmanager
    def blamed(self) -> Iterator[None]:
        try:
            yield
        except (Error, RecursionError) as error:
            reason = error if isinstance(error, Error) else unreadable()
            shown = " ".join(self.text.split()) + (";" if self.block is None else " {")
            raise Error(f"{reason}\n  line {self.line}: {shown}") from None


def read_block(code: str, start: int) -> tuple[tuple[HostStatement, ...], int]:
    """The statements from just after an opening brace, and where its closing one is."""
    line, blocks, heads = code.count("\n", 0, start) + 1, [list[HostStatement]()], list[HostStatement]()
    while found := _PIECE.match(code, start):
        own = HostStatement(found[1].strip(), line + code.count("\n", start, found.start(1)))
        line, start = line + found[0].count("\n"), found.end()
        if found[2] == "{":
            heads.append(own)
            blocks.append([])
            continue
        blocks[-1] += [own] * bool(own.text)
        if found[2] == "}" and not heads:
            break
        if found[2] == "}":
            head, block = heads.pop(), tuple(blocks.pop())
            blocks[-1].append(HostStatement(head.text, head.line, block))
    return tuple(blocks[0]), start


def launches_of(
    block: tuple[HostStatement, ...], reader: Reader, is_set: IsSet | None
) -> Iterator[tuple[HostStatement, GridLaunch]]:
    """Those of a run, in which `is_set` reads a bool. With None, each in the text, at its first trip."""
    taken: bool | None = None  # of the branch that has just ended
    for each in block:
        before, taken = taken, None
        if each.block is None:
            with each.blamed():
                if counter := _COUNTER.fullmatch(each.text):
                    reader.declare_counter(counter[1], reader.number(counter[2]))
                    continue
                launch = reader.statement(each.text)
            if launch:
                yield each, launch
        elif found := _FOR.fullmatch(each.text):
            yield from _loop(each, found, reader, is_set)
        else:
            with each.blamed():
                if found := _IF.fullmatch(each.text):
                    flag = reader.flag(found["flag"])
                    taken = is_set is None or is_set(flag) != bool(found["unless"])
                elif each.text != "else" or before is None:
                    raise unreadable()
            if is_set is None or (taken if found else not before):
                yield from launches_of(each.block, reader.nested(), is_set)


def _loop(
    head: HostStatement, found: re.Match[str], reader: Reader, is_set: IsSet | None
) -> Iterator[tuple[HostStatement, GridLaunch]]:
    assert head.block is not None
    if found["own"]:
        (reader := reader.nested()).declare_counter(found["new"])
    while True:
        with head.blamed():
            goes = reader.counter(found["name"]) < reader.number(found["trips"])
            flag = found["flag"] and (goes or is_set is None) and reader.flag(found["flag"])
        if is_set and not (goes and (not flag or is_set(flag))):
            return
        yield from launches_of(head.block, reader.nested(), is_set)
        if is_set is None:
            return
        reader.advance(found["name"])
