"""Runs a kernel that we do not trust on copies of its tensors, between guard zones, on poisoned outputs."""

import os
import threading
from abc import abstractmethod
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from codegen.foreign.signatures import Argument, Tensor
from codegen.ir import codes
from codegen.ir.types import Type
from codegen.runtime.kernel import Runner
from codegen.runtime.unit import handed_bytes, is_packed
from refimpl.errors import Error, counted
from refimpl.float_mode import standard_mode
from refimpl.graph import Array, DType, Program, Value
from refimpl.graph.dtypes import FLOATS, type_text

# A zone is as large as its tensor, within these bytes.
_LEAST_ZONE, _GREATEST_ZONE = 64 << 10, 4 << 20
_ALIGNMENT = 256  # as of cudaMalloc


def _poison(dtype: DType, number: int) -> int:
    """One of many unlikely bit patterns. For floats it is a signalling NaN, which any arithmetic changes."""
    if dtype in FLOATS:
        return int(np.array(np.inf, dtype).view(f"u{dtype.itemsize}")) + 1 + number % 62
    return int.from_bytes(bytes([0x95 + number % 62] * dtype.itemsize))


def zone_bytes(value: Value) -> int:
    return min(max(handed_bytes(value), _LEAST_ZONE), _GREATEST_ZONE) // _ALIGNMENT * _ALIGNMENT


class _Guarded:
    """A poisoned tensor in a region of memory, with the same poison before and after it.

    A packed one is watched, and counted, by its bytes.
    """

    def __init__(self, tensor: Tensor, region: Array, number: int) -> None:
        self.value = value = tensor.value
        self.name = f"{tensor.kind} {value.name!r} ({type_text(value.dtype, value.shape)})"
        self.poison, self.zone = _poison(value.dtype, number), zone_bytes(value) // value.dtype.itemsize
        self.whole = region.view(f"u{value.dtype.itemsize}")
        self.whole.fill(self.poison)
        self.bits = self.whole[self.zone : self.zone + handed_bytes(value) // value.dtype.itemsize]
        self.array = self.bits if is_packed(value) else self.bits.view(value.dtype).reshape(value.shape)

    def counted(self, count: int) -> str:
        return counted(count, "byte" if is_packed(self.value) else "element")

    def overrun(self) -> str | None:
        touched = self.whole != self.poison
        touched[self.zone : self.zone + self.bits.size] = False
        places = np.flatnonzero(touched) - self.zone
        if not places.size:
            return None
        side = "before the start" if places[-1] < 0 else "past the end" if places[0] >= 0 else "on both sides"
        where = f"index {places[0]}" if places.size == 1 else f"indices {places[0]} to {places[-1]}"
        return f"out of bounds: it wrote {self.counted(places.size)} {side} of {self.name}, at flat {where}"

    def unwritten(self) -> Array:
        return np.asarray(self.bits == self.poison)

    def tainted(self) -> Array:
        """Where it holds its poison as arithmetic leaves it: with the same payload, but quiet."""
        if self.value.dtype not in FLOATS:
            return np.zeros(self.bits.shape, bool)
        quiet = int(np.array(np.nan, self.value.dtype).view(self.bits.dtype))
        return np.asarray(self.bits == self.poison | quiet)

    def first(self, places: Array) -> str:
        per_byte = Type(self.value.dtype.name).per_byte
        index = np.unravel_index(per_byte * int(np.argmax(places)), self.value.shape)
        return f"the first is {self.value.name}[{', '.join(map(str, index))}]"


_SYMPTOMS = {
    _Guarded.unwritten: "it left {} of {} unwritten",
    _Guarded.tainted: "it computed {} of {} from what that output held before the call, as `+=` does",
}


class GuardedRunner(Runner):
    """Each tensor lies in a region of memory, after its zone. A subclass provides those, and the call."""

    def __init__(self, program: Program, name: str, arguments: Sequence[Argument]) -> None:
        super().__init__(program)
        self._name, self._arguments = name, arguments
        self._tensors = list(dict.fromkeys(x.content for x in arguments if isinstance(x.content, Tensor)))
        self.require_memory(0, copies=2)

    @abstractmethod
    def _open(self, regions: Sequence[tuple[int, int]]) -> list[Array]:
        """The bytes of each region, from its size and the place where its tensor starts."""

    @abstractmethod
    def _call(self, times: int) -> float:
        """Runs the kernel on the regions, and gives the seconds that it took."""

    def _start(self) -> None:
        values = [each.value for each in self._tensors]
        self._regions = self._open([(handed_bytes(v) + 2 * zone_bytes(v), zone_bytes(v)) for v in values])
        self._process, self._turn = os.getpid(), threading.RLock()
        self._holds: object = None  # the call whose inputs the memory has

    def _taking_turns(self) -> Any:
        if self._process != os.getpid():  # a fork would share the memory with its parent
            self._start()
        return self._turn

    @standard_mode()
    def run(self, tensors: Sequence[Any]) -> None:
        count = len(self.program.inputs)
        with self._taking_turns():
            outputs = self._attempt(tensors[:count], 0)
            fresh = [each for each in outputs if each.before is None]
            found = {(each, find): find(outputs[each]) for each in fresh for find in _SYMPTOMS}
            results = {each.after: outputs[each].array.copy() for each in outputs}
            if any(places.any() for places in found.values()):
                again = self._attempt(tensors[:count], 1)  # a result may equal one poison, but not two
                self._refuse(
                    _SYMPTOMS[find].format(again[each].counted(int(places.sum())), again[each].name)
                    + f": {again[each].first(places)}"
                    for (each, find), first in found.items()
                    if (places := first & find(again[each])).any()
                )
        for value, tensor in zip(self.program.outputs, tensors[count:], strict=True):
            tensor[...] = results[value]

    def stopwatch(self, tensors: Sequence[Any]) -> Callable[[int], float]:
        """Times the bare kernel in its process, once it has passed a guarded run."""
        self.run(tensors)

        def measure(runs: int) -> float:
            with self._taking_turns():
                if self._holds is not measure or any(self._overwrites(each) for each in self._tensors):
                    self._load(tensors[: len(self.program.inputs)], 0)
                    self._holds = measure
                return self._call(runs)

        return measure

    def _overwrites(self, tensor: Tensor) -> bool:
        return tensor.before is not None and (
            tensor.after is not None or tensor.before.name in self.program.in_place
        )

    def _load(self, arrays: Sequence[Array], attempt: int) -> dict[Tensor, tuple[_Guarded, Array | None]]:
        """Each tensor in its place, with the array that it starts as."""
        given, loaded = dict(zip(self.program.inputs, arrays, strict=True)), {}
        for at, (tensor, region) in enumerate(zip(self._tensors, self._regions, strict=True)):
            guarded = _Guarded(tensor, region, 2 * at + attempt)
            array = None if tensor.before is None else given.get(tensor.before)
            if tensor.before is not None and tensor.before.data is not None:
                array = codes.packed(tensor.before.data)
            if array is not None:
                guarded.array[...] = array.reshape(guarded.array.shape)
            loaded[tensor] = guarded, array
        self._holds = None
        return loaded

    def _attempt(self, arrays: Sequence[Array], attempt: int) -> dict[Tensor, _Guarded]:
        loaded = self._load(arrays, attempt)
        self._call(1)
        faults = [each.overrun() for each, _ in loaded.values()]
        for tensor, (each, array) in loaded.items():
            if array is None or self._overwrites(tensor):
                continue
            if (changed := each.bits != np.ravel(array).view(each.bits.dtype)).any():
                faults.append(
                    f"it changed {each.counted(int(changed.sum()))} of {each.name}: {each.first(changed)}"
                )
        self._refuse(filter(None, faults))
        return {tensor: each for tensor, (each, _) in loaded.items() if tensor.after is not None}

    def _refuse(self, faults: Iterable[str]) -> None:
        if found := list(faults):
            raise Error(f"kernel {self._name!r}: {'; '.join(found)}.")
