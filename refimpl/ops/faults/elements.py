"""The standard faults of ops that work on or pick out single elements."""

import math
from functools import partial

import numpy as np

from refimpl.exact.rounding import FORMATS, wide
from refimpl.graph import Array, DType, Node, Value
from refimpl.graph.dtypes import FLOATS, HALVES, NARROW, NARROW_FLOATS
from refimpl.graph.formats import width
from refimpl.ops.faults import Fault, Site, coarsened, left_out, narrower_bits
from refimpl.ops.faults.arithmetic import truncated


def of_arithmetic(neutral: float, node: Node) -> list[Fault]:
    """An operand can be left out where the other one is a whole result."""
    places = (0, 1) if node.op in ("add", "multiply") else (1,)
    whole = [x.data is None and x.size == node.outputs[0].size for x in node.inputs]
    faults = [fault for at in places if whole[1 - at] for fault in left_out(node, at, neutral)]
    return faults + [fault for at in places for fault in _of_blocks(node, at)]


def _of_blocks(node: Node, at: int) -> list[Fault]:
    """Of an operand that has one value for each block along an axis, as a quantised tensor's scales have."""
    x = node.inputs[at].node
    x = x.inputs[0].node if x and x.op == "slice" else x
    if x is None or x.op != "reshape" or (copies := x.inputs[0].node) is None or copies.op != "broadcast_to":
        return []
    before, after, spread = copies.inputs[0].shape, copies.outputs[0].shape, node.inputs[at]
    grown = [axis for axis, size in enumerate(before) if len(before) == len(after) and size != after[axis]]
    if len(grown) != 1 or len(after) != spread.ndim + 1 or not grown[0] or after[grown[0] - 1] < 2:
        return []

    def wrong(site: Site) -> Array:
        arrays = list(site.arrays)
        arrays[at] = np.roll(arrays[at], after[grown[0]], grown[0] - 1)
        return site.right(*arrays)

    return [Fault(f"{spread.name!r} comes from the wrong block", wrong, None, harmless=True)]


def _clamped(limit: float, site: Site) -> Array:
    return site.right(np.clip(site.arrays[0], -limit, limit))


def of_function(node: Node) -> list[Fault]:
    """Of an activation or a library function."""
    faults = [
        Fault(f"its operand is clamped to ±{limit}", partial(_clamped, limit), "large", harmless=True)
        for limit in (6, 80)
    ]
    if node.outputs[0].dtype not in HALVES:
        bits = narrower_bits(node)
        faults.append(Fault(f"its result has only {bits} bits", lambda site: coarsened(site.y, bits), None))
    return faults


def of_gated(node: Node) -> list[Fault]:
    """Of an activation that is a smooth ReLU."""
    faults = [Fault("ReLU is used in its place", lambda site: np.maximum(site.arrays[0], 0), "small")]
    if other := {"none": "tanh", "tanh": "none"}.get(node.attrs.get("approximate", "")):

        def swapped(site: Site) -> Array:
            return site.right(*site.arrays, approximate=other)

        faults.append(
            Fault("its erf and tanh forms are swapped", swapped, "single terms", "check it in float32")
        )
    return [*of_function(node), *faults]


def _wrapped(bits: int, site: Site) -> Array:
    return site.right(site.arrays[0].astype(f"int{bits}").astype(site.arrays[0].dtype))


def _flushed(dtype: DType, site: Site) -> Array:
    return np.where(np.abs(site.y) < FORMATS[dtype].tiny, 0.0, site.y)


def _of_encoding(node: Node) -> list[Fault]:
    dtype = node.outputs[0].dtype
    to = FORMATS[dtype]

    def cut(site: Site) -> Array:
        x = wide(site.arrays[0])
        return np.where(np.abs(x) < to.greatest, wide(truncated(x, dtype)), site.y)

    def unsaturated(site: Site) -> Array:
        return site.right(*site.arrays, saturate=False)

    faults = [Fault("it truncates", cut, None, harmless=True)]
    faults += [Fault("it does not saturate", unsaturated, "large", harmless=True)] * (
        node.attrs["saturate"] and to.has_nan
    )
    return [*faults, Fault("subnormal results become 0", partial(_flushed, dtype), "small", harmless=True)]


def _of_decoding(x: Value, dtype: DType) -> list[Fault]:
    def swapped(site: Site) -> Array:
        return site.y[..., np.minimum(np.arange(x.shape[-1]) ^ 1, x.shape[-1] - 1)]

    faults = []
    if width(x.dtype) < 8 and x.ndim and x.shape[-1] > 1:
        faults.append(Fault("each two neighbours in a byte are swapped", swapped, None, harmless=True))
    if x.dtype in FORMATS and FORMATS[x.dtype].has_zero and dtype in FORMATS:
        faults.append(Fault("subnormals are read as 0", partial(_flushed, x.dtype), "small", harmless=True))
    return faults


def of_cast(node: Node) -> list[Fault]:
    source, dtype = node.inputs[0].dtype, node.outputs[0].dtype
    if source in FLOATS and dtype in NARROW_FLOATS and FORMATS[dtype].signed:
        return _of_encoding(node)
    if source in NARROW:
        return _of_decoding(node.inputs[0], dtype)
    if source == np.int8:

        def symmetric(site: Site) -> Array:
            return site.right(np.maximum(site.arrays[0], np.int8(-127)))

        return [Fault("-128 is read as -127", symmetric, "single terms", "check it in float32", True)]
    return [
        Fault(f"its operand wraps at {2 ** (bits - 1)}", partial(_wrapped, bits), "integers", harmless=True)
        for bits in (8, 16)
        if source.kind in "iu" and bits < 8 * source.itemsize
    ]


def of_gather(node: Node) -> list[Fault]:
    length = node.inputs[0].shape[node.attrs["axis"]]
    most = 2 ** max((length - 1).bit_length() - 1, 0)

    def wrong(site: Site) -> Array:
        return site.right(site.arrays[0], site.arrays[1].astype(np.int64) % length % most)

    if node.inputs[1].data is not None or length <= 128:
        return []
    return [Fault(f"its indices wrap at {most}", wrong, None, harmless=True)]


def of_extremum(greatest: bool, node: Node) -> list[Fault]:
    """Of a maximum or a minimum along axes, or of its position."""
    x, axes = node.inputs[0], np.atleast_1d(node.attrs["axis"])
    if x.dtype not in FORMATS or not len(axes) or (length := x.shape[axes[-1]]) < 2:
        return []

    def skipped(at: int, site: Site) -> Array:
        array = site.arrays[0].copy()
        np.moveaxis(array, axes[-1], 0)[at] = -math.inf if greatest else math.inf
        return site.right(array)

    # Those in between are far from any tile's edge, so among the last to be tried.
    between = {min(int(share * length) // 4 * 4 + 1, length - 2) for share in np.arange(1, 7) * 0.618 % 1}
    places = [("its first element", 0), ("its last element", -1)]
    places += [("an element in between", at) for at in sorted(between) if length > 2]
    advice = "check this {op}{apart} on shorter rows or more of them"
    faults = [Fault(f"{which} is skipped", partial(skipped, at), "ends", advice) for which, at in places]
    return [*faults, *of_search(greatest, node)]


def of_search(greatest: bool, node: Node) -> list[Fault]:
    """Of any search for the greatest or the least elements."""

    def wrong(site: Site) -> Array:
        return site.right((np.maximum if greatest else np.minimum)(site.arrays[0], 0.0))

    floats = node.inputs[0].dtype in FORMATS
    return [Fault("its search starts from 0", wrong, "offsets", harmless=True)] * floats
