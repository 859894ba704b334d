"""Runs a cubin's kernels as the text's entry would launch them."""

import itertools
import math
import threading
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np

from codegen.runtime.gpu.device import DeviceArray, open_device
from codegen.runtime.gpu.dlpack import is_numpys
from codegen.runtime.gpu.nvcc import compile_cubin
from codegen.runtime.host_code import GridLaunch, Pointer
from codegen.runtime.kernel import Kernel, Runner
from codegen.runtime.launches import FAULT_BYTES, read_plan
from codegen.runtime.unit import Unit
from refimpl.errors import Error
from refimpl.graph import Value
from refimpl.graph.budget import byte_size
from refimpl.graph.dtypes import NARROW, type_text

TENSOR_ALIGNMENT = 16  # kernels load and store this many bytes at once


def build(unit: Unit) -> Kernel:
    """Compiles a CUDA text for this machine's GPU, and uploads its constants."""
    return Kernel(unit.text, _GpuRunner(unit))


def _on_device(tensor: Any) -> bool:
    try:
        return isinstance(tensor, DeviceArray) or hasattr(tensor, "__cuda_array_interface__")
    except (RuntimeError, TypeError, KeyError) as error:  # as from PyTorch, for a gradient or for float8
        raise Error(f"a {type(tensor).__name__} cannot be shared with a kernel: {error}") from None


def _interface(tensor: Any) -> Any:
    return tensor.interface if isinstance(tensor, DeviceArray) else tensor.__cuda_array_interface__


def _span(tensor: Any) -> range:
    """The addresses of a checked device array."""
    interface = _interface(tensor)
    start = int(interface["data"][0] or 0)
    return range(start, start + math.prod(interface["shape"]) * np.dtype(interface["typestr"]).itemsize)


def _check_device_array(where: str, value: Value, tensor: Any, *, written: bool) -> None:
    interface = _interface(tensor)
    shape, dtype = tuple(interface["shape"]), np.dtype(interface["typestr"])
    dtype = tensor.dtype if isinstance(tensor, DeviceArray) else dtype
    # The interface cannot name bfloat16 or a narrow type. They travel as bare bytes, the latter as uint8 too.
    as_bytes = [np.dtype(f"V{value.dtype.itemsize}")] * (not is_numpys(value.dtype))
    if shape != value.shape or dtype not in (value.dtype, *as_bytes, *[np.uint8] * (value.dtype in NARROW)):
        raise Error(
            f"{where} must be {type_text(value.dtype, value.shape)}, but it is {type_text(dtype, shape)}."
        )
    dense = [math.prod(shape[axis + 1 :]) * dtype.itemsize for axis in range(len(shape))]
    steps = zip(shape, interface.get("strides") or dense, dense, strict=True)
    flaws = {
        "not C-contiguous": any(size > 1 and stride != wanted for size, stride, wanted in steps),
        f"not aligned to {TENSOR_ALIGNMENT} bytes": _span(tensor).start % TENSOR_ALIGNMENT,
        "masked": interface.get("mask") is not None,
        "read-only": written and interface["data"][1],
    }
    for flaw, present in flaws.items():
        if present and value.size:
            raise Error(f"{where} is used in place on the GPU, but it is {flaw}. Pass a contiguous copy.")


class _GpuRunner(Runner):
    """Calls take turns, as they share one workspace. Each returns when its results are complete."""

    def __init__(self, unit: Unit) -> None:
        super().__init__(unit.program)
        self._unit, self._plan = unit, read_plan(unit)
        self._device = device = open_device()
        self._turn = threading.Lock()
        self._held = held = device.holdings(self)
        self._functions = device.holdings(self)
        self._staging: dict[int, int] = {}  # where each numpy tensor is copied to, once one has come
        cubin = compile_cubin(unit, device.architecture)
        for launch in self._plan.launches:
            if launch.kernel not in [resources.kernel for resources in cubin.resources]:
                raise Error(f"kernel {launch.kernel!r} cannot be found by name. Put EXPORT before it.")
        self._own = [
            device.allocate(held, size) for size in self._plan.sizes[len(self._plan.entry.tensors) :]
        ]
        with device.current(f"loading {unit.program.name!r}") as driver:
            module = driver.module_from_buffer(cubin.image)
            held.append(module)
            self._functions += [
                module.get_function(launch.kernel).prepare("P" * len(launch.arguments))
                for launch in self._plan.launches
            ]
            for address, array in zip(self._own, unit.constants, strict=False):
                device.upload(address, array)

    def accept(self, value: Value, given: Any) -> Any:
        if not _on_device(given):
            return super().accept(value, given)
        _check_device_array(f"input {value.name!r} of {self.program.name!r}", value, given, written=False)
        if value.name in self.program.pinned:
            copy = np.empty(value.shape, value.dtype)
            with self._device.current(f"reading input {value.name!r}") as driver:
                driver.Context.synchronize()
                self._device.download(copy, _span(given).start)
            super().accept(value, copy)
        return given

    def accept_output(self, value: Value, given: Any) -> None:
        if not _on_device(given):
            return super().accept_output(value, given)
        _check_device_array(
            f"out= for output {value.name!r} of {self.program.name!r}", value, given, written=True
        )

    def allocate(self, inputs: Sequence[Any], *, lasting: bool = False) -> list[Any]:
        """The outputs stay on the GPU if any input is there."""
        if not any(map(_on_device, inputs)):
            return super().allocate(inputs, lasting=lasting)
        return [DeviceArray(self._device, v.shape, v.dtype, byte_size(v)) for v in self.program.outputs]

    def overlap(self, one: Any, other: Any) -> bool:
        if _on_device(one) and _on_device(other):
            first, second = _span(one), _span(other)
            return max(first.start, second.start) < min(first.stop, second.stop)
        return not (_on_device(one) or _on_device(other)) and super().overlap(one, other)

    def run(self, tensors: Sequence[Any]) -> None:
        with self._turn, self._device.current(f"running {self.program.name!r}") as driver:
            addresses = self._begin(tensors)
            self._launch(addresses, runs=1)
            driver.Context.synchronize()
            self._end(tensors, addresses)

    def stopwatch(self, tensors: Sequence[Any]) -> Callable[[int], float]:
        """Times the launches on the GPU's own clock, without the copies to and from it."""

        def measure(runs: int) -> float:
            with self._turn, self._device.current(f"timing {self.program.name!r}") as driver:
                addresses = self._begin(tensors)
                start, end = driver.Event(), driver.Event()
                start.record()
                self._launch(addresses, runs)
                end.record()
                end.synchronize()
                self._end(tensors, addresses)
                return float(end.time_since(start)) / 1e3

        return measure

    def laps(self, tensors: Sequence[Any]) -> Callable[[], list[float]]:
        def measure() -> list[float]:
            with self._turn, self._device.current(f"timing {self.program.name!r}") as driver:
                addresses, events = self._begin(tensors), [driver.Event()]
                events[0].record()
                places = []
                for at, launch, pointers in self._calls(addresses):
                    self._functions[at].prepared_async_call(launch.grid, launch.block, None, *pointers)
                    places.append(at)
                    events.append(driver.Event())
                    events[-1].record()
                events[-1].synchronize()
                self._end(tensors, addresses)
                seconds = [0.0] * len(self._functions)  # a launch in a loop gets those of all its steps
                for at, (start, end) in zip(places, itertools.pairwise(events), strict=True):
                    seconds[at] += float(end.time_since(start)) / 1e3
                return seconds

        return measure

    def launcher(self, tensors: Sequence[Any]) -> Callable[[Any], None]:
        """A function that queues the launches on a pycuda stream and does not wait, as a CUDA graph needs."""
        if self._plan.has_conditions:
            raise Error(
                f"{self.program.name!r} waits for a condition, so its launches cannot be queued ahead."
            )
        with self._turn, self._device.current(f"preparing {self.program.name!r}"):
            return partial(self._launch, self._begin(tensors), 1)

    def _begin(self, tensors: Sequence[Any]) -> list[int]:
        """Puts the inputs on the GPU, and gives the address of each of the plan's buffers."""
        device, addresses = self._device, []
        device.driver.Context.synchronize()  # another library's stream may still be writing an input
        for at, tensor in enumerate(tensors):
            if _on_device(tensor):
                addresses.append(_span(tensor).start)
                continue
            if at not in self._staging:
                self._staging[at] = device.allocate(self._held, self._plan.sizes[at])
            addresses.append(self._staging[at])
            if at < len(self.program.inputs):
                device.upload(addresses[at], tensor)
        if "fault" in self._plan.entry.extras:
            device.driver.memset_d8(self._own[-1], 0, FAULT_BYTES)
        return addresses + self._own

    def _end(self, tensors: Sequence[Any], addresses: list[int]) -> None:
        """Raises any fault, and brings back the outputs that are numpy's."""
        self._raise_fault()
        for at in range(len(self.program.inputs), len(tensors)):
            if not _on_device(tensors[at]):
                self._device.download(tensors[at], addresses[at])

    def _calls(self, addresses: list[int]) -> Iterator[tuple[int, GridLaunch, list[int]]]:
        """The launches of one run, with their places and arguments. Make each before asking for the next."""

        def is_set(pointer: Pointer) -> bool:
            self._device.download(flag := np.empty(1, np.uint8), addresses[pointer.buffer] + pointer.offset)
            return bool(flag[0])

        for at, launch in self._plan.run(is_set):
            yield at, launch, [addresses[p.buffer] + p.offset for p in launch.arguments]

    def _launch(self, addresses: list[int], runs: int, stream: Any = None) -> None:
        ahead = None if self._plan.has_conditions else list(self._calls(addresses))
        for _ in range(runs):
            for at, launch, arguments in self._calls(addresses) if ahead is None else ahead:
                self._functions[at].prepared_async_call(launch.grid, launch.block, stream, *arguments)

    def _raise_fault(self) -> None:
        if "fault" in self._plan.entry.extras:
            fault = np.empty(2, np.int64)
            self._device.download(fault, self._own[-1])
            if fault[0]:
                raise self._unit.fault(*fault.tolist())
