"""Rows of softmax and the norms. Each stays one op, and its statistics are computed only if they are used."""

import math
from collections.abc import Sequence

import numpy as np

from refimpl.graph import DType, Shape, Value, norms, reductions
from refimpl.graph import elementwise as ew
from refimpl.pytorch.promotion import cast, filled, opmath, promoted, shaped, widened
from refimpl.pytorch.rows.movement import permuted
from refimpl.pytorch.rows.reductions import moments
from refimpl.pytorch.table import row

row("_softmax")(lambda x, dim, dtype: norms.softmax(promoted(x, dtype), dim))
row("_log_softmax")(lambda x, dim, dtype: norms.log_softmax(promoted(x, dtype), dim))


@row("_safe_softmax")
def _safe_softmax(x: Value, dim: int, dtype: DType) -> Value:
    empty = ew.equal(reductions.max(x := promoted(x, dtype), dim, keepdims=True), -math.inf)
    return ew.where(empty, 0, norms.softmax(x, dim))


def _operands(x: Value, shape: Shape, weight: Value | None, *others: Value | None) -> list[Value]:
    """All in the widest of their dtypes, with ones for a missing weight and zeros for the others."""
    given = [x, weight, *others]
    dtype = max((each.dtype for each in given if each is not None), key=lambda each: each.itemsize)
    return [
        filled(shape, at == 1, dtype) if each is None else cast(each, dtype) for at, each in enumerate(given)
    ]


def _statistics(x: Value, axes: Sequence[int], eps: float) -> tuple[Value, Value]:
    variance, mean = moments(x, axes, 0, True)
    return mean, ew.rsqrt(variance + eps)


@row("native_layer_norm")
def _layer_norm(
    x: Value, normalized_shape: Shape, weight: Value | None, bias: Value | None, eps: float
) -> tuple[Value, ...]:
    axis = x.ndim - len(normalized_shape)
    operands = _operands(x, normalized_shape, weight, *([] if bias is None else [bias]))
    return norms.layer_norm(*operands, axis=axis, epsilon=eps), *_statistics(x, range(axis, x.ndim), eps)


@row("rms_norm")
def _rms_norm(x: Value, normalized_shape: Shape, weight: Value | None, eps: float | None) -> Value:
    epsilon = float(np.finfo(opmath(x.dtype)).eps) if eps is None else eps
    wide, scale = _operands(x, normalized_shape, weight)
    return norms.rms_norm(wide, scale, axis=-len(normalized_shape), epsilon=epsilon)


@row("_weight_norm_interface")
def _weight_norm(v: Value, g: Value, dim: int) -> tuple[Value, Value]:
    v, others = widened(v), [axis for axis in range(v.ndim) if axis != dim]
    size = ew.sqrt(reductions.sum(v * v, others, keepdims=True))
    return v * (cast(g, v.dtype) / size), size


@row("native_group_norm", "N C HxW")
def _group_norm(
    x: Value, weight: Value | None, bias: Value | None, group: int, eps: float
) -> tuple[Value, ...]:
    y = norms.group_norm(*_operands(x, x.shape[1:2], weight, bias), groups=group, epsilon=eps)
    return y, *_statistics(shaped(x, (x.shape[0], group, math.prod(x.shape[1:]) // group)), [2], eps)


@row("_native_batch_norm_legit_no_training", "momentum")
def _stored_batch_norm(
    x: Value,
    weight: Value | None,
    bias: Value | None,
    running_mean: Value | None,
    running_var: Value | None,
    eps: float,
) -> tuple[Value, ...]:
    operands = _operands(x, x.shape[1:2], weight, bias, running_mean, running_var)
    return norms.batch_norm(*operands, epsilon=eps), operands[3], ew.rsqrt(operands[4] + eps)


@row("_native_batch_norm_legit _native_batch_norm_legit_functional native_batch_norm")
def _batch_norm(
    x: Value,
    weight: Value | None,
    bias: Value | None,
    training: bool,
    momentum: float,
    eps: float,
    running_mean: Value | None = None,
    running_var: Value | None = None,
) -> tuple[Value | None, ...]:
    """With the batch's statistics, it is a layer norm of each channel."""
    if not training:
        return *_stored_batch_norm(x, weight, bias, running_mean, running_var, eps), running_mean, running_var
    wide, *affine = _operands(x, x.shape[1:2], weight, bias)
    swap, others = [1, 0, *range(2, x.ndim)], [0, *range(2, x.ndim)]
    scale, shift = (shaped(each, each.shape + (1,) * len(others)) for each in affine)
    if x.shape[0] == 1:  # as `instance_norm` calls it
        y = norms.instance_norm(wide, *affine, epsilon=eps)
    else:
        y = permuted(norms.layer_norm(permuted(wide, swap), scale, shift, axis=1, epsilon=eps), swap)
    running = [
        None if old is None else cast(old, new.dtype) * (1 - momentum) + shaped(new, old.shape) * momentum
        for old, new in zip((running_mean, running_var), moments(x, others, 1, False)[::-1], strict=True)
    ]
    return y, *_statistics(x, others, eps), *running
