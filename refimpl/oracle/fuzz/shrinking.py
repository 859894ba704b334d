"""Shrinking a failure: a greedy search, which counts its tries and not its time so that it repeats."""

import functools
import hashlib
import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from refimpl.errors import Error
from refimpl.graph import Array, Program
from refimpl.oracle.backends import Model
from refimpl.oracle.fuzz import reductions
from refimpl.oracle.fuzz.cases import Aim
from refimpl.oracle.fuzz.failures import Failure, symptom
from refimpl.oracle.fuzz.reductions import Reduction
from refimpl.oracle.fuzz.sketches import Sketch
from refimpl.oracle.reports import Report

TRIES = 400  # the most runs of the backend for one failure
HANGS = 12  # and the most of them that may reach the time limit


@dataclass
class Shrinker:
    """`failure` is the smallest so far. `judge` checks the backend on a program and its inputs."""

    failure: Failure
    aim: Aim
    judge: Callable[[Program, dict[str, Array]], Report]
    _reports: dict[bytes, Report] = field(default_factory=dict)

    def outline(self) -> Failure:
        """The cheap part, after which most duplicates have the same signature."""
        self._reduce([reductions.fewer_steps], alike=self.failure.report.verdict != "wrong")
        self._reduce(self._outlines())
        return self.failure

    def finish(self) -> Failure:
        shapes = [reductions.shorter_axes, reductions.smaller_settings, reductions.fewer_axes]
        self._reduce([*shapes, reductions.fewer_steps, *self._outlines()])
        self._reduce([reductions.simpler_values, *shapes, *self._outlines()])
        return self.failure

    def _outlines(self) -> list[Reduction]:
        return [reductions.fewer_settings, functools.partial(reductions.plainer_dtypes, self.aim.dtypes)]

    def _reduce(self, ways: Sequence[Reduction], alike: bool = True) -> None:
        """Until none of the ways helps. Unless `alike`, the symptom may change, as later ops change it."""
        before = None
        while before is not self.failure:
            before = self.failure
            for way in ways:
                start: int | None = 0
                while start is not None:  # after a success, go on from the same place in the new candidates
                    rest = itertools.islice(enumerate(way(self.failure.sketch)), start, None)
                    afforded = itertools.takewhile(lambda _: not self._spent(), rest)
                    start = next((at for at, sketch in afforded if self._takes(sketch, alike)), None)

    def _spent(self) -> bool:
        hangs = sum(report.verdict == "timeout" for report in self._reports.values())
        return len(self._reports) >= TRIES or hangs >= HANGS

    def _takes(self, sketch: Sketch, alike: bool) -> bool:
        try:
            program = sketch.program(self.aim.standard)
            digest = hashlib.sha256(Model.of(program).proto().SerializeToString())
            for array in (program.pinned | sketch.inputs).values():
                digest.update(array.tobytes())
            if (key := digest.digest()) not in self._reports:
                self._reports[key] = self.judge(program, sketch.inputs)
        except Error:
            return False
        new, old = self._reports[key], self.failure.report
        if new.verdict != old.verdict or (alike and symptom(new) != symptom(old)):
            return False
        self.failure = Failure(sketch, new)
        return True
