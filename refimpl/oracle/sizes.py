"""The sizes that are worth trying: those at the edge of a tile, of any usual length, and the limits."""

import bisect
import itertools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, TypeAlias

from refimpl.errors import Error
from refimpl.graph.shapes import as_int

Sizes: TypeAlias = dict[str, int]
Limits: TypeAlias = Mapping[str, tuple[int, int] | range | int]

_GREATEST = 2**40  # no machine holds a tensor with a longer axis
_NEAR = 8  # shrinking tries this many sizes above the least, and below the one that fails


def _allowed(name: object, given: Any) -> range:
    what = f"a limit of the size {name!r}"
    if not isinstance(name, str):
        raise Error(f"the keys of sizes must be the names of make_program's parameters, not {name!r}.")
    if not isinstance(given, range):
        ends = given if isinstance(given, tuple | list) else (given, given)
        if len(ends) != 2:
            raise Error(f"the size {name!r} must be a pair (low, high), a range or a number, not {given!r}.")
        given = range(as_int(ends[0], what, least=0), as_int(ends[1], what, least=0) + 1)
    if not given or given.start < 0 or given.step < 0 or given[-1] > _GREATEST:
        raise Error(
            f"the size {name!r} must run upwards between 0 and 2**40, "
            f"not from {given.start} to {given.stop - 1}."
        )
    allowed: range = given
    return allowed


def _prime_below(limit: int) -> int:
    """The greatest that is no greater."""
    primes = (n for n in range(limit, 1, -1) if all(n % k for k in range(2, math.isqrt(n) + 1)))
    return next(primes, limit)


def _at_least(allowed: range, size: int) -> int:
    """The least allowed size from this one on, or else the greatest."""
    return allowed[min(bisect.bisect_left(allowed, size), len(allowed) - 1)]


def edges(allowed: range) -> list[int]:
    """The limits, each power of two and both its neighbours, and a prime between each two of those."""
    powers = [2**n for n in range(allowed[-1].bit_length() + 1)]
    wanted = [power + step for power in powers for step in (-allowed.step, 0, 1)]
    wanted += [_prime_below(limit) for limit in (*(3 * power // 2 for power in powers), allowed[-1])]
    return sorted({allowed[0], *(_at_least(allowed, size) for size in wanted)})


def _kinds(allowed: range) -> list[int]:
    """The least size, the greatest, and the most whole tiles with nothing left over and with something."""
    whole = 1 << max((allowed[-1] - 1).bit_length() - 1, 0)
    return sorted({allowed[0], _at_least(allowed, whole), _at_least(allowed, whole + 1), allowed[-1]})


class Space:
    """All the combinations of some named sizes."""

    def __init__(self, limits: Limits) -> None:
        if not isinstance(limits, Mapping) or not limits:
            raise Error(f"sizes must map names to limits, as in {{'n': (1, 3000)}}, but it is {limits!r}.")
        self.allowed = {name: _allowed(name, given) for name, given in limits.items()}

    def small(self) -> Sizes:
        """Odd sizes that differ from each other. A size of 1 would hide most faults."""
        pairs = zip(self.allowed.items(), itertools.cycle((5, 7, 3)))
        return {name: _at_least(allowed, size) for (name, allowed), size in pairs}

    def alike(self, size: int) -> Sizes:
        return {name: _at_least(allowed, size) for name, allowed in self.allowed.items()}

    def diagonal(self) -> list[Sizes]:
        """These suit a kernel that takes only whole tiles, or square matrices."""
        return list(map(self.alike, (0, 1, 2, 3, 4, 8, 16, 17, 32, 64)))

    def examples(self) -> list[Sizes]:
        """A few that differ widely, for finding one at which there is a program."""
        return [self.small(), *self.diagonal(), self.alike(_GREATEST)]

    def singles(self) -> list[Sizes]:
        """Each edge of each size, least first. The other sizes are left open."""
        each = [{name: size} for name, allowed in self.allowed.items() for size in edges(allowed)]
        return sorted(each, key=lambda fixed: sum(fixed.values()))

    def pairs(self) -> list[Sizes]:
        """For each two sizes, each kind of one with each kind of the other. The rest are left open."""
        each = [
            dict(zip(names, sizes, strict=True))
            for names in itertools.combinations(self.allowed, 2)
            for sizes in itertools.product(*(_kinds(self.allowed[name]) for name in names))
        ]
        return sorted(each, key=lambda fixed: math.prod(fixed.values()))

    def at_limits(self, fixed: Sizes) -> bool:
        return all(size in (self.allowed[name][0], self.allowed[name][-1]) for name, size in fixed.items())

    def shrunk(self, sizes: Sizes, fails: Callable[[Sizes], bool]) -> Sizes:
        """Sizes that fail, where no one of them, nor a group of equal ones, was seen to fail when lower."""
        before = None
        while sizes != before:
            before = sizes
            for names in _groups(sizes):
                sizes = self._lowered(sizes, names, fails)
        return sizes

    def _lowered(self, sizes: Sizes, names: Sequence[str], fails: Callable[[Sizes], bool]) -> Sizes:
        """A fault may show at one size in many, so it first tries the likely ones, and only then bisects."""

        def fails_at(size: int) -> bool:
            inside = all(size in self.allowed[name] for name in names)
            return inside and fails(sizes | dict.fromkeys(names, size))

        allowed, now = self.allowed[names[0]], sizes[names[0]]
        lower = allowed[: allowed.index(now)]
        likely = sorted({*lower[:_NEAR], *(size for size in edges(allowed) if size < now)})
        least = next(filter(fails_at, likely), now)
        passed = max((size for size in likely if size < least), default=least)
        between = range(passed, least, allowed.step)[1:]
        if len(between) > 2 * _NEAR:
            at = bisect.bisect_left(between, True, key=fails_at)
            between = between[max(at - _NEAR, 0) : at + 1]
        return sizes | dict.fromkeys(names, next(filter(fails_at, between), least))


def _groups(sizes: Sizes) -> Iterator[list[str]]:
    """The names of equal sizes together, and then each alone."""
    for size in sorted(set(sizes.values())):
        if len(names := [name for name in sizes if sizes[name] == size]) > 1:
            yield names
    yield from ([name] for name in sizes)
