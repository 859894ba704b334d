"""The choices that a recipe leaves open to a search. With no search, it takes the first option of each."""

from collections.abc import Mapping
from dataclasses import dataclass, field

Picks = Mapping[str, int]  # the number of an option, by what is being chosen


@dataclass
class Choices:
    """Both are by kernel, as `Plan.kernel_of` names it."""

    picks: Mapping[str, Picks] = field(default_factory=dict)
    offered: dict[str, dict[str, int]] = field(default_factory=dict)  # how many options the recipe has had

    def pick(self, kernel: str, what: str, options: int) -> int:
        counts = self.offered.setdefault(kernel, {})
        counts[what] = max(options, counts.get(what, 0))
        return min(self.picks.get(kernel, {}).get(what, 0), options - 1)
