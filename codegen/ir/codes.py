"""The bit patterns of the narrow types: what each stands for, and how several share a byte.

The values come from the formats' data alone. An array of a narrow type is only ever read as its bytes.
"""

import bisect
import math
from functools import cache

import numpy as np

from codegen.ir.types import Type
from refimpl.graph import Array, Shape
from refimpl.graph.formats import Format

_CHUNK = 2**17  # bytes that are packed at a time, so that the steps stay in the cache
_ALIGNMENT = 64


@cache
def sizes(format: Format) -> tuple[float, ...]:
    """The value of each pattern that has no sign bit, up to the greatest finite one."""
    found: list[float] = []
    while not found or found[-1] < format.greatest:
        exponent, fraction = divmod(len(found), 2**format.fraction_bits)
        is_normal = exponent > 0 or not format.has_zero
        digits = fraction + is_normal * 2**format.fraction_bits
        found.append(math.ldexp(digits, exponent + (not is_normal) - format.bias - format.fraction_bits))
    return tuple(found)


def sign_bit(format: Format) -> int:
    return format.signed << format.bits - 1


def nan_code(format: Format) -> int:
    """What NaN becomes, before it gets its sign. That is -0 if the format has no NaN."""
    if not format.has_nan:
        return sign_bit(format)
    return len(sizes(format)) + (format.has_infinity << format.fraction_bits) // 2


def value_of(code: int, type: Type) -> float:
    code %= 1 << type.width
    if not type.is_float:
        return code - ((code > type.greatest) << type.width)
    format = type.format
    finite, size = sizes(format), code & ~sign_bit(format)
    if size < len(finite) and (size or size == code or format.has_negative_zero):
        value = finite[size]
    else:
        value = math.inf if format.has_infinity and size == len(finite) else math.nan
    return value if size == code else -value


def code_of(x: float, format: Format) -> int:
    """The pattern nearest to x, as `astype` gives it without saturation."""
    finite, size = sizes(format), abs(x)
    sign = sign_bit(format) * (math.copysign(1, x) < 0)
    if x != x or not (format.signed or finite[0] <= x <= finite[-1]):
        return nan_code(format) | sign
    steps = (*finite, 2 * finite[-1] - finite[-2])  # one more, which stands for an overflow
    code = min(bisect.bisect_left(steps, size), len(finite))
    if size < steps[code]:
        middle = (steps[code - 1] + steps[code]) / 2
        code -= size < middle or (size == middle and code % 2 == 1 and format.has_zero)
    code = min(code, len(finite) - (not format.has_nan))
    return code | sign if code or format.has_negative_zero else 0


def number(array: Array) -> float:
    """The value of an array's one element."""
    type = Type(array.dtype.name)
    value: float = value_of(array.tobytes()[0], type) if type.is_narrow else array.item()
    return value


def stored_bytes(type: Type, count: int) -> int:
    """What so many elements take as an input, an output or a constant."""
    return -(-count * type.stored_bits // 8)


def packed(array: Array) -> Array:
    """An array as a kernel takes it. Elements that share a byte are in row-major order, the first lowest."""
    type = Type(array.dtype.name)
    if not type.packs:
        return array
    size = stored_bytes(type, array.size)
    room = np.zeros(size + _ALIGNMENT, np.uint8)
    codes, result = np.ravel(array).view(np.uint8), room[-room.ctypes.data % _ALIGNMENT :][:size]
    for start in range(0, size, _CHUNK):
        chunk, into = codes[start * type.per_byte :][: _CHUNK * type.per_byte], result[start:]
        words = np.pad(chunk, (0, -chunk.size % type.per_byte)).view(f"<u{type.per_byte}")
        for place in range(type.per_byte):
            mask = (2**type.width - 1) << place * type.width
            into[: words.size] |= (words >> place * (8 - type.width) & mask).astype(np.uint8)
    return result


def unpack(data: Array, into: Array) -> None:
    """Fills a contiguous array from its packed bytes."""
    type, codes = Type(into.dtype.name), into.reshape(-1).view(np.uint8)
    for place in range(type.per_byte):
        part = codes[place :: type.per_byte]
        part[...] = data[: part.size] >> place * type.width & 2**type.width - 1


def unpacked(data: Array, type: Type, shape: Shape) -> Array:
    """The reverse of `packed`."""
    if not type.packs:
        return data
    unpack(data, array := np.empty(shape, type.dtype))
    return array
