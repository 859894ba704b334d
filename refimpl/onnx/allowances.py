"""A program's allowances in a saved model. ONNX has no place for them, so they are JSON in its metadata."""

import json
from dataclasses import asdict

from onnx import ModelProto

from refimpl.errors import Error
from refimpl.graph import Program
from refimpl.graph.allowances import Allowance, ExactAttributes
from refimpl.graph.values import allow

KEY = "exactop.allowances"


def write_allowances(program: Program, model: ModelProto) -> None:
    """Each as [its node's first result, its node's op, its kind, its fields]."""
    entries = [
        [node.outputs[0].name, node.op, type(each).__name__, asdict(each)]
        for node in program.nodes
        for each in node.allowances
        if not isinstance(each, ExactAttributes)  # which holds of every model
    ]
    if entries:
        model.metadata_props.add(key=KEY, value=json.dumps(entries))


def read_allowances(model: ModelProto, program: Program) -> None:
    """Another tool may have edited the model since, so an entry whose node is gone is left out."""
    text = next((entry.value for entry in model.metadata_props if entry.key == KEY), "[]")
    kinds = {kind.__name__: kind for kind in Allowance.__subclasses__()}
    results = {(node.outputs[0].name, node.op): node.outputs[0] for node in program.nodes}
    try:
        for name, op, kind, fields in json.loads(text):
            if (name, op) in results:
                allow(results[name, op], kinds[kind](**fields))
    except (TypeError, ValueError, KeyError, Error) as error:
        raise Error(f"its metadata {KEY!r} is damaged ({error!r}). Remove that entry to load it.") from None
