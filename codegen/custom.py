"""Your own op, from an index formula."""

import inspect
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from codegen.lower.lowering import axis_names
from codegen.lower.reductions import FOLDS
from codegen.lower.translation import COUNTER, PART, REDUCE, STATE, TUPLE, Combination, Translation
from refimpl.errors import Error, counted, prefixed
from refimpl.float_mode import standard_mode
from refimpl.graph import Program, Shape, Value
from refimpl.graph.custom import COMPUTE, Custom
from refimpl.graph.dtypes import FLOATS, HALVES, INT64, NUMBERS, ORDINARY, type_text
from refimpl.graph.elementwise import astype
from refimpl.graph.shapes import Ints, as_shape
from refimpl.graph.signatures import as_choice, operand, result
from refimpl.graph.values import ELEMENT, IN_FORMULA, constant, described

FLOAT32 = np.dtype("float32")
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


def _called(formula: Callable[..., Any], arguments: Sequence[Any]) -> Any:
    entered = IN_FORMULA.set(True)
    try:
        return formula(*arguments)
    except (TypeError, ValueError, IndexError, AttributeError) as error:
        raise Error(
            f"the formula raised {type(error).__name__}: {str(error).rstrip('.')}. Its indices and elements "
            "are symbols, not numbers. Use refimpl.ops in place of math, numpy and methods, codegen.reduce "
            "for a loop, and a refimpl.constant among the inputs for a table."
        ) from error
    finally:
        IN_FORMULA.reset(entered)


def _element(formula: Callable[..., Any], axes: Sequence[Value]) -> Value:
    """What the formula gives for these counters."""
    if not isinstance(given := _called(formula, axes), Value):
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


def _single(term: Value) -> Value:
    if term.shape:
        raise Error(f"a formula works on single elements, but {described(term)}. Index it.")
    return term


def _parts(given: Any, what: str, like: Sequence[Value] = ()) -> tuple[Value, ...]:
    """A tuple of elements, or one alone. A number takes the dtype of its part of `like`, or of the floats."""
    parts = tuple(given) if isinstance(given, tuple | list) else (given,)
    if not parts or (like and len(parts) != len(like)):
        raise Error(f"{what} has {counted(len(parts), 'part')}, but a term has {len(like) or 'one or more'}.")
    wide = [x.dtype for x in parts if isinstance(x, Value) and x.dtype in FLOATS and x.dtype not in HALVES]
    found = []
    for at, each in enumerate(parts):
        if not isinstance(each, Value | bool | int | float | np.number):
            raise Error(f"{what} must be an element or a number, or a tuple of those, not {each!r}.")
        if not isinstance(each, Value):
            own = [*wide, FLOAT32][0] if isinstance(each, float) else np.asarray(each).dtype
            each = constant(each, like[at].dtype if like else own)
        if like and each.dtype != like[at].dtype:
            raise Error(
                f"part {at} of {what} is {each.dtype}, but a term has {like[at].dtype}. Use ops.astype."
            )
        found.append(_single(each))
    return tuple(found)


def _combined(
    function: Callable[..., Any], axes: Sequence[Value], given: Any, identity: Any, any_order: bool
) -> Value | tuple[Value, ...]:
    if identity is None:
        raise Error(
            "a reduction by a function needs identity=, the result of no terms, as in identity=(0, 1)."
        )
    narrow, is_tuple = _parts(given, "a term"), isinstance(given, tuple | list)
    terms = [astype(x, FLOAT32) if x.dtype in HALVES else x for x in narrow]
    ours, theirs = (tuple(result(STATE, [], (), x.dtype, None) for x in terms) for _ in range(2))
    merged = _called(function, [each if is_tuple else each[0] for each in (ours, theirs)])
    parts = _parts(merged, "what the function gives", terms), _parts(identity, "identity", terms)
    if any(each.data is None for each in parts[1]):
        raise Error("identity must be numbers, which depend on no index and no input.")
    for each in parts[0]:
        _steps(each, ())
    term, op = result(TUPLE, terms, (), terms[0].dtype, None), Combination(ours, theirs, *parts, any_order)
    whole = result(REDUCE, [term, *axes], (), term.dtype, None, op=op)
    found = [result(PART, [whole], (), x.dtype, None, at=at) for at, x in enumerate(terms)]
    found = [x if x.dtype == y.dtype else astype(x, y.dtype) for x, y in zip(found, narrow, strict=True)]
    return tuple(found) if is_tuple else found[0]


def reduce(
    op: str | Callable[..., Any],
    extents: Ints,
    formula: Callable[..., Any],
    *,
    identity: Any = None,
    any_order: bool = False,
) -> Any:
    """In a formula of `compute`: the "sum", "max" or "min" of `formula(*position)` over some more axes.

        y = codegen.compute(8, [a, x], lambda i: codegen.reduce("sum", 64, lambda k: a[i, k] * x[k]))

    `op` may also be a function that combines the result so far with the next term. Terms may then be tuples,
    and so is the result. `identity` is the result of no terms.

        low, high = codegen.reduce(
            lambda a, b: (ops.minimum(a[0], b[0]), ops.maximum(a[1], b[1])),
            64, lambda k: (x[k], x[k]), identity=(math.inf, -math.inf), any_order=True,
        )

    Terms are taken in order, and 16-bit floats are combined in float32. `any_order` says that the function is
    associative and commutative but for rounding, so that a schedule may share the terms out.
    """
    if not IN_FORMULA.get():
        raise Error("codegen.reduce belongs in a formula of codegen.compute. On tensors, use ops.sum.")
    if not callable(op):
        as_choice(op, "the reduction", list(FOLDS))
        if identity is not None:
            raise Error(f"identity= is for a reduction by a function. That of {op!r} is known.")
    if isinstance(extents, range | Value):
        raise Error(
            "a reduction's extent is a fixed number of terms, not a range or an index. "
            "Reduce over the most that there can be, and leave the others out with ops.where."
        )
    axes = _counters(as_shape(extents), formula, "reduce")
    if callable(op):
        return _combined(op, axes, _called(formula, axes), identity, bool(any_order))
    term = _single(operand(NUMBERS if op == "sum" else ORDINARY, _element(formula, axes)))
    return result(REDUCE, [term, *axes], (), term.dtype, None, op=op)
