"""Judges the runs that are timed, as a fast result is worth nothing if it is wrong."""

from collections.abc import Sequence

from refimpl.graph import Array
from refimpl.oracle.backends.calls import same_bits
from refimpl.oracle.inputs import Trial
from refimpl.oracle.judge import Judge
from refimpl.oracle.reports import FAULTS, Report, with_notes


class Watch:
    """Judges each run on one set of inputs, and keeps the first results and the first failure."""

    def __init__(self, judge: Judge, trial: Trial) -> None:
        self._judge, self._trial, self._last = judge, trial, list[Array]()
        self.expected = judge.expect(trial)
        self.first: dict[str, Array] = {}
        self.report: Report | None = None
        judge.tried.append(trial.label)

    def restart(self) -> Report:
        """The report on the runs so far, of which there must be one. Later runs get a report of their own."""
        report, self.report, self._last = self.report, None, []
        assert report is not None
        return report

    def __call__(self, results: Sequence[Array], during: str = "") -> None:
        if self.report is not None and self.report.verdict in FAULTS:
            return
        if self._last and len(results) == len(self._last) and all(map(same_bits, results, self._last)):
            return
        if (misfit := self._judge.types(self._trial, results)) is not None:
            self.report = misfit
            return
        self._last = [each.copy() for each in results]
        outputs = dict(zip(self.expected, self._last, strict=True))
        if (failure := self._judge.outputs(self._trial, self.expected, outputs)) is not None:
            self.report = with_notes(failure, *[f"it was right at first, and wrong {during}"] * bool(during))
        elif self.report is None:
            self.report, self.first = self._judge.conclude(), outputs
