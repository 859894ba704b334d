"""The strategy that puts a matrix product of bytes in the form that a CPU's dot-product instructions take.

One factor, the *weights*, runs across a vector's lanes, and the other is shared by them. Each is recoded in
the instruction's own type. The terms are padded with zeros to whole instructions.
"""

from collections.abc import Callable

import numpy as np

from codegen.ir import build
from codegen.ir.combiners import Fold
from codegen.ir.expr import Buffer, Expr
from codegen.ir.instructions import Instruction
from codegen.ir.types import INT32
from codegen.lower.contractions import product
from codegen.lower.elementwise import scaled
from codegen.lower.factors import Factor
from codegen.lower.lowering import At, Lowering, Tensor, counters, lowers, spliced
from codegen.lower.narrow_products import centring
from codegen.lower.recoding import (
    ByteFactors,
    Recoded,
    byte_factors,
    data_of,
    laid_out,
    recoded,
    rescaled,
    with_weights,
    zeros_after,
)
from refimpl.graph import Array, Node, Value, constant

MIN_COLUMNS = 4  # fewer would leave most lanes idle
MIN_ROWS = 4  # that repay a copy of weights that are no constants


def whole_steps(terms: int, instruction: Instruction) -> int:
    return -(-terms // instruction.loops["k"]) * instruction.loops["k"]


def _padded(to: Lowering, role: str, codes: Value, factor: Recoded, axis: int, terms: int) -> Tensor:
    """A matrix with so many terms along an axis."""
    axis %= codes.ndim
    if factor.data is not None:
        return to.constant(role, zeros_after(factor.data, axis, terms))
    if factor.is_unchanged and terms == codes.shape[axis]:
        return codes
    copy = laid_out(to, role, [terms if at == axis else x for at, x in enumerate(codes.shape)], factor.type)
    last, nothing = codes.shape[axis] - 1, build.const(0, factor.type)
    to.map(copy, lambda at: build.guarded(factor.element(at), (last - at[axis],), nothing))
    return copy


def _sums(to: Lowering, role: str, tensor: Tensor, data: Array | None, axis: int) -> Buffer:
    """Of a matrix along an axis, which is kept."""
    axis %= len(tensor.shape)
    if data is not None:
        return to.constant(role, data.sum(axis, "int32", keepdims=True))
    sums = to.temporary(role, [1 if at == axis else size for at, size in enumerate(tensor.shape)], INT32)
    outer, (k,) = to.loops(sums, sums.shape), to.loops(sums, [tensor.shape[axis]], role="reduce")
    term = build.cast(to.raw(tensor, spliced(counters(outer), axis, k.at)), INT32)
    to.reduce(sums, [*outer, k], counters(outer), Fold("add"), [term])
    return sums


def _term_axes(node: Node) -> tuple[int, int]:
    return -1, -min(node.inputs[1].ndim, 2)


def _transposed(node: Node) -> ByteFactors | None:
    """The factors of a `gemm` whose second is a constant, with that one as `matmul` would have it."""
    if not (found := byte_factors(node, (-1,), (-1,))):
        return None
    (a, b), scales = found
    parts = [data_of(each) for each in (b.codes, b.zero) if each is not None]
    known = [constant(np.atleast_2d(each).T) for each in parts if each is not None]
    return (
        ByteFactors((a, Factor(*known)), scales and (scales[0], scales[1].T))
        if len(known) == len(parts)
        else None
    )


def _matrices(node: Node) -> tuple[ByteFactors, int] | None:
    """A product's factors, and which of them is the weights."""
    left, right = _term_axes(node)
    found = _transposed(node) if node.attrs.get("transpose_b") else byte_factors(node, (left,), (right,))
    if not found or node.attrs.get("transpose_a"):
        return None
    a, b = codes = [each.codes for each in found.pair]
    sizes = a.shape[-2] if a.ndim > 1 else 1, b.shape[-1] if b.ndim > 1 else 1
    for side in 1, 0:
        uses = node.outputs[0].size * a.shape[-1] // codes[side].size
        if sizes[side] >= MIN_COLUMNS and (uses >= MIN_ROWS or data_of(codes[side]) is not None):
            return found, side
    return None


def _as_gemm(to: Lowering, value: Expr, at: At) -> Expr:
    value, c = scaled(to.attrs["alpha"], value), to.inputs[2:]
    return value + scaled(to.attrs["beta"], to.read(c[0], at)) if c and to.attrs["beta"] else value


@lowers("matmul", "gemm", strategy="dot_products", applies=lambda node: bool(_matrices(node)), on_cpu=3)
def _matmul(to: Lowering) -> None:
    """Multiplies the bytes that the operands come from, in the types that a CPU's instruction takes."""
    found, axes = _matrices(to.node), _term_axes(to.node)
    assert found
    ((pair, scales), side), terms = found, to.inputs[0].shape[-1]
    instruction, weights = with_weights(to, pair[side])
    rows = recoded(to, "rows", pair[1 - side], instruction.a.type)
    roles, factors = (
        (("rows", "weights"), (rows, weights)) if side else (("weights", "rows"), (weights, rows))
    )
    whole = whole_steps(terms, instruction)
    a, b = (_padded(to, roles[at], pair[at].codes, factors[at], axes[at], whole) for at in (0, 1))

    def finish(left: At, right: At) -> Callable[[Expr], Expr]:
        centred = centring(
            [each.zero and each.zero(at) for each, at in zip(factors, (left, right), strict=True)],
            lambda: to.raw(_sums(to, "row_sums", a, factors[0].data, axes[0]), left),
            lambda: to.raw(_sums(to, "column_sums", b, factors[1].data, axes[1]), right),
            terms,
        )

        def result(total: Expr) -> Expr:
            at = (*left[:-1], right[-1])
            value = rescaled(to, centred(total), None if scales is None else scales[0] * scales[1], at)
            return _as_gemm(to, value, at) if to.node.op == "gemm" else value

        return result

    product(to, a, b, INT32, finish)
