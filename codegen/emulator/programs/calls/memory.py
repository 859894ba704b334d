"""Allocations, copies and fills."""

from functools import partial

from codegen.emulator.device import Allocation
from codegen.emulator.programs.calls.table import call
from codegen.emulator.programs.memory import MemoryKind
from codegen.emulator.programs.runtime import ErrorCode, Refusal, Runtime
from codegen.emulator.programs.settings import DEVICE_BYTES
from refimpl.errors import Unsupported

_PITCH = 512
_TO_HOST, _TO_DEVICE, _WITHIN_DEVICE, _INFERRED = 2, 1, 3, 4  # as bits, the source's side and then the other


def _allocate(runtime: Runtime, result: int, size: int, stream: int = 0, *, kind: MemoryKind) -> None:
    runtime.handle("stream", stream)
    if not result:
        raise Refusal(ErrorCode.INVALID_VALUE)
    address = runtime.heap.allocate(size, kind, runtime.request) if size else 0
    runtime.process.store(result, "Q", address)
    if size and not address:
        raise Refusal(ErrorCode.MEMORY_ALLOCATION)


call(cudaMalloc="QQ", cudaMallocAsync="QQQ")(partial(_allocate, kind=MemoryKind.DEVICE))
call(cudaMallocManaged="QQ")(partial(_allocate, kind=MemoryKind.MANAGED))
call(cudaMallocHost="QQ", cudaHostAlloc="QQ")(partial(_allocate, kind=MemoryKind.PINNED))


@call(cudaMallocPitch="QQQQ")
def _allocate_rows(runtime: Runtime, result: int, pitch: int, width: int, height: int) -> None:
    padded = width + -width % _PITCH
    _allocate(runtime, result, padded * height, kind=MemoryKind.DEVICE)
    runtime.process.store(pitch, "Q", padded % 2**64)


def _free(runtime: Runtime, address: int, stream: int = 0, *, kinds: tuple[MemoryKind, ...]) -> None:
    runtime.handle("stream", stream)
    if address:
        runtime.heap.free(address, kinds, runtime.request)


call(cudaFree="Q", cudaFreeAsync="QQ")(partial(_free, kinds=(MemoryKind.DEVICE, MemoryKind.MANAGED)))
call(cudaFreeHost="Q")(partial(_free, kinds=(MemoryKind.PINNED,)))


@call(cudaMemcpy2D="QQQQQQi", cudaMemcpy2DAsync="QQQQQQiQ")
def _copy_rows(
    runtime: Runtime,
    to: int,
    to_pitch: int,
    source: int,
    pitch: int,
    width: int,
    height: int,
    kind: int,
    stream: int = 0,
) -> None:
    runtime.handle("stream", stream)
    if not 0 <= kind <= _INFERRED:
        raise Refusal(ErrorCode.INVALID_MEMCPY_DIRECTION)
    if width > min(pitch, to_pitch):
        raise Refusal(ErrorCode.INVALID_PITCH_VALUE)
    if not width or not height:
        return
    for address, role, bit in ((to, "destination", _TO_DEVICE), (source, "source", _TO_HOST)):
        on_device = bool(runtime.heap.near(address) if kind == _INFERRED else kind & bit)
        runtime.heap.require(address, role, on_device=on_device)
    for row in range(height):
        runtime.heap.copy(to + row * to_pitch, source + row * pitch, width)


@call(cudaMemcpy="QQQi", cudaMemcpyAsync="QQQiQ")
def _copy(runtime: Runtime, to: int, source: int, size: int, kind: int, stream: int = 0) -> None:
    _copy_rows(runtime, to, size, source, size, size, 1, kind, stream)


@call(cudaMemset2D="QQBQQ", cudaMemset2DAsync="QQBQQQ")
def _fill_rows(
    runtime: Runtime, to: int, pitch: int, byte: int, width: int, height: int, stream: int = 0
) -> None:
    runtime.handle("stream", stream)
    if width > pitch:
        raise Refusal(ErrorCode.INVALID_VALUE)
    for row in range(height if width else 0):
        runtime.heap.require(to, "destination", on_device=True)
        runtime.device.fill(to + row * pitch, byte, width)


@call(cudaMemset="QBQ", cudaMemsetAsync="QBQQ")
def _fill(runtime: Runtime, to: int, byte: int, size: int, stream: int = 0) -> None:
    _fill_rows(runtime, to, size, byte, size, 1, stream)


def _variable(runtime: Runtime, symbol: int) -> Allocation:
    if symbol not in runtime.symbols:
        raise Refusal(ErrorCode.INVALID_SYMBOL)
    binary, name = runtime.symbols[symbol]
    return runtime.module(binary).variables[name]


@call(cudaMemcpyToSymbol="QQQQi", cudaMemcpyToSymbolAsync="QQQQiQ")
def _copy_to_symbol(
    runtime: Runtime, symbol: int, source: int, size: int, offset: int, kind: int, stream: int = 0
) -> None:
    if kind not in (_TO_DEVICE, _WITHIN_DEVICE, _INFERRED):
        raise Refusal(ErrorCode.INVALID_MEMCPY_DIRECTION)
    _copy(runtime, _variable(runtime, symbol).address + offset, source, size, kind, stream)


@call(cudaMemcpyFromSymbol="QQQQi", cudaMemcpyFromSymbolAsync="QQQQiQ")
def _copy_from_symbol(
    runtime: Runtime, to: int, symbol: int, size: int, offset: int, kind: int, stream: int = 0
) -> None:
    if kind not in (_TO_HOST, _WITHIN_DEVICE, _INFERRED):
        raise Refusal(ErrorCode.INVALID_MEMCPY_DIRECTION)
    _copy(runtime, to, _variable(runtime, symbol).address + offset, size, kind, stream)


@call(cudaGetSymbolAddress="QQ")
def _symbol_address(runtime: Runtime, result: int, symbol: int) -> None:
    runtime.process.store(result, "Q", _variable(runtime, symbol).address)


@call(cudaGetSymbolSize="QQ")
def _symbol_size(runtime: Runtime, result: int, symbol: int) -> None:
    runtime.process.store(result, "Q", _variable(runtime, symbol).size)


@call(cudaHostGetDevicePointer="QQ")
def _device_pointer(runtime: Runtime, result: int, address: int) -> None:
    if runtime.heap.kind_of(address) == MemoryKind.PAGEABLE:
        raise Unsupported(
            "the emulator cannot map the host's own memory, registered or not. Use cudaHostAlloc."
        )
    runtime.process.store(result, "Q", address)


@call(cudaPointerGetAttributes="QQ")
def _pointer_kind(runtime: Runtime, address: int, result: int) -> None:
    holding = runtime.heap.near(address)
    runtime.process.store(
        result, "i", holding.kind if holding and not holding.freed_by else MemoryKind.PAGEABLE
    )


@call(cudaMemGetInfo="QQ")
def _memory_info(runtime: Runtime, available: int, total: int) -> None:
    runtime.process.store(available, "Q", runtime.heap.available)
    runtime.process.store(total, "Q", DEVICE_BYTES)
