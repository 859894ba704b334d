"""What a diff does, apart from where: two goldens have had the same edit if the same tokens were replaced."""

import difflib
import itertools
import re
from collections.abc import Iterator, Sequence

Replacements = frozenset[tuple[str, str]]

_TOKEN = re.compile(r"\w+|\S")
_MOST_TOKENS = 2000  # that are matched one by one, which takes quadratic time


def edit_of(diff: str) -> Replacements:
    """Each run of tokens that is replaced, with what replaces it, however often and on whatever lines."""
    found: set[tuple[str, str]] = set()
    for is_changed, run in itertools.groupby(diff.split("\n")[2:], lambda line: line.startswith(("-", "+"))):
        if is_changed:
            lines = list(run)
            old, new = ([line[1:] for line in lines if line[0] == sign] for sign in "-+")
            pairs = zip(old, new, strict=True) if len(old) == len(new) else [(" ".join(old), " ".join(new))]
            found.update(x for a, b in pairs for x in _replaced(_TOKEN.findall(a), _TOKEN.findall(b)))
    return frozenset(found)


def _replaced(old: Sequence[str], new: Sequence[str]) -> Iterator[tuple[str, str]]:
    if len(old) + len(new) > _MOST_TOKENS:
        yield " ".join(old), " ".join(new)
        return
    for tag, start, stop, new_start, new_stop in difflib.SequenceMatcher(None, old, new, False).get_opcodes():
        if tag != "equal":
            yield " ".join(old[start:stop]), " ".join(new[new_start:new_stop])
