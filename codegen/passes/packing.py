"""Rearranges constants at build time, as `cache_read` asks. It only moves elements, and computes none."""

import numpy as np

from codegen.ir import index
from codegen.ir.expr import Const, Load
from codegen.ir.interpreter.scalars import constant
from codegen.ir.stages import Stage
from refimpl.graph import Array

_CHUNK = 2**18  # elements moved at a time, so that their indices stay small beside the data


def pack(copy: Stage, data: Array, packed: Array) -> None:
    """Fills `packed` as a stage that copies from `data` would."""
    read = copy.stores[0].value
    assert isinstance(read, Load)
    position = index.flat(read.buffer, read.indices)
    rows = packed.reshape(1, 1) if packed.ndim == 0 else packed
    step = max(1, _CHUNK * len(rows) // max(rows.size, 1))
    for start in range(0, len(rows), step):
        part = rows[start : start + step]
        grids: list[Array] = list(np.indices(part.shape, sparse=True))
        counters = dict(zip((loop.var for loop in copy.loops), (grids[0] + start, *grids[1:]), strict=False))
        part[...] = data.reshape(-1).take(index.evaluated(position, counters), mode="clip")
        for test in read.guard:
            assert isinstance(read.fill, Const)
            np.copyto(
                part,
                np.array(constant(read.fill.value, read.type), part.dtype),
                where=index.evaluated(test, counters) < 0,
            )
