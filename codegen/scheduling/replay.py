"""Applies directives that users give, as calls or as data."""

import contextlib
import functools
import inspect
import numbers
import reprlib
from collections.abc import Mapping, Sequence
from typing import Any

from codegen.scheduling.binding import check_kernel
from codegen.scheduling.plan import DIRECTIVES, Plan, listed, names_nothing
from refimpl.errors import Error, prefixed
from refimpl.graph import Value


@functools.cache
def signature_of(name: str) -> inspect.Signature:
    """Of a directive as users call it."""
    whole = inspect.signature(DIRECTIVES[name], eval_str=True)
    return inspect.Signature(list(whole.parameters.values())[1:])


def _plain(given: Any) -> Any:
    """Python's own integer or string in place of numpy's, and a value's name in place of the value."""
    if isinstance(given, Value) and given.name:
        return given.name
    if isinstance(given, numbers.Integral) and not isinstance(given, bool):
        return int(given)
    return str(given) if isinstance(given, str) else given


def apply_checked(plan: Plan, name: str, args: Sequence[Any], keywords: Mapping[str, Any]) -> None:
    """Applies a directive, if the arguments have the types that it declares."""
    signature = signature_of(name)
    args, keywords = [*map(_plain, args)], {key: _plain(value) for key, value in keywords.items()}
    try:
        bound = signature.bind(*args, **keywords)
    except TypeError as error:
        raise Error(f"{name}: {error}. It takes {name}{signature}.") from None
    for key, given in bound.arguments.items():
        parameter = signature.parameters[key]
        several = given if parameter.kind is parameter.VAR_POSITIONAL else [given]
        for each in given.values() if parameter.kind is parameter.VAR_KEYWORD else several:
            if not isinstance(each, parameter.annotation) or (type(each) is bool) != (
                parameter.annotation is bool
            ):
                raise Error(f"{name}: {each!r} has the wrong type for {key!r}. It takes {name}{signature}.")
    if names_nothing(name, args, keywords):
        own = listed((each.name for each in plan[args[0]].loops), 32)
        raise Error(
            f"{name}: only the stage {args[0]!r} is given, whose loops are {own}. It takes {name}{signature}."
        )
    DIRECTIVES[name](plan, *args, **keywords)


def replayed(plan: Plan, directives: Any) -> Plan:
    """The plan after directives that are given as data. Nothing in that data is run."""
    if not isinstance(directives, list | tuple):
        kind = type(directives).__name__
        raise Error(
            f"start must be 'plain', 'tuned' or a list, as a schedule's `directives` is, not a {kind}."
        )
    for number, entry in enumerate(directives, 1):
        match entry:
            case [str(name), [*args], {**keywords}] if name in DIRECTIVES:
                with prefixed(f"directive {number}"):
                    apply_checked(plan, name, args, {str(key): value for key, value in keywords.items()})
            case [str(name), [*_], {}]:
                legal = listed(sorted(DIRECTIVES), 32)
                raise Error(f"directive {number}: there is no {name!r}. The directives are {legal}.")
            case _:
                shown = reprlib.repr(entry)
                raise Error(f"directive {number} must be [name, [arguments], {{keywords}}], not {shown}.")
    return plan


def with_those_that_fit(plan: Plan, directives: Sequence[Sequence[Any]]) -> Plan:
    """The plan after as much as applies of a schedule that was written for the program with fewer outputs.

    An output cannot be inlined, precomputed or stored elsewhere, and later directives may build on that.
    A GPU kernel that what is left would not launch loses its other directives too.
    """
    start = plan
    for name, args, keywords in directives:
        with contextlib.suppress(Error):
            apply_checked(changed := plan.copy(), name, args, keywords)
            plan = changed
    unfit = set[str]()
    for root in (plan[name] for name in plan.names if plan.machine.is_gpu and not plan[name].computed_at):
        try:
            check_kernel(plan, root)
        except Error:
            unfit.update(stage.name for stage in plan.family(root))
    fewer = [each for each in plan.directives if each.args[0] not in unfit]
    return plan if len(fewer) == len(plan.directives) else with_those_that_fit(start, fewer)
