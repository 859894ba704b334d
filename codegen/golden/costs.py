"""What a change does to the speed. C is timed. Emulated CUDA has counts and registers, and no time."""

import math
import statistics
import time
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from functools import partial
from typing import Any, Literal

from codegen.golden.behaviour import Rivals
from codegen.runtime.timing import duration
from refimpl.errors import Error, counted
from refimpl.processes import isolated

_TURN_SECONDS = 0.004  # of one text: long enough to have the caches to itself
_ROUNDS, _FEWEST_ROUNDS, _SECONDS = 21, 5, 2.0  # a slow kernel gets fewer rounds, to fit these seconds
_LEAST_CHANGE = 1.03  # where code lies in memory moves its time by about this much

Trend = Literal["slower", "faster", "within noise", "other counts", "same counts", "not measured"]


@dataclass(frozen=True)
class CostChange:
    kind: Trend
    text: str  # which holds no text of the user's
    figures: Mapping[str, Any] = field(default_factory=dict)
    problem: str = ""

    def __str__(self) -> str:
        return f"{self.text}: {self.problem}" if self.problem else self.text


def measure(rivals: Rivals, seconds: float) -> CostChange:
    try:
        return isolated(partial(_counted if rivals.generator.is_emulated else _timed, rivals), seconds)
    except Error as error:
        return CostChange("not measured", "not measured", problem=str(error).partition("\n")[0])


def _timed(rivals: Rivals) -> CostChange:
    """The two take turns, and go first in turn, so that whatever else the machine does meets both."""
    kernels, turns = rivals.kernels(), (list[float](), list[float]())
    end = time.perf_counter() + _SECONDS
    for number in range(_ROUNDS):
        if number >= _FEWEST_ROUNDS and time.perf_counter() > end:
            break
        for at in (number % 2, 1 - number % 2):
            turns[at].append(kernels[at].time(*rivals.arrays, seconds=_TURN_SECONDS).minimum)
    threads = " → ".join(dict.fromkeys(counted(each.threads, "thread") for each in kernels))
    return speed_change(*turns, ", ".join(filter(None, [threads, rivals.generator.timing_note])))


def speed_change(old: list[float], new: list[float], setting: str) -> CostChange:
    """From each round's seconds. The speed-up is their median ratio, and its noise the farther quartile."""
    logs = [math.log(max(a, 1e-12) / max(b, 1e-12)) for a, b in zip(old, new, strict=True)]
    low, middle, high = statistics.quantiles(logs, method="inclusive")
    spread = max(high - middle, middle - low)
    speedup, noise = math.exp(middle), math.expm1(spread)
    kind: Trend = "faster" if middle > 0 else "slower"
    head = f"{math.exp(abs(middle)):.2f}× {kind} ±{noise:.0%}"
    if abs(middle) <= max(2 * spread, math.log(_LEAST_CHANGE)):
        kind, head = "within noise", f"{speedup:.2f}× the speed ±{noise:.0%}, within noise"
    before, after = statistics.median(old), statistics.median(new)
    figures = {"speedup": speedup, "noise": noise, "old_seconds": before, "new_seconds": after}
    times = (f"{each * 1e9:.0f} ns" if before < 1e-6 else duration(each, before) for each in (before, after))
    return CostChange(kind, f"{head} ({' → '.join(times)}, {setting})", figures)


def _counted(rivals: Rivals) -> CostChange:
    from codegen.emulator.counters import counting

    sides, problem = [], ""
    for kernel in rivals.kernels():
        with counting() as counters:
            kernel(*rivals.arrays)
        sides.append(asdict(counters.total))
    try:
        for side, built in zip(sides, (rivals.old, rivals.new), strict=True):
            kernels = rivals.generator.resources(built.text, built.record)
            side["registers"] = max((each.registers for each in kernels), default=0)
            side["spilled_bytes"] = sum(each.spill_store_bytes for each in kernels)
            side["shared_bytes"] = max((each.shared_bytes for each in kernels), default=0)
    except Error as error:
        problem = str(error).partition("\n")[0]
    old, new = sides
    figures = {name: {"old": old[name], "new": new[name]} for name in new}
    shown = [
        f"{name.replace('_', ' ')} {old[name]:,}" + f" → {new[name]:,}" * (old[name] != new[name])
        for name in new
        if name in ("instructions", "sectors", "bank_conflicts", "registers") or old[name] != new[name]
    ]
    text = f"emulated: {', '.join(shown)}" + "; no registers" * bool(problem)
    is_same = all(old[name] == new[name] for name in new)
    return CostChange("same counts" if is_same else "other counts", text, figures, problem)
