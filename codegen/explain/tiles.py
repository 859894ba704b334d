"""The order in which a stage's loops visit one corner of a tensor."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from codegen.ir import build
from codegen.ir.expr import Affine, Const, Expr, Guard, Load, Prim, Var
from codegen.ir.stages import Loop, Stage
from codegen.ir.stmt import THREAD_AXES
from codegen.scheduling.plan import Plan
from refimpl.graph import Array

ROWS, COLUMNS = (8, 16), (16, 128)  # the least and the most that are drawn of a large tensor
MAX_TRIPS = 1 << 18  # that are looked at in one loop

Range: TypeAlias = tuple[Any, Any]  # the least and the greatest value, for each of many trips


@dataclass(frozen=True)
class Tile:
    """`turns` says when each element is first visited, or -1. Lanes, threads and instructions act at once.

    `marked` are the elements that `mark` describes. `axes` are those of the rows and of the columns.
    """

    tensor: str
    shape: tuple[int, ...]
    written: bool
    axes: tuple[int | None, int]
    loops: tuple[Loop, ...]
    turns: Array
    marked: Array
    mark: str


def _is_arithmetic(node: Expr) -> bool:
    return isinstance(node, Const | Var | Affine) or (
        isinstance(node, Prim) and node.op in ("floordiv", "mod")
    )


def _range(node: Expr, known: Mapping[Var, Array]) -> Range:
    """Where an index can lie, once some counters have values."""
    match node:
        case Var() if node in known:
            return known[node], known[node]
        case Affine(terms, offset):
            parts = [(_range(atom, known), times) for atom, times in terms]
            return (
                offset + sum(times * ends[times < 0] for ends, times in parts),
                offset + sum(times * ends[times > 0] for ends, times in parts),
            )
        case Prim("floordiv" | "mod" as op, (value, Const(by))):
            low, high = _range(value, known)
            if op == "floordiv":
                return low // by, high // by
            wraps = low // by != high // by
            return np.where(wraps, 0, low % by), np.where(wraps, by - 1, high % by)
    return node.span


def _trips(loops: Sequence[Loop], tests: Guard) -> dict[Var, Array]:
    """The counters of the trips in which the tests hold, in order. Each loop drops those that cannot."""
    known: dict[Var, Array] = {}
    count = 1
    for loop in loops:
        extent = min(loop.extent, max(MAX_TRIPS // max(count, 1), 1))
        known = {var: np.repeat(values, extent) for var, values in known.items()}
        known[loop.var] = np.tile(np.arange(extent), count)
        possible = np.ones(count * extent, bool)
        for test in tests:
            possible &= _range(test, known)[1] >= 0
        known, count = {var: values[possible] for var, values in known.items()}, int(possible.sum())
    return known


def _access(stage: Stage, loops: Sequence[Loop]) -> Load | None:
    """The result or, if that is no matrix, a reduction's largest operand."""
    counters = {loop.var for loop in loops}
    reads = build.loads(stage.reduction.terms) if stage.reduction else []
    direct = [
        each
        for each in (*stage.writes, *sorted(reads, key=lambda read: -read.buffer.size))
        if each.vars and each.vars <= counters and all(map(_is_arithmetic, build.nodes(each.indices)))
    ]
    return max(direct, key=lambda each: sum(bool(at.vars) for at in each.indices) > 1, default=None)


def _extent(at: Expr, loops: Sequence[Loop], limits: tuple[int, int]) -> int:
    """Enough of an axis to show two trips of the outermost loop that moves along it."""
    outermost = next(loop for loop in loops if loop.var in at.vars)
    low, high = _range(at, {outermost.var: np.zeros(1, int)})
    return int(np.clip(2 * (np.max(high) - np.min(low) + 1), *limits))


def tile_of(plan: Plan, stage: Stage) -> Tile | None:
    """None if the stage has loops of its own, or if data decides where it reads and writes."""
    loops = [
        loop for loop in (*(x for _, x in plan.path(stage.computed_at)), *stage.loops) if loop.extent > 1
    ]
    if stage.routine or not (access := _access(stage, loops)):
        return None
    moving = [loop for loop in loops if loop.var in access.vars]
    inner_first = (axis for x in reversed(moving) for axis, at in _last_first(access) if x.var in at.vars)
    *down, across = sorted(list(dict.fromkeys(inner_first))[:2])
    window = [1] * len(access.indices)
    for axis, limits in zip((across, *down), (COLUMNS, ROWS), strict=False):
        window[axis] = min(access.buffer.shape[axis], _extent(access.indices[axis], moving, limits))

    tests = [*stage.guard, *access.guard, *(stage.reduction.guard if stage.reduction else ())]
    tests += [test for at, size in zip(access.indices, window, strict=True) for test in (at, size - 1 - at)]
    known = _trips(moving, tuple(tests))
    if not (count := len(known[moving[0].var])):
        return None
    cells = np.ravel_multi_index(
        [np.broadcast_to(_range(at, known)[0], count) for at in access.indices], window
    )
    cells, first = np.unique(cells, return_index=True)

    def counters(chosen: Sequence[Loop]) -> Array:
        return np.stack([np.zeros(count, int), *(known[x.var] for x in chosen if x in moving)], 1)[first]

    turns, marked = np.full(np.prod(window), -1), np.zeros(np.prod(window), bool)
    in_turn = [loop for loop in moving if loop.kind not in ("vector", "tensorized", *THREAD_AXES)]
    turns[cells] = np.unique(counters(in_turn), axis=0, return_inverse=True)[1].ravel()
    mark, fixed = _mark(loops, access in stage.writes)
    marked[cells] = bool(mark) & ~counters(fixed).any(1)
    return Tile(
        access.buffer.name,
        access.buffer.shape,
        access in stage.writes,
        (down[0] if down else None, across),
        tuple(loops),
        turns.reshape(-1, window[across]),
        marked.reshape(-1, window[across]),
        mark,
    )


def _last_first(access: Load) -> list[tuple[int, Expr]]:
    return list(enumerate(access.indices))[::-1]


def _mark(loops: Sequence[Loop], written: bool) -> tuple[str, Sequence[Loop]]:
    """What is worth an outline, and the loops that are in their first trip there."""
    if any(loop.kind in THREAD_AXES for loop in loops):
        owner = "warp" if any(loop.kind == "tensorized" for loop in loops) else "thread"
        return f"the first {owner}'s elements", [loop for loop in loops if "Idx" in loop.kind]
    for at, loop in enumerate(loops):
        if loop.role != "spatial" and written:
            return f"what one run of loop {loop.name} accumulates", loops[:at]
    return "", ()
