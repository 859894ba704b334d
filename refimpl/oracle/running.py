"""The loop of a check: each chosen set of inputs is run and judged, until one fails."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

from refimpl.errors import Error, Unsupported
from refimpl.graph import Array
from refimpl.oracle.backends.calls import UserLoop, same_bits
from refimpl.oracle.bounds.allowances import may_trap
from refimpl.oracle.bounds.propagation import Expectation, rejected
from refimpl.oracle.inputs import Trial
from refimpl.oracle.inputs.search import Search
from refimpl.oracle.judge import Judge
from refimpl.oracle.reports import Report, with_notes


@dataclass(frozen=True)
class Outcome:
    """A report and, if these inputs alone give wrong values, the trial with its expectations and outputs."""

    report: Report
    wrong: tuple[Trial, Mapping[str, Expectation], Mapping[str, Array]] | None = None
    stateful: bool = False  # the fault needs an earlier call
    exposed: frozenset[tuple[str, str]] = frozenset()  # the keys of the standard faults that would have shown


def run_trials(judge: Judge, call: UserLoop, search: Search, repeat: bool = True) -> Outcome:
    """With `repeat`, the first inputs are run twice."""
    refusal = declined = None
    trial: Trial | None = None
    for trial in search:
        try:
            expected = judge.expect(trial, rough=trial.rough)
        except Unsupported:
            raise
        except Error as error:  # drawn values give an index that is out of range, or other sizes
            refusal = refusal or error
            continue
        judge.tried.append(trial.label)
        try:
            runs = [call(trial.inputs)]
            if repeat and call.calls == 1 and call.side_effect is None:
                runs.append(call(trial.inputs))
        except Unsupported as error:  # other inputs may still show it wrong
            declined = error
            continue
        except Exception as error:
            if judge.profile.every_edge or not may_trap(judge.program, trial.inputs):
                return Outcome(judge.failure(error, trial))
            judge.notes.append(f"unspecified, and no failure: it stops at a division ({trial.label})")
            continue
        if len(runs) > 1 and len(runs[0]) == len(runs[1]) and all(map(same_bits, *runs)):
            del runs[1]
        for number, results in enumerate(runs):
            if (failure := judge.types(trial, results)) is not None:
                return Outcome(failure)
            outputs = judge.named(results)
            expected = dict(judge.confirmed(trial, expected, outputs))
            if (failure := judge.outputs(trial, expected, outputs, confirmed=True)) is not None:
                if number:
                    return Outcome(with_notes(failure, _SECOND_CALL), stateful=True)
                if len(judge.tried) > 1 and _right_afresh(judge, call, trial, expected):
                    return Outcome(with_notes(failure, _SAME_BUFFERS), stateful=True)
                return Outcome(failure, (trial, expected, outputs))
        if call.side_effect:
            return Outcome(judge.report("wrong", call.side_effect, trial))
        if len(runs) > 1:
            judge.notes.append(
                "not deterministic: a second run on the same inputs gave other bits, also in bounds"
            )
        search.learn(expected)
    call.look_back()
    if call.side_effect:
        return Outcome(judge.report("wrong", call.side_effect, trial))
    if refusal and not judge.tried:
        hint = "" if judge.seed is None else " No drawn inputs were valid: give inputs= or ranges=."
        raise Error(f"{refusal}{hint}")
    if declined is not None:
        return Outcome(judge.failure(declined, None))
    report = with_notes(judge.conclude(search.ignorable()), *search.notes())
    exposed = frozenset(each.key for each in search.exposed)
    return Outcome(replace(report, blind_spots=tuple(search.blind_spots())), exposed=exposed)


_SECOND_CALL = "its first call on these inputs was right, and its second wrong: it keeps state between calls"
_SAME_BUFFERS = (
    "it is right on the same values at other addresses: it keeps something from an earlier call, "
    "whose inputs were in the same buffers"
)


def _right_afresh(judge: Judge, call: UserLoop, trial: Trial, expected: Mapping[str, Expectation]) -> bool:
    try:
        results = call.afresh(trial.inputs)
    except Exception:  # the verdict stands, and only its explanation is lost
        return False
    return judge.types(trial, results) is None and not rejected(expected, judge.named(results))
