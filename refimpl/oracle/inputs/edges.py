"""The edge values of each dtype."""

import functools

import numpy as np

from refimpl.exact.rounding import FORMATS, round_to, wide
from refimpl.graph import Array, DType
from refimpl.graph.dtypes import NARROW
from refimpl.oracle.inputs.narrow import patterns


@functools.cache
def edge_values(dtype: DType) -> Array:
    """The values at which kernels go wrong. The first eight are the chief ones."""
    if dtype in FORMATS:
        to = FORMATS[dtype]
        sizes = [
            to.least,
            to.tiny,
            to.greatest,
            0.5,
            0.5 - to.unit / 2,
            1.5,
            2,
            2.5,
            3,
            1 - to.unit,
            1 + 2 * to.unit,
        ]
        sizes += [0.5 / to.unit + 1, 88.5, 104, 128, 256, 65520, 2.0**31, 2.0**32, 2.0**63, 2.0**64]
        chief = [np.nan, np.inf, -np.inf, 0.0, -0.0, 1, -1, to.greatest]
        if dtype in NARROW:
            return np.concatenate([round_to(wide(chief), dtype, not to.has_infinity), patterns(dtype)])
        return round_to(wide(chief + sizes + [-size for size in sizes]), dtype)
    if dtype.kind == "b":
        return np.array([False, True] * 4)
    if dtype in NARROW:
        return np.tile(patterns(dtype), 2)
    limits = np.iinfo(dtype)
    chief = [
        limits.min,
        limits.max,
        0,
        1,
        2,
        limits.bits - 1,
        limits.bits,
        -1 if limits.min else limits.max - 1,
    ]
    # Just past a tie in each float format, where rounding twice goes wrong.
    sizes = [
        3,
        7,
        2**24 + 1,
        2**53 + 1,
        2**30 + 2**22 + 1,
        2**60 + 2**36 + 1,
        limits.max - 1,
        limits.max // 2 + 1,
    ]
    others = [each for size in sizes for each in (size, -size) if limits.min <= each <= limits.max]
    return np.array(chief + others, dtype)
