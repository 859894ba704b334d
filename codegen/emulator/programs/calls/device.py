"""The one device, and its settings."""

from codegen.emulator.programs.calls.table import call
from codegen.emulator.programs.runtime import ErrorCode, Refusal, Runtime


@call(cudaGetDeviceCount="Q")
def _count_devices(runtime: Runtime, result: int) -> None:
    runtime.process.store(result, "i", 1)


@call(
    cudaGetDevice="Q",
    cudaChooseDevice="Q",
    cudaDeviceCanAccessPeer="Q",
    cudaDeviceGetStreamPriorityRange="QQ",
)
def _zeros(runtime: Runtime, *results: int) -> None:
    for result in filter(None, results):
        runtime.process.store(result, "i", 0)


@call(cudaSetDevice="i", cudaInitDevice="i")
def _set_device(runtime: Runtime, device: int) -> None:
    if device:
        raise Refusal(ErrorCode.INVALID_DEVICE)


@call(cudaDeviceSetLimit="iQ")
def _set_limit(runtime: Runtime, limit: int, value: int) -> None:
    runtime.limits[limit] = value


@call(cudaDeviceGetLimit="Qi")
def _get_limit(runtime: Runtime, result: int, limit: int) -> None:
    runtime.process.store(result, "Q", runtime.limits.get(limit, 0))


@call(cudaDeviceReset="")
def _reset(runtime: Runtime) -> None:
    for holding in runtime.heap.allocations:
        if not holding.freed_by:
            runtime.heap.free(holding.allocation.address, (holding.kind,), runtime.request)
    for handle in runtime.handles.values():
        handle.is_destroyed = True
    for binary in runtime.binaries:
        binary.module = None
    runtime.shared_limits.clear()


# These wait for work that is done already, or are hints about speed.
_NEEDLESS = """
    __cudaRegisterFatBinaryEnd __cudaUnregisterFatBinary cudaDeviceSynchronize cudaSetDeviceFlags
    cudaHostRegister cudaHostUnregister cudaMemPrefetchAsync cudaMemAdvise cudaProfilerStart cudaProfilerStop
    cudaFuncSetCacheConfig cudaFuncSetSharedMemConfig cudaDeviceSetCacheConfig cudaDeviceSetSharedMemConfig
"""
call(**dict.fromkeys(_NEEDLESS.split(), ""))(lambda runtime: None)
