"""PTX that is loaded on a device: its variables, and its kernels with their launches."""

import ctypes
import math
import operator
import struct
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from codegen.emulator import encoding, syntax
from codegen.emulator.assembler import RESERVED, Field, assemble, end_of, packed
from codegen.emulator.counters import CURRENT, FIELDS, Counters
from codegen.emulator.device import Allocation, Device, DeviceFault, dimensions, label
from codegen.emulator.places import Sources, plain_name
from refimpl.errors import Error, counted

_MAX_GRID, _MAX_BLOCK, _MAX_THREADS = (2**31 - 1, 65535, 65535), (1024, 1024, 64), 1024
MAX_STATIC_SHARED = 48 << 10
_MAX_SHARED = {
    70: 96 << 10,
    75: 64 << 10,
    80: 163 << 10,
    86: 99 << 10,
    87: 163 << 10,
    89: 99 << 10,
    120: 99 << 10,
}


def max_shared(architecture: int) -> int:
    """The bytes of shared memory that a block may ask for."""
    return _MAX_SHARED.get(architecture, 227 << 10)


class PtxModule:
    """Its `__device__` and `__constant__` variables keep their values from one launch to the next.

    `sources` has the texts of files that are not on disk, for reports to quote. They say just "line 12" of
    the file named `main`, and "line 12 of FILE" of any other. `placed` has the memory of variables that
    are not to get their own.
    """

    def __init__(
        self,
        device: Device,
        ptx: str,
        sources: Mapping[str, str] | None = None,
        main: str | None = None,
        *,
        placed: Mapping[str, Allocation] | None = None,
    ) -> None:
        self.device, self.unit = device, syntax.parse(ptx)
        self.sources = Sources(ptx, self.unit.files, sources or {}, main)
        self.kernels = tuple(
            name for name, each in self.unit.functions.items() if each.is_kernel and each.body
        )
        stored = [
            each for each in self.unit.variables.values() if each.space != "shared" and not each.external
        ]
        self.variables = {each.name: (placed or {}).get(each.name) or self._allocate(each) for each in stored}
        self.addresses = {name: encoding.function_address(at) for at, name in enumerate(self.unit.functions)}
        self.addresses |= {name: allocation.address for name, allocation in self.variables.items()}
        for each in stored:
            values = b"".join(self._initial(each, value) for value in each.values)
            device.write(self.variables[each.name], values.ljust(each.size, b"\0"))
        self._loaded: dict[str, PtxKernel] = {}

    def kernel(self, name: str) -> "PtxKernel":
        """By its symbol, or by a plain name that no other has. An unknown instruction is `Unsupported`."""
        found = (
            [name] if name in self.kernels else [each for each in self.kernels if plain_name(each) == name]
        )
        if len(found) != 1:
            problem = "several kernels are" if found else "no kernel is"
            raise Error(
                f"{problem} named {name!r}. The PTX has: {', '.join(found or self.kernels) or 'none'}."
            )
        if found[0] not in self._loaded:
            self._loaded[found[0]] = PtxKernel(self, self.unit.functions[found[0]])
        return self._loaded[found[0]]

    def _allocate(self, variable: syntax.Variable) -> Allocation:
        name, constant = f"the variable {plain_name(variable.name)!r}", variable.space == "const"
        return self.device.allocate(variable.size, name, item_size=variable.item_size, constant=constant)

    def _initial(self, variable: syntax.Variable, value: syntax.Number | syntax.Sum) -> bytes:
        if not isinstance(value, syntax.Sum):
            bits = syntax.bits_of(value, variable.type)
        elif value.name in self.addresses:
            bits = (self.addresses[value.name] + value.offset) // (value.mask & -value.mask or 1)
        else:
            raise Error(f"the PTX sets {variable.name!r} to the address of {value.name!r}, which it lacks.")
        return (bits % (1 << 8 * variable.item_size)).to_bytes(variable.item_size, "little")


class PtxKernel:
    def __init__(self, module: PtxModule, function: syntax.PtxFunction) -> None:
        self.name = plain_name(function.name)
        self.parameters: list[Field] = packed(function.parameters)
        self._device, self._sources, self._function = module.device, module.sources, function
        self._architecture = module.unit.architecture
        assembly = assemble(module.unit, function.name, module.addresses, module.sources)
        reserved = sum(each.size for each in assembly.shared if each.name == RESERVED.name)
        self._places, self._dynamic_start = assembly.places, assembly.dynamic_shared.offset - reserved
        self.max_threads = min(math.prod(function.tunings.get("maxntid", [_MAX_THREADS])), _MAX_THREADS)
        self.static_shared = end_of(assembly.shared) - reserved
        if self.static_shared > MAX_STATIC_SHARED:
            raise DeviceFault(
                f"too much shared memory in kernel {self.name!r}: with the shared array "
                f"{plain_name(assembly.shared[-1].name)!r}, a block uses {self.static_shared} bytes, "
                f"but CUDA allows {MAX_STATIC_SHARED} in static arrays."
            )
        self._handle = ctypes.c_void_p()
        parts = assembly.instructions, assembly.operands, assembly.constants, assembly.functions
        sized = [each for part in parts for each in (part, len(part))]
        self._device.call("load", label(self.name), self._architecture, *sized, ctypes.byref(self._handle))
        for name, offset, size in [*assembly.shared, assembly.dynamic_shared]:
            is_set = name == RESERVED.name  # cooperative groups clear its bits one at a time
            name = f"the {'' if size else 'dynamic '}shared array {plain_name(name)!r}"
            self._device.call("add_shared", self._handle, label(name), offset, size, is_set)

    def pack(self, arguments: Sequence[Any]) -> bytes:
        """An argument is an `Allocation`, a number, or bytes or a numpy scalar of its parameter's size."""
        if len(arguments) != len(self.parameters):
            takes = counted(len(self.parameters), "argument")
            raise Error(f"kernel {self.name!r} takes {takes}, but was given {len(arguments)}.")
        result = bytearray(end_of(self.parameters))
        for at, (argument, (_, offset, size)) in enumerate(zip(arguments, self.parameters, strict=True)):
            type = self._function.parameters[at].type
            data = _bytes_of(argument, type, size)
            if len(data) != size:
                raise Error(
                    f"argument {at} of kernel {self.name!r} has {counted(size, 'byte')} of type .{type}, "
                    f"and cannot be {argument!r}."
                )
            result[offset : offset + size] = data
        return bytes(result)

    def launch(
        self,
        grid: int | Sequence[int],
        block: int | Sequence[int],
        arguments: Sequence[Any] | bytes,
        *,
        shared: int = 0,
        counters: Counters | None = None,
        cooperative: bool = False,
    ) -> None:
        """Runs to the end, or raises a `DeviceFault`. `arguments` is for `pack`, unless it is packed already.

        `shared` is the bytes of dynamic shared memory. A cooperative launch may synchronise its whole grid.
        """
        parameters = arguments if isinstance(arguments, bytes) else self.pack(arguments)
        if len(parameters) < end_of(self.parameters):
            needed = end_of(self.parameters)
            raise Error(f"kernel {self.name!r} takes {needed} bytes of arguments, not {len(parameters)}.")
        grid, block = dimensions(grid), dimensions(block)
        self.check_shape(grid, block, shared)
        counters = CURRENT.get() if counters is None else counters
        counts = np.zeros((len(self._places), FIELDS), np.uint64) if counters is not None else None
        workspace = self._grid_workspace() if cooperative else 0
        try:
            self._device.call(
                "launch",
                *(self._handle, struct.pack("6I", *grid, *block), shared, parameters, len(parameters)),
                *(workspace, None if counts is None else counts.ctypes.data),
                explain=lambda report: self._sources.explain(report, self._places),
            )
        finally:
            if workspace:
                self._device.free(workspace)
        if counters is not None and counts is not None:
            counters.add(counts, self._places, self._sources, math.prod(grid + block))

    def _grid_workspace(self) -> int:
        """Where cooperative groups keep the grid's barrier. Two special registers hold its address."""
        workspace = self._device.allocate(8, "the grid's barrier")
        self._device.fill(workspace, 0, workspace.size)
        return workspace.address

    def check_shape(self, grid: tuple[int, ...], block: tuple[int, ...], shared: int) -> None:
        """Raises the `DeviceFault` with which such a launch would be refused."""
        start, tunings = f"illegal launch shape in kernel {self.name!r}", self._function.tunings
        for what, sizes, limits in (("grid", grid, _MAX_GRID), ("block", block, _MAX_BLOCK)):
            for axis, size, limit in zip("xyz", sizes, limits, strict=True):
                if not 1 <= size <= limit:
                    raise DeviceFault(
                        f"{start}: the {what} is {sizes}, but its {axis} must be from 1 to {limit}."
                    )
        threads, limit = math.prod(block), self.max_threads
        if threads > limit:
            rule = "CUDA allows" if limit == _MAX_THREADS else "its __launch_bounds__ allow"
            raise DeviceFault(f"{start}: the block {block} has {threads} threads, but {rule} {limit}.")
        if block != (required := dimensions(tunings.get("reqntid", block))):
            raise DeviceFault(f"{start}: the block is {block}, but the kernel was compiled for {required}.")
        room = max_shared(self._architecture) - self._dynamic_start
        if not 0 <= shared <= room:
            raise DeviceFault(
                f"too much shared memory in kernel {self.name!r}: the launch asks for {shared} dynamic "
                f"bytes, but sm_{self._architecture} has room for {room}."
            )


def _bytes_of(argument: Any, type: str, size: int) -> bytes:
    """No bytes if it does not fit."""
    if isinstance(argument, bytes):
        return argument
    if isinstance(argument, np.generic):
        return argument.tobytes()
    try:
        if type[0] == "f" or (type[0] == "b" and isinstance(argument, float)):
            return struct.pack({2: "e", 4: "f", 8: "d"}[size], argument)
        return operator.index(argument).to_bytes(size, "little", signed=operator.index(argument) < 0)
    except (KeyError, OverflowError, TypeError, struct.error):
        return b""
