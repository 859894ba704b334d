"""The error types. Every refusal, and every fault that a kernel or a checker reports, is an `Error`."""

from collections.abc import Iterator
from contextlib import contextmanager


class Error(Exception):
    """Something that exactop refuses or has found. The message names the cause."""


class Unsupported(Error):
    """A valid program that a backend, a target or the importer cannot handle."""


class TooLarge(Unsupported):
    """A job that is past a limit on its size."""


class Crashed(Error):
    """Work in another process failed. The message says how."""


class TimedOut(Error, TimeoutError):
    """Work ran past its time limit."""


@contextmanager
def prefixed(where: str) -> Iterator[None]:
    """Puts what it is about before the message of an `Error` from the block."""
    try:
        yield
    except Error as error:
        raise type(error)(f"{where}: {error}") from error.__cause__


def counted(count: int, noun: str) -> str:
    """For a message: `1 thread`, `2,048 elements`."""
    return f"{count:,} {noun}{'s' * (count != 1)}"


def brief(error: BaseException) -> str:
    """An exception's type and message, on one line of moderate length."""
    text = " ".join(str(error).split())
    return f"{type(error).__name__}: {text if len(text) < 600 else f'{text[:300]} ... {text[-300:]}'}"
