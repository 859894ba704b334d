"""Decodes (code - zero point) × scale by one multiply-add, where that gives the same number."""

import numpy as np

from codegen.ir import build
from codegen.ir.expr import Const, Expr, Load, Named, Prim
from codegen.scheduling.plan import Plan


def _bare(value: Expr) -> Expr:
    return value.value if isinstance(value, Named) else value


def _uncast(value: Expr) -> Expr:
    value = _bare(value)
    return _bare(value.args[0]) if isinstance(value, Prim) and value.op == "cast" else value


def _is_exact_times(plan: Plan, scale: Expr, factor: int) -> bool:
    """Whether it is a constant whose product with a number needs no rounding."""
    read = _uncast(scale)
    if not isinstance(read, Load) or read.guard or read.type.bits > scale.type.bits or not read.type.is_float:
        return False
    value = plan.tensors.fixed.get(read.buffer.name)
    if value is None or value.data is None or not value.size or factor.bit_count() != 1:
        return False
    return float(np.abs(value.data).max()) * abs(factor) <= float(np.finfo(scale.type.dtype).max)


def with_fused_zero_point(plan: Plan, factor: Expr) -> Expr:
    """A factor of a sum's terms, as code × scale + offset. A zero may lose its sign, which no sum shows."""
    match factor:
        case Named(name, value):
            return build.named(name, with_fused_zero_point(plan, value))
        case Prim("multiply", (centred, scale)) if factor.type.dtype in ("float32", "float64"):
            match _uncast(centred):
                case Prim("subtract", (code, Const(int(zero)))) if code.type.dtype == "int32":
                    source = _uncast(code).type
                    if source.bits == 8 and not source.is_float and _is_exact_times(plan, scale, zero):
                        return build.prim("fma", build.cast(code, factor.type), scale, scale * -zero)
    return factor
