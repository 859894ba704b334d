"""Expressions, and the buffers that they read.

Equal expressions are one object, so comparing and hashing them costs nothing, and a formula that uses a
value twice holds it once. Make them with `codegen.ir.build` and `codegen.ir.index`, which simplify.
"""

from __future__ import annotations

import math
import os
import sys
from dataclasses import dataclass
from threading import RLock
from typing import Any, TypeAlias
from weakref import WeakValueDictionary

from codegen.ir.types import INDEX, Type

_MADE: WeakValueDictionary[tuple[Any, ...], Any] = WeakValueDictionary()
_MAKING = RLock()
if sys.platform != "win32":  # a child must not inherit the lock from a thread that it does not have
    os.register_at_fork(
        before=_MAKING.acquire, after_in_parent=_MAKING.release, after_in_child=_MAKING.release
    )
Span: TypeAlias = tuple[int, int]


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

    @property
    def key(self) -> tuple[str, str, str]:
        """What identifies the memory, however it is shaped."""
        return self.name, self.owner, self.scope

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def bytes(self) -> int:
        return self.size * Type(self.dtype).bits // 8

    @property
    def strides(self) -> tuple[int, ...]:
        strides, step = [0] * len(self.shape), 1
        for axis in reversed(self.order or range(len(self.shape))):
            strides[axis], step = step, step * self.shape[axis]
        return tuple(strides)

    def __getitem__(self, indices: Operand | tuple[Operand, ...]) -> Expr:
        return build.load(self, indices if isinstance(indices, tuple) else (indices,))


class Expr(metaclass=_Interned):
    """What every expression knows: its type, its children, the variables in it, and its range if an index."""

    type: Type
    children: tuple[Expr, ...]
    vars: frozenset[Var]
    span: Span

    def _know(self, type: Type, children: tuple[Expr, ...] = (), span: Span = (0, 0)) -> None:
        found = frozenset().union(*[child.vars for child in children])
        self.__dict__.update(type=type, children=children, vars=found, span=span)

    def __add__(self, other: Operand) -> Expr:
        return build.prim("add", self, other)

    def __radd__(self, other: Operand) -> Expr:
        return build.prim("add", other, self)

    def __sub__(self, other: Operand) -> Expr:
        return build.prim("subtract", self, other)

    def __rsub__(self, other: Operand) -> Expr:
        return build.prim("subtract", other, self)

    def __mul__(self, other: Operand) -> Expr:
        return build.prim("multiply", self, other)

    def __rmul__(self, other: Operand) -> Expr:
        return build.prim("multiply", other, self)

    def __truediv__(self, other: Operand) -> Expr:
        return build.prim("divide", self, other)

    def __rtruediv__(self, other: Operand) -> Expr:
        return build.prim("divide", other, self)

    def __neg__(self) -> Expr:
        return build.prim("negative", self)

    def __floordiv__(self, divisor: int) -> Expr:
        return index.floordiv(self, divisor)

    def __mod__(self, divisor: int) -> Expr:
        return index.mod(self, divisor)

    def __and__(self, other: Operand) -> Expr:
        return build.prim("and", self, other)

    def __or__(self, other: Operand) -> Expr:
        return build.prim("or", self, other)

    def __invert__(self) -> Expr:
        return build.prim("not", self)

    def __lt__(self, other: Operand) -> Expr:
        return build.prim("less", self, other)

    def __le__(self, other: Operand) -> Expr:
        return build.prim("less_equal", self, other)

    def __gt__(self, other: Operand) -> Expr:
        return build.prim("greater", self, other)

    def __ge__(self, other: Operand) -> Expr:
        return build.prim("greater_equal", self, other)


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
        low = self.offset + sum(times * atom.span[times < 0] for atom, times in self.terms)
        high = self.offset + sum(times * atom.span[times > 0] for atom, times in self.terms)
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
    """A pointer into a buffer, as an argument of a helper."""

    buffer: Buffer
    indices: tuple[Expr, ...]

    def __post_init__(self) -> None:
        self._know(Type(self.buffer.dtype), self.indices)


@dataclass(frozen=True, eq=False)
class Prim(Expr):
    """A pure function, defined for every argument. Most ops name a helper of the runtime's library.

    The others: "cast"; "select"; "when", a select that evaluates only the chosen arm; "inside", whether
    all its indices are 0 or more; "floordiv" and "mod" of an index by a constant; "as_index", an integer
    that is known to lie between two constants; and "fold_<op>" of a value over the lanes of a counter.
    "exchange" is a value as the GPU thread has it whose place in the warp differs in a given bit.
    "cinn_host_<name>" calls CINN's runtime. One of those writes to its buffer, and stands only in a routine.
    """

    op: str
    args: tuple[Expr, ...]
    type: Type

    def __post_init__(self) -> None:
        self._know(self.type, self.args, index.span_of(self.op, self.args) if self.type == INDEX else (0, 0))


@dataclass(frozen=True, eq=False)
class Named(Expr):
    """The value of a tensor that was inlined. The text declares it under that name."""

    name: str
    value: Expr

    def __post_init__(self) -> None:
        self._know(self.value.type, (self.value,))


from codegen.ir import build, index  # noqa: E402
