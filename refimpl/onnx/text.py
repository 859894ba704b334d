"""ONNX's text form of the models that `to_onnx` makes.

`onnx.parser` reads it. `onnx.printer` does not write it, as its layout and its digits change from release
to release, and goldens need the same bytes everywhere.
"""

import re
import textwrap
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from onnx import (
    AttributeProto,
    FunctionProto,
    GraphProto,
    ModelProto,
    NodeProto,
    TensorProto,
    ValueInfoProto,
    helper,
    numpy_helper,
)

from refimpl.errors import Error
from refimpl.graph.dtypes import FLOATS, HALVES, NARROW
from refimpl.graph.formats import width
from refimpl.onnx.schemas import type_name
from refimpl.onnx.tensors import to_array

_WIDTH = 110
# Every element type's name begins with one of these, those of later releases included.
_KEYWORD = re.compile(r"(u?int|b?float|complex)(\d\w*)?|double|bool|string|seq|map|optional|sparse_tensor")
_OUTSIDE_QUOTES = re.compile(r'("(?:\\.|[^"\\])*")|\n')  # a line's end, unless a name holds it


def to_text(model: ModelProto) -> str:
    header = [f"ir_version: {model.ir_version}", _opsets(model.opset_import)]
    if model.metadata_props:
        entries = (f"{_quoted(each.key)}: {_quoted(each.value)}" for each in model.metadata_props)
        header.append(f"metadata_props: [{', '.join(entries)}]")
    graph = model.graph
    inputs, outputs = (list(map(_typed, infos)) for infos in (graph.input, graph.output))
    lines = [f"<{', '.join(header)}>", _signature(_name(graph.name), inputs, outputs)]
    if graph.initializer:
        lines += ["<", ",\n".join(f"  {_tensor(each)}" for each in graph.initializer), ">"]
    lines += _body(graph.node)
    for function in model.functions:
        lines += ["", *_function(function)]
    return "\n".join(lines) + "\n"


def _quoted(text: str) -> str:
    if "\0" in text:
        raise Error(f"ONNX's text form cannot hold the NUL in {text!r}. Save the program as .onnx.")
    return '"' + re.sub(r'["\\]', r"\\\g<0>", text) + '"'


def _name(name: str) -> str:
    return name if name.isascii() and name.isidentifier() and not _KEYWORD.fullmatch(name) else _quoted(name)


def _names(names: Iterable[str]) -> str:
    return ", ".join(map(_name, names))


def _opsets(entries: Iterable[Any]) -> str:
    return f"opset_import: [{', '.join(f'{_quoted(each.domain)}: {each.version}' for each in entries)}]"


def _signature(head: str, inputs: Sequence[str], outputs: Sequence[str]) -> str:
    line = f"{head} ({', '.join(inputs)}) => ({', '.join(outputs)})"
    if len(line) <= _WIDTH:
        return line
    listed = [",".join(f"\n  {each}" for each in part) for part in (inputs, outputs)]
    return f"{head} ({listed[0]}\n) => ({listed[1]}\n)"


def _type(code: int, shape: Sequence[int]) -> str:
    return type_name(code) + (str(list(shape)) if shape else "")


def _typed(info: ValueInfoProto) -> str:
    tensor = info.type.tensor_type
    return f"{_type(tensor.elem_type, [dim.dim_value for dim in tensor.shape.dim])} {_name(info.name)}"


def _float(number: Any) -> str:
    """The fewest digits that give the same number of its own dtype."""
    if number != number:
        if np.abs(number).tobytes() != type(number)("nan").tobytes():
            raise Error("ONNX's text form cannot hold a NaN that has a payload. Save the program as .onnx.")
        return "-nan" if np.signbit(number) else "nan"
    return repr(float(np.format_float_scientific(number, unique=True)))


def _tensor(tensor: TensorProto) -> str:
    array = to_array(tensor).ravel()
    if array.dtype in HALVES:  # the syntax takes their bit patterns
        array = array.view(np.uint16)
    elif array.dtype in NARROW:  # and theirs, with those of 4 and 2 bits packed into bytes
        packed = width(array.dtype) in (2, 4)
        array = np.frombuffer(
            numpy_helper.from_array(array).raw_data if packed else array.tobytes(), np.uint8
        )
    data = ", ".join(map(_float, array) if array.dtype in FLOATS else (str(int(each)) for each in array))
    head = _type(tensor.data_type, tensor.dims) + (f" {_name(tensor.name)} =" if tensor.name else "")
    if len(head) + len(data) + 6 <= _WIDTH:
        return f"{head} {{{data}}}"
    lines = textwrap.wrap(data, _WIDTH - 4, break_on_hyphens=False)
    return "\n    ".join([f"{head} {{", *lines]) + "\n  }"


def _literal(value: Any) -> str:
    match value:
        case list():
            return f"[{', '.join(map(_literal, value))}]"
        case bytes():
            return _quoted(value.decode())
        case float():
            return _float(np.float32(value))
        case TensorProto():
            return _tensor(value)
        case GraphProto():
            inputs, outputs = (list(map(_typed, infos)) for infos in (value.input, value.output))
            lines = f"{_signature(_name(value.name), inputs, outputs)} " + "\n".join(_body(value.node))
            return _OUTSIDE_QUOTES.sub(lambda found: found[1] or "\n  ", lines)
    return str(value)


def _attribute(attribute: AttributeProto) -> str:
    value = helper.get_attribute_value(attribute)
    kind = f": {AttributeProto.AttributeType.Name(attribute.type).lower()}" if value == [] else ""
    return f"{attribute.name}{kind} = {_literal(value)}"


def _body(nodes: Iterable[NodeProto]) -> list[str]:
    lines = []
    for node in nodes:
        op = f"{node.domain}.{node.op_type}" if node.domain else node.op_type
        attributes = f" <{', '.join(map(_attribute, node.attribute))}>" if node.attribute else ""
        lines.append(f"  {_names(node.output)} = {op}{attributes} ({_names(node.input)})")
    return ["{", *lines, "}"]


def _function(function: FunctionProto) -> list[str]:
    head = function.name + (f" <{', '.join(function.attribute)}>" if function.attribute else "")
    return [
        f"<domain: {_quoted(function.domain)}, {_opsets(function.opset_import)}>",
        _signature(head, list(map(_name, function.input)), list(map(_name, function.output))),
        *_body(function.node),
    ]
