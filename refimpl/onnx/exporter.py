"""From a program to an ONNX model that loads as the same program, and that other runtimes can run."""

import functools
import numbers
import os
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from onnx import AttributeProto, FunctionProto, ModelProto, NodeProto, checker, defs, helper, numpy_helper

from refimpl.errors import Error, Unsupported
from refimpl.files import FilePath
from refimpl.float_mode import standard_mode
from refimpl.graph import Array, Node, Program, Value, placeholder, rebuild
from refimpl.graph.bodies import bodies, every_node
from refimpl.graph.custom import COMPUTE, expanded
from refimpl.graph.dtypes import NARROW, DType, as_dtype
from refimpl.graph.elementwise import astype
from refimpl.graph.formats import FORMATS, holds
from refimpl.onnx.files import TEXT_SUFFIX, write_model
from refimpl.onnx.graphs import Names, control_node
from refimpl.onnx.metadata import write_metadata
from refimpl.onnx.schemas import Schema, find_schema, type_of
from refimpl.onnx.structure import with_graphs
from refimpl.onnx.tables import DOMAIN, EXPORTS, Onnx
from refimpl.onnx.text import to_text

# onnx's own defaults are newer than ONNX Runtime accepts.
OPSET = 23
IR_VERSION = 11

_WIDER = [as_dtype(name) for name in ("int32", "int64", "float32")]


@standard_mode()
def save(program: Program, path: FilePath) -> None:
    """Writes a program as ONNX: binary to a .onnx file, or text to a .onnxtxt file."""
    if not isinstance(path, str | os.PathLike):
        raise Error(f"save takes a Program and then a path, not a {type(path).__name__}.")
    path = Path(path)
    if path.suffix.lower() not in (".onnx", TEXT_SUFFIX):
        raise Error(f"cannot save as {path}: the suffix must be .onnx for binary or {TEXT_SUFFIX} for text.")
    model = to_onnx(program)
    write_model(
        path, to_text(model).encode() if path.suffix.lower() == TEXT_SUFFIX else model.SerializeToString()
    )


@standard_mode()
def to_onnx(program: Program) -> ModelProto:
    """A program as an ONNX model, with static shapes. `load` gives the same program back."""
    if not isinstance(program, Program):
        raise Error(f"only a Program can be saved, not a {type(program).__name__}.")
    program = expanded(program)
    if opaque := [node.outputs[0].name for node in every_node(program) if node.op == COMPUTE]:
        raise Unsupported(
            f"cannot save {opaque[0]!r}: ONNX has no formulas. Give it a Program as reference=."
        )
    size = sum(value.size * value.dtype.itemsize for value in program.constants)
    if size >= checker.MAXIMUM_PROTOBUF:
        raise Unsupported(
            f"program {program.name!r} has {size} bytes of constants, and ONNX's limit is 2 GB."
        )
    functions = _Functions()
    model = ModelProto(ir_version=IR_VERSION)
    try:
        model.graph.name = program.name
        model.graph.node.extend(_nodes(program, functions))
        for infos, values in ((model.graph.input, program.inputs), (model.graph.output, program.outputs)):
            infos.extend(helper.make_value_info(value.name, type_of(value)) for value in values)
        for value in program.constants:
            model.graph.initializer.append(numpy_helper.from_array(np.asarray(value.data), value.name))
    except UnicodeEncodeError as error:
        raise Error(f"cannot save the name {error.object!r}: ONNX's names are UTF-8.") from None
    model.functions.extend(functions.all)
    model.opset_import.extend(_opsets(model.graph.node))
    if functions.opset > OPSET:
        for entry in (each for part in (model, *model.functions) for each in part.opset_import):
            entry.version = entry.version if entry.domain else functions.opset
        model.ir_version = helper.find_min_ir_version_for([helper.make_opsetid("", functions.opset)])
    write_metadata(program, model)
    return model


@functools.cache
def _first_opset(dtype: DType) -> int:
    """The first from `OPSET` on that has a type."""
    schemas = (find_schema("Cast", opset) for opset in range(OPSET, defs.onnx_opset_version() + 1))
    return next(schema.opset for schema in schemas if schema and schema.allows(0, dtype))


def _opset(values: Iterable[Value]) -> int:
    return max((_first_opset(x.dtype) for x in values if x.dtype in NARROW), default=OPSET)


def _opsets(nodes: Sequence[NodeProto]) -> list[Any]:
    ours = [helper.make_opsetid(DOMAIN, 1)] if any(node.domain for node in with_graphs(nodes)) else []
    return [helper.make_opsetid("", OPSET), *ours]


class _Functions:
    """The model's functions. A body fits one node's types and attributes, and equal ones are shared."""

    def __init__(self) -> None:
        self.all: list[FunctionProto] = []
        self.opset = OPSET  # a later one if a type in the model needs it
        self._names: dict[str, dict[bytes, str]] = {}

    def define(self, node: Node, body: Program) -> str:
        nodes = [_constant(value.name, np.asarray(value.data)) for value in body.constants]
        nodes += _nodes(body, self)
        inputs, outputs = ([value.name for value in values] for values in (body.inputs, body.outputs))
        function = helper.make_function(DOMAIN, "", inputs, outputs, nodes, _opsets(nodes), list(node.attrs))
        names, key = self._names.setdefault(node.op, {}), function.SerializeToString(deterministic=True)
        if key not in names:
            names[key] = function.name = f"{node.op}__{len(names) + 1}" if names else node.op
            self.all.append(function)
        return names[key]


def _nodes(program: Program, functions: _Functions) -> list[NodeProto]:
    values = [*program.inputs, *program.constants, *(y for node in program.nodes for y in node.outputs)]
    return _written(program, {x: x.name for x in values}, {x.name for x in values}, functions)


def _written(program: Program, names: Names, taken: set[str], functions: _Functions) -> list[NodeProto]:
    """A graph's nodes, or a body's. `taken` has the names in the whole model."""
    written: list[NodeProto] = []
    values = (*program.inputs, *program.constants, *(y for node in program.nodes for y in node.outputs))
    functions.opset = max(functions.opset, _opset(values))

    def fresh(name: str) -> str:
        while name in taken:
            name += "_"
        taken.add(name)
        return name

    def hold(name: str, array: Array) -> str:
        written.append(_constant(name := fresh(name), array))
        return name

    def inner(body: Program, own: Names) -> list[NodeProto]:
        constants = [_constant(own[value], np.asarray(value.data)) for value in body.constants]
        return constants + _written(body, own, taken, functions)

    for node in program.nodes:
        if bodies(node):
            written.append(control_node(node, names, fresh, hold, inner))
            continue
        if node.op not in EXPORTS:
            raise Unsupported(f"cannot save {node.outputs[0].name!r}: the op {node.op} has no ONNX form.")
        proto = NodeProto(input=[names[v] for v in node.inputs], output=[names[v] for v in node.outputs])
        match _form(node):
            case Program() as body:
                proto.domain, proto.op_type = DOMAIN, functions.define(node, body)
                attrs = {name: attr for name, attr in node.attrs.items() if attr is not None}
                proto.attribute.extend(as_attribute(name, attr) for name, attr in attrs.items())
            case Onnx() as form:
                _fill(proto, form, _schema(form, node), hold)
        written.append(proto)
    return written


def _schema(form: Onnx, node: Node) -> Schema:
    schema = find_schema(form.op_type, _opset((*node.inputs, *node.outputs)))
    assert schema is not None, f"opset {OPSET} has no {form.op_type}"
    return schema


def _form(node: Node) -> Onnx | Program:
    """The single ONNX node that expresses ours, or else a function's body."""
    names = [f"x{at}" if len(node.inputs) > 1 else "x" for at in range(len(node.inputs))]
    inputs = [
        placeholder(name, each.shape, each.dtype) for name, each in zip(names, node.inputs, strict=True)
    ]
    form = EXPORTS[node.op](*inputs, **node.attrs)
    if isinstance(form, Onnx):
        schema = _schema(form, node)
        lacking = {each.dtype: at for at, each in enumerate(inputs) if not schema.allows(at, each.dtype)}
        if not lacking:
            return form
        widened = [_widened(x, schema, lacking[x.dtype]) if x.dtype in lacking else x for x in inputs]
        pairs = zip(rebuild(node, widened), node.outputs, strict=True)
        form = [wide if wide.dtype == own.dtype else astype(wide, own.dtype) for wide, own in pairs]
    results = [form] if isinstance(form, Value) else form
    return Program(
        node.op, inputs, {f"y{at}" if len(results) > 1 else "y": y for at, y in enumerate(results)}
    )


def _widened(value: Value, schema: Schema, position: int) -> Value:
    for dtype in _WIDER:
        exact = holds(dtype, value.dtype) and (value.dtype in FORMATS) == (dtype in FORMATS)
        if exact and schema.allows(position, dtype):
            return astype(value, dtype)
    raise Unsupported(
        f"cannot save {schema.raw.name} on {value.dtype.name}: opset {OPSET} does not allow it."
    )


def _fill(proto: NodeProto, form: Onnx, schema: Schema, hold: Callable[[str, Array], str]) -> None:
    proto.op_type = form.op_type
    for name, setting in form.settings.items():
        if name in schema.attribute_types:
            attribute = as_attribute(name, setting, schema.attribute_types[name])
            if attribute != schema.defaults.get(name):
                proto.attribute.append(attribute)
        else:
            at = schema.inputs.index(name)
            proto.input.extend([""] * (at + 1 - len(proto.input)))
            array = setting if isinstance(setting, np.ndarray) else np.array(setting, np.int64)
            proto.input[at] = hold(f"{proto.output[0]}_{name}", array)


def as_attribute(name: str, setting: Any, kind: Any = None) -> AttributeProto:
    if isinstance(setting, numbers.Integral):
        setting = float(setting) if kind == AttributeProto.FLOAT else int(setting)
    if isinstance(setting, tuple):  # None is the open end of a slice that runs backwards
        setting = tuple(-(2**63) if each is None else each for each in setting)
    if kind is None and isinstance(setting, tuple) and not setting:
        kind = AttributeProto.INTS
    return helper.make_attribute(name, setting, attr_type=kind)


def _constant(name: str, array: Array) -> NodeProto:
    return helper.make_node("Constant", [], [name], value=numpy_helper.from_array(array))
