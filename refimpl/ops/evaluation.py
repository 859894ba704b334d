"""The reference: a program's exact result, node by node."""

from collections.abc import Callable, Mapping, Sequence
from importlib import import_module
from typing import Any, TypeVar

import numpy as np

from refimpl.errors import Error, Unsupported
from refimpl.graph import SIGNATURES, Array, Node, Program, Value
from refimpl.graph.custom import COMPUTE
from refimpl.ops.records import RECORDS, Record

T = TypeVar("T")


def record_of(op: str) -> Record:
    """An op's record, from the module that has the name of its family."""
    if op == COMPUTE:
        record: Record = import_module("refimpl.ops.custom").RECORD
        return record
    if op not in RECORDS and op in SIGNATURES:
        import_module(f"refimpl.ops.{SIGNATURES[op].family}")
    if op not in RECORDS:
        raise Unsupported(f"the reference does not know what the op {op!r} means.")
    return RECORDS[op]


def interpret(
    program: Program,
    inputs: Mapping[str, Array],
    lift: Callable[[Array], T],
    apply: Callable[[Node, list[T]], Sequence[T]],
) -> dict[str, T]:
    """Runs a program on anything that stands for a tensor, dropping each value after its last use."""
    known: dict[Value, T] = {value: lift(inputs[value.name]) for value in program.inputs}
    last = {value: node for node in program.nodes for value in (*node.outputs, *node.inputs)}
    kept = set(program.outputs)
    for node in program.nodes:
        operands = [known[value] if value.data is None else lift(value.data) for value in node.inputs]
        known.update(zip(node.outputs, apply(node, operands), strict=True))
        for value in (*node.inputs, *node.outputs):
            if last[value] is node and value not in kept:
                known.pop(value, None)
    return {value.name: known[value] for value in program.outputs}


def evaluate_node(node: Node, arrays: Sequence[Array]) -> tuple[Array, ...]:
    """The exact results of one node. They may be views of its operands."""
    evaluation = record_of(node.op).evaluate
    try:
        with np.errstate(all="ignore"):
            results = evaluation(*arrays, **node.attrs)
    except Error as error:
        raise type(error)(f"{node.op} {node.outputs[0].name!r}: {error}") from None
    return tuple(map(np.asarray, results if isinstance(results, tuple) else (results,)))


def evaluate(program: Program, inputs: Mapping[str, Any]) -> dict[str, Array]:
    """The exact result of a program: a new array for each output, by name and in order."""
    if not isinstance(program, Program):
        raise Error(
            f"evaluate takes a Program, not a {type(program).__name__}. Use refimpl.load for a model."
        )
    results = interpret(program, program.accept(inputs), lambda array: array, evaluate_node)
    return {name: np.array(results.pop(name), order="C") for name in list(results)}
