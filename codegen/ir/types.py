"""Element types. A dtype is a numpy name or "index", whose width each kernel picks from its sizes."""

import math
from typing import NamedTuple

from refimpl.graph.dtypes import NARROW, as_dtype
from refimpl.graph.formats import FORMATS, Format, width

SUFFIXES = {
    "bool": "bool",
    **{f"int{bits}": f"i{bits}" for bits in (8, 16, 32, 64)},
    **{f"uint{bits}": f"u{bits}" for bits in (8, 16, 32, 64)},
    **{f"float{bits}": f"f{bits}" for bits in (16, 32, 64)},
    "bfloat16": "bf16",
}
_BITS = {name: int(suffix.lstrip("iubf")) for name, suffix in SUFFIXES.items() if name != "bool"}
_BITS |= {"bool": 8, "index": 32}
_NARROW = {dtype.name: width(dtype) for dtype in NARROW}
_BITS |= dict.fromkeys(_NARROW, 8)
SUFFIXES |= {name: name.rpartition("_")[2] for name in _NARROW}


class Type(NamedTuple):
    dtype: str
    lanes: int = 1

    def __str__(self) -> str:
        return self.dtype if self.lanes == 1 else f"{self.dtype}x{self.lanes}"

    @property
    def bits(self) -> int:
        """What one lane takes in a register, a cache or a temporary: at least a byte."""
        return _BITS[self.dtype]

    @property
    def width(self) -> int:
        """The bits that hold its value."""
        return _NARROW.get(self.dtype) or self.bits

    @property
    def per_byte(self) -> int:
        """How many share a byte of an input, an output or a constant."""
        return max(8 // self.width, 1)

    @property
    def packs(self) -> bool:
        return self.per_byte > 1

    @property
    def stored_bits(self) -> int:
        return self.bits // self.per_byte

    @property
    def format(self) -> Format:
        return FORMATS[as_dtype(self.dtype)]

    @property
    def is_float(self) -> bool:
        return "float" in self.dtype

    @property
    def is_half(self) -> bool:
        """Half types are only stored and moved. Arithmetic happens in float32."""
        return self.dtype.endswith("float16")

    @property
    def is_narrow(self) -> bool:
        """So are the floats of 8 bits or fewer, and the integers of fewer."""
        return self.dtype in _NARROW

    @property
    def working(self) -> "Type":
        """The type that its arithmetic is done in."""
        if not (self.is_half or self.is_narrow):
            return self
        return Type("float32" if self.is_float else "int32", self.lanes)

    @property
    def is_signed(self) -> bool:
        return self.dtype.startswith("int")

    @property
    def element(self) -> "Type":
        return Type(self.dtype)

    @property
    def mask(self) -> "Type":
        """The signed integers of the same width. A vector's comparisons give -1 or 0 in each."""
        return Type(f"int{self.bits}", self.lanes)

    @property
    def suffix(self) -> str:
        """The name of this type in helpers' names: `f32`, `u8x16`."""
        return SUFFIXES[self.dtype] + (f"x{self.lanes}" if self.lanes > 1 else "")

    @property
    def least(self) -> float:
        return -math.inf if self.is_float else -(2 ** (self.width - 1)) if self.is_signed else 0

    @property
    def greatest(self) -> float:
        if self.is_float:
            return math.inf
        return 1 if self.dtype == "bool" else int(2 ** (self.width - self.is_signed)) - 1


INDEX, BOOL = Type("index"), Type("bool")
INT32, INT64, FLOAT32 = Type("int32"), Type("int64"), Type("float32")


def position_type(length: int) -> Type:
    """The narrowest stored type for positions along an axis, with room to step past its end."""
    return INT32 if length < 2**30 else INT64
