"""The arrays that a program is run on, checked against its inputs."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from refimpl.errors import Error
from refimpl.float_mode import standard_mode
from refimpl.graph.dtypes import Array, as_saved, type_text
from refimpl.graph.program import Program
from refimpl.graph.values import Value


def checked_inputs(program: Program, inputs: Mapping[str, Any]) -> dict[str, Array]:
    """Checked arrays for all the inputs, in order: contiguous, aligned and in native byte order."""
    expected = [value.name for value in program.inputs]
    takes = f"program {program.name!r} takes {', '.join(map(repr, expected)) or 'no inputs'}"
    if not isinstance(inputs, Mapping):
        raise Error(f"{takes}, as a mapping from names to arrays, not a {type(inputs).__name__}.")
    problems = [f"{name!r} is missing" for name in expected if name not in inputs]
    problems += [f"{name!r} is not an input" for name in inputs if name not in expected]
    if problems:
        raise Error(f"{takes}, but {' and '.join(problems)}.")
    return {value.name: checked_input(program, value, inputs[value.name]) for value in program.inputs}


@standard_mode()
def checked_input(program: Program, value: Value, given: Any) -> Array:
    """The checked array for one input. It is `given` itself unless that needs a copy."""
    where = f"input {value.name!r} of {program.name!r}"
    try:
        array = as_saved(np.asarray(given), value.dtype)
    except (TypeError, ValueError) as error:
        raise Error(f"{where} is not an array: {error}") from None
    if array.dtype.name != value.dtype.name or array.shape != value.shape:
        hint = f" Convert it with .astype({value.dtype.name!r})." if array.shape == value.shape else ""
        expected, got = type_text(value.dtype, value.shape), type_text(array.dtype, array.shape)
        raise Error(f"{where} must be {expected}, but it is {got}.{hint}")
    if value.name in program.pinned and not np.array_equal(array, program.pinned[value.name]):
        raise Error(
            f"{where} decides a shape, and was loaded as {program.pinned[value.name].tolist()}, "
            f"not {array.tolist()}. Load the model again with the new value in inputs=."
        )
    return np.require(array, value.dtype, ["C", "A"])
