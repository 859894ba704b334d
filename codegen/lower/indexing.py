"""Gathers and scatters along one axis. A scatter takes each lane's updates in order, so it has one result."""

import contextlib
import math

from codegen.ir import build
from codegen.ir.combiners import Fold
from codegen.ir.expr import Expr
from codegen.ir.module import FAULT
from codegen.ir.types import BOOL
from codegen.lower.lowering import At, Lowering, Tensor, axis_names, counters, lowers, spliced, type_of
from refimpl.graph import Node


def _checked_length(to: Lowering) -> int:
    """The length of the indexed axis. Indices that were broadcast are checked once each."""
    x, indices = to.inputs[:2]
    length: int = x.shape[to.attrs["axis"]]
    if indices.size and indices.node and indices.node.op == "broadcast_to":
        indices = indices.node.inputs[0]
    to.require_between(indices, -length, length - 1, "each index")
    return length


@lowers("take_along_axis")
def _take_along_axis(to: Lowering) -> None:
    (x, indices), length = to.inputs, _checked_length(to)

    def element(at: At) -> Expr:
        if length == 0:
            return build.const(0, type_of(x))
        return to.raw(x, spliced(at, to.attrs["axis"], to.position(to.raw(indices, at), length)))

    to.map(to.result, element)


def _scatter(to: Lowering, outer: list[int]) -> None:
    """One routine, inside a loop for each of the `outer` axes, copies x there and applies the updates.

    In place, the copy is there already. A fault then leaves it as it is, since it may be the caller's x.
    """
    (x, indices, updates), axis, length = to.inputs, to.attrs["axis"], _checked_length(to)
    op = {"mul": "multiply", "max": "maximum", "min": "minimum", "none": None, "add": "add"}[
        to.attrs.get("reduction", "add")
    ]
    if x.size == 0:
        return
    widens = op == "add" and type_of(x).is_half
    target: Tensor = to.temporary("sums", x.shape) if widens else to.result
    names = axis_names(x.ndim)
    loops = to.loops(target, [x.shape[at] for at in outer], [names[at] for at in outer])
    with to.routine(target.name, loops) as code:

        def nest(stack: contextlib.ExitStack, shape: tuple[int, ...]) -> At:
            given = dict(zip(outer, counters(loops), strict=True))
            return tuple(
                given[at] if at in given else stack.enter_context(code.loop(names[at], size))
                for at, size in enumerate(shape)
            )

        in_place = to.result.name in to.tensors.flow.in_place
        if not in_place:
            with contextlib.ExitStack() as stack:
                at = nest(stack, x.shape)
                code.set(to.place(target, at), to.raw(x, at))
        with contextlib.ExitStack() as stack:
            if in_place and to.faults:
                stack.enter_context(code.when(build.prim("equal", FAULT[0], 0)))
            for loop, number in zip(loops, outer, strict=True):
                stack.enter_context(code.when(loop.at < updates.shape[number]))
            at = nest(stack, updates.shape)
            position = code.let("place", to.position(to.raw(indices, at), length))
            place = to.place(target, spliced(at, axis, position))
            if op is None:
                code.set(place, to.raw(updates, at))
            elif place.type == BOOL:
                code.add(*Fold(op).merge([place], [to.raw(updates, at)]))
            else:
                code.set(place, build.prim(op, build.widened(place), to.read(updates, at)))
    if widens:
        to.map(to.result, lambda at: to.raw(target, at))


@lowers("scatter", "scatter_add", strategy="lanes")
def _lanes(to: Lowering) -> None:
    """Each lane is independent of the others."""
    _scatter(to, [at for at in range(to.result.ndim) if at != to.attrs["axis"]])


def _has_rows(node: Node) -> bool:
    return math.prod(node.outputs[0].shape[node.attrs["axis"] + 1 :]) > 1


@lowers("scatter", "scatter_add", strategy="rows", applies=_has_rows, on_cpu=1)
def _rows(to: Lowering) -> None:
    """Neighbouring lanes go together, so that memory is touched in order."""
    _scatter(to, list(range(to.attrs["axis"])))
