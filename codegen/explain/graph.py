"""The graph, laid out as a history of commits is: a row for each node, and edges in lanes beside the rows.

Rows come in the order in which they run, grouped by kernel. A node that is inlined twice has two rows.
"""

import itertools
from collections.abc import Iterable
from dataclasses import dataclass, field

from codegen.explain.builds import Build, KernelCall
from codegen.ir.control import Control, Repeat
from refimpl.graph import Node, Value
from refimpl.graph.dtypes import type_text


@dataclass(eq=False)
class GraphRow:
    """`kind` is "input", "op", "view" for a node that needs no code, "fixed" for one that is computed at
    build time, "control" for the start of a loop or of a branch's side, or "copy" for code that is no node.
    """

    kind: str
    op: str
    name: str
    type: str
    detail: str
    sources: list["GraphRow"] = field(default_factory=list)
    is_output: bool = False
    lane: int = 0


@dataclass
class Group:
    call: int | None  # None for rows outside any kernel
    rows: list[GraphRow]


class _Rows:
    def __init__(self, build: Build) -> None:
        self.program, self.groups = build.plan.program, list[Group]()
        self.order = {node: at for at, node in enumerate(build.plan.nodes)}
        self.computed = {node for call in build.calls for node in call.nodes}
        self.inputs = {value.name: value for value in self.program.inputs}
        self.outputs = {value.name for value in self.program.outputs}
        self.latest: dict[str, GraphRow] = {}  # by the name of a value
        self.writers: dict[str, Group] = {}  # by the name of a buffer
        self.tensors, self.entered = build.plan.tensors, set[Control]()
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

    def _kind(self, node: Node) -> str:
        is_fixed = node.outputs[0].name in self.tensors.fixed and self.tensors.is_computed(node)
        return "op" if node in self.computed else "fixed" if is_fixed else "view"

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
            row = self._row(self._kind(node), node.op, node.outputs[0], repr(node))
            row.sources = [self.latest[x.name] for x in node.inputs if x.name in self.latest]
            self.latest |= dict.fromkeys((value.name for value in node.outputs), row)
            rows.append(row)
        return rows

    def _kernel(self, at: int, call: KernelCall) -> None:
        self._enter(call.reads)
        self._enter(x.name for node in call.nodes for x in node.inputs)
        for control in (each for each in call.within if each not in self.entered):
            self.entered.add(control)
            op, result = "loop" if isinstance(control, Repeat) else "branch", control.note.partition(" = ")[0]
            self.groups.append(Group(None, [GraphRow("control", op, result, str(control), control.note)]))
        rows = self._rows(call.nodes)
        if not rows:
            detail = "; ".join(call.notes) or f"{call.name} = a copy of {', '.join(call.reads)}"
            rows = [GraphRow("copy", "copy", call.name, "", detail)]
            rows[0].sources = [self.latest[name] for name in call.reads if name in self.latest]
        for writer in (self.writers[name] for name in call.reads if name in self.writers):
            if not any(source in writer.rows for row in rows for source in row.sources):
                rows[0].sources.append(writer.rows[-1])  # through a buffer that is no value of the graph
        self.groups.append(Group(at, rows))
        self.writers |= dict.fromkeys(call.writes, self.groups[-1])


def lay_out(build: Build) -> list[Group]:
    """A row keeps the first free lane down to its last reader."""
    groups = [group for group in _Rows(build).groups if group.rows]
    rows = [row for group in groups for row in group.rows]
    last = {source: at for at, row in enumerate(rows) for source in row.sources}
    busy: dict[int, int] = {}
    for at, row in enumerate(rows):
        row.lane = next(lane for lane in itertools.count() if busy.get(lane, 0) <= at)
        busy[row.lane] = last.get(row, at)
    return groups
