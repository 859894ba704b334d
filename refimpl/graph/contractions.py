"""Signatures of the sums of products: matrix products and convolution."""

import functools
from dataclasses import replace
from typing import Any

from numpy.typing import DTypeLike

from refimpl.errors import Error
from refimpl.graph.derivatives import Backward, Gradients, between, cast, gradient, ops, shaped, working
from refimpl.graph.dtypes import ALL, FLOATS, NARROW, NUMBERS, Shape, as_dtype, listed, widened
from refimpl.graph.formats import holds
from refimpl.graph.shapes import Ints, as_int, as_ints, broadcast
from refimpl.graph.signatures import Operand, as_float, op, operand, operands, result
from refimpl.graph.values import Value, described
from refimpl.graph.windows import geometry, slide, spatial_rank, transposed_windows


def _factors(a: Operand, b: Operand, dtype: DTypeLike | None) -> list[Value]:
    """The operands in the type of the result. The oracle sees through these casts."""
    given = [operand(ALL, a), operand(ALL, b)]
    if dtype is None and not all(x.dtype in NARROW for x in given):
        return operands(NUMBERS, a, b)
    to = as_dtype(dtype) if dtype is not None else min((widened(x.dtype) for x in given), key=str)
    able = tuple(each for each in NUMBERS if all(holds(each, x.dtype) for x in given))
    if to not in able:
        way = f"Use dtype {listed(able)}" if able else "Convert one with ops.astype"
        both = " and ".join(map(described, given))
        raise Error(f"{both}, which cannot be multiplied in {to.name}. {way}.")
    return [cast(x, to) for x in given]


@op(NUMBERS)
def matmul(a: Operand, b: Operand, *, dtype: DTypeLike | None = None, name: str | None = None) -> Value:
    """The matrix product, rounded once, with numpy's rules for vectors and batches. Integers wrap.

    `dtype` is a wider type for the result, as tensor cores give, and then the operands' types may differ.
    For two narrow operands it is float32 by default, or int32 if both are integers.
    """
    a, b = _factors(a, b, dtype)
    both = f"{described(a)} and {described(b)}"
    if a.ndim == 0 or b.ndim == 0:
        raise Error(f"operands need rank 1 or more: {both}. Use multiply for a scalar.")
    if a.shape[-1] != b.shape[-2 if b.ndim > 1 else 0]:
        raise Error(f"inner sizes differ: {both}.")
    batch = broadcast(a.shape[:-2], b.shape[:-2])
    if batch is None:
        raise Error(f"batch sizes do not broadcast: {both}.")
    shape = batch + a.shape[-2:-1] + (b.shape[-1:] if b.ndim > 1 else ())
    return result("matmul", [a, b], shape, a.dtype, name)


@op(FLOATS)
def gemm(
    a: Operand,
    b: Operand,
    c: Operand | None = None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    transpose_a: bool = False,
    transpose_b: bool = False,
    name: str | None = None,
) -> Value:
    """alpha × (a @ b) + beta × c on matrices, rounded once. c broadcasts, and is ignored if beta is 0."""
    a, b, *addend = inputs = operands(FLOATS, a, b, *([] if c is None else [c]))
    both = f"{described(a)} and {described(b)}"
    if a.ndim != 2 or b.ndim != 2:
        raise Error(f"operands must be matrices: {both}. Use matmul for other ranks.")
    rows, inner = a.shape[::-1] if transpose_a else a.shape
    other, columns = b.shape[::-1] if transpose_b else b.shape
    if inner != other:
        raise Error(f"inner sizes {inner} and {other} differ: {both}.")
    if addend and broadcast(addend[0].shape, (rows, columns)) != (rows, columns):
        raise Error(f"{described(addend[0])}, which does not broadcast to [{rows}, {columns}].")
    return result(
        "gemm",
        inputs,
        (rows, columns),
        a.dtype,
        name,
        alpha=as_float(alpha, "alpha"),
        beta=as_float(beta, "beta"),
        transpose_a=bool(transpose_a),
        transpose_b=bool(transpose_b),
    )


@op(FLOATS)
def conv(
    x: Operand,
    weight: Operand,
    bias: Operand | None = None,
    *,
    stride: Ints = 1,
    padding: Ints = 0,
    dilation: Ints = 1,
    groups: int = 1,
    name: str | None = None,
) -> Value:
    """Cross-correlation of zero-padded x [batch, channels, *space], plus a bias, rounded once.

    `weight` is [filters, channels / groups, *kernel]; for a depthwise conv, `groups` is the number of
    channels. `padding` is one number, one for each spatial axis, or all the starts and then all the ends
    (top, left, bottom, right).
    """
    x, weight, *addend = inputs = operands(FLOATS, x, weight, *([] if bias is None else [bias]))
    both = f"{described(x)} and {described(weight)}"
    rank, groups = spatial_rank(x), as_int(groups, "groups", least=1)
    if weight.ndim != x.ndim:
        raise Error(f"ranks differ: {both}.")
    filters = weight.shape[0]
    if x.shape[1] != weight.shape[1] * groups:
        raise Error(f"{x.shape[1]} channels are not {groups} group(s) of {weight.shape[1]}: {both}.")
    if filters % groups:
        raise Error(f"{filters} filters do not divide into {groups} groups: {described(weight)}.")
    if addend and addend[0].shape != (filters,):
        raise Error(f"the bias needs shape [{filters}], but {described(addend[0])}.")
    kernel = as_ints(weight.shape[2:], "the kernel's size", least=1, count=rank)
    space, attrs = slide(x, kernel, stride, padding, dilation)
    return result("conv", inputs, (x.shape[0], filters, *space), x.dtype, name, **attrs, groups=groups)


@op(FLOATS)
def conv_transpose(
    x: Operand,
    weight: Operand,
    bias: Operand | None = None,
    *,
    stride: Ints = 1,
    padding: Ints = 0,
    output_padding: Ints = 0,
    dilation: Ints = 1,
    groups: int = 1,
    name: str | None = None,
) -> Value:
    """The transpose of `conv`, plus a bias, rounded once: each element of x adds in a scaled kernel.

    `weight` is [channels, filters / groups, *kernel]. `padding` is spelled as for `conv`, and is cut from the
    result; `output_padding` is added at its end. No product is taken with padding or with an inserted zero.
    """
    x, weight, *addend = inputs = operands(FLOATS, x, weight, *([] if bias is None else [bias]))
    both = f"{described(x)} and {described(weight)}"
    rank, groups = spatial_rank(x), as_int(groups, "groups", least=1)
    if weight.ndim != x.ndim or weight.shape[0] != x.shape[1]:
        raise Error(f"the weight must be [{x.shape[1]}, filters / groups, *kernel] of rank {x.ndim}: {both}.")
    if x.shape[1] % groups:
        raise Error(f"{x.shape[1]} channels do not divide into {groups} groups: {described(x)}.")
    filters = weight.shape[1] * groups
    if addend and addend[0].shape != (filters,):
        raise Error(f"the bias needs shape [{filters}], but {described(addend[0])}.")
    kernel = as_ints(weight.shape[2:], "the kernel's size", least=1, count=rank)
    attrs = geometry(rank, stride, padding, dilation)
    attrs["output_padding"] = extra = as_ints(output_padding, "output_padding", least=0, count=rank)
    space = [
        (size - 1) * attrs["stride"][at]
        + (kernel[at] - 1) * attrs["dilation"][at]
        + (1 + extra[at] - sum(attrs["padding"][at::rank]))
        for at, size in enumerate(x.shape[2:])
    ]
    if min(*space, *x.shape[2:]) < 1:
        raise Error(f"padding {list(attrs['padding'])} leaves no result to compute: {both}.")
    return result(
        "conv_transpose", inputs, (x.shape[0], filters, *space), x.dtype, name, **attrs, groups=groups
    )


# Gradients.


def _transposed(x: Value) -> Value:
    return ops.permute_dims(x, (*range(x.ndim - 2), x.ndim - 1, x.ndim - 2))


@gradient("matmul")
def _matmul_gradient(back: Backward, a: Value, b: Value) -> Gradients:
    left = a if a.ndim > 1 else shaped(a, (1, a.size))
    right = b if b.ndim > 1 else shaped(b, (b.size, 1))
    batch = back.g.shape[: max(left.ndim, right.ndim) - 2]
    g = shaped(back.g, (*batch, left.shape[-2], right.shape[-1]))
    of_a, of_b = g @ _transposed(right), _transposed(left) @ g
    if b.ndim <= 2 < a.ndim:  # a layer's weights: all the rows are one sum
        of_b = _transposed(shaped(a, (-1, a.shape[-1]))) @ shaped(g, (-1, g.shape[-1]))
    return of_a, of_b if b.ndim > 1 else shaped(of_b, of_b.shape[:-1])


@gradient("gemm")
def _gemm_gradient(
    back: Backward,
    a: Value,
    b: Value,
    *c: Value,
    alpha: float,
    beta: float,
    transpose_a: bool,
    transpose_b: bool,
) -> Gradients:
    g, product = back.g, functools.partial(gemm, alpha=alpha)
    if transpose_a:
        of_a = product(b, g, transpose_a=transpose_b, transpose_b=True)
    else:
        of_a = product(g, b, transpose_b=not transpose_b)
    if transpose_b:
        of_b = product(g, a, transpose_a=True, transpose_b=transpose_a)
    else:
        of_b = product(a, g, transpose_a=not transpose_a)
    if beta == 1 or not c:
        return of_a, of_b, g
    wide = replace(back, g=cast(g, working(g.dtype)))
    of_c = wide.times(wide.attribute("beta"))
    return of_a, of_b, of_c if beta else between(ops.full(g.shape, 0, of_c.dtype), wide.g * 0)


def _cropped(x: Value, shape: Shape) -> Value:
    return x if x.shape == shape else ops.slice(x, [0] * x.ndim, shape)


def _of_weight(
    image: Value, outputs: Value, weight: Value, stride: Shape, padding: Shape, dilation: Shape, groups: int
) -> Value:
    """A conv of an image with what its outputs weigh, in which the batch and the channels change places."""
    (batch, channels), space = image.shape[:2], image.shape[2:]
    swap = (1, 0, *range(2, image.ndim))
    grouped = ops.reshape(image, (batch, groups, channels // groups, *space))
    moved = ops.permute_dims(grouped, (2, 1, 0, *range(3, grouped.ndim)))
    taps = conv(
        ops.reshape(moved, (channels // groups, groups * batch, *space)),
        ops.permute_dims(outputs, swap),
        stride=dilation,
        padding=padding,
        dilation=stride,
        groups=groups,
    )
    return _cropped(ops.permute_dims(taps, swap), weight.shape)


def _of_bias(g: Value) -> Value:
    return ops.sum(g, (0, *range(2, g.ndim)))


@gradient("conv")
def _conv_gradient(back: Backward, x: Value, weight: Value, *bias: Value, **attrs: Any) -> Gradients:
    g, (by_x, by_weight, *_) = back.g, back.wanted
    return (
        transposed_windows(g, weight, x.shape, **attrs) if by_x else None,
        _of_weight(x, g, weight, **attrs) if by_weight else None,
        _of_bias(g),
    )


@gradient("conv_transpose")
def _conv_transpose_gradient(
    back: Backward, x: Value, weight: Value, *bias: Value, output_padding: Shape, **attrs: Any
) -> Gradients:
    g, (by_x, by_weight, *_) = back.g, back.wanted
    return (
        _cropped(conv(g, weight, **attrs), x.shape) if by_x else None,
        _of_weight(g, x, weight, **attrs) if by_weight else None,
        _of_bias(g),
    )
