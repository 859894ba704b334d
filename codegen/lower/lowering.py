"""The strategy registry, and what a strategy uses to write one node's stages."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import TypeAlias

from codegen.ir import build, index
from codegen.ir.combiners import Combiner, Fold
from codegen.ir.expr import Buffer, Const, Expr, Guard, Var
from codegen.ir.module import FAULT
from codegen.ir.stages import Loop, Reduction, Stage
from codegen.ir.stmt import Store
from codegen.ir.types import INT64, Type, position_type
from codegen.ir.writer import Writer
from codegen.lower.tensors import Tensors
from refimpl.graph import Array, Node, Value, constant
from refimpl.registry import Registry

At: TypeAlias = tuple[Expr, ...]
Tensor: TypeAlias = Value | Buffer
MAX_CHECKED_IN_TURN = 64  # indices, by one GPU thread


@dataclass(frozen=True)
class Strategy:
    """One algorithm for an op. The first that is registered is the plain one, and always applies.

    On each machine, the tuned schedule takes the strategy of highest priority among those that apply.
    """

    name: str
    write: Callable[[Lowering], None]
    applies: Callable[[Node], bool]
    on_cpu: int  # its priority there
    on_gpu: int
    machines: tuple[str, ...] = ()  # if any are named, it has a priority on those alone
    relaxation: str = ""  # what the kernel's profile must then allow
    pays: Callable[[Node], bool] = field(default=lambda _: True)  # where "tuned+NAME" takes it

    @property
    def description(self) -> str:
        return inspect.getdoc(self.write) or "The op's definition, as it stands."


STRATEGIES = Registry[str, Registry[str, Strategy]]("strategy")  # by op


def lowers(
    *ops: str,
    strategy: str = "direct",
    applies: Callable[[Node], bool] = lambda _: True,
    on_cpu: int = 0,
    on_gpu: int = 0,
    machines: tuple[str, ...] = (),
    relaxation: str = "",
    pays: Callable[[Node], bool] = lambda _: True,
) -> Callable[[Callable[[Lowering], None]], Callable[[Lowering], None]]:
    """Registers a function as a strategy for some ops."""

    def register(write: Callable[[Lowering], None]) -> Callable[[Lowering], None]:
        for op in ops:
            own = STRATEGIES.setdefault(op, Registry(f"strategy of {op}"))
            own.add(strategy, Strategy(strategy, write, applies, on_cpu, on_gpu, machines, relaxation, pays))
        return write

    return register


def axis_names(rank: int, role: str = "spatial") -> list[str]:
    short, stem = ("ij", "i") if role == "spatial" else ("k", "k")
    return list(short[:rank]) if rank <= len(short) else [f"{stem}{at}" for at in range(rank)]


def counters(loops: Sequence[Loop]) -> At:
    return tuple(loop.at for loop in loops)


def spliced(at: Sequence[Expr], axis: int, *middle: Expr, drop: int = 1) -> At:
    """Indices with the one at an axis replaced by some others."""
    return *at[:axis], *middle, *at[axis + drop :]


def type_of(tensor: Tensor) -> Type:
    return Type(tensor.dtype if isinstance(tensor, Buffer) else tensor.dtype.name)


def working_type(tensor: Tensor) -> Type:
    return type_of(tensor).working


@dataclass
class Lowering:
    """Collects the stages of one node. Values are rounded to a tensor's dtype as they are stored."""

    node: Node
    tensors: Tensors
    vector_bytes: int
    faults: list[str]  # the program's; a check adds its message
    is_taken: Callable[[str], bool]
    on_gpu: bool
    machine: str  # its name
    stages: list[Stage] = field(default_factory=list)
    is_strict: bool = True  # until the strategy rounds in a way that only the profile `default` allows

    def __post_init__(self) -> None:
        self.inputs, self.attrs, self.result = self.node.inputs, self.node.attrs, self.node.outputs[0]

    def _buffer(self, tensor: Tensor) -> Buffer:
        return tensor if isinstance(tensor, Buffer) else self.tensors.buffer(tensor)

    def _name(self, role: str) -> str:
        name = f"{self.result.name}_{role}"
        while self.is_taken(name) or any(name in (x.name, *(y.name for y in x.outputs)) for x in self.stages):
            name += "_"
        return name

    def temporary(self, role: str, shape: Sequence[int], type: Type | None = None) -> Buffer:
        """A buffer named after the result, by default of the type that the first operand is worked in."""
        return Buffer(self._name(role), (type or working_type(self.inputs[0])).dtype, tuple(shape))

    def constant(self, role: str, data: Array) -> Buffer:
        """Weights in another form, which a strategy has made at build time."""
        value = constant(data, name=self._name(role))
        self.tensors.fixed[value.name] = value
        return Buffer(value.name, value.dtype.name, value.shape, "constant")

    def raw(self, tensor: Tensor, at: Sequence[Expr]) -> Expr:
        """An element as it is stored. Indices are matched to the tensor as numpy broadcasts."""
        tail = zip(at[len(at) - len(tensor.shape) :], tensor.shape, strict=True)
        indices = [index.number(0) if size == 1 else each for each, size in tail]
        return tensor[tuple(indices)] if isinstance(tensor, Buffer) else self.tensors.read(tensor, indices)

    def read(self, tensor: Tensor, at: Sequence[Expr]) -> Expr:
        """An element, ready for arithmetic."""
        return build.widened(self.raw(tensor, at))

    def loops(
        self, owner: Tensor, extents: Sequence[int], names: Sequence[str] = (), role: str = "spatial"
    ) -> tuple[Loop, ...]:
        named = zip(names or axis_names(len(extents), role), extents, strict=True)
        return tuple(Loop.over(name, owner.name, extent, role) for name, extent in named)

    def _add(self, stage: Stage) -> None:
        self.stages.append(replace(stage, notes=(repr(self.node),)))

    def _store(self, tensor: Tensor, at: Sequence[Expr], value: Expr) -> Store:
        return Store(self._buffer(tensor), tuple(at), build.cast(value, type_of(tensor)))

    def map(self, tensor: Tensor, formula: Callable[[At], Expr], names: Sequence[str] = ()) -> None:
        """tensor[at] = formula(at)"""
        loops = self.loops(tensor, tensor.shape, names)
        at = counters(loops)
        self._add(Stage(tensor.name, loops, (self._store(tensor, at, formula(at)),)))

    def map_several(self, tensor: Tensor, loops: Sequence[Loop], values: Mapping[At, Expr]) -> None:
        """A map that stores several elements in each trip, by their indices."""
        stores = tuple(self._store(tensor, at, value) for at, value in values.items())
        self._add(Stage(tensor.name, tuple(loops), stores))

    def reduce(
        self,
        tensor: Tensor,
        loops: Sequence[Loop],
        at: Sequence[Expr],
        combiner: Combiner,
        terms: Sequence[Expr],
        finish: Callable[..., Expr] = lambda total: total,
        guard: Guard = (),
    ) -> None:
        """tensor[at] = finish(the terms, combined over the "reduce" loops where the guard holds)"""
        self.reduce_several([tensor], loops, at, combiner, terms, lambda *totals: [finish(*totals)], guard)

    def reduce_several(
        self,
        tensors: Sequence[Tensor],
        loops: Sequence[Loop],
        at: Sequence[Expr],
        combiner: Combiner,
        terms: Sequence[Expr],
        finish: Callable[..., Sequence[Expr]],
        guard: Guard = (),
    ) -> None:
        """The same, where `finish` gives an element of each tensor. The stage is named after the first."""
        tensor = tensors[0]
        named = zip(combiner.names, terms, strict=True)
        results = tuple(Var(name, f"{tensor.name} result", term.type, (0, 0)) for name, term in named)
        reduction = Reduction(
            combiner, tuple(terms), results, tuple(each for each in guard if each.span[0] < 0)
        )
        stores = (self._store(x, at, value) for x, value in zip(tensors, finish(*results), strict=True))
        self._add(Stage(tensor.name, tuple(loops), tuple(stores), reduction))

    @contextmanager
    def routine(self, name: str, loops: Sequence[Loop] = ()) -> Iterator[Writer]:
        """A stage whose loop IR, inside the given loops, is written in the `with` block."""
        writer = Writer(name)
        yield writer
        if writer.block:
            self._add(Stage(name, tuple(loops), routine=writer.block))

    def place(self, tensor: Tensor, at: Sequence[Expr]) -> Expr:
        """An element of a result, for a routine to set and to read back."""
        return self._buffer(tensor)[tuple(at)]

    def require_between(self, tensor: Value, low: int, high: int, what: str) -> None:
        """Reports a fault at run time if an element of an integer tensor is not from `low` to `high`."""
        data = self.tensors.source(tensor).data
        if tensor.size == 0 or (data is not None and low <= data.min() and data.max() <= high):
            return
        limits = f"from {low} to {high}" if low <= high else "absent, as the axis is empty"
        self.faults.append(f"{self.node.op} {self.result.name!r}: {what} in {tensor.name!r} must be {limits}")

        def element(at: Expr) -> Expr:
            return build.cast(self.raw(tensor, index.reshaped([at], [tensor.size], tensor.shape)), INT64)

        suspect = None
        if self.on_gpu and tensor.size > MAX_CHECKED_IN_TURN:
            # A reduction, which threads can share, finds the first bad element, or else the last of all.
            first = self.temporary("suspect", (), position_type(tensor.size))
            (k,) = self.loops(first, [tensor.size], role="reduce")
            term = build.select((element(k.at) < low) | (element(k.at) > high), k.at, tensor.size - 1)
            self.reduce(first, [k], (), Fold("minimum"), [build.cast(term, type_of(first))])
            suspect = build.as_index(first[()], 0, tensor.size - 1)
        with self.routine(self._name("check")) as code, code.loop("i", 1 if suspect else tensor.size) as i:
            found = code.let("found", element(suspect or i))
            with code.when(((found < low) | (found > high)) & build.prim("equal", FAULT[0], 0)):
                code.set(FAULT[0], len(self.faults))
                code.set(FAULT[1], found)

    def position(self, value: Expr, length: int) -> Expr:
        """A loaded index, which may count from the end. One that is out of range reads as 0."""
        if isinstance(value, Const):
            return index.number(value.value % length if -length <= value.value < length else 0)
        return build.as_index(build.prim("wrap_index", build.cast(value, INT64), length), 0, length - 1)
