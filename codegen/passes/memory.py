"""Lays out the workspace. Temporaries share memory where their lifetimes do not meet."""

import bisect
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

from codegen.ir import stmt
from codegen.ir.control import Repeat
from codegen.ir.expr import Buffer
from codegen.ir.module import Function, Launch, Workspace
from codegen.ir.stmt import Allocate, Block

ALIGNMENT = 64
MIN_CENTRED = 16 * 1024  # bytes. Who wrote a smaller buffer's memory last hardly shows
MAX_GROWTH = 1.5  # of the workspace, for the sake of centring
Spans = dict[Buffer, tuple[int, int]]


def padded_bytes(buffer: Buffer) -> int:
    """An empty buffer takes room too, so that there is a workspace for it to point into."""
    return -(-max(buffer.bytes, 1) // ALIGNMENT) * ALIGNMENT


def _allocations(block: Block, threaded: bool = False) -> Iterator[tuple[Buffer, bool]]:
    for each in block:
        if isinstance(each, Allocate):
            yield each.buffer, threaded
        for body in stmt.blocks(each):
            yield from _allocations(body, threaded or stmt.parallel_depth(each) > 0)


def with_scratch(function: Function, stack_bytes: int) -> Function:
    """Marks the local buffers that do not fit the stack. The smallest stay, up to four times the limit."""
    allocations = list(_allocations(function.body))
    found = {buffer: threaded for buffer, threaded in allocations if buffer.scope == "local"}
    room, large = 4 * stack_bytes, set()
    for buffer in sorted(found, key=lambda buffer: buffer.bytes):
        room -= buffer.bytes
        if buffer.bytes > stack_bytes or room < 0:
            large.add(buffer)
    placed = [item for item in allocations if item[0].scope == "scratch"]
    return replace(function, scratch=(*placed, *(item for item in found.items() if item[0] in large)))


def _lifetimes(launches: Sequence[Launch]) -> Spans:
    """The first and the last launch that need each temporary. One that enters a loop lasts all of it."""
    loops: dict[Repeat, tuple[int, int]] = {}
    spans: Spans = {}
    for step, launch in enumerate(launches):
        for each in (x for x in launch.within if isinstance(x, Repeat)):
            loops[each] = loops.get(each, (step, step))[0], step
        for buffer in (*launch.args, *(x.condition for x in launch.within if x.condition)):
            spans[buffer] = spans.get(buffer, (step, step))[0], step
    spans = {buffer: span for buffer, span in spans.items() if buffer.scope == "temporary"}
    for start, end in loops.values():
        for buffer, (first, last) in spans.items():
            if first < start <= last or first <= end < last:
                spans[buffer] = min(first, start), max(last, end)
    return spans


def lay_out(launches: Sequence[Launch]) -> Workspace:
    """Large buffers that the CPU's threads share out are centred on each other, unless that wastes memory."""
    spans = _lifetimes(launches)
    tight = _first_fit(launches, spans)
    large = {buffer: span for buffer, span in spans.items() if buffer.bytes >= MIN_CENTRED}
    offsets, size = _centred(large)
    if size >= sum(map(padded_bytes, large)) or not any(each.function.is_parallel for each in launches):
        return tight
    rest = _first_fit(launches, {buffer: span for buffer, span in spans.items() if buffer not in large})
    offsets = {**rest.offsets, **{buffer: rest.bytes + at for buffer, at in offsets.items()}}
    centred = Workspace(offsets, rest.bytes + size, rest.bytes_per_thread)
    return centred if centred.bytes <= MAX_GROWTH * tight.bytes else tight


def _centred(spans: Spans) -> tuple[dict[Buffer, int], int]:
    """Offsets at which buffers that share memory have one middle, and the bytes that they take in all.

    Threads take the trips of a loop in order. So the lower half stays with the same ones from kernel to
    kernel, and a thread does not wait for lines that another core still holds.
    """
    slots: list[tuple[int, int, list[tuple[int, int]]]] = []  # start, size, and when it is in use
    offsets, total = {}, 0
    for buffer in sorted(spans, key=lambda each: -each.bytes):
        size, (first, last) = padded_bytes(buffer), spans[buffer]
        for start, room, uses in slots:
            at = bisect.bisect(uses, (first, last))
            if all(end < first or last < begin for begin, end in uses[max(at - 1, 0) : at + 1]):
                uses.insert(at, (first, last))
                offsets[buffer] = start + (room - size) // (2 * ALIGNMENT) * ALIGNMENT
                break
        else:
            slots.append((total, size, [(first, last)]))
            offsets[buffer], total = total, total + size
    return offsets, total


def _first_fit(launches: Sequence[Launch], spans: Spans) -> Workspace:
    """Gives each buffer the lowest gap that is large enough, when the first kernel that uses it starts."""
    starting = defaultdict(list)
    for buffer, (first, _) in spans.items():
        starting[first].append(buffer)
    offsets: dict[Buffer, int] = {}
    live: list[tuple[int, int, int]] = []  # start, end and last step of what is in use, by start
    total = per_thread = 0
    for step, launch in enumerate(launches):
        scratch = launch.function.scratch
        own = [buffer for buffer, threaded in scratch if not threaded]
        live = [entry for entry in live if entry[2] >= step]
        for buffer in starting[step] + own:
            start, size = 0, padded_bytes(buffer)
            for other_start, other_end, _ in live:
                if start + size <= other_start:
                    break
                start = max(start, other_end)
            bisect.insort(live, (start, start + size, step if buffer in own else spans[buffer][1]))
            offsets[scratch_of(step, buffer) if buffer in own else buffer] = start
            total = max(total, start + size)
        start = 0
        for buffer in (buffer for buffer, threaded in scratch if threaded):
            offsets[scratch_of(step, buffer)] = start
            start += padded_bytes(buffer)
        per_thread = max(per_thread, start)
    return Workspace(offsets, total, per_thread)


def scratch_of(step: int, buffer: Buffer) -> Buffer:
    """A function's scratch buffer in one call of it."""
    return replace(buffer, owner=f"{buffer.owner} call {step}")
