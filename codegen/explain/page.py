"""The page: one HTML file with its style, its script and its data inside."""

import base64
import hashlib
import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from importlib.resources import files
from typing import Any

import jinja2
import numpy as np

from codegen.explain import accuracy, graph, wording
from codegen.explain.builds import Build, Code, KernelCall
from codegen.explain.history import Revision
from codegen.explain.measuring import Measurement
from codegen.explain.tiles import Tile
from codegen.scheduling.plan import Directive
from refimpl.errors import counted
from refimpl.graph import Array

SCRIPTS = ("listing.js", "tile.js", "page.js")


def _runs(values: Array) -> list[int]:
    """The differences between neighbours, as pairs of a difference and how often it comes in a row."""
    steps = np.diff(values.ravel().astype(int), prepend=0).tolist()
    return [number for step, run in itertools.groupby(steps) for number in (step, len(list(run)))]


@dataclass
class _Data:
    """What the script shows. Steps share most of their lines, so a text is stored once and then numbered."""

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
        stages = [vars(x) | {"lines": [*map(self.number, x.lines)]} for x in code.history.stages]
        return {
            "name": code.name,
            "text": [*map(self.number, code.text)],
            "stages": stages,
            "steps": [*map(self.step, code.history.steps)],
            "idle": code.history.idle_passes,
        }

    def build(self, build: Build, other: Build | None, times: Sequence[str]) -> dict[str, Any]:
        calls = [
            {
                "name": call.name,
                "code": call.code,
                "ops": [node.op for node in call.nodes],
                "when": call.when,
                "isCheck": not call.writes,
                "time": times[at] if times else None,
                "others": _counterparts(call, build, other) if other else [],
            }
            for at, call in enumerate(build.calls)
        ]
        codes = [*map(self.code, build.codes)]
        return {
            "target": build.target.name,
            "onCpu": not build.plan.machine.is_gpu,
            "language": build.target.language,
            "codes": codes,
            "calls": calls,
        }


def _brief(directive: Directive) -> str:
    """Its arguments, without the stage if there are others, and with only the last part of a path."""
    keywords = [f"{key}={value}" for key, value in directive.keywords.items()]
    words = [*map(str, directive.args), *keywords]
    return " ".join(word.rpartition("/")[2] for word in words[1:] or words)


def _counterparts(call: KernelCall, build: Build, other: Build) -> list[int]:
    """The other target's calls that compute the same nodes. A copy goes with the kernel that reads it."""
    readers = (each for each in build.calls if set(call.writes) & set(each.reads))
    nodes = set(call.nodes or next(readers, call).nodes)
    found = [at for at, each in enumerate(other.calls) if nodes.intersection(each.nodes) or each == call]
    needed = {name for at in found for name in other.calls[at].reads}
    return found + [at for at, x in enumerate(other.calls) if not x.nodes and needed.intersection(x.writes)]


def _heat(share: float) -> str:
    """A class of the style sheet: four steps within the bound, and four beyond it."""
    if share > 1:
        return f"over{3 if share > 1000 else int(math.log10(share))}"
    return f"in{int(np.searchsorted([0, 0.1, 0.5], share))}"


def _asset(name: str) -> str:
    return files(__package__).joinpath("templates", name).read_text("utf-8")


def render(builds: Sequence[Build], measurement: Measurement | None, notes: Sequence[str] = ()) -> str:
    """The page opens on the first build."""
    seconds = measurement.seconds if measurement else []
    total, data, shown = sum(seconds) or math.inf, _Data(), []
    for build in builds:
        times = [f"{wording.duration(x)} · {x / total:.1%}" for x in seconds if not build.plan.machine.is_gpu]
        shown.append(data.build(build, next((x for x in builds if x is not build), None), times))
    script = "\n".join(map(_asset, SCRIPTS))
    environment = jinja2.Environment(
        loader=jinja2.FunctionLoader(_asset),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    environment.filters |= {
        "duration": wording.duration,
        "share": wording.share,
        "counted": counted,
        "visible": wording.visible,
        "heat": _heat,
    }
    on_cpu = next(build for build in builds if not build.plan.machine.is_gpu)
    return environment.get_template("page.html").render(
        program=on_cpu.plan.program,
        builds=builds,
        graphs=[graph.lay_out(build) for build in builds],
        on_cpu=on_cpu,
        measurement=measurement,
        seconds=seconds,
        longest=max(seconds, default=0),
        slowest=_slowest(on_cpu, seconds),
        bands=list(accuracy.BANDS),
        notes=notes,
        sizes={"row": graph.ROW, "head": graph.HEAD, "gap": graph.GAP},
        data={"builds": shown, "texts": list(data.texts)},
        style=_asset("page.css"),
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )


def _slowest(build: Build, seconds: Sequence[float]) -> list[tuple[int, int, float]]:
    """For each kernel, its first call, how many there are, and their time."""
    calls: dict[int, list[int]] = {}
    for at, call in enumerate(build.calls if seconds else []):
        calls.setdefault(call.code, []).append(at)
    found = [(own[0], len(own), sum(seconds[at] for at in own)) for own in calls.values()]
    return sorted(found, key=lambda each: -each[2])
