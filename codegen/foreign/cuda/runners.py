"""One launch of a user's kernel under the guards: on the emulator, or on a GPU."""

import numbers
import time
import uuid
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from codegen import emulator
from codegen.emulator.assembler import end_of, packed
from codegen.emulator.device import dimensions
from codegen.emulator.syntax import Variable
from codegen.foreign.cuda import gpu
from codegen.foreign.guards import GuardedRunner, zone_bytes
from codegen.foreign.signatures import Argument, Tensor
from codegen.runtime.kernel import aligned_empty
from codegen.runtime.unit import handed_bytes
from refimpl.errors import Error
from refimpl.graph import Array, Program


@dataclass(frozen=True)
class Geometry:
    grid: tuple[int, int, int]
    block: tuple[int, int, int]
    shared: int

    @classmethod
    def checked(cls, grid: Any, block: Any, shared: Any) -> Self:
        for name, given in (("grid", grid), ("block", block)):
            sizes = given if isinstance(given, tuple | list) else [given]
            if not (1 <= len(sizes) <= 3 and all(_is_count(each) and each for each in sizes)):
                raise Error(f"a launch needs {name}=, as one to three positive integers, not {given!r}.")
        if not _is_count(shared):
            raise Error(f"shared must be a number of bytes, not {shared!r}.")
        return cls(dimensions(grid), dimensions(block), int(shared))


def _is_count(given: Any) -> bool:
    return isinstance(given, numbers.Integral) and 0 <= int(given) < 2**31


@dataclass(frozen=True)
class KernelEntry:
    name: str
    symbol: str
    ptx: str
    parameters: Sequence[Variable]
    geometry: Geometry


class _CudaRunner(GuardedRunner):
    def __init__(self, program: Program, entry: KernelEntry, arguments: Sequence[Argument]) -> None:
        super().__init__(program, entry.name, arguments)
        self._entry = entry
        self._start()

    def _open(self, regions: Sequence[tuple[int, int]]) -> list[Array]:
        return [aligned_empty((size,), np.dtype(np.uint8), size) for size, _ in regions]

    def _bytes(self, at: int) -> Array:
        value = self._tensors[at].value
        return self._regions[at][zone_bytes(value) :][: handed_bytes(value)]

    def _parameters(self) -> tuple[bytes, dict[int, int]]:
        """The arguments, and for each offset in them that awaits a pointer, the number of its tensor."""
        fields = packed(self._entry.parameters)
        data, pointers = bytearray(end_of(fields)), {}
        for argument, (_, offset, size) in zip(self._arguments, fields, strict=True):
            content = argument.content
            if isinstance(content, Tensor) and argument.by_value:
                content = self._bytes(self._tensors.index(content)).tobytes()
            if isinstance(content, Tensor):
                pointers[offset] = self._tensors.index(content)
            elif isinstance(content, bytes):
                data[offset : offset + size] = content.ljust(size, b"\0")
        return bytes(data), pointers


class GuardedEmulation(_CudaRunner):
    """The emulator sees each tensor and not its zones, so it reports an overrun with its line."""

    target = "cuda-emulated"

    def __init__(
        self,
        program: Program,
        entry: KernelEntry,
        arguments: Sequence[Argument],
        texts: Mapping[str, str],
        device: emulator.Device | None,
    ) -> None:
        super().__init__(program, entry, arguments)
        self._device = device or emulator.Device(emulator.Checks.HARMFUL)
        self._kernel = emulator.PtxModule(self._device, entry.ptx, texts).kernel(entry.symbol)

    def _call(self, times: int) -> float:
        geometry, start = self._entry.geometry, time.perf_counter()
        for _ in range(times):
            with ExitStack() as stack:
                addresses = [self._borrow(at, stack) for at in range(len(self._tensors))]
                parameters = gpu.with_pointers(*self._parameters(), addresses)
                self._kernel.launch(geometry.grid, geometry.block, parameters, shared=geometry.shared)
        return time.perf_counter() - start

    def _borrow(self, at: int, stack: ExitStack) -> int:
        tensor = self._tensors[at]
        allocation = self._device.borrow(
            self._bytes(at).view(tensor.value.dtype),
            f"{tensor.kind} {tensor.value.name!r}",
            read_only=tensor.after is None and not self._overwrites(tensor),
            unset=tensor.before is None,
        )
        stack.callback(self._device.free, allocation)
        return allocation.address


class GuardedLaunch(_CudaRunner):
    """Each call copies the regions to the GPU and back, zones and all."""

    target = "cuda"

    def __init__(
        self,
        program: Program,
        entry: KernelEntry,
        arguments: Sequence[Argument],
        cubin: bytes,
        timeout: float | None,
    ) -> None:
        super().__init__(program, entry, arguments)
        self._function = gpu.GpuFunction(uuid.uuid4().hex, cubin, entry.symbol, entry.name)
        self._timeout = timeout

    def _call(self, times: int) -> float:
        geometry, starts = self._entry.geometry, [zone_bytes(each.value) for each in self._tensors]
        request = gpu.GpuCall(
            self._function,
            geometry.grid,
            geometry.block,
            geometry.shared,
            *self._parameters(),
            self._regions,
            starts,
            times,
        )
        seconds, regions = gpu.run(request, self._timeout and self._timeout * max(times, 1))
        for region, result in zip(self._regions, regions, strict=True):
            region[...] = result
        return seconds
