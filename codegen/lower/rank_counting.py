"""Sorting by counting: an element's place in its lane is the number of elements that come before it.

CINN's runtime counts and places with helpers of its own, so the two stages have a second form for `cinn`.
"""

import math
from collections.abc import Sequence
from contextlib import ExitStack

from codegen.ir import index
from codegen.ir.build import as_index, cast, const, prim, select
from codegen.ir.combiners import Fold
from codegen.ir.expr import Address, Buffer, Expr, Prim
from codegen.ir.types import FLOAT32, INT32, INT64
from codegen.lower.lowering import At, Lowering, Tensor, axis_names, counters, lowers, spliced, type_of
from codegen.lower.ordering import SORTS
from refimpl.graph import Node

RANKING_OPS = ("argmax", "argmin", *SORTS)
_HOST_TYPES = {"float32": "fp32", "float64": "fp64", "int32": "int32", "int64": "int64"}


def _counts_fit(node: Node) -> bool:
    return bool(node.inputs[0].shape[node.attrs["axis"]] <= INT32.greatest)


def _is_descending(node: Node) -> bool:
    return bool(node.op == "argmax" or node.attrs.get("descending") or node.attrs.get("largest"))


@lowers(*RANKING_OPS, strategy="rank_counting", applies=_counts_fit, cinn=1)
def _rank_counting(to: Lowering) -> None:
    """Compares every pair in a lane: O(n²) time, and two int32 buffers of the input's size."""
    (x,), axis, op = to.inputs, to.attrs["axis"], to.node.op
    if to.result.size == 0:
        return
    order: Tensor = to.result if op == "argsort" else to.temporary("index", x.shape, INT32)
    ranks = to.temporary("temp" if op == "argsort" else "index_temp", x.shape, INT32)
    (_with_host_helpers if to.target == "cinn" else _with_loops)(to, ranks, order)
    if op in ("argmax", "argmin"):
        drop = int(to.attrs["keepdims"])
        to.map(to.result, lambda at: to.raw(order, spliced(at, axis, index.number(0), drop=drop)))
    elif op != "argsort":
        last = x.shape[axis] - 1
        to.map(to.result, lambda at: to.raw(x, spliced(at, axis, as_index(to.raw(order, at), 0, last))))
    if op == "top_k":
        to.map(to.node.outputs[1], lambda at: to.place(order, at))


def _with_loops(to: Lowering, ranks: Buffer, order: Tensor) -> None:
    """Ties count too if they come earlier, so a lane's ranks all differ, and a scatter inverts them."""
    (x,), axis = to.inputs, to.attrs["axis"]
    length = x.shape[axis]
    loops = to.loops(ranks, x.shape) + to.loops(ranks, [length], role="reduce")
    *at, k = counters(loops)
    own, other = to.read(x, at), to.read(x, spliced(at, axis, k))
    if to.node.op == "argmin":  # the one ascending order that starts with NaN
        beats = prim("ranks_below", other, own)
    else:
        beats = prim("ranks_above", *((other, own) if _is_descending(to.node) else (own, other)))
    before = beats | (prim("ranks_with", other, own) & (k < at[axis]))
    to.reduce(ranks, loops, at, Fold("add"), [select(before, const(1, INT32), 0)])

    lanes = to.loops(order, [*x.shape[:axis], *x.shape[axis + 1 :]])
    with to.routine(order.name, lanes) as code, code.loop("k", length) as k:
        rank = as_index(ranks[spliced(counters(lanes), axis, k, drop=0)], 0, length - 1)
        code.set(to.place(order, spliced(counters(lanes), axis, rank, drop=0)), k)


def _with_host_helpers(to: Lowering, ranks: Buffer, order: Tensor) -> None:
    """Ties share a count. Each call of `next_smallest` then uses up the first of the lane's least counts."""
    axis, shape = to.attrs["axis"], ranks.shape
    keys = _keys(to)
    memory = keys if isinstance(keys, Buffer) else to.tensors.buffer(to.tensors.source(keys))

    def on_lane(helper: str, buffer: Buffer, value: Expr, at: Sequence[Expr]) -> Expr:
        start = index.flat(ranks, spliced(at, axis, index.number(0)))
        length, stride = index.number(shape[axis]), index.number(math.prod(shape[axis + 1 :]))
        whole = Address(buffer, (index.number(0),) * len(buffer.shape))
        return Prim(f"cinn_host_{helper}", (whole, length, value, start, stride), INT32)

    count = f"{'gt' if _is_descending(to.node) else 'lt'}_num_{_HOST_TYPES[memory.dtype]}"
    to.map(ranks, lambda at: on_lane(count, memory, to.raw(keys, at), at))
    # The call has an effect, so it stands in a routine, which is never inlined or reordered.
    with to.routine(order.name) as code, ExitStack() as nest:
        named = zip(axis_names(len(shape)), shape, strict=True)
        at = [nest.enter_context(code.loop(name, size)) for name, size in named]
        code.set(to.place(order, at), on_lane("next_smallest_int32", ranks, at[axis], at))


def _keys(to: Lowering) -> Tensor:
    """The input, or else a copy that sorts alike, in a type that the helpers take."""
    (x,), stored = to.inputs, type_of(to.inputs[0])
    if stored.dtype in _HOST_TYPES:
        return x
    keys = to.temporary("keys", x.shape, FLOAT32 if stored.is_float else INT32 if stored.bits < 32 else INT64)

    def key(at: At) -> Expr:
        wide = cast(to.raw(x, at), type_of(keys))
        return prim("xor", wide, INT64.least) if stored.dtype == "uint64" else wide

    to.map(keys, key)
    return keys
