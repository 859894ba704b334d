"""The search. In each round every kernel changes one choice, so one build tries a candidate for them all."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from codegen.harness.watching import Watch
from codegen.runtime.kernel import lap_timer
from codegen.scheduling.choices import Picks
from codegen.scheduling.plan import Plan
from codegen.tuning.candidates import Candidate, Workload, race
from refimpl.errors import Error
from refimpl.oracle.inputs import Trial
from refimpl.oracle.judge import Judge
from refimpl.oracle.profiles import Profile
from refimpl.oracle.reports import FAULTS, Report

MIN_GAIN = 1.03  # of a kernel over its best so far. Less may be noise
MIN_SHARE = 0.01  # of the time. What a lesser kernel gains, its neighbours tend to lose in the caches
MIN_WHOLE_GAIN = 1.01  # of the program over the default schedule, in three turns of every four
RACE_SECONDS, FINAL_SECONDS = 0.1, 0.5


@dataclass
class KernelSearch:
    """The search for one set of identical kernels, which starts from the recipe's own picks."""

    kernels: list[str]
    offered: Mapping[str, int]
    best: Picks = field(default_factory=dict)
    gain: float = 1
    tried: list[Picks] = field(default_factory=lambda: [{}])

    def proposal(self) -> Picks | None:
        """The best picks with one changed. Recipes list their options from the likeliest."""
        changes = sorted((option, what) for what, count in self.offered.items() for option in range(count))
        near = ({**self.best, what: option} for option, what in changes)
        plain = ({what: option for what, option in each.items() if option} for each in near)
        return next((each for each in plain if each not in self.tried), None)


@dataclass(frozen=True)
class Tuned:
    plan: Plan
    default_seconds: float
    seconds: float
    gains: Mapping[str, float]  # of each kernel that has changed
    report: Report


class Tuner:
    """Every build is judged on the trial that it is timed on. One that fails is dropped, and noted."""

    def __init__(self, workload: Workload, profile: Profile, trial: Trial) -> None:
        self._workload, self._default = workload, Candidate(workload, {})
        if not self._default.kernels:
            raise Error(f"{workload.program.name!r} needs no kernel, so there is nothing to tune.")
        self._watch = Watch(Judge(workload.program, profile), trial)
        (turns,) = race([self._default.run], RACE_SECONDS, self._watch)
        if (report := self._watch.restart()).verdict in FAULTS:
            raise Error(f"the default schedule fails its check, so there is nothing to tune. {report}")
        offered, times = self._default.choices.offered, self._default.by_kernel(turns.min(axis=0).tolist())
        self._searches = [
            KernelSearch(each, offered.get(each[0], {}))
            for each in self._default.alike
            if sum(times[name] for name in each) >= MIN_SHARE * sum(times.values())
        ]
        self.failures: list[Report] = []

    @property
    def tried(self) -> int:
        return sum(len(each.tried) - 1 for each in self._searches)

    def _candidate(self, picks: list[Picks]) -> Candidate:
        pairs = zip(self._searches, picks, strict=True)
        return Candidate(self._workload, {kernel: own for each, own in pairs for kernel in each.kernels})

    def _gains(self, candidate: Candidate) -> list[float]:
        old, new = (
            each.by_kernel(turns.min(axis=0).tolist())
            for each, turns in zip(
                (self._default, candidate),
                race([self._default.run, candidate.run], RACE_SECONDS, self._watch),
                strict=True,
            )
        )
        return [
            sum(old[name] for name in each.kernels) / max(sum(new[name] for name in each.kernels), 1e-9)
            for each in self._searches
        ]

    def round(self) -> bool:
        """Tries one more candidate of each kernel. False if none has any left."""
        proposals = [each.proposal() for each in self._searches]
        if all(each is None for each in proposals):
            return False
        pairs = list(zip(self._searches, proposals, strict=True))
        candidate = self._candidate([each.best if picks is None else picks for each, picks in pairs])
        trying = {at: (each, picks) for at, (each, picks) in enumerate(pairs) if picks is not None}
        for each, picks in trying.values():
            each.tried.append(picks)
        for _ in range(2):  # a winner must win again
            gains = self._gains(candidate)
            trying = {at: pair for at, pair in trying.items() if gains[at] > MIN_GAIN * pair[0].gain}
            if not trying:
                break
        if self._passed():
            for at, (each, picks) in trying.items():
                each.best, each.gain = picks, gains[at]
                each.offered = candidate.choices.offered.get(each.kernels[0], {})
        return True

    def _passed(self) -> bool:
        self._report = self._watch.restart()
        self.failures += [self._report] * (self._report.verdict in FAULTS)
        return self._report.verdict not in FAULTS

    def result(self) -> Tuned:
        """The best picks together, if the whole program is then faster, and else the default schedule."""
        workload, gains = self._workload, {k: x.gain for x in self._searches if x.best for k in x.kernels}
        plans = [
            self._default.plan,
            *([self._candidate([x.best for x in self._searches]).plan] if gains else []),
        ]
        kernels = [workload.target.compile(plan, None, workload.threads) for plan in plans]
        timers = [lap_timer(each, workload.arrays) for each in kernels]
        turns = [each.sum(axis=1) for each in race(timers, FINAL_SECONDS, self._watch)]
        old, new = turns[0], turns[-1]
        if self._passed() and np.quantile(old / new, 0.25) > MIN_WHOLE_GAIN and new.min() < old.min():
            return Tuned(plans[-1], float(old.min()), float(new.min()), gains, self._report)
        self._watch(timers[0]()[0])
        return Tuned(plans[0], float(old.min()), float(old.min()), {}, self._watch.restart())
