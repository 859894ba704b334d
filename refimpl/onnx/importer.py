"""From ONNX's nodes to ours: by a row of the tables, or by inlining a function."""

import contextlib
import copy
import functools
import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

from onnx import AttributeProto, FunctionProto, GraphProto, NodeProto

from refimpl.errors import Error, Unsupported
from refimpl.graph import SIGNATURES, Array, Value, constant
from refimpl.graph.allowances import ExactAttributes, InFloat32, Unrounded
from refimpl.graph.dtypes import BOOL, FLOATS, HALVES
from refimpl.graph.size_checks import SIZE_CHECK, size_check
from refimpl.graph.values import allow, as_name, described, nodes_between
from refimpl.onnx.attributes import as_setting, same_value, value_of, with_references_bound
from refimpl.onnx.extensions import Extension, extension_row
from refimpl.onnx.files import ModelSource
from refimpl.onnx.folding import Folder
from refimpl.onnx.graphs import inner_prefix
from refimpl.onnx.noise import NoiseInputs, may_be_random
from refimpl.onnx.problems import Problems
from refimpl.onnx.rows.control import CONTROL, control_row
from refimpl.onnx.rows.quantization import Dequantized
from refimpl.onnx.rows.refused import REFUSED
from refimpl.onnx.schemas import Schema, find_schema
from refimpl.onnx.structure import (
    Functions,
    callee,
    default_opset,
    in_default_domain,
    in_order,
    label,
    outer_names,
    reads,
)
from refimpl.onnx.tables import COMPUTED, DOMAIN, Import, Results, import_row

OLDEST_OPSET = 7  # an older model loads only if each of its ops still had the same version in this one

# Stands for a tensor that could not be imported, so that the rest of the model can still be surveyed.
FAILED = Value("<failed>", (), BOOL)

Operands: TypeAlias = Sequence[Value | None]
# Given one of the graph's own nodes and its results, of which some failed, it may give others.
StandIn: TypeAlias = Callable[[NodeProto, list[Value]], list[Value]]


class OnnxImporter:
    def __init__(
        self, source: ModelSource, functions: Functions, fold: Folder, problems: Problems, noise: NoiseInputs
    ) -> None:
        self._noise = noise
        self._source, self._functions, self._fold, self._problems = source, functions, fold, problems
        self._dequantized = Dequantized()

    def run(
        self,
        nodes: Sequence[NodeProto],
        given: Mapping[str, Value | None],
        outputs: Sequence[str],
        opset: int,
        *,
        named: bool,
        stand_in: StandIn | None = None,
        prefix: str = "",
    ) -> list[Value]:
        """The outputs of a graph or a function's body. Only the graph's own values keep their names."""
        values = {**given, "": None}
        read = {name for node in nodes for name in reads(node)}.union(outputs) - {""}
        for node in in_order(nodes, given, outputs):
            results = [FAILED] * len(node.output)
            kind = f"{node.op_type}" if in_default_domain(node) else f"{node.domain}.{node.op_type}"
            with self._problems.noted(kind, label(node)):
                if node.op_type in CONTROL and in_default_domain(node):
                    built = self._control(node, values, opset, named)
                elif not callee(node, self._functions) and (row := extension_row(node, opset)):
                    built = self._extension(row, node, values, opset)
                else:
                    built = self._node(node, [values[name] for name in node.input], opset)
                for at, name in enumerate(node.output):
                    if at < len(built):
                        own = name.removeprefix(prefix) or name
                        results[at] = _named(built[at], own) if named and name else built[at]
                    elif name in read:
                        raise Unsupported(f"its output number {at + 1} is not supported")
            results = stand_in(node, results) if stand_in else results
            values.update((name, value) for name, value in zip(node.output, results, strict=True) if name)
        if absent := [name for name in outputs if values[name] is None]:
            raise Error(f"output {absent[0]!r} is an input that was left out.")
        return [value for name in outputs if (value := values[name]) is not None]

    def _node(self, node: NodeProto, operands: Operands, opset: int) -> Sequence[Value]:
        failed = [FAILED] * len(node.output) if FAILED in operands else None
        op = str(node.op_type).partition("__")[0]  # a number follows if an op has several bodies
        if node.domain == DOMAIN and (op in SIGNATURES or op == SIZE_CHECK):
            return failed or _listed(self._own(op, node, operands))
        if function := callee(node, self._functions):
            return self._inline(function, node, operands, opset)
        if not in_default_domain(node):
            raise Unsupported("this op is neither implemented nor one of the model's functions")
        if node.op_type in REFUSED:
            raise Unsupported(f"{REFUSED[node.op_type]} are out of scope")
        schema = find_schema(node.op_type, opset)
        if schema is None:
            raise Unsupported(f"opset {opset} has no such op")
        if opset < OLDEST_OPSET and not schema.lasts_until(OLDEST_OPSET):
            raise Unsupported(
                f"its meaning before opset {OLDEST_OPSET} is not supported. Use onnx.version_converter"
            )
        if may_be_random(node):
            schema.check(node)
            if failed or (drawn := self._random(schema, node, operands, opset)):
                return failed or drawn
        row = import_row(node.op_type, opset)
        if row is None and not schema.has_body:
            raise Unsupported("this op is not implemented")
        schema.check(node)
        if row is None:
            return failed or self._inline(schema.body(node, operands), node, operands, opset)
        return failed or _listed(self._row(row, schema, node, operands))

    def _control(
        self, node: NodeProto, scope: Mapping[str, Value | None], opset: int, named: bool
    ) -> Sequence[Value]:
        if (schema := find_schema(node.op_type, opset)) is None:
            raise Unsupported(f"opset {opset} has no such op")
        schema.check(node)
        operands, row = [scope[name] for name in node.input], control_row(node.op_type, opset)
        attrs = {each.name: value_of(each, self._source) for each in node.attribute}
        with contextlib.suppress(_GivenUp):
            if FAILED not in operands:
                return row(_Around(self, scope, opset, named, node.output[0]), *operands, **attrs)
        return [FAILED] * len(node.output)

    def _random(self, schema: Schema, node: NodeProto, operands: Operands, opset: int) -> list[Value]:
        """The results, from a new input of noise. There are none for a Dropout that is not training."""
        if node.op_type == "Dropout":
            assert operands[2] is not None
            if not as_setting(self._fold(operands[2], "its training_mode"), bool, "training_mode"):
                return []
        if not self._noise.has_place_for(node):
            raise Unsupported("in a loop, it would need new noise for each step")
        attributes = {**schema.defaults, **{each.name: each for each in node.attribute}}
        attrs = {name: value_of(each, self._source) for name, each in attributes.items()}
        found = self._noise.replacement(node, operands, attrs)
        if found.noise not in self._fold.inputs:
            self._fold.add_noise(found.noise)
        given = dict(zip(node.input, operands, strict=True)) | {found.noise.name: found.noise}
        results = iter(self.run(found.nodes, given, list(filter(None, node.output)), opset, named=False))
        return [next(results) if name else FAILED for name in node.output]

    def _row(self, row: Import, schema: Schema, node: NodeProto, operands: Operands) -> Results:
        if node.op_type in COMPUTED and not all(
            value is None or schema.inputs[at] not in row.keywords or self._fold.is_settled(value)
            for at, value in enumerate(operands)
        ):
            row = COMPUTED[node.op_type]
        settings: dict[str, Any] = (
            {"outputs": _output_count(node, schema)} if "outputs" in row.keywords else {}
        )
        settings |= {"fold": self._fold} if "fold" in row.keywords else {}
        for name, attribute in {**schema.defaults, **{each.name: each for each in node.attribute}}.items():
            if name in row.keywords:
                settings[name] = value_of(attribute, self._source)
            elif name not in row.ignored and not same_value(attribute, schema.defaults.get(name)):
                raise Unsupported(f"its attribute {name!r} is not supported")
        positional = []
        for at, value in enumerate(operands):
            name = schema.inputs[schema.place(at)]
            if name not in row.keywords:
                positional.append(value)
            elif value is not None:
                if not schema.allows(at, value.dtype):
                    raise Error(f"{described(value)}, which ONNX does not allow as its input {name!r}.")
                settings[name] = as_setting(
                    self._fold(value, f"its input {name!r}"), row.keywords[name], name
                )
        while positional and positional[-1] is None:
            positional.pop()
        positional = self._dequantized.operands(node.op_type, positional)
        results = row.build(*positional, **settings)
        given, built = [each for each in positional if each is not None], _listed(results)
        _add_allowances(node.op_type, given, built)
        if node.op_type == "DequantizeLinear":
            return self._dequantized.add(given[0], built[0])
        self._dequantized.allow_late_scales(given, built)
        return results

    def _extension(
        self, row: Extension, node: NodeProto, scope: Mapping[str, Value | None], opset: int
    ) -> Sequence[Value]:
        row.check(node)
        read = [scope[name] for name in reads(node)]
        if FAILED in read:
            return [FAILED] * len(node.output)
        names = [*node.input, *[""] * (len(row.inputs) - len(node.input))]
        arguments: list[Any] = [scope[name] for name in names]
        while len(arguments) > len(row.inputs) and arguments[-1] is None:
            arguments.pop()
        for at, formal in enumerate(row.inputs):
            if formal.annotation is int:
                if arguments[at].dtype.kind not in "iu":
                    raise Error(f"its input {formal.name!r} must be an integer: {described(arguments[at])}.")
                known = self._fold(arguments[at], f"its input {formal.name!r}")
                arguments[at] = as_setting(known, int, formal.name)
        settings: dict[str, Any] = {}
        for each in (each for each in node.attribute if each.name in row.attribute_types):
            inlined = functools.partial(self._applied, each.name, each.g, scope, opset)
            is_graph = each.type == AttributeProto.GRAPH
            settings[each.name] = inlined if is_graph else value_of(each, self._source)
        if row.counts_outputs:
            settings["outputs"] = max((at + 1 for at, name in enumerate(node.output) if name), default=0)
        built = _listed(row.build(*arguments, **settings))
        given = [each for each in read if each is not None]
        _add_allowances(node.op_type, given, built)
        return built

    def _applied(
        self, role: str, graph: GraphProto, scope: Mapping[str, Value | None], opset: int, x: Value
    ) -> Value:
        """Inlines a graph attribute that maps a tensor to another of its type."""
        if (len(graph.input), len(graph.output)) != (1, 1):
            raise Error(f"its {role} needs one input and one output.")
        given = {name: scope[name] for name in outer_names(graph)}
        given |= {each.name: constant(self._source.array(each)) for each in graph.initializer}
        (y,) = self.run(
            graph.node, given | {graph.input[0].name: x}, [graph.output[0].name], opset, named=False
        )
        if y is FAILED:  # for a reason that has been noted
            return x
        if (y.shape, y.dtype) != (x.shape, x.dtype):
            raise Error(f"its {role} must keep the shape and the dtype: {described(x)}, but {described(y)}.")
        return y

    def _own(self, op: str, node: NodeProto, operands: Operands) -> Results:
        build: Callable[..., Results] = SIGNATURES[op].build if op in SIGNATURES else size_check
        arguments = [operands] if op in SIGNATURES and SIGNATURES[op].variadic else operands
        attrs = {each.name: value_of(each, self._source) for each in node.attribute}
        try:
            inspect.signature(build).bind(*arguments, **attrs)
        except TypeError as error:
            raise Error(f"it does not fit exactop's {op}: {error}.") from None
        return build(*arguments, **attrs)

    def _inline(
        self, function: FunctionProto, call: NodeProto, operands: Operands, opset: int
    ) -> list[Value]:
        if len(operands) > len(function.input) or any(call.output[len(function.output) :]):
            raise Error(
                f"it has {len(operands)} inputs and {len(call.output)} outputs, but its function has "
                f"{len(function.input)} and {len(function.output)}."
            )
        attributes = {each.name: each for each in (*function.attribute_proto, *call.attribute)}
        nodes = [with_references_bound(node, attributes) for node in function.node]
        given = dict.fromkeys(function.input) | dict(zip(function.input, operands, strict=False))
        wanted = {at: function.output[at] for at, name in enumerate(call.output) if name}
        opset = default_opset(function.opset_import, opset)
        results = iter(self.run(nodes, given, list(wanted.values()), opset, named=False))
        return [next(results) if name else FAILED for name in call.output]


class _GivenUp(Exception):
    """A node's graph has problems, which have been noted."""


@dataclass(frozen=True)
class _Around:
    """The `Surroundings` of one node. Its graphs' values keep their names only if those around it do."""

    importer: OnnxImporter
    scope: Mapping[str, Value | None]
    opset: int
    named: bool
    result: str  # the node's first

    def local_name(self, graph: GraphProto, name: str) -> str:
        return name.removeprefix(inner_prefix(self.result, graph.name)) or name

    def fold(self, value: Value, what: str) -> Array:
        return self.importer._fold.checked(value, what)

    def run(self, graph: GraphProto, operands: Sequence[Value], named: bool) -> list[Value]:
        given = {name: self.scope[name] for name in outer_names(graph)}
        for each in graph.initializer:
            name = self.local_name(graph, each.name) if named and self.named else None
            given[each.name] = constant(self.importer._source.array(each), name=name)
        given.update(zip((info.name for info in graph.input), operands, strict=False))
        outputs = [each.name for each in graph.output]
        results = self.importer.run(
            graph.node,
            given,
            outputs,
            self.opset,
            named=named and self.named,
            prefix=inner_prefix(self.result, graph.name),
        )
        if FAILED in results:
            raise _GivenUp
        return results

    def attempt(self, graph: GraphProto) -> list[Value] | None:
        return self.importer._fold.unless_checked(lambda: self._quietly(graph))

    def _quietly(self, graph: GraphProto) -> list[Value] | None:
        trial = copy.copy(self.importer)
        trial._problems = Problems()
        try:
            results = replace(self, importer=trial).run(graph, [], named=True)
            trial._problems.report()
        except (Error, _GivenUp):
            return None
        return results


def _output_count(node: NodeProto, schema: Schema) -> int:
    """Optional outputs at the end may be left out, or be named by empty strings."""
    formal, count = schema.raw.outputs, len(node.output)
    while (
        0 < count <= len(formal)
        and not node.output[count - 1]
        and formal[count - 1].option.name == "Optional"
    ):
        count -= 1
    return count


def _listed(results: Results) -> Sequence[Value]:
    return [results] if isinstance(results, Value) else results


def _add_allowances(op: str, operands: Sequence[Value], results: Sequence[Value]) -> None:
    """Those that hold of every row: the types that it works in are our choice, and not the model's."""
    narrow = 0 < max((x.dtype.itemsize for x in (*operands, *results) if x.dtype in FLOATS), default=0) < 8
    for node in nodes_between(operands, results):
        y = node.outputs[0]
        if y.dtype == "float64" and narrow:
            allow(y, InFloat32())
        if y.dtype == "float64" and any(isinstance(each, float) for each in node.attrs.values()):
            allow(y, ExactAttributes())
        if y.dtype in HALVES and node.op == "astype" and op not in ("Cast", "CastLike"):
            allow(y, Unrounded())


def _named(value: Value, name: str) -> Value:
    """Gives a value that a row has just built its name in the model. One that has a name keeps it."""
    if not value.name:
        object.__setattr__(value, "name", as_name(name))
    return value
