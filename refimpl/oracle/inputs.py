"""Drawn inputs: ordinary values, edge values, and probes that shrink a bound to nothing. All are valid."""

import functools
import math
import numbers
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any, Literal, TypeAlias

import numpy as np
from numpy.random import Generator

from refimpl.errors import Error
from refimpl.exact.rounding import FORMATS, round_to, wide
from refimpl.graph import Array, DType, Program, Shape, Value
from refimpl.graph.dtypes import HALVES
from refimpl.graph.shapes import as_int
from refimpl.ops.evaluation import record_of
from refimpl.ops.models import Composite, Pointwise, Ranking, Selection, Summation
from refimpl.ops.records import Range, extreme
from refimpl.oracle.expectations import is_deep
from refimpl.oracle.licences import sum_size
from refimpl.oracle.roles import ANYWHERE, Role, roles


@dataclass(frozen=True)
class Slot:
    """An input that is to be drawn."""

    value: Value
    role: Role
    position: int
    random: Generator
    gentle: bool  # no integer 0 and no least integer, on which another backend's division may trap

    @property
    def shape(self) -> Shape:
        return self.value.shape

    @property
    def dtype(self) -> DType:
        return self.value.dtype

    def signs(self) -> Array:
        """-1 and 1 at random, or only 1 where negative numbers are of no use."""
        if self.dtype.kind == "u" or self.role.domain[0] >= 0:
            return np.ones(self.shape, np.int64)
        return np.asarray(2 * self.random.integers(0, 2, self.shape) - 1)

    def pick(self, choices: Array) -> Array:
        """Each of the choices, as often as any other."""
        turns = self.random.permutation(max(self.value.size, len(choices)))[: self.value.size]
        return np.asarray(choices[turns % len(choices)]).reshape(self.shape)


Family: TypeAlias = Callable[[Slot], Any]
Kind: TypeAlias = Literal["given", "ordinary", "probe", "edge"]


@dataclass(frozen=True)
class Trial:
    """One set of inputs. If it is of edge values, passing it shows little, but failing it counts."""

    label: str
    inputs: dict[str, Array]
    kind: Kind


def _ordinary(slot: Slot) -> Any:
    (low, high), random = slot.role.domain, slot.random
    if slot.dtype in FORMATS:
        if math.isfinite(low) and math.isfinite(high):
            return random.uniform(low, high, slot.shape)
        x = random.standard_normal(slot.shape)
        return low + np.abs(x) if math.isfinite(low) else high - np.abs(x) if math.isfinite(high) else x
    if math.isfinite(low) and math.isfinite(high):
        return _between(slot, (low, high))
    return _integers(100, slot)


def _integers(most: int, slot: Slot) -> Any:
    if slot.dtype.kind == "b":
        return slot.random.random(slot.shape) < 0.5
    return slot.signs() * slot.random.integers(1, most + 1, slot.shape)


def _large_integers(terms: int, factors: int, slot: Slot) -> Any:
    """As large as they can be with every order of summation exact, so that a narrow accumulator is not."""
    if slot.dtype in HALVES or slot.dtype not in FORMATS:
        return _integers(15, slot)
    return _integers(max(1, int((2 ** FORMATS[slot.dtype].precision / (terms + 1)) ** (1 / factors))), slot)


def _tiny_integers(slot: Slot) -> Any:
    scale = 2.0 ** max(-40, FORMATS[slot.dtype].emin // 2) if slot.dtype in FORMATS else 1
    return _integers(3, slot) * scale


def _sparse(position: int, terms: int, slot: Slot) -> Any:
    """One input has a 1 or so in each sum, which brings out single values of the others, to the last bit."""
    return slot.random.random(slot.shape) * terms < 1.5 if slot.position == position else _ordinary(slot)


def _sweep(whole: bool, slot: Slot) -> Any:
    """Magnitudes spread evenly over the exponents: all of them, or those near 1."""
    if slot.dtype.kind == "b":
        return _ordinary(slot)
    if slot.dtype not in FORMATS:
        width = 8 * slot.dtype.itemsize
        patterns = np.frombuffer(slot.random.bytes(slot.value.size * slot.dtype.itemsize), slot.dtype)
        shifts = slot.random.integers(0, 1 if whole else width, slot.shape).astype(slot.dtype)
        return patterns.reshape(slot.shape) >> shifts
    to = FORMATS[slot.dtype]
    low, high = (to.emin - to.precision, to.emax + 1) if whole else (-10, 7)
    return slot.signs() * np.exp2(slot.random.uniform(low, high, slot.shape))


@functools.cache
def edge_values(dtype: DType) -> Array:
    """The values at which kernels go wrong. The first eight are the chief ones."""
    if dtype in FORMATS:
        to = FORMATS[dtype]
        sizes = [
            to.least,
            to.tiny,
            to.greatest,
            0.5,
            0.5 - to.unit / 2,
            1.5,
            2,
            2.5,
            3,
            1 - to.unit,
            1 + 2 * to.unit,
        ]
        sizes += [0.5 / to.unit + 1, 88.5, 104, 128, 256, 65520, 2.0**31, 2.0**32, 2.0**63, 2.0**64]
        chief = [np.nan, np.inf, -np.inf, 0.0, -0.0, 1, -1, to.greatest]
        return round_to(wide(chief + sizes + [-size for size in sizes]), dtype)
    if dtype.kind == "b":
        return np.array([False, True] * 4)
    limits = np.iinfo(dtype)
    chief = [
        limits.min,
        limits.max,
        0,
        1,
        2,
        limits.bits - 1,
        limits.bits,
        -1 if limits.min else limits.max - 1,
    ]
    # Just past a tie in each float format, where rounding twice goes wrong.
    sizes = [
        3,
        7,
        2**24 + 1,
        2**53 + 1,
        2**30 + 2**22 + 1,
        2**60 + 2**36 + 1,
        limits.max - 1,
        limits.max // 2 + 1,
    ]
    others = [each for size in sizes for each in (size, -size) if limits.min <= each <= limits.max]
    return np.array(chief + others, dtype)


def _edges(slot: Slot) -> Any:
    return slot.pick(edge_values(slot.dtype))


def _pairs(slot: Slot) -> Any:
    """With two inputs of 64 elements, every pair of the chief edge values."""
    return edge_values(slot.dtype)[
        np.arange(slot.value.size).reshape(slot.shape) // 8 ** (slot.position % 2) % 8
    ]


def _scattered(slot: Slot) -> Any:
    """Ordinary values with a few edge values, so that not every sum or maximum is NaN."""
    rare = slot.random.random(slot.shape) * math.sqrt(slot.value.size) < 0.5
    return np.where(rare, slot.pick(edge_values(slot.dtype)[:5]), _fitted(slot, _ordinary(slot)))


def _ramp(rising: bool, slot: Slot) -> Any:
    """Values in order along every axis, so that the extremes lie at the ends."""
    x = np.sort(_fitted(slot, _ordinary(slot)), axis=None)
    if slot.role.domain == ANYWHERE:
        x[:1], x[-1:] = 0 if slot.dtype.kind in "bu" else -120, 120
    return (x if rising else x[::-1]).reshape(slot.shape)


def _zeros(slot: Slot) -> Any:
    return slot.pick(np.array([0.0, -0.0] if slot.dtype in FORMATS else [0, 1]))


def _extreme(greatest: bool, slot: Slot) -> Any:
    return np.full(slot.shape, extreme(slot.dtype, greatest=greatest))


def _probe(target: Value, values: Array, slot: Slot) -> Any:
    alike = slot.dtype in FORMATS and slot.value.size == values.size
    return values.reshape(slot.shape) if alike and (slot.value is target or target.node) else _ordinary(slot)


def _families(program: Program, slots: list[Slot], random: Generator) -> dict[str, tuple[Family, Kind]]:
    """The families that suit a program's ops, by label."""
    found: dict[str, tuple[Family, Kind]] = {"ordinary values": (_ordinary, "ordinary")}
    if is_deep(program):
        return found | {"more ordinary values": (_ordinary, "ordinary")}
    probes: dict[str, Family] = {
        "small integers": functools.partial(_integers, 3),
    }
    edges: dict[str, Family] = {}
    for node in program.nodes:
        match model := record_of(node.op).model:
            case Summation() if node.outputs[0].dtype in FORMATS:
                terms, factors = sum_size(node, model)
                probes["large integers"] = functools.partial(_large_integers, terms, factors)
                probes["tiny multiples of a power of two"] = _tiny_integers
                for slot in slots[:2]:
                    probes[f"sparse {slot.value.name!r}"] = functools.partial(_sparse, slot.position, terms)
                edges["scattered edge values"] = _scattered
            case Composite():
                first = node.inputs[0]
                made = model.probes(random, first.shape, **node.attrs) if model.probes and first.size else {}
                probes |= {label: functools.partial(_probe, first, x) for label, x in made.items()}
                edges["scattered edge values"] = _scattered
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
                probes["rising values"] = functools.partial(_ramp, True)
                probes["falling values"] = functools.partial(_ramp, False)
                edges |= {"edge values": _edges, "scattered edge values": _scattered, "tied zeros": _zeros}
                edges["only the least value"] = functools.partial(_extreme, False)
                edges["only the greatest value"] = functools.partial(_extreme, True)
    found |= {label: (family, "probe") for label, family in probes.items()}
    return found | {label: (family, "edge") for label, family in edges.items()}


def _between(slot: Slot, limits: Range) -> Array:
    """Uniform values within limits, which for integers are both included."""
    low, high = limits
    if slot.dtype in FORMATS:
        to = FORMATS[slot.dtype]
        low, high = max(low, -to.greatest), min(high, to.greatest)
        share = slot.random.random(slot.shape)
        x = round_to(wide(low * (1 - share) + high * share), slot.dtype)
        x = np.where(wide(x) < low, np.nextafter(x, slot.dtype.type(np.inf)), x)
        return np.where(wide(x) > high, np.nextafter(x, slot.dtype.type(-np.inf)), x)
    return np.asarray(slot.random.integers(*_whole(slot, limits), slot.shape, slot.dtype, endpoint=True))


def _whole(slot: Slot, limits: Range) -> tuple[int, int]:
    """The least and the greatest integer of an input's dtype within limits."""
    low = max(limits[0], int(extreme(slot.dtype, greatest=False)))
    high = min(limits[1], int(extreme(slot.dtype, greatest=True)))
    if low > high or math.ceil(low) > math.floor(high):
        raise Error(f"no {slot.dtype.name} from {limits[0]} to {limits[1]} is valid for {slot.value.name!r}.")
    return math.ceil(low), math.floor(high)


def _fitted(slot: Slot, values: Any) -> Array:
    array = np.asarray(values)
    return round_to(wide(array), slot.dtype) if slot.dtype in FORMATS else array.astype(slot.dtype)


def _drawn(slot: Slot, family: Family) -> Array:
    """A family's values for one input, kept within its limits."""
    low, high = slot.role.limits
    if slot.role.mask and low <= 0 < high:  # ones, and then some padding
        length = slot.shape[-1] if slot.shape else 1
        kept = slot.random.integers((length + 1) // 2, length + 1, (*slot.shape[:-1], 1))
        return (np.arange(length) < kept).astype(slot.dtype).reshape(slot.shape)
    array = _fitted(slot, family(slot))
    if slot.gentle and slot.dtype.kind in "iu":
        array = array + ((array == 0) | (array == extreme(slot.dtype, greatest=False)))
    if slot.role.limits != ANYWHERE and array.size:
        exact, valid = wide(array) if slot.dtype in FORMATS else array, _between(slot, slot.role.limits)
        if slot.dtype not in FORMATS:  # the two ends themselves are the likeliest to be mishandled
            ends = np.array(_whole(slot, slot.role.limits), slot.dtype)
            valid = np.where(slot.random.random(slot.shape) < 0.25, slot.pick(ends), valid)
        array = np.where((exact >= low) & (exact <= high), array, valid)
    return np.asarray(array)


def _checked_range(name: str, given: Any) -> Range:
    pair = tuple(given) if isinstance(given, tuple | list) else ()
    if len(pair) != 2 or not all(isinstance(end, numbers.Real) for end in pair) or not pair[0] <= pair[1]:
        raise Error(f"the range of {name!r} must be a pair (low, high) with low <= high, not {given!r}.")
    return pair[0], pair[1]


def trials(
    program: Program,
    inputs: Mapping[str, Any] | None = None,
    ranges: Mapping[str, Range] | None = None,
    seed: int = 0,
    gentle: bool = False,
) -> Iterator[Trial]:
    """The input sets for a check, ordinary values first. Given and pinned inputs are the same in all."""
    by_name = {value.name: value for value in program.inputs}
    for what, mapping in [("inputs", inputs), ("ranges", ranges)]:
        if mapping is not None and not isinstance(mapping, Mapping):
            raise Error(f"{what} must be a mapping from input names, not a {type(mapping).__name__}.")
        for name in mapping or ():
            if name not in by_name:
                legal = ", ".join(map(repr, by_name)) or "no inputs"
                raise Error(f"{what} names {name!r}, but program {program.name!r} takes {legal}.")
    given = {
        name: program.accept_one(by_name[name], x) for name, x in {**program.pinned, **(inputs or {})}.items()
    }
    random = np.random.default_rng(as_int(seed, "the seed", least=0))
    traps = any(record_of(node.op).traps and node.outputs[0].dtype not in FORMATS for node in program.nodes)
    slots: list[Slot] = []
    for value, role in roles(program).items():
        if ranges and value.name in ranges:
            limits = _checked_range(value.name, ranges[value.name])
            role = replace(Role(limits, limits) & role, mask=False)
        if value.name not in given:
            slots.append(Slot(value, role, len(slots), random, gentle and traps))
    if not slots:
        yield Trial("as given", {name: given[name] for name in by_name}, "given")
        return
    for label, (family, kind) in _families(program, slots, random).items():
        with np.errstate(all="ignore"):
            arrays = given | {slot.value.name: _drawn(slot, family) for slot in slots}
        yield Trial(label, {name: arrays[name] for name in by_name}, kind)


def draw(
    program: Program,
    inputs: Mapping[str, Any] | None = None,
    ranges: Mapping[str, Range] | None = None,
    seed: int = 0,
) -> dict[str, Array]:
    """One ordinary, valid array for each input, in order. Those in `inputs` are kept."""
    return next(trials(program, inputs, ranges, seed)).inputs
