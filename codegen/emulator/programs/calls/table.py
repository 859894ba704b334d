"""The calls by name, with the layout of their arguments."""

from collections.abc import Callable
from typing import TypeVar

from refimpl.registry import Registry

Answer = Callable[..., int | None]
A = TypeVar("A", bound=Answer)

CALLS = Registry[str, tuple[str, Answer]]("runtime call")


def call(**layouts: str) -> Callable[[A], A]:
    """Each keyword is a call, with a letter of `struct` for each word of its arguments that is wanted."""

    def add(function: A) -> A:
        for name, layout in layouts.items():
            CALLS.add(name, (layout, function))
        return function

    return add
