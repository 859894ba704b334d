"""Reports: a verdict, and for a failure where it is, how far off, and how to see it again."""

import functools
import json
import math
import textwrap
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, replace
from importlib.metadata import version
from typing import TYPE_CHECKING, Any, Literal, TypeAlias

import numpy as np

from refimpl.exact.rounding import FORMATS, wide
from refimpl.float_mode import standard_mode
from refimpl.graph import Array
from refimpl.graph.values import printable
from refimpl.oracle.bounds.intervals import Interval, ordinal

if TYPE_CHECKING:
    from refimpl.oracle.bounds.propagation import Expectation

    WrongRun = tuple[Mapping[str, Array], Mapping[str, Expectation]]  # the results, and their bounds

Verdict: TypeAlias = Literal["pass", "wrong", "crashed", "timeout", "unsupported", "inconclusive"]

FAULTS = ("wrong", "crashed", "timeout")  # the verdicts that lay a fault on the backend
SHOWN = 5  # the worst elements kept of each output
BLIND_SPOTS_SHOWN = 3


@dataclass(frozen=True)
class Element:
    """A wrong element. `low` and `high` are None for an index that is judged by its element's rank."""

    index: tuple[int, ...]
    got: float
    exact: float
    low: float | None
    high: float | None
    ulps: int | None  # from the exact value, for finite floats


@dataclass(frozen=True)
class Finding:
    """The elements of one output that are outside their bounds."""

    output: str
    dtype: str
    count: int
    size: int
    worst: tuple[Element, ...]
    pattern: str

    @staticmethod
    def of(output: str, exact: Array, got: Array, interval: Interval, wrong: Array) -> "Finding":
        places, floats = np.argwhere(wrong), got.dtype in FORMATS
        distance = np.nan_to_num(np.abs(wide(got[wrong]) - wide(exact[wrong])), nan=np.inf)
        worst = []
        for place in places[np.argsort(-distance, stable=True)[:SHOWN]]:
            at = tuple(place.tolist())
            mine, true, low, high = (
                float(x[at]) if floats else int(ordinal(x)[at])
                for x in (got, exact, interval.low, interval.high)
            )
            finite = floats and math.isfinite(mine) and math.isfinite(true)
            ulps = abs(int(ordinal(got)[at]) - int(ordinal(exact)[at])) if finite else None
            ranked = (
                (interval.usual or interval).admits and interval.unknown[at] and exact.dtype not in FORMATS
            )
            worst.append(Element(at, mine, true, None if ranked else low, None if ranked else high, ulps))
        return Finding(
            output, got.dtype.name, len(places), got.size, tuple(worst), _pattern(places, got, wrong)
        )

    @property
    def headline(self) -> str:
        verb = "is outside its bound" if self.count == 1 else "are outside their bounds"
        return f"{self.count} of {self.size} elements of {self.output!r} {verb}"

    def lines(self) -> list[str]:
        return [self._line(element) for element in self.worst] + [self.pattern] * bool(self.pattern)

    def _line(self, element: Element) -> str:
        def shown(number: float) -> str:
            short = isinstance(number, float) and self.dtype != "float64"
            return str(np.float32(number) if short else number)

        if element.low is None or element.high is None:
            allowed = "any other index whose element can rank there"
        elif element.got == element.exact:
            allowed = "only that sign of zero"
        elif element.low == element.high or math.isnan(element.low):
            allowed = (
                "±0" if shown(element.low) == shown(element.exact) or not element.low else shown(element.low)
            )
        else:
            allowed = f"{shown(element.low)} to {shown(element.high)}"
        place = f"{printable(self.output)}[{', '.join(map(str, element.index))}]"
        off = f"  ({element.ulps} ULP off)" if element.ulps and element.got != element.exact else ""
        return f"{place}  got {shown(element.got)}  exact {shown(element.exact)}  allowed {allowed}{off}"


def _pattern(places: Array, got: Array, wrong: Array) -> str:
    """What the wrong elements have in common, if anything."""
    if len(places) < 2:
        return ""
    names = {got.ndim - 1: "column", got.ndim - 2: "row"} if got.ndim > 1 else {}
    shared = []
    for axis, size in enumerate(got.shape):
        low, high = int(places[:, axis].min()), int(places[:, axis].max())
        what = names.get(axis, "position")
        along = "" if axis in names or got.ndim == 1 else f" of axis {axis}"
        if low == high and size > 1:
            which = {0: f"the first {what}", size - 1: f"the last {what}"}.get(low, f"{what} {low}")
            shared.append(f"lie in {which}{along}")
        elif high - low < size // 2:
            shared.append(f"lie in {what}s {low} to {high}{along}")
    if np.all(got[wrong] != got[wrong]):
        shared.append("are NaN")
    elif not np.any(got[wrong]):
        shared.append("are zero")
    return f"all {len(places)} {' and '.join(shared).replace('and lie', 'and')}" if shared else ""


@dataclass(frozen=True)
class Culprit:
    """The nodes that compute a wrong value from the backend's own operands. `output` names that value."""

    nodes: tuple[str, ...]
    output: str
    fused: bool  # it is right if the values between these nodes are outputs too
    finding: Finding | None
    within: tuple[str, ...] = ()  # the loops, with their steps, and the branches that they are in

    def lines(self) -> list[str]:
        if self.fused:
            title = (
                f"first wrong span of {len(self.nodes)} nodes, which is right with its intermediates exposed:"
            )
        else:
            title = "first wrong node, on the backend's own operands:"
        nodes = self.nodes if len(self.nodes) <= 12 else (*self.nodes[:6], "...", *self.nodes[-5:])
        found = [self.finding.headline, *self.finding.lines()] if self.finding else []
        return [title, *(f"  {line}" for line in (*self.within, *nodes, *found))]


@dataclass(frozen=True)
class BlindSpot:
    """A standard fault that none of the inputs tried would have exposed. `node` names the node's result."""

    node: str
    op: str
    fault: str
    advice: str
    alike: int = 0  # how many other nodes of the same kind were not examined

    @property
    def key(self) -> tuple[str, str]:
        """What stays the same when the program is made at other sizes."""
        return self.node, self.fault

    def __str__(self) -> str:
        others = f" and {self.alike} like it" if self.alike else ""
        return f"{self.op} {self.node!r}{others}: {self.fault} ({self.advice})"


@functools.cache
def _versions() -> dict[str, str]:
    return {name: version(name) for name in ("exactop", "numpy", "onnx")}


@dataclass(frozen=True, repr=False)
class Report:
    """The outcome of `check` or `compare`. `inputs` are those on which the backend failed, if it did."""

    verdict: Verdict
    summary: str
    program: str
    profile: str
    seed: int | None = None  # None if nothing was drawn
    tried: tuple[str, ...] = ()  # the input families, in order: a failure is on the last
    statistical: bool = False
    findings: tuple[Finding, ...] = ()
    notes: tuple[str, ...] = ()
    inputs: Mapping[str, Array] | None = field(default=None, compare=False)
    unspecified: tuple[Finding, ...] = ()  # differences where ONNX is silent, which are no failure
    consistent_with: str | None = None  # a looser profile under which a wrong backend passes
    culprit: Culprit | None = None
    _wrong_run: "WrongRun | None" = field(default=None, compare=False, kw_only=True)
    versions: Mapping[str, str] = field(default_factory=_versions, compare=False)
    reproduce: str | None = None
    blind_spots: tuple[BlindSpot, ...] = ()
    sizes: dict[str, int] | None = field(default=None, hash=False)  # the least that fail, of those given
    layouts: dict[str, str] | None = field(default=None, hash=False)  # by input, if only a view of it fails
    arithmetic: str | None = None  # one with which the spec gives the same wrong results
    unjudged: tuple[str, ...] = ()  # the nodes whose ops we lack, and whose results were taken on trust

    @property
    def ok(self) -> bool:
        return self.verdict == "pass"

    def __getstate__(self) -> dict[str, object]:
        """A wrong run's intervals hold functions, which cannot be sent to another process."""
        return vars(self) | {"_wrong_run": None}

    def __bool__(self) -> bool:
        """So that `assert check(...)` can fail."""
        return self.ok

    @standard_mode()
    def __repr__(self) -> str:
        failed = self.inputs is not None
        context = [f"sizes: {sizes_text(self.sizes)}"] if self.sizes else []
        context += [f"inputs: {self.tried[-1]}"] if failed else []
        context += [] if self.seed is None else [f"seed {self.seed}"]
        summary, newline, more = self.summary.partition("\n")
        lines = [
            f"{self.verdict}: {summary} ({', '.join([*context, f'{self.profile} profile'])}){newline}{more}"
        ]
        for at, finding in enumerate(self.findings):
            lines += [finding.headline] * (at > 0) + finding.lines()
        lines += self.culprit.lines() if self.culprit else []
        for finding in self.unspecified:
            differ = (
                f"{finding.count} of {finding.size} elements of {finding.output!r} differ from the reference"
            )
            lines += [
                f"unspecified, and no failure: {differ}",
                f"  {finding.lines()[0].partition('  allowed')[0]}",
            ]
        lines += self.notes
        lines += [f"blind spot: {spot}" for spot in self.blind_spots[:BLIND_SPOTS_SHOWN]]
        if len(self.blind_spots) > BLIND_SPOTS_SHOWN:
            lines.append(f"and {len(self.blind_spots) - BLIND_SPOTS_SHOWN} more, in the report's blind_spots")
        if self.verdict in FAULTS:
            lines.append(f"versions: {', '.join(map(' '.join, self.versions.items()))}")
        if self.reproduce:
            lines.append(f"reproduce: {self.reproduce}")
        return "\n  ".join(lines)

    def _repr_html_(self) -> str:
        from refimpl.graph import display

        unjudged = self.verdict in ("unsupported", "inconclusive")
        colour = display.GREEN if self.ok else display.AMBER if unjudged else display.RED
        headline, _, details = repr(self).removeprefix(f"{self.verdict}: ").partition("\n")
        parts = [display.code(textwrap.dedent(details))] if details else []
        return display.card(self.verdict, headline, *parts, colour=colour)

    @standard_mode()
    def to_json(self) -> str:
        """All but the inputs, as JSON text. Infinities and NaN are the strings "inf", "-inf" and "nan"."""
        fields = {name: value for name, value in vars(self).items() if name not in ("inputs", "_wrong_run")}
        return json.dumps(_plain(fields | {"ok": self.ok}), indent=2, allow_nan=False)


def sizes_text(sizes: Mapping[str, int]) -> str:
    return ", ".join(f"{printable(name)}={size}" for name, size in sizes.items())


def wrong_run(report: Report) -> "WrongRun | None":
    """The results that a report's findings are about. Running the backend again may not give the same."""
    return report._wrong_run


def with_notes(report: Report, *notes: str) -> Report:
    return replace(report, notes=(*report.notes, *notes))


def _plain(item: Any) -> Any:
    if isinstance(item, Finding | Culprit | BlindSpot):
        return _plain(asdict(item))
    if isinstance(item, dict):
        return {key: _plain(value) for key, value in item.items()}
    if isinstance(item, list | tuple):
        return [_plain(each) for each in item]
    return str(item) if isinstance(item, float) and not math.isfinite(item) else item
