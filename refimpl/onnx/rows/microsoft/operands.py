"""What these rows share: their domain, checks of operands, and the layouts of heads and channels."""

import functools
from collections.abc import Sequence

import numpy as np

from refimpl.errors import Error
from refimpl.graph import Shape, Value
from refimpl.graph import elementwise as ew
from refimpl.graph import movement as mv
from refimpl.graph.allowances import LosesNan, ValidRange
from refimpl.graph.dtypes import INDICES, DTypes
from refimpl.graph.shapes import as_int, check_table
from refimpl.graph.values import allow, described
from refimpl.onnx.extensions import extends
from refimpl.onnx.rows.elementwise import cast, either

microsoft = functools.partial(extends, "com.microsoft")


def need_shape(x: Value | None, role: str, *shapes: Shape) -> None:
    if x is not None and x.shape not in shapes:
        legal = " or ".join(dict.fromkeys(str(list(shape)) for shape in shapes))
        raise Error(f"its {role} needs shape {legal}, but {described(x)}.")


def need_rank(x: Value | None, role: str, *ranks: int) -> None:
    if x is not None and x.ndim not in ranks:
        raise Error(f"its {role} needs rank {' or '.join(map(str, ranks))}, but {described(x)}.")


def need_dtype(x: Value | None, role: str, dtypes: DTypes) -> None:
    if x is not None and x.dtype not in dtypes:
        raise Error(f"its {role} must be {' or '.join(each.name for each in dtypes)}, but {described(x)}.")


def need_both(role: str, first: Value | None, second: Value | None) -> None:
    if (first is None) != (second is None):
        raise Error(f"it takes both of {role} or neither, but has one.")


def valid(x: Value, least: float, most: float) -> Value:
    """x, of which `check` draws only values from `least` to `most`."""
    return x if x.data is not None or least > most else allow(mv.identity(x), ValidRange(least, most))


def trapped(x: Value, least: int, most: int) -> Value:
    """x, of int64. A value outside the limits is an index out of range, and so an error in a run."""
    check_table(most - least)
    table = np.arange(least, most + 1)
    return mv.take(table, ew.where(x < least, table.size, x - least if least else x))


def checked(x: Value, role: str, least: int, most: int) -> Value:
    """An operand of integers that must keep to some limits, as int64."""
    need_dtype(x, role, INDICES)
    if x.data is not None and x.size and not least <= x.data.min() <= x.data.max() <= most:
        raise Error(f"its {role} must be from {least} to {most}, but holds {x.data.min()} to {x.data.max()}.")
    wide = cast(valid(x, least, most), "int64")
    return wide if x.data is not None else trapped(wide, least, most)


def rows_at(table: Value, indices: Value, role: str) -> Value:
    """ONNX Runtime's lookups take no index that counts from the end."""
    need_dtype(indices, role, INDICES)
    places = valid(indices, 0, table.shape[0] - 1)
    return mv.take(table, ew.where(places < 0, table.shape[0], places))


def open_where(unspecified: Value, x: Value) -> Value:
    """x, but a backend may give anything where a condition holds."""
    return either(x, allow(ew.where(unspecified, np.array(np.nan, x.dtype), x), LosesNan()))


def parts(x: Value, sizes: Sequence[int], axis: int = -1) -> list[Value]:
    ends = np.cumsum([0, *sizes]).tolist()
    return [mv.slice(x, [start], [start + size], axes=axis) for start, size in zip(ends, sizes, strict=False)]


def to_heads(x: Value, heads: int) -> Value:
    """From [batch, sequence, heads × width] to [batch, heads, sequence, width]."""
    if x.ndim != 3 or x.shape[2] % as_int(heads, "the number of heads", least=1):
        raise Error(f"it takes [batch, sequence, {heads} heads × width], but {described(x)}.")
    return mv.permute_dims(mv.reshape(x, (*x.shape[:2], heads, x.shape[2] // heads)), (0, 2, 1, 3))


def from_heads(x: Value) -> Value:
    batch, heads, length, width = x.shape
    return mv.reshape(mv.permute_dims(x, (0, 2, 1, 3)), (batch, length, heads * width))


def channels_first(x: Value, channels_last: int) -> Value:
    return mv.permute_dims(x, (0, -1, *range(1, x.ndim - 1))) if channels_last else x


def channels_back(x: Value, channels_last: int) -> Value:
    return mv.permute_dims(x, (0, *range(2, x.ndim), 1)) if channels_last else x
