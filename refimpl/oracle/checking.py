"""`check`, `compare` and `assert_matches`: running a backend, judging its results, and the verdict."""

import functools
import keyword
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from onnx import ModelProto

from refimpl.errors import Error, brief
from refimpl.files import FilePath
from refimpl.float_mode import OwnMode, standard_mode
from refimpl.graph import Program
from refimpl.graph.arguments import checked_inputs
from refimpl.graph.bodies import bodies, every_node
from refimpl.graph.size_checks import unchecked
from refimpl.libraries import as_array
from refimpl.onnx.loading import is_reloadable, load_drawing
from refimpl.onnx.partial import PartialProgram
from refimpl.ops.records import Range
from refimpl.oracle import tracing
from refimpl.oracle.backends.calls import Placement, UserLoop
from refimpl.oracle.backends.naming import resolve
from refimpl.oracle.backends.protocol import Backend
from refimpl.oracle.backends.session import Session
from refimpl.oracle.bounds.propagation import Expectation, is_deep, rejected, require_memory
from refimpl.oracle.bounds.relaxations import matters
from refimpl.oracle.bounds.sizes import SizeGate, open_size
from refimpl.oracle.diagnosis import diagnose
from refimpl.oracle.inputs import Trial
from refimpl.oracle.inputs.drawing import Drawing, drawer
from refimpl.oracle.inputs.search import FixedSearch, Search
from refimpl.oracle.judge import Judge
from refimpl.oracle.layouts import given_views, in_other_layouts
from refimpl.oracle.observing import PartialCheck, at_its_own_sizes, doubted_size, left_open
from refimpl.oracle.profiles import RELAXATIONS, Profile, as_profile, profile_of
from refimpl.oracle.reloading import OtherInputs, fitting, for_inputs, within_ranges
from refimpl.oracle.reports import Report, sizes_text, with_notes
from refimpl.oracle.running import Outcome, run_trials
from refimpl.oracle.sizes import Limits, Sizes
from refimpl.oracle.sweeps import Searcher, Sweep

_NO_FAULT = ("pass", "inconclusive")


class Mismatch(Error, AssertionError):
    """What `assert_matches` raises."""

    def __init__(self, report: Report) -> None:
        super().__init__(report)
        self.report = report


def _checked(program: object, call: str) -> Program:
    if not isinstance(program, Program):
        raise Error(f"{call} needs a Program, not a {type(program).__name__}. Use refimpl.load for a model.")
    require_memory(program)
    return program


def _arrays(inputs: Any) -> Any:
    """The inputs with any library's tensors as arrays. What is no mapping of tensors is refused later."""
    if not isinstance(inputs, Mapping):
        return inputs
    return {name: as_array(each) if hasattr(each, "dtype") else each for name, each in inputs.items()}


@standard_mode()
def check(
    backend: Any,
    program: Program | Callable[..., Program] | FilePath | ModelProto,
    *,
    inputs: Mapping[str, Any] | None = None,
    ranges: Mapping[str, Range] | None = None,
    profile: str | None = None,
    seed: int = 0,
    arrays: str | None = None,
    options: Mapping[str, Any] | None = None,
    candidate: str | os.PathLike[str] | ModelProto | None = None,
    by_node: bool | None = None,
    explain: bool = True,
    sizes: Limits | None = None,
    layouts: bool = False,
    dims: Mapping[str, int] | None = None,
) -> Report:
    """Runs a backend on several sets of inputs, and judges its results. It stops at the first failure.

    The backend is a function on arrays, an object with `prepare(program)`, an `onnx.backend`, or a name, and
    `options` are its own. `arrays` may be "torch", "torch:cuda" or "jax", for one that takes those tensors.
    Inputs that are not in `inputs` are drawn, within `ranges` if those name them. `profile` is by default the
    backend's. A given input is passed with the strides that it has. A `candidate` is a model that the
    backend runs instead, to be judged as the program.

    `by_node` also judges each node on the backend's own intermediates: by default, in a deep program under
    any profile but strict. `explain` looks, after a wrong result, for the arithmetic that gives it, a looser
    profile that fits it and the node at fault, which takes more runs.

    With `sizes`, such as {"m": (1, 40), "n": (1, 3000)}, `program` is a function that makes one from `m` and
    `n`. It is checked at the edges of tiles within those limits, and a failure is shrunk to its least sizes.
    `layouts` also passes the inputs as transposed, sliced, broadcast and misaligned views.

    `program` may be an ONNX model, which is loaded with `dims`. Its nodes whose ops we lack are then taken
    from the backend and named in the report, and all the others are judged.
    """
    is_model = isinstance(program, str | os.PathLike | ModelProto) and sizes is None
    if dims is not None and not is_model:
        raise Error("dims= is for a model's path or ModelProto. A Program has its sizes already.")
    if is_model and isinstance(program, str | os.PathLike | ModelProto):
        program = load_drawing(program, dims, _arrays(inputs), drawer(ranges, seed), partly=True)
    if sizes is None and callable(program):
        raise Error("check(backend, program) needs a Program, not a function. Call it, or give sizes=.")
    if sizes is None:
        program = _checked(program, "check(backend, program)")
    with (mode := OwnMode()):  # importing a backend may set its mode
        resolved = resolve(backend, {**(options or {}), **({} if arrays is None else {"arrays": arrays})})
    other = candidate if isinstance(candidate, ModelProto | None) else Path(candidate)
    allowed = None if profile is None else as_profile(profile)
    one = _Check(resolved, mode, other, _arrays(inputs), ranges, allowed, seed, by_node, layouts)
    if sizes is None:
        assert isinstance(program, Program)
        outcome = one(program, Search, explain)
    else:
        outcome = Sweep(program, sizes, one).run(explain)
    report = outcome.report
    more = {"profile": report.profile, "arrays": arrays, "options": options}
    more["candidate"] = str(other) if isinstance(other, Path) else None
    keywords = "".join(f", {name}={given!r}" for name, given in more.items() if given)
    keywords += ", candidate=candidate" * isinstance(other, ModelProto) + ", by_node=True" * bool(by_node)
    call = f"refimpl.check({backend!r}" if isinstance(backend, str) else "refimpl.check(backend"
    if outcome.stateful:  # it takes the same calls, in order
        again = f"make_program, sizes={sizes!r}" if sizes else "program"
        again += "".join(
            f", {name}={name}" for name, each in [("inputs", inputs), ("ranges", ranges)] if each
        )
        again += f", seed={int(seed)}" + ", layouts=True" * bool(layouts)
    else:
        again = f"make_program({_arguments(report.sizes)})" if report.sizes else "program"
        again += ", inputs=report.inputs" * (report.inputs is not None)
    if is_model:
        again = again.replace("program", "model", 1) + f", dims={dims!r}" * bool(dims)
    return replace(
        report,
        versions={**report.versions, **getattr(resolved, "versions", {})},
        reproduce=f"{call}, {again}{keywords})" if report.inputs is not None or report.sizes else None,
    )


def _arguments(sizes: Sizes) -> str:
    plain = all(name.isidentifier() and not keyword.iskeyword(name) for name in sizes)
    return sizes_text(sizes) if plain else f"**{sizes!r}"


@dataclass(frozen=True)
class _Check:
    """The arguments of `check`, for any one program."""

    backend: Backend
    mode: OwnMode
    candidate: Path | ModelProto | None
    inputs: Mapping[str, Any] | None
    ranges: Mapping[str, Range] | None
    profile: Profile | None
    seed: int
    by_node: bool | None
    layouts: bool

    def __call__(self, program: Program, search: Searcher, explain: bool = False) -> Outcome:
        if isinstance(program, PartialProgram):
            allowed = self._profile(program)
            session = Session(self.backend, program, self.candidate, self.mode)
            drawing = functools.partial(self._drawing, profile=allowed)
            seed = int(self.seed) if drawing(program).slots else None
            return Outcome(PartialCheck(session, Judge(program, allowed, seed), drawing).run(program))
        if not program.examples:
            return self._at_its_sizes(program, search, explain)
        keeps_sizes = getattr(self.backend, "keeps_sizes", False) or not is_reloadable(program)
        allowed = self._profile(program)
        if not keeps_sizes:
            program = for_inputs(program, self.inputs or {})
            program = within_ranges(program, self._drawing(program, allowed, held=False), self.ranges or {})
        free = self._drawing(program, allowed, held=False)
        loose = any(x.value.name in program.examples for x in free.slots)
        first = self._at_its_sizes(program, search, explain)
        if search is not Search or not loose or first.report.verdict not in _NO_FAULT:
            return first

        def check_load(other: Program, trials: list[Trial] | None) -> Outcome:
            one = replace(self, inputs=fitting(other, self.inputs or {}), layouts=False)
            if isinstance(other, PartialProgram):
                return one(other, Search)
            return one._at_its_sizes(
                other, functools.partial(FixedSearch, trials) if trials else Search, explain, trials
            )

        fixed = getattr(self.backend, "fixed", False)
        return OtherInputs(program, free, allowed, keeps_sizes, fixed, int(self.seed)).after(
            first, check_load
        )

    def _profile(self, program: Program) -> Profile:
        return self.profile or profile_of(self.backend, program)

    def _drawing(self, program: Program, profile: Profile, held: bool = True) -> Drawing:
        return Drawing(program, self.inputs, self.ranges, self.seed, not profile.every_edge, held)

    def _at_its_sizes(
        self, program: Program, search: Searcher, explain: bool, chosen: Sequence[Trial] | None = None
    ) -> Outcome:
        """`chosen` are the search's trials, where those were drawn elsewhere."""
        session, gate = Session(self.backend, program, self.candidate, self.mode), SizeGate(program)
        allowed = self._profile(program)
        drawing = functools.partial(self._drawing, program, allowed)
        drawn = drawing()  # which checks the arguments
        views = given_views(program, self.inputs or {})
        own = {name: Placement.of(array) for name, array in views.items()}

        def judge(under: Profile) -> Judge:
            return Judge(session.program, under, int(self.seed) if drawn.slots or chosen else None, gate=gate)

        def caller(placements: Mapping[str, Placement]) -> UserLoop:
            return UserLoop(run, [y.name for y in program.outputs], {**own, **placements}, program.in_place)

        def judged(under: Profile, choices: Drawing) -> Outcome:
            return run_trials(judge(under), caller({}), search(choices, under))

        try:
            run = session.prepare()
        except Exception as error:
            outcome = Outcome(report := judge(allowed).failure(error, None))
        else:
            outcome = judged(allowed, drawn)
            report = outcome.report
            by_node = self.by_node if search is Search else bool(self.by_node)
            if (size := doubted_size(report, program, allowed, chosen or drawn.families())) is not None:
                tally = replace(judge(allowed), tried=list(report.tried))
                outcome = Outcome(report := at_its_own_sizes(session, program, tally, *size))
            elif outcome.wrong and explain:
                report = _explained(outcome, judge(allowed), lambda under: judged(under, drawing()).report.ok)
                report = _traced(report, session, outcome.wrong[1], allowed)
            elif report.verdict in _NO_FAULT and _needs_nodes(session, allowed, by_node, report):
                report = _by_node(report, session, next(drawing().families()), allowed)
            if self.layouts and report.verdict in _NO_FAULT:
                report = in_other_layouts(report, judge(allowed), caller, drawing())
        if session.composed:
            report = with_notes(report, "ops that ONNX lacks were run and judged as their function bodies")
        if report.inputs is not None:
            kept = {name: array for name, array in views.items() if name not in (report.layouts or ())}
            report = replace(report, inputs={**report.inputs, **kept})
        return replace(outcome, report=report)


def _looser(profile: Profile, program: Program) -> Iterator[tuple[Profile, str]]:
    """The profiles that allow one thing more and could change a verdict, each with what it allows."""
    if profile.every_edge:
        profile = functools.reduce(Profile.allowing, sorted(profile.relaxations), as_profile("default"))
        yield profile, "an ordinary library's accuracy"
    for relaxation, meaning in RELAXATIONS.items():
        if profile.allowing(relaxation) != profile and matters(relaxation, program):
            yield profile.allowing(relaxation), meaning


def _explained(outcome: Outcome, judge: Judge, passes: Callable[[Profile], bool]) -> Report:
    """The report, with the arithmetic that gives these outputs and a looser profile that fits them.

    That is the first under which the whole check `passes`.
    """
    assert outcome.wrong
    trial, expected, outputs = outcome.wrong
    found = diagnose(judge.program, judge.profile, trial.inputs, expected, outputs)
    report = replace(outcome.report, arithmetic=found.name if found else None)
    for profile, meaning in _looser(judge.profile, judge.program):
        if not rejected(judge.expect(trial, profile), outputs) and passes(profile):
            note = f"consistent with {report.arithmetic or meaning}: it passes under profile {profile.name}"
            return replace(with_notes(report, note), consistent_with=profile.name)
    if found is None:
        return report
    return with_notes(report, f"consistent with {found.name}: the spec then gives the same errors")


def _traced(
    report: Report, session: Session, expected: Mapping[str, Expectation], profile: Profile
) -> Report:
    assert report.inputs is not None
    try:
        if not session.intermediates() and (session.fixed or not any(map(bodies, session.program.nodes))):
            return report
        culprit = tracing.trace(session, report.inputs, profile, functools.partial(rejected, expected))
    except Exception as error:
        return with_notes(report, f"not traced to a node: with its intermediates as outputs, {brief(error)}")
    if culprit is None:
        return with_notes(
            report, "no single node is outside its worst-case bound on the backend's own operands"
        )
    return replace(report, culprit=culprit)


def _needs_nodes(session: Session, profile: Profile, asked: bool | None, report: Report) -> bool:
    """Strict backends are compilers, which would build twice. But statistics may say too little."""
    if asked is not None:
        return asked
    wide = any(value.dtype == np.float64 for node in every_node(session.program) for value in node.outputs)
    return (
        (wide or not report.ok or not profile.every_edge) and not session.fixed and is_deep(session.program)
    )


def _by_node(report: Report, session: Session, trial: Trial, profile: Profile) -> Report:
    try:
        if not (values := session.intermediates()):
            return with_notes(
                report, "not judged node by node: there are no intermediates to ask the backend for"
            )
        seen = session.observe(trial.inputs, values)
    except Exception as error:
        return with_notes(
            report, f"not judged node by node: with its intermediates as outputs, {brief(error)}"
        )
    culprit, all_judged = tracing.by_node(session.program, {**trial.inputs, **seen}, profile)
    if culprit is None:
        note = f"judged node by node too, on {len(values)} of the backend's own intermediates"
        if all_judged and not report.ok:
            summary = f"every node of {session.program.name!r} is within its bounds"
            report = replace(report, verdict="pass", summary=summary)
        return with_notes(report, note)
    culprit = tracing.further_in(session, culprit, {**trial.inputs, **seen}, profile)
    summary = f"{culprit.output!r} is outside its bounds, on the backend's own intermediates"
    found = Judge(session.program, profile, report.seed, [trial.label]).report("wrong", summary, trial)
    return replace(found, culprit=culprit)


@standard_mode()
def compare(
    program: Program, inputs: Mapping[str, Any], outputs: Mapping[str, Any], profile: str | None = None
) -> Report:
    """Judges results that you already have. `inputs` and `outputs` map names to arrays."""
    _checked(program, "compare(program, inputs, outputs)")
    program = for_inputs(program, _arrays(inputs))
    names = [value.name for value in program.outputs]
    if not isinstance(outputs, Mapping) or set(outputs) != set(names):
        got = list(outputs) if isinstance(outputs, Mapping) else f"a {type(outputs).__name__}"
        raise Error(f"outputs must map the names {names} to arrays, but it is {got}.")
    given, results = checked_inputs(program, _arrays(inputs)), [outputs[name] for name in names]

    def judged(under: Profile) -> Outcome:
        call = UserLoop(lambda *_: results, names, {}, ())
        judge = Judge(unchecked(program), under, gate=gate)
        return run_trials(judge, call, Search(Drawing(program, given), under), repeat=False)

    allowed, gate = as_profile(profile), SizeGate(program)
    outcome = judged(allowed)
    if outcome.report.verdict == "wrong" and (size := open_size(program, given, allowed)):
        return Judge(program, allowed, tried=["as given"]).report("inconclusive", left_open(size))
    if outcome.wrong is None:
        return outcome.report
    report = _explained(outcome, Judge(unchecked(program), allowed), lambda under: judged(under).report.ok)
    return replace(report, reproduce=f"refimpl.compare(program, report.inputs, outputs, {allowed.name!r})")


def assert_matches(*args: Any, **kwargs: Any) -> Report:
    """`check` or `compare`, by the arguments given, which raises an AssertionError unless it is a pass."""
    __tracebackhide__ = True
    compares = "outputs" in kwargs or (bool(args) and isinstance(args[0], Program))
    report = compare(*args, **kwargs) if compares else check(*args, **kwargs)
    if not report.ok:
        raise Mismatch(report)
    return report
