"""Random ops. Each becomes an input, and plain ONNX nodes that make the op's result from it.

The importer reads those nodes, and a backend gets them in its model, so both work on the same noise.
"""

import functools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import numpy as np
from onnx import GraphProto, ModelProto, NodeProto, helper, inliner, numpy_helper

from refimpl.errors import Error
from refimpl.graph import DType, Shape, Value, placeholder
from refimpl.graph.distributions import Distribution
from refimpl.graph.dtypes import FLOATS, as_dtype
from refimpl.graph.values import described
from refimpl.onnx.schemas import type_of
from refimpl.onnx.structure import in_default_domain
from refimpl.onnx.tensors import dtype_of, type_code

_Key: TypeAlias = tuple[str, tuple[str, ...], tuple[str, ...]]  # a node's op, inputs and outputs
_Operands: TypeAlias = Sequence[Value | None]

_PLAIN = ("RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike")
RANDOM = (*_PLAIN, "Bernoulli", "Multinomial")
_FLOAT32 = as_dtype("float32")


@dataclass(frozen=True)
class Replacement:
    """What stands for one random node."""

    noise: Value
    nodes: tuple[NodeProto, ...]


Replacements: TypeAlias = Mapping[_Key, Replacement]


def _key(node: NodeProto) -> _Key:
    return node.op_type, tuple(node.input), tuple(node.output)


def may_be_random(node: NodeProto) -> bool:
    trains = node.op_type == "Dropout" and any(node.input[2:])
    return (trains or node.op_type in RANDOM) and in_default_domain(node) and any(node.output)


def _graphs(nodes: Iterable[NodeProto], through: str | None = None) -> Iterator[GraphProto]:
    """Those that the nodes hold, at any depth. With `through`, only within ops of that type."""
    for node in nodes:
        for each in node.attribute if through in (None, node.op_type) else ():
            if each.HasField("g"):
                yield each.g
                yield from _graphs(each.g.node, through)


def with_calls_inlined(model: ModelProto) -> ModelProto:
    """Each call of a function needs noise of its own. A model with no noise in a function stays as it is."""
    bodies = [body for each in model.functions for body in (each, *_graphs(each.node))]
    if not any(may_be_random(node) for body in bodies for node in body.node):
        return model
    try:
        inlined: ModelProto = inliner.inline_local_functions(model)
    except (RuntimeError, ValueError) as error:
        raise Error(f"its functions, which have random ops, cannot be inlined: {error}") from None
    return inlined


class NoiseInputs:
    """The noise of one load of a model. `names` has the input's name for each node that may need one."""

    def __init__(self, model: ModelProto) -> None:
        self.names: dict[_Key, str] = {}
        self.replacements: dict[_Key, Replacement] = {}
        main = model.graph
        graphs = [main, *_graphs(main.node, "If")]
        found = [(graph, node) for graph in graphs for node in graph.node if may_be_random(node)]
        taken = _names(main) if found else set()
        for graph, node in found:
            name = next(filter(None, node.output))
            if graph is not main or node.op_type not in _PLAIN or any(name == y.name for y in main.output):
                name += "_noise"
                while any(each.startswith(name) for each in taken):
                    name += "_"
            taken.add(self.names.setdefault(_key(node), name))

    def has_place_for(self, node: NodeProto) -> bool:
        return _key(node) in self.names

    def replacement(self, node: NodeProto, operands: _Operands, attrs: Mapping[str, Any]) -> Replacement:
        """The same node in the two branches of an If gets the same noise, as only one of them runs."""
        if (key := _key(node)) not in self.replacements:
            writer = _NodeWriter(self.names[key], node, attrs.get("seed"))
            _WRITERS[node.op_type](writer, *operands, **{k: v for k, v in attrs.items() if k != "seed"})
            self.replacements[key] = Replacement(writer.value, tuple(writer.nodes))
        return self.replacements[key]


def _names(main: GraphProto) -> set[str]:
    graphs = [main, *_graphs(main.node)]
    declared = {each.name for graph in graphs for each in (*graph.input, *graph.initializer)}
    return declared.union(*(node.output for graph in graphs for node in graph.node))


def replace_random(model: ModelProto, replacements: Replacements) -> None:
    """Edits a model, so that it takes its noise as inputs after its own."""
    for graph in reversed([model.graph, *_graphs(model.graph.node, "If")]):
        for at in reversed(range(len(graph.node))):
            if found := replacements.get(_key(graph.node[at])):
                del graph.node[at]
                for node in reversed(found.nodes):
                    graph.node.insert(at, node)
    own = {info.name for info in model.graph.input}
    noise = [each.noise for each in replacements.values() if each.noise.name not in own]
    model.graph.input.extend(helper.make_value_info(value.name, type_of(value)) for value in noise)


class _NodeWriter:
    """Writes the nodes for one random node, in ops that have not changed since it came into ONNX."""

    value: Value

    def __init__(self, name: str, node: NodeProto, seed: float | None) -> None:
        self.inputs, self.outputs, self._name = list(node.input), list(node.output), name
        self._seed = None if seed is None or not np.isfinite(seed) else int(seed) % 2**32
        self.nodes: list[NodeProto] = []

    def noise(self, shape: Shape, dtype: DType, distribution: Distribution) -> str:
        if dtype not in FLOATS:
            raise Error(f"its dtype must be a float type, not {dtype.name}.")
        seeded = replace(distribution, seed=self._seed)
        self.value = replace(placeholder(self._name, shape, dtype), distribution=seeded)
        return self._name

    def __call__(self, op_type: str, *inputs: str, into: str = "", **attrs: Any) -> str:
        name = into or f"{self._name}_{len(self.nodes)}"
        self.nodes.append(helper.make_node(op_type, inputs, [name], **attrs))
        return name

    def cast(self, name: str, dtype: DType, into: str = "") -> str:
        return self("Cast", name, to=type_code(dtype), into=into)

    def number(self, value: float, dtype: DType) -> str:
        return self("Constant", value=numpy_helper.from_array(np.array(value, dtype)))


def _working(x: Value) -> DType:
    return x.dtype if x.dtype == "float64" else _FLOAT32


def _plain(
    kind: Any, write: _NodeWriter, x: Value | None = None, *, dtype: int | None = None, **attrs: Any
) -> None:
    first, second = (attrs[name] for name in (("mean", "scale") if kind == "normal" else ("low", "high")))
    shape, own = (attrs["shape"], _FLOAT32) if x is None else (x.shape, x.dtype)
    noise = write.noise(shape, own if dtype is None else dtype_of(dtype), Distribution(kind, first, second))
    if noise != write.outputs[0]:
        write("Identity", noise, into=write.outputs[0])


def _bernoulli(write: _NodeWriter, p: Value, *, dtype: int | None = None) -> None:
    noise = write.noise(p.shape, _working(p), Distribution("uniform"))
    hit = write("Less", noise, write.cast(write.inputs[0], _working(p)))
    write.cast(hit, p.dtype if dtype is None else dtype_of(dtype), write.outputs[0])


def _multinomial(write: _NodeWriter, logits: Value, *, dtype: int, sample_size: int) -> None:
    """Each sample is the class whose logit is greatest once Gumbel noise is added."""
    if logits.ndim != 2:
        raise Error(f"it takes a matrix of batches by classes, but {described(logits)}.")
    noise = write.noise((sample_size, *logits.shape), _working(logits), Distribution("uniform"))
    gumbel = write("Log", write("Neg", write("Log", noise)))
    scores = write("Sub", write.cast(write.inputs[0], _working(logits)), gumbel)
    samples = write("Transpose", write("ArgMax", scores, axis=2, keepdims=0))
    write.cast(samples, dtype_of(dtype), write.outputs[0])


def _dropout(write: _NodeWriter, x: Value, ratio: Value | None, training_mode: Value) -> None:
    wide, (y, mask) = _working(x), [*write.outputs, ""][:2]
    noise, one = write.noise(x.shape, wide, Distribution("uniform")), write.number(1, wide)
    share = write.number(0.5, wide) if ratio is None else write.cast(write.inputs[1], wide)
    kept = write("Not", write("Less", noise, share), into=mask)
    masked = write("Mul", write.cast(write.inputs[0], wide), write.cast(kept, wide))
    write.cast(write("Mul", masked, write("Div", one, write("Sub", one, share))), x.dtype, y)


_WRITERS: dict[str, Callable[..., None]] = {
    **{op: functools.partial(_plain, "normal" if "Normal" in op else "uniform") for op in _PLAIN},
    "Bernoulli": _bernoulli,
    "Multinomial": _multinomial,
    "Dropout": _dropout,
}
