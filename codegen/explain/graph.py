"""The graph, laid out as a history of commits is: a row for each node, and edges in lanes beside the rows.

Rows come in the order in which they run, grouped by kernel. A node that is inlined twice has two rows.
"""

import itertools
import posixpath
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from codegen.explain.builds import Build, KernelCall
from refimpl.graph import Node, Value
from refimpl.graph.dtypes import type_text

ROW, HEAD, GAP = 22, 26, 8  # pixels
GUTTER, PITCH, MARGIN = 66, 11, 24  # the most for all lanes, the most for one, and what lies left of them


@dataclass(eq=False)
class GraphRow:
    """`kind` is "input", "op", "view" for a node that needs no code, or "copy" for code that is no node."""

    kind: str
    op: str
    name: str
    type: str
    detail: str
    sources: list["GraphRow"] = field(default_factory=list)
    is_output: bool = False
    x: float = 0
    y: float = 0


@dataclass
class Group:
    call: int | None  # None for rows outside any kernel
    rows: list[GraphRow]

    @property
    def scope(self) -> str:
        """The start that its names share, if they are paths, as exporters make them."""
        names = [row.name for row in self.rows if row.kind == "op"]
        if not names or not all(re.fullmatch(r"(/[\w.]+)+", name) for name in names):
            return ""
        shared = posixpath.commonpath([posixpath.dirname(name) for name in names])
        return "" if shared == "/" else f"{shared}/"


@dataclass(frozen=True)
class Graph:
    groups: list[Group]
    edges: list[tuple[str, int | None, int | None]]  # an SVG path, and the calls at its two ends
    width: float
    height: int


class _Rows:
    def __init__(self, build: Build) -> None:
        self.program, self.groups = build.plan.program, list[Group]()
        self.order = {node: at for at, node in enumerate(build.plan.nodes)}
        self.computed = {node for call in build.calls for node in call.nodes}
        self.inputs = {value.name: value for value in self.program.inputs}
        self.outputs = {value.name for value in self.program.outputs}
        self.latest: dict[str, GraphRow] = {}  # by the name of a value
        self.writers: dict[str, Group] = {}  # by the name of a buffer
        for at, call in enumerate(build.calls):
            self._kernel(at, call)
        unseen = [value for value in build.plan.tensors.flow.outputs if value.name not in self.latest]
        self._enter(value.name for value in self.program.inputs)
        self.groups.append(Group(None, self._rows(value.node for value in unseen if value.node)))

    def _enter(self, names: Iterable[str]) -> None:
        """Gives those inputs that have no row yet one each."""
        for name in names:
            if name in self.inputs and name not in self.latest:
                self.latest[name] = row = self._row("input", "input", self.inputs[name], "")
                self.groups.append(Group(None, [row]))

    def _row(self, kind: str, op: str, value: Value, detail: str) -> GraphRow:
        shown = type_text(value.dtype, value.shape)
        return GraphRow(
            kind, op, value.name, shown, detail or repr(value), is_output=value.name in self.outputs
        )

    def _rows(self, nodes: Iterable[Node]) -> list[GraphRow]:
        """For some nodes, and for the views through which they read."""
        found, waiting = set[Node](), list(nodes)
        while waiting:
            if (node := waiting.pop()) not in found:
                found.add(node)
                waiting += [x.node for x in node.inputs if x.node and x.node not in self.computed]
        rows = []
        for node in sorted(found, key=self.order.__getitem__):
            self._enter(value.name for value in node.inputs)
            row = self._row("op" if node in self.computed else "view", node.op, node.outputs[0], repr(node))
            row.sources = [self.latest[x.name] for x in node.inputs if x.name in self.latest]
            self.latest |= dict.fromkeys((value.name for value in node.outputs), row)
            rows.append(row)
        return rows

    def _kernel(self, at: int, call: KernelCall) -> None:
        self._enter(call.reads)
        rows = self._rows(call.nodes)
        if not rows:
            rows = [
                GraphRow("copy", "copy", call.name, "", f"{call.name} = a copy of {', '.join(call.reads)}")
            ]
            rows[0].sources = [self.latest[name] for name in call.reads if name in self.latest]
        for writer in (self.writers[name] for name in call.reads if name in self.writers):
            if not any(source in writer.rows for row in rows for source in row.sources):
                rows[0].sources.append(writer.rows[-1])  # through a buffer that is no value of the graph
        self.groups.append(Group(at, rows))
        self.writers |= dict.fromkeys(call.writes, self.groups[-1])


def _lanes(rows: Sequence[GraphRow]) -> dict[GraphRow, int]:
    """A row keeps the first free lane down to its last reader."""
    last = {source: at for at, row in enumerate(rows) for source in row.sources}
    lanes: dict[GraphRow, int] = {}
    busy: dict[int, int] = {}
    for at, row in enumerate(rows):
        lanes[row] = next(lane for lane in itertools.count() if busy.get(lane, 0) <= at)
        busy[lanes[row]] = last.get(row, at)
    return lanes


def _path(source: GraphRow, reader: GraphRow) -> str:
    across = round(reader.x - source.x, 1)
    return f"M{source.x:g} {source.y:g}V{reader.y - ROW:g}c0 {ROW / 2} {across} {ROW / 2} {across} {ROW}"


def lay_out(build: Build) -> Graph:
    groups = [group for group in _Rows(build).groups if group.rows]
    calls = {row: group.call for group in groups for row in group.rows}
    lanes = _lanes(list(calls))
    widest = max(lanes.values(), default=0)
    pitch, top = min(PITCH, GUTTER / max(widest, 1)), GAP
    for group in groups:
        top += 0 if group.call is None else HEAD
        for row in group.rows:
            row.x, row.y = round(MARGIN + pitch * lanes[row], 1), top + ROW / 2
            top += ROW
        top += GAP
    edges = [(_path(x, row), calls[x], calls[row]) for row in calls for x in dict.fromkeys(row.sources)]
    return Graph(groups, edges, round(MARGIN + pitch * widest + 4), top)
