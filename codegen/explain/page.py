"""The page: one HTML file with its style, its script and its data inside."""

import base64
import hashlib
from collections.abc import Sequence
from importlib.resources import files
from typing import Any

import jinja2

from codegen.explain import accuracy, wording
from codegen.explain.builds import Build
from codegen.explain.faults import FaultSite
from codegen.explain.measuring import Measurement
from codegen.explain.onnx_names import onnx_nodes
from codegen.explain.page_data import PageData
from refimpl.errors import counted

SCRIPTS = (
    "data",
    "choices",
    "listing",
    "tile",
    "heat",
    "graph",
    "search",
    "steps",
    "text",
    "page",
    "controls",
)
STYLES = ("page", "graph", "listing", "results")
MAX_HEAT_MAPS = 6


def _asset(name: str) -> str:
    return files(__package__).joinpath("templates", name).read_text("utf-8")


def _environment() -> jinja2.Environment:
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
        "positions": wording.positions,
        "counted": counted,
        "visible": wording.visible,
    }
    return environment


def render(
    builds: Sequence[Build],
    measurements: Sequence[Measurement],
    notes: Sequence[str] = (),
    uncounted: str = "",
) -> str:
    """The page opens on the first fault, or else on the first build.

    The first measurement is that of the backend that was asked for. `uncounted` says why none has counters.
    """
    on_cpu = next(build for build in builds if not build.plan.machine.is_gpu)
    program, seconds = on_cpu.plan.program, measurements[0].seconds if measurements else []
    fault = next(filter(None, (FaultSite.of(each, program) for each in measurements)), None)
    shown = fault.measurement if fault else next(iter(measurements), None)
    model, data, pictured = onnx_nodes(program), PageData(), []
    for build in builds:
        other = next((each for each in builds if each is not build), None)
        counts = next((each.counts for each in measurements if each.build is build), {})
        pictured.append(data.build(build, other, model, seconds if build is on_cpu else [], counts))
    mapped = [each for each in shown.outputs if each.heat][:MAX_HEAT_MAPS] if shown else []
    whole = {
        "builds": pictured,
        "model": [[data.number(x.name), data.number(x.op), [*map(data.number, x.results)]] for x in model],
        "heatMaps": [data.heat(each.output, each.heat) for each in mapped if each.heat],
        "fault": fault and _site(fault, builds),
        "blindNodes": [wording.visible(x.node) for x in shown.report.blind_spots] if shown else [],
        "uncounted": uncounted,
        "texts": list(data.texts),
    }
    script = "\n".join(_asset(f"{name}.js") for name in SCRIPTS)
    return (
        _environment()
        .get_template("page.html")
        .render(
            program=program,
            builds=builds,
            on_cpu=on_cpu,
            measurements=measurements,
            measurement=shown,
            fault=fault,
            mapped=[each.output for each in mapped],
            slowest=_slowest(on_cpu, seconds),
            bands=list(accuracy.BANDS),
            notes=notes,
            data=whole,
            style="\n".join(_asset(f"{name}.css") for name in STYLES),
            script=script,
            script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        )
    )


def _site(fault: FaultSite, builds: Sequence[Build]) -> dict[str, Any]:
    ran = fault.measurement.build
    return {
        "build": next((at for at, build in enumerate(builds) if build is ran), None),
        "call": fault.call,
        "step": fault.step,
        "idlePass": fault.idle_pass,
        "nodes": [*map(wording.visible, fault.nodes)],
        "why": [wording.visible(note.strip()) for note in fault.measurement.blame.notes[1:2]],
        "accesses": [[x.line, f"{x.thread} {x.deed}"] for x in fault.trap.accesses if x.line]
        if fault.trap
        else [],
    }


def _slowest(build: Build, seconds: Sequence[float]) -> list[tuple[int, int, float]]:
    """For each kernel, its first call, how many there are, and their time."""
    calls: dict[int, list[int]] = {}
    for at, call in enumerate(build.calls if seconds else []):
        calls.setdefault(call.code, []).append(at)
    found = [(own[0], len(own), sum(seconds[at] for at in own)) for own in calls.values()]
    return sorted(found, key=lambda each: -each[2])
