"""The `cuda-emulated` target: NVRTC compiles the text, and the emulator replays the entry's launches."""

import functools
import re
import threading
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from typing import Any

import numpy as np

from codegen.emulator import nvrtc
from codegen.emulator.counters import Counters, counting
from codegen.emulator.device import Allocation, Device
from codegen.emulator.module import PtxModule
from codegen.runtime.host_code import Pointer
from codegen.runtime.kernel import Kernel, Runner
from codegen.runtime.launches import SOURCE_NAME, read_plan
from codegen.runtime.toolchain import cxx_compiler
from codegen.runtime.unit import HEADER_NAME, Temporary, Unit
from refimpl.errors import Error

_OPTIONS = ("-fmad=false", "-DLAUNCH(...)=")
_NEVER_WRITTEN = 0x7F  # an output starts with this byte, so that what is left out stands out


def build(unit: Unit) -> Kernel:
    """Each call of the kernel runs under the checker."""
    return Kernel(unit.text, _EmulatedRunner(unit))


def count(kernel: Kernel, *arrays: Any) -> Counters:
    """Calls an emulated kernel once, and gives what a profiler would count for each line."""
    if kernel.target != _EmulatedRunner.target:
        raise Error(f"only the emulator counts accesses. Compile for 'cuda-emulated', not {kernel.target!r}.")
    with counting() as counters:
        kernel(*arrays)
    return counters


def tools() -> str:
    return f"{nvrtc.version()}, {cxx_compiler()}"


def try_tools() -> str:
    PtxModule(Device(), nvrtc.compile_ptx("__global__ void probe() {}").ptx)
    return tools()


def _compile(unit: Unit) -> str:
    """NVRTC takes no host code, so the entry becomes a device function that launches nothing."""
    text = re.sub(rf"\bvoid(?=\s+{re.escape(unit.entry)}\s*\()", "__device__ void", unit.text)
    headers = {HEADER_NAME: f"#include <math.h>\n#line 1\n{unit.header}"}
    return nvrtc.compile_ptx(text, SOURCE_NAME, headers=headers, options=_OPTIONS).ptx


def _temporaries(unit: Unit, offsets: list[list[int]], size: int) -> list[list[Temporary]]:
    """For each launch, the tensors that its pointers into the workspace stand for, in the order of `offsets`.

    The compiler knows their sizes, unless an edit has moved them. Then each reaches to the launch's next.
    """
    emitted = [{each.offset: each for each in launch} for launch in unit.temporaries]
    end = max((each.offset + each.size for launch in unit.temporaries for each in launch), default=0)
    if [sorted(each) for each in emitted] == offsets and 0 <= size - end <= 64:
        return [[launch[offset] for offset in sorted(launch)] for launch in emitted]
    return [
        [
            Temporary(f"workspace + {start}", start, end - start, 1)
            for start, end in zip(starts, [*starts[1:], size], strict=False)
        ]
        for starts in offsets
    ]


class _EmulatedRunner(Runner):
    """Calls take turns, as they share the text's `__device__` variables."""

    target = "cuda-emulated"

    def __init__(self, unit: Unit) -> None:
        super().__init__(unit.program)
        self._unit, self._plan = unit, read_plan(unit)
        launches, sizes = self._plan.launches, self._plan.sizes
        self.require_memory(sizes[-2])
        self._workspace = len(sizes) - 2
        offsets = [
            sorted({p.offset - p.into for p in each.arguments if p.buffer == self._workspace})
            for each in launches
        ]
        self._temporaries = _temporaries(unit, offsets, sizes[-2])
        self._device, self._turn = Device(), threading.Lock()
        module = PtxModule(self._device, _compile(unit), unit.files(SOURCE_NAME), main=SOURCE_NAME)
        for launch in launches:
            if launch.kernel not in module.kernels:
                raise Error(f"kernel {launch.kernel!r} cannot be found by name. Put EXPORT before it.")
        self._kernels = [module.kernel(launch.kernel) for launch in launches]

    def run(self, tensors: Sequence[Any]) -> None:
        fault = np.zeros(2, np.int64)
        with self._turn, ExitStack() as stack:

            def held(allocation: Allocation) -> Allocation:
                stack.callback(self._device.free, allocation)
                return allocation

            buffers = self._buffers(tensors, fault, held)
            view = functools.cache(functools.partial(self._view, buffers[self._workspace]))

            def address(pointer: Pointer, temporaries: Sequence[Temporary] = ()) -> int:
                """One into the workspace is held to the bounds of the tensor that it was declared for."""
                for each in temporaries if pointer.buffer == self._workspace else ():
                    if each.offset == pointer.offset - pointer.into:
                        return view(each).address + pointer.into
                return buffers[pointer.buffer].address + pointer.offset

            for at, launch in self._plan.run(lambda flag: any(self._device.read(address(flag), 1))):
                arguments = [address(each, self._temporaries[at]) for each in launch.arguments]
                self._kernels[at].launch(launch.grid, launch.block, arguments)
        if fault[0]:
            raise self._unit.fault(*fault.tolist())

    def _buffers(
        self, tensors: Sequence[Any], fault: Any, held: Callable[[Allocation], Allocation]
    ) -> list[Allocation]:
        """In the order that a launch's pointers count them."""
        device, program, buffers = self._device, self.program, []
        for value, tensor in zip(program.inputs, tensors, strict=False):
            buffers.append(held(device.borrow(np.asarray(tensor), f"input {value.name!r}", read_only=True)))
        for value, tensor in zip(program.outputs, tensors[len(program.inputs) :], strict=True):
            tensor.reshape(-1).view(np.uint8).fill(_NEVER_WRITTEN)
            buffers.append(held(device.borrow(tensor, f"output {value.name!r}", unset=True)))
        for at, array in enumerate(self._unit.constants):
            buffers.append(held(device.borrow(array, f"constants[{at}]", read_only=True)))
        buffers.append(held(device.allocate(self._plan.sizes[-2], "the workspace")))
        buffers.append(held(device.borrow(fault, "fault", unchecked=True)))  # any thread may report one
        return buffers

    def _view(self, workspace: Allocation, tensor: Temporary) -> Allocation:
        start, name = workspace.address + tensor.offset, repr(tensor.name)
        return self._device.view(start, tensor.size, name, item_size=tensor.item_size)
