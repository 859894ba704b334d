"""The primitives on whole vectors, and the helpers that move them. A vector is a tuple of its lanes."""

from collections.abc import Callable
from typing import Any

from codegen.ir.expr import Address, Prim
from codegen.ir.interpreter import scalars
from codegen.ir.interpreter.memory import Memory, Trips, Unset
from codegen.ir.interpreter.scalars import Scalar
from codegen.ir.primitives import truth
from codegen.ir.stmt import Call
from codegen.ir.types import BOOL, Type
from refimpl.errors import Unsupported

Pointer = tuple[Memory, int]
Vector = tuple[Any, ...]


def strict(function: Scalar) -> Scalar:
    """A function whose result is unset if an argument is."""

    def apply(*args: Any) -> Any:
        for each in args:
            if type(each) is Unset:
                return each
        return function(*args)

    return apply


def choose(condition: Any, chosen: Any, otherwise: Any) -> Any:
    return condition if type(condition) is Unset else chosen if condition else otherwise


def folder(op: str, type: Type) -> Callable[[Vector], Any]:
    """Combines the two halves of a vector until one lane is left."""
    combine = strict(scalars.primitive(op, type, type))

    def fold(lanes: Vector) -> Any:
        half = len(lanes) // 2
        return fold(tuple(map(combine, lanes[:half], lanes[half:]))) if half else lanes[0]

    return fold


def _positions(helper: str, lanes: int, start: int, numbers: list[int]) -> list[int | None]:
    """Where each lane lies, or None for one that a `_part` helper leaves alone."""
    first, last = 0, lanes
    if helper.endswith("_part"):
        offset, *numbers, first, last = numbers
        start += offset
    step = numbers[0] if numbers else 2 if "even" in helper else 1
    return [start + step * lane if first <= lane < last else None for lane in range(lanes)]


def primitive(node: Prim, trips: Callable[[], Trips]) -> Scalar:
    """The function for a primitive that gives a vector."""
    op, lanes, operand = node.op, node.type.lanes, node.args[0].type

    def load(pointer: Pointer, *rest: Any) -> Vector:
        numbers, fill = (list(rest[:-1]), rest[-1]) if op.endswith("_part") else (list(rest), ())
        places = enumerate(_positions(op, lanes, pointer[1], numbers))
        return tuple(fill[lane] if at is None else pointer[0].read(at, trips()) for lane, at in places)

    match op:
        case "splat":
            return lambda x: (x,) * lanes
        case "ramp":
            return lambda start, step: tuple(start + step * lane for lane in range(lanes))
        case "lanes_between":
            return lambda first, last: tuple(-(first <= lane < last) for lane in range(lanes))
        case "select":
            return lambda mask, a, b: tuple(map(choose, (mask,) * lanes if operand == BOOL else mask, a, b))
        case "unpack":
            widen = scalars.primitive("cast", operand, node.type.element)
            return lambda pointer: tuple(map(widen, load(pointer)))
        case _ if "address" in node.primitive.takes:
            return load
    function = scalars.primitive(op, operand.element, node.type.element)
    each = strict((lambda *args: -bool(function(*args))) if node.primitive.gives is truth else function)
    return lambda *args: tuple(map(each, *args))


def helper(call: Call, trips: Callable[[], Trips]) -> Scalar:
    """The function for a helper that has effects."""

    def store(pointer: Pointer, *rest: Any) -> None:
        *numbers, vector = rest
        for at, value in zip(_positions(call.helper, len(vector), pointer[1], numbers), vector, strict=True):
            if at is not None:
                pointer[0].write(at, value, trips())

    def load_transposed(tile: Pointer, array: Pointer, at: int, stride: int, rows: int, columns: int) -> None:
        buffer = tile[0].buffer
        for position in range(buffer.lanes**2):
            column, row = divmod(position, buffer.lanes)
            value = scalars.constant(0, Type(buffer.dtype))
            if row < rows and column < columns:
                value = array[0].read(array[1] + at + row * stride + column, trips())
            tile[0].write(tile[1] + position, value, trips())

    def store_transposed(
        array: Pointer, at: int, stride: int, rows: int, columns: int, tile: Pointer
    ) -> None:
        lanes = tile[0].buffer.lanes
        for row in range(min(rows, lanes)):
            for column in range(columns):
                value = tile[0].read(tile[1] + column * lanes + row, trips())
                array[0].write(array[1] + at + row * stride + column, value, trips())

    known: dict[str, Scalar] = {
        **dict.fromkeys(["store", "store_part", "store_strided", "store_strided_part"], store),
        "prefetch": lambda pointer: None,
        "load_transposed": load_transposed,
        "store_transposed": store_transposed,
    }
    if call.helper not in known or not isinstance(call.args[0], Address):
        raise Unsupported(f"the interpreter does not know the helper {call.helper!r}.")
    return known[call.helper]
