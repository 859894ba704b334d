"""Attention as a product, a softmax and a product, for the rows that hold one. FlexAttention's row."""

import math
from collections.abc import Callable

from refimpl.errors import Error
from refimpl.graph import DType, Value, norms
from refimpl.graph import movement as mv
from refimpl.graph.allowances import Doubt, LosesNan
from refimpl.graph.dtypes import FLOATS, HALVES, as_dtype
from refimpl.graph.values import allow, described
from refimpl.onnx.extensions import Subgraph, extends
from refimpl.onnx.rows.elementwise import cast
from refimpl.onnx.tensors import dtype_of


def working_type(x: Value) -> DType:
    """Scores of 16-bit operands are held in float32."""
    return as_dtype("float32") if x.dtype in HALVES else x.dtype


def check_heads(query: Value, key: Value, value: Value) -> None:
    """Each is [batch, heads, sequence, width], and a group of the query's heads shares one of the others'."""
    fit = (
        query.ndim == key.ndim == value.ndim == 4
        and query.dtype == key.dtype == value.dtype
        and query.dtype in FLOATS
        and key.shape[:3] == value.shape[:3]
        and query.shape[::3] == key.shape[::3]
        and key.shape[1] > 0 == query.shape[1] % key.shape[1]
    )
    if not fit:
        shown = ", ".join(f"{x.dtype.name}{list(x.shape)}" for x in (query, key, value))
        raise Error(
            "as [batch, heads, sequence, width], the query, the key and the value must be floats of one "
            f"dtype, whose heads form groups and whose other sizes match. They are {shown}."
        )


def _by_groups(a: Value, b: Value, product: Callable[[Value, Value], Value]) -> Value:
    """A product in which each head of b is broadcast to a group of a's."""
    (batch, heads), shared = a.shape[:2], b.shape[1]
    if heads == shared:
        return product(a, b)
    y = product(mv.reshape(a, (batch, shared, heads // shared, *a.shape[2:])), mv.expand_dims(b, 2))
    return mv.reshape(y, (batch, heads, *y.shape[3:]))


def scaled_scores(query: Value, key: Value, scale: float | None) -> Value:
    """[batch, heads, queries, keys], in the working type."""
    wide, factor = working_type(query), 1 / math.sqrt(query.shape[3] or 1) if scale is None else scale

    def product(a: Value, b: Value) -> Value:
        # A kernel may scale either operand first, or both by the root, and round that to their dtype.
        early = 2 * (1 if query.dtype == wide else 2**13 if query.dtype == "float16" else 2**16)
        return allow(a @ b, Doubt(early, "element", 0))

    return _by_groups(cast(query, wide), mv.permute_dims(cast(key, wide), (0, 1, 3, 2)), product) * factor


def averaged(weights: Value, value: Value) -> Value:
    """[batch, heads, queries, width], in the value's dtype."""

    def product(a: Value, b: Value) -> Value:
        y = allow(a @ b, LosesNan())  # a kernel may skip what is masked
        # It may round the exponentials, before it divides by their sum.
        return allow(y, Doubt(1, "element", 0)) if y.dtype in HALVES else y

    return _by_groups(cast(weights, value.dtype), value, product)


@extends("ai.onnx.preview", "FlexAttention")
def _flex_attention(
    query: Value,
    key: Value,
    value: Value,
    *,
    scale: float | None = None,
    softmax_precision: int | None = None,
    score_mod: Subgraph | None = None,
    prob_mod: Subgraph | None = None,
) -> Value:
    check_heads(query, key, value)
    precision = working_type(query) if softmax_precision is None else dtype_of(softmax_precision)
    if precision not in FLOATS:
        raise Error(f"softmax_precision must be a float type, not {precision.name}: {described(query)}.")
    scores = cast(scaled_scores(query, key, scale), precision)
    weights = norms.softmax(score_mod(scores) if score_mod else scores)
    return cast(averaged(prob_mod(weights) if prob_mod else weights, cast(value, precision)), value.dtype)
