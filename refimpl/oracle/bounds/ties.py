"""Tied elements may share a cotangent in any way, but their shares must add up to it.

No interval can say that. It is tested where the shares reach the outputs by movement and addition alone:
the output elements that a cotangent links are added up, and that sum leaves a backend no choice.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
import scipy  # which loads scipy.sparse on first use

from refimpl.exact.rounding import FORMATS, wide
from refimpl.graph import Array, Node, Program, Value, placeholder
from refimpl.graph.allowances import Between, SharedTies
from refimpl.graph.backward import pull_back
from refimpl.graph.movement import full
from refimpl.ops.evaluation import interpret, record_of
from refimpl.ops.models import Selection
from refimpl.oracle.bounds.propagation import Expectation, expect
from refimpl.oracle.bounds.unrounded import unrounded
from refimpl.oracle.profiles import Profile


def _conserves(node: Node) -> bool:
    """Whether each result is a plain sum of some elements of its operands."""
    model = record_of(node.op).model
    moves = isinstance(model, Selection) and model.reach is None and node.op != "scatter"
    adds = node.op in ("add", "sum", "scatter_add", "astype") and node.outputs[0].dtype in FORMATS
    return (moves or adds) and not node.allows(Between) and not node.allows(SharedTies)


def _after(program: Program, value: Value) -> list[Node]:
    reached, nodes = {value}, []
    for node in program.nodes:
        if not reached.isdisjoint(node.inputs):
            reached.update(node.outputs)
            nodes.append(node)
    return nodes


class Balance:
    """The sums that a program's ties fix."""

    def __init__(self, program: Program, shares: Sequence[Value], path: Sequence[Node]) -> None:
        reached = {*shares, *(y for node in path for y in node.outputs)}
        self.outputs = [y for y in program.outputs if y in reached]
        self._shares, self._steps = shares, len(path) + 2
        self._unit = max(FORMATS[x.dtype].unit for x in reached)
        self._tiny = max(FORMATS[x.dtype].tiny for x in reached)
        self._starts = np.cumsum([0, *(y.size for y in self.outputs)])

        new = {x: full(x.shape, 0, x.dtype) for x in shares}
        for node in path:
            new.update(
                zip(node.outputs, node.copy([new.get(x, x) for x in node.inputs]).outputs, strict=True)
            )
        updates = [x.node.inputs[2] for x in shares if x.node]
        parts = [
            *shares,
            *updates,
            *(new[y] for y in self.outputs),
        ]  # the last are the outputs without shares
        self._parts = _program(program.inputs, parts)
        # Pulled back from the outputs, a number for each element tells where each share lands.
        stem = max((x.name for x in program.inputs), key=len, default="")
        marks = {y: placeholder(f"{stem}_{y.name}", y.shape, y.dtype) for y in self.outputs}
        self._marks = list(marks.values())
        self._landings = _program([*program.inputs, *self._marks], pull_back(program, marks, shares))

    @staticmethod
    def of(program: Program) -> "Balance | None":
        ties = [
            node.outputs[0] for node in program.nodes if node.op == "scatter_add" and node.allows(SharedTies)
        ]
        paths = {x: path for x in ties if all(map(_conserves, path := _after(program, x)))}
        nodes = {node for path in paths.values() for node in path}
        return Balance(program, list(paths), [x for x in program.nodes if x in nodes]) if paths else None

    def added_to(
        self, expected: Mapping[str, Expectation], inputs: Mapping[str, Array], profile: Profile
    ) -> dict[str, Expectation]:
        def imbalance(got: Mapping[str, Array]) -> str | None:
            with np.errstate(all="ignore"):
                return self._imbalance(inputs, profile, got)

        first = self.outputs[0].name
        return {**expected, first: replace(expected[first], imbalance=imbalance)}

    def _pulled(self, inputs: Mapping[str, Array], numbers: Array) -> list[Array]:
        pieces = zip(self._marks, np.split(numbers, self._starts[1:-1]), strict=True)
        marks = {x.name: piece.reshape(x.shape) for x, piece in pieces}
        return list(interpret(self._landings, {**inputs, **marks}, np.asarray, unrounded).values())

    def _imbalance(
        self, inputs: Mapping[str, Array], profile: Profile, got: Mapping[str, Array]
    ) -> str | None:
        count, size = len(self._shares), int(self._starts[-1])
        parts = [each.interval for each in expect(self._parts, inputs, profile).values()]
        times, places = (
            self._pulled(inputs, np.ones(size)),
            self._pulled(inputs, np.arange(size, dtype=float)),
        )

        # A graph of the output elements and then the lanes, with an edge where a lane may send a share.
        centred = [
            np.concatenate([x.ravel() for x in half])
            for half in zip(*(x.centred() for x in parts[2 * count :]), strict=True)
        ]
        owed, doubt, bulk = [centred[0]], [centred[1]], [np.abs(centred[0])]
        lanes, elements = [], []
        for at, value in enumerate(self._shares):
            assert value.node
            axis, (middle, radius) = value.node.attrs["axis"], parts[count + at].centred()
            live = parts[at].unknown | (parts[at].size != 0)
            lands = live & (times[at] == 1)
            total = middle.sum(axis, keepdims=True)
            numbers = sum(map(len, owed)) + np.arange(total.size).reshape(total.shape)
            lanes.append(np.broadcast_to(numbers, value.shape)[lands])
            elements.append(places[at][lands].astype(np.int64))
            strays = (live & ~lands | parts[at].unknown).any(axis, keepdims=True)
            owed.append(total.ravel())
            doubt.append(np.where(strays, np.inf, radius.sum(axis, keepdims=True)).ravel())
            bulk.append((np.abs(middle) + radius).sum(axis).ravel())
            doubt[0] = doubt[0] + (np.inf if (live & (times[at] > 1)).any() else 0)
        tails, heads, vertices = np.concatenate(lanes), np.concatenate(elements), sum(map(len, owed))
        edges = scipy.sparse.coo_array((np.ones(len(tails)), (tails, heads)), (vertices, vertices))
        groups, group = scipy.sparse.csgraph.connected_components(edges, directed=False)

        def summed(*arrays: Array) -> Array:
            flat = np.concatenate(arrays)
            return np.bincount(group[: len(flat)], flat, groups)

        crowd = np.bincount(heads).max(initial=0)  # the most shares that are added into one element
        shares = np.bincount(group[tails], minlength=groups)
        slack = summed(*doubt) + (self._steps + crowd) * self._unit * summed(*bulk) + 2 * shares * self._tiny
        slack = slack + shares * FORMATS[np.dtype("float64")].unit * summed(*bulk)  # of these sums themselves
        have, want = summed(*(wide(got[y.name]).ravel() for y in self.outputs)), summed(*owed)
        wrong = np.flatnonzero((np.abs(have - want) > slack) & np.isfinite(have) & (shares > 0))
        if not wrong.size:
            return None
        worst = wrong[np.argmin(shares[wrong])]
        members = np.flatnonzero(group[:size] == worst)
        listed = ", ".join(map(self._named, members[:4])) + f" and {len(members) - 4} more" * (
            len(members) > 4
        )
        return (
            f"the gradients of tied elements must add up to {want[worst]:.7g}, but {listed} add up to "
            f"{have[worst]:.7g}"
        )

    def _named(self, element: int) -> str:
        at = int(np.searchsorted(self._starts, element, "right")) - 1
        y = self.outputs[at]
        return f"{y.name}{list(map(int, np.unravel_index(element - self._starts[at], y.shape)))}"


def _program(inputs: Sequence[Value], results: Sequence[Value]) -> Program:
    stem = max((x.name for x in inputs), key=len)  # so that no output has an input's name
    return Program("ties", inputs, {f"{stem}_{at}": y for at, y in enumerate(results)})
