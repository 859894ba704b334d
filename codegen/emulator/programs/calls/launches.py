"""Launches, and the limits that admit them."""

import math
import struct
import sys
from functools import partial

from codegen.emulator import encoding
from codegen.emulator.assembler import end_of
from codegen.emulator.device import DeviceFault
from codegen.emulator.encoding import RESERVED_SHARED
from codegen.emulator.module import MAX_STATIC_SHARED, max_shared
from codegen.emulator.programs.calls.errors import error_text
from codegen.emulator.programs.calls.table import call
from codegen.emulator.programs.runtime import ErrorCode, Refusal, Runtime

_MAX_DYNAMIC_SHARED = 8  # a function's attribute


@call(__cudaPushCallConfiguration="")
def _push_configuration(runtime: Runtime) -> None:
    runtime.thread.configurations.append(runtime.request)


@call(__cudaPopCallConfiguration="QQQQ")
def _pop_configuration(runtime: Runtime, grid: int, block: int, shared: int, stream: int) -> None:
    if not runtime.thread.configurations:
        runtime.thread.launch = runtime.request
        reason = "illegal launch shape: the host calls a kernel with no <<<grid, block>>>."
        raise _failed_launch(runtime, ErrorCode.MISSING_CONFIGURATION, reason)
    runtime.thread.launch = runtime.thread.configurations.pop()
    words = struct.pack("6Q", *runtime.thread.launch.words[:6])
    for address, start, end in ((grid, 0, 12), (block, 16, 28), (shared, 32, 40), (stream, 40, 48)):
        runtime.process.write(address, words[start:end])


def _launch(runtime: Runtime, function: int, *words: int, cooperative: bool) -> None:
    grid_xy, grid_z, block_xy, block_z, arguments, shared, stream = words
    grid, block = ((xy % 2**32, xy >> 32, z) for xy, z in ((grid_xy, grid_z), (block_xy, block_z)))
    runtime.handle("stream", stream)
    _admit(runtime, function, grid, block, shared, cooperative)
    kernel = runtime.kernel(function)
    packed = bytearray(end_of(kernel.parameters))
    pointers = runtime.process.load(arguments, f"{len(kernel.parameters)}Q")
    for pointer, (_, offset, size) in zip(pointers, kernel.parameters, strict=True):
        packed[offset : offset + size] = runtime.process.read(pointer, size)
    kernel.launch(grid, block, bytes(packed), shared=shared, cooperative=cooperative)
    runtime.thread.launch = None


call(cudaLaunchKernel="QQIQIQQQ", __cudaLaunchKernel="QQIQIQQQ")(partial(_launch, cooperative=False))
call(cudaLaunchCooperativeKernel="QQIQIQQQ")(partial(_launch, cooperative=True))


def _failed_launch(runtime: Runtime, code: ErrorCode, reason: str) -> Refusal:
    """A GPU would give only the code."""
    report = runtime.report(reason)
    print(f"a launch fails with {error_text('Name', code).decode()}: {report}", file=sys.stderr)
    if runtime.thread.launch:  # <<< >>> returns nothing
        runtime.thread.unseen = runtime.thread.unseen or report
    return Refusal(code)


def _admit(
    runtime: Runtime,
    function: int,
    grid: tuple[int, ...],
    block: tuple[int, ...],
    shared: int,
    cooperative: bool,
) -> None:
    kernel = runtime.kernel(function)
    try:
        kernel.check_shape(grid, block, 0)
    except DeviceFault as fault:
        raise _failed_launch(runtime, ErrorCode.INVALID_CONFIGURATION, str(fault)) from None
    if shared > (limit := _shared_limit(runtime, function)):
        raise _failed_launch(
            runtime,
            ErrorCode.INVALID_VALUE,
            f"too much shared memory in kernel {kernel.name!r}: the launch asks for {shared} dynamic bytes, "
            f"but its limit is {limit}. cudaFuncAttributeMaxDynamicSharedMemorySize can raise that to "
            f"{max_shared(runtime.architecture) - kernel.static_shared}.",
        )
    room = encoding.PROCESSORS * _occupancy(runtime, function, math.prod(block), shared)
    if cooperative and math.prod(grid) > room:
        raise _failed_launch(
            runtime,
            ErrorCode.COOPERATIVE_LAUNCH_TOO_LARGE,
            f"illegal launch shape in kernel {kernel.name!r}: the grid is {grid}, but only {room} of its "
            "blocks can run at once.",
        )


def _shared_limit(runtime: Runtime, function: int) -> int:
    return runtime.shared_limits.get(function, MAX_STATIC_SHARED - runtime.kernel(function).static_shared)


def _occupancy(runtime: Runtime, function: int, threads: int, shared: int) -> int:
    """The blocks on one multiprocessor. Registers do not count, as only ptxas knows them."""
    kernel = runtime.kernel(function)
    if threads > kernel.max_threads or shared > _shared_limit(runtime, function):
        return 0
    by_memory = (max_shared(runtime.architecture) + RESERVED_SHARED) // (
        kernel.static_shared + shared + RESERVED_SHARED
    )
    return min(encoding.BLOCKS_PER_PROCESSOR, encoding.WARPS_PER_PROCESSOR // -(-threads // 32), by_memory)


@call(
    cudaOccupancyMaxActiveBlocksPerMultiprocessor="QQiQ",
    cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags="QQiQ",
)
def _get_occupancy(runtime: Runtime, result: int, function: int, threads: int, shared: int) -> None:
    if threads < 1:
        raise Refusal(ErrorCode.INVALID_VALUE)
    runtime.process.store(result, "i", _occupancy(runtime, function, threads, shared))


@call(cudaFuncSetAttribute="Qii")
def _set_attribute(runtime: Runtime, function: int, attribute: int, value: int) -> None:
    room = max_shared(runtime.architecture) - runtime.kernel(function).static_shared
    if attribute == _MAX_DYNAMIC_SHARED:
        if not 0 <= value <= room:
            raise Refusal(ErrorCode.INVALID_VALUE)
        runtime.shared_limits[function] = value


@call(cudaFuncGetAttributes="QQQQ")
def _get_attributes(runtime: Runtime, function: int, static: int, threads: int, dynamic: int) -> None:
    runtime.process.store(static, "Q", runtime.kernel(function).static_shared)
    runtime.process.store(threads, "i", runtime.kernel(function).max_threads)
    runtime.process.store(dynamic, "i", _shared_limit(runtime, function))
