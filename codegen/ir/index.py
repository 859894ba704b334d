"""Index arithmetic: sums in one normal form, simplified with what is known of each variable's range."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from codegen.ir.expr import Affine, Buffer, Const, Expr, Guard, Prim, Span, Var
from codegen.ir.types import BOOL, INDEX

Terms = tuple[tuple[Expr, int], ...]
ARITHMETIC: dict[str, np.ufunc] = {
    "floordiv": np.floor_divide,
    "mod": np.mod,
    "minimum": np.minimum,
    "maximum": np.maximum,
    "xor": np.bitwise_xor,
}


@lru_cache(maxsize=4096, typed=True)
def number(value: int) -> Expr:
    return Const(value, INDEX)


def counter(name: str, owner: str, extent: int) -> Var:
    return Var(name, owner, INDEX, (0, max(extent - 1, 0)))


def settled(index: Expr) -> Expr:
    """The index, or its value if it can have only one."""
    return number(index.span[0]) if index.span[0] == index.span[1] else index


def parts(index: Expr) -> tuple[Terms, int]:
    if isinstance(index, Affine):
        return index.terms, index.offset
    return ((), index.span[0]) if index.span[0] == index.span[1] else (((index, 1),), 0)


@lru_cache(maxsize=4096)
def _label(atom: Expr) -> str:
    return f"{atom.name} {atom.owner}" if isinstance(atom, Var) else repr(atom)


def combine(terms: Iterable[tuple[Expr, int]], offset: int = 0) -> Expr:
    """The sum of some indices, each times a constant. The largest coefficient comes first."""
    total: dict[Expr, int] = {}
    for index, times in terms:
        inner, constant = parts(index)
        offset += times * constant
        for atom, coefficient in inner:
            total[atom] = total.get(atom, 0) + times * coefficient
    kept = [term for term in total.items() if term[1]]
    if not kept:
        return number(offset)
    if len(kept) > 1:
        kept.sort(key=lambda term: (-abs(term[1]), _label(term[0])))
    elif kept[0][1] == 1 and not offset:
        return kept[0][0]
    return Affine(tuple(kept), offset)


def _divided(index: Expr, divisor: int) -> tuple[Expr, Expr]:
    """`whole` and `rest` such that the index is divisor × whole + rest."""
    terms, offset = parts(index)
    whole = combine([(atom, times // divisor) for atom, times in terms if times % divisor == 0])
    rest = combine([(atom, times) for atom, times in terms if times % divisor], offset)
    carried = rest.span[0] // divisor
    return combine([(whole, 1)], carried), combine([(rest, 1)], -carried * divisor)


def _common_step(rest: Expr, divisor: int) -> tuple[int, Expr, Expr] | None:
    """A factor of the divisor, and `whole` and `small` with rest = factor × whole + small, small < factor."""
    for factor in sorted({math.gcd(times, divisor) for _, times in parts(rest)[0]} - {1}, reverse=True):
        whole, small = _divided(rest, factor)
        if small.span[1] < factor:
            return factor, whole, small
    return None


def floordiv(index: Expr, divisor: int) -> Expr:
    whole, rest = _divided(index, divisor)
    if rest.span[1] < divisor:
        return whole
    if step := _common_step(rest, divisor):
        return whole + floordiv(step[1], divisor // step[0])
    for atom, times in parts(rest)[0]:
        if isinstance(atom, Prim) and atom.op == "floordiv" and times == 1:  # (a + x // m) // n
            inner = atom.args[1].span[0]
            return whole + floordiv(inner * (rest - atom) + atom.args[0], inner * divisor)
    if isinstance(rest, Prim) and rest.op == "mod" and rest.args[1].span[0] % divisor == 0:
        return whole + mod(floordiv(rest.args[0], divisor), rest.args[1].span[0] // divisor)
    return whole + Prim("floordiv", (rest, number(divisor)), INDEX)


def mod(index: Expr, divisor: int) -> Expr:
    rest = _divided(index, divisor)[1]
    if rest.span[1] < divisor:
        return rest
    if step := _common_step(rest, divisor):
        return step[0] * mod(step[1], divisor // step[0]) + step[2]
    if isinstance(rest, Prim) and rest.op == "mod" and rest.args[1].span[0] % divisor == 0:
        return mod(rest.args[0], divisor)
    return Prim("mod", (rest, number(divisor)), INDEX)


def extreme(op: str, a: Expr, b: Expr) -> Expr:
    """The "minimum" or "maximum" of two indices."""
    low, high = (a - b).span
    if low >= 0 or high <= 0:
        return a if (low >= 0) == (op == "maximum") else b
    return Prim(op, (a, b), INDEX)


def _divisions(index: Expr) -> int:
    return sum(not isinstance(atom, Var) for atom, _ in parts(index)[0])


def rejoined(index: Expr) -> Expr:
    """The index with each `m × (x // m) + x % m` in it put back together as x."""
    for atom, times in parts(index)[0]:
        if isinstance(atom, Prim) and atom.op == "mod":
            x, divisor = atom.args[0], atom.args[1].span[0]
            joined = combine([(index, 1), (atom, -times), (x, times), (x // divisor, -times * divisor)])
            if _divisions(joined) < _divisions(index):
                return rejoined(joined)
    return index


def with_remainders(node: Expr) -> Expr:
    """`4 * t + 4088 * (t / 2)` as a row and a column: `4096 * (t / 2) + 4 * (t % 2)`."""
    terms = dict(node.terms) if isinstance(node, Affine) else {}
    for atom in terms:
        if isinstance(atom, Prim) and atom.op == "floordiv" and (times := terms.get(atom.args[0])):
            whole, divisor = atom.args[0], atom.args[1].span[0]
            node = node + times * (divisor * atom + whole % divisor - whole)
            return with_remainders(node)
    return node


def evaluated(at: Expr, counters: Mapping[Var, Any]) -> Any:
    """An index for arrays of its counters' values. Its primitives must be among `ARITHMETIC`."""
    match at:
        case Const(value):
            return value
        case Var():
            return counters[at]
        case Affine(terms, offset):
            return sum((times * evaluated(atom, counters) for atom, times in reversed(terms)), offset)
    assert isinstance(at, Prim)
    return ARITHMETIC[at.op](*(evaluated(each, counters) for each in at.args))


def flat(buffer: Buffer, indices: Sequence[Expr]) -> Expr:
    """The distance of an element from the start of its buffer."""
    return rejoined(combine(zip(indices, buffer.strides, strict=True)))


def reshaped(indices: Sequence[Expr], shape: Sequence[int], other: Sequence[int]) -> tuple[Expr, ...]:
    """The indices of the same row-major position in another shape."""
    if 0 in shape:
        return (number(0),) * len(other)
    position = rejoined(combine((index, math.prod(shape[at + 1 :])) for at, index in enumerate(indices)))
    found = [position // math.prod(other[at + 1 :]) for at in range(len(other))]
    # The first axis that is longer than 1 takes whatever is left, so it needs no remainder.
    return tuple(
        each if other[at] > 1 and math.prod(other[:at]) == 1 else each % other[at]
        for at, each in enumerate(found)
    )


def stride(index: Expr, var: Expr) -> int | None:
    """How far the index moves when a variable grows by one, or None if that varies."""
    terms = parts(index)[0]
    if any(atom is not var and var in atom.vars for atom, _ in terms):
        return None
    return next((times for atom, times in terms if atom is var), 0)


def between(index: Expr, start: int, stop: int) -> Guard:
    return index - start, stop - 1 - index


def within(indices: Sequence[Expr], shape: Sequence[int]) -> Guard:
    return tuple(test for at, size in zip(indices, shape, strict=True) for test in between(at, 0, size))


def where(guard: Iterable[Expr], var: Var, *, surely: bool = False) -> Span:
    """The values of a variable at which all tests may hold, or else those at which they surely do."""
    low, high = var.span
    for test in guard:
        if step := stride(test, var):
            rest = (test - step * var).span[not surely]
            low, high = (max(low, -(rest // step)), high) if step > 0 else (low, min(high, rest // -step))
        elif surely:
            return low, low - 1
    return low, high


def open_tests(guard: Iterable[Expr]) -> Guard | None:
    """The tests of a guard that may go either way, or None if one must fail."""
    tests = tuple(dict.fromkeys(test for test in guard if test.span[0] < 0))
    return None if any(test.span[1] < 0 for test in tests) else tests


def coarser(test: Expr) -> list[tuple[int, Expr]]:
    """Tests that hold exactly where this one does, finest first, each with the step that it counts in.

    They lack the terms that are too small to decide it: 4 × i + lane < 100 is i < 25, in steps of 4.
    """
    terms = parts(test)[0]
    steps = sorted({abs(times) for _, times in terms} - {1})
    found = [(step, *_divided(test, step)) for step in steps]
    return [(step, whole) for step, whole, rest in found if rest.span[1] < step]


def inside(guard: Iterable[Expr]) -> Expr:
    tests = open_tests(guard)
    return Prim("inside", tests, BOOL) if tests else Const(tests is not None, BOOL)


def tests_of(condition: Expr) -> Guard:
    """The guard that a condition stands for. It is empty for any other kind of condition."""
    return condition.args if isinstance(condition, Prim) and condition.op == "inside" else ()


def at_best(test: Expr, unknown: Collection[Var]) -> Expr:
    """A test without some variables, which holds wherever the test can hold for any value of them."""
    terms, offset = parts(test)
    gone = [term for term in terms if not term[0].vars.isdisjoint(unknown)]
    return combine([term for term in terms if term not in gone], offset + combine(gone).span[1])
