"""What ONNX's own schemas say of an op: its inputs, attributes and dtypes, and its function body."""

import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import onnx
from onnx import AttributeProto, FunctionProto, NodeProto, TensorProto, TypeProto, defs, helper

from refimpl.errors import Error
from refimpl.graph import DType, Value
from refimpl.onnx.tensors import type_code


@dataclass(frozen=True)
class Schema:
    """An op of the default domain in one opset. onnx builds these lists anew at every access."""

    raw: Any  # the OpSchema, whose type stubs leave out its functions
    opset: int
    inputs: tuple[str, ...]  # in lower case
    optional: tuple[bool, ...]
    input_types: tuple[frozenset[str], ...]
    attribute_types: Mapping[str, int]
    required: tuple[str, ...]
    defaults: Mapping[str, AttributeProto]

    def place(self, position: int) -> int:
        """The formal input that an actual one fills. The last may be variadic."""
        return min(position, len(self.inputs) - 1)

    def allows(self, position: int, dtype: DType) -> bool:
        return f"tensor({type_name(type_code(dtype))})" in self.input_types[self.place(position)]

    def check(self, node: NodeProto) -> None:
        """Refuses a node with the wrong number of inputs or outputs, or with a bad attribute."""
        for what, count, least, most in (
            ("inputs", len(node.input), self.raw.min_input, self.raw.max_input),
            ("outputs", len(node.output), self.raw.min_output, self.raw.max_output),
        ):
            if not least <= count <= most:
                legal = f"at least {least}" if count < least else f"at most {most}"
                raise Error(f"the number of {what} is {count}, but in opset {self.opset} it is {legal}.")
        for position, name in enumerate(node.input):
            if not name and not self.optional[self.place(position)]:
                raise Error(f"its input {self.inputs[self.place(position)]!r} is required, but left out.")
        for at, attribute in enumerate(node.attribute):
            if any(attribute.name == other.name for other in node.attribute[:at]):
                raise Error(f"its attribute {attribute.name!r} is given twice.")
            expected = self.attribute_types.get(attribute.name)
            if expected is None:
                legal = ", ".join(sorted(self.attribute_types)) or "none"
                raise Error(f"opset {self.opset} gives it no attribute {attribute.name!r}. It has: {legal}.")
            if attribute.type != expected:
                want, got = map(AttributeProto.AttributeType.Name, (expected, attribute.type))
                raise Error(f"its attribute {attribute.name!r} must have the type {want}, not {got}.")
        for name in self.required:
            if all(attribute.name != name for attribute in node.attribute):
                raise Error(f"its attribute {name!r} is required, but left out.")

    def lasts_until(self, opset: int) -> bool:
        return bool(defs.get_schema(self.raw.name, opset).since_version == self.raw.since_version)

    @property
    def has_body(self) -> bool:
        return bool(self.raw.has_function or self.raw.has_context_dependent_function)

    def body(self, node: NodeProto, operands: Sequence[Value | None]) -> FunctionProto:
        """The function that defines the op. Some depend on the node's attributes and operand types."""
        raw = self.raw
        versions = raw.function_opset_versions or raw.context_dependent_function_opset_versions
        version = max((each for each in versions if each <= self.opset), default=min(versions))
        if raw.has_function:
            data = raw.get_function_with_opset_version(version)
        else:
            types = [
                (TypeProto() if each is None else type_of(each)).SerializeToString() for each in operands
            ]
            try:
                data = raw.get_context_dependent_function_with_opset_version(
                    version, node.SerializeToString(), types
                )
            except (ValueError, RuntimeError, onnx.shape_inference.InferenceError) as error:
                raise Error(f"ONNX gives it no meaning: {error}") from None
        function: FunctionProto = FunctionProto.FromString(data)
        if not function.output:
            raise Error("ONNX gives it no meaning with these attributes and operand types.")
        function.attribute_proto.extend(self.defaults.values())
        return function


@functools.cache
def find_schema(op_type: str, opset: int) -> Schema | None:
    if not isinstance(op_type, str) or not defs.has(op_type, opset):
        return None
    raw: Any = defs.get_schema(op_type, opset)
    attributes = raw.attributes
    return Schema(
        raw,
        opset,
        inputs=tuple(each.name.lower() for each in raw.inputs),
        optional=tuple(each.option == defs.OpSchema.FormalParameterOption.Optional for each in raw.inputs),
        input_types=tuple(frozenset(each.types) for each in raw.inputs),
        attribute_types={name: int(each.type) for name, each in attributes.items()},
        required=tuple(name for name, each in attributes.items() if each.required),
        defaults={name: each.default_value for name, each in attributes.items() if each.default_value.type},
    )


def type_name(code: int) -> str:
    """An element type as schemas and the text form spell it."""
    return str(TensorProto.DataType.Name(code)).lower()


def type_of(value: Value) -> TypeProto:
    return helper.make_tensor_type_proto(type_code(value.dtype), value.shape)
