"""Rows of the layer norms, with what ONNX Runtime fuses into them."""

import math

from onnx import TensorProto

from refimpl.errors import Error
from refimpl.graph import Value, norms, reductions
from refimpl.graph import activations as act
from refimpl.graph import elementwise as ew
from refimpl.graph import movement as mv
from refimpl.graph.allowances import Doubt
from refimpl.graph.dtypes import INDICES
from refimpl.graph.values import allow, described
from refimpl.onnx.extensions import extends, standard
from refimpl.onnx.rows.attention import working_type
from refimpl.onnx.rows.elementwise import cast, either
from refimpl.onnx.rows.microsoft.operands import (
    channels_back,
    channels_first,
    microsoft,
    need_both,
    need_dtype,
    need_rank,
    need_shape,
    parts,
    rows_at,
    valid,
)
from refimpl.onnx.rows.norms import alike, moments
from refimpl.onnx.tensors import dtype_of


def _total(*terms: Value | None) -> Value:
    """In any order."""
    total: Value = standard("Sum", *(each for each in terms if each is not None))
    return total


def _statistics(x: Value, axis: int, epsilon: float, *, centred: bool) -> tuple[Value, Value]:
    """The mean and the reciprocal of the deviation. A norm that is not centred has a mean of 0."""
    wide, axes = cast(x, working_type(x)), range(x.ndim)[axis:]
    squares = reductions.mean(wide * wide, axes, keepdims=True)
    if not centred:
        return mv.full(squares.shape, 0, wide.dtype), 1 / ew.sqrt(squares + epsilon)
    mean, variance = moments(wide, axes)
    # A kernel may take the mean's square from the mean square, and so lose digits of the latter.
    slip = allow(mv.identity(squares), Doubt(3 * math.prod(x.shape[axis:]) + 4, "element")) - squares
    return mean, 1 / ew.sqrt(variance + ew.where(ew.isnan(slip), 0, slip) + epsilon)


@extends("", "LayerNormalization")
def _layer_norm(
    x: Value,
    scale: Value,
    bias: Value | None = None,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: int = TensorProto.FLOAT,
) -> list[Value]:
    """Unlike ONNX's, its result has the scale's dtype, which need not be x's."""
    operands = alike(x, scale, *([] if bias is None else [bias]))
    y, *rest = standard("LayerNormalization", *operands, axis=axis, epsilon=epsilon, stash_type=stash_type)
    return [cast(y, scale.dtype), *rest]


@extends("", "SimplifiedLayerNormalization")
def _simplified_layer_norm(
    x: Value, scale: Value, *, axis: int = -1, epsilon: float = 1e-5, stash_type: int = TensorProto.FLOAT
) -> list[Value]:
    y = standard("RMSNormalization", x, scale, axis=axis, epsilon=epsilon, stash_type=stash_type)
    return [y, cast(_statistics(x, axis, epsilon, centred=False)[1], dtype_of(stash_type))]


def _skipped(x: Value, skip: Value, bias: Value | None, **parameters: Value | None) -> Value:
    need_rank(x, "input", 2, 3)
    need_shape(skip, "skip", x.shape, x.shape[-2:], (1, *x.shape[-2:]))
    for role, each in {**parameters, "bias": bias}.items():
        need_shape(each, role, x.shape[-1:])
    return _total(x, skip if skip.ndim <= x.ndim else mv.reshape(skip, x.shape), bias)


@microsoft("SkipLayerNormalization")
def _skip_layer_norm(
    x: Value,
    skip: Value,
    gamma: Value,
    beta: Value | None = None,
    bias: Value | None = None,
    *,
    epsilon: float = 1e-12,
) -> list[Value]:
    total = _skipped(x, skip, bias, gamma=gamma, beta=beta)
    y = norms.layer_norm(total, gamma, beta, epsilon=epsilon)
    return [y, *_statistics(total, -1, epsilon, centred=True), total]


@microsoft("SkipSimplifiedLayerNormalization")
def _skip_simplified_layer_norm(
    x: Value, skip: Value, gamma: Value, bias: Value | None = None, *, epsilon: float = 1e-12
) -> list[Value]:
    total = _skipped(x, skip, bias, gamma=gamma)
    y = norms.rms_norm(total, gamma, epsilon=epsilon)
    return [y, *_statistics(total, -1, epsilon, centred=False), total]


def _words(mask: Value | None, batch: int) -> Value:
    """The documentation gives both the number of ones and the first zero, which differ if a mask has gaps."""
    if mask is None:
        return mv.full(batch, 0, "int32")
    need_dtype(mask, "mask", INDICES)
    length, ones = mask.shape[1], ew.equal(valid(mask, 0, 1), 1)
    count = reductions.sum(cast(ones, "int32"), 1)
    first_zero = reductions.min(ew.where(ones, length, mv.arange(length, dtype="int32")), 1)
    return either(count, first_zero) if length else count


@microsoft("EmbedLayerNormalization", ignoring=["mask_index_type"])
def _embed_layer_norm(
    input_ids: Value,
    segment_ids: Value | None,
    word_embedding: Value,
    position_embedding: Value,
    segment_embedding: Value | None,
    gamma: Value,
    beta: Value,
    mask: Value | None = None,
    position_ids: Value | None = None,
    *,
    epsilon: float = 1e-12,
) -> list[Value]:
    need_rank(input_ids, "input_ids", 2)
    need_rank(gamma, "gamma", 1)
    need_both("segment_ids and segment_embedding", segment_ids, segment_embedding)
    batch, length = input_ids.shape
    need_shape(segment_ids, "segment_ids", (batch, length))
    need_shape(mask, "mask", (batch, length))
    need_shape(position_ids, "position_ids", (batch, length), (1, length))
    for table in (word_embedding, position_embedding, segment_embedding):
        if table is not None and table.shape[1:] != gamma.shape:
            raise Error(f"its embeddings need {gamma.size} columns, as gamma has, but {described(table)}.")
    if position_ids is not None:
        positions = rows_at(position_embedding, position_ids, "position_ids")
    elif length <= position_embedding.shape[0]:
        (positions,) = parts(position_embedding, [length], 0)
    else:
        raise Error(f"a sequence of {length} has too few positions: {described(position_embedding)}.")
    terms = [rows_at(word_embedding, input_ids, "input_ids"), positions]
    if segment_ids is not None and segment_embedding is not None:
        terms.append(rows_at(segment_embedding, segment_ids, "segment_ids"))
    total = _total(*terms)
    return [norms.layer_norm(total, gamma, beta, epsilon=epsilon), _words(mask, batch), total]


@microsoft("QEmbedLayerNormalization")
def _quantized_embed_layer_norm(
    input_ids: Value,
    segment_ids: Value | None,
    words: Value,
    positions: Value,
    segments: Value | None,
    gamma: Value,
    beta: Value,
    mask: Value | None,
    words_scale: Value,
    positions_scale: Value,
    segments_scale: Value | None,
    gamma_scale: Value,
    beta_scale: Value,
    words_zero_point: Value,
    positions_zero_point: Value,
    segments_zero_point: Value | None,
    gamma_zero_point: Value,
    beta_zero_point: Value,
    *,
    epsilon: float = 1e-12,
) -> list[Value]:
    def decoded(*operands: Value | None) -> Value:
        y: Value = standard("DequantizeLinear", *operands)
        return y

    need_both("segments and their scale", segments, segments_scale)
    return _embed_layer_norm(
        input_ids,
        segment_ids,
        decoded(words, words_scale, words_zero_point),
        decoded(positions, positions_scale, positions_zero_point),
        None if segments is None else decoded(segments, segments_scale, segments_zero_point),
        decoded(gamma, gamma_scale, gamma_zero_point),
        decoded(beta, beta_scale, beta_zero_point),
        mask,
        epsilon=epsilon,
    )[:2]


@microsoft("GroupNorm")
def _group_norm(
    x: Value,
    gamma: Value,
    beta: Value,
    *,
    groups: int,
    activation: int,
    channels_last: int = 1,
    epsilon: float = 1e-5,
) -> Value:
    need_rank(x, "input", 4)
    if activation not in (0, 1):
        raise Error(f"activation must be 0 for none or 1 for SiLU, not {activation}.")
    y = norms.group_norm(
        *alike(channels_first(x, channels_last), gamma, beta), groups=groups, epsilon=epsilon
    )
    return cast(channels_back(act.swish(y) if activation else y, channels_last), x.dtype)
