"""The signature of `resize`, and where along each axis its results lie in its operand."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import Any

import numpy as np

from refimpl.errors import Error
from refimpl.graph import movement as mv
from refimpl.graph.derivatives import Backward, Gradients, gradient, ops, part
from refimpl.graph.dtypes import FLOATS, ORDINARY, Shape
from refimpl.graph.padding import pad
from refimpl.graph.shapes import Ints, as_axes, as_ints, check_table
from refimpl.graph.signatures import Operand, as_choice, as_float, op, operand, result
from refimpl.graph.values import Value, described

HALF = Fraction(1, 2)
COORDINATES = [
    "half_pixel",
    "half_pixel_symmetric",
    "pytorch_half_pixel",
    "align_corners",
    "asymmetric",
    "tf_crop_and_resize",
    "tf_half_pixel_for_nn",
]
ROUNDINGS = ["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"]


@dataclass(frozen=True)
class ResizedAxis:
    """One resized axis. Result i of `count` lies at `start + i × step` among the operand's `size`."""

    axis: int
    size: int
    count: int
    start: Fraction
    step: Fraction
    stretch: Fraction  # of the filter, by antialiasing
    inside: range  # the results that are not filling

    @property
    def whole(self) -> tuple[int, int, int, int]:
        """Start, step and stretch as whole multiples of 1 / unit, and that unit."""
        unit = math.lcm(self.start.denominator, self.step.denominator, self.stretch.denominator)
        return int(self.start * unit), int(self.step * unit), int(self.stretch * unit), unit

    def reach(self, mode: str) -> int:
        """How many elements the filter can touch on each side of a place."""
        return math.ceil(self.stretch * (2 if mode == "cubic" else 1))


def _simplest(number: float) -> Fraction:
    """A short fraction that rounds to a float32: 1/3 for 0.33333334."""
    guesses = (Fraction(number).limit_denominator(4**power) for power in range(7))
    return next((each for each in guesses if np.float32(float(each)) == number), Fraction(number))


def lines(
    shape: Shape,
    *,
    axes: Shape,
    sizes: Shape | None,
    scales: Sequence[float] | None,
    keep_aspect: str,
    coordinates: str,
    roi: Sequence[float] | None,
    antialias: bool,
    **_: Any,
) -> list[ResizedAxis]:
    """The axes that a resize changes, from its attributes."""
    if sizes is None:
        ratios = list(map(_simplest, scales or ()))
    else:
        ratios = [Fraction(count, shape[axis] or 1) for axis, count in zip(axes, sizes, strict=True)]
        if keep_aspect != "stretch":
            ratios = [(min if keep_aspect == "not_larger" else max)(ratios)] * len(axes)
    found = []
    for at, (axis, scale) in enumerate(zip(axes, ratios, strict=True)):
        size, (low, high) = shape[axis], map(_simplest, roi[at :: len(axes)] if roi else (0, 1))
        count = math.floor(size * scale * abs(high - low) if sizes is None else size * scale + HALF)
        check_table(count)
        if not size and sizes and sizes[at]:
            raise Error(f"axis {axis} is empty, and cannot be resized to {sizes[at]}.")
        step = 1 / scale if count else Fraction(1)
        start, inside = (step - 1) / 2, range(count)
        match coordinates:
            case "half_pixel_symmetric":
                start += (size - count * step) / 2
            case "pytorch_half_pixel" if count == 1:
                start = Fraction(0)
            case "asymmetric" | "tf_half_pixel_for_nn":
                start = step / 2 * (coordinates != "asymmetric")
            case "align_corners" | "tf_crop_and_resize":
                step = (high - low) * (size - 1) / max(count - 1, 1)
                start = (size - 1) * ((low + high) / 2 if roi and count == 1 else low)
                if roi:
                    kept = [i for i in inside if 0 <= start + i * step <= size - 1]
                    inside = range(kept[0], kept[-1] + 1) if kept else range(0)
        stretch = max(1 / scale, Fraction(1)) if antialias and count else Fraction(1)
        if count != size or start or stretch > 1 or (count > 1 and step != 1):
            found.append(ResizedAxis(axis, size, count, start, step, stretch, inside))
    return found


def _nearest(x: Value, line: ResizedAxis, rounding: str) -> Value:
    start, step, _, unit = line.whole
    twice = 2 * (start + step * np.arange(line.count).astype(object))
    bias = {"round_prefer_floor": unit - 1, "round_prefer_ceil": unit, "floor": 0, "ceil": 2 * unit - 1}
    picks = np.clip((twice + bias[rounding]) // (2 * unit), 0, line.size - 1).astype(np.int64)
    copies = line.count // max(line.size, 1)
    if np.array_equal(picks, np.arange(line.size).repeat(copies)):  # which needs no table
        return mv.repeat(x, copies, line.axis)
    return mv.take(x, picks, line.axis)


def _floats(given: Any, what: str, count: int) -> tuple[float, ...]:
    numbers = tuple(as_float(each, what) for each in (given if np.iterable(given) else [given] * count))
    if len(numbers) != count:
        raise Error(f"{what} needs {count} entries, but {list(numbers)} has {len(numbers)}.")
    return numbers


@op(FLOATS)
def resize(
    x: Operand,
    sizes: Ints | None = None,
    *,
    scales: float | Sequence[float] | None = None,
    axes: Ints | None = None,
    mode: str = "nearest",
    coordinates: str = "half_pixel",
    rounding: str = "round_prefer_floor",
    keep_aspect: str = "stretch",
    antialias: bool = False,
    exclude_outside: bool = False,
    cubic_a: float = -0.75,
    roi: Sequence[float] | None = None,
    fill: float = 0.0,
    name: str | None = None,
) -> Value:
    """x resampled to `sizes`, or by `scales`, along `axes`: by default all. It is ONNX's Resize.

    "linear" and "cubic" have exact weights and round once, and an element whose weight is 0 takes no part.
    "nearest" only moves elements, and takes any dtype. A scale, or an end of `roi`, stands for a short
    fraction that rounds to the same float32, such as 1/3. `roi` and `fill` go with "tf_crop_and_resize".
    """
    mode = as_choice(mode, "mode", ["nearest", "linear", "cubic"])
    x = operand(ORDINARY if mode == "nearest" else FLOATS, x)
    places = as_axes(range(x.ndim) if axes is None else axes, x.ndim)
    crops = as_choice(coordinates, "coordinates", COORDINATES) == "tf_crop_and_resize"
    if (sizes is None) == (scales is None) or not places:
        raise Error(f"it takes either sizes or scales, for one axis or more: {described(x)}.")
    if crops and roi is None:
        raise Error("'tf_crop_and_resize' needs a roi: all the starts and then all the ends, from 0 to 1.")
    as_choice(rounding, "rounding", ROUNDINGS)
    attrs: dict[str, Any] = {
        "sizes": None if sizes is None else as_ints(sizes, "sizes", least=0, count=len(places)),
        "scales": None if scales is None else _floats(scales, "scales", len(places)),
        "axes": places,
        "mode": mode,
        "coordinates": coordinates,
        "keep_aspect": as_choice(keep_aspect, "keep_aspect", ["stretch", "not_larger", "not_smaller"]),
        "antialias": bool(antialias) and mode != "nearest",
        "exclude_outside": bool(exclude_outside),
        "cubic_a": as_float(cubic_a, "cubic_a"),
        "roi": _floats(roi, "roi", 2 * len(places)) if crops else None,
        "fill": as_float(fill, "fill") if isinstance(fill, int) or np.isfinite(fill) else float(fill),
    }
    if min(attrs["scales"] or [1]) <= 0:
        raise Error(f"scales must be above 0, not {list(attrs['scales'])}.")
    changed = lines(x.shape, **attrs)
    if mode != "nearest":
        counts = dict(enumerate(x.shape)) | {line.axis: line.count for line in changed}
        return result("resize", [x], tuple(counts.values()), x.dtype, name, **attrs)
    for line in changed:
        x = _nearest(x, line, rounding)
    for line in changed:
        if len(line.inside) < line.count:
            kept = mv.slice(x, [line.inside.start], [line.inside.stop], axes=line.axis)
            x = pad(kept, (line.inside.start, line.count - line.inside.stop), value=fill, axes=line.axis)
    return mv.identity(x, name=name) if name or not changed else x


# Gradients.


def _weights(x: Value, line: ResizedAxis, attrs: dict[str, Any]) -> Value:
    """How much each result along a line has of each element: [count, size]. It resizes the unit vectors."""
    changed = {each.axis: each for each in lines(x.shape, **attrs)}
    if attrs["keep_aspect"] == "stretch":  # each axis has a scale of its own
        at, count = attrs["axes"].index(line.axis), len(attrs["axes"])
        own = {key: attrs[key] and attrs[key][at::count] for key in ("axes", "sizes", "scales", "roi")}
        attrs = attrs | own
    shape = tuple(size if axis in attrs["axes"] else 1 for axis, size in enumerate(x.shape))
    units = ops.one_hot(mv.arange(line.size), line.size, dtype=x.dtype)
    basis = mv.broadcast_to(units, (*shape, line.size), (line.axis, x.ndim))
    weights = ops.resize(basis, **attrs | {"fill": 0.0})
    for axis in set(attrs["axes"]) - {line.axis}:
        first = changed[axis].inside.start if axis in changed else 0
        weights = part(weights, axis, first, first + 1)
    return mv.reshape(weights, (line.count, line.size))


@gradient("resize", widened=True)
def _resize_gradient(back: Backward, x: Value, **attrs: Any) -> Gradients:
    g = back.doubted(back.g)
    for line in lines(x.shape, **attrs):
        swap = list(range(x.ndim))
        swap[line.axis], swap[-1] = swap[-1], swap[line.axis]
        g = mv.permute_dims(mv.permute_dims(g, swap) @ _weights(x, line, attrs), swap)
    return g
