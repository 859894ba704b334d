"""The factors of a product of bytes, in the types that a CPU multiplies them in.

A byte of the other signedness moves by 128, and so does its zero point. A wider type holds the factor itself.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from codegen.ir import build
from codegen.ir.expr import Buffer, Expr
from codegen.ir.instructions import INSTRUCTIONS, Instruction
from codegen.ir.types import INT32, Type
from codegen.lower.factors import SPREAD, Factor, in_bytes
from codegen.lower.lowering import At, Lowering, type_of, working_type
from codegen.lower.narrow_products import held
from refimpl.graph import Array, Node, Value
from refimpl.graph.allowances import SCALED_INTEGERS

MAX_SCALE = 2.0**40  # and its inverse is the least. Within these, nothing overflows or underflows
Element = Callable[[At], Expr]


def data_of(value: Value) -> Array | None:
    """Of a constant, though it may have been reshaped or transposed."""
    node = value.node
    if node and node.op in ("permute_dims", "reshape") and (source := data_of(node.inputs[0])) is not None:
        return source.reshape(value.shape) if node.op == "reshape" else source.transpose(node.attrs["axes"])
    return value.data


def fits(data: Array, type: Type) -> bool:
    return bool(type.least <= data.min() and data.max() <= type.greatest)


class ByteFactors(NamedTuple):
    """If the operands are dequantised, `scales` has what each was multiplied by."""

    pair: tuple[Factor, Factor]
    scales: tuple[Array, Array] | None


def _dequantized(value: Value, axes: tuple[int, ...]) -> tuple[Value, Array] | None:
    """Integers and their constant scale, if that is the same in all terms of one sum."""
    node = value.node
    if not node or node.op != "multiply" or value.dtype != "float32" or node.inputs[0].shape != value.shape:
        return None
    scale = data_of(node.inputs[1])
    if scale is None or not np.all((scale >= 1 / MAX_SCALE) & (scale <= MAX_SCALE)):
        return None
    scale = scale.reshape((1,) * (value.ndim - scale.ndim) + scale.shape)
    return (node.inputs[0], scale) if value.ndim > 1 and all(scale.shape[x] == 1 for x in axes) else None


def byte_factors(node: Node, left: tuple[int, ...], right: tuple[int, ...]) -> ByteFactors | None:
    """Those of a node whose result a sum in int32 gives. The tuples are the axes that it runs along."""
    (x, weights), scales = node.inputs[:2], None
    terms, type = math.prod(weights.shape[axis] for axis in right), type_of(x)
    wraps = not type.is_float and type.bits <= INT32.bits
    if terms * (1 if wraps else SPREAD**2) > INT32.greatest or not node.outputs[0].size:
        return None
    if set(SCALED_INTEGERS) <= set(node.allowances):
        first, second = _dequantized(x, left), _dequantized(weights, right)
        if first and second:
            x, weights, scales = first[0], second[0], (first[1], second[1])
    if x.data is not None and (weights.data is not None or not in_bytes(weights, right)):
        return None  # looking through a constant is the dearer test
    a = in_bytes(x, left)
    b = a and in_bytes(weights, right)
    return ByteFactors((a, b), scales) if a and b else None


def rescaled(to: Lowering, total: Expr, scale: Array | None, at: At) -> Expr:
    """A sum as the result's type holds it. `scale` broadcasts to the result."""
    value = build.cast(total, working_type(to.result))
    if scale is None:
        return value
    to.is_strict = False
    return value * to.raw(to.constant("scale", scale), at)


@dataclass(frozen=True)
class Recoded:
    """A factor whose value is `element - zero`. `data` has the elements, if they are known at build time."""

    type: Type
    element: Element
    zero: Element | None
    data: Array | None
    is_unchanged: bool = False


def _known(to: Lowering, role: str, data: Array, zero: Element | None) -> Recoded:
    return Recoded(Type(data.dtype.name), lambda at: to.raw(to.constant(role, data), at), zero, data)


def centred_data(factor: Factor) -> Array | None:
    """Its values, if they are known at build time."""
    data = data_of(factor.codes)
    if data is None or factor.zero is None:
        return data
    zero = data_of(factor.zero)
    return None if zero is None else data.astype("int16") - zero.astype("int16")


def recoded(to: Lowering, role: str, factor: Factor, type: Type) -> Recoded:
    if (exact := centred_data(factor)) is not None and fits(exact, type):
        return _known(to, role, exact.astype(type.dtype, copy=False), None)
    own, data = type_of(factor.codes), data_of(factor.codes)
    zero = None if factor.zero is None else held(to, f"{role}_zero", factor.zero)
    is_centred, shift = type.bits > own.bits, int(type.least - own.least)

    def moved(at: At) -> Expr:
        if zero is None:
            return build.const(shift, INT32)
        before = build.cast(to.raw(zero, at), INT32)
        return before + shift if shift else before

    new_zero = None if is_centred or (zero is None and not shift) else moved
    if data is not None and not is_centred:
        return _known(to, role, (data.astype("int16") + shift).astype(type.dtype), new_zero)
    source = held(to, f"{role}_codes", factor.codes)

    def element(at: At) -> Expr:
        code = build.cast(to.raw(source, at), type)
        if is_centred:
            return code if zero is None else code - build.cast(to.raw(zero, at), type)
        return build.prim("xor", code, shift) if shift else code

    return Recoded(type, element, new_zero, None, type == own)


def with_weights(to: Lowering, factor: Factor) -> tuple[Instruction, Recoded]:
    """The machine's best instruction for some weights. They stay bytes, and are widened in registers."""
    weights = recoded(to, "weights", factor, Type("int8"))
    offered = (x for x in INSTRUCTIONS.values() if to.machine in x.machines and x.threads == 1)
    return next((x for x in offered if x.takes(weights.data)), INSTRUCTIONS["dot2_i16_i32x4"]), weights


def laid_out(to: Lowering, role: str, shape: Sequence[int], type: Type, order: Sequence[int] = ()) -> Buffer:
    """A temporary that has an order, and so is neither inlined nor laid out anew."""
    return replace(to.temporary(role, shape, type), order=tuple(order or range(len(shape))))


def zeros_after(data: Array, axis: int, length: int) -> Array:
    widths = [(0, (length - size) * (at == axis % data.ndim)) for at, size in enumerate(data.shape)]
    return np.pad(data, widths) if length > data.shape[axis] else np.ascontiguousarray(data)
