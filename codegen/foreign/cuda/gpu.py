"""The process in which users' kernels run on the GPU.

A bad access spoils a CUDA context for good, and only the end of its process stops a kernel that hangs. All
kernels share one process, as a context is slow to make. After a fault, the next call starts another.
"""

import os
import pickle
import threading
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache, lru_cache
from multiprocessing.connection import Connection
from typing import Any

from codegen.runtime.gpu.device import open_device
from refimpl.errors import Crashed, Error
from refimpl.graph import Array
from refimpl.processes import Child, end_with_parent, interpreter


@dataclass(frozen=True)
class GpuFunction:
    identity: str  # each load has `__device__` variables of its own
    cubin: bytes
    symbol: str
    name: str


@dataclass(frozen=True)
class GpuCall:
    function: GpuFunction
    grid: tuple[int, int, int]
    block: tuple[int, int, int]
    shared: int
    parameters: bytes
    pointers: Mapping[int, int]
    regions: Sequence[Array]
    starts: Sequence[int]  # of the tensor in each region
    times: int


def with_pointers(parameters: bytes, pointers: Mapping[int, int], addresses: Sequence[int]) -> bytes:
    """`pointers` says at which offset each address goes."""
    data = bytearray(parameters)
    for offset, number in pointers.items():
        data[offset : offset + 8] = addresses[number].to_bytes(8, "little")
    return bytes(data)


def architecture() -> str:
    """That of the GPU, or an error that says what the `cuda` target lacks here."""
    process = _process(os.getpid())
    with process.turn:
        process.start()
        return process.architecture


def run(call: GpuCall, timeout: float | None) -> tuple[float, list[Array]]:
    """The seconds that the launches took, and the regions after them."""
    process = _process(os.getpid())
    with process.turn:
        result: tuple[float, list[Array]] = _answer(process.start(), pickle.dumps(call), timeout)
        return result


class _GpuProcess:
    def __init__(self) -> None:
        self.turn, self.architecture = threading.Lock(), ""
        self._child: Child | None = None

    def start(self) -> Child:
        if not (self._child and self._child.alive):
            self._child = Child("the kernel", interpreter(serve))
            self.architecture = _answer(self._child, None, None)
        return self._child


@cache
def _process(owner: int) -> _GpuProcess:
    """A fork gets its own."""
    return _GpuProcess()


def _answer(child: Child, request: bytes | None, timeout: float | None) -> Any:
    reply = pickle.loads(child.ask(request, timeout, ". If it needs longer, give load_kernel a timeout="))
    if isinstance(reply, Error):
        child.close()
        raise reply
    return reply


def serve(descriptor: int) -> None:
    """The other side. It says first which GPU it has."""
    end_with_parent()
    pipe: Connection[Any, Any] = Connection(descriptor)
    try:
        pipe.send(open_device().architecture)
        while True:
            call = pipe.recv()
            try:
                pipe.send(_launch(call))
            except Error as error:
                raise Crashed(f"{error} Target 'cuda-emulated' can say where a kernel goes wrong.") from None
    except Error as error:
        pipe.send(error)
    finally:
        os._exit(0)  # pycuda would complain of all that it cannot free


@lru_cache(maxsize=256)
def _loaded(function: GpuFunction) -> tuple[Any, Any]:
    module = open_device().driver.module_from_buffer(function.cubin)
    return module.get_function(function.symbol), module


def _launch(call: GpuCall) -> tuple[float, Sequence[Array]]:
    device = open_device()
    with device.current(f"running kernel {call.function.name!r}") as driver:
        function, _ = _loaded(call.function)
        if call.shared:  # over 48 KiB, a kernel must ask
            function.set_attribute(driver.function_attribute.MAX_DYNAMIC_SHARED_SIZE_BYTES, call.shared)
        memory = [driver.to_device(region) for region in call.regions]
        addresses = [int(each) + start for each, start in zip(memory, call.starts, strict=True)]
        parameters = with_pointers(call.parameters, call.pointers, addresses)
        function.prepare(f"{len(parameters)}s")
        start, end = driver.Event(), driver.Event()
        start.record()
        for _ in range(call.times):
            function.prepared_call(call.grid, call.block, parameters, shared_size=call.shared)
        end.record()
        driver.Context.synchronize()
        for region, each in zip(call.regions, memory, strict=True):
            device.download(region, int(each))
            each.free()
        return float(end.time_since(start)) / 1e3, call.regions
