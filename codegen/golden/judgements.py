"""The verdict on one text."""

from collections.abc import Callable
from dataclasses import dataclass

from refimpl.errors import Crashed, Unsupported
from refimpl.processes import isolated

SECONDS = 300.0  # to build, run and judge one text


@dataclass(frozen=True)
class Judgement:
    verdict: str
    report: str  # of a pass, only what it does not show


def judged_apart(attempt: Callable[[], Judgement], seconds: float) -> Judgement:
    """In a process of its own, whose death or silence is a verdict too."""
    try:
        return isolated(attempt, seconds)
    except Crashed as error:
        return Judgement("crashed", f"crashed: {error}")
    except TimeoutError as error:
        return Judgement("timeout", f"timeout: {error}")
    except Unsupported as error:
        return Judgement("unsupported", f"unsupported: {error}")
