"""What signatures use to register, to check their operands and build their nodes."""

import functools
import math
import numbers
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Concatenate, Generic, NamedTuple, ParamSpec, TypeAlias, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from refimpl.errors import Error, prefixed
from refimpl.float_mode import standard_mode
from refimpl.graph.dtypes import FLOATS, NARROW, DType, DTypes, Shape, listed, widened
from refimpl.graph.formats import FORMATS, integer_range
from refimpl.graph.table import SIGNATURES, Signature
from refimpl.graph.values import Node, Value, as_name, constant, described

Operand: TypeAlias = Value | ArrayLike
P = ParamSpec("P")
R = TypeVar("R")


def op(
    dtypes: DTypes, *, shorthand: bool = False, variadic: bool = False
) -> Callable[[Callable[P, R]], Callable[P, R]]:
    """Registers a function as the signature of the op of that name, and puts the op's name on its errors."""

    def register(function: Callable[P, R]) -> Callable[P, R]:
        @functools.wraps(function)
        def build(*args: P.args, **kwargs: P.kwargs) -> R:
            label = f" {kwargs['name']!r}" if kwargs.get("name") else ""
            with standard_mode(), prefixed(function.__name__ + label):
                return function(*args, **kwargs)

        family = function.__module__.rpartition(".")[2]
        name = function.__name__
        SIGNATURES.add(name, Signature(name, family, dtypes, build, shorthand, variadic))
        return build

    return register


class Instance(NamedTuple):
    name: str
    dtypes: DTypes
    gives: DType | None  # of its result, if that is not its operands'


@dataclass(frozen=True)
class Template(Generic[P]):
    """A signature that several ops share. Its function is first told which of them it stands for."""

    function: Callable[Concatenate[Instance, P], Value]

    def __call__(
        self, name: str, dtypes: DTypes, description: str, module: str = "", gives: DType | None = None
    ) -> Callable[P, Value]:
        """Registers one such op, in the family of a module. The function's docstring follows its own."""
        build = functools.partial(self.function, Instance(name, dtypes, gives))
        build.__doc__ = "\n\n".join(filter(None, [description, self.function.__doc__]))
        vars(build).update(__name__=name, __qualname__=name, __module__=module or self.function.__module__)
        return op(dtypes)(build)


def rebuild(node: Node, inputs: Sequence[Value], **changes: Any) -> tuple[Value, ...]:
    """The results of the same op on other inputs, or with changed attributes. They are unnamed."""
    signature = SIGNATURES[node.op]
    built = signature.build(*([inputs] if signature.variadic else inputs), **{**node.attrs, **changes})
    return built if isinstance(built, tuple) else (built,)


def _is_python_number(given: object) -> bool:
    return isinstance(given, numbers.Real) and not isinstance(given, np.generic)


def _scalar(number: Any, dtype: DType) -> Value:
    if dtype in FLOATS:
        with np.errstate(over="ignore"):
            return replace(constant(number, dtype), _written=float(number))
    if dtype in FORMATS:
        to = FORMATS[dtype]
        inside = (-to.greatest if to.signed else to.least) <= number <= to.greatest
        fits = inside or (to.has_nan if number != number else to.has_infinity and abs(number) == math.inf)
        number = float(number) if fits else number
    elif dtype.kind != "b":
        fits = isinstance(number, int) and integer_range(dtype)[0] <= number <= integer_range(dtype)[1]
    else:
        fits = isinstance(number, bool)
    if not fits:
        raise Error(f"{number!r} is not a value of {dtype.name}. Convert the other operand with ops.astype.")
    return constant(number, dtype)


def operands(allowed: DTypes, *given: Operand) -> list[Value]:
    """Values of one allowed dtype. Arrays become constants, and Python numbers take the others' dtype."""
    typed = {
        at: each if isinstance(each, Value) else constant(each)
        for at, each in enumerate(given)
        if not _is_python_number(each)
    }
    dtype = next(iter(typed.values())).dtype if typed else constant(np.array(given)).dtype
    values = [typed[at] if at in typed else _scalar(each, dtype) for at, each in enumerate(given)]
    for value in values[1:]:
        if value.dtype != values[0].dtype:
            raise Error(
                f"dtypes differ: {described(values[0])} and {described(value)}. Convert one with ops.astype."
            )
    if dtype in NARROW and dtype not in allowed:
        wider = widened(dtype) if widened(dtype) in allowed else allowed[-1]
        raise Error(
            f"{described(values[0])}, a narrow type, which this op does not take. "
            f'Cast it first: ops.astype(x, "{wider.name}").'
        )
    if dtype not in allowed:
        raise Error(f"{described(values[0])}, but it must be one of {listed(allowed)}.")
    return values


def operand(allowed: DTypes, given: Operand) -> Value:
    return operands(allowed, given)[0]


def result(
    op: str, inputs: Sequence[Value], shape: Shape, dtype: DType, name: str | None, /, **attrs: Any
) -> Value:
    """The value of a new node that has one result."""
    return Node.make(op, inputs, attrs, [("" if name is None else as_name(name), shape, dtype)]).outputs[0]


def as_float(given: Any, what: str) -> float:
    """A real attribute, rounded to float32 as ONNX stores it, so that saving changes no result."""
    if not isinstance(given, numbers.Real) or not abs(float(given)) <= float(np.finfo(np.float32).max):
        raise Error(f"{what} must be a finite number in float32's range, not {given!r}.")
    return float(np.float32(float(given)))


def as_choice(given: str, what: str, choices: Sequence[str]) -> str:
    if given not in choices:
        raise Error(f"{what} must be one of {', '.join(map(repr, choices))}, not {given!r}.")
    return given
