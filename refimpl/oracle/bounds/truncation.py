"""Tensor cores truncate where IEEE 754 rounds: which sums may run on them, and what those may lose.

An addition then errs by up to a whole step of the accumulator, and always toward zero. docs/numerics.md
derives these bounds.
"""

import functools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from refimpl.exact.sums import Dot, plain_estimate
from refimpl.exact.tensor_cores import FLOAT32, GPUS, least_exponent
from refimpl.graph import Array, DType, Node, Value
from refimpl.graph.allowances import NarrowFactors
from refimpl.graph.dtypes import HALVES, NARROW, NARROW_FLOATS, as_dtype
from refimpl.graph.formats import FORMATS
from refimpl.ops.evaluation import record_of
from refimpl.ops.models import Selection, Summation
from refimpl.oracle.bounds.regrouping import PRODUCTS, varying
from refimpl.oracle.bounds.relaxations import bears_on, sum_size
from refimpl.oracle.bounds.unrounded import only_moves
from refimpl.oracle.profiles import Profile

_NARROW = {dtype for adders in GPUS.values() for dtype in adders} - {FLOAT32}
# The narrow floats that no GPU here takes are given the float8 cores' arithmetic, which is the coarsest.
_RUNS_AS = dict.fromkeys(NARROW_FLOATS, as_dtype("float8_e4m3fn")) | {dtype: dtype for dtype in _NARROW}


@dataclass(frozen=True, order=True)
class Truncation:
    """The worst that any GPU does with one type of factor."""

    bits: int  # that are kept after the binary point
    tiny: float  # the factors' least normal number
    block: int  # the fewest products between two cuts of the running sum
    unscaled_tiny: float = 0.0  # in place of `tiny`, for float8 factors that the spec has scaled

    @property
    def unit(self) -> float:
        """The greatest relative error of one addition."""
        return 2.0**-self.bits

    @property
    def is_short(self) -> bool:
        """Whether it keeps fewer bits than float32 has."""
        return self.bits < FORMATS[FLOAT32].fraction_bits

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

    def subnormal_error(
        self, layout: Callable[..., Array], factors: Sequence[Array], unscaled: Sequence[Array]
    ) -> Array | float:
        """What the cuts may add where scaled factors were subnormal, and so are aligned as greater ones."""
        sizes = [np.nan_to_num(np.abs(x), posinf=0.0) for x in factors]
        gains = [np.where(x != 0, np.fmax(self.unscaled_tiny / np.abs(x), 1), 1) for x in unscaled[:2]]
        if all(np.all(gain == 1) for gain in gains):
            return 0.0
        lifted = [*map(np.multiply, sizes, gains), *sizes[2:]]
        more, plain = (layout(lambda dot: dot.total(np.square), *each) for each in (lifted, sizes))
        terms = layout(lambda dot: dot.total(np.sign), *sizes)
        return np.asarray(terms * self.unit * np.sqrt(np.maximum(more - plain, 0)))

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


def _is_small_integer(value: Value) -> bool:
    while value.node and value.dtype.itemsize > 1 and (value.node.op == "astype" or only_moves(value.node)):
        value = value.node.inputs[0]
    whole = value.data is not None and np.array_equal(value.data, value.data.astype(np.uint8))
    return whole or (value.dtype.itemsize == 1 and value.dtype not in NARROW_FLOATS)


def _made_from(value: Value) -> Sequence[Value]:
    """The tensors whose elements a value holds, after one move, cast, scale or zero point."""
    if (node := value.node) is None or value.dtype.itemsize not in (2, 4):
        return ()
    if isinstance(model := record_of(node.op).model, Selection):
        return [x for at, x in enumerate(node.inputs) if at not in model.selectors]
    if node.op == "astype" or (node.op == "subtract" and all(map(_is_small_integer, node.inputs))):
        return node.inputs[:1]
    return [node.inputs[at]] if node.op in PRODUCTS and (at := varying(node)) is not None else ()


def _traced(value: Value, into_halves: bool = True) -> Iterator[tuple[Value, bool]]:
    """Each value on the way back from a factor, and whether the way ends there."""
    stack, seen = [value], set[Value]()
    while stack:
        if (value := stack.pop()) not in seen:
            seen.add(value)
            stack += (before := _made_from(value) if into_halves or value.dtype not in HALVES else ())
            yield value, not before


def _sources(node: Node) -> list[Value]:
    """The tensors that a sum's factors hold. A 16-bit one is a source, unless all was decoded from bytes."""
    deepest, nearest = (
        [x for factor in node.inputs[:2] for x, last in _traced(factor, into_halves) if last]
        for into_halves in (True, False)
    )
    decoded = all(x.dtype.itemsize == 1 for x in deepest) and any(x.dtype in NARROW_FLOATS for x in deepest)
    return deepest if decoded else nearest


def narrow_type(node: Node) -> DType | None:
    """The type of 16 bits or fewer in which a kernel may hold the factors of a sum of products."""
    dtype, model = node.outputs[0].dtype, record_of(node.op).model
    if not isinstance(model, Summation) or dtype not in (*HALVES, FLOAT32):
        return None
    declared = [np.dtype(each.dtype) for each in node.allowances if isinstance(each, NarrowFactors)]
    sources = _sources(node)
    found = max(
        declared or {_RUNS_AS[x.dtype] for x in sources if x.dtype in _RUNS_AS}, key=_for, default=None
    )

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
    cut = _for(dtype)
    if dtype in NARROW and any(
        x.node and x.node.op in PRODUCTS for each in node.inputs[:2] for x, _ in _traced(each)
    ):
        return replace(cut, tiny=0.0, unscaled_tiny=cut.tiny)
    return cut
