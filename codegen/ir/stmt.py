"""Statements. A block is a tuple of them, and what a block declares or allocates lasts to its end."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, TypeAlias

from codegen.ir import build, index
from codegen.ir.expr import Address, Buffer, Const, Expr, Load, Prim, Var

GPU_AXES = tuple(f"{group}.{axis}" for group in ("blockIdx", "threadIdx") for axis in "xyz")
BLOCK_AXES, THREAD_AXES = GPU_AXES[:3], GPU_AXES[3:]
WARP = 32  # neighbouring threads, which issue each instruction together


class Axis(NamedTuple):
    """A loop of a tensor's stage that has been split or fused, and its value in the loops that replace it.

    It computes nothing. The text gives an index this name where it has this value.
    """

    name: str
    tensor: str
    value: Expr


Axes: TypeAlias = tuple[Axis, ...]


@dataclass(frozen=True)
class For:
    """`kind` is "serial", "unrolled", "vector", "parallel" or one of GPU_AXES."""

    var: Var
    start: Expr
    stop: Expr
    body: Block
    kind: str = "serial"


@dataclass(frozen=True)
class While:
    condition: Expr
    body: Block


@dataclass(frozen=True)
class If:
    condition: Expr
    body: Block
    otherwise: Block = ()


@dataclass(frozen=True)
class Declare:
    """A value that never changes. What changes is a buffer: one of rank 0 prints as a variable."""

    var: Var
    value: Expr


@dataclass(frozen=True)
class Allocate:
    buffer: Buffer


@dataclass(frozen=True)
class Store:
    buffer: Buffer
    indices: tuple[Expr, ...]
    value: Expr
    axes: Axes = ()

    @property
    def place(self) -> Load:
        return Load(self.buffer, self.indices, (), None)

    @property
    def accumulates(self) -> bool:
        """Whether it can be written with `+=`."""
        value = self.value
        return (
            isinstance(value, Prim)
            and value.op == "add"
            and value.type.is_float
            and value.args[0] is self.place
        )


@dataclass(frozen=True)
class Call:
    """A helper that has effects. It may write to the buffer of its first argument, and to no other."""

    helper: str
    args: tuple[Expr, ...]
    axes: Axes = ()


@dataclass(frozen=True)
class Comment:
    """`formula` is printed after the text. In it a variable is a tensor, and a name a reduction."""

    text: str
    formula: Expr | None = None


Stmt: TypeAlias = For | While | If | Declare | Allocate | Store | Call | Comment
Block: TypeAlias = tuple[Stmt, ...]


def store(place: Expr, value: Expr, axes: Axes = ()) -> Store:
    assert isinstance(place, Load)
    return Store(place.buffer, place.indices, value, axes)


def loop(var: Var, body: Block, kind: str = "serial") -> Block:
    """A loop over a counter's range. One that runs once, or does nothing, leaves no loop."""
    low, high = var.span
    if not body:
        return ()
    if low == high:
        return rewrite(body, build.substituter({var: index.number(low)}))
    return (For(var, index.number(low), index.number(high + 1), body, kind),)


def when(condition: Expr, body: Block, otherwise: Block = ()) -> Block:
    if isinstance(condition, Const):
        return body if condition.value else otherwise
    if not body:
        return (If(~condition, otherwise),) if otherwise else ()
    return (If(condition, body, otherwise),)


def expressions(stmt: Stmt) -> tuple[Expr, ...]:
    """A statement's own expressions, without those of its blocks. A store's place counts as a load."""
    match stmt:
        case For(_, start, stop):
            return start, stop
        case While(condition) | If(condition):
            return (condition,)
        case Declare(_, value):
            return (value,)
        case Store(_, _, value):
            return stmt.place, value
        case Call(_, args):
            return args
    return ()


def blocks(stmt: Stmt) -> tuple[Block, ...]:
    if isinstance(stmt, If):
        return stmt.body, stmt.otherwise
    return (stmt.body,) if isinstance(stmt, For | While) else ()


def declared(stmt: Stmt) -> Var | Buffer | None:
    """What a statement brings into the rest of its block."""
    return stmt.var if isinstance(stmt, Declare) else stmt.buffer if isinstance(stmt, Allocate) else None


def parallel_depth(stmt: Stmt) -> int:
    """How many loops, from this one in, threads share as one. Nothing may stand between those."""
    if not isinstance(stmt, For) or stmt.kind != "parallel":
        return 0
    return 1 + (parallel_depth(stmt.body[0]) if len(stmt.body) == 1 else 0)


def walk(block: Block) -> Iterator[Stmt]:
    """Every statement, each before those inside it."""
    for stmt in block:
        yield stmt
        for body in blocks(stmt):
            yield from walk(body)


def nodes(block: Block) -> list[Expr]:
    return build.nodes(each for stmt in walk(block) for each in expressions(stmt))


def buffers(block: Block) -> list[Buffer]:
    """What a block reads or writes, in order of first use."""
    return list(dict.fromkeys(node.buffer for node in nodes(block) if isinstance(node, Load | Address)))


def written(block: Block) -> set[Buffer]:
    places = [
        stmt if isinstance(stmt, Store) else stmt.args[0]
        for stmt in walk(block)
        if isinstance(stmt, Store) or (isinstance(stmt, Call) and stmt.args and stmt.helper != "prefetch")
    ]
    return {place.buffer for place in places if isinstance(place, Store | Address)}


def with_blocks(stmt: Stmt, change: Callable[[Block], Block]) -> Block:
    """A statement with each of its blocks changed. It is dropped if nothing is left in it."""
    match stmt:
        case For(var, start, stop, body, kind):
            return (For(var, start, stop, body, kind),) if (body := change(body)) else ()
        case While(condition, body):
            return (While(condition, change(body)),)
        case If(condition, body, otherwise):
            return when(condition, change(body), change(otherwise))
    return (stmt,)


def with_expressions(stmt: Stmt, new: Sequence[Expr]) -> Stmt:
    match stmt:
        case For():
            return replace(stmt, start=new[0], stop=new[1])
        case While() | If():
            return replace(stmt, condition=new[0])
        case Declare(var):
            return Declare(var, new[0])
        case Store(axes=axes):
            return store(new[0], new[1], axes)
        case Call(helper, _, axes):
            return Call(helper, tuple(new), axes)
    return stmt


def mapped(stmt: Stmt, rule: build.Rule) -> Stmt:
    """With a rule applied to its own expressions."""
    return with_expressions(stmt, [*map(rule, expressions(stmt))])


def transform(block: Block, rule: Callable[[Stmt], Block]) -> Block:
    """Replaces each statement by what a rule gives for it, innermost first."""
    inner = (new for stmt in block for new in with_blocks(stmt, lambda body: transform(body, rule)))
    return tuple(new for stmt in inner for new in rule(stmt))


def rewritten_axes(axes: Axes, rule: build.Rule) -> Axes:
    return tuple([Axis(name, tensor, rule(value)) for name, tensor, value in axes])


def axes_in(block: Block) -> Axes:
    found = (axis for stmt in walk(block) if isinstance(stmt, Store | Call) for axis in stmt.axes)
    return tuple(dict.fromkeys(found))


def with_axes(block: Block, change: Callable[[Axes], Axes]) -> Block:
    """A block in which the axes of every store are changed, and those of every call that has arguments."""

    def rule(stmt: Stmt) -> Block:
        if isinstance(stmt, Store) or (isinstance(stmt, Call) and stmt.args):
            return (replace(stmt, axes=change(stmt.axes)),)
        return (stmt,)

    return transform(block, rule)


def in_place_of(lanes: For, block: Block) -> Block:
    """A block that does a vector loop's work, with that loop's axes as they are at the first lane."""
    axes = rewritten_axes(axes_in(lanes.body), lambda at: at - (index.stride(at, lanes.var) or 0) * lanes.var)
    return with_axes(block, lambda _: axes) if axes else block


def rewrite_own(stmt: Stmt, rule: build.Rule) -> Stmt:
    """Applies a rule to a statement's own expressions and axes."""
    new = mapped(stmt, rule)
    return replace(new, axes=rewritten_axes(new.axes, rule)) if isinstance(new, Store | Call) else new


def rewrite(block: Block, rule: build.Rule) -> Block:
    """Applies a rule to every expression, and drops the branches that are then decided."""
    changed = (rewrite_own(stmt, rule) for stmt in block)
    return tuple(new for stmt in changed for new in with_blocks(stmt, lambda body: rewrite(body, rule)))
