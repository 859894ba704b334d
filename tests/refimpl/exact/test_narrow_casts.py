"""Every cast to and from a narrow type, on every bit pattern and at every tie.

The witness lists each format's values as fractions, from its specification, and searches that list.
"""

import bisect
import functools
import itertools
import math
from fractions import Fraction

import ml_dtypes
import numpy as np
import pytest

import refimpl
from refimpl import ops
from refimpl.graph.dtypes import ALL, NARROW, NARROW_FLOATS, NARROW_INTEGERS
from refimpl.graph.formats import FORMATS, holds, integer_range, width

NAN, INF = math.nan, math.inf
# The bits of the exponent and of the fraction, the bias, and the patterns that are no finite number.
LAYOUTS = {
    "float8_e4m3fn": (4, 3, 7, {0x7F: NAN, 0xFF: NAN}),
    "float8_e4m3fnuz": (4, 3, 8, {0x80: NAN}),
    "float8_e5m2": (
        5,
        2,
        15,
        {0x7C: INF, 0xFC: -INF} | {at | sign: NAN for at in (125, 126, 127) for sign in (0, 128)},
    ),
    "float8_e5m2fnuz": (5, 2, 16, {0x80: NAN}),
    "float6_e2m3fn": (2, 3, 1, {}),
    "float6_e3m2fn": (3, 2, 3, {}),
    "float4_e2m1fn": (2, 1, 1, {}),
}
POWERS = [2.0**at for at in range(-127, 128)]
RANGES = {"int4": (-8, 7), "uint4": (0, 15), "int2": (-2, 1), "uint2": (0, 3)}


def decoded(name, pattern):
    if name in RANGES:
        return pattern - (RANGES[name][1] - RANGES[name][0] + 1) * (pattern > RANGES[name][1])
    if name == "float8_e8m0fnu":
        return NAN if pattern == 255 else POWERS[pattern]
    exponent_bits, fraction_bits, bias, special = LAYOUTS[name]
    rest, fraction = divmod(pattern, 2**fraction_bits)
    sign, field = divmod(rest, 2**exponent_bits)
    size = (Fraction(fraction, 2**fraction_bits) + (field > 0)) * Fraction(2) ** (max(field, 1) - bias)
    return special.get(pattern, math.copysign(size, -sign or 1))


@functools.cache
def sizes(name):
    """The finite ones in the order of their patterns, and then the one that would come next."""
    found = [decoded(name, at) for at in range(2 ** sum(LAYOUTS[name][:2]))]
    found = [size for size in found if math.isfinite(size)]
    return [*found, 2 * found[-1] - found[-2]]


def nearest(x, name, saturate):
    listed, special = sizes(name), LAYOUTS[name][3]
    if x != x:
        return NAN if special else -0.0
    above = min(bisect.bisect_left(listed, abs(x)), len(listed) - 1)  # Python compares an int exactly
    below = max(above - 1, 0)
    middle = (listed[below] + listed[above]) / 2
    at = above if abs(x) > middle or (abs(x) == middle and above % 2 == 0) else below
    if at == len(listed) - 1:
        return math.copysign(listed[-2] if saturate or not special else special.get(0x7C, NAN), x)
    return 0.0 if at == 0 and name.endswith("uz") else math.copysign(listed[at], x)


def power(x, saturate, rounding):
    if x != x or not (saturate or POWERS[0] <= x <= POWERS[-1]):
        return NAN
    x = min(max(x, POWERS[0]), POWERS[-1])
    below, above = POWERS[bisect.bisect_right(POWERS, x) - 1], POWERS[bisect.bisect_left(POWERS, x)]
    return {"down": below, "up": above, "nearest": above if 2 * x >= below + above else below}[rounding]


def whole(x, name):
    low, high = RANGES.get(name) or (int(np.iinfo(name).min), int(np.iinfo(name).max))
    if isinstance(x, int):
        return (x - low) % (high - low + 1) + low
    return 0 if x != x else int(min(max(x, low), high))


def every_pattern(dtype):
    return np.arange(2 ** width(dtype), dtype=np.uint8).view(dtype)


def shown(values):
    return [repr(float(x)) for x in np.asarray(values, np.float64).tolist()]


def around(points, dtype):
    """The points as a wider dtype has them, their neighbours there, and its own extremes."""
    points = [*points, *(-x for x in points)]
    if np.dtype(dtype).kind == "i":
        near = [int(x) + step for x in points if abs(x) < 2**63 - 2 for step in (-1, 0, 1)]
        return np.array([*near, -(2**63), 2**63 - 1], dtype)
    with np.errstate(all="ignore"):
        x = np.array([*points, 0.0, -0.0, INF, -INF, NAN]).astype(dtype)
        return np.concatenate([x, *(np.nextafter(x, x.dtype.type(end)) for end in (-INF, INF))])


def with_ties(listed):
    return [*listed, *((a + b) / 2 for a, b in itertools.pairwise(listed))]


def numbers(x):
    return x.tolist() if x.dtype.kind == "i" else x.astype(np.float64).tolist()


SOURCES = ["float64", "float32", "float16", "bfloat16", "int64"]


@pytest.mark.parametrize("name", LAYOUTS)
def test_to_a_narrow_float_at_every_value_and_tie(name):
    for source, saturate in itertools.product(SOURCES, [False, True]):
        x = around(with_ties(sizes(name)), source)
        expected = [nearest(each, name, saturate) for each in numbers(x)]
        assert shown(ops.astype(x, name, saturate=saturate)) == shown(expected), (source, saturate)


@pytest.mark.parametrize("name", LAYOUTS)
def test_ml_dtypes_agrees_from_float32(name):
    x = around(with_ties(sizes(name)), "float32")
    x = x[x == x]
    with np.errstate(all="ignore"):
        assert shown(ops.astype(x, name)) == shown(x.astype(name))


@pytest.mark.parametrize("rounding", ["nearest", "up", "down"])
def test_to_a_power_of_two_at_every_value_and_tie(rounding):
    for source, saturate in itertools.product(SOURCES, [False, True]):
        x = around(with_ties(POWERS), source)
        got = ops.astype(x, "float8_e8m0fnu", saturate=saturate, rounding=rounding)
        assert shown(got) == shown([power(each, saturate, rounding) for each in numbers(x)]), source


@pytest.mark.parametrize("name", RANGES)
def test_to_a_narrow_integer(name):
    for source in SOURCES:
        x = around([*with_ties(range(40)), 2**40 + 5], source)
        assert ops.astype(x, name).astype(int).tolist() == [whole(each, name) for each in numbers(x)]


@pytest.mark.parametrize("source", NARROW, ids=str)
def test_every_pattern_to_every_dtype(source):
    x = every_pattern(source)
    values = [decoded(source.name, at) for at in range(len(x))]
    for to in ALL:
        got = ops.astype(x, to)
        if to.name in LAYOUTS:
            expected = [nearest(each, to.name, False) for each in values]
        elif to.name == "float8_e8m0fnu":
            expected = [power(each, False, "nearest") for each in values]
        elif to in FORMATS:
            with np.errstate(over="ignore"):
                expected = np.array(values, np.float64).astype(to)
        else:
            expected = [each != 0 if to.kind == "b" else whole(each, to.name) for each in values]
        assert got.dtype == to
        assert shown(got) == shown(expected), to
        assert holds(to, source) == (shown(got) == shown(values)), to


def test_the_formats_are_those_of_ml_dtypes():
    for dtype, to in FORMATS.items():
        info = ml_dtypes.finfo(dtype)
        theirs = info.bits, float(info.max), float(info.smallest_normal), float(info.smallest_subnormal)
        assert (to.bits, to.greatest, to.tiny, to.least) == theirs
    for dtype in NARROW_FLOATS:
        to, found = FORMATS[dtype], set(shown(every_pattern(dtype)))
        facts = to.has_infinity, to.has_nan, to.has_negative_zero, to.has_zero, to.signed
        assert facts == tuple(each in found for each in ("inf", "nan", "-0.0", "0.0", "-1.0"))
    assert {dtype.name: integer_range(dtype) for dtype in NARROW_INTEGERS} == RANGES


def test_the_rest_of_an_elements_byte_is_ignored():
    x = np.array([-3, 5], np.int8).view("int4")
    assert ops.bitcast(x, "float4_e2m1fn").view(np.uint8).tolist() == [13, 5]
    assert ops.pack(x).tolist() == [0x5D]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: x + x, r'narrow type.*ops.astype\(x, "float32"\)'),
        (lambda x: ops.max(x), "Cast it first"),
        (lambda x: ops.scatter(x, np.array([0]), x, reduction="max"), "Cast it first"),
        (lambda x: ops.astype(x, "float16", saturate=True), "saturate is for casts to the narrow floats"),
        (lambda x: ops.astype(x, "float8_e5m2", rounding="up"), "is for casts to float8_e8m0fnu"),
        (lambda x: ops.bitcast(x, "int4"), "another width"),
        (lambda x: ops.where(np.True_, x, 500), "500 is not a value of float8_e4m3fn"),
        (lambda x: ops.matmul(x, x, dtype="int32"), "cannot be multiplied in int32. Use dtype float16"),
    ],
)
def test_what_a_narrow_type_cannot_do(call, message):
    with pytest.raises(refimpl.Error, match=message):
        call(refimpl.placeholder("x", (1,), "float8_e4m3fn"))


def test_products_and_comparisons_widen():
    a, b = np.array([448, 448, 0.5], "float8_e4m3fn"), np.array([-8, 7, 3], "int4")
    assert repr(ops.matmul(a, b)) == repr(np.array(-446.5, np.float32))
    assert repr(ops.matmul(b, b)) == repr(np.array(122, np.int32))
    assert ops.matmul(a, b.astype("bfloat16"), dtype="bfloat16") == -446
    assert ops.less(b, 3).tolist() == [True, False, False]
    assert ops.isnan(every_pattern(a.dtype)).sum() == 2
