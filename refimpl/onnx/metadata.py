"""What a program has and ONNX has no place for. A saved model holds each as JSON in its metadata."""

import contextlib
import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict
from typing import Any

import numpy as np
from onnx import ModelProto

from refimpl.errors import Error
from refimpl.graph import Array, Program, Value
from refimpl.graph.allowances import Allowance, ExactAttributes
from refimpl.graph.distributions import Distribution
from refimpl.graph.values import allow, rounded_attributes
from refimpl.onnx.graphs import named_nodes

MAX_EXAMPLES = 2**14  # elements. More, such as a detector's image, belong in a file of inputs


def _listed(arrays: Mapping[str, Array]) -> dict[str, Any]:
    return {name: array.tolist() for name, array in sorted(arrays.items())}


def write_metadata(program: Program, model: ModelProto) -> None:
    are_few = sum(each.size for each in program.examples.values()) <= MAX_EXAMPLES
    allowances = [
        [name, node.op, type(each).__name__, asdict(each)]
        for name, node in named_nodes(program)
        for each in node.allowances
        if not isinstance(each, ExactAttributes)  # which loading adds
    ]
    entries = {
        "pinned": _listed(program.pinned),
        "examples": are_few and _listed(program.examples),
        "noise": {x.name: asdict(x.distribution) for x in program.inputs if x.distribution},
        "in_place": program.in_place,
        "allowances": allowances,
        # The results of the nodes that do not have `ExactAttributes`.
        "rounded_attributes": [name for name, node in named_nodes(program) if rounded_attributes(node)],
    }
    for name, entry in entries.items():
        if entry:
            model.metadata_props.add(key=f"exactop.{name}", value=json.dumps(entry))


@contextlib.contextmanager
def _entry(model: ModelProto, key: str) -> Iterator[Any]:
    """For a block that makes sense of it. One that is missing is empty."""
    try:
        yield json.loads(next((entry.value for entry in model.metadata_props if entry.key == key), "[]"))
    except (TypeError, ValueError, KeyError, OverflowError, Error) as error:
        raise Error(f"its metadata {key!r} is damaged ({error!r}). Remove that entry to load it.") from None


def read_in_place(model: ModelProto) -> list[str]:
    with _entry(model, "exactop.in_place") as names:
        return list(names)


def read_noise(model: ModelProto) -> dict[str, Distribution]:
    with _entry(model, "exactop.noise") as inputs:
        return {name: Distribution(**fields) for name, fields in dict(inputs).items()}


def read_values(model: ModelProto, kind: str, inputs: Sequence[Value]) -> dict[str, Array]:
    """Those of the inputs that are "pinned", or their "examples"."""
    with _entry(model, f"exactop.{kind}") as held:
        return {x.name: np.array(held[x.name], x.dtype).reshape(x.shape) for x in inputs if x.name in held}


def read_allowances(model: ModelProto, program: Program) -> None:
    """Another tool may have edited the model since, so an entry whose node is gone is left out."""
    kinds = {kind.__name__: kind for kind in Allowance.__subclasses__()}
    results = {(name, node.op): node.outputs[0] for name, node in named_nodes(program)}
    with _entry(model, "exactop.allowances") as entries:
        for name, op, kind, fields in entries:
            if (name, op) in results:
                allow(results[name, op], kinds[kind](**fields))
    with _entry(model, "exactop.rounded_attributes") as names:
        rounded = set(names)
    for name, node in named_nodes(program):
        if name in rounded:
            kept = tuple(each for each in node.allowances if not isinstance(each, ExactAttributes))
            object.__setattr__(node, "allowances", kept)
