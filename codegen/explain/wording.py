"""Numbers and names, as the page and the terminal both show them."""

import itertools
import math
from collections.abc import Sequence


def duration(seconds: float) -> str:
    scale, unit = (1e6, "µs") if seconds < 1e-3 else (1e3, "ms") if seconds < 1 else (1, "s")
    value = seconds * scale
    return f"{value:.{2 if value < 10 else 1 if value < 100 else 0}f} {unit}"


def share(part: float) -> str:
    """Of a bound."""
    if math.isinf(part):
        return "∞"
    if part > 1:
        return f"{part:,.0f}×" if 100 <= part < 1e9 else f"{part:.3g}×"
    return f"{100 * part:.2g}%" if part < 0.1 else f"{part:.0%}"


def positions(places: Sequence[int], size: int) -> str:
    """Some positions along an axis, in order: "2, 5 to 9"."""
    if len(places) == size:
        return f"all {size}" if size > 1 else "0"
    runs = [[x for _, x in run] for _, run in itertools.groupby(enumerate(places), lambda x: x[1] - x[0])]
    words = [f"{run[0]} to {run[-1]}" if len(run) > 1 else str(run[0]) for run in runs]
    return (
        ", ".join(words)
        if len(words) <= 6
        else f"{len(places)} of {size}: {', '.join(words[:4])} … {words[-1]}"
    )


def visible(text: str) -> str:
    """With escapes in place of control characters, but for line ends."""
    if text.isprintable():
        return text
    return "".join(x if x.isprintable() or x == "\n" else ascii(x)[1:-1] for x in text)
