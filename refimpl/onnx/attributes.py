"""A node's attributes, as the Python values that rows take."""

from collections.abc import Mapping
from typing import Any

from onnx import AttributeProto, NodeProto, helper

from refimpl.errors import Error
from refimpl.graph import Array
from refimpl.onnx.files import ModelSource


def value_of(attribute: AttributeProto, source: ModelSource) -> Any:
    if attribute.ref_attr_name:
        raise Error(f"its attribute {attribute.name!r} refers to a function's, outside any function.")
    match attribute.type:
        case AttributeProto.TENSOR:
            return source.array(attribute.t)
        case AttributeProto.STRING:
            return attribute.s.decode(errors="replace")
        case AttributeProto.STRINGS:
            return [each.decode(errors="replace") for each in attribute.strings]
    return helper.get_attribute_value(attribute)


def same_value(attribute: AttributeProto, default: AttributeProto | None) -> bool:
    fields = ("i", "f", "s", "ints", "floats", "strings")
    return default is not None and all(getattr(attribute, each) == getattr(default, each) for each in fields)


def as_setting(array: Array, annotation: Any, name: str) -> Any:
    """An input that a row takes as it would an attribute, in the type that its parameter declares."""
    if annotation in (Array, Array | None):
        return array
    if annotation not in (int, float, bool, int | None, float | None):
        return array.ravel().tolist()
    if array.size != 1:
        raise Error(f"its input {name!r} must hold one number, not {array.size}.")
    return array.item()


def with_references_bound(node: NodeProto, attributes: Mapping[str, AttributeProto]) -> NodeProto:
    """A node of a function's body, with the caller's attributes in place of references to them."""
    if not any(each.ref_attr_name or each.g.node for each in node.attribute):
        return node
    bound = NodeProto()
    bound.CopyFrom(node)
    bound.ClearField("attribute")
    for each in node.attribute:
        if not each.ref_attr_name or each.ref_attr_name in attributes:
            bound.attribute.append(attributes[each.ref_attr_name] if each.ref_attr_name else each)
            bound.attribute[-1].name = each.name
            for inner in bound.attribute[-1].g.node if each.g.node else ():
                inner.CopyFrom(with_references_bound(inner, attributes))
    return bound
