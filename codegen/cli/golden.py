"""`exactop golden check|update|review`"""

from __future__ import annotations

import json
import shlex
import sys
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import click

from codegen.cli import options
from codegen.cli.outputs import writing
from refimpl.errors import Error
from refimpl.files import write_file

if TYPE_CHECKING:
    from codegen.golden.outcomes import FileOutcome
    from codegen.golden.review import Job

T = TypeVar("T")


@click.group("golden")
def command() -> None:
    """Compare golden files with the text that their programs give now, or replace them.

    A case is any folder that holds a program.onnxtxt or program.onnx.
    """


_shared = options.together(
    click.argument("folders", nargs=-1, required=True, type=options.PATH, metavar="FOLDER..."),
    click.option(
        "-k",
        "--filter",
        "patterns",
        multiple=True,
        metavar="TEXT",
        help="Only the cases whose path within FOLDER holds this text or glob.",
    ),
    click.option("--target", "targets", multiple=True, metavar="T", help="Only this target's files."),
    click.option(
        "--run",
        is_flag=True,
        help="Compile, run and judge every text, and say what each change does to the results.",
    ),
    click.option(
        "--time",
        is_flag=True,
        help="Time each changed C text against its golden. For CUDA, compare the counts.",
    ),
    click.option("--report", type=options.PATH, metavar="FILE", help="Write a summary, as .md or .html."),
    click.option("-j", "--jobs", type=click.IntRange(1), metavar="N", help="By default, one a core."),
    options.timeout(300, "building and judging one text"),
)


@command.command()
@options.together(_shared, options.allow, options.as_json)
def check(allow: Sequence[str], as_json: bool, **given: Any) -> None:
    """Fail on each missing, changed or orphaned file. Nothing is compiled without --run or --time."""
    _main(_GoldenRun("check", **given), allow, as_json, prune=False)


@command.command()
@options.together(_shared, options.allow, options.as_json)
@click.option(
    "--prune", is_flag=True, help="Delete the orphans that exactop wrote, if every case was updated."
)
def update(allow: Sequence[str], as_json: bool, prune: bool, **given: Any) -> None:
    """Write each missing or changed text, once it has been compiled, run and found right."""
    run = _GoldenRun("update", **given)
    if prune and (run.patterns or run.targets):
        raise click.UsageError("--prune needs a whole run. Leave out --filter and --target.")
    _main(run, allow, as_json, prune)


@command.command()
@_shared
def review(**given: Any) -> None:
    """Step through the changes, with what each does to the results. Wrong text cannot be accepted.

    It covers golden cases, and the new texts that failing tests have left. The keys are a (accept),
    r (reject), s (skip), A (accept all that are the same edit), d (the whole diff) and q (quit). They may
    be piped in.
    """
    from codegen.golden import summaries, terminal

    outcomes, cases = (run := _GoldenRun("review", **given)).outcomes()
    outcomes = summaries.in_order(_disposed(each, run.folders, prune=False) for each in outcomes)
    run.write_report(outcomes, cases)  # at once, as no answer may ever come
    for each in (each for each in outcomes if not each.is_open):
        terminal.show(each)
    terminal.overview([each for each in outcomes if each.is_open])
    try:
        with terminal.keyboard() as keys:
            terminal.step_through(outcomes, keys)
    finally:
        run.write_report(outcomes, cases)
        click.echo("\n".join(["", *summaries.totals(outcomes, cases)]))
    left = set(map(summaries.class_of, outcomes)) - {"same", "written"}
    sys.exit(2 if "error" in left else 1 if left.difference(options.UNJUDGED) else 3 if left else 0)


@dataclass(frozen=True)
class _GoldenRun:
    action: str
    folders: Sequence[Path]
    patterns: Sequence[str]
    targets: Sequence[str]
    run: bool
    time: bool
    report: Path | None
    jobs: int | None
    timeout: float

    def outcomes(self, allow: Sequence[str] = ()) -> tuple[list[FileOutcome], int]:
        """With the number of cases."""
        from codegen.golden.reports import SUFFIXES
        from codegen.targets import target_named

        for name in self.targets:
            target_named(name, printing=True)
        if self.report and self.report.suffix.lower() not in SUFFIXES:
            raise Error(f"cannot write {self.report}: a report's name ends in {' or '.join(SUFFIXES)}.")
        with writing(self.report) as outputs:
            found = self._found(allow)
            outputs.check()
        return found

    def _found(self, allow: Sequence[str]) -> tuple[list[FileOutcome], int]:
        from codegen.golden.orphans import orphans_in
        from codegen.golden.outcomes import FileOutcome
        from codegen.golden.review import Job, measured
        from codegen.golden.trees import Tree, tests_goldens
        from codegen.targets import target_named

        tree, reviews = Tree.below(self.folders, self.patterns), self.action == "review"
        pending = tests_goldens(self.folders, self.patterns) if reviews else None
        suffixes = tuple(target_named(name).suffix for name in self.targets) or ""
        paths = [*tree.cases, *(path for path in pending or () if path.name.endswith(suffixes))]
        job = Job(
            writes=self.action != "check",
            update=self.action == "update",
            run=self.run,
            compare=self.run or self.time or reviews,
            time=self.time,
            targets=self.targets,
            allowed=allow,
            seconds=self.timeout,
            twins=tree.twins,
        )
        outcomes = [each for part in _reviews(job, paths, self.jobs) for each in part]
        waiting = [at for at, each in enumerate(outcomes) if each.rivals]
        for at in _tracked(waiting, "timing", len(waiting)):  # one at a time, now that nothing else runs
            outcomes[at] = measured(outcomes[at], self.timeout)
        outcomes += [FileOutcome(path, "orphaned") for folder in tree.others for path in orphans_in(folder)]
        outcomes = [x for x in outcomes if x.state != "orphaned" or not tree.is_linked_to(x.path)]
        outcomes += [FileOutcome(path, "error", message=message) for path, message in tree.broken.items()]
        is_filtered = self.patterns or self.targets
        if not outcomes and (pending is None or is_filtered):
            lacks = "that the filters match" if is_filtered else "(a folder with a program.onnxtxt or .onnx)"
            lacks += ", and no text that pytest left," * reviews
            raise Error(f"there is no golden case {lacks} in {', '.join(map(str, self.folders))}.")
        return outcomes, len(tree.cases)

    def write_report(self, outcomes: Sequence[FileOutcome], cases: int) -> None:
        from codegen.golden.reports import report

        if self.report:
            write_file(self.report, report(outcomes, cases, self.report.suffix.lower()).encode())

    def again(self, action: str, *, prune: bool = False) -> str:
        """Another command on the same files."""
        filters = [f"--filter={x}" for x in self.patterns] + [f"--target={x}" for x in self.targets]
        folders = map(str, self.folders)
        return shlex.join(["exactop", "golden", action, *folders, *(["--prune"] if prune else filters)])


def _main(run: _GoldenRun, allow: Sequence[str], as_json: bool, prune: bool) -> None:
    from codegen.golden import summaries, terminal

    outcomes, cases = run.outcomes(allow)
    status = _status(outcomes, run.action == "update", allow)
    outcomes = [_disposed(each, run.folders, prune and not status) for each in outcomes]
    run.write_report(outcomes, cases)
    mendable = {each.state for each in outcomes if not each.message} & {"missing", "changed", "orphaned"}
    remedy = run.again("update", prune="orphaned" in mendable) if mendable else None
    if as_json:
        counts, files = (
            dict(Counter(map(summaries.class_of, outcomes))),
            list(map(summaries.as_data, outcomes)),
        )
        click.echo(
            json.dumps({"ok": not status, "counts": counts, "remedy": remedy, "files": files}, indent=2)
        )
        sys.exit(status)
    for each in summaries.in_order(outcomes):
        terminal.show(each)
    click.echo("\n".join(summaries.totals(outcomes, cases)))
    refusals = {each.judgement.verdict for each in outcomes if each.judgement and each.state == "refused"}
    for verdict in sorted(refusals.intersection(options.UNJUDGED).difference(allow)):
        click.echo(f"to write what could not be judged all the same, add --allow {verdict}")
    if "changed" in mendable:
        click.echo(f"to review: {run.again('review')}")
    if remedy:
        click.echo(f"to mend: {remedy}")
    sys.exit(status)


def _tracked(items: Iterable[T], title: str, count: int) -> Iterable[T]:
    from rich.console import Console
    from rich.progress import track

    console = Console(stderr=True)
    quiet = not (console.is_terminal and count)
    return track(items, title, count, auto_refresh=False, console=console, transient=True, disable=quiet)


def _reviews(job: Job, paths: Sequence[Path], jobs: int | None) -> Iterator[list[FileOutcome]]:
    from codegen.golden.review import review
    from refimpl.processes import cores, pool

    workers = min(jobs or cores(), len(paths))
    with pool(workers, "fork") if workers > 1 else nullcontext() as executor:
        yield from _tracked(
            (executor.map if executor else map)(partial(review, job), paths), "goldens", len(paths)
        )


def _status(outcomes: Sequence[FileOutcome], update: bool, allow: Sequence[str]) -> int:
    states = {each.state for each in outcomes}
    if "error" in states:
        return 2
    if not update and states != {"same"}:
        return 1
    return options.exit_status((each.judgement.verdict for each in outcomes if each.judgement), allow)


def _disposed(outcome: FileOutcome, roots: Sequence[Path], prune: bool) -> FileOutcome:
    """An orphan is pruned if that is asked and safe. One that never would be says why."""
    from codegen.golden.cases import record_of
    from codegen.golden.orphans import reason_to_keep

    if outcome.state != "orphaned":
        return outcome
    if (reason := reason_to_keep(outcome.path, roots)) or not prune:
        return replace(outcome, message=reason and f"--prune keeps it: {reason}")
    try:
        record_of(outcome.path.parent).prune(outcome.path)
    except OSError as error:
        raise Error(f"cannot delete {outcome.path}: {error.strerror}.") from None
    return replace(outcome, state="pruned")
