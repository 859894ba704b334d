"""Rotary position embedding, as an op and as a step of attention."""

from refimpl.errors import Error
from refimpl.graph import Value
from refimpl.graph import movement as mv
from refimpl.graph.shapes import as_int
from refimpl.graph.values import described
from refimpl.onnx.rows.microsoft.operands import (
    from_heads,
    microsoft,
    need_rank,
    need_shape,
    parts,
    rows_at,
    to_heads,
    valid,
)


def rotated(x: Value, cos: Value, sin: Value, interleaved: bool) -> Value:
    """The first pairs of each head of [batch, heads, sequence, width], turned by [batch, sequence, pairs]."""
    pairs, width = cos.shape[-1], x.shape[3]
    if 2 * pairs > width:
        raise Error(f"it rotates {2 * pairs} elements of each head, but a head has {width}.")
    turning, rest = parts(x, [2 * pairs, width - 2 * pairs]) if 2 * pairs < width else (x, None)
    cos, sin = (mv.expand_dims(each, 1) for each in (cos, sin))
    if interleaved:
        turning = mv.reshape(turning, (*x.shape[:3], pairs, 2))
        cos, sin = (mv.expand_dims(each, -1) for each in (cos, sin))
    real, imaginary = parts(turning, [turning.shape[-1] // 2] * 2)
    y = mv.concat([real * cos - imaginary * sin, imaginary * cos + real * sin], -1)
    y = mv.reshape(y, (*x.shape[:3], 2 * pairs)) if interleaved else y
    return y if rest is None else mv.concat([y, rest], -1)


def angles_at(positions: Value, cos: Value, sin: Value) -> list[Value]:
    need_rank(cos, "cos_cache", 2)
    need_shape(sin, "sin_cache", cos.shape)
    return [rows_at(each, positions, "position_ids") for each in (cos, sin)]


def counted_from(first: Value, length: int, cache: Value) -> Value:
    """[1, length] positions, from one number."""
    need_rank(cache, "cos_cache", 2)
    start = valid(mv.reshape(first, (1, 1)), 0, cache.shape[0] - length)
    return start + mv.arange(length, dtype=first.dtype)


@microsoft("RotaryEmbedding", assuming={"is_packed_batching": 0, "scale": 1.0})
def _rotary_embedding(
    x: Value,
    position_ids: Value,
    cos_cache: Value,
    sin_cache: Value,
    *,
    interleaved: int = 0,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
) -> Value:
    need_rank(x, "input", 3, 4)
    need_rank(cos_cache, "cos_cache", 2)
    size = as_int(rotary_embedding_dim, "rotary_embedding_dim", least=0) or 2 * cos_cache.shape[1]
    if size % 2 or not 0 < size <= 2 * cos_cache.shape[1]:
        raise Error(f"it cannot rotate {size} elements of a head where {described(cos_cache)}.")
    if rotary_embedding_dim and not num_heads and x.ndim == 3:
        raise Error("rotary_embedding_dim needs num_heads.")
    heads = x if x.ndim == 4 else to_heads(x, num_heads or x.shape[2] // size)
    batch, _, length, _ = heads.shape
    need_shape(position_ids, "position_ids", (), (1,), (batch, length))
    positions = position_ids if position_ids.ndim == 2 else counted_from(position_ids, length, cos_cache)
    cos, sin = angles_at(positions, cos_cache, sin_cache)
    if size < 2 * cos_cache.shape[1]:
        cos, sin = (parts(each, [size // 2])[0] for each in (cos, sin))
    y = rotated(heads, cos, sin, bool(interleaved))
    return y if x.ndim == 4 else from_heads(y)
