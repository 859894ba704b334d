"""What a CUDA text's host entry does, read from the text: its launches, their shapes and their pointers.

A cubin holds no host code, so the GPU runner replays this plan. The emulator runs the entry itself, but reads
the plan too, so that it accepts just the texts that a GPU would be given.
"""

import functools
import math
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from codegen.runtime import library
from codegen.runtime.host_code import (
    GridLaunch,
    Pointer,
    Reader,
    Typed,
    element_of,
    only_names_a_type,
    unreadable,
)
from codegen.runtime.host_flow import HostStatement, IsSet, launches_of, read_block
from codegen.runtime.unit import Entry, Unit, code_of, handed_bytes, read_entry
from refimpl.errors import Error, counted

SOURCE_NAME = "kernel.cu"
FAULT_BYTES = 16

_MAX_GRID, _MAX_BLOCK, _MAX_THREADS = (2**31 - 1, 65535, 65535), (1024, 1024, 64), 1024
_MAX_POINTERS = 32764 // 8  # the bytes of a kernel's parameters, since CUDA 12.1
_MACRO = re.compile(r"^[ \t]*#[ \t]*define[ \t]+(\w+)(.*)", re.MULTILINE)
_BOUNDS = re.compile(r"__launch_bounds__\s*\(\s*([1-9]\d*)\s*(?:,[^)]*)?\)[\w\s]*?(\w+)\s*\(")
_KERNEL = re.compile(r"\b__global__(?:[\w\s]|\([^()]*\))*?\b(\w+)\s*\(([^()]*)\)\s*\{")


@dataclass(frozen=True)
class LaunchSequence:
    entry: Entry
    sizes: tuple[int, ...]  # the bytes of each buffer, in the order that `Pointer` counts them
    written: dict[HostStatement, GridLaunch]  # each launch in the text, as at the first trip of its loops
    block: tuple[HostStatement, ...]
    reader: Reader
    bounds: dict[str, int]  # the most threads that each kernel declares

    @property
    def launches(self) -> tuple[GridLaunch, ...]:
        return tuple(self.written.values())

    def run(self, is_set: IsSet) -> Iterable[tuple[int, GridLaunch]]:
        """The launches of one run, each with its place in `launches`. `is_set` reads a bool on the device."""
        return self._run(is_set) if self.has_conditions else self._fixed

    @functools.cached_property
    def has_conditions(self) -> bool:
        def within(block: tuple[HostStatement, ...]) -> bool:
            return any(x.block is not None and ("is_set" in x.text or within(x.block)) for x in block)

        return within(self.block)

    @functools.cached_property
    def _fixed(self) -> list[tuple[int, GridLaunch]]:
        is_straight = all(each.block is None for each in self.block)
        return list(enumerate(self.launches) if is_straight else self._run(bool))

    def _run(self, is_set: IsSet) -> Iterator[tuple[int, GridLaunch]]:
        places = {statement: at for at, statement in enumerate(self.written)}
        for statement, launch in launches_of(self.block, self.reader.nested(), is_set):
            with statement.blamed():
                _check_shape(launch, self.bounds)
            yield places[statement], launch


def read_plan(unit: Unit) -> LaunchSequence:
    entry = read_entry(unit, ("constants", "workspace", "fault"))
    if entry.definitions > 1:
        raise Error(f"the text defines the entry {unit.entry!r} {entry.definitions} times. Keep one.")
    code = code_of(unit.text)
    block, end = read_block(code, entry.body_start)
    body = code[entry.body_start : end]
    _refuse_macros(code, " ".join([unit.entry, *entry.parameters, body]))
    tensors = map(handed_bytes, (*unit.program.inputs, *unit.program.outputs))
    workspace = _workspace_bytes(unit.entry, code) if "workspace" in entry.extras else 0
    sizes = (*tensors, *(array.nbytes for array in unit.constants), workspace, FAULT_BYTES)
    reader = Reader(_given_pointers(entry, len(unit.constants)), sizes)
    bounds = {kernel: int(threads) for threads, kernel in _BOUNDS.findall(code)}
    signatures = defaultdict(list)
    for kernel, parameters in _KERNEL.findall(code):
        signatures[kernel].append(parameters)

    written = {}
    for statement, launch in launches_of(block, reader.nested(), None):
        with statement.blamed():
            _check_shape(launch, bounds)
            for parameters in signatures[launch.kernel]:
                _check_parameters(launch, parameters)
        written[statement] = launch
    return LaunchSequence(entry, sizes, written, block, reader, bounds)


def _given_pointers(entry: Entry, constants: int) -> dict[str, Typed]:
    count = len(entry.tensors)
    places = {name: at for at, name in enumerate(entry.tensors)}
    places |= {"workspace": count + constants, "fault": count + constants + 1}
    pointers = {}
    for name, parameter in zip(entry.tensors + entry.extras, entry.parameters, strict=True):
        element = element_of(parameter)
        if name != "constants":
            pointers[name] = Typed(Pointer(places[name]), element)
        elif element.endswith(" *"):
            pointers |= {f"{name}[{at}]": Typed(Pointer(count + at), element[:-2]) for at in range(constants)}
    return pointers


def _refuse_macros(code: str, entry: str) -> None:
    """The entry is read as it is written, so no macro may change it. A standalone text holds our own."""

    def macros(text: str) -> set[tuple[str, str]]:
        return {(name, " ".join(rest.split())) for name, rest in _MACRO.findall(text.replace("\\\n", ""))}

    own = macros(code) - macros(code_of(library.header("cuda", "is_set")))
    risky = {name for name, replacement in own if not only_names_a_type(name, replacement)}
    if used := sorted(risky.intersection(re.findall(r"\w+", entry))):
        raise Error(
            f"the entry uses {used[0]!r}, which the text defines as a macro. The launches are read from the "
            "entry as it is written, so write out what the macro stands for."
        )


def _workspace_bytes(entry: str, code: str) -> int:
    found = re.findall(rf"\b{re.escape(entry)}_workspace_bytes\s*=(?!=)([^;]+);", code)
    try:
        size = Reader({}, ()).number(found[0]) if len(found) == 1 else -1
    except RecursionError:
        raise unreadable() from None
    if size < 0:
        raise Error(
            f"the entry {entry!r} takes a workspace, so the text must declare its size once, "
            f"as in `EXPORT const int64_t {entry}_workspace_bytes = 4096;`."
        )
    return size


def _check_parameters(launch: GridLaunch, parameters: str) -> None:
    """The GPU is handed bare addresses, with none of C++'s conversions or default arguments."""
    declared = [] if parameters.strip() in ("", "void") else parameters.split(",")
    if len(declared) != len(launch.arguments) or not all(re.match(r"[^=]*[*\[]", each) for each in declared):
        raise Error(
            f"kernel {launch.kernel!r} takes ({' '.join(parameters.split())}), but it must take just the "
            f"{counted(len(launch.arguments), 'pointer')} that it is launched with, each declared with a *."
        )


def _check_shape(launch: GridLaunch, bounds: dict[str, int]) -> None:
    start = f"illegal launch shape in kernel {launch.kernel!r}"
    for what, sizes, limits in (("grid", launch.grid, _MAX_GRID), ("block", launch.block, _MAX_BLOCK)):
        for axis, size, limit in zip("xyz", sizes, limits, strict=True):
            if not 1 <= size <= limit:
                raise Error(f"{start}: the {what} is {sizes}, but its {axis} must be from 1 to {limit}.")
    if len(launch.arguments) > _MAX_POINTERS:
        raise Error(
            f"kernel {launch.kernel!r} takes {len(launch.arguments)} tensors, but CUDA allows "
            f"{_MAX_POINTERS}. Join its operands in several steps."
        )
    threads, limit = math.prod(launch.block), min(bounds.get(launch.kernel, _MAX_THREADS), _MAX_THREADS)
    if threads > limit:
        rule = "CUDA allows" if limit == _MAX_THREADS else "its __launch_bounds__ allow"
        raise Error(f"{start}: the block {launch.block} has {threads} threads, but {rule} {limit}.")
