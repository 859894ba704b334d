"""The arithmetic of NVIDIA's tensor cores, bit for bit.

They take the products of a sum a block at a time, and exactly. A product's exponent is the sum of its
factors', not normalised. The products and the running sum are aligned to the greatest exponent and cut toward
zero. They are then added exactly, and the sum is cut toward zero too.

The figures are those measured by Khattak and Mikaitis for "Accurate Models of NVIDIA Tensor Cores".
"""

import functools
from dataclasses import dataclass
from typing import Any

import ml_dtypes
import numpy as np

from refimpl.errors import Error, Unsupported
from refimpl.exact.chunks import CHUNK, Index, assemble, part, tiles
from refimpl.exact.rounding import FORMATS, wide
from refimpl.float_mode import standard_mode
from refimpl.graph.dtypes import HALVES, Array, DType, listed, type_text

FLOAT32 = np.dtype("float32")
TENSOR_FLOAT8S = np.dtype(ml_dtypes.float8_e4m3fn), np.dtype(ml_dtypes.float8_e5m2)

_SUM = FORMATS[FLOAT32]
_ABSENT = -(2**12)  # the exponent of a zero, which takes no part in the alignment
_NAN = np.uint32(0x7FFFFFFF).view(FLOAT32)


@dataclass(frozen=True)
class Adder:
    """How a GPU adds up the products of one type of operand. Its bits are those after the binary point."""

    block: int  # the products that are added at once
    aligned_bits: int
    sum_bits: int
    least_exponent: int = _SUM.emin  # that it aligns to


_AMPERE = dict.fromkeys(HALVES, Adder(8, 24, 23, -132)) | {FLOAT32: Adder(4, 24, 23, -132)}
GPUS: dict[str, dict[DType, Adder]] = {
    "v100": {np.dtype("float16"): Adder(4, 23, 23)},
    "a100": _AMPERE,
    "ada": _AMPERE | dict.fromkeys(TENSOR_FLOAT8S, Adder(16, 13, 13)),
    "h100": dict.fromkeys(HALVES, Adder(16, 25, 23, -133))
    | {FLOAT32: Adder(8, 25, 23, -133)}
    | dict.fromkeys(TENSOR_FLOAT8S, Adder(32, 13, 13)),
}


@functools.cache
def least_exponent(dtype: DType) -> int:
    """That of a type's least normal number, which its subnormals have too."""
    return int(ml_dtypes.finfo(dtype).minexp)  # type: ignore[no-untyped-call]


def in_tf32(x: Array) -> Array:
    """Float32 numbers as a tensor core reads them, without their last 13 bits."""
    return np.asarray(x.view(np.uint32) & np.uint32(0xFFFFE000)).view(FLOAT32)


@standard_mode()
def tensor_core(a: Any, b: Any, c: Any = None, *, gpu: str) -> Array:
    """`a @ b + c` in float32, with the bits that a GPU's tensor cores give: "v100", "a100", "ada" or "h100".

    `a` and `b` are arrays of float16, bfloat16, float8_e4m3fn, float8_e5m2, or float32, which is cut to TF32.
    Vectors and batches follow numpy's rules. The sum starts from `c`, which broadcasts to the result, and
    takes its terms in order, as a chain of `mma` instructions on one accumulator does.
    """
    a, b = _native(a, "a"), _native(b, "b")
    adder = _adder(gpu, a.dtype, b.dtype)
    both = f"a is {type_text(a.dtype, a.shape)} and b is {type_text(b.dtype, b.shape)}"
    if not a.ndim or not b.ndim:
        raise Error(f"tensor_core: operands need rank 1 or more: {both}.")
    left, right = a[None] if a.ndim == 1 else a, b[:, None] if b.ndim == 1 else b
    if left.shape[-1] != right.shape[-2]:
        raise Error(f"tensor_core: inner sizes differ: {both}.")
    try:
        batch = np.broadcast_shapes(left.shape[:-2], right.shape[:-2])
    except ValueError:
        raise Error(f"tensor_core: batch sizes do not broadcast: {both}.") from None
    full, shape = (*batch, left.shape[-2], right.shape[-1]), (*batch, *a.shape[-2:-1], *b.shape[1:][-1:])
    with np.errstate(all="ignore"):
        start = _addend(c, shape).reshape(full)

        def box(index: Index) -> Array:
            rows = part(left, (*index[:-1], slice(None)))
            return _sums(adder, rows, part(right, (*index[:-2], slice(None), index[-1])), start[index])

        return assemble(full, tiles(full, 2 * CHUNK // adder.block), box).reshape(shape)


def _native(given: Any, name: str) -> Array:
    try:
        array = np.asarray(given)
    except (TypeError, ValueError, RuntimeError) as error:
        raise Error(f"tensor_core: {name} must be a numpy array, and cannot be made one: {error}") from None
    return array if array.dtype.isnative else array.astype(array.dtype.newbyteorder("="))


def _adder(gpu: str, a: DType, b: DType) -> Adder:
    if not isinstance(gpu, str) or gpu not in GPUS:
        raise Error(f"tensor_core: there is no gpu {gpu!r}. Use one of {', '.join(map(repr, GPUS))}.")
    adders = GPUS[gpu]
    for name, dtype in ("a", a), ("b", b):
        if dtype not in adders:
            others = " or ".join(repr(other) for other in GPUS if dtype in GPUS[other])
            raise Unsupported(
                f"tensor_core: {name} is {dtype.name}, but {gpu!r} takes {listed(tuple(adders))}. "
                f"Cast it with astype{f', or use gpu={others}' if others else ''}."
            )
    if a != b and not {a, b} <= set(TENSOR_FLOAT8S):
        raise Error(
            f"tensor_core: a is {a.name} and b is {b.name}. Cast one: only float8 types can be mixed."
        )
    return adders[a]


def _addend(given: Any, shape: tuple[int, ...]) -> Array:
    """A Python number is rounded to float32. An array must fit as it is."""
    c = _native(0 if given is None else given, "c")
    if type(given) not in (int, float, type(None)) and not np.can_cast(c.dtype, FLOAT32):
        raise Error(f"tensor_core: c is {c.dtype.name}, but the sum is float32. Cast it with astype.")
    try:
        return np.broadcast_to(c.astype(FLOAT32), shape)
    except ValueError:
        raise Error(
            f"tensor_core: c is {type_text(c.dtype, c.shape)}, which does not broadcast to {list(shape)}."
        ) from None


def _exponents(x: Array, least: int) -> Array:
    return np.where(x == 0, _ABSENT, np.maximum(np.frexp(x)[1] - 1, least))


def _factors(x: Array) -> tuple[Array, Array]:
    values = wide(in_tf32(x) if x.dtype == FLOAT32 else x)
    return values, _exponents(values, least_exponent(x.dtype))


def _sums(adder: Adder, a: Array, b: Array, c: Array) -> Array:
    """Float64 holds every step exactly, and carries infinities and NaN as the hardware does."""
    total = wide(c)
    for start in range(0, a.shape[-1], adder.block):
        block = slice(start, start + adder.block)
        (x, x_exponents), (y, y_exponents) = _factors(a[..., block, None]), _factors(b[..., None, block, :])
        top = np.maximum((x_exponents + y_exponents).max(-2), _exponents(total, _SUM.emin))
        scale = np.ldexp(1.0, adder.aligned_bits - np.maximum(top, adder.least_exponent))
        total = (np.trunc(x * y * scale[..., None, :]).sum(-2) + np.trunc(total * scale)) / scale
        step = _SUM.ulp(total) * 2.0 ** (_SUM.precision - 1 - adder.sum_bits)
        total = wide((np.trunc(total / step) * step + 0.0).astype(FLOAT32))  # it overflows, and has no -0
    return np.where(np.isnan(total), _NAN, total.astype(FLOAT32))
