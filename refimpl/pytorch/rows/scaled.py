"""Rows of the products of quantised matrices. They work in float32, and round once to the result's dtype."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from refimpl.errors import Unsupported
from refimpl.graph import DType, Value
from refimpl.graph import elementwise as ew
from refimpl.graph import movement as mv
from refimpl.graph.allowances import EitherBranch
from refimpl.graph.dtypes import NARROW
from refimpl.graph.quantization import dequantize, unpack
from refimpl.graph.values import allow, described
from refimpl.pytorch.promotion import cast, shaped
from refimpl.pytorch.table import row

_TILE_ROWS, _TILE_COLUMNS, _WARP = 128, 4, 32  # of the tiles in which cuBLAS takes block scales
_BLOCK = 128
# PyTorch's `ScalingType`s, by their numbers: the rows and the terms that share a scale. 0 stands for all.
_RECIPES = [(0, 0), (1, 0), (1, 16), (1, 32), (1, _BLOCK), (_BLOCK, _BLOCK)]


def _count(size: int, block: int) -> int:
    return -(-size // block)


def _elements(x: Value, axis: int) -> Value:
    """Bytes here are a float4_e2m1fn_x2 tensor's, which are packed along the sum."""
    return x if x.dtype in NARROW else unpack(x, "float4_e2m1fn", axis=axis)


def _corner(x: Value, rows: int, columns: int) -> Value:
    return x if x.shape == (rows, columns) else mv.slice(x, [0, 0], [rows, columns])


def _unswizzled(scales: Value, rows: int, columns: int) -> Value:
    """A matrix of block scales, from the tiles that `to_blocked` makes of it."""
    down, across = _count(rows, _TILE_ROWS), _count(columns, _TILE_COLUMNS)
    tiles = mv.reshape(scales, (down, across, _WARP, _TILE_ROWS // _WARP, _TILE_COLUMNS))
    whole = mv.reshape(mv.permute_dims(tiles, (0, 3, 2, 1, 4)), (down * _TILE_ROWS, across * _TILE_COLUMNS))
    return _corner(whole, rows, columns)


def _product(a: Value, b: Value, scales: Sequence[Value], bias: Value | None) -> Value:
    """The scales are those that can wait until after the sum."""
    y = cast(a, "float32") @ cast(b, "float32")
    for scale in scales:
        y = y * (shaped(scale, ()) if scale.size == 1 else scale)
    return y if bias is None else y + cast(bias, "float32")


def _by_blocks(x: Value, scales: Value) -> Value:
    """Float32 scales say by their shape whether a row, or a column, has its own."""
    blocks = [1 if count == size else _BLOCK for count, size in zip(scales.shape, x.shape, strict=True)]
    return dequantize(x, scales, block_size=blocks)


@row("_scaled_mm", "out_dtype use_fast_accum")  # the oracle allows a fast accumulator in any case
def _scaled_mm(
    x: Value,
    mat2: Value,
    scale_a: Value,
    scale_b: Value,
    bias: Value | None,
    scale_result: Value | None,
    dtype: DType,
) -> Value:
    a, b = _elements(x, 1), _elements(mat2, 0)
    (m, k), n = a.shape, b.shape[1]
    if scale_a.dtype in NARROW:
        block = 32 if scale_a.dtype == "float8_e8m0fnu" else 16
        of_a, of_b = (
            _unswizzled(each, rows, _count(k, block)) for each, rows in [(scale_a, m), (scale_b, n)]
        )
        a, b = (
            dequantize(a, of_a, block_size=block),
            dequantize(b, mv.permute_dims(of_b), block_size=block, axis=0),
        )
        y = _product(a, b, (), bias)
    elif scale_a.size == scale_b.size == 1 or (scale_a.shape, scale_b.shape) == ((m, 1), (1, n)):
        y = _product(a, b, (scale_a, scale_b), bias)
    else:
        y = _product(_by_blocks(a, scale_a), _by_blocks(b, scale_b), (), bias)
    if scale_result is None or dtype not in NARROW:
        return y
    scale = shaped(scale_result, ())  # PyTorch's CPU kernel divides by it, and cuBLAS multiplies
    return allow(ew.where(np.True_, cast(y / scale, dtype), cast(y * scale, dtype)), EitherBranch())


def _by_recipe(
    x: Value, scales: Sequence[Value], recipes: Sequence[int], swizzles: Any
) -> tuple[Value, list[Value]]:
    """A matrix whose rows are summed, times its block scales, and the column of each scale that can wait."""
    later = []
    for at, (scale, recipe) in enumerate(zip(scales, recipes, strict=True)):
        if recipe not in range(len(_RECIPES)) or (at and _RECIPES[recipe][1]):
            raise Unsupported(f"the scaling recipes {list(recipes)} are not supported")
        if not (block := _RECIPES[recipe])[1]:
            later.append(shaped(scale, (scale.size, 1)))
            continue
        rows, columns = map(_count, x.shape, block)
        if swizzles and swizzles[at]:
            scale = _unswizzled(scale, rows, columns)
        elif block[0] > 1:  # these come transposed, and padded
            scale = _corner(mv.permute_dims(scale), rows, columns)
        elif scale.shape != (rows, columns):
            raise Unsupported(
                f"scales that are not swizzled must be [{rows}, {columns}], but {described(scale)}"
            )
        x = dequantize(x, scale, block_size=block)
    return x, later


@row("_scaled_mm_v2", "out_dtype use_fast_accum")
def _scaled_mm_by_recipes(
    x: Value,
    mat2: Value,
    scale_a: list[Value],
    recipe_a: list[int],
    swizzle_a: list[int],
    scale_b: list[Value],
    recipe_b: list[int],
    swizzle_b: list[int],
    bias: Value | None,
) -> Value:
    a, of_rows = _by_recipe(_elements(x, 1), scale_a, recipe_a, swizzle_a)
    b, of_columns = _by_recipe(mv.permute_dims(_elements(mat2, 0)), scale_b, recipe_b, swizzle_b)
    return _product(a, mv.permute_dims(b), [*of_rows, *map(mv.permute_dims, of_columns)], bias)


@row("_weight_int8pack_mm")
def _int8_weights(x: Value, mat2: Value, scales: Value) -> Value:
    return _product(x, mv.permute_dims(mat2), [cast(scales, "float32")], None)
