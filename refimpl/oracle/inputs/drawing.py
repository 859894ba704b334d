"""The sets of inputs for a check: those given, and valid values of each family for the others."""

import functools
import itertools
import math
import numbers
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from refimpl.errors import Error
from refimpl.exact.rounding import FORMATS, as_bytes, wide
from refimpl.float_mode import standard_mode
from refimpl.graph import Array, Program, Shape, Value
from refimpl.graph.arguments import checked_input
from refimpl.graph.budget import byte_size, require
from refimpl.graph.custom import expanded
from refimpl.graph.dtypes import FLOATS, NARROW_INTEGERS
from refimpl.graph.formats import integer_range
from refimpl.graph.outline import outline
from refimpl.graph.shapes import as_int
from refimpl.graph.size_checks import unchecked
from refimpl.onnx.folding import Draw
from refimpl.ops.evaluation import record_of
from refimpl.ops.faults import Need
from refimpl.ops.models import Pointwise, Ranking
from refimpl.ops.records import Range, extreme
from refimpl.oracle.idioms import recognised
from refimpl.oracle.inputs import narrow
from refimpl.oracle.inputs.domains import ANYWHERE, Domain, domains_through_bodies
from refimpl.oracle.inputs.generators import (
    COVERAGE,
    COVERING,
    Family,
    Kind,
    Slot,
    between,
    families,
    fitted,
    ordinary,
    whole_limits,
)
from refimpl.oracle.inputs.scaling import gains, recurrent_gains, weights
from refimpl.oracle.inputs.variations import Variation, Variations, large_slices, peaks

_MOST_ROUNDS = 4  # the runs over which a small input may spread one family


_REDRAWN = 2**14  # the most elements of an input that is drawn anew for each variation
_MOST_PEAKS = 256, 2**22  # the runs, and their elements in all, that may go to moving a maximum about


@dataclass(frozen=True)
class Trial:
    """One set of inputs. If it is of edge values, passing it shows little, but failing it counts.

    A `rough` one aims at gross faults, so a rough bound may clear it.
    """

    label: str
    inputs: dict[str, Array]
    kind: Kind
    rough: bool = False


def _drawn(slot: Slot, family: Family) -> Array:
    """A family's values for one input."""
    low, high = slot.domain.limits
    if slot.is_switch and low <= 0 < high:  # ones, and then some padding
        length = slot.shape[-1] if slot.shape else 1
        kept = slot.random.integers((length + 1) // 2, length + 1, (*slot.shape[:-1], 1))
        return (np.arange(length) < kept).astype(slot.dtype).reshape(slot.shape)
    if slot.domain.bits_of is not None and slot.dtype.itemsize == 1:
        floats = Slot(
            Value(slot.value.name, slot.shape, slot.domain.bits_of),
            Domain(),
            slot.position,
            slot.random,
            False,
        )
        return _valid(slot, fitted(floats, family(floats)).view(slot.dtype))
    if slot.dtype in NARROW_INTEGERS:  # they are drawn as bytes, which wrap
        held = np.dtype(np.int8 if integer_range(slot.dtype)[0] else np.uint8)
        whole = replace(slot, value=Value(slot.value.name, slot.shape, held))
        return _valid(slot, fitted(whole, family(whole)).astype(slot.dtype))
    return _valid(slot, fitted(slot, family(slot)))


def _valid(slot: Slot, array: Array, sentinels: Collection[int] = ()) -> Array:
    """The values, kept within the input's limits."""
    low, high = slot.domain.limits
    if slot.gentle and slot.dtype.kind in "iu":
        array = array + ((array == 0) | (array == extreme(slot.dtype, greatest=False)))
    if slot.domain.limits != ANYWHERE and array.size:
        exact, valid = (
            wide(array) if slot.dtype in FORMATS else as_bytes(array),
            between(slot, slot.domain.limits),
        )
        if slot.dtype not in FORMATS:  # the two ends themselves are the likeliest to be mishandled
            ends = np.array(whole_limits(slot, slot.domain.limits), slot.dtype)
            valid = np.where(slot.random.random(slot.shape) < 0.25, slot.pick(ends), valid)
        array = np.where((exact >= low) & (exact <= high) | np.isin(exact, list(sentinels)), array, valid)
    return np.asarray(array)


def _in_rounds(slot: Slot, family: Family, rounds: int) -> Array:
    """Values for several runs, along a new first axis, which together cover what one large input would."""
    if rounds == 1 or slot.domain.mask:
        return np.stack([_drawn(slot, family) for _ in range(rounds)])
    return _drawn(replace(slot, value=Value(slot.value.name, (rounds, *slot.shape), slot.dtype)), family)


def _checked_range(name: str, given: Any) -> Range:
    pair = tuple(given) if isinstance(given, tuple | list) else ()
    if len(pair) != 2 or not all(isinstance(end, numbers.Real) for end in pair) or not pair[0] <= pair[1]:
        raise Error(f"the range of {name!r} must be a pair (low, high) with low <= high, not {given!r}.")
    return pair[0], pair[1]


class Drawing:
    """All the sets of inputs that a check may choose from. Given and pinned inputs are the same in each.

    If `held`, so are those from which a size was computed, and the sizes stay as they were loaded.
    """

    def __init__(
        self,
        program: Program,
        inputs: Mapping[str, Any] | None = None,
        ranges: Mapping[str, Range] | None = None,
        seed: int = 0,
        gentle: bool = False,
        held: bool = True,
    ) -> None:
        given, self._examples = program, program.examples
        self.spec = unchecked(expanded(program))
        self.program = program = recognised(self.spec)  # which decides the inputs, and has the mutants
        self._outline = outline(program)
        by_name = {value.name: value for value in program.inputs}
        for what, mapping in [("inputs", inputs), ("ranges", ranges)]:
            if mapping is not None and not isinstance(mapping, Mapping):
                raise Error(f"{what} must be a mapping from input names, not a {type(mapping).__name__}.")
            for name in mapping or ():
                if name not in by_name:
                    legal = ", ".join(map(repr, by_name)) or "no inputs"
                    raise Error(f"{what} names {name!r}, but program {program.name!r} takes {legal}.")
        kept = {name: x for name, x in self._examples.items() if held and keeps_to(ranges or {}, name, x)}
        self._given = {
            name: checked_input(program, by_name[name], x)
            for name, x in {**program.pinned, **kept, **(inputs or {})}.items()
        }
        self._random = np.random.default_rng(as_int(seed, "the seed", least=0))
        traps = any(
            record_of(node.op).traps and node.outputs[0].dtype not in FORMATS for node in self._outline.nodes
        )
        self._gains: dict[Value, float] | None = None
        self._kept: dict[Slot, Array] = {}
        self.slots: list[Slot] = []
        whole = program if held or not self._examples else recognised(expanded(given))
        for value, domain in domains_through_bodies(whole, gentle).items():
            if value.distribution:
                domain = Domain(value.distribution.limits, value.distribution.limits)
            if ranges and value.name in ranges:
                limits = _checked_range(value.name, ranges[value.name])
                narrow.require_some(value, *limits)
                inside = frozenset(n for n in domain.sentinels if limits[0] <= n <= limits[1])
                domain = replace(
                    Domain(limits, limits) & domain,
                    mask=domain.mask and limits[0] <= 0 < limits[1] <= 1,
                    sentinels=inside,
                )
            if value.name not in self._given:
                self.slots.append(Slot(value, domain, len(self.slots), self._random, gentle and traps))
                if value.dtype not in FORMATS and value.size:
                    whole_limits(self.slots[-1], domain.limits)  # which refuses a range with no integer in it
        if drawn := [slot.value for slot in self.slots]:  # each is drawn in 64 bits, one at a time
            require(sum(map(byte_size, drawn)) + 8 * max(x.size for x in drawn), "drawing the inputs", drawn)

    def _trial(self, label: str, drawn: Mapping[Slot, Array], kind: Kind, rough: bool = False) -> Trial:
        arrays = self._given | {slot.value.name: array for slot, array in drawn.items()}
        return Trial(label, {value.name: arrays[value.name] for value in self.program.inputs}, kind, rough)

    def families(self) -> Iterator[Trial]:
        """Ordinary values first, and then those that the program's ops ask for."""
        if not self.slots:
            yield self._trial("as given", {}, "given")
            return
        most = min(max(COVERAGE // max(1, *(slot.value.size for slot in self.slots)), 1), _MOST_ROUNDS)
        for label, (family, kind) in families(self._outline, self.slots, self._random):
            rounds = most if label in COVERING else 1
            with np.errstate(all="ignore"):
                stacks = {slot: _in_rounds(slot, family, rounds) for slot in self.slots}
            for turn in range(rounds):
                part = f", part {turn + 1}" if turn else ""
                drawn = {slot: stack[turn, ...] for slot, stack in stacks.items()}
                yield self._trial(label + part, drawn, kind)

    def thinned(self, names: Collection[str]) -> Iterator[Trial]:
        """Ordinary values with zeros in some inputs, of which floats would otherwise have none."""
        for label, share in [("half of the elements zero", 0.5), ("only zeros", 1.0)]:
            drawn = {x: _drawn(x, ordinary) for x in self.slots}
            for x in (x for x in self.slots if x.value.name in names and not x.value.distribution):
                zeros = self._random.random(x.shape) < share
                drawn[x] = _valid(replace(x, gentle=False), np.where(zeros, x.dtype.type(0), drawn[x]))
            yield self._trial(label, drawn, "probe")

    def shuffled(self, names: Collection[str]) -> Iterator[Trial]:
        """The examples of some inputs in other orders, which often give the same sizes."""
        orders: dict[str, Callable[[Array], Any]] = {
            "reversed": np.flip,
            "shuffled": self._random.permutation,
        }
        for label, order in orders.items():
            drawn = {x: _drawn(x, ordinary) for x in self.slots}
            for x in (x for x in self.slots if x.value.name in names):
                drawn[x] = _valid(x, np.array(order(self._examples[x.value.name].ravel())).reshape(x.shape))
            yield self._trial(f"the examples {label}", drawn, "probe")

    @functools.cached_property
    def _weights(self) -> dict[Value, Value]:
        free = {
            x.value
            for x in self.slots
            if (x.dtype in FLOATS or (x.dtype in FORMATS and not FORMATS[x.dtype].signed))
            and x.domain.limits == ANYWHERE
            and not x.is_switch
        }
        return weights(self._outline, free)

    def _base(self) -> dict[Slot, Array]:
        """New ordinary values with scaled weights, which a variation starts from. Large ones are kept."""
        with np.errstate(all="ignore"):
            drawn = {x: _drawn(x, ordinary) for x in self.slots if x not in self._kept}
            if self._gains is None:
                try:
                    self._gains = gains(
                        self._outline, self._trial("", drawn, "ordinary").inputs, self._weights
                    )
                except Error:  # an index, computed from drawn values, that is out of range
                    self._gains = {}
                for weight, most in recurrent_gains(self.program, self._weights.values()).items():
                    self._gains[weight] = min(self._gains.get(weight, most), most)
            for slot in [slot for slot in drawn if slot.value in self._gains]:
                drawn[slot] = fitted(slot, wide(drawn[slot]) * self._gains[slot.value])
        self._kept |= {slot: array for slot, array in drawn.items() if array.size > _REDRAWN}
        return drawn | self._kept

    @property
    def has_weights(self) -> bool:
        return bool(self._weights)

    def scaled(self) -> Trial:
        label = "ordinary values with scaled weights" if self._weights else "more ordinary values"
        return self._trial(label, self._base(), "ordinary")

    def _varied(self, variations: Iterable[Variation]) -> Iterator[Trial]:
        for variation in variations:
            base = self._base()
            with np.errstate(all="ignore"):
                before = {
                    x: wide(base[x]) if x.dtype in FORMATS else as_bytes(base[x]) for x in variation.edits
                }
                real = {x: np.asarray(edit(before[x])) for x, edit in variation.edits.items()}
                edited = {x: _valid(x, fitted(x, values), x.domain.sentinels) for x, values in real.items()}
            if not any(x.dtype == np.float16 and _overflows(values) for x, values in real.items()):
                yield self._trial(variation.label, base | edited, "probe", rough=not variation.fine)

    @functools.cached_property
    def _variations(self) -> Variations:
        return Variations(self.slots, set(self._weights.values()), self._random)

    def essential(self) -> Iterator[Trial]:
        return self._varied(self._variations.essential())

    def for_integers(self) -> Iterator[Trial]:
        return self._varied(self._variations.for_integers())

    def by_need(self) -> dict[Need, Iterator[Trial]]:
        return {need: self._varied(each) for need, each in self._variations.by_need().items()}

    def stressing(self, value: Value) -> Iterator[Trial]:
        """The variations in which one input counts for most."""
        return self._varied(self._variations.stressing(value))

    def poisoned(self, trial: Trial, unread: Mapping[Value, Array]) -> Iterator[Trial]:
        """The same inputs with NaN in what the program never reads, as an unused part of a cache may hold."""
        slots = [
            x
            for x in self.slots
            if x.value in unread and x.domain.limits == ANYWHERE and FORMATS[x.dtype].has_nan
        ]
        if edited := {
            x.value.name: np.where(unread[x.value], x.dtype.type("nan"), trial.inputs[x.value.name])
            for x in slots
        }:
            yield Trial("NaN in every element that is never read", trial.inputs | edited, "probe", rough=True)

    def peaks(self) -> Iterator[Trial]:
        """A maximum tells of one element in each lane, so each place in a lane is the greatest in turn."""
        searches = dict.fromkeys(_searched(self._outline, self.slots))
        runs, elements = _MOST_PEAKS
        for slot, axes, peak, lanes in searches:
            most = max(min(runs, elements // slot.value.size) // len(searches), 2)
            each = peaks(slot, axes, peak > 0) if peak else large_slices(slot, axes[0], max(lanes // 8, 1))
            yield from self._varied(itertools.islice(each, most))


def _searched(program: Program, slots: Sequence[Slot]) -> Iterator[tuple[Slot, Shape, int, int]]:
    """For each search for an extreme, an input, its axes that are searched, the extreme's sign and the lanes.

    With more than elementwise ops in between, the axis is known by its length, and the sign is 0 for unknown.
    """
    source = {slot.value: slot for slot in slots if slot.value.size and slot.dtype.kind != "b"}
    for node in program.nodes:
        model, x = record_of(node.op).model, node.inputs[0]
        if x in source and isinstance(model, Pointwise) and node.outputs[0].shape == x.shape:
            source[node.outputs[0]] = source[x]
        if not x.size or not (
            node.op in ("max", "min") or (isinstance(model, Ranking) and node.op != "argsort")
        ):
            continue
        greatest = model.descending(**node.attrs) if isinstance(model, Ranking) else node.op == "max"
        axes = tuple(np.atleast_1d(np.array(node.attrs["axis"], int)).tolist())
        length = math.prod(x.shape[at] for at in axes)
        if x in source:
            yield source[x], axes, 1 if greatest else -1, x.size // length
        elif alike := [
            each for each in slots if each.dtype in FORMATS and each.value.size and length in each.shape
        ]:
            yield alike[0], (alike[0].shape.index(length),), 0, x.size // length


def _overflows(values: Array) -> bool:
    return bool(
        np.max(np.abs(values), where=np.isfinite(values), initial=0) > FORMATS[np.dtype("float16")].greatest
    )


def trials(
    program: Program,
    inputs: Mapping[str, Any] | None = None,
    ranges: Mapping[str, Range] | None = None,
    seed: int = 0,
    gentle: bool = False,
) -> Iterator[Trial]:
    """A set of inputs from each of a program's families, ordinary values first."""
    return Drawing(program, inputs, ranges, seed, gentle).families()


@standard_mode()
def draw(
    program: Program,
    inputs: Mapping[str, Any] | None = None,
    ranges: Mapping[str, Range] | None = None,
    seed: int = 0,
) -> dict[str, Array]:
    """One ordinary, valid array for each input, in order. Those in `inputs` are kept."""
    return next(trials(program, inputs, ranges, seed)).inputs


def keeps_to(ranges: Mapping[str, Range], name: str, example: Array) -> bool:
    if name not in ranges:
        return True
    low, high = _checked_range(name, ranges[name])
    return bool(np.all((low <= example) & (example <= high)))


def drawer(ranges: Mapping[str, Range] | None, seed: int) -> Draw:
    """For a load, which then draws the examples that its sizes need and that it is not given."""

    def drawn(part: Program, given: Mapping[str, Array]) -> dict[str, Array]:
        own = {x.name: ranges[x.name] for x in part.inputs if ranges and x.name in ranges}
        return draw(part, given, own, seed)

    return drawn
