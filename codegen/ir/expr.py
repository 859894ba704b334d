"""Expressions, and the buffers that they read.

Equal expressions are one object, so comparing and hashing them costs nothing, and a formula that uses a
value twice holds it once. Make them with `codegen.ir.build` and `codegen.ir.index`, which simplify.
"""

from __future__ import annotations

import math
import os
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from threading import RLock
from typing import Any, ClassVar, TypeAlias
from weakref import WeakValueDictionary

from codegen.ir.primitives import PRIMITIVES, Primitive
from codegen.ir.types import INDEX, Type
from refimpl.registry import Registry

_MADE: WeakValueDictionary[tuple[Any, ...], Any] = WeakValueDictionary()
_MAKING = RLock()
if sys.platform != "win32":  # a child must not inherit the lock from a thread that it does not have
    os.register_at_fork(
        before=_MAKING.acquire, after_in_parent=_MAKING.release, after_in_child=_MAKING.release
    )
_NO_VARS: frozenset[Var] = frozenset()
Span: TypeAlias = tuple[int, int]
WINDOW = "window"  # the owner of an input or an output that is part of an array of a loop or a branch
BUILDERS = Registry[str, Callable[..., "Expr"]]("builder")  # what the operators call. `build` adds them


class _Interned(type):
    def __call__(cls, *fields: Any) -> Any:
        # 0.0 equals -0.0, and NaN equals nothing: the text of a constant tells them apart.
        key = (cls, repr(fields[0]), fields[1]) if cls is Const else (cls, *fields)
        if found := _MADE.get(key):
            return found
        with _MAKING:  # or two threads could each make their own
            return _MADE.setdefault(key, super().__call__(*fields))


@dataclass(frozen=True)
class Buffer:
    """A tensor in memory.

    `scope` is "input", "output", "constant" or "temporary" for what kernels are handed. A kernel allocates
    the others: "local" to a thread, "shared" by a GPU block, or "register", a small array indexed only by
    unrolled loops. On the GPU, "scratch" is a kernel's own part of the workspace.
    `order` lists the axes from slowest to fastest, if they are not row-major.
    If `lanes` is above 1, the last axis is one vector, and an access without it is to the whole vector.
    """

    name: str
    dtype: str
    shape: tuple[int, ...]
    scope: str = "temporary"
    order: tuple[int, ...] = ()
    lanes: int = 1
    owner: str = ""  # tells equal names of different stages apart
    copy_of: str = ""  # of a cache, the tensor whose elements it holds

    @property
    def tensor(self) -> str:
        return self.copy_of or self.name

    @property
    def label(self) -> str:
        """Its name in C and CUDA. A cache is named for where it lies, which the passes decide."""
        place = "packed" if self.scope in ("temporary", "constant") else self.scope
        return f"{self.copy_of}_{place}" if self.copy_of else self.name

    @property
    def key(self) -> tuple[str, str, str]:
        """What identifies the memory, however it is shaped."""
        return self.name, self.owner, self.scope

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def per_byte(self) -> int:
        """How many elements share a byte. They do only where no kernel writes, so stores never clash."""
        return (
            Type(self.dtype).per_byte if self.scope in ("input", "constant") and self.owner != WINDOW else 1
        )

    @property
    def is_packed(self) -> bool:
        return self.per_byte > 1

    @property
    def bytes(self) -> int:
        return -(-self.size // self.per_byte) * Type(self.dtype).bits // 8

    @property
    def strides(self) -> tuple[int, ...]:
        strides, step = [0] * len(self.shape), 1
        for axis in reversed(self.order or range(len(self.shape))):
            strides[axis], step = step, step * self.shape[axis]
        return tuple(strides)

    def __getitem__(self, indices: Operand | tuple[Operand, ...]) -> Expr:
        return BUILDERS["element"](self, indices if isinstance(indices, tuple) else (indices,))


def _operator(op: str) -> Callable[[Expr, Operand], Expr]:
    return lambda a, b: BUILDERS[op](a, b)


def _reflected(op: str) -> Callable[[Expr, Operand], Expr]:
    return lambda a, b: BUILDERS[op](b, a)


class Expr(metaclass=_Interned):
    """What every expression knows: its type, its children, the variables in it, and its range if an index."""

    type: Type
    children: tuple[Expr, ...]
    vars: frozenset[Var]
    span: Span
    __match_args__: ClassVar[tuple[str, ...]]  # the fields

    def _know(self, type: Type, children: tuple[Expr, ...] = (), span: Span = (0, 0)) -> None:
        found = _NO_VARS
        for child in children:  # most nodes can share a child's set
            if found <= child.vars:
                found = child.vars
            elif not child.vars <= found:
                found |= child.vars
        self.__dict__.update(type=type, children=children, vars=found, span=span)

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy, or what a pickle gives, is interned too."""
        return type(self), tuple(getattr(self, name) for name in self.__match_args__)

    __add__, __radd__ = _operator("add"), _reflected("add")
    __sub__, __rsub__ = _operator("subtract"), _reflected("subtract")
    __mul__, __rmul__ = _operator("multiply"), _reflected("multiply")
    __truediv__, __rtruediv__ = _operator("divide"), _reflected("divide")
    __floordiv__, __mod__ = _operator("floordiv"), _operator("mod")
    __and__, __or__ = _operator("and"), _operator("or")
    __lt__, __le__ = _operator("less"), _operator("less_equal")
    __gt__, __ge__ = _operator("greater"), _operator("greater_equal")

    def __neg__(self) -> Expr:
        return BUILDERS["negative"](self)

    def __invert__(self) -> Expr:
        return BUILDERS["not"](self)


Operand: TypeAlias = Expr | float
Guard: TypeAlias = tuple[Expr, ...]  # indices that must all be 0 or more


@dataclass(frozen=True, eq=False)
class Const(Expr):
    value: Any
    type: Type

    def __post_init__(self) -> None:
        self._know(self.type, (), (self.value, self.value))


@dataclass(frozen=True, eq=False)
class Var(Expr):
    """A loop counter or a declared value. `owner` tells equal names of different stages apart.

    Two that differ only in `span` are one variable, of which more is known in one part of a loop.
    """

    name: str
    owner: str
    type: Type
    span: Span

    def __post_init__(self) -> None:
        self.__dict__.update(children=(), vars=frozenset([self]))

    @property
    def key(self) -> tuple[str, str]:
        return self.name, self.owner


@dataclass(frozen=True, eq=False)
class Affine(Expr):
    """An index: the sum of `offset` and of each atom times its coefficient."""

    terms: tuple[tuple[Expr, int], ...]
    offset: int

    def __post_init__(self) -> None:
        low = high = self.offset
        for atom, times in self.terms:
            low, high = low + times * atom.span[times < 0], high + times * atom.span[times > 0]
        self._know(INDEX, tuple(atom for atom, _ in self.terms), (low, high))


@dataclass(frozen=True, eq=False)
class Load(Expr):
    """An element of a buffer, or `fill` where the guard fails. So a load may be evaluated anywhere."""

    buffer: Buffer
    indices: tuple[Expr, ...]
    guard: Guard
    fill: Expr | None

    def __post_init__(self) -> None:
        lanes = self.buffer.lanes if len(self.indices) < len(self.buffer.shape) else 1
        self._know(Type(self.buffer.dtype, lanes), self.indices + self.guard)


@dataclass(frozen=True, eq=False)
class Address(Expr):
    """A pointer into a buffer, as an argument of a helper. In a packed buffer it counts bytes."""

    buffer: Buffer
    indices: tuple[Expr, ...]

    def __post_init__(self) -> None:
        self._know(Type(self.buffer.dtype), self.indices)


def _steady_sum(a: Expr, b: Expr) -> int | None:
    """The sum of two indices, if one falls as the other rises."""
    (ours, first), (theirs, second) = (
        (x.terms, x.offset) if isinstance(x, Affine) else (((x, 1),), 0) for x in (a, b)
    )
    return first + second if ours == tuple((atom, -times) for atom, times in theirs) else None


def _span_of(op: str, args: Sequence[Expr]) -> Span:
    """The range of a primitive that gives an index. A dividend is never negative: `index` sees to it."""
    a, b = args[0].span, args[-1].span
    match op:
        case "floordiv":
            return a[0] // b[0], a[1] // b[0]
        case "mod":
            return 0, b[0] - 1
        case "minimum" if (total := _steady_sum(*args)) is not None:  # a reflection
            return min(a[0], b[0]), min(a[1], b[1], total // 2)
        case "maximum" if (total := _steady_sum(*args)) is not None:
            return max(a[0], b[0], -(-total // 2)), max(a[1], b[1])
        case "minimum":
            return min(a[0], b[0]), min(a[1], b[1])
        case "maximum":
            return max(a[0], b[0]), max(a[1], b[1])
        case "multiply":
            return min(x * y for x in a for y in b), max(x * y for x in a for y in b)
        case "xor":  # of indices that are never negative
            return 0, (1 << max(a[1], b[1]).bit_length()) - 1
        case "as_index":
            return args[1].span[0], b[0]
    return min(args[1].span[0], b[0]), max(args[1].span[1], b[1])  # a select


@dataclass(frozen=True, eq=False)
class Prim(Expr):
    """One of the functions that `codegen.ir.primitives` lists, applied."""

    op: str
    args: tuple[Expr, ...]
    type: Type

    def __post_init__(self) -> None:
        self._know(self.type, self.args, _span_of(self.op, self.args) if self.type == INDEX else (0, 0))

    @property
    def primitive(self) -> Primitive:
        return PRIMITIVES[self.op]


@dataclass(frozen=True, eq=False)
class Named(Expr):
    """The value of a tensor that was inlined. The text declares it under that name."""

    name: str
    value: Expr

    def __post_init__(self) -> None:
        self._know(self.value.type, (self.value,))
