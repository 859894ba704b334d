"""Hints for a kernel that faults or is wrong. Each comes from the report, and none from the answer's text."""

import re
from collections.abc import Callable, Mapping, Sequence

import numpy as np

from refimpl.graph import Array, Program
from refimpl.ops.evaluation import evaluate
from refimpl.oracle.reports import Report, sizes_text, wrong_run

_ACCESS = re.compile(r"\b(reads|writes|updates) [^\n]*? at line (\d+)")
_BY_KIND = {
    "unset shared memory": (
        "Shared memory starts with garbage. Write every element that is read, with a neutral value such as 0 "
        "where there is no data, and put __syncthreads() between the writes and the reads."
    ),
    "unset global memory": (
        "The output holds garbage until you write it, so you cannot add to it. Work in a local variable, and "
        "store that once."
    ),
    "write to read-only memory": "The inputs must stay as they are. Keep what you work out somewhere else.",
    "divergent barrier": (
        "All the threads of a block must reach the same __syncthreads(). Take it out of any `if`, and out of "
        "any loop whose length differs between threads. Let no thread return early: guard the accesses, and "
        "not the barrier."
    ),
    "divergent shuffle": (
        "Every lane in a shuffle's mask must make the call. Take it out of any `if` that splits a warp, and "
        "let lanes that have no data take part with a neutral value."
    ),
    "divergent matrix instruction": (
        "All 32 lanes must reach the mma together. Let none return early: one that lies past an edge takes "
        "part with zeros, and only skips its stores."
    ),
    "endless loop": (
        "A loop at or around that line never ends. Check that each trip moves its counter towards the end. "
        "An integer that is halved stays at 0, and so does one that is doubled from 0."
    ),
    "misaligned access": (
        "A wide load or store needs an address that is a multiple of its size. Rows start at such addresses "
        "only for some lengths."
    ),
    "division by zero": "An integer is divided by zero, or taken modulo zero. Check that divisor.",
}
_BY_KIND |= {"deadlock": _BY_KIND["divergent barrier"], "endless wait": _BY_KIND["endless loop"]}


def on_fault(kind: str, report: str, right_at: Sequence[Mapping[str, int]]) -> str:
    """For the emulator's report. `right_at` has the sizes that the kernel passed before."""
    if kind.startswith("race"):
        return _on_race(kind, report)
    if kind != "out of bounds":
        return _BY_KIND.get(kind, "The emulator stopped the kernel. Start from the line that it names.")
    if "dynamic shared array" in report:
        return "The launch gives no dynamic shared memory. Drop `extern`, and give the array a size."
    if "shared array" in report or "local arrays" in report:
        return "An index leaves your own array. Work out its least and greatest value over all the threads."
    if right_at:
        return (
            f"It is right at {sizes_text(right_at[0])}, where the blocks fit exactly. Here some threads lie "
            "past an edge. Guard each access, on every axis. The last valid index is one less than the size. "
            "Check too that no size is written as a constant."
        )
    return (
        "The blocks fit exactly at these sizes, so suspect the index before the guard. Work it out for that "
        "thread. Element (row, column) of a matrix is at row * columns + column."
    )


def _on_race(kind: str, report: str) -> str:
    accesses = _ACCESS.findall(report.partition("\n")[0])
    reads, writes = ([line for verb, line in accesses if (verb == "reads") == each] for each in (True, False))
    if not reads or not writes:
        return (
            "Two threads write one element, and the last one wins. Give each element to one thread: check "
            "that its index depends on both the thread and, in global memory, the block."
        )
    if kind == "race on global memory":
        return (
            "One thread reads an element of the output that another writes. Blocks cannot wait for each "
            "other. Combine values in shared memory or registers, and let one thread store the result."
        )
    if reads[0] == writes[0]:
        return (
            f"At line {reads[0]}, one thread reads an element that another writes. If they are in different "
            "trips of a loop, each trip needs a __syncthreads(), even within a warp. If not, they must use "
            "different elements."
        )
    return (
        f"Line {writes[0]} writes what another thread reads at line {reads[0]}. That needs a __syncthreads() "
        "between the write and the read. In a loop, it needs another between the read and the next write."
    )


def on_unwritten(is_all: bool, right_at: Sequence[Mapping[str, int]]) -> str:
    if is_all:
        return "The kernel stores nothing. Each element of the output must be computed and stored."
    if right_at:
        return (
            f"It is right at {sizes_text(right_at[0])}, but here some elements get no thread. Check that no "
            "guard is too strict, and that no size is written as a constant."
        )
    return (
        "No thread stores to some elements. Work out which thread of which block should store the first of "
        "them, and what index and guard it has."
    )


def on_wrong(
    report: Report,
    program: Program,
    right_at: Sequence[Mapping[str, int]],
    ignores_inputs: Callable[[], bool],
) -> str:
    """From where the wrong elements lie, what they hold, and which inputs show them."""
    run = wrong_run(report)
    assert run and report.inputs
    (got,), (exact,) = run[0].values(), evaluate(program, report.inputs).values()
    wrong = next(iter(run[1].values())).interval.rejects(got)
    element = report.findings[0].worst[0]
    place = f"{report.findings[0].output}[{', '.join(map(str, element.index))}]"
    if ignores_inputs():
        return (
            "The output is the same whatever the inputs are. Answers are run on many inputs, so each element "
            "must be computed from them."
        )
    if hint := _on_special_values(report.inputs, got[wrong], exact[wrong]):
        return hint
    if not (got[wrong].any() or exact[wrong].any()):
        return (
            "Only the sign of a zero differs. In floats, a - a is +0 and -(a - a) is -0, so do the "
            "operations as the task writes them."
        )
    if np.array_equal(np.sort(got, axis=None), np.sort(exact, axis=None)):
        return f"The right values are in the wrong places. Follow {place} back to its load."
    if right_at:
        return (
            f"It is right at {sizes_text(right_at[0])}, in whole tiles, so look at the edges. A partial "
            "tile must still be visited, and what lies past the edge must count for nothing."
        )
    if np.all(np.abs(got[wrong] - exact[wrong]) <= 1e-3 * np.abs(exact[np.isfinite(exact)]).max(initial=0)):
        return (
            "The errors are small, but more than rounding explains. Look for a step in lower precision, an "
            "approximate function, or a constant that was added for safety."
        )
    if len(report.tried) > 1:
        return (
            f"It is right on ordinary inputs, but not on these: {report.tried[-1]}. Look for something that "
            "it assumes about the values, such as the number that a maximum or a sum starts from."
        )
    if wrong.ndim == 2 and _rows_are_scaled(got, exact):
        return (
            "Each row is off by one factor. So suspect a value that the whole row shares, such as a "
            "sum that it is divided by. Check each step that updates or merges that value."
        )
    if wrong.ndim == 2 and not wrong[0].any():
        return (
            "The first row is right, so check how the others are found. Element (row, column) of a matrix is "
            "at row * columns + column, with that matrix's own number of columns."
        )
    if wrong.ndim == 1 and not wrong[0]:
        return f"The first element is right, so check what changes from it to {place}."
    return (
        f"Even ordinary inputs give a wrong result. Follow {place} by hand: does each input that it needs "
        "come in exactly once, from the right place? What a kernel gives to printf is shown here."
    )


def _rows_are_scaled(got: Array, exact: Array) -> bool:
    with np.errstate(all="ignore"):
        ratios = got.astype(np.float64) / exact
    return bool(np.all(ratios) and np.allclose(ratios, ratios[:, :1], rtol=1e-3))


def _on_special_values(inputs: Mapping[str, Array], got: Array, exact: Array) -> str | None:
    """`got` and `exact` hold the wrong elements alone."""
    if not np.any(np.isfinite(exact) & ~np.isfinite(got)):
        return None
    if all(np.isfinite(each).all() for each in inputs.values()):
        return (
            "The inputs are finite and so is the right result, but yours is not. Something overflows on the "
            "way, or all its terms underflow to 0 before a division. expf does both beyond about ±88, so "
            "give it only differences from the true maximum."
        )
    return (
        "The inputs hold an infinity or a NaN that should not reach this element. Infinity minus infinity is "
        "NaN, and so is 0 times infinity. Check what your running values start from, and what you multiply "
        "by 0."
    )
