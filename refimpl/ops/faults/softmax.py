"""The standard faults of `softmax` and `log_softmax`, as tiled kernels with a running maximum have them."""

import math
from collections.abc import Callable

import numpy as np

from refimpl.exact.rounding import FORMATS
from refimpl.graph import Array, Node
from refimpl.ops.faults import ALONE, SHORTER, Fault, Need, Site, working_type

_WEAK_MASK = -1e4


def _is_masked(node: Node) -> bool:
    """Whether its logits come from a choice or a sum with a constant that masks better than `_WEAK_MASK`."""
    before = node.inputs[0].node
    constants = [x.data for x in before.inputs if x.data is not None and x.size] if before else []
    return any(x.dtype in FORMATS and x.min() < 2 * _WEAK_MASK for x in constants)


def of_softmax(node: Node) -> list[Fault]:
    axis, working = node.attrs["axis"], FORMATS[working_type(node)]
    length, logarithmic = node.inputs[0].shape[axis], node.op == "log_softmax"
    overflows, vanishes = math.log(working.greatest), math.log(working.least)

    def top(x: Array, cut: slice = slice(None)) -> Array:
        return np.asarray(x.swapaxes(axis, -1)[..., cut].max(-1, keepdims=True).swapaxes(axis, -1))

    def shares(site: Site) -> Array:
        return np.exp(site.y) if logarithmic else site.y

    def times(site: Site, factor: Array) -> Array:
        return site.y + np.log(factor) if logarithmic else site.y * factor

    def gives_nan(name: str, needs: Need | None, where: Callable[[Array], Array]) -> Fault:
        return Fault(
            name, lambda site: np.where(where(site.arrays[0]), np.nan, site.y), needs, ALONE, not needs
        )

    def padded(site: Site) -> Array:
        return times(site, 1 / (1 + top(shares(site)) * np.exp(-top(site.arrays[0]))))

    def one_short(site: Site) -> Array:
        return times(site, 1 / (1 - top(shares(site), slice(-1, None))))

    def unrescaled(site: Site) -> Array:
        x = site.arrays[0]
        stale = np.broadcast_to(np.exp(np.minimum(top(x) - top(x, slice(-1)), 50)), x.shape).copy()
        np.moveaxis(stale, axis, 0)[-1] = 1
        return times(site, stale)

    def weakly_added(site: Site) -> Array:
        """A masked logit is gone by now, so it is taken to be a little above the others."""
        x = site.arrays[0]
        masked = x <= np.min(x)
        spread = top(x) + top(np.where(masked, -np.inf, -x))
        return site.right(np.where(masked, top(x) + spread / 4 + _WEAK_MASK, x))

    faults = [
        gives_nan("exp is not shifted by the maximum", "large", lambda x: top(x) > overflows),
        gives_nan("its maximum starts at 0", "one-sided", lambda x: top(x) < vanishes),
        gives_nan("its maximum starts at -50,000", "one-sided", lambda x: top(x) < vanishes - 5e4),
        Fault("a padded logit of 0 is counted", padded, "one-sided", ALONE),
    ]
    if length < 2:
        return faults
    first_tiles = slice(max(3 * length // 4 - 1, 1))
    faults += [
        Fault("the last logit is left out of the sum", one_short, "ends", SHORTER),
        Fault(
            "earlier terms are not rescaled when the last logit is the greatest", unrescaled, "ends", SHORTER
        ),
        gives_nan(
            "its maximum skips the last logit", "ends", lambda x: top(x) - top(x, slice(-1)) > overflows
        ),
        gives_nan(
            "its running maximum forgets the earlier tiles",
            "large",
            lambda x: top(x) - top(x, slice(-max(length // 2, 1), None)) > overflows,
        ),
        gives_nan("a wholly masked first tile gives NaN", None, lambda x: top(x, first_tiles) == -np.inf),
    ]
    if _is_masked(node):
        advice = "check it in float32 or bfloat16, with queries and keys as inputs"
        faults.append(Fault("its mask only adds -10,000", weakly_added, "huge", advice))
    if not logarithmic:
        flushed = "probabilities below 1e-4 become 0"
        faults.append(Fault(flushed, lambda site: np.where(site.y < 1e-4, 0.0, site.y), "single terms"))
    return faults
