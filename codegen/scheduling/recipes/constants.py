"""Which arithmetic on constants is done at build time: all that does not make the weights much larger."""

from typing import NamedTuple

from codegen.ir.expr import Const, Load
from codegen.ir.stages import Stage
from codegen.ir.types import Type
from codegen.scheduling.constants import is_fixed, precompute
from codegen.scheduling.plan import Plan
from codegen.scheduling.recipes.patterns import hot
from refimpl.graph import Value
from refimpl.graph.dtypes import NARROW

MAX_GROWTH = 4  # of a tensor over the constants that it is made of: from int8 to float32
MAX_TABLE_BITS = 8 * 16 * 2**20  # of one that grows more, such as a table of sines or a mask


class _Weights(NamedTuple):
    bits: int  # of the largest constant that a value is made of, or of all that are joined into it
    is_packed: bool  # whether any has a narrow type, which is chosen so that the weights stay small


def _bits(value: Value) -> int:
    return value.size * Type(value.dtype.name).stored_bits


def _stored(value: Value) -> _Weights:
    return _Weights(_bits(value), value.dtype in NARROW)


def _origins(plan: Plan) -> dict[str, _Weights]:
    found = {x.name: _stored(x) for x in plan.tensors.flow.constants}
    for node in plan.nodes:
        if node.outputs[0].name in plan.tensors.fixed:
            parts = [found[each.name] for each in dict.fromkeys(node.inputs)]
            sizes = [0, *(each.bits for each in parts)]
            bits = sum(sizes) if node.op == "concat" else max(sizes)
            own = _Weights(bits, any(each.is_packed for each in parts))
            if node.op == "astype" and node.outputs[0].dtype in NARROW:  # the program quantises them itself
                own = _stored(node.outputs[0])
            found |= {each.name: own for each in node.outputs}
    return found


def _sizes(plan: Plan, stage: Stage, origins: dict[str, _Weights]) -> tuple[int, _Weights]:
    return sum(_bits(plan.tensors.fixed[x.name]) for x in stage.outputs), origins[stage.outputs[0].name]


def _candidates(plan: Plan) -> list[str]:
    """The latest first, as it takes its producers with it. A program with no input is all build-time work."""
    return [x for x in reversed(plan.names) if plan.program.inputs and is_fixed(plan, plan[x])]


def before_fusion(plan: Plan) -> None:
    """Arithmetic that takes no more memory than its operands. Moves and fills are free once inlined."""
    origins = _origins(plan)
    for name in _candidates(plan):
        if name in plan and not (plan[name].is_map and isinstance(hot(plan[name])[0], Load | Const)):
            bits, origin = _sizes(plan, plan[name], origins)
            if bits <= origin.bits:
                precompute(plan, name)


def after_fusion(plan: Plan) -> None:
    """What would still be a kernel of its own, and fill the workspace at each run."""
    origins = _origins(plan)
    for name in _candidates(plan):
        if name in plan:
            bits, origin = _sizes(plan, plan[name], origins)
            if bits <= (origin.bits if origin.is_packed else max(MAX_GROWTH * origin.bits, MAX_TABLE_BITS)):
                precompute(plan, name)
