"""The GPU's helpers that feed tensor cores: a warp's load of matrices, and copies that arrive later."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any

from codegen.ir.interpreter import scalars
from codegen.ir.interpreter.memory import Memory, Trips, Unset, Violation
from codegen.ir.interpreter.scalars import Scalar
from codegen.ir.interpreter.vectors import Pointer
from codegen.ir.types import Type

Group = list[tuple[Memory, int, Any]]  # what is on its way, and where to


def _row(pointer: Pointer) -> range:
    """The 16 bytes that start at an address."""
    memory, start = pointer
    count = 128 // Type(memory.buffer.dtype).bits
    if start % count:
        raise Violation(f"misaligned: {count} elements are moved at once from {memory.element(start)}")
    return range(start, start + count)


def load_matrices(helper: str, lanes: Sequence[tuple[Sequence[Pointer], Trips]]) -> None:
    """Each lane gives a place in its registers, and a row in shared memory."""
    run = len(_row(lanes[0][0][1])) // 4
    count = int(helper.rpartition("x")[2]) // run
    rows = [[row[0].read(at, trips) for at in _row(row)] for (_, row), trips in lanes[: 8 * count]]
    for lane, (((to, start), _), _) in enumerate(lanes):
        for element in range(count * run):
            line, along = lane // 4, run * (lane % 4) + element % run
            if "transposed" in helper:
                line, along = along, line
            to.write(start + element, rows[8 * (element // run) + line][along], ())


class PendingCopies:
    """Each thread's groups of asynchronous copies, of which the last is still open."""

    def __init__(self) -> None:
        self._groups: dict[int, list[Group]] = defaultdict(lambda: [[]])

    def clear(self) -> None:
        self._groups.clear()

    def helper(self, name: str, now: Callable[[], tuple[int, Trips]]) -> Scalar | None:
        """`now` gives the thread that is running, and its trips."""

        def copy(to: Pointer, source: Pointer | None) -> None:
            (thread, trips), zero = now(), scalars.constant(0, Type(to[0].buffer.dtype))
            values = [source[0].read(at, trips) for at in _row(source)] if source else [zero] * len(_row(to))
            for at, value in zip(_row(to), values, strict=True):
                early = Unset(f"unset read: {to[0].element(at)} is read before its copy has been waited for")
                to[0].write(at, early, trips)
                self._groups[thread][-1].append((to[0], at, value))

        def copy_if(to: Pointer, inside: bool, array: Pointer, at: int) -> None:
            copy(to, (array[0], array[1] + at) if inside else None)

        def wait(latest: int) -> None:
            thread, trips = now()
            while len(self._groups[thread]) > latest + 1:
                for memory, at, value in self._groups[thread].pop(0):
                    memory.write(at, value, trips)

        known: dict[str, Scalar] = {
            "copy_async": copy,
            "copy_async_if": copy_if,
            "commit_copies": lambda: self._groups[now()[0]].append([]),
            "wait_for_copies": wait,
        }
        return known.get(name) or known.get(name.rpartition("_")[0])
