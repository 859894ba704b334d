"""The two drawers that need nothing written for an op: one varies its record's cases, one reads its schema.

Both draw blindly. The signature, the importer and ONNX's checker refuse what is invalid.
"""

import inspect
from collections.abc import Mapping
from typing import Any

import numpy as np
from onnx import AttributeProto, defs

from refimpl.errors import Error
from refimpl.graph import SIGNATURES, Node, Shape, Value
from refimpl.graph.dtypes import ALL, INDICES, NARROW_FLOATS
from refimpl.onnx.schemas import Schema, find_schema
from refimpl.onnx.tables import EXPORTS, Onnx, import_row
from refimpl.ops.evaluation import record_of
from refimpl.ops.models import Pointwise
from refimpl.ops.records import Case
from refimpl.oracle.fuzz.draws import FLOAT_SETTINGS, Draw, DrawnOp

_RANKS = (0, 1, 1, 2, 2, 2, 3, 3, 4, 4, 5)
_VARIADIC = defs.OpSchema.FormalParameterOption.Variadic


def onnx_form(node: Node) -> Onnx | None:
    """The one ONNX op that a node of ours is, if there is one."""
    form = EXPORTS[node.op](*node.inputs, **node.attrs) if node.op in EXPORTS else None
    return form if isinstance(form, Onnx) else None


def from_record(op: str, draw: Draw) -> DrawnOp:
    """One of the op's sample cases, with other sizes, dtypes and attributes."""
    signature, record = SIGNATURES[op], record_of(op)
    case = draw.pick(*record.cases)
    operands, sizes = _operands(op, case, draw)
    rank = max((each.ndim for each in operands), default=0)
    attrs = dict(case.attrs)
    for name, known in _known_attributes(op).items():
        if draw.chance(0.5) and (name in attrs or draw.chance(0.7)):
            attrs[name] = _varied(name, draw.pick(*known), rank, draw)
        elif isinstance(attrs.get(name), tuple) and draw.chance(0.7):  # it may repeat an operand's sizes
            attrs[name] = tuple(sizes.get(each, each) if each != 1 else 1 for each in attrs[name])
    if op == "astype":  # its other attributes go with some dtypes only
        to = np.dtype(attrs["dtype"])
        fitting = {"dtype": True, "saturate": to in NARROW_FLOATS, "rounding": to == "float8_e8m0fnu"}
        attrs = {name: attr for name, attr in attrs.items() if fitting[name]}
    built = signature.build(*([operands] if signature.variadic else operands), **attrs)
    node = (built if isinstance(built, Value) else built[0]).node
    if node is None or list(node.inputs) != operands:
        raise Error("with these attributes it is more than one node.")
    if (form := onnx_form(node)) is None:
        return DrawnOp(node.op, operands, dict(node.attrs), len(node.outputs))
    return DrawnOp(form.op_type, operands, dict(form.settings), len(node.outputs))


def _operands(op: str, case: Case, draw: Draw) -> tuple[list[Value], dict[int, int]]:
    """The operands, and what became of each of the case's sizes: equal ones stay equal."""
    allowed, pointwise = SIGNATURES[op].dtypes, isinstance(record_of(op).model, Pointwise)
    free = [at for at, given in enumerate(case.operands) if given.dtype is None]
    if not free:
        if draw.last is not None:
            raise Error("the op cannot take the chain's last value.")
        return [Value("", given.shape, np.dtype(str(given.dtype))) for given in case.operands], {}
    place = draw.pick(*free) if pointwise else free[0]
    old = case.operands[place].shape
    x = draw.main(allowed, _RANKS if pointwise or draw.chance(0.3) else [len(old)])
    if draw.last is None and x.ndim == len(old) and not pointwise:  # some sizes may be what the op demands
        mixed = (size if draw.chance(0.3) else new for size, new in zip(old, x.shape, strict=True))
        x = Value("", tuple(mixed), x.dtype)
    sizes = dict(zip(old[::-1], x.shape[::-1], strict=False))

    def shape(given: Shape) -> Shape:
        if pointwise:
            wider = tuple(draw.size() if size == 1 and draw.chance(0.2) else size for size in x.shape)
            return draw.narrower(wider)
        if given == old:
            return x.shape
        for size in given:
            sizes.setdefault(size, size if draw.chance(0.6) else draw.size())
        aligned = dict(enumerate(zip(old[::-1], x.shape[::-1], strict=False)))
        return tuple(
            aligned[back][1] if back in aligned and aligned[back][0] == size else size == 1 or sizes[size]
            for back, size in zip(range(len(given))[::-1], given, strict=True)
        )

    operands = []
    for at, given in enumerate(case.operands):
        if at == place:
            operands.append(x)
        elif given.dtype is None:
            operands.append(draw.other(tuple(map(int, shape(given.shape))), x.dtype))
        else:  # a new input, as only those are sure to hold valid indices
            own = np.dtype(given.dtype)
            own = draw.pick(*INDICES) if own in INDICES and draw.chance(0.3) else own
            operands.append(Value("", tuple(map(int, shape(given.shape))), own))
    return operands, sizes


def _known_attributes(op: str) -> Mapping[str, list[Any]]:
    """For each attribute, its default and the values that the record's cases give it."""
    parameters = inspect.signature(SIGNATURES[op].build).parameters.values()
    known = {each.name: [each.default] for each in parameters if isinstance(each.default, int | float | str)}
    for case in record_of(op).cases:
        for name, attr in case.attrs.items():
            known.setdefault(name, []).append(attr)
    return known


def _varied(name: str, attr: Any, rank: int, draw: Draw) -> Any:
    match attr:
        case bool():
            return draw.chance(0.5)
        case int() if name == "axis":
            return draw.axis(rank)
        case int():
            return attr + draw.pick(0, 0, 0, 1, -1, 2) if attr else draw.pick(0, 0, 1, 2)
        case float() if name == "epsilon":  # a variance must stay above zero
            return draw.pick(attr, 1e-3, 0.1)
        case float():
            return draw.pick(attr, attr, attr, *FLOAT_SETTINGS)
        case str() if name == "dtype":
            return draw.pick(attr, draw.dtype(ALL).name)
        case tuple() if name == "axes":
            return tuple(draw.random.sample(range(rank), min(len(attr), rank)))
        case tuple():
            return tuple(_varied("", each, rank, draw) for each in attr)
    return attr


def schema_of(op: str, draw: Draw) -> Schema:
    if (schema := find_schema(op, draw.opset)) is None:
        raise Error(f"opset {draw.opset} has no {op}.")
    return schema


def main_operand(op: str, draw: Draw, ranks: tuple[int, ...] = _RANKS) -> Value:
    """The first operand of an ONNX op."""
    schema = schema_of(op, draw)
    return draw.main([dtype for dtype in ALL if schema.allows(0, dtype)], ranks)


def from_schema(op: str, draw: Draw) -> DrawnOp:
    """An ONNX op on operands that go with the first by broadcasting or by channel, with small settings."""
    schema, row = schema_of(op, draw), import_row(op, draw.opset)
    known, ignored = (row.keywords, row.ignored) if row else ({}, ())  # or else it has a function body
    if not schema.inputs or schema.inputs[0] in known:
        raise Error("its first input is not a tensor to compute on.")
    x = main_operand(op, draw)
    formal, settings = schema.raw.inputs, dict[str, Any]()
    typed, operands = {formal[0].type_str: x.dtype}, list[Value | None]([x])
    more = draw.pick(0, 1, 1, 2, 3) if formal[-1].option == _VARIADIC else 0
    for at in map(schema.place, range(1, len(formal) + more)):
        if schema.inputs[at] in (*known, *ignored) or (schema.optional[at] and draw.chance(0.4)):
            operands.append(None)
            continue
        allowed = [dtype for dtype in ALL if schema.allows(at, dtype)]
        if formal[at].type_str not in typed:
            aimed = any(dtype in allowed for dtype in draw.dtypes)
            alike = x.dtype in allowed and draw.chance(0.6)
            typed[formal[at].type_str] = x.dtype if alike else draw.dtype(allowed) if aimed else allowed[0]
        shape = draw.pick(draw.narrower(x.shape), x.shape, x.shape[1:2], ())
        operands.append(Value("", shape, typed[formal[at].type_str]))
    for name, kind in schema.attribute_types.items():
        if (name in known or not row) and (name in schema.required or draw.chance(0.4)):
            settings[name] = _setting(name, kind, x.ndim, draw)
    while operands[-1] is None:
        operands.pop()
    return DrawnOp(op, operands, settings, schema.raw.min_output)


def _setting(name: str, kind: int, rank: int, draw: Draw) -> Any:
    """Integers are taken for flags, and other kinds left at their defaults, unless the name says more."""
    if kind == AttributeProto.FLOAT:
        return _varied(name, 0.25, rank, draw)
    if kind == AttributeProto.INTS and name == "axes":
        return draw.axes(rank) or None
    if kind == AttributeProto.INT:
        return draw.axis(rank) if name == "axis" else draw.pick(0, 1)
    return None
