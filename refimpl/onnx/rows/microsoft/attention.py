"""Rows of Attention, QAttention and MultiHeadAttention, which share their masks and their past."""

import itertools
import math
from typing import TypedDict, Unpack

import numpy as np

from refimpl.errors import Error, Unsupported
from refimpl.graph import Value, constant, norms
from refimpl.graph import elementwise as ew
from refimpl.graph import movement as mv
from refimpl.graph.allowances import Doubt
from refimpl.graph.contractions import gemm
from refimpl.graph.dtypes import INDICES
from refimpl.graph.indexing import scatter
from refimpl.graph.shapes import as_ints, check_table
from refimpl.graph.values import allow, described
from refimpl.onnx.rows.attention import averaged, check_heads, scaled_scores, working_type
from refimpl.onnx.rows.elementwise import cast
from refimpl.onnx.rows.microsoft.dynamic import integer_product
from refimpl.onnx.rows.microsoft.operands import (
    checked,
    from_heads,
    microsoft,
    need_both,
    need_dtype,
    need_rank,
    need_shape,
    parts,
    to_heads,
    valid,
)
from refimpl.onnx.rows.microsoft.rotary import rotated

_ROTARY_BASE = 10000.0


class _Scoring(TypedDict, total=False):
    scale: float
    mask_filter_value: float
    unidirectional: int


def need_bias_shape(bias: Value | None, batch: int, heads: int, length: int, total: int) -> None:
    leading = itertools.product((batch, 1), (heads, 1))
    need_shape(bias, "attention_bias", *((*each, length, total) for each in leading))


def written(cache: Value, new: Value, start: Value) -> Value:
    """A cache of [batch, heads, places, width], with new rows from a place that is known at run time."""
    return scatter(cache, mv.reshape(mv.arange(new.shape[2]), (1, 1, new.shape[2], 1)) + start, new, 2)


def _visible(mask: Value, batch: int, length: int, total: int) -> Value:
    """Which keys a mask of any kind shows, as booleans that broadcast to the scores."""
    need_dtype(mask, "mask", INDICES)
    if mask.ndim == 4:  # a square for the longest sequence, of which the latest rows count
        side = max(mask.shape[3], total)
        need_shape(mask, "mask", (batch, 1, side, side))
        return mv.slice(valid(mask, 0, 1), [total - length, 0], [total, total], axes=(2, 3)) > 0
    if mask.ndim > 1:
        need_shape(mask, "mask", (batch, total), (batch, length, total), (batch, 1), (1, 1))
        return mv.expand_dims(valid(mask, 0, 1) > 0, range(1, 5 - mask.ndim))
    need_shape(mask, "mask", (batch,), (2 * batch,), (3 * batch + 2,))
    keys, numbers = mv.arange(total, dtype=mask.dtype), mv.reshape(valid(mask, 0, total), (-1, 1, 1, 1))
    if mask.size == 2 * batch:
        ends, starts = parts(numbers, [batch, batch], 0)
        return (keys < ends) & (keys >= starts)
    return keys < (numbers if mask.size == batch else parts(numbers, [batch], 0)[0])


def _attend(
    query: Value,
    key: Value,
    value: Value,
    mask: Value | None,
    bias: Value | None,
    scoring: _Scoring,
    before: Value | None = None,
) -> Value:
    """In a shared buffer, `before` keys precede the queries' own, and those after them are void.

    A mask adds a finite number, so a row with every key masked is the softmax of its scores.
    """
    check_heads(query, key, value)
    (batch, heads, length, _), total = query.shape, key.shape[2]
    need_bias_shape(bias, batch, heads, length, total)
    scores = scaled_scores(query, key, scoring.get("scale") or None)
    added = None if bias is None else cast(bias, scores.dtype)
    if mask is not None:
        penalty = constant(scoring.get("mask_filter_value", -10000.0), scores.dtype)
        masked = ew.where(_visible(mask, batch, length, total), 0, penalty)
        added = masked if added is None else added + masked
    scores = scores if added is None else scores + added
    causal = scoring.get("unidirectional") and length > 1 and (mask is None or mask.ndim < 4)
    if causal or before is not None:
        own = mv.expand_dims(mv.arange(length), 1) if causal else length - 1
        last = (constant(total - length, "int64") if before is None else before) + own
        scores = ew.where(mv.arange(total) <= last, scores, -math.inf)
    return from_heads(averaged(norms.softmax(scores), value))


def _with_past(
    new: list[Value], past: list[Value], count: Value | None
) -> tuple[list[Value], list[Value], Value | None]:
    """The present key and value, those to attend to, and the length of a past that shares its buffer."""
    for rows, cache in zip(new, past, strict=True):
        need_rank(cache, "past", 4)
        need_shape(cache, "past", (*rows.shape[:2], cache.shape[2], rows.shape[3]))
    if count is None:
        present = [mv.concat(pair, 2) for pair in zip(past, new, strict=True)]
        return present, present, None
    need_shape(count, "past_sequence_length", (), (1,))
    need_dtype(count, "past_sequence_length", INDICES)
    room, length = past[0].shape[2], new[0].shape[2]
    if length > room:
        raise Error(f"{length} new keys do not fit the buffer: {described(past[0])}.")
    start = mv.reshape(checked(count, "past_sequence_length", 0, room - length), ())
    present = [written(cache, rows, start) for rows, cache in zip(new, past, strict=True)]
    used = mv.expand_dims(mv.arange(room), 1) < start + length
    return present, [ew.where(used, each, 0) for each in present], start


def _angles(positions: Value, most: int, size: int, like: Value) -> list[Value]:
    """Attention has no caches of cosines and sines, and takes the usual frequencies."""
    check_table(most * size)
    turns = np.arange(most)[:, None] / _ROTARY_BASE ** (np.arange(0, size, 2) / size)
    tables = (constant(each(turns), working_type(like)) for each in (np.cos, np.sin))
    doubt = Doubt(8 * most + 8)  # a kernel rounds the angle
    return [cast(allow(mv.take(each, positions), doubt), like.dtype) for each in tables]


def _self_attention(
    projected: list[Value],
    mask: Value | None,
    past: Value | None,
    bias: Value | None,
    count: Value | None,
    heads: int,
    rotary: int | None,
    scoring: _Scoring,
) -> list[Value]:
    """`rotary` is how much of each head is rotated, with 0 for all of it."""
    query, *new = (to_heads(each, heads) for each in projected)
    length = query.shape[2]
    need_rank(past, "past", 5)
    if past is not None:
        need_shape(past, "past", (2, *past.shape[1:]))
    if rotary is not None:
        if (size := rotary or query.shape[3]) % 2 or size < 0:
            raise Error(f"it cannot rotate {size} elements of a head.")
        earlier = 0 if past is None else past.shape[3]
        start = earlier if count is None else cast(mv.reshape(valid(count, 0, earlier - length), ()), "int64")
        cos, sin = _angles(mv.expand_dims(mv.arange(length), 0) + start, earlier + length, size, query)
        query, new[0] = (rotated(each, cos, sin, interleaved=False) for each in (query, new[0]))
    present, seen, before = new, new, None
    if past is not None:
        present, seen, before = _with_past(new, [mv.squeeze(x, 0) for x in parts(past, [1, 1], 0)], count)
    y = _attend(query, seen[0], seen[1], mask, bias, scoring, before)
    if present[0].shape != present[1].shape:
        return [y]
    return [y, mv.concat([mv.expand_dims(each, 0) for each in present], 0)]


def _widths(weights: Value, given: list[int] | None) -> tuple[int, ...]:
    need_rank(weights, "weights", 2)
    widths = as_ints(given or weights.shape[1] // 3, "qkv_hidden_sizes", least=0, count=3)
    need_shape(weights, "weights", (weights.shape[0], sum(widths)))
    return widths


@microsoft("Attention")
def _attention(
    x: Value,
    weights: Value,
    bias: Value | None = None,
    mask_index: Value | None = None,
    past: Value | None = None,
    attention_bias: Value | None = None,
    past_sequence_length: Value | None = None,
    *,
    num_heads: int,
    qkv_hidden_sizes: list[int] | None = None,
    do_rotary: int = 0,
    rotary_embedding_dim: int = 0,
    past_present_share_buffer: int = 0,
    **scoring: Unpack[_Scoring],
) -> list[Value]:
    need_rank(x, "input", 3)
    widths = _widths(weights, qkv_hidden_sizes)
    need_shape(bias, "bias", (sum(widths),))
    shared = bool(past_present_share_buffer) and past is not None
    if shared and past_sequence_length is None:
        raise Error("past_present_share_buffer needs the input past_sequence_length.")
    rows = gemm(mv.reshape(x, (x.shape[0] * x.shape[1], x.shape[2])), weights, bias)
    projected = parts(mv.reshape(rows, (*x.shape[:2], sum(widths))), widths)
    count, rotary = past_sequence_length if shared else None, rotary_embedding_dim if do_rotary else None
    return _self_attention(projected, mask_index, past, attention_bias, count, num_heads, rotary, scoring)


@microsoft("QAttention", assuming={"past_present_share_buffer": 0})
def _quantized_attention(
    x: Value,
    weights: Value,
    bias: Value,
    input_scale: Value,
    weight_scale: Value,
    mask_index: Value | None = None,
    input_zero_point: Value | None = None,
    weight_zero_point: Value | None = None,
    past: Value | None = None,
    *,
    num_heads: int,
    do_rotary: int = 0,
    **scoring: Unpack[_Scoring],
) -> list[Value]:
    need_rank(x, "input", 3)
    widths = _widths(weights, None)
    rows = integer_product(x, weights, input_scale, weight_scale, input_zero_point, weight_zero_point, bias)
    rotary = 0 if do_rotary else None
    return _self_attention(parts(rows, widths), mask_index, past, None, None, num_heads, rotary, scoring)


def _unpacked(packed: Value, role: str, heads: int, count: int) -> list[Value]:
    """From [batch, sequence, heads, count, width] to so many of [batch, sequence, heads × width]."""
    need_rank(packed, role, 5)
    batch, length, _, _, width = packed.shape
    need_shape(packed, role, (batch, length, heads, count, width))
    return [mv.reshape(each, (batch, length, heads * width)) for each in parts(packed, [1] * count, 3)]


@microsoft("MultiHeadAttention")
def _multi_head_attention(
    query: Value,
    key: Value | None = None,
    value: Value | None = None,
    bias: Value | None = None,
    key_padding_mask: Value | None = None,
    attention_bias: Value | None = None,
    past_key: Value | None = None,
    past_value: Value | None = None,
    past_sequence_length: Value | None = None,
    cache_indirection: Value | None = None,
    *,
    num_heads: int,
    **scoring: Unpack[_Scoring],
) -> list[Value]:
    if cache_indirection is not None:
        raise Unsupported("its input 'cache_indirection' is not supported")
    need_both("past_key and past_value", past_key, past_value)
    if key is None:
        query, key, value = _unpacked(query, "packed query", num_heads, 3)
    elif value is None:
        key, value = _unpacked(key, "packed key", num_heads, 2)
    need_rank(query, "query", 3)
    need_rank(key, "key", 3, 4)
    need_rank(value, "value", key.ndim)
    given = [query, key, value]
    if bias is not None:  # a key and a value that come by heads have had theirs
        widths = [x.shape[2] if x.ndim == 3 else x.shape[1] * x.shape[3] for x in given]
        need_shape(bias, "bias", (sum(widths),))
        given = [x + own if x.ndim == 3 else x for x, own in zip(given, parts(bias, widths), strict=True)]
    query, *new = (to_heads(x, num_heads) if x.ndim == 3 else x for x in given)
    need_shape(new[0], "key", (query.shape[0], num_heads, new[0].shape[2], query.shape[3]))
    if scoring.get("unidirectional") and query.shape[2] not in (1, new[0].shape[2]):
        raise Unsupported("its attribute 'unidirectional' is supported only with as many new keys as queries")
    present, seen, before = [mv.identity(x) for x in new], new, None
    if past_key is not None and past_value is not None:
        present, seen, before = _with_past(new, [past_key, past_value], past_sequence_length)
        before = None if before is None else before + (new[0].shape[2] - query.shape[2])
    y = _attend(query, seen[0], seen[1], key_padding_mask, attention_bias, scoring, before)
    return [y, *present]
