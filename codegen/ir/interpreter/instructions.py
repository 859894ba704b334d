"""What instructions do: the loops that each says it equals, on the elements that its threads hold."""

from collections.abc import Callable, Iterator, Sequence
from functools import cache
from typing import Any

from codegen.ir import index
from codegen.ir.instructions import INSTRUCTIONS, Fragment
from codegen.ir.interpreter import scalars
from codegen.ir.interpreter.memory import Memory
from codegen.ir.interpreter.vectors import Pointer, strict

Holder = tuple[int, int]  # a thread among those that issue the instruction, and an element of its fragment


def _holders(fragment: Fragment, threads: int) -> dict[tuple[int, ...], Holder]:
    """By the operand's indices."""
    return {
        tuple(x.span[0] for x in fragment.at(index.number(lane), index.number(element))): (lane, element)
        for lane in range(threads)
        for element in range(fragment.elements)
    }


@cache
def _terms(name: str) -> list[tuple[Holder, list[tuple[Holder, Holder]]]]:
    """For each sum, who holds it and who holds the factors of each of its terms."""
    own = INSTRUCTIONS[name]
    a, b, c = (_holders(each, own.threads) for each in (own.a, own.b, own.c))

    def term(counters: dict[str, int]) -> tuple[Holder, Holder]:
        return a[tuple(counters[x] for x in own.a.loops)], b[tuple(counters[x] for x in own.b.loops)]

    return [
        (holder, [term(dict(zip(own.c.loops, at, strict=True), k=k)) for k in range(own.loops["k"])])
        for at, holder in c.items()
    ]


def sums(
    name: str, operands: Sequence[Sequence[Pointer]], read: Callable[[Memory, int], Any], reread: bool
) -> Iterator[tuple[Memory, int, Any]]:
    """Each new sum, with its place. `operands` has each thread's pointers to c, a and b.

    With `reread`, a factor is read for each sum that it goes into.
    """
    own = INSTRUCTIONS[name]
    total = own.c.type
    add, multiply = (strict(scalars.primitive(op, total, total)) for op in ("add", "multiply"))
    widen = strict(float if total.is_float else int)
    exact = strict(lambda x: scalars.constant(x, total))

    def element(operand: int, holder: Holder) -> Any:
        memory, start = operands[holder[0]][operand]
        return exact(widen(read(memory, start + holder[1])))

    factor = element if reread else cache(element)
    for holder, terms in _terms(name):
        value = element(0, holder)
        for a, b in terms:
            value = add(value, multiply(factor(1, a), factor(2, b)))
        memory, start = operands[holder[0]][0]
        yield memory, start + holder[1], value
