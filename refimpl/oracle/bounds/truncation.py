"""Tensor cores truncate where IEEE 754 rounds: which sums may run on them, and what those may lose.

An addition then errs by up to a whole step of the accumulator, and always toward zero. docs/numerics.md
derives these bounds.
"""

import functools
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from refimpl.exact.sums import Dot, plain_estimate
from refimpl.exact.tensor_cores import FLOAT32, GPUS, least_exponent
from refimpl.graph import Array, DType, Node, Value
from refimpl.graph.allowances import NarrowFactors
from refimpl.graph.dtypes import HALVES
from refimpl.ops.evaluation import record_of
from refimpl.ops.models import Selection, Summation
from refimpl.oracle.bounds.regrouping import PRODUCTS, varying
from refimpl.oracle.bounds.relaxations import bears_on, sum_size
from refimpl.oracle.profiles import Profile

_NARROW = {dtype for adders in GPUS.values() for dtype in adders} - {FLOAT32}


@dataclass(frozen=True, order=True)
class Truncation:
    """The worst that any GPU does with one type of factor."""

    bits: int  # that are kept after the binary point
    tiny: float  # the factors' least normal number
    block: int  # the fewest products between two cuts of the running sum

    @property
    def unit(self) -> float:
        """The greatest relative error of one addition."""
        return 2.0**-self.bits

    def step(self, top: Array) -> Array:
        """The greatest error of one addition, if no term or partial sum is above `top`."""
        return np.where(top > 0, np.ldexp(self.unit, np.frexp(top)[1] - 1), 0.0)

    def top(self, dot: Dot, peak: Array) -> Array:
        """The greatest size that finite terms are aligned to, if no partial sum is above `peak`.

        A subnormal factor counts as the least normal number.
        """
        if not any(np.any((np.abs(x) < self.tiny) & (x != 0)) for x in (dot.a, dot.b) if x is not None):
            return peak
        squares = Dot(dot.a, dot.b).total(lambda x: np.maximum(x * x, self.tiny**2) * (x != 0))
        return np.asarray(np.maximum(peak, np.sqrt(squares) * abs(dot.alpha)))

    def is_lossless(self, top: Array, quantum: Array) -> Array:
        """Where nothing is cut from terms that are all multiples of `quantum`."""
        return np.asarray(top * self.unit < 2 * quantum)

    def bias(self, dot: Dot, peak: Array, terms: Array) -> Array:
        """The most that the cuts are likely to add up to, if the partial sums stay near `peak` or below.

        Those of terms with opposite signs cancel. Those of the running sum do not.
        """
        excess = np.abs(plain_estimate(Dot(dot.a, dot.b), np.sign))
        cuts = np.minimum(terms, excess + terms / self.block + 2 * np.sqrt(terms))
        return np.asarray(cuts * self.unit * self.top(dot, peak))


@functools.cache
def _for(dtype: DType) -> Truncation:
    adders = [each[dtype] for each in GPUS.values() if dtype in each]
    bits = min(min(each.aligned_bits, each.sum_bits) for each in adders)
    return Truncation(bits, 2.0 ** least_exponent(dtype), min(each.block for each in adders))


def _sources(value: Value) -> Iterator[Value]:
    """The tensors that a float32 value holds, once it is moved, scaled or converted."""
    stack, seen = [value], set[Value]()
    while stack:
        if (value := stack.pop()) in seen:
            continue
        seen.add(value)
        if (node := value.node) is None or value.dtype != FLOAT32:
            yield value
        elif isinstance(model := record_of(node.op).model, Selection):
            stack += [x for at, x in enumerate(node.inputs) if at not in model.selectors]
        elif node.op == "astype":
            stack.append(node.inputs[0])
        elif node.op in PRODUCTS and (at := varying(node)) is not None:
            stack.append(node.inputs[at])
        else:
            yield value


def narrow_type(node: Node) -> DType | None:
    """The type of 16 bits or fewer in which a kernel may hold the factors of a sum of products."""
    dtype, model = node.outputs[0].dtype, record_of(node.op).model
    if not isinstance(model, Summation) or dtype not in (*HALVES, FLOAT32):
        return None
    declared = [np.dtype(each.dtype) for each in node.allowances if isinstance(each, NarrowFactors)]
    sources = [x for factor in node.inputs[:2] for x in _sources(factor)]
    found = max(declared or {x.dtype for x in sources} & _NARROW, key=_for, default=None)

    def fits(x: Value) -> bool:
        if x.dtype in _NARROW or x.dtype.itemsize == 1:
            return True
        return x.data is not None and np.array_equal(x.data.astype(found), x.data, equal_nan=True)

    with np.errstate(all="ignore"):
        narrow = found is not None and (bool(declared) or all(map(fits, sources)))
    return found if narrow and sum_size(node)[1] == 2 else None


def of(node: Node, profile: Profile) -> Truncation | None:
    """How a node's sums may be truncated. None if they may not, or if the profile's rounding loses more."""
    dtype = narrow_type(node) if profile.truncates else None
    if dtype is None and "tf32" in profile.relaxations and bears_on("tf32", node):
        dtype = FLOAT32
    if dtype is None or profile.arithmetic(node.outputs[0].dtype).format.unit > _for(dtype).unit:
        return None
    return _for(dtype)
