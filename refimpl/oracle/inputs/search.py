"""The choice of inputs. A set is worth running if it may expose a mutant that no earlier set has."""

import functools
import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from refimpl.errors import Error, Unsupported
from refimpl.graph.bodies import every_node
from refimpl.graph.budget import budget
from refimpl.graph.custom import require_meanings
from refimpl.ops.faults import Need
from refimpl.oracle.bounds.propagation import Expectation, depths, is_deep
from refimpl.oracle.bounds.unrounded import cost, is_inexact
from refimpl.oracle.inputs.drawing import Drawing, Trial
from refimpl.oracle.inputs.regimes import is_fair, is_nonlinear, regimes, weakest_mask
from refimpl.oracle.inputs.unread import selected_inputs, unread
from refimpl.oracle.mutants import Mutant, Survey, mutants_of
from refimpl.oracle.profiles import Profile
from refimpl.oracle.reports import BlindSpot

# What judging one set of inputs costs, in unrounded runs of the program: fully, and by a rough bound.
FULL, _ROUGH = 20, 4
_SHORT = 0.015  # the seconds, as `cost` counts them, that a short search may spend on more families
_BLOCK = 2.6  # the seconds for a block of ordinary size
_MOST_STEPS = 256  # a longer loop earns the search no more time
_STRONGER = 2  # a mutant gets another trial when it changes its value this many times more than before
_STRONG = 0.25  # or when it changes it by this share, as something later must then have hidden it
_ATTEMPTS = 5  # the trials that may be run for the sake of one mutant
_CLEARING: tuple[Need, ...] = ("single terms", "long sums")  # they clear a fault's way, and do not enlarge it
_MAGNITUDES: tuple[Need, ...] = ("large", "small", "one-sided", "offsets", "huge")
_AT_EDGES: tuple[Need, ...] = ("ends", "one-sided")  # they show a lost tail, and one padded with zeros


def seconds_allowed(run: float) -> float:
    """For a search, from those of one run. Both are as `cost` counts them, so no clock affects a verdict."""
    return max(min(1000 * run, _BLOCK), min(100 * run, 10.0), 50 * run)


class Search:
    """Iterate for the trials, and call `learn` with each one's bounds. No backend affects the choice."""

    def __init__(self, drawing: Drawing, profile: Profile) -> None:
        self._drawing, self._program = drawing, drawing.program
        require_meanings(self._program)
        nodes = list(every_node(self._program))
        self._run, self._deep = sum(map(cost, drawing.spec.nodes)), is_deep(drawing.spec)
        self._left = self._allowed = seconds_allowed(sum(cost(x, _MOST_STEPS) for x in drawing.spec.nodes))
        self._fits = 16 * sum(value.size for node in nodes for value in node.outputs) < budget()
        self._fused = max(depths(self._program).values(), default=0) > 0 and sum(map(is_inexact, nodes)) > 1
        self._fused |= len(nodes) > len(self._program.nodes) and self._run > _SHORT
        self._explores = self._fused or (len(nodes) > 2 and any(map(is_nonlinear, nodes)))  # new regimes
        self._survivors = mutants_of(self._program, profile)
        self._count = len(self._survivors)
        self.exposed: list[BlindSpot] = []  # the mutants that are struck off
        self._regimes: set[Any] = set()
        self._vague = {value.name for value in self._program.outputs}  # those that have met no useful bound
        self._helped: list[Mutant] = []  # those for whose sake a trial was last chosen
        self._survey: Survey | None = None

    def __iter__(self) -> Iterator[Trial]:
        drawing, families = self._drawing, self._drawing.families()
        first = next(families)
        if not drawing.slots:
            yield self._taken(first)
        elif not self._fused:  # an op by itself is cheap, so it gets every family whatever its size
            yield from (self._taken(trial, paid=False) for trial in itertools.chain([first], families))
            for trial in itertools.islice(drawing.peaks(), max(int(_BLOCK / (FULL * self._run or 1)), 4)):
                self._left = self._allowed  # there are many, so they have an allowance of their own
                yield self._taken(trial)
            yield from self._while_affordable(drawing.for_integers())
            yield from self._poisoned(lambda: first)
            yield from self._sought(iter(()))
        else:
            # One of the two gets the full bound, which a pass needs.
            yield self._taken(replace(first, rough=drawing.has_weights), learn=not drawing.has_weights)
            yield self._taken(replace(drawing.scaled(), rough=not drawing.has_weights))
            yield from self._while_affordable(drawing.essential())
            yield from self._poisoned(drawing.scaled)
            for _ in range(_ATTEMPTS):  # as when a near tie in the first draws left everything open
                if self._vague and self._left > 0:
                    yield self._taken(drawing.scaled())
            yield from self._while_affordable(itertools.islice(peaks := drawing.peaks(), 4))
            # The families aim at shrinking a worst-case bound, which a deep program does not have.
            yield from self._sought(iter(()) if self._deep else families)
            yield from self._while_affordable(peaks)
        for mutant in [each for each in self._survivors if each.gross and each.matters][:4]:
            for trial in drawing.stressing(mutant.value):  # these decide the verdict, whatever they cost
                if mutant in self._survivors:
                    yield self._taken(trial)

    def _while_affordable(self, trials: Iterable[Trial]) -> Iterator[Trial]:
        return map(self._taken, itertools.takewhile(lambda _: self._left > 0, trials))

    def _poisoned(self, draw: Callable[[], Trial]) -> Iterator[Trial]:
        sources = selected_inputs(self._program)
        if sources and self._left > 0 and (survey := self._surveyed(trial := draw())):
            yield from map(
                self._taken, self._drawing.poisoned(trial, unread(self._program, survey.values, sources))
            )

    def _sought(self, families: Iterator[Trial]) -> Iterator[Trial]:
        """In turn, a variation of each kind that a survivor needs, and a family. Then new regimes."""
        kinds, more = self._drawing.by_need(), True
        while self._left > 0:
            wanted = {
                each.fault.needs for each in self._survivors if each.tried and each.attempts < _ATTEMPTS
            }
            needs = [need for need in kinds if need in wanted]
            needs = needs or [need for need in _MAGNITUDES if need in kinds and self._explores]
            if not (more or (needs and self._fits)):
                return
            for need in needs * self._fits:
                if self._left <= 0 or (trial := next(kinds[need], None)) is None:
                    del kinds[need]
                elif (survey := self._surveyed(trial)) and self._promises(survey, need):
                    yield self._taken(trial, survey)
            more = self._left > 0 and (trial := next(families, None)) is not None
            if more and trial:
                yield self._taken(trial)

    def _spend(self, seconds: float) -> None:
        self._left -= seconds

    def _surveyed(self, trial: Trial) -> Survey | None:
        if not self._fits:
            return None
        self._spend(4e-9 * sum(x.size for x in trial.inputs.values()))
        try:
            with np.errstate(all="ignore"):
                return Survey(self._program, trial.inputs, self._spend)
        except Unsupported:
            raise
        except Error:  # an index, computed from drawn values, that is out of range
            return None

    def _taken(
        self, trial: Trial, survey: Survey | None = None, paid: bool = True, learn: bool = True
    ) -> Trial:
        wanted = learn and (self._survivors or (self._explores and trial.kind != "edge"))
        self._survey = survey or (self._surveyed(trial) if wanted else None)
        if self._survey and self._explores and trial.kind != "edge":
            self._regimes |= self._regimes_of(self._survey)
        self._spend(self._run * (_ROUGH if trial.rough else FULL) * paid)
        return trial

    @functools.cached_property
    def _mask(self) -> float:
        return weakest_mask(self._program)

    def _promises(self, survey: Survey, need: Need) -> bool:
        """Whether it gives a surviving mutant a better chance, or takes a node to a new regime."""
        with np.errstate(all="ignore"):
            if not is_fair(self._program, survey.values, self._mask):
                return False
            factor = 0 if need in _CLEARING else _STRONGER
            needy = [x for x in self._survivors if x.fault.needs == need and x.attempts < _ATTEMPTS]
            self._helped = helped = [
                x for x in needy if survey.strength(x) > min(factor * x.strongest, _STRONG)
            ]
        for mutant in helped:
            mutant.attempts += 1
        return bool(helped) or (
            self._explores and need in _MAGNITUDES and not self._regimes >= self._regimes_of(survey)
        )

    def _regimes_of(self, survey: Survey) -> set[Any]:
        self._spend(self._run / 8)
        with np.errstate(all="ignore"):
            return regimes(self._program, survey.values)

    def learn(self, expected: Mapping[str, Expectation]) -> None:
        """Strikes off the mutants that the last trial exposes under these bounds.

        It may have to stop short, to leave time for more trials. So the faintest go first, as the
        likeliest to survive.
        """
        self._vague -= {
            name for name in self._vague if not expected[name].rough and expected[name].meaningful
        }
        survey, self._survey, reserve = self._survey, None, max(self._left, 0) * 0.6
        if survey is None:
            return
        with np.errstate(all="ignore"):
            for mutant in [x for x in self._survivors if x.gross]:
                if mutant.matters or self._left > -self._allowed:
                    self._try(mutant, survey, expected)
            others = [x for x in self._survivors if not x.gross]
            changes = {x: survey.strength(x) for x in others if self._left > reserve}
            for mutant in sorted(changes, key=changes.__getitem__):
                if self._left > reserve or not changes[mutant]:
                    self._try(mutant, survey, expected)

    def _try(self, mutant: Mutant, survey: Survey, expected: Mapping[str, Expectation]) -> None:
        change, mutant.tried = survey.strength(mutant), True
        cleared = mutant.fault.needs in _CLEARING and mutant in self._helped
        decides = mutant.gross and mutant.matters  # the verdict, and smaller values may have tighter bounds
        least = 0 if cleared or decides else mutant.strongest / _STRONGER
        if change > (least if mutant.gross else min(least, _STRONG)) and survey.exposes(mutant, expected):
            self._survivors.remove(mutant)
            self.exposed.append(mutant.blind_spot())
        mutant.strongest = max(mutant.strongest, change)

    def _blind(self) -> list[Mutant]:
        return [x for x in self._survivors if x.tried and (x.matters or not x.fault.harmless)]

    def blind_spots(self) -> list[BlindSpot]:
        return list(dict.fromkeys(mutant.blind_spot() for mutant in self._blind()))

    def ignorable(self) -> list[str]:
        """The inputs that a backend could have ignored, and passed."""
        return [mutant.value.name for mutant in self._blind() if mutant.gross]

    def notes(self) -> list[str]:
        untried = sum(not each.tried for each in self._survivors)
        note = f"{untried} of {self._count} standard faults were not tried, as the program is large"
        return [f"{note}: there may be more blind spots"] * bool(untried)


class ShortSearch(Search):
    """A few trials that show a term, a row or a tile that is lost or misplaced. It tracks no mutants."""

    def __init__(self, drawing: Drawing, profile: Profile) -> None:
        super().__init__(drawing, profile)
        self._survivors = []

    def __iter__(self) -> Iterator[Trial]:
        drawing, families = self._drawing, self._drawing.families()
        first = next(families)
        yield drawing.scaled() if self._fused and drawing.has_weights else first
        if not drawing.slots:
            return
        if not self._deep:
            yield replace(next(families), rough=True)
        yield from itertools.islice(drawing.peaks(), 2)
        kinds = drawing.by_need()
        for trial in (each for need in _AT_EDGES for each in itertools.islice(kinds[need], 2)):
            with np.errstate(all="ignore"):
                fair = (survey := self._surveyed(trial)) and is_fair(self._program, survey.values, self._mask)
            if fair:
                yield trial
        self._left = _SHORT * (not self._deep)
        for trial in itertools.takewhile(lambda _: self._left > self._run * FULL, families):
            yield self._taken(trial, learn=False)


class FixedSearch(ShortSearch):
    """Just these trials."""

    def __init__(self, trials: Iterable[Trial], drawing: Drawing, profile: Profile) -> None:
        super().__init__(drawing, profile)
        self._trials = trials

    def __iter__(self) -> Iterator[Trial]:
        return iter(self._trials)
