"""Runs a kernel that we do not trust on copies of its tensors, between guard zones, on poisoned outputs."""

import os
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any, TypeVar

import numpy as np

from codegen.runtime.kernel import ALIGNMENT, Kernel, Runner, aligned_empty
from refimpl.errors import Error, counted
from refimpl.graph import Array, DType, Value
from refimpl.graph.budget import byte_size
from refimpl.graph.dtypes import FLOATS, type_text
from refimpl.graph.float_mode import OwnMode, standard_mode

T = TypeVar("T")

# A zone is as large as its tensor, within these bytes.
_LEAST_ZONE, _GREATEST_ZONE = 64 << 10, 4 << 20


def _poison(dtype: DType, number: int) -> int:
    """One of many unlikely bit patterns. For floats it is a signalling NaN, which any arithmetic changes."""
    if dtype in FLOATS:
        return int(np.array(np.inf, dtype).view(f"u{dtype.itemsize}")) + 1 + number % 62
    return int.from_bytes(bytes([0x95 + number % 62] * dtype.itemsize))


class _Guarded:
    """A poisoned tensor, with the same poison before and after it."""

    def __init__(self, kind: str, value: Value, number: int) -> None:
        self.name = f"{kind} {value.name!r} ({type_text(value.dtype, value.shape)})"
        self.value, self.poison = value, _poison(value.dtype, number)
        zone_bytes = min(max(byte_size(value), _LEAST_ZONE), _GREATEST_ZONE) // ALIGNMENT * ALIGNMENT
        self.zone, bits = zone_bytes // value.dtype.itemsize, np.dtype(f"u{value.dtype.itemsize}")
        self.whole = aligned_empty((value.size + 2 * self.zone,), bits, byte_size(value) + 2 * zone_bytes)
        self.whole.fill(self.poison)
        self.bits = self.whole[self.zone : self.zone + value.size]
        self.array = self.bits.view(value.dtype).reshape(value.shape)

    def overrun(self) -> str | None:
        touched = self.whole != self.poison
        touched[self.zone : self.zone + self.value.size] = False
        places = np.flatnonzero(touched) - self.zone
        if not places.size:
            return None
        side = "before the start" if places[-1] < 0 else "past the end" if places[0] >= 0 else "on both sides"
        where = f"index {places[0]}" if places.size == 1 else f"indices {places[0]} to {places[-1]}"
        count = counted(places.size, "element")
        return f"out of bounds: it wrote {count} {side} of {self.name}, at flat {where}"

    def unwritten(self) -> Array:
        return np.asarray(self.bits == self.poison)

    def tainted(self) -> Array:
        """Where it holds its poison as arithmetic leaves it: with the same payload, but quiet."""
        if self.value.dtype not in FLOATS:
            return np.zeros(self.bits.shape, bool)
        quiet = int(np.array(np.nan, self.value.dtype).view(self.bits.dtype))
        return np.asarray(self.bits == self.poison | quiet)

    def first(self, places: Array) -> str:
        index = np.unravel_index(int(np.argmax(places)), self.value.shape)
        return f"the first is {self.value.name}[{', '.join(map(str, index))}]"


_SYMPTOMS = {
    _Guarded.unwritten: "it left {} of {} unwritten",
    _Guarded.tainted: "it computed {} of {} from what that output held before the call, as `+=` does",
}


class _OwnThread:
    """Where a kernel's calls run, in its floating-point mode.

    A thread has OpenMP workers of its own, which are born in its mode. So the kernel neither meets the
    workers of another library, nor changes them, nor waits for any that were lost in a fork.
    """

    def __init__(self, mode: OwnMode) -> None:
        self._mode, self._process, self._thread = mode, os.getpid(), ThreadPoolExecutor(1)

    def call(self, function: Callable[..., T], *args: Any, **keywords: Any) -> T:
        def in_mode() -> T:
            with self._mode:
                return function(*args, **keywords)

        if self._process != os.getpid():
            self._thread, self._process = ThreadPoolExecutor(1), os.getpid()
        return self._thread.submit(in_mode).result()


class GuardedRunner(Runner):
    target = "c"

    def __init__(self, kernel: Kernel, entry: str, mode: OwnMode) -> None:
        super().__init__(kernel.program)
        self._kernel, self._entry, self.threads = kernel, entry, kernel.threads
        self._thread = _OwnThread(mode)

    @standard_mode()
    def run(self, tensors: Sequence[Any]) -> None:
        count = len(self.program.inputs)
        outputs = self._attempt(tensors[:count], 0)
        if any(find(each).any() for each in outputs for find in _SYMPTOMS):
            again = self._attempt(tensors[:count], 1)  # a result may equal one poison, but not two
            self._refuse(
                f"{words.format(counted(int(places.sum()), 'element'), each.name)}: {each.first(places)}"
                for each, second in zip(outputs, again, strict=True)
                for find, words in _SYMPTOMS.items()
                if (places := find(each) & find(second)).any()
            )
        for tensor, each in zip(tensors[count:], outputs, strict=True):
            tensor[...] = each.array

    def stopwatch(self, tensors: Sequence[Any]) -> Callable[[int], float]:
        """Times the bare kernel, once it has passed a guarded run."""
        self.run(tensors)
        return partial(self._thread.call, self._kernel._runner.stopwatch(tensors))

    def _attempt(self, arrays: Sequence[Array], attempt: int) -> list[_Guarded]:
        kinds = [("input", each) for each in self.program.inputs] + [
            ("output", each) for each in self.program.outputs
        ]
        guarded = [_Guarded(kind, value, 2 * at + attempt) for at, (kind, value) in enumerate(kinds)]
        inputs, outputs = guarded[: len(arrays)], guarded[len(arrays) :]
        for each, array in zip(inputs, arrays, strict=True):
            each.array[...] = array
        self._thread.call(
            self._kernel, *(each.array for each in inputs), out=[each.array for each in outputs]
        )
        faults = [each.overrun() for each in guarded]
        for each, array in zip(inputs, arrays, strict=True):
            if (changed := each.bits != array.reshape(-1).view(each.bits.dtype)).any():
                faults.append(
                    f"it changed {counted(int(changed.sum()), 'element')} of {each.name}: "
                    f"{each.first(changed)}"
                )
        self._refuse(filter(None, faults))
        return outputs

    def _refuse(self, faults: Iterable[str]) -> None:
        if found := list(faults):
            raise Error(f"kernel {self._entry!r}: {'; '.join(found)}.")
