"""The run-time check of a size that was taken from example inputs."""

import numpy as np

from refimpl.graph import Array
from refimpl.graph.size_checks import SIZE_CHECK, SizeRule
from refimpl.ops.models import Selection
from refimpl.ops.records import define


def _check(before: Array, size: Array, expected: Array, what: str) -> Array:
    if not np.array_equal(size, expected):
        raise SizeRule.of(what, expected).broken(size)
    return before


define(SIZE_CHECK, _check, Selection(selectors=(1, 2)), cases=())
