"""How far each element of an output is from its exact value, as a share of how far it may be."""

import math
from dataclasses import dataclass

import numpy as np

from refimpl.exact.rounding import wide
from refimpl.graph import Array
from refimpl.graph.dtypes import type_text
from refimpl.oracle.bounds.propagation import Expectation

BANDS = {
    "exact": 0.0,
    "≤ 0.1%": 0.001,
    "≤ 1%": 0.01,
    "≤ 10%": 0.1,
    "≤ 50%": 0.5,
    "≤ 100%": 1.0,
    "outside": np.inf,
}
MAX_CELLS = 64  # along each edge of a heat map


@dataclass(frozen=True)
class HeatMap:
    """The tensor as a matrix whose columns are its last axis. A cell stands for the worst of a block."""

    shape: tuple[int, ...]
    axis: int  # of the columns: the last that is longer than 1
    block: tuple[int, int]
    places: Array  # of each cell's worst element, in the flattened tensor
    shares: Array  # and these three are that element's
    got: Array
    exact: Array
    wrong: Array  # how many in each cell
    spread: list[list[int]]  # for each axis, the positions at which some element is wrong


@dataclass(frozen=True)
class Accuracy:
    """`share` is the largest among the elements. It is infinite if one that must be exact is not."""

    output: str
    type: str
    statistical: bool
    error: float
    share: float
    counts: list[int]  # of the elements in each of BANDS
    unbounded: int
    heat: HeatMap | None

    @staticmethod
    def of(output: str, got: Array, exact: Array, expected: Expectation) -> "Accuracy":
        interval = expected.interval
        with np.errstate(all="ignore"):
            wrong = interval.rejects(got)
            mine, true = wide(got), wide(exact)
            same = (got == exact) | ((got != got) & (exact != exact))
            error = np.where(same, 0.0, np.nan_to_num(np.abs(mine - true), nan=np.inf, posinf=np.inf))
            room = np.where(mine > true, wide(interval.high) - true, true - wide(interval.low))
            shares = np.where(same, 0.0, np.nan_to_num(np.abs(error / room), nan=np.inf, posinf=np.inf))
        shares = np.where(wrong, np.where(shares > 1, shares, np.inf), np.minimum(shares, 1.0))
        judged = wrong | same | ~interval.unknown
        bands = np.searchsorted(list(BANDS.values()), shares[judged])
        return Accuracy(
            output,
            type_text(got.dtype, got.shape),
            expected.statistical,
            float(error[judged].max(initial=0)),
            float(shares[judged].max(initial=0)),
            np.bincount(bands, minlength=len(BANDS)).tolist(),
            int(np.count_nonzero(~judged)),
            _heat_map(np.where(judged, shares, 0.0), wrong, got, exact) if wrong.any() else None,
        )


def _heat_map(shares: Array, wrong: Array, got: Array, exact: Array) -> HeatMap:
    shape, axes = shares.shape, range(shares.ndim)
    axis = max((at for at in axes if shape[at] > 1), default=max(shares.ndim - 1, 0))
    columns = math.prod(shape[axis:])
    rows = shares.size // columns
    height, width = -(-rows // MAX_CELLS), -(-columns // MAX_CELLS)

    def blocks(values: Array) -> Array:
        """With a last axis for the elements of each."""
        padded = np.pad(values.reshape(rows, columns), [(0, -rows % height), (0, -columns % width)])
        cut = padded.reshape(len(padded) // height, height, -1, width).swapaxes(1, 2)
        return cut.reshape(*cut.shape[:2], -1)

    down, across = np.divmod(blocks(shares).argmax(2), width)
    top, left = np.indices(down.shape)
    places = (top * height + down) * columns + left * width + across
    spread = [np.flatnonzero(wrong.any(tuple(x for x in axes if x != at))).tolist() for at in axes]
    share, mine, true = (each.ravel()[places] for each in (shares, got, exact))
    return HeatMap(shape, axis, (height, width), places, share, mine, true, blocks(wrong).sum(2), spread)
