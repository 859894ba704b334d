"""The sets of inputs for a check: those given, and valid values of each family for the others."""

import numbers
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from refimpl.errors import Error
from refimpl.exact.rounding import FORMATS, wide
from refimpl.graph import Array, Program, Value
from refimpl.graph.arguments import checked_input
from refimpl.graph.budget import byte_size, require
from refimpl.graph.custom import expanded
from refimpl.graph.shapes import as_int
from refimpl.ops.evaluation import record_of
from refimpl.ops.records import Range, extreme
from refimpl.oracle.inputs.domains import ANYWHERE, Domain, domains
from refimpl.oracle.inputs.generators import (
    COVERAGE,
    COVERING,
    Family,
    Kind,
    Slot,
    between,
    families,
    fitted,
    whole_limits,
)

_MOST_ROUNDS = 4  # the runs over which a small input may spread one family


@dataclass(frozen=True)
class Trial:
    """One set of inputs. If it is of edge values, passing it shows little, but failing it counts."""

    label: str
    inputs: dict[str, Array]
    kind: Kind


def _drawn(slot: Slot, family: Family) -> Array:
    """A family's values for one input, kept within its limits."""
    low, high = slot.domain.limits
    if slot.domain.mask and low <= 0 < high:  # ones, and then some padding
        length = slot.shape[-1] if slot.shape else 1
        kept = slot.random.integers((length + 1) // 2, length + 1, (*slot.shape[:-1], 1))
        return (np.arange(length) < kept).astype(slot.dtype).reshape(slot.shape)
    array = fitted(slot, family(slot))
    if slot.gentle and slot.dtype.kind in "iu":
        array = array + ((array == 0) | (array == extreme(slot.dtype, greatest=False)))
    if slot.domain.limits != ANYWHERE and array.size:
        exact, valid = wide(array) if slot.dtype in FORMATS else array, between(slot, slot.domain.limits)
        if slot.dtype not in FORMATS:  # the two ends themselves are the likeliest to be mishandled
            ends = np.array(whole_limits(slot, slot.domain.limits), slot.dtype)
            valid = np.where(slot.random.random(slot.shape) < 0.25, slot.pick(ends), valid)
        array = np.where((exact >= low) & (exact <= high), array, valid)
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


def trials(
    program: Program,
    inputs: Mapping[str, Any] | None = None,
    ranges: Mapping[str, Range] | None = None,
    seed: int = 0,
    gentle: bool = False,
) -> Iterator[Trial]:
    """The input sets for a check, ordinary values first. Given and pinned inputs are the same in all."""
    program = expanded(program)
    by_name = {value.name: value for value in program.inputs}
    for what, mapping in [("inputs", inputs), ("ranges", ranges)]:
        if mapping is not None and not isinstance(mapping, Mapping):
            raise Error(f"{what} must be a mapping from input names, not a {type(mapping).__name__}.")
        for name in mapping or ():
            if name not in by_name:
                legal = ", ".join(map(repr, by_name)) or "no inputs"
                raise Error(f"{what} names {name!r}, but program {program.name!r} takes {legal}.")
    given = {
        name: checked_input(program, by_name[name], x)
        for name, x in {**program.pinned, **(inputs or {})}.items()
    }
    random = np.random.default_rng(as_int(seed, "the seed", least=0))
    traps = any(record_of(node.op).traps and node.outputs[0].dtype not in FORMATS for node in program.nodes)
    slots: list[Slot] = []
    for value, domain in domains(program).items():
        if ranges and value.name in ranges:
            limits = _checked_range(value.name, ranges[value.name])
            domain = replace(Domain(limits, limits) & domain, mask=False)
        if value.name not in given:
            slots.append(Slot(value, domain, len(slots), random, gentle and traps))
    if not slots:
        yield Trial("as given", {name: given[name] for name in by_name}, "given")
        return
    drawn = [slot.value for slot in slots]  # each is drawn in 64 bits, one at a time
    require(sum(map(byte_size, drawn)) + 8 * max(each.size for each in drawn), "drawing the inputs", drawn)
    most = min(max(COVERAGE // max(1, *(slot.value.size for slot in slots)), 1), _MOST_ROUNDS)
    for label, (family, kind) in families(program, slots, random).items():
        rounds = most if label in COVERING else 1
        with np.errstate(all="ignore"):
            stacks = {slot.value.name: _in_rounds(slot, family, rounds) for slot in slots}
        for turn in range(rounds):
            arrays = given | {name: stack[turn, ...] for name, stack in stacks.items()}
            part = f", part {turn + 1}" if turn else ""
            yield Trial(label + part, {name: arrays[name] for name in by_name}, kind)


def draw(
    program: Program,
    inputs: Mapping[str, Any] | None = None,
    ranges: Mapping[str, Range] | None = None,
    seed: int = 0,
) -> dict[str, Array]:
    """One ordinary, valid array for each input, in order. Those in `inputs` are kept."""
    return next(trials(program, inputs, ranges, seed)).inputs
