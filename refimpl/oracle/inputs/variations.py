"""Variations on ordinary inputs, which know nothing of the ops: other sizes, offsets, ends, masks and gaps.

They reach a node at any depth, whatever lies before it. Mutants decide which of them are worth running.
"""

import itertools
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
from numpy.random import Generator

from refimpl.exact.rounding import FORMATS
from refimpl.graph import Shape, Value
from refimpl.graph.dtypes import NARROW_FLOATS
from refimpl.ops.faults import Need
from refimpl.oracle.inputs import edits, narrow
from refimpl.oracle.inputs.edits import Edit, plus, times
from refimpl.oracle.inputs.generators import Slot, whole_limits


@dataclass(frozen=True)
class Variation:
    """An edit of some inputs' ordinary values. A `fine` one aims at faults that a rough bound would miss."""

    label: str
    edits: Mapping[Slot, Edit]
    fine: bool = False


def _each(slots: Sequence[Slot], edit: Edit) -> dict[Slot, Edit]:
    return dict.fromkeys(slots, edit)


def _inner_axes(slot: Slot) -> list[int]:
    return [at for at in range(max(slot.value.ndim - 2, 0), slot.value.ndim) if slot.shape[at] > 2]


def peaks(slot: Slot, axes: Shape, greatest: bool) -> Iterator[Variation]:
    """Sets of values in which each place of a lane holds the extreme once."""
    length = int(np.prod([slot.shape[at] for at in axes]))
    lanes, places = slot.value.size // length, edits.tile_edges_first(length)
    peak = 120 if greatest else 0 if slot.dtype.kind == "u" else -120
    for number, start in enumerate(range(0, length * (length > 2), lanes), 1):
        label = f"the extreme of each lane of {slot.value.name!r} at another place, part {number}"
        yield Variation(label, {slot: partial(edits.with_peaks, axes, places[start : start + lanes], peak)})


def large_slices(slot: Slot, axis: int, at_once: int) -> Iterator[Variation]:
    """Sets of values in which each slice along an axis is large once, and so holds some extremes."""
    length = slot.shape[axis]
    places = edits.tile_edges_first(length)
    for number, start in enumerate(range(0, length * (length > 2), at_once), 1):
        label = f"large slices along axis {axis} of {slot.value.name!r}, part {number}"
        yield Variation(
            label, {slot: partial(edits.with_large_slices, axis, places[start : start + at_once])}
        )


class Variations:
    def __init__(self, slots: Sequence[Slot], weights: Collection[Value], random: Generator) -> None:
        self._random, self._slots = random, [slot for slot in slots if slot.value.size]
        self._floats = [slot for slot in self._slots if slot.dtype in FORMATS and not slot.is_switch]
        self._data = [slot for slot in self._floats if slot.value not in weights] or self._floats[:1]
        signed = [slot for slot in self._floats if slot.domain.typical[0] < 0]
        self._matrices = [slot for slot in signed if slot.value.ndim > 1] or signed
        self._rows = [slot for slot in self._data if slot in self._matrices and slot.shape]

    def essential(self) -> Iterator[Variation]:
        """Those that are always run. Each has many cases in one, a row each."""
        if rows := [slot for slot in self._rows if slot.value.size > slot.shape[-1]]:
            yield Variation("rows of many sizes", _each(rows, edits.rows_of_many_sizes))
            yield Variation("rows with offsets", _each(rows, edits.rows_with_offsets))
        yield from self._masks()
        yield from self.for_integers()
        yield from self._narrow()

    def _narrow(self) -> Iterator[Variation]:
        """Quantised data fills its type. The greatest values have one sign, and come with small scales."""
        parts = {x: narrow.parts(x.dtype) for x in self._floats if x.dtype in NARROW_FLOATS}
        for label in dict.fromkeys(label for each in parts.values() for label in each):
            each = {
                x: partial(narrow.drawn_from, own[label], "greatest" not in label, self._random)
                for x, own in parts.items()
                if label in own
            }
            label = f"{label} of the narrow inputs"
            if "greatest" in label:
                each |= {x: partial(np.multiply, 2.0**-13) for x in self._floats if x not in parts}
                label += ", and the others times 2^-13"
            yield Variation(label, each, fine=True)

    def for_integers(self) -> Iterator[Variation]:
        whole = [x for x in self._slots if x.dtype.kind in "iu" and not x.domain.mask]
        if bounded := [x for x in whole if np.isfinite(x.domain.typical).all()]:
            each = {
                x: partial(edits.at_the_edges, *whole_limits(x, x.domain.typical), self._random)
                for x in bounded
            }
            yield Variation("integers at their limits, and beside powers of two", each)
        if marked := [x for x in whole if x.domain.sentinels]:
            each = {x: partial(edits.with_some, sorted(x.domain.sentinels), self._random) for x in marked}
            yield Variation("integers that the program tests for", each)

    def by_need(self) -> dict[Need, Iterator[Variation]]:
        """The others, each kind with its likeliest first."""
        return {
            "one-sided": self._one_sided(),
            "small": itertools.chain(self._sizes([-9, -13], [-4], [-9, -14]), self._zeros()),
            "large": self._sizes([7], [1, 3, 2], [3, 8]),
            "offsets": self._offsets(),
            "ends": self._ends(),
            "single terms": self._single_terms(),
            "huge": self._sizes([11, 17, -27], [], [14]),
            "long sums": self._long_sums(),
            "NaN": (
                self._one(x, "one NaN in {}", partial(edits.with_nan, self._random))
                for x in self._floats[::-1]
            ),
            "integers": self._integers(),
        }

    def stressing(self, value: Value) -> Iterator[Variation]:
        """Those in which one input counts for most."""
        for slot in (slot for slot in self._slots if slot.value is value):
            if slot.domain.mask:
                yield from self._masks()
            elif slot.dtype in FORMATS:
                yield from (self._one(slot, f"{{}} times 2^{n}", times(2.0**n), True) for n in (2, 5, 9))

    @staticmethod
    def _one(slot: Slot, label: str, edit: Edit, fine: bool = False) -> Variation:
        return Variation(label.format(repr(slot.value.name)), {slot: edit}, fine)

    def _masks(self) -> Iterator[Variation]:
        """A bool may be true where it keeps or where it masks, so it is tried both ways."""
        masks = [slot for slot in self._slots if slot.domain.mask]
        for inverted in [False] * bool(masks) + [True] * any(slot.dtype.kind == "b" for slot in masks):
            for kind in edits.MASKS:
                each = {
                    x: partial(edits.as_mask, kind, inverted, not x.is_switch, self._random) for x in masks
                }
                yield Variation(f"{'an inverted' if inverted else 'a'} mask with {kind}", each)

    def _sizes(self, of_data: list[int], of_all: list[int], of_each: list[int]) -> Iterator[Variation]:
        """Scaled by powers of two with these exponents."""
        groups = [("all but the weights", self._data, of_data), ("all inputs", self._floats, of_all)]
        for what, slots, exponents in groups * (len(self._floats) > 1):
            yield from (Variation(f"{what} times 2^{n}", _each(slots, times(2.0**n))) for n in exponents)
        for n in of_each if len(self._floats) > 1 else sorted({*of_data, *of_all, *of_each}, key=abs):
            yield from (self._one(slot, f"{{}} times 2^{n}", times(2.0**n)) for slot in self._floats)

    def _zeros(self) -> Iterator[Variation]:
        """As in a first step, where only an epsilon keeps a quotient finite."""
        for slot in self._floats[::-1] * (len(self._floats) > 1):
            label = f"{slot.value.name!r} all zeros, and the others times 2^-16"
            yield Variation(label, _each(self._floats, times(2.0**-16)) | {slot: np.zeros_like})

    def _offsets(self) -> Iterator[Variation]:
        others = [slot for slot in self._data if slot not in self._rows]
        weights = [slot for slot in self._floats if slot not in self._data]
        for slots, offsets in [
            (self._rows, (300, 2**11, -8)),
            (others, (-8, 8)),
            (self._rows, (2**14, 8, -(2**17))),
            (others, (300,)),
            (weights, (8, -8)),
        ]:
            for n, slot in itertools.product(offsets, slots):
                if n > 0 or slot.domain.typical[0] < 0:
                    yield self._one(slot, f"{{}} moved by {n}", plus(n))

    def _one_sided(self) -> Iterator[Variation]:
        """With two factors moved, all their products have one sign, and so their sums are far from zero."""
        sizes = (1.5, 200, 12, 4, 35)
        for slot in self._matrices[: 3 if len(self._matrices) > 1 else 0]:
            for n in sizes:
                label = f"{slot.value.name!r} moved by -{n}, and the others by {n}"
                yield Variation(label, _each(self._matrices, plus(n)) | {slot: plus(-n)})
        for n in 2 * sizes * bool(self._rows):
            near = partial(edits.near_one_vector, n, self._random)
            yield Variation(f"rows that share a vector of size {n}", _each(self._rows, near))
        for n in sizes * bool(self._matrices):
            yield Variation(f"all inputs moved by {n}", _each(self._matrices, plus(n)))

    def _ends(self) -> Iterator[Variation]:
        """Padding would hide the last element, so masks are lifted. Ones in a bool may also mask all."""
        lengths = sorted({n for slot in self._floats for n in slot.shape if n > 2}, reverse=True)
        masks = [slot for slot in self._slots if slot.is_switch]
        full: dict[Slot, Edit] = {
            x: partial(np.full_like, fill_value=whole_limits(x, x.domain.typical)[1])
            for x in self._slots
            if x.domain.length
        }
        for unmasked in [_each(masks, np.ones_like) | full] + [{}] * any(
            slot.dtype.kind == "b" for slot in masks
        ):
            for which, at, factor in [("large last", -1, 8), ("huge last", -1, 100), ("large first", 0, 8)]:
                for length in lengths:
                    slots = [slot for slot in self._floats if length in slot.shape]
                    scaled = _each(slots, partial(edits.with_an_end_scaled, length, at, factor))
                    yield Variation(f"a {which} element along each axis of {length}", scaled | unmasked)

    def _lanes(self) -> Iterator[tuple[Slot, int, str]]:
        """The axes that a sum may run along, from the last input to the first."""
        for slot in reversed(self._matrices):
            yield from ((slot, at, f"axis {at} of {slot.value.name!r}") for at in _inner_axes(slot))

    def _single_terms(self) -> Iterator[Variation]:
        for slot, axis, where in self._lanes():
            thinned = _each(self._floats, times(2)) | {slot: partial(edits.thinned, axis, self._random)}
            yield Variation(f"one element of each lane along {where}", thinned, fine=True)
            yield Variation(f"the ends of {where}", {slot: partial(edits.only_ends, axis)})

    def _long_sums(self) -> Iterator[Variation]:
        """Terms that a narrow accumulator loses: beside a large one, or between two that cancel."""
        for slot, axis, where in self._lanes():
            length = slot.shape[axis]
            swamped = partial(edits.swamped, axis, FORMATS[slot.dtype].unit)
            others = [x for x in self._floats if length in x.shape]
            even = [*others, *self._rows] if slot not in self._rows else others
            yield Variation(
                f"one large term along {where}", _each(even, edits.evened) | {slot: swamped}, True
            )
            paired = _each(others, partial(edits.with_equal_ends, length))
            yield Variation(
                f"ends that cancel along {where}", paired | {slot: partial(edits.cancelling, axis)}
            )

    def _integers(self) -> Iterator[Variation]:
        for slot in (slot for slot in self._slots if slot.dtype.kind in "iu" and not slot.domain.mask):
            for edge in (2**15, 2**7, 2**11, 2**17):
                if edge < min(np.iinfo(slot.dtype).max // 2, slot.domain.limits[1]):
                    yield self._one(slot, f"{{}} counting from {edge - 3}", partial(edits.counted, edge - 3))
