"""Calling a backend as a user's loop does: in the same buffers each time, and keeping the last results."""

from collections.abc import Collection, Mapping, Sequence

import numpy as np

from refimpl.graph import Array
from refimpl.oracle.backends.protocol import Run, results_of


def same_bits(a: Array, b: Array) -> bool:
    return a.shape == b.shape and a.tobytes() == b.tobytes()


def _buffer(like: Array) -> Array:
    """A new array with the same strides, and NaN or -1 in its gaps. It can be misread as a dense one."""
    if like.flags.c_contiguous:
        return np.empty(like.shape, like.dtype)
    reaches = [stride * (size - 1) for stride, size in zip(like.strides, like.shape, strict=True)]
    before, after = -sum(x for x in reaches if x < 0), sum(x for x in reaches if x > 0) + like.itemsize
    memory = np.full(before + max(after, like.nbytes), 0xFF, np.uint8)
    return np.ndarray(like.shape, like.dtype, memory, before, like.strides)


class Caller:
    """A kernel that keeps something by address then goes wrong for certain, and not by luck of the allocator.

    `layouts` has the arrays whose strides are to be kept, and `in_place` the inputs that may be written to.
    """

    def __init__(
        self, run: Run, outputs: Sequence[str], layouts: Mapping[str, Array], in_place: Collection[str]
    ) -> None:
        self._run, self._outputs, self._layouts, self._in_place = run, outputs, layouts, in_place
        self._buffers: dict[str, Array] = {}
        self._held: list[tuple[str, Array, Array]] = []  # each of the last results, and a copy of it
        self.calls = 0
        self.side_effect: str | None = None  # the first thing that it did and must not

    def __call__(self, inputs: Mapping[str, Array]) -> list[Array]:
        """Copies of the results."""
        self.look_back()
        for name, array in inputs.items():
            if name not in self._buffers:
                self._buffers[name] = _buffer(self._layouts.get(name, array))
            self._buffers[name][...] = array
        self.calls += 1
        with np.errstate(all="ignore"):  # edge values are meant to overflow
            results = results_of(self._run(*self._buffers.values()))
        copies = [np.array(each) for each in results]
        for name, array in inputs.items():
            if name not in self._in_place and not same_bits(self._buffers[name], array):
                self._note(
                    f"the backend wrote to its input {name!r}. If it is meant to, "
                    f"make the program with in_place=[{name!r}]"
                )
        self.look_back(", in the next call. Return a new array each time")
        self._held = [
            (name, result, copy)
            for name, result, copy in zip(self._outputs, results, copies, strict=False)
            if not any(np.may_share_memory(result, buffer) for buffer in self._buffers.values())
        ]
        return copies

    def look_back(self, when: str = ". Wait for its work to end before returning") -> None:
        for name, result, copy in self._held:
            if not same_bits(result, copy):
                self._note(f"the result {name!r} changed after the backend returned it{when}")

    def _note(self, side_effect: str) -> None:
        self.side_effect = self.side_effect or side_effect

    def afresh(self, inputs: Mapping[str, Array]) -> list[Array]:
        """The results in new buffers, at other addresses."""
        return Caller(self._run, self._outputs, self._layouts, self._in_place)(inputs)
