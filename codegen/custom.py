"""Your own op, from an index formula."""

import inspect
import math
from collections.abc import Callable, Sequence
from typing import Any

from codegen.lower.lowering import axis_names
from codegen.lower.reductions import FOLDS
from codegen.lower.translation import COUNTER, REDUCE, Translation
from refimpl.errors import Error, prefixed
from refimpl.float_mode import standard_mode
from refimpl.graph import Program, Shape, Value
from refimpl.graph.custom import COMPUTE, Custom
from refimpl.graph.dtypes import INT64, NUMBERS, ORDINARY, type_text
from refimpl.graph.shapes import Ints, as_shape
from refimpl.graph.signatures import as_choice, operand, result
from refimpl.graph.values import ELEMENT, IN_FORMULA, described

MAX_DEPTH = 64  # of the ops in a formula, one inside the other


def _counters(shape: Shape, formula: Callable[..., Any], role: str) -> list[Value]:
    """One for each axis, named after the formula's parameters."""
    try:
        signature = inspect.signature(formula)
        given = signature.bind(*shape).arguments
    except (TypeError, ValueError):
        count = f"{len(shape)} {'index' if len(shape) == 1 else 'indices'}"
        raise Error(
            f"the formula must be a function of {count}, one for each axis of {list(shape)}."
        ) from None
    names = [name for name, size in given.items() if isinstance(size, int)]
    if len(names) < len(shape):
        names = axis_names(len(shape), role)
    return [
        result(COUNTER, [], (), INT64, name, extent=size) for name, size in zip(names, shape, strict=True)
    ]


def _element(formula: Callable[..., Any], axes: Sequence[Value]) -> Value:
    """What the formula gives for these counters."""
    entered = IN_FORMULA.set(True)
    try:
        given = formula(*axes)
    except (TypeError, ValueError, IndexError, AttributeError) as error:
        raise Error(
            f"the formula raised {type(error).__name__}: {str(error).rstrip('.')}. Its indices and elements "
            "are symbols, not numbers. Use refimpl.ops in place of math, numpy and methods, codegen.reduce "
            "for a loop, and a refimpl.constant among the inputs for a table."
        ) from error
    finally:
        IN_FORMULA.reset(entered)
    if not isinstance(given, Value):
        raise Error(
            f"the formula must give an element, as in `a[i] + 1`, not {given!r}. ops.full fills a tensor."
        )
    return given


def _steps(value: Value, inputs: Sequence[Value]) -> int:
    """The operations that go into one element. It refuses a formula that is too deep."""
    steps, level = {}, {value}
    for _ in range(MAX_DEPTH + 1):
        nodes = {each.node for each in level if each.node and each not in inputs}
        for node in nodes:
            steps[node] = math.prod(
                x.node.attrs["extent"] for x in node.inputs[1:] if x.node and node.op == REDUCE
            )
        level = {each for node in nodes for each in node.inputs[node.op == ELEMENT :] if not each.shape}
        if not level:
            return sum(count for node, count in steps.items() if node.op not in (COUNTER, ELEMENT))
    raise Error(f"the formula is more than {MAX_DEPTH} ops deep. Use codegen.reduce, or several formulas.")


def _check_meaning(meaning: object, inputs: Sequence[Value], shape: Shape, element: Value) -> None:
    if isinstance(meaning, Program):
        found = [[type_text(x.dtype, x.shape) for x in part] for part in (meaning.inputs, meaning.outputs)]
        needed = [[type_text(x.dtype, x.shape) for x in inputs], [type_text(element.dtype, shape)]]
        if found != needed:
            has, needs = (" to ".join(f"({', '.join(part)})" for part in each) for each in (found, needed))
            raise Error(f"its reference must take {needs}, but {meaning.name!r} takes {has}.")
    elif meaning is not None and not callable(meaning):
        raise Error(f"reference must be a Program or a function on arrays, not a {type(meaning).__name__}.")


@standard_mode()
def compute(
    shape: Ints,
    inputs: Sequence[Value],
    formula: Callable[..., Value],
    *,
    reference: Program | Callable[..., Any] | None = None,
    name: str | None = None,
) -> Value:
    """A tensor whose element at each position is `formula(*position)`.

        y = codegen.compute(a.shape, [a, scale], lambda i, j: a[i, j] * scale[j])

    In the formula an input can be indexed, and elements take the operators and the elementwise `ops`, with
    their meaning and rounding. Indices are int64 values, and loops are named after the parameters.

    `reference` says what the op means, so that it can be checked: a Program with the same inputs and one
    output, or a function on numpy arrays.
    """
    if IN_FORMULA.get():
        raise Error(
            "codegen.compute cannot be called in a formula. Call it first, and pass its result as an input."
        )
    with prefixed(f"compute {name!r}" if name else "compute"):
        if not isinstance(inputs, list | tuple) or not all(isinstance(each, Value) for each in inputs):
            raise Error("inputs must be a list of values. refimpl.constant makes one of an array.")
        sizes = as_shape(shape)
        axes = _counters(sizes, formula, "spatial")
        element = _element(formula, axes)
        steps = _steps(element, inputs)
        body = Translation(inputs).formula(axes, element)
        _check_meaning(reference, inputs, sizes, element)
        custom = Custom(body, reference, sizes, element.dtype, steps)
        return result(COMPUTE, inputs, sizes, element.dtype, name, formula=custom)


def reduce(op: str, extents: Ints, formula: Callable[..., Value]) -> Value:
    """In a formula of `compute`: the "sum", "max" or "min" of `formula(*position)` over some more axes.

        y = codegen.compute(8, [a, x], lambda i: codegen.reduce("sum", 64, lambda k: a[i, k] * x[k]))

    Terms are taken in order, and 16-bit floats are summed in float32.
    """
    if not IN_FORMULA.get():
        raise Error("codegen.reduce belongs in a formula of codegen.compute. On tensors, use ops.sum.")
    as_choice(op, "the reduction", list(FOLDS))
    if isinstance(extents, range | Value):
        raise Error(
            "a reduction's extent is a fixed number of terms, not a range or an index. "
            "Reduce over the most that there can be, and leave the others out with ops.where."
        )
    axes = _counters(as_shape(extents), formula, "reduce")
    term = operand(NUMBERS if op == "sum" else ORDINARY, _element(formula, axes))
    if term.shape:
        raise Error(f"a formula works on single elements, but {described(term)}. Index it.")
    return result(REDUCE, [term, *axes], (), term.dtype, None, op=op)
