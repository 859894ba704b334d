"""The steps as text for a terminal: each as the lines that it changed."""

from collections.abc import Iterator, Mapping, Sequence

import click

from codegen.emulator import Counts
from codegen.explain import wording
from codegen.explain.builds import Build, Code
from codegen.explain.listings import Line
from codegen.explain.measuring import Measurement
from refimpl.errors import counted

CONTEXT = 2  # lines around a change
_COLOURS = {"+": "green", "-": "red", " ": None}


def _line(text: str, colour: str | None = None, *, bold: bool = False, dim: bool = False) -> str:
    return click.style(wording.visible(text.rstrip()), fg=colour, bold=bold or None, dim=dim or None)


def _excerpt(lines: Sequence[Line]) -> Iterator[str]:
    changed = [at for at, line in enumerate(lines) if line.change != " "]
    shown = {near for at in changed for near in range(at - CONTEXT, at + CONTEXT + 1)}
    for at, line in enumerate(lines):
        if at in shown:
            yield _line(f"  {line.change} {line.text}", _COLOURS[line.change])
        elif at - 1 in shown or (at == 0 and shown):
            yield _line("    ...", dim=True)
    if not changed:
        yield _line("    (the loops read as before)", dim=True)


def _kernel(code: Code, language: str, counts: Mapping[int, Counts]) -> Iterator[str]:
    for stage in code.history.stages:
        yield _line(f"  stage {stage.name}: {stage.kind}, {stage.fate}")
    for number, step in enumerate(code.history.steps, 1):
        yield ""
        yield _line(f"{number}. {step.kind}: {step.directive or step.name}", "cyan", bold=True)
        if step.kind == "lowering":
            yield from (_line(f"    {line.text}") for line in step.lines)
        else:
            yield from _excerpt(step.lines)
    if code.history.idle_passes:
        yield ""
        yield _line(f"passes that changed nothing: {', '.join(code.history.idle_passes)}", dim=True)
    yield ""
    yield _line(f"as {language}:", "cyan", bold=True)
    for number, line in zip(code.lines, code.text, strict=True):
        yield _line(f"    {line}") + (_line(_counted(counts[number]), dim=True) if number in counts else "")


def _counted(counts: Counts) -> str:
    facts = [f"{counted(counts.sectors, 'sector')} (fewest {counts.fewest_sectors:,})"] * bool(counts.sectors)
    facts += [counted(counts.bank_conflicts, "bank conflict")] * bool(counts.shared_accesses)
    facts += [f"{counts.divergent_branches} of {counts.branches} divergent"] * bool(counts.divergent_branches)
    return f"  // {', '.join(facts)}" if facts else ""


def lines(build: Build, measurements: Sequence[Measurement]) -> Iterator[str]:
    """With colours, which `click.echo` drops where there is no terminal."""
    plan, language, calls = build.plan, build.target.language, counted(len(build.calls), "call")
    yield _line(f"{plan.program.name}, as {language} ({build.schedule} schedule): {calls}", bold=True)
    seconds = measurements[0].seconds if measurements and not plan.machine.is_gpu else []
    counts = next((each.counts for each in measurements if each.build is build), {})
    for at, code in enumerate(build.codes):
        own = [number for number, call in enumerate(build.calls) if call.code == at]
        facts = [counted(len(own), "call"), *filter(None, dict.fromkeys(build.calls[x].when for x in own))]
        facts += [wording.duration(sum(seconds[number] for number in own))] if seconds else []
        yield ""
        yield _line(
            f"==== kernel {at + 1} of {len(build.codes)}: {code.name} ({', '.join(facts)})", bold=True
        )
        yield from (_line(f"  {node!r}") for node in build.calls[own[0]].nodes)
        yield from _kernel(code, language, counts)
    for each in measurements:
        yield ""
        yield from summary(each)


def summary(measurement: Measurement) -> Iterator[str]:
    report = measurement.report
    yield _line(f"on {measurement.backend}: {report}", None if report.ok else "red")
    for each in measurement.outputs:
        used = f"{wording.share(each.share)} of its bound"
        yield _line(f"error of {each.output!r}: at most {each.error:.3g}, and at most {used}")
    if measurement.timing:
        yield _line(f"time: {measurement.timing}")
