"""What the factors of a product were before they were widened: 16-bit floats, or bytes less a zero point."""

from typing import NamedTuple

import numpy as np

from refimpl.graph import Array, Value, constant

BYTES = ("int8", "uint8")
SPREAD = 255  # the greatest size of a byte less a zero point
_HOLD_SPREAD = ("int16", "int32", "int64", "float32", "float64")


class Factor(NamedTuple):
    """Its value is `codes - zero`. The zero point broadcasts, and is the same in all terms of one sum."""

    codes: Value
    zero: Value | None = None

    @property
    def dtype(self) -> str:
        return self.codes.dtype.name


def _before_widening(value: Value) -> Value:
    node = value.node
    if node and node.op == "astype" and value.dtype.name in _HOLD_SPREAD:
        return _before_widening(node.inputs[0])
    return value


def in_halves(value: Value) -> Factor | None:
    node = value.node
    source = node.inputs[0] if node and node.op == "astype" and value.dtype.name == "float32" else value
    return Factor(source) if source.dtype.name in ("float16", "bfloat16") else None


def _fits(data: Array, dtype: str) -> bool:
    info = np.iinfo(dtype)
    is_whole = data.dtype.kind in "iu" or np.array_equal(data, np.rint(data))
    return bool(info.min <= data.min() and data.max() <= info.max and is_whole)


def _of_data(data: Array, axes: tuple[int, ...]) -> Factor | None:
    """Weights whose zero points are already subtracted get new ones, if they need any."""
    if dtype := next((each for each in BYTES if _fits(data, each)), None):
        return Factor(constant(data.astype(dtype)))
    if not _fits(data, "int16") or np.abs(data).max() > SPREAD:
        return None
    zero = np.iinfo("int8").min - data.min(axes, keepdims=True).astype("int32")
    codes = data.astype("int32") + zero
    return Factor(constant(codes.astype("int8")), constant(zero)) if _fits(codes, "int8") else None


def in_bytes(value: Value, axes: tuple[int, ...]) -> Factor | None:
    """`axes` are those that a sum runs along, counted from the end."""
    source = _before_widening(value)
    if not value.size or source.dtype.name not in BYTES + _HOLD_SPREAD:
        return None
    if source.dtype.name in BYTES:
        return Factor(source)
    if source.data is not None:
        return _of_data(source.data, axes)
    if not source.node or source.node.op != "subtract":
        return None
    codes, zero = map(_before_widening, source.node.inputs)
    if codes.dtype.name not in BYTES or codes.shape != value.shape:
        return None
    is_byte = zero.dtype == codes.dtype or (
        zero.data is not None and zero.dtype.name in _HOLD_SPREAD and _fits(zero.data, codes.dtype.name)
    )
    if not is_byte or any(zero.shape[axis] > 1 for axis in axes if -axis <= zero.ndim):
        return None
    return Factor(codes, None if zero.data is not None and not zero.data.any() else zero)
