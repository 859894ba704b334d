"""The errors of one load, which goes on after each so that it can report them together."""

import contextlib
from collections.abc import Iterator, Sequence

from refimpl.errors import Error, TooLarge, Unsupported


class Problems:
    """What went wrong so far. All that is unsupported is reported together, and else the first fault."""

    def __init__(self) -> None:
        self._unsupported: dict[tuple[str, str], list[str]] = {}
        self._too_large = False
        self._faults: list[str] = []
        self._open: list[tuple[str, str]] = []

    def place(self) -> str:
        """The node that is being read, after those that it lies in."""
        return ": ".join(where for _, where in self._open)

    @contextlib.contextmanager
    def noted(self, kind: str, where: str) -> Iterator[None]:
        """Records an error of the block, and carries on after it."""
        self._open.append((kind, where))
        try:
            yield
        except Unsupported as error:
            self._too_large |= isinstance(error, TooLarge)
            kinds = " in ".join(each for each, _ in reversed(self._open))
            self._unsupported.setdefault((kinds, str(error).rstrip(".")), []).append(self._open[0][1])
        except Error as error:
            self._faults.append(f"{self.place()}: {error}")
        finally:
            self._open.pop()

    def report(self, faults_only: bool = False, drawn: Sequence[str] = ()) -> None:
        """`drawn` are the inputs whose examples were made up, and so may be the cause."""
        lines = []
        for (kind, reason), places in sorted(self._unsupported.items()):
            others = len(set(places)) - 1
            lines.append(f"\n  {kind}: {reason} (at {places[0]}{f' and {others} more' if others else ''})")
        hint = (
            f"\nSizes were computed from drawn values of {', '.join(map(repr, drawn))}. Give values in "
            "inputs= or limits in ranges= (on the command line, --inputs or --range)."
        ) * bool(drawn)
        if lines and (self._too_large or not faults_only):
            raise Unsupported(f"it uses what exactop does not support:{''.join(lines)}{hint}")
        if self._faults:
            raise Error(self._faults[0] + hint)
