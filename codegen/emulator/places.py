"""From an instruction back to the source: lines for reports, and names as their authors wrote them."""

import linecache
import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from codegen.emulator.syntax import Position

NVIDIA_HEADER = re.compile(r"/(?:cuda[^/]*|nvidia)/(?:.*/)?include/|__nv_nvrtc|/triton/language/")


class Location(NamedTuple):
    line: int  # of the PTX
    positions: tuple[
        Position, ...
    ]  # in the source: the innermost, and then each call that it was inlined into
    is_moved: bool = (
        False  # the compiler gave it no line, so the positions are those of the next use of its value
    )
    mnemonic: str = ""


class SourceLine(NamedTuple):
    file: str
    number: int
    text: str


class Sources:
    """`texts` has the files that are not on disk. Reports leave out the name of the file `main`."""

    def __init__(
        self, ptx: str, files: Mapping[int, str], texts: Mapping[str, str], main: str | None
    ) -> None:
        self._files, self._texts, self._main = files, {"the PTX": ptx, **texts}, main
        self._split: dict[str, list[str]] = {}

    def lines(self, place: Location) -> list[SourceLine]:
        """Innermost first, and without those in NVIDIA's headers. With no line information, the PTX's own."""
        known = [(self._files.get(file, ""), number) for file, number, _ in place.positions if number]
        own = [(file, number) for file, number in known if self._is_users(file)]
        return [self._line(*each) for each in dict.fromkeys(own or [("the PTX", place.line)])]

    def explain(self, message: str, places: Sequence[Location]) -> str:
        """Puts each place where the message has its number in braces, and quotes the lines below it."""
        quoted: dict[str, None] = {}

        def describe(mark: re.Match[str]) -> str:
            lines = self.lines(place := places[int(mark[1])])
            quoted.update({f"\n  {self._name(line)}: {line.text}": None for line in lines if line.text})
            moved = f" (the compiler moved that load to line {place.line} of the PTX)" * place.is_moved
            return ", called from ".join(map(self._name, lines)) + moved

        return re.sub(r"(?<=at )\{(\d+)\}", describe, message) + "".join(quoted)

    def _is_users(self, file: str) -> bool:
        return file in self._texts or (bool(file) and not NVIDIA_HEADER.search(file))

    def _name(self, line: SourceLine) -> str:
        return f"line {line.number}" + f" of {line.file}" * (line.file != self._main)

    def _line(self, file: str, number: int) -> SourceLine:
        name = file if file in self._texts else file.rpartition("/")[2]  # a compiler puts a folder before it
        if name not in self._texts:
            return SourceLine(file, number, linecache.getline(file, number).strip())
        if name not in self._split:
            self._split[name] = self._texts[name].split("\n")
        return SourceLine(name, number, "".join(self._split[name][number - 1 : number]).strip())


def plain_name(symbol: str) -> str:
    """The identifier in a mangled name: `scan` for `_Z4scanPf`, and `tile` for its `_ZZ4scanPfE4tile`."""
    symbol = symbol.partition("_$_")[0]  # a compiler may split a small array into such scalars
    if symbol.startswith("_ZZ"):
        for found in re.finditer(r"(?=E(\d+)(\w+))", symbol):
            length, rest = int(found[1]), found[2]
            if len(rest) >= length and re.fullmatch(r"(_+\d+_?)?", rest[length:]):
                return rest[:length]
    start = re.match(r"_Z(N?)L?(?=\d)", symbol)
    name, rest = symbol, symbol[start.end() :] if start else ""
    while start and (length_of := re.match(r"L?(\d+)", rest)):
        end = length_of.end() + int(length_of[1])
        name, rest = rest[length_of.end() : end], rest[end:] if start[1] else ""
    return name
