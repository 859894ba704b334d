"""What the page's script shows, as plain data."""

import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import astuple, dataclass, field
from typing import Any

import numpy as np

from codegen.emulator import Counts
from codegen.explain import graph, wording
from codegen.explain.accuracy import HeatMap
from codegen.explain.builds import Build, Code, KernelCall
from codegen.explain.history import Revision
from codegen.explain.onnx_names import OnnxNode, by_result
from codegen.explain.tiles import Tile
from codegen.scheduling.plan import Directive
from refimpl.graph import Array


def _runs(values: Array) -> list[int]:
    """The differences between neighbours, as pairs of a difference and how often it comes in a row."""
    steps = np.diff(values.ravel().astype(int), prepend=0).tolist()
    return [number for step, run in itertools.groupby(steps) for number in (step, len(list(run)))]


@dataclass
class PageData:
    """Steps share most of their lines, so a text is stored once and then numbered."""

    texts: dict[str, int] = field(default_factory=dict)

    def number(self, text: str) -> int:
        return self.texts.setdefault(wording.visible(text), len(self.texts))

    def tile(self, tile: Tile) -> dict[str, Any]:
        return {
            "tensor": self.number(tile.tensor),
            "shape": tile.shape,
            "written": tile.written,
            "axes": tile.axes,
            "loops": [[loop.name, loop.extent, loop.kind, loop.role] for loop in tile.loops],
            "columns": tile.turns.shape[1],
            "turns": _runs(tile.turns),
            "marked": _runs(tile.marked),
            "mark": tile.mark,
        }

    def step(self, step: Revision) -> dict[str, Any]:
        return {
            "kind": step.kind,
            "name": step.name,
            "call": self.number(str(step.directive or step.name)),
            "brief": self.number(_brief(step.directive) if step.directive else ""),
            "about": self.number(step.about),
            "lines": [self.number(line.text) for line in step.lines],
            "changes": "".join(line.change for line in step.lines),
            "tile": step.tile and self.tile(step.tile),
        }

    def code(self, code: Code) -> dict[str, Any]:
        stages = [
            {key: self.number(getattr(x, key)) for key in ("name", "kind", "node", "fate")}
            | {"lines": [*map(self.number, x.lines)]}
            for x in code.history.stages
        ]
        return {
            "lines": [code.lines[0], code.lines[-1]],
            "stages": stages,
            "steps": [*map(self.step, code.history.steps)],
            "idle": code.history.idle_passes,
        }

    def call(self, call: KernelCall) -> dict[str, Any]:
        return {
            "name": self.number(call.name),
            "code": call.code,
            "does": self.number(", ".join(dict.fromkeys(x.op for x in call.nodes)) or "; ".join(call.notes)),
            "when": self.number(call.when),
            "isCheck": not call.writes,
            "renamed": [[*map(self.number, pair)] for pair in call.renamed],
            "line": call.line,
        }

    def rows(self, build: Build, model: Sequence[OnnxNode]) -> list[list[Any]]:
        """The graph's, as graph.js reads them."""
        calls = {row: group.call for group in graph.lay_out(build) for row in group.rows}
        places, nodes = {row: at for at, row in enumerate(calls)}, {x: at for at, x in enumerate(model)}
        owners = {name: nodes[node] for name, node in by_result(model, build.plan.nodes).items()}
        return [
            [
                *map(self.number, (row.kind, row.op, row.name, row.type, row.detail)),
                call,
                row.lane,
                [places[source] for source in dict.fromkeys(row.sources)],
                int(row.is_output),
                owners.get(row.name.partition(", ")[0] if row.kind == "control" else row.name),
            ]
            for row, call in calls.items()
        ]

    def build(
        self,
        build: Build,
        other: Build | None,
        model: Sequence[OnnxNode],
        seconds: Sequence[float],
        counts: Mapping[int, Counts],
    ) -> dict[str, Any]:
        target, calls = build.target, [*map(self.call, build.calls)]
        for at, call in enumerate(calls):
            call["others"] = _counterparts(build.calls[at], build, other) if other else []
            if seconds:
                call["time"] = wording.duration(seconds[at])
                call["part"] = round(seconds[at] / (sum(seconds) or math.inf), 4)
        return {
            "target": target.name,
            "onCpu": not build.plan.machine.is_gpu,
            "language": target.language,
            "file": target.entry(build.plan.program) + target.source_suffixes[0],
            "text": [*map(self.number, build.text.splitlines())],
            "header": {
                "file": target.header_name,
                "include": target.include,
                "text": target.header(build.text),
            },
            "counts": {line: astuple(each) for line, each in counts.items()},
            "codes": [*map(self.code, build.codes)],
            "calls": calls,
            "rows": self.rows(build, model),
        }

    def heat(self, name: str, heat: HeatMap) -> dict[str, Any]:
        """A cell has its worst element's place, shade and share, and if wrong, a count and the values."""
        cells = []
        for at in np.ndindex(heat.shares.shape):
            share, wrong = float(heat.shares[at]), int(heat.wrong[at])
            cell = [int(heat.places[at]), _heat(share), self.number(wording.share(share))]
            cells.append([*cell, wrong, str(heat.got[at]), str(heat.exact[at])] if wrong else cell)
        return {
            "name": self.number(name),
            "shape": heat.shape,
            "axis": heat.axis,
            "block": heat.block,
            "columns": heat.shares.shape[1],
            "cells": cells,
        }


def _brief(directive: Directive) -> str:
    """Its arguments, without the stage if there are others, and with only the last part of a path."""
    keywords = [f"{key}={value}" for key, value in directive.keywords.items()]
    words = [*map(str, directive.args), *keywords]
    return " ".join(word.rpartition("/")[2] for word in words[1:] or words)


def _counterparts(call: KernelCall, build: Build, other: Build) -> list[int]:
    """The other target's calls that compute the same nodes, the likest first. A copy goes with its reader."""
    readers = (each for each in build.calls if set(call.writes) & set(each.reads))
    nodes = set(call.nodes or next(readers, call).nodes)
    found = [at for at, x in enumerate(other.calls) if nodes.intersection(x.nodes) or x.name == call.name]
    needed = {name for at in found for name in other.calls[at].reads}
    found += [at for at, x in enumerate(other.calls) if not x.nodes and needed.intersection(x.writes)]

    def likeness(at: int) -> tuple[bool, bool, int]:
        each = other.calls[at]
        return each.name == call.name, bool(each.writes) == bool(call.writes), len(nodes & set(each.nodes))

    return sorted(dict.fromkeys(found), key=likeness, reverse=True)


def _heat(share: float) -> int:
    """Four shades within the bound, and four beyond it."""
    if share > 1:
        return 4 + (3 if share > 1000 else int(math.log10(share)))
    return int(np.searchsorted([0, 0.1, 0.5], share))
