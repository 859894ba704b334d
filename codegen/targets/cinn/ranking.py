"""CINN's form of rank counting, in which its runtime's helpers count and place."""

import math
from collections.abc import Sequence
from contextlib import ExitStack

from codegen.ir import index
from codegen.ir.build import cast, prim
from codegen.ir.expr import Address, Buffer, Expr, Prim
from codegen.ir.primitives import define
from codegen.ir.types import FLOAT32, INT32, INT64
from codegen.lower.lowering import At, Lowering, Strategy, Tensor, axis_names, spliced, type_of
from codegen.lower.ordering import is_descending
from codegen.lower.rank_counting import rank_counting
from codegen.scheduling.machines import Machine
from refimpl.graph import Program
from refimpl.graph.outline import unrolled

_HOST_TYPES = {"float32": "fp32", "float64": "fp64", "int32": "int32", "int64": "int64"}
_COUNTS = [f"{way}_num_{type}" for way in ("gt", "lt") for type in _HOST_TYPES.values()]
HOST_HELPERS = [f"cinn_host_{name}" for name in (*_COUNTS, "next_smallest_int32")]
define(" ".join(HOST_HELPERS), "address index any index index", lambda _: INT32)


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

    count = f"{'gt' if is_descending(to.node) else 'lt'}_num_{_HOST_TYPES[memory.dtype]}"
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


class CinnMachine(Machine):
    """It ranks by counting, and takes every other op's plain strategy."""

    updates_in_place = False

    def priority(self, strategy: Strategy) -> int:
        return strategy.write is rank_counting

    def runnable(self, program: Program) -> Program:
        return unrolled(program, "the target 'cinn'")

    def write(self, strategy: Strategy, to: Lowering) -> None:
        return rank_counting(to, _with_host_helpers) if self.priority(strategy) else strategy.write(to)
