"""The table of ops that ONNX's default domain lacks, such as ONNX Runtime's own.

onnx has no schemas of most of them, and a model must load without the runtime that defines them. So the
signature of a row's function is its op's schema.
"""

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from types import NoneType, UnionType
from typing import Any, TypeAlias, get_args

from onnx import AttributeProto, NodeProto, helper

from refimpl.errors import Error, Unsupported
from refimpl.graph import Array, Value
from refimpl.onnx.schemas import find_schema
from refimpl.onnx.structure import in_default_domain
from refimpl.onnx.tables import Importer, Results, import_row
from refimpl.registry import Registry

Subgraph: TypeAlias = Callable[[Value], Value]  # a graph attribute, which a call inlines

_OPSET = 23  # of the ops that `standard` builds
_TYPES: dict[Any, int] = {
    int: AttributeProto.INT,
    float: AttributeProto.FLOAT,
    str: AttributeProto.STRING,
    list[int]: AttributeProto.INTS,
    list[float]: AttributeProto.FLOATS,
    list[str]: AttributeProto.STRINGS,
    Array: AttributeProto.TENSOR,
    Subgraph: AttributeProto.GRAPH,
}


def _members(annotation: Any) -> tuple[Any, ...]:
    return get_args(annotation) if isinstance(annotation, UnionType) else (annotation,)


@dataclass(frozen=True)
class Extension:
    """What such an op means, and which nodes of it can be read."""

    build: Callable[..., Results]
    inputs: Sequence[inspect.Parameter]
    attribute_types: Mapping[str, int]
    required: Sequence[str]
    assumed: Mapping[str, Any]
    ignored: Sequence[str]
    counts_outputs: bool

    def input(self, position: int) -> inspect.Parameter:
        """The formal input that an actual one fills. The last may be variadic."""
        return self.inputs[min(position, len(self.inputs) - 1)]

    def check(self, node: NodeProto) -> None:
        """These ops gain inputs and attributes with no new version, so an unknown one is no fault."""
        formal = [each for each in self.inputs if each.kind is not each.VAR_POSITIONAL]
        for at, name in enumerate(node.input):
            if name and at >= len(formal) == len(self.inputs):
                raise Unsupported(f"its input number {at + 1} is not supported")
        for at in range(max(len(formal), len(node.input) * (len(formal) < len(self.inputs)))):
            if not any(node.input[at : at + 1]) and NoneType not in _members(self.input(at).annotation):
                raise Error(f"its input {self.input(at).name!r} is required, but left out.")
        names = [each.name for each in node.attribute]
        for each in node.attribute:
            if names.count(each.name) > 1:
                raise Error(f"its attribute {each.name!r} is given twice.")
            if each.name in self.attribute_types:
                if each.type != (expected := self.attribute_types[each.name]):
                    want, got = map(AttributeProto.AttributeType.Name, (expected, each.type))
                    raise Error(f"its attribute {each.name!r} must have the type {want}, not {got}.")
            elif each.name in self.assumed:
                usual = self.assumed[each.name]
                if helper.get_attribute_value(each) != (usual.encode() if isinstance(usual, str) else usual):
                    raise Unsupported(f"its attribute {each.name!r} is supported only as {usual!r}")
            elif each.name not in self.ignored:
                raise Unsupported(f"its attribute {each.name!r} is not supported")
        if missing := [name for name in self.required if name not in names]:
            raise Error(f"its attribute {missing[0]!r} is required, but left out.")


EXTENSIONS = Registry[tuple[str, str], Extension]("row")  # by domain and op


def extends(
    domain: str, op_type: str, *, assuming: Mapping[str, Any] | None = None, ignoring: Sequence[str] = ()
) -> Callable[[Importer], Importer]:
    """Registers a function as the meaning of an op. In the domain "", it serves the opsets that lack the op.

    Its positional parameters are the inputs, and those that may be None are optional. One that is annotated
    `int` is computed at load. Its keyword-only parameters are the attributes, with their types and defaults,
    and `outputs` takes the number of the node's outputs. Those that several ops share may come as
    `**more: Unpack[SomeTypedDict]`. Any other attribute is refused, unless it is in `ignoring`, or has the
    value in `assuming`.
    """

    def register(build: Importer) -> Importer:
        parameters = inspect.signature(build).parameters.values()
        inputs = [each for each in parameters if each.kind < each.KEYWORD_ONLY]
        keywords = [each for each in parameters if each.kind is each.KEYWORD_ONLY and each.name != "outputs"]
        annotations = {each.name: each.annotation for each in keywords}
        for each in (each for each in parameters if each.kind is each.VAR_KEYWORD):
            annotations |= get_args(each.annotation)[0].__annotations__
        row = Extension(
            build,
            inputs,
            {name: _TYPES[_members(annotation)[0]] for name, annotation in annotations.items()},
            [each.name for each in keywords if each.default is each.empty],
            assuming or {},
            ignoring,
            counts_outputs=any(each.name == "outputs" for each in parameters),
        )
        EXTENSIONS.add((domain, op_type), row)
        return build

    return register


def extension_row(node: NodeProto, opset: int) -> Extension | None:
    if not in_default_domain(node):
        return EXTENSIONS.get((node.domain, node.op_type))
    schema = find_schema(node.op_type, opset)
    return None if schema and not schema.raw.deprecated else EXTENSIONS.get(("", node.op_type))


def standard(op_type: str, *operands: Any, **attributes: Any) -> Any:
    """The results of one of ONNX's own ops, for a row that builds on it. None leaves an attribute out."""
    schema, row = find_schema(op_type, _OPSET), import_row(op_type, _OPSET)
    assert schema and row
    defaults = {name: helper.get_attribute_value(each) for name, each in schema.defaults.items()}
    settings = {name: x.decode() if isinstance(x, bytes) else x for name, x in defaults.items()}
    settings = {name: x for name, x in settings.items() if name in row.keywords}
    return row.build(*operands, **settings | {name: x for name, x in attributes.items() if x is not None})
