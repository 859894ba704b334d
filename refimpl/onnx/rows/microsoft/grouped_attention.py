"""The row of GroupQueryAttention, whose sequences each have their own length at run time."""

import math
from collections.abc import Iterator, Sequence

from refimpl.errors import Error, Unsupported
from refimpl.graph import Value, constant, norms
from refimpl.graph import elementwise as ew
from refimpl.graph import movement as mv
from refimpl.graph.indexing import scatter, take_along_axis
from refimpl.graph.padding import pad
from refimpl.graph.shapes import as_int
from refimpl.onnx.rows.attention import averaged, check_heads, scaled_scores
from refimpl.onnx.rows.elementwise import cast, either
from refimpl.onnx.rows.microsoft.attention import need_bias_shape
from refimpl.onnx.rows.microsoft.operands import (
    checked,
    from_heads,
    microsoft,
    need_both,
    need_rank,
    need_shape,
    open_where,
    parts,
    to_heads,
    trapped,
)
from refimpl.onnx.rows.microsoft.rotary import angles_at, counted_from, rotated

_UNQUANTIZED = {"k_quant_type": "NONE", "v_quant_type": "NONE", "kv_cache_bit_width": 0}


def _resized(x: Value, size: int, axis: int = 2) -> Value:
    """Cut, or filled with zeros."""
    if x.shape[axis] < size:
        return pad(x, (0, size - x.shape[axis]), axes=axis)
    return x if x.shape[axis] == size else parts(x, [size], axis)[0]


def _heads(query: Value, key: Value | None, value: Value | None, heads: int, shared: int) -> list[Value]:
    need_both("key and value", key, value)
    heads, shared = as_int(heads, "num_heads", least=1), as_int(shared, "kv_num_heads", least=1)
    if key is None or value is None:
        return parts(to_heads(query, heads + 2 * shared), [heads, shared, shared], 1)
    return [to_heads(query, heads), to_heads(key, shared), to_heads(value, shared)]


def _caches(
    pasts: Sequence[Value | None], news: Sequence[Value], start: Value | None, total: int
) -> Iterator[tuple[Value, Value]]:
    """What to attend to, and the present, of keys and of values. A first prompt has no `start`.

    After the new rows a present of its own holds zeros, and one that shares the past's buffer the past.
    """
    held, length = 0 if pasts[0] is None else pasts[0].shape[2], news[0].shape[2]
    places = mv.expand_dims(mv.arange(max(total, held)), 1)
    first = constant(0, "int64") if start is None else start
    is_past, is_used = places < first, places < first + length
    rows = mv.reshape(mv.arange(length), (1, 1, length, 1)) + first
    for past, new in zip(pasts, news, strict=True):
        if past is not None and held >= total:  # so it may be updated in place
            indices = mv.broadcast_to(rows, new.shape)
            present = either(*(scatter(x, indices, new, 2) for x in (ew.where(is_past, past, 0), past)))
            yield _resized(new if start is None else ew.where(is_used, present, 0), total), present
        elif past is None or start is None:
            yield (mv.identity(_resized(new, total)),) * 2
        else:
            if length > 1:
                new = take_along_axis(new, ew.clip(places - start, 0, length - 1), 2)
            later = ew.where(is_used, new, 0) if length else constant(0, past.dtype)
            yield (ew.where(is_past, _resized(past, total), later),) * 2


def _weights(scores: Value, visible: Value, sinks: Value | None) -> Value:
    """With sinks, the last key is one that stands for them."""
    scores = ew.where(visible, scores, -math.inf)
    if sinks is not None:
        sinks = mv.reshape(cast(sinks, scores.dtype), (sinks.size, 1, 1))
        scores = ew.where(mv.arange(scores.shape[3]) < scores.shape[3] - 1, scores, sinks)
    return norms.softmax(scores)


@microsoft("GroupQueryAttention", assuming={"sliding_window_cache": 0, **_UNQUANTIZED})
def _group_query_attention(
    query: Value,
    key: Value | None,
    value: Value | None,
    past_key: Value | None,
    past_value: Value | None,
    seqlens_k: Value,
    total_sequence_length: int,
    cos_cache: Value | None = None,
    sin_cache: Value | None = None,
    position_ids: Value | None = None,
    attention_bias: Value | None = None,
    head_sink: Value | None = None,
    k_scale: Value | None = None,
    v_scale: Value | None = None,
    q_norm_weight: Value | None = None,
    k_norm_weight: Value | None = None,
    query_seqlens: Value | None = None,
    *,
    num_heads: int,
    kv_num_heads: int,
    scale: float = 0.0,
    softcap: float = 0.0,
    causal: int = 1,
    local_window_size: int = -1,
    smooth_softmax: int = -1,
    do_rotary: int = 0,
    rotary_interleaved: int = 0,
    qk_output: int = 0,
    qk_norm_epsilon: float = 1e-6,
    q_norm_epsilon: float | None = None,
    k_norm_epsilon: float | None = None,
) -> list[Value]:
    if k_scale is not None or v_scale is not None:
        raise Unsupported("a quantised cache, with the inputs 'k_scale' and 'v_scale', is not supported")
    if local_window_size == 0 or (local_window_size > 0 and not causal):
        raise Error(
            f"local_window_size must be -1, or positive and with causal set, not {local_window_size}."
        )
    query, key, value = _heads(query, key, value, num_heads, kv_num_heads)
    check_heads(query, key, value)
    (batch, _, length, width), fresh = query.shape, key.shape[2]
    total = as_int(total_sequence_length, "total_sequence_length", least=max(length, fresh, 1))
    need_both("past_key and past_value", past_key, past_value)
    need_rank(past_key, "past_key", 4)
    held = 0 if past_key is None else past_key.shape[2]
    need_shape(past_key, "past_key", (batch, kv_num_heads, held, width))
    need_shape(past_value, "past_value", (batch, kv_num_heads, held, value.shape[3]))
    need_shape(seqlens_k, "seqlens_k", (batch,), (batch, 1), () if batch == 1 else (batch,))
    need_shape(query_seqlens, "query_seqlens", (batch,))
    need_shape(head_sink, "head_sink", (num_heads,))
    if fresh not in (0, length):
        raise Unsupported(f"its {length} queries need as many new keys or none, not {fresh}")

    # `ends` counts each sequence's keys, and `start` those before its first query.
    prompt = total == fresh and query_seqlens is None
    fewest, most = 1 if prompt or query_seqlens is not None else max(length, 1), min(total, held + fresh)
    if fewest > most:
        raise Error(f"{length} queries need as many keys, but the past and the new ones are {most}.")
    ends = mv.reshape(checked(seqlens_k, "seqlens_k", fewest - 1, most - 1), (batch, 1, 1, 1)) + 1
    steps = mv.reshape(mv.arange(length), (1, 1, length, 1))
    start = None if prompt else ends - length
    if query_seqlens is not None:
        counts = mv.reshape(checked(query_seqlens, "query_seqlens", 0, length), (batch, 1, 1, 1))
        start = trapped(ends - counts, 0, min(held, max(total, held) - length))
    positions = steps if start is None else start + steps

    need_both("q_norm_weight and k_norm_weight", q_norm_weight, k_norm_weight)
    if q_norm_weight is not None and k_norm_weight is not None:
        query = norms.rms_norm(query, q_norm_weight, epsilon=q_norm_epsilon or qk_norm_epsilon)
        key = norms.rms_norm(key, k_norm_weight, epsilon=k_norm_epsilon or qk_norm_epsilon)
    if do_rotary:
        if cos_cache is None or sin_cache is None:
            raise Error("do_rotary needs the inputs cos_cache and sin_cache.")
        turns = mv.reshape(positions, positions.shape[::2])
        if position_ids is not None and prompt and position_ids.size:
            turns = counted_from(parts(mv.reshape(position_ids, -1), [1])[0], length, cos_cache)
        elif position_ids is not None:
            need_shape(turns := position_ids, "position_ids", (batch, length))
        cos, sin = angles_at(turns, cos_cache, sin_cache)
        query = rotated(query, cos, sin, bool(rotary_interleaved))
        key = rotated(key, cos, sin, bool(rotary_interleaved)) if fresh else key

    writing = start if fresh else ends
    (key, present_key), (value, present_value) = _caches([past_key, past_value], [key, value], writing, total)
    if head_sink is None and smooth_softmax == 1:
        head_sink = mv.full(1, 0, query.dtype)
    count = total + (head_sink is not None)  # a sink takes its share of the weights as a key with no value
    scores = scaled_scores(query, _resized(key, count), scale or None)
    scores = ew.tanh(scores / softcap) * softcap if softcap > 0 else scores
    if attention_bias is not None:
        need_bias_shape(attention_bias, batch, num_heads, length, max([total, *attention_bias.shape[3:]]))
        scores = scores + _resized(cast(attention_bias, scores.dtype), count, 3)
    keys = mv.arange(count)
    padded = prompt or query_seqlens is not None
    last = ends - 1 if not causal else ew.minimum(positions, ends - 1) if padded else positions
    passed = positions - local_window_size  # the last key that the window has left behind
    visible = (keys <= last) & (keys > passed) if local_window_size > 0 else keys <= last
    weights = _weights(scores, visible, head_sink)
    y = averaged(weights, _resized(value, count))
    if padded and local_window_size > 0:  # kernels differ on the window of a row of padding
        y = open_where((positions >= ends) & (passed >= 0), ew.where(passed < last, y, 0))
    if query_seqlens is not None:
        y = open_where(positions >= ends, y)
        void = mv.expand_dims(mv.arange(present_key.shape[2]), 1) >= ends
        present_key, present_value = open_where(void, present_key), open_where(void, present_value)
    results = [from_heads(y), present_key, present_value]
    if qk_output not in (0, 1, 2):
        raise Error(f"qk_output must be 0, 1 or 2, not {qk_output}.")
    if qk_output:
        shown = ew.where(visible, scores, 0) if qk_output == 1 else weights
        results.append(cast(_resized(shown, total, 3), query.dtype))
    return results
