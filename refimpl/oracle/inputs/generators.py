"""The families of drawn values: ordinary ones, edge values, and probes that shrink a bound to nothing."""

import functools
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias

import numpy as np
from numpy.random import Generator

from refimpl.errors import Error
from refimpl.exact.rounding import FORMATS, round_to, wide
from refimpl.graph import Array, DType, Node, Program, Shape, Value
from refimpl.graph.dtypes import HALVES, NARROW, NARROW_FLOATS, NARROW_INTEGERS
from refimpl.graph.formats import integer_range, width
from refimpl.ops.evaluation import record_of
from refimpl.ops.models import Composite, Pointwise, Ranking, Selection, Summation
from refimpl.ops.records import Range, extreme
from refimpl.oracle.bounds.relaxations import sum_size
from refimpl.oracle.inputs import narrow
from refimpl.oracle.inputs.domains import ANYWHERE, Domain
from refimpl.oracle.inputs.edges import edge_values


@dataclass(frozen=True, eq=False)
class Slot:
    """An input that is to be drawn."""

    value: Value
    domain: Domain
    position: int
    random: Generator
    gentle: bool  # no integer 0 and no least integer, on which another backend's division may trap

    @property
    def shape(self) -> Shape:
        return self.value.shape

    @property
    def dtype(self) -> DType:
        return self.value.dtype

    @property
    def is_switch(self) -> bool:
        """Whether it is a mask of ones and zeros, and not one that is added."""
        return self.domain.mask and (self.dtype not in FORMATS or self.domain.binary)

    def signs(self) -> Array:
        """-1 and 1 at random, or only 1 where negative numbers are of no use."""
        if self.dtype.kind == "u" or self.domain.typical[0] >= 0:
            return np.ones(self.shape, np.int64)
        return np.asarray(2 * self.random.integers(0, 2, self.shape) - 1)

    def pick(self, choices: Array) -> Array:
        """Each of the choices, as often as any other."""
        turns = self.random.permutation(max(self.value.size, len(choices)))[: self.value.size]
        return np.asarray(choices[turns % len(choices)]).reshape(self.shape)


Family: TypeAlias = Callable[[Slot], Any]
Kind: TypeAlias = Literal["given", "ordinary", "probe", "edge"]


# The families that need many elements to cover their ground, and how many.
COVERING = {"a sweep near 1", "a sweep of the whole range", "edge values", "pairs of edge values"}
COVERAGE = 64


def ordinary(slot: Slot) -> Any:
    (low, high), random = slot.domain.typical, slot.random
    if slot.value.distribution:
        return slot.value.distribution.sample(random, slot.shape, slot.dtype)
    if slot.dtype in FORMATS:
        if math.isfinite(low) and math.isfinite(high):
            return random.uniform(low, high, slot.shape)
        x = random.standard_normal(slot.shape)
        x = x * FORMATS[slot.dtype].greatest / 2.5 if width(slot.dtype) < 8 else x  # so every value is met
        return low + np.abs(x) if math.isfinite(low) else high - np.abs(x) if math.isfinite(high) else x
    if math.isfinite(low) and math.isfinite(high):
        return (_distinct if slot.domain.places else between)(slot, (low, high))
    return _integers(100, slot)


def _distinct(slot: Slot, limits: Range) -> Array:
    """Integers with no repeat, or if they are too many for that, with none along any one axis that is not."""
    low, high = whole_limits(slot, limits)
    count = high - low + 1
    if slot.value.size <= count:
        return np.asarray(low + slot.random.choice(count, slot.shape, replace=False))
    steps = np.ix_(*(slot.random.permutation(max(size, count))[:size] for size in slot.shape))
    return np.asarray(low + slot.random.permutation(count)[sum(steps) % count])


def _integers(most: int, slot: Slot) -> Any:
    if slot.dtype.kind == "b":
        return slot.random.random(slot.shape) < 0.5
    return slot.signs() * slot.random.integers(1, most + 1, slot.shape)


def _large_integers(terms: int, factors: int, slot: Slot) -> Any:
    """As large as they can be with every order of summation exact, so that a narrow accumulator is not."""
    if slot.dtype.itemsize < 4 or slot.dtype not in FORMATS:
        return _integers(15, slot)
    return _integers(max(1, int((2 ** FORMATS[slot.dtype].precision / (terms + 1)) ** (1 / factors))), slot)


def _unwrapped(dtype: DType, terms: int, factors: int, slot: Slot) -> Any:
    """As large as they can be with no sum of an integer dtype wrapping, so that floats cannot hold them."""
    most = int(0.99 * (np.iinfo(dtype).max / (terms + 1)) ** (1 / factors))
    held = int(extreme(slot.dtype, greatest=True)) if slot.dtype.kind in "iu" else 100
    return _integers(max(1, min(most, held, 2**62)), slot)


def _small_variances(epsilon: float, slot: Slot) -> Any:
    return ordinary(slot) * (abs(epsilon) if slot.domain.typical[0] == 0 else 1)


def _tiny_integers(slot: Slot) -> Any:
    scale = 2.0 ** max(-40, FORMATS[slot.dtype].emin // 2) if slot.dtype in FORMATS else 1
    return _integers(3, slot) * scale


def _sparse(position: int, terms: int, factors: int, slot: Slot) -> Any:
    """Each sum has one non-zero term or so, which shows to the last bit: a value, or a factor times 1."""
    if slot.position != position:
        return ordinary(slot)
    live = slot.random.random(slot.shape) * terms < 1.5
    return live if factors > 1 else np.where(live, ordinary(slot), 0)


def _sweep(whole: bool, slot: Slot) -> Any:
    """Magnitudes spread evenly over the exponents: all of them, or those near 1."""
    if slot.dtype.kind == "b":
        return ordinary(slot)
    if slot.dtype not in FORMATS:
        patterns = np.frombuffer(slot.random.bytes(slot.value.size * slot.dtype.itemsize), slot.dtype)
        shifts = slot.random.integers(0, 1 if whole else width(slot.dtype), slot.shape).astype(slot.dtype)
        return patterns.reshape(slot.shape) >> shifts
    to = FORMATS[slot.dtype]
    low, high = (to.emin - to.precision, to.emax + 1) if whole else (-10, 7)
    strata = slot.random.permutation(slot.value.size).reshape(slot.shape) + slot.random.random(slot.shape)
    return slot.signs() * np.exp2(low + (high - low) * strata / max(slot.value.size, 1))


def _edges(slot: Slot) -> Any:
    return slot.pick(edge_values(slot.dtype))


def _pairs(slot: Slot) -> Any:
    """With two inputs of 64 elements, every pair of the chief edge values."""
    return edge_values(slot.dtype)[
        np.arange(slot.value.size).reshape(slot.shape) // 8 ** (slot.position % 2) % 8
    ]


def _thresholds(node: Node) -> list[float]:
    """The constants at which a discontinuous op may jump."""
    scalars = [each.data.item() for each in node.inputs if each.data is not None and each.size == 1]
    return [float(each) for each in scalars] + [x for x in node.attrs.values() if isinstance(x, float)]


def _beside(points: Array, slot: Slot) -> Array:
    """The points, and the numbers next to them."""
    at = fitted(slot, points)
    if slot.dtype not in FORMATS:
        return slot.pick(np.concatenate([at, at + (at > 0), at ^ at.dtype.type(1)]))
    sides = [np.nextafter(at, extreme(slot.dtype, greatest=side)) for side in (False, True)]
    return slot.pick(np.concatenate([at, *sides]))


def _ties(to: DType, slot: Slot) -> Any:
    """Halfway between numbers of a narrower type, beside that, and a NaN that rounding carries out of."""
    if slot.dtype not in FORMATS:
        return ordinary(slot)
    halfway = 1 + FORMATS[to].unit * np.array([1, 3])
    x = np.array(_beside(np.concatenate([halfway, -halfway]), slot))
    x.flat[:1] = halfway[0]
    x.view(f"i{x.itemsize}").flat[1:2] = 2 ** (width(x.dtype) - 1) - 1
    return x


def _quantised(sizes: Array, operand: Value, slot: Slot) -> Any:
    """Points of a narrow type's range, and the numbers next to them. Smaller inputs are scales, and are 1."""
    if slot.dtype not in FORMATS or slot.value.size < operand.size:
        return np.ones(slot.shape) if slot.dtype in FORMATS else ordinary(slot)
    return _beside(np.concatenate([sizes, -sizes]), slot)


def _scattered(slot: Slot) -> Any:
    """Ordinary values with a few edge values, so that not every sum or maximum is NaN."""
    rare = slot.random.random(slot.shape) * math.sqrt(slot.value.size) < 0.5
    return np.where(rare, slot.pick(edge_values(slot.dtype)[:5]), fitted(slot, ordinary(slot)))


def _lone(edge: float, slot: Slot) -> Any:
    """One edge value in the first input. In a long sum, scattered ones meet and hide each other."""
    x = np.array(ordinary(slot))
    if slot.position == 0 and slot.dtype in FORMATS and x.size:
        x.flat[slot.random.integers(x.size)] = edge
    return x


_SPOILED: dict[str, Family] = {
    "scattered edge values": _scattered,
    "one NaN": functools.partial(_lone, math.nan),
    "one infinity": functools.partial(_lone, -math.inf),
}


def _ramp(rising: bool, slot: Slot) -> Any:
    """Values in order along every axis, so that the extremes lie at the ends."""
    x = np.sort(fitted(slot, ordinary(slot)), axis=None)
    if slot.domain.typical == ANYWHERE:
        x[:1], x[-1:] = fitted(slot, [0 if slot.dtype.kind in "bu" else -120, 120])
    return (x if rising else x[::-1]).reshape(slot.shape)


def _neighbours(slot: Slot) -> Any:
    """Values that differ only in their last bits, and would tie in any narrower type."""
    if slot.dtype.kind == "b":
        return ordinary(slot)
    steps = slot.random.integers(0, 100, slot.shape)
    if slot.dtype in FORMATS:
        return 1 + 2 * FORMATS[slot.dtype].unit * steps
    return extreme(slot.dtype, greatest=True) - steps.astype(slot.dtype)


def _zeros(slot: Slot) -> Any:
    return slot.pick(np.array([0.0, -0.0] if slot.dtype in FORMATS else [0, 1]))


def _extreme(greatest: bool, slot: Slot) -> Any:
    return np.full(slot.shape, extreme(slot.dtype, greatest=greatest))


def _probe(target: Value, values: Array, slot: Slot) -> Any:
    alike = slot.dtype in FORMATS and slot.value.size == values.size
    return values.reshape(slot.shape) if alike and (slot.value is target or target.node) else ordinary(slot)


def _aimed(node: Node) -> dict[str, Family]:
    """The edge values that depend on a node's own constants and types."""
    model, source, dtype = record_of(node.op).model, node.inputs[0].dtype, node.outputs[0].dtype
    if (
        dtype.kind in "iu"
        and dtype.itemsize >= 4
        and (isinstance(model, Summation) or node.op == "cumulative_sum")
    ):
        size = sum_size(node) if isinstance(model, Summation) else (node.inputs[0].size, 1)
        return {"integers that just do not wrap": functools.partial(_unwrapped, dtype, *size)}
    if node.op == "batch_norm":
        return {"variance near epsilon": functools.partial(_small_variances, node.attrs["epsilon"])}
    if node.op == "astype" and dtype in NARROW_FLOATS:
        aims = {f"ties in {dtype.name}": narrow.ties(dtype), f"the ends of {dtype.name}": narrow.ends(dtype)}
        return {label: functools.partial(_quantised, sizes, node.inputs[0]) for label, sizes in aims.items()}
    if node.op == "astype" and source in FORMATS and dtype in FORMATS and dtype.itemsize < source.itemsize:
        return {f"ties in {dtype.name}": functools.partial(_ties, dtype)}
    if isinstance(model, Pointwise) and not model.continuous and (points := _thresholds(node)):
        return {"the thresholds": functools.partial(_beside, np.array([*points, *np.negative(points)]))}
    return {}


def families(
    program: Program, slots: list[Slot], random: Generator
) -> Iterator[tuple[str, tuple[Family, Kind]]]:
    """The families that suit a program's ops, each with its label."""
    yield "ordinary values", (ordinary, "ordinary")
    probes: dict[str, Family] = {
        "small integers": functools.partial(_integers, 3),
    }
    edges: dict[str, Family] = {}
    for node in program.nodes:
        edges |= _aimed(node)
        match model := record_of(node.op).model:
            case Summation() if node.outputs[0].dtype in FORMATS:
                terms, factors = sum_size(node)
                probes["large integers"] = functools.partial(_large_integers, terms, factors)
                probes["tiny multiples of a power of two"] = _tiny_integers
                for slot in slots[:2]:
                    sparse = functools.partial(_sparse, slot.position, terms, factors)
                    probes[f"sparse {slot.value.name!r}"] = sparse
                edges |= _SPOILED
            case Composite():
                first = node.inputs[0]
                made = model.probes(random, first.shape, **node.attrs) if model.probes and first.size else {}
                probes |= {label: functools.partial(_probe, first, x) for label, x in made.items()}
                edges |= _SPOILED
            case Pointwise():
                probes["a sweep near 1"] = functools.partial(_sweep, False)
                edges |= {"pairs of edge values": _pairs, "edge values": _edges}
                edges["a sweep of the whole range"] = functools.partial(_sweep, True)
            case Selection(reach=None) | Summation():
                edges |= {
                    "edge values": _edges,
                    "a sweep of the whole range": functools.partial(_sweep, True),
                }
            case Selection() | Ranking():
                edges["neighbouring values"] = _neighbours
                probes["rising values"] = functools.partial(_ramp, True)
                probes["falling values"] = functools.partial(_ramp, False)
                edges |= {"edge values": _edges, "scattered edge values": _scattered, "tied zeros": _zeros}
                edges["only the least value"] = functools.partial(_extreme, False)
                edges["only the greatest value"] = functools.partial(_extreme, True)
    yield from ((label, (family, "probe")) for label, family in probes.items())
    yield from ((label, (family, "edge")) for label, family in edges.items())


def between(slot: Slot, limits: Range) -> Array:
    """Uniform values within limits, which for integers are both included."""
    low, high = limits
    if slot.dtype in FORMATS:
        to = FORMATS[slot.dtype]
        low, high = max(low, -to.greatest if to.signed else to.least), min(high, to.greatest)
        share = slot.random.random(slot.shape)
        x = round_to(wide(low * (1 - share) + high * share), slot.dtype, slot.dtype in NARROW)
        x = np.where(wide(x) < low, np.nextafter(x, extreme(slot.dtype, greatest=True)), x)
        return np.where(wide(x) > high, np.nextafter(x, extreme(slot.dtype, greatest=False)), x)
    held = np.dtype(np.int8) if slot.dtype in NARROW else slot.dtype
    drawn = slot.random.integers(*whole_limits(slot, limits), slot.shape, held, endpoint=True)
    return np.asarray(drawn).astype(slot.dtype, copy=False)


def whole_limits(slot: Slot, limits: Range) -> tuple[int, int]:
    """The least and the greatest integer of an input's dtype within limits."""
    low = max(limits[0], int(extreme(slot.dtype, greatest=False)))
    high = min(limits[1], int(extreme(slot.dtype, greatest=True)))
    if low > high or math.ceil(low) > math.floor(high):
        raise Error(f"no {slot.dtype.name} from {limits[0]} to {limits[1]} is valid for {slot.value.name!r}.")
    return math.ceil(low), math.floor(high)


def fitted(slot: Slot, values: Any) -> Array:
    array = np.asarray(values)
    if array.dtype == slot.dtype:  # a NaN keeps its payload
        return array
    if slot.dtype in NARROW_FLOATS:
        return narrow.nearest(wide(array), slot.dtype)
    if slot.dtype in NARROW_INTEGERS:
        return np.asarray(np.clip(wide(array), *integer_range(slot.dtype))).astype(np.int8).astype(slot.dtype)
    if slot.dtype in HALVES:  # drawn values may as well be rounded twice, which is quicker
        return array.astype(np.float32).astype(slot.dtype)
    return round_to(wide(array), slot.dtype) if slot.dtype in FORMATS else array.astype(slot.dtype)
