"""Values of the narrow floats, which are few enough to be listed."""

import functools

import numpy as np
from numpy.random import Generator

from refimpl.errors import Error
from refimpl.exact.rounding import FORMATS, round_to, wide
from refimpl.graph import Array, DType, Value
from refimpl.graph.dtypes import NARROW_FLOATS
from refimpl.graph.formats import width

_SCALES = 2.0**-8, 2.0**8  # the powers of two that are drawn, so that products of several stay in range


def patterns(dtype: DType) -> Array:
    return np.arange(2 ** width(dtype), dtype=np.uint8).view(dtype)


@functools.cache
def sizes(dtype: DType) -> Array:
    """The finite ones in order, in float64."""
    values = np.abs(wide(patterns(dtype)))
    return np.unique(values[np.isfinite(values)])


def require_some(x: Value, low: float, high: float) -> None:
    """Refuses a range that holds no value of a narrow float. The nearest one may be far outside it."""
    if x.dtype in NARROW_FLOATS and not np.any(((each := wide(patterns(x.dtype))) >= low) & (each <= high)):
        raise Error(f"no {x.dtype.name} from {low} to {high} is valid for {x.name!r}.")


def nearest(x: Array, dtype: DType) -> Array:
    """Drawn values in a narrow float. They saturate, and a type of scales takes their sizes, with 1 for 0."""
    to = FORMATS[dtype]
    y = round_to(x if to.signed else np.where(x == 0, 1, np.abs(x)), dtype, saturate=True)
    return np.where(np.isinf(x), round_to(x, dtype), y) if to.has_infinity else y


def ties(dtype: DType) -> Array:
    """Halfway between each two sizes."""
    return np.asarray(sizes(dtype)[1:] / 2 + sizes(dtype)[:-1] / 2)


def ends(dtype: DType) -> Array:
    """The sizes at which a cast starts to underflow or to overflow."""
    to = FORMATS[dtype]
    past = to.greatest + to.ulp(wide(to.greatest)) * np.array([0, 0.5, 1, 8])
    return np.array([to.least / 2, to.least, 1.5 * to.least, to.tiny - to.least / 2, to.tiny, *past])


def parts(dtype: DType) -> dict[str, Array]:
    """Sizes from the whole range, and from each of its ends."""
    to, listed = FORMATS[dtype], sizes(dtype)
    if not to.signed:
        return {"every value": listed[(listed >= _SCALES[0]) & (listed <= _SCALES[1])]}
    return {
        "every value": listed,
        "the least values": listed[listed <= to.tiny],
        "the greatest values": listed[listed >= to.greatest / 2],
    }


def drawn_from(listed: Array, signed: bool, random: Generator, x: Array) -> Array:
    return np.asarray(random.choice(np.concatenate([listed, -listed]) if signed else listed, x.shape))
