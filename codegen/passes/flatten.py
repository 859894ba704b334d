"""Turns each access to a tensor into one offset. The arrays that a kernel declares keep their axes.

Two neighbouring axes of such a tile become one where a vector would run from one row into the next, which C
does not allow, and where both are parts of one loop that was split.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import NamedTuple

from codegen.ir import build, index, stmt
from codegen.ir.expr import Address, Buffer, Expr, Load, Prim, Var
from codegen.ir.lanes import is_wide
from codegen.ir.stmt import Allocate, Axes, Block, Store
from codegen.passes.gpu.axes import within
from codegen.passes.gpu.buffers import At, Move, moved


class _Access(NamedTuple):
    load: Load
    lane: Var | None
    axes: Axes


def _grouped(buffer: Buffer, cuts: Sequence[int] = ()) -> Move:
    """A buffer in the order in which it is stored, with a new axis starting at each cut."""
    order = buffer.order or range(len(buffer.shape))
    groups = [order[start:stop] for start, stop in pairwise([0, *cuts, len(order)])]
    parts = [Buffer("", buffer.dtype, tuple(buffer.shape[axis] for axis in group)) for group in groups]

    def place(at: At) -> At:
        return tuple(
            index.flat(x, [at[axis] for axis in group]) for x, group in zip(parts, groups, strict=True)
        )

    return replace(buffer, shape=tuple(part.size for part in parts), order=()), place


def flatten(block: Block, kept: Sequence[str] = ("register",)) -> Block:
    """Makes one offset of each access, but for buffers whose scope is among `kept`."""

    def rule(node: Expr) -> Expr:
        if isinstance(node, Load) and node.buffer.scope not in kept:
            flat = replace(node.buffer, shape=(node.buffer.size,), order=())
            return build.load(flat, [index.flat(node.buffer, node.indices)], node.guard, node.fill)
        if isinstance(node, Address) and node.buffer.scope not in kept:
            flat = replace(node.buffer, shape=(node.buffer.size,), order=())
            return Address(flat, (index.flat(node.buffer, node.indices),))
        return node

    return stmt.rewrite(block, build.rewriter(rule))


def _is_part(part: Expr, whole: Expr) -> bool:
    terms, among = index.parts(part)[0], dict(index.parts(whole)[0])
    scale = among.get(terms[0][0], 0) // terms[0][1]
    return scale > 0 and all(among.get(atom) == scale * times for atom, times in terms)


def _cuts(
    buffer: Buffer, accesses: Sequence[_Access], allows: Callable[[_Access, int], bool]
) -> Iterator[int]:
    order = buffer.order or range(len(buffer.shape))
    long = [at for at, axis in enumerate(order) if buffer.shape[axis] > 1]
    for before, cut in pairwise(long):
        size = buffer.shape[order[cut]]
        pairs = [(x.load.indices[order[before]], x.load.indices[order[cut]], x.axes) for x in accesses]
        was_split = any(
            a.vars and b.vars and len(index.parts(size * a + b)[0]) > 1 and _is_part(size * a + b, axis.value)
            for a, b, axes in pairs
            for axis in axes
        )
        if not was_split and all(allows(each, cut) for each in accesses):
            yield cut


def _with_tiles(block: Block, allows: Callable[[_Access, int], bool]) -> Block:
    scopes = ("local", "shared")
    tiles = [x.buffer for x in stmt.walk(block) if isinstance(x, Allocate) and x.buffer.scope in scopes]
    accesses: dict[Buffer, list[_Access]] = defaultdict(list)
    for each, around in within(block) if tiles else ():
        for load in build.loads(stmt.expressions(each)):
            lane = around.get("vector")
            axes = each.axes if isinstance(each, Store) else ()
            accesses[load.buffer].append(_Access(load, lane if lane in load.vars else None, axes))
    pointed = {node.buffer for node in stmt.nodes(block) if isinstance(node, Address)} if tiles else set()
    whole = {tile for tile in pointed if tile.scope == "shared"}  # helpers take a part of one row
    moves = {x: _grouped(x, list(_cuts(x, accesses[x], allows))) for x in tiles if x not in whole}
    return flatten(moved(block, moves), ("register", *scopes))


def _stays_in_row(access: _Access, cut: int, masked: bool) -> bool:
    """If it is masked, its row must exist even where no lane is moved."""
    buffer, at = access.load.buffer, access.load.indices
    return all(
        access.lane not in at[axis].vars
        and (not masked or 0 <= at[axis].span[0] <= at[axis].span[1] < buffer.shape[axis])
        for axis in (buffer.order or range(len(at)))[:cut]
    )


def _divisions(indices: Sequence[Expr]) -> int:
    return sum(isinstance(atom, Prim) for at in indices for atom, _ in index.parts(at)[0])


def flatten_for_cpu(block: Block) -> Block:
    def allows(access: _Access, cut: int) -> bool:
        buffer, at = access.load.buffer, access.load.indices
        is_free = _divisions(_grouped(buffer, [cut])[1](at)) <= _divisions([index.flat(buffer, at)])
        return is_free and (access.lane is None or _stays_in_row(access, cut, masked=True))

    return _with_tiles(block, allows)


def flatten_for_gpu(block: Block) -> Block:
    def allows(access: _Access, cut: int) -> bool:
        is_vector = access.lane is not None and is_wide(access.load, access.lane)
        return not is_vector or _stays_in_row(access, cut, masked=bool(access.load.guard))

    return _with_tiles(block, allows)
