"""Loops and branches: nodes that run a body many times, or one body of two.

A `loop` node has one of two forms.

- It takes `trips` steps, one at least. Its operands, like its body's inputs, are `carried` values, then
  `scanned` ones, of which a step gets one row, and then captured ones. The body gives the next carried
  values, and then a row of each stacked result. With `reverse` the rows go from last to first.
- It is `conditional`, and takes at most `trips` steps. Its first operand says whether to start, and its
  body's first result whether to go on. The rest is as above, but nothing is scanned or stacked.

A `branch` node takes a condition, and then the inputs of its bodies `then` and `otherwise`.
"""

import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from refimpl.errors import Error, counted, prefixed
from refimpl.float_mode import standard_mode
from refimpl.graph.allowances import ValidRange
from refimpl.graph.bodies import Body, Scope, inlined
from refimpl.graph.dtypes import ALL, BOOL, INTEGERS, DTypes, Shape, type_text
from refimpl.graph.elementwise import astype
from refimpl.graph.movement import broadcast_to, flip, identity, reshape
from refimpl.graph.shapes import as_int
from refimpl.graph.signatures import Operand, operand
from refimpl.graph.values import Node, Value, allow, as_name, constant, described

LOOP, BRANCH = "loop", "branch"
UNLIMITED = 2**63 - 1  # as `trips`, where only its condition ends a loop
_MOST_DRAWN, _FEW_STEPS = 1024, 32  # a loop that may take more steps than the first is tried with the second

Several: TypeAlias = Operand | Sequence[Operand]


@dataclass(frozen=True)
class LoopForm:
    """A loop node's attributes."""

    body: Body
    trips: int
    carried: int
    scanned: int = 0
    reverse: bool = False
    conditional: bool = False

    @property
    def is_open_ended(self) -> bool:
        """Whether `trips` only stands for no limit, as the greatest integer of a type does."""
        return self.conditional and self.trips >= 2**31 - 1

    def parts(self, given: Sequence[Any]) -> tuple[list[Any], list[Any], list[Any]]:
        """The carried, the scanned and the captured among a body's inputs, or what stands for them."""
        end = self.carried + self.scanned
        return list(given[: self.carried]), list(given[self.carried : end]), list(given[end:])


@standard_mode()
def loop(
    step: Callable[..., Several],
    initial: Several = (),
    over: Several = (),
    *,
    trips: int | None = None,
    count: Operand | None = None,
    condition: Callable[..., Value] | None = None,
    reverse: bool = False,
    name: str | None = None,
) -> tuple[Value, ...]:
    """Repeats a step. It gives the last carried values, and then the step's other results, stacked.

    `step(*carried, *rows)` gets the carried values, which start as `initial`, and a row of each tensor in
    `over`. It returns the next carried values, and then any to be stacked. It is called once, to build the
    body, and may use values from outside. Several tensors go in a tuple or a list.

    There is a step for each row, or `trips` steps. With `reverse`, the rows are read and written from last to
    first. The loop ends early after `count` steps, which may be a value of the program, or as soon as
    `condition(*carried)` is false before a step. The rows of the steps that were not taken are zeros.
    """
    with prefixed(LOOP + (f" {name!r}" if name else "")):
        state, arrays = _listed(initial), _listed(over)
        names = _parameter_names(step, len(state), len(arrays))
        if trips is None and not arrays:
            raise Error("it needs trips=, the most steps that it may take, or a tensor to go over.")
        trips = _trips(arrays, trips)

        def checked(*given: Value) -> list[Value]:
            return _fitting(state, _listed(step(*given)))

        if count is None and condition is None:
            return repeated(checked, state, arrays, trips, names, reverse=bool(reverse), name=name)
        counter = [] if count is None else [constant(0, "int64")]
        limit = None if count is None else step_count(count, trips)

        def goes_on(own: Sequence[Value], taken: Sequence[Value]) -> Value:
            tests = [] if limit is None else [taken[0] < limit]
            tests += [] if condition is None else [as_condition(condition(*own))]
            return tests[0] & tests[1] if tests[1:] else tests[0]

        def counting(*given: Value) -> list[Value]:
            end, rows = len(state), given[len(state) + len(counter) :]
            results, taken = checked(*given[:end], *rows), [x + 1 for x in given[end : end + len(counter)]]
            return [goes_on(results[:end], taken), *results[:end], *taken, *results[end:]]

        names[len(state) : len(state)] = ["steps"] * len(counter)
        first = goes_on(state, counter)
        found = repeated_while(first, counting, state + counter, arrays, trips, names, bool(reverse), name)
        return found[: len(state)] + found[len(state) + len(counter) :]


@standard_mode()
def branch(
    condition: Operand,
    then: Callable[[], Several],
    otherwise: Callable[[], Several],
    *,
    name: str | None = None,
) -> tuple[Value, ...]:
    """The results of `then()` if one bool is true, and else those of `otherwise()`.

    Each function is called once, to build its body. Only one body runs, so a bad index in the other is no
    fault. Their results must have the same shapes and dtypes.
    """
    with prefixed(BRANCH + (f" {name!r}" if name else "")):
        test, scope = as_condition(condition), Scope()
        if not callable(then) or not callable(otherwise):
            raise Error("each branch must be a function of no arguments, as in `lambda: x + 1`.")
        arms = {"then": _listed(then()), "otherwise": _listed(otherwise())}
        types = [", ".join(type_text(y.dtype, y.shape) for y in each) for each in arms.values()]
        if types[0] != types[1] or not types[0]:
            raise Error(
                f"both branches must give the same types, one at least, not ({') and ('.join(types)})."
            )
        made, captured = scope.close(
            {arm: [(f"{arm}_result", y) for y in each] for arm, each in arms.items()}
        )
        return _results(BRANCH, [test, *captured], made, [(y.shape, y.dtype) for y in arms["then"]], name)


def repeated(
    step: Callable[..., Sequence[Value]],
    initial: Sequence[Value],
    over: Sequence[Value],
    trips: int,
    names: Sequence[str],
    *,
    reverse: bool = False,
    name: str | None = None,
) -> tuple[Value, ...]:
    """A loop of exactly `trips` steps, whose body's parameters have these names."""
    if not initial and not over:
        raise Error("it needs a value to carry, or a tensor to go over.")
    scope, count = _scope(names, initial, over), len(initial)
    results = _fitting(initial, step(*scope.parameters))
    types = [(y.shape if at < count else (trips, *y.shape), y.dtype) for at, y in enumerate(results)]
    if not types:
        raise Error("its step gives no result.")
    if not trips:
        return *map(identity, initial), *(_zeros(*each) for each in types[count:])
    labels = [*(f"{each}_next" for each in names[:count]), *["row"] * (len(results) - count)]
    made, captured = scope.close({"body": list(zip(labels, results, strict=True))}, hoist=True)
    form = LoopForm(made["body"], trips, count, len(over), reverse and bool(over))
    found = _results(LOOP, [*initial, *over, *captured], vars(form), types, name)
    return found if form.reverse == reverse else (*found[:count], *(flip(y, 0) for y in found[count:]))


def repeated_while(
    first: Value,
    step: Callable[..., Sequence[Value]],
    initial: Sequence[Value],
    over: Sequence[Value],
    trips: int,
    names: Sequence[str],
    reverse: bool = False,
    name: str | None = None,
) -> tuple[Value, ...]:
    """A loop of at most `trips` steps, if `first` holds. A step's first result says whether to go on."""
    count = len(initial)
    if initial and trips and not over:
        scope = _scope(names, initial, ())
        going, *results = step(*scope.parameters)
        if len(_fitting(initial, results)) == count:
            labels = [("going", going), *((f"{x}_next", y) for x, y in zip(names, results, strict=True))]
            made, captured = scope.close({"body": labels})
            form, types = (
                LoopForm(made["body"], trips, count, conditional=True),
                [(x.shape, x.dtype) for x in initial],
            )
            return _results(LOOP, [first, *initial, *captured], vars(form), types, name)
        return masked(first, _replayed(scope, [going, *results]), initial, over, trips, names, reverse, name)
    return masked(first, step, initial, over, trips, names, reverse, name)


def _replayed(scope: Scope, results: Sequence[Value]) -> Callable[..., list[Value]]:
    """A step that has been built once, as a function again."""
    made, captured = scope.close({"body": [("result", y) for y in results]})
    return lambda *given: inlined(made["body"], [*given, *captured])


def masked(
    first: Value,
    step: Callable[..., Sequence[Value]],
    initial: Sequence[Value],
    over: Sequence[Value],
    trips: int,
    names: Sequence[str],
    reverse: bool = False,
    name: str | None = None,
) -> tuple[Value, ...]:
    """As `repeated_while`, but all trips are made. Those after the end pass the state on, and give zeros."""

    def either(going: Value, *given: Value) -> Sequence[Value]:
        taken: list[Value] = []

        def working() -> list[Value]:
            taken.extend(step(*given))
            return taken

        def idle() -> list[Value]:
            rows = taken[1 + len(initial) :]
            return [going, *given[: len(initial)], *(_zeros(y.shape, y.dtype) for y in rows)]

        return branch(going, working, idle)

    return repeated(either, [first, *initial], over, trips, ["going", *names], reverse=reverse, name=name)[1:]


def as_condition(given: Operand) -> Value:
    return _single(given, (BOOL,), "a condition must be one bool")


def step_count(given: Operand, trips: int) -> Value:
    """A count of steps, as an int64. No count is drawn that would take long."""
    count = _single(given, INTEGERS, "a count must be one integer")
    return allow(astype(count, "int64"), ValidRange(0, trips + 1 if trips <= _MOST_DRAWN else _FEW_STEPS))


def _single(given: Operand, dtypes: DTypes, rule: str) -> Value:
    x = operand(ALL, given)
    if x.size != 1 or x.dtype not in dtypes:
        raise Error(f"{rule}, but {described(x)}.")
    return reshape(x, ()) if x.shape else x


def _zeros(shape: Shape, dtype: Any) -> Value:
    return broadcast_to(constant(np.zeros((), dtype)), shape)


def _listed(given: Several) -> list[Value]:
    if given is None:
        raise Error("it got None in place of a tensor. Does each function return its results?")
    several: Sequence[Any] = given if isinstance(given, tuple | list) else [given]
    return [operand(ALL, each) for each in several]


def _trips(over: Sequence[Value], given: int | None) -> int:
    if scalars := [x for x in over if not x.ndim]:
        raise Error(f"{described(scalars[0])}, which has no rows to go over.")
    trips = over[0].shape[0] if given is None else as_int(given, "trips", least=0)
    if others := [x for x in over if x.shape[0] != trips]:
        raise Error(f"it takes {counted(trips, 'step')}, each with one row, but {described(others[0])}.")
    return min(trips, UNLIMITED)


def _parameter_names(step: Callable[..., Any], carried: int, scanned: int) -> list[str]:
    """The function's own, where it has them."""
    names = ["state"] * carried + ["element"] * scanned
    if not callable(step):
        raise Error(f"its step must be a function, not a {type(step).__name__}.")
    try:
        bound = inspect.signature(step).bind(*range(len(names)))
    except TypeError as error:
        given = f"{counted(carried, 'carried value')} and {counted(scanned, 'row')}"
        raise Error(f"its step must take {given}, but: {error}.") from None
    own = {at: name for name, at in bound.arguments.items() if isinstance(at, int)}
    return [own.get(at, name) for at, name in enumerate(names)]


def _scope(names: Sequence[str], initial: Sequence[Value], over: Sequence[Value]) -> Scope:
    scope = Scope()
    for at, (name, x) in enumerate(zip(names, [*initial, *over], strict=True)):
        scope.parameter(name, x.shape[at >= len(initial) :], x.dtype)
    return scope


def _fitting(initial: Sequence[Value], results: Sequence[Value]) -> list[Value]:
    if len(results) < len(initial):
        raise Error(f"it carries {counted(len(initial), 'value')}, but its step gives {len(results)}.")
    for at, (x, y) in enumerate(zip(initial, results, strict=False)):
        if (x.shape, x.dtype) != (y.shape, y.dtype):
            before, after = type_text(x.dtype, x.shape), type_text(y.dtype, y.shape)
            raise Error(
                f"carried value {at} must keep its type, but goes from {before} to {after} in a step."
            )
    return list(results)


def _results(
    op: str, operands: Sequence[Value], attrs: Any, types: Sequence[tuple[Shape, Any]], name: str | None
) -> tuple[Value, ...]:
    stem = "" if name is None else as_name(name)
    names = [f"{stem}_{at}" if stem and len(types) > 1 else stem for at in range(len(types))]
    return Node.make(
        op, operands, attrs, [(each, *type) for each, type in zip(names, types, strict=True)]
    ).outputs
