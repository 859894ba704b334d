"""How the values of an input that stands for a random op are distributed."""

import math
from dataclasses import dataclass
from typing import Literal

import numpy as np

from refimpl.errors import Error
from refimpl.graph.dtypes import Array, DType, Shape

_DEVIATIONS = 6  # one normal value in 500 million lies further out


@dataclass(frozen=True)
class Distribution:
    """Normal with a mean and a deviation, or uniform from one number to just below another."""

    kind: Literal["normal", "uniform"]
    first: float = 0.0
    second: float = 1.0
    seed: int | None = None  # that the model asks for

    def __post_init__(self) -> None:
        if self.kind not in ("normal", "uniform") or not math.isfinite(self.first + self.second):
            raise Error(f"there is no {self.kind} distribution of {self.first} and {self.second}.")
        if self.kind == "uniform" and self.first > self.second:
            raise Error(f"its low, {self.first}, is above its high, {self.second}.")

    @property
    def limits(self) -> tuple[float, float]:
        if self.kind == "uniform":
            return self.first, math.nextafter(self.second, self.first)
        reach = _DEVIATIONS * abs(self.second)
        return self.first - reach, self.first + reach

    def sample(
        self, random: "np.random.Generator | np.random.RandomState", shape: Shape, dtype: DType
    ) -> Array:
        if self.kind == "normal":
            return np.asarray(random.normal(self.first, abs(self.second), shape)).astype(dtype)
        x = np.asarray(random.uniform(self.first, self.second, shape)).astype(dtype)
        rounded_up = x.astype(float) >= self.second
        return np.asarray(np.where(rounded_up, np.nextafter(x, dtype.type(self.first)), x))
