"""Signatures of the sums of products: matrix products and convolution."""

from refimpl.errors import Error
from refimpl.graph.dtypes import FLOATS, NUMBERS
from refimpl.graph.shapes import Ints, as_int, as_ints, broadcast
from refimpl.graph.signatures import Operand, as_float, op, operands, result
from refimpl.graph.values import Value, described
from refimpl.graph.windows import geometry, slide, spatial_rank


@op(NUMBERS)
def matmul(a: Operand, b: Operand, *, name: str | None = None) -> Value:
    """The matrix product, rounded once, with numpy's rules for vectors and batches. Integers wrap."""
    a, b = operands(NUMBERS, a, b)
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
