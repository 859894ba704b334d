"""Values and the nodes that compute them. Both are immutable, and are keys by their identity."""

from __future__ import annotations

import itertools
import math
import numbers
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field
from types import MappingProxyType
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from refimpl.errors import Error, prefixed
from refimpl.float_mode import standard_mode
from refimpl.graph.allowances import Allowance, ExactAttributes
from refimpl.graph.budget import require
from refimpl.graph.distributions import Distribution
from refimpl.graph.dtypes import NARROW_INTEGERS, Array, DType, Shape, as_dtype, type_text
from refimpl.graph.shapes import Ints, as_int, as_shape
from refimpl.graph.table import SIGNATURES

ELEMENT = "element"  # the op of `x[i, j]`, which only the formulas of `codegen.compute` have
IN_FORMULA = ContextVar("in_formula", default=False)
SERIALS = itertools.count()
_DATA = (numbers.Real, np.ndarray, np.generic)


def _operator(op: str, *, reflected: bool = False) -> Callable[..., Value]:
    def method(*operands: Any) -> Value:
        result: Value = SIGNATURES[op].build(*(operands[::-1] if reflected else operands))
        return result

    return method


def _operators(op: str) -> tuple[Callable[..., Value], Callable[..., Value]]:
    return _operator(op), _operator(op, reflected=True)


def _comparison(op: str) -> Callable[[Value, object], Any]:
    """`==` or `!=`. Outside a formula two values compare by identity, as graphs keep them in collections."""
    apply = _operator(op)

    def method(value: Value, other: object) -> Any:
        if isinstance(other, Value):
            return apply(value, other) if IN_FORMULA.get() else (value is other) == (op == "equal")
        return apply(value, other) if isinstance(other, _DATA) else NotImplemented

    return method


@dataclass(frozen=True, eq=False, repr=False)
class Value:
    """A tensor of a program: a placeholder, a constant (it has `data`) or a result (it has `node`)."""

    name: str  # empty if unnamed; every value of a Program has a name of its own
    shape: Shape
    dtype: DType
    node: Node | None = None
    data: Array | None = None
    _written: float | None = None  # the Python number that a constant was rounded from
    distribution: Distribution | None = None  # of a placeholder that stands for a random op

    __array_ufunc__ = None  # so that `array + value` comes here

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def __repr__(self) -> str:
        return f"{printable(self.name) or '<unnamed>'}: {type_text(self.dtype, self.shape)}"

    def __bool__(self) -> bool:
        raise Error(
            f"{described(self)}, and has no truth value until it is run. Use ops.where for `if`, "
            "& | ~ for `and`, `or`, `not` and `a < b < c`, and ops.maximum and ops.minimum for max and min."
        )

    def __getitem__(self, at: Any) -> Value:
        if not IN_FORMULA.get():
            raise Error(f"{described(self)}, and only a formula can index it. Use ops.slice or ops.take.")
        indices = [
            each if isinstance(each, Value) else constant(as_int(each, "an index"), "int64")
            for each in (at if isinstance(at, tuple) else [at])
        ]
        if len(indices) != self.ndim:
            raise Error(f"{described(self)}, so it needs {self.ndim} indices, not {len(indices)}.")
        for each in indices:
            if each.dtype.kind not in "iu" or each.shape:
                raise Error(f"an index must be one integer, but {described(each)}.")
        return Node.make(ELEMENT, [self, *indices], {}, [("", (), self.dtype)]).outputs[0]

    __iter__ = None  # or else Python would iterate by indexing

    __add__, __radd__ = _operators("add")
    __sub__, __rsub__ = _operators("subtract")
    __mul__, __rmul__ = _operators("multiply")
    __truediv__, __rtruediv__ = _operators("divide")
    __floordiv__, __rfloordiv__ = _operators("floor_divide")
    __mod__, __rmod__ = _operators("remainder")
    __pow__, __rpow__ = _operators("pow")
    __matmul__, __rmatmul__ = _operators("matmul")
    __and__, __rand__ = _operators("bitwise_and")
    __or__, __ror__ = _operators("bitwise_or")
    __xor__, __rxor__ = _operators("bitwise_xor")
    __lshift__, __rlshift__ = _operators("bitwise_left_shift")
    __rshift__, __rrshift__ = _operators("bitwise_right_shift")
    __lt__, __le__ = _operator("less"), _operator("less_equal")
    __gt__, __ge__ = _operator("greater"), _operator("greater_equal")
    __eq__, __ne__, __hash__ = _comparison("equal"), _comparison("not_equal"), object.__hash__
    __neg__, __abs__, __invert__ = _operator("negative"), _operator("abs"), _operator("bitwise_invert")


@dataclass(frozen=True, eq=False, repr=False)
class Node:
    """One application of an op. `attrs` are its signature's keyword arguments, in their normal form."""

    op: str
    inputs: tuple[Value, ...]
    attrs: Mapping[str, Any]
    allowances: tuple[Allowance, ...] = ()
    outputs: tuple[Value, ...] = field(init=False)
    serial: int = field(init=False, default_factory=SERIALS.__next__)  # greater for one that is made later

    @staticmethod
    def make(
        op: str,
        inputs: Sequence[Value],
        attrs: Mapping[str, Any],
        results: Sequence[tuple[str, Shape, DType]],
        allowances: Sequence[Allowance] = (),
    ) -> Node:
        node = Node(op, tuple(inputs), MappingProxyType(dict(attrs)), tuple(allowances))
        outputs = tuple(Value(name, as_shape(shape), dtype, node) for name, shape, dtype in results)
        object.__setattr__(node, "outputs", outputs)
        return node

    def copy(self, inputs: Sequence[Value], names: Sequence[str] | None = None, **attrs: Any) -> Node:
        """The same node on other operands of the same types. It may get new names or attributes too."""
        names = [value.name for value in self.outputs] if names is None else names
        results = [(name, y.shape, y.dtype) for name, y in zip(names, self.outputs, strict=True)]
        return Node.make(self.op, inputs, {**self.attrs, **attrs}, results, self.allowances)

    def allows(self, kind: type[Allowance]) -> bool:
        return any(isinstance(each, kind) for each in self.allowances)

    @property
    @standard_mode()
    def call(self) -> str:
        arguments = [value.name or "<unnamed>" for value in self.inputs]
        arguments += [f"{key}={attr!r}" for key, attr in self.attrs.items()]
        return f"{self.op}({', '.join(arguments)})"

    def __repr__(self) -> str:
        results = ", ".join(value.name or "<unnamed>" for value in self.outputs)
        return f"{results} = {self.call}"


def allow(value: Value, *allowances: Allowance) -> Value:
    """Adds allowances to the node that computes a value. Only a front end that has just built it may."""
    if (node := value.node) is None:
        raise Error(f"{described(value)}, which no op computes, so it can have no allowances.")
    for each in allowances:
        each.check(len(node.inputs), value.ndim)
    object.__setattr__(node, "allowances", tuple(dict.fromkeys((*node.allowances, *allowances))))
    return value


def rounded_attributes(node: Node) -> dict[str, float]:
    """The real attributes of a float64 node that may have been written with more digits than float32 has."""
    if node.allows(ExactAttributes) or node.outputs[0].dtype != "float64":
        return {}
    reals = {name: x for name, x in node.attrs.items() if isinstance(x, float) and math.isfinite(x)}
    return {name: x for name, x in reals.items() if float(str(np.float32(x))) != x}


def nodes_between(operands: Iterable[Value], results: Iterable[Value]) -> list[Node]:
    """The nodes that lead from some values to others."""
    found: dict[Node, None] = {}
    given, stack = set(operands), list(results)
    while stack:
        value = stack.pop()
        if value.node and value not in given and value.node not in found:
            found[value.node] = None
            stack += value.node.inputs
    return list(found)


def printable(name: str) -> str:
    """A name without quotes, unless it holds what a terminal would act on."""
    return name if name.isprintable() else repr(name)


def described(value: Value) -> str:
    """A value as error messages show it: `'q' is float32[8, 64]`."""
    unnamed = f"the result of {value.node.op}" if value.node else "an operand"
    if value.node and value.node.op == ELEMENT and (tensor := value.node.inputs[0]).name:
        unnamed = f"an element of {tensor.name!r}"
    return f"{repr(value.name) if value.name else unnamed} is {type_text(value.dtype, value.shape)}"


def as_name(name: object, what: str = "a name") -> str:
    if not isinstance(name, str) or not name:
        raise Error(f"{what} must be a non-empty string, not {name!r}.")
    return name


def placeholder(name: str, shape: Ints, dtype: DTypeLike = "float32") -> Value:
    """An input of a program."""
    as_name(name, "a placeholder's name")
    with prefixed(f"placeholder {name!r}"):
        return Value(name, as_shape(shape), as_dtype(dtype))


@standard_mode()
def constant(array: ArrayLike, dtype: DTypeLike | None = None, *, name: str | None = None) -> Value:
    """Fixed data. It is copied, unless it lies in a `bytes` object and so cannot change."""
    try:
        data = np.asarray(array, None if dtype is None else as_dtype(dtype))
        if data.dtype in NARROW_INTEGERS and not isinstance(array, np.ndarray | np.generic):
            wide = np.asarray(array, "int64")  # ml_dtypes wraps a Python integer, where numpy refuses it
            if (lost := wide[wide != data.astype("int64")]).size:
                raise OverflowError(f"Python integer {lost[0]} out of bounds for {data.dtype.name}")
    except (TypeError, ValueError, OverflowError) as error:
        raise Error(f"cannot make a constant of this {type(array).__name__}: {error}") from None
    require(data.nbytes, "a constant")
    owner: object = data
    while isinstance(owner, np.ndarray):
        owner = owner.base
    frozen = isinstance(owner, bytes) and data.flags.aligned
    data = np.array(data, as_dtype(data.dtype), order="C", copy=None if frozen else True)
    data.flags.writeable = False
    return Value("" if name is None else as_name(name), as_shape(data.shape), data.dtype, data=data)
