import math
import random
from fractions import Fraction

import numpy as np
import pytest

from refimpl import ops
from refimpl.exact.chunks import tiles
from refimpl.exact.rounding import FORMATS, round_ratio
from tests.refimpl.exact import witness
from tests.refimpl.exact.witness import assert_same, nearest


@pytest.mark.parametrize("dtype", witness.FORMATS)
def test_ratios_round_once_over_the_whole_range(dtype):
    draw, (precision, emax) = random.Random(0), witness.FORMATS[dtype]
    for _ in range(2000):
        numerator = draw.randint(-(2 ** (precision + 2)), 2 ** (precision + 2))
        denominator = draw.choice([1, 1, 3, draw.getrandbits(70) + 1])
        exponent = draw.choice([0, emax - precision, -emax - 2 * precision]) + draw.randint(-4, precision)
        exact = Fraction(numerator, denominator) * Fraction(2) ** exponent
        got = round_ratio(FORMATS[np.dtype(dtype)], numerator, denominator, exponent)
        assert repr(got) == repr(nearest(exact, dtype))


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32"])
def test_float64_rounds_once_beside_every_kind_of_tie(dtype):
    precision, emax = witness.FORMATS[dtype]
    ties = [
        (2**precision + odd) * 2.0**at for odd in (1, 3, 2**precision - 1) for at in (0, emax - precision)
    ]
    ties += [odd * 2.0 ** (1 - emax - precision) for odd in (1, 3, 5)]
    near = [sign * math.nextafter(tie, to) for tie in ties for to in (0, tie, math.inf) for sign in (1, -1)]
    assert_same(ops.astype(np.array(near), dtype), [nearest(x, dtype) for x in near])


@pytest.mark.parametrize("dtype", witness.FORMATS)
@pytest.mark.parametrize("source", ["int32", "int64", "uint64"])
def test_integers_round_once(source, dtype):
    limits, precision = np.iinfo(source), witness.FORMATS[dtype][0]
    near = [2**top + 2 ** max(top - precision, 0) + off for top in (12, 30, 54, 62, 63) for off in (-1, 0, 1)]
    values = [
        x for x in near + [-x for x in near] + [limits.min, limits.max] if limits.min <= x <= limits.max
    ]
    assert_same(ops.astype(np.array(values, source), dtype), [nearest(x, dtype) for x in values])


@pytest.mark.parametrize("shape", [(), (0, 5), (7,), (3, 5, 7), (40, 1, 2)])
@pytest.mark.parametrize("limit", [0, 1, 6, 36, 1000])
def test_tiles_cover_a_shape_once(shape, limit):
    seen = np.zeros(shape, int)
    for box in tiles(shape, limit):
        seen[box] += 1
        assert seen[box].size <= max(limit, 1)
    assert (seen == 1).all()
