"""What a change does to the results: the old text and the new, run on the same inputs.

The inputs are those of the old text's own cross-check. So a comparison is made only once the old text has
been found right as we built it, and a mistaken guess at its constants or its launch cannot pass for a change.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Literal

import numpy as np

import refimpl
from codegen.golden.builds import BuildRecord
from codegen.golden.generators import TextGenerator
from codegen.runtime.kernel import Kernel
from codegen.runtime.toolchain import BuildError
from refimpl.errors import Error, brief, counted
from refimpl.graph import Array
from refimpl.graph.values import printable
from refimpl.oracle.bounds.intervals import ordinal
from refimpl.processes import isolated

Effect = Literal["wrong", "other bits", "mended", "not compared", "same bits"]
EFFECTS: dict[Effect, str] = {  # from what most needs a look
    "wrong": "wrong",
    "other bits": "other bits within bounds",
    "mended": "right where the old text fails",
    "not compared": "not compared",
    "same bits": "same bits",
}


@dataclass(frozen=True)
class Behaviour:
    kind: Effect
    detail: str = ""
    ulps: int | None = None  # the greatest change, on any inputs
    ordinary_ulps: int | None = None  # and on the first set, whose values are ordinary

    @property
    def headline(self) -> str:
        """It holds no text of the user's."""
        return EFFECTS[self.kind] + (f", up to {self.ulps:,} ULP" if self.ulps else "")

    def __str__(self) -> str:
        return f"{self.headline}: {self.detail}" if self.detail else self.headline


@dataclass(frozen=True)
class BuiltText:
    text: str
    record: BuildRecord


@dataclass(frozen=True)
class Rivals:
    """Two texts that both ran, and ordinary inputs that they ran on."""

    generator: TextGenerator
    old: BuiltText
    new: BuiltText
    arrays: tuple[Array, ...] = ()

    def kernels(self) -> list[Kernel]:
        return [self.generator.kernel(each.text, each.record) for each in (self.old, self.new)]


@dataclass
class _Drift:
    """How far the results have moved, over all the calls so far. Any NaN is the same as any other."""

    first: tuple[Array, ...] = ()
    seen: set[int] = field(default_factory=set)
    ulps: int = 0
    ordinary_ulps: int = 0
    place: str = ""
    moves_nan: bool = False

    def add(self, arrays: tuple[Array, ...], results: Mapping[str, tuple[Array, Array]]) -> None:
        for name, (old, new) in results.items():
            old_nan, new_nan = np.ravel(old != old), np.ravel(new != new)
            self.moves_nan |= bool(np.any(old_nan != new_nan))
            ranks = np.ravel(ordinal(old)), np.ravel(ordinal(new))
            steps = np.maximum(*ranks).astype(np.uint64) - np.minimum(*ranks).astype(np.uint64)
            steps[old_nan | new_nan] = 0
            if (most := int(steps.max(initial=0))) > self.ulps:
                index = np.unravel_index(at := int(steps.argmax()), old.shape)
                was, now = (str(np.ravel(each)[at]) for each in (old, new))
                self.ulps, self.place = most, f"{printable(name)}[{', '.join(map(str, index))}] {was} → {now}"
        if not self.seen:
            self.first, self.ordinary_ulps = tuple(each.copy() for each in arrays), self.ulps
        self.seen.add(hash(tuple(each.tobytes() for each in arrays)))

    @property
    def behaviour(self) -> Behaviour:
        sets = f"{counted(len(self.seen), 'set')} of inputs"
        if not (self.ulps or self.moves_nan):
            return Behaviour("same bits", f"on {sets}", 0, 0)
        parts = [f"{self.ordinary_ulps:,} ULP on ordinary values"]
        parts += [f"the most in {sets} is at {self.place}"] * bool(self.ulps)
        parts += ["some results are NaN in only one of the two"] * self.moves_nan
        return Behaviour("other bits", "; ".join(parts), self.ulps, self.ordinary_ulps)


class _Shadowed:
    """To `check`, it is the old kernel. Each call also runs the new one."""

    def __init__(self, old: Kernel, new: Kernel) -> None:
        self._kernels, self.program, self.profile, self.drift = (old, new), old.program, old.profile, _Drift()

    def __call__(self, *arrays: Array) -> Any:
        old, new = (
            each if isinstance(each, tuple) else (each,) for each in (run(*arrays) for run in self._kernels)
        )
        names = [value.name for value in self.program.outputs]
        self.drift.add(arrays, dict(zip(names, zip(old, new, strict=True), strict=True)))
        return old


@dataclass(frozen=True)
class _Misfit:
    """Why the old text did not pass as it was built."""

    verdict: str
    summary: str


def _attempt(rivals: Rivals) -> _Drift | _Misfit:
    both = _Shadowed(*rivals.kernels())
    report = refimpl.check(both, rivals.generator.program, **rivals.generator.drawing)
    # A text with no record may have had a looser profile. Where bounds say nothing, equal bits still do.
    if report.ok or report.consistent_with:
        return both.drift
    if report.verdict == "inconclusive" and both.drift.behaviour.kind == "same bits":
        return both.drift
    return _Misfit(report.verdict, report.summary.partition("\n")[0].rstrip("."))


def _tried(rivals: Rivals, seconds: float) -> _Drift | _Misfit:
    try:
        return isolated(partial(_attempt, rivals), seconds)
    except BuildError as error:
        lines = str(error).splitlines()
        return _Misfit("unbuilt", next((each for each in lines if "error" in each), lines[0]).strip())
    except Exception as error:  # a record that was edited may hold anything
        said = str(error) if isinstance(error, Error) else brief(error)
        return _Misfit("crashed", said.partition("\n")[0].rstrip("."))


def compare(
    generator: TextGenerator, old: str, recorded: BuildRecord | None, new: BuiltText, seconds: float
) -> tuple[Behaviour, Rivals | None]:
    """The behaviour of a new text that is not at fault, and what is needed to time it against the old."""
    misfits: list[tuple[BuildRecord, _Misfit]] = []
    for guess in isolated(lambda: list(generator.guesses(recorded, new.record)), seconds):
        if any(guess == earlier or misfit.verdict == "timeout" for earlier, misfit in misfits):
            continue
        found = _tried(rivals := Rivals(generator, BuiltText(old, guess), new), seconds)
        if isinstance(found, _Drift):
            return found.behaviour, replace(rivals, arrays=found.first)
        misfits.append((guess, found))
    guess, misfit = next((each for each in misfits if each[1].verdict != "unbuilt"), misfits[0])
    return _unexplained(misfit, generator.doubt(old, guess), recorded is not None), None


def _unexplained(misfit: _Misfit, doubt: str, has_record: bool) -> Behaviour:
    if misfit.verdict == "inconclusive":
        reason = "the bits differ, and the bounds are too wide to judge the old text"
    elif misfit.verdict == "unbuilt":
        reason = f"the old text cannot be run, as it no longer builds: {misfit.summary}"
    elif doubt and has_record:
        reason = f"the old text cannot be run: the record of {doubt} no longer fits it and the program"
    elif doubt:
        reason = f"the old text cannot be run: there is no record of {doubt}, and no guess fits it"
    elif misfit.verdict == "wrong":
        return Behaviour("mended", f"with the old text, {misfit.summary}")
    else:
        reason = f"the old text cannot be run: {misfit.summary}"
    return Behaviour("not compared", reason)
