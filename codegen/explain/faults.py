"""Where a failure lies in a build: its nodes, its kernel, its step, and the lines that the emulator names."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from codegen.explain.builds import Build
from codegen.explain.measuring import Measurement
from codegen.harness.blame import CompilerStep
from refimpl.graph import Program
from refimpl.oracle.reports import FAULTS, Report

_COORDINATES = r"(?:\d+|\([\d, ]+\))"
_LINE = r"line \d+(?: of \S+?)?"
_TRAP = re.compile(r"([a-z][a-z -]*) in kernel '([^']*)': (.*)")
_ACCESS = re.compile(
    rf"(thread {_COORDINATES} of block {_COORDINATES}) (.*?) at ((?:{_LINE}, called from )*({_LINE}))"
    r"(?!, called from)(?=[,.]?(?: |$))"
)
_ITEM = re.compile(r"(?:byte|element) -?\d+ of .*")
_QUOTE = re.compile(rf"^ +({_LINE}): (.*)", re.MULTILINE)


@dataclass(frozen=True)
class ThreadAccess:
    """What one thread did. `line` is None if `place` is not in the main text."""

    thread: str
    deed: str
    place: str
    line: int | None
    source: str


@dataclass(frozen=True)
class Trap:
    """A report of the emulator's that names threads. A race has two."""

    kind: str
    kernel: str
    accesses: list[ThreadAccess]
    reason: str

    @staticmethod
    def of(report: Report) -> "Trap | None":
        """From its words, which are all that comes back from a backend's process."""
        if not (found := _TRAP.search(report.summary)) or not (named := [*_ACCESS.finditer(found[3])]):
            return None
        quoted, accesses = dict(_QUOTE.findall(report.summary)), []
        item = _ITEM.search(named[0][2])
        for thread, deed, place, outermost in (each.groups() for each in named):
            deed = deed.removesuffix("it") + item[0] if item and deed.endswith(" it") else deed
            number = outermost.removeprefix("line ")
            line = int(number) if number.isdigit() else None
            accesses.append(ThreadAccess(thread, deed, place, line, quoted.get(outermost, "")))
        return Trap(found[1], found[2], accesses, found[3][named[-1].end() :].lstrip("., "))


@dataclass(frozen=True)
class FaultSite:
    """`call` and `step` are places in the measurement's build. A step beyond the last is the text itself."""

    measurement: Measurement
    nodes: list[str]  # by their first results
    call: int | None
    step: int | None
    trap: Trap | None

    @property
    def idle_pass(self) -> str:
        """The pass at fault, if it is so by leaving the kernel as it was."""
        blamed = self.measurement.blame.step
        is_idle = self.call is not None and self.step is None
        return str(blamed.which) if is_idle and blamed and blamed.kind == "pass" else ""

    @staticmethod
    def of(measurement: Measurement, program: Program) -> "FaultSite | None":
        report, build = measurement.report, measurement.build
        if report.verdict not in FAULTS:
            return None
        nodes, trap = _wrong_nodes(report, program), Trap.of(report)
        if build is None:
            return FaultSite(measurement, nodes, None, None, trap)
        everywhere = range(len(build.calls))
        calls = [at for at in everywhere if any(x.outputs[0].name in nodes for x in build.calls[at].nodes)]
        if trap:
            calls = [at for at in everywhere if build.codes[build.calls[at].code].symbol == trap.kernel]
        steps = _steps(build, calls or everywhere, measurement.blame.step)
        if len(steps) == 1 or (steps and calls):
            return FaultSite(measurement, nodes, *steps[0], trap)
        return FaultSite(measurement, nodes, next(iter(calls), None), None, trap)


def _wrong_nodes(report: Report, program: Program) -> list[str]:
    """A program with no intermediates needs no tracing: its first wrong output is its first wrong node."""
    if report.culprit:
        return [re.split(", | = ", node, maxsplit=1)[0] for node in report.culprit.nodes]
    wrong = {finding.output for finding in report.findings}
    if all(y in program.outputs for node in program.nodes for y in node.outputs):
        return [x.outputs[0].name for x in program.nodes if any(y.name in wrong for y in x.outputs)][:1]
    return []


def _steps(build: Build, calls: Sequence[int], blamed: CompilerStep | None) -> list[tuple[int, int]]:
    """Those of some calls that have this step, each with its place among their steps."""
    found = []
    for at in calls if blamed else ():
        assert blamed is not None
        steps = build.codes[build.calls[at].code].history.steps
        if blamed.kind == "directive":
            numbers = build.replay.numbers(build.calls[at].name)
            last = sum(step.kind != "pass" for step in steps) - 1  # shared code may have had other directives
            found += [(at, min(place, last)) for place, x in enumerate(numbers) if x == blamed.which]
        elif blamed.kind == "pass":
            found += [(at, place) for place, x in enumerate(steps) if (x.kind, x.name) == blamed]
        else:
            found.append((at, 0 if blamed.kind == "lowering" else len(steps)))
    return found
