"""How each kernel came about: its stages, the directives that touched them, and then the passes."""

import inspect
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from codegen import pipeline
from codegen.explain.listings import Line, buffers_of, changes, listing
from codegen.explain.tiles import Tile, tile_of
from codegen.ir.expr import Buffer
from codegen.ir.module import Function
from codegen.ir.stages import Stage
from codegen.passes.nests import stage_nest
from codegen.printers.loops import print_store
from codegen.scheduling.plan import DIRECTIVES, Directive, Plan


@dataclass(frozen=True)
class Revision:
    kind: Literal["lowering", "directive", "pass"]
    name: str
    directive: Directive | None
    about: str
    lines: list[Line]
    tile: Tile | None


@dataclass(frozen=True)
class Origin:
    """A stage as it was first written, and where it is in the finished kernel."""

    name: str
    kind: str
    node: str
    fate: str
    lines: list[str]


@dataclass(frozen=True)
class History:
    stages: list[Origin]
    steps: list[Revision]
    idle_passes: list[str]


@dataclass(frozen=True)
class _Moment:
    """The plan after a directive, and the stages that it made or changed, and removed."""

    directive: Directive | None
    plan: Plan
    touched: set[str]
    removed: set[str]


def _about(function: Callable[..., Any]) -> str:
    text = inspect.getdoc(function) or inspect.getdoc(inspect.getmodule(function)) or ""
    return " ".join(text.partition("\n\n")[0].split())


class Replay:
    """A schedule, one directive at a time. Those after the first `given` were added to make it run."""

    def __init__(self, final: Plan, given: int) -> None:
        self.given = given
        plan = Plan(final.program, final.machine)
        self.moments = [_Moment(None, plan, set(plan.names), set())]
        self.removers: dict[str, str] = {}  # by the name of a stage, the last directive that removed it
        for each in final.directives:
            plan, before = plan.copy(), plan
            DIRECTIVES[each.name](plan, *each.args, **each.keywords)
            self.moments.append(_Moment(each, plan, *plan.changes_since(before)))
            self.removers |= dict.fromkeys(self.moments[-1].removed, each.name)

    def _lineage(self, root: str) -> list[tuple[_Moment, list[Stage]]]:
        """The moments that changed a kernel, each with the stages that were to become part of it.

        It goes backwards. A stage that went away when one of the kernel's changed was merged into that.
        """
        final = self.moments[-1].plan
        members = {stage.name for stage in final.family(final[root])}
        found = []
        for moment in reversed(self.moments):
            members = {name for name in members if name in moment.plan}
            if members & moment.touched:
                found.append((moment, [moment.plan[name] for name in sorted(members, key=moment.plan.rank)]))
                members |= moment.removed
        return found[::-1]

    def numbers(self, root: str) -> list[int]:
        """Those of a kernel's directives, from 1, after a 0 for its lowering."""
        return [len(moment.plan.directives) for moment, _ in self._lineage(root)]

    def _fate(self, stage: str) -> str:
        final = self.moments[-1].plan
        if stage not in final:
            remover = self.removers[stage]
            known = {"inline": "inlined", "precompute": "computed once, at build time"}
            return known.get(remover, f"replaced by {remover}")
        place = final[stage].computed_at
        return f"computed inside loop {place.loop} of {place.stage}" if place else "the kernel's result"

    def history(self, function: Function) -> History:
        """Of a kernel as the schedule leaves it."""
        lineage, final = self._lineage(function.name), self.moments[-1].plan
        steps: list[Revision] = []
        origins: dict[str, Origin] = {}
        shown: list[str] = []
        for moment, stages in lineage:
            plan, directive = moment.plan, moment.directive
            if directive and directive.name == "use_strategy":
                origins = {
                    name: x for name, x in origins.items() if name not in moment.touched | moment.removed
                }
            origins |= {x.name: _origin(plan, x, self._fate(x.name)) for x in stages if x.name not in origins}
            nests = [stage_nest(plan, stage) for stage in stages if not stage.computed_at]
            old, shown = shown, listing(buffers_of(nests), nests)
            named = [stage for stage in stages if directive and stage.name == directive.args[0]]
            tile = tile_of(plan, (named or stages)[-1])
            if directive is None:
                about = "Each op as it is defined: a loop nest for each stage, and nothing fused."
                steps.append(Revision("lowering", "plain", None, about, [*changes(shown, shown)], tile))
                continue
            about = _about(DIRECTIVES[directive.name])
            if len(plan.directives) > self.given:
                about += " The compiler added this, as the schedule gave these loops no threads."
            steps.append(
                Revision("directive", directive.name, directive, about, [*changes(old, shown)], tile)
            )
        passes = dict(_passes(function, final, shown))
        steps += filter(None, passes.values())
        packed = [_packed(final.packed[x.name], x) for x in function.params if x.name in final.packed]
        return History(
            [*packed, *origins.values()], steps, [name for name, step in passes.items() if not step]
        )


def _passes(function: Function, plan: Plan, shown: Sequence[str]) -> Iterator[tuple[str, Revision | None]]:
    table = pipeline.passes_for(plan.machine)
    buffers, tile = buffers_of([function.body]), tile_of(plan, plan[function.name])
    for name, after in pipeline.steps(function, table):
        if name in table:
            old, shown = shown, shown if after is function else listing(buffers, [after.body])
            step = Revision("pass", name, None, _about(table[name]), [*changes(old, shown)], tile)
            yield name, None if after is function else step
        function = after


def _origin(plan: Plan, stage: Stage, fate: str) -> Origin:
    kind = "routine" if stage.routine else "reduction" if stage.reduction else "map"
    if stage.computed_at:  # a cache, which is made inside loops that are not its own
        return Origin(stage.name, "copy", "", fate, print_store(stage.stores[0]).splitlines())
    body = stage_nest(plan, stage)
    return Origin(stage.name, kind, "; ".join(stage.notes), fate, listing(buffers_of([body]), [body]))


def _packed(copy: Stage, buffer: Buffer) -> Origin:
    lines = [*listing([copy.reads[0].buffer, buffer], []), "", *print_store(copy.stores[0]).splitlines()]
    return Origin(buffer.name, "packed weights", "", "rearranged once, at build time", lines)
