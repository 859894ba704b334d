"""Working through tensors a piece at a time, so that float64 temporaries stay small."""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from refimpl.graph.dtypes import Array, Shape

CHUNK = 2**15  # elements: a few float64 temporaries of this size stay in cache

Index = tuple[slice, ...]


def tiles(shape: Shape, limit: int) -> Iterator[Index]:
    """Boxes of about `limit` elements or fewer that cover a shape in order. An empty shape has one."""
    steps = [max(1, limit // max(1, math.prod(shape[axis + 1 :]))) for axis in range(len(shape))]
    if 0 in shape:
        steps = [size or 1 for size in shape]
    return itertools.product(
        *(
            [slice(start, start + step) for start in range(0, size or 1, step)]
            for size, step in zip(shape, steps, strict=True)
        )
    )


def part(x: Array, index: Index) -> Array:
    """What an operand that broadcasts gives to one box of the result."""
    own = index[len(index) - x.ndim :]
    cuts = tuple(slice(None) if size == 1 else cut for size, cut in zip(x.shape, own, strict=True))
    return np.asarray(x[cuts])


def assemble(shape: Shape, boxes: Iterator[Index], compute: Callable[[Index], Array]) -> Array:
    """A tensor put together from the result for each box."""
    out = None
    for index in boxes:
        piece = compute(index)
        if piece.shape == shape:
            return piece
        out = np.empty(shape, piece.dtype) if out is None else out
        out[index] = piece
    assert out is not None
    return out


def in_chunks(function: Callable[..., Array], operands: Sequence[Array], whole: int = 0) -> Array:
    """A function of operands that broadcast, applied piece by piece. The last `whole` axes are never cut."""
    shape = np.broadcast_shapes(*(x.shape for x in operands))
    if math.prod(shape) <= CHUNK:
        return np.asarray(function(*operands))
    outer = len(shape) - whole
    boxes = (box + (slice(None),) * whole for box in tiles(shape[:outer], CHUNK // math.prod(shape[outer:])))
    return assemble(shape, boxes, lambda index: function(*(part(x, index) for x in operands)))
